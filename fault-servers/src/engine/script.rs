//! Decides which faults match, and keeps their counts.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    front::Route,
    ids::{ConnId, ExchangeId, SessionId, increment},
};
use crate::{
    fault::{Fault, OAuthEndpoint, On, Trigger},
    protocol::{Revision, Transport},
    settings::Settings,
    span::Span,
    wire::http::{Request, form_value},
};

/// The connection or request that a trigger is matched against, and that the action then applies
/// to.
#[derive(Debug, Clone, Default)]
pub(super) struct FaultContext {
    pub conn: Option<ConnId>,
    pub session: Option<SessionId>,
    /// A request that would start a session is counted as part of it.
    pub starts_session: Option<SessionId>,
    pub exchange: Option<ExchangeId>,
    pub connecting: bool,
    pub verb: Option<Arc<str>>,
    pub oauth: Option<OAuthEndpoint>,
    pub resumes: bool,
    pub paged: bool,
    pub method: Option<Arc<str>>,
    pub tool: Option<Arc<str>>,
    pub token: Option<Arc<str>>,
    pub route: Option<Route>,
    pub http: Option<Arc<Request>>,
}

pub(super) struct Script {
    entries: Vec<Entry>,
    revision: Revision,
    calm: bool,
}

struct Entry {
    fault: Arc<Fault>,
    applies: bool,
    /// Matches so far, by session if the trigger counts that way.
    matches: BTreeMap<Option<SessionId>, u64>,
    uses: u64,
    /// The sessions that a permanent fault has hit.
    stuck: BTreeSet<SessionId>,
    /// Each fault has its own, so that its random draws do not depend on how often the others
    /// match.
    rng: fastrand::Rng,
}

/// What to do when the timer of a timed fault is due.
pub(super) struct Tick {
    pub fires: bool,
    /// When the timer is due again, if ever.
    pub next_in: Option<Span>,
}

impl Script {
    pub fn new(
        faults: Vec<Fault>,
        transport: Transport,
        revision: Revision,
        settings: &Settings,
        seed: u64,
    ) -> Self {
        let mut seeds = fastrand::Rng::with_seed(seed);
        let entry = |fault: Fault| Entry {
            applies: fault.applies_to(transport, revision)
                && fault.missing_setting(settings, transport).is_none(),
            fault: Arc::new(fault),
            matches: BTreeMap::new(),
            uses: 0,
            stuck: BTreeSet::new(),
            rng: seeds.fork(),
        };
        Self { entries: faults.into_iter().map(entry).collect(), revision, calm: false }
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
        increment(&mut self.entries[index].uses)
    }

    /// When each timed fault is first due.
    pub fn first_ticks(&self) -> Vec<(usize, Duration)> {
        let first = |(index, entry): (usize, &Entry)| {
            if !entry.applies {
                return None;
            }
            let when = &entry.fault.when;
            let due = match when.at {
                Some(at) => at.duration(),
                None => when.from.unwrap_or_default().duration() + when.every?.duration(),
            };
            Some((index, due))
        };
        self.entries.iter().enumerate().filter_map(first).collect()
    }

    /// Handles the timer of a timed fault.
    pub fn tick(&mut self, index: usize, now: Duration) -> Tick {
        let entry = &mut self.entries[index];
        if self.calm || !in_window(&entry.fault.when, now) {
            return Tick { fires: false, next_in: None };
        }
        let fires = entry.count(None);
        let exhausted = entry.matches.values().any(|&count| count >= last_match(&entry.fault.when));
        Tick { fires, next_in: if exhausted { None } else { entry.fault.when.every } }
    }

    /// Whether the fault fires for this connection or request. Each call counts as a match for
    /// `nth`, `skip` and `first`, so call it only once for each.
    pub fn matches(&mut self, index: usize, context: &FaultContext, now: Duration) -> bool {
        let entry = &mut self.entries[index];
        let when = &entry.fault.when;
        let session =
            if when.per_session { context.session.or(context.starts_session) } else { None };
        if context.session.is_some_and(|session| entry.stuck.contains(&session)) {
            return matches_request(when, context, self.revision);
        }
        let fires = !self.calm
            && entry.applies
            && !when.is_timed()
            && in_window(when, now)
            && matches_client(when, context)
            && matches_request(when, context, self.revision)
            && entry.count(session);
        // A handshake that is refused starts no session, and its number goes to the next.
        entry.stuck.extend(context.session.filter(|_| fires && entry.fault.is_permanent()));
        fires
    }
}

impl Entry {
    /// Counts a match, and returns whether the fault fires for it.
    fn count(&mut self, session: Option<SessionId>) -> bool {
        let when = &self.fault.when;
        let nth = increment(self.matches.entry(session).or_default());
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

pub(super) fn matches_client(when: &Trigger, context: &FaultContext) -> bool {
    unset_or_equal(when.connection.map(ConnId), context.conn)
        && unset_or_equal(when.session.map(SessionId), context.session.or(context.starts_session))
}

fn matches_request(when: &Trigger, context: &FaultContext, revision: Revision) -> bool {
    let stateless = revision.is_stateless();
    let (method, verb) = (context.method.as_deref(), context.verb.as_deref());
    let kind_matches = match when.on {
        On::Connect => context.connecting,
        On::Request => !context.connecting,
        On::Handshake | On::Probe if stateless => method == Some("server/discover"),
        On::Handshake => method == Some("initialize"),
        On::Probe => method == Some("ping"),
        On::Listen if stateless => method == Some("subscriptions/listen"),
        On::Listen => verb == Some("GET") && !context.resumes,
        On::Resume => context.resumes,
    };
    kind_matches
        && unset_or_equal(when.paged, Some(context.paged))
        && when.oauth == context.oauth
        && unset_or_equal(when.method.as_deref(), method)
        && unset_or_equal(when.tool.as_deref(), context.tool.as_deref())
        && unset_or_equal(when.verb.map(|verb| verb.as_str()), verb)
        && matches_contents(when, context.http.as_deref())
}

fn matches_contents(when: &Trigger, request: Option<&Request>) -> bool {
    let fits = |wanted: &str, actual: Option<&str>| match (wanted, actual.unwrap_or_default()) {
        ("", actual) => actual.is_empty(),
        (_, "") => false,
        (wanted, actual) => wanted == "*" || actual.to_lowercase().contains(&wanted.to_lowercase()),
    };
    let header = |name: &str| request?.headers.get(&name.to_ascii_lowercase());
    let field = |name| form_value(&request?.body, name).or_else(|| request?.query_value(name));
    when.header.iter().all(|(name, wanted)| fits(wanted, header(name)))
        && when.form.iter().all(|(name, wanted)| fits(wanted, field(name).as_deref()))
}

fn unset_or_equal<T: PartialEq>(wanted: Option<T>, actual: Option<T>) -> bool {
    wanted.is_none() || wanted == actual
}
