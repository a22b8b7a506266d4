use mcp_fault_servers::Revision;
use serde_json::json;

use super::super::{Check, Coverage, Level, story::*};
use crate::model::{history::Outcome, scenario::Verb};

fn refused_every(mut story: HistoryBuilder, gap_ms: u64, times: usize) -> HistoryBuilder {
    for _ in 0..times {
        story.refuse().wait(gap_ms);
    }
    story
}

#[test]
fn one_attempt_a_minute_may_go_on_for_ever() {
    let story = refused_every(HistoryBuilder::stdio(), 60_000, 600);
    story.assert_finds(Check::Paced, &[]);
    assert_eq!(story.coverage(Check::Paced), Coverage::Judged);
}

#[test]
fn attempts_must_fall_off_after_ten_minutes() {
    refused_every(HistoryBuilder::stdio(), 5_000, 133).assert_finds(Check::Paced, &[]);
    let found = "14 fruitless attempts to connect within 1m 5s, after 10m of failure";
    refused_every(HistoryBuilder::stdio(), 5_000, 134).assert_finds(Check::Paced, &[found]);
}

#[test]
fn a_storm_is_found_at_once_and_a_burst_is_not() {
    refused_every(HistoryBuilder::stdio(), 10, 120).assert_finds(Check::Paced, &[]);
    refused_every(HistoryBuilder::stdio(), 10, 121)
        .assert_finds(Check::Paced, &["31 fruitless attempts"]);
}

#[test]
fn a_served_call_is_fruit_and_a_handshake_is_not() {
    for (calls, found) in [(true, &[][..]), (false, &["fruitless attempts"])] {
        let mut story = HistoryBuilder::stdio().ours();
        for conn in 1..300 {
            story.spawn(conn).list(&["echo"]);
            if calls {
                let call = story.call("echo", None);
                story.succeed(call);
            }
            story.exit(conn).wait(5_000);
        }
        story.assert_finds(Check::Paced, found);
    }
}

#[test]
fn a_damaged_result_is_fruit_unless_it_cannot_have_been_used() {
    for (is_call, error, damage, is_fruit) in [
        (false, None, "invalid-utf8", true),
        (false, None, "truncated", false),
        (false, Some(1), "invalid-utf8", false),
        (true, None, "invalid-utf8", false),
    ] {
        let mut story =
            HistoryBuilder::stdio().ours().with_fault(&format!("do.corrupt = '{damage}'"));
        for conn in 1..300 {
            let call = is_call.then(|| story.call("echo", None));
            story.spawn(conn);
            let request = match call {
                Some(call) => story.arrives(call),
                None => story.request("ping"),
            };
            let sent = json!({
                "type": "sent", "answers": request, "message": {"error": error}, "damaged": true,
            });
            story.fault(Some(request)).server(sent).exit(conn).wait(5_000);
        }
        story.assert_finds(Check::Paced, if is_fruit { &[] } else { &["fruitless attempts"] });
    }
}

#[test]
fn only_another_client_may_connect_at_its_callers_pace() {
    for (mut story, found) in [
        (HistoryBuilder::stdio(), &[][..]),
        (HistoryBuilder::stdio().ours(), &["fruitless attempts"]),
    ] {
        for _ in 0..300 {
            let call = story.call("echo", None);
            story.refuse().fail(call).wait(5_000);
        }
        story.assert_finds(Check::Paced, found);
    }
}

#[test]
fn a_client_that_never_tried_again_has_no_pace() {
    assert_eq!(HistoryBuilder::stdio().coverage(Check::Paced), Coverage::Nothing);
    assert_eq!(
        HistoryBuilder::stdio().without_reconnect().coverage(Check::Paced),
        Coverage::without_reconnect()
    );
}

#[test]
fn a_stream_that_ends_at_once_is_fruitless_and_one_that_lasts_is_not() {
    for (lasts_ms, found) in [(5_000, &[][..]), (10, &["fruitless requests for a stream"])] {
        let mut story = HistoryBuilder::http();
        for _ in 0..1_000 {
            let get = story.get(None);
            story.status(get, 200, None).wait(lasts_ms).cut(get).wait(1_000);
        }
        story.assert_finds(Check::Paced, found);
    }
}

#[test]
fn listing_the_tools_has_a_rate_limit() {
    for (gap_ms, found) in [(600, &[][..]), (500, &["101 listings of the tools"])] {
        let mut story = HistoryBuilder::stdio();
        for _ in 0..200 {
            story.list(&["echo"]).wait(gap_ms);
        }
        story.assert_finds(Check::Paced, found);
    }
}

#[test]
fn paging_must_end() {
    for (pages, found) in [(2_000, &[][..]), (2_001, &["more than 2000 pages"])] {
        let mut story = HistoryBuilder::stdio();
        for _ in 0..pages {
            story.receive(json!({"method": "tools/list", "cursor": ""}), json!(null));
        }
        story.assert_finds(Check::Paced, found);
    }
}

#[test]
fn a_call_is_not_repeated_before_retry_after() {
    for (wait, found) in
        [(1_950, &[][..]), (1_000, &["retry after 2s, and the client did after 1s"])]
    {
        let mut story = HistoryBuilder::http();
        let call = story.call("echo", None);
        let first = story.arrives(call);
        story.status(first, 429, Some(2_000)).wait(wait).arrives(call);
        story.assert_finds(Check::Paced, found);
    }
}

#[test]
fn a_challenge_may_be_answered_at_once_but_only_with_a_new_token() {
    for (status, outcome, bound) in
        [(401, "granted", false), (401, "reused", true), (403, "granted", true)]
    {
        let mut story = HistoryBuilder::http().with("server.oauth = {}");
        let call = story.call("echo", None);
        let refused = story.arrives(call);
        story.status(refused, status, Some(10_000));
        story
            .server(json!({"type": "grant", "exchange": 9, "grant": "refresh", "outcome": outcome}))
            .arrives(call);
        story.assert_finds(Check::Paced, if bound { &["said to retry after 10s"] } else { &[] });
    }
}

#[test]
fn a_new_call_within_retry_after_is_the_applications_doing() {
    let mut story = HistoryBuilder::http();
    let call = story.call("echo", None);
    let first = story.arrives(call);
    let next = story.status(first, 429, Some(2_000)).fail(call).call("echo", None);
    story.arrives(next);
    story.assert_finds(Check::Paced, &[]);
}

#[test]
fn a_stream_is_not_resumed_before_its_retry_field() {
    for (wait, found) in
        [(450, &[][..]), (100, &["said to wait 500ms, and the client resumed it after 100ms"])]
    {
        let mut story = HistoryBuilder::http();
        let stream = story.get(None);
        story.server(json!({"type": "sent", "stream": stream, "event_id": "e1", "retry_ms": 500}));
        story.cut(stream).wait(wait).get(Some("e1"));
        story.assert_finds(Check::Paced, found);
    }
}

#[test]
fn a_new_connect_may_begin_the_backoff_again() {
    let mut story = refused_every(HistoryBuilder::stdio(), 5_000, 133);
    story.close().connect();
    refused_every(story, 5_000, 133).assert_finds(Check::Paced, &[]);
}

#[test]
fn each_session_may_begin_its_streams_backoff_again() {
    for (renews, found) in [(true, &[][..]), (false, &["fruitless requests for a stream"])] {
        let mut story = HistoryBuilder::http();
        for session in 1..20 {
            if renews {
                story.spawn(session);
            }
            for pause_ms in [1_000, 2_000, 4_000, 8_000, 60_000] {
                let get = story.get(None);
                story.cut(get).wait(pause_ms);
            }
        }
        story.assert_finds(Check::Paced, found);
    }
}

#[test]
fn a_retry_after_that_crosses_a_close_binds_nobody() {
    for (since_close, found) in [(100, &[][..]), (101, &["retry after 2s"])] {
        let mut story = HistoryBuilder::http();
        let first = story.close().connect().wait(since_close).get(None);
        story.status(first, 429, Some(2_000)).get(None);
        story.assert_finds(Check::Paced, found);
    }
}

#[test]
fn a_streams_retry_after_does_not_bind_the_next_session() {
    for (renews, found) in [(true, &[][..]), (false, &["retry after 2s"])] {
        let mut story = HistoryBuilder::http();
        let first = story.get(None);
        story.status(first, 429, Some(2_000));
        if renews {
            story.spawn(2);
        }
        story.get(None);
        story.assert_finds(Check::Paced, found);
    }
}

#[test]
fn a_client_that_survived_is_judged_though_it_never_had_to_try_again() {
    let mut story = HistoryBuilder::stdio().without_reconnect();
    let call = story.recovery().probe();
    assert_eq!(story.succeed(call).coverage(Check::Paced), Coverage::Judged);
}

#[test]
fn a_stream_may_be_reopened_for_ever_at_the_pace_of_its_retry() {
    let too_fast: &[&str] = &["fruitless requests for a stream"];
    for (status, gap_ms, found) in [(200, 900, &[][..]), (200, 899, too_fast), (503, 900, too_fast)]
    {
        let mut story = HistoryBuilder::http().with("server.retry = '1s'");
        for _ in 0..700 {
            let get = story.get(None);
            story.status(get, status, None).cut(get).wait(gap_ms);
        }
        story.assert_finds(Check::Paced, found);
    }
}

#[test]
fn a_resumed_stream_is_fruit_only_if_it_delivers_the_reply() {
    let storm: &[&str] = &["fruitless requests for a stream"];
    for (from, complete, found) in
        [(Some("e1"), true, &[][..]), (Some("e1"), false, storm), (None, true, storm)]
    {
        let mut story = HistoryBuilder::http();
        for _ in 0..40 {
            let get = story.get(from);
            story.server(json!({
                "type": "stream-ended", "exchange": get, "by": "server", "complete": complete,
            }));
        }
        story.assert_finds(Check::Paced, found);
    }
}

#[test]
fn neither_a_get_for_oauth_nor_the_first_of_an_attempt_retries_a_stream() {
    let storm: &[&str] = &["fruitless requests for a stream"];
    for (oauth, knocks, found) in
        [(None, false, storm), (Some("metadata"), false, &[]), (None, true, &[])]
    {
        let mut story = HistoryBuilder::http();
        story.request("initialize");
        for _ in 0..40 {
            if knocks {
                story.request("initialize");
            }
            let get = story.receive(json!(null), json!({"verb": "GET", "oauth": oauth}));
            story.status(get, 503, None).wait(200);
        }
        story.assert_finds(Check::Paced, found);
    }
}

#[test]
fn retry_after_allows_a_tenth_of_a_second_for_timers() {
    for (wait, found) in [(1_900, &[][..]), (1_899, &["retry after 2s"])] {
        let mut story = HistoryBuilder::http();
        let first = story.request("ping");
        story.status(first, 429, Some(2_000)).wait(wait).request("ping");
        story.assert_finds(Check::Paced, found);
    }
}

#[test]
fn retry_after_is_lifted_only_by_what_asks_for_the_request_anew() {
    let call: Passage = |story| _ = story.call("echo", None);
    let reconnect: Passage = |story| _ = story.perform(Verb::Reconnect, Outcome::Done);
    let new_session: Passage = |story| _ = story.spawn(2);
    let early: &[&str] = &["retry after 2s"];
    for (mut story, method, passage, found) in [
        (HistoryBuilder::http(), "initialize", call, &[][..]),
        (HistoryBuilder::http().ours(), "initialize", call, early),
        (HistoryBuilder::http().ours(), "initialize", reconnect, &[]),
        (HistoryBuilder::http(), "subscriptions/listen", new_session, &[]),
        (HistoryBuilder::http(), "tools/list", new_session, early),
    ] {
        let first = story.request(method);
        passage(story.status(first, 429, Some(2_000)).wait(1_000));
        story.request(method);
        story.assert_finds(Check::Paced, found);
    }
}

#[test]
fn a_calls_retry_after_outlasts_a_reconnect_but_not_an_edit() {
    for (op, found) in [(Verb::Reconfigure, &[][..]), (Verb::Reconnect, &["retry after 2s"])] {
        let mut story = HistoryBuilder::http();
        let call = story.call("echo", None);
        let first = story.arrives(call);
        story.status(first, 429, Some(2_000)).wait(1_000).perform(op, Outcome::Done).arrives(call);
        story.assert_finds(Check::Paced, found);
    }
}

#[test]
fn a_short_retry_field_allows_a_quarter_of_itself_and_is_a_must_in_one_revision() {
    for (revision, wait, level) in [
        (Revision::V2025_11_25, 150, None),
        (Revision::V2025_11_25, 149, Some(Level::Must)),
        (Revision::V2025_06_18, 149, Some(Level::Practice)),
    ] {
        let mut story = HistoryBuilder::http().speaking(revision);
        let stream = story.get(None);
        story.server(json!({"type": "sent", "stream": stream, "event_id": "e1", "retry_ms": 200}));
        story.cut(stream).wait(wait).get(Some("e1"));
        assert_eq!(story.findings(Check::Paced).first().map(|finding| finding.level), level);
    }
}

#[test]
fn resuming_another_stream_or_ending_another_session_repeats_nothing() {
    let resume = |id: &str| json!({"http": {"verb": "GET", "last_event_id": id}});
    let goodbye = |session: u64| json!({"http": {"verb": "DELETE"}, "session": session});
    for (first, other) in [(resume("a"), resume("b")), (goodbye(1), goodbye(2))] {
        for (second, found) in [(&first, &["said to retry after 10s"][..]), (&other, &[])] {
            let mut story = HistoryBuilder::http();
            for (exchange, request) in [(1, &first), (2, second)] {
                let mut received = request.clone();
                (received["type"], received["exchange"]) = (json!("received"), json!(exchange));
                story.server(received).status(exchange, 429, Some(10_000)).wait(1_000);
            }
            story.assert_finds(Check::Paced, found);
        }
    }
}

#[test]
fn an_error_is_fruit_only_as_the_servers_own_answer_to_a_probe() {
    for (method, status, is_fruit) in [
        ("ping", 200, true),
        ("ping", 404, false),
        ("tools/call", 200, false),
        ("tools/list", 200, false),
    ] {
        let mut story = HistoryBuilder::http();
        for _ in 0..300 {
            let request = story.refuse().request(method);
            story
                .status(request, status, None)
                .reply(request, json!({"id": 1, "error": -32601}))
                .wait(5_000);
        }
        story.assert_finds(Check::Paced, if is_fruit { &[] } else { &["fruitless attempts"] });
    }
}
