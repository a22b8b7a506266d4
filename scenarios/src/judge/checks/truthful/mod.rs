//! `truthful`: results are the server's own, intact; the tools that the application sees match the
//! server's.

mod causes;
mod results;
mod tools;

use crate::judge::{facts::Facts, ledger::Ledger};

pub(super) fn judge(facts: &Facts<'_>, ledger: &mut Ledger<'_>) {
    results::judge(facts, ledger);
    causes::judge(facts, ledger);
    for &target in facts.case.clients() {
        tools::judge(facts, target, ledger);
    }
}
