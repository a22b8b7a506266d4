//! `clean-exit`: no process, socket or traffic outlives a close or an abandoned attempt.

use std::{collections::BTreeMap, time::Duration};

use mcp_fault_servers::{Action, Event as ServerEvent, fault::Stalled};

use super::{
    Coverage, Findings, Level,
    bounds::CLEAN_UP,
    run::{Operation, Run},
};
use crate::{
    model::{
        history::{Event, Stage},
        scenario::{ConfigEntry, Target, Verb},
    },
    support::text::{format_duration, plural},
};

/// Allows for a request that was on its way as the close returned.
const IN_FLIGHT: Duration = Duration::from_millis(250);

/// A socket or a process, by the entries that begin it, last use it and end it.
struct Life {
    opened: usize,
    used: usize,
    closed: Option<usize>,
    /// The server has stopped reading, so it cannot see the client leave.
    deaf: bool,
}

pub(super) fn judge(run: &Run<'_>, findings: &mut Findings) -> Coverage {
    let mut watched = false;
    for &target in run.case.servers() {
        let lives = lives(run, target);
        if run.is_stdio(target) {
            superseded(run, target, &lives, findings);
        }
        watched |= run.is_network_sound(target) && while_disabled(run, target, findings);
        let client = if run.case.scenario.is_pool() { target } else { Target::Main };
        let opens_or_closes = |op: &&Operation<'_>| {
            op.target == client && matches!(op.verb(), Verb::Connect | Verb::Close)
        };
        let transitions: Vec<_> = run.ops().filter(opens_or_closes).collect();
        for (index, close) in
            transitions.iter().enumerate().filter(|(_, op)| op.verb() == Verb::Close)
        {
            let Some(closed) = close.answered() else { continue };
            let reopened = transitions[index..].iter().find(|op| op.verb() == Verb::Connect);
            let until = reopened.map_or(run.entries.len(), |connect| connect.asked);
            watched |= !lives.is_empty() && run.between(closed, run.last()) > CLEAN_UP;
            if run.is_network_sound(target) {
                survivors(run, target, &lives, (close.asked, closed), until, findings);
                traffic(run, target, closed, until, findings);
            }
        }
    }
    leftovers(run, findings);
    Coverage::of(watched)
}

fn lives(run: &Run<'_>, target: Target) -> BTreeMap<u64, Life> {
    let mut lives = BTreeMap::new();
    for (at, event) in run.server_events(target, 0) {
        match event {
            ServerEvent::Opened { conn, .. } => {
                _ = lives.insert(*conn, Life { opened: at, used: at, closed: None, deaf: false })
            }
            ServerEvent::Received(received) => {
                _ = lives.entry(received.conn).and_modify(|life| life.used = at)
            }
            ServerEvent::Closed { conn, .. } => {
                _ = lives.entry(*conn).and_modify(|life| life.closed = Some(at))
            }
            _ => {}
        }
    }
    for (at, fired) in run.reading_stalls(target).filter(|_| !run.is_stdio(target)) {
        for (conn, life) in &mut lives {
            life.deaf |= fired.conn.map_or(life.opened < at, |hit| hit == *conn);
        }
    }
    lives
}

/// How long it went on after `since`, if that is too long.
fn overstay(run: &Run<'_>, life: &Life, since: usize) -> Option<Duration> {
    Some(run.between(since, life.closed.unwrap_or(run.last())))
        .filter(|&stay| stay > CLEAN_UP && !life.deaf)
}

/// A process that the client has replaced and no longer talks to is ended.
fn superseded(run: &Run<'_>, target: Target, lives: &BTreeMap<u64, Life>, findings: &mut Findings) {
    for (conn, old) in lives {
        // Two spawns may start in either order, so one that ended while `old` was in use replaced
        // nothing.
        let outlasts = |new: &&Life| new.closed.is_none_or(|closed| closed > old.used);
        let Some(new) = lives.range(conn + 1..).map(|(_, life)| life).find(outlasts) else {
            continue;
        };
        if let Some(stay) = overstay(run, old, new.opened.max(old.used)) {
            let has_exited = |(_, event): (usize, &ServerEvent)| match event {
                ServerEvent::Exited { conn: its, .. } => its == conn,
                _ => false,
            };
            let in_time =
                |(at, _): &(usize, &ServerEvent)| run.between(new.opened, *at) <= CLEAN_UP;
            let whose = if run.server_events(target, old.opened).take_while(in_time).any(has_exited)
            {
                "a descendant of "
            } else {
                ""
            };
            let message = format_args!(
                "{whose}process {conn} was left running for {} after the client replaced it",
                format_duration(stay)
            );
            let evidence =
                [old.opened, old.used, new.opened].into_iter().chain(run.cause_of(new.opened));
            findings.add("abandoned", Level::Practice, message, evidence);
        }
    }
}

/// Nothing is started for an entry that is switched off. Returns whether one was, for long enough
/// to tell.
fn while_disabled(run: &Run<'_>, target: Target, findings: &mut Findings) -> bool {
    let edits = |op: &&Operation<'_>| {
        op.target == target && matches!(op.verb(), Verb::Connect | Verb::Reconfigure)
    };
    let mut watched = false;
    for off in run.controls().filter(edits).filter(|op| op.request.entry == ConfigEntry::Disabled) {
        let on = run
            .controls()
            .filter(edits)
            .find(|op| op.asked > off.asked)
            .map_or(run.last(), |op| op.asked);
        let quiet = run.first_after(run.time(off.asked) + CLEAN_UP)..on;
        watched |= !quiet.is_empty();
        if let Some(&knock) = run.knocks(target).iter().find(|knock| quiet.contains(knock)) {
            let since = format_duration(run.between(off.asked, knock));
            let message =
                format_args!("the client tried to connect {since} after its entry was disabled");
            findings.add("disabled", Level::Practice, message, [off.asked, knock]);
        }
    }
    watched
}

fn survivors(
    run: &Run<'_>,
    target: Target,
    lives: &BTreeMap<u64, Life>,
    (asked, closed): (usize, usize),
    until: usize,
    findings: &mut Findings,
) {
    for (&conn, life) in lives.iter().filter(|(_, life)| life.opened < until && life.used < until) {
        let Some(stay) = overstay(run, life, closed).map(format_duration) else { continue };
        let farewells = run.server_events(target, asked).filter_map(|(at, event)| match event {
            ServerEvent::StdinClosed { conn: its, .. }
            | ServerEvent::Signalled { conn: its, .. }
            | ServerEvent::Exited { conn: its, .. } => (*its == conn).then_some(at),
            _ => None,
        });
        let evidence = [life.opened, asked, closed].into_iter().chain(farewells.take(4));
        if run.is_stdio(target) {
            // The specification speaks of the client's own child, and says nothing of descendants.
            let has_family = |action: &Action| match action {
                Action::Habits(habits) => habits.launcher || habits.helper,
                _ => false,
            };
            if run.fired(target).any(|(.., action)| has_family(action)) {
                let message = format_args!(
                    "a descendant of process {conn} was still running {stay} after the close"
                );
                findings.add("descendant", Level::Practice, message, evidence);
            } else {
                let message =
                    format_args!("process {conn} was still running {stay} after the close");
                let page = run.page("basic/lifecycle", "basic/transports/stdio");
                findings.add("child", Level::Should, message, evidence).cite(page);
            }
        } else if run.client.is_ours() || is_busy(run, target, life, closed) {
            findings.add(
                "socket",
                Level::Practice,
                format_args!("socket {conn} was still open {stay} after the close"),
                evidence,
            );
        }
    }
}

/// Whether a socket still waited for something. An idle one may belong to a pool that the whole
/// process shares.
fn is_busy(run: &Run<'_>, target: Target, life: &Life, closed: usize) -> bool {
    let Event::Server(ServerEvent::Received(last)) = &run.entries[life.used].event else {
        return false;
    };
    run.exchange(target, last.exchange).is_some_and(|exchange| {
        let finished = match exchange.responded {
            Some((at, responded)) if !responded.stream => Some(at),
            _ => exchange.ended.map(|(at, ..)| at),
        };
        run.between(closed, finished.unwrap_or(run.last())) > CLEAN_UP
    })
}

fn traffic(run: &Run<'_>, target: Target, closed: usize, until: usize, findings: &mut Findings) {
    let quiet = run
        .server_events(target, run.first_after(run.time(closed) + IN_FLIGHT))
        .take_while(|(at, _)| *at < until);
    for (at, event) in quiet {
        let is_new = match event {
            ServerEvent::Opened { .. } => run.is_stdio(target),
            ServerEvent::Refused => run.is_stdio(target) || run.between(closed, at) > CLEAN_UP,
            // A slow child reads late what was written in time, and a goodbye may follow the close.
            ServerEvent::Received(received) if !run.is_stdio(target) => {
                run.exchange(target, received.exchange).is_some_and(|exchange| {
                    let is_goodbye = exchange.verb() == Some("DELETE")
                        || exchange.method() == Some("notifications/cancelled");
                    let was_unread = run.fired(target).any(|(fired, _, action)| match action {
                        Action::Stall(stall) if fired < at => {
                            stall.lasting.is_some() || stall.what == Stalled::Reading
                        }
                        _ => false,
                    });
                    !was_unread && (!is_goodbye || run.between(closed, at) > CLEAN_UP)
                })
            }
            _ => false,
        };
        if is_new {
            let message = format_args!(
                "the client contacted the server {} after the close",
                format_duration(run.between(closed, at))
            );
            findings.add("traffic", Level::Practice, message, [closed, at]);
        }
    }
}

/// What the world saw the client hold at the very end, whatever the servers saw.
fn leftovers(run: &Run<'_>, findings: &mut Findings) {
    let Some(shutdown) = run.stage(Stage::Shutdown).filter(|_| findings.found.is_empty()) else {
        return;
    };
    let mut usages =
        run.entries[..run.scripted_end()].iter().enumerate().filter_map(|(at, entry)| match entry
            .event
        {
            Event::Usage(usage) => Some((at, usage)),
            _ => None,
        });
    let (Some((_, before)), Some((at, after))) = (usages.next(), usages.next_back()) else {
        return;
    };
    let all_closed =
        run.ops().filter(|op| op.verb() == Verb::Close).all(|close| close.answer.is_some());
    if run.between(shutdown, at) < CLEAN_UP || !all_closed {
        return;
    }
    let left = if after.processes > before.processes {
        plural((after.processes - before.processes) as usize, "descendant")
    } else if after.tasks.is_some()
        && run.client.is_ours()
        && after.descriptors > before.descriptors
    {
        // Only the simulation counts tasks, and only there is every descriptor the client's own.
        plural((after.descriptors - before.descriptors) as usize, "socket")
    } else {
        return;
    };
    findings.add(
        "leftovers",
        Level::Practice,
        format_args!("the closed client still held {left}"),
        [shutdown, at],
    );
}

#[cfg(test)]
mod tests;
