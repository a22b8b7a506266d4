//! Failing runs, grouped by how they failed.

use crate::{
    judge::{self, Judged},
    model::{
        check::{Check, Verdict},
        scenario::Scenario,
    },
};

/// How a run went wrong.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Symptom {
    /// The client broke this rule of this check.
    BrokenRule(Check, String),
    /// The run was cut short, or the client never worked at all.
    Inconclusive,
}

impl Symptom {
    /// The most serious one of a run.
    pub fn of(judged: &Judged) -> Option<Self> {
        match (judged.judgement.verdict, &judged.history) {
            (Verdict::Fail, _) => judged
                .judgement
                .findings
                .first()
                .map(|first| Self::BrokenRule(first.rule.check, first.rule.name.clone())),
            (Verdict::Inconclusive, None) => Some(Self::Inconclusive),
            (Verdict::Inconclusive, Some(history)) => {
                (!judge::is_sound(history)).then_some(Self::Inconclusive)
            }
            _ => None,
        }
    }

    /// The message with which the run reports this symptom, or `None` if it does not have it.
    pub fn message(&self, judged: &Judged) -> Option<String> {
        let judgement = &judged.judgement;
        match self {
            Self::BrokenRule(check, rule) if judgement.verdict == Verdict::Fail => judgement
                .findings
                .iter()
                .find(|finding| finding.rule.check == *check && finding.rule.name == *rule)
                .map(|finding| finding.message.clone()),
            Self::Inconclusive if Self::of(judged) == Some(Self::Inconclusive) => {
                judgement.reason.clone()
            }
            _ => None,
        }
    }
}

/// A run that failed or was inconclusive, before shrinking.
pub(super) struct FailingRun {
    /// Its place in the exploration, from 1.
    pub number: u64,
    pub scenario: Scenario,
    pub judged: Judged,
}

/// The runs with one symptom.
#[derive(Default)]
pub(super) struct FailingRuns {
    /// The earliest ones.
    pub kept: Vec<FailingRun>,
    /// How many there were in all.
    pub count: usize,
}

impl FailingRuns {
    const MAX_KEPT: usize = 40;

    pub fn push(&mut self, failing: FailingRun) {
        self.count += 1;
        if self.kept.len() < Self::MAX_KEPT {
            self.kept.push(failing);
        }
    }
}
