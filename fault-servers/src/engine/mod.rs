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
mod conn;
mod exchange;
mod forward;
mod inject;
mod methods;
mod process;
mod resume;
mod rules;
mod script;
mod send;
mod session;
mod stream;

use std::{collections::BTreeMap, task::Waker, time::Duration};

use self::{
    conn::Conn,
    exchange::Exchange,
    forward::Forwarding,
    inject::Injection,
    script::{Scene, Script},
    session::Session,
};
pub(crate) use self::{
    conn::{Ending, Output, Pipe},
    forward::Forwarded,
};
use crate::{
    Event, Fault, Revision, Settings, Span, Transport, fault::Phase, oauth::Authority, tools::Tools,
};

/// The end of a hold that lasts as long as the faults, and of one that outlasts them.
const UNTIL_CALM: Duration = Duration::from_secs(u64::MAX);
const FOR_EVER: Duration = Duration::MAX;

pub(crate) type Observer = Box<dyn FnMut(Event) + Send>;

pub(crate) struct Engine {
    transport: Transport,
    revision: Revision,
    settings: Settings,
    observer: Observer,
    script: Script,
    pub tools: Tools,
    pub authority: Authority,
    forwarding: Option<Forwarding>,

    /// Set by the caller before each use.
    pub now: Duration,
    timers: BTreeMap<(Duration, u64), Step>,
    /// Woken when the earliest deadline moves closer, or a request is forwarded.
    pub driver: Option<Waker>,

    conns: BTreeMap<u64, Conn>,
    /// Connections that are over, until their owners learn of it.
    endings: BTreeMap<u64, Ending>,
    sessions: BTreeMap<u64, Session>,
    /// The session that all clients share, over HTTP without session ids.
    shared_session: Option<u64>,
    exchanges: BTreeMap<u64, Exchange>,
    counters: Counters,
    /// The end of the current outage.
    down_until: Duration,
    conduct: rules::Conduct,
}

/// The last number given to each kind of thing.
#[derive(Default)]
struct Counters {
    conn: u64,
    session: u64,
    exchange: u64,
    event: u64,
    ping: u64,
    timer: u64,
}

fn next(counter: &mut u64) -> u64 {
    *counter += 1;
    *counter
}

/// Work for later: on a timer, or once the bytes ahead of it in an outbox are written. A step whose
/// subject has gone does nothing.
enum Step {
    /// An exchange's tool has finished.
    Advance(u64),
    /// An exchange's stall is over.
    Unstall(u64),
    /// A connection's hold may be over.
    Release(u64),
    /// A connection's pause between pieces is over.
    Unpause(u64),
    /// A fault's own timer is due.
    Tick(usize),
    /// A fault that has matched is due to act.
    Fire(usize, Box<Scene>),
    /// A reply is out.
    Sent(Box<Scene>),
    Repeat(Box<Injection>),
    Ping(u64),
    Expire(u64),
    Heartbeat {
        conn: u64,
        exchange: u64,
    },
}

impl Engine {
    pub fn new(
        transport: Transport,
        revision: Revision,
        settings: Settings,
        faults: Vec<Fault>,
        seed: u64,
        observer: Observer,
    ) -> Self {
        let mut engine = Self {
            transport,
            revision,
            observer,
            script: Script::new(faults, transport, revision, seed),
            tools: Tools::new(&settings),
            authority: Authority::new(&settings),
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
            conduct: rules::Conduct::default(),
        };
        for (fault, first) in engine.script.first_ticks() {
            engine.schedule_at(first, Step::Tick(fault));
        }
        engine
    }

    /// Takes every step that is due, and returns the next deadline.
    pub fn handle_timers(&mut self) -> Option<Duration> {
        while let Some(timer) = self.timers.first_entry() {
            let (deadline, _) = *timer.key();
            if deadline > self.now {
                return Some(deadline);
            }
            let step = timer.remove();
            self.take(step);
        }
        None
    }

    /// Ends the faults: none fires again, and those still at work let go.
    pub fn calm(&mut self) {
        self.script.calm();
        self.down_until = Duration::ZERO;
        self.end_holds();
        let of_a_fault = |_: &_, step: &mut Step| {
            matches!(
                step,
                Step::Unstall(_)
                    | Step::Unpause(_)
                    | Step::Repeat(_)
                    | Step::Tick(_)
                    | Step::Fire(..)
            )
        };
        let steps: Vec<_> = self.timers.extract_if(.., of_a_fault).collect();
        steps.into_iter().for_each(|(_, step)| self.take(step));
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Advance(exchange) | Step::Unstall(exchange) => self.advance(exchange),
            Step::Release(conn) => self.release(conn),
            Step::Unpause(conn) => self.unpause(conn),
            Step::Tick(fault) => self.tick(fault),
            Step::Fire(fault, scene) => self.fire(fault, &scene),
            Step::Sent(scene) => self.trigger(&scene, |fault| fault.when.phase == Phase::Sent),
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
        self.timers.insert((deadline, next(&mut self.counters.timer)), step);
    }

    fn wake_driver(&mut self) {
        if let Some(driver) = self.driver.take() {
            driver.wake();
        }
    }

    /// When something that lasts this long will end. `None` is never.
    fn deadline(&self, lasting: Option<Span>) -> Duration {
        lasting.map_or(UNTIL_CALM, |lasting| self.now + lasting.duration())
    }

    fn emit(&mut self, event: Event) {
        (self.observer)(event);
    }
}
