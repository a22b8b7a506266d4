//! The verdict on a client whose application cannot be seen.

use serde_json::json;

use super::story::Story;
use crate::{
    judge::has_seen_enough,
    model::{
        check::{Check, Level, Verdict::*},
        history::Stage,
    },
};

const ONCE: &str = "[[fault]]\nwhen = { tool = 'charge', nth = 1 }\ndo.cut = {}";

fn served(check: Check, scenario: &str) -> Story {
    Story::stdio().with(scenario).about(check).stage(Stage::Unscripted)
}

impl Story {
    /// A call that no operation of the history asked for.
    fn unseen_call(self, tool: &str, token: &str) -> Self {
        let call = json!({"method": "tools/call", "tool": tool, "token": token});
        self.request_with(call).ran().serve()
    }

    fn echo(self) -> Self {
        self.unseen_call("echo", "a")
    }
}

#[test]
fn a_pass_needs_a_client_a_fault_and_then_a_call() {
    let story = served(Check::Recovers, ONCE);
    story.assert_verdict(Inconclusive, "no client sent a message");
    let story = story.begin().echo();
    story.assert_verdict(Inconclusive, "never fired");
    let story = story.fire().exit().begin();
    story.assert_verdict(Inconclusive, "it was not asked");
    assert!(!has_seen_enough(&story.history));
    let story = story.echo();
    story.assert_verdict(Pass, "");
    assert!(has_seen_enough(&story.history));
}

#[test]
fn a_scenario_about_a_hidden_check_never_passes() {
    served(Check::Settles, ONCE).begin().fire().echo().assert_verdict(Inconclusive, "cannot see");
}

#[test]
fn a_check_that_can_be_seen_needs_a_met_obligation() {
    let story = served(Check::AtMostOnce, ONCE).begin().fire().echo();
    story.assert_verdict(Inconclusive, "`at-most-once` had nothing to judge");
    story.unseen_call("charge", "a").assert_verdict(Pass, "");
}

#[test]
fn a_run_may_end_early_only_if_its_fault_fires_once() {
    for (when, verdict, reason) in [
        ("first = 1", Pass, ""),
        ("at = '1s'", Pass, ""),
        ("first = 2", Inconclusive, "ended before"),
        ("at = '1s', every = '1s'", Inconclusive, "ended before"),
        ("nth = 1, per_session = true", Inconclusive, "ended before"),
    ] {
        let fault = format!("[[fault]]\nwhen = {{ {when} }}\ndo.cut = {{}}");
        let story = served(Check::Recovers, &fault).begin().fire().echo();
        story.assert_verdict(verdict, reason);
        story.stage(Stage::Calm).assert_verdict(Pass, "");
    }
}

#[test]
fn a_repeated_charge_is_neither_a_pass_nor_an_accusation() {
    let story = served(Check::AtMostOnce, ONCE).begin().unseen_call("charge", "a");
    let story = story.fire().exit().begin().unseen_call("charge", "b");
    story.assert_verdict(Pass, "");
    let story = story.unseen_call("charge", "a");
    story.assert_verdict(Inconclusive, "`at-most-once` may be broken");
    let finding = &story.judged().findings[0];
    assert_eq!(finding.level, Level::Warning);
    assert!(finding.message.ends_with("only if nobody asked it to)"), "{}", finding.message);
}

#[test]
fn a_call_that_only_reads_may_be_repeated() {
    served(Check::Recovers, "").begin().echo().echo().assert_verdict(Pass, "");
}

#[test]
fn a_storm_of_spawns_may_be_a_busy_application() {
    let story = served(Check::Paced, ONCE).times(40, |it| it.spawn().fire().exit().wait(10));
    story.begin().echo().assert_verdict(Inconclusive, "`paced` may be broken");
}

#[test]
fn a_storm_of_pings_is_the_clients_own() {
    let story = served(Check::Recovers, "").begin().times(101, |it| it.request("ping"));
    story.echo().assert_verdict(Fail, "");
}

#[test]
fn a_restart_after_a_harmless_fault_may_be_the_users() {
    let story = served(Check::Contained, ONCE).begin().echo().begin().echo().fire().echo();
    story.assert_verdict(Inconclusive, "ended before");
    let story = story.stage(Stage::Calm);
    story.assert_verdict(Pass, "");
    story.begin().assert_verdict(Inconclusive, "`contained` may be broken");
}

#[test]
fn a_process_that_outlives_its_input_fails() {
    for (stay_ms, verdict) in [(75_000, Pass), (75_001, Fail)] {
        let story = served(Check::CleanExit, "").begin().echo().stdin_closed();
        assert!(!has_seen_enough(&story.history));
        let story = story.wait(stay_ms).exit();
        assert!(has_seen_enough(&story.history));
        story.assert_verdict(verdict, "");
    }
}

#[test]
fn an_optional_fault_that_never_fired_is_a_skip_only_once_the_faults_are_over() {
    for (method, is_calm, verdict) in
        [("ping", true, Skip), ("ping", false, Inconclusive), ("initialize", true, Inconclusive)]
    {
        let fault = format!("[[fault]]\nwhen.method = '{method}'\ndo.cut = {{}}");
        let story = served(Check::Recovers, &fault).when(is_calm, |it| it.stage(Stage::Calm));
        story.begin().echo().assert_verdict(verdict, "");
    }
}

#[test]
fn a_listing_shows_recovery_only_where_there_are_no_tools_to_call() {
    for (tools, verdict) in [(true, Inconclusive), (false, Pass)] {
        let story = served(Check::Recovers, &format!("server.tools = {tools}\n{ONCE}"));
        story.begin().fire().list(&[]).assert_verdict(verdict, "");
    }
}

#[test]
fn a_login_may_be_the_users_first() {
    let story = Story::http().with("server.oauth = {}").about(Check::Recovers);
    story.stage(Stage::Unscripted).login().begin().echo().assert_verdict(Pass, "");
}
