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
//! With `default-features = false` the crate builds only this library, without the command line,
//! the reference client and all that needs real processes.
//!
//! `examples/plain_rmcp.rs` is a whole `Subject`. For exact replay of ties, build with
//! `--cfg tokio_unstable`.

// Much of what the lower layers offer is used by the command line alone, and some only on Unix.
#![cfg_attr(not(all(feature = "cli", unix)), allow(dead_code, unused_imports))]

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "cli")]
mod explore;
#[cfg(feature = "cli")]
mod hosted;
mod judge;
mod load;
mod model;
mod report;
mod run;
#[cfg(all(feature = "cli", unix))]
mod serve;
mod subject;
mod suite;
mod support;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod unstable;
mod world;

pub use mcp_fault_servers::{Revision, Transport};

/// The pipes, processes and sockets that a [`Server`] hands out.
pub mod env {
    pub use mcp_client_environment::{Child, Process, Socket};
}

pub use self::{
    model::{
        adapter::{Feature, Profile},
        check::{Check, Level, Verdict},
    },
    subject::custom::{BoxError, Call, Server, Subject},
    suite::{Error, Results, Suite},
};
