//! What the built-in corpus promises about itself. `cargo xtask chaos` runs it against the
//! reference client.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::Scratch;

fn listed() -> Vec<Value> {
    serde_json::from_str(&Scratch::new().chaos("list --json", 0).stdout).unwrap()
}

fn mutants() -> Vec<String> {
    let clients = Scratch::new().chaos("list --clients", 0).stdout;
    clients
        .lines()
        .filter_map(|line| Some(line.strip_prefix("mutant:")?.split(' ').next()?.to_owned()))
        .collect()
}

#[test]
fn every_scenario_catches_the_mutants_that_it_names() {
    Scratch::new().chaos("mutants", 0);
}

#[test]
fn a_claim_that_does_not_hold_is_reported() {
    let scratch = Scratch::new();
    scratch.write(
        "weak.toml",
        "format = 1\nabout = 'No fault.'\ncheck = 'contained'\nkills.parks-for-ever = 'recovers'",
    );
    assert!(scratch.chaos("mutants weak.toml", 1).stdout.contains("SURVIVED parks-for-ever"));
}

#[test]
fn every_mutant_passes_when_nothing_goes_wrong() {
    let scratch = Scratch::new();
    for mutant in mutants() {
        scratch.chaos(&format!("run healthy-control --client mutant:{mutant}"), 0);
    }
}

/// These mutants replace the client's whole authorizer. If the replacement failed a scenario even
/// without a flaw, killing them there would prove nothing.
#[test]
fn the_replacement_authorizer_without_a_flaw_passes_where_its_mutants_are_killed() {
    let (listed, mut scenarios) = (listed(), BTreeSet::new());
    for mutant in [
        "refresh-per-call",
        "outage-erases-tokens",
        "authorizes-for-ever",
        "keeps-spent-token",
        "never-refreshes",
        "refreshes-every-time",
        "refresh-dies-with-caller",
    ] {
        let killers: Vec<_> = listed
            .iter()
            .filter(|scenario| scenario["kill_checks"].get(mutant).is_some())
            .map(|scenario| scenario["name"].as_str().unwrap())
            .collect();
        assert!(!killers.is_empty(), "no scenario kills {mutant}");
        scenarios.extend(killers);
    }
    let scenarios = Vec::from_iter(scenarios).join(" ");
    Scratch::new().chaos(&format!("run {scenarios} --client mutant:flawless-authorizer"), 0);
}

#[test]
fn every_mutant_is_caught_by_a_general_check() {
    let listed = listed();
    let kills = listed.iter().flat_map(|scenario| scenario["kill_checks"].as_object().unwrap());
    let caught: BTreeSet<_> =
        kills.filter(|(_, check)| *check != "expect").map(|(mutant, _)| mutant).collect();
    let missed: Vec<_> = mutants().into_iter().filter(|mutant| !caught.contains(mutant)).collect();
    assert!(missed.is_empty(), "{missed:?}");
}

#[test]
fn four_in_five_scenarios_with_a_source_catch_a_mutant() {
    let listed = listed();
    let has = |scenario: &Value, key: &str| !scenario[key].as_array().unwrap().is_empty();
    let sourced: Vec<_> = listed.iter().filter(|scenario| has(scenario, "sources")).collect();
    let toothless: Vec<_> = sourced
        .iter()
        .filter(|scenario| !has(scenario, "kills"))
        .map(|scenario| &scenario["name"])
        .collect();
    assert!(toothless.len() * 5 <= sourced.len(), "{toothless:?}");
}

#[test]
fn names_are_unique_and_no_name_hides_a_theme_or_a_tag() {
    let listed = listed();
    let names: BTreeSet<_> =
        listed.iter().map(|scenario| scenario["name"].as_str().unwrap()).collect();
    assert_eq!(names.len(), listed.len());
    let mut tags = listed.iter().flat_map(|scenario| {
        scenario["tags"].as_array().unwrap().iter().chain([&scenario["theme"]])
    });
    assert_eq!(tags.find(|tag| names.contains(tag.as_str().unwrap())), None);
}
