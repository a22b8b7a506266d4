//! A fault server on a real TCP socket.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use mcp_fault_servers::{FaultServer, Hangup};
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, ReadBuf},
    net::{TcpListener, TcpStream, tcp::ReadHalf},
    task::JoinSet,
};

/// Serves every connection, and returns only if the listener fails. Dropping the future closes them
/// all.
///
/// The port stays open while the server refuses connections, which are accepted and reset: a closed
/// port would hide the attempts that `paced` counts.
pub(crate) async fn serve(listener: TcpListener, server: FaultServer) -> io::Error {
    let mut connections = JoinSet::new();
    loop {
        let mut stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => return error,
        };
        while connections.try_join_next().is_some() {}
        let Ok(connection) = server.accept() else {
            reset(&stream);
            continue;
        };
        let _ = stream.set_nodelay(true);
        connections.spawn(async move {
            let (reader, writer) = stream.split();
            if connection.serve_http(tokio::io::join(Acknowledging(reader), writer)).await
                == Hangup::Reset
            {
                reset(&stream);
            }
        });
    }
}

/// Makes the socket's close a reset.
fn reset(stream: &TcpStream) {
    let _ = SockRef::from(stream).set_linger(Some(Duration::ZERO));
}

/// Acknowledges what it reads at once. The kernel would wait 40 real milliseconds, during which a
/// client that uses Nagle's algorithm holds the rest of its request back and everybody looks idle.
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
