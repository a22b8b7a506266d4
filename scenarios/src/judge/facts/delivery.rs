//! When a message was really sent, and whether it was read. This is the one model of latency.

use std::{ops::Range, time::Duration};

use mcp_fault_servers::{Transport, event::Side};

use super::{Exchange, Facts, Server, periods::Period};
use crate::{
    judge::ledger::Excuse,
    model::{history::Event, rule::Reason},
};

/// The longest that a message takes on a sound network. Things that are this close may have
/// crossed.
pub(in crate::judge) const LATENCY: Duration = Duration::from_millis(100);
/// The longest that a request takes, with the dial before it.
const DIAL_AND_SEND: Duration = LATENCY.saturating_mul(3);
/// After this long, a timer of the client's own may end a request at any moment.
const LONG_WAIT: Duration = Duration::from_secs(1);
/// Of a burst of requests, only so many are searched for one that made a probe needless.
const NEIGHBOURS: usize = 64;

impl Facts<'_> {
    /// The entries that may have crossed entry `at`.
    pub fn around(&self, at: usize) -> Range<usize> {
        let time = self.time(at);
        self.first_from(time.saturating_sub(LATENCY))..self.first_after(time + LATENCY)
    }

    /// What may have held a request up before the server read it.
    fn delay_of(&self, request: &Exchange<'_>) -> Option<Period<Duration>> {
        let (server, read) = (self.server(request.target), self.time(request.at));
        let (conn, lately) = (request.received.conn, read.saturating_sub(DIAL_AND_SEND));
        let starting = || {
            let cause = server.connections.get(&conn).filter(|_| server.is_stdio())?.opened;
            let (from, startup) = (self.time(cause), server.plan.settings.startup.duration());
            Some(Period { from, until: from + startup, cause })
                .filter(|it| !startup.is_zero() && it.until >= lately)
        };
        let deaf = server.obstacles.deaf.get(&conn).and_then(|it| it.touching(lately, read));
        // The network may have held it up before the server stopped reading.
        let since = deaf.map_or(lately, |it| it.from.saturating_sub(DIAL_AND_SEND).min(lately));
        let delays = [server.obstacles.network.touching(since, read), deaf, starting()];
        delays.into_iter().flatten().min_by_key(|delay| delay.from)
    }

    /// The earliest time at which the client may have sent a request.
    pub fn sent_from(&self, request: &Exchange<'_>) -> Duration {
        let held_up = self.delay_of(request).map_or(self.time(request.at), |delay| delay.from);
        held_up.saturating_sub(DIAL_AND_SEND)
    }

    /// A request was held up, and may have been sent by `time`.
    pub fn read_late(&self, request: &Exchange<'_>, time: Duration) -> Option<Excuse> {
        let delay = self.delay_of(request).filter(|_| self.sent_from(request) <= time)?;
        Some(Reason::ReadLate.at(delay.cause))
    }

    /// The same for whatever reached a server at entry `at`: a request, or a dial.
    pub fn came_late(&self, at: usize, time: Duration) -> Option<Excuse> {
        let (server, came) = (self.server_at(at), self.time(at));
        if let Some(request) = server.exchanges_in(at..at + 1).first() {
            return self.read_late(request, time);
        }
        // A dial that finds no way is recorded where it sets out.
        let is_at_server = matches!(self.entries[at].event, Event::Server(_));
        let delay = server.obstacles.network.touching(came.saturating_sub(LATENCY), came)?;
        (is_at_server && delay.from <= time).then_some(Reason::ReadLate.at(delay.cause))
    }

    /// Whether what arrived at entry `arrival` came too long after entry `at` to have been on its
    /// way already.
    pub fn arrived_after(&self, arrival: usize, at: usize) -> bool {
        self.between(at, arrival) > DIAL_AND_SEND
    }

    /// The network may have delayed or lost what the server sent on `conn` at entry `sent`.
    pub fn lost_on_the_way(&self, server: &Server<'_>, conn: u64, sent: usize) -> Option<Excuse> {
        let (time, obstacles) = (self.time(sent), &server.obstacles);
        let opened = server.connections.get(&conn).map_or(time, |it| self.time(it.opened));
        let broken = obstacles.network.touching(time, time + LATENCY);
        let period = broken.or(obstacles.severed.touching(opened.saturating_sub(LATENCY), time))?;
        Some(Reason::NotRead.at(period.cause))
    }

    /// The server may not have seen the client close socket `conn` during `range`.
    pub fn close_unseen(
        &self,
        server: &Server<'_>,
        conn: u64,
        range: Range<usize>,
    ) -> Option<Excuse> {
        let (from, until) = (self.time(range.start), self.time(range.end.min(self.last())));
        let deaf = server.obstacles.deaf.get(&conn).and_then(|it| it.touching(from, until));
        let blind = deaf.or(server.obstacles.network.touching(from, until)).map(|it| it.cause);
        let severed = || Some(self.lost_on_the_way(server, conn, range.start)?.evidence);
        Some(Reason::WayBlocked.at(blind.or_else(severed)?))
    }

    /// The history shows a reason why what was sent on `request` at entry `sent` went unread.
    pub fn not_read(&self, request: &Exchange<'_>, sent: usize) -> Option<Excuse> {
        let server = self.server(request.target);
        let left = || match self.call_of(request) {
            Some(call) => self.gave_up(call).filter(|&at| self.between(sent, at) <= LATENCY),
            None if self.between(request.at, sent) >= LONG_WAIT => {
                self.hung_up(request, sent).or_else(|| self.rival_answer(request, sent))
            }
            None => self.rival_answer(request, sent),
        };
        let interrupted = || Some(self.interrupted(server.target, self.around(sent))?.evidence);
        let reason = left().or_else(interrupted).or_else(|| self.session_stream_end(request, sent));
        let left = reason.map(|at| Reason::NotRead.at(at));
        left.or_else(|| self.lost_on_the_way(server, request.received.conn, sent))
    }

    /// The same, or the client hung up on a request of its own at that time. Some clients hang up
    /// on every refusal once they have read it, so this is for where that tells nothing.
    pub fn maybe_not_read(&self, request: &Exchange<'_>, sent: usize) -> Option<Excuse> {
        let hung_up = || self.hung_up(request, sent).filter(|_| request.call.is_none());
        self.not_read(request, sent).or_else(|| Some(Reason::NotRead.at(hung_up()?)))
    }

    /// Where the client closed a request's socket, if that may have crossed entry `sent`.
    fn hung_up(&self, request: &Exchange<'_>, sent: usize) -> Option<usize> {
        let connection = self.server(request.target).connections.get(&request.received.conn)?;
        let (closed, by) = connection.closed?;
        (by == Side::Client && self.between(sent, closed) <= LATENCY).then_some(closed)
    }

    /// An answer to any request of the application's makes a probe needless, and so does the loss
    /// of its session. The answer to one opening request settles the other.
    fn rival_answer(&self, probe: &Exchange<'_>, sent: usize) -> Option<usize> {
        let is_keepalive = matches!(probe.method(), Some("ping" | "tools/list"));
        if !is_keepalive && !matches!(probe.method(), Some("server/discover" | "initialize")) {
            return None;
        }
        let (server, around) = (self.server(probe.target), self.around(sent));
        let rival = |other: &Exchange<'_>| {
            let answer =
                other.answered().filter(|at| around.contains(at) && other.at != probe.at)?;
            let ends_session = is_keepalive
                && other.status() == Some(404)
                && other.method() != Some("server/discover");
            let overlaps = other.at < sent && answer > probe.at;
            let is_applications = other.call.is_some()
                || matches!(
                    other.method(),
                    Some("resources/subscribe" | "resources/unsubscribe" | "logging/setLevel")
                );
            (is_applications || ends_session || overlaps).then_some(answer)
        };
        server.exchanges_in(0..around.end).iter().rev().take(NEIGHBOURS).find_map(rival)
    }

    /// Where the server had just ended the stream that carries an HTTP+SSE session. All of the
    /// session's requests end with it.
    fn session_stream_end(&self, request: &Exchange<'_>, sent: usize) -> Option<usize> {
        let server = self.server(request.target);
        let end = server.exchange(server.session(request.received.session)?.stream?)?.ended?;
        let is_it = server.plan.transport == Transport::Sse && end.by == Side::Server;
        (is_it && self.around(sent).contains(&end.at)).then_some(end.at)
    }

    /// Where the client was shown that this request would get no reply.
    pub fn visible_failure(&self, request: &Exchange<'_>) -> Option<usize> {
        let server = self.server(request.target);
        if request.served().is_some() {
            return None;
        }
        if let Some((at, responded)) = request.responded.filter(|(_, it)| it.status >= 400) {
            // With OAuth these ask for a refresh or a login, which may take minutes.
            let is_challenge = matches!(responded.status, 401 | 403) && server.plan.uses_oauth();
            return (!is_challenge).then_some(at);
        }
        let end = match server.plan.transport {
            Transport::Stdio => {
                let child = server.connections.get(&request.received.conn)?;
                let cut = child.cut.and_then(|at| self.released(request, at));
                child.exited.into_iter().chain(cut).min()
            }
            // A session that is only forgotten gives no sign; the end of its stream does.
            Transport::Sse => {
                let stream = server.session(request.received.session)?.stream?;
                server.exchange(stream)?.ended.map(|end| end.at)
            }
            _ => request.ended.filter(|end| !end.complete).map(|end| end.at),
        };
        // What ends after an error reply has lost nothing of this request.
        end.filter(|&at| at > request.at && request.replied().is_none_or(|reply| reply > at))
    }
}
