//! The `mcp-chaos` binary and library, used as their users use them.

mod authoring;
mod baseline;
mod compare;
mod corpus;
mod determinism;
mod explore;
#[cfg(target_os = "linux")]
mod hosted;
mod layers;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod live;
mod manual;
mod merge;
mod problems;
mod reports;
mod run;
mod serve;
mod stored;
mod subjects;
mod support;
mod terminal;
