//! An outgoing JSON-RPC message, and the state that its sender shares with the transport.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU8, Ordering::SeqCst},
};

use http::HeaderMap;
use parking_lot::Mutex;
use rmcp::model::ProgressNotificationParam;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::lifecycle::CallId;

/// The JSON-RPC id of one of our requests. rmcp always uses integers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RequestNumber(pub i64);

/// The token under which the server reports the progress of one of our requests.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ProgressToken(pub i64);

/// A JSON-RPC message on its way to the server.
#[derive(Clone)]
pub struct Outgoing {
    /// The whole message.
    pub message: Value,
    pub(crate) tracker: Arc<SendTracker>,
}

impl Outgoing {
    /// The method, unless this is a response.
    pub fn method(&self) -> Option<&str> {
        self.message["method"].as_str()
    }

    /// The id of the reply that this message expects.
    pub(crate) fn request_id(&self) -> Option<RequestNumber> {
        self.method()?;
        self.message["id"].as_i64().map(RequestNumber)
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(&self.message).expect("a JSON value serializes")
    }
}

pub(crate) type OnProgress = Arc<dyn Fn(ProgressNotificationParam) + Send + Sync>;

/// On whose behalf a message is sent.
#[derive(Clone, Default)]
pub(crate) enum Initiator {
    /// The client itself: a probe, a refresh of the tools, or an attempt that nobody asked for.
    #[default]
    Background,
    /// An attempt that the application asked for.
    RequestedAttempt,
    Call(CallId, Option<OnProgress>),
}

/// Whether a person waits for a request, and so may be asked to log in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Interaction {
    Interactive,
    Background,
}

impl Initiator {
    pub fn interaction(&self) -> Interaction {
        match self {
            Self::Background => Interaction::Background,
            Self::RequestedAttempt | Self::Call(..) => Interaction::Interactive,
        }
    }
}

const WAITING: u8 = 0;
const WRITTEN: u8 = 1;
const WITHDRAWN: u8 = 2;

/// Tracks whether a message has been written. The transport and a sender that gives up race to
/// change its state, and only one wins, so "not sent" is never a guess.
#[derive(Default)]
pub(crate) struct SendTracker {
    pub initiator: Initiator,
    /// Extra headers, if the request goes over HTTP.
    pub headers: HeaderMap,
    state: AtomicU8,
    /// The reply travels here and not through rmcp, whose log would show it unmasked.
    reply: Mutex<Option<Value>>,
    replied: AtomicBool,
    abandoned: CancellationToken,
}

impl SendTracker {
    pub fn new(initiator: Initiator, headers: HeaderMap) -> Self {
        Self { initiator, headers, ..Self::default() }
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

    /// Keeps the first reply.
    pub fn put_reply(&self, reply: Value) {
        self.reply.lock().get_or_insert(reply);
    }

    pub fn take_reply(&self) -> Value {
        self.replied.store(true, SeqCst);
        self.reply.lock().take().unwrap_or_default()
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
