//! Google's Gemini API.

use serde_json::{Value, json};

use super::{Answer, Api, Request, Tool, items, text};

pub(super) const API: Api = Api { read, whole, events: |answer| vec![whole(answer)] };

fn read(body: &Value) -> Request {
    let declared = items(&body["tools"]).flat_map(|tool| items(&tool["functionDeclarations"]));
    let parts = items(&body["contents"]).flat_map(|content| items(&content["parts"]));
    let results = parts.filter_map(|part| part.get("functionResponse"));
    Request {
        tools: declared.map(Tool::of).collect(),
        results: results.map(|it| (text(&it["id"]), it["response"].clone())).collect(),
    }
}

fn whole(answer: &Answer) -> Value {
    let part = match answer {
        Answer::Text(words) => json!({"text": words}),
        // Newer models sign each call, and a client may insist on that.
        Answer::Call { id, tool, arguments } => json!({
            "functionCall": {"id": id, "name": tool.name, "args": arguments},
            "thoughtSignature": "c2NyaXB0ZWQ=",
        }),
    };
    json!({
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2},
    })
}
