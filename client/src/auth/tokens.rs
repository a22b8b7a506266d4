//! One server's tokens: when to refresh, when to log in and when to give up.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use http::HeaderValue;
use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::watch, time::Instant};

use super::{
    AuthError, Credentials, Login,
    flow::{Flow, Grant, Setup},
};
use crate::retry_after::RetryAfter;

/// New tokens in a row that the server may refuse before the client stops fetching them.
const MAX_FRUITLESS: u32 = 3;
/// After that, one more is fetched this often, in case the server has been mended.
const FRUITLESS_PAUSE: Duration = Duration::from_secs(600);
/// A token that seemed to get past, and was not refused for this long, has worked.
const UNREFUSED: Duration = Duration::from_secs(20);
/// The pause after a failed refresh doubles between these.
const RETRY_FIRST: Duration = Duration::from_millis(250);
const RETRY_MAX: Duration = Duration::from_secs(60);
const RETRY_AFTER_MAX: Duration = Duration::from_secs(3600);
/// A token is replaced a tenth of its life before it expires, but no earlier than this.
const EXPIRY_MARGIN_MAX: Duration = Duration::from_secs(30);

pub(super) type Outcome = Result<(), AuthError>;

/// Why a new token is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    /// The store has not been read, or the token is about to expire.
    Upkeep,
    Refused {
        interactive: bool,
    },
    MoreScope,
}

pub(super) struct Tokens {
    pub setup: Setup,
    /// Whether a refresh token has been sent off, and what comes back for it is not saved yet.
    pub at_stake: watch::Sender<bool>,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    held: Option<Credentials>,
    pub bearer: Option<HeaderValue>,
    refresh_at: Option<Instant>,
    /// What the store held when it was last read or written; `None` before that.
    stored: Option<Option<Credentials>>,
    /// The server's latest `WWW-Authenticate`, where discovery starts.
    pub challenge: Option<String>,
    /// Tokens fetched because of a refusal since the server last took one, and whether one came
    /// from a login.
    fruitless: u32,
    fruitless_login: bool,
    fetched_at: Option<Instant>,
    /// Since when the token seems to get past, although the server has taken no request.
    unrefused_since: Option<Instant>,
    setback: Option<Setback>,
    pub logging_in: bool,
}

/// A failed refresh or login, which stands for the ones that would follow too soon.
struct Setback {
    error: AuthError,
    pause: Duration,
    until: Instant,
}

impl Setback {
    fn is_over(&self) -> Outcome {
        if Instant::now() < self.until { Err(self.error.clone()) } else { Ok(()) }
    }
}

impl Tokens {
    pub fn new(setup: Setup) -> Self {
        Self { setup, at_stake: watch::Sender::new(false), state: Mutex::default() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Only one of these may run at a time.
    pub async fn renew(&self, need: Need) -> Outcome {
        if self.adopt_stored().await? {
            return if need == Need::Upkeep { Ok(()) } else { self.state().may_try_adopted() };
        }
        let grant = match need {
            Need::Upkeep if !self.state().needs_upkeep() => return Ok(()),
            Need::Upkeep => self.refresh().await?,
            Need::Refused { interactive } => match self.replace_refused(interactive).await {
                Ok(grant) => grant,
                // Another process may have spent the refresh token first.
                Err(_) if self.adopt_stored().await == Ok(true) => {
                    return self.state().may_try_adopted();
                }
                Err(error) => return Err(error),
            },
            Need::MoreScope => {
                self.state().may_fetch()?;
                let hook = self.setup.oauth.login.as_deref();
                let hook = hook.ok_or_else(|| {
                    AuthError::LoginNeeded("the token has too little scope".into())
                })?;
                self.login(hook, true).await?
            }
        };
        self.state().fruitless += u32::from(need != Need::Upkeep);
        let kept = self.keep(grant).await;
        self.at_stake.send_replace(false);
        kept
    }

    async fn replace_refused(&self, interactive: bool) -> Result<Grant, AuthError> {
        self.state().may_fetch()?;
        let hook = self
            .setup
            .oauth
            .login
            .as_deref()
            .filter(|_| interactive && !self.state().fruitless_login);
        let last_chance = self.state().fruitless + 1 >= MAX_FRUITLESS;
        match hook {
            Some(hook) if last_chance => self.login(hook, false).await,
            Some(hook) => match self.refresh().await {
                Err(error) if !error.is_transient() => self.login(hook, false).await,
                refreshed => refreshed,
            },
            None => self.refresh().await,
        }
    }

    async fn refresh(&self) -> Result<Grant, AuthError> {
        let (held, challenge) = self.state().may_refresh()?;
        let transport = self.setup.transport();
        let refreshed = async {
            // Discovery worked when these tokens were issued, and a login would need it too.
            let flow =
                Flow::discover(&self.setup, transport.clone(), challenge.as_deref(), Some(&held))
                    .await;
            let mut flow = flow.map_err(|error| match error {
                AuthError::Denied(why) => AuthError::Unavailable(why),
                error => error,
            })?;
            self.at_stake.send_replace(true);
            flow.refresh().await
        };
        let refreshed = refreshed.await;
        self.at_stake.send_replace(matches!(refreshed, Ok(Some(_))));
        let mut state = self.state();
        match refreshed {
            Ok(Some(grant)) => Ok(grant),
            Ok(None) => {
                state.held.iter_mut().for_each(|held| held.refresh_token = None);
                state.refresh_at = None;
                Err(AuthError::LoginNeeded(
                    "the authorization server no longer takes the refresh token".into(),
                ))
            }
            Err(error) => {
                state.set_back(error.clone(), transport.last().retry_after);
                Err(error)
            }
        }
    }

    async fn login(&self, hook: &dyn Login, step_up: bool) -> Result<Grant, AuthError> {
        let (held, challenge) = {
            let state = self.state();
            state
                .setback
                .iter()
                .filter(|it| it.error.is_transient())
                .try_for_each(Setback::is_over)?;
            (state.held.clone(), state.challenge.clone())
        };
        let transport = self.setup.transport();
        let set_back = |state: &mut State, error: &AuthError| {
            if let Some(wait) = transport.last().retry_after.filter(|_| error.is_transient()) {
                state.set_back(error.clone(), Some(wait));
            }
        };
        let flow =
            Flow::discover(&self.setup, transport.clone(), challenge.as_deref(), held.as_ref())
                .await;
        let mut flow = flow.inspect_err(|error| set_back(&mut self.state(), error))?;
        self.state().logging_in = true;
        let grant = AssertUnwindSafe(flow.login(hook, step_up)).catch_unwind().await;
        let mut state = self.state();
        state.logging_in = false;
        let grant = grant.map_err(|_| AuthError::Denied("the login hook panicked".into()))?;
        let grant = grant.inspect_err(|error| set_back(&mut state, error))?;
        state.fruitless_login = true;
        Ok(grant)
    }

    /// Takes over credentials that somebody else has put in the store, and says whether there were
    /// any.
    async fn adopt_stored(&self) -> Result<bool, AuthError> {
        let loaded = self.setup.oauth.store.load(self.setup.server.as_str()).await;
        let mut state = self.state();
        let loaded = match loaded {
            Ok(loaded) => loaded,
            Err(_) if state.held.is_some() => return Ok(false),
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
        state.hold(Grant { credentials, lifetime: None })?;
        Ok(true)
    }

    async fn keep(&self, grant: Grant) -> Outcome {
        let credentials = grant.credentials.clone();
        self.state().hold(grant)?;
        self.state().fetched_at = Some(Instant::now());
        match self.setup.oauth.store.save(self.setup.server.as_str(), &credentials).await {
            Ok(()) => self.state().stored = Some(Some(credentials)),
            Err(error) => {
                tracing::warn!(%error, "cannot save new OAuth tokens; they last until this process ends")
            }
        }
        Ok(())
    }
}

impl State {
    pub fn accepted(&mut self) {
        (self.fruitless, self.fruitless_login, self.unrefused_since) = (0, false, None);
    }

    pub fn perhaps_accepted(&mut self) {
        self.unrefused_since.get_or_insert_with(Instant::now);
    }

    pub fn refused(&mut self) {
        if self.unrefused_since.take().is_some_and(|since| since.elapsed() >= UNREFUSED) {
            self.accepted();
        }
    }

    pub fn needs_upkeep(&self) -> bool {
        self.stored.is_none() || self.refresh_at.is_some_and(|at| at <= Instant::now())
    }

    fn hold(&mut self, Grant { credentials, lifetime }: Grant) -> Outcome {
        let mut bearer = HeaderValue::try_from(format!("Bearer {}", credentials.access_token))
            .map_err(|_| {
                AuthError::Denied(
                    "the access token has a character that HTTP does not allow".into(),
                )
            })?;
        bearer.set_sensitive(true);
        self.bearer = Some(bearer);
        // Some servers write 0 for a token that never expires.
        let lifetime =
            lifetime.filter(|lifetime| !lifetime.is_zero() && credentials.refresh_token.is_some());
        self.refresh_at = lifetime
            .and_then(|life| Instant::now().checked_add(life - (life / 10).min(EXPIRY_MARGIN_MAX)));
        self.held = Some(credentials);
        self.setback = None;
        Ok(())
    }

    fn may_fetch(&self) -> Outcome {
        if self.fruitless >= MAX_FRUITLESS
            && self.fetched_at.is_some_and(|at| at.elapsed() < FRUITLESS_PAUSE)
        {
            return Err(AuthError::Denied("the server refuses even newly issued tokens".into()));
        }
        Ok(())
    }

    /// New credentials get a try even when we have stopped fetching, but a store that never runs
    /// out of them does not.
    fn may_try_adopted(&mut self) -> Outcome {
        self.fruitless += 1;
        if self.fruitless > 2 * MAX_FRUITLESS {
            return Err(AuthError::Denied("the server refuses every token in the store".into()));
        }
        Ok(())
    }

    fn may_refresh(&self) -> Result<(Credentials, Option<String>), AuthError> {
        let Some(held) = self.held.as_ref().filter(|held| held.refresh_token.is_some()) else {
            return Err(AuthError::LoginNeeded(
                "the server wants a token, and there is none to refresh".into(),
            ));
        };
        self.setback.iter().try_for_each(Setback::is_over)?;
        Ok((held.clone(), self.challenge.clone()))
    }

    pub fn may_step_up(&self, wanted: &str, interactive: bool) -> Outcome {
        let asked =
            |scope| self.held.iter().flat_map(|held| &held.scopes).any(|asked| asked == scope);
        let wants = format!(
            "the server wants the scope \"{}\"",
            wanted.chars().take(200).collect::<String>()
        );
        if wanted.split_whitespace().all(asked) {
            return Err(AuthError::Denied(format!(
                "{wants}, which the last login asked for in vain"
            )));
        }
        if interactive { Ok(()) } else { Err(AuthError::LoginNeeded(wants)) }
    }

    fn set_back(&mut self, error: AuthError, retry_after: Option<Duration>) {
        let pause =
            self.setback.as_ref().map_or(RETRY_FIRST, |last| (last.pause * 2).min(RETRY_MAX));
        let now = Instant::now();
        let mut requested = RetryAfter::new(RETRY_AFTER_MAX);
        requested.record(now, retry_after);
        let until = requested.postpone(now + pause);
        self.setback = Some(Setback { error, pause, until });
    }
}
