//! Parses a line, body or event into JSON-RPC messages, allowing for the usual quirks of servers.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::message::RequestNumber;

/// The messages of a frame, which may be a batch.
pub(super) fn parse(frame: &[u8]) -> Vec<Value> {
    #[derive(Deserialize)]
    struct Envelope {
        jsonrpc: String,
        id: Value,
        method: Option<IgnoredAny>,
    }
    let mended = |_| serde_json::from_str(&mend(frame));
    match serde_json::from_slice(frame).or_else(mended) {
        Ok(Value::Array(batch)) => batch,
        Ok(message) => vec![message],
        // A reply that is nested too deeply can still tell us which request has failed.
        Err(error) => match serde_json::from_str(&String::from_utf8_lossy(frame)) {
            Ok(Envelope { jsonrpc, id, method: None }) => {
                vec![json!({ "jsonrpc": jsonrpc, "id": id, "unreadable": error.to_string() })]
            }
            _ => vec![Value::Null],
        },
    }
}

/// Puts U+FFFD where a text was cut inside a character: for bytes that are not UTF-8, and for half
/// of a surrogate pair, which JSON's grammar allows.
fn mend(frame: &[u8]) -> String {
    let text = String::from_utf8_lossy(frame);
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let (mut mended, mut rest) = (String::with_capacity(text.len()), &*text);
    while let Some(start) = rest.find('\\') {
        mended += &rest[..start];
        rest = &rest[start..];
        let (length, is_half) = match (unit(rest), rest.get(6..).and_then(unit)) {
            (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => (12, false),
            (Some(0xD800..0xE000), _) => (6, true),
            _ => (rest.ceil_char_boundary(2), false),
        };
        mended += if is_half { "\u{fffd}" } else { &rest[..length] };
        rest = &rest[length..];
    }
    mended + rest
}

/// The request that a message answers. A line of structured logging may have an `id` too, but it
/// has neither `jsonrpc` nor a result.
pub(super) fn reply_id(message: &Value) -> Option<RequestNumber> {
    let is_reply = message.get("jsonrpc").is_some() || message["result"].is_object();
    if is_reply { number(&message["id"]).map(RequestNumber) } else { None }
}

/// Our ids and tokens are integers. Some servers echo them as strings or as floats.
pub(super) fn number(value: &Value) -> Option<i64> {
    match value {
        Value::String(text) => text.parse().ok(),
        _ => value.as_f64().filter(|number| number.fract() == 0.0).map(|number| number as i64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replies(frame: &[u8]) -> Vec<i64> {
        parse(frame).iter().filter_map(reply_id).map(|id| id.0).collect()
    }

    #[test]
    fn replies_are_matched_despite_the_usual_quirks() {
        assert_eq!(replies(br#"{"jsonrpc":"2.0","id":"7","result":{}}"#), [7]);
        assert_eq!(replies(br#"{"id":7.0,"result":{}}"#), [7]);
        assert_eq!(
            replies(br#"[{"jsonrpc":"2.0","id":1,"result":{}},{"jsonrpc":"2.0","id":2}]"#),
            [1, 2]
        );
    }

    #[test]
    fn a_character_that_was_cut_in_two_becomes_the_replacement_character() {
        for (frame, text) in [
            (&br#""cut \ud83d""#[..], "cut \u{fffd}"),
            (br#""\ude00 \ud83d\ud83d\ude00 \\ud83d""#, "\u{fffd} \u{fffd}\u{1f600} \\ud83d"),
            (b"\"cut \xf0\x9f\"", "cut \u{fffd}"),
        ] {
            assert_eq!(parse(frame), [text]);
        }
        assert_eq!(parse(b"\"\\"), [Value::Null]);
    }

    #[test]
    fn an_unreadable_reply_still_names_its_request() {
        let deep = format!(
            r#"{{"jsonrpc":"2.0","result":{}{},"id":4}}"#,
            "[".repeat(99_999),
            "]".repeat(99_999)
        );
        assert_eq!(replies(deep.as_bytes()), [4]);
    }

    #[test]
    fn banners_and_structured_logs_answer_nothing() {
        for junk in [
            "Listening...",
            "42",
            r#"{"level":"error","id":3,"error":"disk"}"#,
            r#"{"jsonrpc":"2.0","id":3"#,
        ] {
            assert!(replies(junk.as_bytes()).is_empty(), "{junk}");
        }
    }
}
