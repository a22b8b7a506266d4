//! Known failures.

use crate::support::{Scratch, assert_says};

const BUGGY: &str = "--client mutant:calls-outlive-connection --transport stdio";

#[test]
fn a_listed_failure_passes_a_new_one_fails_and_a_mended_one_is_stale() {
    let scratch = Scratch::new();
    scratch.chaos(&format!("run child-exit-mid-call {BUGGY} --write-baseline known.json"), 0);

    let listed = scratch.chaos(
        &format!("run child-exit-mid-call {BUGGY} --seed 5 --baseline known.json --out out"),
        0,
    );
    assert_says(&listed.stdout, &["KNOWN child-exit-mid-call"]);
    assert_eq!(scratch.json("out/report.json")["runs"][0]["verdict"], "fail");

    let new = scratch
        .chaos(&format!("run child-exit-mid-call teardown-race {BUGGY} --baseline known.json"), 1);
    assert_says(&new.stdout, &["KNOWN child-exit-mid-call", "FAIL teardown-race"]);
    scratch.chaos(
        "run child-exit-mid-call --client mutant:resends-every-call --baseline known.json",
        1,
    );

    let mended = scratch.chaos("run child-exit-mid-call --baseline known.json", 0);
    assert_says(&mended.stdout, &["STALE child-exit-mid-call [stdio 2025-11-25] settles"]);
    assert!(
        !scratch.chaos("run healthy-control --baseline known.json", 0).stdout.contains("STALE")
    );
}

#[test]
fn a_bad_baseline_is_refused_with_its_place_and_cause() {
    let scratch = Scratch::new();
    for (content, phrase) in [
        ("{\"format\": 1,\n\"known\": [}", "line 2"),
        (r#"{"format": 2, "known": []}"#, "its `format` is 2"),
        (r#"{"format": 1, "known": [{"senario": "x"}]}"#, "unknown field `senario`"),
    ] {
        scratch.write("known.json", content);
        assert_says(&scratch.chaos("run --baseline known.json", 2).stderr, &["known.json", phrase]);
    }
}
