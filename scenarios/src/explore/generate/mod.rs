//! Generates scenarios from a seed.
//!
//! Each scenario first picks the few kinds of fault and of activity that exist in it, and draws
//! only from those. Were everything possible every time, the commonest faults would end each
//! connection before a rare one could matter.

mod faults;
mod focus;
mod kinds;
mod races;
mod setup;
mod steps;

mod triggers;

use mcp_fault_servers::{Revision, Span, Transport};

pub(super) use self::kinds::KINDS;
use super::{
    fairness,
    rng::Rng,
    time::{later, ms, secs},
};
use crate::model::{
    adapter::{Feature, Profile},
    check::Check,
    scenario::{DEFAULT_REVISIONS, Era, FORMAT, Scenario, SecondServer},
};

/// How long the faults last. The long ones outlast any retry budget.
const FAULT_PHASE_LENGTHS: [Span; 9] = [
    secs(20),
    secs(20),
    secs(60),
    secs(60),
    secs(60),
    secs(240),
    secs(600),
    secs(1_800),
    secs(2_700),
];

/// A generated scenario. It is pinned to one transport, revision and seed, so it makes exactly one
/// run.
#[derive(Clone, Debug)]
pub(super) struct GeneratedScenario {
    pub scenario: Scenario,
    /// The kind of each of the main server's faults.
    pub kinds: Vec<&'static str>,
}

/// Where the client runs. Faults of the network and the host exist only in simulation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mode {
    Simulated,
    Live,
}

pub(super) struct Generator {
    client: Profile,
    mode: Mode,
    /// The transports and revisions that the client supports, each repeated according to its
    /// weight.
    protocols: Vec<(Transport, Revision)>,
}

impl Generator {
    /// `None` if the client claims no transport for any revision that it speaks.
    pub fn new(client: Profile, mode: Mode) -> Option<Self> {
        let mut protocols = Vec::new();
        for (transport, feature, weight) in [
            (Transport::Stdio, Feature::Stdio, 2),
            (Transport::Http, Feature::Http, 3),
            (Transport::Sse, Feature::Sse, 1),
        ] {
            let supported = Revision::ALL.iter().filter(|revision| {
                client.claims(feature)
                    && transport.carries(**revision)
                    && client.revisions.iter().any(|name| name == revision.as_str())
            });
            for &revision in supported {
                let repeats = if DEFAULT_REVISIONS.contains(&revision) { 6 } else { 1 };
                protocols.extend(std::iter::repeat_n((transport, revision), weight * repeats));
            }
        }
        (!protocols.is_empty()).then_some(Self { client, mode, protocols })
    }

    pub(super) fn generate(&self, rng: &mut Rng) -> GeneratedScenario {
        let (transport, revision) = rng.pick(&self.protocols);
        let scenario = Scenario {
            format: FORMAT,
            about: "A generated scenario.".to_owned(),
            // The one check that every client is held to.
            check: Check::Settles,
            transports: vec![transport],
            era: Some(Era::of(revision)),
            revisions: if DEFAULT_REVISIONS.contains(&revision) {
                Vec::new()
            } else {
                vec![revision]
            },
            seed: Some(rng.between(1, u32::MAX.into())),
            calm: Some(rng.pick(&FAULT_PHASE_LENGTHS)),
            quiet: rng.sometimes(4, &[secs(10), secs(400)]),
            ..Scenario::default()
        };
        let mut builder = self.builder(rng, GeneratedScenario { scenario, kinds: Vec::new() });
        let fitting: Vec<_> =
            focus::FOCUSES.iter().filter(|focus| (focus.fits)(&builder)).collect();
        let focus = builder.rng.sometimes(2, &fitting);
        if let Some(focus) = focus {
            builder.calm = focus.min_duration.max(builder.calm.min(secs(600)));
        }
        builder.scenario.calm = Some(builder.calm);
        builder.choose_settings();
        builder.choose_policy();
        if let Some(focus) = focus {
            (focus.apply)(&mut builder);
        }
        if builder.scenario.faults.is_empty() || builder.rng.one_in(2) {
            builder.add_activities();
            builder.add_faults();
        }
        builder.finish()
    }

    fn builder<'a>(
        &'a self,
        rng: &'a mut Rng,
        generated: GeneratedScenario,
    ) -> ScenarioBuilder<'a> {
        let GeneratedScenario { scenario, kinds } = generated;
        let (transport, revision) = fairness::protocol(&scenario);
        let calm = scenario.calm().into();
        let Self { client, mode, .. } = self;
        ScenarioBuilder {
            rng,
            client,
            mode: *mode,
            transport,
            revision,
            calm,
            instants: Vec::new(),
            scenario,
            kinds,
        }
    }
}

/// A scenario that is being generated. The order of its draws from `rng` decides what a seed
/// produces, so reordering or skipping one changes every later choice.
struct ScenarioBuilder<'a> {
    rng: &'a mut Rng,
    client: &'a Profile,
    mode: Mode,
    transport: Transport,
    revision: Revision,
    calm: Span,
    /// The instants at which something already happens.
    instants: Vec<Span>,
    scenario: Scenario,
    kinds: Vec<&'static str>,
}

impl ScenarioBuilder<'_> {
    fn is_remote(&self) -> bool {
        self.transport != Transport::Stdio
    }

    /// An instant before the faults end. Half the time it is at or just after that of another
    /// event.
    fn instant(&mut self) -> Span {
        let last_second = self.calm.as_millis() / 1_000 - 1;
        let at = if !self.instants.is_empty() && self.rng.one_in(2) {
            let soon = self.rng.pick(&[0, 0, 0, 1, 2, 4, 10, 100, 500, 2_000]);
            later(self.rng.pick(&self.instants), ms(soon))
        } else {
            let latest = self.rng.pick(&[10, last_second / 2, last_second]);
            secs(self.rng.between(1, latest))
        };
        self.instants.push(at.min(secs(last_second)));
        at.min(secs(last_second))
    }

    /// A duration between 50 ms and four fifths of the time for which the faults last.
    fn duration(&mut self) -> Span {
        let longest = secs(self.calm.as_millis() / 1_250);
        self.rng
            .pick(&[ms(50), secs(1), secs(4), secs(15), secs(40), secs(100), secs(400), longest])
            .min(longest)
    }

    /// A period that repeats often enough to matter, and seldom enough to keep the run cheap.
    fn period(&mut self) -> Span {
        secs((self.calm.as_millis() / 1_000 / self.rng.pick(&[4, 10, 20])).max(1))
    }

    fn needs_second_server(&mut self) {
        self.scenario.second.get_or_insert_with(SecondServer::default);
    }

    /// Keeps a change to the scenario only if it leaves it fair.
    fn try_change(&mut self, change: impl FnOnce(&mut Self)) -> bool {
        let before = self.scenario.clone();
        change(self);
        let fair = fairness::is_fair(&self.scenario);
        if !fair {
            self.scenario = before;
        }
        fair
    }

    fn finish(mut self) -> GeneratedScenario {
        self.scenario.steps.sort_by_key(|step| step.at);
        self.scenario.harmless = fairness::harmless(&self.scenario);
        GeneratedScenario { scenario: self.scenario, kinds: self.kinds }
    }
}
