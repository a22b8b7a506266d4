//! Faults of the network and of the server's host. Only the simulation can stage them.

use std::fmt;

use mcp_fault_servers::Span;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

/// A period during which the way to the main server is broken.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NetworkFault {
    /// What breaks.
    #[serde(rename = "do")]
    pub kind: NetworkKind,
    /// When it breaks.
    #[serde(default)]
    pub from: Span,
    /// When it is mended. By default, at calm.
    #[serde(default, skip_serializing_if = "is_default")]
    pub until: Option<Span>,
    /// For `latency`: how long each packet takes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub latency: Option<Span>,
}

/// The ways in which the network breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum NetworkKind {
    /// Packets are lost. New connections fail at once, and one that is written to meanwhile stays
    /// dead.
    Partition,
    /// Packets wait, and all arrive when the fault ends.
    Hold,
    /// Packets are slow.
    Latency,
    /// The server's host goes down, and comes back with no sessions. Connecting meanwhile hangs.
    Crash,
    /// The server's name has two addresses, and the first drops every packet.
    DeadAddress,
}

impl NetworkKind {
    pub const ALL: [Self; 5] =
        [Self::Partition, Self::Hold, Self::Latency, Self::Crash, Self::DeadAddress];
}

display_as_in_files!(NetworkKind);
