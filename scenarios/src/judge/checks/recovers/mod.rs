//! `recovers`: after the faults end, a call succeeds within a bound, unaided.

mod interests;

use crate::{
    judge::{
        facts::{Facts, Operation, within},
        ledger::Ledger,
    },
    model::{
        adapter::Feature,
        bounds,
        history::Stage,
        rule::Reason,
        scenario::{Target, Verb},
    },
    support::text::{format_duration, plural},
};

pub(super) fn judge(facts: &Facts<'_>, ledger: &mut Ledger<'_>) {
    for &target in facts.case.clients() {
        recovery(facts, target, ledger);
        interests::are_restored(facts, facts.server(target), ledger);
    }
    for &at in facts.servers().iter().flat_map(|server| &server.bare_spawns) {
        let message = "the client started the server again without the entry's `env`";
        ledger.broken("environment-lost", message, [at].into_iter().chain(facts.cause_of(at)));
    }
}

fn recovery(facts: &Facts<'_>, target: Target, ledger: &mut Ledger<'_>) -> Option<()> {
    // In older histories the harness replaced a client whose first connect had failed.
    if let Some(close) = facts.probes(target).next().filter(|op| op.verb() == Verb::Close) {
        ledger.unmet("stayed-dead", Some(Reason::FirstConnectFailed.at(close.asked)), "", []);
    }
    let calls: Vec<_> = facts.unaided_calls(target).collect();
    let (calm, first, last) = (facts.stage(Stage::Calm)?, calls.first()?, calls.last()?);
    if last.succeeded() {
        ledger.met("stayed-dead", last.answered()?);
        return None;
    }
    let claims_it = facts.client.claims(Feature::Reconnect);
    if claims_it && facts.between(first.asked, last.asked) < bounds::RECOVERY {
        return None;
    }
    let server = facts.server(target);
    let connect =
        facts.transitions_in(target, 0..first.asked).rfind(|op| op.verb() == Verb::Connect);
    let never_connected =
        connect.filter(|op| facts.bounds.may_abandon_first_connect && !facts.has_connected(op));
    // A client that has served a call since, or still knocks at the end, has shown that it retries.
    let has_worked = |since: usize| {
        let is_unaided = |op: &Operation<'_>| (since..last.asked).contains(&op.asked);
        facts.calls().any(|op| is_unaided(op) && op.target == target && op.succeeded())
            || (server.is_stdio()
                && !within(&server.attempts.starts, first.asked..last.asked).is_empty())
    };
    // So has one that says that it is waiting to try again.
    let state = server.states.iter().rfind(|(at, _)| *at < last.asked);
    let says_it_retries = state.is_some_and(|(_, state)| matches!(*state, "backoff" | "parked"));
    let never_connected =
        never_connected.map(|op| op.asked).filter(|&at| !has_worked(at) && !says_it_retries);
    let excuse = (!claims_it)
        .then_some(Reason::NoReconnect.at(last.asked))
        .or(never_connected.map(|at| Reason::FirstConnectFailed.at(at)))
        .or(facts.each_call_starts_slowly(target).then_some(Reason::DeclaredDesign.at(last.asked)))
        .or_else(|| facts.needs_login(server));

    let end = last.answered().unwrap_or(facts.last());
    let message = format_args!(
        "the client stayed dead: no call succeeded in the {} after the faults ended; {} failed, \
         and it made {} to connect",
        format_duration(facts.between(calm, end)),
        plural(calls.len(), "call"),
        plural(within(&server.attempts.starts, calm..end).len(), "attempt"),
    );
    let latest_attempt = within(&server.attempts.starts, 0..end).last().copied();
    let evidence = [calm, last.asked].into_iter().chain(last.answered()).chain(latest_attempt);
    ledger.unmet("stayed-dead", excuse, message, evidence.chain(facts.cause_of(calm)));
    Some(())
}
