//! The commands for people who write scenarios.

use serde_json::Value;

use crate::support::{Scratch, assert_says};

#[test]
fn a_new_scenario_is_valid_passes_and_can_fail() {
    let scratch = Scratch::new();
    scratch.chaos("new 'mes scénarios/panne'", 0);
    scratch.chaos("validate 'mes scénarios'", 0);
    scratch.chaos("run 'mes scénarios/panne.toml'", 0);
    scratch.chaos("run 'mes scénarios/panne.toml' --client mutant:resends-every-call", 1);
}

#[test]
fn new_never_overwrites() {
    let scratch = Scratch::new();
    scratch.write("mine.toml", "mine");
    assert_says(&scratch.chaos("new mine.toml", 2).stderr, &["mine.toml"]);
    assert_eq!(scratch.read("mine.toml"), "mine");
}

#[test]
fn show_prints_a_file_that_runs_like_the_built_in_one() {
    let scratch = Scratch::new();
    scratch.write("ping-dropped.toml", scratch.chaos("show ping-dropped", 0).stdout);
    scratch.chaos("run ping-dropped.toml --out file", 0);
    scratch.chaos("run ping-dropped --out built-in", 0);
    assert_eq!(
        scratch.json("file/report.json")["runs"][0]["virtual_ms"],
        scratch.json("built-in/report.json")["runs"][0]["virtual_ms"]
    );
}

#[test]
fn validate_reports_every_bad_file() {
    let scratch = Scratch::new();
    scratch.write("s/a.toml", "format = 1\nabot = \"\"");
    scratch.write("s/b.toml", "format = 1\nabout = \"b\"\ncheck = \"paced\"\ncalm = 5");
    assert_says(
        &scratch.chaos("validate s", 2).stderr,
        &["a.toml:2:1", "did you mean `about`?", "b.toml:4:8"],
    );
}

#[test]
fn the_schema_describes_the_keys_and_allows_no_others() {
    let schema: Value = serde_json::from_str(&Scratch::new().chaos("schema", 0).stdout).unwrap();
    assert_eq!(schema["additionalProperties"], false);
    assert!(schema["properties"]["calm"]["description"].as_str().unwrap().contains("faults end"));
}

#[test]
fn completions_know_the_flags() {
    assert_says(&Scratch::new().chaos("completions bash", 0).stdout, &["--no-skip"]);
}

#[test]
fn a_fault_that_changes_nothing_earns_no_pass() {
    let scratch = Scratch::new();
    let scenario = r#"
        format = 1
        about = "A member is removed that no reply has."
        check = "settles"
        fault = [{ when.tool = "echo", do.override.remove = ["/result/nothing"] }]
        step = [{ at = "1s", do = "call" }]
    "#;
    scratch.write("idle.toml", scenario);
    let ran = scratch.chaos("run idle.toml --transport stdio", 3);
    assert_says(&ran.stdout, &["changed nothing in the replies that it picked"]);
}
