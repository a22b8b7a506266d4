//! Finds bugs that no scenario is about: generates scenarios, runs them, and shrinks those that
//! fail. See `docs/explore.md`.

mod dice;
mod fairness;
mod finds;
mod generate;
mod reach;
mod render;
mod shrink;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    num::NonZeroUsize,
    sync::atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;
use serde::Serialize;

use self::{
    dice::Dice,
    finds::{Suspect, Suspects, Symptom},
    generate::{Draft, Generator},
};
pub(crate) use self::{finds::Find, reach::Reach};
use crate::{
    judge::Judged,
    model::{
        check::Verdict,
        scenario::{Case, Matrix, Scenario},
    },
    report::RunRecord,
    run::{parallel::in_parallel, runner::Runner},
};

/// Runs are made in pairs, so that the second can be tied to an instant of the first.
pub(crate) const PAIR: u64 = 2;
/// Of the runs that did not go wrong, a report lists this many.
const MAX_LISTED: usize = 2_000;

pub(crate) struct Explorer<'a> {
    runner: &'a Runner,
    generator: Generator,
    seed: u64,
}

/// What the runs so far come to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Totals {
    pub runs: usize,
    /// A fault fired, and every check held.
    pub passed: usize,
    pub failed: usize,
    /// Cut short, or the client never worked.
    pub inconclusive: usize,
    /// No fault fired, or the run could not be staged for this client.
    pub idle: usize,
    pub virtual_ms: u64,
}

pub(crate) struct Exploration {
    pub totals: Totals,
    pub reach: Reach,
    /// The first runs that did not go wrong.
    pub listed: Vec<RunRecord>,
    suspects: BTreeMap<Symptom, Suspects>,
}

/// One run, without its history.
struct Outcome {
    record: RunRecord,
    reach: Reach,
    trouble: Option<(Symptom, Suspect)>,
}

impl<'a> Explorer<'a> {
    /// `None` if no scenario could be run with this client.
    pub fn new(runner: &'a Runner, seed: u64) -> Option<Self> {
        Some(Self {
            runner,
            generator: Generator::new(runner.client.profile(), runner.client.is_live())?,
            seed,
        })
    }

    /// Makes the runs of `pairs` that are numbered up to `last_run`, for as long as `goes_on` says.
    ///
    /// `goes_on` sees the runs in their order, so the result does not depend on `jobs`.
    pub fn explore(
        &self,
        pairs: impl Iterator<Item = u64> + Send,
        last_run: u64,
        jobs: NonZeroUsize,
        mut goes_on: impl FnMut(&Totals) -> bool,
    ) -> Exploration {
        let mut exploration = Exploration {
            totals: Totals::default(),
            reach: Reach::none(&self.runner.client.profile(), self.runner.client.is_live()),
            listed: Vec::new(),
            suspects: BTreeMap::new(),
        };
        let stopped = AtomicBool::new(false);
        let pairs =
            pairs.take_while(|pair| pair * PAIR < last_run && !stopped.load(Ordering::Relaxed));
        let (mut early, mut next) = (BTreeMap::new(), 0);
        in_parallel(
            pairs,
            jobs,
            |pair| self.pair(pair, last_run),
            |index, outcomes| {
                early.insert(index, outcomes);
                while let Some(outcomes) = early.remove(&next) {
                    next += 1;
                    for outcome in
                        outcomes.into_iter().take_while(|_| !stopped.load(Ordering::Relaxed))
                    {
                        exploration.add(outcome);
                        stopped.store(!goes_on(&exploration.totals), Ordering::Relaxed);
                    }
                }
            },
        );
        exploration
    }

    /// Shrinks what went wrong. After an interrupt, it writes up the scenarios as they are.
    pub fn finds(&self, exploration: &Exploration, jobs: NonZeroUsize) -> Vec<Find> {
        let finds = Mutex::new(BTreeMap::new());
        let lock = || finds.lock();
        let examine = |(symptom, suspects)| {
            if !lock().contains_key(symptom) {
                let found = self.examine(symptom, suspects);
                lock().insert(symptom, found);
            }
        };
        in_parallel(exploration.suspects.iter(), jobs, examine, |_, ()| {});
        exploration.suspects.iter().for_each(examine);
        finds::merged(std::mem::take(&mut *lock()).into_values().flatten())
    }

    fn pair(&self, pair: u64, last_run: u64) -> Vec<Outcome> {
        let (mut dice, number) = (Dice::new(self.seed, pair), pair * PAIR + 1);
        let first = self.generator.fresh(&mut dice);
        let (outcome, judged) = self.run(number, &first);
        if number == last_run {
            return vec![outcome];
        }
        let second = match judged.history.filter(|_| outcome.trouble.is_none() && !dice.one_in(3)) {
            Some(history) => self.generator.tied(&mut dice, first, &history),
            None => self.generator.fresh(&mut dice),
        };
        vec![outcome, self.run(number + 1, &second).0]
    }

    fn run(&self, number: u64, draft: &Draft) -> (Outcome, Judged) {
        let case = self.case("explored", &draft.scenario);
        let judged = self.runner.run(&case);
        let reach = judged
            .history
            .as_ref()
            .map(|history| Reach::of(history, &draft.kinds))
            .unwrap_or_default();
        let symptom = Symptom::of(&judged);
        let mut record = RunRecord::new(&case, &judged, String::new());
        // A fault that never fired is as if it had not been drawn.
        if symptom.is_none() && judged.history.is_some() {
            (record.verdict, record.reason) = match reach.faults.is_empty() {
                true => (Verdict::Skip, Some("no fault fired".to_owned())),
                false => (Verdict::Pass, None),
            };
        }
        let trouble = symptom.map(|symptom| {
            (symptom, Suspect { number, scenario: draft.scenario.clone(), judged: judged.clone() })
        });
        (Outcome { record, reach, trouble }, judged)
    }

    /// The one run that a generated scenario makes.
    fn case(&self, name: &str, scenario: &Scenario) -> Case {
        let matrix = Matrix { live: self.runner.client.is_live(), ..Matrix::default() };
        let mut cases = matrix.cases(name, scenario, scenario.first_seed(None));
        cases.pop().expect("a generated scenario fits its own transport and revision")
    }
}

impl Exploration {
    fn add(&mut self, Outcome { record, reach, trouble }: Outcome) {
        let totals = &mut self.totals;
        totals.runs += 1;
        totals.virtual_ms += record.virtual_ms;
        *match record.verdict {
            Verdict::Pass => &mut totals.passed,
            Verdict::Fail => &mut totals.failed,
            Verdict::Inconclusive => &mut totals.inconclusive,
            Verdict::Skip => &mut totals.idle,
        } += 1;
        self.reach.add(&reach);
        match trouble {
            Some((symptom, suspect)) => self.suspects.entry(symptom).or_default().push(suspect),
            None if self.listed.len() < MAX_LISTED => self.listed.push(record),
            None => {}
        }
    }
}

impl Totals {
    /// Nothing is shown by an exploration in which no fault was survived.
    pub fn verdict(&self) -> Verdict {
        match self {
            Self { failed: 1.., .. } => Verdict::Fail,
            Self { inconclusive: 1.., .. } | Self { passed: 0, .. } => Verdict::Inconclusive,
            _ => Verdict::Pass,
        }
    }
}
