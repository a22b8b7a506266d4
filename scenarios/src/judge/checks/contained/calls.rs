//! A call to a server that is ready succeeds, and waits for no other.

use std::time::Duration;

use mcp_fault_servers::unstable::{Effect, LARGEST_USUAL_REPLY};

use crate::{
    judge::{
        facts::{Exchange, Facts, LATENCY, Operation, Server, within},
        ledger::{Excuse, Ledger},
    },
    model::{
        adapter::Feature,
        bounds::{self, GRACE, PROMPTLY},
        rule::Reason,
        scenario::{Ending, Verb},
    },
    support::text::{clip, format_duration},
};

/// A client may limit how many calls it has open, but not to this many.
const FEW_CALLS: usize = 3;
const LEAST_EXTENSION: Duration = Duration::from_secs(600);
/// A tool that needs this much less than the deadline is in time.
const MARGIN: Duration = Duration::from_secs(1);

/// An operation whose own reply no fault spoils succeeds.
pub(super) fn succeeds(
    facts: &Facts<'_>,
    server: &Server<'_>,
    op: &Operation<'_>,
    ledger: &mut Ledger<'_>,
) {
    let Some((end, outcome)) =
        op.answer.filter(|_| matches!(op.verb(), Verb::Call | Verb::Connect))
    else {
        return;
    };
    if outcome.is_success() {
        let is_shown = op.verb() == Verb::Call || facts.has_connected(op);
        return ledger.met_each("call-failed", is_shown.then_some(end));
    }
    let interrupted = match op.verb() {
        Verb::Call => facts.unsettled(op.target, op.asked..end),
        _ => {
            let mut others =
                facts.controls_in(op.target, 0..end).rev().filter(|it| it.asked != op.asked);
            let overlaps = others.next().filter(|it| it.answered().is_none_or(|at| at > op.asked));
            overlaps.map(|other| Reason::ApplicationInterrupted.at(other.asked))
        }
    };
    // Over HTTP, junk comes on the request's own stream.
    let spoils = |effect| match effect {
        Effect::Junk => !server.is_stdio(),
        Effect::Nothing | Effect::Slows | Effect::Stalls { .. } => false,
        _ => true,
    };
    let spoiled = |it: &Exchange<'_>| {
        it.hit_by(spoils).or(it.reply.filter(|(_, sent)| sent.damaged).map(|(at, _)| at))
    };
    let waited_its_turn = facts.client.claims(Feature::OneCallAtATime)
        && facts.open_in(op.target, op.asked..op.asked) > 0
        && facts.reached_deadline(op).is_some();
    // A refusal that asks for an older way to connect is no pause, whatever header it carries.
    let only_told_era = || {
        let range = if op.verb() == Verb::Connect { op.asked..end } else { end..end };
        let mut pauses = server.exchanges_in(range).iter().filter(|it| it.retry_after().is_some());
        pauses.clone().next().is_some() && pauses.all(Exchange::asks_for_fallback)
    };
    let excuse = interrupted
        .or_else(|| Some(Reason::FaultHit.at(facts.arrivals(op).find_map(spoiled)?)))
        .or_else(|| ran_out_of_time(facts, server, op))
        .or_else(|| still_starting(server, end))
        .or_else(|| facts.told_to_wait(server, op.asked..end).filter(|_| !only_told_era()))
        .or_else(|| facts.not_yet_back(server, end))
        .or(waited_its_turn.then_some(Reason::DeclaredDesign.at(op.asked)))
        .or_else(|| is_meant_to_fail(server, op).then_some(Reason::FailureExpected.at(op.asked)));
    let outcome = clip(&outcome.describe(), 160);
    let message = format_args!("{op} {outcome}, although the server was ready to serve it");
    let cause = facts.cause_of(end);
    ledger.unmet("call-failed", excuse, message, [op.asked, end].into_iter().chain(cause));
}

/// The client's deadline passed while the tool, a stall or the network kept the reply back.
fn ran_out_of_time(facts: &Facts<'_>, server: &Server<'_>, op: &Operation<'_>) -> Option<Excuse> {
    let end = facts.reached_deadline(op)?;
    let waited = facts.between(op.asked, end);
    // A child that is slow to start can outlast a timeout that holds for the handshake too.
    let standing = bounds::standing_timeout(&facts.case.scenario, facts.client);
    let startup = Some(server.plan.settings.startup).filter(|_| server.is_stdio());
    let startup = startup.filter(|_| standing.is_some()).unwrap_or_default().duration();
    let was_slow = |request: &Exchange<'_>| {
        let is_slowed = |effect| matches!(effect, Effect::Stalls { .. } | Effect::Slows);
        let is_unanswered = request.served().is_none_or(|at| facts.between(at, end) <= LATENCY);
        is_unanswered
            && (request.hit_by(is_slowed).is_some()
                || facts.way_blocked(server, request.received.session, request.at..end).is_some())
    };
    // A client may count the user's time against a deadline that the application named.
    let answering =
        if facts.has_own_deadline(op) { facts.waited_for_answers(op, end) } else { Duration::ZERO };
    // One that lets progress extend a call is not held to any particular ceiling beyond this.
    let is_extended = facts.client.claims(Feature::Progress)
        && waited < LEAST_EXTENSION
        && facts.extended_by_progress(op, end).is_some_and(|until| waited <= until + PROMPTLY);
    let is_slow = (op.takes() + startup + answering + MARGIN > waited && !is_extended)
        || facts.arrivals(op).any(was_slow)
        || (op.verb() == Verb::Call && facts.unseen(server, op.asked..end).is_some());
    is_slow.then_some(Reason::DeadlineReached.at(end))
}

/// The newest child is slower to start than any client must expect, and has served nothing by
/// `end`.
fn still_starting(server: &Server<'_>, end: usize) -> Option<Excuse> {
    let spawned = server.connections.values().map(|it| it.opened).rfind(|&at| at < end)?;
    let mut served = server.exchanges_in(spawned..end).iter().filter_map(Exchange::served);
    (server.starts_slowly() && served.all(|at| at > end))
        .then_some(Reason::DeadlineReached.at(spawned))
}

fn is_meant_to_fail(server: &Server<'_>, op: &Operation<'_>) -> bool {
    let lacks = |tool: &String| {
        !server.plan.settings.tools || !["echo", "sleep", "charge"].contains(&tool.as_str())
    };
    let bytes = op.step.and_then(|step| step.bytes).unwrap_or(0);
    op.cancelled.is_some()
        || (bytes as usize > LARGEST_USUAL_REPLY && !server.is_stdio())
        || op.step.and_then(|step| step.ends).is_some_and(|ends| ends != Ending::Ok)
        || op.request.tool.as_ref().is_some_and(lacks)
}

/// A call does not wait for the few that are open at the server.
pub(super) fn overlap<'f, 'a: 'f>(
    facts: &Facts<'a>,
    server: &Server<'_>,
    ops: impl Iterator<Item = &'f Operation<'a>> + Clone,
    ledger: &mut Ledger<'_>,
) {
    let arrival = |op: &Operation<'a>| Some(facts.arrivals(op).next()?.at);
    let spans =
        ops.clone().filter_map(|op| Some((arrival(op)?, op.answered().unwrap_or(usize::MAX))));
    let (mut starts, mut ends): (Vec<_>, Vec<_>) = spans.filter(|(start, end)| start < end).unzip();
    starts.sort_unstable();
    ends.sort_unstable();
    for op in ops.filter(|op| op.verb() == Verb::Call) {
        let [begun, ended] = [&starts, &ends].map(|entries| within(entries, 0..op.asked));
        if !(1..=FEW_CALLS).contains(&(begun.len() - ended.len())) {
            continue;
        }
        let until = arrival(op).or(op.answered()).unwrap_or(facts.last());
        let waited = facts.between(op.asked, until);
        if waited <= GRACE {
            ledger.met_each("call-delayed", arrival(op));
            continue;
        }
        // Only a call that goes out as another ends, or never, is shown to have waited for it.
        if arrival(op).is_some() && within(&ends, facts.around(until)).is_empty() {
            continue;
        }
        let (range, session) = (
            op.asked..until,
            server.exchanges_in(0..op.asked).last().and_then(|it| it.received.session),
        );
        let has_limit = facts.bounds.has_policy
            && facts.case.scenario.client.contains_key("max_concurrent_calls");
        let reconnect = within(&server.attempts.beginnings, range.clone()).first();
        let excuse = (facts
            .client
            .claims(Feature::OneCallAtATime)
            .then_some(Reason::DeclaredDesign.at(op.asked)))
        .or(has_limit.then_some(Reason::PolicyAllows.at(op.asked)))
        .or_else(|| facts.unsettled(op.target, range.clone()))
        .or_else(|| facts.way_blocked(server, session, range.clone()))
        .or_else(|| facts.told_to_wait(server, range.clone()))
        .or(reconnect.map(|&at| Reason::Reconnecting.at(at)));
        let message =
            format_args!("{op} was held back for {}, behind a slow call", format_duration(waited));
        ledger.unmet("call-delayed", excuse, message, [begun[begun.len() - 1], op.asked, until]);
    }
}
