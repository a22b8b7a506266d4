//! Bugs in keeping servers apart, and in following their entries.

use mcp_resilient_client::{
    Event, State,
    config::ServerConfig,
    seams::{Input, Machine},
};

use super::Mutant;

pub(super) const MUTANTS: &[Mutant] = &[
    Mutant {
        name: "all-or-nothing",
        bug: "Gives up every server when one of them cannot be reached.",
        apply: |parts| {
            parts.side_effect = |pool, _, event| {
                if let Event::StateChanged { to: State::Parked, .. } = event {
                    pool.clients().iter().for_each(|client| _ = pool.remove(client.name()));
                }
            };
        },
    },
    Mutant {
        name: "restarts-whole-pool",
        bug: "Reconnects to every server when it has to reconnect to one.",
        apply: |parts| {
            parts.side_effect = |pool, failed, event| {
                if let Event::StateChanged { to: State::Backoff, .. } = event {
                    let others =
                        pool.clients().into_iter().filter(|client| client.name() != failed);
                    others.for_each(|client| client.reconnect());
                }
            };
        },
    },
    Mutant {
        name: "keeps-first-entry",
        bug: "Reconnects after an edit, but with the entry that it was started with.",
        apply: |parts| parts.reconfigure = |client, _| client.reconnect(),
    },
    Mutant {
        name: "edits-wait-while-parked",
        bug: "Does not act on a corrected entry while it is parked.",
        apply: |parts| {
            parts.on_input(|machine, input| {
                let is_ignored = matches!(input, Input::Reconnect { .. })
                    && machine.inner.status().state == State::Parked;
                (!is_ignored).then_some(input)
            });
        },
    },
    Mutant {
        name: "ignores-disabled",
        bug: "Goes on connecting to a server that the user has switched off.",
        apply: |parts| {
            parts.reconfigure =
                |client, entry: ServerConfig| client.reconfigure(entry.disabled(false))
        },
    },
];
