//! The public handle, which joins the engine to a clock and to streams.

mod builder;
mod connection;
mod local;
mod process;
#[cfg_attr(not(feature = "tls"), path = "no_tls.rs")]
mod tls;

use std::{
    collections::BTreeMap,
    fmt,
    future::poll_fn,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::{Mutex, MutexGuard};
use tokio::task::JoinSet;

pub use self::{
    builder::Builder,
    connection::Connection,
    local::{Listening, Stdio},
    process::Process,
};
use crate::{
    clock::Clock,
    engine::{Engine, Forwarded},
    oauth::Tokens,
    protocol::MCP_PATH,
    termination::Refused,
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
    authority: Option<Arc<tls::Authority>>,
    /// Started by `listen` and `spawn`.
    timer_task: Arc<OnceLock<JoinSet<()>>>,
}

impl FaultServer {
    /// The path of the MCP endpoint, on both HTTP transports.
    pub const PATH: &str = MCP_PATH;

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
            let new_requests = engine.take_forwarded();
            drop(engine);
            self.poll_upstream(new_requests, cx);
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

    fn poll_upstream(&self, new_requests: Vec<Forwarded>, cx: &mut Context<'_>) {
        let mut forwarded = self.forwarded.lock();
        forwarded.extend(new_requests);
        while let Poll::Ready(Some(answered)) = forwarded.poll_next_unpin(cx) {
            if let Some((exchange, response)) = answered {
                self.engine().handle_upstream(exchange, response);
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
        engine.auth.issue(String::new(), now)
    }

    /// Spends the newest refresh token and returns the next tokens, as another process that shares
    /// a client's credentials would. `None` if that token is no good.
    pub fn refresh_elsewhere(&self) -> Option<Tokens> {
        let mut engine = self.engine();
        let now = engine.now;
        engine.auth.refresh_elsewhere(now)
    }

    /// The certificate of the authority that a client must trust, as PEM text. `None` unless the
    /// settings have `tls`.
    pub fn root_certificate(&self) -> Option<String> {
        self.authority.as_ref().map(|authority| authority.pem())
    }

    /// Locks the engine and sets its time.
    fn engine(&self) -> MutexGuard<'_, Engine> {
        let mut engine = self.engine.lock();
        engine.now = self.clock.now();
        engine
    }
}

impl fmt::Debug for FaultServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FaultServer").finish_non_exhaustive()
    }
}
