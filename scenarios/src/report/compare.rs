//! Reports side by side: a row for each problem, and a column for each client or version.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use mcp_fault_servers::Transport;
use serde::Serialize;

use super::{
    ClientRecord, FindingRecord, Report, RunRecord, Tally,
    problem::{self, Cause, Problem},
    profile::Table,
    record::CaseKey,
    terminal::{self, BAD, FAINT, GOOD, STRONG, status},
};
use crate::{
    model::{
        check::{Level, Verdict},
        fault_kind::FaultKind,
        rule,
    },
    support::text::plural,
};

/// The content of `compare --json`.
#[derive(Serialize)]
pub(crate) struct Comparison<'a> {
    format: u32,
    reports: Vec<Column<'a>>,
    problems: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Column<'a> {
    client: &'a ClientRecord,
    runs: Tally,
    problems: usize,
    /// Why some runs are missing.
    gaps: Vec<String>,
    profile: Table,
}

#[derive(Serialize)]
struct Row<'a> {
    rule_id: &'a str,
    fault_kind: Option<FaultKind>,
    title: String,
    harm: String,
    level: Level,
    /// Only between two reports.
    change: Option<Change>,
    /// One for each report.
    cells: Vec<Cell<'a>>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Change {
    New,
    Fixed,
}

#[derive(Serialize)]
#[serde(tag = "state", rename_all = "kebab-case")]
enum Cell<'a> {
    Fails {
        runs: usize,
        transports: BTreeSet<Transport>,
        problems: Vec<&'a str>,
    },
    /// It breaks the rule, but only as a consequence of another problem.
    Consequence,
    /// It kept the rule in a run in which another report has the problem.
    Passes,
    NotJudged,
}

/// Why `second` cannot be said to have no new problem, although it shows none.
pub(crate) fn doubt(first: &Report, second: &Report) -> Option<&'static str> {
    let (before, now) = (Index::new(first).judged, Index::new(second).judged);
    let is_lost = |run: &RunRecord| {
        run.verdict == Verdict::Inconclusive && before.contains_key(&run.case_key())
    };
    let lacks_shards = second.shards.is_some() && second.shards != first.shards;
    if second.interrupted || second.not_run > 0 || lacks_shards {
        Some("the second report lacks some of its runs")
    } else if now.is_empty() {
        Some("the second report judged no run")
    } else {
        second
            .runs
            .iter()
            .any(is_lost)
            .then_some("a run that the first report judged is now inconclusive")
    }
}

/// What one report says, ready to be looked up.
struct Index<'a> {
    report: &'a Report,
    judged: BTreeMap<CaseKey<'a>, &'a RunRecord>,
    causes: BTreeSet<(Cause<'a>, Transport)>,
    breaches: BTreeMap<CaseKey<'a>, Vec<&'a FindingRecord>>,
}

impl<'a> Index<'a> {
    fn new(report: &'a Report) -> Self {
        let own = report.problems.iter().flat_map(|problem| problem.breaches(&report.runs));
        let causes = own.map(|(run, finding)| (problem::cause(finding), run.transport)).collect();
        let mut breaches = BTreeMap::<_, Vec<_>>::new();
        for run in &report.runs {
            for finding in run.findings.iter().filter(|it| it.level >= report.fail_on) {
                breaches.entry(run.case_key()).or_default().push(finding);
            }
        }
        let judged =
            report.runs.iter().filter(|it| matches!(it.verdict, Verdict::Pass | Verdict::Fail));
        Self { report, judged: judged.map(|run| (run.case_key(), run)).collect(), causes, breaches }
    }

    /// Whether it has this breach of another report: as a problem on the same transport, or in any
    /// way in the same run.
    fn has(&self, (run, finding): (&'a RunRecord, &'a FindingRecord)) -> bool {
        let check = finding.check.to_string();
        let causes = [problem::cause(finding), (&check, None)];
        causes.into_iter().any(|cause| self.causes.contains(&(cause, run.transport)))
            || self.in_same_run((run, finding)).next().is_some()
    }

    /// Its own breaches of that rule. The first reports name only the check.
    fn in_same_run(
        &self,
        (run, finding): (&'a RunRecord, &'a FindingRecord),
    ) -> impl Iterator<Item = &'a FindingRecord> {
        let is_same = |own: &&FindingRecord| {
            own.rule_id == finding.rule_id
                || (own.check == finding.check && !(names_rule(own) && names_rule(finding)))
        };
        self.breaches.get(&run.case_key()).into_iter().flatten().copied().filter(is_same)
    }

    /// Whether it made the same run, and kept that rule in it. To be excused is not to keep it.
    fn keeps(&self, (run, finding): (&RunRecord, &FindingRecord)) -> bool {
        self.judged.get(&run.case_key()).is_some_and(|own| {
            match own.rules.iter().find(|it| it.rule_id == finding.rule_id) {
                Some(tally) => tally.met > 0 && tally.broken == 0,
                None => own.verdict == Verdict::Pass,
            }
        })
    }

    fn problems(&self, cause: Cause<'_>) -> impl Iterator<Item = &'a Problem> + Clone {
        self.report.problems.iter().filter(move |it| (&*it.rule_id, it.fault_kind) == cause)
    }

    fn breaches(
        &self,
        cause: Cause<'_>,
    ) -> impl Iterator<Item = (&'a RunRecord, &'a FindingRecord)> + Clone {
        let runs = &self.report.runs;
        self.problems(cause).flat_map(|problem| problem.breaches(runs))
    }

    fn cell(&self, cause: Cause<'_>, all: &[Self]) -> Cell<'a> {
        let own = self.problems(cause);
        let mut elsewhere = all.iter().flat_map(|other| other.breaches(cause));
        let is_alike = |own: &FindingRecord| problem::cause(own) == cause || own.rule_id != cause.0;
        if own.clone().next().is_some() {
            Cell::Fails {
                runs: own.clone().map(|it| it.runs.len()).sum(),
                transports: own.clone().flat_map(|it| it.transports.clone()).collect(),
                problems: own.map(|it| &*it.id).collect(),
            }
        } else if elsewhere.clone().flat_map(|breach| self.in_same_run(breach)).any(is_alike) {
            Cell::Consequence
        } else if elsewhere.any(|breach| self.keeps(breach)) {
            Cell::Passes
        } else {
            Cell::NotJudged
        }
    }
}

fn names_rule(finding: &FindingRecord) -> bool {
    finding.rule_id.contains('/')
}

impl<'a> Comparison<'a> {
    pub fn of(reports: &[&'a Report]) -> Self {
        let indices: Vec<_> = reports.iter().map(|report| Index::new(report)).collect();
        let of_report = |&report: &&'a Report| report.problems.iter().map(move |it| (it, report));
        let mut all: Vec<_> = reports.iter().flat_map(of_report).collect();
        all.sort_by_key(|(it, _)| (it.harm, Reverse(it.level), &it.id));
        let mut seen = BTreeSet::new();
        all.retain(|(it, _)| seen.insert((&it.rule_id, it.fault_kind)));
        let row = |(worst, report): (&'a Problem, &'a Report)| {
            let cause = (&*worst.rule_id, worst.fault_kind);
            let cells: Vec<_> = indices.iter().map(|it| it.cell(cause, &indices)).collect();
            let change = match (&indices[..], &cells[..]) {
                ([old, new], _) if !new.breaches(cause).all(|it| old.has(it)) => Some(Change::New),
                (_, [_, Cell::Passes]) => Some(Change::Fixed),
                _ => None,
            };
            let check = worst.example(&report.runs).1.check;
            Row {
                rule_id: cause.0,
                fault_kind: cause.1,
                title: problem::title(rule::find(cause.0), check, cause.1),
                harm: worst.harm.to_string(),
                level: worst.level,
                change,
                cells,
            }
        };
        let column = |report: &&'a Report| Column {
            client: &report.client,
            runs: Tally::of(&report.runs),
            problems: report.problems.len(),
            gaps: report.gaps(),
            profile: report.profile.table(),
        };
        let problems = all.into_iter().map(row).collect();
        Self { format: 1, reports: reports.iter().map(column).collect(), problems }
    }

    fn count(&self, change: Change) -> usize {
        self.problems.iter().filter(|row| row.change == Some(change)).count()
    }

    pub fn has_new_problem(&self) -> bool {
        self.count(Change::New) > 0
    }

    /// `names` says where each report came from.
    pub fn text(&self, names: &[String]) -> String {
        let mut lines = Vec::new();
        for ((number, column), name) in (1..).zip(&self.reports).zip(names) {
            let Column { client, runs, problems, gaps, .. } = column;
            let about = format!(
                "{client} {FAINT}({name}){FAINT:#}: {}; {runs}",
                plural(*problems, "problem")
            );
            lines.push(status(STRONG, &format!("Report {number}"), about));
            lines.extend(gaps.iter().map(|gap| status(STRONG, "", gap)));
        }
        let numbers = (1..=self.reports.len()).map(|number| format!("Report {number}"));
        let head = ["Problem", "Level"].map(str::to_owned).into_iter().chain(numbers).collect();
        let rows = self.problems.iter().map(|row| {
            let cells = row.cells.iter().map(Cell::words);
            [row.title.clone(), row.level.to_string()].into_iter().chain(cells).collect()
        });
        let mut table = terminal::aligned(&Table { head, rows: rows.collect() }).into_iter();
        if !self.problems.is_empty() {
            lines.push(String::new());
            lines.extend(table.next().map(|head| status(STRONG, "", head)));
        }
        lines.extend(self.problems.iter().zip(table).map(|(row, line)| match row.change {
            Some(Change::New) => status(BAD, "NEW", line),
            Some(Change::Fixed) => status(GOOD, "FIXED", line),
            None => status(GOOD, "", line),
        }));
        if self.reports.len() == 2 {
            let (new, fixed) = (self.count(Change::New), self.count(Change::Fixed));
            let summary =
                format!("the second report has {}; {fixed} fixed", plural(new, "new problem"));
            lines.push(format!(
                "\n{}",
                status(if new > 0 { BAD } else { GOOD }, "Summary", summary)
            ));
        }
        lines.join("\n")
    }
}

impl Cell<'_> {
    fn words(&self) -> String {
        match self {
            Self::Fails { runs, transports, .. } => {
                let names: Vec<_> = transports.iter().map(|it| it.as_str()).collect();
                format!("{} on {}", plural(*runs, "run"), names.join(", "))
            }
            Self::Consequence => "within another".to_owned(),
            Self::Passes => "no".to_owned(),
            Self::NotJudged => "not judged".to_owned(),
        }
    }
}
