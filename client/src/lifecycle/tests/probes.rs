//! Keepalive and suspicion.

use rmcp::model::{ErrorCode, ErrorData};

use super::*;

const PING: Order = Order::Probe(Probe::Ping);
const LIST: Order = Order::Probe(Probe::List);

fn rejected(code: ErrorCode) -> Result<(), Failure> {
    Err(Failure::rejected(ErrorData::new(code, "no", None)))
}

#[test]
fn a_silent_server_is_probed_both_ways_and_then_replaced() {
    let mut harness = Harness::new(without_jitter()).proven();
    assert_eq!((harness.tick(), harness.ordered(PING)), (secs(180), true));
    assert_eq!((harness.tick(), harness.ordered(LIST)), (secs(15), true));
    assert_eq!((harness.tick(), harness.state()), (secs(15), State::Connecting));
}

#[test]
fn no_keepalive_is_sent_while_calls_are_answered() {
    let mut harness = Harness::new(without_jitter()).serving();
    for _ in 0..5 {
        harness.wait(secs(179));
        harness.succeed();
    }
    assert!(!harness.ordered(PING));
}

#[test]
fn old_sockets_are_replaced_without_a_wake_up_of_their_own() {
    let mut harness = Harness::new(without_jitter()).proven();
    let renewals = [(); 20].map(|()| {
        assert_eq!(harness.tick(), secs(180));
        harness.answer(Probe::Ping);
        harness.ordered(Order::RenewSockets)
    });
    assert_eq!(renewals, std::array::from_fn(|round| round % 10 == 9));
}

#[test]
fn the_keepalive_is_at_least_five_seconds() {
    assert_eq!(Harness::new(without_jitter().keepalive(Duration::ZERO)).serving().tick(), secs(5));
}

#[test]
fn stdio_without_keepalive_is_probed_once_and_then_has_no_timer() {
    let mut harness = Harness::new(without_jitter()).stdio().serving();
    assert_eq!((harness.tick(), harness.machine.status().proven), (secs(180), false));
    harness.answer(Probe::Ping);
    assert_eq!((harness.machine.status().proven, harness.machine.deadline()), (true, None));
    assert_eq!(
        Harness::new(without_jitter().stdio_keepalive(true)).stdio().proven().tick(),
        secs(180)
    );
}

#[test]
fn a_missed_keepalive_is_tolerated_during_a_long_call_until_it_has_timed_out() {
    let mut harness = Harness::new(without_jitter()).proven();
    let long = harness.call_for(secs(1000));
    harness.wait(secs(999));
    assert_eq!((harness.state(), harness.outcome(long)), (State::Serving, None));
    harness.call();
    harness.wait(secs(6));
    assert_eq!(harness.state(), State::Connecting);
}

#[test]
fn a_call_made_after_the_probes_does_not_explain_a_missed_keepalive() {
    let mut harness = Harness::new(without_jitter()).proven();
    harness.wait(secs(200));
    harness.call();
    harness.wait(secs(10));
    assert_eq!(harness.state(), State::Connecting);
}

#[test]
fn a_connection_without_ping_is_probed_with_a_list_and_the_next_tries_ping_again() {
    let refuses: fn(&mut Harness) = |harness| {
        harness.report(Report::ProbeEnded(Probe::Ping, rejected(ErrorCode::METHOD_NOT_FOUND)))
    };
    let ignores: fn(&mut Harness) = |harness| {
        harness.tick();
        harness.answer(Probe::List);
    };
    for server in [refuses, ignores] {
        let mut harness = Harness::new(without_jitter()).serving();
        harness.tick();
        server(&mut harness);
        harness.outputs.clear();
        harness.tick();
        assert!(harness.ordered(LIST) && !harness.ordered(PING));
        harness.reconnect();
        harness.connect();
        harness.tick();
        assert!(harness.ordered(PING));
    }
}

#[test]
fn any_well_formed_reply_passes_a_probe_unless_the_session_or_the_login_is_lost() {
    for (reply, alive) in [
        (rejected(ErrorCode::INTERNAL_ERROR), true),
        (Err(failure(Cause::Throttled)), true),
        (Err(failure(Cause::SessionLost)), false),
        (Err(failure(Cause::Unauthorized)), false),
    ] {
        let mut harness = Harness::new(without_jitter()).serving();
        harness.tick();
        harness.report(Report::ProbeEnded(Probe::Ping, reply));
        harness.wait(secs(31));
        assert_eq!(harness.state() == State::Serving, alive);
    }
}

#[test]
fn a_ping_that_finds_the_session_lost_is_not_followed_by_a_list() {
    let mut harness = Harness::new(without_jitter()).serving();
    harness.tick();
    harness.report(Report::ProbeEnded(Probe::Ping, Err(failure(Cause::SessionLost))));
    assert_eq!((harness.ordered(LIST), harness.state()), (false, State::Backoff));
}

#[test]
fn a_ping_that_fails_late_waits_for_the_list_that_is_on_its_way() {
    let mut harness = Harness::new(without_jitter()).serving();
    harness.wait(secs(195));
    assert!(harness.ordered(LIST));
    harness.report(Report::ProbeEnded(Probe::Ping, Err(failure(Cause::Faulty))));
    assert_eq!((harness.ordered(LIST), harness.state()), (false, State::Serving));
}

#[test]
fn one_failed_exchange_does_not_fail_a_probe() {
    let mut harness = Harness::new(without_jitter()).serving();
    harness.tick();
    harness.report(Report::ProbeEnded(Probe::Ping, Err(failure(Cause::Faulty))));
    assert!(harness.ordered(LIST));
    harness.report(Report::ProbeEnded(Probe::List, Err(failure(Cause::Faulty))));
    assert_eq!(harness.state(), State::Backoff);
}

#[test]
fn after_a_timeout_the_next_call_waits_for_a_check_which_proves_the_connection() {
    let mut harness = Harness::new(without_jitter()).serving();
    harness.call_for(secs(1));
    harness.wait(secs(10));
    assert!(!harness.ordered(PING));
    let call = harness.call();
    assert!(harness.ordered(PING) && !harness.ordered(Order::Send(call)));
    assert_eq!((harness.tick(), harness.ordered(LIST)), (Duration::from_millis(2500), true));
    harness.answer(Probe::List);
    assert!(harness.ordered(Order::Send(call)) && harness.machine.status().proven);
}

#[test]
fn a_call_on_a_suspect_connection_does_not_wait_out_a_keepalive() {
    let mut harness = Harness::new(without_jitter()).proven();
    harness.call_for(secs(1));
    harness.wait(secs(181));
    harness.call();
    assert_eq!(harness.until_attempt(), secs(5));
}
