//! A fault server on a turmoil host. A stdio child is a task there, and each of its pipes a stream.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use mcp_fault_servers::{Clock, Connection, Exit, FaultServer, Hangup, Process, Transport};
use parking_lot::Mutex;
use tokio::{
    sync::{oneshot, watch},
    task::spawn_local,
};
use turmoil::net::TcpListener;

use super::{
    guard::as_harness,
    host::Host,
    packets::LATENCY_MS,
    socket::{End, SharedState, Socket},
};
use crate::model::scenario::Target;

pub(super) const PORT: u16 = 80;

pub(super) struct ServerHost {
    pub target: Target,
    pub transport: Transport,
    pub server: FaultServer,
    pub host: Host,
    /// Whether a network fault stands between it and the client.
    cut_off: AtomicBool,
    /// Whether its name has a second address, which comes first and does not answer.
    dead_address: AtomicBool,
    /// Connections that were accepted and that the client has yet to pick up, by the client's port.
    accepted: Mutex<BTreeMap<u16, SharedState>>,
    /// The server's ends of pipes that await their process, likewise.
    pipes: Mutex<BTreeMap<u16, Socket>>,
}

/// A started child, as its parent sees it.
pub(super) struct Started {
    pub process: Process,
    pub state: watch::Receiver<ProcessState>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct ProcessState {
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
            dead_address: AtomicBool::new(false),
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

    pub fn has_dead_address(&self) -> bool {
        self.dead_address.load(Ordering::Relaxed)
    }

    pub fn set_dead_address(&self, has_one: bool) {
        self.dead_address.store(has_one, Ordering::Relaxed);
    }

    /// The host's software.
    pub async fn run(self: Arc<Self>) -> turmoil::Result {
        let listener = TcpListener::bind(("0.0.0.0", PORT)).await?;
        let accepting = async {
            while let Ok((stream, client)) = self.host.relayed(listener.accept()).await {
                let state = SharedState::default();
                if self.admit(
                    Socket::new(stream, state.clone(), End::Server, &self.host, None),
                    client.port(),
                ) {
                    self.accepted.lock().insert(client.port(), state);
                }
            }
        };
        as_harness(futures::future::join3(self.host.serve(), self.server.run(), accepting)).await;
        Ok(())
    }

    fn admit(&self, socket: Socket, client_port: u16) -> bool {
        if self.transport == Transport::Stdio {
            self.pipes.lock().insert(client_port, socket);
            return true;
        }
        let Ok(connection) = self.server.accept() else { return false };
        spawn_local(as_harness(serve_http(connection, socket)));
        true
    }

    /// For the client, once its connect has returned. `None` if the server refused it.
    pub fn pick_up(&self, client_port: u16) -> Option<SharedState> {
        self.accepted.lock().remove(&client_port)
    }

    /// Starts a child on the pipes that came from these ports. The answer is dropped if the spawn
    /// is refused.
    pub fn spawn(self: &Arc<Self>, ports: [u16; 3]) -> oneshot::Receiver<Started> {
        let (this, (answer, answered)) = (self.clone(), oneshot::channel());
        self.host.post(move || {
            let [Some(stdin), Some(stdout), Some(stderr)] =
                ports.map(|port| this.pipes.lock().remove(&port))
            else {
                return;
            };
            let Ok(connection) = this.server.accept() else { return };
            let (state, watcher) = watch::channel(ProcessState::default());
            let _ = answer.send(Started { process: connection.process(), state: watcher });
            spawn_local(as_harness(run_child(
                connection,
                [stdin, stdout, stderr],
                state,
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
    state: watch::Sender<ProcessState>,
    host: Host,
) {
    // What a real child wrote before it exited can be read by the time that its parent learns of
    // the exit.
    let delivery = || host.sleep_until(host.now() + Duration::from_millis(LATENCY_MS.end() + 1));
    let process = connection.process();
    let leader = async {
        let exit = process.exited().await;
        delivery().await;
        state.send_modify(|state| state.exit = Some(exit));
    };
    let group = async {
        connection.serve_stdio(stdin, stdout, stderr).await;
        state.send_modify(|state| state.group_gone = true);
    };
    futures::future::join(leader, group).await;
}
