//! Starts, pings, expires and ends sessions.

use std::{collections::VecDeque, time::Duration};

use serde_json::{Value, json};

use super::{
    Engine, Step,
    ids::{ConnId, ExchangeId, SessionId, increment},
    listen::Listener,
    resume::LoggedEvent,
    rules::SessionRuleState,
};
use crate::{
    event::{Event, Side},
    fault::Cut,
    protocol::{Revision, Transport},
};

#[derive(Default)]
pub(super) struct Session {
    /// The revision that the handshake settled on.
    pub agreed: Option<Revision>,
    /// On stdio and HTTP+SSE, the connection that carries everything the server sends.
    pub channel: Option<ConnId>,
    /// The node that has it, behind a load balancer.
    pub node: Option<u64>,
    /// Where notifications go, oldest first.
    pub listeners: Vec<Listener>,
    /// A change of tools that nobody was listening for.
    pub missed_change: bool,
    /// Recent events, for resumption.
    pub log: VecDeque<LoggedEvent>,
    /// Streams cannot be resumed from this event or an earlier one.
    pub forgotten_through: u64,
    /// A cursor that a fault made up, and the true one that it stands for.
    pub cursor_alias: Option<(String, Value)>,
    pub held_until: Duration,
    pub last_request: Duration,
    /// The server's latest ping, until the client answers it or cannot be expected to.
    pub open_ping: Option<Value>,
    pub rule_state: SessionRuleState,
}

impl Engine {
    pub(super) fn start_session(&mut self, channel: Option<ConnId>) -> SessionId {
        let id = self.counters.next_session();
        let mut session = Session {
            channel,
            last_request: self.now,
            forgotten_through: self.counters.event,
            ..Session::default()
        };
        if !self.revision.is_stateless() {
            if let Some(conn) = channel {
                session.listeners.push(Listener { conn, stream: None, subscription: None });
            }
            if let Some(period) = self.settings.ping_every {
                self.schedule(period, Step::Ping(id));
            }
        }
        if self.has_session_ids()
            && let Some(idle) = self.settings.session_idle
        {
            self.schedule(idle, Step::Expire(id));
        }
        self.sessions.insert(id, session);
        self.emit(Event::SessionStarted { session: id.into() });
        id
    }

    /// Whether sessions are named by the `Mcp-Session-Id` header.
    pub(super) fn has_session_ids(&self) -> bool {
        self.transport == Transport::Http && self.settings.sessions && !self.revision.is_stateless()
    }

    pub(super) fn session_of(&mut self, exchange: ExchangeId) -> Option<&mut Session> {
        self.sessions.get_mut(&self.exchanges.get(&exchange)?.context.session?)
    }

    /// Forgets a session. Its requests and streams go on.
    pub(super) fn forget_session(&mut self, id: SessionId, by: Side) {
        self.shared_session.take_if(|shared| *shared == id);
        if self.sessions.remove(&id).is_some() {
            self.emit(Event::SessionEnded { session: id.into(), by });
        }
    }

    pub(super) fn forget_sessions(&mut self) {
        while let Some((&id, _)) = self.sessions.first_key_value() {
            self.forget_session(id, Side::Server);
        }
    }

    /// Forgets a session and abandons its requests.
    pub(super) fn drop_session(&mut self, id: SessionId, by: Side) {
        self.exchanges.retain(|_, exchange| exchange.context.session != Some(id));
        self.forget_session(id, by);
    }

    /// Drops a session, and cuts its connections.
    pub(super) fn drop_client(&mut self, session: SessionId, cut: &Cut) {
        self.drop_session(session, Side::Server);
        for conn in self.conn_ids(&|conn| conn.session == Some(session)) {
            self.cut_conn(conn, cut);
        }
    }

    pub(super) fn expire(&mut self, id: SessionId) {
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

    pub(super) fn ping(&mut self, id: SessionId) {
        let (Some(session), Some(period)) = (self.sessions.get(&id), self.settings.ping_every)
        else {
            return;
        };
        if session.open_ping.is_some() {
            return self.drop_client(id, &Cut::default());
        }
        if session.agreed.is_some()
            && let Some(listener) = session.listeners.last().cloned()
        {
            let ping = self.new_ping();
            self.sessions
                .entry(id)
                .and_modify(|session| session.open_ping = Some(ping["id"].clone()));
            self.notify_listener(id, &listener, ping);
        }
        self.schedule(period, Step::Ping(id));
    }

    pub(super) fn new_ping(&mut self) -> Value {
        let id = format!("ping-{}", increment(&mut self.counters.ping));
        json!({"jsonrpc": "2.0", "id": id, "method": "ping"})
    }
}
