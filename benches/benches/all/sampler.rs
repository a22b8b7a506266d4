//! Samples a subject and its baseline in turns, so that whatever else the machine does slows both
//! alike.

use std::{env, time::Duration};

use anyhow::Result;
use criterion::{Criterion, SamplingMode};
use rustix::time::{ClockId, clock_gettime};

use crate::table::Table;

/// How often a measure is taken that needs seconds. criterion would insist on ten.
const ROUNDS: usize = 3;

pub struct Bench {
    pub table: Table,
    criterion: Criterion,
    filter: String,
    measuring: bool,
}

impl Bench {
    pub fn from_args() -> Self {
        let criterion = Criterion::default()
            .sample_size(20)
            .nresamples(2_000)
            .warm_up_time(Duration::from_millis(100))
            .measurement_time(Duration::from_secs(2))
            .configure_from_args();
        Self {
            table: Table::default(),
            criterion,
            filter: env::args().nth(1).filter(|first| !first.starts_with('-')).unwrap_or_default(),
            measuring: env::args().any(|arg| arg == "--bench"),
        }
    }

    /// False when the benchmarks are only being shown to work.
    pub fn is_measuring(&self) -> bool {
        self.measuring
    }

    pub fn wants(&self, name: &str) -> bool {
        name.contains(&self.filter)
    }

    /// Lets criterion decide how many turns to take. It reports on the subject, and compares it
    /// with its last run.
    pub fn turns(
        &mut self,
        name: &str,
        mut subject: impl FnMut() -> Result<Duration>,
        mut baseline: impl FnMut() -> Result<Duration>,
    ) -> [Samples; 2] {
        let (mut subjects, mut baselines) = (Vec::new(), Vec::new());
        let mut turn = || {
            baselines.push(baseline().expect("the baseline works"));
            *subjects.push_mut(subject().expect("the subject works"))
        };
        let (group, rest) = name.split_once('/').unwrap_or((name, "all"));
        self.criterion.benchmark_group(group).sampling_mode(SamplingMode::Flat).bench_function(
            rest,
            |bencher| {
                bencher.iter_custom(|turns| (0..turns).map(|_| turn()).sum());
            },
        );
        [subjects, baselines].map(Samples::from_iter)
    }

    /// Takes a slow measure a few times.
    pub fn rounds<T>(&self, name: &str, mut round: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
        println!("{name}");
        (0..if self.measuring { ROUNDS } else { 1 }).map(|_| round()).collect()
    }
}

/// In ascending order.
pub struct Samples<T = Duration>(Vec<T>);

impl<T: Ord> FromIterator<T> for Samples<T> {
    fn from_iter<I: IntoIterator<Item = T>>(samples: I) -> Self {
        let mut samples = Vec::from_iter(samples);
        samples.sort();
        Self(samples)
    }
}

impl<T: Copy> Samples<T> {
    pub fn median(&self) -> T {
        self.percentile(50)
    }

    /// By nearest rank.
    pub fn percentile(&self, percent: usize) -> T {
        self.0[(self.0.len() * percent).div_ceil(100) - 1]
    }
}

/// The median of each side of a comparison.
pub fn medians<T: Copy + Ord>(rounds: &[[T; 2]]) -> [T; 2] {
    [0, 1].map(|side| Samples::from_iter(rounds.iter().map(|round| round[side])).median())
}

/// The processor time that all threads spend while `work` runs. Unlike real time, it leaves out
/// other programs.
pub fn cpu_time<T>(work: impl FnOnce() -> Result<T>) -> Result<(Duration, T)> {
    let now = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
    let before = now()?;
    let result = work()?;
    Ok((now()? - before, result))
}
