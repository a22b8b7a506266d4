//! One HTTP/1.1 exchange on a socket, driven by whoever holds it.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Context,
    time::Duration,
};

use bytes::Bytes;
use futures::FutureExt;
use http::{HeaderMap, HeaderValue, Request, Response, Uri, header};
use http_body_util::Full;
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;

use super::{Origin, SendError, SendErrorKind, describe, tracked::TrackedSocket};
use crate::env::Socket;

const USER_AGENT: &str = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));

/// How long a connection may idle and still be used. Node and uvicorn close idle connections after
/// 5 s, and a NAT may drop them. A POST that races with either may have run, and so could not be
/// sent again.
const IDLE_DEFAULT: Duration = Duration::from_secs(4);
/// The same, at most, when the server states its own limit.
const IDLE_MAX: Duration = Duration::from_secs(30);

/// Who reads the request line.
pub(super) enum Peer {
    Server,
    /// A proxy that forwards plain HTTP, with its credentials.
    Proxy(Option<HeaderValue>),
}

/// An open socket with no request on it. It has none of a [`Connection`]'s buffers.
pub(super) struct Link {
    pub socket: Box<dyn Socket>,
    pub origin: Origin,
    pub peer: Peer,
}

pub(super) struct Connection {
    pub origin: Origin,
    /// How long it stays fit for reuse after its last response.
    pub idle_limit: Duration,
    peer: Peer,
    sender: http1::SendRequest<Full<Bytes>>,
    /// `None` once the socket has closed.
    io: Option<Box<http1::Connection<TokioIo<TrackedSocket>, Full<Bytes>>>>,
    wrote: Arc<AtomicBool>,
}

impl Connection {
    pub async fn new(Link { socket, origin, peer }: Link) -> Result<Self, SendError> {
        let wrote = Arc::new(AtomicBool::new(false));
        let (sender, io) =
            http1::handshake(TokioIo::new(TrackedSocket { socket, wrote: wrote.clone() }))
                .await
                .map_err(|error| SendError::unsent(describe(&error)))?;
        Ok(Self { origin, idle_limit: IDLE_DEFAULT, peer, sender, io: Some(Box::new(io)), wrote })
    }

    /// Moves bytes. Whoever waits for a response or a body must call this first.
    pub fn drive(&mut self, cx: &mut Context<'_>) {
        // hyper hands a failure to the request or the body that it concerns.
        if self.io.as_mut().is_some_and(|io| io.poll_unpin(cx).is_ready()) {
            self.io = None;
        }
    }

    /// The socket, if it can take another request as of the last [`drive`](Self::drive).
    pub fn into_link(self) -> Option<Link> {
        let Self { origin, peer, sender, io, .. } = self;
        let parts = io.filter(|_| sender.is_ready())?.into_parts();
        let socket = parts.io.into_inner().socket;
        parts.read_buf.is_empty().then_some(Link { socket, origin, peer })
    }

    pub async fn send(
        &mut self,
        request: &Request<Bytes>,
    ) -> Result<Response<Incoming>, SendError> {
        let request = self.wire_request(request);
        let mut response = pin!(self.sender.send_request(request));
        let outcome = poll_fn(|cx| {
            self.drive(cx);
            response.as_mut().poll(cx)
        });
        let response = outcome.await.map_err(|error| SendError {
            kind: if self.wrote.load(Relaxed) {
                SendErrorKind::MaybeSent
            } else {
                SendErrorKind::Unsent
            },
            message: format!("no response from {}: {}", self.origin, describe(&error)),
        })?;
        self.idle_limit = stated_idle_limit(response.headers()).unwrap_or(IDLE_DEFAULT);
        Ok(response)
    }

    fn wire_request(&self, request: &Request<Bytes>) -> Request<Full<Bytes>> {
        let mut wire = request.clone().map(Full::new);
        let headers = wire.headers_mut();
        if let Some(host) = request.uri().authority().and_then(|host| host.as_str().parse().ok()) {
            headers.entry(header::HOST).or_insert(host);
        }
        headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static(USER_AGENT));
        match &self.peer {
            Peer::Server => {
                *wire.uri_mut() =
                    request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default()
            }
            Peer::Proxy(Some(credentials)) => {
                drop(headers.insert(header::PROXY_AUTHORIZATION, credentials.clone()))
            }
            Peer::Proxy(None) => {}
        }
        wire
    }
}

/// `Keep-Alive: timeout=N`, less a second's margin.
fn stated_idle_limit(headers: &HeaderMap) -> Option<Duration> {
    let mut parameters = headers.get("keep-alive")?.to_str().ok()?.split(',');
    let seconds: u64 =
        parameters.find_map(|parameter| parameter.trim().strip_prefix("timeout="))?.parse().ok()?;
    Some(Duration::from_secs(seconds.saturating_sub(1)).min(IDLE_MAX))
}
