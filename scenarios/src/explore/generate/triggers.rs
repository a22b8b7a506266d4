//! Generates triggers. Some do not fit some actions, and the caller then generates another.

use mcp_fault_servers::{
    Trigger,
    fault::{OAuthEndpoint, On, Phase, Verb},
};

use super::ScenarioBuilder;
use crate::explore::time::{later, ms, secs};

impl ScenarioBuilder<'_> {
    pub(super) fn trigger(&mut self) -> Trigger {
        // A long run is most useful with a fault that hits every connection.
        if self.calm >= secs(1_800) && self.rng.one_in(3) {
            return self.on_every_connection();
        }
        match self.rng.between(1, 12) {
            1..=3 => Trigger::default().at(self.instant()),
            4 => Trigger::default().every(self.period()),
            5 => self.with_random_subset(Trigger::default().on(On::Connect)),
            _ => {
                let request = self.request();
                let some = self.with_random_subset(request);
                self.with_random_phase(some)
            }
        }
    }

    pub(super) fn on_every_connection(&mut self) -> Trigger {
        let early = self.rng.pick(&["tools/list", "tools/list", "tools/call"]);
        Trigger::default().method(early).phase(self.rng.pick(&[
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
        self.rng.weighted(&options, |(weight, _)| *weight).1.clone()
    }

    /// Narrows `when` to some of its matches, or leaves it with all.
    pub(super) fn with_random_subset(&mut self, when: Trigger) -> Trigger {
        match self.rng.between(1, 12) {
            1..=3 => when.nth(self.rng.pick(&[1, 1, 1, 2, 3])),
            4 => when.first(self.rng.pick(&[2, 3, 7])),
            5 => when.skip(self.rng.pick(&[1, 2, 4])).per_session(self.rng.one_in(2)),
            6 => when.from(self.instant()),
            7 => {
                let from = self.instant();
                when.from(from).until(later(from, self.duration()))
            }
            8 => when.probability(self.rng.pick(&[0.2, 0.5])),
            _ => when,
        }
    }

    /// Chooses how far the request gets before the fault fires.
    pub(super) fn with_random_phase(&mut self, when: Trigger) -> Trigger {
        match self.rng.between(1, 10) {
            1..=2 => when.phase(Phase::After),
            3..=5 => {
                when.phase(Phase::Sent).delay(self.rng.pick(&[ms(0), ms(2), ms(100), secs(3)]))
            }
            6 => when.bytes(self.rng.pick(&[1, 30, 10_000])),
            _ => when,
        }
    }
}
