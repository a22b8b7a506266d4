//! Connections that wait for another request. They are examined when one comes, so they need no
//! timer.

use std::{future::poll_fn, task::Poll};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{task::coop::unconstrained, time::Instant};

use super::{Connection, Origin, body::Transfer};

const MAX_IDLE: usize = 64;
/// A released body with more chunks left than this is not worth draining.
const MAX_LEFTOVER_CHUNKS: usize = 8;

/// The idle connections with their expiry, most recently used last.
#[derive(Default)]
pub(super) struct IdleSet(Mutex<Vec<(Transfer, Instant)>>);

impl IdleSet {
    pub fn put(&self, transfer: Transfer) {
        let expiry = Instant::now() + transfer.connection.idle_limit;
        let mut idle = self.0.lock();
        if idle.len() == MAX_IDLE {
            idle.remove(0);
        }
        idle.push((transfer, expiry));
    }

    /// Takes a connection that is fresh and that the server has not closed, discarding others on
    /// the way.
    pub fn take(&self, origin: &Origin) -> Option<Connection> {
        let now = Instant::now();
        let mut idle = self.0.lock();
        idle.retain(|(_, expiry)| now < *expiry);
        loop {
            let newest =
                idle.iter().rposition(|(transfer, _)| transfer.connection.origin == *origin)?;
            let (mut transfer, _) = idle.remove(newest);
            if is_reusable(&mut transfer) {
                return Some(transfer.connection);
            }
        }
    }
}

/// Reads what arrived while the connection was idle: the end of the last body, and perhaps the
/// server's close.
fn is_reusable(transfer: &mut Transfer) -> bool {
    let drain = poll_fn(|cx| {
        for _ in 0..MAX_LEFTOVER_CHUNKS {
            // hyper reads a chunk only once it has been asked for it, so the first poll may come
            // back empty.
            match transfer.poll_chunk(cx) {
                Poll::Pending | Poll::Ready(Some(Ok(_))) => {}
                Poll::Ready(Some(Err(_))) => break,
                Poll::Ready(None) => {
                    transfer.connection.drive(cx);
                    return Poll::Ready(transfer.connection.is_ready());
                }
            }
        }
        Poll::Ready(false)
    });
    // A task that has used up its tokio budget would see a closed socket as merely quiet.
    unconstrained(drain).now_or_never() == Some(true)
}
