use std::{collections::BTreeSet, path::Path};

use mcp_fault_servers::{Action, Revision, Transport};

use super::{fairness, generate::*, render, rng::Rng, shrink::shrink, *};
use crate::{
    load::ScenarioFile,
    model::{
        adapter::{Feature, Profile},
        scenario::Verb,
    },
    subject::{SimClient, reference::Reference},
};

fn generate(client: Profile, mode: Mode, count: u64) -> impl Iterator<Item = GeneratedScenario> {
    let generator = Generator::new(client, mode).unwrap();
    (0..count).map(move |stream| generator.generate(&mut Rng::new(1, stream)))
}

fn parse(text: &str) -> Scenario {
    let parsed = ScenarioFile::parse(Path::new("generated.toml"), text.as_bytes());
    parsed.unwrap_or_else(|error| panic!("{error}\n{text}")).scenario
}

/// A scenario on stdio with these keys and tables.
fn scenario(rest: &str) -> Scenario {
    parse(&format!(
        "format = 1\nabout = 'A test.'\ncheck = 'settles'\ntransports = ['stdio']\nera = \
         'handshake'\n{rest}"
    ))
}

#[test]
fn every_generated_scenario_is_a_short_valid_file_that_makes_one_run() {
    let mut kinds = BTreeSet::new();
    for generated in generate(Reference::default().profile(), Mode::Simulated, 2_000) {
        let text = render::file("A comment.", &generated.scenario);
        assert_eq!(parse(&text), generated.scenario, "{text}");
        assert!(text.lines().count() <= render::MAX_LINES, "{text}");
        assert!(fairness::is_fair(&generated.scenario), "{text}");
        let cases = Matrix::default().cases("", &generated.scenario, 1);
        assert_eq!(
            cases.iter().map(|case| case.scenario.faults.len()).collect::<Vec<_>>(),
            [generated.kinds.len()]
        );
        kinds.extend(generated.kinds);
    }
    assert_eq!(kinds, KINDS.iter().map(|kind| kind.name).collect());
}

#[test]
fn a_file_has_a_header_for_each_table_and_wraps_long_text() {
    let text = r#"# A comment.
format = 1
about = """
This sentence is too long for one line of the file, so it is continued after a backslash, as in \
well-formatted scenarios."""
check = "settles"

[client]
retries = 2

[server.oauth]
token_lifetime = "1h"

[second]

[[fault]]
when = {}
do.cut = { status = 1 }

[[fault]]
when = { on = "connect" }
do = "refuse"
"#;
    assert_eq!(render::file("A comment.", &toml::from_str(text).unwrap()), text);
}

#[test]
fn another_client_is_asked_only_for_what_it_claims() {
    let client =
        Profile::new("other", "1").features([Feature::Http]).revisions([Revision::V2025_06_18]);
    for GeneratedScenario { scenario, .. } in generate(client.clone(), Mode::Live, 500) {
        let case = Matrix::default().cases("", &scenario, 1).remove(0);
        assert_eq!((case.transport, case.unfit_for(&client)), (Transport::Http, None));
        assert!(scenario.client.is_empty() && scenario.network.is_empty());
    }
}

#[test]
fn a_client_that_claims_no_transport_cannot_be_explored() {
    assert!(Generator::new(Profile::new("other", "1"), Mode::Live).is_none());
}

#[test]
fn a_scenario_is_harmless_only_if_all_of_it_is() {
    let ignores_ping = "[[fault]]\nwhen.on = 'probe'\ndo.stall = {}\n";
    let fails_a_call =
        "[[fault]]\nwhen = { method = 'tools/call', nth = 1 }\ndo.override.error.code = 1\n";
    let busy = "[[fault]]
                when = { method = 'tools/call', nth = 1 }
                do.stall = { what = 'session', for = '1m' }
                [[step]]\ndo = 'call'\n";
    for (rest, harmless) in [
        (format!("{busy}timeout = '80s'"), true),
        (format!("{busy}timeout = '79s'"), false),
        (format!("{busy}timeout = '80s'\ncancel_after = '1s'"), false),
        (ignores_ping.to_owned(), true),
        (format!("{ignores_ping}{fails_a_call}"), true),
        (format!("{fails_a_call}{fails_a_call}"), false),
        (format!("{ignores_ping}[[fault]]\ndo.stall = {{}}"), false),
        (format!("{ignores_ping}[[step]]\ndo = 'call'\ntimeout = '1s'"), false),
    ] {
        assert_eq!(fairness::harmless(&scenario(&rest)), Some(harmless), "{rest}");
    }
}

#[test]
fn shrinking_keeps_the_two_sides_of_a_race_at_the_same_instant() {
    let large = scenario(
        "seed = 99
         calm = '30m'
         client = { retries = 2 }
         fault = [
           { when = { method = 'ping' }, do.stall = {} },
           { when = { at = '77s 13ms' }, do.cut = { status = 1 } },
         ]
         step = [
           { at = '3s', do = 'call', every = '1m', tool = 'charge' },
           { at = '77s 13ms', do = 'reconnect', eager = true },
         ]",
    );
    let has_race = |scenario: &Scenario| {
        let cut = scenario.faults.iter().find(|fault| matches!(fault.action, Action::Cut(_)));
        let reconnect = scenario.steps.iter().find(|step| step.verb == Verb::Reconnect);
        cut.zip(reconnect).is_some_and(|(cut, reconnect)| cut.when.at == Some(reconnect.at))
    };
    let small = "harmless = false
                 calm = '2s'
                 fault = [{ when = { at = '1s' }, do.cut = {} }]
                 step = [{ at = '1s', do = 'reconnect' }]";
    assert_eq!(shrink(large, 600, has_race), scenario(small));
}

#[test]
fn shrinking_never_makes_a_scenario_unfair() {
    let reopens = scenario(
        "step = [{ do = 'connect' }, { at = '1s', do = 'close' }, { at = '2s', do = 'connect' }]",
    );
    let connects = |scenario: &Scenario| {
        scenario.steps.iter().filter(|step| step.verb == Verb::Connect).count()
    };
    assert_eq!(shrink(reopens, 600, |scenario| connects(scenario) == 2).steps.len(), 3);
}

#[test]
fn shrinking_stops_at_its_budget() {
    let mut asked = 0;
    let generated = generate(Reference::default().profile(), Mode::Simulated, 1).next().unwrap();
    shrink(generated.scenario, 3, |_| {
        asked += 1;
        false
    });
    assert_eq!(asked, 3);
}

#[test]
fn an_exploration_in_which_no_fault_fired_does_not_pass() {
    let idle = Totals { runs: 5, idle: 5, ..Totals::default() };
    assert_eq!(idle.verdict(), Verdict::Inconclusive);
    assert_eq!(Totals { passed: 1, ..idle }.verdict(), Verdict::Pass);
    assert_eq!(Totals { passed: 1, inconclusive: 1, ..idle }.verdict(), Verdict::Inconclusive);
}
