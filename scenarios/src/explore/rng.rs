//! The generator's only source of randomness.

pub(super) struct Rng(fastrand::Rng);

impl Rng {
    /// One of a seed's many independent streams.
    pub fn new(seed: u64, stream: u64) -> Self {
        let base = fastrand::Rng::with_seed(seed).u64(..);
        Self(fastrand::Rng::with_seed(base.wrapping_add(stream)).fork())
    }

    pub fn between(&mut self, min: u64, max: u64) -> u64 {
        self.0.u64(min..=max)
    }

    pub fn one_in(&mut self, odds: u64) -> bool {
        self.between(1, odds) == 1
    }

    /// An option that is listed twice is twice as likely.
    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.between(0, options.len() as u64 - 1) as usize].clone()
    }

    /// One of `options` with a probability of 1 in `odds`, and otherwise `None`.
    pub fn sometimes<T: Clone>(&mut self, odds: u64, options: &[T]) -> Option<T> {
        self.one_in(odds).then(|| self.pick(options))
    }

    /// Picks an option with a probability in proportion to its weight. At least one weight must be
    /// above zero.
    pub fn weighted<'a, T>(&mut self, options: &'a [T], weight: impl Fn(&T) -> u64) -> &'a T {
        let mut rest = self.between(1, options.iter().map(&weight).sum());
        let is_reached = |option: &&T| {
            rest = rest.saturating_sub(weight(option));
            rest == 0
        };
        options.iter().find(is_reached).expect("the roll is within the sum of the weights")
    }
}
