//! Every number that the client's behaviour depends on.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Which kind of protocol revision to speak.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Era {
    /// Ask with `server/discover`, fall back to `initialize`, and remember what worked.
    #[default]
    Auto,
    /// 2024-11-05 to 2025-11-25, which open with `initialize`.
    Handshake,
    /// 2026-07-28, which has no handshake and no session.
    Stateless,
}

/// Declares each setting once: its field, its default, its builder method and its spelling in
/// files.
macro_rules! settings {
    ($(
        $(#[doc = $doc:literal])+
        $name:ident: $type:ty = $default:expr $(, as $with:literal)?;
    )+) => {
        /// Timeouts, retry budgets and limits.
        ///
        /// It deserializes from a map of the settings to change, with durations such as `"250ms"`
        /// or `"1m 30s"`. An unknown key is an error. Durations above ten years are read as ten
        /// years.
        ///
        /// ```
        /// # use std::time::Duration;
        /// let policy = mcp_resilient_client::Policy::default()
        ///     .call_timeout(Duration::from_secs(30))
        ///     .stdio_keepalive(true);
        /// ```
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        #[non_exhaustive]
        pub struct Policy {
            $($(#[doc = $doc])+ $(#[serde(with = $with)])? pub $name: $type,)+
        }

        impl Default for Policy {
            fn default() -> Self {
                Self { $($name: $default,)+ }
            }
        }

        impl Policy {
            $($(#[doc = $doc])+
            #[must_use]
            pub fn $name(mut self, value: $type) -> Self {
                self.$name = value;
                self
            })+
        }
    };
}

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

settings! {
    /// The wait after the first failure. It doubles with each further one. Default 1 s, at least 1
    /// ms.
    backoff: Duration = secs(1), as "duration_text";
    /// The longest wait before parking. Default 60 s.
    backoff_max: Duration = secs(60), as "duration_text";
    /// The share by which each wait varies at random, either way. Default 0.2, at most 1.
    jitter: f64 = 0.2;
    /// Retries before parking, while the client has never been connected. Default 3.
    first_retries: u32 = 3;
    /// Retries before parking, afterwards. Default 5.
    retries: u32 = 5;
    /// The longest wait between a parked server's probes, and the wait after a permanent error.
    /// Default 300 s.
    parked_max: Duration = secs(300), as "duration_text";
    /// How many connection attempts may follow each other at once, whatever their cause. Default
    /// 10.
    attempt_burst: u32 = 10;
    /// The time between attempts once the burst is spent. Default 1 s; zero lifts the limit.
    attempt_interval: Duration = secs(1), as "duration_text";
    /// While an HTTP server's host refuses connections, or its gateway answers 502, 503 or 504, a
    /// call brings an attempt at once. This is the least time between two such attempts. Default 5
    /// s.
    outage_probe_interval: Duration = secs(5), as "duration_text";
    /// The longest `Retry-After` that is obeyed in full. Default 1 h.
    retry_after_max: Duration = secs(3600), as "duration_text";

    /// How long a server may be silent before it is probed. Default 180 s, at least 5 s.
    keepalive: Duration = secs(180), as "duration_text";
    /// Whether stdio servers get keepalives too. HTTP servers always do. Default off.
    stdio_keepalive: bool = false;
    /// The time to answer a keepalive. Default 30 s.
    keepalive_timeout: Duration = secs(30), as "duration_text";
    /// The age at which an HTTP notification stream is replaced, at the server's next answer.
    /// Probes travel on other sockets, so they cannot tell a dead stream from a quiet one. Default
    /// 30 min.
    stream_lifetime: Duration = secs(1800), as "duration_text";
    /// The time that a suspect connection has to answer its check. Default 5 s.
    check_timeout: Duration = secs(5), as "duration_text";

    /// The time to connect and list the tools, or to list them again. Default 60 s.
    connect_timeout: Duration = secs(60), as "duration_text";
    /// The longest time to connect that a child gets. After each start that times out, the next has
    /// three times as long, since a package runner begins its download afresh. Default 10 min.
    startup_max: Duration = secs(600), as "duration_text";
    /// The time to connect when that includes a login by the user. Default 10 min.
    login_timeout: Duration = secs(600), as "duration_text";
    /// Which revisions to speak. Default: whichever the server does.
    era: Era = Era::Auto;
    /// How long `server/discover` may go unanswered before `initialize` is tried as well. Default 3
    /// s.
    discover_timeout: Duration = secs(3), as "duration_text";
    /// The time after which a close is forced. A child gets a fifth of it to exit after its input
    /// closes, and another fifth after SIGTERM. Default 10 s.
    shutdown_timeout: Duration = secs(10), as "duration_text";

    /// The timeout of a call for which neither the caller nor the server's entry sets one, time in
    /// the queue included. Default 300 s.
    call_timeout: Duration = secs(300), as "duration_text";
    /// The age up to which a call's timeout is restarted by progress, or stopped while the server
    /// waits for the user. Default 1 h.
    call_ceiling: Duration = secs(3600), as "duration_text";
    /// How often a call that reached the server is sent again, where that is safe. Default 2.
    resends: u32 = 2;
    /// How many calls may be in flight, for fragile servers. Default: no limit.
    max_concurrent_calls: Option<usize> = None;
    /// How many calls may wait for a connection or for their turn. Default 1,024.
    max_queued_calls: usize = 1024;
    /// Timeouts and transport failures in a row that open the breaker. Default 3.
    breaker_threshold: u32 = 3;
    /// How long an open breaker fails calls at once. Default 60 s.
    breaker_cooldown: Duration = secs(60), as "duration_text";

    /// Closes a stdio child that has had no call for this long; the next call starts it again.
    /// Default: never.
    idle_limit: Option<Duration> = None, as "duration_text::optional";
    /// Closes a stdio child of this age as soon as no call is in flight. Default: never.
    lifetime_limit: Option<Duration> = None, as "duration_text::optional";

    /// The largest message from a server. Default 16 MiB.
    max_frame_bytes: usize = 16 << 20;
    /// The most pages of one list. Default 256.
    max_pages: usize = 256;
    /// The most times that a server may ask for more input during one call. Default 32.
    max_rounds: u32 = 32;
    /// How many of a server's log lines are passed on at once. Default 100.
    log_burst: u32 = 100;
    /// The time between log lines once the burst is spent. Default 1 s; zero lifts the limit.
    log_interval: Duration = secs(1), as "duration_text";

    /// Whether this server may use the application's sampling handler. Default on.
    sampling: bool = true;
    /// Whether this server may use the application's elicitation handler. Default on.
    elicitation: bool = true;
    /// Whether this server may use the application's roots handler. Default on.
    roots: bool = true;
}

impl Policy {
    /// Moves each setting into the range in which the client can neither spin nor stall.
    pub(crate) fn clamped(mut self) -> Self {
        self.backoff = self.backoff.max(Duration::from_millis(1));
        self.backoff_max = self.backoff_max.max(self.backoff);
        self.parked_max = self.parked_max.max(self.backoff);
        self.jitter = if self.jitter.is_nan() { 0.0 } else { self.jitter.clamp(0.0, 1.0) };
        self.keepalive = self.keepalive.max(secs(5));
        self.max_concurrent_calls = self.max_concurrent_calls.map(|limit| limit.max(1));
        self.max_pages = self.max_pages.max(1);
        self
    }
}

/// Durations as people write them.
pub(crate) mod duration_text {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(value: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_duration(*value))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        parse(&String::deserialize(deserializer)?)
    }

    fn parse<E: Error>(text: &str) -> Result<Duration, E> {
        humantime::parse_duration(text).map_err(|error| {
            E::custom(format!("{text:?} is not a duration such as \"5s\": {error}"))
        })
    }

    pub mod optional {
        use super::{Deserialize, Deserializer, Duration, Serializer, parse};

        pub fn serialize<S: Serializer>(
            value: &Option<Duration>,
            serializer: S,
        ) -> Result<S::Ok, S::Error> {
            match value {
                Some(value) => {
                    serializer.serialize_some(&humantime::format_duration(*value).to_string())
                }
                None => serializer.serialize_none(),
            }
        }

        pub fn deserialize<'de, D: Deserializer<'de>>(
            deserializer: D,
        ) -> Result<Option<Duration>, D::Error> {
            Option::<String>::deserialize(deserializer)?.as_deref().map(parse).transpose()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json, to_value};

    use super::*;

    #[test]
    fn a_map_changes_only_the_settings_that_it_names() {
        let policy: Policy =
            from_value(json!({"keepalive": "1m 30s", "idle_limit": "250ms"})).unwrap();
        let expected =
            Policy::default().keepalive(secs(90)).idle_limit(Some(Duration::from_millis(250)));
        assert_eq!(policy, expected);
        assert_eq!(from_value::<Policy>(to_value(&policy).unwrap()).unwrap(), expected);
    }

    #[test]
    fn a_misspelt_key_or_duration_is_named() {
        let error = |value| from_value::<Policy>(value).unwrap_err().to_string();
        assert!(error(json!({"keep_alive": "5s"})).contains("keep_alive"));
        assert!(error(json!({"keepalive": "soon"})).contains("\"soon\" is not a duration"));
    }
}
