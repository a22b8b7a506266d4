//! The limit for any simulation: the same client and server on one paused runtime, joined by pipes
//! in memory.
//!
//! There is no network, latency, history or check.

use std::{io, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use futures::{
    FutureExt,
    future::{BoxFuture, ready},
};
use mcp_fault_servers::{
    Event, Fault, FaultServer, Revision, Signal, SignalTarget, Span, Transport, Trigger, fault::Cut,
};
use mcp_resilient_client::{
    Client,
    config::ServerConfig,
    env::{Child, Command, Environment, Process, Socket},
};
use serde_json::json;
use tokio::{
    runtime,
    time::{Instant, sleep_until},
};

const LENGTH_SECS: u64 = 600;
const CALL_EVERY_SECS: u64 = 30;
const CUT_EVERY_SECS: u64 = 103;

/// What [`exchange`] does, as the keys of a scenario. The harness adds the last call.
pub fn scenario() -> String {
    format!(
        "check = 'recovers'
        calm = '{LENGTH_SECS}s'
        fault = [{{ when.every = '{CUT_EVERY_SECS}s', do.cut = {{}} }}]
        step = [{{ do = 'call', every = '{CALL_EVERY_SECS}s' }}]"
    )
}

/// Shows that both sides of the comparison did the same work.
pub fn verify(calls: usize, sessions: usize) -> Result<()> {
    let planned = (LENGTH_SECS / CALL_EVERY_SECS + 1, LENGTH_SECS / CUT_EVERY_SECS + 1);
    ensure!(
        (calls as u64, sessions as u64) == planned,
        "{calls} calls and {sessions} sessions, not {planned:?}"
    );
    Ok(())
}

pub fn exchange(transport: Transport, revision: Revision) -> Result<()> {
    runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?.block_on(
        async {
            let (started, sessions) = std::sync::mpsc::channel();
            let server = FaultServer::builder(transport)
                .revision(revision)
                .fault(Fault::new(
                    Trigger::default().every(Span::from_secs(CUT_EVERY_SECS)),
                    Cut::default(),
                ))
                .observer(move |event| {
                    _ = matches!(event, Event::SessionStarted { .. }).then(|| started.send(()))
                })
                .build()?;
            let timers = server.clone();
            tokio::spawn(async move { timers.run().await });

            let entry = match transport {
                Transport::Stdio => ServerConfig::stdio("server", [""; 0]),
                _ => ServerConfig::http(format!("http://server{}", FaultServer::PATH)),
            };
            let start = Instant::now();
            let client = Client::builder()
                .environment(Arc::new(InMemory(server)))
                .connect("bench", entry)
                .await?;
            let mut calls = 0;
            for second in (0..=LENGTH_SECS).step_by(CALL_EVERY_SECS as usize) {
                sleep_until(start + Duration::from_secs(second)).await;
                // The arguments that the harness gives each call.
                let (token, note) = (format!("call-{calls}"), "é東😀 \"q\"\n\\");
                let arguments = json!({"text": token, "token": token, "note": note});
                let result = client.call_tool("echo", arguments).await?;
                ensure!(result.content.len() == 3, "`echo` answered {result:?}");
                calls += 1;
            }
            client.close().await;
            verify(calls, sessions.try_iter().count())
        },
    )
}

struct InMemory(FaultServer);

impl InMemory {
    fn accept(&self) -> io::Result<mcp_fault_servers::Connection> {
        self.0.accept().map_err(|_| io::ErrorKind::ConnectionRefused.into())
    }
}

fn pipe() -> (tokio::io::DuplexStream, tokio::io::DuplexStream) {
    tokio::io::duplex(64 << 10)
}

impl Environment for InMemory {
    fn dial(&self, _: &str, _: u16) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        let socket = self.accept().map(|connection| {
            let (near, far) = pipe();
            tokio::spawn(connection.serve_http(far));
            Box::new(near) as Box<dyn Socket>
        });
        ready(socket).boxed()
    }

    fn spawn(&self, _: &Command) -> BoxFuture<'static, io::Result<Child>> {
        let child = self.accept().map(|connection| {
            let [stdin, stdout, stderr] = [pipe(), pipe(), pipe()];
            let process = SingleProcess { process: connection.process(), alive: true };
            tokio::spawn(connection.serve_stdio(stdin.1, stdout.1, stderr.1));
            Child::new(stdin.0, stdout.0, stderr.0, process)
        });
        ready(child).boxed()
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        sleep_until(deadline).boxed()
    }

    fn seed(&self) -> u64 {
        1
    }

    fn var(&self, _: &str) -> Option<String> {
        None
    }
}

/// A process without descendants.
struct SingleProcess {
    process: mcp_fault_servers::Process,
    alive: bool,
}

impl Process for SingleProcess {
    fn exited(&mut self) -> BoxFuture<'_, Option<i32>> {
        Box::pin(async {
            self.process.exited().await;
            self.alive = false;
            None
        })
    }

    fn group_alive(&mut self) -> bool {
        self.alive
    }

    fn terminate(&mut self) {
        self.process.signal(Signal::Term, SignalTarget::Group);
    }

    fn kill(&mut self) {
        self.process.signal(Signal::Kill, SignalTarget::Group);
    }
}
