//! A tunnel through an HTTP proxy, opened with `CONNECT`.

use std::{future::poll_fn, sync::Arc, task::Poll};

use bytes::Bytes;
use futures::FutureExt;
use http::{HeaderValue, Request, header};
use http_body_util::Full;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;

use super::{Origin, describe, tracked::TrackedSocket};
use crate::env::Socket;

const MAX_REPLY_BYTES: usize = 16 * 1024;

/// Asks the proxy at the other end of `socket` for a tunnel, and returns the socket once it leads
/// to `to`. The error says why it does not.
pub(super) async fn tunnel(
    socket: Box<dyn Socket>,
    to: &Origin,
    credentials: Option<&HeaderValue>,
) -> Result<Box<dyn Socket>, String> {
    let mut request = Request::connect(to.to_string()).header(header::HOST, to.to_string());
    if let Some(credentials) = credentials {
        request = request.header(header::PROXY_AUTHORIZATION, credentials);
    }
    let request = request.body(Full::<Bytes>::default()).map_err(|error| describe(&error))?;

    // These are the socket and body types of every other connection, so that hyper's generic code
    // is compiled only once.
    let io = TokioIo::new(TrackedSocket { socket, wrote: Arc::default() });
    let handshake = http1::Builder::new().max_buf_size(MAX_REPLY_BYTES).handshake(io);
    let (mut sender, mut connection) = handshake.await.map_err(|error| describe(&error))?;
    let mut response = Box::pin(sender.send_request(request));
    let response = poll_fn(|cx| {
        let finished = connection.poll_without_shutdown(cx).is_ready();
        match response.poll_unpin(cx) {
            Poll::Pending if finished => Poll::Ready(Err("it closed the connection".to_owned())),
            polled => polled.map_err(|error| describe(&error)),
        }
    });
    let status = response.await?.status();
    if !status.is_success() {
        return Err(format!("it answered {status}"));
    }
    // The server sends nothing before our TLS hello, so hyper has buffered none of its bytes.
    Ok(connection.into_parts().io.into_inner().socket)
}
