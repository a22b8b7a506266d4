//! `protocol`: the wire obeys the specification.
//!
//! The server reports what one message shows. The rules here are those that take time to break.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use mcp_fault_servers::{
    Action, Event as ServerEvent, Revision, Transport,
    event::{self, Message, Responded, Sent, Side},
    fault::{Mutate, Stalled},
};

use super::{
    Coverage, Findings, Level,
    crossing::{gave_up, may_be_unread},
    run::{Exchange, Run},
};
use crate::{
    model::{history::Event, scenario::Target},
    support::text::format_duration,
};

/// How long a client has to answer a ping, to cancel a request, or to take note of a lost session.
const GRACE: Duration = Duration::from_secs(5);

pub(super) fn judge(run: &Run<'_>, findings: &mut Findings) -> Coverage {
    for &target in run.case.servers() {
        violations(run, target, findings);
        if run.is_network_sound(target) {
            lost_sessions(run, target, findings);
            finished_streams(run, target, findings);
            pings(run, target, findings);
            cancellations(run, target, findings);
        }
    }
    Coverage::of(run.case.servers().iter().any(|&target| run.exchanges(target).next().is_some()))
}

fn violations(run: &Run<'_>, target: Target, findings: &mut Findings) {
    for (at, event) in run.server_events(target, 0) {
        let ServerEvent::Violation(violation) = event else { continue };
        let level = if violation.level == event::Level::Must { Level::Must } else { Level::Should };
        let request = run.exchange(target, violation.exchange).map(|exchange| exchange.at);
        let evidence = [at].into_iter().chain(request).chain(run.cause_of(at));
        findings.add(&violation.rule, level, &violation.detail, evidence).cite(&violation.page);
    }
}

/// After a 404 the client starts a new session. A 404 to a GET may only mean that there is no such
/// route.
fn lost_sessions(run: &Run<'_>, target: Target, findings: &mut Findings) {
    let plan = run.case.server(target);
    if plan.transport != Transport::Http
        || run.case.revision.is_stateless()
        || !plan.settings.sessions
    {
        return;
    }
    // A request that the server was not reading may have been sent long before it shows.
    let was_unread = |request: &Exchange<'_>| {
        run.reading_stalls(target)
            .any(|(at, fired)| at < request.at && fired.conn == Some(request.received.conn))
    };
    let mut told = BTreeMap::new();
    for request in run.exchanges(target).filter(|it| it.method().is_some()) {
        let Some(session) = request.received.session else { continue };
        let is_late =
            |&&at: &&usize| request_id(request).is_some() && run.between(at, request.at) > GRACE;
        if let Some(&at) = told.get(&session).filter(is_late).filter(|_| !was_unread(request)) {
            let message = format_args!(
                "the client still used its session {} after a 404 said that it was gone",
                format_duration(run.between(at, request.at))
            );
            let evidence = [at, request.at].into_iter().chain(run.cause_of(at));
            findings
                .add("session-kept", Level::Must, message, evidence)
                .cite(run.page("basic/transports", ""));
        }
        let is_news = |&(at, responded): &(usize, &Responded)| {
            responded.status == 404
                && !told.contains_key(&session)
                && !may_be_unread(run, request, at)
        };
        if let Some((at, _)) = request.responded.filter(is_news) {
            told.insert(session, at);
        }
    }
}

/// A stream is over once it has delivered its reply.
fn finished_streams(run: &Run<'_>, target: Target, findings: &mut Findings) {
    let last_event = |exchange: &Exchange<'_>| {
        let (at, sent) = exchange.reply.filter(|(_, sent)| !sent.damaged)?;
        Some((sent.event_id.clone()?, at))
    };
    let last_events: BTreeMap<_, _> = run.exchanges(target).filter_map(last_event).collect();
    for get in run.exchanges(target) {
        if let Some(&reply) = get.resumes().and_then(|id| last_events.get(id)) {
            let message = "the client resumed a stream that had already delivered its reply";
            findings.add("resumed-finished", Level::Practice, message, [reply, get.at]);
        }
    }
}

fn pings(run: &Run<'_>, target: Target, findings: &mut Findings) {
    let is_ping =
        |message: &&Message| message.method.as_deref() == Some("ping") && message.id.is_some();
    for (at, event) in run.server_events(target, 0).filter(|_| !run.case.revision.is_stateless()) {
        let ServerEvent::Sent(sent @ Sent { damaged: false, .. }) = event else { continue };
        let Some(ping) = sent.message.as_deref().filter(is_ping) else { continue };
        let Some(window) = undisturbed(run, target, sent.session, at, at) else { continue };
        let settled = |event: &ServerEvent| match event {
            ServerEvent::Received(received) => received
                .message
                .as_ref()
                .is_some_and(|reply| reply.method.is_none() && reply.id == ping.id),
            ServerEvent::StreamEnded { exchange, complete, .. } => {
                Some(*exchange) == sent.stream && !complete
            }
            _ => false,
        };
        let carrier = sent.stream.and_then(|stream| run.exchange(target, stream));
        let unread = || carrier.is_some_and(|carrier| may_be_unread(run, carrier, at));
        if !events_in(run, target, window).any(settled)
            && was_in_use(run, target, sent.session, at)
            && !unread()
        {
            let message = format_args!(
                "the client did not answer the server's ping within {}",
                format_duration(GRACE)
            );
            findings
                .add("ping", Level::Must, message, [at])
                .cite(run.page("basic/utilities/ping", ""));
        }
    }
}

/// Whether the session had got past its handshake by entry `at`.
fn was_in_use(run: &Run<'_>, target: Target, session: Option<u64>, at: usize) -> bool {
    let mut earlier = run.exchanges(target).take_while(|exchange| exchange.at < at);
    earlier.any(|it| {
        it.received.session == session && it.method() == Some("notifications/initialized")
    })
}

/// A client that stops waiting for a call tells the server, which may otherwise work on for
/// nothing.
fn cancellations(run: &Run<'_>, target: Target, findings: &mut Findings) {
    for op in run.calls() {
        let Some(request) = run.arrivals(op).last().filter(|request| request.target == target)
        else {
            continue;
        };
        let Some(gave_up) = gave_up(run, op).filter(|&at| at > request.at) else { continue };
        let Some(window) = undisturbed(run, target, request.received.session, request.at, gave_up)
        else {
            continue;
        };
        if is_over(run, request, window) {
            continue;
        }
        let how = if op.cancelled.is_some() { "was cancelled" } else { "timed out" };
        let message = format_args!("{op} {how}, and the client did not tell the server");
        // The specification asks for it only after a timeout, and not in its first revision.
        if op.cancelled.is_none() && run.case.revision > Revision::V2024_11_05 {
            let page = run.page("basic/lifecycle", "basic/patterns/cancellation");
            findings
                .add("timeout-untold", Level::Should, message, [request.at, gave_up])
                .cite(page);
        } else {
            findings.add("cancel-untold", Level::Practice, message, [request.at, gave_up]);
        }
    }
}

/// Whether the request was answered, refused, cut or cancelled within `window`.
fn is_over(run: &Run<'_>, request: &Exchange<'_>, window: Range<usize>) -> bool {
    let closing_cancels = run.case.revision.is_stateless();
    let ended = request
        .ended
        .filter(|(_, by, complete)| closing_cancels || (*by == Side::Server && !complete));
    let cancels = |event: &ServerEvent| match event {
        ServerEvent::Received(received) => received
            .message
            .as_ref()
            .is_some_and(|message| message.cancels.as_ref() == request_id(request)),
        _ => false,
    };
    request.status().is_some_and(|status| status >= 300)
        || request.reply.is_some_and(|(at, _)| window.contains(&at))
        || ended.is_some_and(|(at, ..)| window.contains(&at))
        || events_in(run, request.target, window).any(cancels)
}

/// The entries from `from` until `GRACE` after `due`, if the client could have been heard all that
/// while: the session lived, no fault stood in the way, and the application asked for no other
/// connection.
fn undisturbed(
    run: &Run<'_>,
    target: Target,
    session: Option<u64>,
    from: usize,
    due: usize,
) -> Option<Range<usize>> {
    let deadline = run.time(due) + GRACE;
    let window = from..run.first_after(deadline - Duration::from_millis(1));
    let faults = run.case.server(target).faults;
    let disturbs = |event: &Event| match event {
        Event::Crash(_) => true,
        Event::Server(ServerEvent::SessionEnded { session: ended, .. }) => Some(*ended) == session,
        Event::Server(
            ServerEvent::SessionStarted { .. }
            | ServerEvent::Refused
            | ServerEvent::StdinClosed { .. },
        ) => true,
        Event::Server(ServerEvent::Responded(responded)) => responded.status == 404,
        Event::Server(ServerEvent::Fired(fired)) => {
            faults.get(fired.fault).is_none_or(|it| !is_mild(&it.action))
        }
        _ => false,
    };
    let disturbed = || {
        run.entries[window.clone()]
            .iter()
            .any(|entry| entry.server == target && disturbs(&entry.event))
            || run
                .controls()
                .any(|op| op.asked < window.end && op.answered().is_none_or(|at| at > from))
            || run.fired(target).any(|(at, _, action)| at < from && lingers(action))
    };
    (run.time(run.last()) >= deadline && !disturbed()).then_some(window)
}

/// Whether the action leaves the client's way to the server as it was.
fn is_mild(action: &Action) -> bool {
    match action {
        Action::Stall(_) | Action::Inject(_) => !lingers(action),
        _ => matches!(action, Action::Mutate(Mutate::Tools(_))),
    }
}

/// Whether the action may block that way long after it fired.
fn lingers(action: &Action) -> bool {
    match action {
        Action::Stall(stall) => !matches!(stall.what, Stalled::Reply | Stalled::Headers),
        Action::Inject(inject) => inject.notify.is_none() && inject.message.is_none(),
        Action::Override(with) => !with.headers.is_empty(),
        _ => matches!(action, Action::Mutate(Mutate::ExpireTokens | Mutate::RevokeTokens)),
    }
}

fn events_in<'a>(
    run: &Run<'a>,
    target: Target,
    window: Range<usize>,
) -> impl Iterator<Item = &'a ServerEvent> {
    run.server_events(target, window.start)
        .take_while(move |(at, _)| *at < window.end)
        .map(|(_, event)| event)
}

fn request_id<'a>(exchange: &Exchange<'a>) -> Option<&'a serde_json::Value> {
    exchange.received.message.as_ref()?.id.as_ref()
}

#[cfg(test)]
mod tests;
