//! Runs a client written in Rust through the scenarios, in simulation, from its own tests.

use std::{
    fmt,
    path::PathBuf,
    time::{Duration, Instant},
};

use mcp_fault_servers::{Revision, Transport};

use crate::{
    Subject,
    load::corpus,
    model::{
        check::{Check, Level, Verdict},
        scenario::{Case, Matrix},
    },
    report::{Report, RunRecord, baseline::Baseline, files::OutDir, terminal},
    run::runner::{Client, Runner, all_cores, in_parallel},
    subject::custom::Hosted,
};

/// A choice of scenarios to run a [`Subject`] through. By default, the whole built-in corpus with
/// one seed.
#[derive(Clone, Debug)]
#[must_use]
pub struct Suite {
    selectors: Vec<PathBuf>,
    matrix: Matrix,
    seeds: Vec<u64>,
    fail_on: Level,
    baseline: Option<PathBuf>,
    out: Option<PathBuf>,
}

impl Default for Suite {
    fn default() -> Self {
        Self {
            selectors: Vec::new(),
            matrix: Matrix::default(),
            seeds: vec![1],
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
        self.matrix.transports.push(transport);
        self
    }

    /// Adds a revision for the server to speak. Only those added are used.
    pub fn revision(mut self, revision: Revision) -> Self {
        self.matrix.revisions.push(revision);
        self
    }

    /// Makes each run once for each of these seeds.
    pub fn seeds(self, seeds: impl IntoIterator<Item = u64>) -> Self {
        Self { seeds: seeds.into_iter().collect(), ..self }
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
        let started = Instant::now();
        let files = corpus::select(&self.selectors).map_err(|error| Error(error.to_string()))?;
        let baseline = self.baseline.as_deref().map(Baseline::read).transpose().map_err(Error)?;
        let out = self.out.as_deref().map(OutDir::create).transpose().map_err(Error)?;
        let cases = files.iter().flat_map(|file| self.matrix.cases(&file.name, &file.scenario, 0));
        let cases: Vec<_> = cases
            .flat_map(|case| self.seeds.iter().map(move |&seed| Case { seed, ..case.clone() }))
            .collect();
        if cases.is_empty() {
            return Err(Error("no run is selected".to_owned()));
        }

        let runner = Runner {
            client: Client::simulated(Hosted::<S>::new()),
            idle_time: crate::world::sim::IdleTime::Skip,
            fail_on: self.fail_on,
        };
        let work = |case: &Case| {
            let judged = runner.run(case);
            let mut run = RunRecord::new(case, &judged, replay(case));
            run.known =
                baseline.as_ref().is_some_and(|baseline| baseline.excuses(&run, self.fail_on));
            out.iter().for_each(|out| out.keep_timeline(case, &run, &judged));
            run.history = out
                .as_ref()
                .zip(judged.history.as_ref())
                .map(|(out, history)| out.save_history(history))
                .transpose()?;
            Ok(run)
        };
        let mut runs = Vec::new();
        in_parallel(cases.iter(), all_cores(), work, |index, run| runs.push((index, run)));
        runs.sort_by_key(|(index, _)| *index);
        let runs =
            runs.into_iter().map(|(_, run)| run).collect::<Result<_, String>>().map_err(Error)?;

        let mut report = Report::new(&S::profile(), runs);
        report.stale = baseline.map(|baseline| baseline.stale(&report.runs)).unwrap_or_default();
        out.map(|out| out.save_report(&report)).transpose().map_err(Error)?;
        Ok(Results { report, elapsed: started.elapsed() })
    }
}

fn replay(case: &Case) -> String {
    let Case { name, transport, revision, seed, .. } = case;
    format!(
        "Suite::new().scenario({name:?}).transport(Transport::{transport:?}).revision(Revision::{revision:?}).seeds([{seed}])"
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
        let parts: Vec<_> = lines
            .chain([terminal::details(runs), terminal::summary(&self.report, self.elapsed)])
            .collect();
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
