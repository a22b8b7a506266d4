//! The outside world as a simulated client sees it.

use std::{io, sync::Arc};

use futures::future::{BoxFuture, try_join3};
use mcp_client_environment::{self as env, Child, Command, Environment};
use mcp_fault_servers::{Clock, Exit, Signal, SignalTarget, Transport};
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};
use turmoil::net::TcpStream;

use super::{
    host::Host,
    server::{PORT, ServerHost, Started},
    socket::{Counted, End, LiveCount, Socket},
};
use crate::model::history::{Event, Recorder};

/// An address at which every packet is lost.
const DEAD_ADDRESS: &str = "dead.test";
const TLS_PORT: u16 = 443;

#[derive(Clone)]
pub(super) struct Simulated {
    pub host: Host,
    pub servers: Arc<[Arc<ServerHost>]>,
    pub recorder: Recorder,
    /// tokio's instant at the start of the run.
    pub start: Instant,
    pub sockets: LiveCount,
    pub children: LiveCount,
    /// The tasks that we run on the client's runtime for its dials and spawns.
    pub connect_tasks: LiveCount,
    pub rng: Arc<Mutex<fastrand::Rng>>,
}

impl Simulated {
    fn server(&self, name: &str) -> Option<Arc<ServerHost>> {
        self.servers.iter().find(|server| server.name() == name).cloned()
    }

    /// turmoil leaks a connection whose connect is dropped half-way, so `work` is always finished,
    /// by a task of its own.
    fn finish<T: Send + 'static>(
        &self,
        work: impl Future<Output = io::Result<T>> + Send + 'static,
    ) -> BoxFuture<'static, io::Result<T>> {
        let connect_tasks = self.connect_tasks.clone();
        Box::pin(async move {
            let ((done, result), task) = (oneshot::channel(), connect_tasks.add_one());
            tokio::spawn(async move {
                let _task = task;
                done.send(work.await).is_ok()
            });
            result.await.map_err(io::Error::other)?
        })
    }

    /// Returns the socket and its own port.
    async fn connect(&self, server: &ServerHost) -> io::Result<(Socket, u16)> {
        if server.is_cut_off() {
            self.recorder.record(server.target, Event::Unreachable {});
        }
        let refused = || io::Error::from(io::ErrorKind::ConnectionRefused);
        let stream = self
            .host
            .relayed(TcpStream::connect((server.name(), PORT)))
            .await
            .map_err(|_| refused())?;
        let port = stream.local_addr()?.port();
        let state = server.pick_up(port).ok_or_else(refused)?;
        Ok((
            Socket::new(stream, state, End::Client, &self.host, Some(self.sockets.add_one())),
            port,
        ))
    }

    async fn start_child(self, server: Arc<ServerHost>) -> io::Result<Child> {
        let pipe = || self.connect(&server);
        let (stdin, stdout, stderr) = try_join3(pipe(), pipe(), pipe()).await?;
        let started = self.host.relayed(server.spawn([stdin.1, stdout.1, stderr.1])).await;
        let started =
            started.map_err(|_| io::Error::other("the system refused to start the process"))?;
        let process = Process {
            started,
            client_host: self.host.clone(),
            host: server.host.clone(),
            counted: Some(self.children.add_one()),
        };
        Ok(Child::new(stdin.0, stdout.0, stderr.0, process))
    }
}

impl Environment for Simulated {
    fn dial(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Box<dyn env::Socket>>> {
        let this = self.clone();
        if host == DEAD_ADDRESS {
            return Box::pin(std::future::pending());
        }
        // A redirect to another origin leads to this name.
        let server = self.server(host.strip_prefix("www.").unwrap_or(host));
        let server = server.filter(|server| {
            server.transport != Transport::Stdio && [PORT, TLS_PORT].contains(&port)
        });
        self.finish(async move {
            let server = server.ok_or(io::ErrorKind::HostUnreachable)?;
            Ok(Box::new(this.connect(&server).await?.0) as Box<dyn env::Socket>)
        })
    }

    fn resolve(&self, host: &str) -> BoxFuture<'static, io::Result<Vec<String>>> {
        let dead =
            self.server(host).filter(|server| server.has_dead_address()).map(|_| DEAD_ADDRESS);
        Box::pin(std::future::ready(Ok(dead.into_iter().chain([host]).map(String::from).collect())))
    }

    fn spawn(&self, command: &Command) -> BoxFuture<'static, io::Result<Child>> {
        let this = self.clone();
        let server =
            self.server(&command.program).filter(|server| server.transport == Transport::Stdio);
        self.finish(async move { this.start_child(server.ok_or(io::ErrorKind::NotFound)?).await })
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        self.host.sleep_until(deadline.saturating_duration_since(self.start))
    }

    fn seed(&self) -> u64 {
        self.rng.lock().u64(..)
    }

    fn var(&self, _: &str) -> Option<String> {
        None
    }
}

struct Process {
    started: Started,
    /// The client's host.
    client_host: Host,
    /// The host that it runs on.
    host: Host,
    /// It counts as the client's until it is reaped.
    counted: Option<Counted>,
}

impl Process {
    fn signal(&self, signal: Signal, target: SignalTarget) {
        if !self.started.state.borrow().group_gone {
            let process = self.started.process.clone();
            self.host.post(move || process.signal(signal, target));
        }
    }
}

impl env::Process for Process {
    fn exited(&mut self) -> BoxFuture<'_, Option<i32>> {
        Box::pin(async {
            let state = &mut self.started.state;
            let exit = self
                .client_host
                .relayed(async { state.wait_for(|state| state.exit.is_some()).await.ok()?.exit })
                .await;
            self.counted = None;
            match exit {
                Some(Exit::Status(status)) => Some(status.into()),
                _ => None,
            }
        })
    }

    fn group_alive(&mut self) -> bool {
        !self.started.state.borrow().group_gone
    }

    fn terminate(&mut self) {
        self.signal(Signal::Term, SignalTarget::Group);
    }

    fn kill(&mut self) {
        self.signal(Signal::Kill, SignalTarget::Group);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::Kill, SignalTarget::Group);
    }
}
