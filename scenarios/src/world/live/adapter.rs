//! A client behind an adapter command, and the runs that can be made with it.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use mcp_fault_servers::{Action, Fault, Span, Transport};

use super::{
    Attempt, BuiltIn, ClockMode, RunError, Start,
    clock::Method,
    forker,
    launch::Launcher,
    session::{self, Pace, setup_failed},
    start_up::{self, StartUp},
    sys, tree,
    trial::Trials,
};
use crate::{
    model::{
        adapter::Profile,
        check::Check,
        history::History,
        scenario::{Case, Ending, Step, Verb},
    },
    support::text::format_duration,
    world::StopCheck,
};

/// In real time, a scenario whose faults and quiet last longer than this is skipped.
const MAX_REAL_TIME_RUN: Duration = Duration::from_secs(180);

/// In real time, another client's timers are set to these unless the scenario sets them.
const SHORT_TIMERS: [(&str, &str); 2] = [("keepalive", "5s"), ("connect_timeout", "30s")];

/// HTTP libraries give up on a stream that is silent for minutes. Unless a scenario says otherwise,
/// streams get a comment this often, so that this does not pass for a reaction to the scenario's
/// fault.
const HEARTBEAT: Span = Span::from_secs(55);

/// A client behind an adapter command, which has been started once to learn what it can do.
pub(crate) struct Adapter {
    pub(super) launcher: Launcher,
    profile: Profile,
    /// `None` is real time.
    pub(super) method: Option<Method>,
    clock_problem: Option<String>,
    trials: Trials,
}

impl Adapter {
    /// `command` is split into words as a shell would, and no shell runs it.
    pub fn from_command(command: &str, mode: ClockMode, start: Start) -> Result<Self, String> {
        let words = shlex::split(command).ok_or("the adapter's command has an unclosed quote")?;
        if words.is_empty() {
            return Err("the adapter's command is empty".into());
        }
        // `env` takes the leading `NAME=value` words that people bring from their shells.
        let prefix = words[0].contains('=').then(|| "env".to_owned());
        let command: Vec<_> = prefix.into_iter().chain(words).collect();
        let forker = (start == Start::Forked).then(|| forker::of_script(&command)).transpose()?;
        Self::prepare(command, mode)?.forking(forker)
    }

    /// An agent or a bridge, behind this binary run with `args`.
    pub fn hosted(args: Vec<String>, mode: ClockMode) -> Result<Self, String> {
        let binary = std::env::current_exe().map_err(setup_failed)?.to_string_lossy().into_owned();
        Self::prepare([binary].into_iter().chain(args).collect(), mode)
    }

    pub fn built_in(
        adapter: &BuiltIn,
        prefix: Vec<String>,
        mode: ClockMode,
    ) -> Result<Self, String> {
        let after_python = prefix.len() + 1;
        let command = [prefix, adapter.command()].concat();
        let forker = (adapter.python_imports())
            .map(|modules| forker::command(command.split_at(after_python), modules));
        Self::prepare(command, mode)?.forking(forker)
    }

    /// A forked process can join only the preloaded clock. On any other, each run starts afresh.
    fn forking(mut self, forker: Option<Vec<String>>) -> Result<Self, String> {
        if let Some(command) = forker.filter(|_| self.method == Some(Method::Preload)) {
            self.launcher = forker::start(command)?;
        }
        Ok(self)
    }

    fn prepare(command: Vec<String>, wanted: ClockMode) -> Result<Self, String> {
        sys::allow_many_files();
        let launcher = Launcher::Command(command);
        let StartUp { profile, method, clock_problem, history } =
            start_up::test(&launcher, wanted)?;
        let adapter = Self { launcher, profile, method, clock_problem, trials: Trials::default() };
        if !adapter.profile.is_hosted() {
            return Ok(adapter);
        }
        let (trials, revisions) = Trials::begin(&adapter, history)?;
        Ok(Self { profile: adapter.profile.revisions(revisions), trials, ..adapter })
    }

    /// The same client, judged as anyone else's is even if its adapter claims `policy`.
    pub fn into_outsider(self) -> Self {
        Self { profile: self.profile.into_outsider(), ..self }
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// A run that skips time leaves short gaps for another to fill, and one in real time mostly
    /// sleeps.
    pub fn runs_per_core(&self) -> NonZeroUsize {
        NonZeroUsize::new(if self.method.is_some() { 2 } else { 16 }).expect("neither is zero")
    }

    /// What the user must be told if time was to be skipped and cannot be.
    pub fn notice(&self) -> Option<String> {
        let longest = format_duration(MAX_REAL_TIME_RUN);
        Some(format!(
            "running in real time, and skipping scenarios of over {longest}: {}",
            self.clock_problem.as_ref()?
        ))
    }

    /// Makes one run, on the calling thread. `stop_check` is given the case as this client gets it.
    pub fn run(
        &self,
        case: &Case,
        attempt: Attempt,
        stop_check: impl FnOnce(&Case) -> StopCheck,
    ) -> Result<History, RunError> {
        if !case.scenario.network.is_empty() {
            return Err(RunError::Skip(
                "only the simulation can stage a fault of the network or the host".into(),
            ));
        }
        if self.profile.is_ours() && needs_a_closed_port(case) {
            return Err(RunError::Skip(
                "only the simulation can refuse a connection before the call is written to it"
                    .into(),
            ));
        }
        if case.scenario.check == Check::Bounded && !tree::is_visible() {
            return Err(RunError::Skip(
                "a client's memory, descriptors and processor time are watched only on Linux"
                    .into(),
            ));
        }
        let takes = case.scenario.calm() + case.scenario.quiet();
        let pace = match self.method {
            Some(method) => Pace::Skipping(method, attempt),
            None if takes <= MAX_REAL_TIME_RUN => Pace::Real,
            None => {
                return Err(RunError::Skip(format!(
                    "it would take over {} in real time",
                    format_duration(takes)
                )));
            }
        };
        if let Some(obstacle) = self.trials.obstacle(self, case) {
            return Err(RunError::Skip(obstacle));
        }
        let case = self.fit(case);
        let stop = stop_check(&case);
        session::with(&self.launcher, pace, async |mut session| {
            session.profile = self.profile.clone();
            session.play(&case, stop).await
        })
        .map_err(RunError::Broken)
    }

    /// Whether the adapter exits at the end of its input, as the protocol asks.
    pub fn exits_at_end_of_input(&self) -> Result<bool, String> {
        session::with(&self.launcher, Pace::Real, async |session| Ok(session.exits().await))
    }

    /// The case as another's client gets it. What a scenario expects of our own counts on its exact
    /// settings.
    fn fit(&self, case: &Case) -> Case {
        let mut case = case.clone();
        if self.profile.is_ours() {
            return case;
        }
        let scenario = Arc::make_mut(&mut case.scenario);
        scenario.steps = scenario.steps.drain(..).flat_map(with_listing).collect();
        scenario.server.heartbeat.get_or_insert(HEARTBEAT);
        if self.method.is_none() {
            for (timer, short) in SHORT_TIMERS {
                scenario.client.entry(timer).or_insert(short.into());
            }
        }
        case
    }
}

/// Whether a call with side effects must outlast an outage. Live, a server that is down accepts and
/// then resets, after which a careful client cannot send such a call again.
fn needs_a_closed_port(case: &Case) -> bool {
    let is_down = |fault: &Fault| matches!(fault.action, Action::Refuse | Action::Outage(_));
    case.transport == Transport::Http
        && case.scenario.faults.iter().any(is_down)
        && case
            .scenario
            .steps
            .iter()
            .any(|step| step.tool() == "charge" && step.ends == Some(Ending::Ok))
}

/// Our client lists the tools as it connects, and many faults wait for that. Most leave it to the
/// application.
fn with_listing(step: Step) -> impl Iterator<Item = Step> {
    let listing = Step { verb: Verb::Tools, at: step.at, server: step.server, ..Step::default() };
    let connects = step.verb == Verb::Connect;
    [step].into_iter().chain(connects.then_some(listing))
}
