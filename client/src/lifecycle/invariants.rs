//! What holds after every step of the machine.

use super::{Lifecycle, Machine, Phase};
use crate::event::State::{
    self, Backoff, Closed, Closing, Connecting, Dormant, Idle, Parked, Serving,
};

/// Every legal change of state. Each connection that is opened leaves through `Closing`.
///
/// `Idle`, `Parked` and `Dormant` lead to `Backoff` only when the rate limit or a `Retry-After`
/// delays an attempt.
pub const TRANSITIONS: &[(State, State)] = &[
    (Idle, Connecting),
    (Idle, Backoff),
    (Idle, Closed),
    (Connecting, Serving),
    (Connecting, Closing),
    (Serving, Closing),
    (Closing, Idle),
    (Closing, Backoff),
    (Closing, Parked),
    (Closing, Dormant),
    (Closing, Closed),
    (Backoff, Idle),
    (Backoff, Connecting),
    (Backoff, Closed),
    (Parked, Connecting),
    (Parked, Backoff),
    (Parked, Closed),
    (Dormant, Connecting),
    (Dormant, Backoff),
    (Dormant, Closed),
];

impl Lifecycle {
    /// Checks the machine's own consistency.
    ///
    /// # Errors
    /// Names the first invariant that does not hold.
    pub fn check_invariants(&self) -> Result<(), &'static str> {
        let state = self.state();
        let at_rest = matches!(state, Idle | Parked | Dormant) || self.is_shut_down();
        let needs_no_timer = match &self.phase {
            Phase::Serving(connection) => {
                connection.is_stdio() && connection.proven && !self.policy.stdio_keepalive
            }
            _ => matches!(state, Idle | Dormant | Closed) || self.is_paused(),
        };
        let invariants = [
            (self.calls.is_consistent(), "each call is queued or in flight, with one deadline"),
            (
                state == Serving || self.calls.in_flight().is_empty(),
                "calls are in flight only while serving",
            ),
            (
                !at_rest || self.calls.is_empty(),
                "no call waits for a connection that is not coming",
            ),
            (
                !(at_rest || state == Serving) || self.starting.is_none(),
                "no start waits for an outcome that is known",
            ),
            (
                !self.published || !(state == Parked || self.is_shut_down()),
                "parked or closed, there are no tools",
            ),
            (
                self.published || !matches!(state, Serving | Dormant),
                "serving or dormant, there are tools",
            ),
            (
                needs_no_timer || self.timers.earliest().is_some(),
                "a state that must end has a timer",
            ),
            (
                !matches!(state, Idle | Dormant | Closed) || self.deadline().is_none(),
                "at rest there is no timer",
            ),
        ];
        invariants.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, name)| Err(name))
    }
}
