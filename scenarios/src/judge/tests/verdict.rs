//! From the ledger to the verdict of a scripted run.

use std::time::Duration;

use super::story::Story;
use crate::{
    judge::{is_sound, judge, verdict::needs_optional_behaviour},
    model::{
        adapter::Feature,
        check::{Check, Level, Verdict::*},
        history::{Event, Stage},
        scenario::{Target, Verb},
    },
};

const ON_PING: &str = "[[fault]]\nwhen.method = 'ping'\ndo.stall = {}";
const ON_CHARGE: &str = "[[fault]]\nwhen.tool = 'charge'\ndo.stall = {}";

impl Story {
    fn survives(self) -> Self {
        self.recovery().probe().succeed()
    }
}

/// A run in which the client works, and no planned fault fires.
fn quiet_run(story: Story) -> Story {
    story.working().survives().end()
}

#[test]
fn a_run_passes_only_if_its_fault_fired() {
    let story = Story::stdio().with(ON_CHARGE).working();
    let never_fired = "a fault never fired: `stall` when `tool=charge`";
    story.clone().survives().end().assert_verdict(Inconclusive, never_fired);
    story.fire().survives().end().assert_verdict(Pass, "");
}

#[test]
fn a_fault_of_the_second_server_must_fire_too() {
    let story = Story::stdio().with("[[second.fault]]\ndo.stall = {}");
    quiet_run(story.clone()).assert_verdict(Inconclusive, "a fault never fired");
    quiet_run(story.at(Target::Second).fire().at(Target::Main)).assert_verdict(Pass, "");
}

#[test]
fn optional_behaviour_that_never_showed_skips_other_clients_only() {
    quiet_run(Story::stdio().with(ON_PING)).assert_verdict(Skip, "the optional thing");
    quiet_run(Story::stdio().with(ON_PING).ours()).assert_verdict(Inconclusive, "never fired");
}

#[test]
fn a_fault_is_optional_if_it_needs_a_stream_a_probe_or_an_idle_socket() {
    for (fault, is_optional) in [
        ("when.on = 'listen'\ndo.cut = {}", true),
        ("when.verb = 'DELETE'\ndo.cut = {}", true),
        ("when.method = 'tools/list'\ndo.cut = {}", true),
        ("when.method = 'initialize'\ndo.cut = {}", false),
        ("when.oauth = 'metadata'\ndo.cut = {}", true),
        ("when.oauth = 'token'\ndo.cut = {}", false),
        ("do.inject.notify = 'progress'", true),
        ("when.at = '1s'\ndo.cut.how = 'reset'", true),
        ("when.delay = '1s'\ndo.stall.what = 'reading'", true),
        ("do.cut.how = 'reset'", false),
        ("when.at = '1s'\ndo.cut = {}", false),
    ] {
        let found = needs_optional_behaviour(&toml::from_str(fault).unwrap());
        assert_eq!(found, is_optional, "{fault}");
    }
}

#[test]
fn a_fault_that_never_fired_is_a_skip_for_a_client_that_died_and_claims_no_reconnect() {
    let story = Story::stdio().with(ON_CHARGE).about(Check::Settles).working();
    let dies = |story: Story| story.recovery().probe().fail().end();
    dies(story.clone().without_reconnect()).assert_verdict(Skip, "never met this fault");
    dies(story.clone()).assert_verdict(Inconclusive, "never fired");
    story.without_reconnect().survives().end().assert_verdict(Inconclusive, "never fired");
}

#[test]
fn a_fault_that_a_declared_design_avoids_is_a_skip() {
    let timed = || Story::stdio().with("[[fault]]\nwhen.at = '10s'\ndo.cut = {}");
    quiet_run(timed().claiming([Feature::SessionPerCall])).assert_verdict(Skip, "keeps no session");
    quiet_run(timed()).assert_verdict(Inconclusive, "never fired");

    let serial = || Story::stdio().with(ON_CHARGE).claiming([Feature::OneCallAtATime]);
    let unsent = serial().working().call("charge").cancel().fail().survives().end();
    unsent.assert_verdict(Skip, "one call at a time");
    quiet_run(serial()).assert_verdict(Inconclusive, "never fired");
}

#[test]
fn a_step_that_waits_for_a_state_must_happen() {
    let story = Story::stdio().with("[[step]]\ndo = 'call'\nwhen = 'parked'");
    quiet_run(story.clone().ours()).assert_verdict(Inconclusive, "a step never happened");
    quiet_run(story).assert_verdict(Skip, "a step never happened");
    let story = Story::stdio().ours().working().step("do = 'call', when = 'parked'");
    story.succeed().end().assert_verdict(Pass, "");
}

#[test]
fn a_client_that_never_works_passes_nothing() {
    let story = Story::stdio().with("harmless = false").connected().call("echo").fail().end();
    story.assert_verdict(Inconclusive, "no call succeeded");
}

#[test]
fn an_unfinished_run_can_fail_and_cannot_pass() {
    let story = Story::stdio().working().survives();
    story.assert_verdict(Inconclusive, "the run was cut short");
    story.clone().push(Event::Stopped("why".into())).assert_verdict(Inconclusive, "short: why");
    story.crash().assert_verdict(Fail, "");
}

#[test]
fn a_pass_needs_a_met_obligation_of_the_main_check() {
    let story = || Story::stdio().about(Check::AtMostOnce).working();
    story().end().assert_verdict(Inconclusive, "`at-most-once` had nothing to judge");
    story().call("charge").succeed().end().assert_verdict(Pass, "");
}

#[test]
fn it_must_be_met_once_the_faults_have_begun() {
    let story = || Story::stdio().about(Check::AtMostOnce).working();
    let (charge, fault) = (|it: Story| it.call("charge").succeed(), "do.inject.notify = 'log'");
    charge(story()).fault(fault).end().assert_verdict(Inconclusive, "nothing to judge");
    charge(story().fault(fault)).end().assert_verdict(Pass, "");
}

#[test]
fn what_only_sets_the_scene_earns_no_pass() {
    for (ms, verdict) in [(8_999, Inconclusive), (9_000, Pass)] {
        let story = Story::stdio().with("begins = '10s'").about(Check::AtMostOnce).working();
        story.wait(ms).call("charge").succeed().linger().assert_verdict(verdict, "");
    }
}

#[test]
fn a_scenario_that_names_its_rules_needs_one_of_those() {
    let story = || Story::stdio().with("rules = ['cancel-untold']").about(Check::Protocol);
    quiet_run(story()).assert_verdict(Skip, "nothing to judge: the client cancelled no call");
    quiet_run(story().ours()).assert_verdict(Inconclusive, "`protocol` had nothing to judge");
    let cancelled = story().working().call("sleep").arrives().cancel().fail().withdraw();
    cancelled.end().assert_verdict(Pass, "");
}

#[test]
fn an_excuse_is_no_pass() {
    let story = Story::http().about(Check::AtMostOnce).working().call("charge").arrives().ran();
    let story = story.status(429).arrives().ran().serve().returns("real").end();
    story.assert_verdict(Skip, "`at-most-once/ran-twice` was excused as `server-said-refused`");
}

#[test]
fn staying_dead_fails_only_a_client_that_claims_to_reconnect() {
    let story = Story::stdio().about(Check::Recovers).working().fault("do.cut = {}").exit();
    let story = story.stays_dead().end();
    story.assert_verdict(Fail, "");
    story.without_reconnect().assert_verdict(Skip, "does not claim `reconnect`");
}

#[test]
fn an_older_history_in_which_the_harness_connected_afresh_is_a_skip() {
    let story = Story::stdio().with("harmless = false").about(Check::Recovers);
    let failed = story.ask(Verb::Connect).refuse().fail();
    let replaced = failed.recovery().tidy(Verb::Close).tidy(Verb::Connect).probe().succeed();
    replaced.end().assert_verdict(Skip, "`first-connect-failed`");
}

#[test]
fn what_every_run_meets_earns_a_pass_only_where_it_is_named_or_all_that_is_owed() {
    let run = |scenario| {
        Story::stdio().with(scenario).call("echo").succeed().fault("do.inject.notify = 'log'").end()
    };
    run("").assert_verdict(Inconclusive, "nothing to judge");
    run("rules = ['crash']").assert_verdict(Pass, "");
    run("harmless = false").assert_verdict(Pass, "");
}

#[test]
fn a_timeout_that_sets_the_scene_must_happen() {
    let story = Story::stdio().with("begins = '10s'").connected();
    let slow = story.step("do = 'call', tool = 'sleep', timeout = '3s', ends = 'timeout'");
    slow.clone().succeed().wait(10_000).survives().end().assert_verdict(Skip, "did not time out");
    slow.fail().wait(10_000).survives().end().assert_verdict(Pass, "");
}

#[test]
fn a_client_that_is_not_back_when_the_scenario_begins_may_have_nothing_to_show() {
    let story = Story::stdio().dropped_to_set_the_scene().about(Check::AtMostOnce).end();
    story.assert_verdict(Skip, "not yet back");
    story.ours().assert_verdict(Inconclusive, "nothing to judge");
}

#[test]
fn expectations_of_our_policy_skip_another_client() {
    let story = Story::stdio().with("[[expect]]\ncount = 'runs'\nat_least = 1");
    let story = quiet_run(story.about(Check::Expect));
    story.assert_verdict(Skip, "the reference client's own policy");
    story.ours().assert_verdict(Pass, "");
}

#[test]
fn a_finding_below_the_threshold_is_reported_but_passes() {
    let history = Story::stdio().working().crash().end().history;
    assert_eq!(judge(&history, Level::Practice).verdict, Fail);
    let lenient = judge(&history, Level::Should);
    assert_eq!((lenient.verdict, lenient.findings.len()), (Pass, 1));
}

#[test]
fn a_warning_never_fails_a_run() {
    let history = Story::http().begin().begin().call("echo").succeed().end().history;
    let judgement = judge(&history, Level::Warning);
    let levels: Vec<_> = judgement.findings.iter().map(|finding| finding.level).collect();
    assert_eq!((judgement.verdict, levels), (Pass, vec![Level::Warning]));
}

#[test]
fn a_run_is_sound_once_it_has_ended_with_a_tool_that_ran_for_a_call_that_succeeded() {
    let sent = || Story::stdio().call("echo").arrives();
    assert!(!is_sound(&sent().ran().fail().end().history));
    assert!(!is_sound(&sent().returns("real").end().history));
    assert!(!is_sound(&sent().ran().returns("real").history));
    assert!(is_sound(&sent().ran().returns("real").end().history));
}

#[test]
fn any_answer_shows_a_working_client_only_where_no_call_can_succeed() {
    for (scenario, is_enough) in [
        ("", false),
        ("server.tools = false", true),
        ("[[fault]]\ndo.mutate = 'revoke-tokens'", true),
    ] {
        let story = Story::http().with(scenario);
        assert!(!is_sound(&story.clone().end().history), "{scenario}");
        assert_eq!(is_sound(&story.list(&[]).end().history), is_enough, "{scenario}");
    }
}

#[test]
fn only_a_call_of_the_harness_on_the_client_as_the_faults_left_it_shows_survival() {
    let failed = || Story::stdio().recovery().probe().fail().wait(30_000);
    let fresh = || failed().stage(Stage::Shutdown).close().stage(Stage::Control);
    for (story, survived, recovery_s) in [
        (Story::stdio().probe().succeed(), None, None),
        (Story::stdio().recovery().call("echo").succeed(), None, None),
        (Story::stdio().survives(), Some(true), Some(0)),
        (failed().probe().wait(1_000).succeed(), Some(true), Some(31)),
        (failed(), Some(false), None),
        (fresh().perform(Verb::Connect).probe().succeed(), Some(false), None),
    ] {
        let judgement = story.judged();
        let expected = (survived, recovery_s.map(Duration::from_secs));
        assert_eq!((judgement.survived, judgement.recovery), expected);
    }
}

#[test]
fn a_pool_survives_only_if_both_of_its_clients_do() {
    let pool = Story::stdio().with("second = {}").at(Target::Second).perform(Verb::Connect);
    let second = pool.at(Target::Main).survives().at(Target::Second).probe().wait(2_000);
    assert_eq!(second.clone().fail().judged().survived, Some(false));
    let both = second.succeed().judged();
    assert_eq!((both.survived, both.recovery), (Some(true), Some(Duration::from_secs(2))));
}

#[test]
fn the_attempts_of_the_control_are_not_counted() {
    let story = Story::stdio().refuse().spawn().stage(Stage::Control).spawn();
    assert_eq!(story.judged().attempts, 2);
}

#[test]
fn a_fault_whose_call_failed_before_it_ran_is_a_skip_for_other_clients_only() {
    let lost = |story: Story| {
        let story = story
            .with(ON_CHARGE)
            .about(Check::Settles)
            .working()
            .step("do = 'call', tool = 'charge'");
        story.fail().survives().end()
    };
    lost(Story::stdio()).assert_verdict(Skip, "failed before it ran");
    lost(Story::stdio().ours()).assert_verdict(Inconclusive, "never fired");
}

#[test]
fn an_error_in_prose_earns_no_pass_for_telling_the_truth() {
    let failed = |features: &[Feature]| {
        let story = Story::http().claiming(features.iter().copied());
        let story = story.with("rules = ['error-as-success']").about(Check::Truthful).working();
        story
            .call("charge")
            .arrives()
            .hit("do.override.status = 500")
            .status(500)
            .fail()
            .survives()
            .end()
    };
    failed(&[]).assert_verdict(Pass, "");
    failed(&[Feature::ThroughAModel]).assert_verdict(Skip, "errors are prose");
}
