//! The baseline of the recovery benchmark. It is slow rather than wrong, so it is not listed with
//! the mutants and no scenario kills it.

use mcp_resilient_client::{
    State,
    seams::{Cause, Input, Machine},
};

use super::{Mutant, machine::connection_failure};

pub(crate) static FIXED_PARK: Mutant = Mutant {
    name: "fixed-park",
    bug: "Once its retries are spent it waits 300 s between attempts, and no call brings one \
          forward.",
    apply: |parts| {
        parts.on_input(|machine, mut input| {
            if let Input::Call { call, .. } = &input
                && machine.is_in(State::Parked)
            {
                return machine.reject_call(*call, "the server is parked");
            }
            let is_spent = machine.inner.status().failures >= machine.inner.policy().retries;
            if let Some(failure) = connection_failure(&mut input) {
                failure.turned_away = false;
                if is_spent {
                    // A permanent error parks for the longest wait at once.
                    failure.cause = Cause::Permanent;
                }
            }
            Some(input)
        });
    },
};
