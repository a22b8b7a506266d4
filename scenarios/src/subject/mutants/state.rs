//! Bugs in what a client must keep: subscriptions, the log level, and the state of a call that
//! waits.

use std::time::Duration;

use serde_json::Value;

use super::{
    Mutant,
    layers::{HookState, edited, parse},
};

pub(super) const MUTANTS: &[Mutant] = &[
    Mutant {
        name: "forgets-subscriptions",
        bug: "Does not subscribe to its resources again in a new session.",
        apply: |parts| {
            parts.on_send(|state, mut message| {
                if is_first_to_ask(
                    state,
                    &message,
                    "resources/subscribe",
                    "/params/notifications/resourceSubscriptions",
                ) {
                    return Some(message);
                }
                message
                    .pointer_mut("/params/notifications")?
                    .as_object_mut()?
                    .remove("resourceSubscriptions");
                Some(message)
            })
        },
    },
    Mutant {
        name: "forgets-log-level",
        bug: "Does not set the log level again in a new session.",
        apply: |parts| {
            parts.on_send(|state, mut message| {
                if is_first_to_ask(
                    state,
                    &message,
                    "logging/setLevel",
                    "/params/_meta/io.modelcontextprotocol~1logLevel",
                ) {
                    return Some(message);
                }
                message
                    .pointer_mut("/params/_meta")?
                    .as_object_mut()?
                    .remove("io.modelcontextprotocol/logLevel");
                Some(message)
            })
        },
    },
    Mutant {
        name: "ignores-ttl",
        bug: "Keeps a list of tools for ever, although its `ttlMs` has passed.",
        apply: |parts| {
            parts.on_receive(|_, frame| {
                edited(frame, |reply| {
                    reply.pointer_mut("/result/ttlMs").map(|ttl| *ttl = u32::MAX.into())
                })
            })
        },
    },
    Mutant {
        name: "answers-only-pings",
        bug: "Leaves every request of the server's but `ping` without a response.",
        apply: |parts| {
            parts.on_receive(|_, frame| {
                let message = parse(&frame);
                let is_request = message["method"].is_string() && !message["id"].is_null();
                Ok((!is_request || message["method"] == "ping").then_some(frame))
            })
        },
    },
    Mutant {
        name: "drops-request-state",
        bug: "Sends a call again with its answers, and without the server's `requestState`.",
        apply: |parts| {
            parts.on_send(|_, mut message| {
                message
                    .get_mut("params")
                    .and_then(Value::as_object_mut)
                    .map(|it| it.remove("requestState"));
                Some(message)
            })
        },
    },
    Mutant {
        name: "clock-never-stops",
        bug: "Times a call out while it reports progress, or while the user fills in its form.",
        apply: |parts| parts.policy.call_ceiling = Duration::ZERO,
    },
];

/// Whether a message is none that asks by this method or this member, or is sent on the first
/// connection that did.
fn is_first_to_ask(state: &HookState, message: &Value, method: &str, pointer: &str) -> bool {
    if message["method"] != method && message.pointer(pointer).is_none() {
        return true;
    }
    if state.client.put(method, true).is_none() {
        state.connection.put(method, true);
    }
    state.connection.get(method).is_some()
}
