//! Runs plain rmcp over stdio in the simulation. In your own crate, `main` would be a `#[test]`.

use std::time::Duration;

use mcp_chaos::{BoxError, Call, Feature, Profile, Server, Subject, Suite, env::Process};
use rmcp::{
    Peer, RoleClient, ServiceExt,
    model::{CallToolRequest, CallToolRequestParams},
    service::{PeerRequestOptions, RunningService},
};
use serde_json::{Value, json};
use tokio::{io, sync::Mutex, time::timeout};

struct PlainRmcp {
    peer: Peer<RoleClient>,
    running: Mutex<(RunningService<RoleClient, ()>, Box<dyn Process>)>,
}

impl Subject for PlainRmcp {
    fn profile() -> Profile {
        Profile::new("rmcp", "3.16").features([Feature::Stdio]).honours(["timeout_ms"])
    }

    async fn connect(server: Server) -> Result<Self, BoxError> {
        let mut child = server.spawn().await?;
        tokio::spawn(async move { io::copy(&mut child.stderr, &mut io::sink()).await });
        let service = ().serve((child.stdout, child.stdin)).await?;
        Ok(Self { peer: service.peer().clone(), running: Mutex::new((service, child.process)) })
    }

    async fn tools(&self) -> Result<Vec<String>, BoxError> {
        Ok(self.peer.list_all_tools().await?.into_iter().map(|tool| tool.name.into()).collect())
    }

    async fn call(&self, call: Call) -> Result<Value, BoxError> {
        let request = CallToolRequest::new(
            CallToolRequestParams::new(call.tool).with_arguments(call.arguments),
        );
        let mut options = PeerRequestOptions::no_options();
        options.timeout = call.timeout;
        let pending = self.peer.send_cancellable_request(request.into(), options).await?;
        Ok(json!(pending.await_response().await?))
    }

    async fn close(&self) {
        let (service, process) = &mut *self.running.lock().await;
        let _ = service.close().await;
        let _ = timeout(Duration::from_secs(3), process.exited()).await;
        process.kill();
    }
}

fn main() -> Result<(), mcp_chaos::Error> {
    let results = Suite::new()
        .scenario("healthy-control")
        .scenario("child-exit-mid-call")
        .run::<PlainRmcp>()?;
    println!("{results}");
    results.assert_passed();
    Ok(())
}

#[test]
fn plain_rmcp_passes_these_scenarios() {
    main().unwrap();
}
