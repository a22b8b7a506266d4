//! Event ids, and resuming a stream from one.

use std::fmt;

use serde_json::json;

use super::{
    Engine,
    exchange::{Answer, Exchange},
    next,
    send::Outgoing,
    session::Listener,
};
use crate::wire::http::Reply;

/// Events that a session keeps for replay.
const LOG_LEN: usize = 256;

/// A stream that can be resumed, named for the exchange that opened it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum StreamId {
    Reply(u64),
    Notices(u64),
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reply(exchange) => write!(f, "r{exchange}"),
            Self::Notices(exchange) => write!(f, "n{exchange}"),
        }
    }
}

pub(super) fn event_id(stream: StreamId, number: u64) -> String {
    format!("{stream}-{number}")
}

fn parse_event_id(id: &str) -> Option<(StreamId, u64)> {
    let (stream, number) = id.split_once('-')?;
    let stream = match stream.split_at_checked(1)? {
        ("r", exchange) => StreamId::Reply(exchange.parse().ok()?),
        ("n", exchange) => StreamId::Notices(exchange.parse().ok()?),
        _ => return None,
    };
    Some((stream, number.parse().ok()?))
}

#[derive(Clone)]
pub(super) struct Logged {
    stream: StreamId,
    number: u64,
    outgoing: Outgoing,
}

impl Engine {
    pub(super) fn answer_get(&self, exchange: &Exchange) -> Answer {
        let resumable = self.settings.event_ids && self.has_session_ids();
        let Some(last) = exchange.header("last-event-id").filter(|_| resumable) else {
            return Answer::Listen;
        };
        let forgotten =
            exchange.scene.session.and_then(|id| Some(self.sessions.get(&id)?.forgotten_through));
        match parse_event_id(last)
            .filter(|(_, number)| forgotten.is_some_and(|through| *number > through))
        {
            Some((stream, number)) => Answer::Resume(stream, number),
            None => Answer::Reply(Reply::document(
                400,
                &json!({"error": "cannot resume from this event"}),
            )),
        }
    }

    /// Replays what followed event `after`, and carries on the stream from there.
    pub(super) fn resume(&mut self, id: u64, stream: StreamId, after: u64) {
        self.commit(id, true);
        let Some(conn) = self.own_response(id) else { return };
        let Some(session) =
            self.conns[&conn].session.filter(|session| self.sessions.contains_key(session))
        else {
            return;
        };
        let log = self.sessions[&session].log.iter();
        for logged in
            log.filter(|it| it.stream == stream && it.number > after).cloned().collect::<Vec<_>>()
        {
            self.write_message(conn, Some(event_id(stream, logged.number)), &logged.outgoing);
            if logged.outgoing.answers.is_some() {
                return self.seal(conn, true);
            }
        }
        match stream {
            StreamId::Notices(_) => {
                self.add_listener(
                    session,
                    Listener { conn, stream: Some(stream), subscription: None },
                );
                self.schedule_heartbeat(conn, id);
            }
            StreamId::Reply(original) => {
                if let Some(exchange) = self.exchanges.get_mut(&original)
                    && exchange.scene.session == Some(session)
                    && let Some(response) =
                        self.conns.get_mut(&conn).and_then(|conn| conn.response.as_mut())
                {
                    exchange.outlet = Some(conn);
                    response.feeds = original;
                }
            }
        }
    }

    /// Keeps an event for replay, and returns its id.
    pub(super) fn log_event(
        &mut self,
        session: u64,
        stream: StreamId,
        outgoing: &Outgoing,
    ) -> Option<String> {
        let log = &mut self.sessions.get_mut(&session)?.log;
        let number = next(&mut self.counters.event);
        if log.len() == LOG_LEN {
            log.pop_front();
        }
        log.push_back(Logged { stream, number, outgoing: outgoing.for_replay() });
        Some(event_id(stream, number))
    }
}
