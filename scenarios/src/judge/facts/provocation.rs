//! Which fault provoked a finding. No verdict depends on this: it only sorts findings into
//! problems.

use mcp_fault_servers::{
    Action, Transport,
    event::{Auth, Side},
    fault::{Corrupt, How, Inject, Mutate, Override, Reshape},
    unstable::{Effect, effect},
};

use super::{Exchange, Facts, Operation, Server, server::Firing, within_by};
use crate::model::{
    fault_kind::FaultKind,
    scenario::{NetworkKind, Verb},
};

/// Arguments of more bytes than this do not fit in a pipe's buffer.
const LARGE_ARGUMENTS: u32 = 64 << 10;

/// Something that a client can find hard, whether or not the scenario lists it as a fault.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Provocation {
    /// The history's entry.
    pub at: usize,
    pub kind: FaultKind,
}

impl Facts<'_> {
    /// All of them, in order.
    pub fn provocations(&self) -> Vec<Provocation> {
        let is_large =
            |op: &&Operation<'_>| op.step.and_then(|it| it.bytes) > Some(LARGE_ARGUMENTS);
        let large = self.calls().filter(is_large).map(|op| (op.asked, FaultKind::LargeMessage));
        let all = self.servers().iter().flat_map(|it| at_server(self, it)).chain(large);
        let mut all: Vec<_> = all.map(|(at, kind)| Provocation { at, kind }).collect();
        all.sort_by_key(|it| it.at);
        all
    }

    /// The one of `all` that most likely led to the entries of `evidence`.
    pub fn provocation_of(&self, all: &[Provocation], evidence: &[usize]) -> Option<Provocation> {
        let end = *evidence.last()?;
        let between = |from, until| within_by(all, from..until, |it| it.at);
        let op =
            evidence.iter().find_map(|&at| within_by(&self.ops, at..at + 1, |op| op.asked).first());
        let latest = between(0, end + 1).last();
        let on_its_request = || {
            let request = self.arrivals(op?).next_back()?;
            let failure = self.visible_failure(request).filter(|at| evidence.contains(at));
            let hits = request.faults.iter().map(|(at, _)| *at).chain(failure);
            hits.filter(|&at| at <= end).filter_map(|at| between(at, at + 1).first()).next_back()
        };
        let while_it_waited = || {
            let op = op.filter(|op| op.verb() != Verb::Call || self.arrivals(op).count() > 0)?;
            between(op.asked, end + 1).first()
        };
        // What happens to a client that has already fallen silent is not what broke it.
        let before_it_fell_silent = || {
            let unsent = self.first_unsent_call(end)?;
            // A fault that comes just after the call may be what kept it from arriving.
            let crossed =
                latest.is_some_and(|it| it.at > unsent && !self.arrived_after(it.at, unsent));
            between(0, unsent).last().filter(|_| !crossed)
        };
        on_its_request().or_else(while_it_waited).or_else(before_it_fell_silent).or(latest).copied()
    }

    /// Where the application first asked for a call after the last request that reached the server
    /// by entry `end`.
    fn first_unsent_call(&self, end: usize) -> Option<usize> {
        let server = self.server_at(end);
        let last = server.exchanges_in(0..end + 1).iter().rfind(|it| it.is_request())?;
        let mut since = within_by(&self.ops, last.at..end + 1, |op| op.asked).iter();
        let is_unsent = |op: &&Operation<'_>| {
            op.verb() == Verb::Call && op.target == server.target && self.arrivals(op).count() == 0
        };
        Some(since.find(is_unsent)?.asked)
    }
}

fn at_server(facts: &Facts<'_>, server: &Server<'_>) -> Vec<(usize, FaultKind)> {
    let mut found = Vec::new();
    found.extend(server.fired.iter().filter_map(|it| Some((it.at, of_fault(server, it)?))));
    for request in &server.exchanges {
        found.extend(unscripted_refusal(server, request));
        // No fault fires when a stalled connection is dropped at the end of the faults.
        let closed = server.connections.get(&request.received.conn).and_then(|it| it.closed);
        let is_dropped =
            closed.is_some_and(|(_, by)| by == Side::Server) && request.verb() == Some("POST");
        let is_scripted = |at| {
            let mut fired = server.fired_in(facts.around(at)).iter();
            fired.any(|it| matches!(it.effect, Effect::Ends(_) | Effect::Down(_)))
        };
        let end = request.ended.filter(|it| is_dropped && it.by == Side::Server && !it.complete);
        let end = end.filter(|it| !is_scripted(it.at));
        found.extend(end.map(|end| (end.at, FaultKind::ConnectionLost)));
    }
    // These hit every request alike, so the first stands for all.
    let compressed =
        server.exchanges.iter().find_map(|it| it.responded.filter(|(_, it)| it.compressed));
    found.extend(compressed.map(|(at, _)| (at, FaultKind::Compression)));
    found.extend(server.redirects.first().map(|&at| (at, FaultKind::Redirect)));
    if server.is_stdio() && server.plan.settings.startup.as_millis() > 0 {
        found.extend(server.connections.values().map(|it| (it.opened, FaultKind::SlowStart)));
    }
    found.extend(server.network.iter().filter(|(.., begins)| *begins).map(|&(at, kind, _)| {
        match kind {
            NetworkKind::Partition | NetworkKind::Crash => (at, FaultKind::ConnectionLost),
            NetworkKind::Hold | NetworkKind::Latency | NetworkKind::DeadAddress => {
                (at, FaultKind::Silence)
            }
        }
    }));
    found
}

/// An error status that follows from the server's state, such as a 404 for a forgotten session.
fn unscripted_refusal(server: &Server<'_>, request: &Exchange<'_>) -> Option<(usize, FaultKind)> {
    let (at, responded) = request.responded?;
    // A sound client meets these on its way to a connection, or as it leaves one.
    let is_routine = responded.status == 405
        || !request.is_for_mcp()
        || request.asks_for_fallback()
        || request.auth() == Some(Auth::Missing)
        || request.verb() == Some("DELETE");
    if is_routine || request.hit_by(|effect| effect == Effect::Spoils).is_some() {
        return None;
    }
    Some((at, of_status(server, request, responded.status)?))
}

fn of_status(server: &Server<'_>, request: &Exchange<'_>, status: u16) -> Option<FaultKind> {
    let has_session =
        server.plan.transport == Transport::Http && request.received.session.is_some();
    Some(match status {
        ..300 => return None,
        _ if request.is_oauth() => FaultKind::Credentials,
        // No other token would be taken either, so it is a refusal like any other.
        403 if request.auth() == Some(Auth::Valid) => FaultKind::ErrorStatus,
        401 | 403 if server.plan.uses_oauth() => FaultKind::Credentials,
        404 if has_session => FaultKind::SessionLost,
        _ => FaultKind::ErrorStatus,
    })
}

fn of_fault(server: &Server<'_>, firing: &Firing<'_>) -> Option<FaultKind> {
    let request = firing.hit.exchange.and_then(|number| server.exchange(number));
    let child = firing.hit.conn.and_then(|it| server.connections.get(&it));
    let child = child.filter(|_| server.is_stdio());
    let gets_injection = |request: &Exchange<'_>| {
        let is_extra = |it: &Firing<'_>| matches!(it.fault.action, Action::Inject(_));
        let mut others = request.faults.iter().flat_map(|(at, _)| server.fired_in(*at..at + 1));
        others.any(is_extra)
    };
    Some(match &firing.fault.action {
        _ if request.is_some_and(Exchange::is_oauth) => FaultKind::Credentials,
        Action::Cut(cut) if child.is_some() && matches!(cut.how, How::End | How::Close) => {
            FaultKind::HalfExit
        }
        Action::Cut(_) if child.is_some_and(|it| it.has_family) => FaultKind::HalfExit,
        Action::Cut(_) | Action::Outage(_) | Action::Refuse => FaultKind::ConnectionLost,
        // It only keeps the reply back for what is sent in its place.
        Action::Stall(_) if request.is_some_and(gets_injection) => return None,
        Action::Stall(_) => match request.and_then(Exchange::method) {
            Some("initialize" | "notifications/initialized") => FaultKind::SilentHandshake,
            _ if request.is_some_and(|it| !has_served_before(server, it)) => {
                FaultKind::SilentHandshake
            }
            Some("tools/list") => FaultKind::SilentListing,
            _ => FaultKind::Silence,
        },
        Action::Override(Override { permanent: true, error: Some(_), .. }) => {
            FaultKind::SessionLost
        }
        Action::Override(Override { status: Some(status @ 300..), .. }) if !server.is_stdio() => {
            of_status(server, request?, *status)?
        }
        Action::Override(Override { error: Some(_), .. }) => FaultKind::ErrorReply,
        Action::Override(it) if it.set.contains_key("/result/isError") => FaultKind::ErrorReply,
        Action::Override(Override { body: Some(body), .. }) if body.contains("\\ud") => {
            FaultKind::Encoding
        }
        Action::Corrupt(Corrupt::InvalidUtf8) | Action::Reshape(Reshape { bom: true, .. }) => {
            FaultKind::Encoding
        }
        Action::Override(_) | Action::Corrupt(_) => FaultKind::DamagedReply,
        action @ Action::Reshape(_) if effect(action) == Effect::Spoils => FaultKind::LargeMessage,
        Action::Reshape(_) => FaultKind::OddFraming,
        Action::Inject(Inject { stderr: true, .. }) => FaultKind::Stderr,
        Action::Inject(Inject { fill: Some(_), .. }) => FaultKind::LargeMessage,
        Action::Inject(Inject { line: None, raw: None, .. }) => FaultKind::ServerMessage,
        Action::Inject(_) => FaultKind::Junk,
        Action::Ask(_) => FaultKind::Question,
        // To a client that has worked, it is one more way for a connection to fail.
        Action::Certificate(_)
            if firing.is_bad_certificate() && !server.exchanges_in(0..firing.at).is_empty() =>
        {
            FaultKind::ConnectionLost
        }
        Action::Certificate(_) => FaultKind::Certificate,
        Action::Mutate(Mutate::Tools(_)) => FaultKind::ToolsChanged,
        // The client learns of these only from a later refusal.
        Action::Mutate(Mutate::ForgetSessions | Mutate::LoseEvents) => return None,
        Action::Mutate(_) => FaultKind::Credentials,
        // Habits only shape how a process ends later.
        _ => return None,
    })
}

/// Whether a request is work, or follows one that was served.
fn has_served_before(server: &Server<'_>, request: &Exchange<'_>) -> bool {
    request.is_work() || server.exchanges_in(0..request.at).iter().any(|it| it.served().is_some())
}
