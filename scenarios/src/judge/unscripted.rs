//! Judging from the server's side alone, for a client that nobody scripts. See `docs/serve.md`.
//!
//! The application's requests are hidden there. A second call or a new session may be the client's
//! bug or its user's wish, so such a finding is only a warning. It accuses nobody, and it rules out
//! a pass.

use mcp_fault_servers::Fault;

use super::{
    Finding, Tally, checks,
    facts::{Exchange, Facts},
    verdict::{describe, is_main, needs_optional_behaviour, unfired},
};
use crate::{
    model::{
        check::{Check, Level, Verdict},
        history::{History, Stage},
        rule,
        scenario::Target,
    },
    support::text::format_duration,
};

/// Whether serving the client for longer would add nothing to the verdict.
pub(crate) fn has_seen_enough(history: &History) -> bool {
    let facts = Facts::new(&history.case, &history.client, &history.entries);
    let awaits_exit = facts.case.scenario.check == Check::CleanExit
        && facts.server(Target::Main).is_stdio()
        && checks::apply(&facts, |check| check == Check::CleanExit).0.is_empty();
    works_after_the_faults(&facts) && !awaits_exit
}

/// Why a run with no failure is not a pass either.
pub(super) fn doubt(
    facts: &Facts<'_>,
    rules: &[Tally],
    findings: &[Finding],
) -> Option<(Verdict, String)> {
    let (check, is_calm) = (facts.case.scenario.check, facts.stage(Stage::Calm).is_some());
    // Here a call that is served after the faults is all that shows recovery.
    let is_met =
        check == Check::Recovers || rules.iter().any(|it| is_main(facts, it.rule) && it.was_tested);
    let is_hidden = rule::of(check).all(|it| it.unscripted.is_none() || !is_main(facts, it));
    let reason = if facts.server(Target::Main).exchanges.is_empty() {
        "no client sent a message".to_owned()
    } else if let Some(reason) = facts.stopped {
        format!("the run was cut short: {reason}")
    } else if let Some(finding) = findings.iter().find(|finding| finding.level == Level::Warning) {
        let check = finding.rule.check;
        format!("`{check}` may be broken, but the server cannot see what the application asked for")
    } else if let Some((_, fault)) = unfired(facts) {
        if needs_optional_behaviour(fault) && is_calm && works_after_the_faults(facts) {
            let why = "the client never did the optional thing that this fault needs";
            return Some((Verdict::Skip, format!("{why}: {}", describe(fault))));
        }
        format!("a fault never fired: {}", describe(fault))
    } else if !works_after_the_faults(facts) {
        "no call was served after the last fault: either the client did not recover, or it was not \
         asked"
            .to_owned()
    } else if !is_calm && needs_full_length(facts) {
        let length = format_duration(facts.case.scenario.calm());
        format!("the run was ended before the scenario's {length} were over")
    } else if is_met {
        return None;
    } else if is_hidden {
        format!(
            "the server saw nothing wrong, but this scenario is about `{check}`, which it cannot \
             see"
        )
    } else {
        format!("`{check}` had nothing to judge")
    };
    Some((Verdict::Inconclusive, reason))
}

/// Whether a call that arrived after the last fault was served.
fn works_after_the_faults(facts: &Facts<'_>) -> bool {
    let server = facts.server(Target::Main);
    let is_work = |exchange: &Exchange<'_>| {
        !server.plan.settings.tools
            || matches!(exchange.method(), Some("tools/call" | "resources/read" | "prompts/get"))
    };
    let later = server.exchanges_in(server.fired.last().map_or(0, |it| it.at)..usize::MAX);
    later.iter().any(|exchange| is_work(exchange) && exchange.served().is_some())
}

/// Whether more faults were due, or the client could still have reacted badly to those that fired.
fn needs_full_length(facts: &Facts<'_>) -> bool {
    let fires_once = |Fault { when, .. }: &Fault| {
        let is_single = when.at.is_some() || when.nth.is_some() || when.first == Some(1);
        is_single && when.every.is_none() && !when.per_session
    };
    let takes_time = matches!(facts.case.scenario.check, Check::Paced | Check::Contained);
    facts.case.server(Target::Main).faults.iter().any(|fault| takes_time || !fires_once(fault))
}
