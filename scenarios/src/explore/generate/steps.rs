//! What the application does.

use mcp_fault_servers::Span;

use super::ScenarioBuilder;
use crate::{
    explore::time::{later, ms, secs},
    model::{
        adapter::Feature,
        scenario::{ConfigEntry, State, Step, Target, Verb},
    },
};

/// An activity's weight, the feature that it needs, and how it is drawn.
type Activity = (u64, Option<Feature>, fn(&mut ScenarioBuilder<'_>));

const ACTIVITIES: [Activity; 12] = [
    (12, None, |builder| builder.single_call()),
    (10, None, |builder| builder.busy_caller()),
    (1, None, |builder| builder.once(Verb::Tools)),
    (2, None, |builder| builder.once(Verb::Close)),
    (2, None, |builder| builder.reopen()),
    (2, None, |builder| builder.unusual_connect()),
    (2, Some(Feature::Policy), |builder| builder.cancelled_connect()),
    (4, Some(Feature::Control), |builder| builder.reconnects()),
    (3, Some(Feature::Control), |builder| builder.edit()),
    (3, Some(Feature::Subscribe), |builder| builder.subscription()),
    (1, Some(Feature::LogLevel), |builder| builder.once(Verb::LogLevel)),
    (1, Some(Feature::Pool), |builder| builder.pool()),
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

impl ScenarioBuilder<'_> {
    pub(super) fn add_activities(&mut self) {
        let client = self.client;
        let weight = |(weight, needs, _): &Activity| {
            if needs.is_none_or(|feature| client.claims(feature)) { *weight } else { 0 }
        };
        for _ in 0..self.rng.pick(&[0, 1, 1, 2, 2, 2, 3, 3, 4]) {
            let (.., activity) = self.rng.weighted(&ACTIVITIES, weight);
            self.try_change(activity);
        }
    }

    pub(super) fn call(&mut self, at: Span) -> Step {
        let tool = self.rng.pick(&[None, None, Some("charge"), Some("charge"), Some("sleep")]);
        let takes =
            (tool == Some("sleep")).then(|| self.rng.pick(&[ms(100), secs(2), secs(8), secs(50)]));
        let bytes = self.rng.sometimes(20, &[2_000, 70_000]);
        let timeout =
            self.rng.sometimes(3, &[ms(3), secs(1), secs(5), secs(30), secs(30), secs(90)]);
        let cancel_after = self.rng.sometimes(10, &[ms(0), ms(2), ms(100), secs(2)]);
        Step {
            tool: tool.map(str::to_owned),
            takes,
            bytes: if tool.is_none() { bytes } else { None },
            timeout,
            cancel_after: if self.client.claims(Feature::Cancel) { cancel_after } else { None },
            ..step(Verb::Call, at)
        }
    }

    fn subscription(&mut self) {
        self.scenario.server.resources = true;
        self.once(Verb::Subscribe);
        if self.rng.one_in(4) {
            self.once(Verb::Unsubscribe);
        }
    }

    fn single_call(&mut self) {
        let at = self.instant();
        let call = Step { count: self.rng.sometimes(3, &[2, 4]), ..self.call(at) };
        self.push_with_random_timing(call);
    }

    pub(super) fn busy_caller(&mut self) {
        let (every, at) = (self.period(), self.instant().min(secs(10)));
        let every = every.min(self.rng.pick(&[every, every, secs(30)]));
        let call = Step { every: Some(every), count: self.rng.sometimes(8, &[3]), ..self.call(at) };
        self.scenario.steps.push(Step { bytes: None, ..call });
    }

    fn once(&mut self, verb: Verb) {
        let at = self.instant();
        self.push_with_random_timing(step(verb, at));
    }

    /// Adds a step. Sometimes it waits for the client to reach a state, and sometimes it is
    /// `eager`: it does not wait for `connect` to finish.
    fn push_with_random_timing(&mut self, mut step: Step) {
        if self.client.claims(Feature::States) && self.rng.one_in(4) {
            let recycles = self.scenario.client.keys().any(|key| key.ends_with("_limit"));
            step.when = Some(self.rng.pick(&STATES[..STATES.len() - usize::from(!recycles)]));
            step.after = self.rng.sometimes(3, &[ms(1), secs(1), secs(2), secs(5)]);
            step.at = self.rng.pick(&[Span::ZERO, step.at]);
        } else if (self.client.is_ours() || step.verb == Verb::Close) && self.rng.one_in(5) {
            step.eager = true;
            step.at = self.rng.pick(&[ms(0), ms(2), ms(5), step.at]);
        }
        self.scenario.steps.push(step);
    }

    fn reopen(&mut self) {
        let at = self.instant();
        let pause = self.rng.pick(&[ms(0), ms(0), secs(1), secs(30)]);
        let again = later(at, pause).min(self.calm);
        self.scenario.steps.extend([step(Verb::Close, at), step(Verb::Connect, again)]);
    }

    fn unusual_connect(&mut self) {
        let entry = match self.rng.between(1, 3) {
            1 if self.scenario.server.oauth.is_some() => ConfigEntry::LoggedOut,
            1 | 2 if self.is_remote() && self.client.is_ours() => ConfigEntry::Untyped,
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
    pub(super) fn cancelled_connect(&mut self) {
        let wait = self.rng.pick(&[ms(1), ms(4), ms(500), secs(2)]);
        let connect = Step { cancel_after: Some(wait), ..step(Verb::Connect, Span::ZERO) };
        self.scenario.steps.insert(0, connect);
        self.instants.push(wait);
    }

    fn reconnects(&mut self) {
        if self.rng.one_in(2) {
            return self.once(Verb::Reconnect);
        }
        let (every, at) = (self.period(), self.instant());
        let every = self.rng.pick(&[every, every, ms(100)]);
        let until = (every < secs(1)).then(|| later(at, secs(2)).min(self.calm));
        self.scenario.steps.push(Step { every: Some(every), until, ..step(Verb::Reconnect, at) });
    }

    fn edit(&mut self) {
        let at = self.instant();
        match self.rng.between(1, 4) {
            1 => self.push_with_random_timing(step(Verb::Reconfigure, at)),
            2 => {
                self.needs_second_server();
                let moved = Step { entry: Some(ConfigEntry::Moved), ..step(Verb::Reconfigure, at) };
                self.scenario.steps.push(moved);
            }
            _ => self.bad_entry(Verb::Reconfigure, at),
        }
    }

    /// The user gets the server's configuration entry wrong, and corrects it later.
    fn bad_entry(&mut self, verb: Verb, at: Span) {
        let mut entries =
            vec![ConfigEntry::Broken, ConfigEntry::Disabled, ConfigEntry::UnsetVariable];
        if self.scenario.server.bearer.is_some() {
            entries.push(ConfigEntry::WrongToken);
        }
        let mistake = Step { entry: Some(self.rng.pick(&entries)), ..step(verb, at) };
        let corrected_at = later(at, self.duration()).min(self.calm);
        self.scenario.steps.insert(0, mistake);
        self.scenario.steps.push(step(Verb::Reconfigure, corrected_at));
    }

    /// A second, healthy server, which the first one's faults must not affect.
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
