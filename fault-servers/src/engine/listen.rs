//! Notification streams: registering them, keeping them alive and sending on them.

use serde_json::{Value, json};

use super::{
    Engine, Step,
    admit::session_name,
    ids::{ConnId, ExchangeId, SessionId},
    resources,
    resume::StreamId,
    send::Outgoing,
    stream::Streaming,
};
use crate::{
    protocol::{MESSAGES_PATH, Transport},
    wire::rpc,
};

/// A stream on which a session receives notifications.
#[derive(Clone)]
pub(super) struct Listener {
    pub conn: ConnId,
    /// The stream whose events can be replayed.
    pub stream: Option<StreamId>,
    /// The id of the `subscriptions/listen` request.
    pub subscription: Option<Value>,
}

impl Engine {
    /// Makes the exchange's stream the place for the session's notifications.
    pub(super) fn listen(&mut self, id: ExchangeId) {
        self.start_stream(id, Streaming::Always);
        let Some(exchange) = self.exchanges.get(&id) else { return };
        let (Some(conn), Some(session)) = (exchange.reply_conn, exchange.context.session) else {
            return;
        };
        let mut listener = Listener { conn, stream: exchange.stream, subscription: None };
        if self.transport == Transport::Sse {
            let endpoint = format!(
                "event: endpoint\ndata: {MESSAGES_PATH}?session={}\n\n",
                session_name(session)
            );
            self.conns.entry(conn).and_modify(|conn| conn.write(endpoint.into()));
        } else if self.revision.is_stateless() {
            let wanted = &exchange.message["params"]["notifications"];
            let granted = wanted["toolsListChanged"] == true
                && self.settings.tools
                && self.settings.list_changed;
            let mut filter = if granted { json!({"toolsListChanged": true}) } else { json!({}) };
            let uris = resources::existing(&wanted["resourceSubscriptions"]);
            if self.settings.resources && !uris.is_empty() {
                filter["resourceSubscriptions"] = json!(uris);
            }
            listener.subscription = Some(exchange.message["id"].clone());
            let ack = rpc::notification(
                "notifications/subscriptions/acknowledged",
                json!({"notifications": filter}),
            );
            self.notify_listener(session, &listener, ack);
            if granted {
                self.add_listener(session, listener);
            }
        } else {
            self.add_listener(session, listener);
        }
        self.schedule_heartbeat(conn, id);
    }

    pub(super) fn add_listener(&mut self, id: SessionId, listener: Listener) {
        let open = self.conns.get(&listener.conn).is_some_and(|conn| conn.framing().is_some());
        if !open {
            return;
        }
        let Some(session) = self.sessions.get_mut(&id) else { return };
        session.listeners.push(listener);
        if session.missed_change {
            self.announce_tools(id);
        }
    }

    pub(super) fn schedule_heartbeat(&mut self, conn: ConnId, exchange: ExchangeId) {
        if self.transport != Transport::Stdio
            && let Some(period) = self.settings.heartbeat
        {
            self.schedule(period, Step::Heartbeat { conn, exchange });
        }
    }

    pub(super) fn heartbeat(&mut self, id: ConnId, exchange: ExchangeId) {
        let Some(conn) = self.conns.get_mut(&id) else { return };
        if conn
            .response
            .as_ref()
            .is_some_and(|response| response.exchange == exchange && !response.end_queued)
        {
            if !conn.mid_line && conn.queued_bytes() == 0 {
                conn.write(": alive\n\n".into());
            }
            self.schedule_heartbeat(id, exchange);
        }
    }

    /// Tells a session that the tools changed: every subscription, or else its newest stream.
    pub(super) fn announce_tools(&mut self, id: SessionId) {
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
            self.notify_listener(id, &listener, tools_changed());
        }
    }

    pub(super) fn notify_listener(
        &mut self,
        session: SessionId,
        listener: &Listener,
        mut message: Value,
    ) {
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
