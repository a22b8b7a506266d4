//! The protocol on one connection. rmcp numbers the requests, matches the replies and runs the
//! handlers.
//!
//! Nothing here times a call out or repeats it: dropping a future cancels its request.

mod bridge;
mod changes;
mod freshness;
mod handshake;
mod readable;
mod reopen;
mod requests;
mod responder;
mod subscriptions;

use std::{
    convert::Infallible,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicIsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded},
};
use http::HeaderMap;
use parking_lot::Mutex;
use rmcp::{
    Peer, RoleClient, ServiceError,
    model::{
        CancelledNotification, CancelledNotificationParam, ClientNotification, ClientRequest,
        CustomRequest, GetExtensions, NumberOrString, RequestId, RequestMetaObject, ServerPeerInfo,
        Tool,
    },
    service::{PeerRequestOptions, RunningService, serve_directly},
    transport::DynamicTransportError,
};
use serde_json::Value;
use tokio::{
    sync::{Notify, mpsc, watch},
    time::Instant,
};

pub(crate) use self::requests::Request;
use self::{bridge::Bridge, freshness::Listing, responder::Responder};
use crate::{
    context::Context,
    failure::{Cause, Delivery, Failure},
    lifecycle::{CloseMode, Report, TransportKind},
    message::{Initiator, ProgressToken, RequestNumber, SendTracker},
    policy::Era,
    retry_after::RetryAfter,
    transport::{Inbox, Incoming, Transport},
};

pub(crate) struct Session {
    context: Arc<Context>,
    transport: Transport,
    inbox: Arc<Inbox>,
    peer: Peer<RoleClient>,
    /// Shared with the [`Bridge`].
    queued: Arc<AtomicIsize>,
    service: Mutex<Option<RunningService<RoleClient, Responder>>>,
    /// Set by the handshake.
    server: OnceLock<Arc<ServerPeerInfo>>,
    /// Shared with the transport, which records each pause in it.
    retry_after: Arc<Mutex<RetryAfter>>,
    /// The `_meta` of every stateless request.
    stateless_meta: OnceLock<RequestMetaObject>,
    tools: Mutex<Arc<[Tool]>>,
    last_listing: watch::Sender<Option<Listing>>,
    /// Whether a page of any list has come.
    listed: AtomicBool,
    /// For requests whose futures were dropped. `Drop` cannot wait, so [`Session::run`] sends
    /// these.
    cancel: UnboundedSender<ClientNotification>,
    cancellations: Mutex<Option<UnboundedReceiver<ClientNotification>>>,
    sockets_renewed: Notify,
    /// Signalled when `subscriptions/listen` should name other resources.
    resources_changed: Notify,
}

impl Session {
    pub fn new(
        transport: Transport,
        inbox: Arc<Inbox>,
        incoming: mpsc::Receiver<Incoming>,
        retry_after: Arc<Mutex<RetryAfter>>,
    ) -> Self {
        let context = inbox.context.clone();
        let queued = Arc::<AtomicIsize>::default();
        let bridge = Bridge {
            transport: transport.clone(),
            inbox: inbox.clone(),
            incoming,
            queued: queued.clone(),
        };
        let service = serve_directly(Responder(inbox.clone()), bridge, None);
        let (cancel, cancellations) = unbounded();
        Self {
            context,
            transport,
            inbox,
            peer: service.peer().clone(),
            queued,
            service: Some(service).into(),
            server: OnceLock::new(),
            retry_after,
            stateless_meta: OnceLock::new(),
            tools: Mutex::default(),
            last_listing: watch::Sender::default(),
            listed: AtomicBool::default(),
            cancel,
            cancellations: Some(cancellations).into(),
            sockets_renewed: Notify::new(),
            resources_changed: Notify::new(),
        }
    }

    /// What the server said of itself in the handshake.
    pub fn server(&self) -> Option<&Arc<ServerPeerInfo>> {
        self.server.get()
    }

    pub fn transport_kind(&self) -> TransportKind {
        self.transport.kind()
    }

    /// Restores what the application had asked for, follows the server's changes and sends
    /// cancellations.
    pub async fn run(&self) -> Infallible {
        let cancellations = self.cancellations.lock().take().expect("a session runs once");
        let cancel = cancellations
            .for_each_concurrent(None, |cancellation| self.send_cancellation(cancellation).boxed())
            .boxed();
        futures::future::join3(self.restore_interests().boxed(), self.follow_changes(), cancel)
            .await;
        std::future::pending().await
    }

    /// A cancellation that fails is ignored, unless the failure shows that the session is gone.
    /// There may be no other sign of that.
    async fn send_cancellation(&self, cancellation: ClientNotification) {
        if let Err(ServiceError::TransportSend(error)) =
            self.peer.send_notification(cancellation).await
            && let failure @ Failure { cause: Cause::SessionLost, .. } = unwrap_failure(error)
        {
            self.inbox.notices.report(Report::Failed(failure)).await;
        }
    }

    /// Resolves when the child or the stream that carries the whole connection is gone.
    pub async fn disconnected(&self) -> Failure {
        self.inbox.ended().await;
        self.inbox.end_reason()
    }

    pub fn renew_sockets(&self) {
        self.transport.renew_sockets();
        if matches!(self.transport, Transport::Streamable(_)) {
            self.sockets_renewed.notify_waiters();
        }
    }

    pub async fn close(&self, mode: CloseMode) {
        self.inbox.end(Failure::new(Cause::Disconnected, "the connection was closed"));
        let service = self.service.lock().take();
        if let Some(service) = service {
            // An error here is a panic in rmcp's task, which has been reported where it happened.
            _ = service.cancel().await;
        }
        self.transport.close(mode).await;
    }

    /// What is left of the pause that the server has asked for.
    fn remaining_pause(&self) -> Duration {
        self.retry_after.lock().remaining(Instant::now()).unwrap_or_default()
    }

    fn era(&self) -> Era {
        match self.server() {
            Some(server) if server.protocol_version.has_initialize() => Era::Handshake,
            Some(_) => Era::Stateless,
            None => Era::Auto,
        }
    }

    /// Sends a request with the given method, and resolves with its result.
    async fn send_request(
        &self,
        method: &str,
        params: Value,
        initiator: &Initiator,
    ) -> Result<Value, Failure> {
        self.request(custom(method, params), SendTracker::new(initiator.clone(), HeaderMap::new()))
            .await
    }

    async fn request(
        &self,
        mut request: ClientRequest,
        tracker: SendTracker,
    ) -> Result<Value, Failure> {
        let tracker = Arc::new(tracker);
        let mut options = PeerRequestOptions::no_options();
        if self.era() == Era::Stateless || request.method() == "server/discover" {
            let mut meta = self.stateless_meta().clone();
            if let Some(level) = self.context.interests.log_level.lock().clone() {
                meta.insert("io.modelcontextprotocol/logLevel".to_owned(), level);
            }
            options = options.with_meta(meta);
        }
        request.extensions_mut().insert(tracker.clone());
        let Ok(handle) = self.peer.send_request_with_option(request, options).await else {
            return Err(self.inbox.end_reason().delivery(Delivery::NotSent));
        };
        self.queued.fetch_add(1, SeqCst);
        let mut pending = PendingRequest {
            session: self,
            number: if let RequestId::Number(id) = handle.id {
                Some(RequestNumber(id))
            } else {
                None
            },
            id: Some(handle.id),
            token: handle.progress_token.0,
            tracker,
        };
        let reply = handle.rx.await;
        pending.id = None;
        match reply {
            Ok(Ok(_)) => reply_result(pending.tracker.take_reply()),
            Ok(Err(ServiceError::TransportSend(error))) => Err(unwrap_failure(error)),
            Ok(Err(ServiceError::Cancelled { .. })) => {
                Err(Failure::new(Cause::Faulty, "the server cancelled the request"))
            }
            _ if pending.tracker.abandon() => Err(self.inbox.end_reason()),
            _ => Err(self.inbox.end_reason().delivery(Delivery::NotSent)),
        }
    }

    async fn notify(
        &self,
        mut notification: ClientNotification,
        initiator: &Initiator,
    ) -> Result<(), Failure> {
        notification
            .extensions_mut()
            .insert(Arc::new(SendTracker::new(initiator.clone(), HeaderMap::new())));
        match self.peer.send_notification(notification).await {
            Ok(()) => Ok(()),
            Err(ServiceError::TransportSend(error)) => Err(unwrap_failure(error)),
            Err(_) => Err(self.inbox.end_reason()),
        }
    }

    /// Whether a request that was sent is cancelled by a notification. Stateless HTTP only closes
    /// its response, and the requests that open a connection are never cancelled.
    fn cancels_by_notification(&self) -> bool {
        match self.era() {
            Era::Handshake => true,
            Era::Stateless => !matches!(self.transport, Transport::Streamable(_)),
            Era::Auto => false,
        }
    }
}

/// A request that rmcp has numbered. If this is dropped before the reply, the request is cancelled.
struct PendingRequest<'a> {
    session: &'a Session,
    number: Option<RequestNumber>,
    /// `None` once it has ended.
    id: Option<RequestId>,
    token: NumberOrString,
    tracker: Arc<SendTracker>,
}

impl Drop for PendingRequest<'_> {
    fn drop(&mut self) {
        let written = self.tracker.abandon();
        if let Some(number) = self.number {
            self.session.inbox.forget_request(number);
        }
        if let NumberOrString::Number(token) = self.token {
            self.session.inbox.forget_progress(ProgressToken(token));
        }
        let Some(id) = self.id.take() else { return };
        // rmcp forgets a request only when it sees the cancellation go by. If the server must not
        // see one, its tracker is abandoned beforehand, so that the transport drops it.
        let tracker = Arc::new(SendTracker::default());
        if !(written && self.session.cancels_by_notification()) {
            tracker.abandon();
        }
        let params = CancelledNotificationParam::new(
            Some(id),
            Some("the client stopped waiting".to_owned()),
        );
        let mut notification = ClientNotification::from(CancelledNotification::new(params));
        notification.extensions_mut().insert(tracker);
        _ = self.session.cancel.unbounded_send(notification);
    }
}

/// Recovers our transport's failure from the box in which rmcp returns it.
fn unwrap_failure(error: DynamicTransportError) -> Failure {
    error
        .error
        .downcast()
        .map_or_else(|other| Failure::new(Cause::Faulty, other), |failure| *failure)
}

fn custom(method: &str, params: Value) -> ClientRequest {
    ClientRequest::CustomRequest(CustomRequest::new(method, Some(params)))
}

/// The result in a reply. A reply that contradicts itself is not guessed at.
fn reply_result(mut reply: Value) -> Result<Value, Failure> {
    let malformed = |what: &str| Failure::new(Cause::Faulty, format!("the server's reply {what}"));
    let mut take = |member| reply.get_mut(member).map(Value::take).unwrap_or_default();
    match (take("result"), take("error")) {
        (result @ Value::Object(_), Value::Null) => Ok(result),
        (Value::Null, Value::Null) => Err(match reply["unreadable"].as_str() {
            Some(why) => malformed(&format!("cannot be read: {why}")),
            None => malformed("has neither a result nor an error"),
        }),
        (Value::Null, error) => Err(serde_json::from_value(error)
            .map_or_else(|_| malformed("has a malformed error"), Failure::rejected)),
        (_, Value::Null) => Err(malformed("has a result that is not an object")),
        _ => Err(malformed("has both a result and an error")),
    }
}
