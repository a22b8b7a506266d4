//! The calls that have not ended: each is either queued or in flight, and has one deadline.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use super::CallId;
use crate::timing::after;

#[derive(Debug, Clone)]
pub(super) struct Call {
    deadline: Instant,
    pub(super) timeout: Duration,
    /// Progress cannot extend the deadline beyond this.
    ceiling: Instant,
    began: Instant,
    /// The time that is left, while its clock is stopped.
    stopped_with: Option<Duration>,
    /// Whether the present send can safely be repeated.
    pub(super) repeatable: bool,
    pub(super) resends: u32,
    /// Whether an earlier send may have run.
    pub(super) may_have_run: bool,
}

impl Call {
    pub(super) fn new(now: Instant, timeout: Duration, ceiling: Duration) -> Self {
        let (deadline, ceiling) = (after(now, timeout), after(now, ceiling.max(timeout)));
        Self {
            deadline,
            timeout,
            ceiling,
            began: now,
            stopped_with: None,
            repeatable: false,
            resends: 0,
            may_have_run: false,
        }
    }

    /// Whether its caller lets it outlast its timeout.
    pub(super) fn is_extendable(&self) -> bool {
        self.ceiling > after(self.began, self.timeout)
    }

    pub(super) fn restart_clock(&mut self, now: Instant) {
        if let Some(left) = self.stopped_with.take() {
            self.deadline = self.deadline.min(after(now, left));
        }
    }

    pub(super) fn deadline(&self) -> Instant {
        self.deadline
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct CallTable {
    calls: BTreeMap<CallId, Call>,
    queued: BTreeSet<CallId>,
    in_flight: BTreeSet<CallId>,
    deadlines: BTreeSet<(Instant, CallId)>,
}

impl CallTable {
    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub(super) fn queued(&self) -> &BTreeSet<CallId> {
        &self.queued
    }

    pub(super) fn in_flight(&self) -> &BTreeSet<CallId> {
        &self.in_flight
    }

    pub(super) fn get_mut(&mut self, id: CallId) -> Option<&mut Call> {
        self.calls.get_mut(&id)
    }

    /// The call whose deadline comes first.
    pub(super) fn next_deadline(&self) -> Option<(Instant, CallId)> {
        self.deadlines.first().copied()
    }

    pub(super) fn enqueue(&mut self, id: CallId, call: Call) {
        self.deadlines.insert((call.deadline, id));
        self.calls.insert(id, Call { repeatable: false, ..call });
        self.queued.insert(id);
    }

    /// Moves the oldest queued call into flight.
    pub(super) fn start_next(&mut self) -> Option<CallId> {
        let id = self.queued.pop_first()?;
        self.in_flight.insert(id);
        Some(id)
    }

    pub(super) fn extend(&mut self, now: Instant, id: CallId) {
        self.change_deadline(id, |call| {
            call.deadline = call.deadline.max(after(now, call.timeout).min(call.ceiling));
        });
    }

    /// Lets the call reach the age of `longest`, until its clock is restarted.
    pub(super) fn stop_clock(&mut self, now: Instant, id: CallId, longest: Duration) {
        self.change_deadline(id, |call| {
            call.stopped_with.get_or_insert(call.deadline.saturating_duration_since(now));
            call.deadline = call.deadline.max(after(call.began, longest));
        });
    }

    pub(super) fn restart_clock(&mut self, now: Instant, id: CallId) {
        self.change_deadline(id, |call| call.restart_clock(now));
    }

    fn change_deadline(&mut self, id: CallId, change: impl FnOnce(&mut Call)) {
        let Some(call) = self.calls.get_mut(&id) else { return };
        self.deadlines.remove(&(call.deadline, id));
        change(call);
        self.deadlines.insert((call.deadline, id));
    }

    pub(super) fn remove(&mut self, id: CallId) -> Option<Call> {
        let call = self.calls.remove(&id)?;
        self.deadlines.remove(&(call.deadline, id));
        self.queued.remove(&id);
        self.in_flight.remove(&id);
        Some(call)
    }

    pub(super) fn is_consistent(&self) -> bool {
        self.queued.is_disjoint(&self.in_flight)
            && self.queued.union(&self.in_flight).eq(self.calls.keys())
            && self.deadlines.len() == self.calls.len()
            && self.calls.iter().all(|(&id, call)| self.deadlines.contains(&(call.deadline, id)))
    }
}
