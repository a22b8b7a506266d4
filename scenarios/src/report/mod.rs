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
    judge::{self, Finding, Judged},
    model::{
        adapter::Profile,
        check::{Check, Level, Verdict},
        history::History,
        rule::Reason,
        scenario::{Case, is_default},
    },
    support::text::printable,
};

const FORMAT: u32 = 1;
const STAYED_DEAD: &str = "the client stayed dead: no call succeeded after the faults";
pub(crate) const SPECIFICATION: &str = "https://modelcontextprotocol.io/specification";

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
    /// Unique within a report, and the same in every report.
    pub id: String,
    pub scenario: String,
    pub variant: Option<String>,
    pub transport: Transport,
    pub revision: Revision,
    pub seed: u64,
    pub verdict: Verdict,
    pub reason: Option<String>,
    pub virtual_ms: u64,
    /// Whether a call succeeded after the faults without a fresh client, if one was tried.
    pub survived: Option<bool>,
    /// From the first such try until one succeeded.
    pub recovery_ms: Option<u64>,
    /// Attempts to connect.
    pub attempts: usize,
    pub rules: Vec<RuleRecord>,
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

/// How the obligations of one rule ended.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct RuleRecord {
    pub rule_id: &'static str,
    pub met: usize,
    pub broken: usize,
    pub excused: Vec<ExcuseRecord>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct ExcuseRecord {
    pub reason: Reason,
    pub count: usize,
    /// The event that excused the first.
    pub event: Option<EventRecord>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct FindingRecord {
    pub rule_id: &'static str,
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
    /// Whatever their verdict: the runs in which the client stayed dead.
    pub dead: usize,
}

/// What runs have in common that differ only in their seed and ended in the same way.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey {
    verdict: Verdict,
    known: bool,
    stayed_dead: bool,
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
            .try_for_each(|(count, what)| write!(f, ", {count} {what}"))?;
        if self.dead > 0 {
            write!(f, "; the client stayed dead in {}", self.dead)?;
        }
        Ok(())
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
            tally.dead += usize::from(run.stayed_dead());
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
        let rules = history.iter().flat_map(|history| {
            judgement.rules.iter().map(|tally| RuleRecord::new(tally, history))
        });
        Self {
            id: case.file_stem(),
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
            survived: judgement.survived,
            recovery_ms: judgement.recovery.map(|time| time.as_millis() as u64),
            attempts: judgement.attempts,
            rules: rules.collect(),
            findings: findings.collect(),
            known: false,
            replay,
            history: None,
        }
    }

    /// Whether every call failed once the faults were over.
    fn stayed_dead(&self) -> bool {
        self.survived == Some(false)
    }

    /// Whether somebody should look into it.
    fn needs_attention(&self) -> bool {
        matches!(self.verdict, Verdict::Fail | Verdict::Inconclusive) && !self.known
    }

    fn group_key(&self) -> GroupKey {
        GroupKey {
            verdict: self.verdict,
            known: self.known,
            stayed_dead: self.stayed_dead(),
            case: (self.scenario.clone(), self.variant.clone(), self.transport, self.revision),
            checks: self.findings.iter().map(|finding| finding.check).collect(),
        }
    }

    /// The reason for its verdict, or else its most serious finding, safe to print.
    fn headline(&self) -> String {
        let finding = || {
            self.findings.first().map(|finding| format!("{}: {}", finding.rule_id, finding.message))
        };
        let dead = || self.stayed_dead().then(|| STAYED_DEAD.to_owned());
        printable(&self.reason.clone().or_else(finding).or_else(dead).unwrap_or_default())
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

impl EventRecord {
    fn new(index: usize, history: &History) -> Option<Self> {
        let entry = history.entries.get(index)?;
        Some(Self {
            virtual_ms: entry.ms,
            actor: entry.actor(),
            text: entry.describe(&history.case),
        })
    }
}

impl RuleRecord {
    fn new(tally: &judge::Tally, history: &History) -> Self {
        let excuse = |(&reason, &(count, first))| ExcuseRecord {
            reason,
            count,
            event: EventRecord::new(first, history),
        };
        let excused = tally.excused.iter().map(excuse).collect();
        Self { rule_id: &tally.rule.id, met: tally.met, broken: tally.broken, excused }
    }
}

impl FindingRecord {
    fn new(finding: &Finding, history: &History) -> Self {
        let event = |&index: &usize| EventRecord::new(index, history);
        Self {
            rule_id: &finding.rule.id,
            check: finding.rule.check,
            level: finding.level,
            message: finding.message.clone(),
            rule: finding.page.as_ref().map(|page| format!("{SPECIFICATION}/{page}")),
            repeats: finding.repeats,
            events: finding.evidence.iter().filter_map(event).collect(),
        }
    }
}
