//! The checks: pure functions of a history, one a file. See `docs/checks.md`.

mod at_most_once;
mod attempts;
mod bounded;

mod clean_exit;
mod contained;
mod credentials;
mod crossing;
mod expect;
mod paced;
mod protocol;
mod recovers;
mod run;
mod settles;
#[cfg(test)]
mod story;
mod truthful;
mod unscripted;
mod verdict;

use std::fmt;

use self::run::Run;
pub(crate) use self::{
    unscripted::has_seen_enough,
    verdict::{EarlyStop, Judged, Judgement, is_sound, judge},
};
use crate::model::{
    bounds,
    check::{Check, Level, Verdict},
};

type Judge = fn(&Run<'_>, &mut Findings) -> Coverage;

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

/// One broken promise.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Finding {
    pub check: Check,
    /// Which of the check's rules was broken.
    pub rule: String,
    pub level: Level,
    pub message: String,
    /// The specification's page, such as `2025-11-25/basic/lifecycle`, for a `must` or a `should`.
    pub page: Option<String>,
    /// The history's entries that show it, by index and in order.
    pub evidence: Vec<usize>,
    /// How many more times the same rule was broken.
    pub repeats: usize,
}

/// Whether a check had anything to judge.
#[derive(Clone, Debug, PartialEq)]
enum Coverage {
    Judged,
    /// Nothing that it looks at happened.
    Nothing,
    /// It does not apply to this client, for this reason.
    Skipped(String),
}

impl Coverage {
    fn of(saw_something: bool) -> Self {
        if saw_something { Self::Judged } else { Self::Nothing }
    }

    fn without_reconnect() -> Self {
        Self::Skipped("the client does not claim `reconnect`".to_owned())
    }
}

/// Where a check reports. Of each rule it keeps the first breach and counts the rest.
struct Findings {
    check: Check,
    found: Vec<Finding>,
}

impl Findings {
    fn add(
        &mut self,
        rule: &str,
        level: Level,
        message: impl fmt::Display,
        evidence: impl IntoIterator<Item = usize>,
    ) -> &mut Finding {
        let place = self.found.iter().position(|known| known.rule == rule);
        if let Some(place) = place {
            self.found[place].repeats += 1;
        } else {
            let mut evidence: Vec<usize> = evidence.into_iter().collect();
            evidence.sort_unstable();
            evidence.dedup();
            let finding = Finding {
                check: self.check,
                rule: rule.to_owned(),
                level,
                message: message.to_string(),
                page: None,
                evidence,
                repeats: 0,
            };
            self.found.push(finding);
        }
        let place = place.unwrap_or(self.found.len() - 1);
        &mut self.found[place]
    }
}

impl Finding {
    /// Names the specification's page that states the rule.
    fn cite(&mut self, page: impl Into<String>) {
        self.page.get_or_insert_with(|| page.into());
    }
}

/// Runs one check.
fn apply(check: Check, judge: Judge, run: &Run<'_>) -> (Coverage, Vec<Finding>) {
    let mut findings = Findings { check, found: Vec::new() };
    let coverage = judge(run, &mut findings);
    (coverage, findings.found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_is_reported_once_and_its_repeats_are_counted() {
        let mut findings = Findings { check: Check::Protocol, found: Vec::new() };
        for (rule, message) in [("a", "first"), ("b", "other"), ("a", "second")] {
            findings.add(rule, Level::Must, message, []);
        }
        let kept: Vec<_> =
            findings.found.iter().map(|found| (found.message.as_str(), found.repeats)).collect();
        assert_eq!(kept, [("first", 1), ("other", 0)]);
    }
}
