//! Opens and ends HTTP responses and event streams.

use bytes::Bytes;

use super::{
    Engine,
    conn::{OutboxItem, Pipe},
    exchange::Stage,
    ids::{ConnId, ExchangeId, increment},
    resume::{StreamId, event_id},
};
use crate::{
    event::{Event, Responded, Sent, Side},
    front::Compression,
    protocol::{Revision, Transport},
    settings::Replies,
    span::Span,
    termination::Hangup,
    wire::{
        compress::{self, Compressor},
        frame::Framing,
        http::{
            EVENT_STREAM, Headers, Reply, Request, {self},
        },
        retry_after, rpc,
    },
};

/// The HTTP response that is pending or in progress on a socket.
pub(super) struct Response {
    /// The exchange whose HTTP request it answers.
    pub exchange: ExchangeId,
    /// The exchange whose reply it carries. It differs from `exchange` if it resumes a stream.
    pub reply_to: ExchangeId,
    /// How its body is framed, once its head is queued.
    pub framing: Option<Framing>,
    /// Whether its end is queued.
    pub end_queued: bool,
    /// The answer to HEAD has no body.
    pub is_head_request: bool,
    last_on_socket: bool,
    /// The coding that its body is to have.
    coding: Option<Compression>,
    compressor: Option<Box<Compressor>>,
    is_chunked: bool,
}

/// When a POST is answered with an event stream rather than with one JSON body.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Streaming {
    /// If the `replies` setting says so.
    AsConfigured,
    Always,
}

/// Whether a response delivered its reply before it ended.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Completion {
    Complete,
    Incomplete,
}

impl Response {
    pub fn new(exchange: ExchangeId, request: &Request, coding: Option<Compression>) -> Self {
        Self {
            exchange,
            reply_to: exchange,
            framing: None,
            end_queued: false,
            is_head_request: request.verb == "HEAD",
            last_on_socket: request.headers.has_item("connection", "close"),
            coding: coding.filter(|&coding| compress::is_accepted(coding, &request.headers)),
            compressor: None,
            is_chunked: false,
        }
    }

    /// Settles how the body is sent, and says so in its headers.
    fn begin(&mut self, framing: Framing, headers: &mut Headers) {
        let has_body = headers.get("content-length") != Some("0") && !self.is_head_request;
        if let Some(coding) = self.coding.filter(|_| has_body) {
            headers.set("content-encoding", coding.as_str());
            headers.set("content-length", "");
            headers.set("transfer-encoding", "chunked");
            self.compressor = Some(Box::new(Compressor::new(coding)));
        }
        self.framing = Some(framing);
        self.is_chunked = framing == Framing::Event || self.compressor.is_some();
    }

    /// A part of the body, as it goes on the wire.
    pub fn encode(&mut self, data: Bytes) -> Bytes {
        match &mut self.compressor {
            Some(compressor) => http::chunk(&compressor.piece(&data)),
            None if self.is_chunked => http::chunk(&data),
            None => data,
        }
    }

    /// The bytes that end the body, if it needs any.
    fn ending(&mut self) -> Option<Bytes> {
        let trailer = self.compressor.take().map(|compressor| http::chunk(&compressor.finish()));
        self.is_chunked.then(|| [&trailer.unwrap_or_default(), http::LAST_CHUNK].concat().into())
    }
}

impl Engine {
    /// The socket whose unfinished response belongs to this exchange.
    pub(super) fn response_conn(&self, id: ExchangeId) -> Option<ConnId> {
        let reply_conn = self.exchanges.get(&id)?.reply_conn?;
        let response = self.conns.get(&reply_conn)?.response.as_ref()?;
        (response.reply_to == id).then_some(reply_conn)
    }

    /// The socket on which this exchange's HTTP head is still to be sent.
    pub(super) fn conn_awaiting_head(&self, id: ExchangeId) -> Option<ConnId> {
        let lacks_head = |conn: &ConnId| {
            self.conns[conn].response.as_ref().is_some_and(|response| response.framing.is_none())
        };
        self.response_conn(id).filter(lacks_head)
    }

    pub(super) fn write_head(
        &mut self,
        id: ConnId,
        status: u16,
        mut headers: Headers,
        framing: Framing,
    ) {
        let Some(conn) = self.conns.get_mut(&id) else { return };
        let Some(response) = &mut conn.response else { return };
        response.begin(framing, &mut headers);
        let wait = retry_after::settle(&mut headers, || self.clock.calendar());
        let responded = Responded {
            exchange: response.exchange.into(),
            status,
            stream: framing == Framing::Event,
            retry_after_ms: wait.map(|wait| wait.as_millis().try_into().unwrap_or(u64::MAX)),
            compressed: response.compressor.is_some(),
        };
        conn.push(OutboxItem::Bytes(Pipe::Main, http::head(status, &headers)));
        conn.push(OutboxItem::Emit(Box::new(Event::Responded(responded))));
    }

    /// Sends the head of an event stream for the exchange's reply, if `streaming` calls for one and
    /// no head has been sent. On HTTP+SSE, redirects the reply to the session's stream instead.
    pub(super) fn start_stream(&mut self, id: ExchangeId, streaming: Streaming) {
        let (Some(conn), Some(exchange)) = (self.conn_awaiting_head(id), self.exchanges.get(&id))
        else {
            return;
        };
        let is_get = exchange.verb() == "GET";
        if exchange.context.oauth.is_some() || !(is_get || rpc::is_request(&exchange.message)) {
            return;
        }
        if self.transport == Transport::Sse && !is_get {
            return self.divert_to_channel(id, conn);
        }
        if streaming == Streaming::Always
            || is_get
            || self.settings.replies == Replies::Sse
            || exchange.method() == "subscriptions/listen"
        {
            self.open_stream(id, conn);
        }
    }

    /// HTTP+SSE: accepts the POST, so that the reply goes on the session's stream.
    fn divert_to_channel(&mut self, id: ExchangeId, conn: ConnId) {
        let Some(channel) = self.session_of(id).and_then(|session| session.channel) else { return };
        self.write_whole_head(id, conn, Reply::empty(202), 0);
        self.queue_response_end(conn, Completion::Complete);
        self.exchanges.entry(id).and_modify(|exchange| exchange.reply_conn = Some(channel));
    }

    pub(super) fn write_whole_head(
        &mut self,
        id: ExchangeId,
        conn: ConnId,
        mut reply: Reply,
        len: usize,
    ) {
        let Some(exchange) = self.exchanges.get(&id) else { return };
        reply.headers.set("content-length", len.to_string());
        if let (401, Some(request)) = (reply.status, &exchange.http) {
            reply.headers.set("www-authenticate", self.auth.challenge(request, None));
        }
        self.write_head(conn, reply.status, exchange.final_headers(reply.headers), Framing::Body);
    }

    fn open_stream(&mut self, id: ExchangeId, conn: ConnId) {
        let Some(exchange) = self.exchanges.get(&id) else { return };
        let mut headers = Headers::default();
        headers.set("content-type", EVENT_STREAM);
        headers.set("cache-control", "no-cache");
        headers.set("x-accel-buffering", "no");
        headers.set("transfer-encoding", "chunked");
        let headers = exchange.final_headers(headers);

        let resumable =
            self.settings.event_ids && self.has_session_ids() && exchange.stage >= Stage::Run;
        let stream = if exchange.verb() == "GET" {
            StreamId::Notifications(id)
        } else {
            StreamId::Reply(id)
        };
        let stream = (resumable && !exchange.context.resumes).then_some(stream);
        // Earlier revisions have no event without a message.
        let can_prime = self.revision_for(exchange) >= Revision::V2025_11_25;
        let session = exchange.context.session;
        self.exchanges.entry(id).and_modify(|exchange| exchange.stream = stream);
        self.write_head(conn, 200, headers, Framing::Event);
        let event_id = match stream {
            Some(stream) if can_prime => {
                Some(event_id(stream, increment(&mut self.counters.event)))
            }
            _ => None,
        };
        let sent = Sent {
            conn: conn.into(),
            session: session.map(u64::from),
            stream: Some(id.into()),
            event_id,
            ..Sent::default()
        };
        self.prime(conn, sent);
    }

    /// Opens a stream with its first event id and its `retry`, if it has either.
    fn prime(&mut self, conn: ConnId, mut sent: Sent) {
        sent.retry_ms = self.settings.retry.map(Span::as_millis);
        let retry = sent.retry_ms.map(|millis| format!("retry: {millis}\n"));
        let id = sent.event_id.as_ref().map(|id| format!("id: {id}\ndata: \n"));
        let fields: String = retry.into_iter().chain(id).collect();
        if !fields.is_empty()
            && let Some(conn) = self.conns.get_mut(&conn)
        {
            conn.write((fields + "\n").into());
            conn.push(OutboxItem::Emit(Box::new(Event::Sent(sent))));
        }
    }

    /// Queues the orderly end of the socket's response.
    pub(super) fn queue_response_end(&mut self, id: ConnId, completion: Completion) {
        let Some(conn) = self.conns.get_mut(&id) else { return };
        let Some(response) = conn.response.as_mut().filter(|response| !response.end_queued) else {
            return;
        };
        response.end_queued = true;
        if let Some(ending) = response.ending() {
            conn.push(OutboxItem::Bytes(Pipe::Main, ending));
        }
        conn.push(OutboxItem::Finish(completion));
    }

    /// Ends the socket's response cleanly, without sending the rest of it.
    pub(super) fn end_early(&mut self, id: ConnId) {
        let Some(exchange) =
            self.conns.get(&id).and_then(|conn| Some(conn.response.as_ref()?.exchange))
        else {
            return;
        };
        if self.conns[&id].is_held() {
            return;
        }
        self.start_stream(exchange, Streaming::Always);
        let Some(conn) = self.conns.get_mut(&id) else { return };
        let interrupted = conn.interrupt();
        let Some(response) = &mut conn.response else { return };
        response.end_queued &= !interrupted;
        match response.framing {
            _ if response.end_queued => {}
            Some(Framing::Event) => self.queue_response_end(id, Completion::Incomplete),
            // A response with a `Content-Length`, or with no head yet, can be ended early only by
            // closing the socket.
            _ => conn.push(OutboxItem::Hangup(Hangup::Close)),
        }
    }

    /// The response's last byte is out, so the socket is free for another request.
    pub(super) fn response_written(&mut self, id: ConnId, completion: Completion) {
        let last = self
            .conns
            .get(&id)
            .and_then(|conn| conn.response.as_ref())
            .is_some_and(|response| response.last_on_socket);
        self.end_response(id, Side::Server, completion);
        if last {
            self.push(id, OutboxItem::Hangup(Hangup::Close));
        }
        self.read_request(id);
    }

    /// Detaches whatever was to be sent on the socket's response.
    pub(super) fn end_response(&mut self, id: ConnId, by: Side, completion: Completion) {
        let Some(conn) = self.conns.get_mut(&id) else { return };
        let Some(response) = conn.response.take() else { return };
        let session = conn.session;
        conn.mid_line = false;
        let complete = completion == Completion::Complete;
        if !complete || response.framing == Some(Framing::Event) {
            self.emit(Event::StreamEnded { exchange: response.exchange.into(), by, complete });
        }
        if let Some(exchange) = self
            .exchanges
            .get_mut(&response.reply_to)
            .filter(|exchange| exchange.reply_conn == Some(id))
        {
            exchange.reply_conn = None;
            // In the stateless revision, closing the stream is how a client cancels.
            if self.revision.is_stateless() || exchange.stage == Stage::Abandoned {
                self.exchanges.remove(&response.reply_to);
            }
        }
        let Some((session_id, session)) =
            session.and_then(|id| Some((id, self.sessions.get_mut(&id)?)))
        else {
            return;
        };
        if session.listeners.extract_if(.., |listener| listener.conn == id).count() > 0 {
            session.open_ping = None;
        }
        if session.channel == Some(id) {
            self.drop_session(session_id, by);
        }
    }
}
