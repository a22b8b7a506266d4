//! What one run shows of how a client behaves, right or wrong. A report sums these up as the
//! client's profile.

use serde::{Deserialize, Serialize};

use super::scenario::{Verb, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Measured {
    #[serde(skip_serializing_if = "is_default")]
    pub outage: Option<Outage>,
    /// The first unanswered operation of each kind.
    #[serde(skip_serializing_if = "is_default")]
    pub waits: Vec<Wait>,
    /// Calls of a read-only tool whose connection broke before the reply.
    #[serde(skip_serializing_if = "is_default")]
    pub read_only: Resends,
    /// The same for a tool with side effects.
    #[serde(skip_serializing_if = "is_default")]
    pub side_effects: Resends,
}

/// How the client came back from the run's one outage, for an application that kept calling.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outage {
    pub outage_ms: u64,
    /// From the server's return to the first successful call, if there was one.
    pub lag_ms: Option<u64>,
    /// Attempts to connect while the server was down.
    pub attempts: usize,
}

/// An operation for which the application named no timeout, and which the server never answered.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Wait {
    pub op: Verb,
    pub waited_ms: u64,
    /// Whether the client ended the wait by itself.
    pub timed_out: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Resends {
    pub lost: usize,
    pub resent: usize,
}
