//! A whole history as a terminal shows it.

use std::{collections::BTreeMap, time::Duration};

use anstyle::Style;

use super::{
    excerpt::{self, Stretch},
    terminal::{BAD, DOUBTFUL, FAINT, STRONG},
};
use crate::{
    judge::Finding,
    model::{
        check::Level,
        history::{Entry, History},
        scenario::Case,
    },
    support::text::{format_duration, format_instant},
};

const MAX_EVENTS: usize = 600;
/// A pause this long gets a line of its own.
const LONG_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Repeats {
    Folded,
    Shown,
}

/// Hands each line to `emit`.
pub(crate) fn print(
    history: &History,
    findings: &[Finding],
    repeats: Repeats,
    mut emit: impl FnMut(String),
) {
    let History { case, entries, .. } = history;
    let blamed: BTreeMap<_, _> = (findings.iter().rev())
        .flat_map(|finding| finding.evidence.iter().map(move |&index| (index, finding)))
        .collect();
    let marked = |index: usize| {
        let blame = blamed.get(&index).map(|finding| {
            let style = if finding.level == Level::Warning { DOUBTFUL } else { BAD };
            format!("  {style}<< {}{style:#}", finding.rule.id)
        });
        line(&entries[index], case) + &blame.unwrap_or_default()
    };
    if repeats == Repeats::Shown {
        return (0..entries.len()).map(marked).for_each(emit);
    }
    let aside = |text: String| format!("{FAINT}{:>14}  {text}{FAINT:#}", "...");
    let mut previous = Duration::ZERO;
    let evidence: Vec<_> = findings.iter().map(|finding| finding.evidence.clone()).collect();
    for Stretch { entries: range, shown } in excerpt::stretches(entries, &evidence, MAX_EVENTS) {
        if !shown {
            previous = entries[range.end - 1].time();
            emit(aside(format!("left out, {}", excerpt::summary(&entries[range]))));
            continue;
        }
        for index in excerpt::notable(entries, &evidence, range) {
            let pause =
                entries[index].time() - std::mem::replace(&mut previous, entries[index].time());
            if pause >= LONG_PAUSE {
                emit(aside(format!("idle for {}", format_duration(pause))));
            }
            emit(marked(index));
        }
    }
}

/// One event, with its time and its actor.
pub(crate) fn line(entry: &Entry, case: &Case) -> String {
    let (time, actor) = (format_instant(entry.time()), entry.actor());
    let style = match actor {
        "fault" => DOUBTFUL,
        "harness" => STRONG,
        _ => Style::new(),
    };
    format!("{FAINT}{time:>14}{FAINT:#}  {style}{actor:<7} {}{style:#}", entry.describe(case))
}
