//! Queueing, deadlines, sending again, and the breaker.

use super::*;

#[test]
fn calls_run_concurrently_up_to_the_limit_and_in_order() {
    let mut rig = Rig::new(exact().max_concurrent_calls(Some(2))).serving();
    let calls = [(); 4].map(|()| rig.call());
    assert_eq!(calls.map(|call| rig.ordered(Order::Send(call))), [true, true, false, false]);
    rig.report(Report::CallEnded(calls[1], Ok(())));
    assert_eq!(calls.map(|call| rig.ordered(Order::Send(call))), [false, false, true, false]);
}

#[test]
fn while_connecting_calls_wait_in_a_bounded_queue_until_their_deadline() {
    let mut rig = Rig::new(exact().max_queued_calls(2)).started();
    let (hasty, patient, excess) = (rig.call_for(secs(5)), rig.call(), rig.call());
    assert_eq!(rig.outcome(excess), Some(Err(ErrorKind::NotSent)));
    assert_eq!((rig.tick(), rig.outcome(hasty)), (secs(5), Some(Err(ErrorKind::NotSent))));
    rig.connect();
    assert!(rig.ordered(Order::Send(patient)) && !rig.ordered(Order::Send(hasty)));
}

#[test]
fn a_call_is_sent_again_only_if_that_cannot_repeat_an_effect() {
    for (cause, delivery, repeatable, again) in [
        (Cause::Disconnected, Delivery::NotSent, false, true),
        (Cause::SessionLost, Delivery::Refused, false, true),
        (Cause::Unauthorized, Delivery::Refused, false, true),
        (Cause::Throttled, Delivery::Refused, false, true),
        (Cause::Disconnected, Delivery::Unknown, true, true),
        (Cause::Interrupted, Delivery::Unknown, true, true),
        (Cause::Disconnected, Delivery::Unknown, false, false),
        (Cause::SessionLost, Delivery::Unknown, false, false),
        (Cause::Interrupted, Delivery::Unknown, false, false),
        (Cause::Faulty, Delivery::Unknown, true, false),
    ] {
        let mut rig = Rig::new(exact()).proven();
        let call = rig.call();
        if repeatable {
            rig.feed(Input::Repeatable(call));
        }
        rig.end(call, cause, delivery);
        let expected = (!again).then_some(Err(ErrorKind::Unknown));
        assert_eq!(rig.outcome(call), expected, "{cause:?} {delivery:?} {repeatable}");
    }
}

#[test]
fn only_finding_the_connection_dead_costs_a_call_no_resend() {
    for (cause, delivery, outcome) in [
        (Cause::Disconnected, Delivery::NotSent, None),
        (Cause::Disconnected, Delivery::Refused, Some(Err(ErrorKind::Refused))),
        (Cause::Unauthorized, Delivery::NotSent, Some(Err(ErrorKind::NotSent))),
    ] {
        let mut rig = Rig::new(exact().resends(0)).proven();
        let call = rig.call();
        rig.end(call, cause, delivery);
        assert_eq!(rig.outcome(call), outcome, "{cause:?} {delivery:?}");
    }
}

#[test]
fn a_call_that_may_have_run_once_is_never_reported_as_not_sent() {
    let mut rig = Rig::new(exact()).proven();
    let call = rig.call();
    rig.feed(Input::Repeatable(call));
    rig.end(call, Cause::Disconnected, Delivery::Unknown);
    rig.refuse_until_parked();
    assert!(
        rig.error(call)
            .is_some_and(|error| error.may_have_run() && error.kind() == ErrorKind::Unknown)
    );
}

#[test]
fn leave_to_repeat_covers_one_send_because_the_tool_may_change() {
    let mut rig = Rig::new(exact()).proven();
    let call = rig.call();
    rig.feed(Input::Repeatable(call));
    rig.end(call, Cause::Disconnected, Delivery::Unknown);
    rig.connect();
    rig.end(call, Cause::Disconnected, Delivery::Unknown);
    assert_eq!(rig.outcome(call), Some(Err(ErrorKind::Unknown)));
}

#[test]
fn calls_that_meet_a_lost_session_together_each_learn_that_they_were_refused() {
    let mut rig = Rig::new(exact()).proven();
    let (first, second, silent) = (rig.call(), rig.call(), rig.call());
    rig.end(first, Cause::SessionLost, Delivery::Refused);
    rig.end(second, Cause::SessionLost, Delivery::Refused);
    assert_eq!(rig.tick(), Duration::from_millis(500));
    assert_eq!(
        [first, second, silent].map(|call| rig.outcome(call)),
        [None, None, Some(Err(ErrorKind::Unknown))]
    );
}

#[test]
fn a_throttled_call_waits_as_told_and_gives_up_after_two_more_tries() {
    let mut rig = Rig::new(exact()).proven();
    let call = rig.call();
    let throttled = Failure {
        retry_after: Some(secs(7)),
        ..failure(Cause::Throttled).delivery(Delivery::Refused)
    };
    for _ in 0..3 {
        assert!(rig.ordered(Order::Send(call)));
        rig.report(Report::CallEnded(call, Err(throttled.clone())));
        let hasty = rig.call_for(secs(5));
        assert_eq!(rig.error(hasty).unwrap().retry_after(), Some(secs(7)));
        assert!(!rig.ordered(Order::Send(call)));
        assert_eq!(rig.tick(), secs(7));
    }
    assert_eq!(rig.outcome(call), Some(Err(ErrorKind::Refused)));
}

#[test]
fn a_call_waits_out_a_pause_only_if_that_ends_before_its_deadline() {
    let failed = [ErrorKind::Refused, ErrorKind::NotSent].map(|kind| Some(Err(kind)));
    for (timeout, outcomes) in [(7, failed), (8, [None, None])] {
        let mut rig = Rig::new(exact()).proven();
        let sent = rig.call_for(secs(timeout));
        let throttled = failure(Cause::Throttled).delivery(Delivery::Refused);
        rig.report(Report::CallEnded(
            sent,
            Err(Failure { retry_after: Some(secs(7)), ..throttled }),
        ));
        let new = rig.call_for(secs(timeout));
        assert_eq!([sent, new].map(|call| rig.outcome(call)), outcomes);
    }
}

#[test]
fn a_403_fails_only_its_call() {
    let mut rig = Rig::new(exact()).serving();
    let call = rig.call();
    rig.end(call, Cause::Forbidden, Delivery::Refused);
    assert_eq!(rig.outcome(call), Some(Err(ErrorKind::Refused)));
    rig.succeed();
}

#[test]
fn three_failures_in_a_row_open_the_breaker_and_an_answer_breaks_the_row() {
    let mut rig = Rig::new(exact()).proven();
    for cause in
        [Cause::Faulty, Cause::Faulty, Cause::Rejected, Cause::Faulty, Cause::Faulty, Cause::Faulty]
    {
        let call = rig.call();
        assert!(rig.ordered(Order::Send(call)));
        rig.end(call, cause, Delivery::Unknown);
    }
    let call = rig.call();
    assert_eq!(rig.error(call).unwrap().retry_after(), Some(secs(60)));
}

#[test]
fn a_half_open_breaker_probes_first_and_a_new_connection_closes_it() {
    let mut rig = Rig::new(exact()).proven();
    for _ in 0..3 {
        rig.call_for(secs(1));
    }
    rig.wait(secs(61));
    let call = rig.call();
    rig.wait(secs(5));
    assert_eq!((rig.ordered(Order::Send(call)), rig.state()), (false, State::Connecting));
    rig.connect();
    assert!(rig.ordered(Order::Send(call)));
}

#[test]
fn a_call_that_times_out_or_is_dropped_is_cancelled_on_the_wire() {
    let mut rig = Rig::new(exact()).serving();
    let (slow, dropped) = (rig.call_for(secs(3)), rig.call());
    rig.feed(Input::Cancel(dropped));
    rig.tick();
    assert!(rig.ordered(Order::Abort(slow)) && rig.ordered(Order::Abort(dropped)));
    assert_eq!(rig.outcome(slow), Some(Err(ErrorKind::Timeout)));
}

#[test]
fn progress_extends_a_timeout_only_on_request_and_up_to_the_ceiling() {
    for (extend, lifetime) in [(false, 10), (true, 60)] {
        let mut rig = Rig::new(exact().call_ceiling(secs(60))).serving();
        let (call, began) = (CallId(0), rig.now);
        rig.feed(Input::Call { call, timeout: secs(10), extend });
        while rig.outcome(call).is_none() {
            rig.report(Report::Progress(call));
            rig.wait(secs(5));
        }
        assert_eq!(rig.now - began, secs(lifetime));
    }
}

#[test]
fn late_progress_on_a_call_that_timed_out_does_not_stand_in_for_the_check() {
    let mut rig = Rig::new(exact()).serving();
    let call = rig.call_for(secs(1));
    rig.tick();
    rig.report(Report::Progress(call));
    assert!(rig.machine.status().suspect);
}

#[test]
fn extreme_settings_overflow_nothing() {
    let longest = Duration::MAX;
    let policy = exact()
        .backoff(longest)
        .connect_timeout(longest)
        .attempt_interval(longest)
        .keepalive(longest);
    let mut rig = Rig::new(policy.jitter(f64::NAN).shutdown_timeout(longest)).serving();
    let call = rig.call_for(longest);
    rig.end(call, Cause::Disconnected, Delivery::NotSent);
    assert_eq!(rig.state(), State::Backoff);
}
