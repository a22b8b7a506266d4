//! Tests a state machine against every short sequence of inputs.

use std::{collections::BTreeSet, fmt::Debug};

/// The names of the cases that a search has met. A test compares them with the full list, which
/// shows that no invariant held only because its case never came up.
pub(crate) type Reached = BTreeSet<&'static str>;

/// A machine, together with what an observer knows from its inputs and outputs.
pub(crate) trait Model: Clone {
    type Step: Copy + Debug;

    /// The steps that are possible now.
    fn steps(&self) -> Vec<Self::Step>;

    /// Takes a step. The error names the invariant that it broke.
    fn take(&mut self, step: Self::Step, reached: &mut Reached) -> Result<(), &'static str>;
}

pub(crate) fn ensure(holds: bool, invariant: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(invariant) }
}

/// Tries every sequence of up to `depth` steps, and panics with the first that breaks an invariant.
pub(crate) fn explore(model: &impl Model, depth: usize) -> Reached {
    let mut reached = Reached::new();
    visit(model, depth, &mut Vec::new(), &mut reached);
    reached
}

fn visit<M: Model>(model: &M, depth: usize, path: &mut Vec<M::Step>, reached: &mut Reached) {
    for step in model.steps() {
        let mut next = model.clone();
        path.push(step);
        if let Err(invariant) = next.take(step, reached) {
            panic!("{path:?} breaks: {invariant}");
        }
        if path.len() < depth {
            visit(&next, depth, path, reached);
        }
        path.pop();
    }
}
