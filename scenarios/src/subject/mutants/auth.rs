//! Bugs in handling OAuth tokens. Most replace the client's authorizer by a plain one that has a
//! single flaw.

use std::{pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{
    TryStreamExt,
    future::{Either, select},
};
use http::{HeaderValue, Request, StatusCode, header};
use mcp_fault_servers::FaultServer;
use mcp_resilient_client::seams::Output;
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    Mutant, Parts,
    layers::{Exchange, HttpResult},
};
use crate::subject::user::User;

/// How long the replacement authorizer waits for an answer from the OAuth server.
const TIMEOUT_MS: u64 = 60_000;
/// How long it goes without refreshing once the server has rejected a new token. The wait doubles
/// each time that happens in a row.
const FIRST_BACKOFF: Duration = Duration::from_secs(60);
const MAX_BACKOFF: Duration = Duration::from_secs(16 * 60);

pub(super) const MUTANTS: &[Mutant] = &[
    Mutant {
        name: "refresh-per-call",
        bug: "Lets every call that meets an expired token refresh it for itself.",
        apply: |parts| authorize_with(parts, Some(Flaw::NoLock)),
    },
    Mutant {
        name: "outage-erases-tokens",
        bug: "Deletes its tokens when a refresh fails for any reason, and asks for a login.",
        apply: |parts| authorize_with(parts, Some(Flaw::ErasesOnFailure)),
    },
    Mutant {
        name: "authorizes-for-ever",
        bug: "Answers every 401 with another token, without limit.",
        apply: |parts| authorize_with(parts, Some(Flaw::NoLimit)),
    },
    Mutant {
        name: "keeps-spent-token",
        bug: "Does not store the new refresh token that comes with a refresh.",
        apply: |parts| authorize_with(parts, Some(Flaw::IgnoresRotation)),
    },
    Mutant {
        name: "never-refreshes",
        bug: "Asks for a login when the access token expires, although it has a refresh token.",
        apply: |parts| authorize_with(parts, Some(Flaw::NoRefresh)),
    },
    Mutant {
        name: "refreshes-every-time",
        bug: "Takes its token for expired before every request.",
        apply: |parts| authorize_with(parts, Some(Flaw::AlwaysStale)),
    },
    Mutant {
        name: "refresh-dies-with-caller",
        bug: "Abandons a refresh when the call that began it gives up, and so loses the new \
              tokens.",
        apply: |parts| authorize_with(parts, Some(Flaw::NoTask)),
    },
    Mutant {
        name: "probe-opens-login",
        bug: "Opens a login from its background retries, when nobody is there.",
        apply: |parts| {
            parts.on_output(|_, output| match output {
                Output::Open { epoch, .. } => Some(Output::Open { epoch, requested: true }),
                output => Some(output),
            });
        },
    },
];

/// The replacement authorizer with no flaw. It passes the scenarios that kill the others, which
/// shows that each kill is due to the flaw and not to the replacement.
pub(super) static CONTROL: Mutant = Mutant {
    name: "flawless-authorizer",
    bug: "None: it is the control for the mutants that replace the authorizer.",
    apply: |parts| authorize_with(parts, None),
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flaw {
    NoLock,
    ErasesOnFailure,
    NoLimit,
    IgnoresRotation,
    NoRefresh,
    AlwaysStale,
    NoTask,
}

fn authorize_with(parts: &mut Parts, flaw: Option<Flaw>) {
    let Some(user) = parts.user.take() else { return };
    let authorizer = Authorizer {
        flaw,
        user: Arc::new(Mutex::new(user)),
        refreshing: Arc::default(),
        backoff: Arc::default(),
    };
    parts.on_http(move |exchange| authorizer.clone().send_authorized(exchange));
}

#[derive(Clone)]
struct Authorizer {
    flaw: Option<Flaw>,
    user: Arc<Mutex<User>>,
    refreshing: Arc<tokio::sync::Mutex<()>>,
    /// Set while the server keeps rejecting new tokens.
    backoff: Arc<Mutex<Option<Backoff>>>,
}

#[derive(Clone, Copy)]
struct Backoff {
    wait: Duration,
    until: Instant,
}

impl Authorizer {
    fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    async fn send_authorized(self, mut exchange: Exchange) -> HttpResult {
        if self.has(Flaw::AlwaysStale) {
            self.renew(self.access_token(), &exchange).await;
        }
        let mut has_renewed = false;
        loop {
            let sent = self.access_token();
            if let Some(Ok(bearer)) =
                sent.as_ref().map(|token| HeaderValue::try_from(format!("Bearer {token}")))
            {
                exchange.request.headers_mut().insert(header::AUTHORIZATION, bearer);
            }
            let response = exchange.send().await?;
            if response.status() != StatusCode::UNAUTHORIZED {
                *self.backoff.lock() = None;
                return Ok(response);
            }
            if has_renewed && !self.has(Flaw::NoLimit) {
                self.back_off();
                return Ok(response);
            }
            if self.is_backing_off() || !self.renew(sent, &exchange).await {
                return Ok(response);
            }
            has_renewed = true;
        }
    }

    fn is_backing_off(&self) -> bool {
        self.backoff.lock().is_some_and(|backoff| Instant::now() < backoff.until)
    }

    fn back_off(&self) {
        if self.is_backing_off() {
            return;
        }
        let mut backoff = self.backoff.lock();
        let wait = backoff.map_or(FIRST_BACKOFF, |last| (last.wait * 2).min(MAX_BACKOFF));
        *backoff = Some(Backoff { wait, until: Instant::now() + wait });
    }

    /// Refreshes the access token if it is still `refused`. Returns whether there is now a new one.
    async fn renew(&self, refused: Option<String>, exchange: &Exchange) -> bool {
        let renewal = self.clone().refresh(refused, exchange.clone());
        if self.has(Flaw::NoTask) {
            renewal.await
        } else {
            tokio::spawn(renewal).await.unwrap_or(false)
        }
    }

    async fn refresh(self, refused: Option<String>, exchange: Exchange) -> bool {
        let origin = format!(
            "http://{}",
            exchange.request.uri().authority().expect("requests are absolute")
        );
        let resource = format!("{origin}{}", FaultServer::PATH);
        let _guard = if self.has(Flaw::NoLock) { None } else { Some(self.refreshing.lock().await) };
        if self.access_token() != refused {
            return true;
        }
        let held = self.user().tokens.clone();
        let refresh_token = if self.has(Flaw::NoRefresh) { None } else { held.refresh_token };
        let Some(token) = refresh_token else {
            self.user().prompt();
            return false;
        };
        let form = format!(
            "grant_type=refresh_token&refresh_token={token}&client_id={}&resource={resource}",
            held.client_id.unwrap_or_default()
        );
        let grant = request_tokens(&origin, form, exchange).await.unwrap_or_default();
        let field = |name: &str| grant[name].as_str().map(str::to_owned);
        let tokens = &mut self.user().tokens;
        let access_token = field("access_token");
        let granted = access_token.is_some();
        if granted {
            tokens.access_token = access_token;
        }
        if (granted && !self.has(Flaw::IgnoresRotation)) || self.has(Flaw::ErasesOnFailure) {
            tokens.refresh_token = field("refresh_token");
        }
        granted
    }

    fn access_token(&self) -> Option<String> {
        self.user().tokens.access_token.clone()
    }

    fn user(&self) -> MutexGuard<'_, User> {
        self.user.lock()
    }
}

/// Looks up the token endpoint, and posts `form` to it.
async fn request_tokens(origin: &str, form: String, exchange: Exchange) -> Option<Value> {
    let discovery = Request::get(format!("{origin}/.well-known/oauth-authorization-server"));
    let metadata = fetch_json(discovery.body(Bytes::new()).ok()?, exchange.clone()).await?;
    let request = Request::post(metadata["token_endpoint"].as_str()?)
        .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
    fetch_json(request.body(form.into()).ok()?, exchange).await
}

/// The body of the response, unless the request fails or times out, or the body is not JSON.
async fn fetch_json(request: Request<Bytes>, mut exchange: Exchange) -> Option<Value> {
    exchange.request = request;
    let (response, timeout) = (exchange.send(), exchange.sleep(TIMEOUT_MS));
    let json = pin!(async {
        let chunks: Vec<Bytes> = response.await.ok()?.into_body().try_collect().await.ok()?;
        serde_json::from_slice(&chunks.concat()).ok()
    });
    match select(json, timeout).await {
        Either::Left((json, _)) => json,
        Either::Right(_) => None,
    }
}
