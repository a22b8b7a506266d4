//! The client's profile: how it behaved on each transport and revision, as the runs measured it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use mcp_fault_servers::{Revision, Transport};
use serde::Serialize;

use super::RunRecord;
use crate::{
    model::{
        measured::{Outage, Resends, Wait},
        scenario::Verb,
    },
    support::text::{format_duration, plural},
};

const TIMEOUTS: [(Verb, &str); 4] = [
    (Verb::Connect, "Timeout of the handshake"),
    (Verb::Tools, "Timeout of a listing"),
    (Verb::Call, "Timeout of a call"),
    (Verb::Close, "Timeout of the DELETE at a close"),
];

#[derive(Debug, Default, Serialize)]
pub(super) struct ClientProfile(Vec<Behaviour>);

#[derive(Debug, Serialize)]
struct Behaviour {
    transport: Transport,
    revision: Revision,
    /// Runs in which a call succeeded after the faults, and runs in which none did.
    survived: usize,
    stayed_dead: usize,
    /// Runs in which the client crashed before that could be tried.
    crashed: usize,
    /// For each length of outage, the run with the median lag.
    outages: Vec<Outage>,
    timeouts: Vec<Timeout>,
    read_only: Resends,
    side_effects: Resends,
}

#[derive(Debug, Serialize)]
struct Timeout {
    op: Verb,
    /// The shortest and the longest wait that the client ended by itself.
    range_ms: Option<(u64, u64)>,
    /// The longest wait that it did not.
    none_in_ms: Option<u64>,
}

/// The profile in words. The first cell of a row is its label.
#[derive(Serialize)]
pub(super) struct Table {
    pub head: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl ClientProfile {
    pub fn of(runs: &[RunRecord]) -> Self {
        let mut columns = BTreeMap::<_, Vec<_>>::new();
        for run in runs.iter().filter(|run| run.virtual_ms > 0) {
            columns.entry((run.transport, run.revision)).or_default().push(run);
        }
        Self(columns.into_values().map(|runs| Behaviour::of(&runs)).collect())
    }

    /// Whether it has timed anything. One scenario's counts alone tell little.
    pub fn has_times(&self) -> bool {
        self.0.iter().any(|it| !it.outages.is_empty() || it.timeouts.len() > 1)
    }

    /// Leaves out each row that nothing was measured for, and each column with no time in it,
    /// unless none has one.
    pub fn table(&self) -> Table {
        let is_timed = |it: &Behaviour| !it.outages.is_empty() || !it.timeouts.is_empty();
        let any_is_timed = self.0.iter().any(is_timed);
        let columns: Vec<_> = self.0.iter().filter(|it| is_timed(it) || !any_is_timed).collect();
        let mut rows = Vec::new();
        let mut row = |label: &str, cell: &dyn Fn(&Behaviour) -> Option<String>| {
            let cells: Vec<_> = columns.iter().map(|it| cell(it)).collect();
            if cells.iter().any(Option::is_some) {
                let cells = cells.into_iter().map(|cell| cell.unwrap_or("-".to_owned()));
                rows.push([label.to_owned()].into_iter().chain(cells).collect());
            }
        };
        row("Reconnects after an outage", &|it| {
            share(it.outages.iter().filter(|it| it.lag_ms.is_some()).count(), it.outages.len())
        });
        row("Works again after the faults", &|it| {
            share(it.survived, it.survived + it.stayed_dead + it.crashed)
        });
        let outages = self.0.iter().flat_map(|it| &it.outages);
        for ms in outages.map(|it| it.outage_ms).collect::<BTreeSet<_>>() {
            row(&format!("First success after {} down", length(ms)), &|it| {
                let outage = it.outages.iter().find(|it| it.outage_ms == ms)?;
                let lag = outage.lag_ms.map_or("never".to_owned(), length);
                Some(format!("{lag}, {}", plural(outage.attempts, "attempt")))
            });
        }
        for (op, label) in TIMEOUTS {
            row(label, &|it| it.timeouts.iter().find(|it| it.op == op).map(Timeout::words));
        }
        row("Resends a lost read-only call", &|it| share(it.read_only.resent, it.read_only.lost));
        row("Resends a lost call with effects", &|it| {
            share(it.side_effects.resent, it.side_effects.lost)
        });
        let columns = columns.iter().map(|it| format!("{} {}", it.transport, it.revision));
        Table { head: [String::new()].into_iter().chain(columns).collect(), rows }
    }
}

fn length(ms: u64) -> String {
    format_duration(Duration::from_millis(ms))
}

fn share(count: usize, of: usize) -> Option<String> {
    Some(match count {
        _ if of == 0 => return None,
        0 => "never".to_owned(),
        _ if count == of => "always".to_owned(),
        _ => format!("{count} of {of} times"),
    })
}

impl Behaviour {
    fn of(runs: &[&RunRecord]) -> Self {
        let count = |survived| runs.iter().filter(|run| run.survived == Some(survived)).count();
        let has_crashed =
            |run: &RunRecord| run.findings.iter().any(|it| it.rule_id == "contained/crash");
        let measured = || runs.iter().map(|run| &run.measured);
        let mut outages: Vec<_> = measured().filter_map(|it| it.outage).collect();
        outages.sort_by_key(|it| (it.outage_ms, it.lag_ms.unwrap_or(u64::MAX), it.attempts));
        let alike = outages.chunk_by(|a, b| a.outage_ms == b.outage_ms);
        let waits: Vec<_> = measured().flat_map(|it| &it.waits).collect();
        let add = |sum: Resends, more: Resends| Resends {
            lost: sum.lost.saturating_add(more.lost),
            resent: sum.resent.saturating_add(more.resent),
        };
        Self {
            transport: runs[0].transport,
            revision: runs[0].revision,
            survived: count(true),
            stayed_dead: count(false),
            crashed: runs.iter().filter(|run| run.survived.is_none() && has_crashed(run)).count(),
            outages: alike.map(|alike| alike[alike.len() / 2]).collect(),
            timeouts: TIMEOUTS.iter().filter_map(|(op, _)| Timeout::of(*op, &waits)).collect(),
            read_only: measured().map(|it| it.read_only).fold(Resends::default(), add),
            side_effects: measured().map(|it| it.side_effects).fold(Resends::default(), add),
        }
    }
}

impl Timeout {
    fn of(op: Verb, waits: &[&Wait]) -> Option<Self> {
        let lengths = |timed_out| {
            let waits = waits.iter().filter(move |it| it.op == op && it.timed_out == timed_out);
            waits.map(|it| it.waited_ms)
        };
        let (range_ms, none_in_ms) =
            (lengths(true).min().zip(lengths(true).max()), lengths(false).max());
        (range_ms.is_some() || none_in_ms.is_some()).then_some(Self { op, range_ms, none_in_ms })
    }

    fn words(&self) -> String {
        // Latency adds a little to each wait.
        let rounded =
            |ms: u64| length(if ms < 1_000 { ms } else { ms.saturating_add(500) / 1_000 * 1_000 });
        match (self.range_ms.map(|(low, high)| (rounded(low), rounded(high))), self.none_in_ms) {
            (Some((low, _)), Some(_)) => format!("{low}, or none"),
            (Some((low, high)), None) if low == high => low,
            (Some((low, high)), None) => format!("{low} to {high}"),
            (None, ms) => format!("none in {}", length(ms.unwrap_or_default() / 60_000 * 60_000)),
        }
    }
}
