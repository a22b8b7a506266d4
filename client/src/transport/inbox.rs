//! Dispatches a connection's incoming messages.
//!
//! rmcp is told of replies and of the server's requests, but not what they hold, which it would log
//! unmasked. Notifications are dealt with here, in order, since rmcp would spawn a task for each.
//! Every queue is bounded, so a flood slows the reader down.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use futures::FutureExt;
use parking_lot::Mutex;
use rmcp::model::{
    CustomRequest, CustomResult, GetExtensions, RequestId, ServerJsonRpcMessage,
    ServerNotification, ServerRequest, ServerResult,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Notify, Semaphore, mpsc, watch};
use tokio_util::sync::CancellationToken;
use tracing::Level;

use super::{
    NoticeSender,
    frame::{number, parse, reply_id},
};
use crate::{
    context::Context,
    event::Event,
    failure::{Cause, Failure},
    lifecycle::Report,
    message::{Initiator, ProgressToken, RequestNumber, SendTracker},
    seams::MessageLayer,
};

/// The most requests from a server that are handled at once. Further ones are dropped.
const MAX_SERVER_REQUESTS: usize = 1024;

/// In the extensions of a request that rmcp is told of: the whole request.
#[derive(Clone)]
pub(crate) struct Question(pub Arc<Value>);

/// Boxed, because a channel reserves room for 32 items, and a message has 400 bytes.
pub(crate) type Incoming = Box<ServerJsonRpcMessage>;

pub(crate) struct Inbox {
    pub context: Arc<Context>,
    pub notices: NoticeSender,
    pub layer: Option<Arc<dyn MessageLayer>>,
    /// Signalled when the server accepts a stream of change notifications.
    pub subscribed: Notify,
    /// The resources that the server named when it last did so in 2026-07-28.
    pub granted_resources: watch::Sender<Vec<String>>,
    /// One permit for each request of the server's that is being handled or answered.
    pub server_requests: Arc<Semaphore>,
    messages: mpsc::Sender<Incoming>,
    by_number: Mutex<BTreeMap<RequestNumber, Arc<SendTracker>>>,
    by_progress_token: Mutex<BTreeMap<ProgressToken, Arc<SendTracker>>>,
    end_reason: OnceLock<Failure>,
    ended: CancellationToken,
}

impl Inbox {
    pub fn new(
        context: Arc<Context>,
        notices: NoticeSender,
    ) -> (Arc<Self>, mpsc::Receiver<Incoming>) {
        let (messages, receiver) = mpsc::channel(16);
        let inbox = Self {
            layer: context.seams.message_layer(),
            context,
            notices,
            subscribed: Notify::new(),
            server_requests: Arc::new(Semaphore::new(MAX_SERVER_REQUESTS)),
            messages,
            granted_resources: watch::Sender::default(),
            by_number: Mutex::default(),
            by_progress_token: Mutex::default(),
            end_reason: OnceLock::new(),
            ended: CancellationToken::new(),
        };
        (Arc::new(inbox), receiver)
    }

    /// Ends the connection. What was delivered before still arrives; every other request fails.
    pub fn end(&self, failure: Failure) {
        self.end_reason.get_or_init(|| failure);
        self.ended.cancel();
    }

    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }

    /// Why the connection ended.
    pub fn end_reason(&self) -> Failure {
        self.end_reason
            .get()
            .cloned()
            .unwrap_or_else(|| Failure::new(Cause::Disconnected, "the connection closed"))
    }

    pub fn expect_reply(&self, number: RequestNumber, tracker: &Arc<SendTracker>) {
        let mut trackers = self.by_number.lock();
        if !tracker.is_abandoned() {
            trackers.insert(number, tracker.clone());
        }
    }

    pub fn forget_request(&self, number: RequestNumber) {
        self.by_number.lock().remove(&number);
    }

    pub fn expect_progress(&self, token: ProgressToken, tracker: &Arc<SendTracker>) {
        let mut trackers = self.by_progress_token.lock();
        if !tracker.is_abandoned() {
            trackers.insert(token, tracker.clone());
        }
    }

    pub fn forget_progress(&self, token: ProgressToken) {
        self.by_progress_token.lock().remove(&token);
    }

    /// Takes in a line, body or event. Returns whether it held the reply to `awaited`.
    pub async fn deliver(&self, frame: Bytes, awaited: Option<RequestNumber>) -> bool {
        let Some(layer) = &self.layer else { return self.dispatch_frame(&frame, awaited).await };
        let frames = match layer.receive(frame) {
            Ok(frames) => frames,
            Err(failure) => {
                self.end(failure);
                return false;
            }
        };
        let mut answered = false;
        for frame in frames {
            answered |= self.dispatch_frame(&frame, awaited).await;
        }
        answered
    }

    async fn dispatch_frame(&self, frame: &[u8], awaited: Option<RequestNumber>) -> bool {
        let frame = frame.strip_prefix("\u{feff}".as_bytes()).unwrap_or(frame).trim_ascii();
        let mut answered = false;
        for message in parse(frame) {
            if message["method"].is_string() {
                Box::pin(self.dispatch_method(message)).await;
            } else if let Some(id) = reply_id(&message) {
                answered |= awaited == Some(id);
                // The session reads the envelope itself, so that a malformed reply fails its
                // request at once.
                let Some(tracker) = self.by_number.lock().get(&id).cloned() else { continue };
                tracker.put_reply(message);
                let reply = ServerResult::CustomResult(CustomResult(Value::Null));
                self.forward(ServerJsonRpcMessage::response(reply, RequestId::Number(id.0))).await;
            } else if !frame.is_empty() {
                let start = String::from_utf8_lossy(&frame[..frame.len().min(200)]);
                self.context.log.write(Level::DEBUG, "skipped output", &start);
            }
        }
        answered
    }

    async fn dispatch_method(&self, mut message: Value) {
        let Ok(id) = RequestId::deserialize(&message["id"]) else {
            let params = message["params"].take();
            let method = message["method"].as_str().unwrap_or_default();
            return self.handle_notification(method, params).await;
        };
        let Ok(permit) = self.server_requests.clone().try_acquire_owned() else {
            return self.context.log.write(
                Level::WARN,
                "client",
                "dropped a request: too many are open",
            );
        };
        let mut request = ServerRequest::CustomRequest(CustomRequest::new("request", None));
        request.extensions_mut().insert(Question(Arc::new(message)));
        request.extensions_mut().insert(Arc::new(permit));
        self.forward(ServerJsonRpcMessage::request(request, id)).await;
    }

    async fn handle_notification(&self, method: &str, params: Value) {
        match method.strip_prefix("notifications/").unwrap_or_default() {
            "tools/list_changed" => self.notices.report(Report::ToolsChanged).await,
            "resources/list_changed" => self.notices.emit(Event::ResourcesChanged).await,
            "prompts/list_changed" => self.notices.emit(Event::PromptsChanged).await,
            "resources/updated" => self.resource_updated(&params).await,
            "subscriptions/acknowledged" => {
                let granted = Vec::deserialize(&params["notifications"]["resourceSubscriptions"]);
                self.granted_resources.send_replace(granted.unwrap_or_default());
                self.subscribed.notify_one();
            }
            "progress" => self.progress(params).await,
            "message" => self.log(&params),
            "cancelled" => {
                let params = json!({ "requestId": params["requestId"] });
                if let Ok(cancelled) =
                    serde_json::from_value(json!({ "method": method, "params": params }))
                {
                    let cancelled = ServerNotification::CancelledNotification(cancelled);
                    self.forward(ServerJsonRpcMessage::notification(cancelled)).await;
                }
            }
            _ => {}
        }
    }

    /// The URI may be that of a part of what was subscribed to, so it is not compared.
    async fn resource_updated(&self, params: &Value) {
        if let Some(uri) = params["uri"].as_str() {
            self.notices.emit(Event::ResourceUpdated { uri: uri.to_owned() }).await;
        }
    }

    async fn progress(&self, params: Value) {
        let token = number(&params["progressToken"]).map(ProgressToken);
        let tracker = token.and_then(|token| self.by_progress_token.lock().get(&token).cloned());
        let Some(Initiator::Call(call, on_progress)) =
            tracker.as_ref().map(|tracker| &tracker.initiator)
        else {
            return;
        };
        if let (Some(on_progress), Ok(progress)) = (on_progress, serde_json::from_value(params)) {
            on_progress(progress);
        }
        self.notices.report(Report::Progress(*call)).await;
    }

    fn log(&self, params: &Value) {
        let level = match params["level"].as_str() {
            Some("debug") => Level::DEBUG,
            Some("warning") => Level::WARN,
            Some("error" | "critical" | "alert" | "emergency") => Level::ERROR,
            _ => Level::INFO,
        };
        match &params["data"] {
            Value::String(text) => self.context.log.write(level, "log", text),
            data => self.context.log.write(level, "log", &data.to_string()),
        }
    }

    fn forward(&self, message: ServerJsonRpcMessage) -> impl Future<Output = ()> {
        // Once the connection is closing, nobody reads.
        self.messages.send(Box::new(message)).map(drop)
    }
}
