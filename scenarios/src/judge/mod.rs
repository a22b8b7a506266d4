//! Judges a history. See `docs/checks.md`.
//!
//! The facts are derived once. Each check then goes through the obligations that its rules lay on
//! the client, and enters each in the ledger as met, broken or excused. The verdict follows from
//! the ledger.

mod checks;
mod early_stop;
mod facts;
mod ledger;
mod measure;
#[cfg(test)]
mod tests;
mod unscripted;
mod verdict;

pub(crate) use self::{
    early_stop::EarlyStop,
    ledger::{Finding, Tally},
    unscripted::has_seen_enough,
    verdict::{Judged, Judgement, is_sound, judge},
};
