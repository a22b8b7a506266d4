//! `contained`: a harmless fault causes no crash, respawn or new session, and spares other calls.

mod calls;
mod sessions;
mod waiters;

use crate::{
    judge::{
        facts::{Facts, within_by},
        ledger::Ledger,
    },
    model::history::Stage,
};

pub(super) fn judge(facts: &Facts<'_>, ledger: &mut Ledger<'_>) {
    for &(at, error) in &facts.crashes {
        let evidence = [at].into_iter().chain(facts.cause_of(at));
        ledger.broken("crash", format_args!("the client crashed: {error}"), evidence);
    }
    ledger.met_each("crash", facts.stage(Stage::End));
    facts.servers().iter().for_each(|server| sessions::are_found(server, ledger));
    facts.case.clients().iter().for_each(|&target| waiters::are_spared(facts, target, ledger));
    for &target in facts.case.clients().iter().filter(|&&target| facts.case.is_harmless(target)) {
        let server = facts.server(target);
        sessions::are_kept(facts, server, ledger);
        let ops = within_by(&facts.ops, facts.begins()..usize::MAX, |op| op.asked).iter();
        let ops = ops.filter(|op| op.target == target);
        ops.clone().for_each(|op| calls::succeeds(facts, server, op, ledger));
        calls::overlap(facts, server, ops, ledger);
    }
}
