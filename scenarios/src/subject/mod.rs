//! The clients that run in this process: the reference client, its mutants, and a user's own
//! [`Subject`](crate::Subject). Each is driven by the requests of the adapter protocol.

#[cfg(feature = "cli")]
mod answers;
pub(crate) mod custom;
#[cfg(feature = "cli")]
pub(crate) mod mutants;
#[cfg(feature = "cli")]
pub(crate) mod reference;
#[cfg(feature = "cli")]
mod user;

use std::{collections::BTreeMap, sync::Arc};

use futures::{
    FutureExt, StreamExt,
    future::{AbortHandle, BoxFuture, abortable},
    stream::FuturesUnordered,
};
use mcp_client_environment::Environment;
use serde_json::Value;
use tokio::sync::mpsc;

use crate::model::adapter::{Failure, Line, Op, OpId, Profile, Request};

pub(crate) type Lines = mpsc::UnboundedSender<Line>;
pub(crate) type Reply = BoxFuture<'static, Result<Value, Failure>>;

/// A client that runs inside the simulation.
pub(crate) trait SimClient: Send + Sync + 'static {
    fn profile(&self) -> Profile;
    fn timers(&self) -> Timers;
    /// Called once a run, inside the client's runtime.
    fn start(&self, environment: Arc<dyn Environment>, events: Lines) -> Arc<dyn Handler>;
}

/// What the runner knows of a client's timers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Timers {
    /// All of them go through `Environment::sleep_until`.
    Declared,
    /// Some are tokio's own, whose deadlines cannot be read.
    Hidden,
}

/// Translates operations for one client.
pub(crate) trait Handler: Send + Sync + 'static {
    /// Begins an operation other than `cancel`. Cancelling drops the reply.
    fn handle(self: Arc<Self>, request: Request) -> Reply;
}

/// Lets operations overlap, until there are no more requests.
pub(crate) async fn serve(
    handler: Arc<dyn Handler>,
    mut requests: mpsc::UnboundedReceiver<Request>,
    lines: Lines,
) {
    let mut running = FuturesUnordered::new();
    let mut aborts: BTreeMap<OpId, AbortHandle> = BTreeMap::new();
    loop {
        let (id, result) = tokio::select! {
            biased;
            Some(reply) = running.next() => reply,
            request = requests.recv() => match request {
                None => return,
                Some(Request { id, op: Op::Cancel { target }, .. }) => {
                    if let Some(abort) = aborts.get(&target) {
                        abort.abort();
                    }
                    (id, Ok(Value::Null))
                }
                Some(request) => {
                    let id = request.id;
                    let (reply, abort) = abortable(handler.clone().handle(request));
                    let cancelled = |_| Err(Failure::cancelled());
                    aborts.insert(id, abort);
                    running.push(reply.map(move |reply| (id, reply.unwrap_or_else(cancelled))));
                    continue;
                }
            },
        };
        aborts.remove(&id);
        let _ = lines.send(Line::Reply { id, result });
    }
}
