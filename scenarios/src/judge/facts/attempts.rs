//! What counts as an attempt to reach a server, and as proof that the server works.

use std::{collections::BTreeMap, time::Duration};

use mcp_fault_servers::{
    Transport,
    fault::On,
    unstable::{Effect, Length, NO_RESULT, Scope},
};

use super::{
    Exchange, Facts, LATENCY, Operation, Server,
    periods::{within, within_by},
    server::Firing,
};
use crate::{judge::ledger::Excuse, model::rule::Reason};

/// One attempt may knock several times: a probe of the era or the transport, then a handshake.
const KNOCKS_PER_ATTEMPT: usize = 4;
const ATTEMPT_LENGTH: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(in crate::judge) struct Attempts {
    /// Each spawn, each opening request over HTTP, and each connection that was refused or lost.
    pub knocks: Vec<usize>,
    /// The first knock of each attempt.
    pub starts: Vec<usize>,
    /// Where a session started or, where there are none, the client said that it began anew.
    pub fresh_starts: Vec<usize>,
    /// The knocks and the fresh starts together.
    pub beginnings: Vec<usize>,
    /// Where the server served a call or answered a keepalive. A handshake proves nothing.
    pub proofs: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Knock {
    /// It only asked which era the server speaks.
    Probe,
    /// It was turned away before it showed its purpose.
    Blind,
    /// It was for a session, and an attempt has only one of those.
    Opening,
}

impl Facts<'_> {
    pub(super) fn find_attempts(&self, server: &Server<'_>) -> Attempts {
        let kinds = self.knocks(server);
        let knocks: Vec<_> = kinds.iter().map(|(at, _)| *at).collect();
        let said = server.states.iter().filter(|(_, state)| *state == "connecting");
        let sessions = server.sessions.values().map(|session| session.started);
        let mut fresh_starts: Vec<_> = said.map(|(at, _)| *at).chain(sessions).collect();
        fresh_starts.sort_unstable();
        let mut beginnings = [&knocks[..], &fresh_starts].concat();
        beginnings.sort_unstable();
        let (starts, proofs) = (self.group(server, &kinds), self.proofs(server, &knocks));
        Attempts { knocks, starts, fresh_starts, beginnings, proofs }
    }

    /// The server dropped the client to set the scene, and had not served it again by entry `at`.
    /// Any client may take until the end of recovery over that.
    pub fn not_yet_back(&self, server: &Server<'_>, at: usize) -> Option<Excuse> {
        let begins = self.case.scenario.begins();
        let scene =
            if begins.is_zero() || self.bounds.has_policy { 0 } else { self.first_after(begins) };
        let is_drop = |it: &&Firing<'_>| it.effect == Effect::Ends(Scope::Session);
        let dropped = server.fired_in(0..scene.min(at)).iter().rfind(is_drop)?.at;
        let is_back = !within(&server.attempts.proofs, dropped..at).is_empty();
        (!is_back).then_some(Reason::Reconnecting.at(dropped))
    }

    fn knocks(&self, server: &Server<'_>) -> Vec<(usize, Knock)> {
        let refusal = if server.is_stdio() { Knock::Opening } else { Knock::Blind };
        let mut knocks: Vec<_> = server.refusals.iter().map(|&at| (at, refusal)).collect();
        if server.is_stdio() {
            knocks.extend(server.connections.values().map(|child| {
                let only_probed = child.last_request.is_some() && !child.is_past_probing;
                (child.opened, if only_probed { Knock::Probe } else { Knock::Opening })
            }));
        } else {
            // A socket that is cut or stalled as it opens never gets as far as a handshake.
            let lost = server.fired.iter().filter(|it| {
                let is_fatal = match it.effect {
                    Effect::Stalls { length, .. } => !matches!(length, Length::For(_)),
                    effect => matches!(effect, Effect::Ends(_) | Effect::Down(_)),
                };
                it.fault.when.on == On::Connect && it.hit.conn.is_some() && is_fatal
            });
            knocks.extend(lost.map(|firing| (firing.at, Knock::Blind)));
            let requests = server.exchanges.iter();
            knocks.extend(requests.filter_map(|it| Some((it.at, self.opens(server, it)?))));
        }
        knocks.sort_unstable();
        knocks
    }

    fn opens(&self, server: &Server<'_>, request: &Exchange<'_>) -> Option<Knock> {
        let is_stateless = self.case.revision.is_stateless();
        match request.method() {
            _ if server.plan.transport == Transport::Sse => {
                request.is_get().then_some(Knock::Opening)
            }
            Some("initialize") => (!is_stateless).then_some(Knock::Opening),
            // This is also the stateless keepalive, so it counts only where it failed.
            Some("server/discover") if is_stateless => {
                request.served().is_none().then_some(Knock::Probe)
            }
            Some("server/discover") => {
                (request.fault().is_some() || request.status() == Some(401)).then_some(Knock::Probe)
            }
            _ => None,
        }
    }

    /// The first knock of each attempt.
    fn group(&self, server: &Server<'_>, knocks: &[(usize, Knock)]) -> Vec<usize> {
        let mut starts = Vec::new();
        let mut attempt: Vec<(usize, Knock)> = Vec::new();
        for &(at, kind) in knocks {
            let continues = attempt.first().zip(attempt.last()).is_some_and(|(first, last)| {
                let has_opened = attempt.iter().any(|(_, kind)| *kind == Knock::Opening);
                let follows = match (last.1, kind) {
                    // What is turned away now is one of the new session's own requests.
                    (_, Knock::Probe | Knock::Opening) if has_opened => false,
                    (Knock::Blind, Knock::Blind) | (Knock::Probe, Knock::Probe) => {
                        self.between(last.0, at) <= LATENCY
                    }
                    _ => self.between(first.0, at) < ATTEMPT_LENGTH,
                };
                follows || self.said_connecting(server, first.0, at)
            });
            if !continues || attempt.len() == KNOCKS_PER_ATTEMPT {
                starts.push(at);
                attempt.clear();
            }
            attempt.push((at, kind));
        }
        starts
    }

    /// Whether the client says that it was on one attempt from entry `first` to entry `last`.
    fn said_connecting(&self, server: &Server<'_>, first: usize, last: usize) -> bool {
        let latest = within_by(&server.states, 0..last, |(at, _)| *at).last();
        latest
            .is_some_and(|&(at, state)| state == "connecting" && self.between(first, at) < LATENCY)
    }

    fn proofs(&self, server: &Server<'_>, knocks: &[usize]) -> Vec<usize> {
        let (mut proofs, mut served_after) = (Vec::new(), BTreeMap::new());
        for exchange in &server.exchanges {
            let Some(method) = exchange.method() else { continue };
            let knock = knocks.partition_point(|&knock| knock <= exchange.at);
            let is_first_page = exchange.cursor().is_none();
            let is_repeat = is_first_page && served_after.get(method) == Some(&knock);
            let is_keepalive = method == "ping"
                || (is_repeat && matches!(method, "tools/list" | "server/discover"));
            let served = exchange.served().or_else(|| self.usable_though_damaged(exchange));
            if served.is_some() && is_first_page {
                served_after.insert(method, knock);
            }
            // A server that does not know the keepalive shows by saying so that it is there.
            let is_taken = exchange.status().is_none_or(|status| status < 300);
            let error = exchange.reply.filter(|(_, sent)| is_taken && !sent.damaged);
            let error = error.filter(|_| exchange.error_code().is_some()).map(|(at, _)| at);
            proofs.extend(match is_keepalive {
                true => served.or(error),
                false => served.filter(|_| method == "tools/call"),
            });
        }
        proofs.sort_unstable();
        proofs
    }

    /// Where a request got a damaged result of which a lenient client may have made use. Only of a
    /// call is it known.
    fn usable_though_damaged(&self, exchange: &Exchange<'_>) -> Option<usize> {
        let (at, _) = exchange.result().filter(|(_, sent)| sent.damaged)?;
        let is_readable = exchange.reply_message()?.result.as_deref() != Some(NO_RESULT);
        self.call_of(exchange).map_or(is_readable, Operation::succeeded).then_some(at)
    }
}
