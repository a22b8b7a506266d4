//! Failures as the lower layers report them. They classify; the lifecycle machine decides.

use std::{fmt, sync::Arc, time::Duration};

use rmcp::model::{ErrorCode, ErrorData};

use crate::{
    error::{Error, ErrorKind},
    text::printable,
};

/// What went wrong, in the terms that decide what happens next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// The child, the stream or the host is gone.
    Disconnected,
    /// The server has forgotten the session.
    SessionLost,
    /// The credentials were not accepted, and could not be renewed.
    Unauthorized,
    /// The credentials do not allow this.
    Forbidden,
    /// Trying again soon cannot help: no such command, an invalid entry, a web page.
    Permanent,
    /// The server's entry is switched off or gone.
    Disabled,
    /// The server asks for fewer requests.
    Throttled,
    /// One reply was lost on its way.
    Interrupted,
    /// One request got an HTTP error, or a reply that cannot be used.
    Faulty,
    /// One request got a JSON-RPC error.
    Rejected,
}

/// How far a failed request got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// It was never written.
    NotSent,
    /// The server refused it without running it.
    Refused,
    /// It may have run.
    Unknown,
}

/// A failed attempt, connection or request.
#[derive(Debug, Clone, PartialEq)]
pub struct Failure {
    /// What went wrong.
    pub cause: Cause,
    /// How far the request got.
    pub delivery: Delivery,
    /// A description, free of secrets and control characters.
    pub message: Arc<str>,
    /// How long the server wants the client to wait.
    pub retry_after: Option<Duration>,
    /// The HTTP status, if there was one.
    pub status: Option<u16>,
    /// The JSON-RPC error, if there was one.
    pub rpc: Option<Arc<ErrorData>>,
    /// Whether an attempt cost the server nothing: its host refused the connection, or a gateway
    /// answered in its place, before any request had succeeded.
    pub turned_away: bool,
}

impl Failure {
    /// A failure whose request may have run.
    pub fn new(cause: Cause, message: impl fmt::Display) -> Self {
        let message = printable(&message.to_string()).into();
        Self {
            cause,
            delivery: Delivery::Unknown,
            message,
            retry_after: None,
            status: None,
            rpc: None,
            turned_away: false,
        }
    }

    /// The same failure, for a request that got this far.
    #[must_use]
    pub fn delivery(self, delivery: Delivery) -> Self {
        Self { delivery, ..self }
    }

    /// A JSON-RPC error. Only the codes that describe the request itself promise that nothing ran.
    pub(crate) fn rejected(error: ErrorData) -> Self {
        let refused = matches!(error.code.0, -32700 | -32602..=-32600 | -32022..=-32020 | -32002);
        let message = format!("the server answered with error {}: {}", error.code.0, error.message);
        Self { rpc: Some(Arc::new(error)), ..Self::new(Cause::Rejected, message) }
            .delivery(if refused { Delivery::Refused } else { Delivery::Unknown })
    }

    pub(crate) fn code(&self) -> Option<ErrorCode> {
        self.rpc.as_ref().map(|error| error.code)
    }

    /// Whether it is one of the errors that only 2026-07-28 defines, and so shows the server's era.
    pub(crate) fn is_stateless_error(&self) -> bool {
        matches!(self.code(), Some(ErrorCode(-32022..=-32020)))
    }

    /// Whether a gateway says that it has no server behind it, and asks for no pause.
    pub(crate) fn is_from_gateway(&self) -> bool {
        matches!(self.status, Some(502..=504)) && self.retry_after.is_none()
    }

    /// Whether it is a JSON-RPC error that speaks of a lost session.
    pub(crate) fn blames_session(&self) -> bool {
        self.cause == Cause::Rejected
            && self.rpc.as_ref().is_some_and(|error| says_session_is_gone(&error.message))
    }

    /// Whether no later request can succeed on the same connection.
    pub(crate) fn ends_connection(&self) -> bool {
        matches!(self.cause, Cause::Disconnected | Cause::SessionLost | Cause::Unauthorized)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let kind = match failure.delivery {
            Delivery::NotSent => ErrorKind::NotSent,
            Delivery::Refused => ErrorKind::Refused,
            Delivery::Unknown => ErrorKind::Unknown,
        };
        Self::new(kind, failure.message).with_retry_after(failure.retry_after).with_rpc(failure.rpc)
    }
}

/// Whether an error's text says that the server has forgotten our session, or our handshake. Many
/// servers say so in words, and not by the prescribed 404.
pub(crate) fn says_session_is_gone(text: &str) -> bool {
    says_session_is_unknown(text)
        || (mentions(text, &["session"]) && mentions(text, &["expired", "terminated", "closed"]))
}

/// The same, in words that a server uses only before it runs a request. A session that has merely
/// ended may have done so while the request ran.
pub(crate) fn says_session_is_unknown(text: &str) -> bool {
    const UNKNOWN: [&str; 6] =
        ["not found", "unknown", "invalid", "no valid", "no such", "not exist"];
    const LACKING: [&str; 7] = ["not ", "n't", "uninitiali", "before", "expect", "must", "first"];
    let has = |words: &[&str]| mentions(text, words);
    (has(&["session"]) && has(&UNKNOWN)) || (has(&["initiali", "handshake"]) && has(&LACKING))
}

fn mentions(text: &str, words: &[&str]) -> bool {
    let text = text.to_lowercase();
    words.iter().any(|word| text.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_session_is_known_by_the_words_that_servers_use_for_it() {
        for text in [
            "Session expired",
            "Server not initialized",
            "Received request before initialization was complete",
            "method \"tools/call\" is invalid during session initialization",
            "Unexpected message, expect initialize request",
        ] {
            assert!(says_session_is_gone(text), "{text}");
        }
        for text in ["Unknown method", "Method not found", "Too many sessions", "Initializing"] {
            assert!(!says_session_is_gone(text), "{text}");
        }
    }
}
