//! Credentials, and where they are kept between runs.

use std::{
    collections::BTreeMap,
    fmt, io,
    panic::{RefUnwindSafe, UnwindSafe},
    sync::Arc,
};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// Keeps each server's credentials, under the server's URL.
///
/// The client takes the store's [lock](Self::lock) and loads again before it refreshes, so it picks
/// up what another process has saved.
pub trait TokenStore: Send + Sync + 'static {
    /// The credentials for `server`, if there are any.
    fn load<'a>(&'a self, server: &'a str) -> BoxFuture<'a, io::Result<Option<Credentials>>>;

    /// Replaces the credentials for `server`. If this fails, the client logs it and goes on with
    /// the new ones.
    fn save<'a>(
        &'a self,
        server: &'a str,
        credentials: &'a Credentials,
    ) -> BoxFuture<'a, io::Result<()>>;

    /// Waits until nobody else holds the lock for `server`, and holds it until the value is
    /// dropped.
    ///
    /// A store that several processes share needs this: if two spend one refresh token, many
    /// providers revoke the whole login. By default there is no lock.
    fn lock<'a>(&'a self, server: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Send>>> {
        let _ = server;
        Box::pin(async { Ok(Box::new(()) as Box<dyn Send>) })
    }
}

/// A client's identity and tokens for one server. `Debug` leaves out the secrets, and `Serialize`
/// does not.
///
/// There is no expiry time: a loaded token is used until the server refuses it, which no wrong
/// clock can upset.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials {
    format: Format,
    pub(super) client_id: String,
    pub(super) client_secret: Option<String>,
    pub(super) access_token: String,
    pub(super) refresh_token: Option<String>,
    /// What was asked for at login, which may be more than was granted.
    #[serde(default)]
    pub(super) scopes: Vec<String>,
    /// The only authorization server that may see the refresh token and the secret.
    pub(super) issuer: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
enum Format {
    #[serde(rename = "1")]
    First,
}

impl Credentials {
    /// Credentials that the application obtained by itself.
    pub fn new(client_id: impl Into<String>, access_token: impl Into<String>) -> Self {
        Self {
            format: Format::First,
            client_id: client_id.into(),
            client_secret: None,
            access_token: access_token.into(),
            refresh_token: None,
            scopes: Vec::new(),
            issuer: None,
        }
    }

    /// Adds the refresh token.
    #[must_use]
    pub fn refresh_token(self, token: impl Into<String>) -> Self {
        Self { refresh_token: Some(token.into()), ..self }
    }

    /// Adds the client's secret.
    #[must_use]
    pub fn client_secret(self, secret: impl Into<String>) -> Self {
        Self { client_secret: Some(secret.into()), ..self }
    }

    /// Names the authorization server that issued them. Otherwise it is taken to be the one that
    /// the server names at the first refresh.
    #[must_use]
    pub fn issuer(self, issuer: impl Into<String>) -> Self {
        Self { issuer: Some(issuer.into()), ..self }
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = &String> {
        [&self.access_token].into_iter().chain(&self.refresh_token).chain(&self.client_secret)
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("client_id", &self.client_id)
            .field("scopes", &self.scopes)
            .field("issuer", &self.issuer)
            .finish_non_exhaustive()
    }
}

/// A server's URL as the client spells it when it asks a store.
pub(super) fn normal_form(server: &str) -> String {
    url::Url::parse(server).map_or_else(|_| server.to_owned(), String::from)
}

/// A store that lasts as long as the process. Clones share their contents.
#[derive(Clone, Default)]
pub struct MemoryStore(Arc<Mutex<BTreeMap<String, Credentials>>>);

// A panic cannot leave the map half changed. parking_lot's mutex does not imply these traits.
impl UnwindSafe for MemoryStore {}
impl RefUnwindSafe for MemoryStore {}

impl MemoryStore {
    /// Sets the credentials for the server at this URL.
    pub fn insert(&self, server: &str, credentials: Credentials) {
        self.0.lock().insert(normal_form(server), credentials);
    }
}

impl TokenStore for MemoryStore {
    fn load<'a>(&'a self, server: &'a str) -> BoxFuture<'a, io::Result<Option<Credentials>>> {
        Box::pin(async move { Ok(self.0.lock().get(server).cloned()) })
    }

    fn save<'a>(
        &'a self,
        server: &'a str,
        credentials: &'a Credentials,
    ) -> BoxFuture<'a, io::Result<()>> {
        self.insert(server, credentials.clone());
        Box::pin(async { Ok(()) })
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").finish_non_exhaustive()
    }
}
