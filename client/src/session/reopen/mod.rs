//! When to reopen the notification stream, as a state machine without I/O.
//!
//! Calls do not depend on this stream. Its failures therefore end the connection only if they show
//! that the session is gone.

#[cfg(test)]
mod tests;

use std::time::Duration;

use rmcp::model::ErrorCode;
use tokio::time::Instant;

use crate::{
    failure::{Cause, Failure},
    lifecycle::Report,
    policy::Policy,
    timing::{doubled, jittered},
};

/// A stream that stays open this long resets the backoff. An HTTP 200 alone does not.
const HEALTHY_AFTER: Duration = Duration::from_secs(10);

/// Whether the server's capabilities say that it sends change notifications.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Notifications {
    Advertised,
    NotAdvertised,
}

/// What to do after a stream has ended, or has failed to open.
#[derive(Debug, PartialEq)]
pub(super) struct Decision {
    /// What to tell the lifecycle.
    pub report: Option<Report>,
    /// `false` if the server has no such stream. That is final.
    pub reopen: bool,
}

/// The backoff of one session's notification stream.
///
/// For each try, call [`opened`](Self::opened) if the server accepts the stream, then
/// [`ended`](Self::ended), and then wait for [`next_delay`](Self::next_delay). The same seed and
/// inputs give the same outputs.
#[derive(Debug, Clone)]
pub(super) struct Reopener {
    first_delay: Duration,
    max_delay: Duration,
    jitter: f64,
    rng: fastrand::Rng,
    notifications: Notifications,
    ever_opened: bool,
    open_since: Option<Instant>,
    /// The tries that have ended, counted from the last healthy stream.
    tries: u32,
    /// Whether the last stream was healthy and ended without an error.
    ended_cleanly: bool,
}

impl Reopener {
    pub fn new(policy: &Policy, seed: u64, notifications: Notifications) -> Self {
        Self {
            first_delay: policy.backoff,
            max_delay: policy.parked_max,
            jitter: policy.jitter,
            rng: fastrand::Rng::with_seed(seed),
            notifications,
            ever_opened: false,
            open_since: None,
            tries: 0,
            ended_cleanly: false,
        }
    }

    /// The server has accepted the stream.
    pub fn opened(&mut self, now: Instant) {
        self.ever_opened = true;
        self.open_since = Some(now);
    }

    /// Whether there was a time without a stream before this try, in which a change could be
    /// missed.
    pub fn follows_gap(&self) -> bool {
        self.tries > 0
    }

    /// The try is over. `Ok` means that it ended without an error: the server completed the
    /// stream, the client replaced it, or the server did not accept it in time.
    pub fn ended(&mut self, now: Instant, result: Result<(), Failure>) -> Decision {
        let healthy = self.open_since.take().is_some_and(|since| now - since >= HEALTHY_AFTER);
        self.tries = if healthy { 1 } else { self.tries.saturating_add(1) };
        self.ended_cleanly = healthy && result.is_ok();
        let Err(failure) = result else { return Decision { report: None, reopen: true } };
        match failure.cause {
            Cause::SessionLost if self.ever_opened => {
                Decision { report: Some(Report::Failed(failure)), reopen: true }
            }
            // A 404 may only mean that there is no such route. A probe can tell.
            Cause::SessionLost => Decision { report: Some(Report::Doubt), reopen: false },
            Cause::Disconnected | Cause::Unauthorized => {
                Decision { report: Some(Report::Doubt), reopen: true }
            }
            _ => Decision { report: None, reopen: !self.is_unsupported(&failure) },
        }
    }

    /// How long to wait before the next try, given the wait that the server has asked for.
    pub fn next_delay(&mut self, requested: Duration) -> Duration {
        let backoff = doubled(self.first_delay, self.tries.saturating_sub(1), self.max_delay);
        let backoff = jittered(backoff, self.jitter, &mut self.rng).max(Duration::from_millis(1));
        if self.ended_cleanly { requested } else { backoff.max(requested) }
    }

    /// Whether the failure shows that the server has no notification stream.
    fn is_unsupported(&self, failure: &Failure) -> bool {
        if self.ever_opened {
            return failure.status == Some(405);
        }
        // A success that is not a stream may be the server's home page. If the server advertises
        // notifications, it is more likely a gateway's page during an outage.
        let is_home_page = matches!(failure.status, Some(200..300))
            && self.notifications == Notifications::NotAdvertised;
        is_home_page
            || matches!(failure.status, Some(400 | 404..=406 | 501))
            || failure.code() == Some(ErrorCode::METHOD_NOT_FOUND)
    }
}
