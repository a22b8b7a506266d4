//! Lists the tools again after a change: one refresh at a time, with a growing pause between them.

use std::{mem, time::Duration};

use tokio::time::Instant;

use super::{Lifecycle, Order, Timer};
use crate::{
    failure::Failure,
    timing::{after, doubled},
};

/// The first pause between two refreshes. It doubles while changes keep coming.
const REFRESH_PAUSE: Duration = Duration::from_millis(250);

/// The pause is reset once no change has come for this long after its end.
const REFRESH_RESET_AFTER: Duration = Duration::from_secs(2);

#[derive(Debug, Clone)]
pub(super) struct Refresh {
    pub(super) wanted: bool,
    running: bool,
    not_before: Instant,
    /// How many refreshes have followed each other since the pause was last reset.
    streak: u32,
}

impl Refresh {
    pub(super) fn new(now: Instant) -> Self {
        Self { wanted: false, running: false, not_before: now, streak: 0 }
    }
}

impl Lifecycle {
    pub(super) fn tools_changed(&mut self, now: Instant) {
        let refresh = &mut self.connection_mut().refresh;
        if !refresh.wanted
            && !refresh.running
            && now >= after(refresh.not_before, REFRESH_RESET_AFTER)
        {
            refresh.streak = 0;
        }
        refresh.wanted = true;
    }

    pub(super) fn refresh_if_wanted(&mut self, now: Instant) {
        let refresh = &mut self.connection_mut().refresh;
        if !refresh.wanted || refresh.running {
            return;
        }
        let not_before = refresh.not_before;
        if now < not_before {
            return self.timers.set(Timer::Resume, not_before);
        }
        (refresh.wanted, refresh.running) = (false, true);
        self.timers.set(Timer::Refresh, after(now, self.policy.connect_timeout));
        self.order(Order::Refresh);
    }

    pub(super) fn refreshed(&mut self, now: Instant, outcome: Result<(), Failure>) {
        let longest_pause = self.policy.backoff_max.max(REFRESH_PAUSE);
        let refresh = &mut self.connection_mut().refresh;
        if !mem::take(&mut refresh.running) {
            return;
        }
        refresh.not_before = after(now, doubled(REFRESH_PAUSE, refresh.streak, longest_pause));
        refresh.streak = refresh.streak.saturating_add(1);
        refresh.wanted |= outcome.is_err();
        self.timers.stop(Timer::Refresh);
        match outcome {
            Ok(()) => self.publish(),
            Err(failure) if failure.ends_connection() => self.drop_connection(now, failure),
            Err(failure) => _ = self.retry_after.record(now, failure.retry_after),
        }
    }
}
