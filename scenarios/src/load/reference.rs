//! Validates the parts of a scenario that are about the reference client. A build without that
//! client has no use for them.

use mcp_resilient_client::Policy;
use serde::Deserialize;

use super::{did_you_mean, validate::Violation};
use crate::{model::scenario::Scenario, subject::mutants};

/// The parts of a file that the client defines. A `Scenario` keeps them as written, to pass them
/// on.
#[derive(Deserialize)]
struct Policies {
    #[serde(rename = "client")]
    _client: Option<Policy>,
    #[serde(rename = "variant")]
    _variants: Option<Vec<Policies>>,
}

pub(super) fn policies(text: &str) -> Result<(), toml::de::Error> {
    toml::from_str::<Policies>(text).map(drop)
}

pub(super) fn kills(file: &Scenario) -> Result<(), Violation> {
    match file.kills.keys().find(|name| mutants::find(name).is_none()) {
        Some(name) => Err(Violation {
            key: format!("kills.{name}"),
            message: format!("no mutant is called `{name}`"),
            help: did_you_mean(name, mutants::names()),
        }),
        None => Ok(()),
    }
}
