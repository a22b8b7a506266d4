//! An open connection: proof, keepalive, suspicion, tool refreshes and recycling.

use std::{mem, time::Duration};

use rmcp::model::ErrorCode;
use tokio::time::Instant;

use super::{CallId, Lifecycle, Next, Order, Output, Phase, Probe, Report, Timer};
use crate::{
    error::{Error, ErrorKind},
    failure::{Cause, Failure},
    pace::{after, doubled},
};

/// How long the calls on a dropped connection get to learn their own fate. When a server forgets a
/// session, each call in flight is about to be refused, and a refused call can be sent again.
const DRAIN: Duration = Duration::from_millis(500);

/// The first pause between two lists of the tools. It doubles while changes keep coming.
const REFRESH_PAUSE: Duration = Duration::from_millis(250);

/// How long after a pause no change must come for the doubling to begin again.
const REFRESH_LULL: Duration = Duration::from_secs(2);

/// All that is known about one connection. None of it outlives the connection.
#[derive(Debug, Clone)]
pub(super) struct Connection {
    pub(super) stdio: bool,
    pub(super) proven: bool,
    pub(super) suspect: bool,
    pub(super) failed_calls: u32,
    pub(super) breaker_until: Option<Instant>,
    /// Why the connection is ending, while its calls drain.
    dropped: Option<Failure>,
    /// The lifetime limit has passed.
    expired: bool,
    sockets_since: Instant,
    probe: Probe,
    probe_wanted: Option<Purpose>,
    probing: Option<Probing>,
    /// The call that a server which missed its keepalive may be busy with.
    excuse: Option<CallId>,
    refresh: Refresh,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Purpose {
    Keepalive,
    Check,
}

#[derive(Debug, Clone, Copy)]
struct Probing {
    purpose: Purpose,
    /// The probe that was sent last, and the oldest call in flight at that moment.
    last: Probe,
    behind: Option<CallId>,
}

#[derive(Debug, Clone)]
struct Refresh {
    wanted: bool,
    running: bool,
    not_before: Instant,
    /// Lists in a row that were wanted before their pause was over.
    streak: u32,
}

impl Connection {
    pub(super) fn new(now: Instant, stdio: bool, suspect: bool, tools_changed: bool) -> Self {
        Self {
            stdio,
            proven: false,
            suspect,
            failed_calls: 0,
            breaker_until: None,
            dropped: None,
            expired: false,
            sockets_since: now,
            probe: Probe::Ping,
            probe_wanted: None,
            probing: None,
            excuse: None,
            refresh: Refresh { wanted: tools_changed, running: false, not_before: now, streak: 0 },
        }
    }
}

impl Lifecycle {
    pub(super) fn connection(&self) -> Option<&Connection> {
        match &self.phase {
            Phase::Serving(connection) => Some(connection),
            _ => None,
        }
    }

    fn connection_mut(&mut self) -> &mut Connection {
        match &mut self.phase {
            Phase::Serving(connection) => connection,
            _ => unreachable!("only called while serving"),
        }
    }

    pub(super) fn start_serving_timers(&mut self, now: Instant) {
        self.restart_keepalive(now);
        if self.connection_mut().stdio
            && let Some(limit) = self.policy.lifetime_limit
        {
            self.timers.set(Timer::Lifetime, after(now, limit));
        }
    }

    /// Does whatever an open connection can do now. Runs after every input.
    pub(super) fn serve(&mut self, now: Instant) {
        let Phase::Serving(connection) = &mut self.phase else { return };
        let settled = self.calls.in_flight().is_empty();
        if let Some(failure) = &connection.dropped {
            if settled || self.timers.get(Timer::Drain).is_none() {
                let failure = failure.clone();
                self.fail(now, failure);
            }
            return;
        }
        if connection.expired && settled {
            return self.leave(now, Next::Dormant, "the lifetime limit was reached".into());
        }
        if let Some(end) = connection.breaker_until.filter(|&end| now < end) {
            let message = "the breaker is open after too many failed calls in a row";
            self.fail_queued(
                &Error::new(ErrorKind::NotSent, message).with_retry_after(Some(end - now)),
            );
        }
        self.watch_idleness(now);
        if let Some(pause) = self.retry_after.remaining(now) {
            return self.timers.set(Timer::Resume, now + pause);
        }
        self.probe_if_wanted(now);
        self.refresh_if_wanted(now);
        if !self.connection_mut().suspect {
            self.send_queued_calls();
        }
    }

    pub(super) fn report_while_serving(&mut self, now: Instant, report: Report) {
        match report {
            Report::Failed(failure) => self.drop_connection(now, failure),
            Report::Doubt => self.demand_check(),
            Report::Progress(call) if self.calls.in_flight().contains(&call) => {
                self.calls.extend(now, call);
                self.heard_from_server(now);
            }
            Report::CallEnded(call, outcome) => self.call_ended(now, call, outcome),
            Report::ProbeEnded(probe, outcome) => self.probe_ended(now, probe, outcome),
            Report::ToolsChanged => self.tools_changed(now),
            Report::Refreshed(outcome) => self.refreshed(now, outcome),
            Report::Progress(_) | Report::LoggingIn | Report::Connected { .. } | Report::Closed => {
            }
        }
    }

    pub(super) fn fire_while_serving(&mut self, now: Instant, timer: Timer) {
        match timer {
            Timer::Lifetime => self.connection_mut().expired = true,
            Timer::Idle => self.leave(now, Next::Dormant, "the idle limit was reached".into()),
            Timer::Keepalive => {
                _ = self.connection_mut().probe_wanted.get_or_insert(Purpose::Keepalive)
            }
            Timer::Fallback => {
                self.renew_sockets(now);
                self.send_probe(Probe::List);
            }
            Timer::Probe => self.probe_timed_out(now),
            Timer::Refresh => {
                self.order(Order::AbortRefresh);
                self.refreshed(
                    now,
                    Err(Failure::new(Cause::Interrupted, "listing the tools timed out")),
                );
            }
            // These only wake `serve`, or belong to other states.
            Timer::Drain | Timer::Resume | Timer::Attempt | Timer::Connect | Timer::Close => {}
        }
    }

    /// Notes that the connection is over. [`serve`](Self::serve) closes it once its calls have
    /// drained.
    pub(super) fn drop_connection(&mut self, now: Instant, failure: Failure) {
        let connection = self.connection_mut();
        if connection.dropped.is_none() {
            connection.dropped = Some(failure);
            connection.probing = None;
            self.timers = super::Timers::default();
            self.timers.set(Timer::Drain, now + DRAIN);
        }
    }

    /// The server answered something, so no probe is needed for now.
    pub(super) fn heard_from_server(&mut self, now: Instant) {
        self.stop_probing();
        let connection = self.connection_mut();
        connection.suspect = false;
        connection.probe_wanted = None;
        connection.excuse = None;
        if now - connection.sockets_since >= self.policy.stream_lifetime {
            self.renew_sockets(now);
        }
        self.restart_keepalive(now);
    }

    pub(super) fn renew_sockets(&mut self, now: Instant) {
        let connection = self.connection_mut();
        connection.sockets_since = now;
        if !connection.stdio {
            self.order(Order::RenewSockets);
        }
    }

    pub(super) fn prove(&mut self) {
        let connection = self.connection_mut();
        if mem::replace(&mut connection.proven, true) {
            return;
        }
        if connection.stdio && !self.policy.stdio_keepalive {
            self.timers.stop(Timer::Keepalive);
        }
        self.budget.clear();
        self.last_failure = None;
        self.outputs.push_back(Output::Proven);
    }

    /// A stdio child without keepalive is still probed once, if nothing else has proven it by then.
    fn restart_keepalive(&mut self, now: Instant) {
        let &mut Connection { stdio, proven, .. } = self.connection_mut();
        if !stdio || !proven || self.policy.stdio_keepalive {
            self.timers.set(Timer::Keepalive, after(now, self.policy.keepalive));
        }
    }

    fn demand_check(&mut self) {
        let connection = self.connection_mut();
        connection.suspect = true;
        connection.probe_wanted = Some(Purpose::Check);
    }

    fn probe_if_wanted(&mut self, now: Instant) {
        let Phase::Serving(connection) = &mut self.phase else { return };
        let excuse_is_gone =
            connection.excuse.take_if(|call| !self.calls.in_flight().contains(call)).is_some();
        if excuse_is_gone || (connection.suspect && !self.calls.queued().is_empty()) {
            self.demand_check();
        }
        let connection = self.connection_mut();
        let Some(purpose) = connection.probe_wanted.take() else { return };
        if connection.probing.is_some_and(|probing| probing.purpose >= purpose) {
            return;
        }
        let probe = connection.probe;
        self.stop_probing();
        self.connection_mut().probing = Some(Probing { purpose, last: probe, behind: None });
        let timeout = self.probe_timeout(purpose);
        self.timers.set(Timer::Probe, after(now, timeout));
        if probe == Probe::Ping {
            self.timers.set(Timer::Fallback, after(now, timeout / 2));
        }
        self.send_probe(probe);
    }

    fn probe_timeout(&self, purpose: Purpose) -> Duration {
        match purpose {
            Purpose::Keepalive => self.policy.keepalive_timeout,
            Purpose::Check => self.policy.check_timeout,
        }
    }

    fn send_probe(&mut self, probe: Probe) {
        let behind = self.calls.in_flight().first().copied();
        if let Some(probing) = &mut self.connection_mut().probing {
            *probing = Probing { last: probe, behind, ..*probing };
            self.order(Order::Probe(probe));
        }
    }

    fn stop_probing(&mut self) {
        if self.connection_mut().probing.take().is_some() {
            self.timers.stop(Timer::Probe);
            self.timers.stop(Timer::Fallback);
            self.order(Order::AbortProbes);
        }
    }

    fn probe_ended(&mut self, now: Instant, probe: Probe, outcome: Result<(), Failure>) {
        let Some(probing) = self.connection_mut().probing else { return };
        match outcome {
            Ok(()) => self.connection_mut().probe = probe,
            Err(failure) if failure.code() == Some(ErrorCode::METHOD_NOT_FOUND) => {
                self.connection_mut().probe = Probe::List;
            }
            Err(failure) if failure.cause == Cause::Rejected => {}
            Err(failure) if failure.ends_connection() => return self.drop_connection(now, failure),
            // A server that asks for a pause is alive, though it has not shown that it works.
            Err(failure) if failure.cause == Cause::Throttled || failure.retry_after.is_some() => {
                self.retry_after.record(now, failure.retry_after);
                return self.heard_from_server(now);
            }
            Err(failure) if probe == Probe::List => return self.drop_connection(now, failure),
            Err(_) if probing.last == Probe::List => return,
            Err(_) => {
                self.timers.stop(Timer::Fallback);
                return self.send_probe(Probe::List);
            }
        }
        self.heard_from_server(now);
        self.prove();
    }

    fn probe_timed_out(&mut self, now: Instant) {
        let Some(Probing { purpose, behind, .. }) = self.connection_mut().probing else { return };
        let busy = behind
            .filter(|call| purpose == Purpose::Keepalive && self.calls.in_flight().contains(call));
        if busy.is_some() {
            // A server that does one thing at a time is silent too. The verdict waits for that
            // call's end.
            self.stop_probing();
            self.connection_mut().excuse = busy;
            return self.restart_keepalive(now);
        }
        let timeout = humantime::format_duration(self.probe_timeout(purpose));
        self.fail(
            now,
            Failure::new(
                Cause::Disconnected,
                format!("the server answered no probe within {timeout}"),
            ),
        );
    }

    fn tools_changed(&mut self, now: Instant) {
        let refresh = &mut self.connection_mut().refresh;
        if !refresh.wanted && !refresh.running && now >= after(refresh.not_before, REFRESH_LULL) {
            refresh.streak = 0;
        }
        refresh.wanted = true;
    }

    fn refresh_if_wanted(&mut self, now: Instant) {
        let refresh = &mut self.connection_mut().refresh;
        if !refresh.wanted || refresh.running {
            return;
        }
        let not_before = refresh.not_before;
        if now < not_before {
            return self.timers.set(Timer::Resume, not_before);
        }
        (refresh.wanted, refresh.running) = (false, true);
        self.timers.set(Timer::Refresh, after(now, self.policy.connect_timeout));
        self.order(Order::Refresh);
    }

    fn refreshed(&mut self, now: Instant, outcome: Result<(), Failure>) {
        let longest_pause = self.policy.backoff_max.max(REFRESH_PAUSE);
        let refresh = &mut self.connection_mut().refresh;
        if !mem::take(&mut refresh.running) {
            return;
        }
        refresh.not_before = after(now, doubled(REFRESH_PAUSE, refresh.streak, longest_pause));
        refresh.streak = refresh.streak.saturating_add(1);
        refresh.wanted |= outcome.is_err();
        self.timers.stop(Timer::Refresh);
        match outcome {
            Ok(()) => self.publish(),
            Err(failure) if failure.ends_connection() => self.drop_connection(now, failure),
            Err(failure) => _ = self.retry_after.record(now, failure.retry_after),
        }
    }

    fn watch_idleness(&mut self, now: Instant) {
        let Some(limit) = self.policy.idle_limit else { return };
        if !self.connection_mut().stdio || !self.calls.is_empty() {
            self.timers.stop(Timer::Idle);
        } else if self.timers.get(Timer::Idle).is_none() {
            self.timers.set(Timer::Idle, after(now, limit));
        }
    }
}
