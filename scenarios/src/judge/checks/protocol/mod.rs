//! `protocol`: the wire obeys the specification.

mod messages;
mod owed;
mod sessions;
mod streams;

use crate::judge::{facts::Facts, ledger::Ledger};

pub(super) fn judge(facts: &Facts<'_>, ledger: &mut Ledger<'_>) {
    for server in facts.servers() {
        messages::judge(facts, server, ledger);
        sessions::judge(facts, server, ledger);
        owed::judge(facts, server, ledger);
        streams::judge(facts, server, ledger);
    }
}
