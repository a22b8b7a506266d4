//! The arguments of a call. They carry text that a careless client garbles, on the way out or back.

use mcp_fault_servers::Span;
use serde_json::{Map, Value, json};

use crate::model::{
    adapter::{Feature, OpId, Profile},
    history,
    scenario::Step,
};

/// Characters of two, three and four bytes, and some that JSON escapes.
const SAMPLE: &str = "é東😀 \"q\"\n\\";
const PADDING: &str = "aé東😀";

pub(super) fn of(step: &Step, id: OpId, client: &Profile) -> Map<String, Value> {
    let token = history::token(id);
    let is_text_only = client.claims(Feature::TextOnly);
    let mut arguments = Map::new();
    match step.tool() {
        "charge" => None,
        "sleep" => arguments.insert("ms".into(), json!(step.takes.map_or(0, Span::as_millis))),
        _ => {
            let words = step.text.as_deref().or(is_text_only.then_some(SAMPLE));
            let text = words.map_or(token.clone(), |words| format!("{token} {words}"));
            arguments.insert("text".into(), json!(padded(text, step.bytes.unwrap_or(0) as usize)))
        }
    };
    if !is_text_only {
        arguments.insert("note".into(), json!(SAMPLE));
    }
    arguments.insert("token".into(), json!(token));
    arguments
}

fn padded(text: String, bytes: usize) -> String {
    let missing = bytes.saturating_sub(text.len());
    text + &PADDING.repeat(missing / PADDING.len()) + &".".repeat(missing % PADDING.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_reaches_the_length_exactly_with_characters_of_every_width() {
        assert_eq!(padded("x".into(), 14), "xaé東😀...");
        assert_eq!(padded("long".into(), 2), "long");
    }

    #[test]
    fn a_client_of_text_alone_gets_the_sample_in_its_one_block() {
        let client = Profile::new("c", "1").features([Feature::TextOnly]);
        let arguments = Value::from(of(&Step::default(), OpId(2), &client));
        assert_eq!(arguments, json!({"text": format!("call-2 {SAMPLE}"), "token": "call-2"}));
    }
}
