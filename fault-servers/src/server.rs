//! The public handle.
#![allow(unused_variables, clippy::todo, missing_docs)]

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::fault::Habits;
use crate::{Clock, Event, Fault, Invalid, Revision, Settings, Span, Transport};

#[derive(Clone)]
pub struct FaultServer {}
pub struct Builder {}
impl Builder {
    pub fn revision(self, revision: Revision) -> Self {
        self
    }
    pub fn settings(self, settings: Settings) -> Self {
        self
    }
    pub fn fault(self, fault: Fault) -> Self {
        self
    }
    pub fn faults(self, faults: impl IntoIterator<Item = Fault>) -> Self {
        self
    }
    pub fn seed(self, seed: u64) -> Self {
        self
    }
    pub fn clock(self, clock: impl Clock) -> Self {
        self
    }
    /// Called in order, under the server's lock: it must not call the server.
    pub fn observer(self, observer: impl FnMut(Event) + Send + 'static) -> Self {
        self
    }
    pub fn build(self) -> Result<FaultServer, Invalid> {
        todo!()
    }
}
impl FaultServer {
    /// The path of the MCP endpoint, on both HTTP transports.
    pub const PATH: &str = "/mcp";
    pub fn builder(transport: Transport) -> Builder {
        Builder {}
    }
    /// Drives ALL timers; never returns. Must be polled while anything is served. May be dropped and called again.
    pub async fn run(&self) {
        todo!()
    }
    pub fn accept(&self) -> Result<Connection, Refused> {
        todo!()
    }
    pub fn calm(&self) {
        todo!()
    }
    pub fn crash(&self) {
        todo!()
    }
    /// How often each call token ran.
    pub fn ledger(&self) -> BTreeMap<String, u64> {
        todo!()
    }
    pub fn tools(&self) -> Vec<String> {
        todo!()
    }
    /// Issues tokens as if a login had just happened. `None` without `Settings::oauth`.
    pub fn authorize(&self) -> Option<Tokens> {
        todo!()
    }
}
/// Dropping it, or the future that serves it, counts as the client's end having vanished.
pub struct Connection {}
impl Connection {
    pub fn id(&self) -> u64 {
        todo!()
    }
    pub fn habits(&self) -> Habits {
        todo!()
    }
    pub fn process(&self) -> Process {
        todo!()
    }
    /// Pass `&mut stream` to keep it for a reset.
    pub async fn serve_http(self, stream: impl AsyncRead + AsyncWrite + Unpin) -> Hangup {
        todo!()
    }
    /// Holds the pipes until every process of the group is gone; returns how the server ended.
    pub async fn serve_stdio(
        self,
        stdin: impl AsyncRead + Unpin,
        stdout: impl AsyncWrite + Unpin,
        stderr: impl AsyncWrite + Unpin,
    ) -> Exit {
        todo!()
    }
}
#[derive(Clone)]
pub struct Process {}
impl Process {
    pub fn signal(&self, signal: Signal, target: SignalTarget) {
        todo!()
    }
    /// Resolves when the client's own child (the launcher, if any) has exited.
    pub async fn exited(&self) -> Exit {
        todo!()
    }
    pub fn try_exited(&self) -> Option<Exit> {
        todo!()
    }
}
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the server refused the connection")]
pub struct Refused;
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hangup {
    Close,
    Reset,
}
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Exit {
    Status(u8),
    Signal(Signal),
}
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Signal {
    Term,
    Kill,
}
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SignalTarget {
    Leader,
    Group,
}
#[derive(Clone)]
#[non_exhaustive]
pub struct Tokens {
    pub client_id: String,
    pub access_token: String,
    pub refresh_token: String,
    pub expires_in: Option<Span>,
}
