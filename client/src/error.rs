//! What the application is told when something fails.

use std::{fmt, sync::Arc, time::Duration};

use rmcp::model::ErrorData;

/// What became of a request that failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// It never left the client. Sending it again is safe.
    NotSent,
    /// The server turned it away without running it. Sending it again is safe.
    Refused,
    /// It was sent and may have run.
    Unknown,
    /// It was sent, got no answer in time, and may have run.
    Timeout,
    /// The client was closed first. [`Error::may_have_run`] says whether it had been sent.
    Cancelled,
}

impl ErrorKind {
    /// The kind's name, such as `not-sent`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NotSent => "not-sent",
            Self::Refused => "refused",
            Self::Unknown => "unknown",
            Self::Timeout => "timeout",
            Self::Cancelled => "cancelled",
        }
    }
}

/// A failed start or request. A tool's own failure is not one: that is a result with `is_error`
/// set.
#[derive(Debug, Clone, PartialEq)]
pub struct Error {
    kind: ErrorKind,
    may_have_run: bool,
    message: Arc<str>,
    retry_after: Option<Duration>,
    rpc: Option<Arc<ErrorData>>,
}

impl Error {
    /// An error of this kind, for wrappers and test doubles.
    pub fn new(kind: ErrorKind, message: impl Into<Arc<str>>) -> Self {
        let may_have_run = matches!(kind, ErrorKind::Unknown | ErrorKind::Timeout);
        Self { kind, may_have_run, message: message.into(), retry_after: None, rpc: None }
    }

    /// What became of the request.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the server may have acted on the request, so that sending it again could repeat a
    /// side effect.
    pub fn may_have_run(&self) -> bool {
        self.may_have_run
    }

    /// How long until another try can succeed, if the server or the client's own schedule says.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// The JSON-RPC error, if the server answered with one.
    pub fn rpc(&self) -> Option<&ErrorData> {
        self.rpc.as_deref()
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Cancelled, "the client is closed")
    }

    pub(crate) fn with_retry_after(mut self, wait: Option<Duration>) -> Self {
        self.retry_after = wait;
        self
    }

    pub(crate) fn with_rpc(mut self, error: Option<Arc<ErrorData>>) -> Self {
        self.rpc = error;
        self
    }

    /// Accounts for an earlier send of the same call, whose outcome is unknown.
    pub(crate) fn after_possible_run(mut self) -> Self {
        self.may_have_run = true;
        if matches!(self.kind, ErrorKind::NotSent | ErrorKind::Refused) {
            self.kind = ErrorKind::Unknown;
        }
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if self.may_have_run {
            f.write_str("; the call may have run")?;
        }
        match self.retry_after {
            Some(wait) => write!(f, "; next attempt in {:.1} s", wait.as_secs_f64()),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}
