//! Recycling, refreshing the tools, and shutdown.

use super::*;

#[test]
fn an_idle_child_goes_dormant_with_its_tools_and_the_next_call_wakes_it() {
    let mut harness = Harness::new(without_jitter().idle_limit(Some(secs(30)))).stdio().serving();
    assert_eq!((harness.tick(), harness.state()), (secs(30), State::Dormant));
    assert!(!harness.saw(&Output::Withdraw) && harness.machine.status().failures == 0);
    harness.call();
    assert_eq!(harness.refuse_until_parked(), [0, 1, 2, 4, 8, 16]);
}

#[test]
fn recycling_waits_for_calls_in_flight() {
    let mut harness =
        Harness::new(without_jitter().idle_limit(Some(secs(5))).lifetime_limit(Some(secs(9))))
            .stdio()
            .serving();
    let call = harness.call();
    harness.wait(secs(100));
    harness.report(Report::CallEnded(call, Ok(())));
    assert_eq!((harness.outcome(call), harness.state()), (Some(Ok(())), State::Dormant));
}

#[test]
fn lifetime_wins_a_tie_and_http_never_recycles() {
    let policy = without_jitter().idle_limit(Some(secs(9))).lifetime_limit(Some(secs(9)));
    let mut child = Harness::new(policy.clone()).stdio().serving();
    child.tick();
    let by_lifetime = |output: &Output| match output {
        Output::Transition { to: State::Dormant, reason, .. } => reason.contains("lifetime"),
        _ => false,
    };
    assert_eq!(child.take(by_lifetime), 1);
    assert_eq!(Harness::new(policy).serving().tick(), secs(180));
}

#[test]
fn a_call_during_recycling_gets_the_next_child_once_the_old_is_gone() {
    let mut harness = Harness::new(without_jitter().idle_limit(Some(secs(30)))).stdio().serving();
    harness.closes_hang = true;
    harness.tick();
    harness.call();
    assert_eq!(harness.attempts.len(), 1);
    harness.report(Report::Closed);
    assert_eq!(harness.attempts.len(), 2);
}

#[test]
fn a_request_during_a_close_waits_until_the_old_child_is_gone() {
    let mut harness = Harness::new(without_jitter()).stdio().serving();
    harness.closes_hang = true;
    harness.fail(Cause::Permanent);
    harness.reconnect();
    assert_eq!(harness.attempts.len(), 1);
    harness.report(Report::Closed);
    assert_eq!(harness.attempts.len(), 2);
}

#[test]
fn a_session_is_ended_gracefully_unless_it_is_known_to_be_dead() {
    for (cause, mode) in
        [(Cause::Faulty, CloseMode::Graceful), (Cause::SessionLost, CloseMode::Abrupt)]
    {
        let mut harness = Harness::new(without_jitter()).started();
        harness.fail(cause);
        assert!(harness.ordered(Order::Close(mode)), "{cause:?}");
    }
}

#[test]
fn a_burst_of_changes_is_listed_one_at_a_time_at_growing_pauses() {
    let mut harness = Harness::new(without_jitter()).stdio().proven();
    let refreshes = |harness: &mut Harness| {
        harness.take(|output| matches!(output, Output::To(_, Order::Refresh)))
    };
    harness.report(Report::ToolsChanged);
    let pauses = [(); 10].map(|()| {
        (0..50).for_each(|_| harness.report(Report::ToolsChanged));
        assert_eq!(refreshes(&mut harness), 1);
        harness.report(Report::Refreshed(Ok(())));
        harness.tick().as_millis()
    });
    assert_eq!(pauses, [250, 500, 1000, 2000, 4000, 8000, 16000, 32000, 60000, 60000]);
    harness.report(Report::Refreshed(Ok(())));
    harness.wait(secs(60));
    harness.report(Report::ToolsChanged);
    assert_eq!(refreshes(&mut harness), 2);
}

#[test]
fn the_pause_between_lists_starts_over_after_a_quiet_period() {
    for (quiet, pause) in [(2_249, 500), (2_250, 250)] {
        let mut harness = Harness::new(without_jitter()).stdio().proven();
        harness.report(Report::ToolsChanged);
        harness.report(Report::Refreshed(Ok(())));
        harness.wait(Duration::from_millis(quiet));
        harness.report(Report::ToolsChanged);
        harness.wait(Duration::from_millis(1));
        harness.report(Report::Refreshed(Ok(())));
        harness.report(Report::ToolsChanged);
        assert_eq!(harness.tick().as_millis(), pause);
    }
}

#[test]
fn a_change_announced_during_the_handshake_is_not_missed() {
    let mut harness = Harness::new(without_jitter()).started();
    harness.report(Report::ToolsChanged);
    harness.connect();
    assert!(harness.ordered(Order::Refresh));
}

#[test]
fn a_refresh_that_fails_or_hangs_keeps_the_tools_and_is_tried_again() {
    let mut harness = Harness::new(without_jitter()).stdio().proven();
    harness.report(Report::ToolsChanged);
    harness.report(Report::Refreshed(Err(failure(Cause::Rejected))));
    harness.tick();
    assert_eq!((harness.tick(), harness.ordered(Order::AbortRefresh)), (secs(60), true));
    harness.outputs.retain(|output| matches!(output, Output::Publish | Output::Withdraw));
    harness.tick();
    assert_eq!(harness.outputs, [Output::To(harness.machine.epoch, Order::Refresh)]);
}

#[test]
fn a_refresh_whose_session_is_gone_leaves_the_tools_to_the_next_connection() {
    let mut harness = Harness::new(without_jitter()).proven();
    harness.report(Report::ToolsChanged);
    harness.report(Report::Refreshed(Err(failure(Cause::SessionLost))));
    assert!(!harness.saw(&Output::Withdraw) && !harness.saw(&Output::Publish));
    harness.connect();
    assert!(harness.saw(&Output::Publish));
}

#[test]
fn shutdown_fails_calls_withdraws_tools_and_forces_the_close() {
    let mut harness = Harness::new(without_jitter().max_concurrent_calls(Some(1))).serving();
    harness.closes_hang = true;
    let calls = [harness.call(), harness.call()];
    harness.feed(Input::Shutdown);
    let errors = calls
        .map(|call| harness.error(call).map(|error| (error.kind(), error.may_have_run())).unwrap());
    assert_eq!(errors, [(ErrorKind::Cancelled, true), (ErrorKind::Cancelled, false)]);
    assert!(harness.saw(&Output::Withdraw));
    assert_eq!(
        (harness.tick(), harness.ordered(Order::Kill), harness.state()),
        (secs(10), true, State::Closed)
    );
}

#[test]
fn errors_during_shutdown_are_not_failures_and_nothing_connects_afterwards() {
    let mut harness = Harness::new(without_jitter()).serving();
    harness.closes_hang = true;
    harness.feed(Input::Shutdown);
    harness.fail(Cause::Disconnected);
    harness.reconnect();
    harness.call();
    harness.feed(Input::Start);
    harness.wait(secs(9999));
    assert_eq!(
        (harness.state(), harness.attempts.len(), harness.machine.status().failures),
        (State::Closed, 1, 0)
    );
}
