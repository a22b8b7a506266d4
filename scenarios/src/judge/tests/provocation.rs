//! Which fault a finding is put down to.

use super::story::Story;
use crate::model::{
    fault_kind::FaultKind::{self, *},
    scenario::Verb,
};

#[track_caller]
fn kind(story: Story, rule: &str) -> Option<FaultKind> {
    let findings = story.judged().findings;
    let finding = findings.iter().find(|it| it.rule.id == rule);
    let provocation = finding.unwrap_or_else(|| panic!("{findings:?}")).provocation?;
    assert!(story.history.describe_fault(provocation.at).is_some());
    Some(provocation.kind)
}

#[track_caller]
fn of_crash(story: Story) -> Option<FaultKind> {
    kind(story.crash(), "contained/crash")
}

#[test]
fn each_fault_is_taken_as_the_client_meets_it() {
    for (transport, fault, expected) in [
        ("http", "do.cut.how = 'reset'", ConnectionLost),
        ("http", "do.outage = {}", ConnectionLost),
        ("stdio", "do.cut = {}", ConnectionLost),
        ("stdio", "do.cut.how = 'close'", HalfExit),
        ("http", "do.stall = {}", Silence),
        ("http", "do.override.status = 503", ErrorStatus),
        ("http", "do.override.status = 401", ErrorStatus),
        ("http", "do.override.status = 404", SessionLost),
        ("sse", "do.override.status = 404", ErrorStatus),
        ("stdio", "do.override = { status = 500, error.code = -32603 }", ErrorReply),
        ("stdio", "do.override.set.'/result/isError' = true", ErrorReply),
        ("stdio", "do.corrupt = 'truncated'", DamagedReply),
        ("stdio", "do.corrupt = 'invalid-utf8'", Encoding),
        ("stdio", "do.reshape.bom = true", Encoding),
        ("stdio", r"do.override.body = '\ud83d'", Encoding),
        ("stdio", "do.reshape.split = 3", OddFraming),
        ("stdio", "do.reshape.pad = 2000000", LargeMessage),
        ("stdio", "do.inject.line = 'hello'", Junk),
        ("stdio", "do.inject = { fill = 9, stderr = true }", Stderr),
        ("stdio", "do.inject.notify = 'ping'", ServerMessage),
        ("stdio", "do.mutate.tools.add = ['new']", ToolsChanged),
        ("http", "do.mutate = 'expire-tokens'", Credentials),
    ] {
        let story = Story::on(transport.parse().unwrap()).working().call("echo").arrives();
        assert_eq!(of_crash(story.hit(fault)), Some(expected), "{transport} {fault}");
    }
    let stalled = |story: Story| of_crash(story.hit("do.stall = {}"));
    assert_eq!(stalled(Story::http().knock()), Some(SilentHandshake));
    assert_eq!(stalled(Story::http().working().request("tools/list")), Some(SilentListing));
}

#[test]
fn a_bug_that_needs_no_fault_has_none() {
    assert_eq!(of_crash(Story::http().working().get().status(405)), None);
}

#[test]
fn what_a_dying_client_still_meets_is_not_the_cause() {
    let cut = Story::http().working().call("echo").arrives().hit("do.cut = {}").cut();
    assert_eq!(of_crash(cut.delete().status(404)), Some(ConnectionLost));
}

#[test]
fn a_forgotten_session_counts_from_its_404() {
    let forgotten = Story::http().working().fault("do.mutate = 'forget-sessions'");
    assert_eq!(of_crash(forgotten.clone()), None);
    assert_eq!(of_crash(forgotten.request("ping").status(404)), Some(SessionLost));
}

#[test]
fn a_hang_is_put_down_to_what_hit_its_own_request() {
    let refused = Story::http().working().call("charge").arrives();
    let refused = refused.hit("do.override.status = 500").status(500);
    let story = refused.wait(1_000).request("ping").hit("do.inject.line = 'x'").serve().linger();
    assert_eq!(kind(story, "settles/missed-failure"), Some(ErrorStatus));
}

#[test]
fn a_client_that_has_fallen_silent_was_broken_before_the_latest_fault() {
    let refused = || {
        let story = Story::sse().working().call("echo").arrives();
        story.hit("do.override.status = 500").status(500).fail().call("echo")
    };
    let later = |story: Story| of_crash(story.wait(5_000).fault("do.inject.notify = 'ping'"));
    assert_eq!(later(refused().fail()), Some(ErrorStatus));
    assert_eq!(later(refused().succeed().perform(Verb::Tools)), Some(ServerMessage));
}

#[test]
fn a_large_call_that_never_arrives_is_put_down_to_what_blocked_it() {
    let deaf = Story::stdio().working().fault("do.stall.what = 'reading'").wait(5_000);
    assert_eq!(of_crash(deaf.step("do = 'call', bytes = 100000")), Some(Silence));
}

#[test]
fn a_change_of_tools_during_an_outage_is_not_why_a_client_stays_dead() {
    let down = Story::stdio().working().fault("do.outage = {}").wait(5_000);
    let story = down.fault("do.mutate.tools.add = ['new']").wait(5_000).stays_dead();
    assert_eq!(kind(story, "recovers/stayed-dead"), Some(ConnectionLost));
}
