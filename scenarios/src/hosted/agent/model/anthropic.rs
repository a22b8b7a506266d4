//! Anthropic's Messages API.

use serde_json::{Value, json};

use super::{Answer, Api, Request, Tool, items, text};

pub(super) const API: Api = Api { read, whole, events };

fn read(body: &Value) -> Request {
    let blocks = items(&body["messages"]).flat_map(|message| items(&message["content"]));
    let results = blocks.filter(|block| block["type"] == "tool_result").map(|block| {
        let told = json!({"content": block["content"], "is_error": block["is_error"]});
        (text(&block["tool_use_id"]), told)
    });
    Request { tools: items(&body["tools"]).map(Tool::of).collect(), results: results.collect() }
}

fn message(content: &[Value], stop_reason: Option<&str>) -> Value {
    json!({
        "id": "msg_1", "type": "message", "role": "assistant", "model": "scripted",
        "content": content, "stop_reason": stop_reason, "stop_sequence": null,
        "usage": {"input_tokens": 1, "output_tokens": 1},
    })
}

fn stop_reason(answer: &Answer) -> &'static str {
    if matches!(answer, Answer::Call { .. }) { "tool_use" } else { "end_turn" }
}

fn whole(answer: &Answer) -> Value {
    let block = match answer {
        Answer::Text(words) => json!({"type": "text", "text": words}),
        Answer::Call { id, tool, arguments } => {
            json!({"type": "tool_use", "id": id, "name": tool.name, "input": arguments})
        }
    };
    message(&[block], Some(stop_reason(answer)))
}

fn events(answer: &Answer) -> Vec<Value> {
    let (empty_block, delta) = match answer {
        Answer::Text(words) => {
            (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": words}))
        }
        Answer::Call { id, tool, arguments } => (
            json!({"type": "tool_use", "id": id, "name": tool.name, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": arguments.to_string()}),
        ),
    };
    let end = json!({"stop_reason": stop_reason(answer), "stop_sequence": null});
    vec![
        json!({"type": "message_start", "message": message(&[], None)}),
        json!({"type": "content_block_start", "index": 0, "content_block": empty_block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": end, "usage": {"output_tokens": 1}}),
        json!({"type": "message_stop"}),
    ]
}
