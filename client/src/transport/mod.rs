//! The three ways to carry JSON-RPC messages: stdio, Streamable HTTP and the older HTTP+SSE.
//!
//! A transport writes [`Outgoing`] messages, hands what it reads to an [`Inbox`], and classifies
//! failures. It never reconnects and never repeats a request that may have run: the lifecycle
//! decides those.

mod classify;
mod event_stream;
mod frame;
mod http;
mod inbox;
mod notice;
mod resume;
pub(crate) mod routing;
mod sse;
mod stdio;
mod streamable;

use std::{sync::Arc, time::Duration};

use futures::FutureExt;

pub(crate) use self::{
    http::Http,
    inbox::{Inbox, Incoming, Question},
    notice::{Notice, NoticeSender},
    sse::Sse,
    stdio::Stdio,
    streamable::Streamable,
};
use crate::{
    failure::{Cause, Failure},
    lifecycle::{CloseMode, TransportKind},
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
        let (tracker, is_request) = (outgoing.tracker.clone(), outgoing.request_id().is_some());
        // The HTTP futures are boxed so that their size is no cost to a stdio call.
        let (http, mut exchange) = match &self {
            Self::Stdio(stdio) => return stdio.send(outgoing).map(Ok).await,
            Self::Streamable(streamable) => (&streamable.http, streamable.send(outgoing).boxed()),
            Self::Sse(sse) => (&sse.http, sse.send(outgoing).boxed()),
        };
        if is_request {
            let outcome = tracker.unless_abandoned(&mut exchange).await;
            if outcome.is_none() && tracker.has_reply() && matches!(self, Self::Sse(_)) {
                // The response frees the socket for the next request, and shows that the server
                // accepted the token.
                http.context.within(LATE_RESPONSE, exchange).await;
            }
            return outcome.unwrap_or(Ok(()));
        }
        // No call's timeout covers a notification or a response, so it needs a deadline of its own.
        let sent = http.context.within(http.context.policy.connect_timeout, exchange).await;
        sent.unwrap_or_else(|| {
            Err(Failure::new(Cause::Interrupted, "the server took no message in time"))
        })
    }

    pub fn kind(&self) -> TransportKind {
        match self {
            Self::Stdio(_) => TransportKind::Stdio,
            Self::Streamable(_) | Self::Sse(_) => TransportKind::Http,
        }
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
    pub async fn close(&self, mode: CloseMode) {
        match self {
            Self::Stdio(stdio) => stdio.close().await,
            Self::Streamable(streamable) if mode == CloseMode::Graceful => {
                streamable.end_session().await
            }
            Self::Streamable(_) => {}
            Self::Sse(sse) => sse.close().await,
        }
        self.renew_sockets();
    }
}
