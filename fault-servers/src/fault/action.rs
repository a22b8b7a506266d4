//! What a fault does.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{setters::is_default, span::Span};

/// What a fault does when it fires.
///
/// In `body`, `cursor`, `line`, `raw`, an injected `message` and the names in `add`, `{n}` stands
/// for the number of times that the action has been used. In `body`, `line` and `raw`, `{id}`
/// stands for the id of the request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Action {
    /// The port is closed, or the spawn fails. Needs `on = "connect"`.
    Refuse,
    /// The server drops every client and refuses new ones for a time.
    Outage(Outage),
    /// Something ends early.
    Cut(Cut),
    /// Something stops moving.
    Stall(Stall),
    /// The reply is replaced or edited.
    Override(Override),
    /// The reply's bytes are damaged.
    Corrupt(Corrupt),
    /// The reply stays valid, and takes an awkward form.
    Reshape(Reshape),
    /// Something extra is sent.
    Inject(Inject),
    /// The server's state changes.
    Mutate(Mutate),
    /// A stdio process has bad habits. Needs `on = "connect"`.
    Habits(Habits),
    /// The server asks the client something, and the call waits for the answer. Needs a trigger
    /// that picks calls.
    Ask(Question),
    /// A socket gets another certificate. Needs `on = "connect"`, and the setting `tls`.
    Certificate(Certificate),
}

macro_rules! into_action {
    ($($name:ident),*) => {$(
        impl From<$name> for Action {
            fn from(details: $name) -> Self {
                Self::$name(details)
            }
        }
    )*};
}

into_action!(Outage, Cut, Stall, Override, Corrupt, Reshape, Inject, Mutate, Habits);

/// The server is down.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Outage {
    /// How long. By default, until the faults end.
    #[serde(rename = "for", skip_serializing_if = "is_default")]
    pub lasting: Option<Span>,
}

setters!(Outage { lasting: Span });

/// Something ends early.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Cut {
    /// What ends, and how.
    #[serde(skip_serializing_if = "is_default")]
    pub how: How,
    /// The exit status of a stdio process.
    #[serde(skip_serializing_if = "is_default")]
    pub status: u8,
}

setters!(Cut { how: How, status: u8 });

/// The ways to cut.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum How {
    /// The server drops this client. A process exits; over HTTP the session is forgotten and its
    /// sockets close.
    #[default]
    Exit,
    /// The HTTP response ends in good order, without what it still owed. A process closes its
    /// stdout.
    End,
    /// The socket closes in the middle of the response. A process closes its stdout.
    Close,
    /// The socket is reset. A process dies of SIGKILL.
    Reset,
}

/// Something stops moving.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Stall {
    /// What stops.
    #[serde(skip_serializing_if = "is_default")]
    pub what: Stalled,
    /// How long, after which all goes on as before. Without it a stalled reply never comes, and a
    /// stalled connection or session is dropped when the faults end.
    #[serde(rename = "for", skip_serializing_if = "is_default")]
    pub lasting: Option<Span>,
    /// The connection or session stays stalled even when the faults end, so only a new one works.
    #[serde(skip_serializing_if = "is_default")]
    pub permanent: bool,
}

setters!(Stall { what: Stalled, lasting: Span, permanent: bool });

/// The things that can stall.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Stalled {
    /// This request. An event stream still opens, and other requests are served.
    #[default]
    Reply,
    /// This request, without even the HTTP headers.
    Headers,
    /// This socket or process: a black hole. New connections work.
    Connection,
    /// Everything in this session, on whichever socket. New sessions work.
    Session,
    /// As `connection`, and the server stops reading too, so the client's writes back up.
    Reading,
}

/// Replaces the reply (`status`, `body`, `error`) or edits the true one (the other keys).
///
/// A reply that is replaced in the phase `before` is a refusal: the request does not run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Override {
    /// The HTTP status. On stdio the fault needs a `body` or an `error` as well.
    #[serde(skip_serializing_if = "is_default")]
    pub status: Option<u16>,
    /// HTTP headers to add or replace. An empty value removes the header. In `Retry-After`,
    /// `{in 30s}` stands for the date that is 30 s ahead.
    #[serde(skip_serializing_if = "is_default")]
    pub headers: BTreeMap<String, String>,
    /// Raw text in place of the reply.
    #[serde(skip_serializing_if = "is_default")]
    pub body: Option<String>,
    /// A JSON-RPC error in place of the reply.
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<RpcError>,
    /// Spoils the reply's id.
    #[serde(skip_serializing_if = "is_default")]
    pub id: Option<WrongId>,
    /// The page's `nextCursor`. Sent back, it leads to the true next page, or after the last to the
    /// first.
    #[serde(skip_serializing_if = "is_default")]
    pub cursor: Option<String>,
    /// Members to set in the reply, by JSON pointer: `{ "/jsonrpc" = "1.0" }`. A last step of `-`
    /// adds to an array.
    #[serde(skip_serializing_if = "is_default")]
    pub set: BTreeMap<String, Value>,
    /// Members to remove from the reply, by JSON pointer.
    #[serde(skip_serializing_if = "is_default")]
    pub remove: Vec<String>,
    /// Members to set to `null`, which TOML cannot spell, by JSON pointer.
    #[serde(skip_serializing_if = "is_default")]
    pub null: Vec<String>,
    /// Once it has fired in a session, it hits every such request there, even when the faults have
    /// ended. Only a new session helps.
    #[serde(skip_serializing_if = "is_default")]
    pub permanent: bool,
    /// The changed reply is only unusual, so every client must still make use of it.
    #[serde(skip_serializing_if = "is_default")]
    pub valid: bool,
}

setters!(Override {
    status: u16,
    body: &str as String,
    error: RpcError,
    id: WrongId,
    cursor: &str as String,
    remove: Vec<String>,
    null: Vec<String>,
    permanent: bool,
    valid: bool,
});

impl Override {
    /// Adds to `headers`.
    #[must_use]
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Adds to `set`.
    #[must_use]
    pub fn set(mut self, pointer: &str, value: Value) -> Self {
        self.set.insert(pointer.into(), value);
        self
    }

    /// Whether the true reply is discarded.
    pub(crate) fn replaces(&self) -> bool {
        self.status.is_some() || self.body.is_some() || self.error.is_some()
    }

    /// Whether the JSON of the reply is changed.
    pub(crate) fn edits(&self) -> bool {
        self.cursor.is_some() || self.damages()
    }

    /// Whether a client may fail to understand the changed reply.
    pub(crate) fn damages(&self) -> bool {
        self.id.is_some() || self.pointers().next().is_some()
    }

    /// The places that `set`, `remove` and `null` name.
    pub(crate) fn pointers(&self) -> impl Iterator<Item = &String> {
        self.set.keys().chain(&self.remove).chain(&self.null)
    }
}

/// The `error` member of a JSON-RPC reply.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RpcError {
    /// The error code, such as -32601.
    pub code: i64,
    /// The text for people.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    /// Anything more.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: Option<Value>,
}

impl RpcError {
    /// An error without `data`.
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }
}

setters!(RpcError { data: Value });

/// The ways to spoil a reply's id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum WrongId {
    /// A number comes back as a string.
    String,
    /// An id that the client never used.
    Unknown,
    /// `null`.
    Null,
}

/// The ways to damage a reply's bytes. Its line, event or HTTP body is still framed properly.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Corrupt {
    /// Only the first half of the JSON.
    Truncated,
    /// A string holds bytes that are not UTF-8.
    InvalidUtf8,
    /// An extra member holds arrays nested 100,000 deep.
    DeeplyNested,
    /// The reply is sent twice.
    Duplicated,
}

/// Valid forms that careless parsers get wrong.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Reshape {
    /// Writes the reply in pieces of this many bytes.
    #[serde(skip_serializing_if = "is_default")]
    pub split: Option<usize>,
    /// The pause between pieces. At least a millisecond.
    #[serde(skip_serializing_if = "is_default")]
    pub gap: Span,
    /// Puts this many spaces inside the JSON.
    #[serde(skip_serializing_if = "is_default")]
    pub pad: usize,
    /// Ends lines with CR LF.
    #[serde(skip_serializing_if = "is_default")]
    pub crlf: bool,
    /// Spreads an event over several `data` lines, with a comment among them.
    #[serde(skip_serializing_if = "is_default")]
    pub multiline: bool,
    /// Begins a line or a JSON body with a byte-order mark, as some programs on Windows do.
    #[serde(skip_serializing_if = "is_default")]
    pub bom: bool,
}

setters!(Reshape { split: usize, gap: Span, pad: usize, crlf: bool, multiline: bool, bom: bool });

/// Sends something extra: exactly one of `notify`, `message`, `line`, `raw` and `fill`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Inject {
    /// A well-formed message, addressed as the revision requires.
    #[serde(skip_serializing_if = "is_default")]
    pub notify: Option<Notice>,
    /// Any JSON, as a message. `jsonrpc` is filled in.
    #[serde(skip_serializing_if = "is_default")]
    pub message: Option<Value>,
    /// Text in the place of a message: a line on stdio, an event's data over HTTP.
    #[serde(skip_serializing_if = "is_default")]
    pub line: Option<String>,
    /// Text with no framing at all.
    #[serde(skip_serializing_if = "is_default")]
    pub raw: Option<String>,
    /// This many bytes of a line that does not end while the injection lasts.
    #[serde(skip_serializing_if = "is_default")]
    pub fill: Option<usize>,
    /// Writes to a process's stderr, and blocks the process until that is read. By default it goes
    /// where the request's reply goes, or else where notifications go.
    #[serde(skip_serializing_if = "is_default")]
    pub stderr: bool,
    /// How many copies at a time. One by default.
    #[serde(skip_serializing_if = "is_default")]
    pub count: Option<usize>,
    /// Repeats with this period, until the stream or the faults end.
    #[serde(skip_serializing_if = "is_default")]
    pub every: Option<Span>,
    /// Stops repeating after this long.
    #[serde(rename = "for", skip_serializing_if = "is_default")]
    pub lasting: Option<Span>,
}

setters!(Inject {
    notify: Notice,
    message: Value,
    line: &str as String,
    raw: &str as String,
    fill: usize,
    stderr: bool,
    count: usize,
    every: Span,
    lasting: Span,
});

/// Well-formed messages that a server can send unasked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Notice {
    /// `notifications/tools/list_changed`, though nothing changed.
    ToolsChanged,
    /// Rising progress for the request, if it has a progress token.
    Progress,
    /// A log message.
    Log,
    /// A `ping` request. Handshake revisions only.
    Ping,
}

/// Changes to the server's state.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Mutate {
    /// Every HTTP session is forgotten, without a sign: sockets and streams stay open.
    ForgetSessions,
    /// Events sent so far can no longer be replayed, so their streams cannot be resumed.
    LoseEvents,
    /// Every OAuth access token expires. Refresh tokens stay good.
    ExpireTokens,
    /// Every OAuth token is revoked, so only a new login helps.
    RevokeTokens,
    /// The static bearer token becomes this one.
    Bearer(String),
    /// The list of tools changes.
    Tools(ToolChange),
    /// The OAuth server forgets its registered clients, and their tokens.
    ForgetClients,
}

/// A change to the list of tools.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct ToolChange {
    /// Tools to add. A new name behaves like `echo`.
    #[serde(skip_serializing_if = "is_default")]
    pub add: Vec<String>,
    /// Tools to remove.
    #[serde(skip_serializing_if = "is_default")]
    pub remove: Vec<String>,
    /// Sends no `notifications/tools/list_changed`.
    #[serde(skip_serializing_if = "is_default")]
    pub silent: bool,
}

setters!(ToolChange { silent: bool });

impl ToolChange {
    /// Adds a name to `add`.
    #[must_use]
    pub fn adding(mut self, name: &str) -> Self {
        self.add.push(name.into());
        self
    }

    /// Adds a name to `remove`.
    #[must_use]
    pub fn removing(mut self, name: &str) -> Self {
        self.remove.push(name.into());
        self
    }
}

/// What a server can ask of a client.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Question {
    /// `roots/list`.
    Roots,
    /// `sampling/createMessage`.
    Sampling,
    /// `elicitation/create`, with a form.
    Elicitation,
}

/// The certificates that a server can present in place of its usual one.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Certificate {
    /// A good one, with another key.
    Renewed,
    /// One that ran out years ago.
    Expired,
    /// One that no trusted authority has signed.
    Untrusted,
    /// One for another host.
    WrongName,
}

/// How a stdio process makes itself hard to be rid of.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Habits {
    /// The client's child is a launcher, such as `sh -c`, and the server is its child. The launcher
    /// passes on no signal, and exits when the server does.
    #[serde(skip_serializing_if = "is_default")]
    pub launcher: bool,
    /// The server starts a helper, which keeps the pipes open until a signal to the group ends it.
    #[serde(skip_serializing_if = "is_default")]
    pub helper: bool,
    /// The server goes on after its stdin closes.
    #[serde(skip_serializing_if = "is_default")]
    pub ignore_eof: bool,
    /// The server ignores SIGTERM.
    #[serde(skip_serializing_if = "is_default")]
    pub ignore_term: bool,
    /// The server holds a lock for life. Any server started meanwhile exits with status 1.
    #[serde(skip_serializing_if = "is_default")]
    pub lock: bool,
}

setters!(Habits { launcher: bool, helper: bool, ignore_eof: bool, ignore_term: bool, lock: bool });
