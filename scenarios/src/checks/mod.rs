//! The checks: pure functions of a history, one a file. See `docs/checks.md`.

mod at_most_once;
mod attempts;
mod bounded;
pub(crate) mod bounds;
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

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::run::Run;
pub use self::verdict::Verdict;
pub(crate) use self::{
    unscripted::has_seen_enough,
    verdict::{Judgement, Referee, is_sound, judge},
};

/// A promise that a client makes.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Check {
    /// Every operation ends by its deadline, and soon after a failure that the client could see.
    Settles,
    /// After the faults end, a call succeeds within a bound, unaided.
    #[default]
    Recovers,
    /// Attempts are bounded and fall off while failure lasts; `retry` and `Retry-After` are obeyed.
    Paced,
    /// No call with side effects runs twice.
    AtMostOnce,
    /// A harmless fault causes no crash, respawn or new session, and spares other calls.
    Contained,
    /// The wire obeys the specification.
    Protocol,
    /// Results are the server's own, and the application sees the server's tools.
    Truthful,
    /// No process, socket or traffic outlives a close or an abandoned attempt.
    CleanExit,
    /// Memory, descriptors, idle CPU and log volume level off.
    Bounded,
    /// One refresh per expiry; good tokens survive; no unattended login prompt.
    Credentials,
    /// The scenario's own expectations hold.
    Expect,
}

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

/// How serious a finding is, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Level {
    /// Worth knowing. It never fails a run.
    Warning,
    /// The specification is silent, but users are harmed.
    Practice,
    /// It breaks a SHOULD of the specification.
    Should,
    /// It breaks a MUST of the specification.
    Must,
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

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
