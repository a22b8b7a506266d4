//! What a server saw and did, in enough detail to judge a client from it.
//!
//! Connections, sessions and exchanges are each numbered from 1, in the order in which they began.
//! A connection is a socket or a stdio process with its descendants. An exchange is one message or
//! HTTP request from the client, with all that answers it. No event holds a credential.

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use crate::digest::digest;
use crate::{
    fault::OAuthEndpoint,
    setters::is_default,
    termination::{Exit, Signal, SignalTarget},
};

/// One thing that happened at a server.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Event {
    /// A socket was accepted, or a process spawned.
    #[non_exhaustive]
    Opened {
        /// The new connection.
        conn: u64,
    },
    /// A dial or a spawn was refused.
    Refused,
    /// The socket closed, or the last process of the group is gone.
    #[non_exhaustive]
    Closed {
        /// The connection.
        conn: u64,
        /// Who brought that about.
        by: Side,
    },
    /// The client closed a process's stdin.
    #[non_exhaustive]
    StdinClosed {
        /// The connection.
        conn: u64,
    },
    /// The client sent a signal.
    #[non_exhaustive]
    Signalled {
        /// The connection.
        conn: u64,
        /// The signal.
        signal: Signal,
        /// Whom it was sent to.
        target: SignalTarget,
    },
    /// The process that serves MCP ended. A launcher or helper may outlive it.
    #[non_exhaustive]
    Exited {
        /// The connection.
        conn: u64,
        /// How it ended.
        exit: Exit,
        /// Who brought that about.
        by: Side,
    },
    /// A session began: a process started, `initialize` was admitted, or an HTTP+SSE stream opened.
    #[non_exhaustive]
    SessionStarted {
        /// The new session.
        session: u64,
    },
    /// A session ended, or was forgotten.
    #[non_exhaustive]
    SessionEnded {
        /// The session.
        session: u64,
        /// Who brought that about.
        by: Side,
    },
    /// A message or an HTTP request arrived.
    Received(Received),
    /// The head of an HTTP response was sent.
    Responded(Responded),
    /// A message, or an SSE event without one, was sent.
    Sent(Sent),
    /// An event stream ended, or an HTTP response was left unfinished.
    #[non_exhaustive]
    StreamEnded {
        /// The exchange that it answered.
        exchange: u64,
        /// Who ended it.
        by: Side,
        /// Whether it had delivered the reply that it was for.
        complete: bool,
    },
    /// A tool began to run.
    #[non_exhaustive]
    ToolRan {
        /// The exchange that called it.
        exchange: u64,
        /// The tool.
        tool: String,
        /// The call's `token` argument.
        #[serde(default, skip_serializing_if = "is_default")]
        token: Option<String>,
        /// The [`digest`] of the text that it returns, followed by those of any further blocks.
        digest: String,
        /// A hash of the call's arguments.
        #[serde(default, skip_serializing_if = "is_default")]
        arguments: Option<String>,
    },
    /// The list of tools changed.
    #[non_exhaustive]
    ToolsChanged {
        /// The whole new list.
        tools: Vec<String>,
    },
    /// The client broke a rule of the specification.
    Violation(Violation),
    /// The OAuth server decided on a request.
    #[non_exhaustive]
    Grant {
        /// The exchange.
        exchange: u64,
        /// What was asked for.
        grant: Grant,
        /// The answer.
        outcome: Outcome,
    },
    /// A fault fired.
    Fired(Fired),
    /// A fault that had picked a request found nothing to change in its reply. It has not fired
    /// after all.
    #[non_exhaustive]
    NoEffect {
        /// Its index among the faults.
        fault: usize,
        /// The exchange.
        exchange: u64,
    },
    /// A request for the endpoint's old address was redirected. It begins no exchange.
    #[non_exhaustive]
    Redirected {
        /// The connection.
        conn: u64,
        /// The status.
        status: u16,
    },
}

/// One of the two parties.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    /// The client, or the network on its side.
    Client,
    /// The server, or one of its faults.
    Server,
}

/// A message or an HTTP request from the client.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Received {
    /// The connection.
    pub conn: u64,
    /// The exchange that it begins.
    pub exchange: u64,
    /// The session that it belongs to, even one that has ended.
    #[serde(skip_serializing_if = "is_default")]
    pub session: Option<u64>,
    /// The HTTP request.
    #[serde(skip_serializing_if = "is_default")]
    pub http: Option<Box<Http>>,
    /// The JSON-RPC message.
    #[serde(skip_serializing_if = "is_default")]
    pub message: Option<Box<Message>>,
}

/// What matters in an HTTP request.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Http {
    /// The verb.
    pub verb: String,
    /// The path, without the query.
    pub path: String,
    /// The endpoint, if the request is for the OAuth server.
    #[serde(skip_serializing_if = "is_default")]
    pub oauth: Option<OAuthEndpoint>,
    /// `MCP-Protocol-Version`.
    #[serde(skip_serializing_if = "is_default")]
    pub version: Option<String>,
    /// `Last-Event-ID`.
    #[serde(skip_serializing_if = "is_default")]
    pub last_event_id: Option<String>,
    /// The state of the bearer token, if the server wants one.
    #[serde(skip_serializing_if = "is_default")]
    pub auth: Option<Auth>,
    /// Whether it carried the load balancer's cookie, if that sets one.
    #[serde(skip_serializing_if = "is_default")]
    pub cookie: Option<bool>,
}

/// What the server made of a bearer token.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Auth {
    /// It is good.
    Valid,
    /// There was none.
    Missing,
    /// It was good once.
    Expired,
    /// It was never issued, or was revoked.
    Invalid,
    /// It is good, but lacks the scope that the tool needs.
    #[serde(rename = "lacks-scope")]
    LacksScope,
}

/// What matters in a JSON-RPC message. Long strings are clipped.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Message {
    /// The id of a request or a reply.
    #[serde(skip_serializing_if = "is_default")]
    pub id: Option<Value>,
    /// The method of a request or a notification.
    #[serde(skip_serializing_if = "is_default")]
    pub method: Option<String>,
    /// The tool that is called.
    #[serde(skip_serializing_if = "is_default")]
    pub tool: Option<String>,
    /// The call's `token` argument.
    #[serde(skip_serializing_if = "is_default")]
    pub token: Option<String>,
    /// The `cursor` of a request, or the `nextCursor` of a reply.
    #[serde(skip_serializing_if = "is_default")]
    pub cursor: Option<String>,
    /// The request that a cancellation names.
    #[serde(skip_serializing_if = "is_default")]
    pub cancels: Option<Value>,
    /// The revision that `initialize` offers or agrees, or that a stateless request states.
    #[serde(skip_serializing_if = "is_default")]
    pub version: Option<String>,
    /// The names on a page of tools.
    #[serde(skip_serializing_if = "is_default")]
    pub tools: Option<Vec<String>>,
    /// The code of an error reply.
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<i64>,
    /// The text of an error reply, or the start of something that is not a message.
    #[serde(skip_serializing_if = "is_default")]
    pub text: Option<String>,
    /// A stand-in for the result, where that is not the usual one: a fault changed a call's reply
    /// or cut a reply short, or the client's response is not empty.
    #[serde(skip_serializing_if = "is_default")]
    pub result: Option<String>,
    /// Whether the result has `isError`.
    #[serde(skip_serializing_if = "is_default")]
    pub is_error: bool,
    /// The result's `resultType`, unless it is `complete`.
    #[serde(skip_serializing_if = "is_default")]
    pub result_type: Option<String>,
    /// The resources that a request subscribes to, or unsubscribes from.
    #[serde(skip_serializing_if = "is_default")]
    pub resources: Vec<String>,
    /// The log level that a request sets or states.
    #[serde(skip_serializing_if = "is_default")]
    pub log_level: Option<String>,
}

/// The head of an HTTP response.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Responded {
    /// The exchange that it answers.
    pub exchange: u64,
    /// The status.
    pub status: u16,
    /// Whether it opens an event stream.
    #[serde(skip_serializing_if = "is_default")]
    pub stream: bool,
    /// The wait that `Retry-After` asks for.
    #[serde(skip_serializing_if = "is_default")]
    pub retry_after_ms: Option<u64>,
    /// Whether its body is compressed.
    #[serde(skip_serializing_if = "is_default")]
    pub compressed: bool,
}

/// A message or an SSE event for the client.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Sent {
    /// The connection that carries it.
    pub conn: u64,
    /// The session.
    #[serde(skip_serializing_if = "is_default")]
    pub session: Option<u64>,
    /// The exchange whose HTTP response carries it.
    #[serde(skip_serializing_if = "is_default")]
    pub stream: Option<u64>,
    /// The exchange whose request it is the reply to.
    #[serde(skip_serializing_if = "is_default")]
    pub answers: Option<u64>,
    /// The message. An event that only primes a stream has none.
    #[serde(skip_serializing_if = "is_default")]
    pub message: Option<Box<Message>>,
    /// The SSE event's `id`.
    #[serde(skip_serializing_if = "is_default")]
    pub event_id: Option<String>,
    /// The SSE event's `retry`.
    #[serde(skip_serializing_if = "is_default")]
    pub retry_ms: Option<u64>,
    /// Whether a fault edited or corrupted it, so that a client may not understand it.
    #[serde(skip_serializing_if = "is_default")]
    pub damaged: bool,
}

/// A rule of the specification that the client broke.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Violation {
    /// The exchange that broke it.
    pub exchange: u64,
    /// The rule's stable name, such as `"id-reused"`.
    pub rule: String,
    /// How strongly the specification puts it.
    pub level: Level,
    /// The page that states it, such as `"2025-11-25/basic/lifecycle"`.
    pub page: String,
    /// What the client did.
    pub detail: String,
}

/// How strongly the specification puts a rule.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// MUST or MUST NOT.
    Must,
    /// SHOULD or SHOULD NOT.
    Should,
}

/// What a client can ask of the OAuth server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Grant {
    /// A client id.
    Register,
    /// A login, which in real life needs a person.
    Authorize,
    /// Tokens for a login's code.
    Code,
    /// Tokens for a refresh token.
    Refresh,
}

/// The OAuth server's answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Outcome {
    /// Granted.
    Granted,
    /// Refused: the code or refresh token had been used before.
    Reused,
    /// Refused: the code or refresh token was never issued, or was revoked.
    Unknown,
    /// Refused: a parameter is missing or wrong.
    Malformed,
    /// Refused: the client is not registered, or no longer.
    #[serde(rename = "unknown-client")]
    UnknownClient,
}

/// A fault that fired, and what it hit.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Fired {
    /// Its index among the faults that the server was given, from 0.
    pub fault: usize,
    /// The connection.
    #[serde(skip_serializing_if = "is_default")]
    pub conn: Option<u64>,
    /// The session.
    #[serde(skip_serializing_if = "is_default")]
    pub session: Option<u64>,
    /// The exchange.
    #[serde(skip_serializing_if = "is_default")]
    pub exchange: Option<u64>,
    /// The call's `token` argument.
    #[serde(skip_serializing_if = "is_default")]
    pub token: Option<String>,
}
