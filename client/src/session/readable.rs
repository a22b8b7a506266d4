//! Keeps what can be understood of a result, where a part of it is newer than this client.

use rmcp::model::{Annotations, Prompt, Resource, ResourceContents, ResourceTemplate};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tracing::Level;

use crate::log::ServerLog;

const KNOWN_BLOCKS: [&str; 5] = ["text", "image", "audio", "resource", "resource_link"];

/// The result of `method` without the blocks of unknown types. A known block that is malformed
/// stays, and fails the call: that is damage, and no new feature.
pub(super) fn result(method: &str, mut result: Value, log: &ServerLog) -> Value {
    let (list, pointer) = match method {
        "tools/call" => ("content", ""),
        "prompts/get" => ("messages", "/content"),
        "resources/read" => ("contents", ""),
        _ => return result,
    };
    if let Some(Value::Array(parts)) = result.get_mut(list) {
        parts.retain_mut(|part| match part.pointer_mut(pointer) {
            Some(part) if list == "contents" => keep::<ResourceContents>(method, part, log),
            Some(block) => keep_block(method, block, log),
            None => true,
        });
    }
    result
}

/// The items of a list that can be read, as an array.
pub(super) fn items(method: &str, mut items: Vec<Value>, log: &ServerLog) -> Value {
    let keep = match method {
        "prompts/list" => keep::<Prompt>,
        "resources/list" => keep::<Resource>,
        _ => keep::<ResourceTemplate>,
    };
    items.retain_mut(|item| keep(method, item, log));
    items.into()
}

fn keep_block(method: &str, block: &mut Value, log: &ServerLog) -> bool {
    drop_odd_annotations(block);
    let unknown = block["type"].as_str().filter(|kind| !KNOWN_BLOCKS.contains(kind));
    unknown.inspect(|kind| warn(method, &format!("its type `{kind}` is unknown"), log)).is_none()
}

fn keep<T: DeserializeOwned>(method: &str, part: &mut Value, log: &ServerLog) -> bool {
    drop_odd_annotations(part);
    let read = serde_json::from_value::<T>(part.clone());
    read.inspect_err(|error| warn(method, &error.to_string(), log)).is_ok()
}

/// Annotations are only hints, so the part is worth having without them.
fn drop_odd_annotations(part: &mut Value) {
    if let Some(annotations) = part.get_mut("annotations")
        && serde_json::from_value::<Annotations>(annotations.clone()).is_err()
    {
        *annotations = Value::Null;
    }
}

fn warn(method: &str, why: &str, log: &ServerLog) {
    log.write(
        Level::WARN,
        "client",
        &format!("leaving out a part of the result of {method}: {why}"),
    );
}

#[cfg(test)]
mod tests {
    use rmcp::model::{CallToolResult, GetPromptResult};
    use serde_json::{from_value, json};
    use tracing_test::traced_test;

    use super::*;
    use crate::policy::Policy;

    #[test]
    #[traced_test]
    fn what_is_newer_than_the_client_is_left_out_with_a_warning() {
        let log = ServerLog::new("s".into(), &Policy::default());
        let text = json!({"type": "text", "text": "a", "annotations": {"audience": ["robot"]}});
        let chart = json!({"type": "chart"});
        let called = result("tools/call", json!({"content": [chart, text]}), &log);
        assert_eq!(from_value::<CallToolResult>(called).unwrap().content.len(), 1);
        assert!(logs_contain("its type `chart` is unknown"));

        let messages = [chart, text].map(|content| json!({"role": "user", "content": content}));
        let prompt = result("prompts/get", json!({"messages": messages}), &log);
        assert_eq!(from_value::<GetPromptResult>(prompt).unwrap().messages.len(), 1);
        let listed = items("prompts/list", vec![json!(null), json!({"name": "a"})], &log);
        assert_eq!(listed, json!([{"name": "a"}]));
    }

    #[test]
    fn a_damaged_block_of_a_known_type_is_not_passed_over() {
        let log = ServerLog::new("s".into(), &Policy::default());
        let damaged = json!({"content": [{"type": "text"}, 7]});
        assert_eq!(result("tools/call", damaged.clone(), &log), damaged);
    }
}
