//! The lines that the harness and an adapter exchange. `docs/adapter-protocol.md` is the reference.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use mcp_fault_servers::{Transport, unstable::parse_json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// The version of the protocol that this build speaks.
pub(crate) const VERSION: u64 = 1;

/// Identifies one of the application's operations within a run.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub(crate) struct OpId(pub u64);

impl fmt::Display for OpId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One operation, from the harness to the adapter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Request {
    pub id: OpId,
    #[serde(flatten)]
    pub op: Op,
    /// Which server of a pool is meant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "kebab-case")]
pub(crate) enum Op {
    Connect {
        server: Value,
        #[serde(default)]
        options: Options,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        oauth: Option<OAuth>,
    },
    Tools,
    Call {
        tool: String,
        #[serde(default)]
        arguments: Map<String, Value>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        timeout_ms: Option<u64>,
    },
    Cancel {
        target: OpId,
    },
    Close,
    Reconnect,
    Reconfigure {
        server: Value,
    },
    Subscribe {
        uri: String,
    },
    Unsubscribe {
        uri: String,
    },
    LogLevel {
        level: String,
    },
    /// Another process has put these tokens in the store that the client uses.
    StoreTokens {
        oauth: OAuth,
    },
    /// An operation of a later version of the protocol.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Options {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keepalive_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connect_timeout_ms: Option<u64>,
    /// The deadline of every call, for a client that has one timeout per server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server_timeout_ms: Option<u64>,
    /// How long the application takes to answer a server's roots, sampling and elicitation
    /// requests. Without it, the application offers none of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer_after_ms: Option<u64>,
    /// The one certificate authority to trust, as PEM text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root_certificate: Option<String>,
    /// The reference client's policy, for adapters with the `policy` feature.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub policy: Map<String, Value>,
}

/// Asks for OAuth. With tokens, the user has already logged in.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct OAuth {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub access_token: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refresh_token: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_in_ms: Option<u64>,
}

impl From<mcp_fault_servers::Tokens> for OAuth {
    fn from(tokens: mcp_fault_servers::Tokens) -> Self {
        Self {
            client_id: Some(tokens.client_id),
            access_token: Some(tokens.access_token),
            refresh_token: Some(tokens.refresh_token),
            expires_in_ms: tokens.expires_in.map(mcp_fault_servers::Span::as_millis),
        }
    }
}

impl fmt::Debug for OAuth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OAuth").field("client_id", &self.client_id).finish_non_exhaustive()
    }
}

/// Something that a client may claim to do. A check that needs an unclaimed feature is skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Feature {
    /// Starts a server as a child process.
    Stdio,
    /// Speaks Streamable HTTP.
    Http,
    /// Speaks the older HTTP+SSE.
    Sse,
    /// Gets back to a lost server unaided.
    Reconnect,
    /// Probes an idle connection.
    Keepalive,
    /// Cancels a call on request.
    Cancel,
    /// Reports its state.
    States,
    /// Reconnects, or takes a new entry, on request.
    Control,
    /// Holds several named servers.
    Pool,
    /// Takes the reference client's policy, and is held to its exact behaviour.
    Policy,
    /// Authorises with OAuth.
    Oauth,
    /// Leaves it to the application to follow a list's cursors, so scenarios about those do not
    /// test it.
    ManualPaging,
    /// Reports a lost HTTP session by a documented error, and leaves a new one to the application.
    ManualSession,
    /// Opens a new session for every call.
    SessionPerCall,
    /// Makes a call wait until the one before has ended.
    OneCallAtATime,
    /// Gives the application a result's text and nothing else, so it is asked for one block only.
    TextOnly,
    /// Lets the application answer a server's roots, sampling and elicitation requests.
    Answers,
    /// Subscribes to resources, and keeps the subscriptions in force.
    Subscribe,
    /// Sets the server's log level, and keeps it in force.
    LogLevel,
    /// Lets progress extend a call for which the application names no deadline.
    Progress,
    /// Shows the application only the tools that it can call.
    FiltersTools,
    /// Keeps OAuth tokens in a store that other processes may write to.
    SharedStore,
    /// Speaks HTTPS, and trusts the authority that it is given.
    Tls,
    /// Follows a redirect to another origin.
    CrossOriginRedirects,
    /// Asks its environment for the addresses of a name, and chooses among them itself.
    Addresses,
    /// Can do only one thing at a time, so the application waits for each operation to end.
    OperationsInTurn,
    /// Returns from `connect` whether or not it has reached the server.
    ConnectsInBackground,
    /// Is seen only through what it tells a language model: errors are prose, a long result may be
    /// cut, and the punctuation in a tool's name may be changed.
    ThroughAModel,
    /// Has OAuth on Streamable HTTP, and not on HTTP+SSE.
    OauthOnHttpOnly,
    /// Takes a remote server's URL, and no headers for it.
    UrlOnly,
}

impl Feature {
    pub(crate) fn of(transport: Transport) -> Self {
        match transport {
            Transport::Stdio => Self::Stdio,
            Transport::Sse => Self::Sse,
            _ => Self::Http,
        }
    }
}

impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a client says of itself: the content of an adapter's `ready` line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub(crate) name: String,
    #[serde(default)]
    pub(crate) version: String,
    /// The package that has this version, if `name` does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) package: Option<String>,
    // Names, not `Feature`s: an adapter may list ones that this build has never heard of.
    #[serde(default)]
    pub(crate) features: BTreeSet<String>,
    #[serde(default = "default_revisions")]
    pub(crate) revisions: Vec<String>,
    #[serde(default)]
    pub(crate) honours: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) default_timeout_ms: Option<u64>,
    /// How it was driven, if not as a library.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) mode: Option<String>,
    /// Its settings, where they are not the defaults.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) settings: BTreeMap<String, Value>,
}

fn default_revisions() -> Vec<String> {
    vec!["2025-11-25".to_owned()]
}

impl Profile {
    /// A client that speaks revision 2025-11-25 and claims nothing yet.
    pub fn new(name: impl Into<String>, version: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            version: version.into(),
            package: None,
            features: BTreeSet::new(),
            revisions: default_revisions(),
            honours: BTreeSet::new(),
            default_timeout_ms: None,
            mode: None,
            settings: BTreeMap::new(),
        }
    }

    /// Sets the transports and abilities that the client claims.
    pub fn features(mut self, features: impl IntoIterator<Item = Feature>) -> Self {
        self.features = features.into_iter().map(|feature| feature.to_string()).collect();
        self
    }

    /// Sets the MCP revisions that the client speaks, such as `"2026-07-28"`.
    pub fn revisions(mut self, revisions: impl IntoIterator<Item = impl ToString>) -> Self {
        self.revisions = revisions.into_iter().map(|revision| revision.to_string()).collect();
        self
    }

    /// Sets which of `timeout_ms`, `server_timeout_ms`, `connect_timeout_ms` and `keepalive_ms`
    /// reach the client.
    pub fn honours(mut self, options: impl IntoIterator<Item = impl ToString>) -> Self {
        self.honours = options.into_iter().map(|option| option.to_string()).collect();
        self
    }

    /// Declares the deadline that the client gives a call for which it is given none.
    pub fn default_timeout(mut self, timeout: Duration) -> Self {
        self.default_timeout_ms = Some(timeout.as_millis().try_into().unwrap_or(u64::MAX));
        self
    }

    pub(crate) fn claims(&self, feature: Feature) -> bool {
        self.features.contains(&feature.to_string())
    }

    /// Whether this is the reference client or a mutant of it, to which our exact policy applies.
    pub(crate) fn is_ours(&self) -> bool {
        self.claims(Feature::Policy)
    }

    /// Whether this is an agent or a bridge, behind an adapter of ours.
    pub(crate) fn is_hosted(&self) -> bool {
        self.mode.is_some()
    }

    /// The same client, to be given and held to only what anyone else's would be.
    pub(crate) fn into_outsider(mut self) -> Self {
        self.features.remove(&Feature::Policy.to_string());
        self
    }
}

/// What an error says about the call's fate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum ErrorKind {
    NotSent,
    Refused,
    Unknown,
    Timeout,
    Cancelled,
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Failure {
    pub error: String,
    pub kind: Option<ErrorKind>,
}

impl Failure {
    pub fn new(error: impl ToString) -> Self {
        Self { error: error.to_string(), kind: None }
    }

    pub fn cancelled() -> Self {
        Self { error: "cancelled".to_owned(), kind: Some(ErrorKind::Cancelled) }
    }
}

/// One line from the adapter.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Line {
    Ready(Profile),
    Reply {
        id: OpId,
        result: Result<Value, Failure>,
    },
    State {
        state: String,
        name: Option<String>,
    },
    Login {
        name: Option<String>,
    },
    Crash {
        error: String,
    },
    /// The adapter cannot go on, through no fault of the client's.
    Abort {
        error: String,
    },
    /// An event of a later version of the protocol.
    Unknown,
}

impl Line {
    /// Reads one line. The error says what is wrong with it, and the caller quotes the line.
    pub fn parse(text: &str) -> Result<Self, String> {
        let value: Value = parse_json(text).map_err(|error| format!("it is not JSON ({error})"))?;
        let Value::Object(mut fields) = value else {
            return Err("it is not a JSON object".to_owned());
        };
        match string(&fields, "event")?.as_deref() {
            None => Self::reply(&mut fields),
            Some("ready") if fields.get("protocol") != Some(&json!(VERSION)) => {
                Err(format!("`protocol` must be {VERSION}"))
            }
            Some("ready") => serde_json::from_value(fields.into())
                .map(Self::Ready)
                .map_err(|error| error.to_string()),
            Some("state") => Ok(Self::State {
                state: string(&fields, "state")?.ok_or("a `state` event needs `state`")?,
                name: string(&fields, "name")?,
            }),
            Some("login") => Ok(Self::Login { name: string(&fields, "name")? }),
            Some("crash") => {
                Ok(Self::Crash { error: string(&fields, "error")?.unwrap_or_default() })
            }
            Some("abort") => {
                Ok(Self::Abort { error: string(&fields, "error")?.unwrap_or_default() })
            }
            Some(_) => Ok(Self::Unknown),
        }
    }

    fn reply(fields: &mut Map<String, Value>) -> Result<Self, String> {
        let id = fields
            .get("id")
            .and_then(Value::as_u64)
            .map(OpId)
            .ok_or("it has neither `event` nor a numeric `id`")?;
        let result = match (string(fields, "error")?, fields.remove("ok")) {
            (None, Some(value)) => Ok(value),
            (Some(error), None | Some(Value::Null)) => {
                let kind = fields.remove("kind").and_then(|kind| serde_json::from_value(kind).ok());
                Err(Failure { error, kind })
            }
            _ => return Err("a reply has exactly one of `ok` and `error`".to_owned()),
        };
        Ok(Self::Reply { id, result })
    }

    /// The line as an adapter writes it.
    pub fn to_json(&self) -> Value {
        let mut line = match self {
            Self::Ready(profile) => {
                let mut line = json!(profile);
                (line["event"], line["protocol"]) = ("ready".into(), VERSION.into());
                line
            }
            Self::Reply { id, result: Ok(value) } => return json!({"id": id, "ok": value}),
            Self::Reply { id, result: Err(Failure { error, kind }) } => {
                json!({"id": id, "error": error, "kind": kind})
            }
            Self::State { state, name } => json!({"event": "state", "state": state, "name": name}),
            Self::Login { name } => json!({"event": "login", "name": name}),
            Self::Crash { error } => json!({"event": "crash", "error": error}),
            Self::Abort { error } => json!({"event": "abort", "error": error}),
            Self::Unknown => json!({"event": "unknown"}),
        };
        if let Some(fields) = line.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        line
    }
}

fn string(fields: &Map<String, Value>, key: &str) -> Result<Option<String>, String> {
    match fields.get(key) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(text.clone())),
        Some(_) => Err(format!("`{key}` must be a string")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples() -> Vec<Line> {
        let timeout = Failure { error: "late".into(), kind: Some(ErrorKind::Timeout) };
        vec![
            Line::Ready(Profile::new("c", "1").features([Feature::Stdio]).honours(["timeout_ms"])),
            Line::Reply { id: OpId(1), result: Ok(Value::Null) },
            Line::Reply { id: OpId(2), result: Ok(json!(["echo"])) },
            Line::Reply { id: OpId(3), result: Err(timeout) },
            Line::State { state: "parked".into(), name: Some("main".into()) },
            Line::Login { name: None },
            Line::Crash { error: "boom".into() },
            Line::Abort { error: "lost".into() },
        ]
    }

    #[test]
    fn every_line_survives_a_round_trip() {
        for line in samples() {
            assert_eq!(Line::parse(&line.to_json().to_string()), Ok(line));
        }
    }

    #[test]
    fn unknown_fields_features_and_events_are_ignored() {
        let ready = r#"{"event":"ready","protocol":1,"name":"c","features":["warp","http"],"x":1}"#;
        let Ok(Line::Ready(profile)) = Line::parse(ready) else { panic!("not read as ready") };
        assert!(profile.claims(Feature::Http) && !profile.claims(Feature::Stdio));
        assert_eq!(profile.revisions, ["2025-11-25"]);
        assert_eq!(Line::parse(r#"{"event":"mood"}"#), Ok(Line::Unknown));
    }

    #[test]
    fn a_line_with_half_an_emoji_is_json() {
        let reply = Line::Reply { id: OpId(1), result: Ok(json!("cut \u{fffd}")) };
        assert_eq!(Line::parse(r#"{"id":1,"ok":"cut \ud83d"}"#), Ok(reply));
    }

    #[test]
    fn a_bad_line_says_what_is_wrong() {
        for (line, cause) in [
            ("starting up", "not JSON"),
            ("[1]", "not a JSON object"),
            (r#"{"id":"1","ok":null}"#, "numeric `id`"),
            (r#"{"id":1}"#, "exactly one"),
            (r#"{"id":1,"ok":[],"error":"x"}"#, "exactly one"),
            (r#"{"id":1,"error":{}}"#, "`error` must be a string"),
            (r#"{"event":"ready","protocol":2,"name":"c"}"#, "`protocol` must be 1"),
        ] {
            assert!(Line::parse(line).unwrap_err().contains(cause), "{line}");
        }
    }

    #[test]
    fn a_damaged_line_is_refused_or_read_consistently() {
        let mut rng = fastrand::Rng::with_seed(1);
        for line in samples().iter().cycle().take(20_000) {
            let damaged =
                crate::support::testing::damage(line.to_json().to_string().as_bytes(), &mut rng);
            if let Ok(read) = Line::parse(&String::from_utf8_lossy(&damaged)) {
                assert_eq!(Line::parse(&read.to_json().to_string()), Ok(read));
            }
        }
    }
}
