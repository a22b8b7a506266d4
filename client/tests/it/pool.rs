use std::{fs, path::Path};

use futures::{FutureExt, StreamExt};
use mcp_fault_servers::{
    Event, Fault, Trigger,
    fault::{Outage, Stall},
};
use mcp_resilient_client::{ErrorKind, Pool, State, config::ServerConfig};
use serde_json::{Value, json};

use crate::world::{World, sleep_secs};

fn servers_with_tools(pool: &Pool) -> Vec<String> {
    pool.tools()
        .iter()
        .filter(|entry| entry.tool.name == "echo")
        .map(|entry| entry.server.clone())
        .collect()
}

fn sessions(world: &World) -> usize {
    world.count(|event| matches!(event, Event::SessionStarted { .. }))
}

fn write(path: &Path, servers: Value) {
    fs::write(path, json!({"mcpServers": servers}).to_string()).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_healthy_server_is_usable_while_another_hangs_and_a_third_is_missing() {
    let world = World::new();
    world.serve("good", |server| server);
    world.serve("hung", |server| server.fault(Fault::new(Trigger::default(), Stall::default())));
    let pool = Pool::new(world.builder());
    let mut changes = pool.tool_changes();
    pool.insert("hung", ServerConfig::http("http://hung/mcp"));
    pool.insert("missing", ServerConfig::stdio("nothing", ["here"]));
    pool.insert("my good", ServerConfig::http("http://good/mcp"));

    changes.next().await.unwrap();
    pool.call_tool("mcp__my_good__echo", json!({"text": "hi"})).await.unwrap();
    assert_eq!(world.wake_ups(), 0);
    assert_eq!(
        pool.call_tool("mcp__hung__echo", Value::Null).await.unwrap_err().kind(),
        ErrorKind::NotSent
    );
    let failed: Vec<_> = pool.ready().await.into_iter().map(|(name, _)| name).collect();
    assert_eq!(failed, ["hung", "missing"]);
}

#[tokio::test(start_paused = true)]
async fn a_parked_servers_tools_leave_the_catalogue_and_come_back() {
    let world = World::new();
    let server = world.serve("a", |server| {
        server.fault(Fault::new(Trigger::default().tool("charge"), Outage::default()))
    });
    let pool = Pool::new(world.builder());
    pool.insert("a", ServerConfig::http("http://a/mcp")).start().await.unwrap();
    pool.call_tool("mcp__a__charge", Value::Null).await.unwrap_err();
    sleep_secs(600).await;
    assert!(pool.tools().is_empty());
    let error = pool.call_tool("mcp__a__echo", Value::Null).await.unwrap_err();
    assert!(error.to_string().contains("cannot connect"), "{error}");
    server.calm();
    sleep_secs(600).await;
    assert_eq!(servers_with_tools(&pool), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn edits_to_a_followed_file_touch_only_the_entries_that_changed() {
    let (world, folder) = (World::new(), tempfile::tempdir().unwrap());
    let path = folder.path().join("mcp.json");
    let (_, second) = (world.serve("a", |server| server), world.serve("b", |server| server));
    let (a, b) = (json!({"url": "http://a/mcp"}), json!({"url": "http://b/mcp"}));
    write(&path, json!({"kept": a, "moved": a, "deleted": a, "off": a, "spoilt": a, "bad": {}}));
    let pool = Pool::new(world.builder());
    assert_eq!(pool.follow(&path).unwrap()[0].server(), Some("bad"));
    assert!(pool.ready().await.is_empty());
    let deleted = pool.client("deleted").unwrap();

    // An editor empties the file before it writes.
    fs::write(&path, "").unwrap();
    sleep_secs(10).await;
    assert_eq!((pool.clients().len(), sessions(&world)), (5, 5));

    let off = json!({"url": "http://a/mcp", "disabled": true});
    write(&path, json!({"kept": a, "moved": b, "off": off, "spoilt": {"url": 1}, "bad": a}));
    sleep_secs(10).await;
    assert_eq!(servers_with_tools(&pool), ["bad", "kept", "moved", "spoilt"]);
    assert_eq!((sessions(&world), deleted.status().state), (7, State::Closed));
    pool.call_tool("mcp__moved__charge", Value::Null).await.unwrap();
    assert_eq!(second.ledger().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_closed_or_dropped_pool_leaves_nothing_open() {
    for closes in [true, false] {
        let (world, folder) = (World::new(), tempfile::tempdir().unwrap());
        let path = folder.path().join("mcp.json");
        world.serve("a", |server| server);
        write(&path, json!({"a": {"url": "http://a/mcp"}}));
        let pool = Pool::new(world.builder());
        pool.follow(&path).unwrap();
        pool.ready().await;
        let changes = pool.tool_changes();
        if closes {
            pool.close().await;
            assert!(pool.insert("late", ServerConfig::http("http://a/mcp")).start().await.is_err());
        } else {
            drop(pool);
        }
        sleep_secs(60).await;
        let opened = world.count(|event| matches!(event, Event::Opened { .. }));
        assert_eq!(world.count(|event| matches!(event, Event::Closed { .. })), opened);
        assert_eq!((sessions(&world), world.wake_ups()), (1, 0));
        assert!(changes.count().now_or_never().is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn a_thousand_idle_servers_wake_only_for_their_keepalives() {
    let world = World::new();
    let pool = Pool::new(world.builder());
    for number in 0..1_000 {
        let host = format!("s{number}");
        world.serve(&host, |server| server);
        pool.insert(&host, ServerConfig::http(format!("http://{host}/mcp")));
    }
    assert!(pool.ready().await.is_empty());
    assert_eq!(pool.tools().len(), 3_000);
    sleep_secs(140).await;
    assert_eq!(world.wake_ups(), 0);
    sleep_secs(100).await;
    assert_eq!(world.wake_ups(), 1_000);
}

#[tokio::test(start_paused = true)]
async fn a_removed_server_closes_even_if_the_pool_is_dropped_at_once() {
    let world = World::new();
    world.serve("a", |server| server);
    let pool = Pool::new(world.builder());
    let client = pool.insert("a", ServerConfig::http("http://a/mcp"));
    client.start().await.unwrap();
    pool.remove("a");
    drop(pool);
    sleep_secs(60).await;
    assert_eq!(client.status().state, State::Closed);
}
