//! Queueing, deadlines, sending again, and the breaker.

use super::*;

#[test]
fn calls_run_concurrently_up_to_the_limit_and_in_order() {
    let mut harness = Harness::new(without_jitter().max_concurrent_calls(Some(2))).serving();
    let calls = [(); 4].map(|()| harness.call());
    assert_eq!(calls.map(|call| harness.ordered(Order::Send(call))), [true, true, false, false]);
    harness.report(Report::CallEnded(calls[1], Ok(())));
    assert_eq!(calls.map(|call| harness.ordered(Order::Send(call))), [false, false, true, false]);
}

#[test]
fn while_connecting_calls_wait_in_a_bounded_queue_until_their_deadline() {
    let mut harness = Harness::new(without_jitter().max_queued_calls(2)).started();
    let (short, long, excess) = (harness.call_for(secs(5)), harness.call(), harness.call());
    assert_eq!(harness.outcome(excess), Some(Err(ErrorKind::NotSent)));
    assert_eq!((harness.tick(), harness.outcome(short)), (secs(5), Some(Err(ErrorKind::NotSent))));
    harness.connect();
    assert!(harness.ordered(Order::Send(long)) && !harness.ordered(Order::Send(short)));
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
        let mut harness = Harness::new(without_jitter()).proven();
        let call = harness.call();
        if repeatable {
            harness.feed(Input::Repeatable(call));
        }
        harness.end(call, cause, delivery);
        let expected = (!again).then_some(Err(ErrorKind::Unknown));
        assert_eq!(harness.outcome(call), expected, "{cause:?} {delivery:?} {repeatable}");
    }
}

#[test]
fn only_finding_the_connection_dead_costs_a_call_no_resend() {
    for (cause, delivery, outcome) in [
        (Cause::Disconnected, Delivery::NotSent, None),
        (Cause::Disconnected, Delivery::Refused, Some(Err(ErrorKind::Refused))),
        (Cause::Unauthorized, Delivery::NotSent, Some(Err(ErrorKind::NotSent))),
    ] {
        let mut harness = Harness::new(without_jitter().resends(0)).proven();
        let call = harness.call();
        harness.end(call, cause, delivery);
        assert_eq!(harness.outcome(call), outcome, "{cause:?} {delivery:?}");
    }
}

#[test]
fn a_call_that_may_have_run_once_is_never_reported_as_not_sent() {
    let mut harness = Harness::new(without_jitter()).proven();
    let call = harness.call();
    harness.feed(Input::Repeatable(call));
    harness.end(call, Cause::Disconnected, Delivery::Unknown);
    harness.refuse_until_parked();
    assert!(
        harness
            .error(call)
            .is_some_and(|error| error.may_have_run() && error.kind() == ErrorKind::Unknown)
    );
}

#[test]
fn permission_to_repeat_covers_one_send_because_the_tool_may_change() {
    let mut harness = Harness::new(without_jitter()).proven();
    let call = harness.call();
    harness.feed(Input::Repeatable(call));
    harness.end(call, Cause::Disconnected, Delivery::Unknown);
    harness.connect();
    harness.end(call, Cause::Disconnected, Delivery::Unknown);
    assert_eq!(harness.outcome(call), Some(Err(ErrorKind::Unknown)));
}

#[test]
fn calls_that_meet_a_lost_session_together_each_learn_that_they_were_refused() {
    let mut harness = Harness::new(without_jitter()).proven();
    let (first, second, silent) = (harness.call(), harness.call(), harness.call());
    harness.end(first, Cause::SessionLost, Delivery::Refused);
    harness.end(second, Cause::SessionLost, Delivery::Refused);
    assert_eq!(harness.tick(), Duration::from_millis(500));
    assert_eq!(
        [first, second, silent].map(|call| harness.outcome(call)),
        [None, None, Some(Err(ErrorKind::Unknown))]
    );
}

#[test]
fn a_throttled_call_waits_as_told_and_gives_up_after_two_more_tries() {
    let mut harness = Harness::new(without_jitter()).proven();
    let call = harness.call();
    let throttled = Failure {
        retry_after: Some(secs(7)),
        ..failure(Cause::Throttled).delivery(Delivery::Refused)
    };
    for _ in 0..3 {
        assert!(harness.ordered(Order::Send(call)));
        harness.report(Report::CallEnded(call, Err(throttled.clone())));
        let short = harness.call_for(secs(5));
        assert_eq!(harness.error(short).unwrap().retry_after(), Some(secs(7)));
        assert!(!harness.ordered(Order::Send(call)));
        assert_eq!(harness.tick(), secs(7));
    }
    assert_eq!(harness.outcome(call), Some(Err(ErrorKind::Refused)));
}

#[test]
fn a_call_waits_out_a_pause_only_if_that_ends_before_its_deadline() {
    let failed = [ErrorKind::Refused, ErrorKind::NotSent].map(|kind| Some(Err(kind)));
    for (timeout, outcomes) in [(7, failed), (8, [None, None])] {
        let mut harness = Harness::new(without_jitter()).proven();
        let sent = harness.call_for(secs(timeout));
        let throttled = failure(Cause::Throttled).delivery(Delivery::Refused);
        harness.report(Report::CallEnded(
            sent,
            Err(Failure { retry_after: Some(secs(7)), ..throttled }),
        ));
        let new = harness.call_for(secs(timeout));
        assert_eq!([sent, new].map(|call| harness.outcome(call)), outcomes);
    }
}

#[test]
fn a_403_fails_only_its_call() {
    let mut harness = Harness::new(without_jitter()).serving();
    let call = harness.call();
    harness.end(call, Cause::Forbidden, Delivery::Refused);
    assert_eq!(harness.outcome(call), Some(Err(ErrorKind::Refused)));
    harness.succeed();
}

#[test]
fn three_failures_in_a_row_open_the_breaker_and_an_answer_resets_the_count() {
    let mut harness = Harness::new(without_jitter()).proven();
    for cause in
        [Cause::Faulty, Cause::Faulty, Cause::Rejected, Cause::Faulty, Cause::Faulty, Cause::Faulty]
    {
        let call = harness.call();
        assert!(harness.ordered(Order::Send(call)));
        harness.end(call, cause, Delivery::Unknown);
    }
    let call = harness.call();
    assert_eq!(harness.error(call).unwrap().retry_after(), Some(secs(60)));
}

#[test]
fn a_half_open_breaker_probes_first_and_a_new_connection_closes_it() {
    let mut harness = Harness::new(without_jitter()).proven();
    for _ in 0..3 {
        harness.call_for(secs(1));
    }
    harness.wait(secs(61));
    let call = harness.call();
    harness.wait(secs(5));
    assert_eq!((harness.ordered(Order::Send(call)), harness.state()), (false, State::Connecting));
    harness.connect();
    assert!(harness.ordered(Order::Send(call)));
}

#[test]
fn a_call_that_times_out_or_is_dropped_is_cancelled_on_the_wire() {
    let mut harness = Harness::new(without_jitter()).serving();
    let (slow, dropped) = (harness.call_for(secs(3)), harness.call());
    harness.feed(Input::Cancel(dropped));
    harness.tick();
    assert!(harness.ordered(Order::Abort(slow)) && harness.ordered(Order::Abort(dropped)));
    assert_eq!(harness.outcome(slow), Some(Err(ErrorKind::Timeout)));
}

#[test]
fn progress_extends_a_timeout_only_on_request_and_up_to_the_ceiling() {
    for (extend, lifetime) in [(false, 10), (true, 60)] {
        let mut harness = Harness::new(without_jitter().call_ceiling(secs(60))).serving();
        let (call, began) = (CallId(0), harness.now);
        harness.feed(Input::Call { call, timeout: secs(10), extend });
        while harness.outcome(call).is_none() {
            harness.report(Report::Progress(call));
            harness.wait(secs(5));
        }
        assert_eq!(harness.now - began, secs(lifetime));
    }
}

#[test]
fn late_progress_on_a_call_that_timed_out_does_not_stand_in_for_the_check() {
    let mut harness = Harness::new(without_jitter()).serving();
    let call = harness.call_for(secs(1));
    harness.tick();
    harness.report(Report::Progress(call));
    assert!(harness.machine.status().suspect);
}

#[test]
fn extreme_settings_overflow_nothing() {
    let longest = Duration::MAX;
    let policy = without_jitter()
        .backoff(longest)
        .connect_timeout(longest)
        .attempt_interval(longest)
        .keepalive(longest);
    let mut harness = Harness::new(policy.jitter(f64::NAN).shutdown_timeout(longest)).serving();
    let call = harness.call_for(longest);
    harness.end(call, Cause::Disconnected, Delivery::NotSent);
    assert_eq!(harness.state(), State::Backoff);
}

#[test]
fn a_calls_clock_stops_while_the_server_waits_for_the_application() {
    let mut harness = Harness::new(without_jitter()).proven();
    let (asked, other) = (harness.call_for(secs(10)), harness.call_for(secs(10)));
    harness.wait(secs(4));
    harness.report(Report::Asking(Some(asked)));
    harness.wait(secs(7));
    assert_eq!([asked, other].map(|call| harness.outcome(call).is_some()), [false, true]);
    harness.report(Report::Answered(Some(asked)));
    harness.wait(secs(5));
    assert_eq!(harness.outcome(asked), None);
    harness.wait(secs(1));
    assert_eq!(harness.outcome(asked), Some(Err(ErrorKind::Timeout)));
}

#[test]
fn a_question_that_nobody_answers_holds_a_call_only_up_to_the_ceiling() {
    let mut harness = Harness::new(without_jitter().call_ceiling(secs(100))).proven();
    let call = harness.call_for(secs(10));
    harness.report(Report::Asking(None));
    harness.wait(secs(99));
    assert_eq!(harness.outcome(call), None);
    harness.wait(secs(1));
    assert_eq!(harness.outcome(call), Some(Err(ErrorKind::Timeout)));
}

#[test]
fn a_question_for_any_of_several_calls_leaves_a_callers_own_deadline_alone() {
    let mut harness = Harness::new(without_jitter()).proven();
    let (strict, patient) = (harness.call_for(secs(10)), CallId(100));
    harness.feed(Input::Call { call: patient, timeout: secs(10), extend: true });
    harness.report(Report::Asking(None));
    harness.wait(secs(10));
    assert_eq!([strict, patient].map(|call| harness.outcome(call).is_some()), [true, false]);
}
