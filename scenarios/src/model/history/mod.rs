//! The ordered record of all that the application, the client and the servers did in one run.

mod describe;
mod faults;
mod file;

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use mcp_fault_servers::{Clock, Event as ServerEvent};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

pub(crate) use self::{describe::summarize, faults::name_of};
use crate::model::{
    adapter::{ErrorKind, OpId, Profile},
    scenario::{Case, ConfigEntry, NetworkKind, Target, Verb, is_default},
};

/// One run, with all that is needed to judge it again.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct History {
    pub case: Case,
    pub client: Profile,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// Virtual time since the run began.
    pub ms: u64,
    /// The server that it happened at, or that the application addressed.
    #[serde(rename = "at", default, skip_serializing_if = "is_default")]
    pub server: Target,
    #[serde(flatten)]
    pub event: Event,
}

impl Entry {
    pub fn time(&self) -> Duration {
        Duration::from_millis(self.ms)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Event {
    /// The application began an operation.
    Asked(Asked),
    /// The application cancelled a call.
    Cancelled { id: OpId },
    /// An operation ended.
    Answered { id: OpId, outcome: Outcome },
    /// The client reported its state.
    State(String),
    /// The client asked its user to log in.
    Login {},
    /// The client started a child without the entry's `env`, which an earlier child had.
    EnvironmentLost {},
    /// The client panicked, died or stopped responding.
    Crash(String),
    /// Something happened at a server.
    Server(ServerEvent),
    /// A network fault began or ended.
    Network { fault: NetworkKind, active: bool },
    /// The client dialled while the way to the server was broken.
    Unreachable {},
    /// What the client held at this moment.
    Usage(Usage),
    /// The run entered a stage.
    Stage(Stage),
    /// The run was cut short, for this reason.
    Stopped(String),
}

/// The stages that follow the scenario's own steps, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Stage {
    /// In place of any steps, a client is served whose application cannot be seen.
    Unscripted,
    /// The faults end.
    Calm,
    /// The application calls until it succeeds.
    Recovery,
    /// The application closes the client, and watches what is left.
    Shutdown,
    /// No call has succeeded, so a fresh client shows that one can.
    Control,
    /// The run is complete.
    End,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Asked {
    pub id: OpId,
    pub op: Verb,
    /// The index of the scenario's step, unless the harness asked of its own accord.
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: Option<usize>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub entry: ConfigEntry,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tool: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout_ms: Option<u64>,
    /// A hash of a call's arguments.
    #[serde(default, skip_serializing_if = "is_default")]
    pub arguments: Option<String>,
}

/// The `token` argument that identifies a call at the server.
pub(crate) fn token(id: OpId) -> String {
    format!("call-{id}")
}

/// The operation that a `token` argument belongs to.
pub(crate) fn token_owner(token: &str) -> Option<OpId> {
    token.strip_prefix("call-")?.parse().ok().map(OpId)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Outcome {
    /// An operation with no result succeeded.
    Done,
    Tools(Vec<String>),
    /// The digest of a call's result.
    Result(String),
    /// The text of a result with `isError`.
    ToolError(String),
    Error {
        message: String,
        #[serde(default, skip_serializing_if = "is_default")]
        kind: Option<ErrorKind>,
    },
}

impl Outcome {
    pub fn is_success(&self) -> bool {
        !matches!(self, Self::Error { .. } | Self::ToolError(_))
    }
}

/// The client's resources. A world leaves out what it cannot see.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Usage {
    /// Descendants that are running.
    pub processes: u64,
    /// Open descriptors. In simulation, sockets and pipes.
    pub descriptors: u64,
    /// Lines logged so far.
    pub log_lines: u64,
    /// Live tokio tasks.
    #[serde(skip_serializing_if = "is_default")]
    pub tasks: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub memory_kib: Option<u64>,
    /// Processor time so far.
    #[serde(skip_serializing_if = "is_default")]
    pub cpu_ms: Option<u64>,
}

/// Collects a history's entries from all who take part in the run.
#[derive(Clone)]
pub(crate) struct Recorder(Arc<Log>);

struct Log {
    clock: Box<dyn Clock>,
    entries: Mutex<Vec<Entry>>,
    count: AtomicUsize,
}

impl Recorder {
    pub fn new(clock: impl Clock) -> Self {
        Self(Arc::new(Log {
            clock: Box::new(clock),
            entries: Mutex::default(),
            count: AtomicUsize::new(0),
        }))
    }

    pub fn record(&self, server: Target, event: Event) {
        let mut entries = self.entries();
        entries.push(Entry { ms: self.0.clock.now().as_millis() as u64, server, event });
        self.0.count.store(entries.len(), Ordering::Relaxed);
    }

    /// An observer for the fault server at `target`.
    pub fn observer(&self, target: Target) -> impl FnMut(ServerEvent) + Send + use<> {
        let recorder = self.clone();
        move |event| recorder.record(target, Event::Server(event))
    }

    pub fn count(&self) -> usize {
        self.0.count.load(Ordering::Relaxed)
    }

    pub fn entries(&self) -> MutexGuard<'_, Vec<Entry>> {
        self.0.entries.lock()
    }

    /// Takes what has been recorded. Call it before tearing the world down, which makes events of
    /// its own.
    pub fn finish(&self, case: &Case, client: &Profile) -> History {
        History {
            case: case.clone(),
            client: client.clone(),
            entries: std::mem::take(&mut self.entries()),
        }
    }
}
