//! The live world: the client is an adapter process, and the servers are real sockets and
//! children.
//!
//! Each run has a thread with a runtime of its own for its servers and its script, a [`reaper`] at
//! the root of the client's processes, and, where time is skipped, a thread that moves its
//! [`clock`]. It needs Unix.

#[cfg_attr(not(unix), path = "no_adapter.rs")]
mod adapter;
#[cfg(unix)]
mod adapter_io;
mod built_in;
#[cfg(unix)]
mod clock;
#[cfg(unix)]
mod forker;
#[cfg(unix)]
mod launch;
#[cfg(unix)]
pub(crate) mod listener;
#[cfg(unix)]
mod reaper;
#[cfg(unix)]
pub(crate) mod relay;
#[cfg(unix)]
mod session;
#[cfg(unix)]
mod start_up;
#[cfg(unix)]
mod sys;
#[cfg(unix)]
mod tree;
#[cfg(unix)]
mod trial;
#[cfg(unix)]
mod world;

pub(crate) use self::{
    adapter::Adapter,
    built_in::{BUILT_IN, BuiltIn},
};
#[cfg(unix)]
pub(crate) use self::{reaper::Reaper, relay::Relay};

/// What a system without the live world says to a command that needs it.
pub(crate) const UNSUPPORTED: &str = "adapters, agents, bridges and `serve` need Linux or macOS; \
    on Windows, run mcp-chaos in WSL. Only the simulation runs here: the reference client, its \
    mutants, and Rust clients through `Suite`";

/// How time passes in live runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub(crate) enum ClockMode {
    /// Skip idle time, if the client's clock can be shifted.
    #[default]
    Skip,
    /// Skip it by tracing the client, even if the preloaded library seems to do.
    Trace,
    /// Wait it out.
    Real,
}

/// Whether a run repeats one that failed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Attempt {
    First,
    /// Before each long jump this also leaves real time for what no thread's state shows, such as
    /// packets that the kernel has queued.
    Again,
}

/// Why a run has no history.
#[derive(Debug)]
pub(crate) enum RunError {
    /// It cannot be staged live.
    Skip(String),
    /// The adapter or the machine is at fault, not the client.
    Broken(String),
}

/// How the process of each run comes to be.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Start {
    Fresh,
    /// From a Python process that has made the adapter's imports.
    Forked,
}
