//! What the faults broke, where, and from when until when.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use mcp_fault_servers::unstable::{Effect, Length, Scope};

use super::{
    Exchange, Facts, Server,
    periods::{Period, Periods, within},
    server::Firing,
};
use crate::{
    judge::ledger::Excuse,
    model::{history::Stage, rule::Reason, scenario::NetworkKind},
};

/// Packets that take no longer than this change nothing.
const BRIEF_LATENCY: Duration = super::LATENCY;
/// The server cannot tell when a client finds out that the sockets to a crashed host are dead.
const STALE_SOCKETS: Duration = Duration::from_secs(300);
/// A `Retry-After` that is a date may ask for up to this much more than its wait.
const DATE_ROUNDING: Duration = Duration::from_secs(1);

type Time = Period<Duration>;

#[derive(Default)]
pub(super) struct Obstacles {
    /// While packets were slow, held or lost.
    pub network: Periods<Duration>,
    /// While they were lost, which leaves a socket dead for good.
    pub severed: Periods<Duration>,
    /// While the server did not read a connection.
    pub deaf: BTreeMap<u64, Periods<Duration>>,
    /// While a connection was stalled, whether or not the server read it.
    held: BTreeMap<u64, Periods<Duration>>,
    /// While the server may not have seen what the client sent, on some connection.
    unseen: Periods<Duration>,
    /// While anything may have kept the client from being heard, in any session.
    blocked: Periods<Duration>,
    /// While a session was silent.
    silent: BTreeMap<u64, Periods<Duration>>,
    /// While a `Retry-After` was in force.
    pauses: Periods<Duration>,
    /// Where a fault did anything that a client can notice and mind.
    troubles: Vec<usize>,
}

impl Facts<'_> {
    pub(super) fn find_obstacles(&self, server: &Server<'_>) -> Obstacles {
        let network = self.network_periods(server);
        let is_loss = |kind| matches!(kind, NetworkKind::Partition | NetworkKind::Crash);
        let mut unseen: Vec<_> =
            network.iter().map(|it| self.with_aftermath(server, *it)).collect();
        let mut blocked = self.unauthorized(server);
        let (mut deaf, mut held, mut silent) = (Vec::new(), Vec::new(), Vec::new());
        blocked.extend(server.refusals.iter().map(|&at| self.period(at, Duration::ZERO)));
        for firing in &server.fired {
            match firing.effect {
                Effect::Stalls { scope: Scope::Request, .. }
                    if firing.stalls_only_its_request() => {}
                Effect::Stalls { scope: Scope::Session, length, .. }
                    if firing.hit.session.is_some() =>
                {
                    let stall = self.lasting(firing, length);
                    silent.extend(firing.hit.session.zip(Some(stall)));
                    // A session without an id is its sockets. They stay held when the next begins.
                    let is_sockets = !server.has_sessions(self.case.revision)
                        && !matches!(length, Length::For(_));
                    let session = server.session(firing.hit.session).filter(|_| is_sockets);
                    let requests = session.into_iter().flat_map(|it| server.requests_of(it));
                    held.extend(requests.map(|request| (request.received.conn, stall)));
                }
                Effect::Stalls { length, deaf: is_deaf, .. } => {
                    let stall = self.lasting(firing, length);
                    held.extend(firing.hit.conn.zip(Some(stall)));
                    match firing.hit.conn {
                        Some(conn) if is_deaf => deaf.push((conn, stall)),
                        Some(conn) => blocked.push(self.until_closed(server, conn, stall)),
                        None if is_deaf => unseen.push(stall),
                        None => blocked.push(stall),
                    }
                }
                Effect::Down(length) => blocked.push(self.lasting(firing, length)),
                Effect::Ends(_) | Effect::Confuses => {
                    blocked.push(self.period(firing.at, Duration::ZERO));
                }
                // These show in what follows: a damaged message, a 404 or a 401.
                Effect::Nothing
                | Effect::Slows
                | Effect::Junk
                | Effect::Spoils
                | Effect::Forgets
                | Effect::ExpiresTokens
                | Effect::RevokesCredentials => {}
            }
        }
        let (held, silent) = (by_number(held), by_number(silent));
        // A server that has stopped reading a connection goes on so while anything stalls it.
        for (conn, stall) in &mut deaf {
            let last = server.connections.get(conn).and_then(|it| it.last_request);
            let session = last.and_then(|place| server.exchanges[place].received.session);
            // A handshake names no session, but the fault that hit it does.
            let session = session.or(server.fired_in(stall.cause..stall.cause + 1)[0].hit.session);
            let others = [held.get(conn), session.and_then(|it| silent.get(&it))];
            let others = others.into_iter().flatten();
            let others = others.filter_map(|it| it.touching(stall.from, stall.until));
            let until = others.fold(stall.until, |until, other| until.max(other.until));
            *stall = self.until_closed(server, *conn, Period { until, ..*stall });
            unseen.push(*stall);
        }
        let pauses = server.exchanges.iter().filter_map(|exchange| exchange.retry_after());
        let minded = server.fired.iter().filter(|it| it.effect != Effect::Nothing).map(|it| it.at);
        let mut troubles: Vec<_> = minded.chain(network.iter().map(|(_, it)| it.cause)).collect();
        troubles.sort_unstable();
        Obstacles {
            severed: network.iter().filter(|(kind, _)| is_loss(*kind)).map(|(_, it)| *it).collect(),
            network: network.into_iter().map(|(_, period)| period).collect(),
            deaf: by_number(deaf),
            held,
            blocked: blocked.into_iter().chain(unseen.iter().copied()).collect(),
            unseen: unseen.into_iter().collect(),
            silent,
            pauses: pauses
                .map(|(told, wait)| self.period(told, wait.saturating_add(DATE_ROUNDING)))
                .collect(),
            troubles,
        }
    }

    fn period(&self, cause: usize, length: Duration) -> Time {
        Period { from: self.time(cause), until: self.time(cause).saturating_add(length), cause }
    }

    fn until_closed(&self, server: &Server<'_>, conn: u64, period: Time) -> Time {
        let closed = server.connections.get(&conn).and_then(|it| it.closed);
        let closed = closed.map_or(Duration::MAX, |(at, _)| self.time(at));
        Period { until: period.until.min(closed), ..period }
    }

    fn lasting(&self, firing: &Firing<'_>, length: Length) -> Time {
        let calm = self.stage(Stage::Calm).map_or(Duration::MAX, |at| self.between(firing.at, at));
        let length = match length {
            Length::For(span) => span.duration().min(calm),
            Length::UntilCalm => calm,
            Length::Forever => Duration::MAX,
        };
        self.period(firing.at, length)
    }

    fn network_periods(&self, server: &Server<'_>) -> Vec<(NetworkKind, Time)> {
        let mut periods = Vec::new();
        for (place, &(at, kind, _)) in server.network.iter().enumerate().filter(|(_, it)| it.2) {
            let mut planned = self.case.scenario.network.iter();
            let fault = planned.rfind(|it| it.kind == kind && it.from.duration() <= self.time(at));
            let latency = fault.and_then(|it| it.latency).map(Duration::from);
            // The name has another address, which works.
            if kind == NetworkKind::DeadAddress
                || latency.is_some_and(|latency| latency <= BRIEF_LATENCY)
            {
                continue;
            }
            let end = server.network.get(place + 1);
            let length = end.map_or(Duration::MAX, |(end, ..)| self.between(at, *end));
            // A dial and a request may still be on their way.
            let length = length.saturating_add(4 * latency.unwrap_or_default());
            periods.push((kind, self.period(at, length)));
        }
        periods
    }

    /// A network fault, and the time after it in which the client may still hold a dead socket.
    fn with_aftermath(&self, server: &Server<'_>, (kind, period): (NetworkKind, Time)) -> Time {
        let until = match kind {
            NetworkKind::Hold | NetworkKind::Latency | NetworkKind::DeadAddress => period.until,
            NetworkKind::Crash => period.until.saturating_add(STALE_SOCKETS),
            NetworkKind::Partition => (server.connections.values())
                .filter(|it| self.time(it.opened) <= period.until)
                .map(|it| it.closed.map_or(Duration::MAX, |(at, _)| self.time(at)))
                .fold(period.until, Duration::max),
        };
        Period { until, ..period }
    }

    /// From each 401, or each turn to the OAuth server, until the server next takes a request.
    fn unauthorized(&self, server: &Server<'_>) -> Vec<Time> {
        let (mut periods, mut next_taken) = (Vec::new(), Duration::MAX);
        for exchange in server.exchanges.iter().rev() {
            if !exchange.is_for_mcp() || exchange.status() == Some(401) {
                let asked = self.period(exchange.at, Duration::ZERO);
                let over = exchange.finished().map_or(Duration::MAX, |at| self.time(at));
                periods.push(Period { until: next_taken.max(over), ..asked });
            } else if matches!(exchange.status(), Some(200..300)) {
                next_taken = self.time(exchange.at);
            }
        }
        periods
    }

    /// The first of `periods` that touches the entries of `range`, or what they may have crossed.
    fn during(&self, periods: &Periods<Duration>, range: Range<usize>) -> Option<Time> {
        let last = range.end.saturating_sub(1).clamp(range.start, self.last().max(range.start));
        periods.touching(self.time(range.start).saturating_sub(super::LATENCY), self.time(last))
    }

    /// Something may have kept the client from being heard in `session` during `range`.
    pub fn way_blocked(
        &self,
        server: &Server<'_>,
        session: Option<u64>,
        range: Range<usize>,
    ) -> Option<Excuse> {
        let blocked = self.during(&server.obstacles.blocked, range.clone()).map(|it| it.cause);
        Some(Reason::WayBlocked.at(blocked.or_else(|| self.silenced(server, session, range))?))
    }

    /// The server may not have seen all that the client did during `range`.
    pub fn unseen(&self, server: &Server<'_>, range: Range<usize>) -> Option<Excuse> {
        Some(Reason::WayBlocked.at(self.during(&server.obstacles.unseen, range)?.cause))
    }

    /// The stall of a connection during `range`, as long as it was meant to be.
    pub(super) fn held(&self, server: &Server<'_>, conn: u64, range: Range<usize>) -> Option<Time> {
        self.during(server.obstacles.held.get(&conn)?, range)
    }

    /// Where that which the server did to a request's pipe at entry `at` got past any stall.
    pub(super) fn released(&self, request: &Exchange<'_>, at: usize) -> Option<usize> {
        let server = self.server(request.target);
        let silent = request.received.session.and_then(|it| server.obstacles.silent.get(&it));
        let stalls = [silent, server.obstacles.held.get(&request.received.conn)];
        let until = stalls.into_iter().flatten().filter_map(|it| self.during(it, at..at));
        let release = until.map(|stall| self.first_from(stall.until)).fold(at, usize::max);
        (release <= self.last()).then_some(release)
    }

    /// The fault that kept a whole session silent during `range`.
    pub fn silenced(
        &self,
        server: &Server<'_>,
        session: Option<u64>,
        range: Range<usize>,
    ) -> Option<usize> {
        Some(self.during(server.obstacles.silent.get(&session?)?, range)?.cause)
    }

    /// A `Retry-After` was in force during `range`. A client may take one for the whole server.
    pub fn told_to_wait(&self, server: &Server<'_>, range: Range<usize>) -> Option<Excuse> {
        Some(Reason::ToldToWait.at(self.during(&server.obstacles.pauses, range)?.cause))
    }

    /// How far beyond entry `at` a pause reaches that was in force then, or began within `soon`.
    pub fn pause_beyond(&self, server: &Server<'_>, at: usize, soon: Duration) -> Duration {
        let (now, pauses) = (self.time(at), &server.obstacles.pauses);
        let pause = pauses.touching(now + soon, now + soon).or(pauses.touching(now, now + soon));
        pause.map_or(Duration::ZERO, |pause| pause.until - now)
    }

    /// A fault that a client may mind fired within `range`.
    pub fn fault_nearby(&self, server: &Server<'_>, range: Range<usize>) -> Option<Excuse> {
        Some(Reason::FaultNearby.at(*within(&server.obstacles.troubles, range).last()?))
    }

    /// The session was over by the end of `range`, or the client began anew within it.
    pub fn session_left(
        &self,
        server: &Server<'_>,
        session: Option<u64>,
        range: Range<usize>,
    ) -> Option<Excuse> {
        let left = server.session(session).and_then(|it| it.left).filter(|&at| at < range.end);
        let anew = || within(&server.attempts.beginnings, range).first().copied();
        Some(Reason::SessionLeft.at(left.or_else(anew)?))
    }
}

impl Firing<'_> {
    /// A stall that comes once part of the reply is out, or with no request, holds the connection.
    fn stalls_only_its_request(&self) -> bool {
        let when = &self.fault.when;
        self.hit.exchange.is_some()
            && when.bytes.is_none()
            && when.phase != mcp_fault_servers::fault::Phase::Sent
            && when.delay == mcp_fault_servers::Span::ZERO
    }
}

fn by_number(mut periods: Vec<(u64, Time)>) -> BTreeMap<u64, Periods<Duration>> {
    periods.sort_by_key(|(number, _)| *number);
    let groups = periods.chunk_by(|a, b| a.0 == b.0);
    groups.map(|group| (group[0].0, group.iter().map(|(_, period)| *period).collect())).collect()
}
