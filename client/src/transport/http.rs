//! Sends the requests of both HTTP transports, with the entry's headers and the credentials.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header};
use parking_lot::Mutex;
use tokio::time::Instant;
use url::Url;

use super::{
    classify::{Scope, auth_failure, classify, is_web_page, media_type, wrong_type},
    event_stream::EventStream,
};
use crate::{
    auth::Authorizer,
    config::HttpEndpoint,
    context::Context,
    failure::{Cause, Delivery, Failure},
    message::Interaction,
    net::{self, Body, HttpClient, Site, parse_retry_after},
    retry_after::RetryAfter,
    seams::{self, HttpLayer},
};

pub(super) const JSON: &str = "application/json";
pub(super) const EVENTS: &str = "text/event-stream";

/// The body of an error only adds detail, so its size and the wait for it are limited.
const ERROR_BODY_BYTES: usize = 64 << 10;
const ERROR_BODY_TIME: Duration = Duration::from_secs(1);

/// One connection's access to its server.
pub(crate) struct Http {
    pub(super) context: Arc<Context>,
    pub(super) endpoint: HttpEndpoint,
    authorizer: Option<Authorizer>,
    layer: Option<Arc<dyn HttpLayer>>,
    client: Mutex<HttpClient>,
    site: Site,
    retry_after: Arc<Mutex<RetryAfter>>,
    /// Whether any request has succeeded. Until then, only the handshake has been sent.
    has_succeeded: AtomicBool,
}

/// A request, before the entry's headers and the credentials are added.
pub(super) struct HttpRequest<'a> {
    pub method: Method,
    pub url: &'a Url,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub interaction: Interaction,
    pub scope: Scope,
}

impl Http {
    pub fn new(
        context: Arc<Context>,
        endpoint: HttpEndpoint,
        authorizer: Option<Authorizer>,
        retry_after: Arc<Mutex<RetryAfter>>,
    ) -> Self {
        let client = HttpClient::new(context.env.clone(), &context.http).into();
        let layer = context.seams.http_layer();
        Self {
            context,
            endpoint,
            authorizer,
            layer,
            client,
            site: Site::default(),
            retry_after,
            has_succeeded: false.into(),
        }
    }

    pub(super) fn renew_sockets(&self) {
        *self.client.lock() = HttpClient::new(self.context.env.clone(), &self.context.http);
    }

    /// Resolves with a successful response. Any other status is a failure.
    pub(super) async fn send(&self, exchange: HttpRequest<'_>) -> Result<Response<Body>, Failure> {
        let response = match &self.authorizer {
            Some(authorizer) => Box::pin(self.send_authorized(authorizer, &exchange)).await?,
            None => self.send_once(&exchange, None).await?,
        };
        if response.status().is_success() {
            self.has_succeeded.store(true, Relaxed);
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let retry_after = self.record_pause(&head.headers);
        let body = self.context.within(ERROR_BODY_TIME, net::collect(body, ERROR_BODY_BYTES)).await;
        let body = body.and_then(Result::ok).unwrap_or_default();
        let failure = Failure { retry_after, ..classify(head.status, &body, exchange.scope) };
        let turned_away = failure.is_from_gateway() && !self.has_succeeded.load(Relaxed);
        Err(Failure { turned_away, ..failure })
    }

    /// Records the `Retry-After` of a refusal, and returns it.
    fn record_pause(&self, headers: &HeaderMap) -> Option<Duration> {
        self.retry_after.lock().record(Instant::now(), parse_retry_after(headers))
    }

    /// What is left of the pause that the server has asked for.
    pub(super) fn remaining_pause(&self) -> Duration {
        self.retry_after.lock().remaining(Instant::now()).unwrap_or_default()
    }

    /// Opens a stream of events, once the server's pause is over. Returns it in its response.
    pub(super) async fn get_events(
        &self,
        mut exchange: HttpRequest<'_>,
    ) -> Result<Response<EventStream>, Failure> {
        self.context.sleep(self.remaining_pause()).await;
        exchange.headers.insert(header::ACCEPT, HeaderValue::from_static(EVENTS));
        let response = self.send(exchange).await?;
        if media_type(&response) != EVENTS {
            return Err(wrong_type(&response));
        }
        Ok(response.map(|body| EventStream::new(body, self.context.policy.max_frame_bytes)))
    }

    async fn send_authorized(
        &self,
        authorizer: &Authorizer,
        exchange: &HttpRequest<'_>,
    ) -> Result<Response<Body>, Failure> {
        loop {
            let bearer = authorizer.bearer().await;
            let bearer = bearer.map_err(|error| auth_failure(&error, StatusCode::UNAUTHORIZED))?;
            if let Some(bearer) = &bearer {
                self.context.log.secrets.learn_bearer(bearer);
            }
            let response = self.send_once(exchange, bearer.clone()).await?;
            let status = response.status();
            // Only the handshake is sent again after a success: a call that got one may have run.
            let is_handshake = bearer.is_none() && !self.has_succeeded.load(Relaxed);
            if is_handshake && status.is_success() && is_web_page(&response) {
                // It may be a login page, so treat it as a 401. If that yields no token, the caller
                // gets the page.
                let headers = HeaderMap::new();
                match authorizer
                    .rejected(None, StatusCode::UNAUTHORIZED, &headers, exchange.interaction)
                    .await
                {
                    Ok(()) => continue,
                    Err(_) => return Ok(response),
                }
            }
            if !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
                // A success shows that the token was accepted, and so does any other 4xx once the
                // handshake is over. A 5xx may come from a gateway, and says nothing about the
                // token.
                if !status.is_success()
                    && !status.is_server_error()
                    && !self.has_succeeded.load(Relaxed)
                {
                    authorizer.perhaps_accepted();
                } else if !status.is_server_error() {
                    authorizer.accepted();
                }
                return Ok(response);
            }
            let (head, body) = response.into_parts();
            body.release();
            // The authorizer limits how often this loop repeats.
            let renewed = authorizer
                .rejected(bearer.as_ref(), status, &head.headers, exchange.interaction)
                .await;
            renewed.map_err(|error| Failure {
                retry_after: self.record_pause(&head.headers),
                ..auth_failure(&error, status)
            })?;
        }
    }

    async fn send_once(
        &self,
        exchange: &HttpRequest<'_>,
        bearer: Option<HeaderValue>,
    ) -> Result<Response<Body>, Failure> {
        let mut request = Request::new(exchange.body.clone());
        *request.method_mut() = exchange.method.clone();
        *request.uri_mut() = exchange.url.as_str().parse().map_err(|error| {
            Failure::new(Cause::Permanent, format!("the URL cannot be used: {error}"))
                .delivery(Delivery::NotSent)
        })?;
        let headers = request.headers_mut();
        // After a redirect, HTTP+SSE may post to an origin that the entry does not name.
        let is_entrys = std::ptr::eq(exchange.url, &self.endpoint.url)
            || exchange.url.origin() == self.endpoint.url.origin();
        if is_entrys {
            headers.clone_from(&self.endpoint.headers);
        }
        headers.extend(exchange.headers.clone());
        if let Some(bearer) = bearer.filter(|_| is_entrys) {
            headers.insert(header::AUTHORIZATION, bearer);
        }
        let send = |hop| seams::exchange(self.layer.as_deref(), self.client.lock().clone(), hop);
        let sent = self.site.send(request, send).await;
        sent.map_err(|failure| Failure {
            // A port forwarder with nothing behind it accepts a connection, and then resets it.
            turned_away: !self.has_succeeded.load(Relaxed) && failure.cause != Cause::Permanent,
            ..failure
        })
    }
}
