//! Decides which faults match, and keeps their counts.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use crate::{
    Fault, Revision, Span, Transport, Trigger,
    fault::{OAuthEndpoint, On},
};

/// The occasion on which a fault may fire, and what it would hit.
#[derive(Debug, Clone, Default)]
pub(super) struct Scene {
    pub conn: Option<u64>,
    pub session: Option<u64>,
    /// A request that would start a session is counted as part of it.
    pub starts_session: Option<u64>,
    pub exchange: Option<u64>,
    pub connecting: bool,
    pub verb: Option<String>,
    pub oauth: Option<OAuthEndpoint>,
    pub resumes: bool,
    pub paged: bool,
    pub method: Option<String>,
    pub tool: Option<String>,
    pub token: Option<String>,
}

pub(super) struct Script {
    entries: Vec<Entry>,
    stateless: bool,
    calm: bool,
}

struct Entry {
    fault: Arc<Fault>,
    applies: bool,
    /// Matches so far, by session if the trigger counts that way.
    matches: BTreeMap<Option<u64>, u64>,
    uses: u64,
    /// Each fault has its own, so that its luck does not depend on how often the others match.
    rng: fastrand::Rng,
}

impl Script {
    pub fn new(faults: Vec<Fault>, transport: Transport, revision: Revision, seed: u64) -> Self {
        let mut seeds = fastrand::Rng::with_seed(seed);
        let entry = |fault: Fault| Entry {
            applies: fault.applies_to(transport, revision),
            fault: Arc::new(fault),
            matches: BTreeMap::new(),
            uses: 0,
            rng: seeds.fork(),
        };
        Self {
            entries: faults.into_iter().map(entry).collect(),
            stateless: revision.is_stateless(),
            calm: false,
        }
    }

    pub fn calm(&mut self) {
        self.calm = true;
    }

    pub fn is_calm(&self) -> bool {
        self.calm
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn fault(&self, index: usize) -> &Arc<Fault> {
        &self.entries[index].fault
    }

    /// Counts a use of the fault's action, and returns the number that `{n}` stands for.
    pub fn count_use(&mut self, index: usize) -> u64 {
        super::next(&mut self.entries[index].uses)
    }

    /// When each timed fault is first due.
    pub fn first_ticks(&self) -> Vec<(usize, Duration)> {
        let first = |(index, entry): (usize, &Entry)| {
            let when = &entry.fault.when;
            let after_one_period =
                || Some(when.from.unwrap_or_default().duration() + when.every?.duration());
            Some((
                index,
                when.at.map(Span::duration).or_else(after_one_period).filter(|_| entry.applies)?,
            ))
        };
        self.entries.iter().enumerate().filter_map(first).collect()
    }

    /// Whether a timed fault fires now, and when to ask again.
    pub fn tick(&mut self, index: usize, now: Duration) -> (bool, Option<Span>) {
        let entry = &mut self.entries[index];
        if self.calm || !in_window(&entry.fault.when, now) {
            return (false, None);
        }
        let fires = entry.count(None);
        let exhausted = entry.matches.values().any(|&count| count >= last_match(&entry.fault.when));
        (fires, entry.fault.when.every.filter(|_| !exhausted))
    }

    /// Whether the fault fires on this occasion. Ask once for each, since it counts.
    pub fn matches(&mut self, index: usize, scene: &Scene, now: Duration) -> bool {
        let entry = &mut self.entries[index];
        let when = &entry.fault.when;
        let session = scene.session.or(scene.starts_session).filter(|_| when.per_session);
        !self.calm
            && entry.applies
            && !when.is_timed()
            && in_window(when, now)
            && picks_client(when, scene)
            && picks_occasion(when, scene, self.stateless)
            && entry.count(session)
    }
}

impl Entry {
    fn count(&mut self, session: Option<u64>) -> bool {
        let when = &self.fault.when;
        let nth = super::next(self.matches.entry(session).or_default());
        let first_match = when.nth.unwrap_or(when.skip.saturating_add(1));
        (first_match..=last_match(when)).contains(&nth)
            && when.probability.is_none_or(|p| self.rng.f64() < p)
    }
}

fn last_match(when: &Trigger) -> u64 {
    when.nth.or(when.first.map(|first| first.saturating_add(when.skip))).unwrap_or(u64::MAX)
}

fn in_window(when: &Trigger, now: Duration) -> bool {
    when.from.is_none_or(|from| from.duration() <= now)
        && when.until.is_none_or(|until| now < until.duration())
}

pub(super) fn picks_client(when: &Trigger, scene: &Scene) -> bool {
    agrees(when.connection, scene.conn)
        && agrees(when.session, scene.session.or(scene.starts_session))
}

fn picks_occasion(when: &Trigger, scene: &Scene, stateless: bool) -> bool {
    let (method, verb) = (scene.method.as_deref(), scene.verb.as_deref());
    let occasion = match when.on {
        On::Connect => scene.connecting,
        On::Request => !scene.connecting,
        On::Handshake | On::Probe if stateless => method == Some("server/discover"),
        On::Handshake => method == Some("initialize"),
        On::Probe => method == Some("ping"),
        On::Listen if stateless => method == Some("subscriptions/listen"),
        On::Listen => verb == Some("GET") && !scene.resumes,
        On::Resume => scene.resumes,
    };
    occasion
        && agrees(when.paged, Some(scene.paged))
        && when.oauth == scene.oauth
        && agrees(when.method.as_deref(), method)
        && agrees(when.tool.as_deref(), scene.tool.as_deref())
        && agrees(when.verb.map(|verb| verb.as_str()), verb)
}

fn agrees<T: PartialEq>(wanted: Option<T>, actual: Option<T>) -> bool {
    wanted.is_none() || wanted == actual
}
