//! Every other test relies on the invariants, so they must notice a machine that is broken.

use super::*;
use crate::lifecycle::{call_table::Call, timer::Timers};

#[test]
fn the_invariants_notice_a_broken_machine() {
    type Corruption = fn(&mut Harness);
    let enqueue: Corruption = |harness| {
        harness.machine.calls.enqueue(CallId(0), Call::new(harness.now, secs(300), secs(300)))
    };
    let stop_timers: Corruption = |harness| harness.machine.timers = Timers::default();
    let forget_start: Corruption = |harness| harness.machine.starting = Some(Instant::now());
    let mut busy = Harness::new(without_jitter()).serving();
    busy.call();
    for (mut harness, corrupt, invariant) in [
        (busy, enqueue, "each call is queued or in flight"),
        (Harness::new(without_jitter()), enqueue, "no call waits"),
        (Harness::new(without_jitter()).serving(), forget_start, "no start waits"),
        (
            Harness::new(without_jitter()).parked(),
            |harness| harness.machine.published = true,
            "there are no tools",
        ),
        (Harness::new(without_jitter()).proven(), stop_timers, "has a timer"),
        (Harness::new(without_jitter()).stdio().serving(), stop_timers, "has a timer"),
    ] {
        corrupt(&mut harness);
        assert!(
            harness.machine.check_invariants().is_err_and(|found| found.contains(invariant)),
            "{invariant}"
        );
    }
}
