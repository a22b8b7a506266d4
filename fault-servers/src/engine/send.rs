//! Sends answers and other messages, with whatever tampering faults have asked for.

use bytes::Bytes;
use serde_json::Value;

use super::{
    Engine, Step,
    admit::{SESSION_HEADER, session_name},
    conn::Out,
    exchange::{Answer, Exchange, Stage},
    resume::StreamId,
    script::Scene,
};
use crate::{
    Event, Span,
    event::{Message, Sent},
    fault::{Corrupt, Override, Phase, Reshape, limits},
    wire::{
        frame::{self, Framing},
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
    pub answers: Option<u64>,
    damaged: bool,
    shape: Reshape,
    interruption: Option<Interruption>,
}

/// A fault that fires once some of a reply is out.
#[derive(Clone)]
struct Interruption {
    after_bytes: usize,
    fault: usize,
    scene: Scene,
}

impl Outgoing {
    pub fn message(message: &Value) -> Self {
        Self {
            payload: message.to_string().into(),
            summary: Some(rpc::summary(message)),
            ..Self::default()
        }
    }

    /// Text in the place of a message.
    pub fn junk(text: String) -> Self {
        let summary = Some(rpc::junk_summary(text.as_bytes()));
        Self { payload: text.into(), summary, damaged: true, ..Self::default() }
    }

    pub fn for_replay(&self) -> Self {
        Self { shape: Reshape::default(), interruption: None, ..self.clone() }
    }
}

impl Exchange {
    /// The response's headers: `base`, then the exchange's own, then those of overrides.
    pub fn final_headers(&self, mut base: Headers) -> Headers {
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
        let with = self.tampering.overrides.iter().rfind(|with| with.replaces())?;
        let id = &self.message["id"];
        let wanted =
            rpc::is_request(&self.message) || with.status.is_some() || self.verb() == "GET";
        let body = match (&with.body, &with.error) {
            _ if !wanted && self.scene.oauth.is_none() => return Some(Reply::empty(202)),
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
        Some(Reply::new(with.status.unwrap_or(200), body))
    }

    /// Whether an override has chosen the form of the HTTP response.
    fn has_chosen_form(&self) -> bool {
        let chooses = |with: &Override| {
            with.status.is_some()
                || with.headers.keys().any(|name| name.eq_ignore_ascii_case("content-type"))
        };
        self.tampering.overrides.iter().any(chooses)
    }
}

impl Engine {
    /// Sends the exchange's answer, and is done with it.
    pub(super) fn send_answer(&mut self, id: u64) {
        let Some(exchange) = self.exchanges.get_mut(&id) else { return };
        let ran = exchange.stage == Stage::Send;
        match exchange.replacement().map(Answer::Reply).or_else(|| exchange.answer.take()) {
            Some(Answer::Reply(reply)) => self.send_reply(id, reply),
            Some(Answer::Listen) => self.listen(id),
            Some(Answer::Resume(stream, after)) => self.resume(id, stream, after),
            None => {}
        }
        let Some(exchange) = self.exchanges.remove(&id) else { return };
        let awaited =
            (0..self.script.len()).any(|fault| self.script.fault(fault).when.phase == Phase::Sent);
        if let Some(conn) = exchange.outlet.filter(|_| ran && awaited) {
            self.push(
                conn,
                Out::Step(Step::Sent(Box::new(Scene { conn: Some(conn), ..exchange.scene }))),
            );
        }
    }

    fn send_reply(&mut self, id: u64, mut reply: Reply) {
        let body = std::mem::replace(&mut reply.body, Body::Empty);
        let outgoing = self.prepare(id, body);
        let Some(exchange) = self.exchanges.get(&id) else { return };
        let twice = exchange.tampering.corrupt == Some(Corrupt::Duplicated);
        if reply.status == 200
            && outgoing.is_some()
            && !exchange.has_chosen_form()
            && exchange.verb() != "GET"
        {
            self.commit(id, twice);
        }
        if let Some(conn) = self.headless(id) {
            return self.send_whole(id, conn, reply, outgoing.unwrap_or_default());
        }
        let Some(exchange) = self.exchanges.get(&id) else { return };
        let (outlet, session, stream) = (exchange.outlet, exchange.scene.session, exchange.stream);
        if let Some(outgoing) = outgoing {
            let copy = twice.then(|| outgoing.for_replay());
            for outgoing in [Some(outgoing), copy].into_iter().flatten() {
                self.transmit(outlet, session, stream, outgoing);
            }
        }
        if let Some(conn) = self.own_response(id) {
            self.seal(conn, true);
        }
    }

    fn send_whole(&mut self, id: u64, conn: u64, mut reply: Reply, outgoing: Outgoing) {
        let body = frame::frame(&outgoing.payload, Framing::Body, None, &outgoing.shape);
        let content_type = match body.first() {
            None => "",
            Some(b'{' | b'[') => JSON,
            Some(b'<') => "text/html; charset=utf-8",
            Some(_) if reply.status == 200 => JSON,
            Some(_) => "text/plain; charset=utf-8",
        };
        reply.headers.set("content-type", content_type);
        let bodiless =
            self.conns[&conn].response.as_ref().is_some_and(|response| response.bodiless);
        self.write_whole_head(id, conn, reply, body.len());
        if !body.is_empty() && !bodiless {
            self.write_message(conn, None, &outgoing);
        }
        self.seal(conn, true);
    }

    /// Serialises the reply's body, with the edits and damage that faults have asked for.
    fn prepare(&mut self, id: u64, body: Body) -> Option<Outgoing> {
        let mut outgoing = match body {
            Body::Empty => return None,
            Body::Message(message) => self.edit(id, message)?,
            Body::Text(text) if self.exchanges.get(&id)?.scene.oauth.is_some() => {
                // It may hold tokens, so it is not recorded.
                Outgoing { payload: text.into(), ..Outgoing::default() }
            }
            Body::Text(text) => Outgoing::junk(text),
        };
        let exchange = self.exchanges.get(&id)?;
        if let Some(how) = exchange.tampering.corrupt.filter(|how| *how != Corrupt::Duplicated) {
            outgoing.payload = frame::corrupt(outgoing.payload.into(), how).into();
            outgoing.damaged = true;
        }
        outgoing.answers = Some(id);
        outgoing.shape = exchange.tampering.shape.clone();
        if exchange.stage == Stage::Send {
            outgoing.interruption = (0..self.script.len()).find_map(|fault| {
                let after_bytes = self.script.fault(fault).when.bytes?;
                self.script.matches(fault, &exchange.scene, self.now).then(|| Interruption {
                    after_bytes,
                    fault,
                    scene: exchange.scene.clone(),
                })
            });
        }
        Some(outgoing)
    }

    fn edit(&mut self, id: u64, mut message: Value) -> Option<Outgoing> {
        let exchange = self.exchanges.get(&id)?;
        let mut damaged = false;
        for edits in &exchange.tampering.overrides {
            if let (Some(cursor), Some(Value::Object(page))) =
                (&edits.cursor, message.get_mut("result"))
            {
                let true_cursor =
                    page.insert("nextCursor".into(), cursor.as_str().into()).unwrap_or_default();
                if let Some(session) =
                    exchange.scene.session.and_then(|id| self.sessions.get_mut(&id))
                {
                    session.cursor_alias = Some((cursor.clone(), true_cursor));
                }
            }
            damaged |= edits.id.is_some() || !edits.set.is_empty() || !edits.remove.is_empty();
            frame::edit(&mut message, edits);
        }
        let mut outgoing = Outgoing { damaged, ..Outgoing::message(&message) };
        // A real server's error may quote a key, a URL or a command.
        let is_upstreams = exchange.forwarded.is_some()
            && !exchange.tampering.overrides.iter().any(Override::replaces);
        if let Some(summary) = outgoing.summary.as_mut().filter(|_| is_upstreams) {
            summary.text = None;
        }
        Some(outgoing)
    }

    /// The cursor that the client's stands for.
    pub(super) fn true_cursor(&mut self, id: u64, cursor: &Value) -> Value {
        match self.session_of(id).and_then(|session| session.cursor_alias.as_ref()) {
            Some((alias, true_cursor)) if cursor == alias => true_cursor.clone(),
            _ => cursor.clone(),
        }
    }

    /// Sends a message if there is a connection for it, and keeps it if its stream can be resumed.
    pub(super) fn transmit(
        &mut self,
        conn: Option<u64>,
        session: Option<u64>,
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

    pub(super) fn write_message(&mut self, id: u64, event_id: Option<String>, outgoing: &Outgoing) {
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
        if let Some(Interruption { after_bytes, fault, scene }) = &outgoing.interruption {
            // Short of the payload's end, so that even a lenient reader has no whole message.
            conn.write(
                bytes.split_to((*after_bytes).min(outgoing.payload.len().saturating_sub(1))),
            );
            let scene = Scene { conn: Some(id), ..scene.clone() };
            conn.push(Out::Step(Step::Fire(*fault, Box::new(scene))));
            conn.push(Out::Pause(Span::ZERO));
        }
        if let Some(split) = outgoing.shape.split {
            let piece = split.max(bytes.len() / limits::COPIES);
            while bytes.len() > piece {
                conn.write(bytes.split_to(piece));
                conn.push(Out::Pause(outgoing.shape.gap.max(Span::from_millis(1))));
            }
        }
        conn.write(bytes);
        let glued_to_junk = std::mem::take(&mut conn.mid_line);
        if let Some(summary) = &outgoing.summary {
            let sent = Sent {
                conn: id,
                session: conn.session,
                stream: conn.response.as_ref().map(|response| response.exchange),
                answers: outgoing.answers,
                message: Some(Box::new(summary.clone())),
                event_id,
                retry_ms: None,
                damaged: outgoing.damaged || glued_to_junk,
            };
            conn.push(Out::Emit(Box::new(Event::Sent(sent))));
        }
    }
}
