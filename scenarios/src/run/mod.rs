//! Makes runs.

pub(crate) mod runner;
