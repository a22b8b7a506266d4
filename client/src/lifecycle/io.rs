//! What goes into the machine and what comes out.

use std::{sync::Arc, time::Duration};

use crate::{error::Error, event::State, failure::Failure};

/// Identifies one connection, from its attempt to its close. Later ones have higher numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(pub u64);

/// Identifies one call of the application. Calls are served in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId(pub u64);

/// How to ask a server whether it is alive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Probe {
    /// `ping`, or `server/discover` where there is no `ping`.
    Ping,
    /// `tools/list`, or another list if the server has no tools.
    List,
}

/// How a server is reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TransportKind {
    /// It is a child process.
    Stdio,
    /// Over either HTTP transport.
    Http,
}

/// How a connection is closed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CloseMode {
    /// The server is probably still there, so an HTTP session is ended with a DELETE.
    Graceful,
    /// The server or the session is gone, so no request is sent.
    Abrupt,
}

/// An input to the machine.
#[derive(Debug, Clone, PartialEq)]
pub enum Input {
    /// The application wants a connection, and an [`Output::Started`].
    Start,
    /// Nobody waits for the start any more.
    Abandon,
    /// The application wants a new connection.
    Reconnect {
        /// Whether the entry differs from the one that the latest attempt used.
        changed: bool,
    },
    /// The application is done.
    Shutdown,
    /// The deadline has come.
    Timeout,
    /// The application makes a call.
    Call {
        /// Its id, never used before.
        call: CallId,
        /// The time that it may take.
        timeout: Duration,
        /// Whether progress restarts that time.
        extend: bool,
    },
    /// The call that was just sent can safely run twice.
    Repeatable(CallId),
    /// The caller has stopped waiting.
    Cancel(CallId),
    /// A report from a connection.
    From(Epoch, Report),
}

/// What happened on one connection.
#[derive(Debug, Clone, PartialEq)]
pub enum Report {
    /// The attempt is waiting for the user to log in.
    LoggingIn,
    /// The attempt is starting a child.
    Spawned,
    /// The handshake is done and the tools are listed.
    Connected(TransportKind),
    /// The attempt failed, or the connection dropped.
    Failed(Failure),
    /// The connection may be dead, and should be checked with a probe.
    Doubt,
    /// The server reported progress on a call.
    Progress(CallId),
    /// The server has asked something of the application, for this call or for any.
    Asking(Option<CallId>),
    /// The application has answered, or the server has withdrawn its question.
    Answered(Option<CallId>),
    /// A call that was sent got its result, or failed.
    CallEnded(CallId, Result<(), Failure>),
    /// A call succeeded without a word from the server, so it says nothing of the connection.
    CallEndedLocally(CallId),
    /// A probe got its result, or failed.
    ProbeEnded(Probe, Result<(), Failure>),
    /// The server's tools may have changed.
    ToolsChanged,
    /// The tools were listed again, or that failed.
    Refreshed(Result<(), Failure>),
    /// The child and the sockets are released.
    Closed,
}

impl Report {
    /// The failure that this reports, if any.
    pub(crate) fn failure_mut(&mut self) -> Option<&mut Failure> {
        match self {
            Self::Failed(failure) => Some(failure),
            Self::CallEnded(_, outcome)
            | Self::ProbeEnded(_, outcome)
            | Self::Refreshed(outcome) => outcome.as_mut().err(),
            _ => None,
        }
    }
}

/// What the machine asks the driver to do.
#[derive(Debug, Clone, PartialEq)]
pub enum Output {
    /// Read the entry and connect. Report `Connected` or `Failed`.
    Open {
        /// The new connection.
        epoch: Epoch,
        /// Whether the application asked for this attempt. Only then may it open a login.
        requested: bool,
    },
    /// An order for a connection.
    To(Epoch, Order),
    /// Answer a caller. `Ok` stands for the result that the call's last send received.
    Finish(CallId, Result<(), Error>),
    /// Answer those who wait for the start.
    Started(Result<(), Error>),
    /// Show the application the tools that were listed last.
    Publish,
    /// Show the application no tools.
    Withdraw,
    /// The connection has shown that it works.
    Proven,
    /// The state changed.
    Transition {
        /// The old state.
        from: State,
        /// The new state.
        to: State,
        /// Why.
        reason: Arc<str>,
    },
}

/// An order for one connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// Send a call. Report `CallEnded` or `CallEndedLocally`.
    Send(CallId),
    /// Stop waiting for a call, and cancel it on the wire.
    Abort(CallId),
    /// Send a probe. Report `ProbeEnded`.
    Probe(Probe),
    /// Stop waiting for probes.
    AbortProbes,
    /// List the tools. Report `Refreshed`.
    Refresh,
    /// Stop listing the tools.
    AbortRefresh,
    /// The present sockets may be dead. Use others for new requests and for notifications.
    RenewSockets,
    /// Drop all requests and release the connection. Report `Closed`.
    Close(CloseMode),
    /// The close took too long: kill what is left. No report is awaited.
    Kill,
}
