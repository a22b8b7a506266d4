//! `bounded`: memory, descriptors, idle CPU and log volume level off.

use std::{cmp::Reverse, time::Duration};

use mcp_fault_servers::{Action, fault::Inject};

use crate::{
    judge::{
        facts::{Facts, Server, within},
        ledger::Ledger,
    },
    model::{
        history::{Stage, Usage},
        rule::Reason,
    },
    support::text::format_duration,
};

type Gauge = fn(&Usage) -> Option<u64>;
type Sample<'a> = (usize, &'a Usage);

/// Each resource, with how much it may grow in both halves of the run before that counts as a leak.
const RESOURCES: [(&str, Gauge, u64); 4] = [
    ("processes", |usage| Some(usage.processes), 2),
    ("descriptors", |usage| Some(usage.descriptors), 16),
    ("tasks", |usage| usage.tasks, 32),
    ("KiB of memory", |usage| usage.memory_kib, 48 * 1024),
];
const SPARE_SOCKETS: usize = 500;
const LOG_BURST: u64 = 1_000;
const LOG_LINES_PER_SECOND: u64 = 10;
const SHORTEST_IDLE: Duration = Duration::from_secs(5);
/// A stretch with no more entries than this gave the client nothing to be busy with.
const IDLE_ENTRIES: usize = 40;

pub(super) fn judge(facts: &Facts<'_>, ledger: &mut Ledger<'_>) {
    facts.servers().iter().filter(|it| !it.is_stdio()).for_each(|it| sockets(facts, it, ledger));
    let calm = facts.stage(Stage::Calm).unwrap_or(usize::MAX);
    // The first sample is from before the client connected.
    let connected = facts.samples.get(1..).unwrap_or_default();
    growth(facts, &connected[..connected.partition_point(|(at, _)| *at < calm)], ledger);
    let mut since = None;
    for pair in facts.samples.windows(2) {
        // A burst lasts for as long as the log is ahead of its rate.
        let from = since.unwrap_or(pair[0]);
        since = log(facts, from, pair[1], ledger).then_some(from);
    }
    connected.windows(2).for_each(|pair| spin(facts, pair[0], pair[1], calm, ledger));
}

/// A pool may keep as many sockets as it has ever needed at once.
fn sockets(facts: &Facts<'_>, server: &Server<'_>, ledger: &mut Ledger<'_>) {
    let open = server.connections.values().map(|it| (it.opened, it.closed.map(|(at, _)| at)));
    let (most, at) = peak(open);
    if most <= SPARE_SOCKETS {
        return ledger.met_each("socket-flood", facts.stage(Stage::End));
    }
    let (needed, _) = peak(server.exchanges.iter().map(|it| (it.at, it.finished())));
    let (asked, _) = peak(facts.ops.iter().map(|op| (op.asked, op.answered())));
    if most <= SPARE_SOCKETS + needed.max(asked) {
        return ledger.met("socket-flood", at);
    }
    let excuse = facts.unseen(server, 0..at);
    let message = format_args!(
        "the client held {most} sockets open, and never used more than {needed} at once"
    );
    ledger.unmet("socket-flood", excuse, message, [at]);
}

/// The most spans that were open at once, and where that was first reached.
fn peak(spans: impl Iterator<Item = (usize, Option<usize>)>) -> (usize, usize) {
    let (starts, ends): (Vec<_>, Vec<_>) = spans.unzip();
    let mut ends: Vec<_> = ends.into_iter().flatten().collect();
    ends.sort_unstable();
    let open = |(place, &at): (usize, &usize)| {
        ((place + 1).saturating_sub(within(&ends, 0..at).len()), at)
    };
    starts.iter().enumerate().map(open).min_by_key(|(open, _)| Reverse(*open)).unwrap_or_default()
}

fn growth(facts: &Facts<'_>, samples: &[Sample<'_>], ledger: &mut Ledger<'_>) {
    // Without `/proc`, the live world sees nothing of a client but its log.
    let is_blind = |(_, usage): &Sample<'_>| {
        **usage == Usage { log_lines: usage.log_lines, ..Usage::default() }
    };
    if samples.len() < 3 || samples.iter().all(is_blind) {
        return;
    }
    let points = [samples[0], samples[samples.len() / 2], samples[samples.len() - 1]];
    // What the application has in flight is the application's to bound.
    let open = |at| facts.case.clients().iter().map(|&it| facts.open_in(it, at..at)).sum::<usize>();
    let in_flight = open(points[1].0).max(open(points[2].0)) as u64;
    for (what, gauge, slack) in RESOURCES {
        let [Some(first), Some(middle), Some(last)] = points.map(|(_, usage)| gauge(usage)) else {
            continue;
        };
        let slack = slack + if what == "processes" { 0 } else { 4 * in_flight };
        if middle.saturating_sub(first) > slack && last.saturating_sub(middle) > slack {
            let span = format_duration(facts.between(points[0].0, points[2].0));
            let message = format_args!(
                "the client held {first}, then {middle}, then {last} {what} over {span}"
            );
            ledger.broken("leak", message, points.map(|(at, _)| at));
        } else {
            ledger.met("leak", points[2].0);
        }
    }
}

/// The first injection before entry `until` that is `wanted`.
fn injection(facts: &Facts<'_>, until: usize, wanted: fn(&Inject) -> bool) -> Option<usize> {
    let mut fired = facts.servers().iter().flat_map(|server| server.fired_in(0..until));
    Some(fired.find(|it| matches!(&it.fault.action, Action::Inject(inject) if wanted(inject)))?.at)
}

/// Returns whether the log is within its burst, and ahead of its rate.
fn log(
    facts: &Facts<'_>,
    (from, before): Sample<'_>,
    (to, after): Sample<'_>,
    ledger: &mut Ledger<'_>,
) -> bool {
    let (span, lines) = (facts.between(from, to), after.log_lines.saturating_sub(before.log_lines));
    let ahead = lines.saturating_sub(LOG_LINES_PER_SECOND * span.as_secs());
    if ahead <= LOG_BURST {
        ledger.met("log-flood", to);
        return ahead > 0;
    }
    // Many clients let the child write to their own stderr, and those lines are not theirs.
    let flood =
        injection(facts, to, |inject| inject.stderr).filter(|_| facts.bounds.shares_process);
    let message = format_args!("the client logged {lines} lines in {}", format_duration(span));
    let evidence = [from, to].into_iter().chain(facts.cause_of(to));
    ledger.unmet("log-flood", flood.map(|at| Reason::SharedByProcess.at(at)), message, evidence);
    false
}

fn spin(
    facts: &Facts<'_>,
    (from, before): Sample<'_>,
    (to, after): Sample<'_>,
    calm: usize,
    ledger: &mut Ledger<'_>,
) {
    let span = facts.between(from, to);
    let may_be_reading = from < calm && injection(facts, to, |_| true).is_some();
    let is_idle = to - from <= IDLE_ENTRIES && span >= SHORTEST_IDLE && !may_be_reading;
    let Some(total) = after.cpu_ms.filter(|_| is_idle) else { return };
    let cpu = Duration::from_millis(total.saturating_sub(before.cpu_ms.unwrap_or(0)));
    if cpu <= span / 2 {
        return ledger.met("spin", to);
    }
    let (cpu, span) = (format_duration(cpu), format_duration(span));
    let message = format_args!("the client used {cpu} of CPU in {span}, with nothing to do");
    ledger.broken("spin", message, [from, to].into_iter().chain(facts.cause_of(to)));
}
