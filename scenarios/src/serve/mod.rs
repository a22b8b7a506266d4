//! Plays a scenario's faults in real time, to a client that nobody scripts. See `docs/serve.md`.

mod clock;
pub(crate) mod run_dir;
pub(crate) mod upstream;

use std::{
    collections::BTreeSet,
    io, net,
    os::unix,
    time::{Duration, Instant},
};

use mcp_fault_servers::{Clock, Event as ServerEvent, Fault, FaultServer};
use mcp_resilient_client::config::ServerConfig;
use tokio::task::JoinSet;

use self::{clock::Stopwatch, upstream::RealServer};
use crate::{
    judge,
    model::{
        adapter::Profile,
        bounds,
        history::{Entry, Event, History, Recorder, Stage},
        scenario::{Case, Target},
    },
    world::live::{listener, relay},
};

const TICK: Duration = Duration::from_millis(100);
const JUDGING_INTERVAL: Duration = Duration::from_secs(1);
/// People are slower than scripts, so a fault that waits for a call may put off calm by this much.
const MAX_WAIT_FOR_CALL: Duration = Duration::from_secs(900);
/// Once it has, the client gets this long to react.
const REACTION_TIME: Duration = Duration::from_secs(30);
const MAX_ENTRIES: usize = 200_000;

/// Why this case cannot be served, if it cannot.
pub(crate) fn why_unservable(case: &Case) -> Option<&'static str> {
    if case.scenario.second.is_some() {
        Some("it needs two servers")
    } else if !case.scenario.network.is_empty() {
        Some("only the simulation can stage its network faults")
    } else {
        None
    }
}

/// Where clients arrive.
pub(crate) enum Endpoint {
    Http(net::TcpListener),
    Relays(unix::net::UnixListener),
}

/// One run in progress.
pub(crate) struct Service {
    server: FaultServer,
    upstream: Option<RealServer>,
    clock: Stopwatch,
    /// Holds what has happened since the last tick.
    recorder: Recorder,
    history: History,
    /// These end only with an error.
    tasks: JoinSet<io::Error>,
    phase: Phase,
    /// The faults, by index, that still wait for a call.
    awaited: BTreeSet<usize>,
    connections: BTreeSet<u64>,
    last_event: Instant,
}

enum Phase {
    Faults {
        until: Duration,
    },
    Calm {
        since: Duration,
        judged: Duration,
    },
    /// The history is final, and the server stays healthy.
    Over,
}

impl Service {
    pub async fn new(mut case: Case, upstream: Option<ServerConfig>) -> Result<Self, String> {
        let upstream = match upstream {
            Some(entry) => Some(RealServer::connect(entry).await?),
            None => None,
        };
        if let Some(upstream) = &upstream {
            upstream.adapt(&mut case);
        }
        let clock = Stopwatch::default();
        let recorder = Recorder::new(clock.clone());
        recorder.record(Target::Main, Event::Stage(Stage::Unscripted));
        let (stopwatch, mut record) = (clock.clone(), recorder.observer(Target::Main));
        let mut builder =
            case.server_builder(Target::Main).clock(clock.clone()).observer(move |event| {
                if matches!(event, ServerEvent::Opened { .. } | ServerEvent::Refused) {
                    stopwatch.start();
                }
                record(event);
            });
        if let Some(upstream) = upstream.clone() {
            builder = builder.upstream(upstream);
        }
        let faults = &case.scenario.faults;
        Ok(Self {
            server: builder.build().map_err(|error| error.to_string())?,
            upstream,
            clock,
            recorder,
            tasks: JoinSet::new(),
            phase: Phase::Faults { until: case.scenario.calm() },
            awaited: (0..faults.len()).filter(|&index| waits_for_a_call(&faults[index])).collect(),
            history: History {
                case,
                client: Profile::new("an unscripted client", ""),
                entries: Vec::new(),
            },
            connections: BTreeSet::new(),
            last_event: Instant::now(),
        })
    }

    pub fn open(&mut self, endpoint: Endpoint) -> io::Result<()> {
        let server = self.server.clone();
        self.tasks.spawn(async move {
            server.run().await;
            io::Error::other("the server stopped")
        });
        match endpoint {
            Endpoint::Http(socket) => {
                socket.set_nonblocking(true)?;
                self.tasks.spawn(listener::serve(socket.try_into()?, self.server.clone()));
            }
            Endpoint::Relays(socket) => {
                socket.set_nonblocking(true)?;
                self.tasks.spawn(relay::serve(socket.try_into()?, self.server.clone(), || ()));
            }
        }
        Ok(())
    }

    pub fn case(&self) -> &Case {
        &self.history.case
    }

    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Over)
    }

    pub fn has_connections(&self) -> bool {
        !self.connections.is_empty()
    }

    pub fn quiet_for(&self) -> Duration {
        self.last_event.elapsed()
    }

    /// Serves for a moment, and returns what that added to the history.
    pub async fn tick(&mut self) -> io::Result<Vec<Entry>> {
        if let Ok(Some(ended)) = tokio::time::timeout(TICK, self.tasks.join_next()).await {
            let error = ended?;
            if !matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) {
                return Err(error);
            }
            // The listener has closed its sockets, so there are descriptors for the report.
            let known = self.history.entries.len();
            self.collect();
            self.end_with(Event::Stopped(
                "the client's sockets used up the descriptors".to_owned(),
            ));
            return Ok(self.history.entries[known..].to_vec());
        }
        let known = self.history.entries.len();
        self.collect();
        let now = self.clock.now();
        match self.phase {
            Phase::Over => {}
            _ if self.history.entries.len() >= MAX_ENTRIES => {
                self.end_with(Event::Stopped(format!(
                    "the history reached its limit of {MAX_ENTRIES} entries"
                )));
            }
            Phase::Faults { until }
                if now > until && (self.awaited.is_empty() || now > until + MAX_WAIT_FOR_CALL) =>
            {
                self.recorder.record(Target::Main, Event::Stage(Stage::Calm));
                self.server.calm();
                self.phase = Phase::Calm { since: now, judged: now };
            }
            Phase::Calm { since, judged } if now >= judged + JUDGING_INTERVAL => {
                self.phase = Phase::Calm { since, judged: now };
                if now >= since + bounds::RECOVERY || judge::has_seen_enough(&self.history()) {
                    self.end_with(Event::Stage(Stage::End));
                }
            }
            _ => {}
        }
        Ok(self.history.entries[known..].to_vec())
    }

    fn collect(&mut self) {
        let fresh = std::mem::take(&mut *self.recorder.entries());
        for entry in &fresh {
            self.last_event = Instant::now();
            match (&entry.event, &mut self.phase) {
                (Event::Server(ServerEvent::Opened { conn, .. }), _) => {
                    _ = self.connections.insert(*conn)
                }
                (Event::Server(ServerEvent::Closed { conn, .. }), _) => {
                    _ = self.connections.remove(conn)
                }
                (Event::Server(ServerEvent::Fired(fired)), Phase::Faults { until })
                    if self.awaited.remove(&fired.fault) =>
                {
                    *until = (*until).max(entry.time() + REACTION_TIME);
                }
                _ => {}
            }
        }
        if !self.is_over() {
            self.history.entries.extend(fresh);
        }
    }

    /// Makes the history final, and returns what that added to it.
    pub fn end(&mut self) -> Vec<Entry> {
        let known = self.history.entries.len();
        self.end_with(Event::Stage(Stage::End));
        self.history.entries[known..].to_vec()
    }

    fn end_with(&mut self, last: Event) {
        self.recorder.record(Target::Main, last);
        self.collect();
        self.phase = Phase::Over;
        self.server.calm();
    }

    /// The history, as it would be if the run ended now.
    pub fn history(&self) -> History {
        let mut history = self.history.clone();
        if !self.is_over() {
            let ms = self.clock.now().as_millis() as u64;
            history.entries.push(Entry {
                ms,
                server: Target::Main,
                event: Event::Stage(Stage::End),
            });
        }
        history
    }

    /// Drops every client, and ends the upstream server.
    pub async fn close(mut self) {
        self.tasks.shutdown().await;
        if let Some(upstream) = &self.upstream {
            upstream.close().await;
        }
    }
}

fn waits_for_a_call(Fault { when, .. }: &Fault) -> bool {
    when.until.is_none() && (when.tool.is_some() || when.method.as_deref() == Some("tools/call"))
}
