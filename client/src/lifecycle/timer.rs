//! The machine's timers. Each belongs to a state, and all stop when the state changes.

use tokio::time::Instant;

/// When several are due at once, the one listed first fires first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Timer {
    /// Backoff or parking is over.
    Attempt,
    /// The attempt has taken too long.
    Connect,
    /// `start` has waited long enough for an attempt that was given extra time.
    Start,
    /// The close has taken too long.
    Close,
    /// The calls on a dropped connection have waited long enough for their responses.
    Drain,
    /// The child has reached its lifetime limit.
    Lifetime,
    /// The child has reached its idle limit.
    Idle,
    /// The probe has gone unanswered.
    Probe,
    /// `ping` has used its half of the probe's time.
    Fallback,
    /// The server has been silent for a keepalive interval.
    Keepalive,
    /// Listing the tools has taken too long.
    Refresh,
    /// The server's `Retry-After`, or the pause between two lists, is over.
    Resume,
}

impl Timer {
    const ALL: [Self; 12] = [
        Self::Attempt,
        Self::Connect,
        Self::Start,
        Self::Close,
        Self::Drain,
        Self::Lifetime,
        Self::Idle,
        Self::Probe,
        Self::Fallback,
        Self::Keepalive,
        Self::Refresh,
        Self::Resume,
    ];
}

#[derive(Debug, Clone, Default)]
pub(super) struct Timers([Option<Instant>; Timer::ALL.len()]);

impl Timers {
    pub(super) fn set(&mut self, timer: Timer, at: Instant) {
        self.0[timer as usize] = Some(at);
    }

    pub(super) fn stop(&mut self, timer: Timer) {
        self.0[timer as usize] = None;
    }

    pub(super) fn get(&self, timer: Timer) -> Option<Instant> {
        self.0[timer as usize]
    }

    pub(super) fn earliest(&self) -> Option<Instant> {
        self.0.iter().flatten().min().copied()
    }

    /// Stops and returns one timer that is due.
    pub(super) fn pop_due(&mut self, now: Instant) -> Option<Timer> {
        let due =
            Timer::ALL.into_iter().find(|&timer| self.get(timer).is_some_and(|at| at <= now))?;
        self.stop(due);
        Some(due)
    }
}
