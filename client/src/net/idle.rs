//! Sockets that wait for another request. They are examined when one comes, so they need no timer.

use std::{future::poll_fn, task::Poll};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{io::AsyncReadExt, task::coop::unconstrained, time::Instant};

use super::{Link, Origin, body::Transfer};

const MAX_IDLE: usize = 64;
/// A released body with more chunks left than this is not worth draining.
const MAX_LEFTOVER_CHUNKS: usize = 8;

/// The idle sockets with their expiry, most recently used last.
#[derive(Default)]
pub(super) struct IdleSet(Mutex<Vec<(Idle, Instant)>>);

enum Idle {
    Ready(Link),
    /// The end of its last response has yet to be read.
    Unfinished(Box<Transfer>),
}

impl IdleSet {
    /// Keeps only the socket, if the rest of the response has arrived already.
    pub fn put(&self, transfer: Transfer) {
        let expiry = Instant::now() + transfer.connection.idle_limit;
        if let Some(idle) = Idle::drained(transfer) {
            self.push(idle, expiry);
        }
    }

    /// Like [`put`](Self::put), but reads nothing: a destructor may run after its runtime has gone.
    pub fn put_unread(&self, transfer: Transfer) {
        let expiry = Instant::now() + transfer.connection.idle_limit;
        self.push(Idle::Unfinished(transfer.into()), expiry);
    }

    fn push(&self, idle: Idle, expiry: Instant) {
        let mut all = self.0.lock();
        if all.len() == MAX_IDLE {
            all.remove(0);
        }
        all.push((idle, expiry));
    }

    /// Takes a socket that is fresh and that the server has not closed, discarding others on the
    /// way.
    pub fn take(&self, origin: &Origin) -> Option<Link> {
        let now = Instant::now();
        let mut all = self.0.lock();
        all.retain(|(_, expiry)| now < *expiry);
        loop {
            let newest = all.iter().rposition(|(idle, _)| idle.origin() == origin)?;
            if let Some(link) = all.remove(newest).0.into_reusable() {
                return Some(link);
            }
        }
    }
}

impl Idle {
    fn origin(&self) -> &Origin {
        match self {
            Self::Ready(link) => &link.origin,
            Self::Unfinished(transfer) => &transfer.connection.origin,
        }
    }

    /// Reads what has arrived of the body. `None` if the socket is of no more use.
    fn drained(mut transfer: Transfer) -> Option<Self> {
        let drain = poll_fn(|cx| {
            for _ in 0..MAX_LEFTOVER_CHUNKS {
                // hyper reads a chunk only once it has been asked for it, so the first poll may
                // come back empty.
                match transfer.poll_chunk(cx) {
                    Poll::Pending | Poll::Ready(Some(Ok(_))) => {}
                    Poll::Ready(Some(Err(error))) => return Poll::Ready(Err(error)),
                    Poll::Ready(None) => {
                        transfer.connection.drive(cx);
                        return Poll::Ready(Ok(()));
                    }
                }
            }
            Poll::Pending
        });
        match poll_once(drain) {
            Some(Ok(())) => transfer.connection.into_link().map(Self::Ready),
            Some(Err(_)) => None,
            None => Some(Self::Unfinished(transfer.into())),
        }
    }

    fn into_reusable(self) -> Option<Link> {
        let idle = match self {
            Self::Unfinished(transfer) => Self::drained(*transfer)?,
            ready => ready,
        };
        let Self::Ready(mut link) = idle else { return None };
        // Nothing is due, so whatever can be read is the server's close or a stray byte.
        poll_once(link.socket.read(&mut [0])).is_none().then_some(link)
    }
}

/// A task that has used up its tokio budget would see a closed socket as merely quiet.
fn poll_once<T>(future: impl Future<Output = T>) -> Option<T> {
    unconstrained(future).now_or_never()
}
