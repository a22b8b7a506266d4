//! Applies a scenario's network faults to turmoil's network, on time.

use std::{collections::VecDeque, time::Duration};

use turmoil::Sim;

use super::{CLIENT, MAX_LATENCY, MIN_LATENCY, server::ServerHost};
use crate::model::{
    history::{Event, Recorder},
    scenario::{NetworkFault, NetworkKind, Scenario},
};

/// The changes to the link between the client and the main server.
pub(super) struct NetworkSchedule<'a> {
    /// By time: the fault, and whether it begins or ends.
    changes: VecDeque<(u64, &'a NetworkFault, bool)>,
    holding: bool,
    host: HostState,
}

#[derive(Clone, Copy, PartialEq)]
enum HostState {
    Up,
    /// turmoil drops a crashed host's tasks in no fixed order, so the server first gets a tick to
    /// end them in order.
    GoingDown,
    Down,
}

impl<'a> NetworkSchedule<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let calm = scenario.calm().as_millis() as u64;
        let mut changes: Vec<_> = (scenario.network.iter())
            .flat_map(|fault| {
                let until = fault.until.map_or(calm, |until| until.as_millis().min(calm));
                [(fault.from.as_millis(), fault, true), (until, fault, false)]
            })
            .collect();
        changes.sort_by_key(|(at, _, begins)| (*at, *begins));
        Self { changes: changes.into(), holding: false, host: HostState::Up }
    }

    /// When something is next to be done here.
    pub fn next_change(&self, now: u64) -> Option<u64> {
        if self.host == HostState::GoingDown {
            Some(now)
        } else {
            self.changes.front().map(|(at, ..)| *at)
        }
    }

    /// Whether the packets to and from the main server are going nowhere for now.
    pub fn is_holding(&self) -> bool {
        self.holding
    }

    /// Whether the main server's host runs no software.
    pub fn is_down(&self) -> bool {
        self.host == HostState::Down
    }

    pub fn apply(&mut self, now: u64, sim: &mut Sim<'_>, server: &ServerHost, recorder: &Recorder) {
        let name = server.name();
        if self.host == HostState::GoingDown {
            sim.crash(name);
            self.host = HostState::Down;
        }
        while let Some((_, fault, begins)) = self.changes.pop_front_if(|(at, ..)| *at <= now) {
            recorder.record(server.target, Event::Network { fault: fault.kind, active: begins });
            server.set_cut_off(begins && fault.kind != NetworkKind::Latency);
            self.holding = begins && fault.kind == NetworkKind::Hold;
            match (fault.kind, begins) {
                (NetworkKind::Partition, true) => sim.partition(CLIENT, name),
                (NetworkKind::Partition, false) => sim.repair(CLIENT, name),
                (NetworkKind::Hold, true) => sim.hold(CLIENT, name),
                (NetworkKind::Hold, false) => sim.release(CLIENT, name),
                (NetworkKind::Latency, true) => {
                    sim.set_link_latency(
                        CLIENT,
                        name,
                        fault.latency.map_or(MIN_LATENCY, Duration::from),
                    );
                }
                (NetworkKind::Latency, false) => {
                    sim.set_link_latency(CLIENT, name, MIN_LATENCY);
                    sim.set_link_max_message_latency(CLIENT, name, MAX_LATENCY);
                }
                (NetworkKind::Crash, true) => {
                    let crashing = server.server.clone();
                    server.host.post(move || crashing.crash());
                    self.host = HostState::GoingDown;
                }
                (NetworkKind::Crash, false) => {
                    sim.bounce(name);
                    self.host = HostState::Up;
                }
            }
        }
    }
}
