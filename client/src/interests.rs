//! What the application has asked to be told of. It outlives sessions, and each new one is asked
//! for the same.

use std::collections::BTreeSet;

use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Interests {
    resources: Mutex<BTreeSet<String>>,
    /// The least severe level of the server's log, as it is spelt on the wire.
    pub log_level: Mutex<Option<Value>>,
    /// Signalled when the application reads the tools or calls one, so that a stale list matters.
    pub tools_used: Notify,
}

impl Interests {
    /// The URIs of the resources that are subscribed to.
    pub fn resources(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.resources.lock()
    }
}
