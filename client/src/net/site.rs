//! What the requests of one connection share, and what follows from what stands in front of a
//! server: redirects, cookies and compression.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, Request, Response, Uri, header};
use parking_lot::Mutex;

use super::{Body, Origin, SendError, cookies::Cookies, decode, redirect};

pub(crate) const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
pub(crate) const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");

/// In a response's extensions: where it came from, if that was after a redirect.
#[derive(Clone)]
pub(crate) struct RedirectedTo(pub Uri);

#[derive(Default)]
pub(crate) struct Site {
    cookies: Cookies,
    /// The origin that issued the session id, which a redirect may take there.
    session_issuer: Mutex<Option<Origin>>,
}

impl Site {
    /// Sends a request with an absolute URI by means of `exchange`, and follows redirects. Resolves
    /// when the last response's head is in.
    pub async fn send<E: From<SendError>, F: Future<Output = Result<Response<Body>, E>>>(
        &self,
        mut request: Request<Bytes>,
        exchange: impl Fn(Request<Bytes>) -> F,
    ) -> Result<Response<Body>, E> {
        let mut of_session = HeaderMap::new();
        for hops in 0..=redirect::MAX_HOPS {
            let response = exchange(self.with_own_headers(&request, &of_session)).await?;
            self.cookies.remember(request.uri(), response.headers());
            if hops == 0 && response.status().is_redirection() {
                let copy = |name| Some((request.headers().get(&name)?.clone(), name));
                let found = [SESSION_ID, LAST_EVENT_ID].into_iter().filter_map(copy);
                of_session.extend(found.map(|(value, name)| (name, value)));
            }
            if redirect::follow(&mut request, response.status(), response.headers())? {
                response.into_body().release();
                continue;
            }
            let (mut head, body) = response.into_parts();
            if hops > 0 {
                head.extensions.insert(RedirectedTo(request.uri().clone()));
                if head.headers.contains_key(SESSION_ID) && !of_session.contains_key(SESSION_ID) {
                    *self.session_issuer.lock() = Origin::of(request.uri()).ok();
                }
            }
            let body = decode::decode(&head.headers, body);
            return Ok(Response::from_parts(head, body));
        }
        Err(SendError::unsent(format!("more than {} redirects", redirect::MAX_HOPS)).into())
    }

    fn with_own_headers(&self, request: &Request<Bytes>, of_session: &HeaderMap) -> Request<Bytes> {
        let mut copy = request.clone();
        let headers = copy.headers_mut();
        headers.insert(header::ACCEPT_ENCODING, decode::ACCEPTED);
        self.cookies.attach(request.uri(), headers);
        if !of_session.is_empty() && *self.session_issuer.lock() == Origin::of(request.uri()).ok() {
            headers.extend(of_session.clone());
        }
        copy
    }
}
