//! Faults in front of somebody else's server.

use futures::{FutureExt, future::BoxFuture};
use mcp_fault_servers::{Event, FaultServer, Transport, Upstream};
use serde_json::{Value, json};

use crate::fixture::*;

/// After half a second, answers a request about prompts with that request, and any other with an
/// error.
struct EchoUpstream;

impl Upstream for EchoUpstream {
    fn capabilities(&self) -> Value {
        json!({"prompts": {}})
    }

    fn request(&self, method: &str, params: Value) -> BoxFuture<'static, Result<Value, Value>> {
        let outcome = if method.starts_with("prompts/") {
            Ok(json!({"method": method, "params": params}))
        } else {
            Err(json!({"code": -32601, "message": format!("cannot do {params}")}))
        };
        wait(500).map(|()| outcome).boxed()
    }
}

#[tokio::test(start_paused = true)]
async fn faults_stand_in_front_of_an_upstream_server() {
    let spoil = toml::from_str("when.method = 'prompts/get'\ndo.override.id = 'string'").unwrap();
    let mut child =
        Fixture::of(FaultServer::builder(Transport::Stdio).upstream(EchoUpstream).fault(spoil))
            .spawn();
    assert_has(&child.ask(initialize()).await, &["prompts"]);
    child.ask(request(1, "prompts/get", json!({"name": "p"}))).await;
    child.ask(request(2, "prompts/list", json!({}))).await;
    child.ask(cancel(2)).await;
    wait(500).await;
    let reply: Value = serde_json::from_str(&child.read().await).unwrap();
    assert_eq!((&reply["id"], &reply["result"]["params"]), (&json!("1"), &json!({"name": "p"})));
}

#[tokio::test(start_paused = true)]
async fn real_traffic_leaves_no_secret_in_an_event() {
    let fixture = Fixture::of(FaultServer::builder(Transport::Stdio).upstream(EchoUpstream));
    let mut child = fixture.ready().await;
    for (id, token) in [(1, "s3cret"), (2, "other s3cret"), (3, "s3cret")] {
        child
            .ask(request(id, "tools/call", json!({"name": "t", "arguments": {"token": token}})))
            .await;
    }
    child.send(b"{\"key\": \"s3cret").await;
    wait(500).await;
    assert_has(&child.read().await, &["cannot do", "s3cret"]);
    assert!(!format!("{:?}", fixture.events()).contains("s3cret"));
    let token = |event| if let Event::ToolRan { token, .. } = event { token } else { None };
    let tokens: Vec<_> = fixture.events().into_iter().filter_map(token).collect();
    assert_eq!(tokens, ["hidden-1", "hidden-2", "hidden-1"]);
}

#[tokio::test(start_paused = true)]
async fn a_stateless_server_answers_a_method_that_the_upstream_lacks_with_404() {
    let fixture = Fixture::of(
        FaultServer::builder(Transport::Http).revision(STATELESS).upstream(EchoUpstream),
    )
    .running();
    let mut socket = fixture.post_stateless(request(1, "completion/complete", json!({}))).await;
    wait(500).await;
    assert_has(&socket.read().await, &["404", "-32601"]);
}
