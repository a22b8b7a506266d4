//! A fault server as a real child process.
//!
//! Faults outlive a respawn, so the server stays in the harness. The client's child is
//! `mcp-chaos relay SOCKET`, which copies its pipes to and from that socket, reports the signals
//! that it gets, and exits when and how it is told to. Where the server's habits call for a
//! launcher or a helper, each is a real process.

mod child;
mod host;

use mcp_fault_servers::Exit;
use serde::{Deserialize, Serialize};

pub(crate) use self::{child::Relay, host::serve};

/// A variable in the entry's `env`, by which a child shows that it was given that.
pub(crate) const MARKER: &str = match super::clock::ENTRY_MARKER.to_str() {
    Ok(name) => name,
    Err(_) => panic!("the name is ASCII"),
};

/// The first line on each connection to the socket.
#[derive(Serialize, Deserialize)]
enum Hello {
    /// The client has started a child. This connection controls it.
    Spawned { has_marker: bool },
    /// One more connection of the child that the server knows as `conn`.
    Joins { conn: u64, part: Part },
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
enum Part {
    /// Controls the server's process, when the client's child is only its launcher.
    Server,
    /// Controls the helper.
    Helper,
    /// Carries stdin one way and stdout the other.
    Stdio,
    Stderr,
}

/// A line from the harness to a process. In the other direction, each byte reports a SIGTERM.
#[derive(Serialize, Deserialize)]
enum Order {
    Start { conn: u64, launcher: bool, helper: bool },
    Exit(Exit),
}

fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("these messages are plain data");
    line.push(b'\n');
    line
}
