use std::fs;

use mcp_fault_servers::{Event, Settings};
use mcp_resilient_client::{
    ErrorKind, State,
    config::{FileEntry, ServerConfig},
};
use serde_json::json;

use crate::world::{World, sleep_secs};

#[tokio::test(start_paused = true)]
async fn a_variable_is_read_afresh_at_each_attempt_and_never_sent_unresolved() {
    let world = World::new();
    world.serve("a", |server| server.settings(Settings::default().bearer("right")));
    let entry = ServerConfig::http("http://a/mcp").header("Authorization", "Bearer ${KEY}");
    let client = world.builder().build("a", entry);
    assert!(client.start().await.unwrap_err().to_string().contains("${KEY}, which is not set"));
    assert_eq!(world.count(|event| matches!(event, Event::Opened { .. })), 0);
    for (key, state) in [("wrong", State::Parked), ("right", State::Serving)] {
        world.vars.lock().unwrap().insert("KEY", key);
        sleep_secs(400).await;
        assert_eq!(client.status().state, state);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_entry_pauses_the_self_probe_and_an_unreadable_file_does_not() {
    for (edited, state) in [(r#"{"servers": {}}"#, State::Parked), (r#"{"serv"#, State::Serving)] {
        let (world, folder) = (World::new(), tempfile::tempdir().unwrap());
        let path = folder.path().join("mcp.json");
        fs::write(&path, r#"{"servers": {"a": {"url": "http://a/mcp"}}}"#).unwrap();
        let client = world.builder().build("a", FileEntry::new(&path, "a"));
        client.start().await.unwrap_err();
        fs::write(&path, edited).unwrap();
        world.serve("a", |server| server);
        sleep_secs(1_000).await;
        assert_eq!(client.status().state, state);
    }
}

#[tokio::test(start_paused = true)]
async fn an_entrys_timeout_and_its_choice_of_tools_hold() {
    let (world, folder) = (World::new(), tempfile::tempdir().unwrap());
    world.serve("a", |server| server);
    let path = folder.path().join("mcp.json");
    let entry = json!({"url": "http://a/mcp", "timeout": 5_000, "excludeTools": ["charge"]});
    fs::write(&path, json!({"mcpServers": {"a": entry}}).to_string()).unwrap();
    let client = world.builder().connect("a", FileEntry::new(&path, "a")).await.unwrap();

    let tools = client.tools();
    assert_eq!(Vec::from_iter(tools.iter().map(|tool| &*tool.name)), ["echo", "sleep"]);
    let error = client.call_tool("charge", json!({})).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotSent);
    assert_eq!(world.count(|event| matches!(event, Event::ToolRan { .. })), 0);

    client.call_tool("sleep", json!({"ms": 4_000})).await.unwrap();
    let error = client.call_tool("sleep", json!({"ms": 6_000})).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
}
