//! The pause that a server asks for with `Retry-After`, as a state machine without I/O.

#[cfg(test)]
mod tests;

use std::time::Duration;

use tokio::time::Instant;

use crate::timing::after;

/// Remembers the pauses that a server has asked for, and says how long to wait.
///
/// The lifecycle has one for the server, which holds back attempts and calls. Each connection has
/// one for the requests that it makes by itself, such as reopening a stream. When the connection
/// fails, [`for_next_attempt`](Self::for_next_attempt) gives the lifecycle what is left.
///
/// Time must not run backwards.
#[derive(Debug, Clone)]
pub(crate) struct RetryAfter {
    /// A longer pause is cut to this.
    max: Duration,
    until: Option<Instant>,
    discover_sent: bool,
    /// The pause that came with the refusal of the first HTTP transport, while the second is tried.
    before_fallback: Option<Duration>,
}

impl RetryAfter {
    pub fn new(max: Duration) -> Self {
        Self { max, until: None, discover_sent: false, before_fallback: None }
    }

    /// Records the pause in a response, if it has one, and returns it cut to the maximum. A short
    /// pause does not end a longer one.
    pub fn record(&mut self, now: Instant, pause: Option<Duration>) -> Option<Duration> {
        let pause = pause?.min(self.max);
        self.until = self.until.max(Some(after(now, pause)));
        Some(pause)
    }

    /// Forgets everything, because requests now go to another server.
    pub fn clear(&mut self) {
        *self = Self::new(self.max);
    }

    /// The time at which to send a request that is due at `due`.
    pub fn postpone(&self, due: Instant) -> Instant {
        self.until.map_or(due, |until| until.max(due))
    }

    /// What is left of the pause, unless it is over.
    pub fn remaining(&self, now: Instant) -> Option<Duration> {
        let end = self.postpone(now);
        (end > now).then(|| end - now)
    }

    /// Whether a `server/discover` may be sent now as part of the handshake.
    ///
    /// It is the only request that a handshake repeats, and a repeat is not sent during a pause.
    /// The first of each request always goes ahead. Otherwise a server that puts `Retry-After` on
    /// every refusal could never be reached.
    pub fn admit_discover(&mut self, now: Instant) -> bool {
        let is_repeat = std::mem::replace(&mut self.discover_sent, true);
        !is_repeat || self.remaining(now).is_none()
    }

    /// The server has refused one HTTP transport, with this pause, and the other is tried next.
    /// That goes ahead at once. If it fails too, the pause applies to the next attempt.
    pub fn begin_fallback(&mut self, pause: Option<Duration>) {
        *self = Self { before_fallback: pause, ..Self::new(self.max) };
    }

    pub fn fallback_succeeded(&mut self) {
        self.before_fallback = None;
    }

    /// How long the next attempt must wait, now that a failure with this pause has ended the
    /// connection. The request that was told to wait need not be the one that failed last.
    pub fn for_next_attempt(&self, now: Instant, pause: Option<Duration>) -> Option<Duration> {
        pause.max(self.before_fallback).max(self.remaining(now))
    }
}
