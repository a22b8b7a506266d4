//! The two forms of `Retry-After`.

use std::time::{Duration, SystemTime};

use httpdate::fmt_http_date;

use super::http::Headers;
use crate::span::Span;

const NAME: &str = "retry-after";
/// Far enough for any test, and well within the years that an HTTP date can spell.
const FURTHEST: Duration = Duration::from_secs(366 * 86_400);

/// The wait of a value such as `{in 30s}`, which stands for a date.
pub(crate) fn wait_in_template(value: &str) -> Option<Duration> {
    let wait: Span = value.strip_prefix("{in ")?.strip_suffix('}')?.parse().ok()?;
    Some(wait.duration()).filter(|wait| *wait <= FURTHEST)
}

/// Turns a template into its date, and returns the wait that the header asks for.
pub(crate) fn settle(headers: &mut Headers, now: impl FnOnce() -> SystemTime) -> Option<Duration> {
    let value = headers.get(NAME)?;
    let Some(wait) = wait_in_template(value) else {
        return value.parse().ok().map(Duration::from_secs);
    };
    let now = now();
    headers.set("date", fmt_http_date(now));
    // A date has whole seconds. Rounded up, it asks for the whole wait by either clock.
    headers.set(NAME, fmt_http_date(now + wait + Duration::from_millis(999)));
    Some(wait)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_becomes_a_date_no_sooner_than_its_wait() {
        let now = || SystemTime::UNIX_EPOCH + Duration::from_millis(1_500);
        for (value, sent, wait) in [
            ("{in 30s}", "Thu, 01 Jan 1970 00:00:32 GMT", Some(30)),
            ("30", "30", Some(30)),
            ("soon", "soon", None),
        ] {
            let mut headers = Headers::default();
            headers.set(NAME, value);
            assert_eq!(settle(&mut headers, now), wait.map(Duration::from_secs));
            assert_eq!(headers.get(NAME), Some(sent));
        }
    }
}
