//! Sessions, and what the server sends them unasked.

use std::{collections::VecDeque, time::Duration};

use serde_json::{Value, json};

use super::{
    Engine, FOR_EVER, Step, UNTIL_CALM, next,
    resume::{Logged, StreamId},
    rules::SessionConduct,
    send::Outgoing,
};
use crate::{Event, Revision, Transport, event::Side, fault::Cut, wire::rpc};

#[derive(Default)]
pub(super) struct Session {
    /// The revision that the handshake settled on.
    pub agreed: Option<Revision>,
    /// On stdio and HTTP+SSE, the connection that carries everything the server sends.
    pub channel: Option<u64>,
    /// Where notifications go, oldest first.
    pub listeners: Vec<Listener>,
    /// A change of tools that nobody was listening for.
    pub missed_change: bool,
    /// Recent events, for resumption.
    pub log: VecDeque<Logged>,
    /// Streams cannot be resumed from this event or an earlier one.
    pub forgotten_through: u64,
    /// A cursor that a fault made up, and the true one that it stands for.
    pub cursor_alias: Option<(String, Value)>,
    pub held_until: Duration,
    pub last_request: Duration,
    /// The server's latest ping, until the client answers it or cannot be expected to.
    pub open_ping: Option<Value>,
    pub conduct: SessionConduct,
}

#[derive(Clone)]
pub(super) struct Listener {
    pub conn: u64,
    /// The stream whose events can be replayed.
    pub stream: Option<StreamId>,
    /// The id of the `subscriptions/listen` request.
    pub subscription: Option<Value>,
}

impl Engine {
    pub(super) fn start_session(&mut self, channel: Option<u64>) -> u64 {
        let id = next(&mut self.counters.session);
        let mut session = Session {
            channel,
            last_request: self.now,
            forgotten_through: self.counters.event,
            ..Session::default()
        };
        if !self.revision.is_stateless() {
            session.listeners.extend(channel.map(|conn| Listener {
                conn,
                stream: None,
                subscription: None,
            }));
            if let Some(period) = self.settings.ping_every {
                self.schedule(period, Step::Ping(id));
            }
        }
        if let Some(idle) = self.settings.session_idle.filter(|_| self.has_session_ids()) {
            self.schedule(idle, Step::Expire(id));
        }
        self.sessions.insert(id, session);
        self.emit(Event::SessionStarted { session: id });
        id
    }

    /// Whether sessions are named by the `Mcp-Session-Id` header.
    pub(super) fn has_session_ids(&self) -> bool {
        self.transport == Transport::Http && self.settings.sessions && !self.revision.is_stateless()
    }

    pub(super) fn session_of(&mut self, exchange: u64) -> Option<&mut Session> {
        self.sessions.get_mut(&self.exchanges.get(&exchange)?.scene.session?)
    }

    /// Forgets a session. Its requests and streams go on.
    pub(super) fn forget_session(&mut self, id: u64, by: Side) {
        self.shared_session.take_if(|shared| *shared == id);
        if self.sessions.remove(&id).is_some() {
            self.emit(Event::SessionEnded { session: id, by });
        }
    }

    pub(super) fn forget_sessions(&mut self) {
        while let Some((&id, _)) = self.sessions.first_key_value() {
            self.forget_session(id, Side::Server);
        }
    }

    /// Forgets a session and abandons its requests.
    pub(super) fn drop_session(&mut self, id: u64, by: Side) {
        self.exchanges.retain(|_, exchange| exchange.scene.session != Some(id));
        self.forget_session(id, by);
    }

    /// Drops a session, and cuts its connections.
    pub(super) fn drop_client(&mut self, session: u64, cut: &Cut) {
        self.drop_session(session, Side::Server);
        for conn in self.conn_ids(|conn| conn.session == Some(session)) {
            self.cut_conn(conn, cut);
        }
    }

    pub(super) fn hold_session(&mut self, id: u64, until: Duration) {
        // A shared session has no successor that a client could ask for, so new sockets get one.
        let retires =
            until >= UNTIL_CALM && self.shared_session.take_if(|shared| *shared == id).is_some();
        let Some(session) = self.sessions.get_mut(&id) else { return };
        session.held_until = session.held_until.max(until);
        let busy = |conn: &super::Conn| retires || conn.response.is_some() || conn.group.is_some();
        for conn in self.conn_ids(|conn| conn.session == Some(id) && busy(conn)) {
            self.hold(conn, until, true);
        }
        if retires {
            self.forget_session(id, Side::Server);
        }
    }

    pub(super) fn end_session_holds(&mut self) {
        let mut lost = Vec::new();
        for (id, session) in &mut self.sessions {
            if session.held_until != FOR_EVER
                && std::mem::take(&mut session.held_until) == UNTIL_CALM
            {
                lost.push(*id);
            }
        }
        lost.into_iter().for_each(|id| self.drop_client(id, &Cut::default()));
    }

    pub(super) fn expire(&mut self, id: u64) {
        let (Some(session), Some(idle)) = (self.sessions.get(&id), self.settings.session_idle)
        else {
            return;
        };
        let expiry = session.last_request + idle.duration();
        if expiry <= self.now {
            self.forget_session(id, Side::Server);
        } else {
            self.schedule_at(expiry, Step::Expire(id));
        }
    }

    pub(super) fn ping(&mut self, id: u64) {
        let (Some(session), Some(period)) = (self.sessions.get(&id), self.settings.ping_every)
        else {
            return;
        };
        if session.open_ping.is_some() {
            return self.drop_client(id, &Cut::default());
        }
        if let Some(listener) =
            session.listeners.last().filter(|_| session.agreed.is_some()).cloned()
        {
            let ping = self.new_ping();
            self.sessions
                .entry(id)
                .and_modify(|session| session.open_ping = Some(ping["id"].clone()));
            self.tell(id, &listener, ping);
        }
        self.schedule(period, Step::Ping(id));
    }

    pub(super) fn new_ping(&mut self) -> Value {
        json!({"jsonrpc": "2.0", "id": format!("ping-{}", next(&mut self.counters.ping)), "method": "ping"})
    }

    /// Tells a session that the tools changed: every subscription, or else its newest stream.
    pub(super) fn announce_tools(&mut self, id: u64) {
        let stateless = self.revision.is_stateless();
        // A server without session ids cannot know whether a client has had its handshake.
        let is_open = stateless || self.shared_session == Some(id);
        let Some(session) =
            self.sessions.get_mut(&id).filter(|session| is_open || session.agreed.is_some())
        else {
            return;
        };
        session.missed_change = !stateless && session.listeners.is_empty();
        let skipped = if stateless { 0 } else { session.listeners.len().saturating_sub(1) };
        let listeners = session.listeners[skipped..].to_vec();
        for listener in listeners {
            self.tell(id, &listener, tools_changed());
        }
    }

    pub(super) fn tell(&mut self, session: u64, listener: &Listener, mut message: Value) {
        if let Some(subscription) = &listener.subscription {
            message["params"]["_meta"][rpc::META_SUBSCRIPTION] = subscription.clone();
        }
        self.transmit(
            Some(listener.conn),
            Some(session),
            listener.stream,
            Outgoing::message(&message),
        );
    }
}

pub(super) fn tools_changed() -> Value {
    rpc::notification("notifications/tools/list_changed", json!({}))
}
