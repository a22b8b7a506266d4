//! The simulated world: the client and the servers are turmoil hosts, and a run is a function of
//! its case.

mod environment;
mod guard;
mod host;
mod logs;
mod network;
mod packets;
mod server;
mod skip;
mod socket;
mod ticker;

use std::{
    cell::OnceCell,
    panic,
    rc::Rc,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::future::BoxFuture;
use mcp_fault_servers::{Clock, FaultServer, Transport};
use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::mpsc, task::spawn_local, time::Instant};

use self::{
    environment::Simulated,
    guard::{Blame, Heartbeat, RunAbort},
    host::{Host, Time},
    logs::LogCounter,
    network::NetworkSchedule,
    packets::Packets,
    server::ServerHost,
    skip::Skipper,
    ticker::Ticker,
};
use crate::{
    model::{
        history::{Event, History, Recorder, Usage},
        scenario::{Case, Target},
    },
    subject::{self, SimClient},
    world::{
        StopCheck,
        script::{self, Address, Channel, Interruption, World},
    },
};

const CLIENT: &str = "client";

/// What the simulation does with the time in which nothing can happen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IdleTime {
    Skip,
    /// Steps through every millisecond. The history is the same, and it is far slower.
    Tick,
}

/// Whether this build replays ties exactly. turmoil can seed tokio's `select!` only under
/// `--cfg tokio_unstable`.
pub(crate) const EXACT_REPLAY: bool = cfg!(tokio_unstable);

/// Runs one case. Whatever the client does, this returns.
pub(crate) fn run(
    case: &Case,
    client: &Arc<dyn SimClient>,
    idle_time: IdleTime,
    stop: StopCheck,
) -> History {
    let time = Time::default();
    let client_host = Host::new(&time);
    let recorder = Recorder::new(client_host.clone());
    let run = Run {
        case: case.clone(),
        client: client.clone(),
        idle_time,
        time,
        client_host: client_host.clone(),
        recorder: recorder.clone(),
    };
    let finished = Arc::new(Mutex::new(None));
    let slot = finished.clone();
    let outcome = guard::guarded(move |heartbeat| {
        guard::blaming(Blame::Harness, || run.simulate(heartbeat, stop, &slot))
    });

    let mut history =
        finished.lock().take().unwrap_or_else(|| recorder.finish(case, &client.profile()));
    let Err(abort) = outcome else { return history };
    let event = match abort {
        RunAbort::ClientPanicked(message) => Event::Crash(format!("it {message}")),
        RunAbort::HarnessPanicked(message) => Event::Stopped(format!("mcp-chaos itself {message}")),
        RunAbort::Stuck => {
            // If it spins in async code, this ends its thread. Nothing can end one that never
            // yields.
            client_host.post(|| panic::resume_unwind(Box::new(())));
            Event::Crash("it spins or deadlocks, and never lets time pass".to_owned())
        }
    };
    history.entries.push(crate::model::history::Entry {
        ms: client_host.now().as_millis() as u64,
        server: Target::Main,
        event,
    });
    history
}

struct Run {
    case: Case,
    client: Arc<dyn SimClient>,
    idle_time: IdleTime,
    time: Time,
    /// The client's host.
    client_host: Host,
    recorder: Recorder,
}

impl Run {
    /// Leaves the history in `finished` before it tears the world down, which makes events of its
    /// own.
    fn simulate(self, heartbeat: &Heartbeat, stop: StopCheck, finished: &Mutex<Option<History>>) {
        let logs = LogCounter::default();
        let _counting = tracing::subscriber::set_default(logs.clone());
        let servers: Arc<[_]> =
            self.case.servers().iter().map(|&target| self.server(target)).collect();
        let mut sim = turmoil::Builder::new()
            .rng_seed(self.case.seed)
            .epoch(SystemTime::UNIX_EPOCH)
            .simulation_duration(Duration::MAX)
            .min_message_latency(packets::NEVER)
            .max_message_latency(packets::NEVER)
            // Sockets limit bytes themselves, so turmoil's limit on segments must never be the
            // first to bite.
            .tcp_capacity(socket::WINDOW + 1)
            .build();

        let runtime = Rc::new(OnceCell::new());
        sim.client(CLIENT, self.application(servers.clone(), logs, runtime.clone()));
        for server in servers.iter() {
            sim.host(server.name(), || server.clone().run());
        }

        let profile = self.client.profile();
        let ticker = Ticker {
            sim: &mut sim,
            run: &self,
            servers: &servers,
            network: NetworkSchedule::new(&self.case.scenario),
            packets: Packets::new(self.case.seed),
            stop,
        };
        let skipper =
            || Some(Skipper::new(runtime.get().cloned()?, self.time.clone(), self.client.timers()));
        let _ = panic::catch_unwind(panic::AssertUnwindSafe(|| ticker.run(heartbeat, skipper)));
        *finished.lock() = Some(self.recorder.finish(&self.case, &profile));
    }

    fn server(&self, target: Target) -> Arc<ServerHost> {
        let host = Host::new(&self.time);
        let server = self
            .case
            .server_builder(target)
            .clock(host.clone())
            .observer(self.recorder.observer(target));
        let server = server.build().expect("a scenario is validated before it runs");
        ServerHost::new(target, self.case.server(target).transport, server, host)
    }

    /// The software of the client's host: the client, and the script that uses it.
    fn application(
        &self,
        servers: Arc<[Arc<ServerHost>]>,
        logs: LogCounter,
        runtime: Rc<OnceCell<Handle>>,
    ) -> impl Future<Output = turmoil::Result> + use<> {
        let (case, client, host, recorder) = (
            self.case.clone(),
            self.client.clone(),
            self.client_host.clone(),
            self.recorder.clone(),
        );
        async move {
            runtime.get_or_init(Handle::current);
            guard::lay_tripwires();
            let environment = Simulated {
                host: host.clone(),
                servers,
                recorder: recorder.clone(),
                start: Instant::now() - host.now(),
                sockets: Default::default(),
                children: Default::default(),
                connect_tasks: Default::default(),
                rng: Arc::new(Mutex::new(fastrand::Rng::with_seed(case.seed))),
            };
            spawn_local(async move { host.serve().await });
            let ((requests, inbox), (outbox, lines)) =
                (mpsc::unbounded_channel(), mpsc::unbounded_channel());
            let handler = client.start(Arc::new(environment.clone()), outbox.clone());
            tokio::spawn(subject::serve(handler, inbox, outbox));

            let (world, profile) = (Sim { environment, logs }, client.profile());
            let played =
                script::play(&case, &profile, &world, Channel { requests, lines }, &recorder);
            if let Err(Interruption::ProtocolError { line, cause }) =
                guard::as_harness(played).await
            {
                recorder.record(
                    Target::Main,
                    Event::Stopped(format!("{cause}, but the client answered {line}")),
                );
            }
            Ok(())
        }
    }
}

struct Sim {
    environment: Simulated,
    logs: LogCounter,
}

impl Sim {
    fn host_of(&self, target: Target) -> &ServerHost {
        &self.environment.servers[target as usize]
    }
}

impl World for Sim {
    fn now(&self) -> Duration {
        self.environment.host.now()
    }

    fn sleep_until(&self, deadline: Duration) -> BoxFuture<'static, ()> {
        self.environment.host.sleep_until(deadline)
    }

    fn address(&self, target: Target) -> Address {
        let server = self.host_of(target);
        match server.transport {
            Transport::Stdio => Address::Command {
                program: server.name().to_owned(),
                args: Vec::new(),
                env: Default::default(),
            },
            _ => {
                let scheme =
                    if server.server.root_certificate().is_some() { "https" } else { "http" };
                Address::Url(format!("{scheme}://{}{}", server.name(), FaultServer::PATH))
            }
        }
    }

    fn server(&self, target: Target) -> &FaultServer {
        &self.host_of(target).server
    }

    fn calm(&self) {
        for host in self.environment.servers.iter() {
            let server = host.server.clone();
            host.host.post(move || server.calm());
        }
    }

    fn usage(&self) -> Usage {
        Usage {
            processes: self.environment.children.count(),
            descriptors: self.environment.sockets.count(),
            log_lines: self.logs.lines(),
            tasks: Some(
                (Handle::current().metrics().num_alive_tasks() as u64).saturating_sub(
                    self.environment.connect_tasks.count() + guard::TRIPWIRES as u64,
                ),
            ),
            ..Usage::default()
        }
    }
}
