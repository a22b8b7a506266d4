//! The account of one run's obligations: each ends met, broken, or excused for a named reason.

use std::{collections::BTreeMap, fmt};

use super::facts::{Facts, Provocation};
use crate::model::{
    check::{Check, Level},
    rule::{self, Reason, Rule, Unscripted},
};

/// Why one obligation that was not met is no fault of the client's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Excuse {
    pub reason: Reason,
    /// The history's entry that shows it.
    pub evidence: usize,
}

impl Reason {
    pub(super) fn at(self, evidence: usize) -> Excuse {
        Excuse { reason: self, evidence }
    }
}

/// The first breach of a rule.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Finding {
    pub rule: &'static Rule,
    pub level: Level,
    pub message: String,
    /// The specification's page, such as `2025-11-25/basic/lifecycle`, for a `must` or a `should`.
    pub page: Option<String>,
    /// The history's entries that show it, by index and in order.
    pub evidence: Vec<usize>,
    /// How many more times the same rule was broken.
    pub repeats: usize,
    /// The fault that most likely led to it.
    pub provocation: Option<Provocation>,
}

impl Finding {
    pub fn new(rule: &'static Rule, level: Level, message: String, evidence: Vec<usize>) -> Self {
        Self { rule, level, message, page: None, evidence, repeats: 0, provocation: None }
    }
}

/// How one rule's obligations ended.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tally {
    pub rule: &'static Rule,
    pub met: usize,
    pub broken: usize,
    /// For each reason: how many, and the entry that shows the first.
    pub excused: BTreeMap<Reason, (usize, usize)>,
    /// Whether one was met or broken once the scenario's faults had begun.
    pub was_tested: bool,
}

/// Where one check reports. It names rules without the check's prefix.
pub(super) struct Ledger<'f> {
    facts: &'f Facts<'f>,
    test_begins: usize,
    tallies: Vec<Tally>,
    findings: Vec<Finding>,
}

impl<'f> Ledger<'f> {
    pub fn new(facts: &'f Facts<'f>, check: Check) -> Self {
        let tally =
            |rule| Tally { rule, met: 0, broken: 0, excused: BTreeMap::new(), was_tested: false };
        let tallies = rule::of(check).map(tally).collect();
        Self { facts, test_begins: facts.test_begins(), tallies, findings: Vec::new() }
    }

    fn tally(&mut self, rule: &str) -> &mut Tally {
        let found = self.tallies.iter_mut().find(|tally| tally.rule.name == rule);
        found.unwrap_or_else(|| panic!("`{rule}` is not in its check's file of rules"))
    }

    pub fn knows(&self, rule: &str) -> bool {
        self.tallies.iter().any(|tally| tally.rule.name == rule)
    }

    pub fn has_findings(&self) -> bool {
        !self.findings.is_empty()
    }

    /// An obligation was met, as entry `at` shows.
    pub fn met(&mut self, rule: &str, at: usize) {
        self.met_each(rule, [at]);
    }

    pub fn met_each(&mut self, rule: &str, entries: impl IntoIterator<Item = usize>) {
        let test_begins = self.test_begins;
        let tally = self.tally(rule);
        for at in entries {
            tally.met += 1;
            tally.was_tested |= at >= test_begins;
        }
    }

    /// An obligation was not met. Without an excuse it is broken.
    pub fn unmet(
        &mut self,
        rule: &str,
        excuse: Option<Excuse>,
        message: impl fmt::Display,
        evidence: impl IntoIterator<Item = usize>,
    ) {
        let Some(Excuse { reason, evidence }) = excuse else {
            return self.broken(rule, message, evidence);
        };
        let tally = self.tally(rule);
        assert!(tally.rule.excuses.contains(&reason), "`{rule}` does not list `{reason}`");
        tally.excused.entry(reason).or_insert((0, evidence)).0 += 1;
    }

    pub fn broken(
        &mut self,
        rule: &str,
        message: impl fmt::Display,
        evidence: impl IntoIterator<Item = usize>,
    ) {
        let mut evidence = Vec::from_iter(evidence);
        let is_under_test = evidence.iter().any(|&at| at >= self.test_begins);
        let tally = self.tally(rule);
        tally.broken += 1;
        tally.was_tested |= is_under_test;
        let rule = tally.rule;
        // A scenario's expectations share three rules, and each says something else.
        let first = self.findings.iter_mut().find(|it| std::ptr::eq(it.rule, rule));
        if let Some(first) = first.filter(|_| rule.check != Check::Expect) {
            first.repeats += 1;
            return;
        }
        evidence.sort_unstable();
        evidence.dedup();
        let at = evidence.last().copied().unwrap_or_default();
        let server = self.facts.server_at(at);
        let (level, page) =
            rule.standing(server.plan.transport, self.facts.revision_at(server, at));
        self.findings
            .push(Finding { page, ..Finding::new(rule, level, message.to_string(), evidence) });
    }

    /// The latest finding was broken once more, in the same way.
    pub fn broken_again(&mut self, rule: &str) {
        self.tally(rule).broken += 1;
        self.findings.last_mut().into_iter().for_each(|finding| finding.repeats += 1);
    }

    /// The rules that laid any obligation, and the findings.
    pub fn close(mut self) -> (Vec<Tally>, Vec<Finding>) {
        self.tallies.retain(|it| it.met + it.broken + it.excused.len() > 0);
        if !self.facts.is_scripted() {
            self.tallies.retain(|tally| tally.rule.unscripted.is_some());
            self.findings.retain(|finding| finding.rule.unscripted.is_some());
            let is_doubtful = |it: &&mut Finding| it.rule.unscripted == Some(Unscripted::Warning);
            for finding in self.findings.iter_mut().filter(is_doubtful) {
                finding.level = Level::Warning;
                finding.message += " (a fault of the client's only if nobody asked it to)";
            }
        }
        (self.tallies, self.findings)
    }
}
