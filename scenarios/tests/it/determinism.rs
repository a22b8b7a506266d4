//! A simulated run is a function of its scenario and its seed.
//!
//! Without `--cfg tokio_unstable` the binary says that ties may replay differently, and promises
//! none of this.

#![cfg(tokio_unstable)]

use std::collections::{BTreeMap, BTreeSet};

use crate::support::Scratch;

/// Ticking costs a few seconds for each virtual ten minutes, so the longer runs are left out.
const AFFORDABLE_MS: u64 = 125_000;

fn histories(scratch: &Scratch, args: &str, out: &str) -> BTreeMap<String, String> {
    scratch.chaos(&format!("run {args} --out {out}"), 0);
    scratch.files(&format!("{out}/histories"))
}

#[track_caller]
fn assert_same(these: &BTreeMap<String, String>, those: &BTreeMap<String, String>) {
    assert!(!these.is_empty() && these.keys().eq(those.keys()));
    for (name, this) in these {
        let difference = this.lines().zip(those[name].lines()).find(|(a, b)| a != b);
        assert!(*this == those[name], "{name} differs: {difference:#?}");
    }
}

#[test]
fn one_seed_gives_the_same_bytes_in_another_process_with_other_jobs() {
    let scratch = Scratch::new();
    assert_same(
        &histories(&scratch, "--seed 11 --jobs 1", "a"),
        &histories(&scratch, "--seed 11 --jobs 4", "b"),
    );
    assert_eq!(scratch.read("a/report.json"), scratch.read("b/report.json"));
}

#[test]
fn different_seeds_give_different_runs() {
    let runs = histories(&Scratch::new(), "healthy-control parked-self-probe --seeds 4", "out");
    // The first line names the seed, which would make any two differ.
    let distinct: BTreeSet<_> =
        runs.values().map(|history| history.split_once('\n').unwrap().1).collect();
    assert_eq!(distinct.len(), runs.len());
}

#[test]
fn skipping_idle_time_changes_no_history() {
    let scratch = Scratch::new();
    scratch.chaos("run --histories failed --out all", 0);
    let report = scratch.json("all/report.json");
    let mut longest = BTreeMap::new();
    for run in report["runs"].as_array().unwrap() {
        let ms = longest.entry(run["scenario"].as_str().unwrap()).or_insert(0);
        *ms = run["virtual_ms"].as_u64().unwrap().max(*ms);
    }
    let short: Vec<_> =
        longest.iter().filter(|(_, ms)| **ms <= AFFORDABLE_MS).map(|(name, _)| *name).collect();
    let selections = [
        // A shard count that shares no factor with the number of transports spreads the sample over
        // them all.
        format!("{} --shard 1/3", short.join(" ")),
        "parked-self-probe --transport http --revision 2025-11-25".to_owned(),
        "network --shard 1/3".to_owned(),
    ];
    for (index, selection) in selections.iter().enumerate() {
        let skipped = histories(&scratch, selection, &format!("skipped{index}"));
        assert_same(
            &skipped,
            &histories(&scratch, &format!("{selection} --no-skip"), &format!("ticked{index}")),
        );
    }
}
