//! HTTP+SSE, from 2024-11-05: one long stream carries all of the server's messages, and names the
//! URL to POST to.
//!
//! The stream is the session. When it ends the connection is over, because a new stream needs a new
//! handshake.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, header};
use tokio::task::JoinSet;
use tracing::Instrument;
use url::Url;

use super::{
    Http, Inbox,
    classify::{Scope, read_failure},
    event_stream::{EventStream, Position},
    http::{HttpRequest, JSON},
};
use crate::{
    failure::{Cause, Failure},
    message::{Interaction, Outgoing},
    net::RedirectedTo,
};

pub(crate) struct Sse {
    pub(super) http: Http,
    post_url: Url,
    reader: tokio::sync::Mutex<JoinSet<()>>,
}

impl Sse {
    pub async fn open(
        http: Http,
        inbox: Arc<Inbox>,
        interaction: Interaction,
    ) -> Result<Self, Failure> {
        let url = &http.endpoint.url;
        let (headers, body) = (HeaderMap::new(), Bytes::new());
        let get = HttpRequest {
            method: Method::GET,
            url,
            headers,
            body,
            interaction,
            scope: Scope::NoSession,
        };
        let (head, mut stream) = http.get_events(get).await?.into_parts();
        let moved = head.extensions.get().and_then(|RedirectedTo(to)| to.to_string().parse().ok());
        let post_url = read_endpoint(&mut stream, moved.as_ref().unwrap_or(url)).await?;
        let mut reader = JoinSet::new();
        reader
            .spawn(async move { inbox.end(read_messages(stream, &inbox).await) }.in_current_span());
        Ok(Self { http, post_url, reader: reader.into() })
    }

    pub(super) async fn send(&self, outgoing: Outgoing) -> Result<(), Failure> {
        let post = HttpRequest {
            method: Method::POST,
            url: &self.post_url,
            headers: HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static(JSON))]),
            body: outgoing.to_bytes().into(),
            interaction: outgoing.tracker.initiator.interaction(),
            scope: Scope::InSession,
        };
        if outgoing.tracker.begin_write() {
            self.http.send(post).await?.into_body().release();
        }
        Ok(())
    }

    pub(super) async fn close(&self) {
        self.reader.lock().await.shutdown().await;
    }
}

async fn read_endpoint(stream: &mut EventStream, base: &Url) -> Result<Url, Failure> {
    while let Some(event) =
        stream.next(&mut Position::default()).await.map_err(|error| read_failure(&error))?
    {
        if event.name == b"endpoint" {
            // The entry's headers and tokens go with every POST, so the server must not direct
            // those to another origin.
            let url = base.join(String::from_utf8_lossy(&event.data).trim()).ok();
            return url.filter(|url| url.origin() == base.origin()).ok_or_else(|| {
                Failure::new(
                    Cause::Permanent,
                    "the event stream names an endpoint outside the server's origin",
                )
            });
        }
    }
    Err(Failure::new(Cause::Disconnected, "the event stream ended before it named an endpoint"))
}

async fn read_messages(mut stream: EventStream, inbox: &Inbox) -> Failure {
    let mut position = Position::default();
    let failure = loop {
        match stream.next(&mut position).await {
            Ok(Some(event)) if event.is_message() => _ = inbox.deliver(event.data, None).await,
            Ok(Some(_)) => {}
            Ok(None) => {
                break Failure::new(Cause::Disconnected, "the server closed the event stream");
            }
            Err(error) => {
                break Failure::new(
                    Cause::Disconnected,
                    format!("the event stream broke: {error}"),
                );
            }
        }
    };
    Failure { retry_after: position.retry, ..failure }
}
