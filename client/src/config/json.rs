//! Reading an entry from JSON, in the spellings that editors and agents use.
//!
//! This is not derived, because serde's messages quote the offending value. A key that has no
//! effect here is no error, since the files belong to other programs, but it is named in a warning.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::{Map, Value};

use super::{
    ConfigError, OAuthConfig, ServerConfig,
    entry::{Kind, Notes},
    product::Product,
};
use crate::text::printable;

/// These only describe a server, so nothing is lost by passing over them.
const DESCRIPTIVE: [&str; 6] =
    ["description", "name", "version", "gallery", "metadata", "remoteConfigured"];
/// Only Cline and its forks write these.
const OF_CLINE: [&str; 4] = ["autoApprove", "alwaysAllow", "transportType", "oauthClient"];
/// Cline's longest `timeout`, in seconds.
const CLINE_MAX_TIMEOUT: f64 = 3_600.0;

impl TryFrom<Value> for ServerConfig {
    type Error = ConfigError;

    fn try_from(value: Value) -> Result<Self, ConfigError> {
        read_entry(value, Product::Other)
    }
}

pub(super) fn read_entry(value: Value, product: Product) -> Result<ServerConfig, ConfigError> {
    let Value::Object(mut map) = value else {
        return Err(ConfigError::new("an entry must be an object with a `command` or a `url`"));
    };
    // Cline's command line keeps the way to the server in an object of its own.
    let is_nested = map.get("transport").is_some_and(Value::is_object);
    if is_nested && let Some(Value::Object(transport)) = map.remove("transport") {
        map.extend(transport);
    }
    let is_cline =
        product == Product::Cline || is_nested || OF_CLINE.iter().any(|key| map.contains_key(*key));
    let fields = Fields::new(&map, String::new());
    let mut unused = Vec::new();
    let mut config = ServerConfig {
        kind: fields.read(&["type", "transport", "transportType"], kind)?,
        command: fields.read(&["command"], text)?.filter(|command| !command.is_empty()),
        args: fields.read(&["args"], list)?.unwrap_or_default(),
        env: fields.read(&["env"], table)?.unwrap_or_default(),
        env_file: fields.read(&["envFile"], text)?.filter(|path| !path.is_empty()),
        cwd: fields.read(&["cwd"], text)?.filter(|cwd| !cwd.is_empty()),
        url: fields.read(&["httpUrl", "url", "serverUrl"], text)?.filter(|url| !url.is_empty()),
        headers: fields.read(&["headers"], table)?.unwrap_or_default(),
        oauth: oauth(&fields, &mut unused)?,
        disabled: fields.read(&["disabled"], flag)? == Some(true)
            || fields.read(&["enabled"], flag)? == Some(false),
        timeout: fields
            .read(&["timeout"], |value| timeout(value, is_cline))?
            .filter(|it| !it.is_zero()),
        include_tools: fields.read(&["includeTools"], list)?,
        exclude_tools: fields.read(&["excludeTools"], list)?.unwrap_or_default(),
        notes: Notes(Vec::new()),
    };
    config.exclude_tools.extend(fields.read(&["disabledTools"], list)?.into_iter().flatten());
    if config.disabled {
        return Ok(config);
    }
    if fields.read(&["sandboxEnabled"], flag)? == Some(true) {
        let cause = "asks for a sandbox, which this client lacks, so the server is not started";
        return Err(ConfigError::for_key("sandboxEnabled", cause));
    }
    unused.extend(fields.unused());
    if !unused.is_empty() {
        let note = format!("these keys of the entry have no effect here: {}", unused.join(", "));
        config.notes.0.push(printable(&note));
    }
    match (config.kind, &config.command, &config.url) {
        (_, None, None) => Err(ConfigError::new("an entry needs a `command` or a `url`")),
        (Some(Kind::Stdio), None, _) => {
            Err(ConfigError::for_key("type", "is stdio, but there is no `command`"))
        }
        (Some(Kind::Http | Kind::Sse), _, None) => {
            Err(ConfigError::for_key("type", "is for a remote server, but there is no `url`"))
        }
        _ => Ok(config),
    }
}

/// Cline's `oauth` holds its saved tokens, so its `oauthClient` comes first. Cursor's is `auth`.
fn oauth(entry: &Fields<'_>, unused: &mut Vec<String>) -> Result<Option<OAuthConfig>, ConfigError> {
    let (key, map) = match entry.take(&["oauthClient", "oauth", "auth"]) {
        None => return Ok(None),
        Some((key, Value::Object(map))) => (key, map),
        Some((key, _)) if key == "auth" => {
            unused.push("`auth`".to_owned());
            return Ok(None);
        }
        Some((key, _)) => return Err(ConfigError::for_key(key, "must be an object")),
    };
    let fields = Fields::new(map, format!("{key}."));
    let config = OAuthConfig {
        client_id: fields.read(&["clientId", "client_id", "CLIENT_ID"], text)?,
        client_secret: fields.read(&["clientSecret", "client_secret", "CLIENT_SECRET"], text)?,
        client_metadata_url: fields.read(&["clientMetadataUrl", "client_metadata_url"], text)?,
        scopes: fields.read(&["scopes", "scope"], words)?.unwrap_or_default(),
    };
    if map.get("enabled") == Some(&Value::Bool(true)) {
        fields.take(&["enabled"]);
    }
    unused.extend(fields.unused());
    Ok(Some(config))
}

/// Cline counts seconds, and Claude Code and Gemini CLI milliseconds. Nobody means less than a
/// second, so the number itself tells which, unless it could be either.
fn timeout(value: &Value, is_cline: bool) -> Read<Duration> {
    const WANTED: &str = "a number of seconds or milliseconds, or a text such as \"90s\"";
    let Some(number) = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()) else {
        return value.as_str().and_then(|text| humantime::parse_duration(text).ok()).ok_or(WANTED);
    };
    let is_seconds = number < 1_000.0 || (is_cline && number <= CLINE_MAX_TIMEOUT);
    Duration::try_from_secs_f64(if is_seconds { number } else { number / 1_000.0 }).or(Err(WANTED))
}

/// A value, or what it should have been.
type Read<T> = Result<T, &'static str>;

struct Fields<'a> {
    map: &'a Map<String, Value>,
    prefix: String,
    used: RefCell<BTreeSet<&'a String>>,
}

impl<'a> Fields<'a> {
    fn new(map: &'a Map<String, Value>, prefix: String) -> Self {
        Self { map, prefix, used: RefCell::default() }
    }

    /// The first of a key's spellings that is present and not null.
    fn take(&self, spellings: &[&str]) -> Option<(&'a String, &'a Value)> {
        let mut present = spellings.iter().filter_map(|key| self.map.get_key_value(*key));
        let (key, value) = present.find(|(_, value)| !value.is_null())?;
        self.used.borrow_mut().insert(key);
        Some((key, value))
    }

    fn read<T>(
        &self,
        spellings: &[&str],
        read: impl Fn(&Value) -> Read<T>,
    ) -> Result<Option<T>, ConfigError> {
        let Some((key, value)) = self.take(spellings) else { return Ok(None) };
        read(value).map(Some).map_err(|wanted| {
            ConfigError::for_key(&format!("{}{key}", self.prefix), format!("must be {wanted}"))
        })
    }

    /// The keys that were not read and that ask for something, in backticks.
    fn unused(&self) -> Vec<String> {
        let asks =
            |value: &Value| !value.is_null() && value.as_array().is_none_or(|it| !it.is_empty());
        let is_unused = |key: &String| {
            !self.used.borrow().contains(key) && !DESCRIPTIVE.contains(&key.as_str())
        };
        let unused = self.map.iter().filter(|(key, value)| is_unused(key) && asks(value));
        unused.map(|(key, _)| format!("`{}{key}`", self.prefix)).collect()
    }
}

fn text(value: &Value) -> Read<String> {
    value.as_str().map(str::to_owned).ok_or("a string")
}

fn flag(value: &Value) -> Read<bool> {
    value.as_bool().ok_or("true or false")
}

/// People write `"PORT": 3000` and mean the text.
fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn list(value: &Value) -> Read<Vec<String>> {
    value.as_array().and_then(|items| items.iter().map(scalar).collect()).ok_or("a list of strings")
}

fn words(value: &Value) -> Read<Vec<String>> {
    match value {
        Value::String(text) => Ok(text.split_whitespace().map(str::to_owned).collect()),
        _ => list(value),
    }
}

fn table(value: &Value) -> Read<BTreeMap<String, String>> {
    const WANTED: &str = "an object whose values are strings";
    let set = value.as_object().ok_or(WANTED)?.iter().filter(|(_, value)| !value.is_null());
    set.map(|(name, value)| Ok((name.clone(), scalar(value).ok_or(WANTED)?))).collect()
}

fn kind(value: &Value) -> Read<Kind> {
    match text(value)?.to_ascii_lowercase().replace(['-', '_'], "").as_str() {
        "stdio" | "local" => Ok(Kind::Stdio),
        "http" | "streamablehttp" => Ok(Kind::Http),
        "sse" => Ok(Kind::Sse),
        _ => Err("\"stdio\", \"http\" or \"sse\""),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn other_programs_spellings_mean_the_same() {
        let read = |value| ServerConfig::try_from(value).unwrap();
        let plain = read(json!({"type": "http", "url": "http://a"}));
        assert_eq!(
            read(json!({"transport": "streamable-http", "serverUrl": "http://a", "trust": 1})),
            plain
        );
        assert_eq!(
            read(json!({"type": "streamableHttp", "httpUrl": "http://a", "command": ""})),
            plain
        );
        assert_eq!(
            read(json!({
                "command": "a",
                "args": [80],
                "env": {"ON": true, "OFF": null},
                "enabled": false,
            })),
            ServerConfig::stdio("a", ["80"]).env("ON", "true").disabled(true)
        );
    }

    /// https://github.com/modelcontextprotocol/servers/issues/1332
    #[test]
    fn a_timeout_is_read_in_the_unit_of_the_program_that_wrote_it() {
        for (mut entry, seconds) in [
            (json!({"timeout": 600}), 600),
            (json!({"timeout": 1800, "autoApprove": []}), 1_800),
            (json!({"timeout": 2000, "trust": true}), 2),
            (json!({"timeout": 600_000, "autoApprove": []}), 600),
            (json!({"timeout": "30000"}), 30),
            (json!({"timeout": "2m"}), 120),
        ] {
            entry["command"] = "a".into();
            let read = ServerConfig::try_from(entry.clone()).unwrap().timeout;
            assert_eq!(read, Some(Duration::from_secs(seconds)), "{entry}");
        }
        assert!(ServerConfig::try_from(json!({"command": "a", "timeout": -1})).is_err());
    }

    #[test]
    fn a_key_without_effect_is_named_and_its_value_is_not() {
        let entry = json!({
            "url": "u", "headersHelper": "hunter2", "description": "d", "autoApprove": [],
            "oauth": {"enabled": true, "callbackPort": 8080},
        });
        let config = ServerConfig::try_from(entry).unwrap();
        let expected =
            "these keys of the entry have no effect here: `oauth.callbackPort`, `headersHelper`";
        assert_eq!(Vec::from_iter(config.warnings()), [expected]);
    }

    #[test]
    fn an_entry_survives_a_round_trip() {
        let oauth = OAuthConfig::default()
            .client_id("a")
            .client_secret("b")
            .client_metadata_url("c")
            .scopes(["d"]);
        let remote = ServerConfig::sse("http://a")
            .header("K", "v")
            .oauth(oauth)
            .disabled(true)
            .timeout(Duration::from_millis(500));
        for config in [remote, ServerConfig::stdio("a", ["b"]).env("K", "v").cwd("/tmp")] {
            assert_eq!(ServerConfig::try_from(json!(config)), Ok(config));
        }
    }

    #[test]
    fn an_error_names_the_key_and_not_the_value() {
        for (entry, message) in [
            (
                json!({"url": "u", "headers": "Bearer hunter2"}),
                "`headers` must be an object whose values are strings",
            ),
            (json!({"command": "a", "args": "hunter2"}), "`args` must be a list of strings"),
            (
                json!({"url": "u", "oauth": {"clientSecret": 1234}}),
                "`oauth.clientSecret` must be a string",
            ),
            (json!({"url": "u", "type": "ws"}), "`type` must be \"stdio\", \"http\" or \"sse\""),
            (json!({"url": "u", "type": "stdio"}), "`type` is stdio, but there is no `command`"),
            (json!({"comand": "a"}), "an entry needs a `command` or a `url`"),
        ] {
            assert_eq!(ServerConfig::try_from(entry).unwrap_err().to_string(), message);
        }
    }
}
