//! Finds bugs that no scenario is about: generates scenarios, runs them, and shrinks those that
//! fail. See `docs/explore.md`.

mod counterexample;
mod coverage;
mod failure;
mod fairness;
mod generate;
mod render;
mod rng;
mod shrink;
#[cfg(test)]
mod tests;
mod time;

use std::{
    collections::BTreeMap,
    num::NonZeroUsize,
    sync::atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;
use serde::Serialize;

pub(crate) use self::{counterexample::Counterexample, coverage::Coverage};
use self::{
    failure::{FailingRun, FailingRuns, Symptom},
    generate::{GeneratedScenario, Generator, Mode},
    rng::Rng,
};
use crate::{
    judge::Judged,
    model::{
        check::Verdict,
        scenario::{Case, Matrix, Scenario},
    },
    report::RunRecord,
    run::{parallel::in_parallel, runner::Runner},
};

/// Runs are made in pairs, so that the second can repeat the first with an added race.
pub(crate) const RUNS_PER_PAIR: u64 = 2;
/// A report lists at most this many of the runs that passed or were skipped.
const MAX_LISTED: usize = 2_000;

pub(crate) struct Explorer<'a> {
    runner: &'a Runner,
    generator: Generator,
    seed: u64,
}

/// Counts of the runs so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Totals {
    pub runs: usize,
    /// A fault fired, and every check held.
    pub passed: usize,
    pub failed: usize,
    /// Cut short, or the client never worked.
    pub inconclusive: usize,
    /// No fault fired, or the run does not apply to this client.
    pub idle: usize,
    pub virtual_ms: u64,
}

pub(crate) struct Exploration {
    pub totals: Totals,
    pub coverage: Coverage,
    /// The first runs that passed or were skipped.
    pub listed: Vec<RunRecord>,
    failures: BTreeMap<Symptom, FailingRuns>,
}

/// One run, without its history.
struct RunSummary {
    record: RunRecord,
    coverage: Coverage,
    failure: Option<(Symptom, FailingRun)>,
}

impl<'a> Explorer<'a> {
    /// `None` if no scenario could be run with this client.
    pub fn new(runner: &'a Runner, seed: u64) -> Option<Self> {
        Some(Self {
            runner,
            generator: Generator::new(runner.client.profile(), Mode::of(runner))?,
            seed,
        })
    }

    /// Makes the runs of `pairs` that are numbered up to `last_run`, until `should_continue`
    /// returns false.
    ///
    /// `should_continue` sees the runs in their order, so the result does not depend on `jobs`.
    pub fn explore(
        &self,
        pairs: impl Iterator<Item = u64> + Send,
        last_run: u64,
        jobs: NonZeroUsize,
        mut should_continue: impl FnMut(&Totals) -> bool,
    ) -> Exploration {
        let mut exploration = Exploration {
            totals: Totals::default(),
            coverage: Coverage::empty(&self.runner.client.profile(), Mode::of(self.runner)),
            listed: Vec::new(),
            failures: BTreeMap::new(),
        };
        let stopped = AtomicBool::new(false);
        let pairs = pairs
            .take_while(|pair| pair * RUNS_PER_PAIR < last_run && !stopped.load(Ordering::Relaxed));
        // Pairs finish in any order. Each waits here until all earlier ones have been counted.
        let (mut finished, mut next) = (BTreeMap::new(), 0);
        in_parallel(
            pairs,
            jobs,
            |pair| self.run_pair(pair, last_run),
            |index, summaries| {
                finished.insert(index, summaries);
                while let Some(summaries) = finished.remove(&next) {
                    next += 1;
                    for summary in summaries {
                        if stopped.load(Ordering::Relaxed) {
                            break;
                        }
                        exploration.add(summary);
                        stopped.store(!should_continue(&exploration.totals), Ordering::Relaxed);
                    }
                }
            },
        );
        exploration
    }

    /// Shrinks the failing runs. After an interrupt, it returns their scenarios without shrinking
    /// them.
    pub fn counterexamples(
        &self,
        exploration: &Exploration,
        jobs: NonZeroUsize,
    ) -> Vec<Counterexample> {
        let counterexamples = Mutex::new(BTreeMap::new());
        let shrink_group = |(symptom, failures)| {
            if !counterexamples.lock().contains_key(symptom) {
                let found = self.shrink_group(symptom, failures);
                counterexamples.lock().insert(symptom, found);
            }
        };
        in_parallel(exploration.failures.iter(), jobs, shrink_group, |_, ()| {});
        // An interrupt makes `in_parallel` skip the remaining groups.
        exploration.failures.iter().for_each(shrink_group);
        counterexample::merge_duplicates(counterexamples.into_inner().into_values().flatten())
    }

    fn run_pair(&self, pair: u64, last_run: u64) -> Vec<RunSummary> {
        let (mut rng, number) = (Rng::new(self.seed, pair), pair * RUNS_PER_PAIR + 1);
        let first = self.generator.generate(&mut rng);
        let (summary, judged) = self.run(number, &first);
        if number == last_run {
            return vec![summary];
        }
        let second = match judged.history {
            Some(history) if summary.failure.is_none() && !rng.one_in(3) => {
                self.generator.with_race(&mut rng, first, &history)
            }
            _ => self.generator.generate(&mut rng),
        };
        vec![summary, self.run(number + 1, &second).0]
    }

    fn run(&self, number: u64, generated: &GeneratedScenario) -> (RunSummary, Judged) {
        // Two runs can share a seed, and each needs an id of its own.
        let variant = Some(number.to_string());
        let case = Case { variant, ..self.case("explored", &generated.scenario) };
        let judged = self.runner.run(&case);
        let coverage = judged
            .history
            .as_ref()
            .map(|history| Coverage::of(history, &generated.kinds))
            .unwrap_or_default();
        let symptom = Symptom::of(&judged);
        let mut record = RunRecord::new(&case, &judged, String::new());
        // The run passes if any fault fired. Those that never fired do not make it inconclusive.
        if symptom.is_none() && judged.history.is_some() {
            (record.verdict, record.reason) = if coverage.faults.is_empty() {
                (Verdict::Skip, Some("no fault fired".to_owned()))
            } else {
                (Verdict::Pass, None)
            };
        }
        let failure = symptom.map(|symptom| {
            let scenario = generated.scenario.clone();
            (symptom, FailingRun { number, scenario, judged: judged.clone() })
        });
        (RunSummary { record, coverage, failure }, judged)
    }

    /// The one run that a generated scenario makes.
    fn case(&self, name: &str, scenario: &Scenario) -> Case {
        let matrix = Matrix { live: self.runner.client.is_live(), ..Matrix::default() };
        let mut cases = matrix.cases(name, scenario, scenario.first_seed(None));
        cases.pop().expect("a generated scenario fits its own transport and revision")
    }
}

impl Mode {
    fn of(runner: &Runner) -> Self {
        if runner.client.is_live() { Self::Live } else { Self::Simulated }
    }
}

impl Exploration {
    fn add(&mut self, RunSummary { record, coverage, failure }: RunSummary) {
        let totals = &mut self.totals;
        totals.runs += 1;
        totals.virtual_ms += record.virtual_ms;
        *match record.verdict {
            Verdict::Pass => &mut totals.passed,
            Verdict::Fail => &mut totals.failed,
            Verdict::Inconclusive => &mut totals.inconclusive,
            Verdict::Skip => &mut totals.idle,
        } += 1;
        self.coverage.add(&coverage);
        match failure {
            Some((symptom, failing)) => self.failures.entry(symptom).or_default().push(failing),
            None if self.listed.len() < MAX_LISTED => self.listed.push(record),
            None => {}
        }
    }
}

impl Totals {
    /// An exploration in which no run passed shows nothing, so it is inconclusive.
    pub fn verdict(&self) -> Verdict {
        match self {
            Self { failed: 1.., .. } => Verdict::Fail,
            Self { inconclusive: 1.., .. } | Self { passed: 0, .. } => Verdict::Inconclusive,
            _ => Verdict::Pass,
        }
    }
}
