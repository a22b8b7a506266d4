//! From an entry to the endpoint of one connection attempt.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue, header};
use percent_encoding::percent_decode_str;
use url::Url;

use super::{ConfigError, OAuthConfig, ServerConfig, entry::Kind, env_file, expand::expand};
use crate::env::Command;

/// An entry with its variables expanded. It holds secrets, so it has no `Debug`.
#[derive(Clone, PartialEq)]
pub(crate) enum Endpoint {
    Stdio(Command),
    Http(HttpEndpoint),
}

#[derive(Clone, PartialEq)]
pub(crate) struct HttpEndpoint {
    /// `http` or `https`, with a host, and without user, password or fragment.
    pub url: Url,
    /// All marked as sensitive.
    pub headers: HeaderMap,
    pub kind: HttpKind,
    pub oauth: Option<OAuthConfig>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HttpKind {
    /// Streamable HTTP, falling back to HTTP+SSE.
    Auto,
    Streamable,
    Sse,
}

/// A URL as it may be shown: only its origin, since services put keys in paths as well as in
/// queries.
pub(crate) fn redact(url: &Url) -> String {
    url.origin().ascii_serialization()
}

impl ServerConfig {
    /// Expands and validates the entry. A `url` wins over a `command`.
    pub(crate) fn resolve(
        &self,
        var: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Endpoint, ConfigError> {
        Resolver { var }.endpoint(self)
    }
}

struct Resolver<'a> {
    var: &'a dyn Fn(&str) -> Option<String>,
}

impl Resolver<'_> {
    fn endpoint(&self, config: &ServerConfig) -> Result<Endpoint, ConfigError> {
        match (&config.url, &config.command) {
            (Some(url), _) => self.http(url, config).map(Endpoint::Http),
            (None, Some(command)) => self.command(command, config).map(Endpoint::Stdio),
            (None, None) => Err(ConfigError::new("an entry needs a `command` or a `url`")),
        }
    }

    fn text(&self, key: &str, text: &str) -> Result<String, ConfigError> {
        let text = expand(text, self.var).map_err(|cause| ConfigError::for_key(key, cause))?;
        if text.contains('\0') {
            return Err(ConfigError::for_key(key, "has a NUL character"));
        }
        Ok(text)
    }

    fn optional(&self, key: &str, text: &Option<String>) -> Result<Option<String>, ConfigError> {
        text.as_deref().map(|text| self.text(key, text)).transpose()
    }

    fn list(&self, key: &str, texts: &[String]) -> Result<Vec<String>, ConfigError> {
        texts.iter().map(|text| self.text(key, text)).collect()
    }

    fn command(&self, program: &str, config: &ServerConfig) -> Result<Command, ConfigError> {
        let variable = |(name, value): (&String, &String)| {
            let key = format!("env.{name}");
            if name.is_empty() || name.contains(['=', '\0']) {
                return Err(ConfigError::for_key("env", "has a name that is empty or holds `=`"));
            }
            Ok((name.clone(), self.text(&key, value)?))
        };
        let mut command = Command::default();
        command.program = self.text("command", program)?;
        command.args = self.list("args", &config.args)?;
        if let Some(path) = self.optional("envFile", &config.env_file)? {
            let unread =
                |why| ConfigError::for_key("envFile", format!("{path:?} cannot be read: {why}"));
            command.env = env_file::read(path.as_ref()).map_err(unread)?;
        }
        command.env.extend(config.env.iter().map(variable).collect::<Result<Vec<_>, _>>()?);
        command.cwd = self.optional("cwd", &config.cwd)?.map(Into::into);
        Ok(command)
    }

    fn http(&self, url: &str, config: &ServerConfig) -> Result<HttpEndpoint, ConfigError> {
        let mut url = Url::parse(&self.text("url", url)?)
            .map_err(|error| ConfigError::for_key("url", format!("is not a valid URL: {error}")))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(ConfigError::for_key("url", "must start with http:// or https://"));
        }
        url.set_fragment(None);
        let mut headers = HeaderMap::new();
        if let Some(basic) = take_credentials(&mut url) {
            headers.insert(header::AUTHORIZATION, secret("url", &basic)?);
        }
        if url.as_str().parse::<http::Uri>().is_err() {
            return Err(ConfigError::for_key(
                "url",
                "is too long, or has a character that HTTP does not allow",
            ));
        }
        for (name, value) in &config.headers {
            let name = HeaderName::try_from(name).map_err(|_| {
                ConfigError::for_key("headers", "has a name that HTTP does not allow")
            })?;
            let key = format!("headers.{name}");
            if name == header::CONTENT_LENGTH || name == header::TRANSFER_ENCODING {
                return Err(ConfigError::for_key(&key, "is set by the client"));
            }
            headers
                .try_insert(name, secret(&key, self.text(&key, value)?.trim())?)
                .map_err(|_| ConfigError::for_key("headers", "has too many entries"))?;
        }
        let kind = match config.kind {
            Some(Kind::Http) => HttpKind::Streamable,
            Some(Kind::Sse) => HttpKind::Sse,
            Some(Kind::Stdio) | None => HttpKind::Auto,
        };
        let oauth = config.oauth.as_ref().map(|oauth| self.oauth(oauth)).transpose()?;
        Ok(HttpEndpoint { url, headers, kind, oauth })
    }

    fn oauth(&self, oauth: &OAuthConfig) -> Result<OAuthConfig, ConfigError> {
        Ok(OAuthConfig {
            client_id: self.optional("oauth.clientId", &oauth.client_id)?,
            client_secret: self.optional("oauth.clientSecret", &oauth.client_secret)?,
            client_metadata_url: self
                .optional("oauth.clientMetadataUrl", &oauth.client_metadata_url)?,
            scopes: self.list("oauth.scopes", &oauth.scopes)?,
        })
    }
}

fn secret(key: &str, value: &str) -> Result<HeaderValue, ConfigError> {
    let mut value = HeaderValue::from_str(value)
        .map_err(|_| ConfigError::for_key(key, "has a line break or another control character"))?;
    value.set_sensitive(true);
    Ok(value)
}

/// Moves `user:password@` out of the URL and into a Basic authorization.
fn take_credentials(url: &mut Url) -> Option<String> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    url.set_username("").and(url.set_password(None)).expect("an http URL has a host");
    Some(format!(
        "Basic {}",
        BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<u8>>())
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(config: &ServerConfig) -> Result<Endpoint, String> {
        let var = |name: &str| (name == "KEY").then(|| "hunter2\n".to_owned());
        Resolver { var: &var }.endpoint(config).map_err(|error| error.to_string())
    }

    #[test]
    fn the_url_wins_and_its_secrets_become_sensitive_headers() {
        let mut config =
            ServerConfig::http("http://me:p%40ss@host/mcp#top").header("X-Key", "${KEY}");
        config.command = Some("${UNSET}".into());
        let Ok(Endpoint::Http(endpoint)) = resolve(&config) else { panic!("not an HTTP endpoint") };
        assert!(config.warnings().any(|warning| warning.contains("using the URL")));
        assert_eq!(endpoint.url.as_str(), "http://host/mcp");
        assert_eq!(endpoint.headers["authorization"], "Basic bWU6cEBzcw==");
        assert_eq!(endpoint.headers["x-key"], "hunter2");
        assert!(endpoint.headers.values().all(HeaderValue::is_sensitive));
    }

    #[test]
    fn a_bad_entry_is_explained_without_its_values() {
        let remote = || ServerConfig::http("http://host");
        for (config, message) in [
            (
                ServerConfig::http("host/${KEY}"),
                "`url` is not a valid URL: relative URL without a base",
            ),
            (ServerConfig::http("ws://host"), "`url` must start with http:// or https://"),
            (remote().header("A", "${B}"), "`headers.a` refers to ${B}, which is not set"),
            (
                remote().header("A", "${KEY}B: c"),
                "`headers.a` has a line break or another control character",
            ),
            (remote().header("A: hunter2", ""), "`headers` has a name that HTTP does not allow"),
            (ServerConfig::stdio("a", ["${B}"]), "`args` refers to ${B}, which is not set"),
            (ServerConfig::stdio("a", ["b"]).env("C", "\0"), "`env.C` has a NUL character"),
        ] {
            assert_eq!(resolve(&config).err().as_deref(), Some(message));
        }
    }
}
