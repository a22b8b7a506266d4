//! Identifiers, and the counters that issue them.
//!
//! Public events carry plain numbers, so an id becomes a `u64` only where an event is built.

use std::fmt;

macro_rules! id_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) struct $name(pub(super) u64);

        impl From<$name> for u64 {
            fn from(id: $name) -> Self {
                id.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id_type! {
    /// A socket, or a stdio process with its descendants.
    ConnId
}
id_type! {
    /// A session.
    SessionId
}
id_type! {
    /// One message or HTTP request from the client, with everything that answers it.
    ExchangeId
}

/// The last number issued of each kind. Numbers start at 1.
#[derive(Default)]
pub(super) struct Counters {
    conn: u64,
    session: u64,
    exchange: u64,
    pub event: u64,
    pub ping: u64,
    pub question: u64,
    /// Requests that the load balancer has sent to the next node.
    pub routed: u64,
    pub timer: u64,
}

impl Counters {
    pub fn next_conn(&mut self) -> ConnId {
        ConnId(increment(&mut self.conn))
    }

    pub fn next_session(&mut self) -> SessionId {
        SessionId(increment(&mut self.session))
    }

    pub fn next_exchange(&mut self) -> ExchangeId {
        ExchangeId(increment(&mut self.exchange))
    }

    /// The id that the next session will get.
    pub fn peek_session(&self) -> SessionId {
        SessionId(self.session + 1)
    }

    pub fn has_issued_session(&self) -> bool {
        self.session > 0
    }
}

/// Adds one to the counter, and returns its new value.
pub(super) fn increment(counter: &mut u64) -> u64 {
    *counter += 1;
    *counter
}
