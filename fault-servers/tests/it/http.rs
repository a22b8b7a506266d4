//! The two HTTP transports, healthy and not.

use mcp_fault_servers::{Event, Hangup, Transport, event::Side};
use serde_json::json;

use crate::fixture::*;

const ENDS: &str = "\r\n0\r\n\r\n";

async fn fault(server: &str, when: &str, action: &str) -> Fixture {
    Fixture::session(&format!("server = {{ {server} }}\n[[fault]]\nwhen = {{ {when} }}\n{action}"))
        .await
}

#[tokio::test(start_paused = true)]
async fn the_server_is_strict() {
    let fixture = Fixture::session("").await;
    let echo = call(1, "echo").to_string();
    for (line, headers, status) in [
        ("POST /mcp", POST_HEADERS.into(), "400"),
        ("POST /mcp", format!("{POST_HEADERS}mcp-session-id: other\r\n"), "404"),
        ("POST /mcp", in_session(&format!("{POST_HEADERS}mcp-protocol-version: 1999\r\n")), "400"),
        ("POST /mcp", in_session("content-type: application/json\r\naccept: text/html\r\n"), "406"),
        ("POST /mcp", in_session("accept: */*\r\n"), "415"),
        ("POST /mcp", in_session(&format!("{POST_HEADERS}origin: http://server\r\n")), "403"),
        ("PUT /mcp", in_session(POST_HEADERS), "405"),
        ("POST /other", in_session(POST_HEADERS), "404"),
    ] {
        assert_has(
            &fixture.request(line, &headers, &echo).await.read().await,
            &["HTTP/1.1 ", status],
        );
    }
    assert_eq!(fixture.runs(), 0);
}

#[tokio::test(start_paused = true)]
async fn one_socket_serves_many_requests() {
    let mut socket = Fixture::session("server.replies = 'json'").await.post(call(1, "echo")).await;
    socket.request("POST /mcp", &in_session(POST_HEADERS), &call(2, "charge").to_string()).await;
    assert_has(
        &socket.read().await,
        &["application/json", "hello", "application/json", "charged t2"],
    );
}

#[tokio::test(start_paused = true)]
async fn delete_ends_the_session_and_its_streams() {
    let fixture = Fixture::session("").await;
    let mut stream = fixture.get(None).await;
    assert_has(&fixture.request("DELETE /mcp", &in_session(""), "").await.read().await, &["200"]);
    assert_has(&stream.read().await, &["text/event-stream", ENDS]);
    assert_has(&fixture.post(call(1, "echo")).await.read().await, &["404"]);
}

#[tokio::test(start_paused = true)]
async fn each_cut_ends_what_it_says() {
    for (how, orderly, hangup, next_status) in [
        ("end", true, None, "200"),
        ("close", false, Some(Hangup::Close), "200"),
        ("reset", false, Some(Hangup::Reset), "200"),
        ("exit", false, Some(Hangup::Close), "404"),
    ] {
        let fixture =
            fault("", "tool = 'charge', phase = 'after'", &format!("do.cut.how = '{how}'")).await;
        let mut socket = fixture.post(call(1, "charge")).await;
        let response = socket.read().await;
        assert!(response.contains("200 OK") && !response.contains("charged"), "{how}: {response}");
        assert_eq!((response.ends_with(ENDS), socket.hangup()), (orderly, hangup), "{how}");
        assert_has(&fixture.post(call(2, "echo")).await.read().await, &[next_status]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_json_reply_is_cut_short_of_its_length() {
    let fixture =
        fault("replies = 'json'", "tool = 'echo', bytes = 9", "do.cut.how = 'close'").await;
    let mut socket = fixture.post(call(1, "echo")).await;
    assert_eq!(socket.read().await.split_once("\r\n\r\n").unwrap().1.len(), 9);
    assert_eq!(socket.hangup(), Some(Hangup::Close));
    assert_eq!(
        fixture.count(|event| matches!(event, Event::Sent(sent) if sent.answers == Some(3))),
        0
    );
}

#[tokio::test(start_paused = true)]
async fn a_cut_stream_resumes_whether_or_not_the_reply_is_ready() {
    for tool in ["echo", "sleep"] {
        let when = if tool == "echo" { "phase = 'after'" } else { "delay = '10ms'" };
        let server = "event_ids = true, retry = '500ms'";
        let fixture =
            fault(server, &format!("tool = '{tool}', {when}"), "do.cut.how = 'end'").await;
        let mut first = fixture.post(call(1, tool)).await;
        wait(20).await;
        let first = first.read().await;
        assert_has(&first, &["retry: 500\n", ENDS]);
        let mut resumed = fixture.get(Some(field(&first, "\nid: "))).await;
        wait(1_000).await;
        assert_has(&resumed.read().await, &["\"result\"", ENDS]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_resumption_does_not_move_the_client_to_another_stream() {
    let fixture = fault("event_ids = true", "on = 'resume'", "do.stall.for = '1s'").await;
    let first = fixture.post(call(1, "sleep")).await.read().await;
    let mut resumed = fixture.get(Some(field(&first, "\nid: "))).await;
    assert!(!resumed.read().await.contains("\nid: "));
    wait(1_000).await;
    assert_has(&resumed.read().await, &["slept t1", ENDS]);
}

#[tokio::test(start_paused = true)]
async fn lost_events_cannot_be_resumed_from() {
    let fixture = fault("event_ids = true", "at = '1s'", "do.mutate = 'lose-events'").await;
    let opened = fixture.get(None).await.read().await;
    wait(1_000).await;
    assert_has(&fixture.get(Some(field(&opened, "\nid: "))).await.read().await, &["400"]);
}

#[tokio::test(start_paused = true)]
async fn a_resumption_from_beyond_the_log_is_refused() {
    for (calls, status) in [(10, "HTTP/1.1 200"), (300, "HTTP/1.1 400")] {
        let fixture = Fixture::session("server.event_ids = true").await;
        let opened = fixture.get(None).await.read().await;
        for id in 1..=calls {
            fixture.post(call(id, "echo")).await.read().await;
        }
        assert_has(&fixture.get(Some(field(&opened, "\nid: "))).await.read().await, &[status]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_of_tools_waits_for_a_stream() {
    let fixture =
        fault("", "at = '1s'", "do.mutate.tools = { add = ['new-{n}'], remove = ['sleep'] }").await;
    wait(1_000).await;
    assert_has(&fixture.get(None).await.read().await, &["list_changed"]);
    assert_eq!(fixture.server.tools(), ["echo", "charge", "new-1"]);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_keeps_the_tool_from_running() {
    let fixture =
        fault("", "tool = 'charge'", "do.override = { status = 429, headers.Retry-After = '2' }")
            .await;
    assert_has(&fixture.post(call(1, "charge")).await.read().await, &["429", "retry-after: 2"]);
    assert_eq!(
        fixture.count(
            |event| matches!(event, Event::Responded(it) if it.retry_after_ms == Some(2_000))
        ),
        1
    );
    assert_eq!(fixture.runs(), 0);
}

#[tokio::test(start_paused = true)]
async fn stalls_withhold_more_or_less() {
    for (what, opens, others_served) in [
        ("reply", true, true),
        ("headers", false, true),
        ("connection", false, true),
        ("session", false, false),
    ] {
        let fixture =
            fault("", "tool = 'charge'", &format!("do.stall = {{ what = '{what}', for = '1m' }}"))
                .await;
        let mut socket = fixture.post(call(1, "charge")).await;
        assert_eq!(socket.read().await.contains("200 OK"), opens, "{what}");
        assert_eq!(
            fixture.post(call(2, "echo")).await.read().await.contains("hello"),
            others_served,
            "{what}"
        );
        wait(60_000).await;
        assert_has(&socket.read().await, &["charged t1"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stall_delays_a_reply_that_is_replaced() {
    let both = "do.stall = { what = 'headers', for = '1m' }\n[[fault]]\nwhen.tool = 'charge'\n\
                do.override.status = 429";
    let fixture = fault("", "tool = 'charge'", both).await;
    let mut socket = fixture.post(call(1, "charge")).await;
    assert_eq!(socket.read().await, "");
    wait(60_000).await;
    assert_has(&socket.read().await, &["429"]);
}

#[tokio::test(start_paused = true)]
async fn a_hang_up_is_noticed_while_a_reply_is_owed() {
    let fixture = Fixture::session("").await;
    drop(fixture.post(call(1, "sleep")).await);
    wait(1).await;
    let ended = |event: &_| {
        matches!(event, Event::StreamEnded { exchange: 3, by: Side::Client, complete: false, .. })
    };
    assert_eq!(fixture.count(ended), 1);
}

#[tokio::test(start_paused = true)]
async fn an_idle_session_expires() {
    let fixture = Fixture::session("server.session_idle = '10s'").await;
    for (id, idle, status) in [(1, 9_000, "200"), (2, 9_000, "200"), (3, 11_000, "404")] {
        wait(idle).await;
        assert_has(&fixture.post(call(id, "echo")).await.read().await, &["HTTP/1.1 ", status]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_crash_resets_sockets_and_forgets_sessions() {
    let fixture = Fixture::session("").await;
    let mut stream = fixture.get(None).await;
    fixture.server.crash();
    assert_has(&fixture.post(call(1, "echo")).await.read().await, &["404"]);
    assert_eq!(stream.hangup(), Some(Hangup::Reset));
}

#[tokio::test(start_paused = true)]
async fn http_with_sse_replies_on_the_stream_and_ends_with_it() {
    let fixture = Fixture::on(Transport::Sse, HANDSHAKE, "");
    let mut stream = fixture.request("GET /mcp", "", "").await;
    let post = format!("POST {}", field(&stream.read().await, "event: endpoint\ndata: "));
    for message in [initialize(), initialized(), call(1, "echo")] {
        assert_has(
            &fixture.request(&post, POST_HEADERS, &message.to_string()).await.read().await,
            &["202"],
        );
    }
    assert_has(
        &stream.read().await,
        &["event: message", "protocolVersion", "event: message", "hello"],
    );
    drop(stream);
    assert_has(
        &fixture.request(&post, POST_HEADERS, &call(2, "echo").to_string()).await.read().await,
        &["404"],
    );
    assert_eq!(fixture.violations(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_subscription_is_acknowledged_and_tags_its_notifications() {
    let fixture = Fixture::on(
        Transport::Http,
        STATELESS,
        "[[fault]]\nwhen.at = '1s'\ndo.mutate.tools.add = ['new']",
    );
    let listen =
        request(7, "subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    let mut stream = fixture.post_stateless(listen).await;
    assert_has(&stream.read().await, &["acknowledged", "subscriptionId\":7"]);
    wait(1_000).await;
    assert_has(&stream.read().await, &["list_changed", "subscriptionId\":7"]);
}

#[tokio::test(start_paused = true)]
async fn a_stateless_server_refuses_the_old_ways() {
    let fixture = Fixture::on(Transport::Http, STATELESS, "");
    let handshake =
        fixture.request("POST /mcp", POST_HEADERS, &initialize().to_string()).await.read().await;
    assert_has(&handshake, &["400", "-32022", "2026-07-28"]);
    assert_has(
        &fixture.post_stateless(request(1, "ping", json!({}))).await.read().await,
        &["404", "-32601"],
    );
    assert_has(&fixture.get(None).await.read().await, &["405"]);
    assert_eq!(fixture.violations(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_subscription_without_an_id_is_only_a_notification() {
    let fixture = Fixture::on(Transport::Http, STATELESS, "");
    let listen = json!({"jsonrpc": "2.0", "method": "subscriptions/listen"});
    assert_has(&fixture.post_stateless(listen).await.read().await, &["202"]);
}

#[tokio::test(start_paused = true)]
async fn a_request_does_not_outlive_a_crash() {
    let fixture = fault("", "tool = 'charge'", "do.stall.for = '1s'").await;
    let _waiting = fixture.post(call(1, "charge")).await;
    fixture.server.crash();
    wait(2_000).await;
    assert_eq!(fixture.runs(), 0);
}
