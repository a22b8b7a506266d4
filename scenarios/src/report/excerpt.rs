//! Chooses which of a long history's entries a reader is shown: the evidence, and whatever is not a
//! repeat.

use std::{
    collections::{HashMap, HashSet},
    mem::{Discriminant, discriminant},
    ops::Range,
    time::Duration,
};

use mcp_fault_servers::{Event as ServerEvent, event::Message};

use crate::{
    model::{
        history::{Entry, Event, Stage},
        scenario::{Target, Verb},
    },
    support::text::{format_duration, plural},
};

/// Entries closer together than this are one burst, which is shown or folded as a whole.
const BURST_GAP_MS: u64 = 50;
const MAX_BURST: usize = 24;
/// Something that has been shown this often is a repeat.
const MAX_SHOWN: u32 = 2;
/// Folding fewer entries than this would save the reader nothing.
const MIN_FOLD: usize = 24;

/// Consecutive entries, by index.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Stretch {
    pub entries: Range<usize>,
    pub shown: bool,
}

/// Divides the whole history into shown and folded stretches, with at most `limit` entries shown.
pub(super) fn stretches(entries: &[Entry], evidence: &[Vec<usize>], limit: usize) -> Vec<Stretch> {
    let mut bursts = bursts(entries);
    let mut wanted: Vec<_> = priorities(entries, &bursts, evidence).into_iter().zip(0..).collect();
    wanted.sort_unstable();
    let mut room = limit;
    let mut show = |stretch: &mut Stretch| {
        if let Some(left) = room.checked_sub(stretch.entries.len()) {
            (room, stretch.shown) = (left, true);
        }
    };
    for (_, index) in wanted.into_iter().filter(|(priority, _)| *priority != Priority::Repeat) {
        show(&mut bursts[index]);
    }
    let mut stretches = join(&bursts);
    stretches.iter_mut().filter(|fold| !fold.shown && fold.entries.len() < MIN_FOLD).for_each(show);
    join(&stretches)
}

/// The entries of a shown stretch, less the samples of the client's resources that no finding
/// cites.
pub(super) fn notable(
    entries: &[Entry],
    evidence: &[Vec<usize>],
    range: Range<usize>,
) -> impl Iterator<Item = usize> {
    range.filter(|index| {
        !is_sample(&entries[*index]) || evidence.iter().any(|cited| cited.contains(index))
    })
}

fn is_sample(entry: &Entry) -> bool {
    matches!(entry.event, Event::Usage(_))
}

/// What a folded stretch holds: `412 events in 2h 5m: 25 faults, 25 connections, 60 calls, 58
/// errors`.
pub(super) fn summary(entries: &[Entry]) -> String {
    let mut counts = [(0, "fault"), (0, "connection"), (0, "call"), (0, "error")];
    for entry in entries {
        let which = match &entry.event {
            Event::Server(ServerEvent::Fired(_)) | Event::Network { active: true, .. } => 0,
            Event::Server(ServerEvent::Opened { .. } | ServerEvent::Refused)
            | Event::Unreachable {} => 1,
            Event::Asked(asked) if asked.op == Verb::Call => 2,
            Event::Answered { outcome, .. } if !outcome.is_success() => 3,
            _ => continue,
        };
        counts[which].0 += 1;
    }
    let ms = entries.first().zip(entries.last()).map_or(0, |(first, last)| last.ms - first.ms);
    let whole = format!(
        "{} in {}",
        plural(entries.len(), "event"),
        format_duration(Duration::from_millis(ms))
    );
    let parts: Vec<_> = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, noun)| plural(*count, noun))
        .collect();
    if parts.is_empty() { whole } else { format!("{whole}: {}", parts.join(", ")) }
}

fn bursts(entries: &[Entry]) -> Vec<Stretch> {
    let mut start = 0;
    (entries.chunk_by(|a, b| b.ms - a.ms < BURST_GAP_MS))
        .flat_map(|burst| burst.chunks(MAX_BURST))
        .map(|burst| {
            start += burst.len();
            Stretch { entries: start - burst.len()..start, shown: false }
        })
        .collect()
}

fn join(stretches: &[Stretch]) -> Vec<Stretch> {
    (stretches.chunk_by(|a, b| a.shown == b.shown))
        .map(|run| Stretch {
            entries: run[0].entries.start..run[run.len() - 1].entries.end,
            ..run[0]
        })
        .collect()
}

/// Why a burst should be shown, from the strongest reason to none.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    Evidence,
    /// It is next to the evidence, or begins a stage.
    Context,
    /// The client enters a state for the first time.
    Milestone,
    /// Something in it has been seen only this many times before.
    Novel(u32),
    Repeat,
}

fn priorities(entries: &[Entry], bursts: &[Stretch], evidence: &[Vec<usize>]) -> Vec<Priority> {
    // These are only looked up, so their order does not matter.
    let (mut seen, mut seen_after_pause) = (HashMap::new(), HashMap::new());
    let mut states = HashSet::new();
    let (mut priorities, mut previous_ms) = (Vec::with_capacity(bursts.len()), 0);
    for Stretch { entries: range, .. } in bursts {
        let mut priority = Priority::Repeat;
        let mut note = |times: &mut u32| {
            if *times < MAX_SHOWN {
                priority = priority.min(Priority::Novel(*times));
                *times += 1;
            }
        };
        let burst = &entries[range.clone()];
        for entry in burst.iter().filter(|entry| !is_sample(entry)) {
            note(seen.entry(shape(entry)).or_default());
            // A pause of a new length is news too: that is how a backoff shows.
            let pause = entry.ms - std::mem::replace(&mut previous_ms, entry.ms);
            if pause >= BURST_GAP_MS {
                note(seen_after_pause.entry((pause.ilog2(), shape(entry))).or_default());
            }
        }
        for entry in burst {
            if matches!(&entry.event, Event::State(state) if states.insert(state)) {
                priority = Priority::Milestone;
            }
        }
        if burst.iter().any(|entry| matches!(entry.event, Event::Stage(_) | Event::Stopped(_))) {
            priority = Priority::Context;
        }
        // The way back to health is worth seeing, although it repeats the first connection.
        if burst.iter().any(|entry| entry.event == Event::Stage(Stage::Calm)) {
            seen.clear();
        }
        priorities.push(priority);
    }
    for &index in evidence.iter().flatten().filter(|&&index| index < entries.len()) {
        let cited = bursts.partition_point(|burst| burst.entries.end <= index);
        for near in priorities.iter_mut().take(cited + 2).skip(cited.saturating_sub(1)) {
            *near = (*near).min(Priority::Context);
        }
        priorities[cited] = Priority::Evidence;
    }
    priorities
}

/// What is left of an entry without its time and its serial numbers.
#[derive(PartialEq, Eq, Hash)]
struct Shape<'a> {
    is_main: bool,
    kind: (Discriminant<Event>, Option<Discriminant<ServerEvent>>),
    word: &'a str,
    number: i64,
}

fn shape(entry: &Entry) -> Shape<'_> {
    fn summary_of(message: Option<&Message>) -> (&str, i64) {
        message.map_or(("", 0), |m| (m.method.as_deref().unwrap_or("reply"), m.error.unwrap_or(0)))
    }
    let (word, number) = match &entry.event {
        Event::Asked(asked) => (asked.tool.as_deref().unwrap_or(""), asked.op as i64),
        Event::Answered { outcome, .. } => ("", outcome.is_success().into()),
        Event::State(state) => (state.as_str(), 0),
        Event::Server(ServerEvent::Received(received)) => summary_of(received.message.as_deref()),
        Event::Server(ServerEvent::Sent(sent)) => summary_of(sent.message.as_deref()),
        Event::Server(ServerEvent::Responded(responded)) => ("", responded.status.into()),
        Event::Server(ServerEvent::Fired(fired)) => ("", fired.fault as i64),
        Event::Server(ServerEvent::Violation(violation)) => (violation.rule.as_str(), 0),
        _ => ("", 0),
    };
    let at_server =
        if let Event::Server(event) = &entry.event { Some(discriminant(event)) } else { None };
    Shape {
        is_main: entry.server == Target::Main,
        kind: (discriminant(&entry.event), at_server),
        word,
        number,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One state a minute.
    fn states(names: impl IntoIterator<Item = impl ToString>) -> Vec<Entry> {
        let entry = |(minute, name): (u64, String)| Entry {
            ms: minute * 60_000,
            server: Target::Main,
            event: Event::State(name),
        };
        (0..).zip(names.into_iter().map(|name| name.to_string())).map(entry).collect()
    }

    fn shown(stretches: &[Stretch]) -> Vec<usize> {
        stretches
            .iter()
            .filter(|stretch| stretch.shown)
            .flat_map(|stretch| stretch.entries.clone())
            .collect()
    }

    #[test]
    fn repeats_are_folded_but_news_and_evidence_among_them_are_not() {
        let entries =
            states((0..1_000).map(|index| if index == 400 { "parked" } else { "backoff" }));
        assert_eq!(shown(&stretches(&entries, &[vec![700]], 100)), [0, 1, 2, 400, 699, 700, 701]);
    }

    #[test]
    fn the_first_parking_is_shown_however_much_is_new_before_it() {
        let mut entries =
            states((0..200).map(|index| if index == 150 { "parked" } else { "backoff" }));
        for (index, entry) in entries.iter_mut().enumerate().take(100) {
            let fired = serde_json::json!({"type": "fired", "fault": index});
            entry.event = Event::Server(serde_json::from_value(fired).unwrap());
        }
        assert!(shown(&stretches(&entries, &[], 20)).contains(&150));
    }

    #[test]
    fn a_few_repeats_are_not_worth_a_fold() {
        assert_eq!(
            stretches(&states(["backoff"; 20]), &[], 100),
            [Stretch { entries: 0..20, shown: true }]
        );
    }

    #[test]
    fn past_the_limit_the_evidence_stays_and_every_entry_is_accounted_for() {
        let stretches = stretches(&states(0..1_000), &[vec![900]], 5);
        assert_eq!(shown(&stretches), [0, 1, 899, 900, 901]);
        assert!(stretches.iter().flat_map(|stretch| stretch.entries.clone()).eq(0..1_000));
    }

    #[test]
    fn a_summary_counts_what_is_folded() {
        let mut entries = states(["backoff"; 3]);
        entries[1].event = Event::Unreachable {};
        assert_eq!(summary(&entries), "3 events in 2m: 1 connection");
    }
}
