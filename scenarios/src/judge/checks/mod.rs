//! The checks. Each finds the obligations that its rules lay on the client, and how they ended.

mod at_most_once;
mod bounded;
mod clean_exit;
mod contained;
mod credentials;
mod expect;
mod paced;
mod protocol;
mod recovers;
mod settles;
mod truthful;

use super::{
    facts::Facts,
    ledger::{Finding, Ledger, Tally},
};
use crate::model::check::Check;

type Judge = fn(&Facts<'_>, &mut Ledger<'_>);

const CHECKS: [(Check, Judge); 11] = [
    (Check::Settles, settles::judge),
    (Check::Recovers, recovers::judge),
    (Check::Paced, paced::judge),
    (Check::AtMostOnce, at_most_once::judge),
    (Check::Contained, contained::judge),
    (Check::Protocol, protocol::judge),
    (Check::Truthful, truthful::judge),
    (Check::CleanExit, clean_exit::judge),
    (Check::Bounded, bounded::judge),
    (Check::Credentials, credentials::judge),
    (Check::Expect, expect::judge),
];

/// Runs the checks that are `wanted`.
pub(super) fn apply(
    facts: &Facts<'_>,
    wanted: impl Fn(Check) -> bool,
) -> (Vec<Tally>, Vec<Finding>) {
    let (mut tallies, mut findings) = (Vec::new(), Vec::new());
    for (check, judge) in CHECKS.into_iter().filter(|(check, _)| wanted(*check)) {
        let mut ledger = Ledger::new(facts, check);
        judge(facts, &mut ledger);
        let (counted, found) = ledger.close();
        tallies.extend(counted);
        findings.extend(found);
    }
    (tallies, findings)
}
