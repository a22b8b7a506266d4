//! Every benchmark, on Linux. `cargo xtask bench` runs this, and `docs/benchmarks.md` has the
//! method.
//!
//! The first argument, if any, picks benchmarks by a part of their name; the others are
//! criterion's. Without `--bench`, which `cargo bench` adds, each runs once on a small input.

mod chart;
mod clients;
mod command;
mod footprint;
mod latency;
mod paused;
mod pool;
mod recovery;
mod sampler;
mod simulation;
mod table;

use std::{env, fs, path::Path};

use anyhow::Result;

use crate::sampler::Bench;

fn main() -> Result<()> {
    if let Some(outcome) = footprint::serve() {
        return outcome;
    }
    let mut bench = Bench::from_args();
    // These go first: once any runtime has been paused, tokio's clock is slower to read in the
    // whole process.
    latency::measure(&mut bench)?;
    pool::measure(&mut bench)?;
    simulation::measure(&mut bench)?;
    command::measure(&mut bench)?;
    let recovery = recovery::measure(&bench)?;

    let files = [
        ("ratios.md", bench.table.to_string()),
        ("recovery.md", recovery::table(&recovery)),
        ("recovery.svg", chart::draw(&recovery)),
    ];
    if bench.is_measuring() {
        println!("{}\n{}", files[0].1, files[1].1);
    }
    if let Some(folder) = env::var_os("BENCH_OUT") {
        files.iter().try_for_each(|(name, text)| fs::write(Path::new(&folder).join(name), text))?;
    }
    Ok(())
}
