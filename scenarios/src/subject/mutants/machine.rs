//! A lifecycle machine with a bug wrapped around it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use mcp_resilient_client::{
    State, Status,
    seams::{
        CallId, Cause, Delivery, Epoch, Failure, Input, Lifecycle, Machine, Order, Output, Probe,
        Report,
    },
};
use tokio::time::Instant;

use super::Parts;

/// Returns what the machine gets in place of an input.
type OnInput = fn(&mut MutatedMachine, Input) -> Option<Input>;
/// Returns what the driver gets in place of an output.
type OnOutput = fn(&mut MutatedMachine, Output) -> Option<Output>;

pub(super) struct MutatedMachine {
    pub inner: Lifecycle,
    pub now: Instant,
    /// The latest connection.
    pub epoch: Epoch,
    /// The deadline of each call that has not ended.
    pub deadlines: BTreeMap<CallId, Instant>,
    /// The calls that were sent on the latest connection and have not ended.
    pub in_flight: BTreeSet<CallId>,
    /// Scratch state, whose meaning each mutant chooses.
    pub flag: bool,
    /// More scratch state.
    pub count: u32,
    on_input: OnInput,
    on_output: OnOutput,
    ready: VecDeque<Output>,
    delayed: Vec<(Instant, Output)>,
}

impl Parts {
    pub(super) fn on_input(&mut self, hook: OnInput) {
        self.on_input_and_output(hook, |_, output| Some(output));
    }

    pub(super) fn on_output(&mut self, hook: OnOutput) {
        self.on_input_and_output(|_, input| Some(input), hook);
    }

    pub(super) fn on_input_and_output(&mut self, on_input: OnInput, on_output: OnOutput) {
        self.seams = self.seams.clone().machine(move |machine| MutatedMachine {
            inner: machine,
            now: Instant::now(),
            epoch: Epoch(0),
            deadlines: BTreeMap::new(),
            in_flight: BTreeSet::new(),
            flag: false,
            count: 0,
            on_input,
            on_output,
            ready: VecDeque::new(),
            delayed: Vec::new(),
        });
    }
}

impl MutatedMachine {
    pub fn is_in(&self, state: State) -> bool {
        self.inner.state() == state
    }

    /// Gives the real machine an input directly, bypassing the input hook.
    pub fn feed(&mut self, input: Input) {
        self.inner.handle(self.now, input);
    }

    /// Tells the machine something about the latest connection.
    pub fn report(&mut self, report: Report) {
        self.feed(Input::From(self.epoch, report));
    }

    /// Reports a probe as successful without sending it.
    pub fn fake_probe_success(&mut self, probe: Probe) -> Option<Output> {
        self.report(Report::ProbeEnded(probe, Ok(())));
        None
    }

    /// Fails a call without passing it to the real machine.
    pub fn reject_call(&mut self, call: CallId, why: &str) -> Option<Input> {
        let failure = Failure::new(Cause::Permanent, why).delivery(Delivery::NotSent);
        self.ready.push_back(Output::Finish(call, Err(failure.into())));
        None
    }

    /// Gives the driver an output that the real machine did not produce.
    pub fn emit(&mut self, output: Output) {
        self.ready.push_back(output);
    }

    /// Holds an output back until a later time.
    pub fn delay(&mut self, until: Instant, output: Output) -> Option<Output> {
        self.delayed.push((until, output));
        None
    }
}

/// The failure that an input reports, if it is one that ends the attempt or the connection.
pub(super) fn connection_failure(input: &mut Input) -> Option<&mut Failure> {
    match input {
        Input::From(_, Report::Failed(failure)) => Some(failure),
        Input::From(
            _,
            Report::CallEnded(_, Err(failure))
            | Report::ProbeEnded(_, Err(failure))
            | Report::Refreshed(Err(failure)),
        ) => {
            matches!(failure.cause, Cause::Disconnected | Cause::SessionLost | Cause::Unauthorized)
                .then_some(failure)
        }
        _ => None,
    }
}

impl Machine for MutatedMachine {
    fn handle(&mut self, now: Instant, input: Input) {
        self.now = now;
        self.ready.extend(
            self.delayed.extract_if(.., |(until, _)| *until <= now).map(|(_, output)| output),
        );
        if let Input::Call { call, timeout, .. } = input {
            self.deadlines.insert(call, now + timeout);
        }
        if let Some(input) = (self.on_input)(self, input) {
            self.feed(input);
        }
        while let Some(output) = self.inner.poll_output() {
            let mut finished = None;
            match output {
                Output::Open { epoch, .. } => self.epoch = epoch,
                Output::To(_, Order::Send(call)) => _ = self.in_flight.insert(call),
                Output::Finish(call, _) => finished = Some(call),
                Output::Transition { from: State::Closing, .. } => self.in_flight.clear(),
                _ => {}
            }
            let output = (self.on_output)(self, output);
            self.ready.extend(output);
            if let Some(call) = finished {
                self.deadlines.remove(&call);
                self.in_flight.remove(&call);
            }
        }
    }

    fn poll_output(&mut self) -> Option<Output> {
        self.ready.pop_front()
    }

    fn deadline(&self) -> Option<Instant> {
        self.delayed.iter().map(|(until, _)| *until).chain(self.inner.deadline()).min()
    }

    fn status(&self) -> Status {
        self.inner.status()
    }
}
