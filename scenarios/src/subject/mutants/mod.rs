//! Mutants: the reference client with one historic bug put back. They prove that the scenarios can
//! fail.

mod auth;
mod bent;
mod fixed_park;
mod http;
mod layers;
mod lifecycle;
mod messages;
mod pool;
mod process;
mod upkeep;

use std::{sync::Arc, time::Duration};

use mcp_resilient_client::{
    Client, Event, Policy, Pool, config::ServerConfig, env::Environment, seams::Seams,
};

pub(crate) use self::fixed_park::FIXED_PARK;
use crate::subject::user::User;

const FOR_EVER: Duration = Duration::from_secs(10 * 365 * 86_400);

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
    /// The user, if the server wants OAuth. A mutant that takes them does its own authorizing.
    pub user: Option<User>,
    /// Hands the client a new entry.
    pub reconfigure: fn(&Client, ServerConfig),
    /// What the client's events do to the other servers.
    pub side_effect: fn(&Pool, &str, &Event),
}

const FAMILIES: &[&[Mutant]] = &[
    auth::MUTANTS,
    lifecycle::MUTANTS,
    pool::MUTANTS,
    http::MUTANTS,
    messages::MUTANTS,
    process::MUTANTS,
    upkeep::MUTANTS,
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
