//! Building and reading JSON-RPC messages.

use serde_json::{Map, Value, json};

use crate::{digest::unusual_type, event::Message};

pub(crate) const PARSE_ERROR: i64 = -32700;
pub(crate) const INVALID_REQUEST: i64 = -32600;
pub(crate) const METHOD_NOT_FOUND: i64 = -32601;
pub(crate) const INVALID_PARAMS: i64 = -32602;
pub(crate) const RESOURCE_NOT_FOUND: i64 = -32002;
pub(crate) const HEADER_MISMATCH: i64 = -32020;
pub(crate) const UNSUPPORTED_VERSION: i64 = -32022;

pub(crate) const META_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub(crate) const META_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub(crate) const META_LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub(crate) const META_SERVER: &str = "io.modelcontextprotocol/serverInfo";
pub(crate) const META_SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";

const CLIP_CHARS: usize = 120;
const MAX_LISTED_RESOURCES: usize = 16;

pub(crate) fn result(id: &Value, result: Value) -> Value {
    let mut reply = json!({"jsonrpc": "2.0", "id": id});
    reply["result"] = result;
    reply
}

/// An error reply. It has no id when that of the request is unknown.
pub(crate) fn error(id: &Value, code: i64, message: &str) -> Value {
    let mut reply = json!({"jsonrpc": "2.0", "error": {"code": code, "message": message}});
    if is_id(id) {
        reply["id"] = id.clone();
    }
    reply
}

pub(crate) fn notification(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": method, "params": params})
}

pub(crate) fn method(message: &Value) -> Option<&str> {
    message["method"].as_str()
}

pub(crate) fn meta<'a>(message: &'a Value, key: &str) -> &'a Value {
    &message["params"]["_meta"][key]
}

fn is_id(id: &Value) -> bool {
    id.is_string() || id.is_i64() || id.is_u64()
}

/// The messages of a batch, or else the message itself.
pub(crate) fn parts(message: &Value) -> &[Value] {
    message.as_array().map_or(std::slice::from_ref(message), Vec::as_slice)
}

/// Whether it expects a response: it is a request, or a batch that contains one.
pub(crate) fn is_request(message: &Value) -> bool {
    parts(message).iter().any(|part| method(part).is_some() && is_id(&part["id"]))
}

/// Why a JSON value is neither a valid message nor a valid batch, if it is not.
pub(crate) fn defect(message: &Value) -> Option<&'static str> {
    match message {
        Value::Array(batch) if batch.is_empty() || batch.iter().any(Value::is_array) => {
            Some("a batch is empty or nested")
        }
        Value::Array(batch) => batch.iter().find_map(defect),
        _ if message["jsonrpc"] != "2.0" => Some("`jsonrpc` is not \"2.0\""),
        _ if method(message).is_some() => message
            .get("id")
            .is_some_and(|id| !is_id(id))
            .then_some("a request's id is not a string or an integer"),
        _ => (message.get("result").is_some() == message.get("error").is_some())
            .then_some("it has no `method`, and not exactly one of `result` and `error`"),
    }
}

pub(crate) fn clip(text: &str) -> String {
    match text.char_indices().nth(CLIP_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

pub(crate) fn summary(message: &Value) -> Message {
    let text = |value: &Value| value.as_str().map(clip);
    let id = |id: &Value| text(id).map(Value::from).or_else(|| id.is_number().then(|| id.clone()));
    let (params, result) = (&message["params"], &message["result"]);
    let is_call = method(message) == Some("tools/call");
    let names = |tools: &Vec<Value>| tools.iter().filter_map(|tool| text(&tool["name"])).collect();
    let resources = match method(message) {
        Some("resources/subscribe" | "resources/unsubscribe") => parts(&params["uri"]),
        _ => parts(&params["notifications"]["resourceSubscriptions"]),
    };
    Message {
        id: id(&message["id"]),
        method: text(&message["method"]),
        tool: if is_call { text(&params["name"]) } else { None },
        token: text(&params["arguments"]["token"]),
        cursor: text(&params["cursor"]).or_else(|| text(&result["nextCursor"])),
        cancels: id(&params["requestId"]),
        version: [
            &params["protocolVersion"],
            &result["protocolVersion"],
            meta(message, META_VERSION),
        ]
        .into_iter()
        .find_map(text),
        tools: result["tools"].as_array().map(names),
        error: message["error"]["code"].as_i64(),
        text: text(&message["error"]["message"]),
        result: None,
        is_error: result["isError"] == true,
        result_type: unusual_type(result).map(clip),
        resources: resources.iter().take(MAX_LISTED_RESOURCES).filter_map(text).collect(),
        log_level: match method(message) {
            Some("logging/setLevel") => text(&params["level"]),
            _ => text(meta(message, META_LOG_LEVEL)),
        },
    }
}

/// Whether it is a response whose result holds more than `_meta`.
pub(crate) fn has_nonempty_result(message: &Value) -> bool {
    let is_empty = |members: &Map<String, Value>| members.keys().all(|key| key == "_meta");
    message.get("result").is_some_and(|result| !result.as_object().is_some_and(is_empty))
}

/// The summary of something that is not a message.
pub(crate) fn junk_summary(bytes: &[u8]) -> Message {
    let start = &bytes[..bytes.len().min(4 * CLIP_CHARS + 4)];
    Message { text: Some(clip(&String::from_utf8_lossy(start))), ..Message::default() }
}
