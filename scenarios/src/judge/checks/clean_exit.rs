//! `clean-exit`: no process, socket or traffic outlives a close or an abandoned attempt.

use std::time::Duration;

use mcp_fault_servers::event::Side;

use crate::{
    judge::{
        facts::{Connection, Exchange, Facts, LATENCY, Operation, Server, Session, within},
        ledger::Ledger,
    },
    model::{
        bounds::{CLEAN_UP, CLOSING, GRACE},
        history::Stage,
        rule::Reason,
        scenario::{ConfigEntry, Verb},
    },
    support::text::{format_duration, plural},
};

/// A time in which the application wanted no connection.
#[derive(Clone, Copy)]
struct Closure {
    asked: usize,
    returned: usize,
    /// The next `connect`.
    until: usize,
    /// Whether a step of the scenario closed, and not the harness at the end of the run.
    is_scripted: bool,
}

pub(super) fn judge(facts: &Facts<'_>, ledger: &mut Ledger<'_>) {
    for server in facts.servers() {
        let closures = closures(facts, server);
        let after = |at| closures.get(closures.partition_point(|it| it.until <= at)).copied();
        for (&number, connection) in &server.connections {
            let closure = after(server.last_use(connection));
            let closure =
                closure.filter(|it| connection.closed.is_none_or(|(at, _)| at > it.asked));
            match (server.is_stdio(), closure) {
                (true, Some(closure)) => child_ends(facts, number, connection, closure, ledger),
                (false, Some(closure)) => {
                    socket_ends(facts, server, number, connection, closure, ledger)
                }
                (true, None) if !facts.is_scripted() => {
                    dismissed_child_ends(facts, number, connection, ledger)
                }
                (_, None) => {}
            }
            if server.is_stdio() {
                replaced_child_ends(facts, server, number, connection, ledger);
            }
        }
        for (&number, session) in
            server.sessions.iter().filter(|_| server.has_session_ids(facts.case.revision))
        {
            if let Some(closure) = after(session.started).filter(|it| it.is_scripted) {
                session_is_deleted(facts, server, number, session, closure, ledger);
            }
        }
        closures.iter().for_each(|closure| traffic_ends(facts, server, *closure, ledger));
        stays_disabled(facts, server, ledger);
    }
    leftovers(facts, ledger);
}

fn closures(facts: &Facts<'_>, server: &Server<'_>) -> Vec<Closure> {
    let transitions: Vec<_> = facts.transitions_in(server.target, 0..usize::MAX).collect();
    let turns: Vec<_> =
        transitions.chunk_by(|a, b| a.verb() == b.verb()).map(|same| same[0]).collect();
    let closure = |(place, close): (usize, &&Operation<'_>)| {
        Some(Closure {
            asked: close.asked,
            returned: close.answered().filter(|_| close.verb() == Verb::Close)?,
            until: turns.get(place + 1).map_or(usize::MAX, |connect| connect.asked),
            is_scripted: close.step.is_some(),
        })
    };
    turns.iter().enumerate().filter_map(closure).collect()
}

/// How a connection outlasted entry `since` by more than `limit`. One that did not has met `rule`.
fn overstay(
    facts: &Facts<'_>,
    connection: &Connection,
    (since, limit): (usize, Duration),
    rule: &str,
    ledger: &mut Ledger<'_>,
) -> Option<String> {
    let closed = connection.closed.map(|(at, _)| at);
    let stay = facts.between(since, closed.unwrap_or(facts.last()));
    if stay <= limit {
        ledger.met_each(rule, closed);
        return None;
    }
    let stay = format_duration(stay);
    Some(if closed.is_some() {
        format!("ended only {stay}")
    } else {
        format!("never ended, in the {stay}")
    })
}

fn child_ends(
    facts: &Facts<'_>,
    number: u64,
    child: &Connection,
    closure: Closure,
    ledger: &mut Ledger<'_>,
) {
    // The specification speaks of the client's own child, and says nothing of descendants.
    let (rule, whose) =
        if child.has_family { ("descendant-left", "a descendant of ") } else { ("child-left", "") };
    let farewells = [child.stdin_closed, child.terminated, child.killed, child.exited];
    let evidence = || {
        [child.opened, closure.asked, closure.returned]
            .into_iter()
            .chain(farewells.into_iter().flatten())
    };
    if let Some(stay) = overstay(facts, child, (closure.returned, CLEAN_UP), rule, ledger) {
        ledger.broken(
            rule,
            format_args!("{whose}process {number} {stay} after the close"),
            evidence(),
        );
    }
    let Some(exited) =
        child.exited.filter(|&at| at > closure.asked && closure.is_scripted && child.has_worked)
    else {
        return;
    };
    let is_stateless = facts.case.revision.is_stateless();
    let was_warned = |killed: usize| {
        child.terminated.is_some_and(|at| at < killed)
            || (is_stateless
                && child.stdin_closed.is_some_and(|at| facts.between(at, killed) > LATENCY))
    };
    if child.killed.is_some_and(|killed| killed <= exited && !was_warned(killed)) {
        let warning = if is_stateless { "time to exit" } else { "SIGTERM before it" };
        ledger.broken(
            "killed-at-once",
            format_args!("process {number} got SIGKILL at the close, and no {warning}"),
            evidence(),
        );
    } else {
        ledger.met("killed-at-once", exited);
    }
}

/// With no application to be seen, the closing of a child's input stands for the close.
fn dismissed_child_ends(
    facts: &Facts<'_>,
    number: u64,
    child: &Connection,
    ledger: &mut Ledger<'_>,
) {
    if let Some(dismissed) = child.stdin_closed
        && let Some(stay) =
            overstay(facts, child, (dismissed, CLOSING + CLEAN_UP), "child-left", ledger)
    {
        let message =
            format_args!("process {number} or a descendant {stay} after its input closed");
        ledger.broken(
            "child-left",
            message,
            [dismissed].into_iter().chain(child.closed.map(|it| it.0)),
        );
    }
}

/// A process that the client has replaced and no longer waits for is ended.
fn replaced_child_ends(
    facts: &Facts<'_>,
    server: &Server<'_>,
    number: u64,
    old: &Connection,
    ledger: &mut Ledger<'_>,
) {
    let used = server.last_use(old);
    // Two spawns may start in either order. So one that ended while `old` was in use replaced
    // nothing, and nor did one of the same instant that was ended unused.
    let replaces = |new: &&Connection| {
        let is_twin = new.last_request.is_none() && !facts.arrived_after(new.opened, old.opened);
        new.closed.is_none_or(|(closed, _)| closed > used && !is_twin)
    };
    let Some(new) = server.connections.range(number + 1..).map(|(_, it)| it).find(replaces) else {
        return;
    };
    let call = old.last_call.and_then(|place| facts.call_of(&server.exchanges[place]));
    let awaited = call.filter(|_| old.exited.is_none_or(|at| at > new.opened));
    let awaited = awaited.map_or(used, |call| call.answered().unwrap_or(facts.last()));
    let since = new.opened.max(used).max(awaited);
    if let Some(stay) = overstay(facts, old, (since, CLEAN_UP), "replaced-child-left", ledger) {
        let has_exited = old.exited.is_some_and(|at| facts.between(since, at) <= CLEAN_UP);
        let whose = if has_exited { "a descendant of " } else { "" };
        let message = format_args!("{whose}process {number} {stay} after the client replaced it");
        let evidence = [old.opened, used, new.opened].into_iter().chain(facts.cause_of(new.opened));
        ledger.broken("replaced-child-left", message, evidence);
    }
}

fn socket_ends(
    facts: &Facts<'_>,
    server: &Server<'_>,
    number: u64,
    socket: &Connection,
    closure: Closure,
    ledger: &mut Ledger<'_>,
) {
    let Some(stay) = overstay(facts, socket, (closure.returned, CLEAN_UP), "stream-left", ledger)
    else {
        return;
    };
    let due = facts.after(closure.returned, CLEAN_UP).unwrap_or(facts.last());
    let last = socket.last_request.map(|place| &server.exchanges[place]);
    let is_busy = last.is_some_and(|request| request.finished().is_none_or(|at| at >= due));
    let pooled = (!is_busy && facts.bounds.shares_process)
        .then_some(Reason::SharedByProcess.at(socket.opened));
    let excuse = pooled.or_else(|| facts.close_unseen(server, number, closure.asked..due));
    let what = if is_busy { "the stream on " } else { "" };
    let evidence = [socket.opened, server.last_use(socket), closure.asked, closure.returned];
    ledger.unmet(
        "stream-left",
        excuse,
        format_args!("{what}socket {number} {stay} after the close"),
        evidence,
    );
}

fn session_is_deleted(
    facts: &Facts<'_>,
    server: &Server<'_>,
    number: u64,
    session: &Session,
    closure: Closure,
    ledger: &mut Ledger<'_>,
) -> Option<()> {
    let ready = session.initialized.filter(|&at| at < facts.around(closure.asked).start)?;
    if let Some(deleted) =
        session.deleted.filter(|&at| facts.between(closure.returned, at) <= CLEAN_UP)
    {
        ledger.met("session-not-deleted", deleted);
        return None;
    }
    let due = facts.after(closure.returned, CLEAN_UP)?;
    let mut requests = server.requests_of(session);
    let dropped =
        session.ended.filter(|&(at, by)| by == Side::Server && at < due).map(|(at, _)| at);
    // A session that has served a request since a fault is known to be alive.
    let left = session.left.unwrap_or(usize::MAX).min(closure.asked);
    let served =
        requests.rfind(|it| it.served().is_some_and(|at| at < left)).map_or(ready, |it| it.at);
    let doubted = facts.first_from(facts.time(served).saturating_sub(GRACE));
    let excuse = (dropped.or(session.denied).map(|at| Reason::SessionLeft.at(at)))
        .or_else(|| facts.way_blocked(server, Some(number), left..due))
        .or_else(|| facts.told_to_wait(server, left..due))
        .or_else(|| facts.fault_nearby(server, doubted..due));
    let message = format_args!("the client closed, and never sent a DELETE for session {number}");
    ledger.unmet(
        "session-not-deleted",
        excuse,
        message,
        [session.started, closure.asked, closure.returned],
    );
    Some(())
}

fn traffic_ends(facts: &Facts<'_>, server: &Server<'_>, closure: Closure, ledger: &mut Ledger<'_>) {
    let Closure { returned, until, .. } = closure;
    let is_late = |at: usize| facts.between(returned, at) > CLEAN_UP;
    // A slow child reads late what was written in time, and a goodbye may follow the close.
    let is_new = |request: &&Exchange<'_>| {
        let is_goodbye =
            request.verb() == Some("DELETE") || request.method() == Some("notifications/cancelled");
        !server.is_stdio()
            && facts.arrived_after(request.at, returned)
            && (!is_goodbye || is_late(request.at))
    };
    let requests = server.exchanges_in(returned..until).iter().filter(is_new);
    let with_excuse = |at| (at, facts.came_late(at, facts.time(returned) + GRACE));
    let dials = if server.is_stdio() { &server.attempts.knocks } else { &server.refusals };
    let dials = within(dials, returned..until).iter().copied();
    let dials = dials.filter(|&at| {
        if server.is_stdio() { facts.arrived_after(at, returned) } else { is_late(at) }
    });
    let mut contacts: Vec<_> = requests.map(|it| it.at).chain(dials).map(with_excuse).collect();
    contacts.sort_by_key(|(at, excuse)| (excuse.is_some(), *at));
    let Some(&(first, excuse)) = contacts.first() else {
        return ledger.met_each(
            "traffic-after-close",
            facts.after(returned, CLEAN_UP).filter(|&at| at <= until),
        );
    };
    let last = contacts.iter().map(|(at, _)| *at).fold(first, usize::max);
    let message = format_args!(
        "the client contacted the server {} after the close, the last {} after it",
        plural(contacts.len(), "time"),
        format_duration(facts.between(returned, last)),
    );
    ledger.unmet("traffic-after-close", excuse, message, [returned, first, last]);
}

fn stays_disabled(facts: &Facts<'_>, server: &Server<'_>, ledger: &mut Ledger<'_>) {
    let controls = facts.controls_in(server.target, 0..usize::MAX);
    let edits = controls.filter(|op| {
        op.target == server.target && matches!(op.verb(), Verb::Connect | Verb::Reconfigure)
    });
    let edits: Vec<_> = edits.collect();
    for (place, off) in
        edits.iter().enumerate().filter(|(_, op)| op.request.entry == ConfigEntry::Disabled)
    {
        let on = edits.get(place + 1).map_or(facts.last(), |op| op.asked);
        let Some(quiet) = facts.after(off.asked, CLEAN_UP).filter(|&at| at < on) else { continue };
        let knocks = within(&server.attempts.knocks, quiet..on);
        let Some(&last) = knocks.last() else {
            ledger.met("started-while-disabled", on);
            continue;
        };
        let excuse = facts.came_late(last, facts.time(off.asked) + CLEAN_UP);
        let message = format_args!(
            "the client made {} to connect after its entry was disabled, the last {} after",
            plural(knocks.len(), "attempt"),
            format_duration(facts.between(off.asked, last)),
        );
        ledger.unmet("started-while-disabled", excuse, message, [off.asked, knocks[0], last]);
    }
}

/// What the world saw the client hold at the very end, whatever the servers saw.
fn leftovers(facts: &Facts<'_>, ledger: &mut Ledger<'_>) -> Option<()> {
    let shutdown = facts.stage(Stage::Shutdown).filter(|_| !ledger.has_findings())?;
    let mut samples = facts.samples.iter().filter(|(at, _)| *at < facts.scripted_end());
    let ((_, before), &(at, after)) = (samples.next()?, samples.next_back()?);
    let all_closed = facts.ops.iter().all(|op| op.verb() != Verb::Close || op.answer.is_some());
    if facts.between(shutdown, at) < CLEAN_UP || !all_closed {
        return None;
    }
    // Only the simulation counts tasks, and only there is every descriptor the client's own.
    let owns_all = after.tasks.is_some() && !facts.bounds.shares_process;
    let (rule, left) = if after.processes > before.processes {
        ("descendant-left", plural((after.processes - before.processes) as usize, "descendant"))
    } else if owns_all && after.descriptors > before.descriptors {
        ("stream-left", plural((after.descriptors - before.descriptors) as usize, "socket"))
    } else {
        return None;
    };
    ledger.broken(rule, format_args!("the closed client still held {left}"), [shutdown, at]);
    Some(())
}
