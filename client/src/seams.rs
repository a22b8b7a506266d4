//! Places where a test harness can observe the client or change its behaviour.
//!
//! **Unstable.** Nothing here is covered by the crate's compatibility promise.

use std::{io, sync::Arc};

use bytes::Bytes;
use futures::{StreamExt, future::BoxFuture, stream::BoxStream};
use http::{Request, Response};

use crate::net::{Body, HttpClient};
pub use crate::{
    failure::{Cause, Delivery, Failure},
    lifecycle::{
        CallId, CloseMode, Epoch, Input, Lifecycle, Machine, Order, Output, Probe, Report,
        TRANSITIONS, TransportKind,
    },
    message::Outgoing,
};

/// The outcome of a step that a layer wraps.
pub type Sending<T> = BoxFuture<'static, Result<T, Failure>>;

/// The code below a layer. The layer may call it any number of times.
pub type Next<In, Out> = Arc<dyn Fn(In) -> Sending<Out> + Send + Sync>;

/// An HTTP response whose body is still arriving.
pub type HttpResponse = Response<BoxStream<'static, io::Result<Bytes>>>;

/// Wraps the JSON-RPC messages of one connection.
pub trait MessageLayer: Send + Sync {
    /// Sends a message. Over Streamable HTTP a request's future lasts until its reply has been
    /// received.
    fn send(&self, outgoing: Outgoing, next: Next<Outgoing, ()>) -> Sending<()> {
        next(outgoing)
    }

    /// Turns a line, body or event into the frames to parse in its place.
    ///
    /// # Errors
    /// An error ends the connection.
    fn receive(&self, frame: Bytes) -> Result<Vec<Bytes>, Failure> {
        Ok(vec![frame])
    }
}

/// Wraps the HTTP exchanges of one connection, below OAuth, redirects, cookies and decompression.
pub trait HttpLayer: Send + Sync {
    /// Sends a request.
    fn send(
        &self,
        request: Request<Bytes>,
        next: Next<Request<Bytes>, HttpResponse>,
    ) -> Sending<HttpResponse>;
}

type MachineWrapper = Arc<dyn Fn(Lifecycle) -> Box<dyn Machine> + Send + Sync>;
type Factory<T> = Option<Arc<dyn Fn() -> Arc<T> + Send + Sync>>;

/// The wrappers of one client. By default there are none.
#[derive(Clone, Default)]
pub struct Seams {
    machine: Option<MachineWrapper>,
    messages: Factory<dyn MessageLayer>,
    http: Factory<dyn HttpLayer>,
    oauth: Factory<dyn HttpLayer>,
}

impl Seams {
    /// Wraps the lifecycle machine.
    #[must_use]
    pub fn machine<M: Machine>(
        self,
        wrap: impl Fn(Lifecycle) -> M + Send + Sync + 'static,
    ) -> Self {
        Self { machine: Some(Arc::new(move |machine| Box::new(wrap(machine)))), ..self }
    }

    /// Gives each connection a message layer.
    #[must_use]
    pub fn messages<L: MessageLayer + 'static>(
        self,
        make: impl Fn() -> L + Send + Sync + 'static,
    ) -> Self {
        Self { messages: Some(Arc::new(move || Arc::new(make()))), ..self }
    }

    /// Gives each connection an HTTP layer.
    #[must_use]
    pub fn http<L: HttpLayer + 'static>(
        self,
        make: impl Fn() -> L + Send + Sync + 'static,
    ) -> Self {
        Self { http: Some(Arc::new(move || Arc::new(make()))), ..self }
    }

    /// Gives the exchanges with an authorization server an HTTP layer.
    #[must_use]
    pub fn oauth<L: HttpLayer + 'static>(
        self,
        make: impl Fn() -> L + Send + Sync + 'static,
    ) -> Self {
        Self { oauth: Some(Arc::new(move || Arc::new(make()))), ..self }
    }

    pub(crate) fn oauth_layer(&self) -> Option<Arc<dyn HttpLayer>> {
        self.oauth.as_ref().map(|make| make())
    }

    pub(crate) fn wrap_machine(&self, machine: Lifecycle) -> Box<dyn Machine> {
        match &self.machine {
            Some(wrap) => wrap(machine),
            None => Box::new(machine),
        }
    }

    pub(crate) fn message_layer(&self) -> Option<Arc<dyn MessageLayer>> {
        self.messages.as_ref().map(|make| make())
    }

    pub(crate) fn http_layer(&self) -> Option<Arc<dyn HttpLayer>> {
        self.http.as_ref().map(|make| make())
    }
}

/// One request and its response, through `layer` if there is one.
pub(crate) async fn exchange(
    layer: Option<&dyn HttpLayer>,
    client: HttpClient,
    request: Request<Bytes>,
) -> Result<Response<Body>, Failure> {
    let Some(layer) = layer else { return Ok(client.send(request).await?) };
    let next = move |request| -> Sending<HttpResponse> {
        let client = client.clone();
        Box::pin(async move { Ok(client.send(request).await?.map(StreamExt::boxed)) })
    };
    Ok(layer.send(request, Arc::new(next)).await?.map(Body::wrapping))
}
