//! The generator's only source of chance.

use mcp_fault_servers::Span;

pub(super) const fn ms(millis: u64) -> Span {
    Span::from_millis(millis)
}

pub(super) const fn secs(seconds: u64) -> Span {
    Span::from_secs(seconds)
}

pub(super) fn later(at: Span, by: Span) -> Span {
    ms(at.as_millis() + by.as_millis())
}

pub(super) struct Dice(fastrand::Rng);

impl Dice {
    /// One of a seed's many independent streams.
    pub fn new(seed: u64, stream: u64) -> Self {
        let base = fastrand::Rng::with_seed(seed).u64(..);
        Self(fastrand::Rng::with_seed(base.wrapping_add(stream)).fork())
    }

    pub fn between(&mut self, least: u64, most: u64) -> u64 {
        self.0.u64(least..=most)
    }

    pub fn one_in(&mut self, odds: u64) -> bool {
        self.between(1, odds) == 1
    }

    /// An option that is listed twice is twice as likely.
    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.between(0, options.len() as u64 - 1) as usize].clone()
    }

    /// One of `options`, once in `odds` times.
    pub fn sometimes<T: Clone>(&mut self, odds: u64, options: &[T]) -> Option<T> {
        self.one_in(odds).then(|| self.pick(options))
    }

    /// At least one weight must be above zero.
    pub fn weighted<'a, T>(&mut self, options: &'a [T], weight: impl Fn(&T) -> u64) -> &'a T {
        let mut rest = self.between(1, options.iter().map(&weight).sum());
        let is_reached = |option: &&T| {
            rest = rest.saturating_sub(weight(option));
            rest == 0
        };
        options.iter().find(is_reached).expect("the roll is within the sum of the weights")
    }
}
