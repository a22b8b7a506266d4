//! Streamable HTTP: one POST per message, answered with JSON or with a stream of events.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, header};
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    Http, Inbox,
    classify::{Scope, media_type, read_failure, wrong_type},
    event_stream::{EventStream, Position},
    http::{EVENTS, HttpRequest, JSON},
    resume::Resumer,
    routing::{self, PROTOCOL_VERSION},
};
use crate::{
    failure::{Cause, Failure},
    message::{Interaction, Outgoing, RequestNumber},
    net::{self, LAST_EVENT_ID, SESSION_ID},
    policy::Era,
};

pub(crate) struct Streamable {
    pub(super) http: Http,
    inbox: Arc<Inbox>,
    /// The session's id and revision, once the handshake has settled them.
    session: Mutex<HeaderMap>,
    /// How far the standalone stream has come.
    standalone: tokio::sync::Mutex<Position>,
}

impl Streamable {
    pub fn new(http: Http, inbox: Arc<Inbox>) -> Self {
        Self { http, inbox, session: Mutex::default(), standalone: tokio::sync::Mutex::default() }
    }

    pub fn set_revision(&self, revision: &str) {
        if let Ok(revision) = HeaderValue::from_str(revision) {
            self.session.lock().insert(PROTOCOL_VERSION, revision);
        }
    }

    /// Posts a message. For a request, resolves once the reply is in the inbox.
    pub(super) async fn send(&self, outgoing: Outgoing) -> Result<(), Failure> {
        let mut post = self.exchange(Method::POST);
        post.body = outgoing.to_bytes().into();
        post.interaction = outgoing.tracker.initiator.interaction();
        post.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(JSON));
        post.headers.insert(
            header::ACCEPT,
            HeaderValue::from_static("application/json, text/event-stream"),
        );
        let era = routing::add_standard_headers(&mut post.headers, &outgoing.message);
        post.headers.extend(outgoing.tracker.headers.clone());
        if !outgoing.tracker.begin_write() {
            return Ok(());
        }
        let response = self.http.send(post).await?;
        if outgoing.method() == Some("initialize")
            && let Some(id) = response.headers().get(SESSION_ID)
            // A clone would keep the response's whole buffer for as long as the session.
            && let Ok(id) = HeaderValue::from_bytes(id.as_bytes())
        {
            self.session.lock().insert(SESSION_ID, id);
        }
        let Some(id) = outgoing.request_id() else {
            response.into_body().release();
            return Ok(());
        };
        let limit = self.http.context.policy.max_frame_bytes;
        if media_type(&response) == EVENTS {
            let stream = EventStream::new(response.into_body(), limit);
            return self.follow_reply(stream, id, era).await;
        }
        // Any other body is parsed as JSON, whatever its content type.
        let (head, body) = response.into_parts();
        let body = net::collect(body, limit).await.map_err(|error| read_failure(&error))?;
        if self.inbox.deliver(body.clone(), Some(id)).await {
            return Ok(());
        }
        Err(error_without_id(&body)
            .unwrap_or_else(|| wrong_type(&http::Response::from_parts(head, ()))))
    }

    /// Reads a response stream until the reply comes, and resumes it when the [`Resumer`] says so.
    async fn follow_reply(
        &self,
        stream: EventStream,
        id: RequestNumber,
        era: Era,
    ) -> Result<(), Failure> {
        let mut resumer = Resumer::new(era);
        let mut position = Position::default();
        let mut stream = Ok(stream);
        loop {
            let delay = match stream {
                Ok(stream) => match self.read(stream, &mut position, Some(id)).await {
                    Ok(()) => return Ok(()),
                    Err(failure) => resumer.read_failed(failure, &position)?,
                },
                Err(failure) => resumer.reopen_failed(&failure, &position)?,
            };
            self.http.context.sleep(delay).await;
            stream = self.get(&position).await;
        }
    }

    /// Reads the standalone stream, for the server's requests and notifications, until it ends.
    pub async fn listen(&self) -> Result<(), Failure> {
        let mut position = self.standalone.lock().await;
        let stream = match self.get(&position).await {
            // The server may no longer have that event. The next try is made without
            // `Last-Event-ID`.
            Err(failure)
                if matches!(failure.status, Some(400 | 410))
                    && position.last_id.take().is_some() =>
            {
                return Err(Failure::new(Cause::Interrupted, failure));
            }
            stream => stream?,
        };
        self.inbox.subscribed.notify_one();
        self.read(stream, &mut position, None).await
    }

    /// How long the server wants us to wait before a stream of notifications is opened again.
    pub async fn pause_before_listening(&self) -> Duration {
        self.standalone.lock().await.retry.unwrap_or_default().max(self.http.remaining_pause())
    }

    pub(super) async fn end_session(&self) {
        let delete = self.exchange(Method::DELETE);
        if delete.scope == Scope::InSession && self.http.remaining_pause().is_zero() {
            // The connection closes whether or not this succeeds.
            self.http.context.within(self.http.context.close_grace(), self.http.send(delete)).await;
        }
    }

    async fn get(&self, position: &Position) -> Result<EventStream, Failure> {
        let mut get = self.exchange(Method::GET);
        if let Some(id) = &position.last_id
            && let Ok(id) = HeaderValue::from_bytes(id)
        {
            get.headers.insert(LAST_EVENT_ID, id);
        }
        // Boxed, so that a stream which stays open does not keep the request's memory.
        Ok(Box::pin(self.http.get_events(get)).await?.into_body())
    }

    async fn read(
        &self,
        mut stream: EventStream,
        position: &mut Position,
        id: Option<RequestNumber>,
    ) -> Result<(), Failure> {
        while let Some(event) = stream.next(position).await.map_err(|error| read_failure(&error))? {
            if event.is_message() && self.inbox.deliver(event.data, id).await {
                stream.release();
                return Ok(());
            }
        }
        Err(Failure::new(Cause::Interrupted, "the server closed the stream"))
    }

    fn exchange(&self, method: Method) -> HttpRequest<'_> {
        let headers = self.session.lock().clone();
        let scope =
            if headers.contains_key(SESSION_ID) { Scope::InSession } else { Scope::NoSession };
        HttpRequest {
            method,
            url: &self.http.endpoint.url,
            headers,
            body: Bytes::new(),
            interaction: Interaction::Background,
            scope,
        }
    }
}

/// An error without an id can only be about the request whose response it is.
fn error_without_id(body: &[u8]) -> Option<Failure> {
    let mut message: Value = serde_json::from_slice(body).ok()?;
    let error = serde_json::from_value(message.get_mut("error")?.take()).ok()?;
    message["id"].is_null().then(|| Failure::rejected(error))
}
