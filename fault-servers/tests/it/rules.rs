//! Each rule that the server watches for, broken and nearly broken.

use mcp_fault_servers::{Revision, Transport};
use serde_json::{Value, json};

use crate::fixture::*;

async fn on_stdio(script: &str, messages: &[Value]) -> Vec<String> {
    let fixture = Fixture::stdio(script);
    let mut child = fixture.spawn();
    for message in messages {
        child.ask(message.clone()).await;
    }
    fixture.violations()
}

#[tokio::test(start_paused = true)]
async fn a_well_behaved_client_breaks_nothing() {
    let probe = with_meta(request(0, "server/discover", json!({})));
    let ping = request(9, "ping", json!({}));
    let messages =
        [probe, ping, initialize(), initialized(), call(1, "sleep"), cancel(1), call(2, "echo")];
    assert_eq!(on_stdio("", &messages).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn the_order_of_the_handshake_is_watched() {
    let hangs = "[[fault]]\nwhen.on = 'handshake'\ndo.stall = {}";
    assert_eq!(on_stdio("", &[call(1, "echo")]).await, ["no-handshake"]);
    assert_eq!(on_stdio("", &[initialize(), call(1, "echo")]).await, ["initialized-missing"]);
    assert_eq!(
        on_stdio(hangs, &[initialize(), call(1, "echo")]).await,
        ["request-during-handshake"]
    );
    assert_eq!(on_stdio(hangs, &[initialize(), cancel(0)]).await, ["initialize-cancelled"]);
}

#[tokio::test(start_paused = true)]
async fn malformed_messages_are_named() {
    let null_id = json!({"jsonrpc": "2.0", "id": null, "method": "ping"});
    for message in
        [json!("text"), json!({"id": 1, "method": "ping"}), null_id, json!([initialized()])]
    {
        assert_eq!(on_stdio("", &[message]).await, ["malformed-message"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_id_may_be_used_again_only_after_a_refusal() {
    let fixture =
        Fixture::session("[[fault]]\nwhen = { tool = 'echo', nth = 1 }\ndo.override.status = 429")
            .await;
    fixture.post(call(1, "echo")).await;
    fixture.post(call(1, "echo")).await;
    assert_eq!(fixture.violations(), [""; 0]);
    fixture.post(call(1, "echo")).await;
    assert_eq!(fixture.violations(), ["id-reused"]);
}

#[tokio::test(start_paused = true)]
async fn a_stateless_id_is_taken_only_while_its_request_is_open() {
    let fixture = Fixture::new(Transport::Stdio, STATELESS, "");
    let mut child = fixture.spawn();
    for (tool, violations) in [("echo", 0), ("sleep", 0), ("echo", 1)] {
        child.ask(with_meta(call(1, tool))).await;
        assert_eq!(fixture.violations().len(), violations);
    }
}

#[tokio::test(start_paused = true)]
async fn the_headers_of_a_session_are_watched() {
    let session = format!("{POST_HEADERS}mcp-session-id: session-1\r\n");
    for (headers, rule) in [
        (POST_HEADERS.into(), "session-id-missing"),
        (session.clone(), "version-header-missing"),
        (session + "mcp-protocol-version: 2025-06-18\r\n", "version-header-differs"),
        (
            in_session("content-type: application/json\r\naccept: application/json\r\n"),
            "accept-header",
        ),
    ] {
        let fixture = Fixture::session("").await;
        fixture.request("POST /mcp", &headers, &call(1, "echo").to_string()).await;
        assert_eq!(fixture.violations(), [rule]);
    }
}

#[tokio::test(start_paused = true)]
async fn asking_what_kind_of_server_this_is_breaks_nothing() {
    let fixture = Fixture::session("").await;
    fixture.request("HEAD /mcp", "", "").await;
    fixture.request("GET /mcp", "accept: */*\r\n", "").await;
    fixture.post_stateless(request(1, "server/discover", json!({}))).await;
    assert_eq!(fixture.violations(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn stateless_headers_must_repeat_the_body() {
    let fixture = Fixture::on(Transport::Http, STATELESS, "");
    let headers =
        format!("{POST_HEADERS}mcp-protocol-version: {STATELESS}\r\nmcp-method: tools/call\r\n");
    let (bare, full) = (call(1, "echo").to_string(), with_meta(call(1, "echo")).to_string());
    let encoded = format!("{headers}mcp-name: =?base64?ZWNobw==?=\r\n");
    assert_has(&fixture.request("POST /mcp", &encoded, &full).await.read().await, &["hello"]);
    assert_has(
        &fixture.request("POST /mcp", &headers, &full).await.read().await,
        &["400", "-32020"],
    );
    assert_has(
        &fixture.request("POST /mcp", &encoded, &bare).await.read().await,
        &["400", "-32602"],
    );
    assert_eq!(fixture.violations(), ["header-mismatch", "meta-missing"]);
}

#[tokio::test(start_paused = true)]
async fn a_message_counts_as_much_in_a_batch() {
    let fixture = Fixture::new(Transport::Stdio, Revision::V2025_03_26, "server.ping_every = '1s'");
    let mut child = fixture.spawn();
    child.ask(initialize()).await;
    child.ask(json!([initialized()])).await;
    wait(1_000).await;
    child.ask(json!([{"jsonrpc": "2.0", "id": "ping-1", "result": {}}])).await;
    wait(1_000).await;
    assert_has(&child.ask(call(1, "echo")).await, &["hello"]);
    assert_eq!(fixture.violations(), [""; 0]);
}
