//! The choices that a correct server is free to make.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    fault::{Action, Fault, Mutate, Override, Reshape, limits},
    front::{Balancer, Compression, Destination, Moved},
    invalid::{Invalid, ensure},
    protocol::Transport,
    setters::{is_default, is_on, on},
    span::Span,
};

pub(crate) const BUILT_IN_TOOLS: [&str; 3] = ["echo", "sleep", "charge"];

/// How the server behaves when no fault fires. A setting that means nothing on a transport is
/// ignored there.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// Streamable HTTP: how a POST is answered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replies: Replies,
    /// Streamable HTTP with sessions: events carry ids, and a cut stream can be resumed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub event_ids: bool,
    /// The `retry` field with which each event stream opens.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry: Option<Span>,
    /// Streamable HTTP: whether a GET opens a stream for notifications (the default) or gets 405.
    #[serde(default = "on", skip_serializing_if = "is_on")]
    pub get_stream: bool,
    /// Streamable HTTP: whether the handshake issues a session id (the default).
    #[serde(default = "on", skip_serializing_if = "is_on")]
    pub sessions: bool,
    /// Streamable HTTP: a session that gets no request for this long is forgotten.
    #[serde(default, skip_serializing_if = "is_default")]
    pub session_idle: Option<Span>,
    /// Streams for notifications get an SSE comment this often.
    #[serde(default, skip_serializing_if = "is_default")]
    pub heartbeat: Option<Span>,
    /// Whether the server has the tools capability (the default).
    #[serde(default = "on", skip_serializing_if = "is_on")]
    pub tools: bool,
    /// More tools, beside `echo`, `sleep` and `charge`. Each behaves like `echo`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub extra_tools: Vec<String>,
    /// Tools per page of `tools/list`. By default there is one page.
    #[serde(default, skip_serializing_if = "is_default")]
    pub page_size: Option<usize>,
    /// Handshake revisions: the server pings this often, and drops a client that has not answered
    /// by the next.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ping_every: Option<Span>,
    /// Stdio: how long a new process takes before it reads its input.
    #[serde(default, skip_serializing_if = "is_default")]
    pub startup: Span,
    /// HTTP: every request must carry this bearer token.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bearer: Option<String>,
    /// HTTP: every request must carry a token from the OAuth server on the same listener.
    #[serde(default, skip_serializing_if = "is_default")]
    pub oauth: Option<OAuthSettings>,
    /// Whether the server announces changes to its tools (the default).
    #[serde(default = "on", skip_serializing_if = "is_on")]
    pub list_changed: bool,
    /// 2026-07-28: the `ttlMs` of its lists. By default 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ttl: Span,
    /// More tools, which are listed as running only as tasks. A plain call of one is refused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task_tools: Vec<String>,
    /// Whether it has the resources `note://1` to `note://3`, to which a client can subscribe.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: bool,
    /// HTTP: several nodes share the address, and each knows only its own sessions.
    #[serde(default, skip_serializing_if = "is_default")]
    pub balancer: Option<Balancer>,
    /// HTTP: responses are compressed, unless the request's `Accept-Encoding` rules that out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub compression: Option<Compression>,
    /// HTTP: the endpoint has moved, and every request for it is redirected.
    #[serde(default, skip_serializing_if = "is_default")]
    pub moved: Option<Moved>,
    /// HTTP: a firewall answers 403 to a request that lacks one of these headers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub required_headers: Vec<String>,
    /// HTTP: it speaks HTTPS, with certificates from an authority of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tls: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            replies: Replies::default(),
            event_ids: false,
            retry: None,
            get_stream: true,
            sessions: true,
            session_idle: None,
            heartbeat: None,
            tools: true,
            extra_tools: Vec::new(),
            page_size: None,
            ping_every: None,
            startup: Span::ZERO,
            bearer: None,
            oauth: None,
            list_changed: true,
            ttl: Span::ZERO,
            task_tools: Vec::new(),
            resources: false,
            balancer: None,
            compression: None,
            moved: None,
            required_headers: Vec::new(),
            tls: false,
        }
    }
}

setters!(Settings {
    replies: Replies,
    event_ids: bool,
    retry: Span,
    get_stream: bool,
    sessions: bool,
    session_idle: Span,
    heartbeat: Span,
    tools: bool,
    extra_tools: Vec<String>,
    page_size: usize,
    ping_every: Span,
    startup: Span,
    bearer: &str as String,
    oauth: OAuthSettings,
    list_changed: bool,
    ttl: Span,
    task_tools: Vec<String>,
    resources: bool,
    balancer: Balancer,
    compression: Compression,
    moved: Moved,
    required_headers: Vec<String>,
    tls: bool,
});

impl Settings {
    /// The scheme of the server's URL.
    pub fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }

    /// Refuses settings that contradict each other or pass a limit.
    pub fn validate(&self) -> Result<(), Invalid> {
        ensure(self.page_size != Some(0), "`page_size` must be at least 1")?;
        ensure(
            self.bearer.is_none() || self.oauth.is_none(),
            "choose one of `bearer` and `oauth`",
        )?;
        ensure(self.sessions || !self.event_ids, "`event_ids` needs `sessions`")?;
        ensure(!self.tls || self.oauth.is_none(), "choose one of `tls` and `oauth`")?;
        ensure(
            self.balancer.is_none_or(|balancer| balancer.nodes >= 2),
            "a `balancer` needs at least 2 `nodes`",
        )?;
        if let Some(moved) = self.moved {
            ensure(matches!(moved.status, 307 | 308), "the `status` of `moved` is 307 or 308")?;
            ensure(
                moved.to == Destination::Path || (self.bearer.is_none() && self.oauth.is_none()),
                "credentials do not follow a redirect to another origin",
            )?;
        }
        limits::at_most(
            "extra_tools",
            self.extra_tools.len() + self.task_tools.len(),
            limits::TOOLS - BUILT_IN_TOOLS.len(),
        )?;
        for scope in self.oauth.iter().flat_map(|oauth| oauth.scopes.values()) {
            let is_word = |c: char| c.is_ascii_graphic() && !matches!(c, '"' | '\\');
            let is_valid = !scope.is_empty() && scope.chars().all(is_word);
            ensure(is_valid, format_args!("the scope {scope:?} is not one word of ASCII"))?;
        }
        limits::period("heartbeat", self.heartbeat)?;
        limits::period("ping_every", self.ping_every)?;
        limits::period("session_idle", self.session_idle)
    }
}

impl fmt::Debug for Settings {
    /// Shows what differs from the defaults, without the bearer token.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown =
            Self { bearer: self.bearer.as_ref().map(|_| "<hidden>".into()), ..self.clone() };
        write!(f, "Settings {}", serde_json::to_string(&shown).map_err(|_| fmt::Error)?)
    }
}

/// The ways to answer a POST.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Replies {
    /// An event stream that opens at once and ends with the reply.
    #[default]
    Sse,
    /// One JSON body.
    Json,
}

/// The fake OAuth server: discovery, registration, PKCE, and consent without a person.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct OAuthSettings {
    /// How long an access token is good for. An hour by default.
    pub token_lifetime: Span,
    /// Whether a refresh token works only once (the default).
    #[serde(skip_serializing_if = "is_on")]
    pub rotate: bool,
    /// Whether token replies state `expires_in` (the default). Without it only a 401 reveals
    /// expiry.
    #[serde(skip_serializing_if = "is_on")]
    pub expires_in: bool,
    /// The scope that each of these tools needs. A login brings only the scopes that it asks for.
    #[serde(skip_serializing_if = "is_default")]
    pub scopes: BTreeMap<String, String>,
    /// Whether a refresh token that is sent a second time gets every token revoked.
    #[serde(skip_serializing_if = "is_default")]
    pub revoke_on_reuse: bool,
    /// The `error` for a refresh token that is no good, in place of `invalid_grant`.
    #[serde(skip_serializing_if = "is_default")]
    pub dead_token_error: Option<String>,
}

impl Default for OAuthSettings {
    fn default() -> Self {
        Self {
            token_lifetime: Span::from_secs(3_600),
            rotate: true,
            expires_in: true,
            scopes: BTreeMap::new(),
            revoke_on_reuse: false,
            dead_token_error: None,
        }
    }
}

setters!(OAuthSettings {
    token_lifetime: Span,
    rotate: bool,
    expires_in: bool,
    scopes: BTreeMap<String, String>,
    revoke_on_reuse: bool,
    dead_token_error: &str as String,
});

impl Fault {
    /// The setting without which it would change nothing on this server. It never fires then.
    pub fn missing_setting(
        &self,
        settings: &Settings,
        transport: Transport,
    ) -> Option<&'static str> {
        let has_events = transport == Transport::Sse
            || (transport == Transport::Http && settings.replies == Replies::Sse);
        let (is_there, setting) = match &self.action {
            Action::Mutate(Mutate::ExpireTokens | Mutate::RevokeTokens | Mutate::ForgetClients) => {
                (settings.oauth.is_some(), "oauth")
            }
            Action::Mutate(Mutate::LoseEvents) => (settings.event_ids, "event_ids"),
            Action::Certificate(_) => (settings.tls, "tls"),
            Action::Override(Override { permanent: true, .. }) => {
                (settings.sessions || transport != Transport::Http, "sessions")
            }
            Action::Reshape(shape) if *shape == Reshape::default().bom(true) => {
                (!has_events, "replies = \"json\"")
            }
            _ => (self.when.oauth.is_none() || settings.oauth.is_some(), "oauth"),
        };
        (!is_there).then_some(setting)
    }
}
