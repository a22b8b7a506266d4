//! Supplies the transports with a token. All requests that need a new one share one renewal.

use std::sync::Arc;

use futures::{
    FutureExt,
    future::{self, BoxFuture},
};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use parking_lot::Mutex;
use rmcp::transport::auth::WWWAuthenticateParams;
use tokio::task::JoinSet;
use tracing::{Dispatch, Instrument, dispatcher};

use super::{
    AuthError, OAuth,
    flow::Setup,
    tokens::{RenewalReason, Tokens},
};
use crate::{config::HttpEndpoint, context::Context, message::Interaction};

/// Supplies one server's bearer token. Keep it across reconnects: dropping the last clone ends a
/// renewal under way.
#[derive(Clone)]
pub(crate) struct Authorizer(Arc<Shared>);

pub(super) struct Shared {
    tokens: Arc<Tokens>,
    renewal: Mutex<Renewal>,
}

/// The one refresh or login under way. It runs in a task of its own, so that it finishes even if
/// its callers give up. A refresh token may work only once, and dropping the response would lose
/// the new one.
#[derive(Default)]
struct Renewal {
    task: JoinSet<()>,
    outcome: Option<future::Shared<BoxFuture<'static, FinishedRenewal>>>,
}

/// Why a renewal ran, and its result.
type FinishedRenewal = (RenewalReason, Result<(), AuthError>);

impl Authorizer {
    /// `None` if OAuth is not for this endpoint.
    pub fn for_endpoint(
        endpoint: &HttpEndpoint,
        oauth: Option<&OAuth>,
        context: &Context,
    ) -> Option<Self> {
        let oauth = oauth?;
        if endpoint.headers.contains_key(header::AUTHORIZATION) {
            return None;
        }
        let config = endpoint.oauth.clone().unwrap_or_default();
        let mut in_use = oauth.in_use.lock();
        in_use.retain(|_, shared| shared.strong_count() > 0);
        let existing = in_use.get(endpoint.url.as_str()).and_then(|shared| shared.upgrade());
        if let Some(shared) = existing.filter(|shared| shared.tokens.setup.config == config) {
            return Some(Self(shared));
        }
        let setup = Setup {
            server: endpoint.url.clone(),
            config,
            oauth: oauth.clone(),
            env: context.env.clone(),
            http: context.http.clone(),
            layer: context.seams.oauth_layer(),
            login_timeout: context.policy.login_timeout.max(context.policy.connect_timeout),
        };
        let tokens = Arc::new(Tokens::new(setup));
        let shared = Arc::new(Shared { tokens, renewal: Mutex::default() });
        in_use.insert(endpoint.url.to_string(), Arc::downgrade(&shared));
        Some(Self(shared))
    }

    /// The `Authorization` value for the next request, if there is a token.
    pub async fn bearer(&self) -> Result<Option<HeaderValue>, AuthError> {
        let tokens = &self.0.tokens;
        let renewed = if tokens.state().is_stale() {
            self.renew(RenewalReason::Stale).await.1
        } else {
            Ok(())
        };
        // If the renewal failed, the old token is sent. The server may still accept it.
        match tokens.state().bearer.clone() {
            Some(bearer) => Ok(Some(bearer)),
            None => renewed.map(|()| None),
        }
    }

    /// Reports a 401 or 403 to a request that carried `sent`. `Ok` means: send it again, with a new
    /// [`bearer`](Self::bearer).
    pub async fn rejected(
        &self,
        sent: Option<&HeaderValue>,
        status: StatusCode,
        headers: &HeaderMap,
        interaction: Interaction,
    ) -> Result<(), AuthError> {
        let tokens = &self.0.tokens;
        let challenges = headers
            .get_all(header::WWW_AUTHENTICATE)
            .iter()
            .filter_map(|value| value.to_str().ok());
        let challenge = challenges.collect::<Vec<_>>().join(", ");
        // rmcp would log the server's URL, which may hold a key.
        let parse = || WWWAuthenticateParams::parse(&challenge, &tokens.setup.server);
        let parameters = dispatcher::with_default(&Dispatch::none(), parse);
        if status == StatusCode::FORBIDDEN && !parameters.is_insufficient_scope() {
            return Err(AuthError::Denied(format!("the server answered {status}")));
        }
        tokens.state().refused();
        while tokens.state().bearer.as_ref() == sent {
            let reason = if parameters.is_insufficient_scope() {
                let scope = parameters.scope.as_deref().unwrap_or_default();
                tokens.state().may_step_up(scope, interaction)?;
                RenewalReason::MoreScope
            } else {
                RenewalReason::Refused(interaction)
            };
            tokens.state().challenge = Some(challenge.clone());
            // A renewal that was already under way for another reason says nothing about this one.
            if let (ran_for, outcome) = self.renew(reason).await
                && ran_for == reason
            {
                return outcome;
            }
        }
        Ok(())
    }

    /// Reports that the server accepted the token.
    pub fn accepted(&self) {
        self.0.tokens.state().accepted();
    }

    /// Reports that the server refused a handshake request, which it may do before it looks at
    /// the token.
    pub fn perhaps_accepted(&self) {
        self.0.tokens.state().perhaps_accepted();
    }

    /// Whether a person is being taken through a login, which may outlast the connect timeout.
    pub fn is_logging_in(&self) -> bool {
        self.0.tokens.state().logging_in
    }

    /// Resolves once dropping this cannot lose the tokens that a refresh has been sent for.
    pub async fn tokens_saved(&self) {
        let mut unsaved = self.0.tokens.unsaved_refresh.subscribe();
        _ = unsaved.wait_for(|unsaved| !unsaved).await;
    }

    /// Joins the renewal under way, or starts one. Resolves with the reason for which it ran, and
    /// its result.
    fn renew(&self, reason: RenewalReason) -> impl Future<Output = FinishedRenewal> + use<> {
        let mut renewal = self.0.renewal.lock();
        if let Some(outcome) = &renewal.outcome
            && outcome.clone().now_or_never().is_none()
        {
            return outcome.clone();
        }
        let tokens = self.0.tokens.clone();
        let (done, outcome) = futures::channel::oneshot::channel();
        let task = async move { drop(done.send(tokens.renew(reason).await)) };
        renewal.task = JoinSet::new();
        renewal.task.spawn(task.in_current_span());
        let panicked = |_| Err(AuthError::Unavailable("the token store panicked".into()));
        let outcome = outcome.map(move |outcome| (reason, outcome.unwrap_or_else(panicked)));
        renewal.outcome.insert(outcome.boxed().shared()).clone()
    }
}
