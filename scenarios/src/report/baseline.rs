//! Known failures, so that CI fails only on new ones.

use std::{collections::BTreeSet, fmt, fs::File, io::Read, path::Path};

use mcp_fault_servers::{Revision, Transport};
use serde::{Deserialize, Serialize};

use super::{RunRecord, files::write_json};
use crate::{
    model::{
        check::{Check, Level, Verdict},
        scenario::Trouble,
    },
    support::text,
};

const FORMAT: u64 = 1;
const MAX_FILE_BYTES: usize = 16 << 20;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Baseline {
    format: u64,
    known: BTreeSet<Known>,
}

/// One check that fails in one run, whatever the seed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Known {
    scenario: String,
    variant: Option<String>,
    transport: Transport,
    revision: Revision,
    check: Check,
}

impl Known {
    fn is_about(&self, run: &RunRecord) -> bool {
        (&*self.scenario, self.variant.as_deref(), self.transport, self.revision) == run.case_key()
    }
}

impl fmt::Display for Known {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let variant =
            self.variant.as_ref().map(|variant| format!("/{variant}")).unwrap_or_default();
        write!(
            f,
            "{}{variant} [{} {}] {}",
            self.scenario, self.transport, self.revision, self.check
        )
    }
}

/// The findings of `run` that are at `level` or above.
fn failures(run: &RunRecord, level: Level) -> impl Iterator<Item = Known> {
    run.findings.iter().filter(move |finding| finding.level >= level).map(|finding| Known {
        scenario: run.scenario.clone(),
        variant: run.variant.clone(),
        transport: run.transport,
        revision: run.revision,
        check: finding.check,
    })
}

impl Baseline {
    pub fn of(runs: &[RunRecord], fail_on: Level) -> Self {
        Self::listing(runs.iter().flat_map(|run| failures(run, fail_on)))
    }

    pub(super) fn listing(known: impl IntoIterator<Item = Known>) -> Self {
        Self { format: FORMAT, known: known.into_iter().collect() }
    }

    /// The error names the file, the place and the cause.
    pub fn read(path: &Path) -> Result<Self, String> {
        let mut bytes = Vec::new();
        let read = File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
        (read.map_err(|error| error.to_string()))
            .and_then(|_| Self::parse(&text::decode(&bytes, MAX_FILE_BYTES)?))
            .map_err(|cause| format!("the baseline {}: {cause}", path.display()))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let value: serde_json::Value =
            serde_json::from_str(text).map_err(|error| error.to_string())?;
        if value["format"] != FORMAT {
            return Err(format!(
                "its `format` is {}, and this mcp-chaos reads format {FORMAT}",
                value["format"]
            ));
        }
        serde_json::from_str(text).map_err(|error| error.to_string())
    }

    pub fn write(&self, path: &Path) -> Result<(), String> {
        write_json(path, self)
    }

    pub fn len(&self) -> usize {
        self.known.len()
    }

    /// A line for each scenario: `slow: paced, settles on stdio, http`.
    pub fn outline(&self) -> Vec<String> {
        fn listed<T: Ord + ToString>(items: impl Iterator<Item = T>) -> String {
            Vec::from_iter(BTreeSet::from_iter(items).iter().map(T::to_string)).join(", ")
        }
        let line = |own: &[&Known]| {
            let checks = listed(own.iter().map(|it| it.check));
            format!(
                "{}: {checks} on {}",
                own[0].scenario,
                listed(own.iter().map(|it| it.transport))
            )
        };
        Vec::from_iter(&self.known).chunk_by(|a, b| a.scenario == b.scenario).map(line).collect()
    }

    /// Whether `run` failed, and only in ways that are listed.
    pub fn excuses(&self, run: &RunRecord, fail_on: Level) -> bool {
        run.verdict == Verdict::Fail && failures(run, fail_on).all(|failure| self.covers(failure))
    }

    /// What fails on a fresh client is not new when it fails after trouble too.
    fn covers(&self, failure: Known) -> bool {
        let plain = failure.variant.as_deref().and_then(Trouble::plain_variant);
        let plain = plain.map(|it| Known { variant: it.map(str::to_owned), ..failure.clone() });
        plain.into_iter().chain([failure]).any(|it| self.known.contains(&it))
    }

    /// The entries whose run was made and judged, and no longer fails in that way.
    pub fn stale(&self, runs: &[RunRecord]) -> Vec<Known> {
        let found = Self::of(runs, Level::Practice).known;
        let was_judged =
            |known: &&Known| runs.iter().any(|run| known.is_about(run) && run.is_telling());
        self.known.difference(&found).filter(was_judged).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        judge::{Judged, Judgement},
        model::scenario::Case,
    };

    #[test]
    fn an_entry_covers_its_own_variant_after_trouble_and_no_other() {
        let failure = |variant: Option<&str>| Known {
            scenario: "slow".into(),
            variant: variant.map(str::to_owned),
            transport: Transport::Stdio,
            revision: Revision::V2025_11_25,
            check: Check::Paced,
        };
        for (listed, found, is_covered) in [
            (None, Some("after-junk"), true),
            (Some("busy"), Some("busy-after-junk"), true),
            (None, Some("busy-after-junk"), false),
            (Some("retry"), Some("retry-after-0"), false),
            (Some("after-junk"), None, false),
        ] {
            let baseline = Baseline { format: FORMAT, known: [failure(listed)].into() };
            assert_eq!(baseline.covers(failure(found)), is_covered, "{listed:?} {found:?}");
        }
    }

    #[test]
    fn an_entry_is_stale_only_if_its_run_was_made() {
        let (name, transport, revision) =
            ("slow".to_owned(), Transport::Stdio, Revision::V2025_11_25);
        let known = Known {
            scenario: name.clone(),
            variant: None,
            transport,
            revision,
            check: Check::Paced,
        };
        let baseline = Baseline { format: FORMAT, known: [known.clone()].into() };
        let case = Case {
            name,
            variant: None,
            transport,
            revision,
            seed: 1,
            scenario: Default::default(),
        };
        let judged =
            Judged { judgement: Judgement::without_run(Verdict::Skip, "too long"), history: None };
        let mut runs = [RunRecord::new(&case, &judged, String::new())];
        assert_eq!(baseline.stale(&runs), []);
        runs[0].virtual_ms = 1;
        assert_eq!(baseline.stale(&runs), [known]);
    }
}
