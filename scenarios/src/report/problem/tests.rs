//! Which findings make one problem.

use serde_json::{Value, json};

use super::*;

/// `scenario transport`, and then each finding as `rule-id` or `rule-id@kind`.
fn run(words: &str) -> RunRecord {
    let words: Vec<_> = words.split(' ').collect();
    let finding = |word: &&str| {
        let (id, kind) = word.split_once('@').map_or((*word, None), |(id, kind)| (id, Some(kind)));
        let rule = rule::find(id).unwrap();
        let fault = kind.map(|kind| json!({"kind": kind, "text": "", "entry": 0}));
        json!({
            "rule_id": id, "check": rule.check, "level": rule.own_level(), "message": "",
            "fault": fault, "events": [],
        })
    };
    let run = json!({
        "id": format!("{}.{}", words[0], words[1]), "scenario": words[0], "transport": words[1],
        "revision": "2025-11-25", "seed": 1, "virtual_ms": 1, "replay": "",
        "verdict": if words.len() > 2 { "fail" } else { "pass" },
        "findings": Value::from_iter(words[2..].iter().map(finding)),
    });
    serde_json::from_value(run).unwrap()
}

/// Each problem's id, with its runs.
fn problems(runs: &[&str]) -> Vec<String> {
    let runs: Vec<_> = runs.iter().map(|words| run(words)).collect();
    let line = |it: &Problem| format!("{} {}", it.id, it.runs.join(" "));
    find(&runs, Level::Practice).iter().map(line).collect()
}

#[test]
fn the_kind_of_fault_divides_only_a_rule_that_has_many_causes() {
    let found = problems(&[
        "a http contained/crash@junk",
        "b http contained/crash@connection-lost",
        "c http contained/crash@connection-lost",
        "d http protocol/no-handshake@connection-lost",
        "e http protocol/no-handshake@silence",
    ]);
    let expected = [
        "contained-crash.connection-lost b.http c.http",
        "contained-crash.junk a.http",
        "protocol-no-handshake d.http e.http",
    ];
    assert_eq!(found, expected);
}

#[test]
fn where_the_server_went_silent_divides_hangs_and_not_crashes() {
    let found = problems(&[
        "a http contained/crash@silent-handshake",
        "b http contained/crash@silent-listing",
        "c http settles/missed-deadline@silence",
        "d http settles/missed-deadline@silent-listing",
    ]);
    assert_eq!(found.len(), 3);
    assert_eq!(found[0], "contained-crash.silence a.http b.http");
}

#[test]
fn transports_are_apart_only_if_each_fails_where_the_other_passes() {
    let apart = ["a http paced/ping-storm", "a sse", "b sse paced/ping-storm", "b http"];
    assert_eq!(problems(&apart), ["paced-ping-storm.http a.http", "paced-ping-storm.sse b.sse"]);
    assert_eq!(problems(&apart[..3]), ["paced-ping-storm a.http b.sse"]);
    let together = ["c http paced/ping-storm", "c sse paced/ping-storm"];
    assert_eq!(problems(&[&apart[..], &together].concat()).len(), 1);
}

#[test]
fn a_consequence_joins_its_cause_and_an_unrelated_finding_does_not() {
    for (findings, expected) in [
        ("expect/step at-most-once/ran-twice", 1),
        ("contained/call-failed@junk contained/crash@junk", 1),
        ("contained/call-failed@junk contained/crash@silence", 2),
        ("contained/call-failed@junk clean-exit/child-left@junk", 2),
        ("protocol/no-new-session protocol/session-kept recovers/stayed-dead", 1),
        ("contained/crash@junk settles/missed-failure@junk", 2),
    ] {
        assert_eq!(problems(&[&format!("a http {findings}")]).len(), expected, "{findings}");
    }
    let found = find(&[run("a http contained/call-failed contained/crash")], Level::Practice);
    assert_eq!(found[0].rule_id, "contained/crash");
    assert!(found[0].also.contains("contained/call-failed"));
    let dropped =
        "a http contained/session-replaced protocol/ping-unanswered contained/call-failed";
    assert_eq!(problems(&[dropped]), ["protocol-ping-unanswered a.http"]);
}

#[test]
fn failed_calls_join_the_one_hang_that_the_same_fault_brings_on_the_same_transports() {
    let failed = "a sse contained/call-failed@error-status";
    let hang = "b sse settles/missed-failure@error-status";
    assert_eq!(problems(&[failed, hang]), ["settles-missed-failure.error-status b.sse a.sse"]);
    for other in ["b http settles/missed-failure@error-status", "b sse contained/crash@junk"] {
        assert_eq!(problems(&[failed, other]).len(), 2, "{other}");
    }
    assert_eq!(problems(&[failed, hang, "c sse contained/crash@error-status"]).len(), 3);
    assert_eq!(problems(&["a sse recovers/stayed-dead@error-status", hang]).len(), 2);
}

#[test]
fn a_crash_after_silence_joins_one_after_a_lost_connection() {
    let lost = "a http contained/crash@connection-lost";
    let joined = ["contained-crash.connection-lost a.http b.http"];
    assert_eq!(problems(&[lost, "b http contained/crash@silence"]), joined);
    assert_eq!(problems(&[lost, "b stdio contained/crash@silence"]).len(), 2);
}

#[test]
fn rules_that_are_only_ever_broken_together_are_one_problem() {
    let both = "stdio settles/missed-failure@half-exit clean-exit/descendant-left@half-exit";
    let [a, b] = ["a", "b"].map(|scenario| format!("{scenario} {both}"));
    assert_eq!(problems(&[&a, &b]), ["settles-missed-failure.half-exit a.stdio b.stdio"]);
    assert_eq!(problems(&[&a]).len(), 2);
    assert_eq!(problems(&[&a, &b, "c stdio clean-exit/descendant-left@half-exit"]).len(), 2);
}

#[test]
fn problems_are_in_order_of_harm_and_a_warning_is_none() {
    let rules = "protocol/accept-header paced/ping-storm paced/extra-connections \
                 protocol/no-handshake settles/close-hangs truthful/wrong-result";
    let found = find(&[run(&format!("a http {rules}"))], Level::Practice);
    let expected = [Harm::Effect, Harm::Hang, Harm::Dead, Harm::Storm, Harm::Other];
    assert!(found.iter().map(|it| it.harm).eq(expected));
}

#[test]
fn every_failing_run_is_in_a_problem_that_names_a_rule_that_it_breaks() {
    let mut rng = fastrand::Rng::with_seed(1);
    let rules: Vec<_> = rule::all().iter().filter(|it| it.own_level() > Level::Warning).collect();
    let draw = |number: usize| {
        let mut words = format!("s{} {}", number / 3, ["stdio", "http", "sse"][number % 3]);
        for _ in 0..rng.usize(..5) {
            let kind = rng.choice(["", "@junk", "@silence"]).unwrap();
            words += &format!(" {}{kind}", rng.choice(&rules).unwrap().id);
        }
        run(&words)
    };
    let runs: Vec<_> = (0..600).map(draw).collect();
    let found = find(&runs, Level::Practice);
    assert_eq!(BTreeSet::from_iter(found.iter().map(|it| &it.id)).len(), found.len());
    let mut covered = BTreeSet::new();
    for problem in &found {
        assert_eq!(problem.example(&runs).1.rule_id, problem.rule_id);
        let is_named = |id: &String| *id == problem.rule_id || problem.also.contains(id);
        assert!(problem.breaches(&runs).all(|(_, finding)| is_named(&finding.rule_id)));
        assert_eq!(BTreeSet::from_iter(&problem.runs).len(), problem.runs.len());
        covered.extend(&problem.runs);
    }
    let failing = runs.iter().filter(|run| run.verdict == Verdict::Fail);
    assert_eq!(covered, failing.map(|run| &run.id).collect());
}
