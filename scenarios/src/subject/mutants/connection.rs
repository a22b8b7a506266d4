//! Bugs in maintaining an open connection: probes, cancellations and the list of tools.

use std::time::Duration;

use bytes::Bytes;
use mcp_resilient_client::{
    State,
    seams::{Cause, Failure, Input, Order, Output, Report},
};
use serde_json::{Value, json};

use super::{
    Mutant,
    layers::{FrameResult, HookState, parse},
    machine::connection_failure,
};

/// After so many calls in a row, a keepalive is long overdue.
const CALLS_BETWEEN_PINGS: u32 = 20;

pub(super) const MUTANTS: &[Mutant] = &[
    Mutant {
        name: "keeps-dead-transport",
        bug: "Fails each call on a connection that is gone, and never replaces the connection.",
        apply: |parts| {
            parts.on_input(|machine, mut input| {
                if machine.is_in(State::Serving)
                    && let Some(failure) = connection_failure(&mut input)
                {
                    failure.cause = Cause::Rejected;
                    return (!matches!(input, Input::From(_, Report::Failed(_)))).then_some(input);
                }
                Some(input)
            });
        },
    },
    Mutant {
        name: "reconnect-per-caller",
        bug: "Begins a new connection for every call that finds none, with no limit.",
        apply: |parts| {
            parts.policy.attempt_interval = Duration::ZERO;
            parts.on_input(|machine, input| {
                if matches!(input, Input::Call { .. })
                    && (machine.is_in(State::Backoff) || machine.is_in(State::Parked))
                {
                    machine.feed(Input::Reconnect { changed: true });
                }
                Some(input)
            });
        },
    },
    Mutant {
        name: "busy-is-dead",
        bug: "Tears down a server that misses a keepalive because it is busy with a call.",
        apply: |parts| {
            parts.on_input_and_output(
                |machine, input| {
                    machine.flag = input == Input::Timeout;
                    Some(input)
                },
                |machine, output| {
                    if machine.flag && matches!(output, Output::To(_, Order::AbortProbes)) {
                        machine.report(Report::Failed(Failure::new(
                            Cause::Disconnected,
                            "no keepalive",
                        )));
                    }
                    Some(output)
                },
            );
        },
    },
    Mutant {
        name: "impatient-keepalive",
        bug: "Gives a keepalive one second, so it tears down a server that is merely far away.",
        apply: |parts| parts.policy.keepalive_timeout = Duration::from_secs(1),
    },
    Mutant {
        name: "calls-are-no-sign-of-life",
        bug: "Counts only pings as signs of life, and drops a server that it was too busy to ping.",
        apply: |parts| {
            parts.on_input(|machine, input| {
                match input {
                    Input::From(_, Report::ProbeEnded(..) | Report::Connected { .. }) => {
                        machine.count = 0;
                    }
                    Input::From(epoch, Report::CallEnded(..)) => {
                        machine.count += 1;
                        if machine.count > CALLS_BETWEEN_PINGS {
                            machine.feed(input);
                            let failure = Failure::new(Cause::Disconnected, "no ping was answered");
                            return Some(Input::From(epoch, Report::Failed(failure)));
                        }
                    }
                    _ => {}
                }
                Some(input)
            });
        },
    },
    Mutant {
        name: "assumes-tools",
        bug: "Lists the tools of a server that has none, and takes the error for a failed connect.",
        apply: |parts| {
            parts.on_receive(|_, frame| {
                let mut message = parse(&frame);
                let Some(Value::Object(offered)) = message.pointer_mut("/result/capabilities")
                else {
                    return Ok(Some(frame));
                };
                offered.entry("tools").or_insert(json!({}));
                Ok(Some(message.to_string().into()))
            });
        },
    },
    Mutant {
        name: "errors-are-fatal",
        bug: "Replaces the connection whenever a call fails, even by the server's own well-formed \
              answer.",
        apply: |parts| {
            parts.on_input(|_, mut input| {
                if let Input::From(_, Report::CallEnded(_, Err(failure))) = &mut input {
                    failure.cause = Cause::Disconnected;
                }
                Some(input)
            });
        },
    },
    Mutant {
        name: "progress-has-no-ceiling",
        bug: "Restarts a call's timeout at every progress notification, without end.",
        apply: |parts| {
            parts.policy.call_ceiling = Duration::MAX;
            parts.on_input(|_, input| match input {
                Input::Call { call, timeout, .. } => {
                    Some(Input::Call { call, timeout, extend: true })
                }
                input => Some(input),
            });
        },
    },
    Mutant {
        name: "never-cancels",
        bug: "Stops waiting for a call without telling the server.",
        apply: |parts| {
            parts.on_send(|_, sent| (sent["method"] != "notifications/cancelled").then_some(sent))
        },
    },
    Mutant {
        name: "ignores-pings",
        bug: "Does not answer the server's requests.",
        apply: |parts| parts.on_send(|_, sent| sent["method"].is_string().then_some(sent)),
    },
    Mutant {
        name: "junk-is-fatal",
        bug: "Closes the connection at the first line that is not JSON.",
        apply: |parts| {
            parts.on_receive(|_, frame| match serde_json::from_slice::<Value>(&frame) {
                Err(error) if !frame.trim_ascii().is_empty() => {
                    Err(Failure::new(Cause::Disconnected, error))
                }
                _ => Ok(Some(frame)),
            });
        },
    },
    Mutant {
        name: "ignores-list-changed",
        bug: "Lists the tools once per connection, whatever the server announces.",
        apply: |parts| {
            parts.on_input(|_, input| {
                (!matches!(input, Input::From(_, Report::ToolsChanged))).then_some(input)
            });
        },
    },
    Mutant {
        name: "lists-per-notice",
        bug: "Lists the tools at once for every notice of a change.",
        apply: |parts| {
            parts.on_input(|machine, input| match input {
                Input::From(epoch, Report::ToolsChanged) => {
                    machine.delay(machine.now, Output::To(epoch, Order::Refresh));
                    None
                }
                Input::From(_, Report::Refreshed(Ok(()))) => {
                    machine.delay(machine.now, Output::Publish);
                    None
                }
                input => Some(input),
            });
        },
    },
    Mutant {
        name: "lists-inside-reader",
        bug: "Waits for the new list of tools in its only reader, which then reads nothing more.",
        apply: |parts| {
            parts.on_receive(|state, frame| {
                let blocked = state.connection.get("blocked").is_some();
                if String::from_utf8_lossy(&frame).contains("tools/list_changed") {
                    state.connection.put("blocked", true);
                }
                Ok((!blocked).then_some(frame))
            });
        },
    },
    Mutant {
        name: "empty-cursor-ends",
        bug: "Takes an empty cursor for the end of a list.",
        apply: |parts| {
            parts.on_receive(|_, frame| {
                Ok(map_cursor(frame, |cursor| (!cursor.is_empty()).then(|| cursor.into())))
            });
        },
    },
    Mutant {
        name: "pages-for-ever",
        bug: "Asks for the next page for as long as there is a cursor.",
        apply: |parts| {
            // High enough for the checks to notice, and low enough not to fill the history.
            parts.policy.max_pages = 2_500;
            parts.on_messages(restore_cursor, number_cursor);
        },
    },
];

/// Replaces the `nextCursor` of a frame that has one.
fn map_cursor(frame: Bytes, map: impl FnOnce(&str) -> Option<String>) -> Option<Bytes> {
    let mut message = parse(&frame);
    let Some(cursor) = message["result"]["nextCursor"].as_str() else { return Some(frame) };
    message["result"]["nextCursor"] = map(cursor).into();
    Some(message.to_string().into())
}

/// Numbers the cursors on their way in, so that the client never sees one repeat.
fn number_cursor(state: &HookState, frame: Bytes) -> FrameResult {
    let number = state.connection.get("frames").and_then(|count| count.as_u64()).unwrap_or(0) + 1;
    state.connection.put("frames", number);
    Ok(map_cursor(frame, |cursor| Some(format!("{number} {cursor}"))))
}

fn restore_cursor(_: &HookState, mut message: Value) -> Option<Value> {
    if let Some(cursor) = message.pointer_mut("/params/cursor")
        && let Some((_, original)) = cursor.as_str().and_then(|cursor| cursor.split_once(' '))
    {
        *cursor = original.into();
    }
    Some(message)
}
