//! `expect`: the scenario's own expectations.

use std::ops::Range;

use mcp_fault_servers::{Event as ServerEvent, event::Grant};

use super::{
    Coverage, Findings, Level, attempts,
    run::{Operation, Run},
};
use crate::{
    model::{
        adapter::{ErrorKind, Feature},
        history::{Event, Outcome, Stage},
        scenario::{Counted, Ending, Expectation, State, Step},
    },
    support::text::{clip, format_duration, format_instant},
};

pub(super) fn judge(run: &Run<'_>, findings: &mut Findings) -> Coverage {
    let applies = |everyone: bool| everyone || run.client.is_ours();
    let mut judged = false;
    for op in run.ops() {
        let Some(step) = op.step.filter(|step| step.has_expectation() && applies(step.everyone))
        else {
            continue;
        };
        judged = true;
        if let Some(shortfall) = shortfall(run, op, step) {
            let end = op.answered().unwrap_or(op.asked);
            let evidence = [op.asked, end].into_iter().chain(run.cause_of(end));
            findings.add(
                &format!("step {:?}", op.request.step),
                Level::Practice,
                format_args!("{op} {shortfall}"),
                evidence,
            );
        }
    }
    for (index, expectation) in run.case.scenario.expectations.iter().enumerate() {
        let needs_states = expectation.state.is_some()
            || expectation.before.is_some()
            || expectation.count == Some(Counted::States);
        if !applies(expectation.everyone) || (needs_states && !run.client.claims(Feature::States)) {
            continue;
        }
        judged = true;
        let unmet = match expectation.count {
            Some(counted) => count(run, expectation, counted),
            None => state(run, expectation),
        };
        if let Some((message, evidence)) = unmet {
            findings.add(&format!("expect {index}"), Level::Practice, message, evidence);
        }
    }
    match judged || run.client.is_ours() {
        true => Coverage::of(judged),
        false => Coverage::Skipped(
            "its expectations are about the reference client's own policy".to_owned(),
        ),
    }
}

fn shortfall(run: &Run<'_>, op: &Operation<'_>, step: &Step) -> Option<String> {
    let took = run.between(op.asked, op.answered().unwrap_or(run.last()));
    if let Some(within) = step.within.filter(|within| took > within.duration()) {
        return Some(format!(
            "should end within {within}, and took {}{}",
            format_duration(took),
            if op.answer.is_some() { "" } else { " or more" }
        ));
    }
    let (_, outcome) = op.answer?;
    let found = outcome.describe();
    let mut wanted_tools = step.sees.clone();
    wanted_tools.iter_mut().for_each(|names| names.sort());
    let wanted = if let Some(ends) =
        step.ends.filter(|&ends| !ended_as(outcome, ends, run.client.is_ours()))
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
fn states<'a>(
    run: &Run<'a>,
    expectation: &Expectation,
) -> impl DoubleEndedIterator<Item = (usize, &'a str)> + use<'a> {
    let server = expectation.server;
    run.entries.iter().enumerate().filter_map(move |(at, entry)| match &entry.event {
        Event::State(state) if entry.server == server => Some((at, state.as_str())),
        _ => None,
    })
}

fn state(run: &Run<'_>, expectation: &Expectation) -> Unmet {
    let (wanted, time) = (expectation.state?, expectation.at?.duration());
    let next = run.first_after(time);
    let reported = states(run, expectation).rev().find(|(at, _)| *at < next);
    let found = reported.map_or("idle", |(_, state)| state);
    (next < run.entries.len() && found != wanted.to_string()).then(|| {
        let evidence =
            reported.into_iter().flat_map(|(at, _)| [Some(at), run.cause_of(at)]).flatten();
        (
            format!("at {} the client should be {wanted}, but it is {found}", format_instant(time)),
            evidence.collect(),
        )
    })
}

fn count(run: &Run<'_>, expectation: &Expectation, counted: Counted) -> Unmet {
    let start = expectation
        .from
        .map_or(0, |from| run.entries.partition_point(|entry| entry.time() < from.duration()));
    let mut end = expectation
        .until
        .map_or(usize::MAX, |until| run.first_after(until.into()))
        .min(run.scripted_end());
    // A history that was cut short can show too many, but not too few.
    let mut complete = end < run.entries.len() || run.stage(Stage::End).is_some();
    if let Some(before) = expectation.before {
        match first_report(run, expectation, before, start..end) {
            Some(at) => (end, complete) = (at, true),
            None if complete => {
                return Some((
                    format!("the client should become {before}, and never did"),
                    run.cause_of(end).into_iter().collect(),
                ));
            }
            None => {}
        }
    }
    let mut found = occurrences(run, expectation, counted);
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
    let cause = run.cause_of(found.last().copied().unwrap_or(end));
    Some((message, found.into_iter().rev().take(4).chain(cause).collect()))
}

fn first_report(
    run: &Run<'_>,
    expectation: &Expectation,
    state: State,
    within: Range<usize>,
) -> Option<usize> {
    let state = state.to_string();
    states(run, expectation)
        .find(|(at, reported)| within.contains(at) && *reported == state)
        .map(|(at, _)| at)
}

fn occurrences(run: &Run<'_>, expectation: &Expectation, counted: Counted) -> Vec<usize> {
    let server = expectation.server;
    let allows = |filter: &Option<String>, value: Option<&str>| {
        filter.as_deref().is_none_or(|filter| Some(filter) == value)
    };
    let entries = |wanted: &dyn Fn(&Event) -> bool| {
        (0..run.entries.len())
            .filter(|&at| run.entries[at].server == server && wanted(&run.entries[at].event))
            .collect()
    };
    match counted {
        // Each spawn is plain to see. Over HTTP one attempt may knock more than once.
        Counted::Attempts if run.is_stdio(server) => run.knocks(server).to_vec(),
        Counted::Attempts => attempts::attempts(run, server),
        Counted::Requests => (run.exchanges(server))
            .filter(|exchange| !exchange.is_oauth())
            .filter(|exchange| {
                allows(&expectation.method, exchange.method())
                    && allows(&expectation.verb, exchange.verb())
            })
            .map(|exchange| exchange.at)
            .collect(),
        Counted::Runs => entries(
            &|event| matches!(event, Event::Server(ServerEvent::ToolRan { tool, .. }) if allows(&expectation.tool, Some(tool))),
        ),
        Counted::Successes | Counted::Failures => (run.calls())
            .filter(|op| {
                op.target == server
                    && op.step.is_some()
                    && op.succeeded() == (counted == Counted::Successes)
            })
            .filter_map(Operation::answered)
            .collect(),
        Counted::States => {
            let wanted = expectation.state.map(|state| state.to_string());
            states(run, expectation)
                .filter(|(_, state)| allows(&wanted, Some(state)))
                .map(|(at, _)| at)
                .collect()
        }
        Counted::Logins => entries(&|event| matches!(event, Event::Login {})),
        Counted::Refreshes => entries(&|event| {
            matches!(event, Event::Server(ServerEvent::Grant { grant: Grant::Refresh, .. }))
        }),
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::{Check, Coverage, story::*};
    use crate::model::{
        adapter::{ErrorKind, Feature},
        history::{Asked, Event, Outcome},
        scenario::{Target, Verb},
    };

    fn parks_after(attempts: usize, mut story: HistoryBuilder) -> HistoryBuilder {
        story = story.with("[[expect]]\ncount = 'attempts'\nbefore = 'parked'\nexactly = 6");
        for _ in 0..attempts {
            story.refuse().wait(1_000);
        }
        story.push(Event::State("parked".into())).refuse().end();
        story
    }

    #[test]
    fn a_count_stops_at_the_state_that_it_names() {
        parks_after(6, HistoryBuilder::stdio().ours()).assert_finds(Check::Expect, &[]);
        for attempts in [5, 7] {
            let found = format!(
                "expected exactly 6 attempts before the client is parked, and counted {attempts}"
            );
            parks_after(attempts, HistoryBuilder::stdio().ours())
                .assert_finds(Check::Expect, &[&found]);
        }
    }

    #[test]
    fn our_policy_does_not_bind_other_clients() {
        let story = parks_after(7, HistoryBuilder::stdio());
        story.assert_finds(Check::Expect, &[]);
        assert!(matches!(story.coverage(Check::Expect), Coverage::Skipped(_)));
    }

    #[test]
    fn too_few_counts_only_once_the_run_is_complete() {
        let mut story = HistoryBuilder::stdio()
            .with("[[expect]]\ncount = 'runs'\nat_least = 1\neveryone = true");
        story.refuse().assert_finds(Check::Expect, &[]);
        story.end().assert_finds(Check::Expect, &["expected at least 1 runs, and counted 0"]);
    }

    #[test]
    fn a_state_is_the_one_last_reported_by_its_instant() {
        for (parks_at, found) in
            [(10_000, &[][..]), (10_001, &["should be parked, but it is idle"])]
        {
            let mut story =
                HistoryBuilder::stdio().ours().with("[[expect]]\nstate = 'parked'\nat = '10s'");
            story.wait(parks_at).push(Event::State("parked".into())).wait(1_000).end();
            story.assert_finds(Check::Expect, found);
        }
    }

    #[test]
    fn a_step_is_held_to_its_ending_its_time_and_its_words() {
        for (keys, found) in [
            ("ends = 'error'\nwithin = '1s'\nsays = 'LOST'", &[][..]),
            ("ends = 'ok'", &["should end as `ok`, but it fails: lost"]),
            ("ends = 'timeout'", &["should end as `timeout`"]),
            ("within = '999ms'", &["should end within 999ms, and took 1s"]),
            ("says = '503'", &["should mention \"503\""]),
        ] {
            let mut story =
                HistoryBuilder::stdio().ours().with(&format!("[[step]]\ndo = 'call'\n{keys}"));
            let call = story.call("echo", None);
            story.wait(1_000).fail(call).assert_finds(Check::Expect, found);
        }
    }

    #[test]
    fn a_step_binds_another_client_only_if_it_says_everyone() {
        for (keys, found) in
            [("ends = 'ok'", &[][..]), ("ends = 'ok'\neveryone = true", &["should end as `ok`"])]
        {
            let mut story = HistoryBuilder::stdio().with(&format!("[[step]]\ndo = 'call'\n{keys}"));
            let call = story.call("echo", None);
            story.fail(call).assert_finds(Check::Expect, found);
            assert_eq!(story.coverage(Check::Expect) == Coverage::Judged, !found.is_empty());
        }
    }

    #[test]
    fn an_expectation_about_states_binds_only_a_client_that_reports_them() {
        for keys in [
            "state = 'parked'\nat = '0s'",
            "count = 'runs'\nbefore = 'parked'",
            "count = 'states'\nat_least = 1",
        ] {
            for (features, found) in [(vec![], 0), (vec![Feature::States], 1)] {
                let mut story = HistoryBuilder::stdio()
                    .claiming(features)
                    .with(&format!("[[expect]]\neveryone = true\n{keys}"));
                assert_eq!(story.wait(1_000).end().findings(Check::Expect).len(), found, "{keys}");
            }
        }
    }

    #[test]
    fn an_errors_kind_must_match_though_another_client_may_name_none() {
        let error = |kind| Outcome::Error { message: "lost".into(), kind };
        let unmet: &[&str] = &["should end as `timeout`"];
        for (outcome, found) in [
            (error(Some(ErrorKind::Timeout)), &[][..]),
            (error(Some(ErrorKind::Unknown)), unmet),
            (error(None), &[]),
            (Outcome::Result("real".into()), unmet),
        ] {
            let mut story = HistoryBuilder::stdio()
                .with("[[step]]\ndo = 'call'\nends = 'timeout'\neveryone = true");
            let call = story.call("echo", None);
            story.answer(call, outcome).assert_finds(Check::Expect, found);
        }
    }

    #[test]
    fn a_step_sees_just_the_tools_that_it_names_in_any_order() {
        for (seen, found) in [(&["a", "b"][..], &[][..]), (&["a"], &["should see [a, b]"])] {
            let mut story =
                HistoryBuilder::stdio().ours().with("[[step]]\ndo = 'tools'\nsees = ['b', 'a']");
            let look = story.ask(Asked { op: Verb::Tools, step: Some(0), ..Asked::default() });
            story.answer(look, Outcome::Tools(seen.iter().map(|name| name.to_string()).collect()));
            story.assert_finds(Check::Expect, found);
        }
    }

    #[test]
    fn a_state_that_has_not_come_is_missed_only_once_the_run_is_complete() {
        let mut story = HistoryBuilder::stdio()
            .ours()
            .with("[[expect]]\ncount = 'runs'\nbefore = 'parked'\nat_most = 1");
        story.state("backoff").at(Target::Second).state("parked").assert_finds(Check::Expect, &[]);
        story.end().assert_finds(Check::Expect, &["should become parked, and never did"]);
    }

    #[test]
    fn a_state_is_not_expected_of_a_run_that_ended_before_its_instant() {
        let mut story =
            HistoryBuilder::stdio().ours().with("[[expect]]\nstate = 'parked'\nat = '10s'");
        story.wait(10_000).end().assert_finds(Check::Expect, &[]);
    }

    #[test]
    fn a_window_includes_both_of_its_ends_and_a_bound_its_number() {
        for (bound, found) in [
            ("at_most = 3", &[][..]),
            ("at_most = 2", &["at most 2"]),
            ("at_least = 3", &[]),
            ("at_least = 4", &["at least 4"]),
        ] {
            let expect =
                format!("[[expect]]\ncount = 'attempts'\nfrom = '2s'\nuntil = '4s'\n{bound}");
            let mut story = HistoryBuilder::stdio().ours().with(&expect);
            (0..5).for_each(|_| _ = story.wait(1_000).refuse());
            story.assert_finds(Check::Expect, found);
        }
    }

    #[test]
    fn each_spawn_is_an_attempt_but_quick_knocks_over_http_are_one() {
        for (story, attempts) in [(HistoryBuilder::stdio(), 2), (HistoryBuilder::http(), 1)] {
            let mut story =
                story.ours().with(&format!("[[expect]]\ncount = 'attempts'\nexactly = {attempts}"));
            story.refuse().refuse().end().assert_finds(Check::Expect, &[]);
        }
    }

    #[test]
    fn a_count_takes_only_what_it_names_at_its_own_server() {
        for (keys, count) in [
            ("count = 'requests'", 5),
            ("count = 'requests'\nmethod = 'tools/call'", 3),
            ("count = 'requests'\nverb = 'GET'", 1),
            ("count = 'runs'", 3),
            ("count = 'runs'\ntool = 'charge'", 0),
            ("count = 'successes'", 2),
            ("count = 'failures'", 1),
        ] {
            let mut story = HistoryBuilder::http()
                .ours()
                .with(&format!("[[step]]\ndo = 'call'\n[[expect]]\n{keys}\nexactly = {count}"));
            let (first, second, third) =
                (story.call("echo", None), story.call("echo", None), story.call("echo", None));
            let probe = story.probe();
            story
                .succeed(first)
                .succeed(second)
                .fail(third)
                .succeed(probe)
                .list(&["echo"])
                .get(None);
            story.receive(json!(null), json!({"verb": "GET", "oauth": "metadata"}));
            let elsewhere = story.at(Target::Second).call("echo", None);
            story.succeed(elsewhere).end().assert_finds(Check::Expect, &[]);
        }
    }
}
