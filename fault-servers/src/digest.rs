//! Short stand-ins for what a call and its result hold, so that the two ends can be compared.

use serde::{Serialize, Serializer};
use serde_json::Value;
use sha2::{Digest, Sha256};

/// Stands for a reply that holds no result, or too little of one to read.
pub const NO_RESULT: &str = "(no result)";

/// A short stand-in for a result's text: the text itself up to 80 bytes, else its length and a
/// hash.
pub fn digest(text: &str) -> String {
    if text.len() <= 80 {
        return text.into();
    }
    format!("{} bytes, sha256 {}", text.len(), hash(text, 8))
}

/// A stand-in for all that an application gets from a tool's result, except `isError`. For one
/// block of text it is that text's [`digest`]. Members that only describe a block are left out, and
/// so are blocks of a type that no revision has, which a client may pass on or drop.
pub fn digest_result(result: &Value) -> String {
    let mut parts: Vec<_> = match &result["content"] {
        _ if !result.is_object() => return NO_RESULT.into(),
        Value::Array(blocks) => {
            blocks.iter().filter(|it| !is_of_unknown_type(it)).map(block).collect()
        }
        Value::Null => Vec::new(),
        other => vec![format!("[content {}]", digest(&other.to_string()))],
    };
    let structured = Some(&result["structuredContent"]).filter(|value| !value.is_null());
    parts.extend(structured.map(|value| format!("[structured {}]", digest_json(value))));
    parts.extend(unusual_type(result).map(|name| format!("[{}]", digest(name))));
    parts.join(" + ")
}

/// A hash of any JSON, whatever the order of its members.
pub fn digest_json(value: &Value) -> String {
    hash(serde_json::to_vec(&Sorted(value)).expect("a JSON value serializes"), 4)
}

/// Another crate in the build may have made serde_json keep members in their order of arrival.
struct Sorted<'a>(&'a Value);

impl Serialize for Sorted<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Sorted)),
            Value::Object(members) => {
                let mut members = Vec::from_iter(members.iter().map(|(key, it)| (key, Sorted(it))));
                members.sort_by_key(|(key, _)| *key);
                serializer.collect_map(members)
            }
            scalar => scalar.serialize(serializer),
        }
    }
}

/// A result's `resultType`, unless it is `complete`.
pub(crate) fn unusual_type(result: &Value) -> Option<&str> {
    result["resultType"].as_str().filter(|name| *name != "complete")
}

/// Parses JSON as a lenient client does: a character that was cut in two becomes U+FFFD.
pub fn parse_json(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text).or_else(|_| {
        // Escaped backslashes are set aside, so that every `\u` that is left begins an escape.
        let mended = text.split("\\\\").map(without_lone_surrogates);
        serde_json::from_str(&Vec::from_iter(mended).join("\\\\"))
    })
}

fn without_lone_surrogates(text: &str) -> String {
    let mut escapes = text.split("\\u").peekable();
    let mut mended = escapes.next().unwrap_or_default().to_owned();
    let unit = |escape: &str| u16::from_str_radix(escape.get(..4)?, 16).ok();
    let is_low = |escape: &&str| matches!(unit(escape), Some(0xDC00..0xE000));
    while let Some(escape) = escapes.next() {
        let is_high = matches!(unit(escape), Some(0xD800..0xDC00));
        mended += &match escapes.next_if(|next| is_high && escape.len() == 4 && is_low(next)) {
            Some(low) => format!("\\u{escape}\\u{low}"),
            None if is_high || is_low(&escape) => format!("\u{fffd}{}", &escape[4..]),
            None => format!("\\u{escape}"),
        };
    }
    mended
}

fn is_of_unknown_type(block: &Value) -> bool {
    const KNOWN: [&str; 5] = ["text", "image", "audio", "resource", "resource_link"];
    block["type"].as_str().is_some_and(|kind| !KNOWN.contains(&kind))
}

fn block(block: &Value) -> String {
    if let Some(text) = block["text"].as_str() {
        return digest(text);
    }
    let own = ["data", "mimeType", "uri"].map(|key| &block[key]);
    let embedded = ["uri", "text", "blob"].map(|key| &block["resource"][key]);
    let held = Vec::from_iter(own.iter().chain(&embedded).map(|it| it.as_str().unwrap_or("")));
    format!("[{} {}]", digest(block["type"].as_str().unwrap_or("?")), hash(held.join("\0"), 4))
}

/// The first `bytes` of its SHA-256, of which there may be up to 8, in hexadecimal.
fn hash(data: impl AsRef<[u8]>, bytes: usize) -> String {
    let start = Sha256::digest(data)[..bytes].iter().fold(0, |sum, &it| sum << 8 | u64::from(it));
    format!("{start:0digits$x}", digits = 2 * bytes)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn half_of_a_surrogate_pair_is_read_as_the_replacement_character() {
        let read = parse_json(r#""\ude00 \ud83d\ud83d\ude00 \\ud83d \ud83d""#).unwrap();
        assert_eq!(read, "\u{fffd} \u{fffd}\u{1f600} \\ud83d \u{fffd}");
    }

    #[test]
    fn any_change_to_what_a_result_holds_changes_its_digest() {
        let text = |text: &str| json!({"type": "text", "text": text});
        let image = |data: &str| json!({"type": "image", "data": data, "mimeType": "image/png"});
        let results = [
            json!({"content": []}),
            json!({"content": 42}),
            json!("done"),
            json!({"content": [text("ab")]}),
            json!({"content": [text("a"), text("b")]}),
            json!({"content": [text("b"), text("a")]}),
            json!({"content": [text("ab"), image("AA==")]}),
            json!({"content": [text("ab"), image("AB==")]}),
            json!({"content": [text("ab")], "structuredContent": {"n": 1}}),
            json!({"content": [text("ab")], "resultType": "input_required"}),
            json!({"content": [text(&"é".repeat(99))]}),
            json!({"content": [text(&("é".repeat(98) + "è"))]}),
        ];
        let digests: std::collections::BTreeSet<_> = results.iter().map(digest_result).collect();
        assert_eq!(digests.len(), results.len());
    }

    #[test]
    fn digests_are_those_that_stored_histories_hold() {
        assert_eq!(digest_json(&json!({"b": null, "a": [{"y": "é", "x": 1}]})), "8940ca45");
        let image = json!({"type": "image", "data": "AA==", "mimeType": "image/png"});
        assert_eq!(digest_result(&json!({"content": [image]})), "[image 7e091bcc]");
        assert_eq!(digest(&"a".repeat(81)), "81 bytes, sha256 8c48280d57fb88f1");
    }

    #[test]
    fn the_defaults_that_a_client_fills_in_change_nothing() {
        let filled = json!({
            "content": [{"type": "text", "text": "a", "annotations": null}],
            "structuredContent": null, "isError": false, "resultType": "complete", "_meta": {},
        });
        assert_eq!(digest_result(&filled), digest("a"));
    }
}
