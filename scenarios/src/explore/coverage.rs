//! What the runs covered: which state transitions the client made, and which kinds of fault fired.

use std::collections::{BTreeMap, BTreeSet};

use mcp_fault_servers::Event as ServerEvent;
use mcp_resilient_client::{State, seams::TRANSITIONS};
use serde::Serialize;

use super::generate::{KINDS, Mode};
use crate::model::{
    adapter::Profile,
    history::{Event, History},
    scenario::{NetworkKind, Target},
};

/// The number of runs in which each thing was seen. One that is possible and was never seen has a
/// count of zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Coverage {
    pub transitions: BTreeMap<String, u64>,
    pub faults: BTreeMap<String, u64>,
}

fn transition(from: &str, to: &str) -> String {
    format!("{from} -> {to}")
}

fn network(kind: NetworkKind) -> String {
    format!("network {kind}")
}

impl Coverage {
    /// All counts at zero. The possible transitions are known only for the reference client.
    pub(super) fn empty(client: &Profile, mode: Mode) -> Self {
        let mut coverage = Self::default();
        if client.is_ours() {
            for (from, to) in TRANSITIONS {
                coverage.transitions.insert(transition(from.as_str(), to.as_str()), 0);
            }
        }
        for kind in KINDS {
            coverage.faults.insert(kind.name.to_owned(), 0);
        }
        if mode == Mode::Simulated {
            for kind in NetworkKind::ALL {
                coverage.faults.insert(network(kind), 0);
            }
        }
        coverage
    }

    /// What one run covered. `kinds` names the main server's faults.
    pub(super) fn of(history: &History, kinds: &[&str]) -> Self {
        let (mut transitions, mut faults) = (BTreeSet::new(), BTreeSet::new());
        let mut state = State::Idle.as_str();
        for entry in history.entries.iter().filter(|entry| entry.server == Target::Main) {
            match &entry.event {
                Event::State(next) => {
                    transitions.insert((state, next.as_str()));
                    // Whatever follows a close is a new client.
                    state =
                        if next == State::Closed.as_str() { State::Idle.as_str() } else { next };
                }
                Event::Server(ServerEvent::Fired(fired)) => {
                    _ = faults.insert(kinds[fired.fault].to_owned())
                }
                Event::Network { fault, .. } => _ = faults.insert(network(*fault)),
                _ => {}
            }
        }
        Self {
            transitions: transitions
                .into_iter()
                .map(|(from, to)| (transition(from, to), 1))
                .collect(),
            faults: faults.into_iter().map(|name| (name, 1)).collect(),
        }
    }

    /// Adds another run. Names that are not already counted, such as another client's states, are
    /// ignored.
    pub(super) fn add(&mut self, run: &Self) {
        for (totals, seen) in
            [(&mut self.transitions, &run.transitions), (&mut self.faults, &run.faults)]
        {
            for (name, count) in seen {
                if let Some(total) = totals.get_mut(name) {
                    *total += count;
                }
            }
        }
    }
}
