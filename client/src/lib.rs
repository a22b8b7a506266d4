//! An MCP client that outlives its servers' crashes, hangs and lost sessions.

#![forbid(unsafe_code)]

pub mod auth;
pub mod config;
pub mod env;
pub mod net;
pub mod system;
