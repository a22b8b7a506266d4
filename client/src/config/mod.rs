//! Server entries, as they stand in the `mcpServers` files of editors and agents.
//!
//! An entry keeps its `${VAR}` references. They are expanded afresh for every connection attempt.

mod entry;
mod env_file;
mod expand;
mod file;
mod file_error;
mod json;
mod jsonc;
mod product;
mod resolve;
mod restrictions;
#[cfg(test)]
mod tests;

use std::{fmt, sync::Arc};

pub use entry::{OAuthConfig, ServerConfig};
pub use file::{ConfigFile, FileEntry};
pub use file_error::FileError;
pub(crate) use resolve::{Endpoint, HttpEndpoint, HttpKind, redact};

/// Where a client finds its server's entry. It asks before every connection attempt.
pub trait Source: Send + Sync + 'static {
    /// The entry as it is now. This runs on the client's task, so it must be quick.
    fn load(&self) -> Entry;
}

/// What a [`Source`] holds for a server.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(
    clippy::large_enum_variant,
    reason = "made once per attempt, and nearly always the large one"
)]
pub enum Entry {
    /// The server should run.
    Enabled(ServerConfig),
    /// The entry is switched off or gone.
    Disabled,
    /// The source cannot tell, for this reason. The last entry that it gave still stands.
    Unreadable(String),
}

impl Source for ServerConfig {
    fn load(&self) -> Entry {
        if self.disabled { Entry::Disabled } else { Entry::Enabled(self.clone()) }
    }
}

impl<S: Source + ?Sized> Source for Arc<S> {
    fn load(&self) -> Entry {
        (**self).load()
    }
}

/// What is wrong with an entry. It names keys and variables but never quotes a value, which may be
/// a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    key: Option<String>,
    cause: String,
}

impl ConfigError {
    fn new(cause: impl Into<String>) -> Self {
        Self { key: None, cause: cause.into() }
    }

    fn for_key(key: &str, cause: impl Into<String>) -> Self {
        Self { key: Some(key.to_owned()), cause: cause.into() }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.key {
            Some(key) => write!(f, "`{}` {}", key.escape_debug(), self.cause),
            None => f.write_str(&self.cause),
        }
    }
}

impl std::error::Error for ConfigError {}
