//! Frames a message as bytes, and applies the edits and corruption that faults ask for.

use serde_json::Value;

use crate::fault::{Corrupt, Override, Reshape, WrongId};

const NESTING: usize = 100_000;

/// How a message is delimited.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Framing {
    /// A line on stdout.
    Line,
    /// An SSE event.
    Event,
    /// A whole HTTP body.
    Body,
}

pub(crate) fn frame(
    payload: &[u8],
    framing: Framing,
    event_id: Option<&str>,
    shape: &Reshape,
) -> Vec<u8> {
    let newline: &[u8] = if shape.crlf { b"\r\n" } else { b"\n" };
    // Whitespace is harmless after the opening bracket, so padding and line breaks go there.
    let (open, rest) = payload.split_at(payload.len().min(1));
    let mut inside = vec![b' '; shape.pad];
    if shape.multiline && framing != Framing::Line {
        inside.push(b'\n');
    }
    let mark =
        if shape.bom && framing != Framing::Event && !payload.is_empty() { "\u{feff}" } else { "" };
    let payload = [mark.as_bytes(), open, &inside, rest].concat();
    match framing {
        Framing::Body => payload,
        Framing::Line => [&payload, newline].concat(),
        Framing::Event => {
            let mut event = [b"event: message", newline].concat();
            let mut field = |name: &[u8], value: &[u8]| {
                for part in [name, b": ", value, newline] {
                    event.extend_from_slice(part);
                }
            };
            for line in payload.split(|&byte| byte == b'\n') {
                field(b"data", line);
                if shape.multiline {
                    field(b"", b"a comment");
                }
            }
            // The id comes last, so that no client can take it from an event that was cut short.
            if let Some(id) = event_id {
                field(b"id", id.as_bytes());
            }
            [&event, newline].concat()
        }
    }
}

/// Damages serialised JSON. Duplication is left to the sender.
pub(crate) fn corrupt(mut json: Vec<u8>, how: Corrupt) -> Vec<u8> {
    let member = match how {
        Corrupt::Duplicated => return json,
        Corrupt::Truncated => {
            json.truncate(json.len() / 2);
            return json;
        }
        Corrupt::InvalidUtf8 => b"\"x\":\"\xff\xc0\xaf\",".to_vec(),
        Corrupt::DeeplyNested => {
            format!("\"x\":{}{},", "[".repeat(NESTING), "]".repeat(NESTING)).into_bytes()
        }
    };
    let after_brace = json.len().min(1);
    json.splice(after_brace..after_brace, member);
    json
}

/// Applies the `id`, `set`, `null` and `remove` of an override.
pub(crate) fn edit(message: &mut Value, edits: &Override) {
    if let (Some(wrong), Some(id)) = (edits.id, message.get_mut("id")) {
        *id = match wrong {
            WrongId::String if id.is_string() => id.take(),
            WrongId::String => id.to_string().into(),
            WrongId::Unknown => 987_654_321.into(),
            WrongId::Null => Value::Null,
        };
    }
    for (pointer, value) in edits.set.iter().chain(edits.null.iter().map(|it| (it, &Value::Null))) {
        if let Some(slot) = slot(message, pointer) {
            *slot = value.clone();
        }
    }
    for (parent, key) in edits.remove.iter().filter_map(|pointer| pointer.rsplit_once('/')) {
        if let Some(Value::Object(parent)) = message.pointer_mut(parent) {
            parent.remove(&unescape(key));
        }
    }
}

/// The place that a JSON pointer names, with missing objects made on the way.
fn slot<'a>(root: &'a mut Value, pointer: &str) -> Option<&'a mut Value> {
    pointer.split('/').skip(1).try_fold(root, |parent, key| match parent {
        Value::Array(items) => match key {
            "-" => Some(items.push_mut(Value::Null)),
            _ => items.get_mut(key.parse::<usize>().ok()?),
        },
        Value::Object(_) | Value::Null => Some(&mut parent[unescape(key)]),
        _ => None,
    })
}

fn unescape(key: &str) -> String {
    key.replace("~1", "/").replace("~0", "~")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_reshaped_event_keeps_its_json() {
        let shape = Reshape::default().pad(2).multiline(true).crlf(true);
        let event = frame(b"{\"a\":1}", Framing::Event, Some("e1"), &shape);
        let expected = "event: message\r\ndata: {  \r\n: a comment\r\ndata: \"a\":1}\r\n\
                        : a comment\r\nid: e1\r\n\r\n";
        assert_eq!(String::from_utf8(event).unwrap(), expected);
    }

    #[test]
    fn edits_make_missing_objects_and_pass_over_impossible_places() {
        let mut reply = json!({"id": 7, "jsonrpc": "2.0", "result": {"content": [1]}});
        let edits = Override::default()
            .id(WrongId::String)
            .set("/error/code", json!(1))
            .set("/result/content/0", json!(2))
            .set("/result/content/9", json!(3))
            .set("/id/x", json!(4))
            .remove(vec!["/jsonrpc".into(), "/no/such".into()]);
        edit(&mut reply, &edits);
        assert_eq!(reply, json!({"id": "7", "error": {"code": 1}, "result": {"content": [2]}}));
    }
}
