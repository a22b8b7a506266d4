//! What happened at one server: its connections, its sessions and the messages in each direction.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
    time::Duration,
};

use mcp_fault_servers::{
    Action, Event, Exit, Fault, Revision, Signal, Transport,
    event::{Fired, Received, Sent, Side, Violation},
    unstable::{Effect, effect},
};
use serde_json::Value;

use super::{
    attempts::Attempts,
    disturbances::Obstacles,
    exchange::{Exchange, StreamEnd, ToolRun},
    periods::within_by,
    place_by_number,
    tokens::Tokens,
};
use crate::model::{
    bounds,
    scenario::{NetworkKind, ServerPlan, Target},
};

pub(in crate::judge) struct Server<'a> {
    pub target: Target,
    pub plan: ServerPlan<'a>,
    /// The requests that it received, in order.
    pub exchanges: Vec<Exchange<'a>>,
    pub connections: BTreeMap<u64, Connection>,
    pub sessions: BTreeMap<u64, Session>,
    /// The requests that it sent.
    pub questions: Vec<Question<'a>>,
    /// The client's responses that answer none of those, by their place among the exchanges.
    pub stray_responses: Vec<usize>,
    pub violations: Vec<(usize, &'a Violation)>,
    pub fired: Vec<Firing<'a>>,
    /// The faults that picked a request and then changed nothing, by their index.
    pub without_effect: Vec<usize>,
    /// Where it redirected a request.
    pub redirects: Vec<usize>,
    /// Where it reported progress.
    pub progress: Vec<usize>,
    /// Each change to its tools, with the whole new list.
    pub changes: Vec<(usize, &'a [String])>,
    /// Each `notifications/tools/list_changed`.
    pub notices: Vec<(usize, &'a Sent)>,
    /// Where a dial or a spawn was refused, or got lost.
    pub refusals: Vec<usize>,
    /// The states that the client reported for it.
    pub states: Vec<(usize, &'a str)>,
    pub logins: Vec<usize>,
    /// Where it was started without the entry's `env`, which an earlier child had.
    pub bare_spawns: Vec<usize>,
    pub attempts: Attempts,
    pub tokens: Tokens,
    pub(super) network: Vec<(usize, NetworkKind, bool)>,
    pub(super) obstacles: Obstacles,
    /// The revision of each handshake: the one offered, and then the one agreed.
    revisions: Vec<(usize, Revision)>,
    lookups: Lookups<'a>,
}

/// A socket, or a process with its descendants.
#[derive(Default)]
pub(in crate::judge) struct Connection {
    pub opened: usize,
    /// Its latest request, by its place among the exchanges.
    pub last_request: Option<usize>,
    /// The latest call that it carried.
    pub last_call: Option<usize>,
    /// Whether it has carried anything but a probe of the era.
    pub is_past_probing: bool,
    /// Whether it has served a listing or a call.
    pub has_worked: bool,
    /// Whether a launcher or a helper belongs to it.
    pub has_family: bool,
    pub stdin_closed: Option<usize>,
    pub terminated: Option<usize>,
    pub killed: Option<usize>,
    pub exited: Option<usize>,
    /// Where a fault ended it, or closed its output.
    pub cut: Option<usize>,
    pub closed: Option<(usize, Side)>,
}

#[derive(Default)]
pub(in crate::judge) struct Session {
    pub started: usize,
    /// Its requests, by their place among the exchanges.
    pub requests: Vec<usize>,
    /// Where `initialize` got a result.
    pub handshake: Option<usize>,
    pub initialized: Option<usize>,
    /// Its first listing or call.
    pub first_use: Option<usize>,
    /// Where one was first served.
    pub worked: Option<usize>,
    pub deleted: Option<usize>,
    pub ended: Option<(usize, Side)>,
    /// Where a 400 or a 404 said that it may be gone, unless it served a later request.
    pub denied: Option<usize>,
    /// Where it ended, or the client showed that it had left it or was told to.
    pub left: Option<usize>,
    /// On HTTP+SSE, the exchange whose stream it is.
    pub stream: Option<u64>,
}

/// A request of the server's.
pub(in crate::judge) struct Question<'a> {
    pub at: usize,
    pub sent: &'a Sent,
    /// The client's response, by its place among the exchanges.
    pub response: Option<usize>,
}

pub(in crate::judge) struct Firing<'a> {
    pub at: usize,
    pub hit: &'a Fired,
    pub fault: &'a Fault,
    pub effect: Effect,
}

impl Firing<'_> {
    /// Whether it gives a socket a certificate that no client should accept.
    pub fn is_bad_certificate(&self) -> bool {
        matches!(self.fault.action, Action::Certificate(_)) && self.effect != Effect::Nothing
    }
}

/// A JSON-RPC id within its session.
type Key<'a> = (Option<u64>, &'a Value);

/// What is needed only to connect one event with an earlier one.
#[derive(Default)]
struct Lookups<'a> {
    requests: HashMap<Key<'a>, usize>,
    /// Cancellations that overtook their request.
    early_cancels: HashMap<Key<'a>, usize>,
    open_questions: HashMap<Key<'a>, Vec<usize>>,
    events: HashMap<&'a str, (usize, &'a Sent, u64)>,
}

impl<'a> Server<'a> {
    pub(super) fn new(target: Target, plan: ServerPlan<'a>) -> Self {
        Self {
            target,
            plan,
            exchanges: Vec::new(),
            connections: BTreeMap::new(),
            sessions: BTreeMap::new(),
            questions: Vec::new(),
            stray_responses: Vec::new(),
            violations: Vec::new(),
            fired: Vec::new(),
            without_effect: Vec::new(),
            redirects: Vec::new(),
            progress: Vec::new(),
            changes: Vec::new(),
            notices: Vec::new(),
            refusals: Vec::new(),
            states: Vec::new(),
            logins: Vec::new(),
            bare_spawns: Vec::new(),
            attempts: Attempts::default(),
            tokens: Tokens::default(),
            network: Vec::new(),
            obstacles: Obstacles::default(),
            revisions: Vec::new(),
            lookups: Lookups::default(),
        }
    }

    pub fn starts_slowly(&self) -> bool {
        self.is_stdio() && self.plan.settings.startup.duration() > bounds::USUAL_START
    }

    pub fn is_stdio(&self) -> bool {
        self.plan.transport == Transport::Stdio
    }

    /// Whether a session is something that the client holds, and can lose.
    pub fn has_sessions(&self, revision: Revision) -> bool {
        self.plan.transport != Transport::Http || self.has_session_ids(revision)
    }

    pub fn has_session_ids(&self, revision: Revision) -> bool {
        self.plan.transport == Transport::Http
            && self.plan.settings.sessions
            && !revision.is_stateless()
    }

    pub fn exchange(&self, number: u64) -> Option<&Exchange<'a>> {
        Some(&self.exchanges[self.place_of(number)?])
    }

    pub fn exchanges_in(&self, range: Range<usize>) -> &[Exchange<'a>] {
        within_by(&self.exchanges, range, |exchange| exchange.at)
    }

    pub fn fired_in(&self, range: Range<usize>) -> &[Firing<'a>] {
        within_by(&self.fired, range, |firing| firing.at)
    }

    pub fn session(&self, number: Option<u64>) -> Option<&Session> {
        self.sessions.get(&number?)
    }

    pub fn requests_of(
        &self,
        session: &Session,
    ) -> impl DoubleEndedIterator<Item = &Exchange<'a>> + Clone {
        session.requests.iter().map(|&place| &self.exchanges[place])
    }

    /// Where a connection was last used, or else opened.
    pub fn last_use(&self, connection: &Connection) -> usize {
        connection.last_request.map_or(connection.opened, |place| self.exchanges[place].at)
    }

    /// The revision of the latest handshake before entry `at`, or else of the first.
    pub(super) fn revision_at(&self, at: usize) -> Option<Revision> {
        let earlier = within_by(&self.revisions, 0..at, |(at, _)| *at).last();
        earlier.or(self.revisions.first()).map(|(_, revision)| *revision)
    }

    /// Without session ids, a client cannot tell one of the server's sessions from the next.
    fn as_client_knows(&self, session: Option<u64>) -> Option<u64> {
        session.filter(|_| self.plan.transport != Transport::Http || self.plan.settings.sessions)
    }

    fn place_of(&self, number: u64) -> Option<usize> {
        place_by_number(&self.exchanges, number, |it| it.received.exchange)
    }

    fn exchange_mut(&mut self, number: u64) -> Option<&mut Exchange<'a>> {
        let place = self.place_of(number)?;
        Some(&mut self.exchanges[place])
    }

    pub(super) fn note(&mut self, at: usize, event: &'a Event) -> Option<()> {
        match event {
            Event::Opened { conn, .. } => {
                self.connections.insert(*conn, Connection { opened: at, ..Default::default() });
            }
            Event::Refused => self.refusals.push(at),
            Event::Closed { conn, by, .. } => {
                self.connections.get_mut(conn)?.closed = Some((at, *by));
            }
            Event::StdinClosed { conn, .. } => {
                self.connections.get_mut(conn)?.stdin_closed = Some(at);
            }
            Event::Signalled { conn, signal, .. } => {
                let it = self.connections.get_mut(conn)?;
                let first =
                    if *signal == Signal::Kill { &mut it.killed } else { &mut it.terminated };
                first.get_or_insert(at);
            }
            Event::Exited { conn, exit, by, .. } => {
                let connection = self.connections.get_mut(conn)?;
                connection.exited = Some(at);
                if (*exit, *by) == (Exit::Signal(Signal::Kill), Side::Client) {
                    connection.killed.get_or_insert(at);
                }
            }
            Event::SessionStarted { session, .. } => {
                let stream = self.exchanges.last().filter(|it| it.is_get());
                let stream = stream.map(|get| get.received.exchange);
                self.sessions
                    .insert(*session, Session { started: at, stream, ..Default::default() });
            }
            Event::SessionEnded { session, by, .. } => {
                self.sessions.get_mut(session)?.ended = Some((at, *by));
            }
            Event::Received(received) => self.receive(at, received)?,
            Event::Responded(it) => self.exchange_mut(it.exchange)?.responded = Some((at, it)),
            Event::Sent(sent) => self.send(at, sent)?,
            Event::StreamEnded { exchange, by, complete, .. } => {
                let end = StreamEnd { at, by: *by, complete: *complete };
                self.exchange_mut(*exchange)?.ended = Some(end);
            }
            Event::ToolRan { exchange, digest, arguments, .. } => {
                let run = ToolRun { at, digest, arguments: arguments.as_deref() };
                self.exchange_mut(*exchange)?.ran = Some(run);
            }
            Event::Grant { exchange, grant, outcome, .. } => {
                self.exchange_mut(*exchange)?.grant = Some((at, *grant, *outcome));
            }
            Event::ToolsChanged { tools, .. } => self.changes.push((at, tools)),
            Event::Violation(violation) => self.violations.push((at, violation)),
            Event::Redirected { .. } => self.redirects.push(at),
            Event::Fired(hit) => self.fire(at, hit)?,
            _ => {}
        }
        Some(())
    }

    fn receive(&mut self, at: usize, received: &'a Received) -> Option<()> {
        let (mut exchange, place) =
            (Exchange::new(at, self.target, received), self.exchanges.len());
        if let Some(connection) = self.connections.get_mut(&received.conn) {
            connection.last_request = Some(place);
            connection.last_call = exchange.call.map(|_| place).or(connection.last_call);
            connection.is_past_probing |= exchange.method() != Some("server/discover");
        }
        if let Some(session) = received.session.and_then(|it| self.sessions.get_mut(&it)) {
            session.requests.push(place);
        }
        exchange.continues = exchange.resumes().and_then(|id| self.lookups.events.get(id)).copied();
        if let Some(first) = exchange.continues.and_then(|(.., first)| self.exchange_mut(first)) {
            first.resumed_by.push(received.exchange);
        }
        self.exchanges.push(exchange);

        let message = received.message.as_deref()?;
        let key = |id| (received.session, id);
        let asker = self.as_client_knows(received.session);
        match (message.method.as_deref(), &message.id, &message.cancels) {
            (Some("notifications/cancelled"), _, Some(id)) => {
                match self.lookups.requests.get(&key(id)) {
                    Some(&named) => _ = self.exchanges[named].cancelled.get_or_insert(at),
                    None => _ = self.lookups.early_cancels.insert(key(id), at),
                }
            }
            (Some(method), Some(id), _) => {
                // Without sessions, only a handshake shows that the ids may begin again.
                if method == "initialize" && !self.plan.settings.sessions && !self.is_stdio() {
                    self.lookups.requests = HashMap::new();
                }
                self.lookups.requests.insert(key(id), place);
                self.exchanges[place].cancelled = self.lookups.early_cancels.remove(&key(id));
                if method == "initialize" {
                    self.revisions.push((at, message.version.as_ref()?.parse().ok()?));
                }
            }
            (None, Some(id), _) => match self.lookups.open_questions.get_mut(&(asker, id)) {
                Some(open) => self.questions[open.pop()?].response = Some(place),
                None => self.stray_responses.push(place),
            },
            (None, None, _) if message.error.is_some() => self.stray_responses.push(place),
            _ => {}
        }
        Some(())
    }

    fn send(&mut self, at: usize, sent: &'a Sent) -> Option<()> {
        if let Some(stream) = sent.stream.and_then(|stream| self.exchange_mut(stream)) {
            stream.retry = sent.retry_ms.map(|ms| (at, Duration::from_millis(ms))).or(stream.retry);
            stream.is_resumable |= sent.event_id.is_some();
            let first = stream.continues.map_or(stream.received.exchange, |(.., first)| first);
            self.lookups.events.extend(sent.event_id.as_deref().map(|id| (id, (at, sent, first))));
        }
        if let Some(request) = sent.answers.and_then(|number| self.exchange_mut(number)) {
            request.reply.get_or_insert((at, sent));
            if request.method() == Some("initialize") && request.result().is_some() {
                self.sessions.get_mut(&sent.session?)?.handshake.get_or_insert(at);
                self.revisions.push((at, sent.message.as_ref()?.version.as_ref()?.parse().ok()?));
            }
            return Some(());
        }
        let message = sent.message.as_deref()?;
        match (message.method.as_deref()?, &message.id) {
            (_, Some(id)) => {
                let key = (self.as_client_knows(sent.session), id);
                let open = self.lookups.open_questions.entry(key).or_default();
                open.push(self.questions.len());
                self.questions.push(Question { at, sent, response: None });
            }
            ("notifications/progress", None) => self.progress.push(at),
            ("notifications/tools/list_changed", None) => self.notices.push((at, sent)),
            _ => {}
        }
        Some(())
    }

    fn fire(&mut self, at: usize, hit: &'a Fired) -> Option<()> {
        let fault = self.plan.faults.get(hit.fault)?;
        let effect = effect(&fault.action);
        self.fired.push(Firing { at, hit, fault, effect });
        if let Some(exchange) = hit.exchange.and_then(|number| self.exchange_mut(number)) {
            exchange.faults.push((at, effect));
        }
        let connection = self.connections.get_mut(&hit.conn?)?;
        connection.has_family |=
            matches!(fault.action, Action::Habits(it) if it.launcher || it.helper);
        connection.cut = connection.cut.or(matches!(effect, Effect::Ends(_)).then_some(at));
        Some(())
    }

    /// Works out what can be known only once every event is in.
    pub(super) fn conclude(&mut self) {
        self.lookups = Lookups::default();
        let mut next_started = None;
        for session in self.sessions.values_mut().rev() {
            let mut dismissed = None;
            for request in session.requests.iter().map(|&place| &self.exchanges[place]) {
                let connection = self.connections.get_mut(&request.received.conn);
                // The parts of a batch are not recorded, so it may hold anything.
                let is_batch = request.message().is_some_and(|it| *it == Default::default());
                if is_batch || request.method() == Some("notifications/initialized") {
                    session.initialized.get_or_insert(request.at);
                } else if request.verb() == Some("DELETE") {
                    session.deleted.get_or_insert(request.at);
                } else if request.is_work() {
                    session.first_use.get_or_insert(request.at);
                    session.worked = session.worked.or(request.served());
                }
                let is_told = request.verb() == Some("POST")
                    && matches!(request.status(), Some(400 | 404))
                    && session.handshake.is_some_and(|handshake| handshake < request.at);
                let is_refuted = |&at: &usize| at < request.at && request.served().is_some();
                session.denied = session.denied.filter(|at| !is_refuted(at));
                session.denied = session.denied.or(request.answered().filter(|_| is_told));
                if let Some(connection) = connection {
                    connection.has_worked |= request.is_work() && request.served().is_some();
                    dismissed = dismissed.or(connection.stdin_closed);
                }
            }
            let ended = session.ended.map(|(at, _)| at);
            let signs = [ended, session.deleted, session.denied, dismissed, next_started];
            session.left = signs.into_iter().flatten().min();
            next_started = Some(session.started);
        }
    }
}
