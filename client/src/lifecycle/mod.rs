//! The life of one server's connections, as a state machine without I/O.
//!
//! This file moves between states. [`budget`] says when to try again and [`startup`] for how long,
//! and [`calls`] handles the application's calls. [`serving`] runs an open connection, with
//! [`probes`] to check that it is alive and [`refresh`] to list its tools again.

mod budget;
mod call_table;
mod calls;
mod invariants;
mod io;
mod probes;
mod refresh;
mod serving;
mod startup;
#[cfg(test)]
mod tests;
mod timer;

use std::{collections::VecDeque, mem, sync::Arc};

use tokio::time::Instant;

use self::{
    budget::{Budget, Next},
    call_table::{Call, CallTable},
    serving::ConnectionState,
    startup::Startup,
    timer::{Timer, Timers},
};
pub use self::{
    invariants::TRANSITIONS,
    io::{CallId, CloseMode, Epoch, Input, Order, Output, Probe, Report, TransportKind},
};
use crate::{
    error::{Error, ErrorKind},
    event::{State, Status},
    failure::{Cause, Failure},
    policy::Policy,
    retry_after::RetryAfter,
    timing::{RateLimit, after},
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
    calls: CallTable,
    budget: Budget,
    attempts: RateLimit,
    /// Holds back attempts, calls, new probes and lists.
    retry_after: RetryAfter,
    last_failure: Option<Failure>,
    /// Since when a `start` has been waiting, if one is.
    starting: Option<Instant>,
    /// The application asked for an attempt that has not begun yet.
    requested: bool,
    /// The next connection is checked before its first call.
    suspect_next: bool,
    published: bool,
    outputs: VecDeque<Output>,
}

/// A [`State`], with what exists only in that state.
#[derive(Debug, Clone)]
enum Phase {
    Idle,
    Connecting { since: Instant, tools_changed: bool, has_child: bool },
    Serving(ConnectionState),
    Closing { next: Next, reason: Arc<str> },
    Backoff(BackoffKind),
    Parked,
    Dormant,
    Closed,
}

#[derive(Debug, Clone, Copy)]
enum BackoffKind {
    /// A call waits until the backoff is over.
    Fixed,
    /// A call ends the backoff, which only spreads out the reconnects of idle clients.
    UntilCall,
}

impl Machine for Lifecycle {
    fn handle(&mut self, now: Instant, input: Input) {
        match input {
            Input::Start => self.start(now),
            Input::Abandon => self.abandon(now),
            Input::Reconnect { .. } if self.is_shut_down() => {}
            Input::Reconnect { changed: true } => self.entry_changed(now),
            Input::Reconnect { changed: false } => self.reconnect(now),
            Input::Shutdown => self.shut_down(now),
            Input::Timeout => self.fire_timers(now),
            Input::Call { call, timeout, extend } => {
                let ceiling = if extend { self.policy.call_ceiling } else { timeout };
                self.submit(now, call, Call::new(now, timeout, ceiling));
            }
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
        self.timers.earliest().into_iter().chain(self.calls.next_deadline().map(|(at, _)| at)).min()
    }

    fn status(&self) -> Status {
        let connection = self.connection();
        Status {
            state: self.state(),
            proven: connection.is_some_and(|connection| connection.proven),
            suspect: connection.is_some_and(|connection| connection.suspect),
            failures: self.budget.failures(),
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
            calls: CallTable::default(),
            budget: Budget::new(seed),
            attempts: RateLimit::new(policy.attempt_burst, policy.attempt_interval),
            retry_after: RetryAfter::new(policy.retry_after_max),
            last_failure: None,
            starting: None,
            requested: false,
            suspect_next: false,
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
            Phase::Backoff(_) => State::Backoff,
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
        self.starting.get_or_insert(now);
        match self.phase {
            _ if self.is_shut_down() => self.resolve_start(Err(Error::closed())),
            Phase::Idle | Phase::Closing { next: Next::Idle, .. } => {
                self.request_attempt(now, "start")
            }
            Phase::Serving(_) | Phase::Dormant => self.resolve_start(Ok(())),
            Phase::Parked => self.resolve_start(Err(self.parked_error(now))),
            Phase::Connecting { .. } => self.limit_start(now),
            _ => {}
        }
    }

    /// Keeps an attempt that has extra time from holding up `start` for all of it.
    fn limit_start(&mut self, now: Instant) {
        if let Some(asked) = self.starting
            && let Some(patience) = self.budget.startup.patience(&self.policy)
        {
            self.timers.set(Timer::Start, after(asked, patience).max(now));
        }
    }

    /// Undoes a first start that nobody wants any more.
    fn abandon(&mut self, now: Instant) {
        if self.starting.take().is_some() && !self.budget.ever_connected() && self.calls.is_empty()
        {
            self.budget.clear();
            self.requested = false;
            self.move_to(now, Next::Idle, "the start was abandoned".into());
        }
    }

    fn entry_changed(&mut self, now: Instant) {
        self.retry_after.clear();
        self.budget.clear();
        self.budget.startup = Startup::default();
        self.replace_connection(now, "the entry changed");
    }

    fn reconnect(&mut self, now: Instant) {
        if matches!(self.phase, Phase::Parked | Phase::Closing { next: Next::Park(_), .. }) {
            self.budget.clear();
        }
        if matches!(self.phase, Phase::Connecting { .. }) {
            // The attempt under way answers the request if it succeeds.
            self.requested = true;
        } else {
            self.replace_connection(now, "a reconnect was requested");
        }
    }

    fn replace_connection(&mut self, now: Instant, reason: &str) {
        self.suspect_next |= !self.calls.in_flight().is_empty();
        self.request_attempt(now, reason);
    }

    fn request_attempt(&mut self, now: Instant, reason: &str) {
        self.requested = true;
        self.move_to(now, Next::Retry(now), reason.into());
    }

    fn shut_down(&mut self, now: Instant) {
        if self.is_shut_down() {
            return;
        }
        self.fail_all(&Error::closed());
        self.resolve_start(Err(Error::closed()));
        self.withdraw();
        self.move_to(now, Next::Closed, "shutdown".into());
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
            (Phase::Connecting { has_child, .. }, Report::Spawned) => *has_child = true,
            (&mut Phase::Connecting { since, tools_changed, .. }, Report::Connected(transport)) => {
                self.budget.startup.connected(now - since, &self.policy);
                let mut connection = ConnectionState::new(now, transport);
                connection.suspect = mem::take(&mut self.suspect_next);
                connection.refresh.wanted = tools_changed;
                self.connected(now, connection);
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
                Some(Timer::Start) => {
                    let message = "the server is slow to start, and the attempt goes on";
                    self.resolve_start(Err(Error::new(ErrorKind::NotSent, message)));
                }
                Some(Timer::Connect) => {
                    let limit = humantime::format_duration(self.budget.startup.limit(&self.policy));
                    if matches!(self.phase, Phase::Connecting { has_child: true, .. }) {
                        self.budget.startup.timed_out(&self.policy);
                    }
                    let message = format!("no connection within {limit}");
                    self.fail(now, Failure::new(Cause::Disconnected, message));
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
        self.enter(
            Phase::Connecting { since: now, tools_changed: false, has_child: false },
            reason,
        );
        self.timers.set(Timer::Connect, after(now, self.budget.startup.limit(&self.policy)));
        self.limit_start(now);
        let requested = mem::take(&mut self.requested)
            || (self.starting.is_some() && !self.budget.ever_connected());
        self.outputs.push_back(Output::Open { epoch: self.epoch, requested });
    }

    fn connected(&mut self, now: Instant, connection: ConnectionState) {
        self.budget.connected();
        if let Some(failure) = &mut self.last_failure {
            failure.turned_away = false;
        }
        self.requested = false;
        self.publish();
        self.enter(Phase::Serving(connection), "connected".into());
        self.start_serving_timers(now);
        self.resolve_start(Ok(()));
    }

    /// Ends an attempt or a connection because it failed, and schedules what follows.
    fn fail(&mut self, now: Instant, failure: Failure) {
        self.retry_after.record(now, failure.retry_after);
        let next = match self.connection() {
            Some(&ConnectionState { proven: true, transport, .. }) => {
                self.suspect_next |=
                    matches!(failure.cause, Cause::Unauthorized | Cause::Forbidden);
                self.budget.proven_drop(now, failure.cause, transport, &self.policy)
            }
            _ => self.budget.record_failure(now, failure.cause, &self.policy),
        };
        // A server that was away behind its gateway, and has come back, has not flapped.
        let is_back = self.connection().is_some_and(|connection| connection.gateway_errors > 0)
            && failure.cause == Cause::SessionLost
            && matches!(next, Next::Retry(_))
            && self.budget.failures() == 1;
        let next = if self.requested || is_back { Next::Retry(now) } else { next };
        let mode = if failure.ends_connection() { CloseMode::Abrupt } else { CloseMode::Graceful };
        self.close(now, next, failure.message.clone(), mode);
        self.last_failure = Some(failure);
    }

    /// Moves to `next` from any state. An open connection is closed first.
    fn move_to(&mut self, now: Instant, next: Next, reason: Arc<str>) {
        match self.phase {
            Phase::Connecting { .. } | Phase::Serving(_) => {
                self.close(now, next, reason, CloseMode::Graceful)
            }
            Phase::Closing { .. } => self.phase = Phase::Closing { next, reason },
            _ => self.enter_next(now, next, reason),
        }
    }

    fn close(&mut self, now: Instant, next: Next, reason: Arc<str>, mode: CloseMode) {
        self.order(Order::Close(mode));
        self.enter(Phase::Closing { next, reason: reason.clone() }, reason.clone());
        self.timers.set(Timer::Close, after(now, self.policy.shutdown_timeout));
        self.interrupt_calls(now, &reason);
    }

    fn closed(&mut self, now: Instant) {
        let Phase::Closing { next, reason } = self.phase.clone() else { return };
        let next =
            if next == Next::Dormant && !self.calls.is_empty() { Next::Retry(now) } else { next };
        if matches!(next, Next::Retry(_) | Next::RetryLazily(_)) {
            // Even a wait of no length is announced, so that observers see each retry the same way.
            self.enter(Phase::Backoff(BackoffKind::Fixed), reason.clone());
        }
        self.enter_next(now, next, reason);
    }

    /// Enters the state that `next` names. No connection is open.
    fn enter_next(&mut self, now: Instant, next: Next, reason: Arc<str>) {
        match next {
            Next::RetryLazily(at) if self.calls.is_empty() => {
                self.retry(now, at, BackoffKind::UntilCall, reason)
            }
            Next::RetryLazily(_) => self.retry_now(now, reason),
            Next::Retry(at) => self.retry(now, at, BackoffKind::Fixed, reason),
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

    /// Makes an attempt as soon as the rate limit and the server allow one.
    fn retry_now(&mut self, now: Instant, reason: Arc<str>) {
        self.retry(now, now, BackoffKind::Fixed, reason);
    }

    fn retry(&mut self, now: Instant, at: Instant, kind: BackoffKind, reason: Arc<str>) {
        let at = at.max(self.earliest_attempt(now));
        if at == now {
            self.attempt(now, reason);
        } else {
            self.enter(Phase::Backoff(kind), reason);
            self.timers.set(Timer::Attempt, at);
        }
    }

    fn park(&mut self, now: Instant, probe_at: Option<Instant>, reason: Arc<str>) {
        self.withdraw();
        self.enter(Phase::Parked, reason);
        if let Some(probe_at) = probe_at {
            self.timers.set(Timer::Attempt, probe_at.max(self.earliest_attempt(now)));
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
        if self.starting.take().is_some() {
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
