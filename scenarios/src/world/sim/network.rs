//! Applies a scenario's network faults to turmoil's network, on time.

use std::collections::VecDeque;

use turmoil::Sim;

use super::{
    CLIENT,
    packets::{Condition, LATENCY_MS, Packets},
    server::ServerHost,
};
use crate::model::{
    history::{Event, Recorder},
    scenario::{NetworkFault, NetworkKind, Scenario},
};

/// The changes to the link between the client and the main server.
pub(super) struct NetworkSchedule<'a> {
    /// By time, in milliseconds.
    changes: VecDeque<(u64, &'a NetworkFault, Change)>,
    host: HostState,
}

/// At one instant, a fault ends before the next begins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Change {
    Ends,
    Begins,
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
                [(fault.from.as_millis(), fault, Change::Begins), (until, fault, Change::Ends)]
            })
            .collect();
        changes.sort_by_key(|(at, _, change)| (*at, *change));
        Self { changes: changes.into(), host: HostState::Up }
    }

    /// When something is next to be done here.
    pub fn next_change(&self, now: u64) -> Option<u64> {
        if self.host == HostState::GoingDown {
            Some(now)
        } else {
            self.changes.front().map(|(at, ..)| *at)
        }
    }

    /// Whether the main server's host runs no software.
    pub fn is_down(&self) -> bool {
        self.host == HostState::Down
    }

    pub fn apply(
        &mut self,
        now: u64,
        sim: &mut Sim<'_>,
        packets: &mut Packets,
        server: &ServerHost,
        recorder: &Recorder,
    ) {
        let name = server.name();
        if self.host == HostState::GoingDown {
            sim.crash(name);
            packets.schedule(sim, now);
            self.host = HostState::Down;
        }
        while let Some((_, fault, change)) = self.changes.pop_front_if(|(at, ..)| *at <= now) {
            let begins = change == Change::Begins;
            recorder.record(server.target, Event::Network { fault: fault.kind, active: begins });
            server.set_cut_off(
                begins && !matches!(fault.kind, NetworkKind::Latency | NetworkKind::DeadAddress),
            );
            let ends = (sim.lookup(CLIENT), sim.lookup(name));
            match (fault.kind, change) {
                (NetworkKind::DeadAddress, _) => server.set_dead_address(begins),
                (NetworkKind::Partition, Change::Begins) => {
                    sim.partition(CLIENT, name);
                    packets.forget(ends);
                }
                (NetworkKind::Partition, Change::Ends) => sim.repair(CLIENT, name),
                (NetworkKind::Hold, Change::Begins) => packets.set_condition(ends, Condition::Held),
                (NetworkKind::Latency, Change::Begins) => {
                    let latency = fault.latency.map_or(*LATENCY_MS.start(), |it| it.as_millis());
                    packets.set_condition(ends, Condition::Slow(latency));
                }
                (NetworkKind::Hold | NetworkKind::Latency, Change::Ends) => {
                    packets.set_condition(ends, Condition::Normal);
                }
                (NetworkKind::Crash, Change::Begins) => {
                    let crashing = server.server.clone();
                    server.host.post(move || crashing.crash());
                    self.host = HostState::GoingDown;
                }
                (NetworkKind::Crash, Change::Ends) => {
                    sim.bounce(name);
                    self.host = HostState::Up;
                }
            }
        }
    }
}
