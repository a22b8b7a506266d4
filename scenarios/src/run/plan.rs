//! Which runs to make: one for each selected scenario, variant, transport, revision and seed.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    iter::StepBy,
    ops::Range,
    str::FromStr,
};

use crate::{
    load::ScenarioFile,
    model::scenario::{Case, Matrix},
    report::Shards,
};

/// Which runs to make of a set of scenarios. By default all, each with its scenario's own seed.
#[derive(Clone, Debug)]
pub(crate) struct Selection {
    pub matrix: Matrix,
    pub seeds: Seeds,
    pub shard: Shard,
    /// The most runs that all shards together may have.
    pub max_runs: u64,
}

#[derive(Clone, Debug)]
pub(crate) enum Seeds {
    /// Without a `first`, they start at each scenario's own seed.
    Consecutive {
        first: Option<u64>,
        count: u64,
    },
    Listed(Vec<u64>),
}

pub(crate) struct PlannedRun<'a> {
    pub file: &'a ScenarioFile,
    pub case: Case,
}

impl Default for Selection {
    fn default() -> Self {
        Self {
            matrix: Matrix::default(),
            seeds: Seeds::Consecutive { first: None, count: 1 },
            shard: Shard::ALL,
            max_runs: u64::MAX,
        }
    }
}

impl Selection {
    /// Every run to make, with those of one scenario together. It is an error if there is none.
    pub fn plan<'a>(&self, files: &'a [ScenarioFile]) -> Result<Vec<PlannedRun<'a>>, String> {
        let mut matrix = self.matrix.clone();
        matrix.revisions.sort();
        matrix.revisions.dedup();
        let mut cases = Vec::new();
        for file in files {
            let of_file = matrix.cases(&file.name, &file.scenario, 0);
            cases.extend(of_file.into_iter().map(|case| (file, case)));
        }
        let seed_count = self.seeds.count();
        if cases.is_empty() {
            return Err("no selected scenario has that variant, transport and revision".to_owned());
        } else if seed_count == 0 {
            return Err("no seed is selected".to_owned());
        } else if (cases.len() as u64).saturating_mul(seed_count) > self.max_runs {
            let limit = self.max_runs;
            return Err(format!("that is more than the limit of {limit} runs; use fewer seeds"));
        }

        let mut plan = Vec::new();
        for index in self.shard.items(cases.len() as u64 * seed_count) {
            let (file, case) = &cases[index / seed_count as usize];
            let seed = self.seeds.nth(index % seed_count as usize, file);
            plan.push(PlannedRun { file, case: Case { seed, ..case.clone() } });
        }
        if plan.is_empty() { Err("this shard holds no run".to_owned()) } else { Ok(plan) }
    }
}

impl Seeds {
    fn count(&self) -> u64 {
        match self {
            Self::Consecutive { count, .. } => *count,
            Self::Listed(seeds) => seeds.len() as u64,
        }
    }

    fn nth(&self, index: usize, file: &ScenarioFile) -> u64 {
        match self {
            Self::Consecutive { first, .. } => {
                file.scenario.first_seed(*first).wrapping_add(index as u64)
            }
            Self::Listed(seeds) => seeds[index],
        }
    }
}

/// One of several equal parts of the work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Shard {
    /// From 1.
    index: u64,
    count: u64,
}

impl Shard {
    pub const ALL: Self = Self { index: 1, count: 1 };

    /// As a report holds it. `whole` is any text that tells what was divided.
    pub fn recorded(self, whole: &str) -> Option<Shards> {
        let of = || format!("{:016x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(whole));
        (self.count > 1).then(|| Shards { held: vec![self.index], count: self.count, of: of() })
    }

    /// Those that it holds of `total` items, which are numbered from 0.
    pub fn items(self, total: u64) -> StepBy<Range<usize>> {
        let [index, count, total] =
            [self.index, self.count, total].map(|n| n.try_into().unwrap_or(usize::MAX));
        (index - 1..total).step_by(count)
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text
            .split_once('/')
            .and_then(|(index, count)| Some((index.parse().ok()?, count.parse().ok()?)));
        match parts {
            Some((index, count)) if (1..=count).contains(&index) => Ok(Self { index, count }),
            _ => Err("write it as I/N, with I from 1 to N"),
        }
    }
}
