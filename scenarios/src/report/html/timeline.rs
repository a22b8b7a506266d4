//! One run as the page draws it: rows, which are events or folds, and bars from one row to another.
//!
//! A page holds hundreds of these, so rows and bars are arrays. `data.js` names their members.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use mcp_fault_servers::{
    Event as ServerEvent, Transport,
    event::{Responded, Side},
};
use serde::Serialize;

use crate::{
    model::{
        adapter::OpId,
        history::{Entry, Event, History},
        scenario::Target,
    },
    report::excerpt::{self, Stretch},
    support::text::{clip, format_duration, printable},
};

/// The folds of one timeline share so many events, but each holds its first few.
const MAX_FOLDED_EVENTS: usize = 400;
const MIN_EVENTS_OF_A_FOLD: usize = 40;

/// For each row that is a fold: the time, actor and text of its first events.
pub(super) type Folded = BTreeMap<usize, Vec<(u64, &'static str, String)>>;

#[derive(Default, Serialize)]
pub(super) struct Timeline {
    rows: Vec<Row>,
    bars: Vec<Bar>,
    /// For each finding, the rows that show it.
    evidence: Vec<Vec<usize>>,
    /// The number of events in the history, folded ones included.
    events: usize,
}

/// Its time, actor, text and mark, and the id of the bar that it belongs to.
#[derive(Serialize)]
struct Row(u64, &'static str, String, &'static str, Option<usize>);

/// Its id, lane, first and last row, label and tone, and how long it lasted.
#[derive(Serialize)]
struct Bar(usize, &'static str, usize, usize, String, &'static str, String);

/// Something that begins and ends.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Interval {
    Operation(OpId),
    State,
    Connection(u64),
    Session(u64),
    Network(u8),
}

/// Where a bar begins or ends. The entry at which it begins is its id.
#[derive(Clone, Copy)]
struct Place {
    entry: usize,
    row: usize,
}

impl Timeline {
    /// Shows at most `limit` events. `evidence` has the entries of each finding.
    pub fn new(history: &History, evidence: &[Vec<usize>], limit: usize) -> (Self, Folded) {
        let timeline = Self { events: history.entries.len(), ..Self::default() };
        let mut builder = TimelineBuilder {
            history,
            timeline,
            open: BTreeMap::new(),
            connections: BTreeMap::new(),
        };
        let (mut first_entries, mut folds) = (Vec::new(), Vec::new());
        for Stretch { entries, shown } in excerpt::stretches(&history.entries, evidence, limit) {
            if shown {
                for index in excerpt::notable(&history.entries, evidence, entries) {
                    first_entries.push(index);
                    builder.show(index);
                }
            } else {
                folds.push((first_entries.len(), entries.clone()));
                first_entries.push(entries.start);
                builder.fold(entries);
            }
        }
        let row_of = |&index: &usize| {
            first_entries.partition_point(|&first| first <= index).saturating_sub(1)
        };
        let evidence = evidence.iter().map(|cited| cited.iter().map(row_of).collect()).collect();
        let share = (MAX_FOLDED_EVENTS / folds.len().max(1)).max(MIN_EVENTS_OF_A_FOLD);
        let start_of = |(row, range): (usize, Range<usize>)| {
            let entries = history.entries[range].iter().take(share);
            (row, entries.map(|it| (it.ms, it.actor(), it.describe(&history.case))).collect())
        };
        (Self { evidence, ..builder.finish() }, folds.into_iter().map(start_of).collect())
    }
}

struct TimelineBuilder<'a> {
    history: &'a History,
    timeline: Timeline,
    open: BTreeMap<(Target, Interval), Place>,
    /// The connection of each exchange.
    connections: BTreeMap<(Target, u64), u64>,
}

impl TimelineBuilder<'_> {
    fn show(&mut self, index: usize) {
        let entry = &self.history.entries[index];
        let bar = self.follow(index);
        let row = Row(
            entry.ms,
            entry.actor(),
            entry.describe(&self.history.case),
            mark(&entry.event, self.history.case.server(entry.server).transport),
            bar,
        );
        self.timeline.rows.push(row);
    }

    fn fold(&mut self, range: Range<usize>) {
        let entries = &self.history.entries[range.clone()];
        range.for_each(|index| _ = self.follow(index));
        self.timeline.rows.push(Row(entries[0].ms, "fold", excerpt::summary(entries), "", None));
    }

    /// Begins and ends the bars that an entry does, at the next row. Returns the bar that it
    /// belongs to.
    fn follow(&mut self, index: usize) -> Option<usize> {
        let entry = &self.history.entries[index];
        let here = Place { entry: index, row: self.timeline.rows.len() };
        let key = (entry.server, self.interval(entry)?);
        let ended = ends(&entry.event).then(|| self.open.remove(&key)).flatten();
        // A bar that lies within one fold is not drawn.
        if let Some(from) = ended.filter(|from| from.row != here.row) {
            self.draw(from, here.row, Some(entry));
        }
        if begins(&entry.event) || self.leaves_descendants(index) {
            self.open.insert(key, here);
        }
        let has_exited = matches!(entry.event, Event::Server(ServerEvent::Exited { .. }));
        let own = ended.as_ref().filter(|_| has_exited).or(self.open.get(&key));
        own.or(ended.as_ref()).map(|from| from.entry)
    }

    /// Whether a process exits at this entry, and the rest of its group does not go with it.
    fn leaves_descendants(&self, index: usize) -> bool {
        let exit = &self.history.entries[index];
        let Event::Server(ServerEvent::Exited { conn, .. }) = exit.event else { return false };
        let mut at_once = self.history.entries[index..].iter().take_while(|it| it.ms == exit.ms);
        !at_once.any(|it| {
            matches!(it.event, Event::Server(ServerEvent::Closed { conn: own, .. }) if own == conn)
        })
    }

    fn interval(&mut self, entry: &Entry) -> Option<Interval> {
        let event = match &entry.event {
            Event::Asked(asked) => return Some(Interval::Operation(asked.id)),
            Event::Answered { id, .. } | Event::Cancelled { id } => {
                return Some(Interval::Operation(*id));
            }
            Event::State(_) => return Some(Interval::State),
            Event::Network { fault, .. } => return Some(Interval::Network(*fault as u8)),
            Event::Server(event) => event,
            _ => return None,
        };
        Some(match event {
            ServerEvent::Opened { conn, .. }
            | ServerEvent::Closed { conn, .. }
            | ServerEvent::StdinClosed { conn, .. }
            | ServerEvent::Signalled { conn, .. }
            | ServerEvent::Exited { conn, .. } => Interval::Connection(*conn),
            ServerEvent::Sent(sent) => Interval::Connection(sent.conn),
            ServerEvent::Received(received) => {
                self.connections.insert((entry.server, received.exchange), received.conn);
                Interval::Connection(received.conn)
            }
            ServerEvent::Responded(Responded { exchange, .. })
            | ServerEvent::StreamEnded { exchange, .. } => {
                Interval::Connection(*self.connections.get(&(entry.server, *exchange))?)
            }
            // On stdio a session is a process, which has its bar already.
            ServerEvent::SessionStarted { session, .. }
            | ServerEvent::SessionEnded { session, .. }
                if !self.is_stdio(entry) =>
            {
                Interval::Session(*session)
            }
            _ => return None,
        })
    }

    fn is_stdio(&self, entry: &Entry) -> bool {
        self.history.case.server(entry.server).transport == Transport::Stdio
    }

    fn draw(&mut self, from: Place, to: usize, end: Option<&Entry>) {
        let start = &self.history.entries[from.entry];
        let (lane, label, tone) = match &start.event {
            Event::Asked(asked) => {
                let tone = match end.map(|end| &end.event) {
                    Some(Event::Answered { outcome, .. }) if outcome.is_success() => "good",
                    Some(_) => "bad",
                    None => "doubtful",
                };
                let what = asked.tool.clone().unwrap_or_else(|| asked.op.to_string());
                ("app", format!("#{} {what}", asked.id), tone)
            }
            Event::State(state) => ("client", state.clone(), tone_of(state)),
            Event::Server(ServerEvent::Opened { conn, .. }) => {
                let noun = if self.is_stdio(start) { "process" } else { "socket" };
                ("wire", format!("{noun} {conn}"), "busy")
            }
            Event::Server(ServerEvent::Exited { conn, .. }) => {
                ("wire", format!("what process {conn} left running"), "doubtful")
            }
            Event::Server(ServerEvent::SessionStarted { session, .. }) => {
                ("server", format!("session {session}"), "quiet")
            }
            Event::Network { fault, .. } => ("fault", format!("network {fault}"), "fault"),
            _ => return,
        };
        let server = if start.server == Target::Second { "[second] " } else { "" };
        let label = printable(&format!("{server}{}", clip(&label, 40)));
        let lasted = end.map_or("to the end".to_owned(), |end| {
            format_duration(Duration::from_millis(end.ms - start.ms))
        });
        self.timeline.bars.push(Bar(from.entry, lane, from.row, to, label, tone, lasted));
    }

    fn finish(mut self) -> Timeline {
        let last = self.timeline.rows.len().saturating_sub(1);
        for from in std::mem::take(&mut self.open).into_values() {
            self.draw(from, last, None);
        }
        self.timeline.bars.sort_by_key(|bar| bar.0);
        self.timeline
    }
}

fn begins(event: &Event) -> bool {
    matches!(
        event,
        Event::Asked(_)
            | Event::State(_)
            | Event::Network { active: true, .. }
            | Event::Server(ServerEvent::Opened { .. } | ServerEvent::SessionStarted { .. })
    )
}

fn ends(event: &Event) -> bool {
    matches!(
        event,
        Event::Answered { .. }
            | Event::State(_)
            | Event::Network { active: false, .. }
            | Event::Server(
                ServerEvent::Closed { .. }
                    | ServerEvent::Exited { .. }
                    | ServerEvent::SessionEnded { .. }
            )
    )
}

fn tone_of(state: &str) -> &'static str {
    match state {
        "serving" => "good",
        "connecting" => "busy",
        "backoff" => "doubtful",
        "parked" => "parked",
        _ => "quiet",
    }
}

/// The symbol for an event that no bar shows.
fn mark(event: &Event, transport: Transport) -> &'static str {
    match event {
        // The process's exit says it all.
        Event::Server(ServerEvent::Closed { .. } | ServerEvent::SessionEnded { .. })
            if transport == Transport::Stdio =>
        {
            ""
        }
        Event::Crash(_) | Event::EnvironmentLost {} | Event::Server(ServerEvent::Violation(_)) => {
            "breach"
        }
        Event::Unreachable {} | Event::Server(ServerEvent::Refused) => "refusal",
        Event::Server(ServerEvent::Fired(_)) => "fault",
        Event::Server(ServerEvent::Received(_)) => "request",
        Event::Server(ServerEvent::Sent(_) | ServerEvent::Responded(_)) => "reply",
        Event::Server(
            ServerEvent::Closed { by: Side::Server, .. }
            | ServerEvent::Exited { by: Side::Server, .. }
            | ServerEvent::SessionEnded { by: Side::Server, .. }
            | ServerEvent::StreamEnded { by: Side::Server, complete: false, .. },
        ) => "cut",
        Event::Cancelled { .. }
        | Event::Login {}
        | Event::Server(
            ServerEvent::StdinClosed { .. }
            | ServerEvent::Signalled { .. }
            | ServerEvent::ToolRan { .. }
            | ServerEvent::ToolsChanged { .. }
            | ServerEvent::Grant { .. },
        ) => "event",
        Event::Stage(_) | Event::Stopped(_) => "stage",
        _ => "",
    }
}
