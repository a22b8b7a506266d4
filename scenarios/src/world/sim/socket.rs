//! turmoil's TCP streams, with the behaviour of real sockets and pipes that they lack.
//!
//! turmoil limits segments rather than bytes, never wakes a writer whose peer has gone, and cannot
//! reset on demand. The two ends share a [`SharedState`] that supplies these.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    task::{Context, Poll, Waker, ready},
};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use turmoil::net::TcpStream;

use super::host::{Host, Relay};

/// How many bytes may be written and not yet read: the size of a Linux pipe.
pub(super) const WINDOW: usize = 64 * 1024;

#[derive(Clone, Copy)]
pub(super) enum End {
    Client,
    Server,
}

/// What both ends of a connection know.
#[derive(Clone, Default)]
pub(super) struct SharedState(Arc<Mutex<[Flow; 2]>>);

/// The bytes that one end writes.
#[derive(Default)]
struct Flow {
    unread: usize,
    writer: Option<Waker>,
    reader_gone: bool,
    reset: bool,
}

impl Flow {
    fn wake_writer(&mut self) {
        if let Some(writer) = self.writer.take() {
            writer.wake();
        }
    }
}

/// Counts the things of one kind that are alive.
#[derive(Clone, Default)]
pub(super) struct LiveCount(Arc<AtomicU64>);

pub(super) struct Counted(LiveCount);

impl LiveCount {
    pub fn add_one(&self) -> Counted {
        self.0.fetch_add(1, Ordering::Relaxed);
        Counted(self.clone())
    }

    pub fn count(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Relaxed);
    }
}

pub(super) struct Socket {
    stream: TcpStream,
    state: SharedState,
    outgoing: usize,
    reading: Relay,
    writing: Relay,
    _counted: Option<Counted>,
}

impl Socket {
    pub fn new(
        stream: TcpStream,
        state: SharedState,
        end: End,
        host: &Host,
        counted: Option<Counted>,
    ) -> Self {
        Self {
            stream,
            state,
            outgoing: end as usize,
            reading: host.relay(),
            writing: host.relay(),
            _counted: counted,
        }
    }

    /// Closes it so that the peer reads an error in place of the end.
    pub fn reset(self) {
        self.state.0.lock()[self.outgoing].reset = true;
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (this, room) = (self.get_mut(), buf.remaining());
        ready!(Pin::new(&mut this.stream).poll_read(&mut this.reading.context(cx), buf))?;
        let read = room - buf.remaining();
        let flow = &mut this.state.0.lock()[1 - this.outgoing];
        if read == 0 && room > 0 && flow.reset {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        }
        flow.unread -= read;
        flow.wake_writer();
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        let mut cx = this.writing.context(cx);
        let flow = &mut this.state.0.lock()[this.outgoing];
        match WINDOW - flow.unread {
            0 if flow.reader_gone => Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())),
            0 => {
                flow.writer = Some(cx.waker().clone());
                Poll::Pending
            }
            room => {
                let written = ready!(
                    Pin::new(&mut this.stream).poll_write(&mut cx, &buf[..buf.len().min(room)])
                )?;
                flow.unread += written;
                Poll::Ready(Ok(written))
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let flow = &mut self.state.0.lock()[1 - self.outgoing];
        flow.reader_gone = true;
        flow.wake_writer();
    }
}
