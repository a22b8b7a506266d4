//! The ways in which a process or a connection ends.

use serde::{Deserialize, Serialize};

/// How a process ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Exit {
    /// It exited with this status.
    Status(u8),
    /// It died of this signal.
    Signal(Signal),
}

/// The signals with which a client ends a process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Signal {
    /// SIGTERM, or any other that can be ignored.
    Term,
    /// SIGKILL.
    Kill,
}

/// Whom a signal is sent to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SignalTarget {
    /// The client's own child.
    Leader,
    /// The child and its descendants.
    Group,
}

/// A fault refused the dial or the spawn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the server refused the connection")]
pub struct Refused;

/// How a socket is to be ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hangup {
    /// In good order, with a FIN.
    Close,
    /// With an RST.
    Reset,
}
