//! OAuth for HTTP servers.
//!
//! Give a client an [`OAuth`], and it answers a 401 by refreshing its token or, if a person is
//! there, by a login. An entry that sets its own `Authorization` header is left alone.
//!
//! However many calls are waiting, there is one refresh or login at a time, and it goes on if they
//! give up. The client only ever replaces stored credentials with newer ones: no failure removes
//! them.

mod authorizer;
mod file_store;
mod flow;
mod quirks;
mod state;
mod store;
mod tokens;
mod transport;

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Weak},
};

pub(crate) use authorizer::Authorizer;
pub use file_store::FileStore;
use futures::future::BoxFuture;
use parking_lot::Mutex;
pub use store::{Credentials, MemoryStore, TokenStore};

/// Where tokens are kept and how a person logs in. Clients that are given clones of one value share
/// their tokens.
///
/// By default tokens are kept in memory, and nobody can log in.
#[derive(Clone)]
pub struct OAuth {
    store: Arc<dyn TokenStore>,
    login: Option<Arc<dyn Login>>,
    client_name: String,
    /// By server URL. Two clients that refreshed one single-use token would lock each other out.
    in_use: Arc<Mutex<BTreeMap<String, Weak<authorizer::Shared>>>>,
}

impl OAuth {
    /// Keeps credentials in this store.
    #[must_use]
    pub fn store(self, store: impl TokenStore) -> Self {
        Self { store: Arc::new(store), in_use: Arc::default(), ..self }
    }

    /// Lets a person log in when there is no token that can be refreshed.
    #[must_use]
    pub fn login(self, login: impl Login) -> Self {
        Self { login: Some(Arc::new(login)), in_use: Arc::default(), ..self }
    }

    /// The name under which the client registers itself, which the person sees at login.
    #[must_use]
    pub fn client_name(self, name: impl Into<String>) -> Self {
        Self { client_name: name.into(), ..self }
    }
}

impl Default for OAuth {
    fn default() -> Self {
        Self {
            store: Arc::new(MemoryStore::default()),
            login: None,
            client_name: env!("CARGO_PKG_NAME").to_owned(),
            in_use: Arc::default(),
        }
    }
}

impl fmt::Debug for OAuth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OAuth").field("client_name", &self.client_name).finish_non_exhaustive()
    }
}

/// Takes a person through a login, usually in a browser. A parked client's self-probe never calls
/// it.
pub trait Login: Send + Sync + 'static {
    /// Where the authorization server sends the browser afterwards.
    fn redirect_uri(&self) -> String;

    /// Shows the page at `url` for the MCP server at `server`, and resolves with the whole URL that
    /// the browser was sent back to, or with the reason why not. The future is dropped after the
    /// policy's `login_timeout`.
    fn authorize<'a>(
        &'a self,
        server: &'a str,
        url: &'a str,
    ) -> BoxFuture<'a, Result<String, String>>;
}

/// Why there is no token to try.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum AuthError {
    /// The authorization server or the store is out of order. The credentials may still be good.
    #[error("cannot authorize just now: {0}")]
    Unavailable(String),
    #[error(
        "{0}: log in by reconnecting with a login hook set, or put new credentials in the token \
         store"
    )]
    LoginNeeded(String),
    #[error("{0}")]
    Denied(String),
}

impl AuthError {
    /// Whether a later attempt may succeed with nobody's help.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_))
    }
}
