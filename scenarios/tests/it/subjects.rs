//! Clients written in Rust, in the simulation: the ones that misbehave fail their own runs and no
//! other.

use std::{sync::Mutex, time::Duration};

use mcp_chaos::{
    BoxError, Call, Check, Feature, Profile, Revision, Server, Subject, Suite, Transport, Verdict,
    env::Process,
};
use rmcp::{RoleClient, ServiceExt, model::CallToolRequestParams, service::RunningService};
use serde_json::{Value, json};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};

const WELL: u8 = 0;
const PANICS: u8 = 1;
const PANICS_IN_A_TASK: u8 = 2;
const YIELDS_FOR_EVER: u8 = 3;
const POLLS_FOR_EVER: u8 = 4;
const BLOCKS_ITS_THREAD: u8 = 5;
const AWAITS_FOR_EVER: u8 = 6;
const INVENTS: u8 = 7;
const TIMES_ITS_SLEEPS: u8 = 8;
const PANICS_BESIDE_WAITING_TASKS: u8 = 9;

/// Plain rmcp, with a quirk that shows when a call to `charge` fails, as in `child-exit-mid-call`.
struct Quirky<const QUIRK: u8> {
    service: RunningService<RoleClient, ()>,
    _process: Mutex<Box<dyn Process>>,
}

impl<const QUIRK: u8> Subject for Quirky<QUIRK> {
    fn profile() -> Profile {
        Profile::new("quirky", "1").features([Feature::Stdio])
    }

    async fn connect(server: Server) -> Result<Self, BoxError> {
        let child = server.spawn().await?;
        Ok(Self {
            service: ().serve((child.stdout, child.stdin)).await?,
            _process: Mutex::new(child.process),
        })
    }

    async fn tools(&self) -> Result<Vec<String>, BoxError> {
        Ok(self.service.list_all_tools().await?.into_iter().map(|tool| tool.name.into()).collect())
    }

    async fn call(&self, call: Call) -> Result<Value, BoxError> {
        let result = self
            .service
            .call_tool(CallToolRequestParams::new(call.tool).with_arguments(call.arguments))
            .await;
        match QUIRK {
            _ if result.is_ok() => {}
            PANICS => panic!("on purpose"),
            PANICS_IN_A_TASK => _ = tokio::spawn(async { panic!("on purpose") }).await,
            PANICS_BESIDE_WAITING_TASKS => {
                // Dropping any one of these wakes two others.
                for _ in 0..8 {
                    let (one, other) = (oneshot::channel::<()>(), oneshot::channel::<()>());
                    tokio::spawn(async move {
                        let _senders = (one.0, other.0);
                        std::future::pending::<()>().await;
                    });
                    _ = (tokio::spawn(one.1), tokio::spawn(other.1));
                }
                sleep(Duration::from_millis(1)).await;
                panic!("on purpose")
            }
            YIELDS_FOR_EVER => loop {
                tokio::task::yield_now().await;
            },
            POLLS_FOR_EVER => loop {
                sleep(Duration::from_millis(1)).await;
            },
            BLOCKS_ITS_THREAD => loop {
                std::thread::park();
            },
            AWAITS_FOR_EVER => std::future::pending().await,
            INVENTS => return Ok(json!({"content": [{"type": "text", "text": "fine"}]})),
            TIMES_ITS_SLEEPS => {
                for ms in [7, 15_000, 100, 1_000] {
                    let (start, wanted) = (Instant::now(), Duration::from_millis(ms));
                    sleep(wanted).await;
                    assert!(
                        start.elapsed() <= wanted.mul_f64(1.02) + Duration::from_millis(1),
                        "{:?}",
                        start.elapsed()
                    );
                }
            }
            _ => {}
        }
        Ok(json!(result?))
    }

    async fn close(&self) {}
}

fn suite() -> Suite {
    Suite::new()
        .scenario("child-exit-mid-call")
        .scenario("healthy-control")
        .transport(Transport::Stdio)
        .revision(Revision::V2025_11_25)
}

#[track_caller]
fn assert_fails_alone<const QUIRK: u8>(check: Check, phrase: &str) {
    let results = suite().run::<Quirky<QUIRK>>().unwrap();
    assert!(
        results.failures().any(|failure| failure == ("child-exit-mid-call", check)),
        "{results}"
    );
    crate::support::assert_says(&results.to_string(), &[phrase, "PASS healthy-control"]);
}

#[test]
fn a_sound_client_passes() {
    suite().run::<Quirky<WELL>>().unwrap().assert_passed();
}

#[test]
fn timers_that_were_never_declared_fire_at_most_two_percent_late() {
    suite().run::<Quirky<TIMES_ITS_SLEEPS>>().unwrap().assert_passed();
}

#[test]
fn a_panic_fails_its_run() {
    assert_fails_alone::<PANICS>(Check::Contained, "on purpose");
    assert_fails_alone::<PANICS_IN_A_TASK>(Check::Contained, "on purpose");
    assert_fails_alone::<PANICS_BESIDE_WAITING_TASKS>(Check::Contained, "on purpose");
}

#[test]
fn a_spin_fails_its_run() {
    assert_fails_alone::<POLLS_FOR_EVER>(Check::Contained, "it spins");
    assert_fails_alone::<YIELDS_FOR_EVER>(Check::Contained, "spins or deadlocks");
}

#[test]
fn a_deadlock_fails_its_run() {
    assert_fails_alone::<AWAITS_FOR_EVER>(Check::Settles, "never returned");
    assert_fails_alone::<BLOCKS_ITS_THREAD>(Check::Contained, "spins or deadlocks");
}

#[test]
fn an_invented_result_fails_its_run() {
    assert_fails_alone::<INVENTS>(Check::Truthful, "fine");
}

#[test]
fn a_suite_in_which_everything_is_skipped_does_not_pass() {
    let results = Suite::new().scenario("auth-grace").run::<Quirky<WELL>>().unwrap();
    assert_eq!(results.verdict(), Verdict::Inconclusive);
}

#[test]
fn a_suite_takes_a_files_own_seed_unless_it_is_given_seeds() {
    let scratch = crate::support::Scratch::new();
    scratch.write("race.toml", "format = 1\nabout = 'A race.'\ncheck = 'contained'\nseed = 77");
    let suite = Suite::new().scenario(scratch.path("race.toml")).out(scratch.path("out"));
    let suite = suite.transport(Transport::Stdio).revision(Revision::V2025_11_25);
    for (suite, seed) in [(suite.clone(), 77), (suite.seeds([5]), 5)] {
        let _ = suite.run::<Quirky<WELL>>().unwrap();
        let run = &scratch.json("out/report.json")["runs"][0];
        assert_eq!(run["seed"], seed);
        crate::support::assert_says(run["replay"].as_str().unwrap(), &["race.toml\")"]);
    }
}
