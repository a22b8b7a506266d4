//! The settings for what stands in front of an HTTP server.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A load balancer, which takes its nodes in turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Balancer {
    /// How many nodes. Two by default.
    pub nodes: u64,
    /// Whether it sets a cookie that keeps a client at one node (the default).
    pub affinity: bool,
}

impl Default for Balancer {
    fn default() -> Self {
        Self { nodes: 2, affinity: true }
    }
}

setters!(Balancer { nodes: u64, affinity: bool });

/// The codings in which a response can be compressed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Compression {
    /// `gzip`.
    Gzip,
    /// `deflate`, which is the zlib format.
    Deflate,
}

impl Compression {
    pub(crate) const fn as_str(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Deflate => "deflate",
        }
    }
}

/// Where the endpoint has moved.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Moved {
    /// The redirect's status: 307 (the default) or 308.
    pub status: u16,
    /// Where it leads.
    pub to: Destination,
}

impl Default for Moved {
    fn default() -> Self {
        Self { status: 307, to: Destination::Path }
    }
}

setters!(Moved { status: u16, to: Destination });

/// Where a redirect leads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Destination {
    /// To the same path with a slash at its end.
    Path,
    /// To another name of the same listener: `localhost` for an address, `127.0.0.1` for
    /// `localhost`, and `www.NAME` for any other.
    Origin,
}
