//! The OAuth exchanges themselves, which rmcp speaks: discovery, then a refresh or a login.
//!
//! rmcp gets a scratch store, so that neither its wall clock nor its clean-ups touch the real
//! credentials.

use std::{sync::Arc, time::Duration};

use oauth2::{AccessToken, RefreshToken, TokenResponse, basic::BasicTokenType};
use rmcp::transport::auth::{
    AuthError as RmcpError, AuthorizationCallback, AuthorizationManager, AuthorizationMetadata,
    CredentialStore, InMemoryCredentialStore, OAuthClientConfig, OAuthTokenResponse,
    StoredCredentials,
};
use tokio::time::Instant;
use tracing::{Dispatch, instrument::WithSubscriber};
use url::Url;

use super::{AuthError, Credentials, Login, OAuth, transport::Transport};
use crate::{
    config::OAuthConfig, env::Environment, net::HttpOptions, seams::HttpLayer, timing::after,
};

const MAX_MESSAGE_CHARS: usize = 300;

/// What does not change between one server's flows.
pub(super) struct Setup {
    pub server: Url,
    pub config: OAuthConfig,
    pub oauth: OAuth,
    pub env: Arc<dyn Environment>,
    pub http: HttpOptions,
    pub layer: Option<Arc<dyn HttpLayer>>,
    pub login_timeout: Duration,
}

impl Setup {
    pub fn transport(&self) -> Arc<Transport> {
        Arc::new(Transport::new(self.env.clone(), &self.http, &self.server, self.layer.clone()))
    }
}

/// New credentials, and how long the access token is said to last.
pub(super) struct Grant {
    pub credentials: Credentials,
    pub lifetime: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LoginKind {
    Full,
    /// Asks for more scope, and keeps the client's registration and the scopes that it has.
    StepUp,
}

/// One refresh or login, at the authorization server that the MCP server names now.
pub(super) struct Flow<'a> {
    setup: &'a Setup,
    current: Option<&'a Credentials>,
    transport: Arc<Transport>,
    manager: AuthorizationManager,
    metadata: AuthorizationMetadata,
    /// Whether the server published `metadata`. Before 2025-06-18 it need not.
    has_metadata: bool,
}

impl<'a> Flow<'a> {
    pub async fn discover(
        setup: &'a Setup,
        transport: Arc<Transport>,
        challenge: Option<&str>,
        current: Option<&'a Credentials>,
    ) -> Result<Self, AuthError> {
        let manager = AuthorizationManager::new_with_oauth_http_client(
            setup.server.clone(),
            transport.clone(),
        )
        .await
        .map_err(|_| AuthError::Denied("OAuth cannot use the server's URL".into()))?;
        let mut flow = Self {
            setup,
            current,
            transport,
            manager,
            metadata: AuthorizationMetadata::default(),
            has_metadata: false,
        };
        // rmcp would log the server's URL, which may hold a key.
        let found = flow
            .manager
            .resolve_metadata_from_challenge(challenge)
            .with_subscriber(Dispatch::none())
            .await;
        let found = found.map_err(|error| flow.explain("OAuth discovery", &error))?;
        flow.manager.set_metadata(found.metadata.clone());
        flow.metadata = found.metadata;
        flow.has_metadata = found.source.is_discovered();
        if !flow.has_metadata && flow.issuer_changed() {
            return Err(AuthError::Unavailable(
                "the server's OAuth metadata has gone missing".into(),
            ));
        }
        Ok(flow)
    }

    /// Trades the refresh token for new credentials. `None` means that it will never work.
    pub async fn refresh(&mut self) -> Result<Option<Grant>, AuthError> {
        let Some(current) = self.usable_credentials() else { return Ok(None) };
        let client = self.known_client(current, self.setup.server.as_str());
        let mut tokens = OAuthTokenResponse::new(
            AccessToken::new(String::new()),
            BasicTokenType::Bearer,
            <_>::default(),
        );
        tokens.set_refresh_token(current.refresh_token.clone().map(RefreshToken::new));
        let stored =
            StoredCredentials::new(current.client_id.clone(), Some(tokens), Vec::new(), None)
                .with_issuer(Some(self.issuer().to_owned()));
        let refreshed = async {
            let scratch = InMemoryCredentialStore::new();
            scratch.save(stored).await?;
            self.manager.set_credential_store(scratch);
            self.manager.configure_client(client.clone())?;
            self.manager.refresh_token().await
        };
        match refreshed.await {
            Ok(tokens) => Ok(Some(self.grant(client, current.scopes.clone(), &tokens))),
            Err(RmcpError::TokenRefreshRejected(_))
                if self.transport.last_response().outage.is_none() =>
            {
                Ok(None)
            }
            Err(error) => Err(self.explain("the token refresh", &error)),
        }
    }

    /// Takes a person through a login.
    pub async fn login(&mut self, hook: &dyn Login, kind: LoginKind) -> Result<Grant, AuthError> {
        let mut methods = self.metadata.code_challenge_methods_supported.iter().flatten();
        if self.has_metadata && !methods.any(|method| method == "S256") {
            return Err(AuthError::Denied(
                "the authorization server does not say that it supports PKCE: its metadata lacks \
                 S256 in `code_challenge_methods_supported`"
                    .into(),
            ));
        }
        let scopes = self.scopes(kind).await;
        let scope_names: Vec<&str> = scopes.iter().map(String::as_str).collect();
        let client = self.client(&hook.redirect_uri(), &scope_names, kind).await?;
        let page = async {
            self.manager.configure_client(client.clone())?;
            self.manager.get_authorization_url(&scope_names).await
        };
        let page = page.await.map_err(|error| self.explain("the login", &error))?;
        let callback = self.open_login_page(hook, &page).await?;
        let tokens = self
            .manager
            .exchange_code_for_token_with_issuer(
                &callback.code,
                &callback.csrf_token,
                callback.issuer.as_deref(),
            )
            // rmcp would log the code.
            .with_subscriber(Dispatch::none())
            .await
            .map_err(|error| self.explain("the login", &error))?;
        Ok(self.grant(client, scopes, &tokens))
    }

    async fn scopes(&self, kind: LoginKind) -> Vec<String> {
        let mut scopes = self.setup.config.scopes.clone();
        if kind == LoginKind::StepUp || scopes.is_empty() {
            scopes.extend(self.manager.select_initial_scopes(&[]).await);
        }
        if let Some(current) = self.usable_credentials() {
            scopes.extend(current.scopes.iter().cloned());
        }
        scopes.sort();
        scopes.dedup();
        scopes
    }

    /// The client's identity, by the first means that both sides support.
    async fn client(
        &mut self,
        redirect: &str,
        scopes: &[&str],
        kind: LoginKind,
    ) -> Result<OAuthClientConfig, AuthError> {
        let config = &self.setup.config;
        if let Some(id) = &config.client_id {
            if self.issuer_changed() && self.current.is_some_and(|current| current.client_id == *id)
            {
                return Err(AuthError::Denied(
                    "the server now names another authorization server than the one that \
                     `oauth.clientId` was used with: register there, or remove the stored \
                     credentials"
                        .into(),
                ));
            }
            let mut client = OAuthClientConfig::new(id, redirect);
            client.client_secret.clone_from(&config.client_secret);
            return Ok(client);
        }
        let takes_urls =
            self.metadata.additional_fields.get("client_id_metadata_document_supported");
        if takes_urls == Some(&true.into())
            && let Some(url) = &config.client_metadata_url
        {
            return Ok(OAuthClientConfig::new(url, redirect));
        }
        // A server that has forgotten our tokens may have forgotten the registration too, and would
        // report that only in the browser. So a full login registers again.
        let can_register = self.metadata.registration_endpoint.is_some();
        match self.usable_credentials() {
            Some(current) if kind == LoginKind::StepUp || !can_register => {
                Ok(self.known_client(current, redirect))
            }
            _ if can_register => {
                let registered = self
                    .manager
                    .register_client(&self.setup.oauth.client_name, redirect, scopes)
                    .await;
                registered.map_err(|error| self.explain("the client's registration", &error))
            }
            _ => Err(AuthError::Denied(
                "the authorization server registers no clients: set `oauth.clientId`".into(),
            )),
        }
    }

    fn known_client(&self, current: &Credentials, redirect: &str) -> OAuthClientConfig {
        let config = &self.setup.config;
        let is_configured = config.client_id.as_ref() == Some(&current.client_id);
        let configured = if is_configured { config.client_secret.clone() } else { None };
        let mut client = OAuthClientConfig::new(&current.client_id, redirect);
        client.client_secret = configured.or_else(|| current.client_secret.clone());
        client
    }

    async fn open_login_page(
        &self,
        hook: &dyn Login,
        page: &str,
    ) -> Result<AuthorizationCallback, AuthError> {
        let failed = |why: &str| {
            AuthError::LoginNeeded(format!("the login did not finish ({})", self.sanitize(why)))
        };
        // Hooks hand the URL to the desktop, which would run whatever another scheme names.
        if !(page.starts_with("https://")
            || page.starts_with("http://") && self.setup.server.scheme() == "http")
        {
            return Err(AuthError::Denied("the server's login page is not on https".into()));
        }
        let deadline = after(Instant::now(), self.setup.login_timeout);
        let redirect = tokio::select! {
            biased;
            redirect = hook.authorize(self.setup.server.as_str(), page) => redirect,
            () = self.setup.env.sleep_until(deadline) => Err("out of time".to_owned()),
        };
        let redirect = redirect.map_err(|why| failed(&why))?;
        AuthorizationCallback::from_redirect_url(&redirect).map_err(|_| {
            let url = Url::parse(&redirect).ok();
            let value = |name| {
                let mut pairs = url.as_ref()?.query_pairs();
                pairs.find(|(key, _)| key == name).map(|(_, value)| value)
            };
            // An error from anyone but the authorization server is not shown (RFC 9207).
            let fields = &self.metadata.additional_fields;
            let is_genuine = match value("iss") {
                Some(issuer) => self.metadata.issuer.as_deref() == Some(&*issuer),
                None => {
                    fields.get("authorization_response_iss_parameter_supported")
                        != Some(&true.into())
                }
            };
            match value("error") {
                Some(_) if !is_genuine => {
                    failed("the answer's `iss` does not name the authorization server")
                }
                Some(why) => failed(&why),
                None => failed("no code came back"),
            }
        })
    }

    fn grant(
        &self,
        client: OAuthClientConfig,
        scopes: Vec<String>,
        tokens: &OAuthTokenResponse,
    ) -> Grant {
        let mut credentials = Credentials::new(client.client_id, tokens.access_token().secret())
            .issuer(self.issuer());
        // A secret from the entry stays in the entry.
        credentials.client_secret = client
            .client_secret
            .filter(|secret| Some(secret) != self.setup.config.client_secret.as_ref());
        credentials.refresh_token = tokens.refresh_token().map(|token| token.secret().clone());
        credentials.scopes = scopes;
        Grant { credentials, lifetime: tokens.expires_in() }
    }

    fn issuer(&self) -> &str {
        self.metadata.issuer.as_deref().unwrap_or(&self.metadata.token_endpoint)
    }

    /// The current credentials, unless another authorization server issued them.
    fn usable_credentials(&self) -> Option<&'a Credentials> {
        if self.issuer_changed() { None } else { self.current }
    }

    fn issuer_changed(&self) -> bool {
        let current = self.current.and_then(|current| current.issuer.as_deref());
        // Tokens that were fetched while the metadata was missing are bound to the endpoint that
        // gave them.
        current.is_some_and(|current| {
            current.trim_end_matches('/') != self.issuer().trim_end_matches('/')
                && current != self.metadata.token_endpoint
        })
    }

    fn explain(&self, step: &str, error: &RmcpError) -> AuthError {
        if let Some(outage) = self.transport.last_response().outage {
            return AuthError::Unavailable(format!("{step} failed: {outage}"));
        }
        // These would quote the server's URL, whose path may hold a key.
        let cause = match error {
            RmcpError::DiscoveryRequestFailed { .. } => "its metadata cannot be fetched".into(),
            RmcpError::ProtectedResourceMetadataInvalid { .. } => {
                "its metadata does not describe this server".into()
            }
            RmcpError::AuthorizationServersUnavailable { .. } => {
                "it names no usable authorization server".into()
            }
            other => self.sanitize(&other.to_string()),
        };
        AuthError::Denied(format!("{step} failed: {cause}"))
    }

    /// Makes text from the authorization server fit for a log: short, on one line, and without the
    /// secrets that it may echo.
    fn sanitize(&self, text: &str) -> String {
        let secrets = self
            .current
            .into_iter()
            .flat_map(Credentials::secrets)
            .chain(&self.setup.config.client_secret);
        let text = secrets
            .filter(|secret| !secret.is_empty())
            .fold(text.to_owned(), |text, secret| text.replace(secret, "***"));
        text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_MESSAGE_CHARS).collect()
    }
}
