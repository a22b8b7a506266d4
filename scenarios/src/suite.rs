//! Runs a client written in Rust through the scenarios, in simulation, from its own tests.

use std::{
    fmt,
    path::PathBuf,
    time::{Duration, Instant},
};

use mcp_fault_servers::{Revision, Transport};

use crate::{
    load::corpus,
    model::{
        check::{Check, Level, Verdict},
        scenario::Case,
    },
    report::{Report, baseline::Baseline, files::OutDir, terminal},
    run::{
        pipeline::{Finished, KnownFailures, Pipeline},
        plan::{PlannedRun, Seeds, Selection},
        runner::{Client, Runner},
    },
    subject::custom::{Hosted, Subject},
};

/// A choice of scenarios to run a [`Subject`] through. By default, the whole built-in corpus, each
/// scenario with its own seed.
#[derive(Clone, Debug)]
#[must_use]
pub struct Suite {
    selectors: Vec<PathBuf>,
    selection: Selection,
    fail_on: Level,
    baseline: Option<PathBuf>,
    out: Option<PathBuf>,
}

impl Default for Suite {
    fn default() -> Self {
        Self {
            selectors: Vec::new(),
            selection: Selection::default(),
            fail_on: Level::Practice,
            baseline: None,
            out: None,
        }
    }
}

impl Suite {
    /// The whole built-in corpus.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a built-in scenario, theme or tag, or a file or folder of your own. Only what is added
    /// runs.
    pub fn scenario(mut self, name_or_path: impl Into<PathBuf>) -> Self {
        self.selectors.push(name_or_path.into());
        self
    }

    /// Adds a transport. Only those added are used.
    pub fn transport(mut self, transport: Transport) -> Self {
        self.selection.matrix.transports.push(transport);
        self
    }

    /// Adds a revision for the server to speak. Only those added are used.
    pub fn revision(mut self, revision: Revision) -> Self {
        self.selection.matrix.revisions.push(revision);
        self
    }

    /// Makes each run once for each of these seeds.
    pub fn seeds(mut self, seeds: impl IntoIterator<Item = u64>) -> Self {
        self.selection.seeds = Seeds::Listed(seeds.into_iter().collect());
        self
    }

    /// The least serious level of finding that fails a run. By default [`Level::Practice`]; a
    /// warning never fails.
    pub fn fail_on(self, level: Level) -> Self {
        Self { fail_on: level.max(Level::Practice), ..self }
    }

    /// A file of known failures, which do not fail the suite.
    pub fn baseline(self, path: impl Into<PathBuf>) -> Self {
        Self { baseline: Some(path.into()), ..self }
    }

    /// A folder for the reports and the histories.
    pub fn out(self, folder: impl Into<PathBuf>) -> Self {
        Self { out: Some(folder.into()), ..self }
    }

    /// Makes the runs, on all cores. It blocks, and needs no runtime.
    ///
    /// # Errors
    /// If a file cannot be read or written, or nothing is selected. A failing client is not an
    /// error.
    pub fn run<S: Subject>(&self) -> Result<Results, Error> {
        self.run_client(Client::simulated(Hosted::<S>::new())).map_err(Error)
    }

    /// Not generic, so that a user's crate does not compile it again for each subject.
    fn run_client(&self, client: Client) -> Result<Results, String> {
        let started = Instant::now();
        let files = corpus::select(&self.selectors).map_err(|error| error.to_string())?;
        let baseline = self.baseline.as_deref().map(Baseline::read).transpose()?;
        let plan = self.selection.plan(&files)?;
        let out = self.out.as_deref().map(OutDir::create).transpose()?;
        let runner = Runner { fail_on: self.fail_on, ..Runner::new(client) };
        let pipeline = Pipeline {
            known: baseline.as_ref().map_or(KnownFailures::None, KnownFailures::ListedIn),
            out: out.as_ref(),
            ..Pipeline::new(&runner, &replay)
        };
        let Finished { report, write_error } = pipeline.execute(&plan, &());
        if let Some(out) = &out {
            out.save_report(&report)?;
        }
        write_error.map_or(Ok(Results { report, elapsed: started.elapsed() }), Err)
    }
}

fn replay(PlannedRun { file, case }: &PlannedRun<'_>) -> String {
    let (selector, Case { transport, revision, seed, .. }) = (file.selector(), case);
    format!(
        "Suite::new().scenario({selector:?}).transport(Transport::{transport:?})\
         .revision(Revision::{revision:?}).seeds([{seed}])"
    )
}

/// What a [`Suite`] found. It displays as `mcp-chaos run` prints it.
#[derive(Debug)]
#[must_use]
pub struct Results {
    report: Report,
    elapsed: Duration,
}

impl Results {
    /// `Fail` if any run failed; else `Inconclusive` if any was, or none passed; else `Pass`.
    pub fn verdict(&self) -> Verdict {
        self.report.verdict()
    }

    /// The scenario and the check of each finding above a warning, in the runs that failed.
    pub fn failures(&self) -> impl Iterator<Item = (&str, Check)> {
        self.report.runs.iter().filter(|run| run.verdict == Verdict::Fail && !run.known).flat_map(
            |run| {
                let findings = run.findings.iter().filter(|finding| finding.level > Level::Warning);
                findings.map(|finding| (run.scenario.as_str(), finding.check))
            },
        )
    }

    /// # Panics
    /// Unless the verdict is `Pass`, with the failures and the events that led to them.
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.verdict() == Verdict::Pass, "\n{self}");
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = &self.report.runs;
        let width = runs.iter().map(|run| run.scenario.chars().count()).max().unwrap_or(0);
        let lines = runs
            .chunk_by(|a, b| a.scenario == b.scenario)
            .map(|runs| terminal::scenario_line(runs, width));
        let parts: Vec<_> =
            lines.chain([terminal::conclusion(&self.report, Some(self.elapsed))]).collect();
        anstream::adapter::strip_str(&parts.join("\n")).fmt(f)
    }
}

/// Why a [`Suite`] could not be run. The message names the file, the place and the cause.
#[derive(Clone, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub(crate) fn new(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}

impl fmt::Debug for Error {
    /// As `Display`, so that `unwrap` shows a scenario's offending line as it should look.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
