//! The public handle, which joins the engine to a clock and to streams.

mod connection;
mod local;
mod process;

use std::{
    collections::BTreeMap,
    fmt,
    future::poll_fn,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    task::{Context, Poll},
};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::task::JoinSet;

pub use self::{
    connection::{Connection, Hangup, Refused},
    local::{Listening, Stdio},
    process::{Exit, Process, Signal, SignalTarget},
};
use crate::{
    Clock, Event, Fault, Invalid, Revision, Settings, Tokens, TokioClock, Transport, Upstream,
    engine::{Engine, Forwarded, Observer},
    fault::ensure,
};

/// An MCP server with a script of faults. Clones share one server.
///
/// It keeps its state across connections and respawns, and spawns no task. To serve on streams of
/// your own, keep polling [`run`](Self::run), and call [`accept`](Self::accept) for each dial or
/// spawn. [`listen`](Self::listen) and [`spawn`](Self::spawn) do all that on tokio.
#[derive(Clone)]
pub struct FaultServer {
    engine: Arc<Mutex<Engine>>,
    clock: Arc<dyn Clock>,
    forwarded: Arc<Mutex<FuturesUnordered<Forwarded>>>,
    /// Started by `listen` and `spawn`.
    timer_task: Arc<OnceLock<JoinSet<()>>>,
}

impl FaultServer {
    /// The path of the MCP endpoint, on both HTTP transports.
    pub const PATH: &str = "/mcp";

    /// Starts to describe a server. By default it speaks 2025-11-25 and has no faults.
    pub fn builder(transport: Transport) -> Builder {
        Builder {
            transport,
            revision: Revision::V2025_11_25,
            settings: Settings::default(),
            faults: Vec::new(),
            seed: 0,
            clock: None,
            upstream: None,
            observer: Box::new(drop),
        }
    }

    /// Drives every timer: timed faults, delays, stalls and slow tools, and any requests to an
    /// upstream server. It never returns.
    ///
    /// Poll one such future at a time. Dropping it loses nothing, and a new one carries on.
    pub async fn run(&self) {
        let mut sleeping = None;
        poll_fn(|cx| {
            let mut engine = self.engine();
            let deadline = engine.handle_timers();
            engine.driver = Some(cx.waker().clone());
            let fresh = engine.take_forwarded();
            drop(engine);
            self.poll_upstream(fresh, cx);
            if sleeping.as_ref().map(|(until, _)| *until) != deadline {
                sleeping = deadline.map(|until| (until, self.clock.sleep_until(until)));
            }
            if sleeping.take_if(|(_, sleep)| sleep.as_mut().poll(cx).is_ready()).is_some() {
                cx.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await
    }

    fn poll_upstream(&self, fresh: Vec<Forwarded>, cx: &mut Context<'_>) {
        let mut forwarded = self.forwarded.lock().unwrap_or_else(PoisonError::into_inner);
        forwarded.extend(fresh);
        while let Poll::Ready(Some(answered)) = forwarded.poll_next_unpin(cx) {
            if let Some((exchange, outcome)) = answered {
                self.engine().handle_upstream(exchange, outcome);
            }
        }
    }

    /// Takes a dial or a spawn, unless a fault refuses it.
    pub fn accept(&self) -> Result<Connection, Refused> {
        let mut engine = self.engine();
        let id = engine.accept()?;
        Ok(Connection::new(self.clone(), id, &mut engine))
    }

    /// Ends the faults. None fires afterwards, outages and floods stop, timed stalls end early, and
    /// connections and sessions that were stalled for good are dropped.
    pub fn calm(&self) {
        self.engine().calm();
    }

    /// Ends every connection at once, oldest first, and forgets every session.
    pub fn crash(&self) {
        self.engine().crash();
    }

    /// How often a tool ran for each `token` argument. Calls without one count under `""`.
    pub fn ledger(&self) -> BTreeMap<String, u64> {
        self.engine().tools.ledger().clone()
    }

    /// The names of the tools on offer now.
    pub fn tools(&self) -> Vec<String> {
        self.engine().tools.names().to_vec()
    }

    /// Issues tokens as if a client had just logged in. `None` unless the settings have `oauth`.
    pub fn authorize(&self) -> Option<Tokens> {
        let mut engine = self.engine();
        let now = engine.now;
        engine.authority.issue(now)
    }

    fn engine(&self) -> MutexGuard<'_, Engine> {
        // A panic in the observer must not turn every later drop into a second panic.
        let mut engine = self.engine.lock().unwrap_or_else(PoisonError::into_inner);
        engine.now = self.clock.now();
        engine
    }
}

impl fmt::Debug for FaultServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FaultServer").finish_non_exhaustive()
    }
}

/// Describes a [`FaultServer`].
#[must_use]
pub struct Builder {
    transport: Transport,
    revision: Revision,
    settings: Settings,
    faults: Vec<Fault>,
    seed: u64,
    clock: Option<Arc<dyn Clock>>,
    upstream: Option<Arc<dyn Upstream>>,
    observer: Observer,
}

impl Builder {
    /// The newest revision that it speaks. A server with a handshake also speaks the earlier ones.
    pub fn revision(self, revision: Revision) -> Self {
        Self { revision, ..self }
    }

    /// How it behaves when no fault fires.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Adds a fault.
    pub fn fault(self, fault: Fault) -> Self {
        self.faults([fault])
    }

    /// Adds faults, in order.
    pub fn faults(mut self, faults: impl IntoIterator<Item = Fault>) -> Self {
        self.faults.extend(faults);
        self
    }

    /// Seeds the faults that have a `probability`.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The source of time. By default tokio's, counted from [`build`](Self::build).
    pub fn clock(self, clock: impl Clock) -> Self {
        Self { clock: Some(Arc::new(clock)), ..self }
    }

    /// Puts the faults in front of a real server.
    pub fn upstream(self, upstream: impl Upstream) -> Self {
        Self { upstream: Some(Arc::new(upstream)), ..self }
    }

    /// Receives every event, in order. It runs under the server's lock, so it must not call the
    /// server.
    pub fn observer(self, observer: impl FnMut(Event) + Send + 'static) -> Self {
        Self { observer: Box::new(observer), ..self }
    }

    /// Makes the server, unless a fault or a setting is invalid or the transport lacks the
    /// revision.
    pub fn build(self) -> Result<FaultServer, Invalid> {
        let Self { transport, revision, settings, faults, seed, clock, upstream, observer } = self;
        ensure(
            transport.carries(revision),
            format_args!("revision {revision} has no {transport} transport"),
        )?;
        settings.validate()?;
        for (index, fault) in faults.iter().enumerate() {
            fault
                .validate()
                .map_err(|why| Invalid::new(format_args!("fault {}: {why}", index + 1)))?;
        }
        let mut engine = Engine::new(transport, revision, settings, faults, seed, observer);
        if let Some(upstream) = upstream {
            engine.forward_to(upstream);
        }
        Ok(FaultServer {
            engine: Arc::new(Mutex::new(engine)),
            forwarded: Arc::default(),
            clock: clock.unwrap_or_else(|| Arc::new(TokioClock::default())),
            timer_task: Arc::default(),
        })
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("transport", &self.transport)
            .field("revision", &self.revision)
            .finish_non_exhaustive()
    }
}
