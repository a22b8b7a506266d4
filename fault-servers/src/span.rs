//! Durations as people write them.

use std::{borrow::Cow, fmt, str::FromStr, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::invalid::Invalid;

/// A length of time that reads and prints as `"250ms"`, `"1.5m"`, `"1m 30s"` or `"63h"`.
///
/// It counts whole milliseconds, up to [`Span::MAX`], so sums of spans cannot overflow a clock.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(u64);

const UNITS_MS: [(&str, u64); 4] = [("h", 3_600_000), ("m", 60_000), ("s", 1_000), ("ms", 1)];

impl Span {
    /// No time at all.
    pub const ZERO: Self = Self(0);
    /// The longest span: 3,650 days.
    pub const MAX: Self = Self(3_650 * 86_400_000);

    /// This many milliseconds, or [`Span::MAX`] if that is less.
    pub const fn from_millis(millis: u64) -> Self {
        if millis < Self::MAX.0 { Self(millis) } else { Self::MAX }
    }

    /// This many seconds, or [`Span::MAX`] if that is less.
    pub const fn from_secs(secs: u64) -> Self {
        Self::from_millis(secs.saturating_mul(1_000))
    }

    /// The length in milliseconds.
    pub const fn as_millis(self) -> u64 {
        self.0
    }

    /// The same length as a [`Duration`].
    pub const fn duration(self) -> Duration {
        Duration::from_millis(self.0)
    }
}

impl From<Duration> for Span {
    /// Rounds down to a millisecond and stops at [`Span::MAX`].
    fn from(duration: Duration) -> Self {
        Self::from_millis(u64::try_from(duration.as_millis()).unwrap_or(u64::MAX))
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        span.duration()
    }
}

impl FromStr for Span {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let refuse =
            |why: &dyn fmt::Display| Invalid::new(format!("{text:?} is not a duration: {why}"));
        let duration = humantime::parse_duration(text.trim()).map_err(|error| {
            refuse(&format_args!("{error}; write it like \"250ms\", \"1m 30s\" or \"63h\""))
        })?;
        if duration > Self::MAX.duration() {
            return Err(refuse(&"the longest is 3650 days"));
        }
        if duration.subsec_nanos() % 1_000_000 != 0 {
            return Err(refuse(&"time is counted in whole milliseconds"));
        }
        Ok(duration.into())
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.0;
        let mut parts = Vec::new();
        for (unit, size) in UNITS_MS {
            if rest >= size {
                parts.push(format!("{}{unit}", rest / size));
                rest %= size;
            }
        }
        if parts.is_empty() { f.pad("0s") } else { f.pad(&parts.join(" ")) }
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;
        impl de::Visitor<'_> for Text {
            type Value = Span;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a duration with its unit, such as \"250ms\" or \"1m 30s\"")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Span, E> {
                text.parse().map_err(E::custom)
            }
        }
        deserializer.deserialize_str(Text)
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "description": "A length of time with its unit.",
            "examples": ["250ms", "90s", "1.5m", "1m 30s", "63h"],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_spellings_agree() {
        for text in ["90s", "1.5m", "1m 30s", "1m30s", "90000ms", " 90 seconds "] {
            assert_eq!(text.parse(), Ok(Span::from_secs(90)), "{text}");
        }
    }

    #[test]
    fn printing_and_parsing_round_trip() {
        for millis in [0, 1, 999, 1_000, 90_250, 63 * 3_600_000, Span::MAX.as_millis()] {
            let span = Span::from_millis(millis);
            assert_eq!(span.to_string().parse(), Ok(span));
        }
        assert_eq!(Span::from_secs(63 * 3_600).to_string(), "63h");
    }

    #[test]
    fn nonsense_and_extremes_are_refused() {
        for text in ["", "5", "-1s", "soon", "1us", "11years", "99999999999999999999h"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }
}
