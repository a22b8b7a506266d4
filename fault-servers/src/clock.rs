//! The one source of time.

use std::time::{Duration, SystemTime};

use futures::future::BoxFuture;
use tokio::time::Instant;

/// Where a server gets its time. Every timer goes through it, so a simulation can see each
/// deadline.
pub trait Clock: Send + Sync + 'static {
    /// The time since the run began. It never goes back.
    fn now(&self) -> Duration;

    /// Resolves once [`now`](Self::now) has reached `deadline`. Dropping the future withdraws the
    /// deadline.
    fn sleep_until(&self, deadline: Duration) -> BoxFuture<'static, ()>;

    /// The date and time as the client sees them, for headers that hold a date. By default the
    /// system's.
    fn calendar(&self) -> SystemTime {
        SystemTime::now()
    }
}

/// Tokio's clock, counted from this value's creation. It follows `tokio::time::pause`.
#[derive(Debug, Clone, Copy)]
pub struct TokioClock {
    start: Instant,
}

impl Default for TokioClock {
    fn default() -> Self {
        Self { start: Instant::now() }
    }
}

impl Clock for TokioClock {
    fn now(&self) -> Duration {
        self.start.elapsed()
    }

    fn sleep_until(&self, deadline: Duration) -> BoxFuture<'static, ()> {
        match self.start.checked_add(deadline) {
            Some(deadline) => Box::pin(tokio::time::sleep_until(deadline)),
            None => Box::pin(std::future::pending()),
        }
    }
}
