//! The value of a header that stands for a date.

use std::time::Duration;

use crate::span::Span;

/// Far enough for any test, and well within the years that an HTTP date can spell.
const FURTHEST: Duration = Duration::from_secs(366 * 86_400);

/// The wait of a value such as `{in 30s}`, which stands for a date.
pub(crate) fn wait_in_template(value: &str) -> Option<Duration> {
    let wait: Span = value.strip_prefix("{in ")?.strip_suffix('}')?.parse().ok()?;
    Some(wait.duration()).filter(|wait| *wait <= FURTHEST)
}
