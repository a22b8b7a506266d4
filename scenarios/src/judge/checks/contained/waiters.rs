//! Calls that wait for one handshake do not depend on each other's patience.

use std::time::Duration;

use crate::{
    judge::{
        facts::{Facts, LATENCY, Operation, SHORTEST_UNKNOWN_DEADLINE, Server, within, within_by},
        ledger::Ledger,
    },
    model::{rule::Reason, scenario::Target},
};

pub(super) fn are_spared(facts: &Facts<'_>, target: Target, ledger: &mut Ledger<'_>) {
    let server = facts.server(target);
    let calls = facts.calls().filter(|op| op.target == target);
    let mut departures: Vec<_> =
        calls.clone().filter_map(|op| Some((left_handshake(facts, server, op)?, op))).collect();
    departures.sort_by_key(|(at, _)| *at);
    for op in calls.filter(|op| op.cancelled.is_none() && facts.reached_deadline(op).is_none()) {
        let arrival = facts.arrivals(op).next().map(|it| it.at);
        let Some(end) = arrival.or(op.answered()) else { continue };
        let waiting = facts.around(op.asked).end..facts.around(end).end;
        let Some(&(left, other)) = within_by(&departures, waiting, |(at, _)| *at).last() else {
            continue;
        };
        if arrival.is_some() || !facts.around(end).contains(&left) {
            ledger.met("waiter-failed", end);
            continue;
        }
        let excuse = (facts.unsettled(target, op.asked..end))
            .or_else(|| facts.fault_nearby(server, facts.around(end)))
            .or(has_timed_out(facts, server, end).then_some(Reason::DeadlineReached.at(end)));
        let message = format_args!(
            "{op} was waiting for the handshake, and failed at the moment that {other} gave up"
        );
        ledger.unmet("waiter-failed", excuse, message, [op.asked, other.asked, left, end]);
    }
}

/// Where an unsent call ended at a time of the application's choosing, with a handshake still open.
fn left_handshake(facts: &Facts<'_>, server: &Server<'_>, op: &Operation<'_>) -> Option<usize> {
    let timed_out = facts.has_own_deadline(op) && facts.reached_deadline(op).is_some();
    let is_chosen = op.cancelled.is_some() || timed_out;
    let (at, _) = op.error().filter(|_| is_chosen && facts.arrivals(op).next().is_none())?;
    let around = facts.around(at);
    let latest = server.exchanges_in(0..around.start).last()?;
    let is_open = latest.answered().is_none_or(|answer| answer >= around.end)
        && facts.visible_failure(latest).is_none_or(|failure| failure >= around.start);
    let was_cut = server.connections.get(&latest.received.conn)?.cut.is_some_and(|cut| cut < at);
    (latest.method() == Some("initialize") && is_open && !was_cut).then_some(at)
}

/// Whether the attempt to connect had lasted as long as the client may allow it.
fn has_timed_out(facts: &Facts<'_>, server: &Server<'_>, at: usize) -> bool {
    let given = facts.case.scenario.policy_time("connect_timeout").map(Duration::from);
    let limit = given.unwrap_or(Duration::MAX).min(SHORTEST_UNKNOWN_DEADLINE);
    let start = within(&server.attempts.starts, 0..facts.around(at).start).last();
    start.is_some_and(|&start| facts.between(start, at) + LATENCY >= limit)
}
