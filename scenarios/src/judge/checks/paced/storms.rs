//! The limits on how often a client does the same thing.

use std::time::Duration;

use mcp_fault_servers::Transport;

use crate::{
    judge::{
        facts::{Exchange, Facts, LATENCY, Operation, Server, within},
        ledger::Ledger,
    },
    model::{bounds::GRACE, rule::Reason, scenario::Verb},
    support::text::format_duration,
};

/// At most `most` in any `window`, once the series has lasted for `after`.
struct Limit {
    most: usize,
    window: Duration,
    after: Duration,
}

const fn limit(most: usize, window_s: u64, after_s: u64) -> Limit {
    Limit { most, window: Duration::from_secs(window_s), after: Duration::from_secs(after_s) }
}

const BURST: Limit = limit(30, 10, 0);
const PER_MINUTE: Limit = limit(100, 60, 0);
/// One try a minute, with room for jitter.
const LASTING_FAILURE: Limit = limit(13, 600, 600);
const OUTAGE_PROBE_INTERVAL: Duration = Duration::from_secs(5);
const MAX_PAGES: usize = 2_000;
/// A stream that stays open this long has served its purpose, however it ends.
const LASTING_STREAM: Duration = Duration::from_secs(5);

pub(super) fn judge(facts: &Facts<'_>, server: &Server<'_>, ledger: &mut Ledger<'_>) {
    attempts(facts, server, ledger);
    unused_sessions(facts, server, ledger);
    streams(facts, server, ledger);
    listings(facts, server, ledger);
    pings(facts, server, ledger);
    for op in facts.calls().filter(|op| op.target == server.target) {
        if facts.arrivals(op).nth(1).is_some() {
            let what = &format!("arrivals of {op}");
            let events = &Vec::from_iter(facts.arrivals(op).map(|it| it.at));
            let series = Series { facts, rule: "call-storm", what, events };
            series.keeps(&[PER_MINUTE], events, ledger);
        }
    }
}

fn pings(facts: &Facts<'_>, server: &Server<'_>, ledger: &mut Ledger<'_>) {
    if facts.case.scenario.policy_time("keepalive").is_some_and(|it| it.as_millis() < 1_000) {
        return;
    }
    let pings = server.exchanges.iter().filter(|it| it.method() == Some("ping"));
    // Some clients ping before each operation.
    let asked = facts.asked_in(server.target, 0..usize::MAX);
    let events = &unprompted(&Vec::from_iter(pings.map(|it| it.at)), asked);
    let series = Series { facts, rule: "ping-storm", what: "pings", events };
    series.keeps(&[PER_MINUTE], events, ledger);
}

/// Things of one kind that the client did, which together are one obligation.
struct Series<'s> {
    facts: &'s Facts<'s>,
    rule: &'s str,
    what: &'s str,
    events: &'s [usize],
}

impl Series<'_> {
    /// The limit that `events` pass first, and the events that do it.
    fn breach<'e, 'l>(
        &self,
        events: &'e [usize],
        limits: &'l [Limit],
    ) -> Option<(&'l Limit, &'e [usize])> {
        let facts = self.facts;
        let breaches = limits.iter().filter_map(|limit| {
            let late =
                &events[events.partition_point(|&at| facts.between(events[0], at) < limit.after)..];
            let is_crowd =
                |crowd: &&[usize]| facts.between(crowd[0], crowd[limit.most]) < limit.window;
            Some((limit, late.windows(limit.most + 1).find(is_crowd)?))
        });
        breaches.min_by_key(|(limit, crowd)| crowd[limit.most])
    }

    /// `own` has those of the events that the application did not ask for.
    fn keeps(&self, limits: &[Limit], own: &[usize], ledger: &mut Ledger<'_>) {
        let (facts, Some(&last)) = (self.facts, self.events.last()) else { return };
        let Some(whole) = self.breach(self.events, limits) else {
            let applies = limits.iter().any(|it| facts.between(self.events[0], last) >= it.after);
            return ledger.met_each(self.rule, applies.then_some(last));
        };
        // Requests that were held up arrive together, however they were spaced.
        let is_in_time = |&at: &usize| facts.came_late(at, Duration::MAX).is_none();
        let in_time: Vec<_> = own.iter().copied().filter(is_in_time).collect();
        let ((limit, crowd), reason) = match self.breach(&in_time, limits) {
            Some(breach) => (breach, None),
            None if self.breach(own, limits).is_some() => (whole, Some(Reason::ReadLate)),
            None => (whole, Some(Reason::ApplicationAsked)),
        };
        let excuse = reason.map(|reason| reason.at(crowd[0]));
        let lasted = match limit.after {
            Duration::ZERO => String::new(),
            after => format!(" after {} of failure", format_duration(after)),
        };
        let message = format_args!(
            "{} {} in {}, at worst one every {}; the limit{lasted} is {} in {}",
            self.events.len(),
            self.what,
            format_duration(facts.between(self.events[0], last)),
            format_duration(facts.between(crowd[0], crowd[limit.most]) / limit.most as u32),
            limit.most,
            format_duration(limit.window),
        );
        let latest = crowd.iter().rev().take(3).flat_map(|&at| [Some(at), facts.cause_of(at)]);
        ledger.unmet(self.rule, excuse, message, latest.flatten().chain([self.events[0]]));
    }
}

/// Where the application asked for something that may bring an attempt or a listing.
fn prompts(facts: &Facts<'_>, server: &Server<'_>) -> Vec<usize> {
    if !facts.bounds.connects_on_demand {
        let controls = facts.controls_in(server.target, 0..usize::MAX);
        return controls.filter(|op| op.verb() != Verb::Close).map(|op| op.asked).collect();
    }
    // A call that finds its session gone needs a new one, even if it has just opened that.
    let first_404 = |op| facts.arrivals(op).find(|it| it.status() == Some(404))?.answered();
    let mut prompts = facts.asked_in(server.target, 0..usize::MAX).to_vec();
    prompts.extend(facts.calls().filter(|op| op.target == server.target).filter_map(first_404));
    prompts.sort_unstable();
    prompts
}

/// Leaves out each of `events` that has one of `prompts` between it and the event before.
fn unprompted(events: &[usize], prompts: &[usize]) -> Vec<usize> {
    let since = [0].into_iter().chain(events.iter().copied());
    let pairs = since.zip(events.iter().copied());
    pairs.filter(|&(since, at)| within(prompts, since..at).is_empty()).map(|(_, at)| at).collect()
}

/// The runs of `tries` that no `fruit` interrupts.
fn streaks<'t>(tries: &'t [usize], fruit: &'t [usize]) -> impl Iterator<Item = &'t [usize]> {
    tries.chunk_by(|&earlier, &later| within(fruit, earlier..later).is_empty())
}

/// The attempts that a call brought while attempts cost an HTTP server nothing. Even a client that
/// does not connect on demand may make those.
fn outage_probes(facts: &Facts<'_>, server: &Server<'_>) -> Vec<usize> {
    let (starts, mut probes) = (&server.attempts.starts, Vec::<usize>::new());
    for pair in starts.windows(2).filter(|_| !server.is_stdio()) {
        let (last, at) = (pair[0], pair[1]);
        let is_served =
            |it: &Exchange<'_>| it.is_for_mcp() && matches!(it.status(), Some(200..300));
        let is_spaced =
            |&probe: &usize| facts.between(probe, at) + LATENCY >= OUTAGE_PROBE_INTERVAL;
        if !facts.asked_in(server.target, last..at).is_empty()
            && !server.exchanges_in(last..at).iter().any(is_served)
            && probes.last().is_none_or(is_spaced)
        {
            probes.push(at);
        }
    }
    probes
}

fn attempts(facts: &Facts<'_>, server: &Server<'_>, ledger: &mut Ledger<'_>) {
    // A client that is told to connect again may begin its backoff again.
    let asked = facts.controls_in(server.target, 0..usize::MAX).map(|op| op.asked);
    let mut fruit: Vec<_> = server.attempts.proofs.iter().copied().chain(asked).collect();
    fruit.sort_unstable();
    let starts = &server.attempts.starts;
    let mut own = unprompted(starts, &prompts(facts, server));
    let probes = outage_probes(facts, server);
    own.retain(|at| probes.binary_search(at).is_err());
    for events in streaks(starts, &fruit).filter(|streak| streak.len() > 1) {
        let own = within(&own, events[0]..events[events.len() - 1] + 1);
        let series = |rule| Series { facts, rule, what: "fruitless attempts to connect", events };
        series("reconnect-storm").keeps(&[BURST, PER_MINUTE], own, ledger);
        series("no-backoff").keeps(&[LASTING_FAILURE], own, ledger);
    }
}

fn unused_sessions(facts: &Facts<'_>, server: &Server<'_>, ledger: &mut Ledger<'_>) {
    let sessions: Vec<_> = server.sessions.values().filter(|it| it.handshake.is_some()).collect();
    ledger.met_each(
        "extra-connections",
        sessions.iter().filter_map(|it| it.handshake.and(it.first_use).map(|_| it.started)),
    );
    for pair in sessions.windows(2).filter(|pair| pair[0].first_use.is_none()) {
        let (unused, next) = (pair[0].started, pair[1].started);
        if facts.between(unused, next) <= GRACE {
            let asked = facts.asked_in(server.target, unused..next).first().copied();
            let asked =
                asked.or_else(|| Some(facts.interrupted(server.target, unused..next)?.evidence));
            let excuse = (asked.map(|at| Reason::ApplicationAsked.at(at)))
                .or_else(|| facts.fault_nearby(server, facts.around(unused).start..next));
            let message = "the client opened a session, did not use it, and at once opened another";
            ledger.unmet("extra-connections", excuse, message, [unused, next]);
        }
    }
}

/// Requests for a notification stream, or to resume a stream.
fn streams(facts: &Facts<'_>, server: &Server<'_>, ledger: &mut Ledger<'_>) {
    let is_stream = |it: &&Exchange<'_>| {
        it.method() == Some("subscriptions/listen")
            || (server.plan.transport == Transport::Http && it.is_get())
    };
    let opens: Vec<_> = server.exchanges.iter().filter(is_stream).collect();
    let is_fruitful = |open: &&&Exchange<'_>| {
        let end = open.finished().or(open.answered()).unwrap_or(facts.last());
        let lasted = open.status().is_none_or(|it| it == 200)
            && facts.between(open.at, end) >= LASTING_STREAM;
        lasted || (open.resumes().is_some() && open.ended.is_some_and(|end| end.complete))
    };
    // The backoff of a stream belongs to its connection.
    let mut fruit: Vec<_> = opens.iter().filter(is_fruitful).map(|open| open.at).collect();
    fruit.extend(&server.attempts.fresh_starts);
    fruit.extend(facts.controls_in(server.target, 0..usize::MAX).map(|op| op.asked));
    // In 2026-07-28 it also belongs to the resources that the stream names. They change when the
    // application asks, and again if that fails.
    let changes_resources = |op: &&Operation<'_>| {
        op.target == server.target && matches!(op.verb(), Verb::Subscribe | Verb::Unsubscribe)
    };
    if facts.case.revision.is_stateless() {
        let changes = facts.ops.iter().filter(changes_resources);
        fruit.extend(changes.flat_map(|op| [op.asked].into_iter().chain(op.answered())));
    }
    fruit.sort_unstable();
    // A server that sets `retry` has chosen the pace itself, and a client may follow it for ever.
    let follows_retry = |pair: &[&Exchange<'_>]| {
        let retry = server.plan.settings.retry.filter(|_| pair[0].status() == Some(200));
        retry.is_some_and(|it| facts.between(pair[0].at, pair[1].at) + LATENCY >= it.duration())
    };
    // The first request of a session is part of connecting, which has its own limits.
    let is_retry = |pair: &&[&Exchange<'_>]| {
        within(&server.attempts.knocks, pair[0].at..pair[1].at).is_empty() && !follows_retry(pair)
    };
    let tries: Vec<_> = opens.windows(2).filter(is_retry).map(|pair| pair[1].at).collect();
    // A client that takes no for an answer keeps to the limits too.
    let is_final =
        opens.last().is_some_and(|last| !is_fruitful(&last) && tries.last() != Some(&last.at));
    ledger.met_each("stream-storm", is_final.then_some(facts.last()));
    for events in streaks(&tries, &fruit) {
        let series =
            Series { facts, rule: "stream-storm", what: "fruitless requests for a stream", events };
        series.keeps(&[BURST, PER_MINUTE, LASTING_FAILURE], events, ledger);
    }
}

fn listings(facts: &Facts<'_>, server: &Server<'_>, ledger: &mut Ledger<'_>) {
    let listings = server.listings();
    let starts: Vec<_> = listings.iter().map(|listing| listing.at).collect();
    let events = &unprompted(&starts, &prompts(facts, server));
    let series = Series { facts, rule: "listing-storm", what: "listings of the tools", events };
    series.keeps(&[PER_MINUTE], events, ledger);
    for listing in listings.iter().filter(|listing| listing.pages > 1) {
        if listing.pages <= MAX_PAGES {
            ledger.met("endless-paging", listing.last);
        } else {
            let message = format_args!(
                "one listing of the tools asked for {} pages; the limit is {MAX_PAGES}",
                listing.pages
            );
            ledger.broken("endless-paging", message, [listing.at, listing.last]);
        }
    }
}
