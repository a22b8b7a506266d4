//! Connections: accepting them, buffering their input and output, and closing them.

use std::{collections::VecDeque, task::Waker};

use bytes::{Buf, Bytes, BytesMut};

use super::{
    Engine, Step,
    hold::{Hold, Input},
    ids::{ConnId, ExchangeId, SessionId},
    process::ProcessGroup,
    script::FaultContext,
    stream::{Completion, Response},
};
use crate::{
    event::{Event, Side},
    fault::{Action, Certificate, On, limits},
    protocol::Transport,
    span::Span,
    termination::{Exit, Hangup, Refused},
    wire::{MAX_INPUT, frame::Framing},
};

/// A process stops reading while this much of its output is unread. No one action queues as much.
const MAX_UNREAD: usize = 2 * limits::BYTES;

#[derive(Default)]
pub(super) struct Conn {
    /// The session of its latest request.
    pub session: Option<SessionId>,
    /// On a socket, the response that is owed or under way.
    pub response: Option<Response>,
    /// On stdio, the processes.
    pub group: Option<ProcessGroup>,
    /// The certificate that a fault has given it, in place of the usual one.
    pub certificate: Option<Certificate>,
    pub input: BytesMut,
    /// Exchanges that arrived during a hold.
    pub parked: Vec<ExchangeId>,
    /// Whether the last bytes queued left a line unfinished.
    pub mid_line: bool,
    /// Whether its end is queued, after which it takes no more input or output.
    pub closing: bool,
    outbox: VecDeque<OutboxItem>,
    queued_bytes: usize,
    paused: bool,
    pub hold: Option<Hold>,
    waker: Option<Waker>,
}

/// An entry in a connection's output queue. It takes effect once the bytes ahead of it are written.
pub(super) enum OutboxItem {
    Bytes(Pipe, Bytes),
    /// A gap inside a reply. A cut discards all from here on.
    Pause(Span),
    Emit(Box<Event>),
    Step(Step),
    /// The HTTP response is over.
    Finish(Completion),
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
    pub fn push(&mut self, item: OutboxItem) {
        if self.closing {
            return;
        }
        if let OutboxItem::Bytes(_, bytes) = &item {
            self.queued_bytes += bytes.len();
        }
        self.closing = matches!(item, OutboxItem::Exit(..) | OutboxItem::Hangup(_));
        self.outbox.push_back(item);
        self.wake();
    }

    /// Queues part of a response's body, or of stdout.
    pub fn write(&mut self, data: Bytes) {
        if data.is_empty() {
            return;
        }
        let encoded = match &mut self.response {
            Some(response) => response.encode(data),
            None => data,
        };
        self.push(OutboxItem::Bytes(Pipe::Main, encoded));
    }

    /// How a message would be framed now, if one can be sent at all.
    pub fn framing(&self) -> Option<Framing> {
        match (&self.group, &self.response) {
            _ if self.closing => None,
            (Some(group), _) => group.stdout_open.then_some(Framing::Line),
            (None, Some(response)) if !response.end_queued => response.framing,
            _ => None,
        }
    }

    pub fn is_held(&self) -> bool {
        self.hold.is_some()
    }

    pub fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    /// Discards the output that a hold or a pause is delaying, so that the connection or response
    /// can end now. Returns whether anything was discarded.
    pub fn interrupt(&mut self) -> bool {
        let stuck = std::mem::take(&mut self.paused) | self.hold.take().is_some();
        let pause = self.outbox.iter().position(|item| matches!(item, OutboxItem::Pause(_)));
        let keep = if stuck { 0 } else { pause.unwrap_or(self.outbox.len()) };
        self.discard_from(keep)
    }

    pub fn discard_from(&mut self, index: usize) -> bool {
        let discards = index < self.outbox.len();
        for item in self.outbox.drain(index..) {
            match item {
                OutboxItem::Bytes(_, bytes) => self.queued_bytes -= bytes.len(),
                OutboxItem::Exit(..) | OutboxItem::Hangup(_) => self.closing = false,
                _ => {}
            }
        }
        discards
    }

    pub fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

impl Engine {
    pub fn accept(&mut self) -> Result<ConnId, Refused> {
        let id = self.counters.next_conn();
        let starts_session = Some(self.counters.peek_session());
        let mut context = FaultContext {
            conn: Some(id),
            connecting: true,
            starts_session,
            ..FaultContext::default()
        };
        let Some(faults) = self.match_connect_faults(&context) else {
            self.emit(Event::Refused);
            return Err(Refused);
        };
        self.conns.insert(id, Conn::default());
        self.emit(Event::Opened { conn: id.into() });
        if self.transport == Transport::Stdio {
            context.session = Some(self.spawn(id));
        }
        for fault in faults {
            self.fire_after_delay(fault, &context);
        }
        Ok(id)
    }

    /// The faults that match a new connection, unless it is refused.
    fn match_connect_faults(&mut self, context: &FaultContext) -> Option<Vec<usize>> {
        if self.now < self.down_until {
            return None;
        }
        let mut matched = Vec::new();
        for index in 0..self.script.len() {
            let fault = self.script.fault(index).clone();
            if fault.when.on != On::Connect || !self.script.matches(index, context, self.now) {
                continue;
            }
            if matches!(fault.action, Action::Refuse | Action::Outage(_))
                && fault.when.delay == Span::ZERO
            {
                self.fire(index, &FaultContext::default());
                return None;
            }
            matched.push(index);
        }
        Some(matched)
    }

    pub fn certificate(&self, id: ConnId) -> Option<Certificate> {
        self.conns.get(&id)?.certificate
    }

    /// Has `waker` woken when the connection has something new to do.
    pub fn register(&mut self, id: ConnId, waker: &Waker) {
        if let Some(conn) = self.conns.get_mut(&id) {
            conn.waker = Some(waker.clone());
        }
    }

    pub fn wants_input(&self, id: ConnId) -> bool {
        self.conns.get(&id).is_some_and(|conn| {
            conn.hold.is_none_or(|hold| hold.input == Input::Read)
                && conn
                    .group
                    .as_ref()
                    .is_none_or(|group| group.reads_stdin() && conn.queued_bytes <= MAX_UNREAD)
                && conn.input.len() <= 2 * MAX_INPUT
        })
    }

    pub fn handle_input(&mut self, id: ConnId, bytes: &[u8]) {
        let Some(conn) = self.conns.get_mut(&id).filter(|conn| !conn.closing) else { return };
        conn.input.extend_from_slice(bytes);
        match self.transport {
            Transport::Stdio => self.read_lines(id, bytes.len()),
            Transport::Http | Transport::Sse => self.read_request(id),
        }
    }

    pub fn handle_eof(&mut self, id: ConnId) {
        match self.conns.get(&id) {
            Some(conn) if conn.group.is_some() => self.stdin_closed(id),
            Some(conn) => {
                let by = if conn.closing { Side::Server } else { Side::Client };
                self.close(id, Ending::Socket(Hangup::Close), by);
            }
            None => {}
        }
    }

    pub fn poll_output(&mut self, id: ConnId) -> Output {
        loop {
            let Some(conn) = self.conns.get_mut(&id) else {
                return self.endings.get(&id).map_or(Output::Idle, |ending| Output::Ended(*ending));
            };
            if conn.paused || conn.is_held() {
                return Output::Idle;
            }
            match conn.outbox.pop_front() {
                None => return Output::Idle,
                Some(OutboxItem::Bytes(pipe, bytes)) => {
                    conn.outbox.push_front(OutboxItem::Bytes(pipe, bytes.clone()));
                    return Output::Write(pipe, bytes);
                }
                Some(OutboxItem::Pause(gap)) if gap == Span::ZERO || self.script.is_calm() => {}
                Some(OutboxItem::Pause(gap)) => {
                    conn.paused = true;
                    self.schedule(gap, Step::Unpause(id));
                }
                Some(OutboxItem::CloseStdout) => return Output::CloseStdout,
                Some(OutboxItem::Emit(event)) => self.emit(*event),
                Some(OutboxItem::Step(step)) => self.run_step(step),
                Some(OutboxItem::Finish(completion)) => self.response_written(id, completion),
                Some(OutboxItem::Exit(exit, by)) => self.server_exited(id, exit, by),
                Some(OutboxItem::Hangup(hangup)) => {
                    self.close(id, Ending::Socket(hangup), Side::Server)
                }
            }
        }
    }

    pub fn wrote(&mut self, id: ConnId, len: usize) {
        if let Some(conn) = self.conns.get_mut(&id)
            && let Some(OutboxItem::Bytes(_, bytes)) = conn.outbox.front_mut()
        {
            bytes.advance(len);
            conn.queued_bytes -= len;
            if bytes.is_empty() {
                conn.outbox.pop_front();
            }
        }
    }

    /// The connection's owner has dropped it.
    pub fn abandon(&mut self, id: ConnId) {
        self.destroy(id, Side::Client);
        self.endings.remove(&id);
    }

    /// Ends every connection at once, and forgets every request and session.
    pub fn crash(&mut self) {
        for id in self.all_conn_ids() {
            self.destroy(id, Side::Server);
        }
        self.exchanges.clear();
        self.forget_sessions();
    }

    fn destroy(&mut self, id: ConnId, by: Side) {
        match self.transport {
            Transport::Stdio => self.kill_group(id, by),
            Transport::Http | Transport::Sse => self.close(id, Ending::Socket(Hangup::Reset), by),
        }
    }

    pub(super) fn close(&mut self, id: ConnId, ending: Ending, by: Side) {
        self.end_response(id, by, Completion::Incomplete);
        let Some(mut conn) = self.conns.remove(&id) else { return };
        for exchange in &conn.parked {
            self.exchanges.remove(exchange);
        }
        self.endings.insert(id, ending);
        self.emit(Event::Closed { conn: id.into(), by });
        conn.wake();
    }

    pub(super) fn all_conn_ids(&self) -> Vec<ConnId> {
        self.conns.keys().copied().collect()
    }

    pub(super) fn conn_ids(&self, wanted: &dyn Fn(&Conn) -> bool) -> Vec<ConnId> {
        self.conns.iter().filter(|(_, conn)| wanted(conn)).map(|(id, _)| *id).collect()
    }

    pub(super) fn push(&mut self, id: ConnId, item: OutboxItem) {
        if let Some(conn) = self.conns.get_mut(&id) {
            conn.push(item);
        }
    }

    pub(super) fn unpause(&mut self, id: ConnId) {
        if let Some(conn) = self.conns.get_mut(&id) {
            conn.paused = false;
            conn.wake();
        }
    }
}
