//! An MCP client that outlives its servers' crashes, hangs and lost sessions.
//!
//! A [`Client`] looks after one server, over stdio or HTTP. It reconnects at a bounded pace, ends
//! every wait, and never repeats a call that may have had a side effect. A [`Policy`] holds all of
//! its numbers. A [`Pool`] puts many clients behind one catalogue of tools, and loads them from the
//! usual `mcpServers` files.
//!
//! ```no_run
//! use mcp_resilient_client::{Client, config::ServerConfig};
//!
//! # async fn example() -> Result<(), mcp_resilient_client::Error> {
//! let server = ServerConfig::http("http://localhost:3001/mcp");
//! let client = Client::builder().connect("docs", server).await?;
//! match client.call_tool("echo", serde_json::json!({ "message": "hi" })).await {
//!     Ok(result) => println!("{:?}", result.content),
//!     Err(error) if error.may_have_run() => println!("look before trying again: {error}"),
//!     Err(error) => println!("safe to try again: {error}"),
//! }
//! client.close().await;
//! # Ok(())
//! # }
//! ```

#![forbid(unsafe_code)]

pub mod auth;
mod builder;
mod call_options;
mod client;
pub mod config;
mod connection;
mod context;
mod driver;
mod error;
mod event;
#[cfg(test)]
mod exhaustive;
mod failure;
mod handlers;
mod interests;
mod lifecycle;
mod log;
mod message;
mod net;
mod policy;
mod pool;
mod retry_after;
#[doc(hidden)]
pub mod seams;
mod secrets;
mod session;
pub mod system;
#[cfg(test)]
mod tests;
mod text;
mod timing;
mod transport;

/// The outside world, as the client sees it.
///
/// Everything above [`Environment`](env::Environment) is the same code on real sockets and in
/// simulation.
pub mod env {
    #[doc(inline)]
    pub use mcp_client_environment::{Child, Command, Environment, Process, Socket};
}

/// The protocol's types, from rmcp.
pub use rmcp::model;

pub use self::{
    builder::Builder,
    call_options::CallOptions,
    client::Client,
    error::{Error, ErrorKind},
    event::{Event, Events, State, Status},
    handlers::Handlers,
    net::{CertificateError, HttpOptions},
    policy::{Era, Policy},
    pool::{Pool, PoolTool},
};
