//! HTTP/1.1 over the [`Environment`]'s sockets: TLS, proxies, connection reuse, redirects, cookies
//! and compression.
//!
//! Nothing here spawns a task. A connection is driven by the request or the body that holds it, so
//! dropping that closes the socket, and deadlines are the caller's.

mod body;
mod connection;
mod cookies;
mod decode;
mod dial;
mod idle;
mod redirect;
mod retry_after;
mod site;
#[cfg(test)]
mod tests;
mod tls;
mod tracked;
mod tunnel;

use std::sync::Arc;

pub(crate) use body::{Body, collect};
use bytes::Bytes;
use connection::{Connection, Link};
use dial::{Dialer, Origin};
use http::{Request, Response};
use idle::IdleSet;
pub(crate) use retry_after::parse_retry_after;
pub(crate) use site::{LAST_EVENT_ID, RedirectedTo, SESSION_ID, Site};
pub use tls::{CertificateError, HttpOptions};

use crate::{
    env::Environment,
    failure::{Cause, Delivery, Failure},
};

/// Sends requests. Clones share their idle connections, which close with the last clone.
#[derive(Clone)]
pub(crate) struct HttpClient {
    dialer: Arc<Dialer>,
    idle: Arc<IdleSet>,
}

impl HttpClient {
    pub fn new(env: Arc<dyn Environment>, options: &HttpOptions) -> Self {
        Self { dialer: Arc::new(Dialer::new(env, options.clone())), idle: Arc::default() }
    }

    /// Sends a request with an absolute URI, and returns whatever comes back, even a redirect.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, SendError> {
        let origin = Origin::of(request.uri())?;
        if let Some(link) = self.idle.take(&origin) {
            match self.exchange(link, &request).await {
                // The server may have closed the connection just as we took it.
                Err(error) if !error.may_have_been_sent() || request.method().is_idempotent() => {}
                outcome => return outcome,
            }
        }
        // Boxed, because a dial's state would otherwise be part of every request's future.
        let link = Box::pin(self.dialer.connect(origin)).await?;
        self.exchange(link, &request).await
    }

    async fn exchange(
        &self,
        link: Link,
        request: &Request<Bytes>,
    ) -> Result<Response<Body>, SendError> {
        let mut connection = Connection::new(link).await?;
        let response = connection.send(request).await?;
        Ok(response.map(|incoming| Body::new(incoming, connection, Arc::downgrade(&self.idle))))
    }
}

/// Why a request got no response.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct SendError {
    kind: SendErrorKind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SendErrorKind {
    Unsent,
    /// Unsent, and trying again will not help until something is set up differently.
    Permanent,
    MaybeSent,
}

impl SendError {
    fn unsent(message: impl Into<String>) -> Self {
        Self { kind: SendErrorKind::Unsent, message: message.into() }
    }

    fn permanent(message: impl Into<String>) -> Self {
        Self { kind: SendErrorKind::Permanent, message: message.into() }
    }

    /// Whether the server may have acted on the request.
    pub fn may_have_been_sent(&self) -> bool {
        self.kind == SendErrorKind::MaybeSent
    }

    /// Whether the cause is in the set-up, such as an untrusted certificate.
    pub fn is_permanent(&self) -> bool {
        self.kind == SendErrorKind::Permanent
    }
}

impl From<SendError> for Failure {
    fn from(error: SendError) -> Self {
        if error.may_have_been_sent() {
            return Self::new(Cause::Interrupted, error);
        }
        let cause = if error.is_permanent() { Cause::Permanent } else { Cause::Disconnected };
        Self::new(cause, error).delivery(Delivery::NotSent)
    }
}

/// An error with its causes. hyper's own messages leave out what the socket said.
fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
