//! What a run measures of the client.

use super::story::Story;
use crate::model::{
    history::Event,
    measured::{Outage, Resends, Wait},
    scenario::Verb,
};

/// The server is down from 1 s to 61 s, and the application calls at this interval.
fn outage(every: &str) -> Story {
    let file = format!(
        "calm = '10m'\nfault = [{{ when.at = '1s', do.outage.for = '1m' }}]\n\
         step = [{{ do = 'call', every = '{every}' }}]"
    );
    Story::stdio().with(&file).working().fire().times(3, |it| it.wait(10_000).refuse()).wait(30_000)
}

#[test]
fn a_recovery_is_timed_from_the_servers_return() {
    let back = |every| outage(every).wait(7_000).begin().call("echo").succeed().judged();
    let expected = Outage { outage_ms: 60_000, lag_ms: Some(7_000), attempts: 3 };
    assert_eq!(back("10s").measured.outage, Some(expected));
    assert_eq!(back("11s").measured.outage, None, "the lag would be the caller's own");
}

#[test]
fn never_needs_a_run_that_came_to_its_end() {
    assert_eq!(outage("10s").judged().measured.outage, None);
    assert_eq!(outage("10s").linger().judged().measured.outage.unwrap().lag_ms, None);
}

#[test]
fn a_timeout_is_one_that_the_client_chose_and_kept() {
    let stalled = |keys| Story::stdio().working().step(keys).arrives().hit("do.stall = {}");
    let waits = |story: Story| story.judged().measured.waits;
    let wait = |waited_ms, timed_out| [Wait { op: Verb::Call, waited_ms, timed_out }];
    assert_eq!(waits(stalled("do = 'call'").wait(60_000).fail()), wait(60_000, true));
    assert_eq!(waits(stalled("do = 'call'").wait(900_000).close().fail()), wait(900_000, false));
    assert_eq!(waits(stalled("do = 'call'").wait(60_000).close().fail()), []);
    assert_eq!(waits(stalled("do = 'call', timeout = '60s'").wait(60_000).fail()), []);
}

#[test]
fn resends_are_counted_apart_for_calls_with_side_effects() {
    let lost = |story: Story, tool| story.call(tool).arrives().hit("do.cut = {}").exit().begin();
    let story = lost(lost(Story::stdio().working(), "echo").succeed(), "charge").fail();
    let measured = story.judged().measured;
    assert_eq!(measured.read_only, Resends { lost: 1, resent: 1 });
    assert_eq!(measured.side_effects, Resends { lost: 1, resent: 0 });
}

#[test]
fn a_call_that_the_harness_cut_short_does_not_show_a_dead_client() {
    let waiting = || Story::stdio().working().recovery().probe();
    assert_eq!(waiting().push(Event::Stopped("enough".into())).judged().survived, None);
    assert_eq!(waiting().linger().judged().survived, Some(false));
}
