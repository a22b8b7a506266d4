//! Draws scenarios from a seed.
//!
//! Each scenario first picks the few kinds of fault and of activity that exist in it, and draws
//! only from those. Were everything possible every time, the commonest faults would end each
//! connection before a rare one could matter.

mod faults;
mod focus;
mod setup;
mod steps;
mod ties;
mod triggers;

use mcp_fault_servers::{Revision, Span, Transport};

pub(super) use self::faults::KINDS;
use super::{
    dice::{Dice, later, ms, secs},
    fairness,
};
use crate::model::{
    adapter::{Feature, Profile},
    check::Check,
    scenario::{DEFAULT_REVISIONS, Era, FORMAT, Scenario, SecondServer},
};

/// How long the faults last. The long ones outlast any retry budget.
const CALMS: [Span; 9] = [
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
pub(super) struct Draft {
    pub scenario: Scenario,
    /// The kind of each of the main server's faults.
    pub kinds: Vec<&'static str>,
}

pub(crate) struct Generator {
    client: Profile,
    live: bool,
    /// What the client speaks. The usual revisions stand here several times.
    wires: Vec<(Transport, Revision)>,
}

impl Generator {
    /// `None` if the client claims no transport for any revision that it speaks.
    pub fn new(client: Profile, live: bool) -> Option<Self> {
        let mut wires = Vec::new();
        for (transport, feature, weight) in [
            (Transport::Stdio, Feature::Stdio, 2),
            (Transport::Http, Feature::Http, 3),
            (Transport::Sse, Feature::Sse, 1),
        ] {
            let spoken = Revision::ALL.iter().filter(|revision| {
                client.claims(feature)
                    && transport.carries(**revision)
                    && client.revisions.iter().any(|name| name == revision.as_str())
            });
            for &revision in spoken {
                let usual = if DEFAULT_REVISIONS.contains(&revision) { 6 } else { 1 };
                wires.extend(std::iter::repeat_n((transport, revision), weight * usual));
            }
        }
        (!wires.is_empty()).then_some(Self { client, live, wires })
    }

    pub(super) fn fresh(&self, dice: &mut Dice) -> Draft {
        let (transport, revision) = dice.pick(&self.wires);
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
            seed: Some(dice.between(1, u32::MAX.into())),
            calm: Some(dice.pick(&CALMS)),
            quiet: dice.sometimes(4, &[secs(10), secs(400)]),
            ..Scenario::default()
        };
        let mut draw = self.draw(dice, Draft { scenario, kinds: Vec::new() });
        let fitting: Vec<_> = focus::FOCUSES.iter().filter(|focus| (focus.fits)(&draw)).collect();
        let focus = draw.dice.sometimes(2, &fitting);
        draw.calm = focus.map_or(draw.calm, |focus| focus.takes.max(draw.calm.min(secs(600))));
        draw.scenario.calm = Some(draw.calm);
        draw.server();
        draw.policy();
        focus.iter().for_each(|focus| (focus.draw)(&mut draw));
        if draw.scenario.faults.is_empty() || draw.dice.one_in(2) {
            draw.activities();
            draw.faults();
        }
        draw.finish()
    }

    fn draw<'a>(&'a self, dice: &'a mut Dice, draft: Draft) -> Draw<'a> {
        let Draft { scenario, kinds } = draft;
        let (transport, revision) = fairness::wire(&scenario);
        let calm = scenario.calm().into();
        let Self { client, live, .. } = self;
        Draw {
            dice,
            client,
            live: *live,
            transport,
            revision,
            calm,
            instants: Vec::new(),
            scenario,
            kinds,
        }
    }
}

/// A scenario in the making.
struct Draw<'a> {
    dice: &'a mut Dice,
    client: &'a Profile,
    live: bool,
    transport: Transport,
    revision: Revision,
    calm: Span,
    /// The instants at which something already happens.
    instants: Vec<Span>,
    scenario: Scenario,
    kinds: Vec<&'static str>,
}

impl Draw<'_> {
    /// An instant before calm. Often it is that of something else, or just after.
    fn instant(&mut self) -> Span {
        let last_second = self.calm.as_millis() / 1_000 - 1;
        let at = if !self.instants.is_empty() && self.dice.one_in(2) {
            let soon = self.dice.pick(&[0, 0, 0, 1, 2, 4, 10, 100, 500, 2_000]);
            later(self.dice.pick(&self.instants), ms(soon))
        } else {
            let latest = self.dice.pick(&[10, last_second / 2, last_second]);
            secs(self.dice.between(1, latest))
        };
        self.instants.push(at.min(secs(last_second)));
        at.min(secs(last_second))
    }

    /// A length from a blip to most of the run.
    fn length(&mut self) -> Span {
        let most = secs(self.calm.as_millis() / 1_250);
        self.dice
            .pick(&[ms(50), secs(1), secs(4), secs(15), secs(40), secs(100), secs(400), most])
            .min(most)
    }

    /// A period that repeats often enough to matter, and seldom enough to keep the run cheap.
    fn period(&mut self) -> Span {
        secs((self.calm.as_millis() / 1_000 / self.dice.pick(&[4, 10, 20])).max(1))
    }

    fn needs_second_server(&mut self) {
        self.scenario.second.get_or_insert_with(SecondServer::default);
    }

    /// Keeps a change to the scenario only if it leaves it fair.
    fn attempt(&mut self, change: impl FnOnce(&mut Self)) -> bool {
        let before = self.scenario.clone();
        change(self);
        let fair = fairness::is_fair(&self.scenario);
        if !fair {
            self.scenario = before;
        }
        fair
    }

    fn finish(mut self) -> Draft {
        self.scenario.steps.sort_by_key(|step| step.at);
        self.scenario.harmless = fairness::harmless(&self.scenario);
        Draft { scenario: self.scenario, kinds: self.kinds }
    }
}
