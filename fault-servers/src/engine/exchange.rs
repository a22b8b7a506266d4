//! Moves a request through its stages.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::oneshot;

use super::{
    Engine, Step,
    admit::{VERSION_HEADER, is_for_mcp},
    ask::Questions,
    hold::Input,
    ids::{ConnId, ExchangeId, SessionId},
    resume::StreamId,
    script::FaultContext,
    stream::Streaming,
};
use crate::{
    digest::digest_json,
    event::{Event, Http, Received},
    fault::{Action, Corrupt, Fault, Override, Phase, Reshape, Stall, Stalled},
    span::Span,
    wire::{
        http::{Reply, Request},
        rpc,
    },
};

pub(super) struct Exchange {
    pub context: FaultContext,
    pub http: Option<Arc<Request>>,
    /// The client's message. `Null` if there is none, or it is not JSON.
    pub message: Arc<Value>,
    /// The connection on which the reply would go out.
    pub reply_conn: Option<ConnId>,
    /// Set once the reply's stream is one that can be resumed.
    pub stream: Option<StreamId>,
    /// The session id that its response hands out.
    pub issues_session: Option<SessionId>,
    pub answer: Option<Answer>,
    /// Dropping it abandons the request at the upstream server.
    pub forwarded: Option<oneshot::Sender<()>>,
    pub tampering: Tampering,
    pub questions: Questions,
    pub stage: Stage,
}

/// What an exchange does next.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Stage {
    Before,
    Admit,
    Run,
    After,
    Send,
    /// It is stalled indefinitely, and will never be answered.
    Abandoned,
}

/// What the server has decided to send.
pub(super) enum Answer {
    Reply(Reply),
    /// A stream for notifications.
    Listen,
    /// The rest of an earlier stream, from after this event.
    Resume(StreamId, u64),
}

/// What faults have asked to be done to an exchange.
#[derive(Default)]
pub(super) struct Tampering {
    pub stall: Option<Stall>,
    pub overrides: Vec<Override>,
    /// The fault behind each of `overrides`.
    pub overridden_by: Vec<usize>,
    pub corrupt: Option<Corrupt>,
    pub shape: Reshape,
    /// The faults that work on the reply's body, and have not yet changed it.
    pub idle: Vec<usize>,
}

impl Exchange {
    pub fn method(&self) -> &str {
        self.context.method.as_deref().unwrap_or_default()
    }

    pub fn verb(&self) -> &str {
        self.context.verb.as_deref().unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.http.as_ref()?.headers.get(name)
    }
}

/// Whether the fault needs a stream for the reply, which opens only once the request is admitted.
fn needs_admission(fault: &Fault) -> bool {
    matches!(
        fault.action,
        Action::Inject(_) | Action::Ask(_) | Action::Stall(Stall { what: Stalled::Reply, .. })
    )
}

fn fires_before(fault: &Fault) -> bool {
    fault.when.phase == Phase::Before && fault.when.bytes.is_none()
}

impl Engine {
    /// Begins an exchange for a line of stdin or an HTTP request.
    pub(super) fn arrive(&mut self, conn: ConnId, http: Option<Request>, payload: &[u8]) {
        let (id, http) = (self.counters.next_exchange(), http.map(Arc::new));
        let oauth = http.as_ref().and_then(|request| self.auth.endpoint(&request.path));
        let payload = if oauth.is_some() { &[] } else { payload };
        let parsed = serde_json::from_slice::<Value>(payload).ok();
        // A client may post a form with its credentials to any path that it takes for a token
        // endpoint.
        let may_be_form =
            parsed.is_none() && http.as_ref().is_some_and(|request| !is_for_mcp(request));
        let payload = if may_be_form { &[] } else { payload };
        let mut summary = parsed.as_ref().map_or_else(|| rpc::junk_summary(payload), rpc::summary);
        summary.result = (parsed.as_ref().filter(|message| rpc::has_nonempty_result(message)))
            .map(|message| digest_json(&message["result"]));
        if let Some(forwarding) = &mut self.forwarding {
            forwarding.redact(&mut summary);
        }
        let mut context = FaultContext {
            conn: Some(conn),
            exchange: Some(id),
            oauth,
            paged: summary.cursor.is_some(),
            method: summary.method.as_deref().map(Arc::from),
            tool: summary.tool.as_deref().map(Arc::from),
            token: summary.token.as_deref().map(Arc::from),
            http: http.clone(),
            ..FaultContext::default()
        };
        match &http {
            Some(request) => self.bind_request(request, &mut context),
            None => context.session = self.conns.get(&conn).and_then(|conn| conn.session),
        }
        let received = Received {
            conn: conn.into(),
            exchange: id.into(),
            session: context.session.map(u64::from),
            http: http.as_ref().map(|request| Box::new(self.summarize_http(request, &context))),
            message: (!payload.is_empty()).then(|| Box::new(summary)),
        };
        self.emit(Event::Received(received));
        let exchange = Exchange {
            context,
            http,
            message: parsed.unwrap_or_default().into(),
            reply_conn: Some(conn),
            stream: None,
            issues_session: None,
            answer: None,
            forwarded: None,
            tampering: Tampering::default(),
            questions: Questions::default(),
            stage: Stage::Before,
        };
        self.check_rules_on_arrival(&exchange);
        self.update_session_on_arrival(conn, &exchange);
        self.exchanges.insert(id, exchange);
        self.advance(id);
    }

    fn summarize_http(&self, request: &Request, context: &FaultContext) -> Http {
        let header = |name| request.headers.get(name).map(rpc::clip);
        Http {
            verb: rpc::clip(&request.verb),
            path: rpc::clip(&request.path),
            oauth: context.oauth,
            version: header(VERSION_HEADER),
            last_event_id: header("last-event-id"),
            auth: if context.oauth.is_none() {
                self.auth.token_state(request, context.tool.as_deref(), self.now)
            } else {
                None
            },
            cookie: context.route.and_then(|route| route.by_cookie),
        }
    }

    fn update_session_on_arrival(&mut self, conn: ConnId, exchange: &Exchange) {
        let Some(session) = exchange.context.session.and_then(|id| self.sessions.get_mut(&id))
        else {
            return;
        };
        session.last_request = self.now;
        let mut replies =
            rpc::parts(&exchange.message).iter().filter(|part| rpc::method(part).is_none());
        session.open_ping.take_if(|ping| replies.any(|reply| reply["id"] == *ping));
        let held_until = session.held_until;
        if held_until > self.now {
            self.hold(conn, held_until, Input::Read);
        }
    }

    /// Takes the exchange through its stages until it ends or has to wait.
    pub(super) fn advance(&mut self, id: ExchangeId) {
        while let Some(exchange) = self.exchanges.get_mut(&id) {
            let (stage, context) = (exchange.stage, exchange.context.clone());
            if let Some(stall) = exchange.tampering.stall.take() {
                return self.stall_exchange(id, &stall);
            }
            if stage < Stage::Run && exchange.tampering.overrides.iter().any(Override::replaces) {
                return self.send_answer(id);
            }
            if stage <= Stage::Run && self.park_if_held(id, context.conn) {
                return;
            }
            match stage {
                Stage::Before => {
                    self.set_stage(id, Stage::Admit);
                    self.fire_matching(&context, |fault| {
                        fires_before(fault) && !needs_admission(fault)
                    });
                }
                Stage::Admit => self.pass_admission(id),
                Stage::Run if self.wait_for_answers(id) => return,
                Stage::Run => {
                    self.set_stage(id, Stage::After);
                    if self.forward(id) {
                        // The stateless revision answers an unknown method with 404, so the status
                        // is not known until the upstream server has answered.
                        if !self.revision.is_stateless() || context.tool.is_some() {
                            self.start_stream(id, Streaming::AsConfigured);
                        }
                        return;
                    }
                    let duration = self.run(id);
                    if duration > Span::ZERO {
                        self.start_stream(id, Streaming::AsConfigured);
                        return self.schedule(duration, Step::Advance(id));
                    }
                }
                Stage::After => {
                    self.set_stage(id, Stage::Send);
                    self.fire_matching(&context, |fault| fault.when.phase == Phase::After);
                }
                Stage::Send => return self.send_answer(id),
                Stage::Abandoned => return,
            }
        }
    }

    fn set_stage(&mut self, id: ExchangeId, stage: Stage) {
        self.exchanges.entry(id).and_modify(|exchange| exchange.stage = stage);
    }

    fn pass_admission(&mut self, id: ExchangeId) {
        let admitted = self.admit(id);
        let Some(exchange) = self.exchanges.get_mut(&id) else { return };
        match admitted {
            Ok(()) => {
                exchange.stage = Stage::Run;
                let context = exchange.context.clone();
                self.check_id_reuse(id);
                self.fire_matching(&context, |fault| fires_before(fault) && needs_admission(fault));
            }
            Err(refusal) => {
                exchange.answer = Some(Answer::Reply(refusal));
                self.send_answer(id);
            }
        }
    }

    fn stall_exchange(&mut self, id: ExchangeId, stall: &Stall) {
        if stall.what == Stalled::Reply {
            self.start_stream(id, Streaming::AsConfigured);
        }
        match stall.lasting {
            Some(lasting) => self.schedule(lasting, Step::Unstall(id)),
            None => self.set_stage(id, Stage::Abandoned),
        }
    }
}
