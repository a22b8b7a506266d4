//! The task of one connection: open a transport, shake hands, keep it running, and close it when
//! told.

use std::{pin::pin, sync::Arc};

use futures::FutureExt;
use parking_lot::Mutex;
use rmcp::model::Tool;
use tokio::sync::oneshot;

use crate::{
    auth::Authorizer,
    config::{Endpoint, HttpEndpoint, HttpKind},
    context::Context,
    failure::{Cause, Failure},
    lifecycle::Report,
    message::Origin,
    policy::Era,
    session::Session,
    transport::{Http, Inbox, Notices, Sse, Stdio, Streamable, Transport},
};

/// An endpoint and what has been learnt of it. It lasts until the entry changes.
pub(crate) struct Target {
    pub endpoint: Endpoint,
    pub authorizer: Option<Authorizer>,
    era: Mutex<Era>,
    /// Whether the last session fell back to HTTP+SSE.
    uses_sse: Mutex<bool>,
}

impl Target {
    pub fn new(endpoint: Endpoint, authorizer: Option<Authorizer>) -> Self {
        Self { endpoint, authorizer, era: Mutex::default(), uses_sse: Mutex::default() }
    }
}

/// What the driver needs in order to use a connection. It is sent just before `Report::Connected`.
pub(crate) struct Established {
    pub session: Arc<Session>,
    pub tools: Arc<[Tool]>,
}

pub(crate) struct Connection {
    pub context: Arc<Context>,
    pub notices: Notices,
    pub origin: Origin,
    /// Kept here from its first moment, so that an interrupted attempt is closed like any other.
    pub session: Option<Arc<Session>>,
}

impl Connection {
    /// `close` says when to close, and whether politely.
    pub async fn run(
        mut self,
        target: Result<Arc<Target>, Failure>,
        established: oneshot::Sender<Established>,
        mut close: oneshot::Receiver<bool>,
    ) {
        let notices = self.notices.clone();
        let life = async {
            let failure = match target {
                Ok(target) => self.live(&target, established).await,
                Err(failure) => failure,
            };
            // The request that was told to wait need not be the one whose failure ends the
            // connection.
            let retry_after =
                failure.retry_after.max(self.session.as_deref().and_then(Session::pause));
            notices.report(Report::Failed(Failure { retry_after, ..failure })).await;
            std::future::pending().await
        };
        let polite = tokio::select! {
            biased;
            polite = &mut close => polite.unwrap_or(false),
            never = life => never,
        };
        // The callers that this connection has failed hear of it first.
        tokio::task::yield_now().await;
        if let Some(session) = self.session.take() {
            session.close(polite).await;
        }
        notices.report(Report::Closed).await;
    }

    async fn live(
        &mut self,
        target: &Target,
        established: oneshot::Sender<Established>,
    ) -> Failure {
        // Boxed, so that an idle connection does not keep the handshake's memory.
        let session = match self.establish(target).boxed().await {
            Ok(session) => session,
            Err(failure) => return failure,
        };
        let serve = pin!(async {
            let tools = match session.list_tools(&self.origin).await {
                Ok(tools) => tools,
                Err(failure) => return failure,
            };
            // The driver has dropped the receiver if it is closing this connection already.
            _ = established.send(Established { session: session.clone(), tools });
            self.notices.report(Report::Connected { stdio: session.is_stdio() }).await;
            session.lost().await
        });
        // The notification stream goes first, so that no change falls between it and the list.
        let mut upkeep = session.run().boxed();
        _ = futures::poll!(&mut upkeep);
        tokio::select! {
            biased;
            failure = serve => failure,
            never = upkeep => match never {},
        }
    }

    async fn establish(&mut self, target: &Target) -> Result<Arc<Session>, Failure> {
        let Endpoint::Http(HttpEndpoint { kind: HttpKind::Auto, .. }) = &target.endpoint else {
            let sse =
                matches!(&target.endpoint, Endpoint::Http(http) if http.kind == HttpKind::Sse);
            return self.open(target, sse).await;
        };
        let sse = *target.uses_sse.lock();
        let refusal = match self.open(target, sse).await {
            Err(failure) if is_wrong_transport(&failure) => failure,
            outcome => return outcome,
        };
        if let Some(session) = self.session.take() {
            session.close(false).await;
        }
        match self.open(target, !sse).await {
            Err(Failure { cause: Cause::Faulty | Cause::Rejected, retry_after: None, .. }) => {
                Err(refusal)
            }
            Err(failure) => Err(Failure {
                retry_after: failure.retry_after.max(refusal.retry_after),
                ..failure
            }),
            outcome => outcome.inspect(|_| *target.uses_sse.lock() = !sse),
        }
    }

    async fn open(&mut self, target: &Target, sse: bool) -> Result<Arc<Session>, Failure> {
        let (inbox, incoming) = Inbox::new(self.context.clone(), self.notices.clone());
        let http = |endpoint: &HttpEndpoint| {
            Http::new(self.context.clone(), endpoint.clone(), target.authorizer.clone())
        };
        let transport = match &target.endpoint {
            Endpoint::Stdio(command) => {
                Transport::Stdio(Stdio::open(command, inbox.clone()).await?.into())
            }
            Endpoint::Http(endpoint) if sse => Transport::Sse(
                Sse::open(http(endpoint), inbox.clone(), self.origin.is_attended()).await?.into(),
            ),
            Endpoint::Http(endpoint) => {
                Transport::Streamable(Streamable::new(http(endpoint), inbox.clone()).into())
            }
        };
        let session = self.session.insert(Arc::new(Session::new(transport, inbox, incoming)));
        // HTTP+SSE is older than the stateless revision.
        let mut era = if sse { Era::Handshake } else { *target.era.lock() };
        let outcome = session.handshake(&mut era, &self.origin).await;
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
