//! Sends the extra messages and bytes that faults ask for.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    Engine, Step,
    conn::{OutboxItem, Pipe},
    exchange::Exchange,
    ids::{ConnId, ExchangeId},
    listen::tools_changed,
    resume::StreamId,
    script::FaultContext,
    send::Outgoing,
    stream::Streaming,
};
use crate::{
    event::{Event, Sent},
    fault::{Action, Inject, Notice},
    protocol::Transport,
    wire::rpc,
};

/// A round is skipped while this much is waiting for a client that reads slowly.
const BACKLOG_BYTES: usize = 1 << 20;

/// One firing of an `inject`, which may go on for many rounds.
pub(super) struct Injection {
    fault: usize,
    context: FaultContext,
    until: Duration,
    /// The connection and the response that the first round went to. Later rounds go nowhere else.
    destination: Option<Destination>,
}

#[derive(Clone, Copy, PartialEq)]
struct Destination {
    conn: ConnId,
    response: Option<ExchangeId>,
    stream: Option<StreamId>,
}

impl Injection {
    pub fn new(fault: usize, context: &FaultContext) -> Self {
        Self { fault, context: context.clone(), until: Duration::MAX, destination: None }
    }
}

impl Engine {
    fn open_request(&self, context: &FaultContext) -> Option<&Exchange> {
        let has_stream = |exchange: &&Exchange| {
            exchange.reply_conn.is_some()
                && (rpc::is_request(&exchange.message) || exchange.verb() == "GET")
        };
        self.exchanges.get(&context.exchange?).filter(has_stream)
    }

    pub(super) fn can_inject(&self, inject: &Inject, context: &FaultContext) -> bool {
        let request = self.open_request(context);
        let has_meta =
            |key| request.is_some_and(|request| !rpc::meta(&request.message, key).is_null());
        let session = context.session.and_then(|id| self.sessions.get(&id));
        let stateless = self.revision.is_stateless();
        match inject.notify {
            Some(Notice::Progress) => has_meta("progressToken"),
            Some(Notice::Log) if stateless => has_meta(rpc::META_LOG_LEVEL),
            Some(Notice::ToolsChanged) if stateless => {
                session.is_some_and(|session| !session.listeners.is_empty())
            }
            _ => {
                request.is_some()
                    || session.is_some_and(|session| {
                        session.channel.is_some() || !session.listeners.is_empty()
                    })
            }
        }
    }

    pub(super) fn start_injection(&mut self, mut injection: Injection) {
        let fault = self.script.fault(injection.fault).clone();
        let Action::Inject(inject) = &fault.action else { return };
        if !self.goes_to_subscribers(inject)
            && let Some(id) = injection.context.exchange
        {
            self.start_stream(id, Streaming::Always);
        }
        injection.until = self.deadline(inject.lasting);
        injection.destination = self.destination(inject, &injection.context);
        self.inject(injection);
    }

    fn goes_to_subscribers(&self, inject: &Inject) -> bool {
        self.revision.is_stateless() && inject.notify == Some(Notice::ToolsChanged)
    }

    /// Where the request's reply goes, or else where the session's notifications go.
    fn destination(&self, inject: &Inject, context: &FaultContext) -> Option<Destination> {
        let request =
            if self.goes_to_subscribers(inject) { None } else { self.open_request(context) };
        let (conn, stream) = request
            .and_then(|request| Some((request.reply_conn?, request.stream)))
            .or_else(|| {
                let session = self.sessions.get(&context.session?)?;
                let listener =
                    session.listeners.last().map(|listener| (listener.conn, listener.stream));
                listener.or(session.channel.map(|conn| (conn, None)))
            })?;
        Some(Destination {
            conn,
            stream,
            response: self.conns.get(&conn)?.response.as_ref().map(|response| response.exchange),
        })
    }

    /// Sends one round, and schedules the next.
    pub(super) fn inject(&mut self, injection: Injection) {
        let fault = self.script.fault(injection.fault).clone();
        let (Action::Inject(inject), Some(destination)) = (&fault.action, injection.destination)
        else {
            return;
        };
        let Some(conn) = self.conns.get(&destination.conn) else { return };
        let same_response =
            conn.response.as_ref().map(|response| response.exchange) == destination.response;
        if !same_response || (conn.framing().is_none() && !inject.stderr) || conn.closing {
            return;
        }
        let is_over = self.script.is_calm()
            || self.now >= injection.until
            || !self.can_inject(inject, &injection.context);
        if !is_over && conn.queued_bytes() < BACKLOG_BYTES {
            for _ in 0..inject.count.unwrap_or(1) {
                self.inject_one(inject, &injection, destination);
            }
        }
        if !is_over && let Some(period) = inject.every {
            self.schedule(period, Step::Repeat(Box::new(injection)));
        } else if inject.fill.is_some() {
            self.end_line(destination.conn, pipe_of(inject));
        }
    }

    fn inject_one(&mut self, inject: &Inject, injection: &Injection, destination: Destination) {
        let context = &injection.context;
        let n = self.script.count_use(injection.fault);
        let id = self
            .open_request(context)
            .map_or(&Value::Null, |request| &request.message["id"])
            .to_string();
        let expand = |text: &str| text.replace("{n}", &n.to_string()).replace("{id}", &id);
        let outgoing = if let Some(notice) = inject.notify {
            if self.goes_to_subscribers(inject)
                && let Some(session) = context.session
            {
                return self.announce_tools(session);
            }
            Outgoing::message(&self.notice(notice, context, n))
        } else if let Some(message) = &inject.message {
            let numbered = message.to_string().replace("{n}", &n.to_string());
            let mut message: Value = serde_json::from_str(&numbered).unwrap_or_default();
            if let Value::Object(members) = &mut message {
                members.entry("jsonrpc").or_insert("2.0".into());
            }
            Outgoing::message(&message)
        } else if let Some(line) = &inject.line {
            if inject.stderr {
                return self.write_raw(destination.conn, expand(line) + "\n", Pipe::Stderr);
            }
            Outgoing::junk(expand(line))
        } else if let Some(raw) = &inject.raw {
            return self.write_raw(destination.conn, expand(raw), pipe_of(inject));
        } else {
            let starts_event =
                self.transport != Transport::Stdio && !self.conns[&destination.conn].mid_line;
            let start = if starts_event { "data: " } else { "" };
            return self.write_raw(
                destination.conn,
                format!("{start}{}", "x".repeat(inject.fill.unwrap_or(0))),
                pipe_of(inject),
            );
        };
        self.transmit(Some(destination.conn), context.session, destination.stream, outgoing);
    }

    fn notice(&mut self, notice: Notice, context: &FaultContext, n: u64) -> Value {
        match notice {
            Notice::ToolsChanged => tools_changed(),
            Notice::Ping => self.new_ping(),
            Notice::Log => rpc::notification(
                "notifications/message",
                json!({"level": "error", "data": format!("log line {n}")}),
            ),
            Notice::Progress => {
                let token = self
                    .open_request(context)
                    .map(|request| rpc::meta(&request.message, "progressToken"));
                rpc::notification(
                    "notifications/progress",
                    json!({"progressToken": token, "progress": n}),
                )
            }
        }
    }

    fn write_raw(&mut self, id: ConnId, text: String, pipe: Pipe) {
        if text.is_empty() {
            return;
        }
        let Some(conn) = self.conns.get_mut(&id) else { return };
        if pipe == Pipe::Stderr {
            return conn.push(OutboxItem::Bytes(Pipe::Stderr, text.into()));
        }
        let continues = std::mem::replace(&mut conn.mid_line, !text.ends_with('\n'));
        let sent = Sent {
            conn: id.into(),
            session: conn.session.map(u64::from),
            stream: conn.response.as_ref().map(|response| response.exchange.into()),
            message: Some(Box::new(rpc::junk_summary(text.as_bytes()))),
            damaged: true,
            ..Sent::default()
        };
        conn.write(text.into());
        if !continues {
            conn.push(OutboxItem::Emit(Box::new(Event::Sent(sent))));
        }
    }

    fn end_line(&mut self, id: ConnId, pipe: Pipe) {
        let Some(conn) = self.conns.get(&id) else { return };
        if pipe == Pipe::Main && !conn.mid_line {
            return;
        }
        let end = if conn.group.is_some() { "\n" } else { "\n\n" };
        self.write_raw(id, end.into(), pipe);
    }
}

fn pipe_of(inject: &Inject) -> Pipe {
    if inject.stderr { Pipe::Stderr } else { Pipe::Main }
}
