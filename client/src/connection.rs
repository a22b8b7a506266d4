//! The task of one connection: open a transport, perform the handshake, keep it running, and close
//! it when told.

use std::{pin::pin, sync::Arc};

use futures::FutureExt;
use parking_lot::Mutex;
use rmcp::model::Tool;
use tokio::{sync::oneshot, time::Instant};

use crate::{
    auth::Authorizer,
    config::{Endpoint, HttpEndpoint, HttpKind},
    context::Context,
    failure::{Cause, Failure},
    lifecycle::{CloseMode, Report},
    message::Initiator,
    policy::Era,
    retry_after::RetryAfter,
    session::Session,
    transport::{Http, Inbox, NoticeSender, Sse, Stdio, Streamable, Transport},
};

/// An endpoint and what has been learnt of it. It lasts until the entry changes.
pub(crate) struct Target {
    pub endpoint: Endpoint,
    pub authorizer: Option<Authorizer>,
    era: Mutex<Era>,
    /// The transport to try first, if the entry names none. It is the one that worked last.
    http_transport: Mutex<HttpTransport>,
}

impl Target {
    pub fn new(endpoint: Endpoint, authorizer: Option<Authorizer>) -> Self {
        Self { endpoint, authorizer, era: Mutex::default(), http_transport: Mutex::default() }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum HttpTransport {
    #[default]
    Streamable,
    Sse,
}

impl HttpTransport {
    fn other(self) -> Self {
        match self {
            Self::Streamable => Self::Sse,
            Self::Sse => Self::Streamable,
        }
    }
}

/// What the driver needs in order to use a connection. It is sent just before `Report::Connected`.
pub(crate) struct Established {
    pub session: Arc<Session>,
    pub tools: Arc<[Tool]>,
}

pub(crate) struct Connection {
    context: Arc<Context>,
    notices: NoticeSender,
    initiator: Initiator,
    retry_after: Arc<Mutex<RetryAfter>>,
    /// Stored before the handshake, so that an interrupted attempt is closed like any other.
    session: Option<Arc<Session>>,
}

impl Connection {
    pub fn new(context: Arc<Context>, notices: NoticeSender, initiator: Initiator) -> Self {
        let retry_after = Arc::new(Mutex::new(RetryAfter::new(context.policy.retry_after_max)));
        Self { context, notices, initiator, retry_after, session: None }
    }

    /// Connects, sends the session through `established`, and reports a failure if there is one.
    /// Either way the connection stays until `close` says how to close it.
    pub async fn run(
        mut self,
        target: Result<Arc<Target>, Failure>,
        established: oneshot::Sender<Established>,
        mut close: oneshot::Receiver<CloseMode>,
    ) {
        let notices = self.notices.clone();
        let until_failure = async {
            let failure = match target {
                Ok(target) => self.serve(&target, established).await,
                Err(failure) => failure,
            };
            let retry_after =
                self.retry_after.lock().for_next_attempt(Instant::now(), failure.retry_after);
            let turned_away = failure.turned_away && retry_after.is_none();
            notices.report(Report::Failed(Failure { retry_after, turned_away, ..failure })).await;
            std::future::pending().await
        };
        let mode = tokio::select! {
            biased;
            mode = &mut close => mode.unwrap_or(CloseMode::Abrupt),
            never = until_failure => never,
        };
        // Let the calls that failed with this connection return before the close does its work.
        tokio::task::yield_now().await;
        if let Some(session) = self.session.take() {
            session.close(mode).boxed().await;
        }
        notices.report(Report::Closed).await;
    }

    /// Connects, lists the tools and keeps the session running. Resolves when that fails.
    async fn serve(
        &mut self,
        target: &Target,
        established: oneshot::Sender<Established>,
    ) -> Failure {
        // Each step is boxed, so that an idle connection does not keep its memory.
        let session = match self.establish(target).boxed().await {
            Ok(session) => session,
            Err(failure) => return failure,
        };
        let foreground = pin!(async {
            let tools = match session.list_tools(&self.initiator).boxed().await {
                Ok(tools) => tools,
                Err(failure) => return failure,
            };
            // The driver has dropped the receiver if it is closing this connection already.
            _ = established.send(Established { session: session.clone(), tools });
            self.notices.report(Report::Connected(session.transport_kind())).await;
            session.disconnected().await
        });
        // The notification stream goes first, so that no change falls between it and the list.
        let mut background = session.run().boxed();
        _ = futures::poll!(&mut background);
        tokio::select! {
            biased;
            failure = foreground => failure,
            never = background => match never {},
        }
    }

    /// Opens a session. If the entry names no HTTP transport, it falls back from one to the other.
    async fn establish(&mut self, target: &Target) -> Result<Arc<Session>, Failure> {
        let first = match &target.endpoint {
            Endpoint::Http(HttpEndpoint { kind: HttpKind::Auto, .. }) => {
                *target.http_transport.lock()
            }
            Endpoint::Http(HttpEndpoint { kind: HttpKind::Sse, .. }) => {
                return self.open(target, HttpTransport::Sse).await;
            }
            _ => return self.open(target, HttpTransport::default()).await,
        };
        let refusal = match self.open(target, first).await {
            Err(failure) if is_wrong_transport(&failure) => failure,
            outcome => return outcome,
        };
        if let Some(session) = self.session.take() {
            session.close(CloseMode::Abrupt).boxed().await;
        }
        self.retry_after.lock().begin_fallback(refusal.retry_after);
        match self.open(target, first.other()).await {
            Ok(session) => {
                self.retry_after.lock().fallback_succeeded();
                *target.http_transport.lock() = first.other();
                Ok(session)
            }
            // Both transports were refused. The first refusal says more about the cause.
            Err(Failure { cause: Cause::Faulty | Cause::Rejected, retry_after: None, .. }) => {
                Err(refusal)
            }
            Err(failure) => Err(failure),
        }
    }

    /// Opens a transport and performs the handshake. A stdio endpoint ignores `http_transport`.
    async fn open(
        &mut self,
        target: &Target,
        http_transport: HttpTransport,
    ) -> Result<Arc<Session>, Failure> {
        let (inbox, incoming) = Inbox::new(self.context.clone(), self.notices.clone());
        let transport = match &target.endpoint {
            Endpoint::Stdio(command) => {
                self.notices.report(Report::Spawned).await;
                Transport::Stdio(Stdio::open(command, inbox.clone()).await?.into())
            }
            Endpoint::Http(endpoint) => {
                let http = Http::new(
                    self.context.clone(),
                    endpoint.clone(),
                    target.authorizer.clone(),
                    self.retry_after.clone(),
                );
                match http_transport {
                    HttpTransport::Streamable => {
                        Transport::Streamable(Streamable::new(http, inbox.clone()).into())
                    }
                    HttpTransport::Sse => {
                        let sse = Sse::open(http, inbox.clone(), self.initiator.interaction());
                        Transport::Sse(sse.boxed().await?.into())
                    }
                }
            }
        };
        let session = Session::new(transport, inbox, incoming, self.retry_after.clone());
        let session = self.session.insert(Arc::new(session));
        // HTTP+SSE is older than the stateless revision.
        let mut era = match http_transport {
            HttpTransport::Sse => Era::Handshake,
            HttpTransport::Streamable => *target.era.lock(),
        };
        let outcome = session.handshake(&mut era, &self.initiator).await;
        *target.era.lock() = era;
        outcome.map(|()| session.clone())
    }
}

/// Whether the server refuses the opening request of one HTTP transport as a server of the other
/// would.
fn is_wrong_transport(failure: &Failure) -> bool {
    matches!(failure.status, Some(400 | 404 | 405))
        && failure.cause != Cause::SessionLost
        && !failure.is_stateless_error()
}
