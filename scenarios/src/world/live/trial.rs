//! Tries an agent or a bridge against a healthy server before any fault.
//!
//! Neither says which revisions it speaks, nor a bridge which transports. And a wrong recipe or
//! command must end in one clear message, not in an accusation from every scenario.

use mcp_fault_servers::{Event as ServerEvent, Revision};

use super::{
    Adapter, Attempt,
    session::{self, Pace},
    start_up,
};
use crate::{
    model::{
        adapter::Feature,
        history::{Event, History, Outcome, Recorder},
        scenario::{Case, Era},
    },
    support::text::printable,
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum HostedKind {
    /// Its recipe names its transports. Each start is costly, so it is tried only until it works.
    Agent,
    Bridge,
}

/// Takes from the profile what does not work, and returns a notice of each transport that it took.
pub(super) fn narrow(adapter: &mut Adapter, kind: HostedKind) -> Result<Vec<String>, String> {
    let (mut revisions, mut transports, mut failures) = (Vec::new(), Vec::new(), Vec::new());
    let cases = start_up::cases(&adapter.profile);
    for case in &cases {
        let is_needless = kind == HostedKind::Agent
            && (!revisions.is_empty() || case.transport != cases[0].transport);
        if is_needless {
            continue;
        }
        let known = adapter.first_run.take().filter(|history| history.case == *case);
        match known.as_ref().and_then(spoken).map_or_else(|| run(adapter, case), Ok) {
            Ok(revision) => {
                revisions.push(revision);
                transports.push(case.transport);
            }
            Err(why) => failures.push((case.transport, why)),
        }
    }
    if let (None, Some((transport, why))) = (revisions.first(), failures.first()) {
        let name = printable(&adapter.profile.name);
        return Err(format!("{name} could not call a tool of a healthy {transport} server: {why}"));
    }
    // A client that offers one revision in a handshake takes the earlier ones too.
    let speaks =
        |it: &&Revision| revisions.iter().any(|top| Era::of(*top) == Era::of(**it) && *it <= top);
    adapter.profile.revisions =
        Revision::ALL.iter().filter(speaks).map(|it| it.to_string()).collect();
    let mut notices = Vec::new();
    for (transport, why) in failures.iter().filter(|(it, _)| !transports.contains(it)) {
        if adapter.profile.features.remove(&Feature::of(*transport).to_string()) {
            notices.push(format!(
                "skipping {transport}, on which it reached no healthy server: {why}"
            ));
        }
    }
    Ok(notices)
}

/// The revision in which the client called a tool, or what went wrong.
fn run(adapter: &Adapter, case: &Case) -> Result<Revision, String> {
    let pace = adapter.method.map_or(Pace::Real, |method| Pace::Skipping(method, Attempt::First));
    // The rest of the run would cost a minute in real time.
    let has_called = |recorder: &Recorder| recorder.entries().iter().any(|it| is_call(&it.event));
    session::with(&adapter.launcher, pace, async |session| {
        let log = session.log();
        let history = session.play(case, Box::new(has_called)).await;
        let history = history.map_err(|error| log.explain(&error))?;
        spoken(&history).ok_or_else(|| log.explain(&why_no_call(&history)))
    })
}

fn events(history: &History) -> impl Iterator<Item = &Event> {
    history.entries.iter().map(|entry| &entry.event)
}

fn is_call(event: &Event) -> bool {
    matches!(event, Event::Server(ServerEvent::ToolRan { .. }))
}

fn spoken(history: &History) -> Option<Revision> {
    let agreed = events(history).find_map(|event| match event {
        Event::Server(ServerEvent::Sent(sent)) => {
            sent.message.as_ref()?.version.as_ref()?.parse().ok()
        }
        _ => None,
    });
    events(history).any(is_call).then(|| agreed.unwrap_or(history.case.revision))
}

fn why_no_call(history: &History) -> String {
    let error = events(history).find_map(|event| match event {
        Event::Answered { outcome: Outcome::Error { message, .. }, .. } => Some(message.as_str()),
        Event::Crash(message) | Event::Stopped(message) => Some(message),
        _ => None,
    });
    let contact = match events(history).any(|event| matches!(event, Event::Server(_))) {
        true => "It did reach the server",
        false => "It never contacted the server",
    };
    format!("{}. {contact}", printable(error.unwrap_or("no operation ended")))
}
