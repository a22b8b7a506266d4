//! Putting the faults in front of a real server.

use futures::future::BoxFuture;
use serde_json::Value;

/// A real server that answers in place of the built-in tools.
///
/// The fault server keeps the transport, the handshake, sessions, `ping` and the faults, and hands
/// over every other request. Changes to the list of tools, and the ledger, concern the built-in
/// tools only.
///
/// Real traffic may hold secrets, so [events](crate::event::Event) then leave out the text of its
/// errors, and number the `token` arguments instead of quoting them.
pub trait Upstream: Send + Sync + 'static {
    /// The capabilities to advertise.
    fn capabilities(&self) -> Value;

    /// Answers a request with its `result`, or with its `error` object. The future is dropped if
    /// the request is cancelled or its session ends.
    fn request(&self, method: &str, params: Value) -> BoxFuture<'static, Result<Value, Value>>;
}
