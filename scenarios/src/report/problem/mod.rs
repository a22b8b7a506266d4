//! Sorts failing runs into problems, each of which one change to the client is likely to mend.
//!
//! A problem is a broken rule. Where unrelated bugs can break a rule, each kind of fault makes a
//! problem of its own; and so does each transport that fails apart from the others. A finding that
//! only follows from another in its run joins that one's problem, and [`join`] does the same
//! across runs.

mod join;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use mcp_fault_servers::{Revision, Transport};
use serde::{Serialize, Serializer};

use super::{FindingRecord, RunRecord, record::CaseKey};
use crate::{
    model::{
        check::{Check, Level, Verdict},
        fault_kind::FaultKind,
        rule::{self, Harm, Rule},
    },
    support::text::clip,
};

const MAX_ID_CHARS: usize = 80;

#[derive(Clone, Debug, Serialize)]
pub(super) struct Problem {
    /// The rule, with the kind of fault and the transports where they tell it from another.
    pub id: String,
    pub rule_id: String,
    pub title: String,
    #[serde(serialize_with = "in_words")]
    pub harm: Harm,
    /// The most serious level among its runs.
    pub level: Level,
    pub fault_kind: Option<FaultKind>,
    pub transports: BTreeSet<Transport>,
    pub expected: String,
    pub mend: String,
    /// Other rules that its runs break as a consequence.
    pub also: BTreeSet<String>,
    /// Whether the baseline lists all its runs.
    pub known: bool,
    /// The ids of its runs. The first is the smallest example.
    pub runs: Vec<String>,
    /// Its bug report's file, relative to the report.
    pub report: String,
    /// For each of `runs`: its place in the report, and the finding's place in it.
    #[serde(skip)]
    pub places: Vec<(usize, usize)>,
}

fn in_words<S: Serializer>(harm: &Harm, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(harm)
}

/// A rule, and the kind of fault if that tells its problems apart.
pub(super) type Cause<'a> = (&'a str, Option<FaultKind>);

/// A finding that follows from no other in its run.
#[derive(Clone)]
struct Breach<'a> {
    run: &'a RunRecord,
    finding: &'a FindingRecord,
    place: (usize, usize),
    consequences: Vec<&'a FindingRecord>,
}

impl Problem {
    /// Its runs, each with its finding.
    pub fn breaches<'a>(
        &self,
        runs: &'a [RunRecord],
    ) -> impl Iterator<Item = (&'a RunRecord, &'a FindingRecord)> + Clone {
        self.places.iter().map(move |&(run, finding)| (&runs[run], &runs[run].findings[finding]))
    }

    pub fn example<'a>(&self, runs: &'a [RunRecord]) -> (&'a RunRecord, &'a FindingRecord) {
        self.breaches(runs).next().expect("a problem has a run")
    }

    /// The scenarios of its runs, each once, the example's first.
    pub fn scenarios<'a>(&self, runs: &'a [RunRecord]) -> Vec<&'a str> {
        let mut seen = BTreeSet::new();
        let names = self.breaches(runs).map(|(run, _)| run.scenario.as_str());
        names.filter(|name| seen.insert(*name)).collect()
    }

    /// `stdio, http`.
    pub fn transport_names(&self) -> String {
        names(&self.transports).join(", ")
    }
}

fn names(transports: &BTreeSet<Transport>) -> Vec<&'static str> {
    transports.iter().map(|it| it.as_str()).collect()
}

/// The problems of these runs, the most harmful first. Each failing run is in at least one.
pub(super) fn find(runs: &[RunRecord], fail_on: Level) -> Vec<Problem> {
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for (place, run) in runs.iter().enumerate().filter(|(_, run)| run.verdict == Verdict::Fail) {
        for breach in breaches(run, place, fail_on) {
            by_cause.entry(cause(breach.finding)).or_default().push(breach);
        }
    }
    let judged = runs.iter().filter(|run| run.is_telling() && run.verdict != Verdict::Skip);
    let judged: BTreeSet<_> = judged.map(RunRecord::case_key).collect();
    let mut problems = Vec::new();
    for (cause, breaches) in by_cause {
        let families = transport_families(&breaches, &judged);
        for family in &families {
            let own = breaches.iter().filter(|it| family.contains(&it.run.transport));
            problems.push(problem(cause, own.cloned().collect(), families.len() > 1));
        }
    }
    let order = |it: &Problem| (it.harm, Reverse((it.level, it.runs.len())));
    problems.sort_by_key(order);
    join::join(&mut problems, runs);
    problems.sort_by_key(order);
    problems
}

pub(super) fn cause(finding: &FindingRecord) -> Cause<'_> {
    let is_by_fault = rule::find(&finding.rule_id).is_some_and(|it| it.title_by_fault.is_some());
    let kind = finding.fault_kind().filter(|_| is_by_fault).map(|kind| match kind {
        // Each operation has a deadline of its own, so where the server went silent tells hangs
        // apart. A crash or a lost session comes from what the client does once it has waited.
        FaultKind::SilentHandshake | FaultKind::SilentListing
            if finding.check == Check::Contained =>
        {
            FaultKind::Silence
        }
        kind => kind,
    });
    (&finding.rule_id, kind)
}

fn breaches(run: &RunRecord, place: usize, fail_on: Level) -> Vec<Breach<'_>> {
    let mut findings: Vec<_> =
        run.findings.iter().enumerate().filter(|(_, it)| it.level >= fail_on).collect();
    // Whatever can follow from a finding comes after it.
    let rules: Vec<_> = findings.iter().filter_map(|(_, it)| rule::find(&it.rule_id)).collect();
    let leads = |cause: &Rule, effect: &Rule| effect.follows.as_ref() == Some(&cause.id);
    let stage = |rule: &Rule| match rule.symptom {
        _ if rules.iter().any(|other| leads(other, rule)) => 2,
        false => 0,
        true if rules.iter().any(|other| leads(rule, other)) => 1,
        true => 3,
    };
    findings.sort_by_key(|(_, it)| {
        let order = rule::find(&it.rule_id).map(|rule| (stage(rule), rule.harm, rule.check));
        (it.check == Check::Expect, order)
    });
    let mut breaches: Vec<Breach<'_>> = Vec::new();
    for (index, finding) in findings {
        let leads_to_it = |breach: &&mut Breach<'_>| {
            let mut earlier = breach.consequences.iter().chain([&breach.finding]);
            earlier.any(|earlier| follows(finding, earlier))
        };
        match breaches.iter_mut().find(leads_to_it) {
            Some(breach) => breach.consequences.push(finding),
            None => {
                breaches.push(Breach { run, finding, place: (place, index), consequences: vec![] })
            }
        }
    }
    breaches
}

fn follows(finding: &FindingRecord, earlier: &FindingRecord) -> bool {
    // A scenario's expectations restate the rules for that one case.
    if finding.check == Check::Expect || finding.rule_id == earlier.rule_id {
        return true;
    }
    let rules = rule::find(&finding.rule_id).zip(rule::find(&earlier.rule_id));
    rules.is_some_and(|(rule, other)| {
        let disables = matches!(other.harm, Harm::Hang | Harm::Dead);
        rule.follows.as_ref() == Some(&other.id)
            || (rule.symptom && disables && finding.fault_kind() == earlier.fault_kind())
    })
}

/// Divides the transports on which a rule is broken. Two are kept apart if no run breaks it on
/// both, and each breaks it in a run in which the other does not.
fn transport_families(
    breaches: &[Breach<'_>],
    judged: &BTreeSet<CaseKey<'_>>,
) -> Vec<BTreeSet<Transport>> {
    let mut broken = BTreeMap::<_, BTreeSet<(&str, Option<&str>, Revision)>>::new();
    for breach in breaches {
        let (scenario, variant, transport, revision) = breach.run.case_key();
        broken.entry(transport).or_default().insert((scenario, variant, revision));
    }
    let is_tried_on = |here: &Transport, there: &Transport| {
        broken[here].iter().any(|it| judged.contains(&(it.0, it.1, *there, it.2)))
    };
    let are_apart = |a: &Transport, b: &Transport| {
        broken[a].is_disjoint(&broken[b]) && is_tried_on(a, b) && is_tried_on(b, a)
    };
    let mut families: Vec<BTreeSet<Transport>> = Vec::new();
    for transport in broken.keys() {
        let joined = families.extract_if(.., |it| it.iter().any(|it| !are_apart(it, transport)));
        let family = joined.flatten().chain([*transport]).collect();
        families.push(family);
    }
    families
}

fn problem((rule_id, kind): Cause<'_>, mut breaches: Vec<Breach<'_>>, is_split: bool) -> Problem {
    // The smallest example is the one that has the fewest events up to its finding.
    breaches.sort_by_key(|Breach { run, finding, .. }| {
        let size = finding.events.last().map(|it| (it.entry, it.virtual_ms));
        (run.known, Reverse(finding.level), size, run.seed)
    });
    let example = breaches[0].finding;
    let rule = rule::find(rule_id);
    let of_check = rule::of(example.check).next().expect("each check has a rule");
    let transports = breaches.iter().map(|it| it.run.transport).collect();
    // It names a file, and a report that was read can have any rule.
    let mut id = clip(rule_id, MAX_ID_CHARS).replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let mut title = title(rule, example.check, kind);
    id.extend(kind.map(|kind| format!(".{kind}")));
    if is_split {
        id += &format!(".{}", names(&transports).join("-"));
        title += &format!(", on {}", names(&transports).join(" and "));
    }
    let consequences = breaches.iter().flat_map(|it| &it.consequences);
    Problem {
        report: format!("problems/{id}.md"),
        id,
        rule_id: rule_id.to_owned(),
        title,
        harm: rule.unwrap_or(of_check).harm,
        level: breaches.iter().map(|it| it.finding.level).fold(example.level, Level::max),
        fault_kind: kind,
        transports,
        expected: rule.map_or(&of_check.about_check, |rule| &rule.expected).clone(),
        mend: rule.map(|rule| rule.mend.clone()).unwrap_or_default(),
        also: consequences.map(|it| it.rule_id.clone()).filter(|id| id != rule_id).collect(),
        known: breaches.iter().all(|it| it.run.known),
        runs: breaches.iter().map(|it| it.run.id.clone()).collect(),
        places: breaches.iter().map(|it| it.place).collect(),
    }
}

pub(super) fn title(rule: Option<&Rule>, check: Check, kind: Option<FaultKind>) -> String {
    match (rule, kind) {
        (Some(Rule { title_by_fault: Some(start), .. }), Some(kind)) => {
            format!("{start} {}", kind.phrase())
        }
        (Some(rule), _) => rule.title.clone(),
        (None, _) => format!("The check `{check}` fails"),
    }
}

#[cfg(test)]
mod tests;
