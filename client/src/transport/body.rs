//! The body of an HTTP response, read from the socket or from a test harness's layer.

use std::{
    io,
    pin::Pin,
    task::{self, Poll},
};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream::BoxStream};

use crate::net;

pub(super) enum Body {
    Direct(net::Body),
    Layered(BoxStream<'static, io::Result<Bytes>>),
}

impl Body {
    /// Gives up a body that is about to end, so that its socket can be used again.
    pub fn release(self) {
        if let Self::Direct(body) = self {
            body.release();
        }
    }
}

impl Stream for Body {
    type Item = io::Result<Bytes>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        match self.get_mut() {
            Self::Direct(body) => body.poll_next_unpin(cx),
            Self::Layered(body) => body.poll_next_unpin(cx),
        }
    }
}
