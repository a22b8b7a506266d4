//! Probes: the keepalive of a silent connection, and the check of a suspect one.

use std::time::Duration;

use rmcp::model::ErrorCode;
use tokio::time::Instant;

use super::{CallId, Lifecycle, Order, Phase, Probe, Timer};
use crate::{
    failure::{Cause, Failure},
    timing::after,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ProbePurpose {
    Keepalive,
    Check,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct PendingProbe {
    purpose: ProbePurpose,
    /// The probe that was sent last.
    last: Probe,
    /// The oldest call in flight at that moment.
    oldest_call: Option<CallId>,
}

impl Lifecycle {
    /// The server answered something, so no probe is needed for now.
    pub(super) fn server_responded(&mut self, now: Instant) {
        self.stop_probing();
        let connection = self.connection_mut();
        connection.suspect = false;
        connection.probe_wanted = None;
        connection.busy_with = None;
        if now - connection.sockets_since >= self.policy.stream_lifetime {
            self.renew_sockets(now);
        }
        self.restart_keepalive(now);
    }

    /// A stdio child without keepalive is still probed once, if nothing else has proven it by then.
    pub(super) fn restart_keepalive(&mut self, now: Instant) {
        let connection = self.connection_mut();
        if !connection.is_stdio() || !connection.proven || self.policy.stdio_keepalive {
            self.timers.set(Timer::Keepalive, after(now, self.policy.keepalive));
        }
    }

    pub(super) fn request_check(&mut self) {
        let connection = self.connection_mut();
        connection.suspect = true;
        connection.probe_wanted = Some(ProbePurpose::Check);
    }

    pub(super) fn probe_if_wanted(&mut self, now: Instant) {
        let Phase::Serving(connection) = &mut self.phase else { return };
        let busy_call_ended =
            connection.busy_with.take_if(|call| !self.calls.in_flight().contains(call)).is_some();
        if busy_call_ended || (connection.suspect && !self.calls.queued().is_empty()) {
            self.request_check();
        }
        let connection = self.connection_mut();
        let Some(purpose) = connection.probe_wanted.take() else { return };
        if connection.probing.is_some_and(|probing| probing.purpose >= purpose) {
            return;
        }
        let probe = connection.probe;
        self.stop_probing();
        self.connection_mut().probing =
            Some(PendingProbe { purpose, last: probe, oldest_call: None });
        let timeout = self.probe_timeout(purpose);
        self.timers.set(Timer::Probe, after(now, timeout));
        if probe == Probe::Ping {
            self.timers.set(Timer::Fallback, after(now, timeout / 2));
        }
        self.send_probe(probe);
    }

    fn probe_timeout(&self, purpose: ProbePurpose) -> Duration {
        match purpose {
            ProbePurpose::Keepalive => self.policy.keepalive_timeout,
            ProbePurpose::Check => self.policy.check_timeout,
        }
    }

    pub(super) fn send_probe(&mut self, probe: Probe) {
        let oldest_call = self.calls.in_flight().first().copied();
        if let Some(probing) = &mut self.connection_mut().probing {
            *probing = PendingProbe { last: probe, oldest_call, ..*probing };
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

    pub(super) fn probe_ended(&mut self, now: Instant, probe: Probe, outcome: Result<(), Failure>) {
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
                return self.server_responded(now);
            }
            Err(failure) if probe == Probe::List => return self.drop_connection(now, failure),
            Err(_) if probing.last == Probe::List => return,
            Err(_) => {
                self.timers.stop(Timer::Fallback);
                return self.send_probe(Probe::List);
            }
        }
        self.server_responded(now);
        self.prove();
    }

    pub(super) fn probe_timed_out(&mut self, now: Instant) {
        let Some(PendingProbe { purpose, oldest_call, .. }) = self.connection_mut().probing else {
            return;
        };
        if purpose == ProbePurpose::Keepalive
            && let Some(call) = oldest_call
            && self.calls.in_flight().contains(&call)
        {
            // A server that does one thing at a time cannot answer a probe during a call, so wait
            // for that call to end.
            self.stop_probing();
            self.connection_mut().busy_with = Some(call);
            return self.restart_keepalive(now);
        }
        let timeout = humantime::format_duration(self.probe_timeout(purpose));
        let message = format!("the server answered no probe within {timeout}");
        self.fail(now, Failure::new(Cause::Disconnected, message));
    }
}
