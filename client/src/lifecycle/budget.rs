//! When to try again: the retry budget, backoff, and the schedule of a parked server.

use std::time::Duration;

use tokio::time::Instant;

use super::{TransportKind, startup::Startup};
use crate::{
    failure::Cause,
    policy::Policy,
    timing::{after, doubled, jittered},
};

/// How long an idle HTTP client may delay its first attempt, so that many clients of one server do
/// not all reconnect at the same moment.
const RECONNECT_SPREAD: Duration = Duration::from_secs(1);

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
struct ParkedWait {
    end: Instant,
    /// From when a call may bring an attempt forward. `None` once one has.
    early_from: Option<Instant>,
}

#[derive(Debug, Clone)]
pub(super) struct Budget {
    rng: fastrand::Rng,
    failures: u32,
    ever_connected: bool,
    /// No attempt has succeeded since parking, so one failure is enough to park again.
    parked: bool,
    parked_wait: Option<ParkedWait>,
    /// The end of a backoff from which a call has brought an attempt forward.
    interrupted_backoff: Option<Instant>,
    /// When a call last did so, or is due to, in an outage.
    last_outage_probe: Option<Instant>,
    pub(super) startup: Startup,
}

impl Budget {
    pub(super) fn new(seed: u64) -> Self {
        let rng = fastrand::Rng::with_seed(seed);
        Self {
            rng,
            failures: 0,
            ever_connected: false,
            parked: false,
            parked_wait: None,
            interrupted_backoff: None,
            last_outage_probe: None,
            startup: Startup::default(),
        }
    }

    pub(super) fn failures(&self) -> u32 {
        self.failures
    }

    pub(super) fn ever_connected(&self) -> bool {
        self.ever_connected
    }

    /// A handshake succeeded. That is no proof of health, so the count of failures stays.
    pub(super) fn connected(&mut self) {
        self.ever_connected = true;
        self.parked = false;
        self.interrupted_backoff = None;
    }

    pub(super) fn clear(&mut self) {
        self.failures = 0;
        self.parked = false;
        self.parked_wait = None;
        self.interrupted_backoff = None;
    }

    /// Decides what follows the end of a proven connection, which counts as a failure only if the
    /// error is permanent.
    pub(super) fn proven_drop(
        &mut self,
        now: Instant,
        cause: Cause,
        transport: TransportKind,
        policy: &Policy,
    ) -> Next {
        match cause {
            Cause::Unauthorized | Cause::Forbidden => {
                Next::Retry(self.jittered_deadline(now, policy.backoff, policy))
            }
            Cause::Permanent | Cause::Disabled => self.record_failure(now, cause, policy),
            _ if transport == TransportKind::Stdio || policy.jitter == 0.0 => Next::Retry(now),
            _ => Next::RetryLazily(now + jittered(RECONNECT_SPREAD / 2, 1.0, &mut self.rng)),
        }
    }

    /// Decides what follows a failed attempt, or the end of an unproven connection.
    pub(super) fn record_failure(&mut self, now: Instant, cause: Cause, policy: &Policy) -> Next {
        let least_wait = self.startup.failed(policy);
        if cause == Cause::Disabled {
            return Next::Pause;
        }
        // An attempt that a call brought forward is an extra one. If it counted as a failure, calls
        // would double the delay and so postpone the recovery that they are waiting for.
        if let Some(parked_wait) = self.parked_wait.filter(|parked_wait| now < parked_wait.end) {
            self.parked = true;
            return Next::Park(parked_wait.end);
        }
        let is_permanent =
            matches!(cause, Cause::Unauthorized | Cause::Forbidden | Cause::Permanent);
        if let Some(end) = self.interrupted_backoff.take().filter(|&end| now < end && !is_permanent)
        {
            return Next::Retry(end);
        }
        let doublings = self.failures;
        self.failures = self.failures.saturating_add(1);
        let retries = if self.ever_connected { policy.retries } else { policy.first_retries };
        if is_permanent {
            self.park(now, policy.parked_max, policy)
        } else if self.parked || self.failures > retries || self.startup.outlasts(retries, policy) {
            let wait = doubled(policy.backoff, doublings, policy.parked_max);
            self.park(now, wait.max(least_wait), policy)
        } else {
            let wait = doubled(policy.backoff, doublings, policy.backoff_max);
            Next::Retry(self.jittered_deadline(now, wait, policy))
        }
    }

    /// Whether a call may bring a parked server's probe forward now. It may once per wait.
    pub(super) fn take_early_attempt(&mut self, now: Instant) -> bool {
        let early_from = self.parked_wait.as_mut().map(|parked_wait| &mut parked_wait.early_from);
        early_from.and_then(|from| from.take_if(|from| *from <= now)).is_some()
    }

    /// When a call that comes now may probe a server that is turning attempts away. `None` if the
    /// attempt that is due at `scheduled` comes no later.
    pub(super) fn outage_probe(
        &mut self,
        earliest: Instant,
        scheduled: Instant,
        policy: &Policy,
    ) -> Option<Instant> {
        let free = self.last_outage_probe.map(|last| after(last, policy.outage_probe_interval));
        let at = free.map_or(earliest, |free| free.max(earliest));
        if at >= scheduled {
            return None;
        }
        self.last_outage_probe = Some(at);
        self.interrupted_backoff = Some(scheduled).filter(|_| !self.parked);
        Some(at)
    }

    fn park(&mut self, now: Instant, wait: Duration, policy: &Policy) -> Next {
        let end = self.jittered_deadline(now, wait, policy);
        // If calls keep coming, the first would use up the extra attempt right after the one that
        // failed. So if the last wait's extra attempt was used, this one is allowed only from
        // halfway.
        let busy = self.parked_wait.is_some_and(|last| last.early_from.is_none());
        let early_from = if busy { now + (end - now) / 2 } else { after(now, policy.backoff) };
        self.parked_wait = Some(ParkedWait { end, early_from: Some(early_from) });
        self.parked = true;
        Next::Park(end)
    }

    fn jittered_deadline(&mut self, now: Instant, wait: Duration, policy: &Policy) -> Instant {
        now + jittered(wait, policy.jitter, &mut self.rng).max(Duration::from_millis(1))
    }
}
