//! `mcp-chaos` as a library.

use mcp_chaos::{env::Process, *};
use rmcp::{RoleClient, ServiceExt, model::CallToolRequestParams, service::RunningService};
use serde_json::Map;

use crate::signatures::*;

struct PlainRmcp {
    service: RunningService<RoleClient, ()>,
    _process: std::sync::Mutex<Box<dyn Process>>,
}

impl Subject for PlainRmcp {
    fn profile() -> Profile {
        Profile::new("plain", "1").features([Feature::Stdio]).revisions([Revision::V2025_11_25])
    }

    async fn connect(server: Server) -> Result<Self, BoxError> {
        let socket: std::io::Result<Box<dyn env::Socket>> = server.dial().await;
        assert!(socket.is_err(), "a stdio server has no address");
        // The two crates share these types.
        let child: mcp_resilient_client::env::Child = server.spawn().await?;
        let env::Child { stdin, stdout, process, .. } = child;
        Ok(Self { service: ().serve((stdout, stdin)).await?, _process: process.into() })
    }

    async fn tools(&self) -> Result<Vec<String>, BoxError> {
        Ok(self.service.list_all_tools().await?.into_iter().map(|tool| tool.name.into()).collect())
    }

    async fn call(&self, call: Call) -> Result<Value, BoxError> {
        let params = CallToolRequestParams::new(call.tool).with_arguments(call.arguments);
        Ok(json!(self.service.call_tool(params).await?))
    }

    async fn close(&self) {}
}

#[test]
fn a_suite_judges_a_subject() -> Result<(), Error> {
    let out = tempfile::tempdir().unwrap();
    let suite = Suite::new().transport(Transport::Stdio).seeds(0..2).fail_on(Level::Practice);
    let healthy = suite.clone().scenario("healthy-control").out(out.path());
    healthy.run::<PlainRmcp>()?.assert_passed();
    assert!(out.path().join("report.json").is_file());

    // Plain rmcp has no timeout.
    let results = suite.scenario("hang-mid-call").run::<PlainRmcp>()?;
    assert_eq!(results.verdict(), Verdict::Fail);
    assert!(results.failures().any(|failure| failure == ("hang-mid-call", Check::Settles)));
    Ok(())
}

/// Compiling it is the test.
fn _signatures() {
    implements! { Feature: Copy, Debug, Display, Eq, JsonSchema, Threadsafe, Serde }
    variants! { Feature:
        Stdio, Http, Sse, Reconnect, Keepalive, Cancel, States, Control, Pool, Policy, Oauth,
        ManualPaging
    }

    implements! { Profile: Clone, Debug, PartialEq, Threadsafe, Serde }
    functions! { Profile:
        new(String, String) -> Profile, features(Profile, Vec<Feature>) -> Profile,
        revisions(Profile, Vec<String>) -> Profile, honours(Profile, Vec<String>) -> Profile
    }

    implements! { Check: Copy, Debug, Default, Display, JsonSchema, Ord, Threadsafe, Serde }
    variants! { Check:
        Settles, Recovers, Paced, AtMostOnce, Contained, Protocol, Truthful, CleanExit, Bounded,
        Credentials, Expect
    }

    implements! { Level: Copy, Debug, Display, Ord, Threadsafe, Serde }
    variants! { Level: Warning, Practice, Should, Must }

    implements! { Verdict: Copy, Debug, Display, Ord, Threadsafe, Serde }
    variants! { Verdict: Fail, Inconclusive, Pass, Skip }

    implements! { Call: Clone, Debug, Threadsafe }
    fields! { Call: tool: String, arguments: Map<String, Value>, timeout: Option<Duration> }

    implements! { Server: Clone, Threadsafe }
    functions! { Server:
        url(&Server) -> Option<&str>, is_sse(&Server) -> bool,
        headers(&Server) -> BTreeMap<String, String>, keepalive(&Server) -> Option<Duration>,
        connect_timeout(&Server) -> Option<Duration>
    }

    implements! { Error: Clone, StdError, Threadsafe }

    implements! { Results: Debug, Display, Threadsafe }
    functions! { Results: verdict(&Results) -> Verdict, assert_passed(&Results) -> () }

    implements! { Suite: Clone, Debug, Default, Threadsafe }
    functions! { Suite:
        new() -> Suite, scenario(Suite, PathBuf) -> Suite, transport(Suite, Transport) -> Suite,
        revision(Suite, Revision) -> Suite, seeds(Suite, Vec<u64>) -> Suite,
        fail_on(Suite, Level) -> Suite, baseline(Suite, PathBuf) -> Suite,
        out(Suite, PathBuf) -> Suite
    }
}
