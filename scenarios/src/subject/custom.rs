//! The trait through which any client written in Rust runs in the simulation.

use std::{collections::BTreeMap, io, marker::PhantomData, sync::Arc, time::Duration};

use futures::future::{AbortHandle, Abortable};
use mcp_client_environment::{Child, Command, Environment, Socket};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Map, Value, json};

use crate::{
    model::adapter::{Failure, Op, Options, Profile, Request},
    subject::{Handler, Lines, Reply, SimClient, Timers},
};

/// Any error. Only its text is kept.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A client under test, connected to one server. [`Suite::run`](crate::Suite::run) drives it.
///
/// It runs on a simulated tokio runtime. It may spawn tasks and use `tokio::time`, and it reaches
/// the server only through [`Server::spawn`] or [`Server::dial`]: real sockets, processes and
/// threads are outside the simulation. Operations overlap, and a cancelled one is dropped. Like an
/// adapter, it should add no retry or timeout of its own.
pub trait Subject: Sized + Send + Sync + 'static {
    /// The client's name, and what it claims. `states`, `control`, `pool`, `policy` and `oauth`
    /// need an adapter.
    fn profile() -> Profile;

    /// Starts the client. If the application closes it meanwhile, this is dropped.
    fn connect(server: Server) -> impl Future<Output = Result<Self, BoxError>> + Send;

    /// The names of the tools that the application would see now.
    fn tools(&self) -> impl Future<Output = Result<Vec<String>, BoxError>> + Send;

    /// Calls a tool, and returns its result as MCP spells it: `{"content": [...]}`.
    fn call(&self, call: Call) -> impl Future<Output = Result<Value, BoxError>> + Send;

    /// Shuts the client down. It is dropped once its other operations have ended.
    fn close(&self) -> impl Future<Output = ()> + Send;
}

/// A tool call for a [`Subject`] to make.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Call {
    /// The tool's name.
    pub tool: String,
    /// Its arguments.
    pub arguments: Map<String, Value>,
    /// The deadline, for a client that honours `timeout_ms`.
    pub timeout: Option<Duration>,
}

/// The server that a [`Subject`] is to use, and the way to reach it. Keep it in order to reconnect.
#[derive(Clone)]
pub struct Server {
    entry: Value,
    options: Options,
    environment: Arc<dyn Environment>,
}

impl Server {
    /// The endpoint of an HTTP server. `None` for a stdio server.
    pub fn url(&self) -> Option<&str> {
        self.entry["url"].as_str()
    }

    /// Whether an HTTP server is configured as speaking the older HTTP+SSE.
    pub fn is_sse(&self) -> bool {
        self.entry["type"] == "sse"
    }

    /// The headers to send with every HTTP request.
    pub fn headers(&self) -> BTreeMap<String, String> {
        serde_json::from_value(self.entry["headers"].clone()).unwrap_or_default()
    }

    /// The scenario's keepalive interval, for a client that honours `keepalive_ms`.
    pub fn keepalive(&self) -> Option<Duration> {
        self.options.keepalive_ms.map(Duration::from_millis)
    }

    /// The scenario's connect timeout, for a client that honours `connect_timeout_ms`.
    pub fn connect_timeout(&self) -> Option<Duration> {
        self.options.connect_timeout_ms.map(Duration::from_millis)
    }

    /// The deadline of every call, for a client that honours `server_timeout_ms`.
    pub fn call_timeout(&self) -> Option<Duration> {
        self.options.server_timeout_ms.map(Duration::from_millis)
    }

    /// Starts a stdio server. Dropping the child's `process` kills it.
    pub async fn spawn(&self) -> io::Result<Child> {
        let mut command = Command::default();
        command.program = self.entry["command"].as_str().unwrap_or_default().to_owned();
        self.environment.spawn(&command).await
    }

    /// Opens a connection to an HTTP server, on which to speak HTTP/1.1.
    pub async fn dial(&self) -> io::Result<Box<dyn Socket>> {
        let url = url::Url::parse(self.url().unwrap_or_default()).map_err(io::Error::other)?;
        self.environment
            .dial(
                url.host_str().unwrap_or_default(),
                url.port_or_known_default().unwrap_or_default(),
            )
            .await
    }
}

/// The features for which a `Subject` has no operation or option.
const BEYOND_THE_TRAIT: [&str; 10] = [
    "states",
    "control",
    "pool",
    "policy",
    "oauth",
    "shared-store",
    "answers",
    "subscribe",
    "log-level",
    "tls",
];

/// A `Subject` as the simulation sees it.
pub(crate) struct Hosted<S>(PhantomData<S>);

impl<S> Hosted<S> {
    pub fn new() -> Self {
        Self(PhantomData)
    }
}

impl<S: Subject> SimClient for Hosted<S> {
    fn profile(&self) -> Profile {
        let mut profile = S::profile();
        profile.features.retain(|feature| !BEYOND_THE_TRAIT.contains(&feature.as_str()));
        profile
    }

    fn timers(&self) -> Timers {
        Timers::Hidden
    }

    fn start(&self, environment: Arc<dyn Environment>, _: Lines) -> Arc<dyn Handler> {
        Arc::new(Slot::<S> { environment, state: Mutex::new(State::Closed) })
    }
}

struct Slot<S> {
    environment: Arc<dyn Environment>,
    state: Mutex<State<S>>,
}

enum State<S> {
    Closed,
    Connecting(AbortHandle),
    Open(Arc<S>),
}

impl<S: Subject> Slot<S> {
    fn state(&self) -> MutexGuard<'_, State<S>> {
        self.state.lock()
    }

    fn open(&self) -> Result<Arc<S>, BoxError> {
        match &*self.state() {
            State::Open(subject) => Ok(subject.clone()),
            _ => Err("the client is not connected".into()),
        }
    }

    /// Leaves whatever state it was in, and returns the client if there was one.
    fn enter(&self, state: State<S>) -> Option<Arc<S>> {
        match std::mem::replace(&mut *self.state(), state) {
            State::Closed => {}
            State::Connecting(attempt) => attempt.abort(),
            State::Open(subject) => return Some(subject),
        }
        None
    }

    async fn perform(&self, op: Op) -> Result<Value, BoxError> {
        match op {
            Op::Connect { server: entry, options, .. } => {
                let (attempt, registration) = AbortHandle::new_pair();
                self.enter(State::Connecting(attempt));
                let server = Server { entry, options, environment: self.environment.clone() };
                let subject = Abortable::new(S::connect(server), registration).await??;
                *self.state() = State::Open(Arc::new(subject));
            }
            Op::Tools => return Ok(json!(self.open()?.tools().await?)),
            Op::Call { tool, arguments, timeout_ms } => {
                return self
                    .open()?
                    .call(Call { tool, arguments, timeout: timeout_ms.map(Duration::from_millis) })
                    .await;
            }
            Op::Close => {
                if let Some(subject) = self.enter(State::Closed) {
                    subject.close().await;
                }
            }
            _ => return Err("a `Subject` has no such operation".into()),
        }
        Ok(Value::Null)
    }
}

impl<S: Subject> Handler for Slot<S> {
    fn handle(self: Arc<Self>, request: Request) -> Reply {
        Box::pin(async move { self.perform(request.op).await.map_err(Failure::new) })
    }
}
