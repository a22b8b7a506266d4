//! A fault server on a real TCP socket.

use std::{io, time::Duration};

use mcp_fault_servers::{FaultServer, Hangup};
use socket2::SockRef;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use crate::support::socket::acknowledging;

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
        connections.spawn(async move {
            if connection.serve_http(acknowledging(&mut stream)).await == Hangup::Reset {
                reset(&stream);
            }
        });
    }
}

/// Makes the socket's close a reset.
fn reset(stream: &TcpStream) {
    let _ = SockRef::from(stream).set_linger(Some(Duration::ZERO));
}
