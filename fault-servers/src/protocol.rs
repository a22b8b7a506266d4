//! The transports and revisions of MCP.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::invalid::Invalid;

/// The path of the MCP endpoint, on both HTTP transports.
pub(crate) const MCP_PATH: &str = "/mcp";
/// Where an HTTP+SSE client posts its messages.
pub(crate) const MESSAGES_PATH: &str = "/messages";

/// Whether a request for this path is for the MCP server, and not for OAuth or an unknown page.
pub fn is_mcp_path(path: &str) -> bool {
    [MCP_PATH, MESSAGES_PATH].contains(&path)
}

/// How a client reaches a server.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Transport {
    /// A child process, with one message per line on its stdin and stdout.
    Stdio,
    /// Streamable HTTP.
    Http,
    /// The older HTTP+SSE.
    Sse,
}

impl Transport {
    /// Every transport.
    pub const ALL: &[Self] = &[Self::Stdio, Self::Http, Self::Sse];

    /// The name used in files and on the command line.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Stdio => "stdio",
            Self::Http => "http",
            Self::Sse => "sse",
        }
    }

    /// Whether a server can speak `revision` over this transport. HTTP+SSE needs a handshake, and
    /// Streamable HTTP came after the first revision.
    pub fn carries(self, revision: Revision) -> bool {
        match self {
            Self::Stdio => true,
            Self::Http => revision > Revision::V2024_11_05,
            Self::Sse => !revision.is_stateless(),
        }
    }
}

/// A revision of the specification. Later ones compare greater.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[non_exhaustive]
pub enum Revision {
    /// The first revision: stdio and HTTP+SSE.
    #[serde(rename = "2024-11-05")]
    V2024_11_05,
    /// Adds Streamable HTTP, OAuth and batches.
    #[serde(rename = "2025-03-26")]
    V2025_03_26,
    /// Drops batches and adds the version header.
    #[serde(rename = "2025-06-18")]
    V2025_06_18,
    /// The last revision with a handshake.
    #[serde(rename = "2025-11-25")]
    V2025_11_25,
    /// Stateless: no handshake, sessions or ping.
    #[serde(rename = "2026-07-28")]
    V2026_07_28,
}

impl Revision {
    /// Every revision, oldest first.
    pub const ALL: &[Self] = &[
        Self::V2024_11_05,
        Self::V2025_03_26,
        Self::V2025_06_18,
        Self::V2025_11_25,
        Self::V2026_07_28,
    ];

    /// The date that names it on the wire.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::V2024_11_05 => "2024-11-05",
            Self::V2025_03_26 => "2025-03-26",
            Self::V2025_06_18 => "2025-06-18",
            Self::V2025_11_25 => "2025-11-25",
            Self::V2026_07_28 => "2026-07-28",
        }
    }

    /// Whether it does without the handshake and sessions.
    pub fn is_stateless(self) -> bool {
        self >= Self::V2026_07_28
    }
}

/// Implements `Display` and `FromStr` from a type's `as_str` and `ALL`.
macro_rules! named {
    ($type:ty, $noun:literal) => {
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl FromStr for $type {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                Self::ALL.iter().copied().find(|known| known.as_str() == text).ok_or_else(|| {
                    let known: Vec<_> = Self::ALL.iter().map(|known| known.as_str()).collect();
                    Invalid::new(format!(
                        "unknown {} {text:?}: expected one of {}",
                        $noun,
                        known.join(", ")
                    ))
                })
            }
        }
    };
}

named!(Transport, "transport");
named!(Revision, "revision");
