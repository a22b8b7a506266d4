//! Skips the time in which nothing can happen.
//!
//! turmoil ticks every millisecond, so 63 hours would take ten minutes. When no task is ready, the
//! clocks jump to the earliest deadline or packet. The oracle is plain ticking: `--no-skip` gives
//! the same history.

use std::time::Duration;

use futures::FutureExt;
use tokio::runtime::Handle;

use super::host::Time;
use crate::subject::Timers;

/// A timer that was not declared fires at most a fiftieth of its length late.
const STRIDE_DIVISOR: u64 = 50;

pub(super) struct Skipper {
    /// The client's runtime. The servers have no timers on tokio's clock, so theirs need not move.
    runtime: Handle,
    time: Time,
    timers: Timers,
    activity: u64,
    last_awake: u64,
}

impl Skipper {
    pub fn new(runtime: Handle, time: Time, timers: Timers) -> Self {
        Self { runtime, time, timers, activity: 0, last_awake: 0 }
    }

    /// Whether any of the client's tasks ran in the tick that just ended. Ask once after every
    /// tick.
    pub fn client_woke(&mut self) -> bool {
        let (count, when_idle) = activity(&self.runtime);
        let woke = count - std::mem::replace(&mut self.activity, count) > when_idle;
        if woke {
            self.last_awake = self.time.ms();
        }
        woke
    }

    /// Notes that the client is busy with something from outside.
    pub fn note_traffic(&mut self) {
        self.last_awake = self.time.ms();
    }

    /// Jumps toward `deadline`, the earliest that anyone has declared.
    pub fn skip_to(&self, deadline: u64) {
        let now = self.time.ms();
        let mut jump = deadline.saturating_sub(now);
        if self.timers == Timers::Hidden {
            // Any hidden timer was set when the client last ran, or before.
            jump = jump.min((now - self.last_awake) / STRIDE_DIVISOR);
        }
        if jump > 0 {
            let _inside = self.runtime.enter();
            // The clock moves at the first poll; the rest of the future only yields.
            tokio::time::advance(Duration::from_millis(jump)).now_or_never();
            self.time.advance(jump);
        }
    }
}

/// A count that rises when tasks run, and how much it rises in a tick in which none does.
#[cfg(tokio_unstable)]
fn activity(runtime: &Handle) -> (u64, u64) {
    (runtime.metrics().worker_poll_count(0), 0)
}

/// Stable tokio does not count polls. A timer that a jump has passed shows as one more park; other
/// wake-ups go unseen.
#[cfg(not(tokio_unstable))]
fn activity(runtime: &Handle) -> (u64, u64) {
    (runtime.metrics().worker_park_count(0), 2)
}
