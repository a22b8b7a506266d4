//! The outcome of a set of runs, and the writers that show it.

pub(crate) mod baseline;
mod bug_report;
#[cfg(feature = "cli")]
pub(crate) mod compare;
mod excerpt;
pub(crate) mod files;
#[cfg(feature = "cli")]
pub(crate) mod github;
mod html;
mod junit;
mod markdown;
#[cfg(feature = "cli")]
pub(crate) mod merge;
mod problem;
mod profile;
mod record;
#[cfg(feature = "cli")]
pub(crate) mod stored;
pub(crate) mod terminal;
#[cfg(all(test, feature = "cli"))]
mod tests;
#[cfg(feature = "cli")]
pub(crate) mod transcript;

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

pub(crate) use self::record::RunRecord;
use self::{
    problem::Problem,
    profile::ClientProfile,
    record::{FindingRecord, GroupKey},
};
use crate::{
    model::{
        adapter::Profile,
        check::{Level, Verdict},
        scenario::is_default,
    },
    support::text::{plural, printable},
};

const FORMAT: u32 = 1;
const INTERRUPTED: &str = "The command was interrupted, so some runs were not made.";
pub(crate) const SPECIFICATION: &str = "https://modelcontextprotocol.io/specification";

/// The content of `report.json`. The problems and the profile follow from the runs, so they are
/// worked out anew when one is read.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Report {
    format: u32,
    pub client: ClientRecord,
    /// The least serious level of finding that failed a run.
    #[serde(default = "lowest_failing_level")]
    pub fail_on: Level,
    /// Whether Ctrl-C left some runs unmade.
    #[serde(default, skip_serializing_if = "is_default")]
    pub interrupted: bool,
    /// How many runs `--fail-fast` left out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub not_run: usize,
    /// The shards that it holds, unless it holds every run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shards: Option<Shards>,
    #[serde(skip_deserializing)]
    problems: Vec<Problem>,
    #[serde(skip_deserializing)]
    profile: ClientProfile,
    pub runs: Vec<RunRecord>,
    /// Entries of the baseline that no longer fail.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stale: Vec<baseline::Known>,
}

fn lowest_failing_level() -> Level {
    Level::Practice
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClientRecord {
    pub name: String,
    pub version: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub package: Option<String>,
    /// A verdict belongs to the mode and the settings that were tested.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub settings: BTreeMap<String, serde_json::Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shards {
    /// Numbered from 1.
    pub held: Vec<u64>,
    pub count: u64,
    /// A hash of what was divided.
    pub of: String,
}

/// How many runs came to each verdict. Known failures are counted apart from the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Tally {
    pub passed: usize,
    pub failed: usize,
    pub known: usize,
    pub inconclusive: usize,
    pub skipped: usize,
    /// Whatever their verdict: the runs in which the client stayed dead.
    #[serde(rename = "stayed_dead")]
    pub dead: usize,
}

impl Report {
    pub fn new(client: &Profile, fail_on: Level, runs: Vec<RunRecord>) -> Self {
        Self::of(client.into(), fail_on, runs)
    }

    fn of(client: ClientRecord, fail_on: Level, runs: Vec<RunRecord>) -> Self {
        Self {
            format: FORMAT,
            client,
            fail_on,
            interrupted: false,
            not_run: 0,
            shards: None,
            problems: problem::find(&runs, fail_on),
            profile: ClientProfile::of(&runs),
            runs,
            stale: Vec::new(),
        }
    }

    /// Why some runs are missing, in sentences.
    fn gaps(&self) -> Vec<String> {
        let stopped = || {
            format!(
                "It stopped at the first failure, and left out {}.",
                plural(self.not_run, "run")
            )
        };
        let shards = self.shards.as_ref().map(|shards| format!("It holds {shards}."));
        let gaps = [
            self.interrupted.then(|| INTERRUPTED.into()),
            (self.not_run > 0).then(stopped),
            shards,
        ];
        gaps.into_iter().flatten().collect()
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

impl From<&Profile> for ClientRecord {
    fn from(client: &Profile) -> Self {
        let Profile { name, version, package, mode, settings, .. } = client.clone();
        Self { name, version, package, mode, settings }
    }
}

impl ClientRecord {
    /// Each setting, as `name = value`.
    fn setting_lines(&self) -> Vec<String> {
        self.settings.iter().map(|(name, value)| printable(&format!("{name} = {value}"))).collect()
    }
}

impl fmt::Display for ClientRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(format!("{} {}", self.name, self.version).trim_end()))?;
        self.mode.iter().try_for_each(|mode| write!(f, " ({})", printable(mode)))
    }
}

impl fmt::Display for Shards {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numbers: Vec<_> = self.held.iter().map(u64::to_string).collect();
        let noun = if numbers.len() == 1 { "shard" } else { "shards" };
        write!(f, "only {noun} {} of {}", numbers.join(", "), self.count)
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
