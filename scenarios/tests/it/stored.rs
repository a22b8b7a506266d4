//! What users stored with an earlier release still opens. The files under `tests/stored/` are never
//! edited.

use std::{fs, path::PathBuf};

use serde_json::Value;

use crate::support::{Scratch, assert_says};

/// One folder for each format version.
fn stored(name: &str) -> Vec<PathBuf> {
    let versions = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored")).unwrap();
    let files: Vec<_> = versions.map(|version| version.unwrap().path().join(name)).collect();
    assert!(!files.is_empty());
    files
}

fn quoted(path: &std::path::Path) -> String {
    shlex::try_quote(path.to_str().unwrap()).unwrap().into()
}

const BUGGY: &str = "--client mutant:resends-every-call";

#[test]
fn a_stored_scenario_still_passes_and_its_baseline_still_excuses() {
    for (scenario, baseline) in stored("outage.toml").iter().zip(stored("baseline.json")) {
        let (scratch, scenario) = (Scratch::new(), quoted(scenario));
        scratch.chaos(&format!("run {scenario}"), 0);
        scratch.chaos(&format!("run {scenario} {BUGGY}"), 1);
        let known =
            scratch.chaos(&format!("run {scenario} {BUGGY} --baseline {}", quoted(&baseline)), 0);
        assert!(!known.stdout.contains("STALE"));
    }
}

#[test]
fn a_stored_history_is_judged_as_it_was_and_the_report_keeps_its_keys() {
    fn assert_keeps(old: &Value, new: &Value, path: &str) {
        match old {
            Value::Object(keys) => {
                for (key, old) in keys.iter().filter(|(key, _)| *key != "history") {
                    assert_keeps(
                        old,
                        new.get(key).unwrap_or_else(|| panic!("{path}/{key} is gone")),
                        key,
                    );
                }
            }
            Value::Array(items) => {
                items.iter().take(1).for_each(|old| assert_keeps(old, &new[0], path))
            }
            _ if ["verdict", "check", "level", "virtual_ms"].contains(&path) => {
                assert_eq!(old, new)
            }
            _ => assert_eq!(std::mem::discriminant(old), std::mem::discriminant(new), "{path}"),
        }
    }
    for (history, report) in stored("history.jsonl").iter().zip(stored("report.json")) {
        let scratch = Scratch::new();
        let judged = scratch.chaos(&format!("timeline {} --out out", quoted(history)), 1);
        assert_says(&judged.stdout, &["at-most-once"]);
        let old = serde_json::from_slice(&fs::read(report).unwrap()).unwrap();
        assert_keeps(&old, &scratch.json("out/report.json"), "");
    }
}
