//! What the runs got to: which changes of state the client made, and which kinds of fault fired.

use std::collections::{BTreeMap, BTreeSet};

use mcp_fault_servers::Event as ServerEvent;
use mcp_resilient_client::{State, seams::TRANSITIONS};
use serde::Serialize;

use super::generate::KINDS;
use crate::model::{
    adapter::Profile,
    history::{Event, History},
    scenario::{NetworkKind, Target},
};

/// In how many runs each thing was seen. What was possible and never seen stands here with a zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Reach {
    pub transitions: BTreeMap<String, u64>,
    pub faults: BTreeMap<String, u64>,
}

fn transition(from: &str, to: &str) -> String {
    format!("{from} -> {to}")
}

fn network(kind: NetworkKind) -> String {
    format!("network {kind}")
}

impl Reach {
    /// Nothing reached yet. Only of our own client is it known which transitions exist.
    pub(super) fn none(client: &Profile, live: bool) -> Self {
        let transitions = TRANSITIONS.iter().filter(|_| client.is_ours());
        let of_network = NetworkKind::ALL.into_iter().filter(|_| !live).map(network);
        let faults = KINDS.iter().map(|kind| kind.name.to_owned()).chain(of_network);
        Self {
            transitions: transitions
                .map(|(from, to)| (transition(from.as_str(), to.as_str()), 0))
                .collect(),
            faults: faults.map(|name| (name, 0)).collect(),
        }
    }

    /// What one run reached. `kinds` names the main server's faults.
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

    /// Counts another run. States of another client's own naming are left out.
    pub(super) fn add(&mut self, run: &Self) {
        for (totals, seen) in
            [(&mut self.transitions, &run.transitions), (&mut self.faults, &run.faults)]
        {
            for (name, count) in seen {
                totals.get_mut(name).into_iter().for_each(|total| *total += count);
            }
        }
    }
}
