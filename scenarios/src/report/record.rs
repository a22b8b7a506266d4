//! One run, as `report.json` holds it. A key that the first reports lacked has a default.

use std::{collections::BTreeSet, time::Duration};

use mcp_fault_servers::{Revision, Transport};
use serde::{Deserialize, Serialize};

use super::SPECIFICATION;
use crate::{
    judge::{self, Finding, Judged},
    model::{
        check::{Check, Level, Verdict},
        fault_kind::FaultKind,
        history::History,
        measured::Measured,
        rule::Reason,
        scenario::{Case, is_default},
    },
    support::text::printable,
};

pub(super) const STAYED_DEAD: &str = "the client stayed dead: no call succeeded after the faults";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RunRecord {
    /// Unique within a report, and the same in every report.
    #[serde(default)]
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
    #[serde(default)]
    pub attempts: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    pub measured: Measured,
    #[serde(default)]
    pub rules: Vec<RuleRecord>,
    pub findings: Vec<FindingRecord>,
    /// Whether it failed only in ways that the baseline lists.
    #[serde(default, skip_serializing_if = "is_default")]
    pub known: bool,
    /// The command that makes this run again.
    pub replay: String,
    /// Its history's file, relative to the report.
    #[serde(default, skip_serializing_if = "is_default")]
    pub history: Option<String>,
    /// The real time that it took. Only `junit.xml` has it, so that one seed gives one report.
    #[serde(skip)]
    pub elapsed: Option<Duration>,
}

/// A run without its seed.
pub(super) type CaseKey<'a> = (&'a str, Option<&'a str>, Transport, Revision);

/// What runs have in common that differ only in their seed and ended in the same way.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GroupKey {
    verdict: Verdict,
    known: bool,
    stayed_dead: bool,
    case: (String, Option<String>, Transport, Revision),
    breaches: BTreeSet<(String, Level, Option<FaultKind>)>,
}

/// How the obligations of one rule ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RuleRecord {
    pub rule_id: String,
    pub met: usize,
    pub broken: usize,
    pub excused: Vec<ExcuseRecord>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ExcuseRecord {
    pub reason: Reason,
    pub count: usize,
    /// The event that excused the first.
    pub event: Option<EventRecord>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FindingRecord {
    /// In the first reports, which had no rules, the check's name stands in.
    #[serde(default)]
    pub rule_id: String,
    pub check: Check,
    pub level: Level,
    pub message: String,
    /// The specification's page for a `must` or a `should`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rule: Option<String>,
    /// How many more times it happened.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repeats: usize,
    /// The fault that most likely provoked it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<FaultRecord>,
    /// The events that led to it.
    pub events: Vec<EventRecord>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FaultRecord {
    pub kind: FaultKind,
    pub text: String,
    /// Its place among the history's events, from 0.
    pub entry: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct EventRecord {
    pub virtual_ms: u64,
    pub actor: String,
    pub text: String,
    /// Its place among the history's events, from 0.
    #[serde(default)]
    pub entry: Option<usize>,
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
            measured: judgement.measured.clone(),
            rules: rules.collect(),
            findings: findings.collect(),
            known: false,
            replay,
            history: None,
            elapsed: None,
        }
    }

    /// Whether every call failed once the faults were over.
    pub(super) fn stayed_dead(&self) -> bool {
        self.survived == Some(false)
    }

    pub(super) fn group_key(&self) -> GroupKey {
        GroupKey {
            verdict: self.verdict,
            known: self.known,
            stayed_dead: self.stayed_dead(),
            case: (self.scenario.clone(), self.variant.clone(), self.transport, self.revision),
            breaches: self
                .findings
                .iter()
                .map(|it| (it.rule_id.clone(), it.level, it.fault_kind()))
                .collect(),
        }
    }

    pub(super) fn case_key(&self) -> CaseKey<'_> {
        (&self.scenario, self.variant.as_deref(), self.transport, self.revision)
    }

    /// Whether it was made and judged, and so would have shown a breach.
    pub(super) fn is_telling(&self) -> bool {
        self.verdict != Verdict::Inconclusive && self.virtual_ms > 0
    }

    /// For each finding, the history's entries that show it.
    pub(super) fn evidence(&self) -> Vec<Vec<usize>> {
        self.findings.iter().map(FindingRecord::evidence).collect()
    }

    /// The reason for its verdict, or else its most serious finding, safe to print.
    pub(super) fn headline(&self) -> String {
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
            actor: entry.actor().to_owned(),
            text: entry.describe(&history.case),
            entry: Some(index),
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
        Self { rule_id: tally.rule.id.clone(), met: tally.met, broken: tally.broken, excused }
    }
}

impl FindingRecord {
    fn new(finding: &Finding, history: &History) -> Self {
        let event = |&index: &usize| EventRecord::new(index, history);
        Self {
            rule_id: finding.rule.id.clone(),
            check: finding.rule.check,
            level: finding.level,
            message: finding.message.clone(),
            rule: finding.page.as_ref().map(|page| format!("{SPECIFICATION}/{page}")),
            repeats: finding.repeats,
            fault: finding.provocation.and_then(|it| {
                Some(FaultRecord {
                    kind: it.kind,
                    text: history.describe_fault(it.at)?,
                    entry: it.at,
                })
            }),
            events: finding.evidence.iter().filter_map(event).collect(),
        }
    }

    pub(super) fn fault_kind(&self) -> Option<FaultKind> {
        self.fault.as_ref().map(|fault| fault.kind)
    }

    pub(super) fn evidence(&self) -> Vec<usize> {
        self.events.iter().filter_map(|event| event.entry).collect()
    }
}
