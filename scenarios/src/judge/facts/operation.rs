//! The application's operations, and how each ended.

use std::{fmt, time::Duration};

use super::{Facts, LATENCY};
use crate::model::{
    adapter::{ErrorKind, Feature, Profile},
    bounds,
    history::{Asked, Outcome},
    scenario::{Case, Step, Target, Verb},
};

/// A client may have a deadline that it has not declared. It is taken to be no shorter than this.
pub(in crate::judge) const SHORTEST_UNKNOWN_DEADLINE: Duration = Duration::from_secs(30);

/// One operation of the application.
pub(in crate::judge) struct Operation<'a> {
    pub asked: usize,
    pub request: &'a Asked,
    pub target: Target,
    pub step: Option<&'a Step>,
    /// The deadline that the client is known to give it.
    pub deadline: Option<Duration>,
    pub answer: Option<(usize, &'a Outcome)>,
    pub cancelled: Option<usize>,
    /// Each time that the call reached a server: which, and the place among its exchanges.
    pub(super) arrivals: Vec<(Target, usize)>,
}

impl<'a> Operation<'a> {
    pub(super) fn new(
        asked: usize,
        target: Target,
        request: &'a Asked,
        case: &'a Case,
        client: &Profile,
    ) -> Self {
        let timeout = request.timeout_ms.map(Duration::from_millis);
        Self {
            asked,
            request,
            target,
            step: request.step.and_then(|index| case.scenario.steps.get(index)),
            deadline: bounds::deadline(request.op, timeout, &case.scenario, client),
            answer: None,
            cancelled: None,
            arrivals: Vec::new(),
        }
    }

    pub fn verb(&self) -> Verb {
        self.request.op
    }

    pub fn succeeded(&self) -> bool {
        self.answer.is_some_and(|(_, outcome)| outcome.is_success())
    }

    pub fn answered(&self) -> Option<usize> {
        self.answer.map(|(at, _)| at)
    }

    /// Where it failed, and what its error says of its fate.
    pub fn error(&self) -> Option<(usize, Option<ErrorKind>)> {
        match self.answer? {
            (at, Outcome::Error { kind, .. }) => Some((at, *kind)),
            _ => None,
        }
    }

    /// How long the tool itself needs.
    pub fn takes(&self) -> Duration {
        self.step.and_then(|step| step.takes).unwrap_or_default().duration()
    }

    pub fn has_side_effects(&self) -> bool {
        self.request.tool.as_deref() == Some("charge")
    }

    /// Whether it asks for a new connection, or for none.
    pub fn is_control(&self) -> bool {
        matches!(self.verb(), Verb::Connect | Verb::Close | Verb::Reconnect | Verb::Reconfigure)
    }
}

impl fmt::Display for Operation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} #{}", self.verb(), self.request.id)?;
        self.request.tool.iter().try_for_each(|tool| write!(f, " ({tool})"))
    }
}

impl Facts<'_> {
    /// Whether a `connect` reached its server. One that works in the background returns either way,
    /// and has done so if it got a list of tools meanwhile.
    pub fn has_connected(&self, op: &Operation<'_>) -> bool {
        let Some(end) = op.answered().filter(|_| op.succeeded()) else { return false };
        let mut requests = self.server(op.target).exchanges_in(op.asked..end).iter();
        !self.client.claims(Feature::ConnectsInBackground)
            || requests.any(|it| it.method() == Some("tools/list") && it.result().is_some())
    }

    /// Whether a step had to wait its turn, and so may have met another server than its author
    /// meant.
    pub fn waited_its_turn(&self, op: &Operation<'_>) -> bool {
        let is_late = |step: &Step| {
            let last = step.until.map_or(self.case.scenario.calm(), Duration::from);
            let due = if step.every.is_some() { last } else { step.at.duration() };
            self.time(op.asked) > due + LATENCY
        };
        self.client.claims(Feature::OperationsInTurn) && op.step.is_some_and(is_late)
    }

    /// Whether the application named a timeout for this operation, and the client takes such.
    pub fn has_own_deadline(&self, op: &Operation<'_>) -> bool {
        op.request.timeout_ms.is_some() && self.client.honours.contains("timeout_ms")
    }

    /// Where an operation failed after waiting as long as the client's deadline allows.
    pub fn reached_deadline(&self, op: &Operation<'_>) -> Option<usize> {
        let (at, _) = op.error()?;
        let named = op.request.timeout_ms.map_or(Duration::MAX, Duration::from_millis);
        let deadline = (op.deadline)
            .or_else(|| bounds::standing_timeout(&self.case.scenario, self.client))
            .unwrap_or(named.min(SHORTEST_UNKNOWN_DEADLINE));
        (self.between(op.asked, at) + LATENCY >= deadline).then_some(at)
    }

    /// Where a call ended because it was cancelled or timed out.
    pub fn gave_up(&self, op: &Operation<'_>) -> Option<usize> {
        let (at, kind) = op.error()?;
        let timed_out = match kind {
            Some(ErrorKind::Timeout) => true,
            Some(_) if op.deadline.is_none() => false,
            _ => self.reached_deadline(op).is_some(),
        };
        (timed_out || op.cancelled.is_some()).then_some(at)
    }
}
