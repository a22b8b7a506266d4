//! The application's calls: admission, deadlines, the breaker, and when one may be sent again.

use tokio::time::Instant;

use super::{BackoffKind, CallId, Lifecycle, Next, Order, Output, Phase, Timer, call_table::Call};
use crate::{
    error::{Error, ErrorKind},
    failure::{Cause, Delivery, Failure},
    timing::{after, doubled},
};

impl Lifecycle {
    pub(super) fn submit(&mut self, now: Instant, id: CallId, call: Call) {
        if let Err(error) = self.admit(now, &call) {
            return self.finish(id, &call, Err(error));
        }
        self.calls.enqueue(id, call);
        match self.phase {
            Phase::Idle | Phase::Closing { next: Next::Idle, .. } => {
                self.request_attempt(now, "a call")
            }
            Phase::Parked | Phase::Backoff(BackoffKind::Fixed) if self.is_turned_away() => {
                self.probe_outage(now)
            }
            Phase::Dormant | Phase::Parked | Phase::Backoff(BackoffKind::UntilCall) => {
                self.retry_now(now, "a call".into());
            }
            _ => self.serve(now),
        }
        if self.calls.queued().len() > self.policy.max_queued_calls {
            let message = format!(
                "{} calls are waiting already (max_queued_calls)",
                self.policy.max_queued_calls
            );
            self.fail_call(id, Error::new(ErrorKind::NotSent, message));
        }
    }

    /// Rejects a call that cannot succeed however long it waits.
    fn admit(&mut self, now: Instant, call: &Call) -> Result<(), Error> {
        if self.is_shut_down() {
            return Err(Error::closed());
        }
        if matches!(self.phase, Phase::Parked)
            && !self.is_turned_away()
            && !self.may_probe_early(now)
        {
            return Err(self.parked_error(now));
        }
        if call.deadline() <= now {
            return Err(Error::new(ErrorKind::NotSent, "the call's timeout is zero"));
        }
        if self.retry_after.postpone(now) >= call.deadline() {
            let message = "the server has asked for a pause (Retry-After)";
            let pause = self.retry_after.remaining(now);
            return Err(Error::new(ErrorKind::NotSent, message).with_retry_after(pause));
        }
        Ok(())
    }

    /// Whether the last attempt cost the server nothing, so that each call may bring another.
    fn is_turned_away(&self) -> bool {
        self.last_failure.as_ref().is_some_and(|failure| failure.turned_away)
    }

    /// Makes the call that was just queued wait for the next attempt, and brings that forward.
    fn probe_outage(&mut self, now: Instant) {
        let scheduled = self.timers.get(Timer::Attempt).unwrap_or(now);
        let early = self.budget.outage_probe(self.earliest_attempt(now), scheduled, &self.policy);
        self.retry(now, early.unwrap_or(scheduled), BackoffKind::Fixed, "a call".into());
    }

    fn may_probe_early(&mut self, now: Instant) -> bool {
        !self.is_paused()
            && self.earliest_attempt(now) == now
            && self.budget.take_early_attempt(now)
    }

    pub(super) fn is_paused(&self) -> bool {
        matches!(self.phase, Phase::Parked)
            && self.last_failure.as_ref().is_some_and(|failure| failure.cause == Cause::Disabled)
    }

    pub(super) fn mark_repeatable(&mut self, id: CallId) {
        if let Some(call) = self.calls.get_mut(id) {
            call.repeatable = true;
        }
    }

    pub(super) fn cancel(&mut self, id: CallId) {
        if self.calls.in_flight().contains(&id) {
            self.order(Order::Abort(id));
        }
        self.fail_call(id, Error::new(ErrorKind::Cancelled, "the call was cancelled"));
    }

    pub(super) fn send_queued_calls(&mut self) {
        while self
            .policy
            .max_concurrent_calls
            .is_none_or(|limit| self.calls.in_flight().len() < limit)
            && let Some(id) = self.calls.start_next()
        {
            self.order(Order::Send(id));
        }
    }

    pub(super) fn call_ended_locally(&mut self, id: CallId) {
        if self.calls.in_flight().contains(&id)
            && let Some(call) = self.calls.remove(id)
        {
            self.finish(id, &call, Ok(()));
        }
    }

    pub(super) fn call_ended(&mut self, now: Instant, id: CallId, outcome: Result<(), Failure>) {
        if !self.calls.in_flight().contains(&id) {
            return;
        }
        let Some(call) = self.calls.remove(id) else { return };
        let Err(mut failure) = outcome else {
            self.call_answered(now);
            self.prove();
            return self.finish(id, &call, Ok(()));
        };
        match failure.cause {
            _ if failure.ends_connection() => self.drop_connection(now, failure.clone()),
            Cause::Rejected | Cause::Forbidden => self.call_answered(now),
            Cause::Throttled => {
                let wait = doubled(self.policy.backoff, call.resends, self.policy.backoff_max);
                failure.retry_after.get_or_insert(wait);
            }
            Cause::Faulty if failure.is_from_gateway() => self.gateway_answered(),
            Cause::Faulty => self.count_failed_call(now, &call),
            _ => self.reply_lost(now, &call),
        }
        self.retry_after.record(now, failure.retry_after);
        self.resend_or_fail(now, id, call, failure);
    }

    /// Fails the calls that are in flight at a close, or queues them for the next connection.
    pub(super) fn interrupt_calls(&mut self, now: Instant, reason: &str) {
        while let Some(&id) = self.calls.in_flight().first()
            && let Some(call) = self.calls.remove(id)
        {
            let failure =
                Failure::new(Cause::Disconnected, format!("the connection was closed: {reason}"));
            self.resend_or_fail(now, id, call, failure);
        }
    }

    fn resend_or_fail(&mut self, now: Instant, id: CallId, mut call: Call, failure: Failure) {
        call.restart_clock(now);
        let might_help = failure.ends_connection()
            || matches!(failure.cause, Cause::Throttled | Cause::Interrupted);
        let safe = failure.delivery != Delivery::Unknown || call.repeatable;
        let in_time = self.retry_after.postpone(now) < call.deadline();
        // A call that was never written to a dead connection uses up no resend. The retry budget
        // limits how often that can happen.
        let free = failure.delivery == Delivery::NotSent && failure.cause == Cause::Disconnected;
        if might_help && safe && in_time && (free || call.resends < self.policy.resends) {
            if !free {
                call.resends += 1;
            }
            call.may_have_run |= failure.delivery == Delivery::Unknown;
            self.calls.enqueue(id, call);
        } else {
            self.finish(id, &call, Err(failure.into()));
        }
    }

    pub(super) fn expire_calls(&mut self, now: Instant) {
        while let Some((deadline, id)) = self.calls.next_deadline()
            && deadline <= now
        {
            let sent = self.calls.in_flight().contains(&id);
            let Some(call) = self.calls.remove(id) else { return };
            let timeout = humantime::format_duration(call.timeout);
            let error = if sent {
                self.order(Order::Abort(id));
                self.renew_sockets(now);
                self.reply_lost(now, &call);
                Error::new(ErrorKind::Timeout, format!("no answer within {timeout}"))
            } else {
                let cause = self
                    .last_failure
                    .as_ref()
                    .map(|failure| format!(": {failure}"))
                    .unwrap_or_default();
                Error::new(
                    ErrorKind::NotSent,
                    format!("the server was not ready within {timeout}{cause}"),
                )
            };
            self.finish(id, &call, Err(error));
        }
    }

    fn call_answered(&mut self, now: Instant) {
        self.server_responded(now);
        if let Phase::Serving(connection) = &mut self.phase {
            (connection.failed_calls, connection.gateway_errors) = (0, 0);
        }
    }

    fn reply_lost(&mut self, now: Instant, call: &Call) {
        if let Phase::Serving(connection) = &mut self.phase {
            connection.suspect = true;
        }
        self.count_failed_call(now, call);
    }

    /// A gateway's answer costs the server nothing and comes at once, so the breaker stays closed.
    /// After as many as would open it, the connection is checked.
    fn gateway_answered(&mut self) {
        let Phase::Serving(connection) = &mut self.phase else { return };
        connection.gateway_errors = connection.gateway_errors.saturating_add(1);
        connection.suspect |= connection.gateway_errors >= self.policy.breaker_threshold;
    }

    /// Stops or restarts the clock of one call, or of all in flight, while the server waits for the
    /// application.
    pub(super) fn question_changed(&mut self, now: Instant, call: Option<CallId>, is_open: bool) {
        let open = &mut self.connection_mut().open_questions;
        *open = if is_open { *open + 1 } else { open.saturating_sub(1) };
        let others_are_open = call.is_none() && *open > 0;
        let in_flight = self.calls.in_flight().iter().copied();
        let suspects = Vec::from_iter(in_flight.filter(|&id| call.is_none_or(|call| call == id)));
        for &id in &suspects {
            if !is_open && !others_are_open {
                self.calls.restart_clock(now, id);
            } else if suspects.len() == 1
                || self.calls.get_mut(id).is_some_and(|it| it.is_extendable())
            {
                // A caller's own deadline does not give way to what may be another call's question.
                self.calls.stop_clock(now, id, self.policy.call_ceiling);
            }
        }
    }

    /// Counts towards the breaker. The count outlasts the cooldown, so one more failure opens it
    /// again.
    fn count_failed_call(&mut self, now: Instant, call: &Call) {
        let Phase::Serving(connection) = &mut self.phase else { return };
        // A call that is sent again counts only once, so that one bad call cannot open the breaker.
        if !call.may_have_run {
            connection.failed_calls = connection.failed_calls.saturating_add(1);
        }
        if connection.failed_calls >= self.policy.breaker_threshold {
            connection.breaker_until = Some(after(now, self.policy.breaker_cooldown));
            connection.suspect = true;
        }
    }

    pub(super) fn fail_queued(&mut self, error: &Error) {
        while let Some(&id) = self.calls.queued().first() {
            self.fail_call(id, error.clone());
        }
    }

    pub(super) fn fail_all(&mut self, error: &Error) {
        while let Some(&id) = self.calls.in_flight().first() {
            self.fail_call(id, error.clone());
        }
        self.fail_queued(error);
    }

    fn fail_call(&mut self, id: CallId, error: Error) {
        let sent = self.calls.in_flight().contains(&id);
        if let Some(call) = self.calls.remove(id) {
            self.finish(id, &call, Err(if sent { error.after_possible_run() } else { error }));
        }
    }

    fn finish(&mut self, id: CallId, call: &Call, result: Result<(), Error>) {
        let result = result
            .map_err(|error| if call.may_have_run { error.after_possible_run() } else { error });
        self.outputs.push_back(Output::Finish(id, result));
    }
}
