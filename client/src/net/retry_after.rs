//! The `Retry-After` header.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderValue, header};

/// A date counts from the response's own `Date`, since the two clocks may disagree.
pub(crate) fn parse_retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name).and_then(|value: &HeaderValue| value.to_str().ok());
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    match text(header::RETRY_AFTER)?.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => date(header::RETRY_AFTER)?
            .duration_since(date(header::DATE).unwrap_or_else(SystemTime::now))
            .ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_as_seconds_or_as_a_date() {
        let wait = |value: &'static str| {
            let date = (header::DATE, HeaderValue::from_static("Sun, 06 Nov 1994 08:49:37 GMT"));
            parse_retry_after(&HeaderMap::from_iter([
                (header::RETRY_AFTER, HeaderValue::from_static(value)),
                date,
            ]))
        };
        assert_eq!(wait("2"), Some(Duration::from_secs(2)));
        assert_eq!(wait("Sun, 06 Nov 1994 08:50:37 GMT"), Some(Duration::from_secs(60)));
        assert_eq!([wait("-1"), wait("NaN"), wait("soon")], [None; 3]);
    }
}
