//! Mutants: the reference client with one historic bug put back. They prove that the scenarios can fail.

mod bent;
mod lifecycle;

use std::sync::Arc;

use mcp_resilient_client::{Policy, env::Environment, seams::Seams};

pub(crate) struct Mutant {
    pub name: &'static str,
    /// What it does wrong, in a sentence.
    pub bug: &'static str,
    /// Applied to each client, after the scenario's policy.
    pub apply: fn(&mut Parts),
}

/// What a client is built from.
pub(crate) struct Parts {
    pub policy: Policy,
    pub environment: Arc<dyn Environment>,
    pub seams: Seams,
}

const FAMILIES: &[&[Mutant]] = &[
    // One family a line.
    lifecycle::MUTANTS,
];

pub(crate) fn all() -> impl Iterator<Item = &'static Mutant> {
    FAMILIES.iter().copied().flatten()
}

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    all().map(|mutant| mutant.name)
}

pub(crate) fn find(name: &str) -> Option<&'static Mutant> {
    all().find(|mutant| mutant.name == name)
}
