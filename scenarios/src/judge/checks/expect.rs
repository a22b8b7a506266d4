//! `expect`: the scenario's own expectations.

use std::ops::Range;

use mcp_fault_servers::event::Grant;

use crate::{
    judge::{
        facts::{Facts, Operation},
        ledger::Ledger,
    },
    model::{
        adapter::{ErrorKind, Feature},
        history::{Outcome, Stage},
        rule::Reason,
        scenario::{Counted, Ending, Expectation, State, Step},
    },
    support::text::{clip, format_duration, format_instant},
};

pub(super) fn judge(facts: &Facts<'_>, ledger: &mut Ledger<'_>) {
    let applies = |everyone: bool| everyone || facts.bounds.has_policy;
    let mut ops: Vec<_> = facts.ops.iter().collect();
    ops.sort_by_key(|op| op.request.step);
    for same_step in ops.chunk_by(|a, b| a.request.step == b.request.step) {
        if let Some(step) =
            same_step[0].step.filter(|it| it.has_expectation() && applies(it.everyone))
        {
            operations(facts, same_step, step, ledger);
        }
    }
    for expectation in &facts.case.scenario.expectations {
        let needs_states = expectation.state.is_some()
            || expectation.before.is_some()
            || expectation.count == Some(Counted::States);
        if !applies(expectation.everyone) || (needs_states && !facts.client.claims(Feature::States))
        {
            continue;
        }
        let (rule, unmet) = match expectation.count {
            Some(counted) => ("count", count(facts, expectation, counted)),
            None => ("state", state(facts, expectation)),
        };
        match unmet {
            Some((message, evidence)) => ledger.broken(rule, message, evidence),
            None => ledger.met_each(rule, facts.stage(Stage::End)),
        }
    }
}

/// The operations of one step make one finding at most.
fn operations(facts: &Facts<'_>, ops: &[&Operation<'_>], step: &Step, ledger: &mut Ledger<'_>) {
    let mut is_reported = false;
    for op in ops {
        let end = op.answered().unwrap_or(op.asked);
        let shortfall = shortfall(facts, op, step);
        let excuse = shortfall.as_ref().and_then(|_| {
            let late = facts.waited_its_turn(op).then_some(Reason::DeclaredDesign.at(op.asked));
            facts.not_yet_back(facts.server(op.target), op.asked).or(late)
        });
        match shortfall {
            None => ledger.met_each("step", op.answered()),
            Some(shortfall) if excuse.is_some() => ledger.unmet("step", excuse, shortfall, []),
            Some(_) if std::mem::replace(&mut is_reported, true) => ledger.broken_again("step"),
            Some(shortfall) => {
                let evidence = [op.asked, end].into_iter().chain(facts.cause_of(end));
                ledger.broken("step", format_args!("{op} {shortfall}"), evidence);
            }
        }
    }
}

fn shortfall(facts: &Facts<'_>, op: &Operation<'_>, step: &Step) -> Option<String> {
    let took = facts.between(op.asked, op.answered().unwrap_or(facts.last()));
    if let Some(within) = step.within.filter(|within| took > within.duration()) {
        let how = if op.answer.is_some() { "took" } else { "never returned in" };
        return Some(format!("should end within {within}, and {how} {}", format_duration(took)));
    }
    let (_, outcome) = op.answer?;
    let found = outcome.describe();
    let mut wanted_tools = step.sees.clone();
    wanted_tools.iter_mut().for_each(|names| names.sort());
    let wanted = if let Some(ends) =
        step.ends.filter(|&ends| !ended_as(outcome, ends, facts.bounds.has_policy))
    {
        format!("end as `{ends}`")
    } else if let Some(text) =
        step.says.as_ref().filter(|text| !found.to_lowercase().contains(&text.to_lowercase()))
    {
        format!("mention \"{text}\"")
    } else {
        let names = wanted_tools
            .filter(|names| !matches!(outcome, Outcome::Tools(seen) if seen == names))?;
        format!("see [{}]", names.join(", "))
    };
    Some(format!("should {wanted}, but it {}", clip(&found, 200)))
}

fn ended_as(outcome: &Outcome, ends: Ending, states_kinds: bool) -> bool {
    let wanted = match ends {
        Ending::Ok => return outcome.is_success(),
        Ending::Error => return !outcome.is_success(),
        Ending::NotSent => ErrorKind::NotSent,
        Ending::Refused => ErrorKind::Refused,
        Ending::Unknown => ErrorKind::Unknown,
        Ending::Timeout => ErrorKind::Timeout,
        Ending::Cancelled => ErrorKind::Cancelled,
    };
    match outcome {
        Outcome::Error { kind: Some(kind), .. } => *kind == wanted,
        _ => !outcome.is_success() && !states_kinds,
    }
}

type Unmet = Option<(String, Vec<usize>)>;

/// Each state that the client reported for the expectation's server.
fn states<'f>(
    facts: &'f Facts<'_>,
    expectation: &Expectation,
) -> impl DoubleEndedIterator<Item = (usize, &'f str)> + use<'f> {
    let states: &[(usize, &str)] = &facts.server(expectation.server).states;
    states.iter().copied()
}

fn state(facts: &Facts<'_>, expectation: &Expectation) -> Unmet {
    let (wanted, time) = (expectation.state?, expectation.at?.duration());
    let next = facts.first_after(time);
    let reported = states(facts, expectation).rev().find(|(at, _)| *at < next);
    let found = reported.map_or("idle", |(_, state)| state);
    (next <= facts.last() && found != wanted.to_string()).then(|| {
        let evidence =
            reported.into_iter().flat_map(|(at, _)| [Some(at), facts.cause_of(at)]).flatten();
        (
            format!("at {} the client should be {wanted}, but it is {found}", format_instant(time)),
            evidence.collect(),
        )
    })
}

fn count(facts: &Facts<'_>, expectation: &Expectation, counted: Counted) -> Unmet {
    let start = expectation.from.map_or(0, |from| facts.first_from(from.into()));
    let mut end = expectation
        .until
        .map_or(usize::MAX, |until| facts.first_after(until.into()))
        .min(facts.scripted_end());
    // A history that was cut short can show too many, but not too few.
    let mut complete = end < facts.last() || facts.stage(Stage::End).is_some();
    if let Some(before) = expectation.before {
        match first_report(facts, expectation, before, start..end) {
            Some(at) => (end, complete) = (at, true),
            None if complete => {
                return Some((
                    format!("the client should become {before}, and never did"),
                    facts.cause_of(end).into_iter().collect(),
                ));
            }
            None => {}
        }
    }
    let mut found = occurrences(facts, expectation, counted);
    found.retain(|at| (start..end).contains(at));
    let n = found.len() as u64;
    let bound = match *expectation {
        Expectation { exactly: Some(exactly), .. } if n > exactly || (complete && n < exactly) => {
            format!("exactly {exactly}")
        }
        Expectation { at_most: Some(most), .. } if n > most => format!("at most {most}"),
        Expectation { at_least: Some(least), .. } if complete && n < least => {
            format!("at least {least}")
        }
        _ => return None,
    };
    let message = format!("expected {bound} {}, and counted {n}", subject(expectation, counted));
    let cause = facts.cause_of(found.last().copied().unwrap_or(end));
    Some((message, found.into_iter().rev().take(4).chain(cause).collect()))
}

fn first_report(
    facts: &Facts<'_>,
    expectation: &Expectation,
    state: State,
    within: Range<usize>,
) -> Option<usize> {
    let state = state.to_string();
    states(facts, expectation)
        .find(|(at, reported)| within.contains(at) && *reported == state)
        .map(|(at, _)| at)
}

fn occurrences(facts: &Facts<'_>, expectation: &Expectation, counted: Counted) -> Vec<usize> {
    let server = facts.server(expectation.server);
    let allows = |filter: &Option<String>, value: Option<&str>| {
        filter.as_deref().is_none_or(|filter| Some(filter) == value)
    };
    let requests = server.exchanges.iter();
    match counted {
        // Each spawn is plain to see. Over HTTP one attempt may knock more than once.
        Counted::Attempts if server.is_stdio() => server.attempts.knocks.clone(),
        Counted::Attempts => server.attempts.starts.clone(),
        Counted::Requests => requests
            .filter(|it| it.is_for_mcp() && allows(&expectation.method, it.method()))
            .filter(|it| allows(&expectation.verb, it.verb()))
            .map(|it| it.at)
            .collect(),
        Counted::Runs => requests
            .filter(|it| allows(&expectation.tool, it.message().and_then(|it| it.tool.as_deref())))
            .filter_map(|it| Some(it.ran?.at))
            .collect(),
        Counted::Successes | Counted::Failures => (facts.calls())
            .filter(|op| op.target == server.target && op.step.is_some())
            .filter(|op| op.succeeded() == (counted == Counted::Successes))
            .filter_map(Operation::answered)
            .collect(),
        Counted::States => {
            let wanted = expectation.state.map(|state| state.to_string());
            let states = states(facts, expectation);
            states.filter(|(_, state)| allows(&wanted, Some(state))).map(|(at, _)| at).collect()
        }
        Counted::Logins => server.logins.clone(),
        Counted::Refreshes => (requests.filter_map(|it| it.grant))
            .filter_map(|(at, grant, _)| (grant == Grant::Refresh).then_some(at))
            .collect(),
    }
}

/// What is counted, in words: `requests (ping) from 10s`.
fn subject(expectation: &Expectation, counted: Counted) -> String {
    let Expectation { method, verb, tool, state, from, until, before, .. } = expectation;
    let filters =
        [verb.clone(), method.clone(), tool.clone(), state.map(|state| state.to_string())];
    let window = [
        from.map(|from| format!(" from {from}")),
        until.map(|until| format!(" until {until}")),
        before.map(|state| format!(" before the client is {state}")),
    ];
    let filters = filters.into_iter().flatten().map(|filter| format!(" ({filter})"));
    [counted.to_string()].into_iter().chain(filters).chain(window.into_iter().flatten()).collect()
}
