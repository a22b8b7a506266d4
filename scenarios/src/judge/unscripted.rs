//! Judging from the server's side alone, for a client that nobody scripts. See `docs/serve.md`.
//!
//! The application's requests are hidden there. A second call or a new session may be the client's
//! bug or its user's wish, so such a finding is only a warning. It accuses nobody, and it rules out
//! a pass.

use std::collections::BTreeMap;

use mcp_fault_servers::{Event as ServerEvent, Fault};

use super::{
    Check, Coverage, Finding, Findings, Judge, Level, Verdict, bounds, contained, credentials,
    paced, protocol,
    run::{Exchange, Run},
    verdict::{needs_optional_behaviour, unfired},
};
use crate::{
    model::{
        history::{History, Stage, summarize},
        scenario::{Target, Verb},
    },
    support::text::format_duration,
};

pub(super) const CHECKS: [(Check, Judge); 7] = [
    (Check::Recovers, |run, _| Coverage::of(works_after_the_faults(run))),
    (Check::Paced, paced),
    (Check::AtMostOnce, at_most_once),
    (Check::Contained, contained),
    (Check::Protocol, protocol::judge),
    (Check::CleanExit, clean_exit),
    (Check::Credentials, credentials),
];

/// The rules that no request of an application's could excuse.
const CERTAIN: [&str; 4] = ["retry", "pages", "fruitless requests for a stream", "reused"];

/// Whether serving the client for longer would add nothing to the verdict.
pub(crate) fn has_seen_enough(history: &History) -> bool {
    let run = Run::new(&history.case, &history.client, &history.entries);
    let awaits_exit = run.case.scenario.check == Check::CleanExit
        && run.is_stdio(Target::Main)
        && super::apply(Check::CleanExit, clean_exit, &run).0 == Coverage::Nothing;
    works_after_the_faults(&run) && !awaits_exit
}

/// Why a run with no failure is not a pass either.
pub(super) fn doubt(
    run: &Run<'_>,
    main: &Coverage,
    findings: &[Finding],
) -> Option<(Verdict, String)> {
    let (check, is_calm) = (run.case.scenario.check, run.stage(Stage::Calm).is_some());
    let reason = if run.exchanges(Target::Main).next().is_none() {
        "no client sent a message".to_owned()
    } else if let Some(finding) = findings.iter().find(|finding| finding.level == Level::Warning) {
        format!(
            "`{}` may be broken, but the server cannot see what the application asked for",
            finding.check
        )
    } else if let Some((_, fault)) = unfired(run) {
        let words = format!("`{}` when `{}`", summarize(&fault.action), summarize(&fault.when));
        if needs_optional_behaviour(fault) && is_calm && works_after_the_faults(run) {
            let reason =
                format!("the client never did the optional thing that this fault needs: {words}");
            return Some((Verdict::Skip, reason));
        }
        format!("a fault never fired: {words}")
    } else if !works_after_the_faults(run) {
        "no call was served after the last fault: either the client did not recover, or it was not \
         asked"
            .to_owned()
    } else if !is_calm && needs_full_length(run) {
        format!(
            "the run was ended before the scenario's {} were over",
            format_duration(run.case.scenario.calm())
        )
    } else if CHECKS.iter().all(|(visible, _)| *visible != check) {
        format!(
            "the server saw nothing wrong, but this scenario is about `{check}`, which it cannot \
             see"
        )
    } else if *main != Coverage::Judged {
        format!("`{check}` had nothing to judge")
    } else {
        return None;
    };
    Some((Verdict::Inconclusive, reason))
}

/// Whether a call that arrived after the last fault was served.
fn works_after_the_faults(run: &Run<'_>) -> bool {
    let last_fault = run.fired(Target::Main).last().map(|(at, ..)| at);
    let is_work = |exchange: &Exchange<'_>| {
        !run.case.server(Target::Main).settings.tools
            || matches!(exchange.method(), Some("tools/call" | "resources/read" | "prompts/get"))
    };
    let mut later = run.exchanges(Target::Main).filter(|exchange| Some(exchange.at) > last_fault);
    later.any(|exchange| is_work(exchange) && exchange.served().is_some())
}

/// Whether more faults were due, or the client could still have reacted badly to those that fired.
fn needs_full_length(run: &Run<'_>) -> bool {
    let fires_once = |Fault { when, .. }: &Fault| {
        let is_single = when.at.is_some() || when.nth.is_some() || when.first == Some(1);
        is_single && when.every.is_none() && !when.per_session
    };
    let takes_time = matches!(run.case.scenario.check, Check::Paced | Check::Contained);
    run.case.server(Target::Main).faults.iter().any(|fault| takes_time || !fires_once(fault))
}

/// Turns into warnings the findings that the application may have brought about.
fn soften(findings: &mut Findings) {
    for finding in
        findings.found.iter_mut().filter(|finding| !CERTAIN.contains(&finding.rule.as_str()))
    {
        finding.level = Level::Warning;
        finding.message += " (a fault of the client's only if nobody asked it to)";
    }
}

fn paced(run: &Run<'_>, findings: &mut Findings) -> Coverage {
    paced::judge(run, findings);
    soften(findings);
    Coverage::of(works_after_the_faults(run))
}

fn contained(run: &Run<'_>, findings: &mut Findings) -> Coverage {
    contained::judge(run, findings);
    soften(findings);
    Coverage::of(run.case.is_harmless(Target::Main))
}

fn credentials(run: &Run<'_>, findings: &mut Findings) -> Coverage {
    let coverage = credentials::judge(run, findings);
    // Here nothing tells a first login, which the user asked for, from one that nobody did.
    findings.found.retain(|finding| finding.rule != "unattended-login");
    soften(findings);
    coverage
}

fn at_most_once(run: &Run<'_>, findings: &mut Findings) -> Coverage {
    let mut charged = BTreeMap::new();
    let mut reached_server = false;
    for exchange in run.exchanges(Target::Main) {
        let Some(call) = exchange.received.message.as_ref() else { continue };
        let is_charge = call.tool.as_deref() == Some("charge");
        reached_server |= is_charge;
        let Some((ran, _)) = exchange.ran.filter(|_| is_charge && !exchange.was_declined()) else {
            continue;
        };
        if let Some(first) = charged.insert(&call.token, ran) {
            let which = call
                .token
                .as_ref()
                .map_or("no token".to_owned(), |token| format!("the token `{token}`"));
            let evidence = [first, exchange.at, ran].into_iter().chain(run.cause_of(exchange.at));
            findings.add(
                "twice",
                Level::Warning,
                format_args!("charge ran twice with {which}"),
                evidence,
            );
        }
    }
    soften(findings);
    Coverage::of(reached_server)
}

/// A process whose input the client has closed is of no more use to anyone.
fn clean_exit(run: &Run<'_>, findings: &mut Findings) -> Coverage {
    let allowed = bounds::allowed(Verb::Close, None, None, run.client) + bounds::CLEAN_UP;
    let mut dismissed = BTreeMap::new();
    let mut stays = Vec::new();
    for (at, event) in run.server_events(Target::Main, 0) {
        match event {
            ServerEvent::StdinClosed { conn, .. } => _ = dismissed.insert(conn, at),
            ServerEvent::Closed { conn, .. } => {
                stays.extend(dismissed.remove(conn).map(|from| (conn, from, at)))
            }
            _ => {}
        }
    }
    let saw_an_exit = !stays.is_empty();
    stays.extend(dismissed.into_iter().map(|(conn, from)| (conn, from, run.last())));
    for (conn, from, to) in
        stays.into_iter().filter(|&(_, from, to)| run.between(from, to) > allowed)
    {
        let stay = format_duration(run.between(from, to));
        let message = format_args!(
            "process {conn} or a descendant was still running {stay} after its input closed"
        );
        findings.add("child", Level::Practice, message, [from, to]);
    }
    Coverage::of(saw_an_exit || !findings.found.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{
        super::{judge, story::HistoryBuilder},
        *,
    };
    use crate::model::history::Event;

    const ONCE: &str = "[[fault]]\nwhen = { tool = 'charge', nth = 1 }\ndo.cut = {}";

    fn served(check: Check, faults: &str) -> HistoryBuilder {
        let mut story = HistoryBuilder::stdio().with(faults).about(check);
        story.push(Event::Stage(Stage::Unscripted)).spawn(1);
        story
    }

    fn call<'a>(story: &'a mut HistoryBuilder, tool: &str, token: &str) -> &'a mut HistoryBuilder {
        let exchange = story
            .receive(json!({"method": "tools/call", "tool": tool, "token": token}), json!(null));
        story.ran(exchange).reply(exchange, json!({"id": 1}))
    }

    #[track_caller]
    fn assert_verdict(story: &HistoryBuilder, verdict: Verdict, phrase: &str) {
        let judgement = judge(&story.history(), Level::Practice);
        assert_eq!(judgement.verdict, verdict, "{judgement:?}");
        assert!(judgement.reason.as_deref().unwrap_or("").contains(phrase), "{judgement:?}");
    }

    #[test]
    fn a_pass_needs_a_client_a_fault_and_then_a_call() {
        let mut story = served(Check::Recovers, ONCE);
        assert_verdict(&story, Verdict::Inconclusive, "no client");
        assert_verdict(call(&mut story, "echo", "a"), Verdict::Inconclusive, "never fired");
        assert_verdict(
            story.fault(None).exit(1).spawn(2),
            Verdict::Inconclusive,
            "it was not asked",
        );
        assert!(!has_seen_enough(&story.history()));
        assert_verdict(call(&mut story, "echo", "b"), Verdict::Pass, "");
        assert!(has_seen_enough(&story.history()));
    }

    #[test]
    fn a_scenario_about_a_hidden_check_never_passes() {
        let mut story = served(Check::Settles, ONCE);
        assert_verdict(call(story.fault(None), "echo", "a"), Verdict::Inconclusive, "cannot see");
    }

    #[test]
    fn faults_that_repeat_must_run_their_course() {
        let mut story = served(Check::Recovers, "[[fault]]\nwhen.every = '10s'\ndo.cut = {}");
        assert_verdict(call(story.fault(None), "echo", "a"), Verdict::Inconclusive, "ended before");
        assert_verdict(story.push(Event::Stage(Stage::Calm)), Verdict::Pass, "");
    }

    #[test]
    fn a_repeated_charge_is_neither_a_pass_nor_an_accusation() {
        let mut story = served(Check::AtMostOnce, ONCE);
        call(&mut story, "charge", "a").fault(None).exit(1).spawn(2);
        assert_verdict(call(&mut story, "charge", "b"), Verdict::Pass, "");
        assert_verdict(
            call(&mut story, "charge", "a"),
            Verdict::Inconclusive,
            "`at-most-once` may be broken",
        );
    }

    #[test]
    fn a_storm_of_spawns_may_be_a_busy_application() {
        let mut story = served(Check::Paced, ONCE);
        (1..300).for_each(|conn| _ = story.fault(None).exit(conn).wait(10).spawn(conn + 1));
        assert_verdict(
            call(&mut story, "echo", "a"),
            Verdict::Inconclusive,
            "`paced` may be broken",
        );
    }

    #[test]
    fn a_restart_after_a_harmless_fault_may_be_the_users() {
        let mut story = served(Check::Contained, ONCE);
        call(&mut story, "echo", "a").fault(None).push(Event::Stage(Stage::Calm));
        assert_verdict(call(&mut story, "echo", "b"), Verdict::Pass, "");
        assert_verdict(story.spawn(2), Verdict::Inconclusive, "`contained` may be broken");
    }

    #[test]
    fn a_process_that_outlives_its_input_fails() {
        for (stay_ms, verdict) in [(75_000, Verdict::Pass), (75_001, Verdict::Fail)] {
            let mut story = served(Check::CleanExit, "");
            assert!(!has_seen_enough(&call(&mut story, "echo", "a").history()));
            story.server(json!({"type": "stdin-closed", "conn": 1})).wait(stay_ms).exit(1);
            assert_verdict(&story, verdict, "");
        }
    }

    #[test]
    fn an_optional_fault_that_never_fired_is_a_skip_only_once_the_faults_are_over() {
        for (method, calm, verdict) in [
            ("ping", true, Verdict::Skip),
            ("ping", false, Verdict::Inconclusive),
            ("tools/list", true, Verdict::Inconclusive),
        ] {
            let mut story = served(
                Check::Recovers,
                &format!("[[fault]]\nwhen.method = '{method}'\ndo.cut = {{}}"),
            );
            if calm {
                story.push(Event::Stage(Stage::Calm));
            }
            assert_verdict(call(&mut story, "echo", "a"), verdict, "");
        }
    }

    #[test]
    fn a_listing_shows_recovery_only_where_there_are_no_tools_to_call() {
        for (tools, verdict) in [(true, Verdict::Inconclusive), (false, Verdict::Pass)] {
            let mut story = served(Check::Recovers, &format!("server.tools = {tools}\n{ONCE}"));
            assert_verdict(story.fault(None).list(&[]), verdict, "");
        }
    }

    #[test]
    fn a_run_may_end_early_only_if_its_fault_fires_once() {
        for (when, verdict) in [
            ("first = 1", Verdict::Pass),
            ("first = 2", Verdict::Inconclusive),
            ("at = '1s', every = '1s'", Verdict::Inconclusive),
        ] {
            let mut story =
                served(Check::Recovers, &format!("[[fault]]\nwhen = {{ {when} }}\ndo.cut = {{}}"));
            assert_verdict(call(story.fault(None), "echo", "a"), verdict, "");
        }
    }

    #[test]
    fn a_login_may_be_the_users_first() {
        let mut story = served(Check::Recovers, "server.oauth = {}");
        assert_verdict(call(story.push(Event::Login {}), "echo", "a"), Verdict::Pass, "");
    }

    #[test]
    fn a_call_that_only_reads_may_be_repeated() {
        let mut story = served(Check::Recovers, "");
        assert_verdict(call(call(&mut story, "echo", "a"), "echo", "a"), Verdict::Pass, "");
    }
}
