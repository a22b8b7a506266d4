//! MCP servers that misbehave on a script.

#[macro_use]
mod setters;

mod clock;
pub mod event;
pub mod fault;
mod protocol;
mod server;
mod settings;
mod span;

pub use clock::{Clock, TokioClock};
pub use event::Event;
pub use fault::{Action, Fault, Invalid, Trigger};
pub use protocol::{Revision, Transport};
pub use server::{
    Builder, Connection, Exit, FaultServer, Hangup, Process, Refused, Signal, SignalTarget, Tokens,
};
pub use settings::{OAuthSettings, Replies, Settings};
pub use span::Span;
