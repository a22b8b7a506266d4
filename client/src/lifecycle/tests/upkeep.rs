//! Recycling, refreshing the tools, and shutdown.

use super::*;

#[test]
fn an_idle_child_goes_dormant_with_its_tools_and_the_next_call_wakes_it() {
    let mut rig = Rig::new(exact().idle_limit(Some(secs(30)))).stdio().serving();
    assert_eq!((rig.tick(), rig.state()), (secs(30), State::Dormant));
    assert!(!rig.saw(&Output::Withdraw) && rig.machine.status().failures == 0);
    rig.call();
    assert_eq!(rig.refuse_until_parked(), [0, 1, 2, 4, 8, 16]);
}

#[test]
fn recycling_waits_for_calls_in_flight() {
    let mut rig =
        Rig::new(exact().idle_limit(Some(secs(5))).lifetime_limit(Some(secs(9)))).stdio().serving();
    let call = rig.call();
    rig.wait(secs(100));
    rig.report(Report::CallEnded(call, Ok(())));
    assert_eq!((rig.outcome(call), rig.state()), (Some(Ok(())), State::Dormant));
}

#[test]
fn lifetime_wins_a_tie_and_http_never_recycles() {
    let policy = exact().idle_limit(Some(secs(9))).lifetime_limit(Some(secs(9)));
    let mut child = Rig::new(policy.clone()).stdio().serving();
    child.tick();
    let by_lifetime = |output: &Output| matches!(output, Output::Transition { to: State::Dormant, reason, .. } if reason.contains("lifetime"));
    assert_eq!(child.take(by_lifetime), 1);
    assert_eq!(Rig::new(policy).serving().tick(), secs(180));
}

#[test]
fn a_call_during_recycling_gets_the_next_child_once_the_old_is_gone() {
    let mut rig = Rig::new(exact().idle_limit(Some(secs(30)))).stdio().serving();
    rig.closes_hang = true;
    rig.tick();
    rig.call();
    assert_eq!(rig.attempts.len(), 1);
    rig.report(Report::Closed);
    assert_eq!(rig.attempts.len(), 2);
}

#[test]
fn a_request_during_a_close_waits_until_the_old_child_is_gone() {
    let mut rig = Rig::new(exact()).stdio().serving();
    rig.closes_hang = true;
    rig.fail(Cause::Permanent);
    rig.reconnect();
    assert_eq!(rig.attempts.len(), 1);
    rig.report(Report::Closed);
    assert_eq!(rig.attempts.len(), 2);
}

#[test]
fn a_session_is_ended_politely_unless_it_is_known_to_be_dead() {
    for (cause, polite) in [(Cause::Faulty, true), (Cause::SessionLost, false)] {
        let mut rig = Rig::new(exact()).started();
        rig.fail(cause);
        assert!(rig.ordered(Order::Close { polite }), "{cause:?}");
    }
}

#[test]
fn a_storm_of_changes_is_listed_one_at_a_time_at_growing_pauses() {
    let mut rig = Rig::new(exact()).stdio().proven();
    let refreshes =
        |rig: &mut Rig| rig.take(|output| matches!(output, Output::To(_, Order::Refresh)));
    rig.report(Report::ToolsChanged);
    let pauses = [(); 10].map(|()| {
        (0..50).for_each(|_| rig.report(Report::ToolsChanged));
        assert_eq!(refreshes(&mut rig), 1);
        rig.report(Report::Refreshed(Ok(())));
        rig.tick().as_millis()
    });
    assert_eq!(pauses, [250, 500, 1000, 2000, 4000, 8000, 16000, 32000, 60000, 60000]);
    rig.report(Report::Refreshed(Ok(())));
    rig.wait(secs(60));
    rig.report(Report::ToolsChanged);
    assert_eq!(refreshes(&mut rig), 2);
}

#[test]
fn the_pause_between_lists_starts_over_after_a_lull() {
    for (quiet, pause) in [(2_249, 500), (2_250, 250)] {
        let mut rig = Rig::new(exact()).stdio().proven();
        rig.report(Report::ToolsChanged);
        rig.report(Report::Refreshed(Ok(())));
        rig.wait(Duration::from_millis(quiet));
        rig.report(Report::ToolsChanged);
        rig.wait(Duration::from_millis(1));
        rig.report(Report::Refreshed(Ok(())));
        rig.report(Report::ToolsChanged);
        assert_eq!(rig.tick().as_millis(), pause);
    }
}

#[test]
fn a_change_announced_during_the_handshake_is_not_missed() {
    let mut rig = Rig::new(exact()).started();
    rig.report(Report::ToolsChanged);
    rig.connect();
    assert!(rig.ordered(Order::Refresh));
}

#[test]
fn a_refresh_that_fails_or_hangs_keeps_the_tools_and_is_tried_again() {
    let mut rig = Rig::new(exact()).stdio().proven();
    rig.report(Report::ToolsChanged);
    rig.report(Report::Refreshed(Err(failure(Cause::Rejected))));
    rig.tick();
    assert_eq!((rig.tick(), rig.ordered(Order::AbortRefresh)), (secs(60), true));
    rig.outputs.retain(|output| matches!(output, Output::Publish | Output::Withdraw));
    rig.tick();
    assert_eq!(rig.outputs, [Output::To(rig.machine.epoch, Order::Refresh)]);
}

#[test]
fn a_refresh_whose_session_is_gone_leaves_the_tools_to_the_next_connection() {
    let mut rig = Rig::new(exact()).proven();
    rig.report(Report::ToolsChanged);
    rig.report(Report::Refreshed(Err(failure(Cause::SessionLost))));
    assert!(!rig.saw(&Output::Withdraw) && !rig.saw(&Output::Publish));
    rig.connect();
    assert!(rig.saw(&Output::Publish));
}

#[test]
fn shutdown_fails_calls_withdraws_tools_and_forces_the_close() {
    let mut rig = Rig::new(exact().max_concurrent_calls(Some(1))).serving();
    rig.closes_hang = true;
    let calls = [rig.call(), rig.call()];
    rig.feed(Input::Shutdown);
    let fates = calls
        .map(|call| rig.error(call).map(|error| (error.kind(), error.may_have_run())).unwrap());
    assert_eq!(fates, [(ErrorKind::Cancelled, true), (ErrorKind::Cancelled, false)]);
    assert!(rig.saw(&Output::Withdraw));
    assert_eq!(
        (rig.tick(), rig.ordered(Order::Kill), rig.state()),
        (secs(10), true, State::Closed)
    );
}

#[test]
fn errors_during_shutdown_are_not_failures_and_nothing_connects_afterwards() {
    let mut rig = Rig::new(exact()).serving();
    rig.closes_hang = true;
    rig.feed(Input::Shutdown);
    rig.fail(Cause::Disconnected);
    rig.reconnect();
    rig.call();
    rig.feed(Input::Start);
    rig.wait(secs(9999));
    assert_eq!(
        (rig.state(), rig.attempts.len(), rig.machine.status().failures),
        (State::Closed, 1, 0)
    );
}
