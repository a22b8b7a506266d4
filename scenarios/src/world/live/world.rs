//! One run's servers, on loopback sockets and behind relays, and what can be seen of the client
//! from outside.

use std::{env, io, net::Ipv4Addr, path::Path, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use mcp_fault_servers::{Clock, FaultServer, Transport};
use nix::unistd::Pid;
use tokio::{
    net::{TcpListener, UnixListener},
    task::JoinSet,
};

use super::{
    adapter_io::Log,
    launch::Variables,
    listener, relay,
    tree::{Process, Tree},
};
use crate::{
    model::{
        adapter::Profile,
        history::{Event, Recorder, Usage},
        scenario::{Case, Target},
    },
    world::script::{Address, World},
};

/// Virtual time or real.
#[derive(Clone)]
pub(super) struct RunClock(pub Arc<dyn Clock>);

impl Clock for RunClock {
    fn calendar(&self) -> std::time::SystemTime {
        self.0.calendar()
    }

    fn now(&self) -> Duration {
        self.0.now()
    }

    fn sleep_until(&self, deadline: Duration) -> BoxFuture<'static, ()> {
        self.0.sleep_until(deadline)
    }
}

/// An adapter that has said `ready`.
pub(super) struct ClientProcesses {
    root: Pid,
    /// The processes that were there at `ready`: the adapter, and any shell or launcher in front of
    /// it.
    own: Vec<Pid>,
    /// Whether the client is an agent or a bridge, which its adapter may start at any time.
    is_hosted: bool,
    log: Log,
}

impl ClientProcesses {
    pub fn new(root: Pid, client: &Profile, log: Log) -> Self {
        let own = Tree::of(root).living().map(|process| process.pid).collect();
        Self { root, own, is_hosted: client.is_hosted(), log }
    }

    pub fn usage(&self) -> Usage {
        let tree = Tree::of(self.root);
        let was_there = |process: &&Process| self.own.contains(&process.pid);
        let is_own = |process: &&Process| {
            if self.is_hosted { !process.is_harness() } else { was_there(process) }
        };
        let own = Vec::from_iter(tree.living().filter(is_own));
        Usage {
            processes: tree.living().filter(|process| !was_there(process)).count() as u64,
            descriptors: own.iter().map(|process| process.descriptors().count() as u64).sum(),
            log_lines: self.log.lines(),
            tasks: None,
            memory_kib: own
                .iter()
                .filter_map(|process| process.memory_kib())
                .reduce(u64::saturating_add),
            cpu_ms: own
                .iter()
                .map(|process| process.cpu.as_millis() as u64)
                .reduce(u64::saturating_add),
        }
    }
}

pub(super) struct LiveWorld {
    clock: RunClock,
    client: ClientProcesses,
    servers: Vec<(FaultServer, Address)>,
}

/// What a run's servers need from it.
pub(super) struct ServerSetup<'a> {
    pub clock: RunClock,
    pub recorder: &'a Recorder,
    pub folder: &'a Path,
    /// Clients filter their children's environment, so these go in a stdio entry. They keep a
    /// wrapper that the client puts around its child on the client's clock.
    pub clock_variables: Variables,
}

impl LiveWorld {
    /// The servers run as `tasks`, which end only with an error.
    pub async fn start(
        case: &Case,
        client: ClientProcesses,
        setup: ServerSetup<'_>,
        tasks: &mut JoinSet<io::Error>,
    ) -> io::Result<Self> {
        let mut servers = Vec::new();
        for &target in case.servers() {
            let builder = case
                .server_builder(target)
                .clock(setup.clock.clone())
                .observer(setup.recorder.observer(target));
            let server = builder.build().map_err(io::Error::other)?;
            let address = if case.server(target).transport == Transport::Stdio {
                let socket = setup.folder.join(target.to_string());
                let recorder = setup.recorder.clone();
                let lost = move || recorder.record(target, Event::EnvironmentLost {});
                tasks.spawn(relay::serve(UnixListener::bind(&socket)?, server.clone(), lost));
                let marker = (relay::MARKER.to_owned(), "1".to_owned());
                Address::Command {
                    program: env::current_exe()?.to_string_lossy().into(),
                    args: vec!["relay".into(), socket.to_string_lossy().into()],
                    env: setup.clock_variables.iter().cloned().chain([marker]).collect(),
                }
            } else {
                let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
                let url = format!(
                    "{}://{}{}",
                    case.server(target).settings.scheme(),
                    socket.local_addr()?,
                    FaultServer::PATH
                );
                tasks.spawn(listener::serve(socket, server.clone()));
                Address::Url(url)
            };
            let timers = server.clone();
            tasks.spawn(async move {
                timers.run().await;
                io::Error::other("a server stopped")
            });
            servers.push((server, address));
        }
        Ok(Self { clock: setup.clock, client, servers })
    }
}

impl World for LiveWorld {
    fn now(&self) -> Duration {
        self.clock.now()
    }

    fn sleep_until(&self, deadline: Duration) -> BoxFuture<'static, ()> {
        self.clock.sleep_until(deadline)
    }

    fn address(&self, target: Target) -> Address {
        self.servers[target as usize].1.clone()
    }

    fn server(&self, target: Target) -> &FaultServer {
        &self.servers[target as usize].0
    }

    fn calm(&self) {
        self.servers.iter().for_each(|(server, _)| server.calm());
    }

    fn usage(&self) -> Usage {
        self.client.usage()
    }
}
