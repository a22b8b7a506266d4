//! Sends the extra messages and bytes that faults ask for.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    Engine, Step,
    conn::{Out, Pipe},
    exchange::Exchange,
    resume::StreamId,
    script::Scene,
    send::Outgoing,
    session::tools_changed,
};
use crate::{
    Event, Transport,
    event::Sent,
    fault::{Action, Inject, Notice},
    wire::rpc,
};

/// A round is left out while this much is waiting for a client that reads slowly.
const BACKLOG_BYTES: usize = 1 << 20;

/// One firing of an `inject`, which may go on for many rounds.
pub(super) struct Injection {
    fault: usize,
    scene: Scene,
    until: Duration,
    /// The connection and the response that the first round went to. Later rounds go nowhere else.
    place: Option<Place>,
}

#[derive(Clone, Copy, PartialEq)]
struct Place {
    conn: u64,
    response: Option<u64>,
    stream: Option<StreamId>,
}

impl Injection {
    pub fn new(fault: usize, scene: &Scene) -> Self {
        Self { fault, scene: scene.clone(), until: Duration::MAX, place: None }
    }
}

impl Engine {
    fn open_request(&self, scene: &Scene) -> Option<&Exchange> {
        let has_stream = |it: &&Exchange| {
            it.outlet.is_some() && (rpc::is_request(&it.message) || it.verb() == "GET")
        };
        self.exchanges.get(&scene.exchange?).filter(has_stream)
    }

    pub(super) fn can_inject(&self, inject: &Inject, scene: &Scene) -> bool {
        let request = self.open_request(scene);
        let has_meta =
            |key| request.is_some_and(|request| !rpc::meta(&request.message, key).is_null());
        let session = scene.session.and_then(|id| self.sessions.get(&id));
        let stateless = self.revision.is_stateless();
        match inject.notify {
            Some(Notice::Progress) => has_meta("progressToken"),
            Some(Notice::Log) if stateless => has_meta(rpc::META_LOG_LEVEL),
            Some(Notice::ToolsChanged) if stateless => {
                session.is_some_and(|it| !it.listeners.is_empty())
            }
            _ => {
                request.is_some()
                    || session.is_some_and(|it| it.channel.is_some() || !it.listeners.is_empty())
            }
        }
    }

    pub(super) fn start_injection(&mut self, mut injection: Injection) {
        let fault = self.script.fault(injection.fault).clone();
        let Action::Inject(inject) = &fault.action else { return };
        if !self.goes_to_subscribers(inject)
            && let Some(id) = injection.scene.exchange
        {
            self.commit(id, true);
        }
        injection.until = self.deadline(inject.lasting);
        injection.place = self.place(inject, &injection.scene);
        self.inject(injection);
    }

    fn goes_to_subscribers(&self, inject: &Inject) -> bool {
        self.revision.is_stateless() && inject.notify == Some(Notice::ToolsChanged)
    }

    /// Where the request's reply goes, or else where the session's notifications go.
    fn place(&self, inject: &Inject, scene: &Scene) -> Option<Place> {
        let request = self.open_request(scene).filter(|_| !self.goes_to_subscribers(inject));
        let (conn, stream) =
            request.and_then(|it| Some((it.outlet?, it.stream))).or_else(|| {
                let session = self.sessions.get(&scene.session?)?;
                let listener =
                    session.listeners.last().map(|listener| (listener.conn, listener.stream));
                listener.or(session.channel.map(|conn| (conn, None)))
            })?;
        Some(Place {
            conn,
            stream,
            response: self.conns.get(&conn)?.response.as_ref().map(|it| it.exchange),
        })
    }

    /// Sends one round, and schedules the next.
    pub(super) fn inject(&mut self, injection: Injection) {
        let fault = self.script.fault(injection.fault).clone();
        let (Action::Inject(inject), Some(place)) = (&fault.action, injection.place) else {
            return;
        };
        let Some(conn) = self.conns.get(&place.conn) else { return };
        let same_response =
            conn.response.as_ref().map(|response| response.exchange) == place.response;
        if !same_response || (conn.framing().is_none() && !inject.stderr) || conn.closing {
            return;
        }
        let over = self.script.is_calm()
            || self.now >= injection.until
            || !self.can_inject(inject, &injection.scene);
        if !over && conn.queued_bytes() < BACKLOG_BYTES {
            for _ in 0..inject.count.unwrap_or(1) {
                self.inject_one(inject, &injection, place);
            }
        }
        match inject.every.filter(|_| !over) {
            Some(period) => self.schedule(period, Step::Repeat(Box::new(injection))),
            None if inject.fill.is_some() => self.end_line(place.conn, inject.stderr),
            None => {}
        }
    }

    fn inject_one(&mut self, inject: &Inject, injection: &Injection, place: Place) {
        let scene = &injection.scene;
        let n = self.script.count_use(injection.fault);
        let id = self
            .open_request(scene)
            .map_or(&Value::Null, |request| &request.message["id"])
            .to_string();
        let fill_in = |text: &str| text.replace("{n}", &n.to_string()).replace("{id}", &id);
        let outgoing = if let Some(notice) = inject.notify {
            if let (true, Some(session)) = (self.goes_to_subscribers(inject), scene.session) {
                return self.announce_tools(session);
            }
            Outgoing::message(&self.notice(notice, scene, n))
        } else if let Some(message) = &inject.message {
            let numbered = message.to_string().replace("{n}", &n.to_string());
            let mut message: Value = serde_json::from_str(&numbered).unwrap_or_default();
            if let Value::Object(members) = &mut message {
                members.entry("jsonrpc").or_insert("2.0".into());
            }
            Outgoing::message(&message)
        } else if let Some(line) = &inject.line {
            if inject.stderr {
                return self.write_raw(place.conn, fill_in(line) + "\n", true);
            }
            Outgoing::junk(fill_in(line))
        } else if let Some(raw) = &inject.raw {
            return self.write_raw(place.conn, fill_in(raw), inject.stderr);
        } else {
            let starts_event =
                self.transport != Transport::Stdio && !self.conns[&place.conn].mid_line;
            let start = if starts_event { "data: " } else { "" };
            return self.write_raw(
                place.conn,
                format!("{start}{}", "x".repeat(inject.fill.unwrap_or(0))),
                inject.stderr,
            );
        };
        self.transmit(Some(place.conn), scene.session, place.stream, outgoing);
    }

    fn notice(&mut self, notice: Notice, scene: &Scene, n: u64) -> Value {
        match notice {
            Notice::ToolsChanged => tools_changed(),
            Notice::Ping => self.new_ping(),
            Notice::Log => rpc::notification(
                "notifications/message",
                json!({"level": "error", "data": format!("log line {n}")}),
            ),
            Notice::Progress => {
                let token = self
                    .open_request(scene)
                    .map(|request| rpc::meta(&request.message, "progressToken"));
                rpc::notification(
                    "notifications/progress",
                    json!({"progressToken": token, "progress": n}),
                )
            }
        }
    }

    fn write_raw(&mut self, id: u64, text: String, stderr: bool) {
        let Some(conn) = self.conns.get_mut(&id).filter(|_| !text.is_empty()) else { return };
        if stderr {
            return conn.push(Out::Bytes(Pipe::Stderr, text.into()));
        }
        let continues = std::mem::replace(&mut conn.mid_line, !text.ends_with('\n'));
        let sent = Sent {
            conn: id,
            session: conn.session,
            stream: conn.response.as_ref().map(|response| response.exchange),
            message: Some(Box::new(rpc::junk_summary(text.as_bytes()))),
            damaged: true,
            ..Sent::default()
        };
        conn.write(text.into());
        if !continues {
            conn.push(Out::Emit(Box::new(Event::Sent(sent))));
        }
    }

    fn end_line(&mut self, id: u64, stderr: bool) {
        let Some(conn) = self.conns.get(&id).filter(|conn| stderr || conn.mid_line) else { return };
        let end = if conn.group.is_some() { "\n" } else { "\n\n" };
        self.write_raw(id, end.into(), stderr);
    }
}
