//! Every other test leans on the invariants, so they must notice a machine that is broken.

use super::*;
use crate::lifecycle::{ledger::Call, timer::Timers};

#[test]
fn the_invariants_notice_a_broken_machine() {
    type Damage = fn(&mut Rig);
    let enqueue: Damage =
        |rig| rig.machine.calls.enqueue(CallId(0), Call::new(rig.now, secs(300), secs(300)));
    let stop_timers: Damage = |rig| rig.machine.timers = Timers::default();
    let forget_start: Damage = |rig| rig.machine.starting = true;
    let mut busy = Rig::new(exact()).serving();
    busy.call();
    for (mut rig, damage, invariant) in [
        (busy, enqueue, "each call is queued or in flight"),
        (Rig::new(exact()), enqueue, "no call waits"),
        (Rig::new(exact()).serving(), forget_start, "no start waits"),
        (Rig::new(exact()).parked(), |rig| rig.machine.published = true, "there are no tools"),
        (Rig::new(exact()).proven(), stop_timers, "has a timer"),
        (Rig::new(exact()).stdio().serving(), stop_timers, "has a timer"),
    ] {
        damage(&mut rig);
        assert!(
            rig.machine.check_invariants().is_err_and(|found| found.contains(invariant)),
            "{invariant}"
        );
    }
}
