//! OpenAI's Chat Completions API.

use serde_json::{Value, json};

use super::{Answer, Api, Request, Tool, items, text};

pub(super) const API: Api = Api { read, whole, events };

fn read(body: &Value) -> Request {
    let results = items(&body["messages"]).filter(|message| message["role"] == "tool");
    Request {
        tools: items(&body["tools"]).map(|tool| Tool::of(&tool["function"])).collect(),
        results: results.map(|it| (text(&it["tool_call_id"]), it["content"].clone())).collect(),
    }
}

/// The message, and why it is the last.
fn message(answer: &Answer) -> (Value, &'static str) {
    match answer {
        Answer::Text(words) => (json!({"role": "assistant", "content": words}), "stop"),
        Answer::Call { id, tool, arguments } => {
            let function = json!({"name": tool.name, "arguments": arguments.to_string()});
            let call = json!({"index": 0, "id": id, "type": "function", "function": function});
            (json!({"role": "assistant", "content": null, "tool_calls": [call]}), "tool_calls")
        }
    }
}

fn completion(object: &str, choice: Value) -> Value {
    json!({
        "id": "chatcmpl-1", "object": object, "created": 1, "model": "scripted",
        "choices": [choice],
        "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
    })
}

fn whole(answer: &Answer) -> Value {
    let (message, reason) = message(answer);
    completion("chat.completion", json!({"index": 0, "message": message, "finish_reason": reason}))
}

fn events(answer: &Answer) -> Vec<Value> {
    let (message, reason) = message(answer);
    let chunk = |delta: Value, reason: Option<&str>| {
        let choice = json!({"index": 0, "delta": delta, "finish_reason": reason});
        completion("chat.completion.chunk", choice)
    };
    vec![chunk(message, None), chunk(json!({}), Some(reason)), "[DONE]".into()]
}
