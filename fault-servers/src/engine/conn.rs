//! Connections: their input, their outboxes, holds, and the ways in which they end.

use std::{collections::VecDeque, task::Waker, time::Duration};

use bytes::{Buf, Bytes, BytesMut};

use super::{
    Engine, FOR_EVER, Step, UNTIL_CALM, next, process::Group, script::Scene, stream::Response,
};
use crate::{
    Event, Exit, Hangup, Refused, Span, Transport,
    event::Side,
    fault::{Action, Cut, On, limits},
    wire::{MAX_INPUT, frame::Framing, http},
};

/// A process stops reading while this much of its output is unread. No one action queues as much.
const MAX_UNREAD: usize = 2 * limits::BYTES;

#[derive(Default)]
pub(super) struct Conn {
    /// The session of its latest request.
    pub session: Option<u64>,
    /// On a socket, the response that is owed or under way.
    pub response: Option<Response>,
    /// On stdio, the processes.
    pub group: Option<Group>,
    pub input: BytesMut,
    /// Exchanges that arrived during a hold.
    pub parked: Vec<u64>,
    /// Whether the last bytes queued left a line unfinished.
    pub mid_line: bool,
    /// Whether its end is queued, after which it takes no more input or output.
    pub closing: bool,
    outbox: VecDeque<Out>,
    queued_bytes: usize,
    paused: bool,
    hold: Option<Hold>,
    waker: Option<Waker>,
}

/// While it lasts nothing is written and no request is handled.
#[derive(Clone, Copy)]
struct Hold {
    until: Duration,
    reads: bool,
}

/// An outbox is a script: each item takes effect once the bytes ahead of it are written.
pub(super) enum Out {
    Bytes(Pipe, Bytes),
    /// A gap inside a reply. A cut discards all from here on.
    Pause(Span),
    Emit(Box<Event>),
    Step(Step),
    /// The HTTP response is over.
    Finish {
        complete: bool,
    },
    CloseStdout,
    Exit(Exit, Side),
    Hangup(Hangup),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Pipe {
    /// The socket, or stdout.
    Main,
    Stderr,
}

/// What a connection's owner should do next.
pub(crate) enum Output {
    /// Write some of this, and report how much with [`Engine::wrote`].
    Write(Pipe, Bytes),
    CloseStdout,
    Idle,
    Ended(Ending),
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Ending {
    Socket(Hangup),
    Process(Exit),
}

impl Conn {
    pub fn push(&mut self, item: Out) {
        if self.closing {
            return;
        }
        if let Out::Bytes(_, bytes) = &item {
            self.queued_bytes += bytes.len();
        }
        self.closing = matches!(item, Out::Exit(..) | Out::Hangup(_));
        self.outbox.push_back(item);
        self.wake();
    }

    /// Queues part of a response's body, or of stdout.
    pub fn write(&mut self, data: Bytes) {
        if data.is_empty() {
            return;
        }
        let chunked =
            self.response.as_ref().is_some_and(|response| response.framing == Some(Framing::Event));
        self.push(Out::Bytes(Pipe::Main, if chunked { http::chunk(&data) } else { data }));
    }

    /// How a message would be framed now, if one can be sent at all.
    pub fn framing(&self) -> Option<Framing> {
        match (&self.group, &self.response) {
            _ if self.closing => None,
            (Some(group), _) => group.stdout_open.then_some(Framing::Line),
            (None, Some(response)) if !response.sealed => response.framing,
            _ => None,
        }
    }

    pub fn is_held(&self) -> bool {
        self.hold.is_some()
    }

    pub fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    /// Makes way for an end: discards what a hold or a pause keeps back, and says if there was any.
    pub fn interrupt(&mut self) -> bool {
        let stuck = std::mem::take(&mut self.paused) | self.hold.take().is_some();
        let pause = self.outbox.iter().position(|item| matches!(item, Out::Pause(_)));
        let keep = if stuck { 0 } else { pause.unwrap_or(self.outbox.len()) };
        self.discard_from(keep)
    }

    pub fn discard_from(&mut self, index: usize) -> bool {
        let discards = index < self.outbox.len();
        for item in self.outbox.drain(index..) {
            match item {
                Out::Bytes(_, bytes) => self.queued_bytes -= bytes.len(),
                Out::Exit(..) | Out::Hangup(_) => self.closing = false,
                _ => {}
            }
        }
        discards
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

impl Engine {
    pub fn accept(&mut self) -> Result<u64, Refused> {
        let id = next(&mut self.counters.conn);
        let starts_session = Some(self.counters.session + 1);
        let mut scene =
            Scene { conn: Some(id), connecting: true, starts_session, ..Scene::default() };
        let Some(faults) = self.screen(&scene) else {
            self.emit(Event::Refused);
            return Err(Refused);
        };
        self.conns.insert(id, Conn::default());
        self.emit(Event::Opened { conn: id });
        if self.transport == Transport::Stdio {
            scene.session = Some(self.spawn(id));
        }
        faults.into_iter().for_each(|fault| self.arm(fault, &scene));
        Ok(id)
    }

    /// The faults that match a new connection, unless it is refused.
    fn screen(&mut self, scene: &Scene) -> Option<Vec<usize>> {
        if self.now < self.down_until {
            return None;
        }
        let mut matched = Vec::new();
        for index in 0..self.script.len() {
            let fault = self.script.fault(index).clone();
            if fault.when.on != On::Connect || !self.script.matches(index, scene, self.now) {
                continue;
            }
            if matches!(fault.action, Action::Refuse | Action::Outage(_))
                && fault.when.delay == Span::ZERO
            {
                self.fire(index, &Scene::default());
                return None;
            }
            matched.push(index);
        }
        Some(matched)
    }

    /// Has `waker` woken when the connection has something new to do.
    pub fn register(&mut self, id: u64, waker: &Waker) {
        if let Some(conn) = self.conns.get_mut(&id) {
            conn.waker = Some(waker.clone());
        }
    }

    pub fn wants_input(&self, id: u64) -> bool {
        self.conns.get(&id).is_some_and(|conn| {
            conn.hold.is_none_or(|hold| hold.reads)
                && conn
                    .group
                    .as_ref()
                    .is_none_or(|group| group.reads_stdin() && conn.queued_bytes <= MAX_UNREAD)
                && conn.input.len() <= 2 * MAX_INPUT
        })
    }

    pub fn handle_input(&mut self, id: u64, bytes: &[u8]) {
        let Some(conn) = self.conns.get_mut(&id).filter(|conn| !conn.closing) else { return };
        conn.input.extend_from_slice(bytes);
        match self.transport {
            Transport::Stdio => self.read_lines(id, bytes.len()),
            Transport::Http | Transport::Sse => self.read_request(id),
        }
    }

    pub fn handle_eof(&mut self, id: u64) {
        match self.conns.get(&id) {
            Some(conn) if conn.group.is_some() => self.stdin_closed(id),
            Some(conn) => {
                let by = if conn.closing { Side::Server } else { Side::Client };
                self.close(id, Ending::Socket(Hangup::Close), by);
            }
            None => {}
        }
    }

    pub fn poll_output(&mut self, id: u64) -> Output {
        loop {
            let Some(conn) = self.conns.get_mut(&id) else {
                return self.endings.get(&id).map_or(Output::Idle, |ending| Output::Ended(*ending));
            };
            if conn.paused || conn.is_held() {
                return Output::Idle;
            }
            match conn.outbox.pop_front() {
                None => return Output::Idle,
                Some(Out::Bytes(pipe, bytes)) => {
                    conn.outbox.push_front(Out::Bytes(pipe, bytes.clone()));
                    return Output::Write(pipe, bytes);
                }
                Some(Out::Pause(gap)) if gap == Span::ZERO || self.script.is_calm() => {}
                Some(Out::Pause(gap)) => {
                    conn.paused = true;
                    self.schedule(gap, Step::Unpause(id));
                }
                Some(Out::CloseStdout) => return Output::CloseStdout,
                Some(Out::Emit(event)) => self.emit(*event),
                Some(Out::Step(step)) => self.take(step),
                Some(Out::Finish { complete }) => self.finished(id, complete),
                Some(Out::Exit(exit, by)) => self.server_exited(id, exit, by),
                Some(Out::Hangup(hangup)) => self.close(id, Ending::Socket(hangup), Side::Server),
            }
        }
    }

    pub fn wrote(&mut self, id: u64, len: usize) {
        if let Some(conn) = self.conns.get_mut(&id)
            && let Some(Out::Bytes(_, bytes)) = conn.outbox.front_mut()
        {
            bytes.advance(len);
            conn.queued_bytes -= len;
            if bytes.is_empty() {
                conn.outbox.pop_front();
            }
        }
    }

    /// The connection's owner has let go of it.
    pub fn abandon(&mut self, id: u64) {
        self.destroy(id, Side::Client);
        self.endings.remove(&id);
    }

    /// Ends every connection at once, and forgets every request and session.
    pub fn crash(&mut self) {
        for id in self.conn_ids(|_| true) {
            self.destroy(id, Side::Server);
        }
        self.exchanges.clear();
        self.forget_sessions();
    }

    fn destroy(&mut self, id: u64, by: Side) {
        match self.transport {
            Transport::Stdio => self.kill_group(id, by),
            Transport::Http | Transport::Sse => self.close(id, Ending::Socket(Hangup::Reset), by),
        }
    }

    pub(super) fn close(&mut self, id: u64, ending: Ending, by: Side) {
        self.end_response(id, by, false);
        let Some(mut conn) = self.conns.remove(&id) else { return };
        for exchange in &conn.parked {
            self.exchanges.remove(exchange);
        }
        self.endings.insert(id, ending);
        self.emit(Event::Closed { conn: id, by });
        conn.wake();
    }

    pub(super) fn conn_ids(&self, wanted: impl Fn(&Conn) -> bool) -> Vec<u64> {
        self.conns.iter().filter(|(_, conn)| wanted(conn)).map(|(id, _)| *id).collect()
    }

    pub(super) fn push(&mut self, id: u64, item: Out) {
        if let Some(conn) = self.conns.get_mut(&id) {
            conn.push(item);
        }
    }

    pub(super) fn hold(&mut self, id: u64, until: Duration, reads: bool) {
        let Some(conn) = self.conns.get_mut(&id).filter(|conn| !conn.closing) else { return };
        let before = conn.hold.unwrap_or(Hold { until, reads });
        conn.hold = Some(Hold { until: until.max(before.until), reads: reads && before.reads });
        if until < UNTIL_CALM {
            self.schedule_at(until, Step::Release(id));
        }
    }

    pub(super) fn release(&mut self, id: u64) {
        if self.conns.get(&id).and_then(|conn| conn.hold).is_some_and(|hold| hold.until <= self.now)
        {
            self.lift_hold(id);
        }
    }

    fn lift_hold(&mut self, id: u64) {
        let Some(conn) = self.conns.get_mut(&id) else { return };
        conn.hold = None;
        conn.wake();
        for exchange in std::mem::take(&mut conn.parked) {
            self.advance(exchange);
        }
    }

    /// Lifts the holds that would have ended anyway, and drops whatever was held until calm.
    pub(super) fn end_holds(&mut self) {
        self.end_session_holds();
        for id in self.conn_ids(Conn::is_held) {
            match self.conns.get(&id).and_then(|conn| conn.hold).map(|hold| hold.until) {
                Some(FOR_EVER) => {}
                Some(UNTIL_CALM) => self.cut_conn(id, &Cut::default()),
                _ => self.lift_hold(id),
            }
        }
    }

    pub(super) fn unpause(&mut self, id: u64) {
        if let Some(conn) = self.conns.get_mut(&id) {
            conn.paused = false;
            conn.wake();
        }
    }
}
