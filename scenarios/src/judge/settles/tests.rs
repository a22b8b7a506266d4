use serde_json::json;

use super::super::{Check, Level, story::*};
use crate::model::{
    history::{Asked, Event, Outcome},
    scenario::Verb,
};

#[test]
fn a_call_may_end_just_after_its_deadline_but_no_later() {
    for (took, found) in [(20_000, &[][..]), (20_001, &["ended only after 20s; it may take 20s"])] {
        let mut story = HistoryBuilder::stdio().honouring_timeouts();
        let call = story.call("echo", Some(10_000));
        story.wait(took).fail(call);
        story.assert_finds(Check::Settles, found);
    }
}

#[test]
fn a_client_that_honours_no_deadline_has_until_the_ceiling() {
    for (open, found) in [(360_000, &[][..]), (361_000, &["was still open after 6m 1s"])] {
        let mut story = HistoryBuilder::stdio();
        story.call("echo", Some(10_000));
        story.wait(open).end();
        story.assert_finds(Check::Settles, found);
    }
}

#[test]
fn a_call_must_end_soon_after_its_child_exits() {
    for (wait, found) in [(20_000, &[][..]), (60_000, &["ended only 1m after a failure"])] {
        let mut story = HistoryBuilder::stdio();
        let call = story.call("charge", None);
        story.arrives(call);
        story.exit(1).wait(wait).fail(call);
        story.assert_finds(Check::Settles, found);
    }
}

#[test]
fn a_repeatable_call_may_wait_for_a_reconnect_but_not_be_forgotten_after_it() {
    for (reconnects, found) in
        [(false, &[][..]), (true, &["after a failure that the client could see"])]
    {
        let mut story = HistoryBuilder::http();
        let call = story.call("echo", None);
        let exchange = story.arrives(call);
        story.status(exchange, 503, None).wait(1_000).refuse();
        if reconnects {
            story.list(&["echo"]);
        }
        story.wait(200_000).fail(call);
        story.assert_finds(Check::Settles, found);
    }
}

#[test]
fn a_handshake_ends_the_reconnect_unless_a_later_request_is_unanswered() {
    for (lists, found) in [(true, &[][..]), (false, &["after a failure that the client could see"])]
    {
        let mut story = HistoryBuilder::http();
        let call = story.call("echo", None);
        let exchange = story.arrives(call);
        story.status(exchange, 503, None).wait(1_000);
        let handshake = story.receive(json!({"id": 1, "method": "initialize"}), json!(null));
        story
            .server(json!({"type": "session-started", "session": 2}))
            .reply(handshake, json!({"id": 1}));
        if lists {
            story.receive(json!({"id": 2, "method": "tools/list"}), json!(null));
        }
        story.wait(200_000).fail(call);
        story.assert_finds(Check::Settles, found);
    }
}

#[test]
fn retry_after_extends_the_time_that_a_call_may_be_held() {
    for (retry_after, found) in [(60_000, &[][..]), (1_000, &["after a failure"])] {
        let mut story = HistoryBuilder::http();
        let call = story.call("charge", None);
        let exchange = story.arrives(call);
        story.status(exchange, 429, Some(retry_after)).wait(70_000).fail(call);
        story.assert_finds(Check::Settles, found);
    }
}

#[test]
fn a_call_must_not_outlive_a_close() {
    for (wait, found) in [(20_000, &[][..]), (21_000, &["21s after the client closed"])] {
        let mut story = HistoryBuilder::stdio();
        let call = story.call("echo", None);
        story.wait(1_000).close().wait(wait).fail(call);
        story.assert_finds(Check::Settles, found);
    }
}

const MISSED: &[&str] = &["after a failure that the client could see"];

#[test]
fn a_slow_tool_adds_its_own_time_to_the_ceiling() {
    for (open, found) in [(420_000, &[][..]), (420_001, &["it may take 7m"])] {
        let mut story = HistoryBuilder::stdio().with("[[step]]\ndo = 'call'\ntakes = '1m'");
        story.call("sleep", None);
        story.wait(open).end().assert_finds(Check::Settles, found);
    }
}

#[test]
fn only_having_no_timeout_at_all_breaks_a_should() {
    for (op, timeout_ms, level) in [
        (Verb::Call, None, Level::Should),
        (Verb::Call, Some(10_000), Level::Practice),
        (Verb::Close, None, Level::Practice),
    ] {
        let mut story = HistoryBuilder::stdio().honouring_timeouts();
        story.ask(Asked { op, timeout_ms, ..Asked::default() });
        assert_eq!(story.wait(400_000).end().findings(Check::Settles)[0].level, level);
    }
}

#[test]
fn a_reconnect_restarts_the_time_of_a_connect_but_not_of_a_call() {
    for (op, found) in [(Verb::Connect, &[][..]), (Verb::Call, &["was still open"])] {
        let mut story = HistoryBuilder::stdio();
        story.ask(Asked { op, ..Asked::default() });
        story.wait(300_000).perform(Verb::Reconnect, Outcome::Done).wait(300_000).end();
        story.assert_finds(Check::Settles, found);
    }
}

/// A call arrives, and stays open for `held` ms after `then`.
fn held(
    mut story: HistoryBuilder,
    tool: &str,
    held: u64,
    then: impl FnOnce(&mut HistoryBuilder, u64),
) -> HistoryBuilder {
    let call = story.call(tool, None);
    let exchange = story.arrives(call);
    then(story.wait(30_000), exchange);
    story.wait(held).fail(call);
    story
}

#[test]
fn a_status_is_a_visible_failure_unless_it_is_a_challenge_or_may_not_have_arrived() {
    for (scenario, status, found) in [
        ("", 200, &[][..]),
        ("", 401, MISSED),
        ("server.oauth = {}", 401, &[]),
        ("server.oauth = {}", 500, MISSED),
        (PARTITION, 500, &[]),
    ] {
        let story = held(HistoryBuilder::http().with(scenario), "charge", 21_000, |story, call| {
            _ = story.status(call, status, None)
        });
        story.assert_finds(Check::Settles, found);
    }
}

#[test]
fn a_cut_stream_may_be_waited_on_for_its_retry() {
    for (wait, found) in [(30_000, &[][..]), (30_001, MISSED)] {
        let story = held(
            HistoryBuilder::http().with("server.retry = '10s'"),
            "charge",
            wait,
            |story, call| _ = story.cut(call),
        );
        story.assert_finds(Check::Settles, found);
    }
}

#[test]
fn on_sse_only_the_end_of_the_sessions_own_stream_is_a_failure() {
    for (story, verb, stream, session, found) in [
        (HistoryBuilder::sse(), "GET", 2, None, MISSED),
        (HistoryBuilder::sse(), "GET", 9, None, &[]),
        (HistoryBuilder::sse(), "GET", 2, Some(9), &[]),
        (HistoryBuilder::sse(), "POST", 2, None, &[]),
        (HistoryBuilder::stdio(), "GET", 2, None, &[]),
    ] {
        let story = held(story, "charge", 21_000, |story, _| {
            let (ended, ping) =
                (story.receive(json!(null), json!({"verb": verb})), story.request("ping"));
            story
                .server(
                    json!({"type": "sent", "answers": ping, "stream": stream, "session": session}),
                )
                .cut(ended);
        });
        story.assert_finds(Check::Settles, found);
    }
}

#[test]
fn resuming_extends_the_time_until_the_last_try_fails() {
    for (status, cut, wait, found) in [
        (200, false, 60_000, &[][..]),
        (200, true, 20_000, &[]),
        (200, true, 20_001, MISSED),
        (404, false, 20_000, &[]),
        (404, false, 20_001, MISSED),
    ] {
        let story = held(HistoryBuilder::http(), "charge", wait, |story, call| {
            let get = story.cut(call).wait(10_000).get(Some("e1"));
            story.status(get, status, None);
            if cut {
                story.cut(get);
            }
        });
        story.assert_finds(Check::Settles, found);
    }
}

#[test]
fn only_a_call_that_is_safe_to_repeat_may_wait_and_only_for_a_prompt_reconnect() {
    for (story, tool, status, retry_after, knocks_after, found) in [
        (HistoryBuilder::http(), "echo", 500, None, 75_000, &[][..]),
        (HistoryBuilder::http(), "echo", 500, None, 75_001, MISSED),
        (HistoryBuilder::http(), "echo", 503, Some(10_000), 85_000, &[]),
        (HistoryBuilder::http(), "charge", 500, None, 1_000, MISSED),
        (HistoryBuilder::http(), "charge", 503, None, 1_000, &[]),
        (HistoryBuilder::http().stateless(), "charge", 500, None, 1_000, &[]),
    ] {
        let story = held(story, tool, 60_000, |story, call| {
            story.status(call, status, retry_after).wait(knocks_after).refuse();
        });
        story.assert_finds(Check::Settles, found);
    }
}

#[test]
fn a_knock_from_before_the_call_is_no_reconnect() {
    let mut story = HistoryBuilder::http();
    let call = story.refuse().call("echo", None);
    let exchange = story.arrives(call);
    story.status(exchange, 500, None).wait(60_000).fail(call).assert_finds(Check::Settles, MISSED);
}

#[test]
fn a_held_call_has_twenty_seconds_once_the_server_is_back() {
    for (wait, found) in [(20_000, &[][..]), (20_001, MISSED)] {
        let story = held(HistoryBuilder::http(), "echo", wait, |story, call| {
            let handshake = story.status(call, 500, None).request("initialize");
            story.wait(5_000).reply(handshake, json!({"id": 1}));
        });
        story.assert_finds(Check::Settles, found);
    }
}

#[test]
fn a_request_of_the_last_twenty_seconds_is_too_late_to_excuse_a_held_call() {
    for (wait, found) in [(20_000, MISSED), (20_001, &[])] {
        let story = held(HistoryBuilder::http(), "echo", wait, |story, call| {
            let handshake = story.status(call, 500, None).request("initialize");
            story.reply(handshake, json!({"id": 1})).wait(5_000).request("tools/list");
        });
        story.assert_finds(Check::Settles, found);
    }
}

#[test]
fn up_to_ten_minutes_in_a_login_do_not_count_unless_there_is_a_deadline() {
    for (timeout_ms, logs_in, open, is_late) in [
        (None, false, 960_000, false),
        (None, false, 960_001, true),
        (None, true, 360_001, true),
        (Some(10_000), false, 20_001, true),
    ] {
        let mut story = HistoryBuilder::http().honouring_timeouts();
        story.call("echo", timeout_ms);
        story.push(Event::Login {});
        if logs_in {
            story.server(
                json!({"type": "grant", "exchange": 1, "grant": "authorize", "outcome": "granted"}),
            );
        }
        story
            .wait(open)
            .end()
            .assert_finds(Check::Settles, if is_late { &["was still open"] } else { &[] });
    }
}

#[test]
fn a_resumption_that_is_still_open_counts_whatever_becomes_of_a_later_one() {
    let story = held(HistoryBuilder::http(), "charge", 60_000, |story, call| {
        story.cut(call).get(Some("e1"));
        let other = story.get(Some("e2"));
        story.cut(other);
    });
    story.assert_finds(Check::Settles, &[]);
}

#[test]
fn a_retry_after_on_another_request_extends_the_time_if_it_comes_soon() {
    for (told_after, wait, found) in
        [(20_000, 65_000, &[][..]), (20_000, 65_001, MISSED), (20_001, 1, MISSED)]
    {
        let story = held(HistoryBuilder::http(), "charge", wait, |story, call| {
            let ping = story.cut(call).wait(told_after).request("ping");
            story.status(ping, 429, Some(45_000));
        });
        story.assert_finds(Check::Settles, found);
    }
}

#[test]
fn a_repeatable_call_may_have_been_waiting_for_a_reconnect_that_a_close_forestalled() {
    for (story, tool, closes_after, found) in [
        (HistoryBuilder::stdio(), "echo", 75_000, &[][..]),
        (HistoryBuilder::stdio(), "echo", 75_001, MISSED),
        (HistoryBuilder::stdio(), "charge", 30_000, MISSED),
        (HistoryBuilder::stdio().without_reconnect(), "echo", 30_000, MISSED),
    ] {
        let story = held(story, tool, 0, |story, _| _ = story.exit(1).wait(closes_after).close());
        story.assert_finds(Check::Settles, found);
    }
}
