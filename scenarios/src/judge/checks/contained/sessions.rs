//! A session that works is kept.

use crate::{
    judge::{
        facts::{Facts, Server, Session},
        ledger::{Excuse, Ledger},
    },
    model::{adapter::Feature, rule::Reason},
};

/// Once a session has worked, only the application has reason to replace it.
pub(super) fn are_kept(facts: &Facts<'_>, server: &Server<'_>, ledger: &mut Ledger<'_>) {
    // With no application to be seen, only a new session after a fault says anything.
    let begins = if facts.is_scripted() { facts.begins() } else { facts.test_begins() };
    let end = facts.scripted_end();
    let sessions: Vec<_> = server.sessions.iter().filter(|(_, it)| it.started < end).collect();
    for (place, &(&number, old)) in sessions.iter().enumerate() {
        let next = sessions.get(place + 1).map(|(_, it)| it.started);
        let Some(worked) = old.worked.filter(|&at| next.is_none_or(|next| at < next)) else {
            continue;
        };
        let Some(next) = next else {
            ledger.met_each(
                "session-replaced",
                server.has_sessions(facts.case.revision).then_some(end - 1),
            );
            continue;
        };
        let left = old.left.unwrap_or(next);
        if left < begins {
            continue;
        }
        let asked = facts.controls_in(server.target, old.started..next).next().map(|op| op.asked);
        let declared = facts.client.claims(Feature::SessionPerCall).then_some(next);
        let excuse = (asked.map(|at| Reason::ApplicationInterrupted.at(at)))
            .or_else(|| facts.interrupted(server.target, old.started..next))
            .or(declared.map(|at| Reason::DeclaredDesign.at(at)))
            .or_else(|| looked_dead(facts, server, number, old, next))
            .or_else(|| was_retired(facts, server, old, next));
        let what = if server.is_stdio() {
            "restarted a healthy server"
        } else {
            "replaced a healthy session"
        };
        let message =
            format_args!("the client {what}, which loses whatever state the server held for it");
        let cause = facts.cause_of(next).filter(|&at| at > old.started);
        ledger.unmet(
            "session-replaced",
            excuse,
            message,
            [worked, left, next].into_iter().chain(cause),
        );
    }
}

/// A load balancer finds a session's node by the cookie that it has set.
pub(super) fn are_found(server: &Server<'_>, ledger: &mut Ledger<'_>) {
    for request in server.exchanges.iter().filter(|it| it.is_for_mcp()) {
        let cookie = request.received.http.as_ref().and_then(|http| http.cookie);
        let session = server.session(request.received.session).filter(|it| it.started < request.at);
        let Some((has_cookie, session)) = cookie.zip(session) else { continue };
        let is_alive = session.ended.is_none_or(|(end, _)| end > request.at);
        match request.responded {
            _ if has_cookie => ledger.met("cookie-not-returned", request.at),
            Some((at, head)) if head.status == 404 && is_alive && request.fault().is_none() => {
                let message = "the client did not return the load balancer's cookie, so its \
                               request went to a node that does not have its session";
                ledger.broken("cookie-not-returned", message, [session.started, request.at, at]);
            }
            _ => {}
        }
    }
}

/// A call met its deadline while the whole session was silent.
fn looked_dead(
    facts: &Facts<'_>,
    server: &Server<'_>,
    number: u64,
    old: &Session,
    next: usize,
) -> Option<Excuse> {
    let calls = server.requests_of(old).filter_map(|request| facts.call_of(request));
    let mut deadlines =
        calls.filter_map(|call| facts.reached_deadline(call).and(facts.gave_up(call)));
    let silent = deadlines.find(|&at| {
        at < facts.around(next).end && facts.silenced(server, Some(number), at..at).is_some()
    });
    silent.map(|at| Reason::SessionSilent.at(at))
}

/// The session had been idle, or had lived, for as long as the client may let it.
fn was_retired(
    facts: &Facts<'_>,
    server: &Server<'_>,
    old: &Session,
    next: usize,
) -> Option<Excuse> {
    let last_call =
        server.requests_of(old).rfind(|it| it.at < next && it.method() == Some("tools/call"));
    let idle_since = last_call.map_or(old.started, |call| call.at);
    let has_passed = |limit: &str, since: usize| {
        let limit = facts.case.scenario.policy_time(limit).filter(|_| facts.bounds.has_policy);
        server.is_stdio() && limit.is_some_and(|it| facts.between(since, next) >= it.duration())
    };
    if has_passed("lifetime_limit", old.started) || has_passed("idle_limit", idle_since) {
        return Some(Reason::PolicyAllows.at(idle_since));
    }
    let left = old.left.unwrap_or(next);
    let is_idle = facts.between(idle_since, left) >= facts.bounds.idle_session
        && server.fired_in(idle_since..left).is_empty()
        && facts.open_in(server.target, next..next) > 0;
    is_idle.then_some(Reason::SessionIdle.at(idle_since))
}
