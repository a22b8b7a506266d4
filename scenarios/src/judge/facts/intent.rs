//! What the application wanted of a client at each moment.

use std::ops::Range;

use super::{
    Facts, Operation,
    periods::{Period, Periods, within, within_by},
};
use crate::{
    judge::ledger::Excuse,
    model::{
        rule::Reason,
        scenario::{Target, Verb},
    },
};

#[derive(Default)]
pub(super) struct Intent {
    /// Where any operation was asked.
    asked: Vec<usize>,
    /// Where any operation ended.
    answered: Vec<usize>,
    /// The operations that ask for a new connection or for none, by their place among all.
    controls: Vec<usize>,
    /// Those of them that are a `connect` or a `close`.
    transitions: Vec<usize>,
    /// While one of them was under way.
    changing: Periods<usize>,
    /// Where the application ended a connection or an attempt.
    interruptions: Vec<usize>,
}

impl Intent {
    pub fn of(facts: &Facts<'_>, target: Target) -> Self {
        let ops = || facts.ops.iter().enumerate().filter(|(_, op)| op.target == target);
        let controls = || ops().filter(|(_, op)| op.is_control());
        let under_way = |(_, op): (usize, &Operation<'_>)| Period {
            from: op.asked,
            until: op.answered().unwrap_or(usize::MAX),
            cause: op.asked,
        };
        let interruption = |(_, op): (usize, &Operation<'_>)| match op.verb() {
            Verb::Connect => op.cancelled,
            _ => Some(op.asked),
        };
        let sorted = |mut entries: Vec<usize>| {
            entries.sort_unstable();
            entries
        };
        let transitions =
            controls().filter(|(_, op)| matches!(op.verb(), Verb::Connect | Verb::Close));
        Self {
            asked: ops().map(|(_, op)| op.asked).collect(),
            answered: sorted(ops().filter_map(|(_, op)| op.answered()).collect()),
            controls: controls().map(|(place, _)| place).collect(),
            transitions: transitions.map(|(place, _)| place).collect(),
            changing: controls().map(under_way).collect(),
            interruptions: sorted(controls().filter_map(interruption).collect()),
        }
    }
}

impl<'a> Facts<'a> {
    /// What was wanted of the client that uses this server. Outside a pool there is only one.
    fn intent(&self, target: Target) -> &Intent {
        let own = &self.intents[target as usize];
        if own.asked.is_empty() { &self.intents[Target::Main as usize] } else { own }
    }

    /// Where operations were asked of the client within `range`.
    pub fn asked_in(&self, target: Target, range: Range<usize>) -> &[usize] {
        within(&self.intent(target).asked, range)
    }

    /// How many operations were open at some entry of `range`.
    pub fn open_in(&self, target: Target, range: Range<usize>) -> usize {
        let ended = within(&self.intent(target).answered, 0..range.start).len();
        self.asked_in(target, 0..range.end).len().saturating_sub(ended)
    }

    /// The operations within `range` that ask for a new connection, or for none.
    pub fn controls_in(
        &self,
        target: Target,
        range: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = &Operation<'a>> + Clone {
        self.ops_among(&self.intent(target).controls, range)
    }

    /// Each `connect` and `close` within `range`.
    pub fn transitions_in(
        &self,
        target: Target,
        range: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = &Operation<'a>> + Clone {
        self.ops_among(&self.intent(target).transitions, range)
    }

    fn ops_among<'f>(
        &'f self,
        places: &'f [usize],
        range: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = &'f Operation<'a>> + Clone {
        within_by(places, range, |&place| self.ops[place].asked).iter().map(|&it| &self.ops[it])
    }

    /// The application ended a connection or an attempt within `range`.
    pub fn interrupted(&self, target: Target, range: Range<usize>) -> Option<Excuse> {
        let first = within(&self.intent(target).interruptions, range).first()?;
        Some(Reason::ApplicationInterrupted.at(*first))
    }

    /// The application was changing the connection at some entry of `range`, or wanted none.
    pub fn unsettled(&self, target: Target, range: Range<usize>) -> Option<Excuse> {
        let changing =
            self.intent(target).changing.touching(range.start, range.end.checked_sub(1)?);
        let latest = self.transitions_in(target, 0..range.start).next_back();
        let closed = latest.filter(|op| op.verb() == Verb::Close).map(|close| close.asked);
        Some(Reason::ApplicationInterrupted.at(changing.map(|it| it.cause).or(closed)?))
    }
}
