//! `mcp-chaos explore`.

use crate::support::{Scratch, assert_says};

const BUGGY: &str = "--client mutant:resends-every-call";

#[test]
fn the_reference_client_survives_an_exploration_that_reaches_every_transition_and_fault() {
    let scratch = Scratch::new();
    scratch.chaos("explore --seed 1 --runs 3000 --out out", 0);
    let account = scratch.json("out/exploration.json");
    assert_eq!(account["totals"]["runs"], 3_000);
    for what in ["transitions", "faults"] {
        let counts = account["reached"][what].as_object().unwrap();
        let never: Vec<_> = counts.iter().filter(|(_, runs)| **runs == 0).collect();
        assert!(!counts.is_empty() && never.is_empty(), "never reached: {never:?}");
    }
    assert!(!scratch.path("out/found").exists());
}

#[test]
fn a_bug_is_shrunk_to_a_short_file_that_fails_again_and_only_for_its_client() {
    let scratch = Scratch::new();
    let ran = scratch.chaos(&format!("explore {BUGGY} --fail-fast"), 1);
    assert_says(
        &ran.stdout,
        &["1 failed", "ran 2 times", "replay: mcp-chaos run found/at-most-once-ran-twice-"],
    );
    for (name, text) in scratch.files("found") {
        assert!(text.starts_with("# Shrunk from run") && text.lines().count() <= 40, "{text}");
        assert_says(
            &scratch.chaos(&format!("run found/{name} {BUGGY}"), 1).stdout,
            &["at-most-once"],
        );
        scratch.chaos(&format!("run found/{name}"), 0);
    }
}

#[test]
#[cfg(tokio_unstable)]
fn what_is_found_does_not_depend_on_the_number_of_jobs() {
    let (one, three) = (Scratch::new(), Scratch::new());
    one.chaos("explore --client mutant:ignores-pings --runs 301 --jobs 1 --out out", 1);
    three.chaos("explore --client mutant:ignores-pings --runs 301 --jobs 3 --out out", 1);
    assert_eq!(one.files("out/found"), three.files("out/found"));
    for report in ["out/report.json", "out/exploration.json"] {
        assert_eq!(one.read(report), three.read(report));
    }
    let failed = one.json("out/exploration.json")["totals"]["failed"].as_u64().unwrap();
    assert!(failed > one.files("out/found").len() as u64, "duplicates share a file");
}

#[test]
fn shards_make_each_run_once_and_another_seed_makes_others() {
    let scratch = Scratch::new();
    let seeds = |args: &str| {
        scratch.chaos(&format!("explore --runs 21 --out out {args}"), 0);
        let report = scratch.json("out/report.json");
        report["runs"]
            .as_array()
            .unwrap()
            .iter()
            .map(|run| run["seed"].as_u64().unwrap())
            .collect::<Vec<_>>()
    };
    let (mut whole, mut parts) = (seeds(""), [seeds("--shard 1/2"), seeds("--shard 2/2")].concat());
    whole.sort_unstable();
    parts.sort_unstable();
    assert_eq!((whole.len(), &whole), (21, &parts));
    assert!(seeds("--seed 2").iter().all(|seed| !whole.contains(seed)));
}

#[test]
fn an_exploration_ends_on_time_and_does_not_pass_without_a_run() {
    let scratch = Scratch::new();
    assert_says(&scratch.chaos("explore --for 0s", 3).stdout, &["0 runs", "0 of 20 reached"]);
    assert_says(&scratch.chaos("explore --runs 2 --shard 2/2", 2).stderr, &["holds no run"]);
    scratch.chaos("explore --runs 0", 2);
    scratch.chaos("explore --runs 5 --for 1s", 2);
}
