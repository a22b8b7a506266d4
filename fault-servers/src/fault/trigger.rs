//! When a fault fires.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{setters::is_default, span::Span};

/// Picks the moments at which a fault fires. Every key that is set must hold, so the empty trigger
/// picks every request.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Trigger {
    /// The kind of occasion. By default, any request.
    #[serde(skip_serializing_if = "is_default")]
    pub on: On,
    /// A JSON-RPC method, such as `"tools/call"`.
    #[serde(skip_serializing_if = "is_default")]
    pub method: Option<String>,
    /// A call of this tool.
    #[serde(skip_serializing_if = "is_default")]
    pub tool: Option<String>,
    /// A request that has a `cursor` (true) or has none (false).
    #[serde(skip_serializing_if = "is_default")]
    pub paged: Option<bool>,
    /// An HTTP verb.
    #[serde(skip_serializing_if = "is_default")]
    pub verb: Option<Verb>,
    /// A request to this endpoint of the OAuth server. No other trigger picks those.
    #[serde(skip_serializing_if = "is_default")]
    pub oauth: Option<OAuthEndpoint>,
    /// HTTP headers that the request has. A value must be contained in the header's, in any case.
    /// `"*"` stands for any value, and `""` for none.
    #[serde(skip_serializing_if = "is_default")]
    pub header: BTreeMap<String, String>,
    /// The same for the fields of the form or the query in a request to the OAuth server.
    #[serde(skip_serializing_if = "is_default")]
    pub form: BTreeMap<String, String>,
    /// Only on the nth socket or process, counting from 1.
    #[serde(skip_serializing_if = "is_default")]
    pub connection: Option<u64>,
    /// Only in the nth session, counting from 1. A stdio process is a session. Over HTTP without
    /// session ids, a session lasts until the server drops its clients.
    #[serde(skip_serializing_if = "is_default")]
    pub session: Option<u64>,

    /// A fixed instant, in place of a request. The action applies to every client connected then.
    #[serde(skip_serializing_if = "is_default")]
    pub at: Option<Span>,
    /// Fires on a timer with this period, starting at `at` or else after one period.
    #[serde(skip_serializing_if = "is_default")]
    pub every: Option<Span>,
    /// Not before this time.
    #[serde(skip_serializing_if = "is_default")]
    pub from: Option<Span>,
    /// Only before this time.
    #[serde(skip_serializing_if = "is_default")]
    pub until: Option<Span>,

    /// Only the nth match, counting from 1.
    #[serde(skip_serializing_if = "is_default")]
    pub nth: Option<u64>,
    /// Lets this many matches pass first.
    #[serde(skip_serializing_if = "is_default")]
    pub skip: u64,
    /// Only this many matches, after those skipped.
    #[serde(skip_serializing_if = "is_default")]
    pub first: Option<u64>,
    /// Counts `nth`, `skip` and `first` afresh in each session.
    #[serde(skip_serializing_if = "is_default")]
    pub per_session: bool,
    /// The chance, above 0 and at most 1, that a match fires. The seed decides.
    #[serde(skip_serializing_if = "is_default")]
    pub probability: Option<f64>,

    /// How far the request gets first.
    #[serde(skip_serializing_if = "is_default")]
    pub phase: Phase,
    /// In place of `phase`: once this many bytes of the reply are out, and always before its last.
    /// For `cut` and `stall`.
    #[serde(skip_serializing_if = "is_default")]
    pub bytes: Option<usize>,
    /// Waits this long before the action. The request goes on meanwhile.
    #[serde(skip_serializing_if = "is_default")]
    pub delay: Span,
}

setters!(Trigger {
    on: On,
    method: &str as String,
    tool: &str as String,
    paged: bool,
    verb: Verb,
    oauth: OAuthEndpoint,
    connection: u64,
    session: u64,
    at: Span,
    every: Span,
    from: Span,
    until: Span,
    nth: u64,
    skip: u64,
    first: u64,
    per_session: bool,
    probability: f64,
    phase: Phase,
    bytes: usize,
    delay: Span,
});

impl Trigger {
    /// Adds to `header`.
    #[must_use]
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.header.insert(name.into(), value.into());
        self
    }

    /// Adds to `form`.
    #[must_use]
    pub fn form(mut self, name: &str, value: &str) -> Self {
        self.form.insert(name.into(), value.into());
        self
    }

    /// Whether the clock fires it, whatever the client does.
    pub fn is_timed(&self) -> bool {
        self.at.is_some() || self.every.is_some()
    }
}

/// Occasions named by their purpose, so that one file fits every transport and revision.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum On {
    /// Any message or HTTP request for the MCP endpoint.
    #[default]
    Request,
    /// A socket is opened, or a process is spawned.
    Connect,
    /// `initialize`; in 2026-07-28, `server/discover`.
    Handshake,
    /// `ping`; in 2026-07-28, `server/discover`.
    Probe,
    /// The client asks for notifications: a GET; in 2026-07-28, `subscriptions/listen`.
    Listen,
    /// A GET that resumes a stream with `Last-Event-ID`.
    Resume,
}

/// How far a request has got.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Phase {
    /// It has arrived, and nothing has run.
    #[default]
    Before,
    /// The work is done, and the reply is not yet sent.
    After,
    /// The reply is sent, or the stream that was asked for is open.
    Sent,
}

/// The HTTP verbs that MCP uses.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum Verb {
    /// Opens or resumes a stream.
    Get,
    /// Carries a message.
    Post,
    /// Ends a session.
    Delete,
}

impl Verb {
    /// The verb as it is on the wire.
    pub(crate) const fn as_str(self) -> &'static str {
        match self {
            Self::Get => "GET",
            Self::Post => "POST",
            Self::Delete => "DELETE",
        }
    }
}

/// The endpoints of the OAuth server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum OAuthEndpoint {
    /// The well-known documents of the resource and of the authorization server.
    Metadata,
    /// Dynamic client registration.
    Register,
    /// The page that a browser would open.
    Authorize,
    /// Where codes and refresh tokens are redeemed.
    Token,
}
