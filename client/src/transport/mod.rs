#![allow(missing_docs, dead_code, unused)]
use crate::lifecycle::*;
use std::sync::Arc;
#[derive(Clone)]
pub struct Outgoing {
    pub message: serde_json::Value,
}
pub(crate) type OnProgress = Arc<dyn Fn(rmcp::model::ProgressNotificationParam) + Send + Sync>;
pub(crate) enum Origin {
    Upkeep,
    RequestedAttempt,
    Call(CallId, Option<OnProgress>),
}
pub(crate) enum Notice {
    Connected(Arc<crate::session::Session>, Arc<[rmcp::model::Tool]>),
    Report(Report),
    Event(crate::Event),
}
pub(crate) struct Notices(pub Epoch, pub tokio::sync::mpsc::Sender<(Epoch, Notice)>);
