//! How long an attempt may take. A child that starts too slowly gets longer the next time.

use std::{mem, time::Duration};

use crate::policy::Policy;

const GROWTH: u32 = 3;

#[derive(Debug, Clone, Default)]
pub(super) struct Startup {
    /// The time for the next attempt, if that is more than `connect_timeout`.
    extended: Option<Duration>,
    /// The time that has gone into children that did not start, since the last connection.
    wasted: Duration,
    /// Whether the attempt that is ending was such a child.
    has_timed_out: bool,
}

impl Startup {
    pub(super) fn limit(&self, policy: &Policy) -> Duration {
        self.extended.unwrap_or(policy.connect_timeout)
    }

    /// How long `start` waits, if attempts have extra time: one timeout more than it usually may.
    pub(super) fn patience(&self, policy: &Policy) -> Option<Duration> {
        let timeouts = policy.first_retries.saturating_add(2);
        self.extended.map(|_| policy.connect_timeout.saturating_mul(timeouts))
    }

    /// A child did not start in time. After the longest limit comes the usual one again, so that a
    /// server that merely hangs is not always waited for so long.
    pub(super) fn timed_out(&mut self, policy: &Policy) {
        let limit = self.limit(policy);
        self.wasted = self.wasted.saturating_add(limit);
        let longer = limit.saturating_mul(GROWTH).min(policy.startup_max);
        self.extended = (longer > limit).then_some(longer);
        self.has_timed_out = true;
    }

    /// An attempt failed. Returns the least wait before the next. Slow starts are few, so they
    /// hardly lengthen the backoff: without this, minutes of them could end in quick retries.
    pub(super) fn failed(&mut self, policy: &Policy) -> Duration {
        match mem::take(&mut self.has_timed_out) {
            true => Duration::ZERO,
            false => self.wasted.min(policy.parked_max),
        }
    }

    /// A server that was slow this time is likely to be slow the next.
    pub(super) fn connected(&mut self, took: Duration, policy: &Policy) {
        self.wasted = Duration::ZERO;
        self.extended = self.extended.filter(|_| took > policy.connect_timeout);
    }

    /// Whether one more try would keep callers waiting longer than this many retries usually do.
    pub(super) fn outlasts(&self, retries: u32, policy: &Policy) -> bool {
        let usual = policy.connect_timeout.saturating_mul(retries.saturating_add(1));
        !self.wasted.is_zero() && self.wasted.saturating_add(self.limit(policy)) > usual
    }
}
