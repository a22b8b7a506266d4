//! The reference client against plain rmcp, on real processes and loopback sockets, in real time.

use std::{
    pin::pin,
    sync::mpsc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use mcp_fault_servers::{
    Event, Fault, FaultServer, Listening, Revision, Transport, Trigger,
    fault::{Cut, How, Mutate, Phase},
};
use mcp_resilient_client::Client;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde_json::json;
use tokio::runtime::{self, Runtime};

use crate::{
    clients::{Address, CONCURRENCY, ClientUnderTest, Plain},
    sampler::{Bench, Samples},
    table::{Amount, Target},
};

const ERAS: [Revision; 2] = [Revision::V2025_11_25, Revision::V2026_07_28];
/// How many calls each of the concurrent callers makes in one sample.
const CALLS_EACH: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Disruption {
    ChildKilled,
    ConnectionReset,
    SessionLost,
}

pub fn measure(bench: &mut Bench) -> Result<()> {
    for revision in ERAS {
        reconnect(bench, "child killed", Disruption::ChildKilled, revision)?;
        reconnect(bench, "connection reset", Disruption::ConnectionReset, revision)?;
        if !revision.is_stateless() {
            reconnect(bench, "session lost", Disruption::SessionLost, revision)?;
        }
    }
    ERAS.into_iter().try_for_each(|revision| death(bench, revision))?;
    for transport in [Transport::Stdio, Transport::Http] {
        ERAS.into_iter().try_for_each(|revision| healthy(bench, transport, revision))?;
    }
    Ok(())
}

fn reconnect(
    bench: &mut Bench,
    what: &str,
    disruption: Disruption,
    revision: Revision,
) -> Result<()> {
    let name = format!("reconnect/{what}/{revision}");
    if !bench.wants(&name) {
        return Ok(());
    }
    let charge = Trigger::default().tool("charge");
    let (transport, fault) = match disruption {
        Disruption::ChildKilled => (Transport::Stdio, None),
        Disruption::ConnectionReset => {
            (Transport::Http, Some(Fault::new(charge, Cut::default().how(How::Reset))))
        }
        Disruption::SessionLost => {
            (Transport::Http, Some(Fault::new(charge.phase(Phase::Sent), Mutate::ForgetSessions)))
        }
    };
    let (ours, theirs) =
        (Rig::new(transport, revision, fault)?, Rig::new(transport, revision, None)?);
    let client: Client = ours.connect()?;
    let samples = bench.turns(
        &name,
        || ours.run(ours.recover(&client, disruption)),
        || theirs.run(theirs.start_afresh()),
    );
    let measure = format!("Reconnect, {what}, {revision}");
    bench.table.ratio(&measure, samples.each_ref().map(Samples::median), Target::AtMost(1.1));
    bench.table.ratio(
        "&emsp;p99",
        samples.each_ref().map(|samples| samples.percentile(99)),
        Target::None,
    );
    ours.run(ClientUnderTest::close(client))
}

fn death(bench: &mut Bench, revision: Revision) -> Result<()> {
    let name = format!("death/{revision}");
    if !bench.wants(&name) {
        return Ok(());
    }
    let rig = || Rig::new(Transport::Stdio, revision, None);
    let (ours, theirs) = (rig()?, rig()?);
    let samples = bench.turns(
        &name,
        || ours.run(ours.lose_call::<Client>()),
        || theirs.run(theirs.lose_call::<Plain>()),
    );
    let measure = format!("Child's death to the failed call, {revision}");
    bench.table.ratio(&measure, samples.each_ref().map(Samples::median), Target::AtMost(1.25));
    Ok(())
}

fn healthy(bench: &mut Bench, transport: Transport, revision: Revision) -> Result<()> {
    for (callers, each) in [(1, 1), (CONCURRENCY, CALLS_EACH)] {
        let name = format!("call/{transport}/{revision}/{callers}");
        if !bench.wants(&name) {
            continue;
        }
        let (ours, theirs) =
            (Rig::new(transport, revision, None)?, Rig::new(transport, revision, None)?);
        let (client, plain): (Client, Plain) = (ours.connect()?, theirs.connect()?);
        let samples = bench.turns(
            &name,
            || ours.run(calls(&client, callers, each)),
            || theirs.run(calls(&plain, callers, each)),
        );
        let times = samples.each_ref().map(Samples::median);
        if callers == 1 {
            bench.table.ratio(
                &format!("Healthy call, {transport}, {revision}"),
                times,
                Target::AtMost(1.03),
            );
        } else {
            let rates = times
                .map(|time| Amount::Of((callers * each) as f64 / time.as_secs_f64(), "calls/s"));
            bench.table.ratio(&format!("&emsp;{callers} at a time"), rates, Target::AtLeast(1.0));
        }
        ours.run(ClientUnderTest::close(client))?;
        theirs.run(plain.close())?;
    }
    Ok(())
}

async fn calls(client: &impl ClientUnderTest, callers: usize, each: usize) -> Result<Duration> {
    let caller = async || {
        for _ in 0..each {
            client.echo().await?;
        }
        anyhow::Ok(())
    };
    let start = Instant::now();
    try_join_all((0..callers).map(|_| caller())).await?;
    Ok(start.elapsed())
}

/// One client's own runtime and server, so that its background work never falls into the other's
/// samples.
///
/// An HTTP server shares the runtime's one thread. No sample then waits for another thread to be
/// scheduled.
struct Rig {
    address: Address,
    /// When the server gave a sign of its fault: a reset, or a 404.
    signs: mpsc::Receiver<Instant>,
    _listening: Option<Listening>,
    runtime: Runtime,
}

impl Rig {
    fn new(transport: Transport, revision: Revision, fault: Option<Fault>) -> Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let resets = fault.as_ref().is_some_and(|fault| fault.when.phase == Phase::Before);
        let (sign, signs) = mpsc::channel();
        let observer = move |event| match event {
            Event::Fired(_) if resets => _ = sign.send(Instant::now()),
            Event::Responded(response) if response.status == 404 => _ = sign.send(Instant::now()),
            _ => {}
        };
        let server = FaultServer::builder(transport)
            .revision(revision)
            .faults(fault)
            .observer(observer)
            .build()?;
        let listening = (transport == Transport::Http)
            .then(|| runtime.block_on(server.listen()))
            .transpose()?;
        let address = Address { url: listening.as_ref().map(Listening::url), revision };
        Ok(Self { address, signs, _listening: listening, runtime })
    }

    fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    fn connect<C: ClientUnderTest>(&self) -> Result<C> {
        self.run(async {
            let client = C::connect(&self.address).await?;
            client.echo().await.map(|()| client)
        })
    }

    /// From the moment that the fault can be seen to the next answered call.
    async fn recover(&self, client: &Client, disruption: Disruption) -> Result<Duration> {
        settle().await;
        let mut death = None;
        if disruption == Disruption::ChildKilled {
            death = Some(kill(client.child()?)?);
        } else {
            let was_reset = client.call("charge", json!({})).await.is_err();
            ensure!(
                was_reset == (disruption == Disruption::ConnectionReset),
                "the fault did not go as planned"
            );
        }
        client.echo().await?;
        let answered = Instant::now();
        Ok(answered - self.signs.try_iter().min().or(death).context("the fault gave no sign")?)
    }

    /// What an application on plain rmcp does after any fault. Closing the old connection is not
    /// counted.
    async fn start_afresh(&self) -> Result<Duration> {
        settle().await;
        let start = Instant::now();
        let plain = Plain::connect(&self.address).await?;
        plain.echo().await?;
        let taken = start.elapsed();
        plain.close().await.map(|()| taken)
    }

    /// From a child's death to the failure of the call that it was working on.
    async fn lose_call<C: ClientUnderTest>(&self) -> Result<Duration> {
        let client = C::connect(&self.address).await?;
        let taken = {
            let mut call = pin!(client.call("charge", json!({})));
            tokio::select! {
                biased;
                outcome = &mut call => bail!("the call ended early: {outcome:?}"),
                // Its answer shows that the server has the earlier call.
                echoed = client.echo() => echoed?,
            }
            settle().await;
            let death = kill(client.child()?)?;
            ensure!(call.await.is_err(), "a dead child answered");
            death.elapsed()
        };
        client.close().await.map(|()| taken)
    }
}

/// Lets what the last sample left undone run out.
async fn settle() {
    tokio::time::sleep(Duration::from_micros(1)).await;
}

/// Blocks the runtime until the child is dead, and returns that moment. Reaping is left to the
/// client.
fn kill(child: Pid) -> Result<Instant> {
    kill_process(child, Signal::KILL)?;
    rustix::io::retry_on_intr(|| {
        waitid(WaitId::Pid(child), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)
    })?;
    Ok(Instant::now())
}
