//! Starting, the retry budget, and parking.

use tracing_test::traced_test;

use super::*;

fn is_failed_start(output: &Output) -> bool {
    matches!(output, Output::Started(Err(_)))
}

#[test]
fn start_resolves_after_the_tools_are_published() {
    let mut harness = Harness::new(without_jitter()).started();
    harness.connect();
    let position = |wanted| harness.outputs.iter().position(|output| *output == wanted).unwrap();
    assert!(position(Output::Publish) < position(Output::Started(Ok(()))));
}

#[test]
fn a_start_whose_outcome_is_known_resolves_at_once() {
    for (mut harness, fails) in [
        (Harness::new(without_jitter()).serving(), false),
        (Harness::new(without_jitter()).parked(), true),
    ] {
        harness.feed(Input::Start);
        assert_eq!(
            (harness.saw(&Output::Started(Ok(()))), harness.take(is_failed_start) == 1),
            (!fails, fails)
        );
    }
}

#[test]
fn only_an_attempt_that_somebody_waits_for_may_open_a_login() {
    let interactive = |harness: &mut Harness| {
        harness.take(|output| matches!(output, Output::Open { requested: true, .. }))
    };
    let mut harness = Harness::new(without_jitter()).started();
    harness.refuse_until_parked();
    assert_eq!(interactive(&mut harness), 4);
    harness.until_attempt();
    harness.connect();
    assert_eq!(interactive(&mut harness), 0);
    harness.reconnect();
    assert_eq!(interactive(&mut harness), 1);
}

#[test]
fn an_abandoned_start_releases_its_attempt() {
    let mut harness = Harness::new(without_jitter()).started();
    harness.feed(Input::Abandon);
    assert!(harness.ordered(Order::Close(CloseMode::Graceful)));
    assert_eq!(harness.state(), State::Idle);
}

#[test]
fn an_abandoned_start_spares_an_attempt_that_a_call_or_a_reconnect_needs() {
    let (mut called, mut reconnected) =
        (Harness::new(without_jitter()), Harness::new(without_jitter()).serving());
    called.call();
    reconnected.reconnect();
    for mut harness in [called, reconnected] {
        assert_eq!(harness.state(), State::Connecting);
        harness.feed(Input::Start);
        harness.feed(Input::Abandon);
        assert_eq!(harness.state(), State::Connecting);
    }
}

#[test]
fn a_first_connection_is_retried_three_times_and_then_reported_and_parked() {
    let mut harness = Harness::new(without_jitter()).started();
    assert_eq!(harness.refuse_until_parked(), [0, 1, 2, 4]);
    assert_eq!(harness.take(is_failed_start), 1);
    assert_eq!(harness.until_attempt(), secs(8));
}

#[test]
fn a_permanent_error_parks_at_once_for_the_longest_wait() {
    for cause in [Cause::Permanent, Cause::Unauthorized, Cause::Forbidden] {
        let mut harness = Harness::new(without_jitter()).started();
        harness.fail(cause);
        assert_eq!((harness.state(), harness.take(is_failed_start)), (State::Parked, 1));
        assert_eq!(harness.until_attempt(), secs(300));
    }
}

#[test]
fn a_permanent_error_parks_even_a_proven_connection() {
    let mut harness = Harness::new(without_jitter()).proven();
    harness.fail(Cause::Permanent);
    assert_eq!((harness.state(), harness.until_attempt()), (State::Parked, secs(300)));
}

#[test]
fn a_handshake_that_hangs_is_given_up_unless_the_user_is_logging_in() {
    let mut harness = Harness::new(without_jitter()).started();
    assert_eq!((harness.tick(), harness.state()), (secs(60), State::Backoff));
    harness.until_attempt();
    let began = harness.now;
    while harness.state() == State::Connecting {
        harness.report(Report::LoggingIn);
        harness.wait(secs(30));
    }
    assert_eq!(harness.now - began, secs(600));
}

#[test]
fn after_a_proven_drop_the_first_attempt_is_immediate_and_five_retries_follow() {
    let mut harness = Harness::new(without_jitter()).proven();
    harness.fail(Cause::Disconnected);
    assert_eq!(harness.refuse_until_parked(), [0, 1, 2, 4, 8, 16]);
}

#[test]
fn an_idle_http_client_returns_within_a_second_and_a_call_cuts_that_short() {
    let dropped = |seed| {
        let mut harness = Harness::seeded(Policy::default(), seed).proven();
        harness.fail(Cause::SessionLost);
        harness
    };
    let waits: std::collections::BTreeSet<_> =
        (0..50).map(|seed| dropped(seed).until_attempt()).collect();
    assert!(waits.len() > 40 && waits.iter().all(|&wait| wait <= secs(1)));
    let mut harness = dropped(1);
    assert_eq!(harness.state(), State::Backoff);
    harness.call();
    assert_eq!(harness.state(), State::Connecting);
}

#[test]
fn an_http_client_with_a_call_to_send_again_returns_at_once() {
    let mut harness = Harness::new(Policy::default()).proven();
    let call = harness.call();
    harness.end(call, Cause::SessionLost, Delivery::Refused);
    assert_eq!(harness.state(), State::Connecting);
}

#[test]
fn the_sixth_unproven_drop_parks_even_with_calls_in_flight() {
    for busy in [false, true] {
        let mut harness = Harness::new(without_jitter()).started();
        while harness.state() != State::Parked {
            harness.until_attempt();
            harness.connect();
            let call = busy.then(|| harness.call());
            harness.fail(Cause::Disconnected);
            if let Some(call) = call {
                harness.end(call, Cause::Disconnected, Delivery::Unknown);
            }
        }
        assert_eq!(harness.attempts.len(), 6);
    }
}

#[test]
fn proof_clears_the_budget_so_that_rare_drops_never_add_up() {
    let mut harness = Harness::new(without_jitter()).serving();
    for _ in 0..20 {
        harness.fail(Cause::Disconnected);
        assert!(harness.until_attempt() <= secs(1));
        harness.connect();
        harness.wait(secs(180));
        harness.answer(Probe::Ping);
        assert_eq!(harness.machine.status().failures, 0);
    }
}

#[test]
fn a_teardown_that_the_application_asked_for_is_no_failure_but_the_next_connection_is_checked() {
    let mut harness = Harness::new(without_jitter()).serving();
    let call = harness.call();
    harness.reconnect();
    assert_eq!(harness.outcome(call), Some(Err(ErrorKind::Unknown)));
    harness.connect();
    let status = harness.machine.status();
    assert_eq!((status.failures, status.suspect), (0, true));
}

#[test]
fn all_attempts_share_a_burst_of_ten_and_then_one_a_second() {
    let mut harness = Harness::new(without_jitter()).serving();
    let waits = [(); 12].map(|()| {
        harness.reconnect();
        let wait = harness.until_attempt().as_secs();
        harness.connect();
        wait
    });
    assert_eq!(waits, [0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1]);
}

#[test]
fn an_auth_error_on_a_proven_session_gets_one_more_try() {
    let mut harness = Harness::new(without_jitter()).proven();
    harness.fail(Cause::Unauthorized);
    assert_eq!(harness.until_attempt(), secs(1));
    harness.connect();
    assert!(harness.machine.status().suspect);
    harness.fail(Cause::Unauthorized);
    assert_eq!(harness.state(), State::Parked);
}

#[test]
fn parking_withdraws_the_tools_and_revival_publishes_them() {
    let mut harness = Harness::new(without_jitter()).parked();
    assert!(harness.saw(&Output::Withdraw));
    harness.until_attempt();
    harness.connect();
    assert!(harness.saw(&Output::Publish));
}

#[test]
fn a_parked_server_gets_one_background_attempt_at_a_time_at_doubling_waits() {
    let mut harness = Harness::new(without_jitter()).parked();
    let waits = [(); 6].map(|()| {
        let wait = harness.until_attempt().as_secs();
        harness.fail(Cause::Disconnected);
        assert_eq!(harness.state(), State::Parked);
        wait
    });
    assert_eq!(waits, [32, 64, 128, 256, 300, 300]);
    assert_eq!(harness.take(|output| matches!(output, Output::Open { requested: true, .. })), 0);
}

#[test]
fn the_wait_after_an_outage_is_in_proportion_to_it() {
    for seed in 0..200 {
        let mut harness = Harness::seeded(Policy::default(), seed).proven();
        let began = harness.now;
        for _ in 0..15 {
            // At worst the server returns just after an attempt.
            let outage = harness.now - began;
            harness.fail(Cause::Disconnected);
            assert!(harness.until_attempt() <= (outage.mul_f64(1.5) + secs(2)).min(secs(360)));
        }
    }
}

#[test]
fn a_request_revives_at_once_and_is_remembered_during_a_failing_attempt() {
    let mut harness = Harness::new(without_jitter()).parked();
    harness.reconnect();
    assert_eq!(harness.state(), State::Connecting);
    harness.reconnect();
    harness.fail(Cause::Permanent);
    assert_eq!(harness.state(), State::Connecting);
}

#[test]
fn a_request_clears_the_budget_only_if_the_entry_changed_or_the_server_is_parked() {
    for (cause, changed, failures) in [
        (Cause::Disconnected, false, 1),
        (Cause::Disconnected, true, 0),
        (Cause::Permanent, false, 0),
    ] {
        let mut harness = Harness::new(without_jitter()).started();
        harness.fail(cause);
        harness.feed(Input::Reconnect { changed });
        assert_eq!(harness.machine.status().failures, failures, "{cause:?} {changed}");
    }
}

#[test]
fn a_request_during_backoff_or_an_attempt_spares_the_session_that_follows() {
    let mut harness = Harness::new(without_jitter()).started();
    harness.fail(Cause::Disconnected);
    harness.reconnect();
    harness.reconnect();
    harness.connect();
    harness.wait(secs(100));
    assert_eq!((harness.state(), harness.attempts.len()), (State::Serving, 2));
}

#[test]
fn a_changed_entry_ends_the_attempt_that_uses_the_old_one() {
    let mut harness = Harness::new(without_jitter()).started();
    harness.feed(Input::Reconnect { changed: true });
    assert_eq!(harness.attempts.len(), 2);
}

#[test]
fn a_call_brings_a_parked_probe_forward_once_without_moving_the_schedule() {
    let mut harness = Harness::new(without_jitter()).parked();
    harness.wait(secs(2));
    harness.call();
    assert_eq!(harness.state(), State::Connecting);
    harness.fail(Cause::Disconnected);
    let call = harness.call();
    let error = harness.error(call).unwrap();
    assert_eq!(error.to_string(), "the server is parked: Disconnected; next attempt in 30.0 s");
    assert_eq!(harness.until_attempt(), secs(30));
}

#[test]
fn a_busy_callers_next_extra_attempt_comes_halfway_through_the_wait() {
    let mut harness = Harness::new(without_jitter()).parked();
    harness.wait(secs(2));
    harness.call();
    harness.fail(Cause::Disconnected);
    harness.until_attempt();
    harness.fail(Cause::Disconnected);
    for (wait, state) in [(31, State::Parked), (1, State::Connecting)] {
        harness.wait(secs(wait));
        harness.call();
        assert_eq!(harness.state(), state);
    }
}

#[test]
fn sixty_three_hours_of_flapping_stay_within_the_spawn_limits() {
    for (busy, limit) in [(false, 800), (true, 1600)] {
        let mut harness = Harness::new(Policy::default()).stdio().started();
        let end = harness.now + secs(63 * 3600);
        while harness.now < end {
            if harness.state() == State::Connecting {
                harness.connect();
                harness.fail(Cause::Disconnected);
            }
            harness.now += secs(10);
            harness.feed(Input::Timeout);
            if busy {
                harness.call();
            }
            harness.outputs.clear();
        }
        assert!(
            (limit * 3 / 4..=limit).contains(&harness.attempts.len()),
            "{}",
            harness.attempts.len()
        );
    }
}

#[test]
fn a_disabled_entry_pauses_the_probes_until_the_application_asks() {
    let mut harness = Harness::new(without_jitter()).parked();
    harness.until_attempt();
    harness.fail(Cause::Disabled);
    harness.wait(secs(9999));
    harness.call();
    assert_eq!((harness.state(), harness.machine.deadline()), (State::Parked, None));
    harness.reconnect();
    assert_eq!(harness.state(), State::Connecting);
}

#[test]
fn retry_after_delays_the_next_attempt() {
    let mut harness = Harness::new(without_jitter()).started();
    harness.report(Report::Failed(Failure {
        retry_after: Some(secs(20)),
        ..failure(Cause::Throttled)
    }));
    harness.reconnect();
    assert_eq!(harness.until_attempt(), secs(20));
}

#[test]
fn a_report_from_an_old_connection_changes_nothing() {
    let mut harness = Harness::new(without_jitter()).serving();
    let old = harness.machine.epoch;
    harness.reconnect();
    harness.connect();
    let call = harness.call();
    harness.feed(Input::From(old, Report::Failed(failure(Cause::Disconnected))));
    harness.wait(secs(5));
    assert_eq!((harness.state(), harness.outcome(call)), (State::Serving, None));
}

#[test]
#[traced_test]
fn only_a_new_problem_is_logged_as_a_warning() {
    let mut harness = Harness::new(without_jitter()).parked();
    for cause in
        [Cause::Disconnected, Cause::Disconnected, Cause::Unauthorized, Cause::Unauthorized]
    {
        harness.until_attempt();
        harness.fail(cause);
    }
    for _ in 0..3 {
        harness.until_attempt();
        harness.connect();
        harness.fail(Cause::Unauthorized);
    }
    assert!(logs_contain("backoff: Disconnected"));
    logs_assert(|lines| {
        let warnings = lines.iter().filter(|line| line.contains("WARN"));
        let texts: Vec<_> = warnings
            .filter_map(|line| line.split("::log: ").nth(1)?.strip_suffix(" server=\"files\""))
            .collect();
        let expected = [
            "connection lost: Disconnected",
            "parked: Disconnected",
            "parked: Unauthorized",
            "revived",
        ];
        (texts == expected).then_some(()).ok_or(format!("{texts:?}"))
    });
}

#[test]
fn a_call_that_the_server_had_no_part_in_proves_nothing() {
    let mut harness = Harness::new(without_jitter()).serving();
    let call = harness.call();
    harness.report(Report::CallEndedLocally(call));
    assert_eq!((harness.outcome(call), harness.saw(&Output::Proven)), (Some(Ok(())), false));
    harness.succeed();
    assert!(harness.saw(&Output::Proven));
}
