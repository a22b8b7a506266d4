//! A fault server on a turmoil host. A stdio child is a task there, and each of its pipes a stream.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use mcp_fault_servers::{Clock, Connection, Exit, FaultServer, Hangup, Process, Transport};
use tokio::{
    sync::{oneshot, watch},
    task::spawn_local,
};
use turmoil::net::TcpListener;

use super::{
    MAX_LATENCY,
    guard::as_harness,
    host::{Host, lock},
    socket::{End, Socket, Wire},
};
use crate::scenario::Target;

pub(super) const PORT: u16 = 80;

pub(super) struct ServerHost {
    pub target: Target,
    pub transport: Transport,
    pub server: FaultServer,
    pub host: Host,
    /// Whether a network fault stands between it and the client.
    cut_off: AtomicBool,
    /// Connections that were accepted and that the client has yet to pick up, by the client's port.
    accepted: Mutex<BTreeMap<u16, Wire>>,
    /// The server's ends of pipes that await their process, likewise.
    pipes: Mutex<BTreeMap<u16, Socket>>,
}

/// A started child, as its parent sees it.
pub(super) struct Started {
    pub process: Process,
    pub life: watch::Receiver<Life>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Life {
    pub exit: Option<Exit>,
    pub group_gone: bool,
}

impl ServerHost {
    pub fn new(target: Target, transport: Transport, server: FaultServer, host: Host) -> Arc<Self> {
        let (accepted, pipes) = Default::default();
        Arc::new(Self {
            target,
            transport,
            server,
            host,
            cut_off: AtomicBool::new(false),
            accepted,
            pipes,
        })
    }

    /// Its name on the simulated network, and the command that starts it.
    pub fn name(&self) -> &'static str {
        match self.target {
            Target::Main => "main.test",
            Target::Second => "second.test",
        }
    }

    pub fn is_cut_off(&self) -> bool {
        self.cut_off.load(Ordering::Relaxed)
    }

    pub fn set_cut_off(&self, cut_off: bool) {
        self.cut_off.store(cut_off, Ordering::Relaxed);
    }

    /// The host's software.
    pub async fn run(self: Arc<Self>) -> turmoil::Result {
        let listener = TcpListener::bind(("0.0.0.0", PORT)).await?;
        let accepting = async {
            while let Ok((stream, client)) = self.host.relayed(listener.accept()).await {
                let wire = Wire::default();
                if self.admit(
                    Socket::new(stream, wire.clone(), End::Server, &self.host, None),
                    client.port(),
                ) {
                    lock(&self.accepted).insert(client.port(), wire);
                }
            }
        };
        as_harness(futures::future::join3(self.host.serve(), self.server.run(), accepting)).await;
        Ok(())
    }

    fn admit(&self, socket: Socket, client_port: u16) -> bool {
        if self.transport == Transport::Stdio {
            lock(&self.pipes).insert(client_port, socket);
            return true;
        }
        let Ok(connection) = self.server.accept() else { return false };
        spawn_local(as_harness(serve_http(connection, socket)));
        true
    }

    /// For the client, once its connect has returned. `None` if the server refused it.
    pub fn pick_up(&self, client_port: u16) -> Option<Wire> {
        lock(&self.accepted).remove(&client_port)
    }

    /// Starts a child on the pipes that came from these ports. The answer is dropped if the spawn
    /// is refused.
    pub fn spawn(self: &Arc<Self>, ports: [u16; 3]) -> oneshot::Receiver<Started> {
        let (this, (answer, answered)) = (self.clone(), oneshot::channel());
        self.host.post(move || {
            let [Some(stdin), Some(stdout), Some(stderr)] =
                ports.map(|port| lock(&this.pipes).remove(&port))
            else {
                return;
            };
            let Ok(connection) = this.server.accept() else { return };
            let (life, watcher) = watch::channel(Life::default());
            let _ = answer.send(Started { process: connection.process(), life: watcher });
            spawn_local(as_harness(run_child(
                connection,
                [stdin, stdout, stderr],
                life,
                this.host.clone(),
            )));
        });
        answered
    }
}

async fn serve_http(connection: Connection, mut socket: Socket) {
    if connection.serve_http(&mut socket).await == Hangup::Reset {
        socket.reset();
    }
}

async fn run_child(
    connection: Connection,
    [stdin, stdout, stderr]: [Socket; 3],
    life: watch::Sender<Life>,
    host: Host,
) {
    // What a real child wrote before it exited can be read by the time that its parent learns of
    // the exit.
    let delivery = || host.sleep_until(host.now() + MAX_LATENCY + Duration::from_millis(1));
    let process = connection.process();
    let leader = async {
        let exit = process.exited().await;
        delivery().await;
        life.send_modify(|life| life.exit = Some(exit));
    };
    let group = async {
        connection.serve_stdio(stdin, stdout, stderr).await;
        life.send_modify(|life| life.group_gone = true);
    };
    futures::future::join(leader, group).await;
}
