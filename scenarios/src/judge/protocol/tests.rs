use mcp_fault_servers::Revision;
use serde_json::{Value, json};

use crate::{
    judge::story::*,
    model::{
        adapter::OpId,
        check::{Check::Protocol, Level},
        history::{Event, token},
    },
};

/// Returns the exchange.
fn in_session(story: &mut HistoryBuilder, session: u64, verb: &str, message: Value) -> u64 {
    let exchange = 100 + story.history().entries.len() as u64;
    let http = json!({"verb": verb});
    story.server(json!({"type": "received", "exchange": exchange, "session": session, "http": http, "message": message}));
    exchange
}

#[test]
fn a_violation_keeps_its_level_and_page() {
    let mut story = HistoryBuilder::stdio();
    story.server(json!({"type": "violation", "exchange": 1, "rule": "r", "level": "should", "page": "p", "detail": "d"}));
    let finding = &story.findings(Protocol)[0];
    assert_eq!((finding.level, finding.page.as_deref()), (Level::Should, Some("p")));
}

#[test]
fn a_lost_session_must_be_left_behind() {
    let kept: &[&str] = &["still used its session 1m"];
    for (verb, wait, session, expected) in [
        ("POST", 60_000, 1, kept),
        ("POST", 1_000, 1, &[]),
        ("POST", 60_000, 2, &[]),
        ("GET", 60_000, 1, &[]),
    ] {
        let mut story = HistoryBuilder::http();
        let ping = json!({"id": 1, "method": "ping"});
        let refused =
            in_session(&mut story, 1, verb, if verb == "GET" { Value::Null } else { ping.clone() });
        in_session(story.status(refused, 404, None).wait(wait), session, "POST", ping);
        story.assert_finds(Protocol, expected);
    }
}

#[test]
fn a_404_counts_only_if_the_client_stayed_to_read_it() {
    for (stays, expected) in [(100, &[][..]), (101, &["still used its session"])] {
        let mut story = HistoryBuilder::http();
        let ping = json!({"id": 1, "method": "ping"});
        let refused = in_session(&mut story, 1, "POST", ping.clone());
        story
            .status(refused, 404, None)
            .wait(stays)
            .server(json!({"type": "closed", "conn": 0, "by": "client"}));
        in_session(story.wait(60_000), 1, "POST", ping);
        story.assert_finds(Protocol, expected);
    }
}

#[test]
fn only_an_unfinished_stream_may_be_resumed() {
    for (from, expected) in [("last", &["already delivered"][..]), ("first", &[])] {
        let mut story = HistoryBuilder::http();
        let call = story.call("echo", None);
        let exchange = story.arrives(call);
        story
            .server(json!({"type": "sent", "answers": exchange, "event_id": "last"}))
            .get(Some(from));
        story.assert_finds(Protocol, expected);
    }
}

fn pinged(then: impl FnOnce(&mut HistoryBuilder)) -> HistoryBuilder {
    let mut story = HistoryBuilder::stdio();
    story.receive(json!({"method": "notifications/initialized"}), Value::Null);
    then(
        story.server(json!({"type": "sent", "message": {"id": "p", "method": "ping"}})).wait(4_000),
    );
    story.wait(60_000).end();
    story
}

#[test]
fn a_ping_must_be_answered_unless_the_client_is_leaving() {
    pinged(|_| {}).assert_finds(Protocol, &["did not answer"]);
    pinged(|story| _ = story.receive(json!({"id": "other"}), Value::Null))
        .assert_finds(Protocol, &["ping"]);
    pinged(|story| _ = story.receive(json!({"id": "p"}), Value::Null)).assert_finds(Protocol, &[]);
    pinged(|story| _ = story.close()).assert_finds(Protocol, &[]);
}

fn timed_out(story: HistoryBuilder, then: impl FnOnce(&mut HistoryBuilder, u64)) -> HistoryBuilder {
    let mut story = story.honouring_timeouts();
    let call = story.call("sleep", Some(10_000));
    let exchange =
        story.receive(json!({"id": 7, "method": "tools/call", "token": token(call)}), Value::Null);
    then(story.wait(10_000).fail(call), exchange);
    story.wait(60_000).end();
    story
}

#[test]
fn a_timeout_is_told_to_the_server_unless_the_call_is_over_anyway() {
    let cancel = |id: u64| {
        move |story: &mut HistoryBuilder, _| _ = story.receive(json!({"cancels": id}), Value::Null)
    };
    timed_out(HistoryBuilder::stdio(), |_, _| {})
        .assert_finds(Protocol, &["did not tell the server"]);
    timed_out(HistoryBuilder::stdio(), cancel(8))
        .assert_finds(Protocol, &["did not tell the server"]);
    timed_out(HistoryBuilder::stdio(), cancel(7)).assert_finds(Protocol, &[]);
    timed_out(HistoryBuilder::stdio(), |story, call| _ = story.reply(call, json!({})))
        .assert_finds(Protocol, &[]);
    timed_out(HistoryBuilder::stdio(), |story, _| _ = story.spawn(2)).assert_finds(Protocol, &[]);
}

#[test]
fn hanging_up_cancels_only_in_the_stateless_revision() {
    let hang_up = |story: &mut HistoryBuilder, exchange: u64| {
        story
            .server(json!({"type": "stream-ended", "exchange": exchange, "by": "client", "complete": false}));
    };
    timed_out(HistoryBuilder::http(), hang_up).assert_finds(Protocol, &["did not tell the server"]);
    timed_out(HistoryBuilder::http().stateless(), hang_up).assert_finds(Protocol, &[]);
}

const UNTOLD: &[&str] = &["did not tell the server"];

#[test]
fn a_404_binds_after_five_seconds_and_only_where_it_means_a_lost_session() {
    for (mut story, wait, expected) in [
        (HistoryBuilder::http(), 5_001, &["still used its session"][..]),
        (HistoryBuilder::http(), 5_000, &[]),
        (HistoryBuilder::sse(), 5_001, &[]),
        (HistoryBuilder::http().stateless(), 5_001, &[]),
        (HistoryBuilder::http().with("server.sessions = false"), 5_001, &[]),
    ] {
        let ping = json!({"id": 1, "method": "ping"});
        let refused = in_session(&mut story, 1, "POST", ping.clone());
        in_session(story.status(refused, 404, None).wait(wait), 1, "POST", ping);
        story.assert_finds(Protocol, expected);
    }
}

#[test]
fn only_a_ping_with_an_id_after_the_handshake_is_owed_an_answer() {
    for (first, message, expected) in [
        (
            "notifications/initialized",
            json!({"id": "p", "method": "ping"}),
            &["did not answer"][..],
        ),
        ("notifications/initialized", json!({"method": "ping"}), &[]),
        ("notifications/initialized", json!({"id": "p"}), &[]),
        ("initialize", json!({"id": "p", "method": "ping"}), &[]),
    ] {
        let mut story = HistoryBuilder::stdio();
        story.request(first);
        story
            .server(json!({"type": "sent", "message": message}))
            .wait(60_000)
            .end()
            .assert_finds(Protocol, expected);
    }
}

#[test]
fn a_ping_is_lost_with_its_own_stream_only() {
    let unanswered: &[&str] = &["did not answer"];
    for (ended, complete, expected) in
        [(7, false, &[][..]), (7, true, unanswered), (8, false, unanswered)]
    {
        let mut story = HistoryBuilder::http();
        story.request("notifications/initialized");
        story
            .server(json!({"type": "sent", "stream": 7, "message": {"id": "p", "method": "ping"}}));
        story
            .server(json!({"type": "stream-ended", "exchange": ended, "by": "server", "complete": complete}));
        story.wait(60_000).end().assert_finds(Protocol, expected);
    }
}

#[test]
fn a_ping_has_five_seconds() {
    for (wait, expected) in [(999, &[][..]), (1_000, &["did not answer"])] {
        pinged(|story| _ = story.wait(wait).receive(json!({"id": "p"}), Value::Null))
            .assert_finds(Protocol, expected);
    }
}

#[test]
fn silence_breaks_a_should_only_after_a_timeout_and_not_in_the_first_revision() {
    for (revision, cancelled, level, page) in [
        (Revision::V2025_11_25, false, Level::Should, Some("2025-11-25/basic/lifecycle")),
        (
            Revision::V2026_07_28,
            false,
            Level::Should,
            Some("2026-07-28/basic/patterns/cancellation"),
        ),
        (Revision::V2025_11_25, true, Level::Practice, None),
        (Revision::V2024_11_05, false, Level::Practice, None),
    ] {
        let story = timed_out(HistoryBuilder::stdio().speaking(revision), |story, _| {
            if cancelled {
                story.push(Event::Cancelled { id: OpId(1) });
            }
        });
        let finding = &story.findings(Protocol)[0];
        assert_eq!((finding.level, finding.page.as_deref()), (level, page));
    }
}

#[test]
fn a_call_that_was_turned_away_needs_no_cancelling() {
    for (status, expected) in [(200, UNTOLD), (503, &[])] {
        timed_out(HistoryBuilder::http(), |story, call| _ = story.status(call, status, None))
            .assert_finds(Protocol, expected);
    }
}

#[test]
fn a_client_that_could_not_be_heard_in_time_is_excused() {
    let rows: [(Passage, &[&str]); 3] = [
        (|story| _ = story.push(Event::Crash("boom".into())), &[]),
        (|story| _ = story.wait(4_999).close(), &[]),
        (|story| _ = story.wait(5_000).close(), UNTOLD),
    ];
    for (passage, expected) in rows {
        timed_out(HistoryBuilder::stdio(), |story, _| passage(story))
            .assert_finds(Protocol, expected);
    }
}

#[test]
fn a_ping_is_not_owed_once_its_session_has_ended() {
    for (ended, expected) in [(1, &[][..]), (2, &["did not answer"])] {
        let mut story = HistoryBuilder::http();
        in_session(&mut story, 1, "POST", json!({"method": "notifications/initialized"}));
        story.server(
            json!({"type": "sent", "session": 1, "message": {"id": "p", "method": "ping"}}),
        );
        story.server(json!({"type": "session-ended", "session": ended, "by": "server"}));
        story.wait(60_000).end().assert_finds(Protocol, expected);
    }
}

#[test]
fn a_fault_excuses_silence_only_while_it_may_block_the_way() {
    for (fault, if_earlier, if_meanwhile) in [
        ("do.stall = {}", UNTOLD, UNTOLD),
        ("do.inject.notify = 'log'", UNTOLD, UNTOLD),
        ("do.mutate.tools.add = ['new']", UNTOLD, UNTOLD),
        ("do.cut = {}", UNTOLD, &[]),
        ("do.override.status = 503", UNTOLD, &[]),
        ("do.override.headers.retry-after = '60'", &[], &[]),
        ("do.stall.what = 'session'", &[], &[]),
        ("do.inject.raw = '{'", &[], &[]),
        ("do.mutate = 'expire-tokens'", &[], &[]),
    ] {
        let mut earlier = HistoryBuilder::http().with_fault(fault);
        earlier.fault(None);
        timed_out(earlier, |_, _| {}).assert_finds(Protocol, if_earlier);
        timed_out(HistoryBuilder::http().with_fault(fault), |story, _| _ = story.fault(None))
            .assert_finds(Protocol, if_meanwhile);
    }
}

#[test]
fn a_request_on_a_socket_that_was_not_read_may_be_older_than_the_404() {
    for (conn, expected) in [(0, &[][..]), (7, &["still used its session"])] {
        let mut story = HistoryBuilder::http().with_fault("do.stall.what = 'reading'");
        let ping = json!({"id": 1, "method": "ping"});
        let refused = in_session(
            story.server(json!({"type": "fired", "conn": conn})),
            1,
            "POST",
            ping.clone(),
        );
        in_session(story.status(refused, 404, None).wait(60_000), 1, "POST", ping);
        story.assert_finds(Protocol, expected);
    }
}
