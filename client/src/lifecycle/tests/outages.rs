//! Attempts that cost the server nothing, and children that are slow to start.

use super::*;

impl Harness {
    fn turn_away(&mut self) {
        self.report(Report::Failed(Failure { turned_away: true, ..failure(Cause::Disconnected) }));
    }

    /// Proven once, and then turned away until it parks.
    fn parked_cheaply(self) -> Self {
        let mut harness = self.proven();
        harness.fail(Cause::Disconnected);
        while harness.state() != State::Parked {
            harness.until_attempt();
            harness.turn_away();
        }
        harness.attempts.clear();
        harness
    }

    /// Lets a child fail to start, and returns how many seconds it was given.
    fn outwait_child(&mut self) -> u64 {
        self.until_attempt();
        self.report(Report::Spawned);
        self.tick().as_secs()
    }
}

#[test]
fn each_call_probes_a_server_that_turns_attempts_away() {
    let mut harness = Harness::new(without_jitter()).parked_cheaply();
    for _ in 0..100 {
        harness.wait(secs(10));
        let call = harness.call();
        assert_eq!(harness.state(), State::Connecting);
        harness.turn_away();
        assert_eq!(harness.outcome(call), Some(Err(ErrorKind::NotSent)));
    }
    harness.wait(secs(10));
    let call = harness.call();
    harness.connect();
    assert!(harness.ordered(Order::Send(call)));
}

#[test]
fn callers_share_one_probe_in_five_seconds() {
    let mut harness = Harness::new(without_jitter()).parked_cheaply();
    for _ in 0..200 {
        harness.call();
        harness.wait(Duration::from_millis(250));
        if harness.state() == State::Connecting {
            harness.turn_away();
        }
    }
    // Eleven probes in 50 s, and the one attempt that was due anyway.
    assert_eq!(harness.attempts.len(), 12);
}

#[test]
fn a_probe_that_reaches_the_server_ends_the_cheap_ones() {
    let mut harness = Harness::new(without_jitter()).parked_cheaply();
    for _ in 0..10 {
        harness.wait(secs(10));
        harness.call();
        if harness.state() == State::Connecting {
            harness.fail(Cause::Faulty);
        }
    }
    // That probe, the attempt that was due, and one early attempt in each of the two waits.
    assert_eq!(harness.attempts.len(), 4);
}

#[test]
fn a_slow_child_gets_longer_each_time_up_to_the_limit() {
    let policy = without_jitter().connect_timeout(secs(60));
    let mut harness = Harness::new(policy).stdio().started();
    assert_eq!([(); 5].map(|()| harness.outwait_child()), [60, 180, 540, 600, 60]);
}

#[test]
fn minutes_of_slow_starts_do_not_end_in_quick_retries() {
    let mut harness = Harness::new(without_jitter().connect_timeout(secs(60))).stdio().started();
    assert_eq!([(); 2].map(|()| harness.outwait_child()), [60, 180]);
    assert_eq!(harness.until_attempt(), secs(2));
    harness.fail(Cause::Disconnected);
    assert_eq!(harness.until_attempt(), secs(240));
}

#[test]
fn start_does_not_wait_out_a_long_attempt() {
    let mut harness = Harness::new(without_jitter().connect_timeout(secs(60))).stdio().started();
    assert_eq!([(); 2].map(|()| harness.outwait_child()), [60, 180]);
    harness.until_attempt();
    harness.outputs.clear();
    harness.feed(Input::Start);
    assert_eq!((harness.tick(), harness.state()), (secs(300), State::Connecting));
    assert_eq!(harness.take(|output| matches!(output, Output::Started(Err(_)))), 1);
}

#[test]
fn an_attempt_without_a_child_never_gets_longer() {
    let mut harness = Harness::new(without_jitter().connect_timeout(secs(60))).started();
    for _ in 0..3 {
        harness.until_attempt();
        assert_eq!(harness.tick(), secs(60));
    }
}
