//! The machine's rules, each tested through a [`Harness`].

mod budget;
mod calls;
mod exhaustive;
mod invariants;
mod outages;
mod probes;
mod serving;

use std::time::Duration;

use tokio::time::Instant;

use super::{
    CallId, CloseMode, Input, Lifecycle, Machine, Order, Output, Probe, Report, TransportKind,
};
use crate::{
    error::{Error, ErrorKind},
    event::State,
    failure::{Cause, Delivery, Failure},
    log::StateLog,
    policy::Policy,
};

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn failure(cause: Cause) -> Failure {
    Failure::new(cause, format!("{cause:?}"))
}

/// The default policy, with waits that a test can name.
fn without_jitter() -> Policy {
    Policy::default().jitter(0.0)
}

/// A machine with a clock, a log, and a driver whose closes finish at once.
struct Harness {
    machine: Lifecycle,
    now: Instant,
    transport: TransportKind,
    closes_hang: bool,
    next_call: u64,
    attempts: Vec<Instant>,
    /// The outputs that no test has asked about yet.
    outputs: Vec<Output>,
    state_log: StateLog,
}

impl Harness {
    fn new(policy: Policy) -> Self {
        Self::seeded(policy, 1)
    }

    fn seeded(policy: Policy, seed: u64) -> Self {
        Self {
            machine: Lifecycle::new(policy, seed),
            now: Instant::now(),
            transport: TransportKind::Http,
            closes_hang: false,
            next_call: 0,
            attempts: Vec::new(),
            outputs: Vec::new(),
            state_log: StateLog::default(),
        }
    }

    fn stdio(self) -> Self {
        Self { transport: TransportKind::Stdio, ..self }
    }

    fn started(mut self) -> Self {
        self.feed(Input::Start);
        self
    }

    fn serving(self) -> Self {
        let mut harness = self.started();
        harness.connect();
        harness.outputs.clear();
        harness
    }

    fn proven(self) -> Self {
        let mut harness = self.serving();
        harness.succeed();
        harness.outputs.clear();
        harness
    }

    /// Proven once, and then refused until it parks.
    fn parked(self) -> Self {
        let mut harness = self.proven();
        harness.fail(Cause::Disconnected);
        harness.refuse_until_parked();
        harness
    }

    fn feed(&mut self, input: Input) {
        self.machine.handle(self.now, input);
        self.machine.check_invariants().unwrap();
        let mut closing = false;
        while let Some(output) = self.machine.poll_output() {
            match &output {
                Output::Open { .. } => self.attempts.push(self.now),
                Output::To(_, Order::Close(_)) => closing = true,
                Output::Proven => self.state_log.proven(),
                Output::Transition { from, to, reason } => {
                    self.state_log.transition("files", *from, *to, reason, &self.machine.status());
                }
                _ => {}
            }
            self.outputs.push(output);
        }
        if closing && !self.closes_hang {
            self.report(Report::Closed);
        }
    }

    fn report(&mut self, report: Report) {
        self.feed(Input::From(self.machine.epoch, report));
    }

    fn state(&self) -> State {
        self.machine.state()
    }

    fn connect(&mut self) {
        self.report(Report::Connected(self.transport));
    }

    fn fail(&mut self, cause: Cause) {
        self.report(Report::Failed(failure(cause)));
    }

    fn reconnect(&mut self) {
        self.feed(Input::Reconnect { changed: false });
    }

    fn call_for(&mut self, timeout: Duration) -> CallId {
        let call = CallId(self.next_call);
        self.next_call += 1;
        self.feed(Input::Call { call, timeout, extend: false });
        call
    }

    fn call(&mut self) -> CallId {
        self.call_for(secs(300))
    }

    fn succeed(&mut self) {
        let call = self.call();
        self.report(Report::CallEnded(call, Ok(())));
        assert_eq!(self.outcome(call), Some(Ok(())));
    }

    fn end(&mut self, call: CallId, cause: Cause, delivery: Delivery) {
        self.report(Report::CallEnded(call, Err(failure(cause).delivery(delivery))));
    }

    fn answer(&mut self, probe: Probe) {
        self.report(Report::ProbeEnded(probe, Ok(())));
    }

    fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        while self.machine.deadline().is_some_and(|deadline| deadline <= end) {
            self.tick();
        }
        self.now = end;
    }

    /// Moves on to the next deadline, and returns how long that took.
    fn tick(&mut self) -> Duration {
        let (then, deadline) = (self.now, self.machine.deadline().expect("a timer is running"));
        self.now = deadline.max(then);
        self.feed(Input::Timeout);
        self.now - then
    }

    /// Waits for the next attempt, and returns how long that took.
    fn until_attempt(&mut self) -> Duration {
        let then = self.now;
        while self.state() != State::Connecting {
            self.tick();
        }
        self.now - then
    }

    /// Returns the wait before each attempt, in seconds.
    fn refuse_until_parked(&mut self) -> Vec<u64> {
        let mut waits = Vec::new();
        while self.state() != State::Parked {
            waits.push(self.until_attempt().as_secs());
            self.fail(Cause::Disconnected);
        }
        waits
    }

    /// Removes and counts the outputs that match.
    fn take(&mut self, which: impl Fn(&Output) -> bool) -> usize {
        self.outputs.extract_if(.., |output| which(output)).count()
    }

    fn saw(&mut self, output: &Output) -> bool {
        self.take(|other| other == output) > 0
    }

    fn ordered(&mut self, order: Order) -> bool {
        self.take(|output| matches!(output, Output::To(_, other) if *other == order)) > 0
    }

    fn error(&self, call: CallId) -> Option<&Error> {
        self.outputs.iter().find_map(|output| match output {
            Output::Finish(id, result) if *id == call => result.as_ref().err(),
            _ => None,
        })
    }

    fn outcome(&self, call: CallId) -> Option<Result<(), ErrorKind>> {
        let failed = self.error(call).map(|error| Err(error.kind()));
        failed.or_else(|| self.outputs.contains(&Output::Finish(call, Ok(()))).then_some(Ok(())))
    }
}
