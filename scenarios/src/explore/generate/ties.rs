//! Makes something happen at the very instant of a timer, a reply or a shutdown.
//!
//! Those instants depend on the client, so they are read from a run that has been made. Up to the
//! added event, a simulated run repeats exactly.

use mcp_fault_servers::{Event as ServerEvent, Span};

use super::{Draft, Draw, Generator, steps::step};
use crate::{
    explore::dice::{Dice, ms},
    model::{
        adapter::Feature,
        history::{Entry, Event, History},
        scenario::{Step, Verb},
    },
};

impl Generator {
    /// `draft` with one more event, tied with something that `history` shows.
    pub(in crate::explore) fn tied(
        &self,
        dice: &mut Dice,
        draft: Draft,
        history: &History,
    ) -> Draft {
        let mut draw = self.draw(dice, draft);
        let calm = draw.calm.as_millis();
        let before_calm =
            &history.entries[..history.entries.partition_point(|entry| entry.ms < calm)];
        if before_calm.iter().any(|entry| interest(entry) > 0) {
            let moment = draw.dice.weighted(before_calm, interest).ms;
            // Just before it, the added event may cross it on the wire.
            let at = (moment + 1).saturating_sub(draw.dice.pick(&[0, 1, 1, 1, 1, 2, 3, 4]));
            // A little after it, the client is waiting to try again.
            let at = at + draw.dice.sometimes(5, &[20, 200]).unwrap_or_default();
            draw.disturb(ms(at.min(calm - 1)));
        }
        draw.finish()
    }
}

fn interest(entry: &Entry) -> u64 {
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

impl Draw<'_> {
    fn disturb(&mut self, at: Span) {
        let controls = self.client.claims(Feature::Control);
        let step = match self.dice.between(1, 10) {
            1..=2 => step(Verb::Close, at),
            3..=4 if controls => {
                step(self.dice.pick(&[Verb::Reconnect, Verb::Reconnect, Verb::Reconfigure]), at)
            }
            5..=6 => self.call(at),
            _ => return self.fault_at(at),
        };
        let eager = self.client.is_ours() || step.verb == Verb::Close;
        if !self.attempt(|draw| draw.scenario.steps.push(Step { eager, ..step })) {
            self.fault_at(at);
        }
    }
}
