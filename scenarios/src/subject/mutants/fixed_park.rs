//! The yardstick of the recovery benchmark. It is slow rather than wrong, so it is in no family and
//! no scenario kills it.

use mcp_resilient_client::{
    State,
    seams::{Cause, Input, Machine},
};

use super::{Mutant, bent::loss};

pub(crate) static FIXED_PARK: Mutant = Mutant {
    name: "fixed-park",
    bug: "Once its retries are spent it waits 300 s between attempts, and no call brings one forward.",
    apply: |parts| {
        parts.on_input(|bent, mut input| {
            if let (Input::Call { call, .. }, true) = (&input, bent.is(State::Parked)) {
                return bent.turn_away(*call, "the server is parked");
            }
            let is_spent = bent.machine.status().failures >= bent.machine.policy().retries;
            if let Some(failure) = loss(&mut input).filter(|_| is_spent) {
                // A permanent error parks for the longest wait at once.
                failure.cause = Cause::Permanent;
            }
            Some(input)
        });
    },
};
