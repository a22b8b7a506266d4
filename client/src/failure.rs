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

/// An error from the server that may mean a lost session, although it is not the prescribed 404.
#[derive(Clone, Copy)]
pub(crate) enum ErrorText<'a> {
    /// The body of an HTTP 400. Servers modelled on the SDKs' examples answer an unknown session
    /// with one.
    BadRequestBody(&'a [u8]),
    /// The message of a JSON-RPC error in answer to a probe. A probe runs no tool, so a session
    /// that the message names is ours.
    ProbeError(&'a str),
}

/// Whether the error says that the server has forgotten our session.
pub(crate) fn blames_session(error: ErrorText<'_>) -> bool {
    const GONE: [&str; 6] =
        ["expired", "not found", "unknown", "invalid", "terminated", "no valid"];
    let text = match error {
        ErrorText::BadRequestBody(body) => String::from_utf8_lossy(body).to_ascii_lowercase(),
        ErrorText::ProbeError(message) => message.to_ascii_lowercase(),
    };
    // The status 400 says by itself that what the body names is not valid.
    let says_gone = matches!(error, ErrorText::BadRequestBody(_))
        || GONE.iter().any(|word| text.contains(word));
    text.contains("session") && says_gone
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_error_must_say_that_the_session_is_gone_and_a_400_need_only_name_it() {
        for (text, in_400, in_probe_error) in [
            ("Session expired", true, true),
            ("Missing session ID", true, false),
            ("Unknown method", false, false),
        ] {
            assert_eq!(blames_session(ErrorText::BadRequestBody(text.as_bytes())), in_400);
            assert_eq!(blames_session(ErrorText::ProbeError(text)), in_probe_error);
        }
    }
}
