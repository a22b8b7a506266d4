//! `contained`: a harmless fault causes no crash, respawn or new session, and spares other calls.

use std::time::Duration;

use mcp_fault_servers::{Action, Event as ServerEvent, event::Fired, fault::Stalled};

use super::{
    Coverage, Findings, Level, crossing,
    run::{Operation, Run},
};
use crate::{
    model::{
        history::Event,
        scenario::{Ending, Target, Verb},
    },
    support::text::clip,
};

/// A client may have a deadline of its own that we know nothing of. A tool that is quicker than
/// this must be waited for.
const SHORTEST_DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) fn judge(run: &Run<'_>, findings: &mut Findings) -> Coverage {
    for (at, entry) in run.entries.iter().enumerate() {
        if let Event::Crash(error) = &entry.event {
            let evidence = [at].into_iter().chain(run.cause_of(at));
            findings.add(
                "crash",
                Level::Practice,
                format_args!("the client crashed: {error}"),
                evidence,
            );
        }
    }
    for &target in run.case.clients().iter().filter(|&&target| run.case.is_harmless(target)) {
        new_sessions(run, target, findings);
        bystanders(run, target, findings);
    }
    Coverage::of(run.ops().any(|op| op.answer.is_some()))
}

/// Once a session has worked, only the application has reason to replace it.
fn new_sessions(run: &Run<'_>, target: Target, findings: &mut Findings) {
    let mut working = None;
    // Some clients open a session for every call. That is no reaction to a fault.
    let mut provoked = run.client.is_ours();
    let mut in_session_since = 0;
    for (at, entry) in run.entries[..run.scripted_end()]
        .iter()
        .enumerate()
        .filter(|(_, entry)| entry.server == target)
    {
        match &entry.event {
            event if excuses_new_session(run, event) => {
                (working, in_session_since) = (None, usize::MAX)
            }
            Event::Network { .. } | Event::Server(ServerEvent::Fired(_)) => provoked = true,
            Event::Server(ServerEvent::Received(received)) if at > in_session_since => {
                let exchange = run.exchange(target, received.exchange);
                let work = exchange.filter(|exchange| {
                    matches!(exchange.method(), Some("tools/list" | "tools/call"))
                });
                working = work.and_then(|exchange| exchange.served()).or(working);
            }
            Event::Server(ServerEvent::SessionStarted { .. }) => {
                let started = std::mem::replace(&mut in_session_since, at);
                match working.take().filter(|_| !was_recycled(run, target, started, at)) {
                    Some(served) if provoked => {
                        let what = if run.is_stdio(target) {
                            "restarted a healthy server"
                        } else {
                            "replaced a healthy session"
                        };
                        let message = format_args!(
                            "the client {what}, which loses whatever state the server held for it"
                        );
                        findings.add(
                            "session",
                            Level::Practice,
                            message,
                            [served, at].into_iter().chain(run.cause_of(at)),
                        );
                    }
                    Some(_) => return,
                    None => {}
                }
            }
            _ => {}
        }
    }
}

fn excuses_new_session(run: &Run<'_>, event: &Event) -> bool {
    match event {
        Event::Asked(asked) => !matches!(asked.op, Verb::Call | Verb::Tools),
        Event::Cancelled { id } => run.op(*id).is_some_and(Operation::is_control),
        Event::Answered { id, .. } => run.op(*id).is_some_and(|op| ran_out_of_patience(run, op)),
        _ => false,
    }
}

/// Whether a call met the client's own deadline while the whole session was silent. It then looks
/// dead.
fn ran_out_of_patience(run: &Run<'_>, op: &Operation<'_>) -> bool {
    let silences = |(_, fired, action): (usize, &Fired, &Action)| {
        matches!(action, Action::Stall(stall) if stall.what == Stalled::Session)
            && run.arrivals(op).any(|arrival| fired.exchange == Some(arrival.received.exchange))
    };
    !run.client.honours.contains("timeout_ms")
        && crossing::gave_up(run, op)
            .is_some_and(|at| run.between(op.asked, at) >= SHORTEST_DEFAULT_TIMEOUT)
        && run.fired(op.target).any(silences)
}

/// Whether the scenario's own policy ends a child that lives from entry `started` to entry `ended`.
fn was_recycled(run: &Run<'_>, target: Target, started: usize, ended: usize) -> bool {
    let has_passed = |limit: &str, since: usize, until: usize| {
        run.case
            .scenario
            .policy_time(limit)
            .is_some_and(|limit| run.between(since, until) >= limit.duration())
    };
    let last_call =
        run.exchanges(target).rev().find(|it| it.at < ended && it.method() == Some("tools/call"));
    let idle_since = last_call.map_or(started, |call| call.at.max(started));
    run.client.is_ours()
        && run.is_stdio(target)
        && (has_passed("lifetime_limit", started, ended)
            || has_passed("idle_limit", idle_since, ended))
}

/// An operation that no fault touched succeeds.
fn bystanders(run: &Run<'_>, target: Target, findings: &mut Findings) {
    let controls: Vec<_> = run.controls().filter(|op| op.target == target).collect();
    let waits: Vec<_> =
        run.exchanges(target).filter_map(|exchange| exchange.retry_after()).collect();
    for op in run
        .ops()
        .filter(|op| op.target == target && matches!(op.verb(), Verb::Call | Verb::Connect))
    {
        let Some((end, outcome)) = op.answer.filter(|(_, outcome)| !outcome.is_success()) else {
            continue;
        };
        let others = controls.iter().filter(|control| control.asked != op.asked);
        let disturbed = others.clone().any(|control| {
            control.asked < end && control.answered().is_none_or(|at| at > op.asked)
        });
        let closed = op.verb() == Verb::Call
            && others
                .rev()
                .find(|control| {
                    control.asked < op.asked
                        && matches!(control.verb(), Verb::Connect | Verb::Close)
                })
                .is_none_or(|control| control.verb() == Verb::Close);
        let told_to_wait = waits
            .iter()
            .any(|&(told, wait)| told < end && run.time(op.asked) <= run.time(told) + wait);
        if !(disturbed || closed || told_to_wait || has_own_reason(run, op)) {
            let message = format_args!(
                "{op} {}, although the server was ready to serve it",
                clip(&outcome.describe(), 160)
            );
            findings.add(
                "bystander",
                Level::Practice,
                message,
                [op.asked, end].into_iter().chain(run.cause_of(end)),
            );
        }
    }
}

fn has_own_reason(run: &Run<'_>, op: &Operation<'_>) -> bool {
    let settings = run.case.server(op.target).settings;
    let is_standard_tool = matches!(op.request.tool.as_deref(), Some("echo" | "sleep" | "charge"));
    let deadline = match op.timeout() {
        Some(timeout) if run.client.honours.contains("timeout_ms") => timeout,
        timeout => timeout.unwrap_or(Duration::MAX).min(SHORTEST_DEFAULT_TIMEOUT),
    };
    op.cancelled.is_some()
        || op.step.and_then(|step| step.ends).is_some_and(|ends| ends != Ending::Ok)
        || op.takes().is_some_and(|takes| takes + Duration::from_secs(1) > deadline)
        || run.arrivals(op).any(|exchange| exchange.fault.is_some())
        || (op.verb() == Verb::Call && !(settings.tools && is_standard_tool))
}

#[cfg(test)]
mod tests {
    use super::super::{Check, story::*};
    use crate::model::{
        adapter::ErrorKind,
        history::{Asked, Event, Outcome},
        scenario::Verb,
    };

    #[test]
    fn a_crash_is_never_contained() {
        let mut story = HistoryBuilder::stdio().harmful();
        story.push(Event::Crash("boom".into()));
        story.assert_finds(Check::Contained, &["crashed: boom"]);
    }

    fn respawned(
        mut story: HistoryBuilder,
        before: impl Fn(&mut HistoryBuilder),
    ) -> HistoryBuilder {
        story.connect().spawn(1).list(&["echo"]).fault(None);
        before(&mut story);
        story.spawn(2);
        story
    }

    #[test]
    fn a_harmless_fault_must_not_restart_the_server() {
        respawned(HistoryBuilder::stdio(), |_| {})
            .assert_finds(Check::Contained, &["restarted a healthy server"]);
    }

    #[test]
    fn a_client_may_leave_a_silent_session_once_its_own_deadline_has_passed() {
        for (what, waited, kind, found) in [
            ("session", 30_000, ErrorKind::Timeout, &[][..]),
            ("session", 29_999, ErrorKind::Timeout, &["restarted"]),
            ("session", 30_000, ErrorKind::Unknown, &["restarted"]),
            ("reply", 30_000, ErrorKind::Timeout, &["restarted"]),
        ] {
            let story = respawned(
                HistoryBuilder::stdio().with_fault(&format!("do.stall.what = '{what}'")),
                |story| {
                    let call = story.call("echo", Some(180_000));
                    let exchange = story.arrives(call);
                    let error = Outcome::Error { message: "no reply".into(), kind: Some(kind) };
                    story.fault(Some(exchange)).wait(waited).answer(call, error);
                },
            );
            story.assert_finds(Check::Contained, found);
        }
    }

    #[test]
    fn a_cancelled_connect_may_take_its_session_with_it_and_a_cancelled_call_may_not() {
        for (op, found) in [(Verb::Connect, &[][..]), (Verb::Call, &["restarted"])] {
            let mut story = HistoryBuilder::stdio();
            let id = story.ask(Asked { op, ..Asked::default() });
            story.spawn(1).list(&["echo"]).fault(None).push(Event::Cancelled { id }).spawn(2);
            story.assert_finds(Check::Contained, found);
        }
    }

    #[test]
    fn a_restart_is_fine_if_the_fault_does_harm_or_the_application_asked() {
        respawned(HistoryBuilder::stdio().harmful(), |_| {}).assert_finds(Check::Contained, &[]);
        let reopen = |story: &mut HistoryBuilder| {
            story.close().connect();
        };
        respawned(HistoryBuilder::stdio(), reopen).assert_finds(Check::Contained, &[]);
    }

    #[test]
    fn a_client_that_opens_sessions_unprovoked_is_not_accused_of_reacting() {
        let mut story = HistoryBuilder::stdio();
        story.connect().spawn(1).list(&["echo"]).spawn(2).list(&["echo"]).fault(None).spawn(3);
        story.assert_finds(Check::Contained, &[]);
    }

    #[test]
    fn only_the_call_that_a_fault_hit_may_fail() {
        for (hit, found) in [(true, &[][..]), (false, &["the server was ready to serve it"])] {
            let mut story = HistoryBuilder::stdio();
            let call = story.connect().call("echo", None);
            let exchange = story.arrives(call);
            story.fault(hit.then_some(exchange)).fail(call);
            story.assert_finds(Check::Contained, found);
        }
    }

    #[test]
    fn a_call_may_fail_once_the_client_is_closed() {
        let mut story = HistoryBuilder::stdio();
        let during = story.connect().call("echo", None);
        let after = story.close().fail(during).call("echo", None);
        story.fail(after).assert_finds(Check::Contained, &[]);
    }

    #[test]
    fn a_child_may_be_replaced_at_the_limit_that_the_scenario_sets_and_no_sooner() {
        for limit in ["lifetime_limit", "idle_limit"] {
            for (age, found) in [(5_000, &[][..]), (4_999, &["restarted a healthy server"])] {
                let story = HistoryBuilder::stdio().ours().with(&format!("client.{limit} = '5s'"));
                respawned(story, |story| _ = story.wait(age)).assert_finds(Check::Contained, found);
            }
        }
    }

    #[test]
    fn a_reconnect_does_not_undo_a_close() {
        let mut story = HistoryBuilder::stdio();
        let reconnect =
            story.connect().close().ask(Asked { op: Verb::Reconnect, ..Asked::default() });
        let call = story.answer(reconnect, Outcome::Done).call("echo", None);
        story.fail(call).assert_finds(Check::Contained, &[]);
    }

    const BYSTANDER: &[&str] = &["the server was ready to serve it"];

    #[test]
    fn a_reconnect_asks_for_a_restart_and_a_call_does_not() {
        for (op, found) in
            [(Verb::Reconnect, &[][..]), (Verb::Call, &["restarted a healthy server"])]
        {
            let asks = |story: &mut HistoryBuilder| _ = story.ask(Asked { op, ..Asked::default() });
            respawned(HistoryBuilder::stdio(), asks).assert_finds(Check::Contained, found);
        }
    }

    #[test]
    fn work_on_the_old_session_does_not_take_back_a_reconnect() {
        let reconnect = |story: &mut HistoryBuilder| {
            _ = story.perform(Verb::Reconnect, Outcome::Done).list(&["echo"])
        };
        respawned(HistoryBuilder::stdio(), reconnect).assert_finds(Check::Contained, &[]);
    }

    #[test]
    fn only_a_call_restarts_the_idle_limit() {
        for (method, found) in [("ping", &[][..]), ("tools/call", &["restarted a healthy server"])]
        {
            let story = HistoryBuilder::stdio().ours().with("client.idle_limit = '5s'");
            let mut story = respawned(story, |story| {
                story.wait(1_000).request(method);
                story.wait(4_000);
            });
            story.request("tools/call");
            story.assert_finds(Check::Contained, found);
        }
    }

    #[test]
    fn only_a_call_or_a_connect_is_a_bystander_and_another_call_is_no_excuse() {
        for (op, found) in
            [(Verb::Tools, &[][..]), (Verb::Call, BYSTANDER), (Verb::Connect, BYSTANDER)]
        {
            let mut story = HistoryBuilder::stdio();
            story.connect().call("echo", None);
            let id = story.ask(Asked {
                op,
                tool: (op == Verb::Call).then(|| "echo".into()),
                ..Asked::default()
            });
            story.fail(id).assert_finds(Check::Contained, found);
        }
    }

    #[test]
    fn a_call_may_fail_while_the_server_wants_a_pause() {
        for (wait, found) in [(2_000, &[][..]), (2_001, BYSTANDER)] {
            let mut story = HistoryBuilder::http();
            let refused = story.connect().wait(5_000).request("ping");
            let call = story.status(refused, 429, Some(2_000)).wait(wait).call("echo", None);
            story.fail(call).assert_finds(Check::Contained, found);
        }
    }

    #[test]
    fn a_call_may_fail_if_its_step_or_its_tool_gives_it_reason_to() {
        for (keys, tool, found) in [
            ("ends = 'error'", "echo", &[][..]),
            ("ends = 'ok'", "echo", BYSTANDER),
            ("", "missing", &[]),
            ("[server]\ntools = false", "echo", &[]),
        ] {
            let mut story = HistoryBuilder::stdio().with(&format!("[[step]]\ndo = 'call'\n{keys}"));
            let call = story.connect().call(tool, None);
            story.fail(call).assert_finds(Check::Contained, found);
        }
    }

    #[test]
    fn a_slow_tool_must_be_waited_for_only_within_the_deadline_that_the_client_is_known_to_have() {
        for (story, takes, found) in [
            (HistoryBuilder::stdio(), "29s", BYSTANDER),
            (HistoryBuilder::stdio(), "30s", &[]),
            (HistoryBuilder::stdio().honouring_timeouts(), "59s", BYSTANDER),
            (HistoryBuilder::stdio().honouring_timeouts(), "60s", &[]),
        ] {
            let mut story = story.with(&format!("[[step]]\ndo = 'call'\ntakes = '{takes}'"));
            let call = story.connect().call("sleep", Some(60_000));
            story.fail(call).assert_finds(Check::Contained, found);
        }
    }
}
