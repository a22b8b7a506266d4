//! Every decision about one server, as a state machine without I/O.
//!
//! This file moves between states. [`serving`] looks after an open connection, [`calls`] after the
//! application's calls, and [`budget`] says when to try again.

mod budget;
mod calls;
mod invariants;
mod io;
mod ledger;
mod serving;
#[cfg(test)]
mod tests;
mod timer;

use std::{collections::VecDeque, mem, sync::Arc};

use tokio::time::Instant;

use self::{
    budget::{Budget, Next},
    ledger::Ledger,
    serving::Connection,
    timer::{Timer, Timers},
};
pub use self::{
    invariants::TRANSITIONS,
    io::{CallId, Epoch, Input, Order, Output, Probe, Report},
};
use crate::{
    error::{Error, ErrorKind},
    event::{State, Status},
    failure::{Cause, Failure},
    pace::{RateLimit, after},
    policy::Policy,
    retry_after::RetryAfter,
};

/// What the driver needs of a [`Lifecycle`], or of a wrapper around one.
///
/// After each [`handle`](Self::handle), carry out every output in order. Hand in [`Input::Timeout`]
/// once the [`deadline`](Self::deadline) has come. Time must not run backwards.
pub trait Machine: Send + 'static {
    /// Takes in something that happened.
    fn handle(&mut self, now: Instant, input: Input);

    /// The next thing to do.
    fn poll_output(&mut self) -> Option<Output>;

    /// When the machine next needs the time.
    fn deadline(&self) -> Option<Instant>;

    /// The present condition, without the server's description.
    fn status(&self) -> Status;
}

/// The life of one server's connections. The same policy, seed and inputs give the same outputs.
#[derive(Debug, Clone)]
pub struct Lifecycle {
    policy: Arc<Policy>,
    phase: Phase,
    /// The latest connection. It is open while connecting, serving and closing.
    epoch: Epoch,
    timers: Timers,
    calls: Ledger,
    budget: Budget,
    attempts: RateLimit,
    /// Holds back attempts, calls, new probes and lists.
    retry_after: RetryAfter,
    last_failure: Option<Failure>,
    /// Somebody waits for [`Output::Started`].
    starting: bool,
    /// The application asked for an attempt that has not begun yet.
    requested: bool,
    /// The next connection is checked before its first call.
    distrust_next: bool,
    published: bool,
    outputs: VecDeque<Output>,
}

/// A [`State`], with what exists only in that state.
#[derive(Debug, Clone)]
enum Phase {
    Idle,
    Connecting { since: Instant, tools_changed: bool },
    Serving(Connection),
    Closing { next: Next, reason: Arc<str> },
    Backoff { lazy: bool },
    Parked,
    Dormant,
    Closed,
}

impl Machine for Lifecycle {
    fn handle(&mut self, now: Instant, input: Input) {
        match input {
            Input::Start => self.start(now),
            Input::Abandon => self.abandon(now),
            Input::Reconnect { changed } => self.reconnect(now, changed),
            Input::Shutdown => self.shut_down(now),
            Input::Timeout => self.fire_timers(now),
            Input::Call { call, timeout, extend } => self.submit(now, call, timeout, extend),
            Input::Repeatable(call) => self.mark_repeatable(call),
            Input::Cancel(call) => self.cancel(call),
            Input::From(epoch, report) if epoch == self.epoch => self.report(now, report),
            Input::From(..) => return,
        }
        self.serve(now);
    }

    fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    fn deadline(&self) -> Option<Instant> {
        self.timers.earliest().into_iter().chain(self.calls.most_urgent().map(|(at, _)| at)).min()
    }

    fn status(&self) -> Status {
        let connection = self.connection();
        Status {
            state: self.state(),
            proven: connection.is_some_and(|connection| connection.proven),
            suspect: connection.is_some_and(|connection| connection.suspect),
            failures: self.budget.charges(),
            last_error: self.last_failure.as_ref().map(|failure| failure.message.clone()),
            next_attempt: self.timers.get(Timer::Attempt),
            server: None,
        }
    }
}

impl Lifecycle {
    /// An idle machine.
    pub fn new(policy: Policy, seed: u64) -> Self {
        Self {
            phase: Phase::Idle,
            epoch: Epoch(0),
            timers: Timers::default(),
            calls: Ledger::default(),
            budget: Budget::new(seed),
            attempts: RateLimit::new(policy.attempt_burst, policy.attempt_interval),
            retry_after: RetryAfter::new(policy.retry_after_max),
            last_failure: None,
            starting: false,
            requested: false,
            distrust_next: false,
            published: false,
            outputs: VecDeque::new(),
            policy: Arc::new(policy.clamped()),
        }
    }

    /// The present state.
    pub fn state(&self) -> State {
        match self.phase {
            Phase::Idle => State::Idle,
            Phase::Connecting { .. } => State::Connecting,
            Phase::Serving(_) => State::Serving,
            Phase::Closing { .. } => State::Closing,
            Phase::Backoff { .. } => State::Backoff,
            Phase::Parked => State::Parked,
            Phase::Dormant => State::Dormant,
            Phase::Closed => State::Closed,
        }
    }

    /// The policy in force.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    fn start(&mut self, now: Instant) {
        self.starting = true;
        match self.phase {
            _ if self.is_shut_down() => self.resolve_start(Err(Error::closed())),
            Phase::Idle | Phase::Closing { next: Next::Idle, .. } => {
                self.request_attempt(now, "start")
            }
            Phase::Serving(_) | Phase::Dormant => self.resolve_start(Ok(())),
            Phase::Parked => self.resolve_start(Err(self.parked_error(now))),
            _ => {}
        }
    }

    /// Undoes a first start that nobody wants any more.
    fn abandon(&mut self, now: Instant) {
        if mem::take(&mut self.starting) && !self.budget.ever_connected() && self.calls.is_empty() {
            self.budget.clear();
            self.requested = false;
            self.leave(now, Next::Idle, "the start was abandoned".into());
        }
    }

    fn reconnect(&mut self, now: Instant, changed: bool) {
        let reason = if changed { "the entry changed" } else { "a reconnect was requested" };
        if self.is_shut_down() {
            return;
        }
        if changed {
            self.retry_after.clear();
        }
        if changed
            || matches!(self.phase, Phase::Parked | Phase::Closing { next: Next::Park(_), .. })
        {
            self.budget.clear();
        }
        if matches!(self.phase, Phase::Connecting { .. }) && !changed {
            // The attempt under way answers the request if it succeeds.
            self.requested = true;
        } else {
            self.distrust_next |= !self.calls.in_flight().is_empty();
            self.request_attempt(now, reason);
        }
    }

    fn request_attempt(&mut self, now: Instant, reason: &str) {
        self.requested = true;
        self.leave(now, Next::Retry(now), reason.into());
    }

    fn shut_down(&mut self, now: Instant) {
        if self.is_shut_down() {
            return;
        }
        self.fail_all(&Error::closed());
        self.resolve_start(Err(Error::closed()));
        self.withdraw();
        self.leave(now, Next::Closed, "shutdown".into());
    }

    fn is_shut_down(&self) -> bool {
        matches!(self.phase, Phase::Closed | Phase::Closing { next: Next::Closed, .. })
    }

    fn report(&mut self, now: Instant, report: Report) {
        match (&mut self.phase, report) {
            (Phase::Connecting { since, .. }, Report::LoggingIn) => {
                let limit =
                    after(*since, self.policy.login_timeout.max(self.policy.connect_timeout));
                self.timers.set(Timer::Connect, after(now, self.policy.connect_timeout).min(limit));
            }
            (Phase::Connecting { tools_changed, .. }, Report::ToolsChanged) => {
                *tools_changed = true
            }
            (&mut Phase::Connecting { tools_changed, .. }, Report::Connected { stdio }) => {
                self.connected(now, stdio, tools_changed);
            }
            (Phase::Connecting { .. }, Report::Failed(failure)) => self.fail(now, failure),
            (Phase::Serving(_), report) => self.report_while_serving(now, report),
            (Phase::Closing { .. }, Report::Closed) => self.closed(now),
            _ => {}
        }
    }

    fn fire_timers(&mut self, now: Instant) {
        loop {
            self.expire_calls(now);
            match self.timers.pop_due(now) {
                Some(Timer::Attempt) => self.attempt(now, "the wait is over".into()),
                Some(Timer::Connect) => {
                    let limit = humantime::format_duration(self.policy.connect_timeout);
                    self.fail(
                        now,
                        Failure::new(Cause::Disconnected, format!("no connection within {limit}")),
                    );
                }
                Some(Timer::Close) => {
                    self.order(Order::Kill);
                    self.closed(now);
                }
                Some(timer) => self.fire_while_serving(now, timer),
                None => return,
            }
            self.serve(now);
        }
    }

    fn attempt(&mut self, now: Instant, reason: Arc<str>) {
        let admitted = self.attempts.admit(now);
        debug_assert!(admitted, "attempts are scheduled within the rate limit");
        self.epoch.0 += 1;
        self.enter(Phase::Connecting { since: now, tools_changed: false }, reason);
        self.timers.set(Timer::Connect, after(now, self.policy.connect_timeout));
        let requested =
            mem::take(&mut self.requested) || (self.starting && !self.budget.ever_connected());
        self.outputs.push_back(Output::Open { epoch: self.epoch, requested });
    }

    fn connected(&mut self, now: Instant, stdio: bool, tools_changed: bool) {
        self.budget.connected();
        self.requested = false;
        self.publish();
        let connection =
            Connection::new(now, stdio, mem::take(&mut self.distrust_next), tools_changed);
        self.enter(Phase::Serving(connection), "connected".into());
        self.start_serving_timers(now);
        self.resolve_start(Ok(()));
    }

    /// Ends an attempt or a connection through no wish of the application's.
    fn fail(&mut self, now: Instant, failure: Failure) {
        self.retry_after.record(now, failure.retry_after);
        let next = match self.connection() {
            Some(&Connection { proven: true, stdio, .. }) => {
                self.distrust_next |=
                    matches!(failure.cause, Cause::Unauthorized | Cause::Forbidden);
                self.budget.proven_drop(now, failure.cause, stdio, &self.policy)
            }
            _ => self.budget.charge(now, failure.cause, &self.policy),
        };
        let next = if self.requested { Next::Retry(now) } else { next };
        self.close(now, next, failure.message.clone(), !failure.ends_connection());
        self.last_failure = Some(failure);
    }

    /// Heads for `next` from any state, by way of a close if a connection is open.
    fn leave(&mut self, now: Instant, next: Next, reason: Arc<str>) {
        match self.phase {
            Phase::Connecting { .. } | Phase::Serving(_) => self.close(now, next, reason, true),
            Phase::Closing { .. } => self.phase = Phase::Closing { next, reason },
            _ => self.arrive(now, next, reason),
        }
    }

    fn close(&mut self, now: Instant, next: Next, reason: Arc<str>, polite: bool) {
        self.order(Order::Close { polite });
        self.enter(Phase::Closing { next, reason: reason.clone() }, reason.clone());
        self.timers.set(Timer::Close, after(now, self.policy.shutdown_timeout));
        self.strand_calls(now, &reason);
    }

    fn closed(&mut self, now: Instant) {
        let Phase::Closing { next, reason } = self.phase.clone() else { return };
        let next =
            if next == Next::Dormant && !self.calls.is_empty() { Next::Retry(now) } else { next };
        if matches!(next, Next::Retry(_) | Next::RetryLazily(_)) {
            // Even a wait of no length is announced, so that observers see each retry the same way.
            self.enter(Phase::Backoff { lazy: false }, reason.clone());
        }
        self.arrive(now, next, reason);
    }

    /// Enters the state that `next` names. No connection is open.
    fn arrive(&mut self, now: Instant, next: Next, reason: Arc<str>) {
        match next {
            Next::RetryLazily(at) if self.calls.is_empty() => self.retry(now, at, true, reason),
            Next::RetryLazily(_) => self.retry(now, now, false, reason),
            Next::Retry(at) => self.retry(now, at, false, reason),
            Next::Park(at) => self.park(now, Some(at), reason),
            Next::Pause => self.park(now, None, reason),
            Next::Dormant => {
                self.enter(Phase::Dormant, reason);
                self.resolve_start(Ok(()));
            }
            Next::Idle => self.enter(Phase::Idle, reason),
            Next::Closed => self.enter(Phase::Closed, reason),
        }
    }

    fn retry(&mut self, now: Instant, at: Instant, lazy: bool, reason: Arc<str>) {
        let at = at.max(self.earliest_attempt(now));
        if at == now {
            self.attempt(now, reason);
        } else {
            self.enter(Phase::Backoff { lazy }, reason);
            self.timers.set(Timer::Attempt, at);
        }
    }

    fn park(&mut self, now: Instant, wake: Option<Instant>, reason: Arc<str>) {
        self.withdraw();
        self.enter(Phase::Parked, reason);
        if let Some(wake) = wake {
            self.timers.set(Timer::Attempt, wake.max(self.earliest_attempt(now)));
        }
        let error = self.parked_error(now);
        self.fail_all(&error);
        self.resolve_start(Err(error));
    }

    fn parked_error(&self, now: Instant) -> Error {
        let cause = self.last_failure.as_ref().map_or("", |failure| &failure.message);
        Error::new(ErrorKind::NotSent, format!("the server is parked: {cause}")).with_retry_after(
            self.timers.get(Timer::Attempt).map(|at| at.saturating_duration_since(now)),
        )
    }

    /// The first instant at which the rate limit and the server allow an attempt.
    fn earliest_attempt(&self, now: Instant) -> Instant {
        self.retry_after.postpone(self.attempts.next_free(now))
    }

    fn enter(&mut self, phase: Phase, reason: Arc<str>) {
        let from = self.state();
        self.phase = phase;
        self.timers = Timers::default();
        let to = self.state();
        if from != to {
            debug_assert!(
                TRANSITIONS.contains(&(from, to)),
                "{from} to {to} is not a legal transition"
            );
            self.outputs.push_back(Output::Transition { from, to, reason });
        }
    }

    fn resolve_start(&mut self, result: Result<(), Error>) {
        if mem::take(&mut self.starting) {
            self.outputs.push_back(Output::Started(result));
        }
    }

    fn publish(&mut self) {
        self.published = true;
        self.outputs.push_back(Output::Publish);
    }

    fn withdraw(&mut self) {
        if mem::take(&mut self.published) {
            self.outputs.push_back(Output::Withdraw);
        }
    }

    fn order(&mut self, order: Order) {
        self.outputs.push_back(Output::To(self.epoch, order));
    }
}
