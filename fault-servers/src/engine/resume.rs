//! Event ids, and resuming a stream from one.

use std::fmt;

use serde_json::json;

use super::{
    Engine,
    exchange::{Answer, Exchange},
    ids::{ExchangeId, SessionId, increment},
    listen::Listener,
    send::Outgoing,
    session::Session,
    stream::{Completion, Streaming},
};
use crate::wire::http::Reply;

/// Events that a session keeps for replay.
const LOG_LEN: usize = 256;

/// A stream that can be resumed, named for the exchange that opened it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum StreamId {
    Reply(ExchangeId),
    Notifications(ExchangeId),
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reply(exchange) => write!(f, "r{exchange}"),
            Self::Notifications(exchange) => write!(f, "n{exchange}"),
        }
    }
}

pub(super) fn event_id(stream: StreamId, number: u64) -> String {
    format!("{stream}-{number}")
}

fn parse_event_id(id: &str) -> Option<(StreamId, u64)> {
    let (stream, number) = id.split_once('-')?;
    let stream = match stream.split_at_checked(1)? {
        ("r", exchange) => StreamId::Reply(ExchangeId(exchange.parse().ok()?)),
        ("n", exchange) => StreamId::Notifications(ExchangeId(exchange.parse().ok()?)),
        _ => return None,
    };
    Some((stream, number.parse().ok()?))
}

#[derive(Clone)]
pub(super) struct LoggedEvent {
    stream: StreamId,
    number: u64,
    outgoing: Outgoing,
}

impl Engine {
    pub(super) fn answer_get(&self, exchange: &Exchange) -> Answer {
        let resumable = self.settings.event_ids && self.has_session_ids();
        if !resumable {
            return Answer::Listen;
        }
        let Some(last) = exchange.header("last-event-id") else { return Answer::Listen };
        let forgotten =
            exchange.context.session.and_then(|id| Some(self.sessions.get(&id)?.forgotten_through));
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
    pub(super) fn resume(&mut self, id: ExchangeId, stream: StreamId, after: u64) {
        self.start_stream(id, Streaming::Always);
        let Some(conn) = self.response_conn(id) else { return };
        let Some(session) =
            self.conns[&conn].session.filter(|session| self.sessions.contains_key(session))
        else {
            return;
        };
        let log = self.sessions[&session].log.iter();
        let missed: Vec<_> =
            log.filter(|event| event.stream == stream && event.number > after).cloned().collect();
        for logged in missed {
            self.write_message(conn, Some(event_id(stream, logged.number)), &logged.outgoing);
            if logged.outgoing.answers.is_some() {
                return self.queue_response_end(conn, Completion::Complete);
            }
        }
        match stream {
            StreamId::Notifications(_) => {
                self.add_listener(
                    session,
                    Listener { conn, stream: Some(stream), subscription: None },
                );
                self.schedule_heartbeat(conn, id);
            }
            StreamId::Reply(original) => {
                if let Some(exchange) = self.exchanges.get_mut(&original)
                    && exchange.context.session == Some(session)
                    && let Some(response) =
                        self.conns.get_mut(&conn).and_then(|conn| conn.response.as_mut())
                {
                    exchange.reply_conn = Some(conn);
                    response.reply_to = original;
                }
            }
        }
    }

    /// Keeps an event for replay, and returns its id.
    pub(super) fn log_event(
        &mut self,
        session: SessionId,
        stream: StreamId,
        outgoing: &Outgoing,
    ) -> Option<String> {
        let Session { log, forgotten_through, .. } = self.sessions.get_mut(&session)?;
        let number = increment(&mut self.counters.event);
        if log.len() == LOG_LEN
            && let Some(oldest) = log.pop_front()
        {
            // A stream that resumed from an earlier event would skip this one in silence.
            *forgotten_through = (*forgotten_through).max(oldest.number - 1);
        }
        log.push_back(LoggedEvent { stream, number, outgoing: outgoing.for_replay() });
        Some(event_id(stream, number))
    }
}
