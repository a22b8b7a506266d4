//! What both HTTP transports share: headers, credentials, and the meaning of a status.

use std::{
    io,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{self, Poll},
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream::BoxStream};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header};
use rmcp::model::ErrorData;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;
use url::Url;

use super::event_stream::EventStream;
use crate::{
    auth::{AuthError, Authorizer},
    config::HttpEndpoint,
    context::{Context, lock},
    failure::{Cause, Delivery, Failure},
    net::{self, HttpClient, SendError},
    pace::after,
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
    quiet_until: Mutex<Option<Instant>>,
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
    pub fn new(context: Arc<Context>, endpoint: HttpEndpoint, authorizer: Option<Authorizer>) -> Self {
        let client = HttpClient::new(context.env.clone(), &context.http).into();
        let layer = context.seams.http_layer();
        Self { context, endpoint, authorizer, layer, client, quiet_until: Mutex::default() }
    }

    pub(super) fn renew_sockets(&self) {
        *lock(&self.client) = HttpClient::new(self.context.env.clone(), &self.context.http);
    }

    /// Resolves with a successful response. Any other status is a failure.
    pub(super) async fn send(&self, exchange: Exchange<'_>) -> Result<Response<Body>, Failure> {
        let response = match &self.authorizer {
            Some(authorizer) => Box::pin(self.send_authorized(authorizer, &exchange)).await?,
            None => self.send_once(&exchange, None).await?,
        };
        if response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let retry_after =
            retry_after(&head.headers).map(|wait| wait.min(self.context.policy.retry_after_max));
        if let Some(wait) = retry_after {
            *lock(&self.quiet_until) = Some(after(Instant::now(), wait));
        }
        let body = self.context.within(ERROR_BODY_TIME, net::collect(body, ERROR_BODY_BYTES)).await;
        let body = body.and_then(Result::ok).unwrap_or_default();
        Err(Failure { retry_after, ..classify(head.status, &body, exchange.in_session) })
    }

    /// What is left of the server's last `Retry-After`.
    pub(super) fn quiet_for(&self) -> Duration {
        lock(&self.quiet_until).map_or(Duration::ZERO, |end| end - Instant::now())
    }

    /// Opens a stream of events, once the server's last `Retry-After` has passed.
    pub(super) async fn get_events(&self, mut exchange: Exchange<'_>) -> Result<EventStream, Failure> {
        self.context.sleep(self.quiet_for()).await;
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
            let response = self.send_once(exchange, bearer.clone()).await?;
            let status = response.status();
            if bearer.is_none() && status.is_success() && is_web_page(&response) {
                // It may be a login page. If there is no OAuth behind it, it is only a page.
                let headers = HeaderMap::new();
                match authorizer.rejected(None, StatusCode::UNAUTHORIZED, &headers, exchange.attended).await {
                    Ok(()) => continue,
                    Err(_) => return Ok(response),
                }
            }
            if status.is_success() {
                authorizer.accepted();
            }
            if !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
                return Ok(response);
            }
            let (head, body) = response.into_parts();
            body.release();
            // The authorizer limits the rounds.
            let renewed =
                authorizer.rejected(bearer.as_ref(), status, &head.headers, exchange.attended).await;
            renewed.map_err(|error| auth_failure(&error, status))?;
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

        let client = lock(&self.client).clone();
        let Some(layer) = &self.layer else {
            return Ok(client.send(request).await.map_err(send_failure)?.map(Body::Direct));
        };
        let next = move |request| -> Sending<HttpResponse> {
            let client = client.clone();
            Box::pin(
                async move { Ok(client.send(request).await.map_err(send_failure)?.map(StreamExt::boxed)) },
            )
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

/// The content type in lower case, without its parameters.
pub(super) fn media_type<B>(response: &Response<B>) -> String {
    let value = response.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    value.and_then(|value| value.split(';').next()).unwrap_or_default().trim().to_ascii_lowercase()
}

fn is_web_page<B>(response: &Response<B>) -> bool {
    media_type(response).contains("html")
}

/// A success that is not MCP. A web page means that the URL is wrong, or that something stands in for the server.
pub(super) fn wrong_type<B>(response: &Response<B>) -> Failure {
    let (status, media_type) = (response.status(), media_type(response));
    let cause = if is_web_page(response) { Cause::Permanent } else { Cause::Faulty };
    let message =
        format!("the server answered HTTP {status} with content type `{media_type}` and no MCP reply");
    Failure { status: Some(status.as_u16()), ..Failure::new(cause, message) }
}

/// A body that broke off, or outgrew the limit.
pub(super) fn read_failure(error: &io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::FileTooLarge => Failure::new(Cause::Faulty, format!("{error} (max_frame_bytes)")),
        _ => Failure::new(Cause::Interrupted, format!("the connection broke during the reply: {error}")),
    }
}

fn send_failure(error: SendError) -> Failure {
    if error.may_have_been_sent() {
        return Failure::new(Cause::Interrupted, error);
    }
    let cause = if error.is_permanent() { Cause::Permanent } else { Cause::Disconnected };
    Failure::new(cause, error).delivery(Delivery::NotSent)
}

fn auth_failure(error: &AuthError, status: StatusCode) -> Failure {
    let cause = match status {
        _ if error.is_transient() => Cause::Faulty,
        StatusCode::FORBIDDEN => Cause::Forbidden,
        _ => Cause::Unauthorized,
    };
    Failure { status: Some(status.as_u16()), ..Failure::new(cause, error) }.delivery(Delivery::Refused)
}

fn classify(status: StatusCode, body: &[u8], in_session: bool) -> Failure {
    let error =
        serde_json::from_slice(body).ok().and_then(|body: Value| ErrorData::deserialize(&body["error"]).ok());
    // Servers modelled on the SDKs' examples answer an unknown session with 400 instead of 404.
    let blames_session = || String::from_utf8_lossy(body).to_ascii_lowercase().contains("session");
    let (cause, advice) = match status.as_u16() {
        401 => (Cause::Unauthorized, ": check the entry's credentials, or set up OAuth and log in"),
        403 => (Cause::Forbidden, ""),
        404 if in_session => (Cause::SessionLost, ": the session is lost"),
        400 if in_session && blames_session() => (Cause::SessionLost, ": the session is lost"),
        429 => (Cause::Throttled, ""),
        400..500 if error.is_some() => (Cause::Rejected, ""),
        _ => (Cause::Faulty, ""),
    };
    let detail = error.as_ref().map(|error| format!(" ({})", error.message)).unwrap_or_default();
    let failure = Failure::new(cause, format!("the server answered HTTP {status}{detail}{advice}"));
    Failure { status: Some(status.as_u16()), rpc: error.map(Arc::new), ..failure }
        .delivery(if status.is_client_error() { Delivery::Refused } else { Delivery::Unknown })
}

/// A date counts from the response's own `Date`, since the two clocks may disagree.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name).and_then(|value: &HeaderValue| value.to_str().ok());
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    match text(header::RETRY_AFTER)?.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => {
            date(header::RETRY_AFTER)?.duration_since(date(header::DATE).unwrap_or_else(SystemTime::now)).ok()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_request_in_a_session_can_lose_it() {
        let cause = |status, body: &str, in_session| {
            classify(StatusCode::from_u16(status).unwrap(), body.as_bytes(), in_session).cause
        };
        assert_eq!(cause(404, "", true), Cause::SessionLost);
        assert_eq!(cause(404, "", false), Cause::Faulty);
        assert_eq!(cause(400, "No valid session ID provided", true), Cause::SessionLost);
        assert_eq!(cause(400, r#"{"error":{"code":-32602,"message":"bad"}}"#, true), Cause::Rejected);
    }

    #[test]
    fn a_server_error_never_promises_that_nothing_ran() {
        for status in [StatusCode::INTERNAL_SERVER_ERROR, StatusCode::SERVICE_UNAVAILABLE] {
            assert_eq!(classify(status, b"session", true).delivery, Delivery::Unknown);
        }
    }

    #[test]
    fn retry_after_is_read_as_seconds_or_as_a_date() {
        let wait = |value: &'static str| {
            let date = (header::DATE, HeaderValue::from_static("Sun, 06 Nov 1994 08:49:37 GMT"));
            retry_after(&HeaderMap::from_iter([(header::RETRY_AFTER, HeaderValue::from_static(value)), date]))
        };
        assert_eq!(wait("2"), Some(Duration::from_secs(2)));
        assert_eq!(wait("Sun, 06 Nov 1994 08:50:37 GMT"), Some(Duration::from_secs(60)));
        assert_eq!([wait("-1"), wait("NaN"), wait("soon")], [None; 3]);
    }
}
