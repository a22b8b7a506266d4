//! Sends answers and other messages, with whatever tampering faults have asked for.

use bytes::Bytes;
use serde_json::Value;

use super::{
    Engine, Step,
    admit::{SESSION_HEADER, session_name},
    conn::OutboxItem,
    exchange::{Answer, Exchange, Stage, Tampering},
    ids::{ConnId, ExchangeId, SessionId},
    resume::StreamId,
    script::FaultContext,
    stream::{Completion, Streaming},
};
use crate::{
    digest::{digest_result, parse_json},
    event::{Event, Message, Sent},
    fault::{Corrupt, Override, Phase, Reshape, limits},
    span::Span,
    wire::{
        frame::{
            Framing, {self},
        },
        http::{Body, Headers, JSON, Reply},
        rpc,
    },
};

/// A message on its way out, not yet framed.
#[derive(Clone, Default)]
pub(super) struct Outgoing {
    payload: Bytes,
    summary: Option<Message>,
    /// The exchange that it is the reply to.
    pub answers: Option<ExchangeId>,
    damaged: bool,
    shape: Reshape,
    interruption: Option<Interruption>,
}

/// A fault that fires once some of a reply is out.
#[derive(Clone)]
struct Interruption {
    after_bytes: usize,
    fault: usize,
    context: FaultContext,
}

impl Outgoing {
    pub fn message(message: &Value) -> Self {
        Self {
            payload: serde_json::to_vec(message).expect("a JSON value serializes").into(),
            summary: Some(rpc::summary(message)),
            ..Self::default()
        }
    }

    /// Text in the place of a message.
    pub fn junk(text: String) -> Self {
        let summary = Some(rpc::junk_summary(text.as_bytes()));
        Self { payload: text.into(), summary, damaged: true, ..Self::default() }
    }

    /// Records which result a client can read from a reply that a fault has changed.
    fn holding_result_of(mut self, reply: &Value) -> Self {
        if let Some(summary) = &mut self.summary {
            let Message { is_error, result_type, .. } = rpc::summary(reply);
            (summary.is_error, summary.result_type) = (is_error, result_type);
            summary.result = Some(digest_result(&reply["result"]));
        }
        self
    }

    pub fn for_replay(&self) -> Self {
        Self { shape: Reshape::default(), interruption: None, ..self.clone() }
    }
}

impl Exchange {
    /// The response's headers: `base`, then the exchange's own, then those of overrides.
    pub fn final_headers(&self, mut base: Headers) -> Headers {
        self.context.route.into_iter().for_each(|route| route.pin(&mut base));
        if let Some(session) = self.issues_session {
            base.set(SESSION_HEADER, session_name(session));
        }
        for (name, value) in self.tampering.overrides.iter().flat_map(|edits| &edits.headers) {
            base.set(name, value.as_str());
        }
        base
    }

    /// The reply that an override puts in place of the true one.
    fn replacement(&self) -> Option<Reply> {
        let changes = self.tampering.overrides.iter().rfind(|changes| changes.replaces())?;
        let id = &self.message["id"];
        let wanted =
            rpc::is_request(&self.message) || changes.status.is_some() || self.verb() == "GET";
        let body = match (&changes.body, &changes.error) {
            _ if !wanted && self.context.oauth.is_none() => return Some(Reply::empty(202)),
            (Some(text), _) => Body::Text(text.replace("{id}", &id.to_string())),
            (None, Some(error)) => {
                let mut message = rpc::error(id, error.code, &error.message);
                if let Some(data) = &error.data {
                    message["error"]["data"] = data.clone();
                }
                Body::Message(message)
            }
            (None, None) => Body::Empty,
        };
        Some(Reply::new(changes.status.unwrap_or(200), body))
    }

    /// Whether an override sets the status or the content type of the HTTP response.
    fn overrides_http_form(&self) -> bool {
        let sets_form = |changes: &Override| {
            changes.status.is_some()
                || changes.headers.keys().any(|name| name.eq_ignore_ascii_case("content-type"))
        };
        self.tampering.overrides.iter().any(sets_form)
    }
}

impl Engine {
    /// Sends the exchange's answer, and removes the exchange.
    pub(super) fn send_answer(&mut self, id: ExchangeId) {
        let Some(exchange) = self.exchanges.get_mut(&id) else { return };
        let ran = exchange.stage == Stage::Send;
        match exchange.replacement().map(Answer::Reply).or_else(|| exchange.answer.take()) {
            Some(Answer::Reply(reply)) => self.send_reply(id, reply),
            Some(Answer::Listen) => self.listen(id),
            Some(Answer::Resume(stream, after)) => self.resume(id, stream, after),
            None => {}
        }
        let Some(exchange) = self.exchanges.remove(&id) else { return };
        for &fault in &exchange.tampering.idle {
            self.emit(Event::NoEffect { fault, exchange: id.into() });
        }
        let has_sent_phase_fault =
            (0..self.script.len()).any(|fault| self.script.fault(fault).when.phase == Phase::Sent);
        if ran
            && has_sent_phase_fault
            && let Some(conn) = exchange.reply_conn
        {
            self.push(
                conn,
                OutboxItem::Step(Step::Sent(Box::new(FaultContext {
                    conn: Some(conn),
                    ..exchange.context
                }))),
            );
        }
    }

    fn send_reply(&mut self, id: ExchangeId, mut reply: Reply) {
        let body = std::mem::replace(&mut reply.body, Body::Empty);
        let outgoing = self.prepare(id, body);
        let Some(exchange) = self.exchanges.get(&id) else { return };
        let duplicated = exchange.tampering.corrupt == Some(Corrupt::Duplicated);
        if reply.status == 200
            && outgoing.is_some()
            && !exchange.overrides_http_form()
            && exchange.verb() != "GET"
        {
            // Only an event stream can carry two copies.
            self.start_stream(
                id,
                if duplicated { Streaming::Always } else { Streaming::AsConfigured },
            );
        }
        if let Some(conn) = self.conn_awaiting_head(id) {
            return self.send_whole(id, conn, reply, outgoing.unwrap_or_default());
        }
        let Some(exchange) = self.exchanges.get(&id) else { return };
        let (reply_conn, session, stream) =
            (exchange.reply_conn, exchange.context.session, exchange.stream);
        if let Some(outgoing) = outgoing {
            let copy = duplicated.then(|| outgoing.for_replay());
            for outgoing in [Some(outgoing), copy].into_iter().flatten() {
                self.transmit(reply_conn, session, stream, outgoing);
            }
        }
        if let Some(conn) = self.response_conn(id) {
            self.queue_response_end(conn, Completion::Complete);
        }
    }

    fn send_whole(&mut self, id: ExchangeId, conn: ConnId, mut reply: Reply, outgoing: Outgoing) {
        let body = frame::frame(&outgoing.payload, Framing::Body, None, &outgoing.shape);
        let content_type = match outgoing.payload.first() {
            None => "",
            Some(b'{' | b'[') => JSON,
            Some(b'<') => "text/html; charset=utf-8",
            Some(_) if reply.status == 200 => JSON,
            Some(_) => "text/plain; charset=utf-8",
        };
        reply.headers.set("content-type", content_type);
        let is_head_request =
            self.conns[&conn].response.as_ref().is_some_and(|response| response.is_head_request);
        self.write_whole_head(id, conn, reply, body.len());
        if !body.is_empty() && !is_head_request {
            self.write_message(conn, None, &outgoing);
        }
        self.queue_response_end(conn, Completion::Complete);
    }

    /// Serialises the reply's body, with the edits and damage that faults have asked for.
    fn prepare(&mut self, id: ExchangeId, body: Body) -> Option<Outgoing> {
        let mut outgoing = match body {
            Body::Empty => return None,
            Body::Message(message) => self.edit(id, message)?,
            Body::Text(text) if self.exchanges.get(&id)?.method() == "tools/call" => {
                let message = parse_json(&text).unwrap_or_default();
                Outgoing::junk(text).holding_result_of(&message)
            }
            Body::Text(text) if self.exchanges.get(&id)?.context.oauth.is_some() => {
                let edited = serde_json::from_str(&text).ok().and_then(|it| self.edit(id, it));
                let payload = edited.filter(|it| it.damaged).map_or(text.into(), |it| it.payload);
                // It may hold tokens, so it is not recorded.
                Outgoing { payload, ..Outgoing::default() }
            }
            Body::Text(text) => Outgoing::junk(text),
        };
        let exchange = self.exchanges.get_mut(&id)?;
        // Corrupting and reshaping change any body.
        let Tampering { idle, overrides, overridden_by, .. } = &mut exchange.tampering;
        idle.retain(|fault| overridden_by.contains(fault));
        outgoing.damaged &= !overrides.iter().all(|it| it.valid) || overrides.is_empty();
        if let Some(how) = exchange.tampering.corrupt.filter(|how| *how != Corrupt::Duplicated) {
            outgoing.payload = frame::corrupt(outgoing.payload.into(), how).into();
            outgoing.damaged = true;
            if how == Corrupt::Truncated {
                outgoing = outgoing.holding_result_of(&Value::Null);
            }
        }
        outgoing.answers = Some(id);
        outgoing.shape = exchange.tampering.shape.clone();
        if exchange.stage == Stage::Send {
            outgoing.interruption = (0..self.script.len()).find_map(|fault| {
                let after_bytes = self.script.fault(fault).when.bytes?;
                self.script.matches(fault, &exchange.context, self.now).then(|| Interruption {
                    after_bytes,
                    fault,
                    context: exchange.context.clone(),
                })
            });
        }
        Some(outgoing)
    }

    fn edit(&mut self, id: ExchangeId, mut message: Value) -> Option<Outgoing> {
        let exchange = self.exchanges.get_mut(&id)?;
        let mut damaged = false;
        let Tampering { overrides, overridden_by, idle, .. } = &mut exchange.tampering;
        for (edits, fault) in overrides.iter().zip(&*overridden_by).filter(|(it, _)| it.edits()) {
            let before = message.clone();
            if let (Some(cursor), Some(Value::Object(page))) =
                (&edits.cursor, message.get_mut("result"))
            {
                let real_cursor =
                    page.insert("nextCursor".into(), cursor.as_str().into()).unwrap_or_default();
                if let Some(session) =
                    exchange.context.session.and_then(|id| self.sessions.get_mut(&id))
                {
                    session.cursor_alias = Some((cursor.clone(), real_cursor));
                }
            }
            frame::edit(&mut message, edits);
            if message != before {
                damaged |= edits.damages();
                idle.retain(|other| other != fault);
            }
        }
        let mut outgoing = Outgoing { damaged, ..Outgoing::message(&message) };
        // A real server's error may quote a key, a URL or a command.
        let from_upstream = exchange.forwarded.is_some()
            && !exchange.tampering.overrides.iter().any(Override::replaces);
        let is_changed = damaged || exchange.tampering.corrupt.is_some();
        if from_upstream && let Some(summary) = &mut outgoing.summary {
            summary.text = None;
        } else if is_changed && exchange.method() == "tools/call" {
            outgoing = outgoing.holding_result_of(&message);
        }
        Some(outgoing)
    }

    /// Maps a cursor that a fault made up back to the real one. Any other is returned as it is.
    pub(super) fn real_cursor(&mut self, id: ExchangeId, cursor: &Value) -> Value {
        match self.session_of(id).and_then(|session| session.cursor_alias.as_ref()) {
            Some((alias, real_cursor)) if cursor == alias => real_cursor.clone(),
            _ => cursor.clone(),
        }
    }

    /// Sends a message if there is a connection for it, and keeps it if its stream can be resumed.
    pub(super) fn transmit(
        &mut self,
        conn: Option<ConnId>,
        session: Option<SessionId>,
        stream: Option<StreamId>,
        outgoing: Outgoing,
    ) {
        let event_id = session
            .zip(stream)
            .and_then(|(session, stream)| self.log_event(session, stream, &outgoing));
        if let Some(conn) = conn {
            self.write_message(conn, event_id, &outgoing);
        }
    }

    pub(super) fn write_message(
        &mut self,
        id: ConnId,
        event_id: Option<String>,
        outgoing: &Outgoing,
    ) {
        let Some((framing, conn)) =
            self.conns.get_mut(&id).and_then(|conn| Some((conn.framing()?, conn)))
        else {
            return;
        };
        let mut bytes = Bytes::from(frame::frame(
            &outgoing.payload,
            framing,
            event_id.as_deref(),
            &outgoing.shape,
        ));
        if let Some(Interruption { after_bytes, fault, context }) = &outgoing.interruption {
            // Stop before the payload's last byte, so that even a lenient reader has no whole
            // message.
            conn.write(
                bytes.split_to((*after_bytes).min(outgoing.payload.len().saturating_sub(1))),
            );
            let context = FaultContext { conn: Some(id), ..context.clone() };
            conn.push(OutboxItem::Step(Step::Fire(*fault, Box::new(context))));
            conn.push(OutboxItem::Pause(Span::ZERO));
        }
        if let Some(split) = outgoing.shape.split {
            let piece = split.max(bytes.len() / limits::COPIES);
            while bytes.len() > piece {
                conn.write(bytes.split_to(piece));
                conn.push(OutboxItem::Pause(outgoing.shape.gap.max(Span::from_millis(1))));
            }
        }
        conn.write(bytes);
        let follows_partial_line = std::mem::take(&mut conn.mid_line);
        if let Some(summary) = &outgoing.summary {
            let sent = Sent {
                conn: id.into(),
                session: conn.session.map(u64::from),
                stream: conn.response.as_ref().map(|response| response.exchange.into()),
                answers: outgoing.answers.map(u64::from),
                message: Some(Box::new(summary.clone())),
                event_id,
                retry_ms: None,
                damaged: outgoing.damaged || follows_partial_line,
            };
            conn.push(OutboxItem::Emit(Box::new(Event::Sent(sent))));
        }
    }
}
