//! Ready-made ways to run a server inside a tokio test.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
};

use tokio::{
    io::{DuplexStream, duplex},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use super::{Connection, FaultServer, Process};
use crate::termination::{Hangup, Refused};

/// What a pipe holds on Linux.
const PIPE_BYTES: usize = 64 << 10;

/// A server on a loopback port. Dropping it stops the server.
#[derive(Debug)]
pub struct Listening {
    scheme: &'static str,
    address: SocketAddr,
    _task: JoinSet<()>,
}

impl Listening {
    /// The URL of the MCP endpoint.
    pub fn url(&self) -> String {
        format!("{}://{}{}", self.scheme, self.address, FaultServer::PATH)
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

/// The client's ends of a process that lives in memory.
#[derive(Debug)]
#[non_exhaustive]
pub struct Stdio {
    /// Write messages here. Drop it to close the server's stdin.
    pub stdin: DuplexStream,
    /// Read messages here.
    pub stdout: DuplexStream,
    /// As with a real pipe, the server blocks once 64 KiB are unread. Drop it to discard the
    /// output.
    pub stderr: DuplexStream,
    /// For signals and the exit status.
    pub process: Process,
}

impl FaultServer {
    /// Serves on a free loopback port, in a task of the current tokio runtime.
    ///
    /// The port stays open throughout, so a refused dial is accepted and then reset.
    pub async fn listen(&self) -> io::Result<Listening> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let (server, mut task) = (self.clone(), JoinSet::new());
        self.drive_timers();
        task.spawn(async move {
            let mut sockets = JoinSet::new();
            loop {
                let socket = match listener.accept().await {
                    Ok((socket, _)) => socket,
                    // Some systems report a dial that was given up as an error of the listener.
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                    Err(_) => return,
                };
                while sockets.try_join_next().is_some() {}
                sockets.spawn(serve_socket(server.accept(), socket));
            }
        });
        Ok(Listening { scheme: self.engine().settings.scheme(), address, _task: task })
    }

    /// Starts a stdio process in memory, in a task of the current tokio runtime.
    pub fn spawn(&self) -> Result<Stdio, Refused> {
        self.drive_timers();
        let connection = self.accept()?;
        let process = connection.process();
        let [(stdin, server_stdin), (stdout, server_stdout), (stderr, server_stderr)] =
            [PIPE_BYTES; 3].map(duplex);
        tokio::spawn(connection.serve_stdio(server_stdin, server_stdout, server_stderr));
        Ok(Stdio { stdin, stdout, stderr, process })
    }

    /// Has a task poll [`run`](Self::run), until the last handle of the server is dropped.
    fn drive_timers(&self) {
        self.timer_task.get_or_init(|| {
            // The task's own handle must not keep the task alive.
            let server = Self { timer_task: Default::default(), ..self.clone() };
            let mut task = JoinSet::new();
            task.spawn(async move { server.run().await });
            task
        });
    }
}

async fn serve_socket(accepted: Result<Connection, Refused>, mut socket: TcpStream) {
    // Both options only refine how the socket behaves, so a failure to set them is harmless.
    let _ = socket.set_nodelay(true);
    let hangup = match accepted {
        Ok(connection) => connection.serve_http(&mut socket).await,
        Err(Refused) => Hangup::Reset,
    };
    if hangup == Hangup::Reset {
        let _ = socket.set_zero_linger();
    }
}
