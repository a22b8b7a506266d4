//! OpenAI's Responses API.

use serde_json::{Value, json};

use super::{Answer, Api, Request, Tool, items, text};

pub(super) const API: Api = Api { read, whole, events };

fn read(body: &Value) -> Request {
    let members = |tool: &Value| match tool["type"] == "namespace" {
        true => items(&tool["tools"])
            .map(|member| Tool { namespace: Some(text(&tool["name"])), ..Tool::of(member) })
            .collect(),
        false => vec![Tool::of(tool)],
    };
    let results = items(&body["input"]).filter(|item| item["type"] == "function_call_output");
    Request {
        tools: items(&body["tools"]).flat_map(members).collect(),
        results: results.map(|it| (text(&it["call_id"]), it["output"].clone())).collect(),
    }
}

fn item(answer: &Answer) -> Value {
    match answer {
        Answer::Text(words) => json!({
            "type": "message", "id": "msg_1", "status": "completed", "role": "assistant",
            "content": [{"type": "output_text", "text": words, "annotations": []}],
        }),
        Answer::Call { id, tool, arguments } => {
            let mut call = json!({
                "type": "function_call", "id": format!("fc_{id}"), "status": "completed",
                "call_id": id, "name": tool.name, "arguments": arguments.to_string(),
            });
            if let Some(namespace) = &tool.namespace {
                call["namespace"] = json!(namespace);
            }
            call
        }
    }
}

fn response(status: &str, output: &[Value]) -> Value {
    json!({
        "id": "resp_1", "object": "response", "created_at": 1, "model": "scripted",
        "status": status, "output": output,
        "usage": {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2},
    })
}

fn whole(answer: &Answer) -> Value {
    response("completed", &[item(answer)])
}

fn events(answer: &Answer) -> Vec<Value> {
    let of_item = |name| json!({"type": name, "output_index": 0, "item": item(answer)});
    vec![
        json!({"type": "response.created", "response": response("in_progress", &[])}),
        of_item("response.output_item.added"),
        of_item("response.output_item.done"),
        json!({"type": "response.completed", "response": whole(answer)}),
    ]
}
