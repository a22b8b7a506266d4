//! `mcp-chaos merge`.

use crate::support::{Scratch, assert_says};

const RUN: &str = "run healthy-control child-exit-mid-call poison-call --seeds 2";

fn shard(scratch: &Scratch, args: &str, number: u32) {
    let args = format!("{RUN} {args} --shard {number}/3 --out {number}");
    scratch.command().args(args.split_whitespace()).output().unwrap();
}

#[test]
fn the_shards_merged_are_the_whole_run() {
    let (scratch, buggy) = (Scratch::new(), "--client mutant:resends-every-call");
    scratch.chaos(&format!("{RUN} {buggy} --out whole"), 1);
    (1..=3).for_each(|number| shard(&scratch, buggy, number));
    // In two rounds, and in no order.
    scratch.chaos("merge 3 1 --out part", 1);
    scratch.chaos("merge 2 part --out rounds", 1);
    assert_says(
        &scratch.chaos("merge 3 1 2 --out merged", 1).stdout,
        &["Problem 1 A call with side"],
    );
    for file in ["report.json", "report.html"] {
        assert!(scratch.read(&format!("merged/{file}")) == scratch.read(&format!("whole/{file}")));
    }
    for folder in ["histories", "problems"] {
        assert!(
            scratch.files(&format!("merged/{folder}")) == scratch.files(&format!("whole/{folder}"))
        );
    }
    assert!(scratch.files("rounds/histories") == scratch.files("whole/histories"));
    let junit = scratch.read("merged/junit.xml");
    assert!(
        junit.lines().filter(|line| line.contains("<test")).all(|line| line.contains(" time="))
    );
}

#[test]
fn a_missing_shard_is_no_pass() {
    let scratch = Scratch::new();
    (1..=3).for_each(|number| shard(&scratch, "--histories failed", number));
    assert_says(&scratch.chaos("merge 1 3 --out out", 3).stdout, &["only shards 1, 3 of 3"]);
    scratch.chaos("merge 1 2 3 --out out", 0);
}

#[test]
fn outputs_that_do_not_belong_together_are_refused() {
    let scratch = Scratch::new();
    shard(&scratch, "", 1);
    shard(&scratch, "--client mutant:resends-every-call", 2);
    shard(&scratch, "--fail-on must", 3);
    scratch.chaos("run ping-dropped --shard 2/2 --out half", 0);
    scratch.chaos("run ping-dropped --shard 2/3 --out other", 0);
    for (parts, phrase) in [
        ("1 other", "shards of different scenarios or seeds"),
        ("1 1", "is in both 1 and 1"),
        ("1 2", "2 about mutant:resends-every-call"),
        ("1 3", "different `--fail-on`"),
        ("1 half", "1 is one of 3 shards, and half one of 2"),
        ("1 nowhere", "the report nowhere"),
    ] {
        assert_says(&scratch.chaos(&format!("merge {parts} --out out"), 2).stderr, &[phrase]);
    }
    assert!(!scratch.path("out/report.json").exists());
}

#[test]
fn the_shards_of_an_exploration_merge() {
    let scratch = Scratch::new();
    for number in [1, 2] {
        scratch.chaos(&format!("explore --runs 20 --shard {number}/2 --out {number}"), 0);
    }
    scratch.chaos("merge 1 --out out", 3);
    assert_says(&scratch.chaos("merge 1 2 --out out", 0).stdout, &["Summary 20 runs"]);
}
