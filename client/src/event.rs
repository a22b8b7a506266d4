//! What the application can observe: a status snapshot and a stream of events.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{Stream, StreamExt};
use rmcp::model::ServerPeerInfo;
use tokio::{sync::mpsc, time::Instant};

/// How many events a subscriber may fall behind before it misses any.
const BACKLOG: usize = 1024;

/// Where a client is in its life.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum State {
    /// Not started.
    #[default]
    Idle,
    /// An attempt to connect is under way. Calls wait.
    Connecting,
    /// Connected.
    Serving,
    /// The old connection is being released. Calls wait.
    Closing,
    /// Waiting for the next attempt. Calls wait.
    Backoff,
    /// The retries are spent or the error is permanent. The tools are withdrawn and calls fail at
    /// once, but the client still tries now and then.
    Parked,
    /// The child was closed by an idle or lifetime limit. The next call starts it again.
    Dormant,
    /// Closed for good.
    Closed,
}

impl State {
    /// The state's name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Connecting => "connecting",
            Self::Serving => "serving",
            Self::Closing => "closing",
            Self::Backoff => "backoff",
            Self::Parked => "parked",
            Self::Dormant => "dormant",
            Self::Closed => "closed",
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A client's condition at one moment.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Status {
    /// Where it is in its life.
    pub state: State,
    /// Whether this connection has answered a call or a probe, which a handshake does not count as.
    pub proven: bool,
    /// Whether this connection will be checked before the next call.
    pub suspect: bool,
    /// Failed attempts and unproven connections since the last proof.
    pub failures: u32,
    /// Why the last of them failed.
    pub last_error: Option<Arc<str>>,
    /// When the next attempt is due, during backoff and while parked.
    pub next_attempt: Option<Instant>,
    /// What the server last said of itself: revision, capabilities, name and instructions.
    pub server: Option<Arc<ServerPeerInfo>>,
}

/// Something that happened to a client.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The client changed state.
    #[non_exhaustive]
    StateChanged {
        /// The state that it left.
        from: State,
        /// The state that it is in.
        to: State,
        /// Why, in words.
        reason: Arc<str>,
    },
    /// The published tools changed. The new list can already be read.
    #[non_exhaustive]
    ToolsChanged {
        /// The names that are new.
        added: Vec<String>,
        /// The names that are gone.
        removed: Vec<String>,
    },
    /// The server's list of resources changed.
    ResourcesChanged,
    /// A resource that is subscribed to has changed, or may have while the connection was away.
    #[non_exhaustive]
    ResourceUpdated {
        /// Its URI.
        uri: String,
    },
    /// The server's list of prompts changed.
    PromptsChanged,
    /// The server refuses to send change notifications, so the tools are listed only on connecting,
    /// and in 2026-07-28 when their `ttlMs` has passed.
    NotificationsUnavailable,
    /// The subscriber fell more than 1,024 events behind and missed this many.
    Lagged(u64),
}

/// A client's events, in order, from the moment of subscribing. It ends once the client is closed.
#[derive(Debug)]
pub struct Events(mpsc::Receiver<Event>);

impl Events {
    /// The next event.
    pub async fn recv(&mut self) -> Option<Event> {
        self.next().await
    }
}

impl Stream for Events {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        self.0.poll_recv(cx)
    }
}

/// The sending end of one [`Events`].
#[derive(Debug)]
pub(crate) struct Subscriber {
    sender: mpsc::Sender<Event>,
    missed: u64,
}

impl Subscriber {
    pub(crate) fn new() -> (Self, Events) {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        (Self { sender, missed: 0 }, Events(receiver))
    }

    /// Never waits. Returns whether the subscriber still listens.
    pub(crate) fn offer(&mut self, event: &Event) -> bool {
        if self.missed > 0 && self.sender.try_send(Event::Lagged(self.missed)).is_ok() {
            self.missed = 0;
        }
        if self.missed > 0 || self.sender.try_send(event.clone()).is_err() {
            self.missed += 1;
        }
        self.listens()
    }

    pub(crate) fn listens(&self) -> bool {
        !self.sender.is_closed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_subscriber_is_told_how_many_events_it_missed() {
        let (mut subscriber, mut events) = Subscriber::new();
        for _ in 0..BACKLOG + 3 {
            subscriber.offer(&Event::PromptsChanged);
        }
        assert_eq!(std::iter::from_fn(|| events.0.try_recv().ok()).count(), BACKLOG);
        subscriber.offer(&Event::ResourcesChanged);
        assert_eq!(events.0.try_recv(), Ok(Event::Lagged(3)));
        assert_eq!(events.0.try_recv(), Ok(Event::ResourcesChanged));
    }
}
