//! What the application does.

use mcp_fault_servers::{Span, Transport};

use super::Draw;
use crate::{
    explore::dice::{later, ms, secs},
    model::{
        adapter::Feature,
        scenario::{ConfigEntry, State, Step, Target, Verb},
    },
};

/// An activity's weight, the feature that it needs, and how it is drawn.
type Activity = (u64, Option<Feature>, fn(&mut Draw<'_>));

const ACTIVITIES: [Activity; 10] = [
    (12, None, |draw| draw.single_call()),
    (10, None, |draw| draw.busy_caller()),
    (1, None, |draw| draw.once(Verb::Tools)),
    (2, None, |draw| draw.once(Verb::Close)),
    (2, None, |draw| draw.reopen()),
    (2, None, |draw| draw.odd_start()),
    (2, Some(Feature::Policy), |draw| draw.abandoned_start()),
    (4, Some(Feature::Control), |draw| draw.reconnects()),
    (3, Some(Feature::Control), |draw| draw.edit()),
    (1, Some(Feature::Pool), |draw| draw.pool()),
];

const STATES: [State; 6] = [
    State::Connecting,
    State::Serving,
    State::Closing,
    State::Backoff,
    State::Parked,
    State::Dormant,
];

pub(super) fn step(verb: Verb, at: Span) -> Step {
    Step { verb, at, ..Step::default() }
}

impl Draw<'_> {
    pub(super) fn activities(&mut self) {
        let client = self.client;
        let weight = |(weight, needs, _): &Activity| {
            if needs.is_none_or(|feature| client.claims(feature)) { *weight } else { 0 }
        };
        for _ in 0..self.dice.pick(&[0, 1, 1, 2, 2, 2, 3, 3, 4]) {
            let (.., activity) = self.dice.weighted(&ACTIVITIES, weight);
            self.attempt(activity);
        }
    }

    pub(super) fn call(&mut self, at: Span) -> Step {
        let tool = self.dice.pick(&[None, None, Some("charge"), Some("charge"), Some("sleep")]);
        let can_cancel = self.client.claims(Feature::Cancel);
        Step {
            tool: tool.map(str::to_owned),
            takes: (tool == Some("sleep"))
                .then(|| self.dice.pick(&[ms(100), secs(2), secs(8), secs(50)])),
            bytes: self.dice.sometimes(20, &[2_000, 70_000]).filter(|_| tool.is_none()),
            timeout: self
                .dice
                .sometimes(3, &[ms(3), secs(1), secs(5), secs(30), secs(30), secs(90)]),
            cancel_after: self
                .dice
                .sometimes(10, &[ms(0), ms(2), ms(100), secs(2)])
                .filter(|_| can_cancel),
            ..step(Verb::Call, at)
        }
    }

    fn single_call(&mut self) {
        let at = self.instant();
        let call = Step { count: self.dice.sometimes(3, &[2, 4]), ..self.call(at) };
        self.push_in_some_state(call);
    }

    pub(super) fn busy_caller(&mut self) {
        let (every, at) = (self.period(), self.instant().min(secs(10)));
        let every = every.min(self.dice.pick(&[every, every, secs(30)]));
        let call =
            Step { every: Some(every), count: self.dice.sometimes(8, &[3]), ..self.call(at) };
        self.scenario.steps.push(Step { bytes: None, ..call });
    }

    fn once(&mut self, verb: Verb) {
        let at = self.instant();
        self.push_in_some_state(step(verb, at));
    }

    /// Adds a step that may wait for a state of the client's, or refuse to wait for a `connect`.
    fn push_in_some_state(&mut self, mut step: Step) {
        if self.client.claims(Feature::States) && self.dice.one_in(4) {
            let recycles = self.scenario.client.keys().any(|key| key.ends_with("_limit"));
            step.when = Some(self.dice.pick(&STATES[..STATES.len() - usize::from(!recycles)]));
            step.after = self.dice.sometimes(3, &[ms(1), secs(1), secs(2), secs(5)]);
            step.at = self.dice.pick(&[Span::ZERO, step.at]);
        } else if (self.client.is_ours() || step.verb == Verb::Close) && self.dice.one_in(5) {
            step.eager = true;
            step.at = self.dice.pick(&[ms(0), ms(2), ms(5), step.at]);
        }
        self.scenario.steps.push(step);
    }

    fn reopen(&mut self) {
        let at = self.instant();
        let pause = self.dice.pick(&[ms(0), ms(0), secs(1), secs(30)]);
        let again = later(at, pause).min(self.calm);
        self.scenario.steps.extend([step(Verb::Close, at), step(Verb::Connect, again)]);
    }

    fn odd_start(&mut self) {
        let entry = match self.dice.between(1, 3) {
            1 if self.scenario.server.oauth.is_some() => ConfigEntry::LoggedOut,
            1 | 2 if self.transport != Transport::Stdio && self.client.is_ours() => {
                ConfigEntry::Untyped
            }
            _ if self.client.claims(Feature::Control) => {
                return self.bad_entry(Verb::Connect, Span::ZERO);
            }
            _ => return,
        };
        self.scenario
            .steps
            .insert(0, Step { entry: Some(entry), ..step(Verb::Connect, Span::ZERO) });
    }

    /// The application gives up on its first `connect`, and may call all the same.
    pub(super) fn abandoned_start(&mut self) {
        let patience = self.dice.pick(&[ms(1), ms(4), ms(500), secs(2)]);
        let connect = Step { cancel_after: Some(patience), ..step(Verb::Connect, Span::ZERO) };
        self.scenario.steps.insert(0, connect);
        self.instants.push(patience);
    }

    fn reconnects(&mut self) {
        if self.dice.one_in(2) {
            return self.once(Verb::Reconnect);
        }
        let (every, at) = (self.period(), self.instant());
        let every = self.dice.pick(&[every, every, ms(100)]);
        let until = (every < secs(1)).then(|| later(at, secs(2)).min(self.calm));
        self.scenario.steps.push(Step { every: Some(every), until, ..step(Verb::Reconnect, at) });
    }

    fn edit(&mut self) {
        let at = self.instant();
        match self.dice.between(1, 4) {
            1 => self.push_in_some_state(step(Verb::Reconfigure, at)),
            2 => {
                self.needs_second_server();
                let moved = Step { entry: Some(ConfigEntry::Moved), ..step(Verb::Reconfigure, at) };
                self.scenario.steps.push(moved);
            }
            _ => self.bad_entry(Verb::Reconfigure, at),
        }
    }

    /// The user gets the entry wrong, and mends it later.
    fn bad_entry(&mut self, verb: Verb, at: Span) {
        let mut entries =
            vec![ConfigEntry::Broken, ConfigEntry::Disabled, ConfigEntry::UnsetVariable];
        entries.extend(self.scenario.server.bearer.as_ref().map(|_| ConfigEntry::WrongToken));
        let mistake = Step { entry: Some(self.dice.pick(&entries)), ..step(verb, at) };
        let mended = later(at, self.length()).min(self.calm);
        self.scenario.steps.insert(0, mistake);
        self.scenario.steps.push(step(Verb::Reconfigure, mended));
    }

    /// A second, healthy server, which the first one's troubles must not touch.
    fn pool(&mut self) {
        self.needs_second_server();
        let every = Some(self.period().max(secs(self.calm.as_millis() / 5_000)));
        self.scenario.steps.push(Step {
            server: Target::Second,
            every,
            ..step(Verb::Call, secs(1))
        });
    }
}
