//! Faults as a client meets them. Problems are told apart by these.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What a fault looks like to a client. Faults of one kind lead to the same code in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum FaultKind {
    /// A process exits, a socket or a stream ends early, or the server is down.
    ConnectionLost,
    /// A process exits while its stdout stays open, or closes its stdout and lives on.
    HalfExit,
    Silence,
    SilentHandshake,
    SilentListing,
    SlowStart,
    ErrorStatus,
    /// The server forgets a session of Streamable HTTP.
    SessionLost,
    /// Tokens expire or are revoked, or the OAuth server fails.
    Credentials,
    /// A JSON-RPC error, or a result with `isError`.
    ErrorReply,
    DamagedReply,
    /// A byte-order mark, half of a surrogate pair, or bytes that are not UTF-8.
    Encoding,
    OddFraming,
    LargeMessage,
    Junk,
    Stderr,
    ServerMessage,
    ToolsChanged,
    /// The server asks for roots, sampling or elicitation during a call.
    Question,
    Compression,
    Redirect,
    Certificate,
}

impl FaultKind {
    /// Continues a title such as "The client crashes".
    pub fn phrase(self) -> &'static str {
        match self {
            Self::ConnectionLost => "after the connection breaks",
            Self::HalfExit => "when the server's process and its stdout do not end together",
            Self::Silence => "when the server goes silent",
            Self::SilentHandshake => "when the server goes silent in the handshake",
            Self::SilentListing => "when the server goes silent at a listing of the tools",
            Self::SlowStart => "when the server is slow to start",
            Self::ErrorStatus => "after an HTTP error status",
            Self::SessionLost => "after the server forgets its session",
            Self::Credentials => "when a token expires or cannot be renewed",
            Self::ErrorReply => "after an error reply",
            Self::DamagedReply => "after a damaged or unusual reply",
            Self::Encoding => "when a reply's text is oddly encoded",
            Self::OddFraming => "when a reply comes in pieces or is oddly framed",
            Self::LargeMessage => "when a message is very large",
            Self::Junk => "after output that is no message",
            Self::Stderr => "when the server writes much to stderr",
            Self::ServerMessage => "after a request or a notification from the server",
            Self::ToolsChanged => "after the server's tools change",
            Self::Question => "when the server asks something during a call",
            Self::Compression => "when a response is compressed",
            Self::Redirect => "after a redirect",
            Self::Certificate => "when the server's certificate is bad or changes",
        }
    }
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
