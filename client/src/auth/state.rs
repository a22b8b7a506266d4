//! The token that the client has for one server, and the limits on getting another.

use std::time::Duration;

use http::HeaderValue;
use tokio::time::Instant;

use super::{AuthError, Credentials, flow::Grant};
use crate::{message::Interaction, retry_after::RetryAfter};

/// New tokens in a row that the server may refuse before the client stops fetching them.
pub(super) const MAX_REFUSED_TOKENS: u32 = 3;
/// After that, one more is fetched this often, in case the server has been fixed.
const REFUSED_TOKENS_PAUSE: Duration = Duration::from_secs(600);
/// Refusals of one refresh token, for whatever reason, after which it is not sent again.
pub(super) const MAX_REFUSED_REFRESHES: u32 = 5;
/// A token that was perhaps accepted counts as accepted if no 401 follows for this long.
const ACCEPTED_AFTER: Duration = Duration::from_secs(20);
/// The pause after a failed refresh doubles between these.
const RETRY_FIRST: Duration = Duration::from_millis(250);
const RETRY_MAX: Duration = Duration::from_secs(60);
const RETRY_AFTER_MAX: Duration = Duration::from_secs(3600);
/// A token is replaced a tenth of its life before it expires, but no earlier than this.
const EXPIRY_MARGIN_MAX: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct TokenState {
    pub current: Option<Credentials>,
    pub bearer: Option<HeaderValue>,
    pub refresh_at: Option<Instant>,
    /// What the store held when it was last read or written; `None` before that.
    pub stored: Option<Option<Credentials>>,
    /// The server's latest `WWW-Authenticate`, where discovery starts.
    pub challenge: Option<String>,
    /// How many tokens were obtained after a refusal since the server last accepted one.
    pub unaccepted_tokens: u32,
    /// Whether a login has happened since then.
    pub unaccepted_login: bool,
    /// How often the authorization server has refused the present refresh token.
    pub refused_refreshes: u32,
    pub fetched_at: Option<Instant>,
    /// When a handshake request with this token first got an error that was not about the token.
    perhaps_accepted_at: Option<Instant>,
    pub backoff: Option<Backoff>,
    pub logging_in: bool,
}

/// The wait after a failed refresh or login. Until it is over, further ones fail with the same
/// error.
pub(super) struct Backoff {
    pub error: AuthError,
    pause: Duration,
    until: Instant,
}

impl Backoff {
    pub fn check(&self) -> Result<(), AuthError> {
        if Instant::now() < self.until { Err(self.error.clone()) } else { Ok(()) }
    }
}

impl TokenState {
    pub fn accepted(&mut self) {
        (self.unaccepted_tokens, self.unaccepted_login, self.perhaps_accepted_at) =
            (0, false, None);
    }

    pub fn perhaps_accepted(&mut self) {
        self.perhaps_accepted_at.get_or_insert_with(Instant::now);
    }

    pub fn refused(&mut self) {
        if self.perhaps_accepted_at.take().is_some_and(|since| since.elapsed() >= ACCEPTED_AFTER) {
            self.accepted();
        }
    }

    pub fn is_stale(&self) -> bool {
        self.stored.is_none() || self.refresh_at.is_some_and(|at| at <= Instant::now())
    }

    pub fn install(&mut self, Grant { credentials, lifetime }: Grant) -> Result<(), AuthError> {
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
        self.current = Some(credentials);
        (self.backoff, self.refused_refreshes) = (None, 0);
        Ok(())
    }

    pub fn may_fetch(&self) -> Result<(), AuthError> {
        if self.unaccepted_tokens >= MAX_REFUSED_TOKENS
            && self.fetched_at.is_some_and(|at| at.elapsed() < REFUSED_TOKENS_PAUSE)
        {
            return Err(AuthError::Denied("the server refuses even newly issued tokens".into()));
        }
        Ok(())
    }

    /// Credentials from the store are tried even after we have stopped fetching tokens. The limit
    /// is for a store that returns different ones every time.
    pub fn may_try_adopted(&mut self) -> Result<(), AuthError> {
        self.unaccepted_tokens += 1;
        if self.unaccepted_tokens > 2 * MAX_REFUSED_TOKENS {
            return Err(AuthError::Denied("the server refuses every token in the store".into()));
        }
        Ok(())
    }

    pub fn may_refresh(&self) -> Result<(Credentials, Option<String>), AuthError> {
        let Some(current) = self.current.as_ref().filter(|current| current.refresh_token.is_some())
        else {
            return Err(AuthError::LoginNeeded(
                "the server wants a token, and there is none to refresh".into(),
            ));
        };
        if let Some(backoff) = &self.backoff {
            backoff.check()?;
        }
        Ok((current.clone(), self.challenge.clone()))
    }

    pub fn may_step_up(&self, wanted: &str, interaction: Interaction) -> Result<(), AuthError> {
        let asked = |scope| {
            self.current.iter().flat_map(|current| &current.scopes).any(|asked| asked == scope)
        };
        let wants = format!(
            "the server wants the scope \"{}\"",
            wanted.chars().take(200).collect::<String>()
        );
        if wanted.split_whitespace().all(asked) {
            return Err(AuthError::Denied(format!(
                "{wants}, which the last login asked for in vain"
            )));
        }
        match interaction {
            Interaction::Interactive => Ok(()),
            Interaction::Background => Err(AuthError::LoginNeeded(wants)),
        }
    }

    pub fn back_off(&mut self, error: AuthError, retry_after: Option<Duration>) {
        let pause =
            self.backoff.as_ref().map_or(RETRY_FIRST, |last| (last.pause * 2).min(RETRY_MAX));
        let now = Instant::now();
        let mut requested = RetryAfter::new(RETRY_AFTER_MAX);
        requested.record(now, retry_after);
        let until = requested.postpone(now + pause);
        self.backoff = Some(Backoff { error, pause, until });
    }
}
