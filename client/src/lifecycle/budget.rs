//! When to try again: the retry budget, backoff, and the schedule of a parked server.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    failure::Cause,
    pace::{after, doubled, jittered},
    policy::Policy,
};

/// How long an idle HTTP client may put off its first attempt, so that a fleet does not return in
/// step.
const SPREAD: Duration = Duration::from_secs(1);

/// What follows a close.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Next {
    Retry(Instant),
    /// Retry at this time, or as soon as there is a call.
    RetryLazily(Instant),
    /// Park, and probe at this time.
    Park(Instant),
    /// Park, and wait to be asked.
    Pause,
    Dormant,
    Idle,
    Closed,
}

/// One wait of a parked server.
#[derive(Debug, Clone, Copy)]
struct Interval {
    end: Instant,
    /// From when a call may bring an attempt forward. `None` once one has.
    early_from: Option<Instant>,
}

#[derive(Debug, Clone)]
pub(super) struct Budget {
    rng: fastrand::Rng,
    charges: u32,
    ever_connected: bool,
    /// No attempt has succeeded since parking, so that each wake gets one attempt only.
    parked: bool,
    interval: Option<Interval>,
}

impl Budget {
    pub(super) fn new(seed: u64) -> Self {
        let rng = fastrand::Rng::with_seed(seed);
        Self { rng, charges: 0, ever_connected: false, parked: false, interval: None }
    }

    pub(super) fn charges(&self) -> u32 {
        self.charges
    }

    pub(super) fn ever_connected(&self) -> bool {
        self.ever_connected
    }

    /// A handshake succeeded. That is no proof of health, so the charges stay.
    pub(super) fn connected(&mut self) {
        self.ever_connected = true;
        self.parked = false;
    }

    pub(super) fn clear(&mut self) {
        self.charges = 0;
        self.parked = false;
        self.interval = None;
    }

    /// Decides what follows the end of a proven connection, which is free unless the error is
    /// permanent.
    pub(super) fn proven_drop(
        &mut self,
        now: Instant,
        cause: Cause,
        stdio: bool,
        policy: &Policy,
    ) -> Next {
        match cause {
            Cause::Unauthorized | Cause::Forbidden => {
                Next::Retry(self.wake(now, policy.backoff, policy))
            }
            Cause::Permanent | Cause::Disabled => self.charge(now, cause, policy),
            _ if stdio || policy.jitter == 0.0 => Next::Retry(now),
            _ => Next::RetryLazily(now + jittered(SPREAD / 2, 1.0, &mut self.rng)),
        }
    }

    /// Decides what follows a failed attempt, or the end of an unproven connection.
    pub(super) fn charge(&mut self, now: Instant, cause: Cause, policy: &Policy) -> Next {
        if cause == Cause::Disabled {
            return Next::Pause;
        }
        // An attempt that a call brought forward is an extra one. Were it charged, calls would
        // double the delay and so postpone the recovery that they are waiting for.
        if let Some(interval) = self.interval.filter(|interval| now < interval.end) {
            self.parked = true;
            return Next::Park(interval.end);
        }
        let doublings = self.charges;
        self.charges = self.charges.saturating_add(1);
        let retries = if self.ever_connected { policy.retries } else { policy.first_retries };
        if matches!(cause, Cause::Unauthorized | Cause::Forbidden | Cause::Permanent) {
            self.park(now, policy.parked_max, policy)
        } else if self.parked || self.charges > retries {
            self.park(now, doubled(policy.backoff, doublings, policy.parked_max), policy)
        } else {
            Next::Retry(self.wake(
                now,
                doubled(policy.backoff, doublings, policy.backoff_max),
                policy,
            ))
        }
    }

    /// Whether a call may bring a parked server's probe forward now. It may once per interval.
    pub(super) fn take_early_attempt(&mut self, now: Instant) -> bool {
        let early_from = self.interval.as_mut().map(|interval| &mut interval.early_from);
        early_from.and_then(|from| from.take_if(|from| *from <= now)).is_some()
    }

    fn park(&mut self, now: Instant, wait: Duration, policy: &Policy) -> Next {
        let end = self.wake(now, wait, policy);
        // A busy caller would spend the extra attempt right after the one that failed. It does most
        // good halfway.
        let busy = self.interval.is_some_and(|last| last.early_from.is_none());
        let early_from = if busy { now + (end - now) / 2 } else { after(now, policy.backoff) };
        self.interval = Some(Interval { end, early_from: Some(early_from) });
        self.parked = true;
        Next::Park(end)
    }

    fn wake(&mut self, now: Instant, wait: Duration, policy: &Policy) -> Instant {
        now + jittered(wait, policy.jitter, &mut self.rng).max(Duration::from_millis(1))
    }
}
