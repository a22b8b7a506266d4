//! What the transports ask for a token. It makes all of them share one renewal.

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
    tokens::{Need, Outcome, Tokens},
};
use crate::{config::HttpEndpoint, context::Context};

/// Supplies one server's bearer token. Keep it across reconnects: dropping the last clone ends a
/// renewal under way.
#[derive(Clone)]
pub(crate) struct Authorizer(Arc<Shared>);

pub(super) struct Shared {
    tokens: Arc<Tokens>,
    renewal: Mutex<Renewal>,
}

/// The one refresh or login under way. It has a task, because a refresh token that was spent by a
/// request whose answer nobody reads is lost.
#[derive(Default)]
struct Renewal {
    task: JoinSet<()>,
    outcome: Option<future::Shared<BoxFuture<'static, (Need, Outcome)>>>,
}

impl Authorizer {
    /// `None` if OAuth is not for this endpoint.
    pub fn for_endpoint(
        endpoint: &HttpEndpoint,
        oauth: Option<&OAuth>,
        context: &Context,
    ) -> Option<Self> {
        let oauth = oauth.filter(|_| !endpoint.headers.contains_key(header::AUTHORIZATION))?;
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
        let upkeep =
            if tokens.state().needs_upkeep() { self.renew(Need::Upkeep).await.1 } else { Ok(()) };
        // Whether an old token still serves is for the server to say.
        tokens.state().bearer.clone().map_or(upkeep.map(|()| None), |bearer| Ok(Some(bearer)))
    }

    /// Reports a 401 or 403 to a request that carried `sent`. `Ok` means: send it again, with a new
    /// [`bearer`](Self::bearer).
    ///
    /// Only if `interactive` may a person be asked to log in.
    pub async fn rejected(
        &self,
        sent: Option<&HeaderValue>,
        status: StatusCode,
        headers: &HeaderMap,
        interactive: bool,
    ) -> Outcome {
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
            let need = if parameters.is_insufficient_scope() {
                tokens
                    .state()
                    .may_step_up(parameters.scope.as_deref().unwrap_or_default(), interactive)?;
                Need::MoreScope
            } else {
                Need::Refused { interactive }
            };
            tokens.state().challenge = Some(challenge.clone());
            // A renewal that was already under way for another need says nothing about this one.
            if let (served, outcome) = self.renew(need).await
                && served == need
            {
                return outcome;
            }
        }
        Ok(())
    }

    /// Reports that the server took a request.
    pub fn accepted(&self) {
        self.0.tokens.state().accepted();
    }

    /// Reports that the server turned an opening request down, which it may do before it looks at
    /// the token.
    pub fn perhaps_accepted(&self) {
        self.0.tokens.state().perhaps_accepted();
    }

    /// Whether a person is being taken through a login, which may outlast the connect timeout.
    pub fn is_logging_in(&self) -> bool {
        self.0.tokens.state().logging_in
    }

    /// Resolves once dropping this cannot lose the successor of a spent refresh token.
    pub async fn settled(&self) {
        _ = self.0.tokens.at_stake.subscribe().wait_for(|at_stake| !at_stake).await;
    }

    /// Joins the renewal under way, or starts one. Resolves with the need that it served.
    fn renew(&self, need: Need) -> impl Future<Output = (Need, Outcome)> + use<> {
        let mut renewal = self.0.renewal.lock();
        if let Some(outcome) =
            renewal.outcome.as_ref().filter(|outcome| (*outcome).clone().now_or_never().is_none())
        {
            return outcome.clone();
        }
        let tokens = self.0.tokens.clone();
        let (done, outcome) = futures::channel::oneshot::channel();
        renewal.task = JoinSet::new();
        renewal
            .task
            .spawn(async move { drop(done.send(tokens.renew(need).await)) }.in_current_span());
        let lost = |_| Err(AuthError::Unavailable("the token store panicked".into()));
        renewal
            .outcome
            .insert(
                outcome.map(move |outcome| (need, outcome.unwrap_or_else(lost))).boxed().shared(),
            )
            .clone()
    }
}
