//! A scenario's own expectations, beyond the general checks.

use std::fmt;

use mcp_fault_servers::Span;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{State, Target, is_default};

/// Bounds on how often something happens (`count`), or the client's `state` at an instant (`at`).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Expectation {
    /// What to count.
    #[serde(default, skip_serializing_if = "is_default")]
    pub count: Option<Counted>,
    /// Which server of a pool.
    #[serde(default, skip_serializing_if = "is_default")]
    pub server: Target,
    /// For `requests`: only this JSON-RPC method.
    #[serde(default, skip_serializing_if = "is_default")]
    pub method: Option<String>,
    /// For `requests`: only this HTTP verb.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verb: Option<String>,
    /// For `runs`: only this tool.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tool: Option<String>,
    /// For `states`: only this state. With `at`: the state that the client must be in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub state: Option<State>,
    /// The instant at which `state` must hold.
    #[serde(default, skip_serializing_if = "is_default")]
    pub at: Option<Span>,
    /// Counts from here.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from: Option<Span>,
    /// Counts up to here.
    #[serde(default, skip_serializing_if = "is_default")]
    pub until: Option<Span>,
    /// Counts only until the client first reports this state, from `from` on. It must get there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub before: Option<State>,
    /// The count must be this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exactly: Option<u64>,
    /// The count must be this or more.
    #[serde(default, skip_serializing_if = "is_default")]
    pub at_least: Option<u64>,
    /// The count must be this or less.
    #[serde(default, skip_serializing_if = "is_default")]
    pub at_most: Option<u64>,
    /// Holds every client to this, not only the reference client.
    #[serde(default, skip_serializing_if = "is_default")]
    pub everyone: bool,
}

/// What an expectation can count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Counted {
    /// Tries to reach the server: spawns, handshakes over HTTP, and refused or lost connections.
    Attempts,
    /// Requests and notifications that the server received.
    Requests,
    /// Times that a tool ran.
    Runs,
    /// Calls that succeeded.
    Successes,
    /// Calls that failed.
    Failures,
    /// Times that the client entered a state.
    States,
    /// Logins that the client asked its user for.
    Logins,
    /// Requests to refresh an OAuth token.
    Refreshes,
}

display_as_in_files!(Counted);
