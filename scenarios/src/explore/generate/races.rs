//! Adds an event at the exact instant of a timer, a reply or a shutdown.
//!
//! Those instants depend on the client, so they are read from a run that has been made. Up to the
//! added event, a simulated run repeats exactly.

use mcp_fault_servers::{Event as ServerEvent, Span};

use super::{GeneratedScenario, Generator, ScenarioBuilder, steps::step};
use crate::{
    explore::{rng::Rng, time::ms},
    model::{
        adapter::Feature,
        history::{Entry, Event, History},
        scenario::{Step, Verb},
    },
};

impl Generator {
    /// `generated` with one more event, which races with something that `history` shows.
    pub(in crate::explore) fn with_race(
        &self,
        rng: &mut Rng,
        generated: GeneratedScenario,
        history: &History,
    ) -> GeneratedScenario {
        let mut builder = self.builder(rng, generated);
        let calm = builder.calm.as_millis();
        let before_calm =
            &history.entries[..history.entries.partition_point(|entry| entry.ms < calm)];
        if before_calm.iter().any(|entry| race_weight(entry) > 0) {
            let moment = builder.rng.weighted(before_calm, race_weight).ms;
            // An event slightly earlier may be in flight at the same time as the recorded one.
            let at = (moment + 1).saturating_sub(builder.rng.pick(&[0, 1, 1, 1, 1, 2, 3, 4]));
            // An event slightly later may find the client in backoff.
            let at = at + builder.rng.sometimes(5, &[20, 200]).unwrap_or_default();
            builder.add_event_at(ms(at.min(calm - 1)));
        }
        builder.finish()
    }
}

/// How likely an entry is to be chosen for a race.
fn race_weight(entry: &Entry) -> u64 {
    match &entry.event {
        Event::State(_) => 6,
        Event::Asked(asked) if asked.op == Verb::Close => 30,
        Event::Answered { .. } | Event::Cancelled { .. } | Event::Network { .. } => 3,
        Event::Server(
            ServerEvent::Fired(_) | ServerEvent::Signalled { .. } | ServerEvent::Grant { .. },
        ) => 3,
        Event::Server(ServerEvent::StreamEnded { complete: false, .. }) => 20,
        Event::Server(ServerEvent::Received(_) | ServerEvent::Sent(_)) => 1,
        _ => 0,
    }
}

impl ScenarioBuilder<'_> {
    fn add_event_at(&mut self, at: Span) {
        let controls = self.client.claims(Feature::Control);
        let step = match self.rng.between(1, 10) {
            1..=2 => step(Verb::Close, at),
            3..=4 if controls => {
                step(self.rng.pick(&[Verb::Reconnect, Verb::Reconnect, Verb::Reconfigure]), at)
            }
            5..=6 => self.call(at),
            _ => return self.fault_at(at),
        };
        let eager = self.client.is_ours() || step.verb == Verb::Close;
        if !self.try_change(|builder| builder.scenario.steps.push(Step { eager, ..step })) {
            self.fault_at(at);
        }
    }
}
