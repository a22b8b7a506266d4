//! Mutants: the reference client with one real, reported bug put back. They prove that the
//! scenarios can fail.

mod auth;
mod connection;
mod deployment;
mod fixed_park;
mod http;
mod layers;
mod lifecycle;
mod login;
mod machine;
mod messages;
mod pool;
mod process;
mod state;
mod strictness;

use std::{sync::Arc, time::Duration};

use mcp_resilient_client::{
    Client, Event, Policy, Pool, config::ServerConfig, env::Environment, seams::Seams,
};

pub(crate) use self::fixed_park::FIXED_PARK;
use crate::subject::user::User;

const FOREVER: Duration = Duration::from_secs(10 * 365 * 86_400);

/// The mutants that break only the reference client's own promises. Connecting on demand is one.
pub(crate) const FAIR_IN_OTHERS: [&str; 1] = ["reconnect-per-caller"];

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
    /// The user, if the server wants OAuth. A mutant that takes this value must authorize requests
    /// itself.
    pub user: Option<User>,
    /// Hands the client a new entry.
    pub reconfigure: fn(&Client, ServerConfig),
    /// What the client's events do to the other servers.
    pub side_effect: fn(&Pool, &str, &Event),
    /// Whether the client sees the tokens that another process stores.
    pub shares_store: bool,
}

const GROUPS: &[&[Mutant]] = &[
    auth::MUTANTS,
    lifecycle::MUTANTS,
    pool::MUTANTS,
    http::MUTANTS,
    messages::MUTANTS,
    process::MUTANTS,
    connection::MUTANTS,
    deployment::MUTANTS,
    login::MUTANTS,
    state::MUTANTS,
    strictness::MUTANTS,
];

pub(crate) fn all() -> impl Iterator<Item = &'static Mutant> {
    GROUPS.iter().copied().flatten()
}

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    all().map(|mutant| mutant.name)
}

/// The mutant of this name, or the control for the OAuth mutants, which is not listed with them.
pub(crate) fn find(name: &str) -> Option<&'static Mutant> {
    all().chain([&auth::CONTROL]).find(|mutant| mutant.name == name)
}
