//! Adapters for programs that have no library API: finished agents, and bridges. Each is this
//! binary in a process of its own, which starts the program and speaks the adapter protocol for it.

pub(crate) mod agent;
pub(crate) mod bridge;
mod program;
mod secrets;

use std::collections::BTreeMap;

use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::{
    model::adapter::{Failure, Line, Op, Profile, Request},
    subject::Lines,
};

/// A program behind an adapter of ours.
pub(crate) trait Hosted {
    fn profile(&self) -> Profile;
    /// Performs any operation but `cancel`, which `cancelled` passes on.
    async fn perform(&self, op: Op, cancelled: CancellationToken) -> Result<Value, Failure>;
}

/// Lets operations overlap, until there are no more requests.
pub(crate) async fn serve(
    client: &impl Hosted,
    mut requests: mpsc::UnboundedReceiver<Request>,
    lines: Lines,
) {
    let (mut running, mut open) = (FuturesUnordered::new(), BTreeMap::new());
    loop {
        tokio::select! {
            biased;
            Some((id, result)) = running.next() => {
                open.remove(&id);
                let _ = lines.send(Line::Reply { id, result });
            }
            request = requests.recv() => match request {
                None => return,
                Some(Request { op: Op::Cancel { target }, .. }) => {
                    open.get(&target).into_iter().for_each(CancellationToken::cancel);
                }
                Some(Request { id, op, .. }) => {
                    let cancelled = open.entry(id).or_default().clone();
                    running.push(async move { (id, client.perform(op, cancelled).await) });
                }
            },
        }
    }
}
