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
    let mut rig = Rig::new(exact()).proven();
    assert_eq!((rig.tick(), rig.ordered(PING)), (secs(180), true));
    assert_eq!((rig.tick(), rig.ordered(LIST)), (secs(15), true));
    assert_eq!((rig.tick(), rig.state()), (secs(15), State::Connecting));
}

#[test]
fn no_keepalive_is_sent_while_calls_are_answered() {
    let mut rig = Rig::new(exact()).serving();
    for _ in 0..5 {
        rig.wait(secs(179));
        rig.succeed();
    }
    assert!(!rig.ordered(PING));
}

#[test]
fn old_sockets_are_replaced_without_a_wake_up_of_their_own() {
    let mut rig = Rig::new(exact()).proven();
    let renewals = [(); 20].map(|()| {
        assert_eq!(rig.tick(), secs(180));
        rig.answer(Probe::Ping);
        rig.ordered(Order::RenewSockets)
    });
    assert_eq!(renewals, std::array::from_fn(|round| round % 10 == 9));
}

#[test]
fn the_keepalive_is_at_least_five_seconds() {
    assert_eq!(Rig::new(exact().keepalive(Duration::ZERO)).serving().tick(), secs(5));
}

#[test]
fn stdio_without_keepalive_is_probed_once_and_then_has_no_timer() {
    let mut rig = Rig::new(exact()).stdio().serving();
    assert_eq!((rig.tick(), rig.machine.status().proven), (secs(180), false));
    rig.answer(Probe::Ping);
    assert_eq!((rig.machine.status().proven, rig.machine.deadline()), (true, None));
    assert_eq!(Rig::new(exact().stdio_keepalive(true)).stdio().proven().tick(), secs(180));
}

#[test]
fn a_long_call_excuses_silence_until_it_has_timed_out() {
    let mut rig = Rig::new(exact()).proven();
    let long = rig.call_for(secs(1000));
    rig.wait(secs(999));
    assert_eq!((rig.state(), rig.outcome(long)), (State::Serving, None));
    rig.call();
    rig.wait(secs(6));
    assert_eq!(rig.state(), State::Connecting);
}

#[test]
fn a_call_made_after_the_probes_excuses_nothing() {
    let mut rig = Rig::new(exact()).proven();
    rig.wait(secs(200));
    rig.call();
    rig.wait(secs(10));
    assert_eq!(rig.state(), State::Connecting);
}

#[test]
fn a_connection_without_ping_is_probed_with_a_list_and_the_next_tries_ping_again() {
    let refuses: fn(&mut Rig) =
        |rig| rig.report(Report::ProbeEnded(Probe::Ping, rejected(ErrorCode::METHOD_NOT_FOUND)));
    let ignores: fn(&mut Rig) = |rig| {
        rig.tick();
        rig.answer(Probe::List);
    };
    for server in [refuses, ignores] {
        let mut rig = Rig::new(exact()).serving();
        rig.tick();
        server(&mut rig);
        rig.outputs.clear();
        rig.tick();
        assert!(rig.ordered(LIST) && !rig.ordered(PING));
        rig.reconnect();
        rig.connect();
        rig.tick();
        assert!(rig.ordered(PING));
    }
}

#[test]
fn any_well_formed_reply_shows_life_unless_the_session_or_the_login_is_lost() {
    for (reply, alive) in [
        (rejected(ErrorCode::INTERNAL_ERROR), true),
        (Err(failure(Cause::Throttled)), true),
        (Err(failure(Cause::SessionLost)), false),
        (Err(failure(Cause::Unauthorized)), false),
    ] {
        let mut rig = Rig::new(exact()).serving();
        rig.tick();
        rig.report(Report::ProbeEnded(Probe::Ping, reply));
        rig.wait(secs(31));
        assert_eq!(rig.state() == State::Serving, alive);
    }
}

#[test]
fn a_ping_that_finds_the_session_lost_needs_no_second_opinion() {
    let mut rig = Rig::new(exact()).serving();
    rig.tick();
    rig.report(Report::ProbeEnded(Probe::Ping, Err(failure(Cause::SessionLost))));
    assert_eq!((rig.ordered(LIST), rig.state()), (false, State::Backoff));
}

#[test]
fn a_ping_that_fails_late_waits_for_the_list_that_is_on_its_way() {
    let mut rig = Rig::new(exact()).serving();
    rig.wait(secs(195));
    assert!(rig.ordered(LIST));
    rig.report(Report::ProbeEnded(Probe::Ping, Err(failure(Cause::Faulty))));
    assert_eq!((rig.ordered(LIST), rig.state()), (false, State::Serving));
}

#[test]
fn one_failed_exchange_does_not_fail_a_probe() {
    let mut rig = Rig::new(exact()).serving();
    rig.tick();
    rig.report(Report::ProbeEnded(Probe::Ping, Err(failure(Cause::Faulty))));
    assert!(rig.ordered(LIST));
    rig.report(Report::ProbeEnded(Probe::List, Err(failure(Cause::Faulty))));
    assert_eq!(rig.state(), State::Backoff);
}

#[test]
fn after_a_timeout_the_next_call_waits_for_a_check_which_proves_the_connection() {
    let mut rig = Rig::new(exact()).serving();
    rig.call_for(secs(1));
    rig.wait(secs(10));
    assert!(!rig.ordered(PING));
    let call = rig.call();
    assert!(rig.ordered(PING) && !rig.ordered(Order::Send(call)));
    assert_eq!((rig.tick(), rig.ordered(LIST)), (Duration::from_millis(2500), true));
    rig.answer(Probe::List);
    assert!(rig.ordered(Order::Send(call)) && rig.machine.status().proven);
}

#[test]
fn a_call_on_a_suspect_connection_does_not_wait_out_a_keepalive() {
    let mut rig = Rig::new(exact()).proven();
    rig.call_for(secs(1));
    rig.wait(secs(181));
    rig.call();
    assert_eq!(rig.until_attempt(), secs(5));
}
