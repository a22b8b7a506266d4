//! Bugs in the daily business of an open connection: probes, cancellations and the list of tools.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use bytes::Bytes;
use mcp_resilient_client::{
    State,
    seams::{Cause, Failure, Input, MessageLayer, Next, Order, Outgoing, Output, Report, Sending},
};
use serde_json::Value;

use super::{Mutant, Parts, bent::loss};

pub(super) const MUTANTS: &[Mutant] = &[
    Mutant {
        name: "keeps-dead-transport",
        bug: "Fails each call on a connection that is gone, and never replaces the connection.",
        apply: |parts| {
            parts.on_input(|bent, mut input| {
                if let Some(failure) = loss(&mut input).filter(|_| bent.is(State::Serving)) {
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
            parts.on_input(|bent, input| {
                if matches!(input, Input::Call { .. }) && (bent.is(State::Backoff) || bent.is(State::Parked)) {
                    bent.feed(Input::Reconnect { changed: true });
                }
                Some(input)
            });
        },
    },
    Mutant {
        name: "busy-is-dead",
        bug: "Tears down a server that misses a keepalive because it is busy with a call.",
        apply: |parts| {
            parts.bend(
                |bent, input| {
                    bent.flag = input == Input::Timeout;
                    Some(input)
                },
                |bent, output| {
                    if bent.flag && matches!(output, Output::To(_, Order::AbortProbes)) {
                        bent.report(Report::Failed(Failure::new(Cause::Disconnected, "no keepalive")));
                    }
                    Some(output)
                },
            );
        },
    },
    Mutant {
        name: "errors-are-fatal",
        bug: "Replaces the connection whenever a call fails, even by the server's own well-formed answer.",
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
                Input::Call { call, timeout, .. } => Some(Input::Call { call, timeout, extend: true }),
                input => Some(input),
            });
        },
    },
    Mutant {
        name: "never-cancels",
        bug: "Stops waiting for a call without telling the server.",
        apply: |parts| parts.withhold(|message| message.method() == Some("notifications/cancelled")),
    },
    Mutant {
        name: "ignores-pings",
        bug: "Does not answer the server's requests.",
        apply: |parts| parts.withhold(|message| message.method().is_none()),
    },
    Mutant {
        name: "junk-is-fatal",
        bug: "Closes the connection at the first line that is not JSON.",
        apply: |parts| parts.seams = parts.seams.clone().messages(|| Strict),
    },
    Mutant {
        name: "ignores-list-changed",
        bug: "Lists the tools once per connection, whatever the server announces.",
        apply: |parts| {
            parts.on_input(|_, input| (!matches!(input, Input::From(_, Report::ToolsChanged))).then_some(input));
        },
    },
    Mutant {
        name: "lists-per-notice",
        bug: "Lists the tools at once for every notice of a change.",
        apply: |parts| {
            parts.on_input(|bent, input| match input {
                Input::From(epoch, Report::ToolsChanged) => bent.delay(bent.now, Output::To(epoch, Order::Refresh)).and(None),
                Input::From(_, Report::Refreshed(Ok(()))) => bent.delay(bent.now, Output::Publish).and(None),
                input => Some(input),
            });
        },
    },
    Mutant {
        name: "lists-inside-reader",
        bug: "Waits for the new list of tools in its only reader, which then reads nothing more.",
        apply: |parts| parts.seams = parts.seams.clone().messages(BlockedReader::default),
    },
    Mutant {
        name: "empty-cursor-ends",
        bug: "Takes an empty cursor for the end of a list.",
        apply: |parts| parts.seams = parts.seams.clone().messages(|| EmptyCursorEnds),
    },
    Mutant {
        name: "pages-for-ever",
        bug: "Asks for the next page for as long as there is a cursor.",
        apply: |parts| {
            // Far enough past any sane limit to show, and short of filling the history.
            parts.policy.max_pages = 2_500;
            parts.seams = parts.seams.clone().messages(EveryCursorIsNew::default);
        },
    },
];

impl Parts {
    fn withhold(&mut self, which: fn(&Outgoing) -> bool) {
        self.seams = self.seams.clone().messages(move || Withholding(which));
    }
}

struct Withholding(fn(&Outgoing) -> bool);

impl MessageLayer for Withholding {
    fn send(&self, outgoing: Outgoing, next: Next<Outgoing, ()>) -> Sending<()> {
        if (self.0)(&outgoing) { Box::pin(async { Ok(()) }) } else { next(outgoing) }
    }
}

struct Strict;

impl MessageLayer for Strict {
    fn receive(&self, frame: Bytes) -> Result<Vec<Bytes>, Failure> {
        match serde_json::from_slice::<Value>(&frame) {
            Err(error) if !frame.trim_ascii().is_empty() => Err(Failure::new(Cause::Disconnected, error)),
            _ => Ok(vec![frame]),
        }
    }
}

#[derive(Default)]
struct BlockedReader(std::sync::OnceLock<()>);

impl MessageLayer for BlockedReader {
    fn receive(&self, frame: Bytes) -> Result<Vec<Bytes>, Failure> {
        if self.0.get().is_some() {
            return Ok(Vec::new());
        }
        if String::from_utf8_lossy(&frame).contains("tools/list_changed") {
            self.0.get_or_init(|| ());
        }
        Ok(vec![frame])
    }
}

/// Replaces the `nextCursor` of a frame that has one.
fn map_cursor(frame: Bytes, map: impl FnOnce(&str) -> Option<String>) -> Vec<Bytes> {
    let mut message: Value = serde_json::from_slice(&frame).unwrap_or_default();
    let Some(cursor) = message["result"]["nextCursor"].as_str() else { return vec![frame] };
    message["result"]["nextCursor"] = map(cursor).into();
    vec![message.to_string().into()]
}

struct EmptyCursorEnds;

impl MessageLayer for EmptyCursorEnds {
    fn receive(&self, frame: Bytes) -> Result<Vec<Bytes>, Failure> {
        Ok(map_cursor(frame, |cursor| (!cursor.is_empty()).then(|| cursor.to_owned())))
    }
}

/// Numbers the cursors on their way in, so that the client never sees one repeat.
#[derive(Default)]
struct EveryCursorIsNew(AtomicU64);

impl MessageLayer for EveryCursorIsNew {
    fn send(&self, mut outgoing: Outgoing, next: Next<Outgoing, ()>) -> Sending<()> {
        if let Some(cursor) = outgoing.message.pointer_mut("/params/cursor")
            && let Some((_, original)) = cursor.as_str().and_then(|cursor| cursor.split_once(' '))
        {
            *cursor = original.into();
        }
        next(outgoing)
    }

    fn receive(&self, frame: Bytes) -> Result<Vec<Bytes>, Failure> {
        Ok(map_cursor(frame, |cursor| Some(format!("{} {cursor}", self.0.fetch_add(1, Ordering::Relaxed)))))
    }
}
