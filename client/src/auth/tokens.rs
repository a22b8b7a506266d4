//! Renews one server's tokens: from the store, by a refresh, or by a login.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::watch, time::Instant};

use super::{
    AuthError, Login,
    flow::{Flow, Grant, LoginKind, Setup},
    state::{MAX_REFUSED_TOKENS, TokenState},
};
use crate::message::Interaction;

/// Why a new token is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RenewalReason {
    /// The store has not been read, or the token is about to expire.
    Stale,
    /// The server answered 401.
    Refused(Interaction),
    /// The server answered 403 and named a missing scope.
    MoreScope,
}

pub(super) struct Tokens {
    pub setup: Setup,
    /// Whether a refresh has been sent and its new tokens are not saved yet.
    pub unsaved_refresh: watch::Sender<bool>,
    state: Mutex<TokenState>,
}

impl Tokens {
    pub fn new(setup: Setup) -> Self {
        Self { setup, unsaved_refresh: watch::Sender::new(false), state: Mutex::default() }
    }

    pub fn state(&self) -> MutexGuard<'_, TokenState> {
        self.state.lock()
    }

    /// Only one of these may run at a time.
    pub async fn renew(&self, reason: RenewalReason) -> Result<(), AuthError> {
        if self.adopt_stored().await? {
            return if reason == RenewalReason::Stale {
                Ok(())
            } else {
                self.state().may_try_adopted()
            };
        }
        let grant = match reason {
            RenewalReason::Stale if !self.state().is_stale() => return Ok(()),
            RenewalReason::Stale => self.refresh().await?,
            RenewalReason::Refused(interaction) => match self.replace_refused(interaction).await {
                Ok(grant) => grant,
                // Another process may have spent the refresh token first.
                Err(_) if self.adopt_stored().await == Ok(true) => {
                    return self.state().may_try_adopted();
                }
                Err(error) => return Err(error),
            },
            RenewalReason::MoreScope => {
                self.state().may_fetch()?;
                let hook = self.setup.oauth.login.as_deref();
                let hook = hook.ok_or_else(|| {
                    AuthError::LoginNeeded("the token has too little scope".into())
                })?;
                self.login(hook, LoginKind::StepUp).await?
            }
        };
        if reason != RenewalReason::Stale {
            self.state().unaccepted_tokens += 1;
        }
        let saved = self.install_and_save(grant).await;
        self.unsaved_refresh.send_replace(false);
        saved
    }

    async fn replace_refused(&self, interaction: Interaction) -> Result<Grant, AuthError> {
        self.state().may_fetch()?;
        let may_log_in = interaction == Interaction::Interactive && !self.state().unaccepted_login;
        let hook = if may_log_in { self.setup.oauth.login.as_deref() } else { None };
        let last_chance = self.state().unaccepted_tokens + 1 >= MAX_REFUSED_TOKENS;
        match hook {
            Some(hook) if last_chance => self.login(hook, LoginKind::Full).await,
            Some(hook) => match self.refresh().await {
                Err(error) if !error.is_transient() => self.login(hook, LoginKind::Full).await,
                refreshed => refreshed,
            },
            None => self.refresh().await,
        }
    }

    async fn refresh(&self) -> Result<Grant, AuthError> {
        let (current, challenge) = self.state().may_refresh()?;
        let transport = self.setup.transport();
        let refreshed = async {
            // Discovery worked when these tokens were issued, so its failure now is taken for an
            // outage. A login would need it too.
            let flow = Flow::discover(
                &self.setup,
                transport.clone(),
                challenge.as_deref(),
                Some(&current),
            )
            .await;
            let mut flow = flow.map_err(|error| match error {
                AuthError::Denied(why) => AuthError::Unavailable(why),
                error => error,
            })?;
            self.unsaved_refresh.send_replace(true);
            flow.refresh().await
        };
        let refreshed = refreshed.await;
        self.unsaved_refresh.send_replace(matches!(refreshed, Ok(Some(_))));
        let mut state = self.state();
        match refreshed {
            Ok(Some(grant)) => Ok(grant),
            Ok(None) => {
                if let Some(current) = &mut state.current {
                    current.refresh_token = None;
                }
                state.refresh_at = None;
                Err(AuthError::LoginNeeded(
                    "the authorization server no longer takes the refresh token".into(),
                ))
            }
            Err(error) => {
                state.back_off(error.clone(), transport.last_response().retry_after);
                Err(error)
            }
        }
    }

    async fn login(&self, hook: &dyn Login, kind: LoginKind) -> Result<Grant, AuthError> {
        let (current, challenge) = {
            let state = self.state();
            if let Some(backoff) = &state.backoff
                && backoff.error.is_transient()
            {
                backoff.check()?;
            }
            (state.current.clone(), state.challenge.clone())
        };
        let transport = self.setup.transport();
        let back_off = |state: &mut TokenState, error: &AuthError| {
            if error.is_transient()
                && let Some(wait) = transport.last_response().retry_after
            {
                state.back_off(error.clone(), Some(wait));
            }
        };
        let flow =
            Flow::discover(&self.setup, transport.clone(), challenge.as_deref(), current.as_ref())
                .await;
        let mut flow = flow.inspect_err(|error| back_off(&mut self.state(), error))?;
        self.state().logging_in = true;
        let grant = AssertUnwindSafe(flow.login(hook, kind)).catch_unwind().await;
        let mut state = self.state();
        state.logging_in = false;
        let grant = grant.map_err(|_| AuthError::Denied("the login hook panicked".into()))?;
        let grant = grant.inspect_err(|error| back_off(&mut state, error))?;
        state.unaccepted_login = true;
        Ok(grant)
    }

    /// Takes over credentials that somebody else has put in the store, and says whether there were
    /// any.
    async fn adopt_stored(&self) -> Result<bool, AuthError> {
        let loaded = self.setup.oauth.store.load(self.setup.server.as_str()).await;
        let mut state = self.state();
        let loaded = match loaded {
            Ok(loaded) => loaded,
            Err(_) if state.current.is_some() => return Ok(false),
            Err(error) => {
                return Err(AuthError::Unavailable(format!(
                    "the token store cannot be read: {error}"
                )));
            }
        };
        if state.stored.replace(loaded.clone()).as_ref() == Some(&loaded) {
            return Ok(false);
        }
        let Some(credentials) = loaded else { return Ok(false) };
        state.install(Grant { credentials, lifetime: None })?;
        Ok(true)
    }

    async fn install_and_save(&self, grant: Grant) -> Result<(), AuthError> {
        let credentials = grant.credentials.clone();
        self.state().install(grant)?;
        self.state().fetched_at = Some(Instant::now());
        match self.setup.oauth.store.save(self.setup.server.as_str(), &credentials).await {
            Ok(()) => self.state().stored = Some(Some(credentials)),
            Err(error) => {
                let message = "cannot save new OAuth tokens; they last until this process ends";
                tracing::warn!(%error, "{message}");
            }
        }
        Ok(())
    }
}
