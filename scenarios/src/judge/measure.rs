//! Measures a client's recovery, timeouts and resends. No verdict depends on these.

use std::time::Duration;

use mcp_fault_servers::{
    Action,
    unstable::{Effect, Length, Scope},
};

use super::facts::{Exchange, Facts, LATENCY, Operation, within};
use crate::model::{
    bounds,
    history::Stage,
    measured::{Measured, Outage, Resends, Wait},
    scenario::{Step, Target, Verb},
};

/// A recovery is timed only for an application that calls at least this often.
const CALL_INTERVAL: Duration = Duration::from_secs(10);
/// It must go on calling for this long after the outage. A wait must last as long to count as
/// endless.
const WATCHED: Duration = Duration::from_secs(300);
/// An operation's own request is among the first so many that follow it.
const NEARBY: usize = 16;

pub(super) fn measure(facts: &Facts<'_>) -> Measured {
    if is_tuned(facts) || facts.case.scenario.second.is_some() {
        return Measured::default();
    }
    let first_wait = |verb| {
        let mut ops = facts.ops.iter().filter(|op| op.verb() == verb);
        ops.find_map(|op| wait(facts, op))
    };
    let verbs = [Verb::Connect, Verb::Tools, Verb::Call, Verb::Close];
    Measured {
        outage: outage(facts),
        waits: verbs.into_iter().filter_map(first_wait).collect(),
        read_only: resends(facts, facts.calls().filter(|op| !op.has_side_effects())),
        side_effects: resends(facts, facts.calls().filter(|op| op.has_side_effects())),
    }
}

/// Whether the scenario has settings that reach the client, and hide its defaults.
fn is_tuned(facts: &Facts<'_>) -> bool {
    let reaches = |key: &String| facts.client.honours.contains(&format!("{key}_ms"));
    facts.case.scenario.client.keys().any(|key| facts.bounds.has_policy || reaches(key))
}

fn millis(time: Duration) -> u64 {
    time.as_millis() as u64
}

fn outage(facts: &Facts<'_>) -> Option<Outage> {
    let (scenario, server) = (&facts.case.scenario, facts.server(Target::Main));
    let ([firing], []) = (&server.fired[..], &scenario.network[..]) else { return None };
    let Action::Outage(planned) = &firing.fault.action else { return None };
    let began = firing.fault.when.at?.duration();
    let back = planned.lasting.map_or(Duration::MAX, |it| began + it.duration());
    let back = back.min(scenario.calm());
    let keeps_calling = |step: &Step| {
        step.verb == Verb::Call
            && step.every.is_some_and(|every| every.duration() <= CALL_INTERVAL)
            && step.at.duration() <= back + CALL_INTERVAL
            && step.until.map_or(scenario.calm(), Into::into) >= back + WATCHED
    };
    let unaided = facts.calls().filter(|op| op.succeeded() && op.asked < facts.scripted_end());
    let successes = unaided.filter_map(Operation::answered);
    let worked_before = successes.clone().any(|at| at < firing.at);
    let lag = successes.filter_map(|at| facts.time(at).checked_sub(back)).min();
    let is_known = lag.is_some() || !facts.crashes.is_empty() || facts.stage(Stage::End).is_some();
    (worked_before && is_known && scenario.steps.iter().any(keeps_calling)).then(|| Outage {
        outage_ms: millis(back.saturating_sub(began)),
        lag_ms: lag.map(millis),
        attempts: within(&server.attempts.starts, firing.at..facts.first_from(back)).len(),
    })
}

fn wait(facts: &Facts<'_>, op: &Operation<'_>) -> Option<Wait> {
    let was_given_timeout = op.request.timeout_ms.is_some()
        || bounds::server_timeout(&facts.case.scenario, facts.client).is_some();
    if was_given_timeout || op.cancelled.is_some() || op.asked >= facts.scripted_end() {
        return None;
    }
    let (server, end) = (facts.server(op.target), op.answered().unwrap_or(facts.last()));
    let is_its_request = |it: &&Exchange<'_>| match op.verb() {
        Verb::Call => it.call == Some(op.request.id),
        Verb::Tools => it.method() == Some("tools/list"),
        Verb::Close => it.verb() == Some("DELETE"),
        _ if facts.case.revision.is_stateless() => it.method() == Some("server/discover"),
        _ => it.method() == Some("initialize"),
    };
    let request = server.exchanges_in(op.asked..end).iter().take(NEARBY).find(is_its_request)?;
    let endless = |effect| {
        let Effect::Stalls { scope: Scope::Request, length, .. } = effect else { return false };
        !matches!(length, Length::For(_))
    };
    if !matches!(request.faults[..], [(_, effect)] if endless(effect)) {
        return None;
    }
    let interrupted = facts.controls_in(op.target, op.asked + 1..end).next().map(|it| it.asked);
    let has_ended = op.error().is_some() || (op.verb() == Verb::Close && op.answer.is_some());
    let timed_out = has_ended && interrupted.is_none();
    let waited = facts.between(op.asked, interrupted.unwrap_or(end));
    let is_telling = if timed_out { waited > LATENCY } else { waited >= WATCHED };
    is_telling.then(|| Wait { op: op.verb(), waited_ms: millis(waited), timed_out })
}

fn resends<'f, 'a: 'f>(
    facts: &Facts<'a>,
    calls: impl Iterator<Item = &'f Operation<'a>>,
) -> Resends {
    let was_lost = |request: &Exchange<'_>| {
        request.hit_by(|effect| matches!(effect, Effect::Ends(_))).is_some()
            && request.answered().is_none()
            && !request.is_resumable
    };
    let lost = calls.filter(|op| facts.arrivals(op).next().is_some_and(was_lost));
    lost.fold(Resends::default(), |sum, op| Resends {
        lost: sum.lost + 1,
        resent: sum.resent + usize::from(facts.arrivals(op).count() > 1),
    })
}
