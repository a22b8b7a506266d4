//! The three ways to carry JSON-RPC messages: stdio, Streamable HTTP and the older HTTP+SSE.
//!
//! A transport writes [`Outgoing`] messages, hands what it reads to an [`Inbox`], and classifies
//! failures. It never reconnects and never repeats a request that may have run: those are the
//! machine's decisions.

mod event_stream;
mod http;
mod inbox;
mod notice;
mod resume;
pub(crate) mod routing;
mod sse;
mod stdio;
mod streamable;

mod verdict;

use std::{sync::Arc, time::Duration};

use futures::FutureExt;

pub(crate) use self::{
    http::Http,
    inbox::Inbox,
    notice::{Notice, Notices},
    sse::Sse,
    stdio::Stdio,
    streamable::Streamable,
};
use crate::{
    failure::{Cause, Failure},
    message::Outgoing,
};

/// How long the response to a POST is still awaited once the reply has come on another stream.
const LATE_RESPONSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) enum Transport {
    Stdio(Arc<Stdio>),
    Streamable(Arc<Streamable>),
    Sse(Arc<Sse>),
}

impl Transport {
    pub async fn send(self, outgoing: Outgoing) -> Result<(), Failure> {
        let (ticket, is_request) = (outgoing.ticket.clone(), outgoing.request_id().is_some());
        // The HTTP futures are boxed so that their size is no cost to a stdio call.
        let (http, mut exchange) = match &self {
            Self::Stdio(stdio) => return stdio.send(outgoing).map(Ok).await,
            Self::Streamable(streamable) => (&streamable.http, streamable.send(outgoing).boxed()),
            Self::Sse(sse) => (&sse.http, sse.send(outgoing).boxed()),
        };
        if is_request {
            let outcome = ticket.unless_abandoned(&mut exchange).await;
            if outcome.is_none() && ticket.has_reply() && matches!(self, Self::Sse(_)) {
                // The response frees the socket for the next request, and shows that the token was
                // taken.
                http.context.within(LATE_RESPONSE, exchange).await;
            }
            return outcome.unwrap_or(Ok(()));
        }
        // Nobody gives up on a notification or a response, so it needs a deadline of its own.
        let sent = http.context.within(http.context.policy.connect_timeout, exchange).await;
        sent.unwrap_or_else(|| {
            Err(Failure::new(Cause::Interrupted, "the server took no message in time"))
        })
    }

    /// Makes later requests use new sockets.
    pub fn renew_sockets(&self) {
        match self {
            Self::Stdio(_) => {}
            Self::Streamable(streamable) => streamable.http.renew_sockets(),
            Self::Sse(sse) => sse.http.renew_sockets(),
        }
    }

    /// Releases the child or the sockets. The inbox must have ended.
    pub async fn close(&self, polite: bool) {
        match self {
            Self::Stdio(stdio) => stdio.close().await,
            Self::Streamable(streamable) if polite => streamable.end_session().await,
            Self::Streamable(_) => {}
            Self::Sse(sse) => sse.close().await,
        }
        self.renew_sockets();
    }
}
