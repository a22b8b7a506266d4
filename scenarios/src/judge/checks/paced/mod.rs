//! `paced`: attempts are bounded and fall off while failure lasts; `retry` and `Retry-After` are
//! obeyed.

mod pauses;
mod storms;

use crate::judge::{facts::Facts, ledger::Ledger};

pub(super) fn judge(facts: &Facts<'_>, ledger: &mut Ledger<'_>) {
    for server in facts.servers() {
        storms::judge(facts, server, ledger);
        pauses::judge(facts, server, ledger);
    }
}
