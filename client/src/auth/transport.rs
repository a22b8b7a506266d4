//! rmcp's OAuth requests, over our HTTP client and on our clock.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use parking_lot::Mutex;
use rmcp::transport::auth::{OAuthHttpClient, OAuthHttpClientFuture, OAuthHttpRequest};
use tokio::time::Instant;
use url::Url;

use super::quirks;
use crate::{
    env::Environment,
    failure::{Cause, Failure},
    net::{HttpClient, HttpOptions, Site, parse_retry_after},
    seams::{self, HttpLayer},
};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BODY_BYTES: usize = 1024 * 1024;

/// Serves one refresh or login.
pub(super) struct Transport {
    http: HttpClient,
    site: Site,
    layer: Option<Arc<dyn HttpLayer>>,
    env: Arc<dyn Environment>,
    https_only: bool,
    last: Mutex<LastResponse>,
}

/// How the latest request went. rmcp's errors do not tell an outage from a refusal.
#[derive(Clone, Default)]
pub(super) struct LastResponse {
    /// Why it looks like an outage, if it does.
    pub outage: Option<String>,
    pub retry_after: Option<Duration>,
}

impl Transport {
    pub fn new(
        env: Arc<dyn Environment>,
        options: &HttpOptions,
        server: &Url,
        layer: Option<Arc<dyn HttpLayer>>,
    ) -> Self {
        Self {
            layer,
            http: HttpClient::new(env.clone(), options),
            site: Site::default(),
            env,
            https_only: server.scheme() == "https",
            last: Mutex::default(),
        }
    }

    pub fn last_response(&self) -> LastResponse {
        self.last.lock().clone()
    }

    async fn fetch_tokens(&self, request: Request<Bytes>) -> Result<Response<Vec<u8>>, String> {
        let mut response = self.fetch(request.clone()).await?;
        quirks::normalize(&mut response);
        if let Some(plainer) = quirks::without_resource(&request, &response) {
            response = self.fetch(plainer).await?;
            quirks::normalize(&mut response);
        }
        Ok(response)
    }

    async fn fetch(&self, request: Request<Bytes>) -> Result<Response<Vec<u8>>, String> {
        if self.https_only && request.uri().scheme_str() != Some("https") {
            return Err("an https server names an authorization endpoint on plain http".into());
        }
        // Metadata is believed for where it comes from, and a grant holds secrets. So only a
        // registration may be redirected to another origin.
        let may_leave = request.method() == Method::POST && !quirks::is_grant(&request);
        let home = request.uri().clone();
        let send = |hop: Request<Bytes>| async {
            if !may_leave
                && (hop.uri().scheme(), hop.uri().authority()) != (home.scheme(), home.authority())
            {
                return Err(Failure::new(
                    Cause::Permanent,
                    "the authorization server redirects to another origin",
                ));
            }
            seams::exchange(self.layer.as_deref(), self.http.clone(), hop).await
        };
        let exchange = async {
            let response =
                self.site.send(request, send).await.map_err(|error| error.to_string())?;
            let (head, body) = response.into_parts();
            let body = crate::net::collect(body, MAX_BODY_BYTES)
                .await
                .map_err(|error| error.to_string())?;
            Ok(Response::from_parts(head, body.into()))
        };
        tokio::select! {
            biased;
            outcome = exchange => outcome,
            () = self.env.sleep_until(Instant::now() + TIMEOUT) => {
                Err(format!("the authorization server did not answer within {TIMEOUT:?}"))
            }
        }
    }
}

impl OAuthHttpClient for Transport {
    fn execute(&self, request: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async move {
            let method = request.request.method().clone();
            let request = request.request.map(Bytes::from);
            let outcome = match quirks::is_grant(&request) {
                true => self.fetch_tokens(request).await,
                false => self.fetch(request).await,
            };
            *self.last.lock() = match &outcome {
                Ok(response) => LastResponse {
                    outage: outage(response, &method),
                    retry_after: parse_retry_after(response.headers()),
                },
                Err(cause) => LastResponse { outage: Some(cause.clone()), retry_after: None },
            };
            Ok(outcome?)
        })
    }
}

/// An authorization server refuses in JSON. Any other failure comes from something in front of it,
/// or from its being down.
fn outage(response: &Response<Vec<u8>>, method: &Method) -> Option<String> {
    let status = response.status();
    let json = serde_json::from_slice::<serde_json::Value>(response.body()).ok();
    let has_grant_or_error = |json: &serde_json::Value| {
        ["access_token", "client_id", "error"].iter().any(|key| json[key].is_string())
    };
    if method == Method::POST
        && status.is_success()
        && json.as_ref().is_some_and(|json| !has_grant_or_error(json))
    {
        return Some(format!(
            "the authorization server answered {status}, with neither a grant nor a refusal"
        ));
    }
    let error = json.as_ref().and_then(|json| json["error"].as_str());
    if let Some(error @ ("temporarily_unavailable" | "server_error" | "slow_down")) = error {
        return Some(format!("the authorization server answered {status}: {error}"));
    }
    let is_json = json.is_some();
    let is_grant_or_refusal = status.is_success()
        || matches!(
            status,
            StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN
        );
    let body = if is_json { "" } else { ", not in JSON" };
    (!is_json || !is_grant_or_refusal)
        .then(|| format!("the authorization server answered {status}{body}"))
}
