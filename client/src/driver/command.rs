//! What a client's handles send to its driver.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::oneshot;

use crate::{
    call_options::CallOptions, config::Source, error::Error, lifecycle::CallId, session::Request,
};

/// What a handle asks of the driver.
pub(crate) enum Command {
    /// Without a waiter, the start cannot be abandoned.
    Start(Option<oneshot::Sender<Result<(), Error>>>),
    /// A waiter for the start has gone.
    AbandonStart,
    Call(CallId, Call),
    Cancel(CallId),
    Reconnect(Option<Box<dyn Source>>),
    Close,
}

pub(crate) struct Call {
    pub request: Arc<Request>,
    pub options: CallOptions,
    pub reply: oneshot::Sender<Result<Value, Error>>,
}
