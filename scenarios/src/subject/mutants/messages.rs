//! Bugs in reading and writing JSON-RPC messages.

use bytes::Bytes;
use mcp_resilient_client::seams::{Cause, Failure, Input};
use serde_json::{Value, json};

use super::{
    FOREVER, Mutant,
    layers::{FrameResult, HookState, parse},
};

pub(super) const MUTANTS: &[Mutant] = &[
    Mutant {
        name: "waits-for-a-valid-reply",
        bug: "Skips a reply that is not exactly right, and has no timeout to end the call.",
        apply: |parts| {
            parts.on_receive(|_, frame| Ok(is_strictly_valid(&parse(&frame)).then_some(frame)));
            parts.on_input(|_, mut input| {
                if let Input::Call { timeout, .. } = &mut input {
                    *timeout = FOREVER;
                }
                Some(input)
            });
        },
    },
    Mutant {
        name: "bad-reply-ends-connection",
        bug: "Drops the connection over one message that is not exactly right.",
        apply: |parts| {
            parts.on_receive(|_, frame| {
                if !frame.is_empty() && !is_strictly_valid(&parse(&frame)) {
                    return Err(reader_failure());
                }
                Ok(Some(frame))
            });
        },
    },
    Mutant {
        name: "stray-reply-ends-connection",
        bug: "Drops the connection over a reply that nobody is waiting for.",
        apply: |parts| parts.on_messages(note_request, expect_reply),
    },
    Mutant {
        name: "line-limit-ends-connection",
        bug: "Has a fixed limit of 1 MiB for a line, and a longer one costs it the connection.",
        apply: |parts| {
            parts.on_receive(|_, frame| {
                if frame.len() > 1 << 20 { Err(reader_failure()) } else { Ok(Some(frame)) }
            })
        },
    },
    Mutant {
        name: "first-page-only",
        bug: "Never asks for a second page of tools.",
        apply: |parts| parts.on_receive(drop_cursor),
    },
    Mutant {
        name: "skips-second-handshake",
        bug: "Opens a new connection after a drop, and carries on without `initialize`.",
        apply: |parts| parts.on_messages(skip_handshake, replay_handshake),
    },
    Mutant {
        name: "waits-for-discover",
        bug: "Does not fall back to `initialize` while `server/discover` is unanswered.",
        apply: |parts| parts.policy.discover_timeout = FOREVER,
    },
    Mutant {
        name: "ignores-late-discover",
        bug: "Once it has fallen back to `initialize`, makes no use of an answer to \
              `server/discover`.",
        apply: |parts| {
            parts.on_messages(note_request, |state, frame| {
                let is_discovery = parse(&frame)["result"]["supportedVersions"].is_array();
                Ok((!is_discovery || state.connection.get("initialize").is_none()).then_some(frame))
            });
        },
    },
];

fn reader_failure() -> Failure {
    Failure::new(Cause::Disconnected, "the reader failed")
}

fn is_strictly_valid(message: &Value) -> bool {
    let is_reply =
        message["id"].is_i64() && message["result"].is_object() != message["error"].is_object();
    message["jsonrpc"] == "2.0" && (message["method"].is_string() || is_reply)
}

/// Records the id of each request as awaiting a reply, and its method as having been sent.
fn note_request(state: &HookState, message: Value) -> Option<Value> {
    if let Some(method) = message["method"].as_str() {
        state.connection.put(method, true);
        state.connection.put(&message["id"], true);
    }
    if message["method"] == "notifications/cancelled" {
        state.connection.put(&message["params"]["requestId"], false);
    }
    Some(message)
}

fn expect_reply(state: &HookState, frame: Bytes) -> FrameResult {
    let message = parse(&frame);
    let is_reply = message["method"].is_null() && !message["id"].is_null();
    if is_reply && state.connection.put(&message["id"], false) != Some(true.into()) {
        return Err(reader_failure());
    }
    Ok(Some(frame))
}

fn drop_cursor(_: &HookState, frame: Bytes) -> FrameResult {
    let mut message = parse(&frame);
    let had_cursor = message.pointer_mut("/result/nextCursor").map(Value::take).is_some();
    Ok(Some(if had_cursor { message.to_string().into() } else { frame }))
}

/// The session above must still get a reply, so a ping stands in for each later `initialize`.
fn skip_handshake(state: &HookState, message: Value) -> Option<Value> {
    if message["method"] == "initialize" && state.client.get("handshake").is_some() {
        state.connection.put("stand-in", message["id"].clone());
        return Some(json!({"jsonrpc": "2.0", "id": message["id"], "method": "ping"}));
    }
    let skipped = state.connection.get("stand-in").is_some();
    (!skipped || message["method"] != "notifications/initialized").then_some(message)
}

fn replay_handshake(state: &HookState, frame: Bytes) -> FrameResult {
    let mut message = parse(&frame);
    if message["result"]["protocolVersion"].is_string() {
        state.client.put("handshake", message["result"].take());
    } else if state.connection.get("stand-in").is_some_and(|id| id == message["id"]) {
        message["result"] = state.client.get("handshake").unwrap_or_default();
        return Ok(Some(message.to_string().into()));
    }
    Ok(Some(frame))
}
