//! A real socket for a server whose client's idle time is skipped.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpStream, tcp::ReadHalf},
};

/// The socket, made to acknowledge what it reads at once. The kernel would wait 40 real
/// milliseconds, during which a client that uses Nagle's algorithm holds the rest of its request
/// back and everybody looks idle.
pub(crate) fn acknowledging(socket: &mut TcpStream) -> impl AsyncRead + AsyncWrite + Unpin + Send {
    let _ = socket.set_nodelay(true);
    let (reader, writer) = socket.split();
    tokio::io::join(Acknowledging(reader), writer)
}

struct Acknowledging<'a>(ReadHalf<'a>);

impl AsyncRead for Acknowledging<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.0).poll_read(cx, buf);
        #[cfg(target_os = "linux")]
        if read.is_ready() {
            let _ = self.0.as_ref().set_quickack(true);
        }
        read
    }
}
