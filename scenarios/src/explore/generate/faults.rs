//! Chooses the faults of a scenario.

use mcp_fault_servers::{
    Action, Fault, Span, Trigger,
    fault::{Mutate, Notice, On, Stall, Stalled},
    unstable::LARGEST_USUAL_REPLY,
};

use super::{
    Mode, ScenarioBuilder,
    kinds::{KINDS, Kind},
    steps::step,
};
use crate::{
    explore::{
        fairness,
        time::{later, ms},
    },
    model::{
        adapter::Feature,
        scenario::{NetworkFault, NetworkKind, Step, Verb},
    },
};

/// How many times to try for a fault that fits the scenario before giving up.
const MAX_TRIES: usize = 24;

/// Which faults may be added.
#[derive(Clone, Copy, PartialEq)]
enum Allowed {
    Any,
    /// Only those through which every client should keep its session.
    HarmlessOnly,
}

impl ScenarioBuilder<'_> {
    pub(super) fn add_faults(&mut self) {
        // Only a harmless run can show that a client overreacts, and few would be harmless by
        // chance.
        let allowed = if self.rng.one_in(4) { Allowed::HarmlessOnly } else { Allowed::Any };
        let wanted = self.rng.pick(&[1, 1, 1, 2, 2, 2, 3, 4]);
        if allowed == Allowed::Any
            && self.mode == Mode::Simulated
            && self.is_remote()
            && self.rng.one_in(6)
        {
            self.network_fault();
        }
        let mut kind = self.rng.weighted(KINDS, |kind| kind.weight);
        for _ in 0..MAX_TRIES {
            if self.scenario.faults.len() + self.scenario.network.len() >= wanted {
                break;
            }
            // A kind that fits may well come again, with another trigger.
            if !self.add_fault(kind, allowed, &Self::trigger) || !self.rng.one_in(4) {
                kind = self.rng.weighted(KINDS, |kind| kind.weight);
            }
        }
        if allowed == Allowed::Any && !self.rng.one_in(3) {
            self.add_compounding_fault();
        }
    }

    /// Adds a fault that makes an existing one harder to detect or to recover from. Such pairs
    /// seldom occur by chance.
    fn add_compounding_fault(&mut self) {
        let Some(last) = self.scenario.faults.len().checked_sub(1) else { return };
        let index = self.rng.between(0, last as u64) as usize;
        let (Fault { when, action, .. }, same_kind) =
            (self.scenario.faults[index].clone(), self.kinds[index]);
        let (name, when) = match action {
            Action::Cut(_) if self.scenario.server.event_ids => {
                (same_kind, Trigger::default().on(On::Resume).nth(1))
            }
            Action::Cut(_) | Action::Outage(_) => ("habits", Trigger::default().on(On::Connect)),
            Action::Stall(Stall { what: Stalled::Reply, .. }) => ("endless progress", when),
            _ => return,
        };
        self.add_one_of(&[name], |_| when.clone());
    }

    /// Adds a fault of one of these kinds, if it fits the scenario.
    pub(super) fn add_one_of(&mut self, names: &[&str], trigger: impl Fn(&mut Self) -> Trigger) {
        let name = self.rng.pick(names);
        let kind = KINDS.iter().find(|kind| kind.name == name).expect("these kinds are listed");
        self.add_fault(kind, Allowed::Any, &trigger);
    }

    /// Adds a fault of any kind that fires at this instant.
    pub(super) fn fault_at(&mut self, at: Span) {
        let stays_harmless = self.scenario.harmless == Some(true) && self.rng.one_in(2);
        let allowed = if stays_harmless { Allowed::HarmlessOnly } else { Allowed::Any };
        for _ in 0..MAX_TRIES {
            let kind = self.rng.weighted(KINDS, |kind| kind.weight);
            if self.add_fault(kind, allowed, &|_| Trigger::default().at(at)) {
                break;
            }
        }
    }

    /// Adds a fault of this kind if it fits the scenario, and returns whether it did.
    fn add_fault(
        &mut self,
        kind: &Kind,
        allowed: Allowed,
        trigger: &dyn Fn(&mut Self) -> Trigger,
    ) -> bool {
        let known_instants = self.instants.len();
        for _ in 0..MAX_TRIES {
            self.instants.truncate(known_instants);
            let fault = Fault::new(trigger(self), (kind.action)(self));
            let fault = self.adjust_trigger(fault);
            if fault.validate().is_ok()
                && fairness::can_fire(&self.scenario, &fault)
                && (allowed == Allowed::Any
                    || fairness::is_harmless(&fault, self.transport, self.revision))
            {
                self.renew_credentials_after(&fault);
                self.ensure_matching_call(&fault);
                self.scenario.faults.push(fault);
                self.kinds.push(kind.name);
                return true;
            }
        }
        false
    }

    /// Adjusts the trigger of an action that makes sense only on certain requests.
    fn adjust_trigger(&mut self, mut fault: Fault) -> Fault {
        match &fault.action {
            Action::Habits(_) if !fault.when.is_timed() => {
                fault.when = Trigger::default().on(On::Connect)
            }
            Action::Certificate(_) if !fault.when.is_timed() => {
                fault.when = self.with_random_subset(Trigger::default().on(On::Connect))
            }
            // A server that has lost its handshake says so to every request.
            Action::Override(reply) if reply.permanent && !fault.when.is_timed() => {
                fault.when = Trigger::default().from(self.instant()).nth(1)
            }
            Action::Override(reply) if reply.valid && !fault.when.is_timed() => {
                fault.when = self.with_random_subset(Trigger::default().method("tools/call"))
            }
            Action::Override(reply) if reply.cursor.is_some() && !fault.when.is_timed() => {
                fault.when = Trigger::default().method("tools/list");
                fault.when.nth = self.rng.sometimes(2, &[1]);
                self.scenario.server.page_size = self.rng.pick(&[None, Some(1), Some(2)]);
            }
            Action::Stall(Stall { what: Stalled::Reply, lasting: None, .. })
                if !fault.when.is_timed()
                    && !self.revision.is_stateless()
                    && self.rng.one_in(4) =>
            {
                // Servers ignore the methods that they do not know.
                fault.when = Trigger::default().method(self.rng.pick(&["server/discover", "ping"]));
            }
            // These are expensive to simulate, so they fire only once.
            Action::Reshape(shape) if shape.pad > LARGEST_USUAL_REPLY => {
                limit_to_first_match(&mut fault.when)
            }
            Action::Inject(injection)
                if injection.notify == Some(Notice::Progress) && injection.every.is_some() =>
            {
                limit_to_first_match(&mut fault.when);
            }
            _ => {}
        }
        fault
    }

    /// A fault that waits for a call is wasted unless there is one.
    fn ensure_matching_call(&mut self, fault: &Fault) {
        let when = &fault.when;
        let matches_trigger = |step: &Step| {
            step.verb == Verb::Call && when.tool.as_deref().is_none_or(|tool| tool == step.tool())
        };
        if (when.tool.is_some() || when.method.as_deref() == Some("tools/call"))
            && !self.scenario.steps.iter().any(matches_trigger)
        {
            let at = self.instant();
            let call = self.call(at);
            self.scenario.steps.push(match when.tool.clone() {
                None => call,
                tool => Step { tool, takes: None, bytes: None, ..call },
            });
        }
    }

    /// The user whose credentials were taken away usually brings new ones.
    fn renew_credentials_after(&mut self, fault: &Fault) {
        let verb = match fault.action {
            Action::Mutate(Mutate::Bearer(_)) => Verb::Reconfigure,
            Action::Mutate(Mutate::RevokeTokens) => Verb::Reconnect,
            _ => return,
        };
        if self.client.claims(Feature::Control) && !self.rng.one_in(4) {
            let at = later(fault.when.at.unwrap_or_default(), self.duration()).min(self.calm);
            self.scenario.steps.push(step(verb, at));
        }
    }

    fn network_fault(&mut self) {
        let is_stageable = |kind: &NetworkKind| {
            *kind != NetworkKind::DeadAddress || self.client.claims(Feature::Addresses)
        };
        let kinds = Vec::from_iter(NetworkKind::ALL.into_iter().filter(is_stageable));
        let kind = self.rng.pick(&kinds);
        let from = self.instant();
        let until = self.lasting().map(|duration| later(from, duration));
        // The simulation cannot skip time while a packet is on its way, so high latency is
        // expensive.
        let latency = (kind == NetworkKind::Latency).then(|| self.rng.pick(&[ms(10), ms(40)]));
        self.scenario.network.push(NetworkFault { kind, from, until, latency });
    }

    /// A length, or `None` for "until the faults end".
    pub(super) fn lasting(&mut self) -> Option<Span> {
        (!self.rng.one_in(4)).then(|| self.duration())
    }
}

fn limit_to_first_match(when: &mut Trigger) {
    (when.nth, when.first, when.skip, when.per_session) = (Some(1), None, 0, false);
}
