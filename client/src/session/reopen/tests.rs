//! Every short sequence of streams that open, last and end in each way.

use std::collections::BTreeSet;

use rmcp::model::ErrorData;

use super::*;
use crate::exhaustive::{Model, Reached, ensure, explore};

const SECOND: Duration = Duration::from_secs(1);
const MAX_DELAY: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, PartialEq)]
enum End {
    Clean,
    Broken,
    Unreachable,
    Unauthorized,
    SessionLost,
    WebPage,
    MethodNotFound,
    Status(u16),
}

impl End {
    fn result(self) -> Result<(), Failure> {
        let (cause, status) = match self {
            Self::Clean => return Ok(()),
            Self::MethodNotFound => {
                let error = ErrorData::new(ErrorCode::METHOD_NOT_FOUND, "no", None);
                return Err(Failure::rejected(error));
            }
            Self::Broken => (Cause::Interrupted, None),
            Self::Unreachable => (Cause::Disconnected, None),
            Self::Unauthorized => (Cause::Unauthorized, Some(401)),
            Self::SessionLost => (Cause::SessionLost, Some(404)),
            Self::WebPage => (Cause::Permanent, Some(200)),
            Self::Status(status) => (Cause::Faulty, Some(status)),
        };
        Err(Failure { status, ..Failure::new(cause, "failed") })
    }
}

/// One try.
#[derive(Debug, Clone, Copy)]
struct Step {
    /// `None` if the stream never opened.
    open_for: Option<Duration>,
    end: End,
}

#[derive(Clone)]
struct Observer {
    machine: Reopener,
    notifications: Notifications,
    now: Instant,
    is_first_try: bool,
    ever_opened: bool,
    /// The next delay, before jitter.
    backoff: Duration,
    gave_up: bool,
}

impl Observer {
    fn new(notifications: Notifications) -> Self {
        Self {
            machine: Reopener::new(&Policy::default().parked_max(MAX_DELAY), 1, notifications),
            notifications,
            now: Instant::now(),
            is_first_try: true,
            ever_opened: false,
            backoff: SECOND,
            gave_up: false,
        }
    }

    fn check_decision(&self, end: End, decision: &Decision) -> Result<(), &'static str> {
        let session_is_gone = end == End::SessionLost && self.ever_opened;
        let ends_connection = matches!(decision.report, Some(Report::Failed(_)));
        ensure(ends_connection == session_is_gone, "only a lost session ends the connection")?;
        let may_be_dead = matches!(end, End::Unreachable | End::Unauthorized | End::SessionLost);
        ensure(decision.report.is_some() == may_be_dead, "only a sign of a dead link is reported")?;
        let no_such_stream = match end {
            End::Status(405) => true,
            End::Status(400) | End::MethodNotFound | End::SessionLost => !self.ever_opened,
            End::WebPage => !self.ever_opened && self.notifications == Notifications::NotAdvertised,
            _ => false,
        };
        ensure(decision.reopen != no_such_stream, "it gives up only if there is no such stream")
    }
}

impl Model for Observer {
    type Step = Step;

    fn steps(&self) -> Vec<Step> {
        use End::*;
        if self.gave_up {
            return Vec::new();
        }
        let mut steps = Vec::new();
        for end in [Clean, Unreachable, Unauthorized, SessionLost, WebPage, MethodNotFound] {
            steps.push(Step { open_for: None, end });
        }
        steps.extend([400, 405, 503].map(|status| Step { open_for: None, end: Status(status) }));
        for open_for in [Some(9 * SECOND), Some(10 * SECOND)] {
            steps.extend([Clean, Broken].map(|end| Step { open_for, end }));
        }
        steps
    }

    fn take(&mut self, step: Step, reached: &mut Reached) -> Result<(), &'static str> {
        if let Some(open_for) = step.open_for {
            self.machine.opened(self.now);
            ensure(self.machine.follows_gap() != self.is_first_try, "every gap is noticed")?;
            self.ever_opened = true;
            self.now += open_for;
        }
        self.is_first_try = false;
        let decision = self.machine.ended(self.now, step.end.result());
        self.check_decision(step.end, &decision)?;
        if !decision.reopen {
            reached.insert("no such stream");
            self.gave_up = true;
            return Ok(());
        }

        let requested = 2 * MAX_DELAY;
        let obeyed = self.machine.clone().next_delay(requested) == requested;
        ensure(obeyed, "the server's delay is waited out")?;
        let delay = self.machine.next_delay(Duration::ZERO);
        let healthy = step.open_for >= Some(10 * SECOND);
        if healthy {
            self.backoff = SECOND;
        }
        if healthy && step.end == End::Clean {
            reached.insert("replaced at once");
            ensure(delay.is_zero(), "a healthy stream is replaced without a gap")?;
        } else {
            reached.insert(if self.backoff == MAX_DELAY { "longest backoff" } else { "backoff" });
            ensure(delay >= self.backoff * 4 / 5, "the delay doubles until a stream is healthy")?;
            ensure(delay <= self.backoff * 6 / 5, "the delay is no longer than the backoff")?;
        }
        self.backoff = (2 * self.backoff).min(MAX_DELAY);
        self.now += delay;
        Ok(())
    }
}

#[test]
fn every_short_sequence_backs_off_and_gives_up_only_on_a_server_without_a_stream() {
    for notifications in [Notifications::Advertised, Notifications::NotAdvertised] {
        let cases = ["backoff", "longest backoff", "replaced at once", "no such stream"];
        assert_eq!(explore(&Observer::new(notifications), 5), cases.into());
    }
}

#[test]
fn clients_with_different_seeds_reopen_at_different_times() {
    let delay = |seed| {
        let mut machine = Reopener::new(&Policy::default(), seed, Notifications::Advertised);
        machine.ended(Instant::now(), End::Broken.result());
        machine.next_delay(Duration::ZERO)
    };
    assert!((0..50).map(delay).collect::<BTreeSet<_>>().len() > 40);
}
