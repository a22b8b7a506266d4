//! Plays the application's part of a run, in either world.
//!
//! The scenario's steps come first. Then the faults end, the client must recover, and it is shut
//! down. Nothing is judged here: this only asks, waits and records.

mod application;
mod arguments;
mod entry;
mod steps;

use std::{collections::BTreeMap, time::Duration};

use futures::future::BoxFuture;
use mcp_fault_servers::{FaultServer, Span};
use tokio::sync::mpsc;

use self::application::Application;
use crate::model::{
    adapter::{Feature, Line, Profile, Request},
    bounds,
    history::{Event, Outcome, Recorder, Stage, Usage},
    scenario::{Case, Step, Target, Verb},
};

/// The first and the longest pause between the calls that look for recovery.
const PROBE_PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));
/// Each call costs an agent a whole turn, so it gets fewer.
const LONGEST_PAUSE_BETWEEN_TURNS: Duration = Duration::from_secs(120);
const PROBE_TIMEOUT: Span = Span::from_secs(30);
/// A client that does not claim to reconnect gets this many calls, as the first may find a stale
/// socket.
const PROBES_WITHOUT_RECONNECT: u32 = 2;

/// What the application needs from the simulation or the real machine.
pub(crate) trait World {
    /// Virtual time since the run began.
    fn now(&self) -> Duration;
    fn sleep_until(&self, deadline: Duration) -> BoxFuture<'static, ()>;
    /// How a client reaches a server.
    fn address(&self, target: Target) -> Address;
    /// Only for questions: the simulation runs it on another host.
    fn server(&self, target: Target) -> &FaultServer;
    /// Ends every fault.
    fn calm(&self);
    fn usage(&self) -> Usage;
}

#[derive(Clone)]
pub(crate) enum Address {
    Command { program: String, args: Vec<String>, env: BTreeMap<String, String> },
    Url(String),
}

/// The harness's end of the conversation with a client that has said `ready`.
pub(crate) struct Channel {
    pub requests: mpsc::UnboundedSender<Request>,
    /// Its end counts as the client's death.
    pub lines: mpsc::UnboundedReceiver<Line>,
}

/// Why a script did not run to its end.
#[derive(Debug)]
pub(crate) enum Interruption {
    /// The client crashed. The history says so.
    Crashed,
    /// The adapter broke the protocol, which is no fault of the client's.
    ProtocolError { line: String, cause: &'static str },
}

type Played<T = ()> = Result<T, Interruption>;

/// Plays one run to its end.
pub(crate) async fn play(
    case: &Case,
    client: &Profile,
    world: &impl World,
    channel: Channel,
    recorder: &Recorder,
) -> Played {
    let mut app = Application::new(case, client, world, channel, recorder);
    let enter = |stage| recorder.record(Target::Main, Event::Stage(stage));
    steps::play(&mut app).await?;

    enter(Stage::Recovery);
    if app.is_occupied() {
        app.drain().await?;
    }
    for &target in case.clients() {
        if app.can_recover(target) && !app.is_occupied() {
            recover(&mut app, target).await?;
        }
    }
    app.drain().await?;

    enter(Stage::Shutdown);
    app.sample();
    for &target in case.clients() {
        if app.is_open(target) {
            app.perform(&step(Verb::Close, target)).await?;
        }
    }
    app.pause(bounds::LINGER).await?;
    app.sample();

    if !app.has_succeeded() {
        enter(Stage::Control);
        control(&mut app).await?;
    }
    enter(Stage::End);
    Ok(())
}

fn step(verb: Verb, server: Target) -> Step {
    Step { verb, server, timeout: (verb == Verb::Call).then_some(PROBE_TIMEOUT), ..Step::default() }
}

/// Calls until one succeeds, then reads the tools until they are the server's.
async fn recover(app: &mut Application<'_, impl World>, target: Target) -> Played {
    let tries =
        if app.client.claims(Feature::Reconnect) { u32::MAX } else { PROBES_WITHOUT_RECONNECT };
    if !repeat(app, &step(Verb::Call, target), tries, bounds::RECOVERY, Outcome::is_success).await?
    {
        return Ok(());
    }
    let mut offered = app.world.server(app.entry(target).leads_to(target)).tools();
    offered.sort();
    let is_current =
        |outcome: &Outcome| matches!(outcome, Outcome::Tools(seen) if *seen == offered);
    repeat(app, &step(Verb::Tools, target), u32::MAX, bounds::CATCH_UP, is_current).await?;
    Ok(())
}

/// Performs `step` until its outcome is `wanted`. The last try begins after `limit` has run out.
async fn repeat(
    app: &mut Application<'_, impl World>,
    step: &Step,
    tries: u32,
    limit: Duration,
    wanted: impl Fn(&Outcome) -> bool,
) -> Played<bool> {
    let deadline = app.world.now() + limit;
    let (mut pause, mut longest) = PROBE_PAUSES;
    if app.client.claims(Feature::ThroughAModel) {
        longest = LONGEST_PAUSE_BETWEEN_TURNS;
    }
    for _ in 0..tries {
        let is_last = app.world.now() >= deadline;
        if app.perform(step).await?.as_ref().is_some_and(&wanted) {
            return Ok(true);
        } else if is_last || app.is_occupied() {
            break;
        }
        app.pause(pause).await?;
        pause = longest.min(pause * 2);
    }
    Ok(false)
}

/// Shows that this client can work at all, without which its failures would prove nothing.
async fn control(app: &mut Application<'_, impl World>) -> Played {
    let works = if app.case.server(Target::Main).settings.tools { Verb::Call } else { Verb::Tools };
    for verb in [Verb::Connect, works, Verb::Close] {
        app.perform(&step(verb, Target::Main)).await?;
    }
    Ok(())
}
