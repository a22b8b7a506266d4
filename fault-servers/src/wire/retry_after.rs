//! The two forms of `Retry-After`.

use std::time::{Duration, SystemTime};

use httpdate::fmt_http_date;

use super::http::Headers;
use crate::fault::template::wait_in_template;

const NAME: &str = "retry-after";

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
