//! The resilience test for MCP clients: days of server faults, replayed in milliseconds.
//!
//! Most people use the `mcp-chaos` command. This library is for a client written in Rust: implement
//! [`Subject`], and a [`Suite`] runs it through the same scenarios and checks from `cargo test`, on
//! a simulated network and clock.
//!
//! ```no_run
//! # fn test<MyClient: mcp_chaos::Subject>() -> Result<(), mcp_chaos::Error> {
//! mcp_chaos::Suite::new().scenario("stdio").seeds(0..10).run::<MyClient>()?.assert_passed();
//! # Ok(())
//! # }
//! ```
//!
//! `examples/plain_rmcp.rs` is a whole `Subject`. For exact replay of ties, build with
//! `--cfg tokio_unstable`.

mod adapter;
mod checks;
#[doc(hidden)]
pub mod cli;
mod explore;
mod history;
mod interrupt;
mod live;
mod mutants;
mod report;
mod runner;
mod scenario;
mod script;
mod serve;
mod sim;
mod subject;
mod suite;
#[cfg(test)]
mod testing;
mod text;
#[doc(hidden)]
pub mod unstable;

pub use mcp_fault_servers::{Revision, Transport};

/// The pipes, processes and sockets that a [`Server`] hands out.
pub mod env {
    pub use mcp_resilient_client::env::{Child, Process, Socket};
}

pub use self::{
    adapter::protocol::{Feature, Profile},
    checks::{Check, Level, Verdict},
    subject::{BoxError, Call, Server, Subject},
    suite::{Error, Results, Suite},
};
