//! What a finding says, and how findings are gathered.

use mcp_fault_servers::Revision;

use super::story::Story;
use crate::model::{adapter::ErrorKind, check::Level, rule::Reason, scenario::Verb};

fn broken_rules(story: &Story) -> Vec<&'static str> {
    story.judged().findings.iter().map(|finding| finding.rule.id.as_str()).collect()
}

#[test]
fn a_rule_has_one_finding_which_counts_the_later_breaches() {
    let judgement = Story::stdio().fault("do.cut = {}").crash().crash().crash().judged();
    let [finding] = &judgement.findings[..] else { panic!("{judgement:?}") };
    assert_eq!(finding.message, "the client crashed: boom");
    assert_eq!((&finding.evidence[..], finding.repeats), (&[0, 1][..], 2));
    assert_eq!(judgement.rules.iter().map(|tally| tally.broken).sum::<usize>(), 3);
}

#[test]
fn each_expectation_has_a_finding_of_its_own() {
    let expect = "expect = [{ count = 'runs', at_least = 1 }, { count = 'logins', exactly = 2 }]";
    let findings = Story::stdio().ours().with(expect).end().judged().findings;
    assert_eq!(
        Vec::from_iter(findings.iter().map(|finding| &finding.message)),
        ["expected at least 1 runs, and counted 0", "expected exactly 2 logins, and counted 0"]
    );
}

#[test]
fn excuses_are_counted_and_point_to_the_first() {
    let story = Story::stdio().times(2, |it| it.call("missing").fail()).call("echo").succeed();
    let rules = story.judged().rules;
    let tally = rules.iter().find(|tally| tally.rule.id == "contained/call-failed").unwrap();
    assert_eq!((tally.met, tally.broken), (1, 0));
    assert_eq!(tally.excused, [(Reason::FailureExpected, (2, 0))].into());
}

#[test]
fn the_most_serious_come_first_then_the_general_checks_and_then_the_earliest() {
    let story = Story::stdio().ours().step("do = 'tools', ends = 'ok'").fail().crash();
    let story = story.call("echo").fail().request("ping").violation("id-reused");
    assert_eq!(
        broken_rules(&story),
        ["protocol/id-reused", "contained/crash", "contained/call-failed", "expect/step"]
    );
}

#[test]
fn one_hang_is_one_finding_by_the_rule_that_says_most_about_its_cause() {
    let sent = || Story::stdio().spawn().call("charge").arrives();
    for (story, rule) in [
        (sent().exit().cancel().close(), "settles/missed-failure"),
        (sent().cancel().close(), "settles/outlives-cancel"),
        (sent().close(), "settles/outlives-close"),
        (sent(), "settles/no-timeout"),
        (Story::stdio().ask(Verb::Connect), "settles/too-slow"),
    ] {
        let mut broken = broken_rules(&story.wait(900_000).end());
        broken.retain(|id| id.starts_with("settles/"));
        assert_eq!(broken, [rule]);
    }
}

#[test]
fn a_findings_level_is_that_of_the_revision_that_was_agreed() {
    let lifecycle = Some("2025-11-25/basic/lifecycle");
    for (offered, level, page) in [
        (Revision::V2025_11_25, Level::Should, lifecycle),
        (Revision::V2024_11_05, Level::Practice, None),
    ] {
        let offer = serde_json::json!({"method": "initialize", "version": offered});
        let story = Story::stdio().with("harmless = false").spawn().request_with(offer).serve();
        let story = story.notify("notifications/initialized").call("sleep").arrives();
        let findings = story.wait(10_000).fail_as(ErrorKind::Timeout).linger().judged().findings;
        let found: Vec<_> = findings
            .iter()
            .map(|it| (it.rule.name.as_str(), it.level, it.page.as_deref()))
            .collect();
        assert_eq!(found, [("timeout-untold", level, page)]);
    }
}
