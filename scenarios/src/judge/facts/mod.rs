//! What a history shows, derived once. The checks read nothing else.
//!
//! A `usize` here is the index of an entry. Indices order events that share a millisecond. Every
//! question is answered by a search, so that judging takes time in proportion to the history.

mod attempts;
mod catalogue;
mod delivery;
mod disturbances;
mod exchange;
mod extensions;
mod intent;
mod operation;
mod periods;
mod provocation;
mod server;
mod tokens;

use std::{collections::BTreeSet, time::Duration};

use mcp_fault_servers::{Event as ServerEvent, Revision};

use self::intent::Intent;
pub(crate) use self::provocation::Provocation;
pub(super) use self::{
    catalogue::Listing,
    delivery::LATENCY,
    exchange::{Exchange, Fate},
    operation::{Operation, SHORTEST_UNKNOWN_DEADLINE},
    periods::{within, within_by},
    server::{Connection, Firing, Question, Server, Session},
    tokens::Holding,
};
use crate::model::{
    adapter::{Feature, OpId, Profile},
    bounds::Bounds,
    history::{Entry, Event, Stage, Usage},
    scenario::{Case, Target, Verb},
};

pub(super) struct Facts<'a> {
    pub case: &'a Case,
    pub client: &'a Profile,
    pub bounds: Bounds,
    /// The application's operations, in order.
    pub ops: Vec<Operation<'a>>,
    pub crashes: Vec<(usize, &'a str)>,
    pub samples: Vec<(usize, &'a Usage)>,
    /// Why the run was cut short.
    pub stopped: Option<&'a str>,
    entries: &'a [Entry],
    stages: Vec<(Stage, usize)>,
    /// Where any fault fired or began.
    faults: Vec<usize>,
    /// For the main server and the second.
    servers: [Server<'a>; 2],
    intents: [Intent; 2],
}

impl<'a> Facts<'a> {
    pub fn new(case: &'a Case, client: &'a Profile, entries: &'a [Entry]) -> Self {
        let targets = [Target::Main, Target::Second];
        let mut facts = Self {
            case,
            client,
            bounds: Bounds::of(client),
            ops: Vec::new(),
            crashes: Vec::new(),
            samples: Vec::new(),
            stopped: None,
            entries,
            stages: Vec::new(),
            faults: Vec::new(),
            servers: targets.map(|target| Server::new(target, case.server(target))),
            intents: Default::default(),
        };
        let in_vain = faults_without_effect(entries);
        for (at, entry) in entries.iter().enumerate() {
            match &entry.event {
                Event::Server(ServerEvent::Fired(hit))
                    if in_vain.contains(&(entry.server, hit.fault, hit.exchange)) =>
                {
                    facts.servers[entry.server as usize].without_effect.push(hit.fault);
                }
                _ => _ = facts.note(at, entry),
            }
        }
        facts.intents = targets.map(|target| Intent::of(&facts, target));
        // Each of these builds on those before it.
        for &target in case.servers() {
            let place = target as usize;
            facts.servers[place].conclude();
            facts.servers[place].obstacles = facts.find_obstacles(&facts.servers[place]);
            facts.servers[place].attempts = facts.find_attempts(&facts.servers[place]);
            facts.servers[place].tokens = facts.follow_tokens(&facts.servers[place]);
        }
        facts
    }

    fn note(&mut self, at: usize, entry: &'a Entry) -> Option<()> {
        let server = &mut self.servers[entry.server as usize];
        match &entry.event {
            Event::Asked(asked) => {
                self.ops.push(Operation::new(at, entry.server, asked, self.case, self.client));
            }
            Event::Answered { id, outcome } => self.op_mut(*id)?.answer = Some((at, outcome)),
            Event::Cancelled { id } => self.op_mut(*id)?.cancelled = Some(at),
            Event::State(state) => server.states.push((at, state)),
            Event::Login {} => server.logins.push(at),
            Event::EnvironmentLost {} => server.bare_spawns.push(at),
            Event::Unreachable {} => server.refusals.push(at),
            Event::Network { fault, active } => {
                self.faults.extend(active.then_some(at));
                server.network.push((at, *fault, *active));
            }
            Event::Crash(error) => self.crashes.push((at, error)),
            Event::Usage(usage) => self.samples.push((at, usage)),
            Event::Stage(stage) => self.stages.push((*stage, at)),
            Event::Stopped(reason) => self.stopped = Some(reason),
            Event::Server(event) => {
                self.faults.extend(matches!(event, ServerEvent::Fired(_)).then_some(at));
                server.note(at, event);
                let place = server.exchanges.len().checked_sub(1)?;
                let call = Some(&server.exchanges[place]).filter(|it| it.at == at)?.call?;
                self.op_mut(call)?.arrivals.push((entry.server, place));
            }
        }
        Some(())
    }

    fn op_mut(&mut self, id: OpId) -> Option<&mut Operation<'a>> {
        let place = place_by_number(&self.ops, id.0, |op| op.request.id.0)?;
        Some(&mut self.ops[place])
    }

    pub fn time(&self, at: usize) -> Duration {
        self.entries[at].time()
    }

    pub fn between(&self, earlier: usize, later: usize) -> Duration {
        self.time(later).saturating_sub(self.time(earlier))
    }

    /// The last entry. A history that was cut short is judged on what it shows.
    pub fn last(&self) -> usize {
        self.entries.len().saturating_sub(1)
    }

    /// The first entry that is later than `time`, or one past the last.
    pub fn first_after(&self, time: Duration) -> usize {
        self.entries.partition_point(|entry| entry.time() <= time)
    }

    /// The first entry that is no earlier than `time`, or one past the last.
    pub fn first_from(&self, time: Duration) -> usize {
        self.entries.partition_point(|entry| entry.time() < time)
    }

    /// The first entry that is more than `wait` later than entry `at`, if the run went on so long.
    pub fn after(&self, at: usize, wait: Duration) -> Option<usize> {
        Some(self.first_after(self.time(at) + wait)).filter(|&next| next < self.entries.len())
    }

    pub fn stage(&self, stage: Stage) -> Option<usize> {
        self.stages.iter().find(|(entered, _)| *entered == stage).map(|(_, at)| *at)
    }

    pub fn is_scripted(&self) -> bool {
        self.stage(Stage::Unscripted).is_none()
    }

    /// The first entry that does more than set the scene.
    pub fn begins(&self) -> usize {
        self.first_from(self.case.scenario.begins())
    }

    /// The first fault from there on, or else that entry. What was met earlier was never tested.
    pub fn test_begins(&self) -> usize {
        let begins = self.begins();
        within(&self.faults, begins..usize::MAX).first().copied().unwrap_or(begins)
    }

    /// One past the last entry that belongs to the scenario rather than to the control.
    pub fn scripted_end(&self) -> usize {
        self.stage(Stage::Control).unwrap_or(self.entries.len())
    }

    /// The latest fault of any kind before entry `at`: the likely cause of what happened there.
    pub fn cause_of(&self, at: usize) -> Option<usize> {
        within(&self.faults, 0..at).last().copied()
    }

    /// With a child for each call, a start that outlasts the call's deadline can never end.
    pub fn each_call_starts_slowly(&self, target: Target) -> bool {
        self.client.claims(Feature::SessionPerCall) && self.server(target).starts_slowly()
    }

    pub fn server(&self, target: Target) -> &Server<'a> {
        &self.servers[target as usize]
    }

    pub fn servers(&self) -> &[Server<'a>] {
        &self.servers[..self.case.servers().len()]
    }

    /// The server at which an entry happened.
    pub fn server_at(&self, at: usize) -> &Server<'a> {
        self.server(self.entries.get(at).map_or(Target::Main, |entry| entry.server))
    }

    /// The revision that held with a server at entry `at`.
    pub fn revision_at(&self, server: &Server<'_>, at: usize) -> Revision {
        let own = self.case.revision;
        server.revision_at(at).filter(|_| !own.is_stateless()).map_or(own, |it| it.min(own))
    }

    pub fn calls(&self) -> impl DoubleEndedIterator<Item = &Operation<'a>> + Clone {
        self.ops.iter().filter(|op| op.verb() == Verb::Call)
    }

    /// The call of which a request is an arrival.
    pub fn call_of(&self, request: &Exchange<'_>) -> Option<&Operation<'a>> {
        Some(&self.ops[place_by_number(&self.ops, request.call?.0, |op| op.request.id.0)?])
    }

    /// Each arrival of a call at a server.
    pub fn arrivals(
        &self,
        op: &Operation<'a>,
    ) -> impl DoubleEndedIterator<Item = &Exchange<'a>> + Clone {
        op.arrivals.iter().map(|&(target, place)| &self.server(target).exchanges[place])
    }

    /// The operations with which the harness looks for recovery.
    pub fn probes(
        &self,
        target: Target,
    ) -> impl DoubleEndedIterator<Item = &Operation<'a>> + Clone {
        let [from, until] =
            [Stage::Recovery, Stage::Shutdown].map(|it| self.stage(it).unwrap_or(usize::MAX));
        let asked = within_by(&self.ops, from..until, |op| op.asked).iter();
        asked.filter(move |op| op.target == target && op.step.is_none())
    }

    /// Those of them that are calls on the client as the faults left it.
    pub fn unaided_calls(&self, target: Target) -> impl Iterator<Item = &Operation<'a>> + Clone {
        self.probes(target).take_while(|op| op.verb() == Verb::Call)
    }

    /// Whether a call succeeded after the faults without a fresh client, if one was tried.
    pub fn survived(&self, target: Target) -> Option<bool> {
        // A call that was open when the harness stopped the run shows nothing.
        let is_telling = |op: &&Operation<'_>| op.answer.is_some() || self.stopped.is_none();
        let mut calls = self.unaided_calls(target).filter(is_telling).peekable();
        calls.peek()?;
        Some(calls.any(Operation::succeeded))
    }
}

/// The place of the item that has this number, among items whose numbers rise.
fn place_by_number<T>(items: &[T], number: u64, number_of: impl Fn(&T) -> u64) -> Option<usize> {
    // The numbers mostly have no gaps, and a search of a long history misses the processor's cache.
    let guess = usize::try_from(number.checked_sub(number_of(items.first()?))?).ok();
    guess
        .filter(|&place| items.get(place).is_some_and(|item| number_of(item) == number))
        .or_else(|| items.binary_search_by_key(&number, &number_of).ok())
}

/// Each fault that picked a request and then changed nothing, with that exchange.
fn faults_without_effect(entries: &[Entry]) -> BTreeSet<(Target, usize, Option<u64>)> {
    let in_vain = |entry: &Entry| match entry.event {
        Event::Server(ServerEvent::NoEffect { fault, exchange, .. }) => {
            Some((entry.server, fault, Some(exchange)))
        }
        _ => None,
    };
    entries.iter().filter_map(in_vain).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_number_is_found_with_or_without_gaps_before_it() {
        let numbers = [3, 4, 7, 8, 9];
        for number in 0..12 {
            let place = numbers.iter().position(|&it| it == number);
            assert_eq!(super::place_by_number(&numbers, number, |&it| it), place, "{number}");
        }
    }
}
