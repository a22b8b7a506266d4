//! Bugs that throw a whole message away for one odd part of it.

use bytes::Bytes;
use serde_json::{Value, json};

use super::{Mutant, layers::edited};

pub(super) const MUTANTS: &[Mutant] = &[
    Mutant {
        name: "rejects-half-a-character",
        bug: "Drops a reply whose text was cut inside an emoji.",
        apply: |parts| {
            parts.on_receive(|_, frame| {
                let error = serde_json::from_slice::<Value>(&frame).err();
                Ok(error.is_none_or(|error| !error.to_string().contains("escape")).then_some(frame))
            })
        },
    },
    Mutant {
        name: "rejects-byte-order-mark",
        bug: "Drops a reply that begins with a byte-order mark.",
        apply: |parts| {
            parts.on_receive(|_, frame: Bytes| {
                Ok((!frame.starts_with("\u{feff}".as_bytes())).then_some(frame))
            })
        },
    },
    Mutant {
        name: "rejects-unknown-block",
        bug: "Fails a call whose result has one block of a type that it does not know.",
        apply: |parts| {
            parts.on_receive(|_, frame| {
                let is_new =
                    |block: &Value| !matches!(block["type"].as_str(), Some("text" | "image"));
                edited(frame, |reply| spoil_if_any(reply, "/result/content", is_new))
            })
        },
    },
    Mutant {
        name: "one-odd-tool-hides-all",
        bug: "Fails the whole list of tools if one has an odd schema.",
        apply: |parts| {
            parts.on_receive(|_, frame| {
                let is_odd = |tool: &Value| tool["inputSchema"]["type"] != "object";
                edited(frame, |reply| spoil_if_any(reply, "/result/tools", is_odd))
            })
        },
    },
    Mutant {
        name: "offers-task-only-tools",
        bug: "Offers a tool that runs only as a task, although it cannot run tasks.",
        apply: |parts| {
            parts.on_receive(|_, frame| {
                edited(frame, |reply| {
                    let tools = reply.pointer_mut("/result/tools")?.as_array_mut()?;
                    tools
                        .iter_mut()
                        .filter_map(Value::as_object_mut)
                        .for_each(|it| _ = it.remove("execution"));
                    Some(())
                })
            })
        },
    },
];

fn spoil_if_any(reply: &mut Value, list: &str, is_odd: impl Fn(&Value) -> bool) -> Option<()> {
    reply.pointer(list)?.as_array()?.iter().find(|item| is_odd(item))?;
    reply["result"] = json!("does not match the schema");
    Some(())
}
