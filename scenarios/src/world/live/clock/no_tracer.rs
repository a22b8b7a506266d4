//! Stands in for the tracing clock on systems that have none.

use std::{io, path::Path, process::Command};

use nix::{sys::wait::WaitStatus, unistd::Pid};

pub(in crate::world::live) enum Tracer {}

impl Tracer {
    pub fn start(_: &Path, _: Command) -> io::Result<(Self, Pid)> {
        Err(io::Error::other("tracing needs Linux on x86-64"))
    }

    pub fn run(self, _: impl FnMut(WaitStatus)) {}
}
