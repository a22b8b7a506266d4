//! When a fault fires. Some of these make no sense with some actions; the caller draws again.

use mcp_fault_servers::{
    Trigger,
    fault::{OAuthEndpoint, On, Phase, Verb},
};

use super::Draw;
use crate::explore::dice::{later, ms, secs};

impl Draw<'_> {
    pub(super) fn trigger(&mut self) -> Trigger {
        // What takes half an hour to show is a fault that meets every connection.
        if self.calm >= secs(1_800) && self.dice.one_in(3) {
            return self.on_every_connection();
        }
        match self.dice.between(1, 12) {
            1..=3 => Trigger::default().at(self.instant()),
            4 => Trigger::default().every(self.period()),
            5 => self.some_of(Trigger::default().on(On::Connect)),
            _ => {
                let request = self.request();
                let some = self.some_of(request);
                self.partway(some)
            }
        }
    }

    pub(super) fn on_every_connection(&mut self) -> Trigger {
        let early = self.dice.pick(&["tools/list", "tools/list", "tools/call"]);
        Trigger::default().method(early).phase(self.dice.pick(&[
            Phase::Before,
            Phase::Sent,
            Phase::Sent,
        ]))
    }

    /// A kind of request that the client is likely to make in this scenario.
    fn request(&mut self) -> Trigger {
        let any = Trigger::default;
        let server = &self.scenario.server;
        let oauth = u64::from(server.oauth.is_some());
        let options = [
            (4, any()),
            (3, any().on(On::Handshake)),
            (1, any().method("notifications/initialized")),
            (4, any().method("tools/list")),
            (8, any().method("tools/call")),
            (4, any().tool("charge")),
            (
                if self.scenario.client.contains_key("keepalive") { 4 } else { 1 },
                any().on(On::Probe),
            ),
            (4, any().on(On::Listen)),
            (2 * u64::from(server.event_ids), any().on(On::Resume)),
            (1, any().verb(Verb::Delete)),
            (2, any().method("server/discover")),
            (6 * oauth, any().oauth(OAuthEndpoint::Token)),
            (2 * oauth, any().oauth(OAuthEndpoint::Metadata)),
        ];
        self.dice.weighted(&options, |(weight, _)| *weight).1.clone()
    }

    /// Narrows `when` to some of its matches, or leaves it with all.
    pub(super) fn some_of(&mut self, when: Trigger) -> Trigger {
        match self.dice.between(1, 12) {
            1..=3 => when.nth(self.dice.pick(&[1, 1, 1, 2, 3])),
            4 => when.first(self.dice.pick(&[2, 3, 7])),
            5 => when.skip(self.dice.pick(&[1, 2, 4])).per_session(self.dice.one_in(2)),
            6 => when.from(self.instant()),
            7 => {
                let from = self.instant();
                when.from(from).until(later(from, self.length()))
            }
            8 => when.probability(self.dice.pick(&[0.2, 0.5])),
            _ => when,
        }
    }

    /// How far the request gets: often up to the very instant of its reply.
    pub(super) fn partway(&mut self, when: Trigger) -> Trigger {
        match self.dice.between(1, 10) {
            1..=2 => when.phase(Phase::After),
            3..=5 => {
                when.phase(Phase::Sent).delay(self.dice.pick(&[ms(0), ms(2), ms(100), secs(3)]))
            }
            6 => when.bytes(self.dice.pick(&[1, 30, 10_000])),
            _ => when,
        }
    }
}
