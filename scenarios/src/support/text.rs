//! Text: decoding what users wrote, and wording durations and other people's words safely.

use std::{fmt::Write, time::Duration};

/// The text of a file of at most `limit` bytes: UTF-8, or UTF-16 with a byte-order mark.
pub(crate) fn decode(bytes: &[u8], limit: usize) -> Result<String, String> {
    if bytes.len() > limit {
        return Err(format!("it is larger than the limit of {} KiB", limit / 1024));
    }
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);

    if text.chars().take(2).any(|c| c == '\0') {
        Err("it looks like UTF-16 with no byte-order mark; save it as UTF-8".to_owned())
    } else if is_malformed {
        let valid = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        let (line, encoding) = (valid.split('\n').count(), encoding.name());
        Err(format!("line {line} is not valid {encoding}; save the file as UTF-8"))
    } else {
        Ok(text.into_owned())
    }
}

/// `text` on one line, with everything that could steer a terminal or a CI runner spelt out.
pub(crate) fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders || matches!(c, '\u{fffe}' | '\u{ffff}') {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    // GitHub Actions obeys a line that starts with `::`, or that has `##[` anywhere.
    if safe.trim_start().starts_with("::") {
        safe = safe.replacen("::", r"\::", 1);
    }
    if safe.contains("##[") { safe.replace("##[", r"##\[") } else { safe }
}

/// At most `limit` characters of `text`, and an ellipsis if there were more.
pub(crate) fn clip(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// A length of time, to a useful precision: `250ms`, `1.5s`, `2m 30s`, `63h`.
pub(crate) fn format_duration(time: Duration) -> String {
    let (ms, s) = (time.as_millis(), time.as_secs());
    let (large, small) = match s {
        0 => return format!("{ms}ms"),
        1..60 => return format!("{}s", (ms / 100) as f64 / 10.0),
        60..3600 => ((s / 60, 'm'), (s % 60, 's')),
        _ => ((s / 3600, 'h'), (s / 60 % 60, 'm')),
    };
    let mut text = format!("{}{}", large.0, large.1);
    if small.0 > 0 {
        let _ = write!(text, " {}{}", small.0, small.1);
    }
    text
}

/// An instant of a run: `0:02:05.250`.
pub(crate) fn format_instant(at: Duration) -> String {
    let s = at.as_secs();
    format!("{}:{:02}:{:02}.{:03}", s / 3600, s / 60 % 60, s % 60, at.subsec_millis())
}

/// `1 run`, `2 runs`.
pub(crate) fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_reordering_marks_are_spelt_out() {
        assert_eq!(printable("é\x1b[2J\n\u{9b}\u{202e}"), r"é\u{1b}[2J\n\u{9b}\u{202e}");
    }

    #[test]
    fn workflow_commands_are_defused() {
        assert_eq!(printable(" ::error::a::b ##[add-mask]c"), r" \::error::a::b ##\[add-mask]c");
    }

    #[test]
    fn clipping_counts_characters() {
        assert_eq!((clip("ééé", 2).as_str(), clip("éé", 2).as_str()), ("éé…", "éé"));
    }

    #[test]
    fn times_read_naturally() {
        let lengths = [250, 1_550, 2_000, 150_000, 226_800_000]
            .map(|ms| format_duration(Duration::from_millis(ms)));
        assert_eq!(lengths, ["250ms", "1.5s", "2s", "2m 30s", "63h"]);
        assert_eq!(format_instant(Duration::from_millis(3_725_250)), "1:02:05.250");
    }
}
