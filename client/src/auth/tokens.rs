//! Renews one server's tokens: from the store, by a refresh, or by a login.

use std::{io, panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::watch, time::Instant};

use super::{
    AuthError, Login,
    flow::{Flow, Grant, LoginKind, Setup},
    state::{MAX_REFUSED_REFRESHES, MAX_REFUSED_TOKENS, TokenState},
};
use crate::message::Interaction;

/// Longer than another process's refresh can take.
const LOCK_TIMEOUT: Duration = Duration::from_secs(120);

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
        let adopted = || match reason {
            RenewalReason::Stale => Ok(()),
            _ => self.state().may_try_adopted(),
        };
        if self.adopt_stored().await? {
            return adopted();
        }
        if reason == RenewalReason::Stale && !self.state().is_stale() {
            return Ok(());
        }
        // It is held until the new tokens are saved, but not through a login.
        let mut lock = None;
        if reason != RenewalReason::MoreScope && self.state().may_refresh().is_ok() {
            lock = Some(self.lock_store().await?);
            if self.adopt_stored().await? {
                return adopted();
            }
        }
        let grant = match reason {
            RenewalReason::Stale => self.refresh().await?,
            RenewalReason::Refused(interaction) => {
                match self.replace_refused(interaction, &mut lock).await {
                    Ok(grant) => grant,
                    // Another process may have spent the refresh token first.
                    Err(_) if self.adopt_stored().await == Ok(true) => {
                        return self.state().may_try_adopted();
                    }
                    Err(error) => return Err(error),
                }
            }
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

    async fn lock_store(&self) -> Result<Box<dyn Send>, AuthError> {
        let locked = tokio::select! {
            biased;
            locked = self.setup.oauth.store.lock(self.setup.server.as_str()) => locked,
            () = async { self.setup.env.sleep_until(Instant::now() + LOCK_TIMEOUT).await } => {
                Err(io::Error::other("another process has held it for too long"))
            }
        };
        locked.map_err(|error| {
            AuthError::Unavailable(format!("the token store cannot be locked: {error}"))
        })
    }

    async fn replace_refused(
        &self,
        interaction: Interaction,
        lock: &mut Option<Box<dyn Send>>,
    ) -> Result<Grant, AuthError> {
        self.state().may_fetch()?;
        let may_log_in = interaction == Interaction::Interactive && !self.state().unaccepted_login;
        let hook = if may_log_in { self.setup.oauth.login.as_deref() } else { None };
        let last_chance = self.state().unaccepted_tokens + 1 >= MAX_REFUSED_TOKENS;
        let Some(hook) = hook else { return self.refresh().await };
        if !last_chance {
            match self.refresh().await {
                Err(error) if !error.is_transient() => {}
                refreshed => return refreshed,
            }
        }
        *lock = None;
        self.login(hook, LoginKind::Full).await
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
        // Some providers have only a vague error for a token that will never work again.
        let is_refused = matches!(refreshed, Err(AuthError::Denied(_)));
        state.refused_refreshes += u32::from(is_refused);
        let is_dead = is_refused && state.refused_refreshes >= MAX_REFUSED_REFRESHES;
        match if is_dead { Ok(None) } else { refreshed } {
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
