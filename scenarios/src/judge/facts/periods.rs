//! Stretches of a run, and lists of its entries, that can be searched without being scanned.

use std::ops::Range;

/// A stretch of time or of entries, with both of its ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::judge) struct Period<T> {
    pub from: T,
    pub until: T,
    /// The entry that began it.
    pub cause: usize,
}

/// Periods in order, with those that overlap joined.
#[derive(Debug, Default)]
pub(in crate::judge) struct Periods<T>(Vec<Period<T>>);

impl<T: Ord + Copy> Periods<T> {
    /// The first period that has a moment from `from` to `until`.
    pub fn touching(&self, from: T, until: T) -> Option<Period<T>> {
        let first = self.0.partition_point(|period| period.until < from);
        self.0.get(first).filter(|period| period.from <= until).copied()
    }
}

impl<T: Ord + Copy> FromIterator<Period<T>> for Periods<T> {
    fn from_iter<I: IntoIterator<Item = Period<T>>>(periods: I) -> Self {
        let mut periods = Vec::from_iter(periods);
        periods.sort_by_key(|period| period.from);
        periods.dedup_by(|next, kept| {
            let overlaps = next.from <= kept.until;
            if overlaps {
                kept.until = kept.until.max(next.until);
            }
            overlaps
        });
        Self(periods)
    }
}

/// Those of the `sorted` entries that are in `range`.
pub(in crate::judge) fn within(sorted: &[usize], range: Range<usize>) -> &[usize] {
    within_by(sorted, range, |at| *at)
}

/// The same for things that are sorted by the entry that `at` gives.
pub(in crate::judge) fn within_by<T>(
    sorted: &[T],
    range: Range<usize>,
    at: impl Fn(&T) -> usize,
) -> &[T] {
    let rest = &sorted[sorted.partition_point(|item| at(item) < range.start)..];
    &rest[..rest.partition_point(|item| at(item) < range.end)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_agrees_with_a_scan() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut draw = || {
            let from = rng.u32(..200);
            Period { from, until: from + rng.u32(..12), cause: 0 }
        };
        for count in 0..200 {
            let (all, probe) = (Vec::from_iter((0..count % 20).map(|_| draw())), draw());
            let scanned = all.iter().any(|it| it.from <= probe.until && it.until >= probe.from);
            let found = Periods::from_iter(all).touching(probe.from, probe.until);
            assert_eq!(found.is_some(), scanned);
        }
        assert_eq!(within(&[1, 3, 5, 7], 3..7), [3, 5]);
    }
}
