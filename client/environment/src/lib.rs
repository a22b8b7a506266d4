//! The outside world, as an MCP client sees it.
//!
//! `mcp-resilient-client` uses these traits and `mcp-chaos` simulates them. They are a crate of
//! their own so that the simulation builds without the client. Use them through the `env` module
//! of either crate.

#![forbid(unsafe_code)]

use std::{collections::BTreeMap, io, path::PathBuf};

use futures::future::BoxFuture;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::Instant,
};

/// Sockets, processes, timers, randomness and variables.
pub trait Environment: Send + Sync + 'static {
    /// Opens a TCP connection. TLS and proxies are layered on top by the client.
    fn dial(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Socket>>>;

    /// The addresses of `host`, each as [`dial`](Self::dial) takes it, in the order in which to try
    /// them. The client dials the next when one fails or is slow. By default `dial` is given the
    /// name itself.
    fn resolve(&self, host: &str) -> BoxFuture<'static, io::Result<Vec<String>>> {
        Box::pin(std::future::ready(Ok(vec![host.to_owned()])))
    }

    /// Starts a child in a process group of its own. `NotFound` and `PermissionDenied` are
    /// permanent errors.
    fn spawn(&self, command: &Command) -> BoxFuture<'static, io::Result<Child>>;

    /// Resolves at `deadline`. The client has no other timer, so a simulation can skip the time
    /// between them.
    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()>;

    /// A seed for jitter.
    fn seed(&self) -> u64;

    /// The value of an environment variable.
    fn var(&self, name: &str) -> Option<String>;
}

/// A connected byte stream.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// A program to start, with every `${VAR}` already expanded.
#[derive(Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Command {
    /// The program's name or path.
    pub program: String,
    /// Its arguments.
    pub args: Vec<String>,
    /// Variables that the server's entry sets.
    pub env: BTreeMap<String, String>,
    /// The working directory, if not the application's.
    pub cwd: Option<PathBuf>,
}

/// A started child: its pipes, and control of its process group.
#[non_exhaustive]
pub struct Child {
    /// Dropping this closes the child's input.
    pub stdin: Box<dyn AsyncWrite + Send + Unpin>,
    /// The child's output.
    pub stdout: Box<dyn AsyncRead + Send + Unpin>,
    /// The child's log.
    pub stderr: Box<dyn AsyncRead + Send + Unpin>,
    /// The child and its descendants.
    pub process: Box<dyn Process>,
}

impl Child {
    /// Puts a child together from its parts.
    pub fn new(
        stdin: impl AsyncWrite + Send + Unpin + 'static,
        stdout: impl AsyncRead + Send + Unpin + 'static,
        stderr: impl AsyncRead + Send + Unpin + 'static,
        process: impl Process,
    ) -> Self {
        Self {
            stdin: Box::new(stdin),
            stdout: Box::new(stdout),
            stderr: Box::new(stderr),
            process: Box::new(process),
        }
    }
}

/// A child and its process group. Dropping it kills and reaps whatever is left of the group.
pub trait Process: Send + 'static {
    /// Resolves when the child itself has exited, with its status unless a signal ended it.
    ///
    /// Descendants may live on. The future may be dropped and asked for again.
    fn exited(&mut self) -> BoxFuture<'_, Option<i32>>;

    /// Whether any member of the group is still running.
    fn group_alive(&mut self) -> bool;

    /// Asks the whole group to exit (SIGTERM).
    fn terminate(&mut self);

    /// Ends the whole group (SIGKILL).
    fn kill(&mut self);
}
