//! Tries an agent or a bridge against a healthy server before it meets any fault.
//!
//! Neither says which revisions it speaks, nor a bridge which transports. And a wrong recipe or
//! command must end in one clear message, not in an accusation from every scenario.

use std::sync::OnceLock;

use mcp_fault_servers::{Event as ServerEvent, Revision, event::Message};

use super::{
    Adapter, Attempt,
    session::{self, Pace},
    start_up,
};
use crate::{
    model::{
        history::{Asked, Entry, Event, History, Outcome, Recorder},
        scenario::{Case, Era},
    },
    support::text::printable,
};

/// One for each transport and era. Each start is costly, so each is made only when it is needed.
#[derive(Default)]
pub(super) struct Trials(Vec<(Case, OnceLock<Tried>)>);

/// The revisions that the client has shown that it speaks, or what went wrong.
type Tried = Result<Vec<Revision>, String>;

impl Trials {
    /// Tries until one works. `first_run` is the run that tested the clock. Also gives the
    /// revisions that the client speaks.
    pub fn begin(
        adapter: &Adapter,
        first_run: Option<History>,
    ) -> Result<(Self, Vec<Revision>), String> {
        let known = |case: &Case| {
            let history = first_run.as_ref().filter(|history| history.case == *case);
            history.and_then(revisions).map_or_else(OnceLock::new, |it| Ok(it).into())
        };
        let cases = start_up::cases(adapter.profile()).into_iter();
        let trials = Self(cases.map(|case| (case.clone(), known(&case))).collect());
        let mut first_failure = None;
        for (case, trial) in &trials.0 {
            match trial.get_or_init(|| run(adapter, case)).clone() {
                Ok(revisions) => return Ok((trials, revisions)),
                Err(why) => _ = first_failure.get_or_insert(why),
            }
        }
        Err(first_failure.unwrap_or_default())
    }

    /// Why the client cannot be given this case, if it does not work there without faults.
    pub fn obstacle(&self, adapter: &Adapter, case: &Case) -> Option<String> {
        let kind = |case: &Case| (case.transport, Era::of(case.revision));
        let (healthy, trial) = self.0.iter().find(|(healthy, _)| kind(healthy) == kind(case))?;
        trial.get_or_init(|| run(adapter, healthy)).clone().err()
    }
}

fn run(adapter: &Adapter, case: &Case) -> Tried {
    let pace = adapter.method.map_or(Pace::Real, |method| Pace::Skipping(method, Attempt::First));
    // The rest of the run would cost minutes in real time.
    let has_shown = |recorder: &Recorder| first_echo(&recorder.entries()).is_some();
    let tried = session::with(&adapter.launcher, pace, async |session| {
        let log = session.log();
        let history = session.play(case, Box::new(has_shown)).await;
        let history = history.map_err(|error| log.explain(&error))?;
        revisions(&history).ok_or_else(|| log.explain(&what_went_wrong(&history)))
    });
    let (name, Case { transport, revision, .. }) = (printable(&adapter.profile().name), case);
    tried.map_err(|why| {
        format!(
            "{name} could not call a tool of a healthy server on {transport} in {revision}: {why}"
        )
    })
}

/// How the first call of `echo` ended. Its text has all that a wrapping may escape.
fn first_echo(entries: &[Entry]) -> Option<&Outcome> {
    let is_echo = |asked: &Asked| asked.tool.as_deref() == Some("echo");
    start_up::first_answer(entries, is_echo).map(|(_, outcome)| outcome)
}

fn server_events(history: &History) -> impl Iterator<Item = &ServerEvent> {
    history.entries.iter().filter_map(|entry| match &entry.event {
        Event::Server(event) => Some(event),
        _ => None,
    })
}

/// Those that the client has shown that it speaks, if it worked.
fn revisions(history: &History) -> Option<Vec<Revision>> {
    first_echo(&history.entries).filter(|outcome| outcome.is_success())?;
    let agreed = server_events(history).find_map(|event| match event {
        ServerEvent::Sent(sent) => sent.message.as_ref()?.version.as_ref()?.parse().ok(),
        _ => None,
    });
    // It cannot know a server's era without asking.
    let is_probe = |message: &Message| message.method.as_deref() == Some("server/discover");
    let probes = server_events(history).any(|event| {
        matches!(event, ServerEvent::Received(it) if it.message.as_deref().is_some_and(is_probe))
    });
    let speaks = |it: &Revision| match it.is_stateless() {
        true => probes || history.case.revision.is_stateless(),
        false => Some(*it) <= agreed && !history.case.revision.is_stateless(),
    };
    Some(Revision::ALL.iter().copied().filter(speaks).collect())
}

fn what_went_wrong(history: &History) -> String {
    let failure = |outcome: &Outcome| match outcome {
        Outcome::Error { message, .. } => Some(message.clone()),
        _ => None,
    };
    let mut errors = history.entries.iter().filter_map(|entry| match &entry.event {
        Event::Answered { outcome, .. } => failure(outcome),
        Event::Crash(message) | Event::Stopped(message) => Some(message.clone()),
        _ => None,
    });
    let has_run = server_events(history).any(|it| matches!(it, ServerEvent::ToolRan { .. }));
    let (error, extent) = match server_events(history).next() {
        _ if has_run => (
            errors.next_back(),
            "The tool ran, but its result was not in that, or was marked as an error",
        ),
        Some(_) => (errors.next(), "It did reach the server"),
        None => (errors.next(), "It never contacted the server"),
    };
    format!("{}. {extent}", printable(error.as_deref().unwrap_or("no operation ended")))
}
