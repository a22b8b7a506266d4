//! Requests other than calls of tools.

use futures::StreamExt;
use mcp_fault_servers::{
    Builder, Event, Fault, Revision, Settings, Span, Trigger,
    fault::{Override, Phase, RpcError, Stall},
};
use mcp_resilient_client::{CallOptions, Client, ErrorKind, config::ServerConfig};
use serde_json::{Value, json};

use crate::world::{World, sleep_secs};

const NOTE: &str = "note://1";

fn with_resources(server: Builder) -> Builder {
    server.settings(Settings::default().resources(true))
}

async fn connect(world: &std::sync::Arc<World>) -> Client {
    world.builder().connect("a", ServerConfig::http("http://a/mcp")).await.unwrap()
}

fn received(world: &World, method: &str) -> usize {
    world.count(|event| match event {
        Event::Received(it) => {
            it.message.as_ref().is_some_and(|it| it.method.as_deref() == Some(method))
        }
        _ => false,
    })
}

#[tokio::test(start_paused = true)]
async fn a_subscription_is_restored_until_it_is_ended_and_its_updates_are_events() {
    let world = World::new();
    world.serve("a", |server| {
        let update = json!({
            "jsonrpc": "2.0", "method": "notifications/resources/updated", "params": {"uri": NOTE},
        });
        let inject = json!({"when": {"at": "10s"}, "do": {"inject": {"message": update}}});
        with_resources(server).fault(serde_json::from_value(inject).unwrap())
    });
    let client = connect(&world).await;
    client.subscribe(NOTE).await.unwrap();
    client.subscribe("note://404").await.unwrap_err();
    client.reconnect();
    sleep_secs(5).await;
    assert_eq!(received(&world, "resources/subscribe"), 3);

    let mut updates = client
        .events()
        .filter_map(async |event| match event {
            mcp_resilient_client::Event::ResourceUpdated { uri, .. } => Some(uri),
            _ => None,
        })
        .boxed_local();
    let update = tokio::time::timeout(Span::from_secs(10).into(), updates.next()).await;
    assert_eq!(update.unwrap().unwrap(), NOTE);

    client.unsubscribe(NOTE).await.unwrap();
    client.reconnect();
    sleep_secs(5).await;
    assert_eq!((received(&world, "initialize"), received(&world, "resources/subscribe")), (3, 3));
}

#[tokio::test(start_paused = true)]
async fn a_subscription_that_cannot_be_restored_holds_up_no_other() {
    let world = World::new();
    world.serve("a", |server| {
        let third = Trigger::default().method("resources/subscribe").nth(3);
        with_resources(server).fault(Fault::new(third, Stall::default()))
    });
    let client = connect(&world).await;
    client.subscribe(NOTE).await.unwrap();
    client.subscribe("note://2").await.unwrap();
    client.reconnect();
    sleep_secs(1).await;
    assert_eq!(received(&world, "resources/subscribe"), 4);
    sleep_secs(600).await;
    assert_eq!(received(&world, "resources/subscribe"), 5);
}

#[tokio::test(start_paused = true)]
async fn a_session_that_ends_under_a_call_does_not_make_it_run_twice() {
    let world = World::new();
    let server = world.serve("a", |server| {
        let ended = || Override::default().error(RpcError::new(-32000, "Session terminated"));
        let charge = Trigger::default().tool("charge").nth(1).phase(Phase::After);
        let check = Trigger::default().method("tools/list").from(Span::from_secs(5)).nth(1);
        server.fault(Fault::new(charge, ended())).fault(Fault::new(check, ended()))
    });
    let client = connect(&world).await;
    sleep_secs(10).await;
    assert!(client.call_tool("charge", json!({"token": "t"})).await.unwrap_err().may_have_run());
    client.call_tool("echo", json!({})).await.unwrap();
    assert_eq!((server.ledger()["t"], received(&world, "initialize")), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_general_request_returns_the_result_or_the_servers_error() {
    let servers: [fn(Builder) -> Builder; 2] =
        [with_resources, |server| with_resources(server).revision(Revision::V2026_07_28)];
    for server in servers {
        let world = World::new();
        world.serve("a", server);
        let client = connect(&world).await;
        let request = |method, params| client.request(method, params, CallOptions::default());

        let read = request("resources/read", json!({"uri": NOTE})).await.unwrap();
        assert_eq!(read["contents"][0]["text"], "A note.");
        let unknown = request("acme/status", Value::Null).await.unwrap_err();
        assert_eq!(unknown.rpc().unwrap().code.0, -32601);
        for (method, params) in [("initialize", json!({})), ("resources/read", json!([NOTE]))] {
            assert_eq!(request(method, params).await.unwrap_err().kind(), ErrorKind::NotSent);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_completion_gives_the_servers_values() {
    let world = World::new();
    world.serve("a", |server| {
        let answer = Override::default()
            .remove(vec!["/error".into()])
            .set("/result", json!({"completion": {"values": ["note://1"]}}));
        server.fault(Fault::new(Trigger::default().method("completion/complete"), answer))
    });
    let params = json!({
        "ref": {"type": "ref/prompt", "name": "p"}, "argument": {"name": "a", "value": "no"},
    });
    let completed = connect(&world).await.complete(serde_json::from_value(params).unwrap()).await;
    assert_eq!(completed.unwrap().completion.values, [NOTE]);
}
