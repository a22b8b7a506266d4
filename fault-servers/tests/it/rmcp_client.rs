//! With no fault, the servers work with a client that was written without them in mind.

use mcp_fault_servers::{Revision, Transport};
use rmcp::{
    RoleClient,
    model::ProtocolVersion,
    service::{ClientLifecycleMode, ClientServiceExt, RunningService},
    transport::StreamableHttpClientTransport,
};
use serde_json::{from_value, json};

use crate::fixture::Fixture;

const SERVERS: [&str; 4] = [
    "server.page_size = 2",
    "server = { replies = 'json', get_stream = false }",
    "server = { event_ids = true, retry = '1s' }",
    "server.sessions = false",
];

fn any_era() -> ClientLifecycleMode {
    ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        legacy_version: None,
    }
}

async fn lists_and_calls(fixture: &Fixture, client: RunningService<RoleClient, ()>) {
    let names: Vec<_> =
        client.list_all_tools().await.unwrap().into_iter().map(|tool| tool.name).collect();
    assert_eq!(names, ["echo", "sleep", "charge"]);
    let echo = from_value(json!({"name": "echo", "arguments": {"text": "héllo"}})).unwrap();
    assert_eq!(json!(client.call_tool(echo).await.unwrap())["content"][0]["text"], "héllo");
    client.cancel().await.unwrap();
    assert_eq!(fixture.violations(), [""; 0]);
}

#[tokio::test]
async fn over_stdio_in_every_revision() {
    for &revision in Revision::ALL {
        let fixture = Fixture::new(Transport::Stdio, revision, SERVERS[0]);
        let child = fixture.server.spawn().unwrap();
        lists_and_calls(
            &fixture,
            ().serve_with_lifecycle((child.stdout, child.stdin), any_era()).await.unwrap(),
        )
        .await;
    }
}

#[tokio::test]
async fn over_http_in_every_revision() {
    for &revision in Revision::ALL.iter().filter(|revision| Transport::Http.carries(**revision)) {
        for settings in SERVERS {
            let fixture = Fixture::new(Transport::Http, revision, settings);
            let listening = fixture.server.listen().await.unwrap();
            let transport = StreamableHttpClientTransport::from_uri(listening.url());
            lists_and_calls(&fixture, ().serve_with_lifecycle(transport, any_era()).await.unwrap())
                .await;
        }
    }
}
