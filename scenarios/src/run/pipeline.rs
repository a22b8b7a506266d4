//! Makes the runs of a plan, several at a time, and gathers them into a report.

use std::{
    collections::BTreeMap,
    num::NonZeroUsize,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Instant,
};

use super::{parallel::in_parallel, plan::PlannedRun, runner::Runner};
use crate::{
    model::check::Verdict,
    report::{Report, RunRecord, baseline::Baseline, files::OutDir},
    support::interrupt,
};

pub(crate) struct Pipeline<'a> {
    pub runner: &'a Runner,
    pub jobs: NonZeroUsize,
    pub known: KnownFailures<'a>,
    /// Where to write the histories. The caller writes the report.
    pub out: Option<&'a OutDir>,
    pub histories: Histories,
    pub on_failure: OnFailure,
    /// Words the command or the code that makes a run again.
    pub replay: &'a (dyn Fn(&PlannedRun<'_>) -> String + Sync),
}

/// Which failed runs do not fail the report.
#[derive(Clone, Copy)]
pub(crate) enum KnownFailures<'a> {
    None,
    ListedIn(&'a Baseline),
    /// A baseline is being written from these runs.
    All,
}

/// What to do after a run fails in a way that is not known.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnFailure {
    Continue,
    /// The report ends with the first such run in the order of the plan, however many jobs there
    /// are.
    Stop,
}

/// Which runs' histories to write.
#[derive(Clone, Copy, Default, PartialEq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub(crate) enum Histories {
    #[default]
    All,
    /// Those that failed or were inconclusive
    Failed,
}

/// Hears how a pipeline is getting on. `()` ignores it all.
pub(crate) trait Progress: Sync {
    fn run_started(&self, _run: &PlannedRun<'_>) {}

    fn run_ended(&self) {}

    /// Called in the order of the plan, with all the runs that were made of one scenario.
    fn scenario_ended(&self, _runs: &[RunRecord]) {}
}

impl Progress for () {}

pub(crate) struct Finished {
    pub report: Report,
    /// Why the first history that could not be written was not. The runs go on without it.
    pub write_error: Option<String>,
}

impl<'a> Pipeline<'a> {
    /// Writes no files, and knows of no failures.
    pub fn new(runner: &'a Runner, replay: &'a (dyn Fn(&PlannedRun<'_>) -> String + Sync)) -> Self {
        Self {
            runner,
            jobs: runner.client.jobs(),
            known: KnownFailures::None,
            out: None,
            histories: Histories::All,
            on_failure: OnFailure::Continue,
            replay,
        }
    }

    pub fn execute(&self, plan: &[PlannedRun<'_>], progress: &dyn Progress) -> Finished {
        // Runs end in any order. One that is ahead of its turn waits in `early`.
        let (mut runs, mut early) = (Vec::new(), BTreeMap::new());
        let (mut announced, mut write_error) = (0, None);
        // How many runs of the plan are wanted. A failure may lower it.
        let wanted = AtomicUsize::new(plan.len());
        let is_wanted = |index: usize| index < wanted.load(Relaxed);
        let work = |(index, planned): (usize, &PlannedRun<'_>)| {
            progress.run_started(planned);
            let (run, error) = self.make(planned);
            if self.on_failure == OnFailure::Stop && run.verdict == Verdict::Fail && !run.known {
                wanted.fetch_min(index + 1, Relaxed);
            }
            (run, error)
        };
        let planned = plan.iter().enumerate().take_while(|(index, _)| is_wanted(*index));
        in_parallel(planned, self.jobs, work, |index, (run, error)| {
            progress.run_ended();
            write_error = write_error.take().or(error);
            early.insert(index, run);
            while is_wanted(runs.len())
                && let Some(run) = early.remove(&runs.len())
            {
                let next = plan.get(runs.len() + 1);
                let ends_scenario = next.is_none_or(|next| next.case.name != run.scenario);
                runs.push(run);
                if ends_scenario {
                    progress.scenario_ended(&runs[announced..]);
                    announced = runs.len();
                }
            }
        });
        // An interrupt leaves gaps.
        runs.extend(early.into_iter().filter(|(index, _)| is_wanted(*index)).map(|(_, run)| run));
        for scenario in runs[announced..].chunk_by(|a, b| a.scenario == b.scenario) {
            progress.scenario_ended(scenario);
        }

        let mut report = Report::new(&self.runner.client.profile(), self.runner.fail_on, runs);
        report.interrupted = report.runs.len() < wanted.load(Relaxed);
        report.not_run = plan.len() - wanted.load(Relaxed);
        if let KnownFailures::ListedIn(baseline) = self.known {
            report.stale = baseline.stale(&report.runs);
        }
        Finished { report, write_error }
    }

    /// Returns the run, and why its history could not be written.
    fn make(&self, planned: &PlannedRun<'_>) -> (RunRecord, Option<String>) {
        let started = Instant::now();
        let judged = self.runner.run(&planned.case);
        let mut run = RunRecord::new(&planned.case, &judged, (self.replay)(planned));
        run.elapsed = Some(started.elapsed());
        run.known = match self.known {
            KnownFailures::None => false,
            KnownFailures::ListedIn(baseline) => baseline.excuses(&run, self.runner.fail_on),
            KnownFailures::All => run.verdict == Verdict::Fail,
        };
        let Some(out) = self.out else { return (run, None) };
        out.keep_timeline(&run, &planned.case.scenario, judged.history.as_ref());
        let is_wanted = self.histories == Histories::All
            || matches!(run.verdict, Verdict::Fail | Verdict::Inconclusive);
        if is_wanted
            && !interrupt::is_requested()
            && let Some(history) = &judged.history
        {
            match out.save_history(history) {
                Ok(file) => run.history = Some(file),
                Err(error) => return (run, Some(error)),
            }
        }
        (run, None)
    }
}
