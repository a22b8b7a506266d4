//! The server as a state machine without I/O.
//!
//! Connections hand it bytes and take bytes from their outboxes, and one driver fires its timers. A
//! request becomes an exchange, which moves through fixed stages:
//!
//! ```text
//! arrive -> [before] -> admit -> run -> [after] -> send -> [sent]
//! ```
//!
//! `admit` and `run` are the correct server, and know nothing of faults. The bracketed stages are
//! where faults fire.

mod act;
mod admit;
mod ask;
mod conn;
mod exchange;
mod forward;
mod front;
mod hold;
mod ids;
mod inject;
mod listen;
mod methods;
mod process;
mod resources;
mod resume;
mod rules;
mod script;
mod send;
mod session;
mod stream;

use std::{collections::BTreeMap, sync::Arc, task::Waker, time::Duration};

use self::{
    conn::Conn,
    exchange::Exchange,
    forward::Forwarding,
    ids::{Counters, ExchangeId, SessionId, increment},
    inject::Injection,
    script::{FaultContext, Script},
    session::Session,
};
pub(crate) use self::{
    conn::{Ending, Output, Pipe},
    forward::Forwarded,
    ids::ConnId,
};
use crate::{
    clock::Clock,
    event::Event,
    fault::{Fault, Phase},
    oauth::AuthServer,
    protocol::{Revision, Transport},
    settings::Settings,
    span::Span,
    tools::Tools,
};

/// The deadline of a hold or an outage that lasts until [`Engine::calm`] ends the faults.
const UNTIL_CALM: Duration = Duration::from_secs(u64::MAX);
/// The deadline of a hold that continues even after that.
const FOREVER: Duration = Duration::MAX;

pub(crate) type Observer = Box<dyn FnMut(Event) + Send>;

pub(crate) struct Engine {
    transport: Transport,
    revision: Revision,
    pub settings: Settings,
    observer: Observer,
    /// Only for dates. The engine's own time is `now`.
    clock: Arc<dyn Clock>,
    script: Script,
    pub tools: Tools,
    pub auth: AuthServer,
    forwarding: Option<Forwarding>,

    /// Set by the caller before each use.
    pub now: Duration,
    /// Keyed by deadline, and then by the order in which they were scheduled.
    timers: BTreeMap<(Duration, u64), Step>,
    /// Woken when the earliest deadline moves closer, or a request is forwarded.
    pub driver: Option<Waker>,

    conns: BTreeMap<ConnId, Conn>,
    /// How each closed connection ended, kept until its owner drops it.
    endings: BTreeMap<ConnId, Ending>,
    sessions: BTreeMap<SessionId, Session>,
    /// The session that all clients share, over HTTP without session ids.
    shared_session: Option<SessionId>,
    exchanges: BTreeMap<ExchangeId, Exchange>,
    counters: Counters,
    /// The end of the current outage.
    down_until: Duration,
    rule_state: rules::RuleState,
}

/// Deferred work. It runs on a timer, or once the bytes ahead of it in an outbox are written. A
/// step does nothing if its connection, session or exchange no longer exists.
enum Step {
    /// An exchange's tool has finished.
    Advance(ExchangeId),
    /// An exchange's stall is over.
    Unstall(ExchangeId),
    /// A connection's hold may be over.
    Release(ConnId),
    /// A connection's pause between pieces is over.
    Unpause(ConnId),
    /// A fault's own timer is due.
    Tick(usize),
    /// A fault that has matched is due to act.
    Fire(usize, Box<FaultContext>),
    /// A reply has been written, so faults in the phase `sent` may fire.
    Sent(Box<FaultContext>),
    /// The next round of an injection is due.
    Repeat(Box<Injection>),
    /// The server pings a session.
    Ping(SessionId),
    /// A session may have been idle for too long.
    Expire(SessionId),
    /// A notification stream is due an SSE comment.
    Heartbeat { conn: ConnId, exchange: ExchangeId },
}

impl Engine {
    pub fn new(
        transport: Transport,
        revision: Revision,
        settings: Settings,
        faults: Vec<Fault>,
        seed: u64,
        observer: Observer,
        clock: Arc<dyn Clock>,
    ) -> Self {
        let mut engine = Self {
            transport,
            revision,
            observer,
            clock,
            script: Script::new(faults, transport, revision, &settings, seed),
            tools: Tools::new(&settings),
            auth: AuthServer::new(&settings),
            settings,
            forwarding: None,
            now: Duration::ZERO,
            timers: BTreeMap::new(),
            driver: None,
            conns: BTreeMap::new(),
            endings: BTreeMap::new(),
            sessions: BTreeMap::new(),
            shared_session: None,
            exchanges: BTreeMap::new(),
            counters: Counters::default(),
            down_until: Duration::ZERO,
            rule_state: rules::RuleState::default(),
        };
        for (fault, first) in engine.script.first_ticks() {
            engine.schedule_at(first, Step::Tick(fault));
        }
        engine
    }

    /// Runs every step that is due, and returns the next deadline.
    pub fn handle_timers(&mut self) -> Option<Duration> {
        while let Some(timer) = self.timers.first_entry() {
            let (deadline, _) = *timer.key();
            if deadline > self.now {
                return Some(deadline);
            }
            let step = timer.remove();
            self.run_step(step);
        }
        None
    }

    /// Ends the faults: none fires again, and outages, stalls and injections in progress stop.
    pub fn calm(&mut self) {
        self.script.calm();
        self.down_until = Duration::ZERO;
        self.end_holds();
        let is_from_fault = |_: &_, step: &mut Step| {
            matches!(
                step,
                Step::Unstall(_)
                    | Step::Unpause(_)
                    | Step::Repeat(_)
                    | Step::Tick(_)
                    | Step::Fire(..)
            )
        };
        let steps: Vec<_> = self.timers.extract_if(.., is_from_fault).collect();
        for (_, step) in steps {
            self.run_step(step);
        }
    }

    fn run_step(&mut self, step: Step) {
        match step {
            Step::Advance(exchange) | Step::Unstall(exchange) => self.advance(exchange),
            Step::Release(conn) => self.release(conn),
            Step::Unpause(conn) => self.unpause(conn),
            Step::Tick(fault) => self.tick(fault),
            Step::Fire(fault, context) => self.fire(fault, &context),
            Step::Sent(context) => {
                self.fire_matching(&context, |fault| fault.when.phase == Phase::Sent)
            }
            Step::Repeat(injection) => self.inject(*injection),
            Step::Ping(session) => self.ping(session),
            Step::Expire(session) => self.expire(session),
            Step::Heartbeat { conn, exchange } => self.heartbeat(conn, exchange),
        }
    }

    fn schedule(&mut self, wait: Span, step: Step) {
        self.schedule_at(self.now + wait.duration(), step);
    }

    fn schedule_at(&mut self, deadline: Duration, step: Step) {
        if self.timers.first_key_value().is_none_or(|((earliest, _), _)| deadline < *earliest) {
            self.wake_driver();
        }
        self.timers.insert((deadline, increment(&mut self.counters.timer)), step);
    }

    fn wake_driver(&mut self) {
        if let Some(driver) = self.driver.take() {
            driver.wake();
        }
    }

    /// When something that starts now will end. Without a duration, it lasts until the faults end.
    fn deadline(&self, lasting: Option<Span>) -> Duration {
        lasting.map_or(UNTIL_CALM, |lasting| self.now + lasting.duration())
    }

    fn emit(&mut self, event: Event) {
        (self.observer)(event);
    }
}
