//! What a pool of idle servers costs.

use std::{
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use mcp_fault_servers::Revision;
use mcp_resilient_client::{Client, Policy, Pool, config::ServerConfig};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    runtime, time,
};

use crate::{
    clients::SERVER,
    footprint::{Done, Job},
    sampler::{Bench, Samples},
    table::{Amount, Target},
};

/// The tail of the last handshake is over once no task has run for this long.
const SETTLED: Duration = Duration::from_millis(200);

pub fn measure(bench: &mut Bench) -> Result<()> {
    if !bench.wants("pool") {
        return Ok(());
    }
    // Each server has two sockets open.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    let servers = if bench.is_measuring() { 1000 } else { 20 };
    let rounds = bench.rounds("pool", || {
        Ok([Job::Pool { servers }.measure()?, Job::Pool { servers: servers / 10 }.measure()?])
    })?;
    let memory = [0, 1]
        .map(|side| Samples::from_iter(rounds.iter().map(|round| round[side].kibibytes)).median());
    let measure = "Pool of 1,000 idle servers against 100, memory";
    bench.table.ratio(measure, memory.map(Amount::Kibibytes), Target::AtMost(11.0));
    let each = Amount::Of(memory[0] as f64 / servers as f64, "KiB");
    bench.table.absolute("&emsp;each server", each, Target::AtMost(53.0), " KiB");
    let wakeups = rounds.iter().map(|[large, _]| large.count).max().unwrap_or_default();
    bench.table.absolute(
        "&emsp;between keepalives",
        Amount::Of(wakeups as f64, "wake-ups"),
        Target::AtMost(0.0),
        "",
    );
    Ok(())
}

/// Connects a pool to an HTTP server in another process. It counts how often a task wakes before
/// the first keepalive.
pub fn idle(servers: u64) -> Result<Done> {
    runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut server = Command::new(SERVER)
            .args(["http", Revision::V2025_11_25.as_str()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut lines = BufReader::new(server.stdout.take().context("stdout is piped")?).lines();
        let url = lines.next_line().await?.context("the server did not start")?;

        let (start, pool) = (Instant::now(), Pool::new(Client::builder()));
        // One at a time, so that the peak is what idle servers hold and not what a thousand
        // handshakes do.
        for number in 0..servers {
            pool.insert(format!("server{number}"), ServerConfig::http(&url)).start().await?;
        }
        ensure!(pool.tools().len() as u64 >= servers, "the catalogue is incomplete");
        while wakeups_during(SETTLED).await? > 0 {}

        time::pause();
        let Policy { keepalive, jitter, .. } = Policy::default();
        let wakeups =
            wakeups_during(keepalive.mul_f64(1.0 - jitter) - start.elapsed() - SETTLED).await?;
        let done = Done::now(wakeups)?;
        ensure!(
            wakeups_during(keepalive).await? >= servers,
            "the count misses even the keepalives"
        );
        Ok(done)
    })
}

#[cfg(tokio_unstable)]
async fn wakeups_during(time: Duration) -> Result<u64> {
    let polls = || runtime::Handle::current().metrics().worker_poll_count(0);
    let before = polls();
    tokio::time::sleep(time).await;
    Ok(polls() - before)
}

#[cfg(not(tokio_unstable))]
async fn wakeups_during(_: Duration) -> Result<u64> {
    anyhow::bail!("tokio counts wake-ups only under `--cfg tokio_unstable`")
}
