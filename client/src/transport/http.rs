//! Sends the requests of both HTTP transports, with the entry's headers and the credentials.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task,
    task::Poll,
    time::Duration,
};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream::BoxStream};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header};
use parking_lot::Mutex;
use tokio::time::Instant;
use url::Url;

use super::{
    event_stream::EventStream,
    verdict::{auth_failure, classify, is_web_page, media_type, send_failure, wrong_type},
};
use crate::{
    auth::Authorizer,
    config::HttpEndpoint,
    context::Context,
    failure::{Cause, Delivery, Failure},
    net,
    net::{HttpClient, parse_retry_after},
    retry_after::RetryAfter,
    seams::{HttpLayer, HttpResponse, Sending},
};

pub(super) const JSON: &str = "application/json";
pub(super) const EVENTS: &str = "text/event-stream";

/// The body of an error only adds detail, so it gets little room and little time.
const ERROR_BODY_BYTES: usize = 64 << 10;
const ERROR_BODY_TIME: Duration = Duration::from_secs(1);

/// One connection's access to its server.
pub(crate) struct Http {
    pub(super) context: Arc<Context>,
    pub(super) endpoint: HttpEndpoint,
    authorizer: Option<Authorizer>,
    layer: Option<Arc<dyn HttpLayer>>,
    client: Mutex<HttpClient>,
    retry_after: Arc<Mutex<RetryAfter>>,
    /// Whether the server has taken a request. Until then, only the handshake has been sent.
    admitted: AtomicBool,
}

/// A request, before the entry's headers and the credentials are added.
pub(super) struct Exchange<'a> {
    pub method: Method,
    pub url: &'a Url,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Whether somebody is there to log in.
    pub attended: bool,
    /// Whether the request belongs to a session, which the server may have forgotten.
    pub in_session: bool,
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
        Self { context, endpoint, authorizer, layer, client, retry_after, admitted: false.into() }
    }

    pub(super) fn renew_sockets(&self) {
        *self.client.lock() = HttpClient::new(self.context.env.clone(), &self.context.http);
    }

    /// Resolves with a successful response. Any other status is a failure.
    pub(super) async fn send(&self, exchange: Exchange<'_>) -> Result<Response<Body>, Failure> {
        let response = match &self.authorizer {
            Some(authorizer) => Box::pin(self.send_authorized(authorizer, &exchange)).await?,
            None => self.send_once(&exchange, None).await?,
        };
        if response.status().is_success() {
            self.admitted.store(true, Relaxed);
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let retry_after = self.record_pause(&head.headers);
        let body = self.context.within(ERROR_BODY_TIME, net::collect(body, ERROR_BODY_BYTES)).await;
        let body = body.and_then(Result::ok).unwrap_or_default();
        Err(Failure { retry_after, ..classify(head.status, &body, exchange.in_session) })
    }

    /// Records the `Retry-After` of a refusal, and returns it.
    fn record_pause(&self, headers: &HeaderMap) -> Option<Duration> {
        self.retry_after.lock().record(Instant::now(), parse_retry_after(headers))
    }

    /// What is left of the pause that the server has asked for.
    pub(super) fn remaining_pause(&self) -> Duration {
        self.retry_after.lock().remaining(Instant::now()).unwrap_or_default()
    }

    /// Opens a stream of events, once the server's pause is over.
    pub(super) async fn get_events(
        &self,
        mut exchange: Exchange<'_>,
    ) -> Result<EventStream, Failure> {
        self.context.sleep(self.remaining_pause()).await;
        exchange.headers.insert(header::ACCEPT, HeaderValue::from_static(EVENTS));
        let response = self.send(exchange).await?;
        if media_type(&response) != EVENTS {
            return Err(wrong_type(&response));
        }
        Ok(EventStream::new(response.into_body(), self.context.policy.max_frame_bytes))
    }

    async fn send_authorized(
        &self,
        authorizer: &Authorizer,
        exchange: &Exchange<'_>,
    ) -> Result<Response<Body>, Failure> {
        loop {
            let bearer = authorizer.bearer().await;
            let bearer = bearer.map_err(|error| auth_failure(&error, StatusCode::UNAUTHORIZED))?;
            bearer.iter().for_each(|bearer| self.context.log.secrets.learn_bearer(bearer));
            let response = self.send_once(exchange, bearer.clone()).await?;
            let status = response.status();
            // Only the handshake is sent again after a success: a call that got one may have run.
            let is_opening = bearer.is_none() && !self.admitted.load(Relaxed);
            if is_opening && status.is_success() && is_web_page(&response) {
                // It may be a login page. If there is no OAuth behind it, it is only a page.
                let headers = HeaderMap::new();
                match authorizer
                    .rejected(None, StatusCode::UNAUTHORIZED, &headers, exchange.attended)
                    .await
                {
                    Ok(()) => continue,
                    Err(_) => return Ok(response),
                }
            }
            if !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
                // Any other refusal is of the request, so the token got past. A gateway's error
                // shows nothing.
                if !status.is_success() && !status.is_server_error() && !self.admitted.load(Relaxed)
                {
                    authorizer.perhaps_accepted();
                } else if !status.is_server_error() {
                    authorizer.accepted();
                }
                return Ok(response);
            }
            let (head, body) = response.into_parts();
            body.release();
            // The authorizer limits the rounds.
            let renewed = authorizer
                .rejected(bearer.as_ref(), status, &head.headers, exchange.attended)
                .await;
            renewed.map_err(|error| Failure {
                retry_after: self.record_pause(&head.headers),
                ..auth_failure(&error, status)
            })?;
        }
    }

    async fn send_once(
        &self,
        exchange: &Exchange<'_>,
        bearer: Option<HeaderValue>,
    ) -> Result<Response<Body>, Failure> {
        let mut request = Request::new(exchange.body.clone());
        *request.method_mut() = exchange.method.clone();
        *request.uri_mut() = exchange.url.as_str().parse().map_err(|error| {
            Failure::new(Cause::Permanent, format!("the URL cannot be used: {error}"))
                .delivery(Delivery::NotSent)
        })?;
        let headers = request.headers_mut();
        headers.clone_from(&self.endpoint.headers);
        headers.extend(exchange.headers.clone());
        headers.extend(bearer.map(|bearer| (header::AUTHORIZATION, bearer)));

        let client = self.client.lock().clone();
        let Some(layer) = &self.layer else {
            return Ok(client.send(request).await.map_err(send_failure)?.map(Body::Direct));
        };
        let next = move |request| -> Sending<HttpResponse> {
            let client = client.clone();
            Box::pin(async move {
                Ok(client.send(request).await.map_err(send_failure)?.map(StreamExt::boxed))
            })
        };
        Ok(layer.send(request, Arc::new(next)).await?.map(Body::Layered))
    }
}

pub(super) enum Body {
    Direct(net::Body),
    Layered(BoxStream<'static, io::Result<Bytes>>),
}

impl Body {
    /// Gives up a body that is about to end, so that its socket can be used again.
    pub fn release(self) {
        if let Self::Direct(body) = self {
            body.release();
        }
    }
}

impl Stream for Body {
    type Item = io::Result<Bytes>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        match self.get_mut() {
            Self::Direct(body) => body.poll_next_unpin(cx),
            Self::Layered(body) => body.poll_next_unpin(cx),
        }
    }
}
