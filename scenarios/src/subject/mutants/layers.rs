//! Wraps a bug around a connection's HTTP exchanges or its messages.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture};
use http::{Method, Request};
use mcp_resilient_client::{
    env::Environment,
    seams::{Failure, HttpLayer, HttpResponse, MessageLayer, Next, Outgoing, Sending},
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::Parts;

/// A key-value store in which a hook keeps its state.
#[derive(Clone, Default)]
pub(super) struct Store(Arc<Mutex<BTreeMap<String, Value>>>);

impl Store {
    /// Returns what was there before.
    pub fn put(&self, key: impl ToString, value: impl Into<Value>) -> Option<Value> {
        self.0.lock().insert(key.to_string(), value.into())
    }

    pub fn get(&self, key: impl ToString) -> Option<Value> {
        self.0.lock().get(&key.to_string()).cloned()
    }
}

#[derive(Clone)]
pub(super) struct HookState {
    /// Lasts as long as the connection.
    pub connection: Store,
    /// Lasts as long as the client.
    pub client: Store,
}

/// An HTTP request that a bug may change, and send as often as it likes.
#[derive(Clone)]
pub(super) struct Exchange {
    pub request: Request<Bytes>,
    pub state: HookState,
    next: Next<Request<Bytes>, HttpResponse>,
    environment: Arc<dyn Environment>,
}

impl Exchange {
    pub fn send(&self) -> Sending<HttpResponse> {
        (self.next)(self.request.clone())
    }

    pub fn sleep(&self, millis: u64) -> BoxFuture<'static, ()> {
        self.environment.sleep_until(Instant::now() + Duration::from_millis(millis)).boxed()
    }

    pub fn calls(&self, method: &str) -> bool {
        parse(self.request.body())["method"] == method
    }

    /// Whether it asks for notifications over Streamable HTTP.
    pub fn listens(&self) -> bool {
        let header = |name| self.request.headers().get(name).map(|value| value.as_bytes());
        let resumes_reply = header("last-event-id").is_some_and(|id| id.starts_with(b"r"));
        let in_session = header("mcp-protocol-version").is_some();
        (self.request.method() == Method::GET && in_session && !resumes_reply)
            || self.calls("subscriptions/listen")
    }
}

/// The result of an HTTP hook.
pub(super) type HttpResult = Result<HttpResponse, Failure>;
/// The result of a hook on an incoming frame: the frame to parse in its place, or `None` to drop
/// it.
pub(super) type FrameResult = Result<Option<Bytes>, Failure>;

/// The message in a frame, or `Null`.
pub(super) fn parse(frame: &[u8]) -> Value {
    serde_json::from_slice(frame).unwrap_or_default()
}

/// The frame as it is, unless `edit` changes its message.
pub(super) fn edited(frame: Bytes, edit: impl FnOnce(&mut Value) -> Option<()>) -> FrameResult {
    let mut message = parse(&frame);
    Ok(Some(edit(&mut message).map_or(frame, |()| message.to_string().into())))
}

/// The response with `from` replaced in each piece of its body.
pub(super) fn replacing(
    response: HttpResponse,
    from: &'static str,
    to: &'static str,
) -> HttpResponse {
    let replace = move |piece: Bytes| match str::from_utf8(&piece) {
        Ok(text) if text.contains(from) => text.replace(from, to).into(),
        _ => piece,
    };
    response.map(|body| body.map_ok(replace).boxed())
}

type OnHttp = Arc<dyn Fn(Exchange) -> Sending<HttpResponse> + Send + Sync>;
/// Returns the message to send in place of this one.
type OnSend = fn(&HookState, Value) -> Option<Value>;
type OnReceive = fn(&HookState, Bytes) -> FrameResult;

impl Parts {
    pub(super) fn on_http<F>(&mut self, hook: impl Fn(Exchange) -> F + Send + Sync + 'static)
    where
        F: Future<Output = HttpResult> + Send + 'static,
    {
        self.seams = self.seams.clone().http(self.http_layers(hook));
    }

    /// The same for the exchanges with the authorization server.
    pub(super) fn on_oauth<F>(&mut self, hook: impl Fn(Exchange) -> F + Send + Sync + 'static)
    where
        F: Future<Output = HttpResult> + Send + 'static,
    {
        self.seams = self.seams.clone().oauth(self.http_layers(hook));
    }

    fn http_layers<F, H>(&self, hook: H) -> impl Fn() -> HookedHttp + use<F, H>
    where
        F: Future<Output = HttpResult> + Send + 'static,
        H: Fn(Exchange) -> F + Send + Sync + 'static,
    {
        let hook: OnHttp = Arc::new(move |exchange| hook(exchange).boxed());
        let (client, environment) = (Store::default(), self.environment.clone());
        move || HookedHttp {
            hook: hook.clone(),
            state: HookState { connection: Store::default(), client: client.clone() },
            environment: environment.clone(),
        }
    }

    pub(super) fn on_send(&mut self, hook: OnSend) {
        self.on_messages(hook, |_, frame| Ok(Some(frame)));
    }

    pub(super) fn on_receive(&mut self, hook: OnReceive) {
        self.on_messages(|_, message| Some(message), hook);
    }

    pub(super) fn on_messages(&mut self, on_send: OnSend, on_receive: OnReceive) {
        let client = Store::default();
        self.seams = self.seams.clone().messages(move || HookedMessages {
            on_send,
            on_receive,
            state: HookState { connection: Store::default(), client: client.clone() },
        });
    }
}

struct HookedHttp {
    hook: OnHttp,
    state: HookState,
    environment: Arc<dyn Environment>,
}

impl HttpLayer for HookedHttp {
    fn send(
        &self,
        request: Request<Bytes>,
        next: Next<Request<Bytes>, HttpResponse>,
    ) -> Sending<HttpResponse> {
        let (state, environment) = (self.state.clone(), self.environment.clone());
        (self.hook)(Exchange { request, state, next, environment })
    }
}

struct HookedMessages {
    on_send: OnSend,
    on_receive: OnReceive,
    state: HookState,
}

impl MessageLayer for HookedMessages {
    fn send(&self, mut outgoing: Outgoing, next: Next<Outgoing, ()>) -> Sending<()> {
        let Some(message) = (self.on_send)(&self.state, outgoing.message.take()) else {
            return async { Ok(()) }.boxed();
        };
        outgoing.message = message;
        next(outgoing)
    }

    fn receive(&self, frame: Bytes) -> Result<Vec<Bytes>, Failure> {
        Ok(Vec::from_iter((self.on_receive)(&self.state, frame)?))
    }
}
