//! Tells from what an agent has told its model whether a call succeeded.
//!
//! Each agent wraps a result in its own words, tags or JSON, and most errors are plain prose. So a
//! message is a result only if a result can be found in it. Anything else is a failure, which
//! keeps an error in unknown words from being taken for an invented result.

use serde_json::{Deserializer, Value};

/// JSON in a string in JSON is opened to this depth.
const MAX_NESTING: usize = 4;
/// How many places in one string are tried as the start of some JSON.
const MAX_TRIES: usize = 32;
/// How the fault server's results begin.
const RESULT_STARTS: [&str; 3] = ["call-", "charged call-", "slept call-"];

/// The result in `told`: `expected`, or else what looks like another call's or a changed one.
pub(super) fn read(told: &Value, expected: &str, failure_words: &[String]) -> Option<String> {
    let mut texts = Vec::new();
    gather(told, 0, &mut texts)?;
    // A message that quotes the call's arguments has the words of its result in it too.
    texts.retain(|text| !text.contains("\"token\""));
    let wrapping = |text: &String| {
        let mut places = text.match_indices(expected).map(|(at, _)| at);
        let is_whole =
            |at: &usize| !text[at + expected.len()..].starts_with(|it: char| it.is_ascii_digit());
        places.find(is_whole).map(|at| [&text[..at], &text[at + expected.len()..]].join(" "))
    };
    // The innermost text is the last.
    if let Some(wrapping) = texts.iter().rev().find_map(wrapping) {
        let is_there = |words: &String| wrapping.to_lowercase().contains(&words.to_lowercase());
        return (!failure_words.iter().any(is_there)).then(|| expected.to_owned());
    }
    let mut lines = texts.iter().flat_map(|text| text.lines());
    lines.find(|line| RESULT_STARTS.iter().any(|start| line.starts_with(start))).map(String::from)
}

/// Adds every string in `value` to `texts`. `None` if it is marked as an error.
fn gather(value: &Value, depth: usize, texts: &mut Vec<String>) -> Option<()> {
    match value {
        Value::String(text) => {
            texts.push(text.clone());
            let mut rest = if depth < MAX_NESTING { text.as_str() } else { "" };
            for _ in 0..MAX_TRIES {
                let Some(start) = rest.find(['{', '[', '"']) else { break };
                let mut values = Deserializer::from_str(&rest[start..]).into_iter();
                let inner: Option<Value> = values.next().and_then(Result::ok);
                rest = &rest[start + if inner.is_some() { values.byte_offset() } else { 1 }..];
                inner.iter().try_for_each(|inner| gather(inner, depth + 1, texts))?;
            }
            Some(())
        }
        Value::Array(items) => items.iter().try_for_each(|item| gather(item, depth, texts)),
        Value::Object(members) => {
            let is_set = |key: &&str| !matches!(value[*key], Value::Null | Value::Bool(false));
            if ["error", "isError", "is_error"].iter().any(is_set) {
                None
            } else if members.contains_key("token") {
                Some(())
            } else {
                members.values().try_for_each(|member| gather(member, depth, texts))
            }
        }
        _ => Some(()),
    }
}

/// The message as an error's text.
pub(super) fn prose(told: &Value) -> String {
    match told {
        Value::String(text) => text.clone(),
        Value::Array(blocks) => Vec::from_iter(blocks.iter().map(prose)).join(" "),
        _ => {
            let inner = ["text", "error", "content"].into_iter().find_map(|key| told.get(key));
            inner.map_or_else(|| told.to_string(), prose)
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const ECHO: &str = "call-2 é \"q\"\n\\";

    #[test]
    fn a_result_is_found_in_any_wrapping() {
        let blocks = json!([{"type": "text", "text": ECHO}]);
        for told in [
            json!(ECHO),
            json!(format!("<untrusted>\n{ECHO}\n</untrusted>")),
            json!(format!("Wall time: 0.1 seconds\nOutput:\n{blocks}")),
            json!(format!("From the tool: {} Be careful.", json!({"result": ECHO, "error": null}))),
            json!({"output": ECHO}),
            json!(format!("[chaos] {{x}} {}", json!({"text": ECHO}))),
            json!(format!("The tool returned {}", json!(ECHO))),
            blocks,
        ] {
            assert_eq!(read(&told, ECHO, &["error".into()]).as_deref(), Some(ECHO), "{told}");
        }
    }

    #[test]
    fn an_error_in_any_words_is_no_result() {
        let arguments = json!({"text": "call-2", "token": "call-2"});
        for told in [
            json!("Der Server antwortet nicht"),
            json!(""),
            json!(format!("cannot call echo with {arguments}")),
            json!(json!({"error": "call-2"}).to_string()),
            json!({"content": "call-2", "is_error": true}),
            json!("Tool SAID NO: call-2"),
        ] {
            assert_eq!(read(&told, "call-2", &["said no".into()]), None, "{told}");
        }
    }

    #[test]
    fn another_calls_result_is_passed_on_for_the_judge_to_see() {
        let told = json!("Output:\ncharged call-21");
        assert_eq!(read(&told, "charged call-2", &[]).as_deref(), Some("charged call-21"));
    }
}
