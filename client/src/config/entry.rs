//! One server's entry, and its constructors.

use std::{collections::BTreeMap, fmt, time::Duration};

use serde::{Deserialize, Serialize};

use super::restrictions::matches;
use crate::policy::duration_text;

/// How to reach one server: an entry of the usual `mcpServers` map.
///
/// Every text may refer to variables as `${VAR}`, `${env:VAR}` or `${VAR:-default}`; `$${` stands
/// for a plain `${`. `Debug` leaves out whatever may be a secret, and `Serialize` does not.
///
/// ```
/// use mcp_resilient_client::config::ServerConfig;
///
/// let built = ServerConfig::http("https://example.com/mcp").header("X-Api-Key", "${API_KEY}");
/// let json = r#"{"url": "https://example.com/mcp", "headers": {"X-Api-Key": "${API_KEY}"}}"#;
/// assert_eq!(built, serde_json::from_str(json)?);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub struct ServerConfig {
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub(super) kind: Option<Kind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) command: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) args: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) env: BTreeMap<String, String>,
    #[serde(rename = "envFile", skip_serializing_if = "Option::is_none")]
    pub(super) env_file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) cwd: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) url: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) headers: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) oauth: Option<OAuthConfig>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) disabled: bool,
    #[serde(with = "duration_text::optional", skip_serializing_if = "Option::is_none")]
    pub(crate) timeout: Option<Duration>,
    #[serde(rename = "includeTools", skip_serializing_if = "Option::is_none")]
    pub(super) include_tools: Option<Vec<String>>,
    #[serde(rename = "excludeTools", skip_serializing_if = "Vec::is_empty")]
    pub(super) exclude_tools: Vec<String>,
    #[serde(skip)]
    pub(super) notes: Notes,
}

/// What the user should be told about an entry. They make no difference to what it means.
#[derive(Clone, Eq)]
pub(super) struct Notes(pub Vec<String>);

impl PartialEq for Notes {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// The entry's `type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Stdio,
    Http,
    Sse,
}

impl ServerConfig {
    const EMPTY: Self = Self {
        kind: None,
        command: None,
        args: Vec::new(),
        env: BTreeMap::new(),
        env_file: None,
        cwd: None,
        url: None,
        headers: BTreeMap::new(),
        oauth: None,
        disabled: false,
        timeout: None,
        include_tools: None,
        exclude_tools: Vec::new(),
        notes: Notes(Vec::new()),
    };

    /// A server that runs as a child process.
    pub fn stdio(
        command: impl Into<String>,
        args: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self {
            command: Some(command.into()),
            args: args.into_iter().map(Into::into).collect(),
            ..Self::EMPTY
        }
    }

    /// A server on Streamable HTTP, or on the older HTTP+SSE if that is all it speaks.
    pub fn http(url: impl Into<String>) -> Self {
        Self { url: Some(url.into()), ..Self::EMPTY }
    }

    /// A server known to be on the older HTTP+SSE transport.
    pub fn sse(url: impl Into<String>) -> Self {
        Self { kind: Some(Kind::Sse), ..Self::http(url) }
    }

    /// Sets a variable for the child.
    #[must_use]
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Sets the child's working directory.
    #[must_use]
    pub fn cwd(mut self, directory: impl Into<String>) -> Self {
        self.cwd = Some(directory.into());
        self
    }

    /// Adds a header to every request. It never follows a redirect to another origin.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Says how this server's authorization server knows the client.
    #[must_use]
    pub fn oauth(mut self, oauth: OAuthConfig) -> Self {
        self.oauth = Some(oauth);
        self
    }

    /// Switches the entry off, or on again.
    #[must_use]
    pub fn disabled(mut self, disabled: bool) -> Self {
        self.disabled = disabled;
        self
    }

    /// Sets the timeout of this server's calls, for those that set none themselves.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Whether the application may see this tool, and call it.
    pub(crate) fn allows_tool(&self, tool: &str) -> bool {
        // Gemini CLI lets a name be followed by a pattern for its arguments, in brackets.
        let names = |listed: &String| listed.split('(').next().is_some_and(|it| matches(it, tool));
        self.include_tools.as_ref().is_none_or(|included| included.iter().any(names))
            && !self.exclude_tools.iter().any(names)
    }

    /// What the entry asks for and will not get.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = &str> {
        let both = (self.url.is_some() && self.command.is_some())
            .then_some("the entry has both `url` and `command`; using the URL");
        both.into_iter().chain(self.notes.0.iter().map(String::as_str))
    }
}

impl fmt::Debug for ServerConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("ServerConfig");
        if let Some(command) = &self.command {
            out.field("command", command).field("env", &self.env.keys());
        }
        if let Some(url) = &self.url {
            let origin = url.parse().ok().map(|url| super::redact(&url));
            out.field("origin", &origin).field("headers", &self.headers.keys());
        }
        out.field("disabled", &self.disabled).finish_non_exhaustive()
    }
}

/// The `oauth` part of an entry. By default the client registers itself and asks for the scopes
/// that the server names.
#[derive(Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OAuthConfig {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) client_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) client_secret: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) client_metadata_url: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) scopes: Vec<String>,
}

impl OAuthConfig {
    /// Uses a client that was registered beforehand.
    #[must_use]
    pub fn client_id(mut self, id: impl Into<String>) -> Self {
        self.client_id = Some(id.into());
        self
    }

    /// The registered client's secret.
    #[must_use]
    pub fn client_secret(mut self, secret: impl Into<String>) -> Self {
        self.client_secret = Some(secret.into());
        self
    }

    /// The URL of the client's metadata document, for authorization servers that take one as the
    /// client id.
    #[must_use]
    pub fn client_metadata_url(mut self, url: impl Into<String>) -> Self {
        self.client_metadata_url = Some(url.into());
        self
    }

    /// The scopes to ask for at login.
    #[must_use]
    pub fn scopes(mut self, scopes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.scopes = scopes.into_iter().map(Into::into).collect();
        self
    }
}

impl fmt::Debug for OAuthConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OAuthConfig")
            .field("client_id", &self.client_id)
            .field("scopes", &self.scopes)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debug_shows_no_secret() {
        let remote = ServerConfig::http("https://me:hunter2@example.com/hunter2?key=hunter2")
            .header("X-Key", "hunter2")
            .oauth(OAuthConfig::default().client_secret("hunter2"));
        let local = ServerConfig::stdio("server", ["--key=hunter2"]).env("KEY", "hunter2");
        let shown = format!("{remote:?} {local:?} {:?}", remote.oauth);
        assert!(!shown.contains("hunter2"), "{shown}");
        assert!(shown.contains("example.com") && shown.contains("X-Key"), "{shown}");
    }
}
