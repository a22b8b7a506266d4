//! The resilience test for MCP clients.

mod adapter;
mod checks;
#[doc(hidden)]
pub mod cli;
mod history;
mod interrupt;
mod live;
mod mutants;
mod report;
mod runner;
mod scenario;
mod script;
mod sim;
#[cfg(test)]
mod testing;
mod text;

pub use self::{
    adapter::protocol::{Feature, Profile},
    checks::{Check, Level, Verdict},
};
