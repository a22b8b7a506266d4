//! A response's body, which owns its connection until it ends.

use std::{
    io,
    pin::Pin,
    sync::Weak,
    task::{Context, Poll, ready},
};

use bytes::{Bytes, BytesMut};
use futures::{Stream, StreamExt, stream::BoxStream};
use hyper::body::{Body as _, Incoming};

use super::{Connection, IdleSet, describe};

/// The chunks of a response. Dropping it before its end closes the socket.
pub(crate) struct Body(Source);

enum Source {
    Socket(SocketBody),
    /// A body that is being decompressed, or that a test harness's layer has had.
    Wrapped(BoxStream<'static, io::Result<Bytes>>),
}

struct SocketBody {
    /// `None` once the body has ended or failed.
    open: Option<Transfer>,
    idle: Weak<IdleSet>,
}

/// A connection with the body that it is delivering.
pub(super) struct Transfer {
    incoming: Incoming,
    pub connection: Connection,
}

impl Transfer {
    pub fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Bytes>>> {
        loop {
            self.connection.drive(cx);
            match ready!(Pin::new(&mut self.incoming).poll_frame(cx)?)
                .map(|frame| frame.into_data())
            {
                Some(Ok(chunk)) => return Poll::Ready(Some(Ok(chunk))),
                Some(Err(_trailers)) => {}
                None => return Poll::Ready(None),
            }
        }
    }
}

impl Body {
    pub(super) fn new(incoming: Incoming, connection: Connection, idle: Weak<IdleSet>) -> Self {
        Self(Source::Socket(SocketBody { open: Some(Transfer { incoming, connection }), idle }))
    }

    pub fn wrapping(chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Self {
        Self(Source::Wrapped(chunks.boxed()))
    }

    /// Gives up a body that is about to end. If it has by the next request, that request reuses the
    /// connection.
    pub fn release(mut self) {
        if let Source::Socket(body) = &mut self.0 {
            body.hand_back(IdleSet::put);
        }
    }
}

impl SocketBody {
    fn hand_back(&mut self, put: fn(&IdleSet, Transfer)) {
        if let (Some(transfer), Some(idle)) = (self.open.take(), self.idle.upgrade()) {
            put(&idle, transfer);
        }
    }
}

/// Reads the whole body. Past `limit` bytes it fails with [`io::ErrorKind::FileTooLarge`].
pub(crate) async fn collect(
    mut body: impl Stream<Item = io::Result<Bytes>> + Unpin,
    limit: usize,
) -> io::Result<Bytes> {
    let mut all = BytesMut::new();
    while let Some(chunk) = body.next().await.transpose()? {
        if chunk.len() > limit - all.len() {
            let message = format!("the response is larger than the limit of {limit} bytes");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        all.extend_from_slice(&chunk);
    }
    Ok(all.freeze())
}

impl Stream for Body {
    type Item = io::Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        match &mut self.0 {
            Source::Socket(body) => body.poll_next_unpin(cx),
            Source::Wrapped(body) => body.poll_next_unpin(cx),
        }
    }
}

impl Stream for SocketBody {
    type Item = io::Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(transfer) = &mut self.open else { return Poll::Ready(None) };
        let next = ready!(transfer.poll_chunk(cx));
        match &next {
            Some(Ok(_)) => {}
            Some(Err(_)) => self.open = None,
            None => self.hand_back(IdleSet::put),
        }
        Poll::Ready(next.map(|chunk| chunk.map_err(|error| io::Error::other(describe(&error)))))
    }
}

impl Drop for SocketBody {
    fn drop(&mut self) {
        if self.open.as_ref().is_some_and(|transfer| transfer.incoming.is_end_stream()) {
            self.hand_back(IdleSet::put_unread);
        }
    }
}
