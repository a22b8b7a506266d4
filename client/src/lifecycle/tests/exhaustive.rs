//! Every short sequence of inputs, checked against the invariants from the inside and from the
//! outside.

use std::collections::BTreeSet;

use super::*;
use crate::{
    exhaustive::ensure,
    lifecycle::{Epoch, TRANSITIONS},
};

#[derive(Debug, Clone, Copy)]
enum Step {
    Start,
    Abandon,
    Reconnect {
        changed: bool,
    },
    Shutdown,
    Tick,
    Call,
    Cancel,
    Connected,
    Failed(Cause),
    /// The attempt fails with a `Retry-After`.
    AttemptThrottled,
    /// The attempt fails at no cost to the server.
    TurnedAway,
    Doubt,
    Answered,
    CallFailed(Cause, Delivery),
    ProbeAnswered,
    ProbeFailed,
    ToolsChanged,
    Refreshed,
    Closed,
}

/// What a driver knows, which it learns from the outputs alone.
#[derive(Clone)]
struct Model {
    machine: Lifecycle,
    transport: TransportKind,
    now: Instant,
    state: State,
    open: Option<Epoch>,
    starting: bool,
    shut_down: bool,
    next_call: u64,
    waiting: Vec<(CallId, Instant)>,
    sent: Vec<CallId>,
    /// Calls that may have run. None is ever marked as repeatable, so none may be sent again.
    ran: Vec<CallId>,
    probe: Option<Probe>,
    refreshing: bool,
    /// The end of the pause that the server has asked for.
    paused_until: Option<Instant>,
}

type Reached = BTreeSet<(State, State)>;

impl Model {
    /// Small budgets bring parking, the breaker and the rate limit within a few steps.
    fn new(transport: TransportKind) -> Self {
        let policy = without_jitter()
            .first_retries(1)
            .retries(1)
            .breaker_threshold(2)
            .max_concurrent_calls(Some(1));
        let policy = policy.attempt_burst(1).attempt_interval(secs(3)).idle_limit(Some(secs(2)));
        Self {
            machine: Lifecycle::new(policy.lifetime_limit(Some(secs(200))), 1),
            transport,
            now: Instant::now(),
            state: State::Idle,
            open: None,
            starting: false,
            shut_down: false,
            next_call: 0,
            waiting: Vec::new(),
            sent: Vec::new(),
            ran: Vec::new(),
            probe: None,
            refreshing: false,
            paused_until: None,
        }
    }

    /// The steps that a driver could take now.
    fn steps(&self) -> Vec<Step> {
        use Step::*;
        let failed = [Cause::Disconnected, Cause::Unauthorized, Cause::Disabled].map(Failed);
        let call_ends = [
            Answered,
            CallFailed(Cause::SessionLost, Delivery::Refused),
            CallFailed(Cause::Throttled, Delivery::Refused),
            CallFailed(Cause::Interrupted, Delivery::Unknown),
        ];
        let groups: [(bool, &[Step]); 11] = [
            (true, &[Call, Reconnect { changed: false }, Reconnect { changed: true }, Shutdown]),
            (true, if self.starting { &[Abandon] } else { &[Start] }),
            (self.machine.deadline().is_some(), &[Tick]),
            (!self.waiting.is_empty(), &[Cancel]),
            (
                self.state == State::Connecting,
                &[Connected, failed[2], AttemptThrottled, TurnedAway],
            ),
            (self.open.is_some(), &failed[..2]),
            (self.state == State::Serving, &[Doubt, ToolsChanged]),
            (self.state == State::Closing, &[Closed]),
            (!self.sent.is_empty(), &call_ends),
            (self.probe.is_some(), &[ProbeAnswered, ProbeFailed]),
            (self.refreshing, &[Refreshed]),
        ];
        groups
            .iter()
            .filter(|(possible, _)| *possible)
            .flat_map(|(_, steps)| *steps)
            .copied()
            .collect()
    }

    fn pause_for(&mut self, pause: Duration) {
        self.paused_until = self.paused_until.max(Some(self.now + pause));
    }

    fn input(&mut self, step: Step) -> Input {
        let epoch = self.machine.epoch;
        let report = match step {
            Step::Start | Step::Abandon => {
                self.starting = !self.starting;
                return if self.starting { Input::Start } else { Input::Abandon };
            }
            Step::Reconnect { changed } => {
                if changed {
                    self.paused_until = None;
                }
                return Input::Reconnect { changed };
            }
            Step::Shutdown => {
                self.shut_down = true;
                return Input::Shutdown;
            }
            Step::Tick => {
                self.now = self.machine.deadline().unwrap().max(self.now);
                return Input::Timeout;
            }
            Step::Call => {
                self.next_call += 1;
                self.waiting.push((CallId(self.next_call), self.now + secs(250)));
                return Input::Call {
                    call: CallId(self.next_call),
                    timeout: secs(250),
                    extend: false,
                };
            }
            Step::Cancel => return Input::Cancel(self.waiting[0].0),
            Step::Connected => Report::Connected(self.transport),
            Step::Failed(cause) => Report::Failed(failure(cause)),
            Step::AttemptThrottled => {
                self.pause_for(secs(7));
                Report::Failed(Failure { retry_after: Some(secs(7)), ..failure(Cause::Throttled) })
            }
            Step::TurnedAway => {
                Report::Failed(Failure { turned_away: true, ..failure(Cause::Disconnected) })
            }
            Step::Doubt => Report::Doubt,
            Step::Answered => Report::CallEnded(self.sent.remove(0), Ok(())),
            Step::CallFailed(cause, delivery) => {
                if cause == Cause::Throttled {
                    // A 429 without `Retry-After` asks for at least the first backoff.
                    self.pause_for(self.machine.policy().backoff);
                }
                let call = self.sent.remove(0);
                self.ran.retain(|&ran| ran != call || delivery == Delivery::Unknown);
                Report::CallEnded(call, Err(failure(cause).delivery(delivery)))
            }
            Step::ProbeAnswered => Report::ProbeEnded(self.probe.take().unwrap(), Ok(())),
            Step::ProbeFailed => {
                Report::ProbeEnded(self.probe.take().unwrap(), Err(failure(Cause::Faulty)))
            }
            Step::ToolsChanged => Report::ToolsChanged,
            Step::Refreshed => {
                self.refreshing = false;
                Report::Refreshed(Ok(()))
            }
            Step::Closed => {
                self.open = None;
                Report::Closed
            }
        };
        Input::From(epoch, report)
    }

    fn take(&mut self, step: Step, reached: &mut Reached) -> Result<(), &'static str> {
        let input = self.input(step);
        self.machine.handle(self.now, input);
        while let Some(output) = self.machine.poll_output() {
            self.observe(output, reached)?;
        }
        self.machine.check_invariants()?;
        ensure(self.state == self.machine.state(), "each change of state is announced")?;
        let connected = matches!(self.state, State::Connecting | State::Serving | State::Closing);
        ensure(connected == self.open.is_some(), "each connection that is opened is closed")?;
        ensure(
            self.waiting.iter().all(|&(_, deadline)| self.now < deadline),
            "a call ends by its deadline",
        )?;
        ensure(
            self.machine.deadline().is_none_or(|at| at > self.now),
            "the next deadline lies ahead",
        )?;

        let old = Epoch(self.machine.epoch.0.wrapping_sub(1));
        self.machine
            .handle(self.now, Input::From(old, Report::Failed(failure(Cause::Disconnected))));
        ensure(self.machine.poll_output().is_none(), "an old epoch changes nothing")
    }

    fn observe(&mut self, output: Output, reached: &mut Reached) -> Result<(), &'static str> {
        if matches!(output, Output::Open { .. } | Output::To(_, Order::Send(_) | Order::Refresh)) {
            let paused = self.paused_until.is_some_and(|end| self.now < end);
            ensure(!paused, "no attempt, call or list begins during a pause")?;
        }
        match output {
            Output::Open { epoch, .. } => {
                ensure(!self.shut_down, "nothing connects after shutdown")?;
                ensure(self.open.replace(epoch).is_none(), "at most one connection is open")
            }
            Output::To(epoch, order) => {
                ensure(self.open == Some(epoch), "orders go to the open connection")?;
                self.obey(order)
            }
            Output::Finish(call, result) => {
                let denied = result.is_err_and(|error| !error.may_have_run());
                ensure(!denied || !self.ran.contains(&call), "a call that may have run says so")?;
                ensure(
                    self.waiting.extract_if(.., |(id, _)| *id == call).count() == 1,
                    "a call ends once",
                )
            }
            Output::Started(_) => {
                ensure(std::mem::take(&mut self.starting), "a start resolves once")
            }
            Output::Transition { from, to, .. } => {
                reached.insert((from, to));
                let follows = std::mem::replace(&mut self.state, to) == from;
                ensure(follows && TRANSITIONS.contains(&(from, to)), "transitions are legal")
            }
            Output::Publish => ensure(!self.shut_down, "nothing is published after shutdown"),
            Output::Withdraw | Output::Proven => Ok(()),
        }
    }

    fn obey(&mut self, order: Order) -> Result<(), &'static str> {
        match order {
            Order::Send(call) => {
                ensure(!self.ran.contains(&call), "a call with side effects runs at most once")?;
                self.ran.push(call);
                self.sent.push(call);
            }
            Order::Abort(call) => self.sent.retain(|&sent| sent != call),
            Order::Probe(probe) => self.probe = Some(probe),
            Order::AbortProbes => self.probe = None,
            Order::Refresh => {
                ensure(!std::mem::replace(&mut self.refreshing, true), "one refresh at a time")?
            }
            Order::AbortRefresh => self.refreshing = false,
            Order::Close(_) => (self.sent, self.probe, self.refreshing) = (Vec::new(), None, false),
            Order::Kill => self.open = None,
            Order::RenewSockets => {}
        }
        Ok(())
    }

    fn after(&self, step: Step, path: &mut Vec<Step>, reached: &mut Reached) -> Self {
        let mut next = self.clone();
        path.push(step);
        next.take(step, reached).unwrap_or_else(|invariant| panic!("{path:?} breaks: {invariant}"));
        next
    }

    fn explore(&self, depth: usize, path: &mut Vec<Step>, reached: &mut Reached) {
        for step in self.steps() {
            let next = self.after(step, path, reached);
            // One step past the end shows that it is final.
            if depth > 1 && self.state != State::Closed {
                next.explore(depth - 1, path, reached);
            }
            path.pop();
        }
    }
}

#[test]
fn every_short_sequence_keeps_the_invariants_and_together_they_reach_every_transition() {
    let mut reached = Reached::new();
    let serving = [Step::Start, Step::Connected, Step::Call];
    for (transport, opening, depth) in [
        (TransportKind::Stdio, &[][..], 6),
        (TransportKind::Stdio, &serving[..], 5),
        (TransportKind::Http, &serving[..], 5),
    ] {
        let (mut model, mut path) = (Model::new(transport), Vec::new());
        for &step in opening {
            model = model.after(step, &mut path, &mut reached);
        }
        model.explore(depth, &mut path, &mut reached);
    }
    assert_eq!(reached, TRANSITIONS.iter().copied().collect());
}

#[test]
fn long_random_sequences_keep_the_invariants() {
    for seed in 0..300 {
        let transport = if seed % 2 == 0 { TransportKind::Stdio } else { TransportKind::Http };
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut model, mut path) = (Model::new(transport), Vec::new());
        for _ in 0..200 {
            let steps = model.steps().into_iter().filter(|step| !matches!(step, Step::Shutdown));
            model = model.after(
                rng.choice(steps.collect::<Vec<_>>()).unwrap(),
                &mut path,
                &mut Reached::new(),
            );
        }
    }
}
