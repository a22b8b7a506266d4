//! MCP servers that misbehave on a script.

#[macro_use]
mod setters;

mod clock;
mod engine;
pub mod event;
pub mod fault;
mod oauth;
mod protocol;
mod server;
mod settings;
mod span;
mod tools;
mod wire;

pub use clock::{Clock, TokioClock};
pub use event::Event;
pub use fault::{Action, Fault, Invalid, Trigger};
pub use oauth::Tokens;
pub use protocol::{Revision, Transport};
pub use server::{
    Builder, Connection, Exit, FaultServer, Hangup, Listening, Process, Refused, Signal, SignalTarget, Stdio,
};
pub use settings::{OAuthSettings, Replies, Settings};
pub use span::Span;
