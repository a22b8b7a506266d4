//! Moves a request through its stages.

use serde_json::Value;
use tokio::sync::oneshot;

use super::{
    Engine, Step,
    admit::{VERSION_HEADER, is_for_mcp},
    next,
    resume::StreamId,
    script::Scene,
};
use crate::{
    Event, Fault, Span,
    event::{Http, Received},
    fault::{Action, Corrupt, Override, Phase, Reshape, Stall, Stalled},
    wire::{
        http::{Reply, Request},
        rpc,
    },
};

pub(super) struct Exchange {
    pub scene: Scene,
    pub http: Option<Request>,
    /// The client's message. `Null` if there is none, or it is not JSON.
    pub message: Value,
    /// The connection on which the reply would go out.
    pub outlet: Option<u64>,
    /// Set once the reply's stream is one that can be resumed.
    pub stream: Option<StreamId>,
    /// The session id that its response hands out.
    pub issues_session: Option<u64>,
    pub answer: Option<Answer>,
    /// Dropping it abandons the request at the upstream server.
    pub forwarded: Option<oneshot::Sender<()>>,
    pub tampering: Tampering,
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
    /// Nothing: it is stalled for good.
    Lost,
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
    pub corrupt: Option<Corrupt>,
    pub shape: Reshape,
}

impl Exchange {
    pub fn method(&self) -> &str {
        self.scene.method.as_deref().unwrap_or_default()
    }

    pub fn verb(&self) -> &str {
        self.scene.verb.as_deref().unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.http.as_ref()?.headers.get(name)
    }
}

/// Whether the fault needs a stream for the reply, which opens only once the request is admitted.
fn needs_admission(fault: &Fault) -> bool {
    matches!(fault.action, Action::Inject(_) | Action::Stall(Stall { what: Stalled::Reply, .. }))
}

fn fires_before(fault: &Fault) -> bool {
    fault.when.phase == Phase::Before && fault.when.bytes.is_none()
}

impl Engine {
    /// Begins an exchange for a line of stdin or an HTTP request.
    pub(super) fn arrive(&mut self, conn: u64, http: Option<Request>, payload: &[u8]) {
        let id = next(&mut self.counters.exchange);
        let oauth = http.as_ref().and_then(|request| self.authority.endpoint(&request.path));
        let payload = if oauth.is_some() { &[] } else { payload };
        let parsed = serde_json::from_slice::<Value>(payload).ok();
        // A client may post a form with its credentials to any path that it takes for a token
        // endpoint.
        let may_be_form =
            parsed.is_none() && http.as_ref().is_some_and(|request| !is_for_mcp(request));
        let payload = if may_be_form { &[] } else { payload };
        let mut summary = parsed.as_ref().map_or_else(|| rpc::junk_summary(payload), rpc::summary);
        if let Some(forwarding) = &mut self.forwarding {
            forwarding.conceal(&mut summary);
        }
        let mut scene = Scene {
            conn: Some(conn),
            exchange: Some(id),
            oauth,
            paged: summary.cursor.is_some(),
            method: summary.method.clone(),
            tool: summary.tool.clone(),
            token: summary.token.clone(),
            ..Scene::default()
        };
        match &http {
            Some(request) => self.place_request(request, &mut scene),
            None => scene.session = self.conns.get(&conn).and_then(|conn| conn.session),
        }
        let received = Received {
            conn,
            exchange: id,
            session: scene.session,
            http: http.as_ref().map(|request| Box::new(self.describe(request, &scene))),
            message: (!payload.is_empty()).then(|| Box::new(summary)),
        };
        self.emit(Event::Received(received));
        let exchange = Exchange {
            scene,
            http,
            message: parsed.unwrap_or_default(),
            outlet: Some(conn),
            stream: None,
            issues_session: None,
            answer: None,
            forwarded: None,
            tampering: Tampering::default(),
            stage: Stage::Before,
        };
        self.judge_arrival(&exchange);
        self.note_arrival(conn, &exchange);
        self.exchanges.insert(id, exchange);
        self.advance(id);
    }

    fn describe(&self, request: &Request, scene: &Scene) -> Http {
        let header = |name| request.headers.get(name).map(rpc::clip);
        Http {
            verb: rpc::clip(&request.verb),
            path: rpc::clip(&request.path),
            oauth: scene.oauth,
            version: header(VERSION_HEADER),
            last_event_id: header("last-event-id"),
            auth: self.authority.judge(request, self.now).filter(|_| scene.oauth.is_none()),
        }
    }

    fn note_arrival(&mut self, conn: u64, exchange: &Exchange) {
        let Some(session) = exchange.scene.session.and_then(|id| self.sessions.get_mut(&id)) else {
            return;
        };
        session.last_request = self.now;
        let mut replies =
            rpc::parts(&exchange.message).iter().filter(|part| rpc::method(part).is_none());
        session.open_ping.take_if(|ping| replies.any(|reply| reply["id"] == *ping));
        let held_until = session.held_until;
        if held_until > self.now {
            self.hold(conn, held_until, true);
        }
    }

    /// Takes the exchange through its stages until it ends or has to wait.
    pub(super) fn advance(&mut self, id: u64) {
        while let Some(exchange) = self.exchanges.get_mut(&id) {
            let (stage, scene) = (exchange.stage, exchange.scene.clone());
            if let Some(stall) = exchange.tampering.stall.take() {
                return self.stall_exchange(id, &stall);
            }
            if stage < Stage::Run && exchange.tampering.overrides.iter().any(Override::replaces) {
                return self.send_answer(id);
            }
            if stage <= Stage::Run && self.park_if_held(id, scene.conn) {
                return;
            }
            match stage {
                Stage::Before => {
                    self.enter(id, Stage::Admit);
                    self.trigger(&scene, |fault| fires_before(fault) && !needs_admission(fault));
                }
                Stage::Admit => self.pass_admission(id),
                Stage::Run => {
                    self.enter(id, Stage::After);
                    if self.forward(id) {
                        // The stateless revision answers an unknown method with 404, so the head
                        // has to wait.
                        if !self.revision.is_stateless() || scene.tool.is_some() {
                            self.commit(id, false);
                        }
                        return;
                    }
                    let takes = self.run(id);
                    if takes > Span::ZERO {
                        self.commit(id, false);
                        return self.schedule(takes, Step::Advance(id));
                    }
                }
                Stage::After => {
                    self.enter(id, Stage::Send);
                    self.trigger(&scene, |fault| fault.when.phase == Phase::After);
                }
                Stage::Send => return self.send_answer(id),
                Stage::Lost => return,
            }
        }
    }

    fn enter(&mut self, id: u64, stage: Stage) {
        self.exchanges.entry(id).and_modify(|exchange| exchange.stage = stage);
    }

    fn pass_admission(&mut self, id: u64) {
        let verdict = self.admit(id);
        let Some(exchange) = self.exchanges.get_mut(&id) else { return };
        match verdict {
            Ok(()) => {
                exchange.stage = Stage::Run;
                let scene = exchange.scene.clone();
                self.judge_admitted(id);
                self.trigger(&scene, |fault| fires_before(fault) && needs_admission(fault));
            }
            Err(refusal) => {
                exchange.answer = Some(Answer::Reply(refusal));
                self.send_answer(id);
            }
        }
    }

    fn park_if_held(&mut self, id: u64, conn: Option<u64>) -> bool {
        let held = conn.and_then(|conn| self.conns.get_mut(&conn)).filter(|conn| conn.is_held());
        held.map(|conn| conn.parked.push(id)).is_some()
    }

    fn stall_exchange(&mut self, id: u64, stall: &Stall) {
        if stall.what == Stalled::Reply {
            self.commit(id, false);
        }
        match stall.lasting {
            Some(lasting) => self.schedule(lasting, Step::Unstall(id)),
            None => self.enter(id, Stage::Lost),
        }
    }
}
