//! Starting, the retry budget, and parking.

use tracing_test::traced_test;

use super::*;

fn is_failed_start(output: &Output) -> bool {
    matches!(output, Output::Started(Err(_)))
}

#[test]
fn start_resolves_after_the_tools_are_published() {
    let mut rig = Rig::new(exact()).started();
    rig.connect();
    let place = |wanted| rig.outputs.iter().position(|output| *output == wanted).unwrap();
    assert!(place(Output::Publish) < place(Output::Started(Ok(()))));
}

#[test]
fn a_start_whose_outcome_is_known_resolves_at_once() {
    for (mut rig, fails) in
        [(Rig::new(exact()).serving(), false), (Rig::new(exact()).parked(), true)]
    {
        rig.feed(Input::Start);
        assert_eq!(
            (rig.saw(&Output::Started(Ok(()))), rig.take(is_failed_start) == 1),
            (!fails, fails)
        );
    }
}

#[test]
fn only_an_attempt_that_somebody_waits_for_may_open_a_login() {
    let attended =
        |rig: &mut Rig| rig.take(|output| matches!(output, Output::Open { requested: true, .. }));
    let mut rig = Rig::new(exact()).started();
    rig.refuse_until_parked();
    assert_eq!(attended(&mut rig), 4);
    rig.until_attempt();
    rig.connect();
    assert_eq!(attended(&mut rig), 0);
    rig.reconnect();
    assert_eq!(attended(&mut rig), 1);
}

#[test]
fn an_abandoned_start_releases_its_attempt() {
    let mut rig = Rig::new(exact()).started();
    rig.feed(Input::Abandon);
    assert!(rig.ordered(Order::Close { polite: true }));
    assert_eq!(rig.state(), State::Idle);
}

#[test]
fn an_abandoned_start_spares_an_attempt_that_a_call_or_a_reconnect_needs() {
    let (mut called, mut reconnected) = (Rig::new(exact()), Rig::new(exact()).serving());
    called.call();
    reconnected.reconnect();
    for mut rig in [called, reconnected] {
        assert_eq!(rig.state(), State::Connecting);
        rig.feed(Input::Start);
        rig.feed(Input::Abandon);
        assert_eq!(rig.state(), State::Connecting);
    }
}

#[test]
fn a_first_connection_is_retried_three_times_and_then_reported_and_parked() {
    let mut rig = Rig::new(exact()).started();
    assert_eq!(rig.refuse_until_parked(), [0, 1, 2, 4]);
    assert_eq!(rig.take(is_failed_start), 1);
    assert_eq!(rig.until_attempt(), secs(8));
}

#[test]
fn a_permanent_error_parks_at_once_for_the_longest_wait() {
    for cause in [Cause::Permanent, Cause::Unauthorized, Cause::Forbidden] {
        let mut rig = Rig::new(exact()).started();
        rig.fail(cause);
        assert_eq!((rig.state(), rig.take(is_failed_start)), (State::Parked, 1));
        assert_eq!(rig.until_attempt(), secs(300));
    }
}

#[test]
fn proof_does_not_excuse_a_permanent_error() {
    let mut rig = Rig::new(exact()).proven();
    rig.fail(Cause::Permanent);
    assert_eq!((rig.state(), rig.until_attempt()), (State::Parked, secs(300)));
}

#[test]
fn a_handshake_that_hangs_is_given_up_unless_the_user_is_logging_in() {
    let mut rig = Rig::new(exact()).started();
    assert_eq!((rig.tick(), rig.state()), (secs(60), State::Backoff));
    rig.until_attempt();
    let began = rig.now;
    while rig.state() == State::Connecting {
        rig.report(Report::LoggingIn);
        rig.wait(secs(30));
    }
    assert_eq!(rig.now - began, secs(600));
}

#[test]
fn after_a_proven_drop_the_first_attempt_is_immediate_and_five_retries_follow() {
    let mut rig = Rig::new(exact()).proven();
    rig.fail(Cause::Disconnected);
    assert_eq!(rig.refuse_until_parked(), [0, 1, 2, 4, 8, 16]);
}

#[test]
fn an_idle_http_client_returns_within_a_second_and_a_call_cuts_that_short() {
    let dropped = |seed| {
        let mut rig = Rig::seeded(Policy::default(), seed).proven();
        rig.fail(Cause::SessionLost);
        rig
    };
    let waits: std::collections::BTreeSet<_> =
        (0..50).map(|seed| dropped(seed).until_attempt()).collect();
    assert!(waits.len() > 40 && waits.iter().all(|&wait| wait <= secs(1)));
    let mut rig = dropped(1);
    assert_eq!(rig.state(), State::Backoff);
    rig.call();
    assert_eq!(rig.state(), State::Connecting);
}

#[test]
fn an_http_client_with_a_call_to_send_again_returns_at_once() {
    let mut rig = Rig::new(Policy::default()).proven();
    let call = rig.call();
    rig.end(call, Cause::SessionLost, Delivery::Refused);
    assert_eq!(rig.state(), State::Connecting);
}

#[test]
fn the_sixth_unproven_drop_parks_even_with_calls_in_flight() {
    for busy in [false, true] {
        let mut rig = Rig::new(exact()).started();
        while rig.state() != State::Parked {
            rig.until_attempt();
            rig.connect();
            let call = busy.then(|| rig.call());
            rig.fail(Cause::Disconnected);
            call.into_iter().for_each(|call| rig.end(call, Cause::Disconnected, Delivery::Unknown));
        }
        assert_eq!(rig.attempts.len(), 6);
    }
}

#[test]
fn proof_clears_the_budget_so_that_blips_never_add_up() {
    let mut rig = Rig::new(exact()).serving();
    for _ in 0..20 {
        rig.fail(Cause::Disconnected);
        assert!(rig.until_attempt() <= secs(1));
        rig.connect();
        rig.wait(secs(180));
        rig.answer(Probe::Ping);
        assert_eq!(rig.machine.status().failures, 0);
    }
}

#[test]
fn a_teardown_that_the_application_asked_for_is_free_but_the_next_connection_is_checked() {
    let mut rig = Rig::new(exact()).serving();
    let call = rig.call();
    rig.reconnect();
    assert_eq!(rig.outcome(call), Some(Err(ErrorKind::Unknown)));
    rig.connect();
    let status = rig.machine.status();
    assert_eq!((status.failures, status.suspect), (0, true));
}

#[test]
fn all_attempts_share_a_burst_of_ten_and_then_one_a_second() {
    let mut rig = Rig::new(exact()).serving();
    let waits = [(); 12].map(|()| {
        rig.reconnect();
        let wait = rig.until_attempt().as_secs();
        rig.connect();
        wait
    });
    assert_eq!(waits, [0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1]);
}

#[test]
fn an_auth_error_on_a_proven_session_gets_one_more_try() {
    let mut rig = Rig::new(exact()).proven();
    rig.fail(Cause::Unauthorized);
    assert_eq!(rig.until_attempt(), secs(1));
    rig.connect();
    assert!(rig.machine.status().suspect);
    rig.fail(Cause::Unauthorized);
    assert_eq!(rig.state(), State::Parked);
}

#[test]
fn parking_withdraws_the_tools_and_revival_publishes_them() {
    let mut rig = Rig::new(exact()).parked();
    assert!(rig.saw(&Output::Withdraw));
    rig.until_attempt();
    rig.connect();
    assert!(rig.saw(&Output::Publish));
}

#[test]
fn a_parked_server_gets_one_unattended_attempt_per_wake_at_doubling_waits() {
    let mut rig = Rig::new(exact()).parked();
    let waits = [(); 6].map(|()| {
        let wait = rig.until_attempt().as_secs();
        rig.fail(Cause::Disconnected);
        assert_eq!(rig.state(), State::Parked);
        wait
    });
    assert_eq!(waits, [32, 64, 128, 256, 300, 300]);
    assert_eq!(rig.take(|output| matches!(output, Output::Open { requested: true, .. })), 0);
}

#[test]
fn the_wait_after_an_outage_is_in_proportion_to_it() {
    for seed in 0..200 {
        let mut rig = Rig::seeded(Policy::default(), seed).proven();
        let began = rig.now;
        for _ in 0..15 {
            // At worst the server returns just after an attempt.
            let outage = rig.now - began;
            rig.fail(Cause::Disconnected);
            assert!(rig.until_attempt() <= (outage.mul_f64(1.5) + secs(2)).min(secs(360)));
        }
    }
}

#[test]
fn a_request_revives_at_once_and_is_remembered_during_a_failing_attempt() {
    let mut rig = Rig::new(exact()).parked();
    rig.reconnect();
    assert_eq!(rig.state(), State::Connecting);
    rig.reconnect();
    rig.fail(Cause::Permanent);
    assert_eq!(rig.state(), State::Connecting);
}

#[test]
fn a_request_clears_the_budget_only_if_the_entry_changed_or_the_server_is_parked() {
    for (cause, changed, failures) in [
        (Cause::Disconnected, false, 1),
        (Cause::Disconnected, true, 0),
        (Cause::Permanent, false, 0),
    ] {
        let mut rig = Rig::new(exact()).started();
        rig.fail(cause);
        rig.feed(Input::Reconnect { changed });
        assert_eq!(rig.machine.status().failures, failures, "{cause:?} {changed}");
    }
}

#[test]
fn a_request_during_backoff_or_an_attempt_spares_the_session_that_follows() {
    let mut rig = Rig::new(exact()).started();
    rig.fail(Cause::Disconnected);
    rig.reconnect();
    rig.reconnect();
    rig.connect();
    rig.wait(secs(100));
    assert_eq!((rig.state(), rig.attempts.len()), (State::Serving, 2));
}

#[test]
fn a_changed_entry_ends_the_attempt_that_uses_the_old_one() {
    let mut rig = Rig::new(exact()).started();
    rig.feed(Input::Reconnect { changed: true });
    assert_eq!(rig.attempts.len(), 2);
}

#[test]
fn a_call_brings_a_parked_probe_forward_once_without_moving_the_schedule() {
    let mut rig = Rig::new(exact()).parked();
    rig.wait(secs(2));
    rig.call();
    assert_eq!(rig.state(), State::Connecting);
    rig.fail(Cause::Disconnected);
    let call = rig.call();
    let error = rig.error(call).unwrap();
    assert_eq!(error.to_string(), "the server is parked: Disconnected; next attempt in 30.0 s");
    assert_eq!(rig.until_attempt(), secs(30));
}

#[test]
fn a_busy_callers_next_extra_attempt_comes_halfway_through_the_wait() {
    let mut rig = Rig::new(exact()).parked();
    rig.wait(secs(2));
    rig.call();
    rig.fail(Cause::Disconnected);
    rig.until_attempt();
    rig.fail(Cause::Disconnected);
    for (wait, state) in [(31, State::Parked), (1, State::Connecting)] {
        rig.wait(secs(wait));
        rig.call();
        assert_eq!(rig.state(), state);
    }
}

#[test]
fn sixty_three_hours_of_flapping_stay_within_the_spawn_limits() {
    for (busy, limit) in [(false, 800), (true, 1600)] {
        let mut rig = Rig::new(Policy::default()).stdio().started();
        let end = rig.now + secs(63 * 3600);
        while rig.now < end {
            if rig.state() == State::Connecting {
                rig.connect();
                rig.fail(Cause::Disconnected);
            }
            rig.now += secs(10);
            rig.feed(Input::Timeout);
            if busy {
                rig.call();
            }
            rig.outputs.clear();
        }
        assert!((limit * 3 / 4..=limit).contains(&rig.attempts.len()), "{}", rig.attempts.len());
    }
}

#[test]
fn a_disabled_entry_pauses_the_probes_until_the_application_asks() {
    let mut rig = Rig::new(exact()).parked();
    rig.until_attempt();
    rig.fail(Cause::Disabled);
    rig.wait(secs(9999));
    rig.call();
    assert_eq!((rig.state(), rig.machine.deadline()), (State::Parked, None));
    rig.reconnect();
    assert_eq!(rig.state(), State::Connecting);
}

#[test]
fn retry_after_delays_the_next_attempt() {
    let mut rig = Rig::new(exact()).started();
    rig.report(Report::Failed(Failure {
        retry_after: Some(secs(20)),
        ..failure(Cause::Throttled)
    }));
    rig.reconnect();
    assert_eq!(rig.until_attempt(), secs(20));
}

#[test]
fn news_from_an_old_connection_changes_nothing() {
    let mut rig = Rig::new(exact()).serving();
    let old = rig.machine.epoch;
    rig.reconnect();
    rig.connect();
    let call = rig.call();
    rig.feed(Input::From(old, Report::Failed(failure(Cause::Disconnected))));
    rig.wait(secs(5));
    assert_eq!((rig.state(), rig.outcome(call)), (State::Serving, None));
}

#[test]
#[traced_test]
fn only_news_is_logged_as_a_warning() {
    let mut rig = Rig::new(exact()).parked();
    for cause in
        [Cause::Disconnected, Cause::Disconnected, Cause::Unauthorized, Cause::Unauthorized]
    {
        rig.until_attempt();
        rig.fail(cause);
    }
    for _ in 0..3 {
        rig.until_attempt();
        rig.connect();
        rig.fail(Cause::Unauthorized);
    }
    assert!(logs_contain("backoff: Disconnected"));
    logs_assert(|lines| {
        let warnings = lines.iter().filter(|line| line.contains("WARN"));
        let texts: Vec<_> = warnings
            .filter_map(|line| line.split("::log: ").nth(1)?.strip_suffix(" server=\"files\""))
            .collect();
        let news = [
            "connection lost: Disconnected",
            "parked: Disconnected",
            "parked: Unauthorized",
            "revived",
        ];
        (texts == news).then_some(()).ok_or(format!("{texts:?}"))
    });
}
