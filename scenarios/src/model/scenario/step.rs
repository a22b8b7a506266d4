//! What the application does, and when.

use std::fmt;

use mcp_fault_servers::Span;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Target, is_default};
use crate::model::adapter::Feature;

/// One thing that the application does, once or repeatedly.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Step {
    /// When, counted from the start of the run.
    #[serde(default)]
    pub at: Span,
    /// The operation.
    #[serde(rename = "do")]
    pub verb: Verb,
    /// Which server of a pool.
    #[serde(default, skip_serializing_if = "is_default")]
    pub server: Target,
    /// Repeats at this interval.
    #[serde(default, skip_serializing_if = "is_default")]
    pub every: Option<Span>,
    /// Stops repeating here. By default, at calm.
    #[serde(default, skip_serializing_if = "is_default")]
    pub until: Option<Span>,
    /// Issues this many at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub count: Option<u32>,
    /// From `at` on, waits for the client to report this state.
    #[serde(default, skip_serializing_if = "is_default")]
    pub when: Option<State>,
    /// Waits this much longer once `when` is met.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after: Option<Span>,
    /// Goes ahead even while a `connect` or `close` is under way, which steps otherwise wait for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub eager: bool,

    /// For `call`: the tool. By default `echo`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tool: Option<String>,
    /// For `call`: how long the `sleep` tool takes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub takes: Option<Span>,
    /// For `call`: the text that `echo` gets, after the call's token.
    #[serde(default, skip_serializing_if = "is_default")]
    pub text: Option<String>,
    /// For `call`: pads the text that `echo` gets to this many bytes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bytes: Option<u32>,
    /// For `call`: the deadline. By default the client's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout: Option<Span>,
    /// For `call`, and for the reference client's `connect`: cancels it after this long.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cancel_after: Option<Span>,
    /// For `connect` and `reconfigure`: the configuration entry that the client is given.
    #[serde(default, skip_serializing_if = "is_default")]
    pub entry: Option<ConfigEntry>,
    /// For `subscribe` and `unsubscribe`: the URI. By default `note://1`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resource: Option<String>,
    /// For `log-level`: the level. By default `warning`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub level: Option<String>,

    /// How the operation must end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ends: Option<Ending>,
    /// How soon it must end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub within: Option<Span>,
    /// Text that its error or result must contain.
    #[serde(default, skip_serializing_if = "is_default")]
    pub says: Option<String>,
    /// For `tools`: exactly the names that it must see.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sees: Option<Vec<String>>,
    /// Holds every client to `ends`, `within`, `says` and `sees`, not only the reference client.
    #[serde(default, skip_serializing_if = "is_default")]
    pub everyone: bool,
}

impl Step {
    pub fn tool(&self) -> &str {
        self.tool.as_deref().unwrap_or("echo")
    }

    pub fn resource(&self) -> &str {
        self.resource.as_deref().unwrap_or("note://1")
    }

    pub fn level(&self) -> &str {
        self.level.as_deref().unwrap_or("warning")
    }

    pub fn has_expectation(&self) -> bool {
        self.ends.is_some() || self.within.is_some() || self.says.is_some() || self.sees.is_some()
    }

    pub fn expect_nothing(&mut self) {
        (self.ends, self.within, self.says, self.sees) = (None, None, None, None);
        self.everyone = false;
    }

    /// The features without which a client cannot be asked to do this.
    pub fn needs(&self) -> impl Iterator<Item = Feature> {
        [
            (matches!(self.verb, Verb::Reconnect | Verb::Reconfigure), Feature::Control),
            (matches!(self.verb, Verb::Subscribe | Verb::Unsubscribe), Feature::Subscribe),
            (self.verb == Verb::LogLevel, Feature::LogLevel),
            (self.verb == Verb::RefreshElsewhere, Feature::SharedStore),
            (self.cancel_after.is_some(), Feature::Cancel),
            (self.cancel_after.is_some() && self.verb == Verb::Connect, Feature::Policy),
            (self.when.is_some(), Feature::States),
            (self.server == Target::Second, Feature::Pool),
        ]
        .into_iter()
        .filter_map(|(needed, feature)| needed.then_some(feature))
    }
}

/// An operation of the application.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Verb {
    /// Calls a tool.
    #[default]
    Call,
    /// Reads the tools that the client offers now.
    Tools,
    /// Starts the client.
    Connect,
    /// Shuts the client down.
    Close,
    /// Asks for a fresh connection.
    Reconnect,
    /// Edits the server's configuration entry.
    Reconfigure,
    /// Subscribes to a resource.
    Subscribe,
    /// Ends that subscription.
    Unsubscribe,
    /// Sets the level of the server's log.
    LogLevel,
    /// Another process that shares the client's store of credentials refreshes the tokens.
    RefreshElsewhere,
}

/// The entries that a scenario can hand to a client. A file never names a real command or address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum ConfigEntry {
    /// The right entry for the step's server.
    #[default]
    Right,
    /// The entry of the second server: the server has moved.
    Moved,
    /// The right entry without its `type`, so that the client must find the transport out.
    Untyped,
    /// The right entry, but no OAuth tokens: the user has never logged in.
    LoggedOut,
    /// The right entry, marked `disabled`.
    Disabled,
    /// The right entry with a bearer token that the server does not accept.
    WrongToken,
    /// The right entry with a reference to a variable that is not set.
    UnsetVariable,
    /// A command that does not exist, or a URL that is none.
    Broken,
}

impl ConfigEntry {
    /// The server that this entry names, when it is given for `target`.
    pub fn leads_to(self, target: Target) -> Target {
        if self == Self::Moved { Target::Second } else { target }
    }

    /// Whether a client can be expected to connect with it.
    pub fn works(self) -> bool {
        matches!(self, Self::Right | Self::Moved | Self::Untyped | Self::LoggedOut)
    }
}

/// How an operation ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Ending {
    /// It succeeds.
    Ok,
    /// It fails, in any way.
    Error,
    /// It fails, saying that it never left.
    NotSent,
    /// It fails, saying that the server turned it down.
    Refused,
    /// It fails, saying that it may have run.
    Unknown,
    /// It fails at its deadline.
    Timeout,
    /// It was cancelled.
    Cancelled,
}

/// A state that a client reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    Idle,
    Connecting,
    Serving,
    Closing,
    Backoff,
    Parked,
    Dormant,
    Closed,
}

display_as_in_files!(Verb, Ending, State);
