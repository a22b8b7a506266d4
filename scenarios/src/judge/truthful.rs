//! `truthful`: results are the server's own, intact; the tools that the application sees match the
//! server's.

use std::collections::BTreeSet;

use mcp_fault_servers::{Action, Event as ServerEvent, Transport, event::Sent, fault::Mutate};

use super::{
    Coverage, Findings, Level, bounds,
    crossing::are_close,
    run::{Exchange, Operation, Run},
};
use crate::{
    model::{
        adapter::ErrorKind,
        history::{Event, Outcome},
        scenario::{Target, Verb},
    },
    support::text::format_duration,
};

pub(super) fn judge(run: &Run<'_>, findings: &mut Findings) -> Coverage {
    for op in run.calls() {
        match op.answer {
            Some((at, Outcome::Result(digest))) => result(run, op, at, digest, findings),
            Some((
                at,
                Outcome::Error {
                    kind: Some(kind @ (ErrorKind::NotSent | ErrorKind::Refused)), ..
                },
            )) => {
                denial(run, op, at, *kind, findings);
            }
            _ => {}
        }
    }
    for &target in run.case.clients() {
        catalogue(run, target, findings);
    }
    Coverage::of(run.ops().any(|op| !op.is_control() && op.succeeded()))
}

fn result(run: &Run<'_>, op: &Operation<'_>, at: usize, digest: &str, findings: &mut Findings) {
    let arrivals = run.arrivals(op).filter(|exchange| exchange.at < at);
    let rewritten = |exchange: &Exchange<'_>| exchange.reply.is_some_and(|(_, sent)| sent.damaged);
    if arrivals
        .clone()
        .any(|exchange| rewritten(exchange) || exchange.ran.is_some_and(|(_, real)| real == digest))
    {
        return;
    }
    let evidence = [op.asked, at];
    match arrivals.rev().find_map(|exchange| exchange.ran) {
        Some((ran, real)) => {
            let message =
                format_args!("{op} returned \"{digest}\", and the server's result was \"{real}\"");
            findings.add("altered", Level::Practice, message, evidence.into_iter().chain([ran]));
        }
        None => {
            let message = format_args!("{op} returned \"{digest}\", but the server never ran it");
            findings.add("invented", Level::Practice, message, evidence);
        }
    }
}

/// An application that is told that a call did not run will repeat it.
fn denial(run: &Run<'_>, op: &Operation<'_>, at: usize, kind: ErrorKind, findings: &mut Findings) {
    let ran = run
        .arrivals(op)
        .filter(|exchange| !exchange.was_declined())
        .find_map(|exchange| exchange.ran);
    if let Some((ran, _)) = ran.filter(|_| op.has_side_effects()) {
        let message = format_args!("{op} failed as `{kind}`, but it ran");
        findings.add("denied", Level::Practice, message, [op.asked, ran, at]);
    }
}

/// After recovery, the application sees the server's tools.
fn catalogue(run: &Run<'_>, target: Target, findings: &mut Findings) {
    let looks: Vec<_> = run.probes(target).filter(|op| op.verb() == Verb::Tools).collect();
    let (Some(first), Some(last)) = (looks.first(), looks.last()) else { return };
    let Some((at, outcome)) =
        last.answer.filter(|_| run.between(first.asked, last.asked) >= bounds::CATCH_UP)
    else {
        return;
    };
    let configured = run.ops().rev().find(|op| {
        op.target == target
            && op.asked < at
            && matches!(op.verb(), Verb::Connect | Verb::Reconfigure)
    });
    let server = configured.map_or(target, |op| op.request.entry.leads_to(target));

    let changes = run.server_events(server, 0).take_while(|(index, _)| *index < at);
    let change = changes.filter_map(|(index, event)| match event {
        ServerEvent::ToolsChanged { tools, .. } => Some((index, tools.clone())),
        _ => None,
    });
    let change = change.last();
    let initial = || {
        ["echo", "sleep", "charge"]
            .map(String::from)
            .into_iter()
            .chain(run.case.server(server).settings.extra_tools.clone())
            .collect()
    };
    let mut offered: Vec<String> = change.clone().map_or_else(initial, |(_, tools)| tools);
    offered.sort();
    if matches!(outcome, Outcome::Tools(seen)
        if *seen == offered || could_not_know(run, server, seen, at))
    {
        return;
    }
    let message = format_args!(
        "{} after a call succeeded, `tools` {}; the server offers [{}]",
        format_duration(run.between(first.asked, at)),
        outcome.describe(),
        offered.join(", "),
    );
    let listed = run
        .exchanges(server)
        .rev()
        .filter(|page| page.method() == Some("tools/list"))
        .find_map(|page| page.reply);
    let evidence = [last.asked, at]
        .into_iter()
        .chain(change.map(|(at, _)| at))
        .chain(listed.map(|(at, _)| at));
    findings.add("tools", Level::Practice, message, evidence);
}

/// Whether `seen` is what the server once listed, and the client has had no reason to ask again
/// since.
///
/// A later listing is no such reason: it may have been a keepalive, whose answer nobody reads.
fn could_not_know(run: &Run<'_>, server: Target, seen: &[String], at: usize) -> bool {
    let pages: Vec<_> = run
        .exchanges(server)
        .filter(|page| page.at < at && page.method() == Some("tools/list"))
        .collect();
    let mut listings = pages.chunk_by(|_, next| next.cursor().is_some());
    let Some(listing) = listings.rfind(|listing| lists(listing, seen)) else { return false };

    let since = listing[0].at;
    let announces =
        |action: &Action| matches!(action, Action::Mutate(Mutate::Tools(change)) if !change.silent);
    // A change at the moment of the listing may come just before the stream for notices opens.
    let was_sent = |fired: usize| {
        run.server_events(server, fired)
            .take_while(|(at, _)| are_close(run, fired, *at))
            .any(|(_, event)| matches!(event, ServerEvent::Sent(sent) if is_notice(sent)))
    };
    let announced = run.fired(server).any(|(fired, _, action)| {
        fired > since && announces(action) && (!are_close(run, since, fired) || was_sent(fired))
    });
    let plan = run.case.server(server);
    let listens = |exchange: &Exchange<'_>| {
        (exchange.verb() == Some("GET") && plan.settings.get_stream)
            || exchange.method() == Some("subscriptions/listen")
    };
    let always_hears = plan.transport != Transport::Http && !run.case.revision.is_stateless();
    let mut streams =
        run.exchanges(server).filter(|exchange| listens(exchange) && !exchange.is_oauth());
    let is_withdrawn = streams.clone().next_back().is_some_and(|last| last.status() == Some(405));
    let can_hear =
        always_hears || (!is_withdrawn && streams.any(|exchange| !exchange.was_declined()));
    // A stream that has died in silence is noticed late, if ever, and a garbled notice says
    // nothing.
    let is_wedge = |action: &Action| matches!(action, Action::Stall(stall) if stall.permanent);
    let mut notices = run
        .server_events(server, since)
        .filter_map(|(_, event)| match event {
            ServerEvent::Sent(sent) if is_notice(sent) => Some(sent),
            _ => None,
        })
        .peekable();
    let may_be_lost = !run.is_network_sound(server)
        || run.fired(server).any(|(.., action)| is_wedge(action))
        || (notices.peek().is_some() && notices.all(|sent| sent.damaged));
    // Where the client is given no session, it cannot tell that the server has begun one.
    let has_sessions = plan.transport != Transport::Http
        || (plan.settings.sessions && !run.case.revision.is_stateless());
    let is_known =
        |&start: &usize| has_sessions || matches!(run.entries[start].event, Event::State(_));
    let shook_hands = run
        .exchanges(server)
        .any(|it| it.method() == Some("initialize") && (since..at).contains(&it.at));
    let began_anew = shook_hands
        || run.fresh_starts(server).filter(is_known).any(|start| (since..at).contains(&start));
    !(began_anew || (announced && can_hear && !may_be_lost))
}

fn is_notice(sent: &Sent) -> bool {
    sent.message.as_ref().and_then(|it| it.method.as_deref())
        == Some("notifications/tools/list_changed")
}

/// Whether these pages are a whole listing of just these tools.
fn lists(pages: &[&Exchange<'_>], tools: &[String]) -> bool {
    let replies: Vec<_> =
        pages.iter().filter_map(|page| page.reply?.1.message.as_deref()).collect();
    let listed: BTreeSet<_> =
        replies.iter().flat_map(|reply| reply.tools.iter().flatten()).collect();
    // A cursor that leads in a circle ends the list too.
    let was_followed = |cursor: &str| pages.iter().any(|page| page.cursor() == Some(cursor));
    let whole = replies.last().is_some_and(|reply| {
        reply.tools.is_some() && reply.cursor.as_deref().is_none_or(was_followed)
    });
    whole && listed.into_iter().eq(tools)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::{Check, Coverage, story::*};
    use crate::model::{
        adapter::ErrorKind,
        history::{Asked, Outcome},
        scenario::{ConfigEntry, Target, Verb},
    };

    #[test]
    fn a_result_must_be_the_one_that_the_server_made() {
        for (runs, text, found) in [
            (true, "real", &[][..]),
            (true, "rea", &["the server's result was \"real\""]),
            (false, "real", &["the server never ran it"]),
        ] {
            let mut story = HistoryBuilder::stdio();
            let call = story.call("echo", None);
            let exchange = story.arrives(call);
            if runs {
                story.ran(exchange);
            }
            story.answer(call, Outcome::Result(text.into())).assert_finds(Check::Truthful, found);
        }
    }

    #[test]
    fn a_call_that_ran_is_not_reported_as_unsent() {
        for (kind, found) in [
            (ErrorKind::Unknown, &[][..]),
            (ErrorKind::NotSent, &["failed as `not-sent`, but it ran"]),
        ] {
            let mut story = HistoryBuilder::stdio();
            let call = story.call("charge", None);
            let exchange = story.arrives(call);
            story
                .ran(exchange)
                .answer(call, Outcome::Error { message: "lost".into(), kind: Some(kind) });
            story.assert_finds(Check::Truthful, found);
        }
    }

    fn after_a_change(silent: bool, seen: &[&str]) -> HistoryBuilder {
        let mut story = HistoryBuilder::stdio().with_fault(&format!(
            "when.at = '1s'\ndo.mutate.tools = {{ add = ['new'], silent = {silent} }}"
        ));
        story
            .list(&["echo"])
            .wait(1_000)
            .fault(None)
            .server(json!({"type": "tools-changed", "tools": ["echo", "new"]}));
        story.recovery().look(seen).wait(400_000).look(seen);
        story
    }

    #[test]
    fn an_announced_change_must_reach_the_application() {
        after_a_change(false, &["echo", "new"]).assert_finds(Check::Truthful, &[]);
        after_a_change(false, &["echo"])
            .assert_finds(Check::Truthful, &["sees [echo]; the server offers [echo, new]"]);
    }

    #[test]
    fn a_silent_change_excuses_the_old_list_but_not_an_empty_one() {
        after_a_change(true, &["echo"]).assert_finds(Check::Truthful, &[]);
        after_a_change(true, &[]).assert_finds(Check::Truthful, &["sees []"]);
    }

    #[test]
    fn a_listing_must_be_taken_up_in_a_new_session_but_not_as_a_keepalive() {
        for (respawns, found) in [(false, &[][..]), (true, &["sees [echo]"])] {
            let mut story = HistoryBuilder::stdio();
            story
                .list(&["echo"])
                .server(json!({"type": "tools-changed", "tools": ["echo", "new"]}));
            if respawns {
                story.spawn(2);
            }
            story.list(&["echo", "new"]).recovery().look(&["echo"]).wait(400_000).look(&["echo"]);
            story.assert_finds(Check::Truthful, found);
        }
    }

    const STALE: &[&str] = &["sees [echo]"];
    const ANNOUNCED: &str = "[[fault]]\ndo.mutate.tools.add = ['new']";

    #[test]
    fn only_a_call_or_a_look_that_succeeds_gives_it_something_to_judge() {
        let mut story = HistoryBuilder::stdio();
        let call = story.connect().call("echo", None);
        assert_eq!(story.fail(call).coverage(Check::Truthful), Coverage::Nothing);
        assert_eq!(story.look(&[]).coverage(Check::Truthful), Coverage::Judged);
    }

    #[test]
    fn a_moved_entry_must_show_the_tools_of_the_server_that_it_leads_to() {
        for (moved, found) in [(true, &["the server offers [new]"][..]), (false, &[])] {
            let mut story = HistoryBuilder::stdio().with("second = {}");
            story
                .at(Target::Second)
                .server(json!({"type": "tools-changed", "tools": ["new"]}))
                .at(Target::Main);
            let entry = if moved { ConfigEntry::Moved } else { ConfigEntry::Right };
            story.ask(Asked { op: Verb::Reconfigure, entry, ..Asked::default() });
            let seen = ["charge", "echo", "sleep"];
            story
                .recovery()
                .look(&seen)
                .wait(400_000)
                .look(&seen)
                .connect()
                .assert_finds(Check::Truthful, found);
        }
    }

    /// The client lists the tools, they change `gap` ms later, and the application keeps seeing the
    /// old ones.
    fn stale(
        mut story: HistoryBuilder,
        gap: u64,
        then: impl FnOnce(&mut HistoryBuilder),
    ) -> HistoryBuilder {
        story.list(&["echo"]).wait(gap).fault(None);
        then(story.server(json!({"type": "tools-changed", "tools": ["echo", "new"]})));
        story.recovery().look(&["echo"]).wait(400_000).look(&["echo"]);
        story
    }

    fn notify(story: &mut HistoryBuilder, method: &str, damaged: bool) {
        story.server(json!({"type": "sent",
            "message": {"method": format!("notifications/{method}")}, "damaged": damaged}));
    }

    #[test]
    fn a_notice_counts_unless_it_was_garbled_or_the_change_came_too_early_for_one() {
        for (gap, method, damaged, found) in [
            (100, "tools/list_changed", false, STALE),
            (100, "message", false, &[]),
            (101, "tools/list_changed", true, &[]),
            (101, "message", true, STALE),
        ] {
            let story = stale(HistoryBuilder::stdio().with(ANNOUNCED), gap, |story| {
                notify(story, method, damaged)
            });
            story.assert_finds(Check::Truthful, found);
        }
    }

    #[test]
    fn over_http_a_change_is_heard_only_on_a_stream_that_the_server_granted() {
        let (get, listen) = (json!({"verb": "GET"}), json!({"method": "subscriptions/listen"}));
        for (settings, message, http, status, found) in [
            ("", &json!(null), &get, 200, STALE),
            ("", &listen, &json!(null), 200, STALE),
            ("", &json!(null), &get, 405, &[]),
            ("", &json!(null), &json!({"verb": "GET", "oauth": "metadata"}), 200, &[]),
            ("server.get_stream = false", &json!(null), &get, 200, &[]),
        ] {
            let mut story = HistoryBuilder::http().with(&format!("{settings}\n{ANNOUNCED}"));
            let stream = story.receive(message.clone(), http.clone());
            story.status(stream, status, None);
            stale(story, 1_000, |_| {}).assert_finds(Check::Truthful, found);
        }
    }

    #[test]
    fn a_notice_may_be_lost_to_the_network_or_to_a_stream_that_died_in_silence() {
        for (other, found) in [
            ("[[fault]]\ndo.stall = {}", STALE),
            ("[[fault]]\ndo.stall.permanent = true", &[]),
            (PARTITION, &[]),
        ] {
            let story = HistoryBuilder::sse().with(&format!("{ANNOUNCED}\n{other}"));
            stale(story, 1_000, |story| _ = story.server(json!({"type": "fired", "fault": 1})))
                .assert_finds(Check::Truthful, found);
        }
    }

    #[test]
    fn only_a_listing_that_was_followed_to_its_end_excuses_an_old_list() {
        for (next, found) in [(None, &[][..]), (Some("2"), &[]), (Some("3"), STALE)] {
            let mut story = HistoryBuilder::stdio();
            let first = story.request("tools/list");
            story.reply(first, json!({"tools": ["echo"], "cursor": "2"})).request("ping");
            let second = story.receive(json!({"method": "tools/list", "cursor": "2"}), json!(null));
            story.reply(second, json!({"tools": [], "cursor": next}));
            story
                .recovery()
                .look(&["echo"])
                .wait(400_000)
                .look(&["echo"])
                .assert_finds(Check::Truthful, found);
        }
    }
}
