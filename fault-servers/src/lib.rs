//! MCP servers that misbehave on a script.
//!
//! A [`FaultServer`] is a strict, correct server for stdio, Streamable HTTP and HTTP+SSE, in every
//! revision from 2024-11-05 to 2026-07-28. A [`Fault`] makes it go wrong at a chosen moment, and
//! [`Event`]s tell what your client did about it. It offers the tools `echo` (returns `text`),
//! `sleep` (waits `ms`) and `charge` (has a side effect), and its [ledger](FaultServer::ledger)
//! counts runs by their `token` argument. Given a `note`, each returns it too, and an image.
//!
//! Here the server dies after a charge has run and before it replies. The client under test is
//! rmcp's.
//!
//! ```
//! use mcp_fault_servers::fault::{Cut, Phase};
//! use mcp_fault_servers::{Fault, FaultServer, Transport, Trigger};
//! use rmcp::{ServiceExt, model::CallToolRequestParams};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let after_charge = Trigger::default().tool("charge").phase(Phase::After);
//! let dies = Fault::new(after_charge, Cut::default().status(1));
//! let server = FaultServer::builder(Transport::Stdio).fault(dies).build()?;
//! let child = server.spawn()?; // Over HTTP: `server.listen().await?`, which has the URL.
//!
//! let client = ().serve((child.stdout, child.stdin)).await?;
//! assert!(client.call_tool(CallToolRequestParams::new("charge")).await.is_err());
//! assert_eq!(server.ledger().values().sum::<u64>(), 1);
//! # Ok(())
//! # }
//! ```

#[macro_use]
mod setters;

mod clock;
mod digest;
mod engine;
pub mod event;
pub mod fault;
mod front;
mod invalid;
mod oauth;
mod protocol;
mod server;
mod settings;
mod span;
mod termination;
mod tools;
mod upstream;
mod wire;

pub use clock::{Clock, TokioClock};
pub use event::Event;
pub use fault::{Action, Fault, Trigger};
pub use front::{Balancer, Compression, Destination, Moved};
pub use invalid::Invalid;
pub use oauth::Tokens;
pub use protocol::{Revision, Transport};
pub use server::{Builder, Connection, FaultServer, Listening, Process, Stdio};
pub use settings::{OAuthSettings, Replies, Settings};
pub use span::Span;
pub use termination::{Exit, Hangup, Refused, Signal, SignalTarget};
pub use upstream::Upstream;

/// What mcp-chaos needs in order to judge a client. Any release may change it.
#[doc(hidden)]
pub mod unstable {
    pub use crate::{
        digest::{NO_RESULT, digest_json, digest_result, parse_json},
        fault::effect::{Effect, LARGEST_USUAL_REPLY, Length, Scope, effect},
        protocol::is_mcp_path,
        tools::{is_tool_description, result_text},
    };
}
