//! Where a connection's incoming frames are parsed and sorted.
//!
//! Replies and the server's requests go on to rmcp. Notifications are dealt with here, in order,
//! since rmcp would spawn a task for each. Every queue is bounded, so a flood slows the reader
//! down.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use parking_lot::Mutex;
use rmcp::model::{
    CustomRequest, CustomResult, GetExtensions, RequestId, ServerJsonRpcMessage,
    ServerNotification, ServerRequest, ServerResult,
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;
use tracing::Level;

use super::Notices;
use crate::{
    context::Context,
    event::Event,
    failure::{Cause, Failure},
    lifecycle::Report,
    message::{Origin, Ticket},
    seams::MessageLayer,
};

/// The most requests from a server that are handled at once. Further ones are dropped.
const MAX_SERVER_REQUESTS: usize = 1024;

pub(crate) struct Inbox {
    pub context: Arc<Context>,
    pub notices: Notices,
    pub layer: Option<Arc<dyn MessageLayer>>,
    /// Signalled when the server accepts a stream of change notifications.
    pub subscribed: Notify,
    /// One permit for each request of the server's that is being handled or answered.
    pub server_requests: Arc<Semaphore>,
    messages: mpsc::Sender<ServerJsonRpcMessage>,
    by_progress_token: Mutex<BTreeMap<i64, Arc<Ticket>>>,
    ending: OnceLock<Failure>,
    ended: CancellationToken,
}

impl Inbox {
    pub fn new(
        context: Arc<Context>,
        notices: Notices,
    ) -> (Arc<Self>, mpsc::Receiver<ServerJsonRpcMessage>) {
        let (messages, receiver) = mpsc::channel(16);
        let inbox = Self {
            layer: context.seams.message_layer(),
            context,
            notices,
            subscribed: Notify::new(),
            server_requests: Arc::new(Semaphore::new(MAX_SERVER_REQUESTS)),
            messages,
            by_progress_token: Mutex::default(),
            ending: OnceLock::new(),
            ended: CancellationToken::new(),
        };
        (Arc::new(inbox), receiver)
    }

    /// Ends the connection. What was delivered before still arrives; every other request fails.
    pub fn end(&self, failure: Failure) {
        self.ending.get_or_init(|| failure);
        self.ended.cancel();
    }

    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }

    /// Why the connection ended.
    pub fn ending(&self) -> Failure {
        self.ending
            .get()
            .cloned()
            .unwrap_or_else(|| Failure::new(Cause::Disconnected, "the connection closed"))
    }

    pub fn expect_progress(&self, token: i64, ticket: &Arc<Ticket>) {
        let mut tickets = self.by_progress_token.lock();
        if !ticket.is_abandoned() {
            tickets.insert(token, ticket.clone());
        }
    }

    pub fn forget_progress(&self, token: i64) {
        self.by_progress_token.lock().remove(&token);
    }

    /// Takes in a line, body or event. Returns whether it held the reply to `awaited`.
    pub async fn deliver(&self, frame: Bytes, awaited: Option<i64>) -> bool {
        let Some(layer) = &self.layer else { return self.sort_frame(&frame, awaited).await };
        let frames = layer.receive(frame).map_err(|failure| self.end(failure)).unwrap_or_default();
        let mut answered = false;
        for frame in frames {
            answered |= self.sort_frame(&frame, awaited).await;
        }
        answered
    }

    async fn sort_frame(&self, frame: &[u8], awaited: Option<i64>) -> bool {
        let frame = frame.strip_prefix("\u{feff}".as_bytes()).unwrap_or(frame).trim_ascii();
        let mut answered = false;
        for message in parse(frame) {
            if message["method"].is_string() {
                self.sort_call(message).await;
            } else if let Some(id) = reply_id(&message) {
                answered |= awaited == Some(id);
                // The session reads the envelope itself, so that a malformed reply fails its
                // request at once.
                let reply = ServerResult::CustomResult(CustomResult(message));
                self.forward(ServerJsonRpcMessage::response(reply, RequestId::Number(id))).await;
            } else if !frame.is_empty() {
                let start = String::from_utf8_lossy(&frame[..frame.len().min(200)]);
                self.context.log.write(Level::DEBUG, "skipped output", &start);
            }
        }
        answered
    }

    async fn sort_call(&self, mut message: Value) {
        let params = message["params"].take();
        let method = message["method"].as_str().unwrap_or_default();
        let Ok(id) = RequestId::deserialize(&message["id"]) else {
            return self.notify(method, params).await;
        };
        let Ok(permit) = self.server_requests.clone().try_acquire_owned() else {
            return self.context.log.write(
                Level::WARN,
                "client",
                "dropped a request: too many are open",
            );
        };
        let params = Some(params).filter(Value::is_object);
        let mut request = ServerRequest::CustomRequest(CustomRequest::new(method, params));
        request.extensions_mut().insert(Arc::new(permit));
        self.forward(ServerJsonRpcMessage::request(request, id)).await;
    }

    async fn notify(&self, method: &str, params: Value) {
        match method.strip_prefix("notifications/").unwrap_or_default() {
            "tools/list_changed" => self.notices.report(Report::ToolsChanged).await,
            "resources/list_changed" => self.notices.emit(Event::ResourcesChanged).await,
            "prompts/list_changed" => self.notices.emit(Event::PromptsChanged).await,
            "subscriptions/acknowledged" => self.subscribed.notify_one(),
            "progress" => self.progress(params).await,
            "message" => self.log(&params),
            "cancelled" => {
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

    async fn progress(&self, params: Value) {
        let token = number(&params["progressToken"]);
        let ticket = token.and_then(|token| self.by_progress_token.lock().get(&token).cloned());
        let Some(Origin::Call(call, on_progress)) = ticket.as_ref().map(|ticket| &ticket.origin)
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

    async fn forward(&self, message: ServerJsonRpcMessage) {
        // Once the connection is closing, nobody reads.
        _ = self.messages.send(message).await;
    }
}

/// The messages of a frame, which may be a batch.
fn parse(frame: &[u8]) -> Vec<Value> {
    #[derive(Deserialize)]
    struct Outline {
        jsonrpc: String,
        id: Value,
        method: Option<IgnoredAny>,
    }
    match serde_json::from_slice(frame) {
        Ok(Value::Array(batch)) => batch,
        Ok(message) => vec![message],
        // A reply with invalid UTF-8, or nested too deeply, can still tell us which request has
        // failed.
        Err(error) => match serde_json::from_str(&String::from_utf8_lossy(frame)) {
            Ok(Outline { jsonrpc, id, method: None }) => {
                vec![json!({ "jsonrpc": jsonrpc, "id": id, "unreadable": error.to_string() })]
            }
            _ => vec![Value::Null],
        },
    }
}

/// The request that a message answers. A line of structured logging may have an `id` too, but no
/// more.
fn reply_id(message: &Value) -> Option<i64> {
    number(&message["id"])
        .filter(|_| message.get("jsonrpc").is_some() || message["result"].is_object())
}

/// Our ids and tokens are integers. Some servers echo them as strings or as floats.
fn number(value: &Value) -> Option<i64> {
    match value {
        Value::String(text) => text.parse().ok(),
        _ => value.as_f64().filter(|number| number.fract() == 0.0).map(|number| number as i64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replies(frame: &[u8]) -> Vec<i64> {
        parse(frame).iter().filter_map(reply_id).collect()
    }

    #[test]
    fn replies_are_matched_despite_the_usual_quirks() {
        assert_eq!(replies(br#"{"jsonrpc":"2.0","id":"7","result":{}}"#), [7]);
        assert_eq!(replies(br#"{"id":7.0,"result":{}}"#), [7]);
        assert_eq!(
            replies(br#"[{"jsonrpc":"2.0","id":1,"result":{}},{"jsonrpc":"2.0","id":2}]"#),
            [1, 2]
        );
    }

    #[test]
    fn an_unreadable_reply_still_names_its_request() {
        assert_eq!(replies(b"{\"jsonrpc\":\"2.0\",\"id\":3,\"result\":\"\xff\"}"), [3]);
        let deep = format!(
            r#"{{"jsonrpc":"2.0","result":{}{},"id":4}}"#,
            "[".repeat(99_999),
            "]".repeat(99_999)
        );
        assert_eq!(replies(deep.as_bytes()), [4]);
    }

    #[test]
    fn banners_and_structured_logs_answer_nothing() {
        for junk in [
            "Listening...",
            "42",
            r#"{"level":"error","id":3,"error":"disk"}"#,
            r#"{"jsonrpc":"2.0","id":3"#,
        ] {
            assert!(replies(junk.as_bytes()).is_empty(), "{junk}");
        }
    }
}
