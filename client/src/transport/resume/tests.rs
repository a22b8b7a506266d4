//! Every short sequence of broken streams and failed resumes.

use super::*;
use crate::exhaustive::{Model, Reached, ensure, explore};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Step {
    /// The stream broke after this event.
    Broke(Option<Event>),
    EventTooLarge,
    /// The GET got this status.
    Status(u16),
    Unreachable,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Event {
    NewId,
    EmptyId,
    Retry(Duration),
}

#[derive(Clone)]
struct Observer {
    machine: Resumer,
    era: Era,
    position: Position,
    ids: u8,
    /// The resumes since the last new event id.
    resumes: u32,
    ended: bool,
}

fn failure(step: Step) -> Failure {
    let (cause, delivery) = match step {
        Step::Broke(_) => (Cause::Interrupted, Delivery::Unknown),
        Step::EventTooLarge | Step::Status(503) => (Cause::Faulty, Delivery::Unknown),
        Step::Status(404) => (Cause::SessionLost, Delivery::Refused),
        Step::Status(429) => (Cause::Throttled, Delivery::Refused),
        Step::Status(_) => (Cause::Faulty, Delivery::Refused),
        Step::Unreachable => (Cause::Disconnected, Delivery::NotSent),
    };
    let mut failure = Failure::new(cause, "failed").delivery(delivery);
    if let Step::Status(status) = step {
        failure.status = Some(status);
        failure.retry_after = (status == 429).then_some(Duration::from_secs(7));
    }
    failure
}

impl Observer {
    fn new(era: Era) -> Self {
        let position = Position::default();
        Self { machine: Resumer::new(era), era, position, ids: 0, resumes: 0, ended: false }
    }

    fn receive(&mut self, event: Event) {
        match event {
            Event::NewId => {
                self.ids += 1;
                self.position.last_id = Some(vec![self.ids]);
                self.resumes = 0;
            }
            Event::EmptyId => self.position.last_id = None,
            Event::Retry(delay) => self.position.retry = Some(delay),
        }
    }

    fn reason_to_give_up(&self, step: Step) -> Option<&'static str> {
        [
            (self.era == Era::Stateless, "a stateless stream is not resumed"),
            (self.position.last_id.is_none(), "a stream without an event id is not resumed"),
            (step == Step::EventTooLarge, "an oversized event is not fetched again"),
            (matches!(step, Step::Status(404 | 405)), "a refusal is final"),
            (self.resumes == 3, "three resumes without a new event are the last"),
        ]
        .into_iter()
        .find_map(|(applies, reason)| applies.then_some(reason))
    }
}

impl Model for Observer {
    type Step = Step;

    fn steps(&self) -> Vec<Step> {
        if self.ended {
            return Vec::new();
        }
        let retry = Event::Retry(Duration::from_millis(600));
        let events = [None, Some(Event::NewId), Some(Event::EmptyId), Some(retry)];
        let mut steps = events.map(Step::Broke).to_vec();
        steps.push(Step::EventTooLarge);
        if self.resumes > 0 {
            steps.extend([404, 405, 409, 429, 503].map(Step::Status));
            steps.push(Step::Unreachable);
        }
        steps
    }

    fn take(&mut self, step: Step, reached: &mut Reached) -> Result<(), &'static str> {
        if let Step::Broke(Some(event)) = step {
            self.receive(event);
        }
        let failure = failure(step);
        let decision = match step {
            Step::Broke(_) | Step::EventTooLarge => {
                self.machine.read_failed(failure.clone(), &self.position)
            }
            Step::Status(_) | Step::Unreachable => {
                self.machine.reopen_failed(&failure, &self.position)
            }
        };
        if let Some(reason) = self.reason_to_give_up(step) {
            reached.insert(reason);
            self.ended = true;
            let lost = decision.err().ok_or(reason)?;
            ensure(lost.delivery == Delivery::Unknown, "the request may have run")?;
            ensure(lost.retry_after == failure.retry_after, "a Retry-After is passed on")?;
            let ends_connection = lost.ends_connection() == failure.ends_connection();
            return ensure(ends_connection, "only a dead connection is reported as dead");
        }
        let delay = decision.map_err(|_| "a stream that can be resumed is resumed")?;
        let backoff = Duration::from_millis([250, 500, 1000][self.resumes as usize]);
        let retry = self.position.retry.unwrap_or_default();
        reached.insert(if retry > backoff { "the server sets the delay" } else { "backoff" });
        self.resumes += 1;
        ensure(delay >= retry, "the server's retry is waited out")?;
        ensure(delay == backoff.max(retry), "the delay doubles until an event comes")
    }
}

#[test]
fn every_short_sequence_resumes_a_bounded_number_of_times() {
    let cases = [
        "backoff",
        "the server sets the delay",
        "a stream without an event id is not resumed",
        "an oversized event is not fetched again",
        "a refusal is final",
        "three resumes without a new event are the last",
    ];
    assert_eq!(explore(&Observer::new(Era::Handshake), 7), cases.into());
}

#[test]
fn a_stateless_stream_is_never_resumed() {
    let cases = ["a stateless stream is not resumed"];
    assert_eq!(explore(&Observer::new(Era::Stateless), 7), cases.into());
}
