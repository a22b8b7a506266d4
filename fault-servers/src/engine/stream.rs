//! HTTP responses and event streams: opening them, keeping them alive and ending them.

use serde_json::json;

use super::{
    Engine, Step,
    admit::{MESSAGES_PATH, session_name},
    conn::{Out, Pipe},
    exchange::Stage,
    next,
    resume::{StreamId, event_id},
    session::Listener,
};
use crate::{
    Event, Hangup, Replies, Revision, Span, Transport,
    event::{Responded, Sent, Side},
    wire::{
        frame::Framing,
        http::{self, EVENT_STREAM, Headers, Reply, Request},
        rpc,
    },
};

/// The response that a socket owes.
pub(super) struct Response {
    /// The exchange whose HTTP request it answers.
    pub exchange: u64,
    /// The exchange whose reply it carries: another one, if it resumes a stream.
    pub feeds: u64,
    /// How its body is framed, once its head is queued.
    pub framing: Option<Framing>,
    /// Whether its end is queued.
    pub sealed: bool,
    /// The answer to HEAD has no body.
    pub bodiless: bool,
    last_on_socket: bool,
}

impl Response {
    pub fn new(exchange: u64, request: &Request) -> Self {
        Self {
            exchange,
            feeds: exchange,
            framing: None,
            sealed: false,
            bodiless: request.verb == "HEAD",
            last_on_socket: request.headers.lists("connection", "close"),
        }
    }
}

impl Engine {
    /// The socket whose unfinished response belongs to this exchange.
    pub(super) fn own_response(&self, id: u64) -> Option<u64> {
        let outlet = self.exchanges.get(&id)?.outlet?;
        self.conns
            .get(&outlet)?
            .response
            .as_ref()
            .filter(|response| response.feeds == id)
            .map(|_| outlet)
    }

    /// The socket on which this exchange's HTTP head is still to be sent.
    pub(super) fn headless(&self, id: u64) -> Option<u64> {
        let lacks_head =
            |conn: &u64| self.conns[conn].response.as_ref().is_some_and(|it| it.framing.is_none());
        self.own_response(id).filter(lacks_head)
    }

    pub(super) fn write_head(&mut self, id: u64, status: u16, headers: &Headers, framing: Framing) {
        let Some(conn) = self.conns.get_mut(&id) else { return };
        let Some(response) = &mut conn.response else { return };
        response.framing = Some(framing);
        let seconds = headers.get("retry-after").and_then(|value| value.parse::<u64>().ok());
        let responded = Responded {
            exchange: response.exchange,
            status,
            stream: framing == Framing::Event,
            retry_after_ms: seconds.map(|seconds| seconds.saturating_mul(1_000)),
        };
        conn.push(Out::Bytes(Pipe::Main, http::head(status, headers)));
        conn.push(Out::Emit(Box::new(Event::Responded(responded))));
    }

    /// Commits the exchange to an event stream, if that is how it would be answered, or if
    /// `insist`.
    pub(super) fn commit(&mut self, id: u64, insist: bool) {
        let (Some(conn), Some(exchange)) = (self.headless(id), self.exchanges.get(&id)) else {
            return;
        };
        let is_get = exchange.verb() == "GET";
        if exchange.scene.oauth.is_some() || !(is_get || rpc::is_request(&exchange.message)) {
            return;
        }
        if self.transport == Transport::Sse && !is_get {
            return self.divert_to_channel(id, conn);
        }
        if insist
            || is_get
            || self.settings.replies == Replies::Sse
            || exchange.method() == "subscriptions/listen"
        {
            self.open_stream(id, conn);
        }
    }

    /// HTTP+SSE: accepts the POST, so that the reply goes on the session's stream.
    fn divert_to_channel(&mut self, id: u64, conn: u64) {
        let Some(channel) = self.session_of(id).and_then(|session| session.channel) else { return };
        self.write_whole_head(id, conn, Reply::empty(202), 0);
        self.seal(conn, true);
        self.exchanges.entry(id).and_modify(|exchange| exchange.outlet = Some(channel));
    }

    pub(super) fn write_whole_head(&mut self, id: u64, conn: u64, mut reply: Reply, len: usize) {
        let Some(exchange) = self.exchanges.get(&id) else { return };
        reply.headers.set("content-length", len.to_string());
        if let (401, Some(request)) = (reply.status, &exchange.http) {
            reply.headers.set("www-authenticate", self.authority.challenge(request));
        }
        self.write_head(conn, reply.status, &exchange.final_headers(reply.headers), Framing::Body);
    }

    fn open_stream(&mut self, id: u64, conn: u64) {
        let Some(exchange) = self.exchanges.get(&id) else { return };
        let mut headers = Headers::default();
        headers.set("content-type", EVENT_STREAM);
        headers.set("cache-control", "no-cache");
        headers.set("x-accel-buffering", "no");
        headers.set("transfer-encoding", "chunked");
        let headers = exchange.final_headers(headers);

        let resumable =
            self.settings.event_ids && self.has_session_ids() && exchange.stage >= Stage::Run;
        let stream =
            if exchange.verb() == "GET" { StreamId::Notices(id) } else { StreamId::Reply(id) };
        let stream = (resumable && !exchange.scene.resumes).then_some(stream);
        // Earlier revisions have no event without a message.
        let primes = stream.filter(|_| self.spoken(exchange) >= Revision::V2025_11_25);
        let session = exchange.scene.session;
        self.exchanges.entry(id).and_modify(|exchange| exchange.stream = stream);
        self.write_head(conn, 200, &headers, Framing::Event);
        let event_id = primes.map(|stream| event_id(stream, next(&mut self.counters.event)));
        self.prime(Sent { conn, session, stream: Some(id), event_id, ..Sent::default() });
    }

    /// Opens a stream with its first event id and its `retry`, if it has either.
    fn prime(&mut self, mut sent: Sent) {
        sent.retry_ms = self.settings.retry.map(Span::as_millis);
        let retry = sent.retry_ms.map(|millis| format!("retry: {millis}\n"));
        let id = sent.event_id.as_ref().map(|id| format!("id: {id}\ndata: \n"));
        let fields: String = retry.into_iter().chain(id).collect();
        if let Some(conn) = self.conns.get_mut(&sent.conn).filter(|_| !fields.is_empty()) {
            conn.write((fields + "\n").into());
            conn.push(Out::Emit(Box::new(Event::Sent(sent))));
        }
    }

    /// Queues the orderly end of the socket's response.
    pub(super) fn seal(&mut self, id: u64, complete: bool) {
        let Some(conn) = self.conns.get_mut(&id) else { return };
        let Some(response) = conn.response.as_mut().filter(|response| !response.sealed) else {
            return;
        };
        response.sealed = true;
        if response.framing == Some(Framing::Event) {
            conn.push(Out::Bytes(Pipe::Main, http::LAST_CHUNK.into()));
        }
        conn.push(Out::Finish { complete });
    }

    /// Ends the socket's response in good order, without what it still owes.
    pub(super) fn end_early(&mut self, id: u64) {
        let Some(exchange) =
            self.conns.get(&id).and_then(|conn| Some(conn.response.as_ref()?.exchange))
        else {
            return;
        };
        if self.conns[&id].is_held() {
            return;
        }
        self.commit(exchange, true);
        let Some(conn) = self.conns.get_mut(&id) else { return };
        let interrupted = conn.interrupt();
        let Some(response) = &mut conn.response else { return };
        response.sealed &= !interrupted;
        match response.framing {
            _ if response.sealed => {}
            Some(Framing::Event) => self.seal(id, false),
            // A body of a stated length, or a missing head, has no orderly early end.
            _ => conn.push(Out::Hangup(Hangup::Close)),
        }
    }

    /// The response's last byte is out, so the socket is free for another request.
    pub(super) fn finished(&mut self, id: u64, complete: bool) {
        let last = self
            .conns
            .get(&id)
            .and_then(|conn| conn.response.as_ref())
            .is_some_and(|it| it.last_on_socket);
        self.end_response(id, Side::Server, complete);
        if last {
            self.push(id, Out::Hangup(Hangup::Close));
        }
        self.read_request(id);
    }

    /// Detaches whatever was to be sent on the socket's response.
    pub(super) fn end_response(&mut self, id: u64, by: Side, complete: bool) {
        let Some(conn) = self.conns.get_mut(&id) else { return };
        let Some(response) = conn.response.take() else { return };
        let session = conn.session;
        conn.mid_line = false;
        if !complete || response.framing == Some(Framing::Event) {
            self.emit(Event::StreamEnded { exchange: response.exchange, by, complete });
        }
        if let Some(exchange) =
            self.exchanges.get_mut(&response.feeds).filter(|it| it.outlet == Some(id))
        {
            exchange.outlet = None;
            // In the stateless revision, closing the stream is how a client cancels.
            if self.revision.is_stateless() || exchange.stage == Stage::Lost {
                self.exchanges.remove(&response.feeds);
            }
        }
        let Some((number, session)) =
            session.and_then(|id| Some((id, self.sessions.get_mut(&id)?)))
        else {
            return;
        };
        if session.listeners.extract_if(.., |listener| listener.conn == id).count() > 0 {
            session.open_ping = None;
        }
        if session.channel == Some(id) {
            self.drop_session(number, by);
        }
    }

    /// Makes the exchange's stream the place for the session's notifications.
    pub(super) fn listen(&mut self, id: u64) {
        self.commit(id, true);
        let Some(exchange) = self.exchanges.get(&id) else { return };
        let (Some(conn), Some(session)) = (exchange.outlet, exchange.scene.session) else { return };
        let mut listener = Listener { conn, stream: exchange.stream, subscription: None };
        if self.transport == Transport::Sse {
            let endpoint = format!(
                "event: endpoint\ndata: {MESSAGES_PATH}?session={}\n\n",
                session_name(session)
            );
            self.conns.entry(conn).and_modify(|conn| conn.write(endpoint.into()));
        } else if self.revision.is_stateless() {
            let wants_tools =
                exchange.message["params"]["notifications"]["toolsListChanged"] == true;
            let granted = wants_tools && self.settings.tools;
            let filter = if granted { json!({"toolsListChanged": true}) } else { json!({}) };
            listener.subscription = Some(exchange.message["id"].clone());
            let ack = rpc::notification(
                "notifications/subscriptions/acknowledged",
                json!({"notifications": filter}),
            );
            self.tell(session, &listener, ack);
            if granted {
                self.add_listener(session, listener);
            }
        } else {
            self.add_listener(session, listener);
        }
        self.schedule_heartbeat(conn, id);
    }

    pub(super) fn add_listener(&mut self, id: u64, listener: Listener) {
        let open = self.conns.get(&listener.conn).is_some_and(|conn| conn.framing().is_some());
        let Some(session) = self.sessions.get_mut(&id).filter(|_| open) else { return };
        session.listeners.push(listener);
        if session.missed_change {
            self.announce_tools(id);
        }
    }

    pub(super) fn schedule_heartbeat(&mut self, conn: u64, exchange: u64) {
        if let Some(period) = self.settings.heartbeat.filter(|_| self.transport != Transport::Stdio)
        {
            self.schedule(period, Step::Heartbeat { conn, exchange });
        }
    }

    pub(super) fn heartbeat(&mut self, id: u64, exchange: u64) {
        let Some(conn) = self.conns.get_mut(&id) else { return };
        if conn
            .response
            .as_ref()
            .is_some_and(|response| response.exchange == exchange && !response.sealed)
        {
            if !conn.mid_line && conn.queued_bytes() == 0 {
                conn.write(": alive\n\n".into());
            }
            self.schedule_heartbeat(id, exchange);
        }
    }
}
