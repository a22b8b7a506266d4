//! The arithmetic of waiting: doubling delays and rate limits.

use std::time::Duration;

use tokio::time::Instant;

/// Longer than any wait that matters, and short enough that sums of it cannot overflow a clock.
const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// The instant `wait` after `start`, for any `wait`.
pub(crate) fn after(start: Instant, wait: Duration) -> Instant {
    start + wait.min(FOREVER)
}

/// `first`, doubled `times` times, up to `max`.
pub(crate) fn doubled(first: Duration, times: u32, max: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(times)).min(max)
}

/// `wait`, varied by up to `share` either way, in whole milliseconds as timers count.
pub(crate) fn jittered(wait: Duration, share: f64, rng: &mut fastrand::Rng) -> Duration {
    let factor = 1.0 + share * (2.0 * rng.f64() - 1.0);
    Duration::from_millis((wait.min(FOREVER).as_millis() as f64 * factor) as u64)
}

/// Allows a burst, and then one event per interval.
#[derive(Debug, Clone)]
pub(crate) struct RateLimit {
    interval: Duration,
    /// How far `refilled` may lie ahead of the clock.
    credit: Duration,
    /// When the whole burst is available again.
    refilled: Option<Instant>,
}

impl RateLimit {
    pub(crate) fn new(burst: u32, interval: Duration) -> Self {
        Self { interval, credit: interval.saturating_mul(burst.saturating_sub(1)), refilled: None }
    }

    /// The first instant from `now` on at which an event is allowed.
    pub(crate) fn next_free(&self, now: Instant) -> Instant {
        let debt = self.refilled.map_or(Duration::ZERO, |at| at.saturating_duration_since(now));
        now + debt.saturating_sub(self.credit)
    }

    /// Counts an event, if one is allowed now.
    pub(crate) fn admit(&mut self, now: Instant) -> bool {
        let allowed = self.next_free(now) == now;
        if allowed {
            self.refilled = Some(after(self.refilled.map_or(now, |at| at.max(now)), self.interval));
        }
        allowed
    }
}
