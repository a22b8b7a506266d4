//! The outcome of a set of runs, and the writers that show it.

pub(crate) mod baseline;
mod excerpt;
pub(crate) mod files;
#[cfg(feature = "cli")]
pub(crate) mod github;
mod html;
mod junit;
pub(crate) mod terminal;
#[cfg(all(test, feature = "cli"))]
mod tests;
#[cfg(feature = "cli")]
pub(crate) mod transcript;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use mcp_fault_servers::{Revision, Transport};
use serde::Serialize;

use crate::{
    judge::{Finding, Judged},
    model::{
        adapter::Profile,
        check::{Check, Level, Verdict},
        history::History,
        scenario::{Case, is_default},
    },
    support::text::printable,
};

const FORMAT: u32 = 1;
const SPECIFICATION: &str = "https://modelcontextprotocol.io/specification";

/// The content of `report.json`.
#[derive(Debug, Serialize)]
pub(crate) struct Report {
    format: u32,
    pub client: ClientRecord,
    /// Whether Ctrl-C left some runs unmade.
    #[serde(skip_serializing_if = "is_default")]
    pub interrupted: bool,
    /// How many runs `--fail-fast` left out.
    #[serde(skip_serializing_if = "is_default")]
    pub not_run: usize,
    pub runs: Vec<RunRecord>,
    /// Entries of the baseline that no longer fail.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stale: Vec<baseline::Known>,
}

#[derive(Debug, Serialize)]
pub(crate) struct ClientRecord {
    pub name: String,
    pub version: String,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct RunRecord {
    pub scenario: String,
    pub variant: Option<String>,
    pub transport: Transport,
    pub revision: Revision,
    pub seed: u64,
    pub verdict: Verdict,
    pub reason: Option<String>,
    pub virtual_ms: u64,
    pub findings: Vec<FindingRecord>,
    /// Whether it failed only in ways that the baseline lists.
    #[serde(skip_serializing_if = "is_default")]
    pub known: bool,
    /// The command that makes this run again.
    pub replay: String,
    /// Its history's file, relative to the report.
    #[serde(skip_serializing_if = "is_default")]
    pub history: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct FindingRecord {
    pub check: Check,
    pub level: Level,
    pub message: String,
    /// The specification's page for a `must` or a `should`.
    #[serde(skip_serializing_if = "is_default")]
    pub rule: Option<String>,
    /// How many more times it happened.
    #[serde(skip_serializing_if = "is_default")]
    pub repeats: usize,
    /// The events that led to it.
    pub events: Vec<EventRecord>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct EventRecord {
    pub virtual_ms: u64,
    pub actor: &'static str,
    pub text: String,
}

/// How many runs came to each verdict. Known failures are counted apart from the others.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Tally {
    pub passed: usize,
    pub failed: usize,
    pub known: usize,
    pub inconclusive: usize,
    pub skipped: usize,
}

/// What runs have in common that differ only in their seed and ended in the same way.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey {
    verdict: Verdict,
    known: bool,
    case: (String, Option<String>, Transport, Revision),
    checks: BTreeSet<Check>,
}

impl Report {
    pub fn new(client: &Profile, runs: Vec<RunRecord>) -> Self {
        let client = ClientRecord { name: client.name.clone(), version: client.version.clone() };
        Self { format: FORMAT, client, interrupted: false, not_run: 0, runs, stale: Vec::new() }
    }

    /// What the runs come to as a whole. Nothing is shown by a set in which nothing passed.
    pub fn verdict(&self) -> Verdict {
        match Tally::of(&self.runs) {
            Tally { failed: 1.., .. } => Verdict::Fail,
            Tally { inconclusive: 1.., .. } | Tally { passed: 0, known: 0, .. } => {
                Verdict::Inconclusive
            }
            _ if self.interrupted => Verdict::Inconclusive,
            _ => Verdict::Pass,
        }
    }

    /// The runs that differ only in their seed and ended in the same way, by seed. Failures come
    /// first.
    fn groups(&self) -> BTreeMap<GroupKey, Vec<&RunRecord>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        self.runs.iter().for_each(|run| groups.entry(run.group_key()).or_default().push(run));
        groups.values_mut().for_each(|runs| runs.sort_by_key(|run| run.seed));
        groups
    }
}

impl fmt::Display for ClientRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(format!("{} {}", self.name, self.version).trim_end()))
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} passed, {} failed", self.passed, self.failed)?;
        let rest = [
            (self.known, "known to fail"),
            (self.inconclusive, "inconclusive"),
            (self.skipped, "skipped"),
        ];
        rest.iter()
            .filter(|(count, _)| *count > 0)
            .try_for_each(|(count, what)| write!(f, ", {count} {what}"))
    }
}

impl Tally {
    pub fn of(runs: &[RunRecord]) -> Self {
        let mut tally = Self::default();
        for run in runs {
            *match run.verdict {
                Verdict::Pass => &mut tally.passed,
                Verdict::Fail if run.known => &mut tally.known,
                Verdict::Fail => &mut tally.failed,
                Verdict::Inconclusive => &mut tally.inconclusive,
                Verdict::Skip => &mut tally.skipped,
            } += 1;
        }
        tally
    }
}

impl RunRecord {
    pub fn new(case: &Case, judged: &Judged, replay: String) -> Self {
        let Judged { judgement, history } = judged;
        let findings = history.iter().flat_map(|history| {
            judgement.findings.iter().map(|finding| FindingRecord::new(finding, history))
        });
        Self {
            scenario: case.name.clone(),
            variant: case.variant.clone(),
            transport: case.transport,
            revision: case.revision,
            seed: case.seed,
            verdict: judgement.verdict,
            reason: judgement.reason.clone(),
            virtual_ms: history
                .as_ref()
                .and_then(|history| history.entries.last())
                .map_or(0, |entry| entry.ms),
            findings: findings.collect(),
            known: false,
            replay,
            history: None,
        }
    }

    /// Whether somebody should look into it.
    fn needs_attention(&self) -> bool {
        matches!(self.verdict, Verdict::Fail | Verdict::Inconclusive) && !self.known
    }

    fn group_key(&self) -> GroupKey {
        GroupKey {
            verdict: self.verdict,
            known: self.known,
            case: (self.scenario.clone(), self.variant.clone(), self.transport, self.revision),
            checks: self.findings.iter().map(|finding| finding.check).collect(),
        }
    }

    /// The reason for its verdict, or else its most serious finding, safe to print.
    fn headline(&self) -> String {
        let finding = || {
            self.findings.first().map(|finding| format!("{}: {}", finding.check, finding.message))
        };
        printable(&self.reason.clone().or_else(finding).unwrap_or_default())
    }

    /// `rapid-drop-parking/busy [http 2025-11-25 seed 1]`, safe to print.
    pub fn title(&self) -> String {
        let variant =
            self.variant.as_ref().map(|variant| format!("/{variant}")).unwrap_or_default();
        printable(&format!(
            "{}{variant} [{} {} seed {}]",
            self.scenario, self.transport, self.revision, self.seed
        ))
    }
}

impl FindingRecord {
    fn new(finding: &Finding, history: &History) -> Self {
        let event = |&index: &usize| {
            let entry = history.entries.get(index)?;
            Some(EventRecord {
                virtual_ms: entry.ms,
                actor: entry.actor(),
                text: entry.describe(&history.case),
            })
        };
        Self {
            check: finding.check,
            level: finding.level,
            message: finding.message.clone(),
            rule: finding.page.as_ref().map(|page| format!("{SPECIFICATION}/{page}")),
            repeats: finding.repeats,
            events: finding.evidence.iter().filter_map(event).collect(),
        }
    }
}
