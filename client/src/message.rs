//! An outgoing JSON-RPC message, and the state that its sender shares with the transport.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU8, Ordering::SeqCst},
};

use http::HeaderMap;
use rmcp::model::ProgressNotificationParam;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::lifecycle::CallId;

/// A JSON-RPC message on its way to the server.
#[derive(Clone)]
pub struct Outgoing {
    /// The whole message.
    pub message: Value,
    pub(crate) ticket: Arc<Ticket>,
}

impl Outgoing {
    /// The method, unless this is a response.
    pub fn method(&self) -> Option<&str> {
        self.message["method"].as_str()
    }

    /// The id of the reply that this message expects.
    pub fn request_id(&self) -> Option<i64> {
        self.method().and(self.message["id"].as_i64())
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(&self.message).expect("a JSON value serializes")
    }
}

pub(crate) type OnProgress = Arc<dyn Fn(ProgressNotificationParam) + Send + Sync>;

/// On whose behalf a message is sent.
#[derive(Clone, Default)]
pub(crate) enum Origin {
    /// The client's own upkeep.
    #[default]
    Upkeep,
    /// An attempt that the application asked for.
    RequestedAttempt,
    Call(CallId, Option<OnProgress>),
}

impl Origin {
    /// Whether somebody is there to log in.
    pub fn is_attended(&self) -> bool {
        !matches!(self, Self::Upkeep)
    }
}

const WAITING: u8 = 0;
const WRITTEN: u8 = 1;
const WITHDRAWN: u8 = 2;

/// Settles the race between writing a request and giving up on it, so that "not sent" is never a
/// guess.
#[derive(Default)]
pub(crate) struct Ticket {
    pub origin: Origin,
    /// Extra headers, if the request goes over HTTP.
    pub headers: HeaderMap,
    state: AtomicU8,
    replied: AtomicBool,
    abandoned: CancellationToken,
}

impl Ticket {
    pub fn new(origin: Origin, headers: HeaderMap) -> Self {
        Self { origin, headers, ..Self::default() }
    }

    /// Claims the right to write the request. It is denied once the sender has given up.
    pub fn begin_write(&self) -> bool {
        self.state.compare_exchange(WAITING, WRITTEN, SeqCst, SeqCst) != Err(WITHDRAWN)
    }

    /// The write failed before its first byte.
    pub fn undo_write(&self) {
        self.state.store(WAITING, SeqCst);
    }

    /// Gives up on the request. Returns whether the server may have seen it.
    pub fn abandon(&self) -> bool {
        let written =
            self.state.compare_exchange(WAITING, WITHDRAWN, SeqCst, SeqCst) == Err(WRITTEN);
        self.abandoned.cancel();
        written
    }

    pub fn note_reply(&self) {
        self.replied.store(true, SeqCst);
    }

    pub fn has_reply(&self) -> bool {
        self.replied.load(SeqCst)
    }

    pub fn is_abandoned(&self) -> bool {
        self.abandoned.is_cancelled()
    }

    pub async fn unless_abandoned<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        self.abandoned.run_until_cancelled(future).await
    }
}
