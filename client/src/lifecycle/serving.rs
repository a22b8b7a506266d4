//! An open connection: its state, the reports and timers that change it, and how it ends.

use std::{mem, time::Duration};

use tokio::time::Instant;

use super::{
    CallId, Lifecycle, Next, Order, Output, Phase, Probe, Report, Timer, TransportKind,
    probes::{PendingProbe, ProbePurpose},
    refresh::Refresh,
};
use crate::{
    error::{Error, ErrorKind},
    failure::{Cause, Failure},
    timing::after,
};

/// How long the calls in flight on a dropped connection may wait for their own responses. When a
/// server forgets a session, each call in flight is about to be refused, and a refused call can be
/// sent again.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);

/// All that is known about one connection. None of it outlives the connection.
#[derive(Debug, Clone)]
pub(super) struct ConnectionState {
    pub(super) transport: TransportKind,
    pub(super) proven: bool,
    pub(super) suspect: bool,
    pub(super) failed_calls: u32,
    pub(super) breaker_until: Option<Instant>,
    /// How many calls in a row a gateway has answered in the server's place.
    pub(super) gateway_errors: u32,
    /// How many questions of the server's wait for the application.
    pub(super) open_questions: usize,
    /// Why the connection is ending, while its calls drain.
    dropped: Option<Failure>,
    /// The lifetime limit has passed.
    expired: bool,
    pub(super) sockets_since: Instant,
    /// The kind of probe that this server answers.
    pub(super) probe: Probe,
    pub(super) probe_wanted: Option<ProbePurpose>,
    pub(super) probing: Option<PendingProbe>,
    /// The call that was in flight when the server missed a keepalive. The server may be busy with
    /// it, so the connection is checked only if that call ends unanswered.
    pub(super) busy_with: Option<CallId>,
    pub(super) refresh: Refresh,
}

impl ConnectionState {
    pub(super) fn new(now: Instant, transport: TransportKind) -> Self {
        Self {
            transport,
            proven: false,
            suspect: false,
            failed_calls: 0,
            breaker_until: None,
            gateway_errors: 0,
            open_questions: 0,
            dropped: None,
            expired: false,
            sockets_since: now,
            probe: Probe::Ping,
            probe_wanted: None,
            probing: None,
            busy_with: None,
            refresh: Refresh::new(now),
        }
    }

    pub(super) fn is_stdio(&self) -> bool {
        self.transport == TransportKind::Stdio
    }
}

impl Lifecycle {
    pub(super) fn connection(&self) -> Option<&ConnectionState> {
        match &self.phase {
            Phase::Serving(connection) => Some(connection),
            _ => None,
        }
    }

    pub(super) fn connection_mut(&mut self) -> &mut ConnectionState {
        match &mut self.phase {
            Phase::Serving(connection) => connection,
            _ => unreachable!("only called while serving"),
        }
    }

    pub(super) fn start_serving_timers(&mut self, now: Instant) {
        self.restart_keepalive(now);
        if self.connection_mut().is_stdio()
            && let Some(limit) = self.policy.lifetime_limit
        {
            self.timers.set(Timer::Lifetime, after(now, limit));
        }
    }

    /// Does whatever an open connection can do now. Runs after every input.
    pub(super) fn serve(&mut self, now: Instant) {
        let Phase::Serving(connection) = &mut self.phase else { return };
        let drained = self.calls.in_flight().is_empty();
        if let Some(failure) = &connection.dropped {
            if drained || self.timers.get(Timer::Drain).is_none() {
                let failure = failure.clone();
                self.fail(now, failure);
            }
            return;
        }
        if connection.expired && drained {
            return self.move_to(now, Next::Dormant, "the lifetime limit was reached".into());
        }
        if let Some(end) = connection.breaker_until.filter(|&end| now < end) {
            let message = "the breaker is open after too many failed calls in a row";
            self.fail_queued(
                &Error::new(ErrorKind::NotSent, message).with_retry_after(Some(end - now)),
            );
        }
        self.update_idle_timer(now);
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
            Report::Doubt => self.request_check(),
            Report::Progress(call) if self.calls.in_flight().contains(&call) => {
                self.calls.extend(now, call);
                self.server_responded(now);
            }
            Report::Asking(call) => self.question_changed(now, call, true),
            Report::Answered(call) => self.question_changed(now, call, false),
            Report::CallEnded(call, outcome) => self.call_ended(now, call, outcome),
            Report::CallEndedLocally(call) => self.call_ended_locally(call),
            Report::ProbeEnded(probe, outcome) => self.probe_ended(now, probe, outcome),
            Report::ToolsChanged => self.tools_changed(now),
            Report::Refreshed(outcome) => self.refreshed(now, outcome),
            Report::Progress(_)
            | Report::LoggingIn
            | Report::Spawned
            | Report::Connected(_)
            | Report::Closed => {}
        }
    }

    pub(super) fn fire_while_serving(&mut self, now: Instant, timer: Timer) {
        match timer {
            Timer::Lifetime => self.connection_mut().expired = true,
            Timer::Idle => self.move_to(now, Next::Dormant, "the idle limit was reached".into()),
            Timer::Keepalive => {
                _ = self.connection_mut().probe_wanted.get_or_insert(ProbePurpose::Keepalive)
            }
            Timer::Fallback => {
                self.renew_sockets(now);
                self.send_probe(Probe::List);
            }
            Timer::Probe => self.probe_timed_out(now),
            Timer::Refresh => {
                self.order(Order::AbortRefresh);
                let failure = Failure::new(Cause::Interrupted, "listing the tools timed out");
                self.refreshed(now, Err(failure));
            }
            // These only wake `serve`, or belong to other states.
            Timer::Drain
            | Timer::Resume
            | Timer::Attempt
            | Timer::Connect
            | Timer::Start
            | Timer::Close => {}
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
            self.timers.set(Timer::Drain, now + DRAIN_TIMEOUT);
        }
    }

    pub(super) fn renew_sockets(&mut self, now: Instant) {
        let connection = self.connection_mut();
        connection.sockets_since = now;
        if !connection.is_stdio() {
            self.order(Order::RenewSockets);
        }
    }

    pub(super) fn prove(&mut self) {
        let connection = self.connection_mut();
        if mem::replace(&mut connection.proven, true) {
            return;
        }
        if connection.is_stdio() && !self.policy.stdio_keepalive {
            self.timers.stop(Timer::Keepalive);
        }
        self.budget.clear();
        self.last_failure = None;
        self.outputs.push_back(Output::Proven);
    }

    fn update_idle_timer(&mut self, now: Instant) {
        let Some(limit) = self.policy.idle_limit else { return };
        if !self.connection_mut().is_stdio() || !self.calls.is_empty() {
            self.timers.stop(Timer::Idle);
        } else if self.timers.get(Timer::Idle).is_none() {
            self.timers.set(Timer::Idle, after(now, limit));
        }
    }
}
