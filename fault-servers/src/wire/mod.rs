//! Bytes and JSON, with no state: HTTP/1.1, message framing and JSON-RPC.

pub(crate) mod compress;
pub(crate) mod frame;
pub(crate) mod http;
pub(crate) mod retry_after;
pub(crate) mod rpc;

/// The largest line or HTTP body that a server reads.
pub(crate) const MAX_INPUT: usize = 16 << 20;
