//! Reading an entry from JSON, in the spellings that editors and agents use.
//!
//! This is not derived, because serde's messages quote the offending value. Unknown keys are
//! ignored: the files belong to other programs, which keep settings of their own in them.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{ConfigError, OAuthConfig, ServerConfig, entry::Kind};

impl TryFrom<Value> for ServerConfig {
    type Error = ConfigError;

    fn try_from(value: Value) -> Result<Self, ConfigError> {
        let Value::Object(map) = &value else {
            return Err(ConfigError::new("an entry must be an object with a `command` or a `url`"));
        };
        let fields = Fields { map, prefix: "" };
        let config = Self {
            kind: fields.read(&["type", "transport"], kind)?,
            command: fields.read(&["command"], text)?.filter(|command| !command.is_empty()),
            args: fields.read(&["args"], list)?.unwrap_or_default(),
            env: fields.read(&["env"], table)?.unwrap_or_default(),
            cwd: fields.read(&["cwd"], text)?.filter(|cwd| !cwd.is_empty()),
            url: fields.read(&["url", "serverUrl", "httpUrl"], text)?.filter(|url| !url.is_empty()),
            headers: fields.read(&["headers"], table)?.unwrap_or_default(),
            oauth: oauth(map)?,
            disabled: fields.read(&["disabled"], flag)? == Some(true)
                || fields.read(&["enabled"], flag)? == Some(false),
        };
        if config.disabled {
            return Ok(config);
        }
        if map.get("envFile").is_some_and(|file| !file.is_null()) {
            return Err(ConfigError::for_key(
                "envFile",
                "is not supported: name the variables in `env`",
            ));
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
}

fn oauth(entry: &Map<String, Value>) -> Result<Option<OAuthConfig>, ConfigError> {
    let map = match entry.get("oauth") {
        None | Some(Value::Null) => return Ok(None),
        Some(Value::Object(map)) => map,
        Some(_) => return Err(ConfigError::for_key("oauth", "must be an object")),
    };
    let fields = Fields { map, prefix: "oauth." };
    Ok(Some(OAuthConfig {
        client_id: fields.read(&["clientId", "client_id"], text)?,
        client_secret: fields.read(&["clientSecret", "client_secret"], text)?,
        client_metadata_url: fields.read(&["clientMetadataUrl", "client_metadata_url"], text)?,
        scopes: fields.read(&["scopes", "scope"], words)?.unwrap_or_default(),
    }))
}

/// A value, or what it should have been.
type Read<T> = Result<T, &'static str>;

struct Fields<'a> {
    map: &'a Map<String, Value>,
    prefix: &'static str,
}

impl Fields<'_> {
    /// Reads the first of a key's spellings that is present and not null.
    fn read<T>(
        &self,
        spellings: &[&str],
        read: fn(&Value) -> Read<T>,
    ) -> Result<Option<T>, ConfigError> {
        let present = |key| Some((key, self.map.get(key).filter(|value| !value.is_null())?));
        let Some((key, value)) = spellings.iter().copied().find_map(present) else {
            return Ok(None);
        };
        read(value).map(Some).map_err(|wanted| {
            ConfigError::for_key(&format!("{}{key}", self.prefix), format!("must be {wanted}"))
        })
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

    #[test]
    fn an_entry_survives_a_round_trip() {
        let oauth = OAuthConfig::default()
            .client_id("a")
            .client_secret("b")
            .client_metadata_url("c")
            .scopes(["d"]);
        let remote = ServerConfig::sse("http://a").header("K", "v").oauth(oauth).disabled(true);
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
