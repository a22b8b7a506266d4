//! How fast the simulation is, in processor time, checks included.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mcp_chaos::{
    Revision, Transport,
    unstable::{Mode, Record, Trial},
};

use crate::{
    footprint::{Done, Job},
    paused,
    sampler::{Bench, Samples, cpu_time, medians},
    table::{Amount, Target},
};

const REVISION: Revision = Revision::V2025_11_25;

pub fn measure(bench: &mut Bench) -> Result<()> {
    idle_days(bench)?;
    skipping(bench)?;
    [Transport::Stdio, Transport::Http]
        .into_iter()
        .try_for_each(|transport| ten_minutes(bench, transport))?;
    scaling(bench)?;
    judging(bench)
}

/// A healthy HTTP server that nobody calls. It gets a keepalive every three minutes.
fn idle_days(bench: &mut Bench) -> Result<()> {
    let name = "simulation/idle";
    if !bench.wants(name) {
        return Ok(());
    }
    let idle = |calm| trial(&format!("check = 'contained'\ncalm = '{calm}'"), Transport::Http);
    let (long, short) = (idle("63h")?, idle("1s")?);
    let hourly = |trial, mode| {
        timed(trial, mode).map(|(cpu, run)| cpu.div_f64(run.length().as_secs_f64() / 3600.0))
    };
    let samples = bench.turns(name, || hourly(&long, Mode::Skip), || hourly(&short, Mode::Tick));
    let speeds = samples.map(|cpu| Amount::Of(3600.0 / cpu.median().as_secs_f64(), "s/s"));
    bench.table.ratio(
        "63 idle hours against 1 ms ticks, virtual seconds a second",
        speeds,
        Target::AtLeast(1000.0),
    );
    Ok(())
}

fn skipping(bench: &mut Bench) -> Result<()> {
    let name = "simulation/skipping";
    if !bench.wants(name) {
        return Ok(());
    }
    let scenario = if bench.is_measuring() { "parked-self-probe" } else { "healthy-control" };
    let trial =
        Trial::corpus()?.into_iter().find(|trial| trial.is(scenario, Transport::Http, REVISION));
    let trial = trial.with_context(|| format!("the corpus has no {scenario}"))?;
    let rounds = bench.rounds(name, || {
        let ((skipping, skipped), (ticking, ticked)) =
            (timed(&trial, Mode::Skip)?, timed(&trial, Mode::Tick)?);
        ensure!(skipped == ticked, "skipping changed the history");
        Ok([skipping, ticking])
    })?;
    let speeds = medians(&rounds).map(|cpu| Amount::Of(1.0 / cpu.as_secs_f64(), "runs/s"));
    bench.table.ratio("`parked-self-probe` against `--no-skip`", speeds, Target::AtLeast(200.0));
    Ok(())
}

fn ten_minutes(bench: &mut Bench, transport: Transport) -> Result<()> {
    let name = format!("simulation/ten minutes/{transport}");
    if !bench.wants(&name) {
        return Ok(());
    }
    let trial = trial(&paused::scenario(), transport)?;
    let simulated = || {
        let (cpu, run) = timed(&trial, Mode::Skip)?;
        paused::verify(run.successes().count(), run.sessions()).map(|()| cpu)
    };
    let samples =
        bench.turns(&name, simulated, || Ok(cpu_time(|| paused::exchange(transport, REVISION))?.0));
    let measure = format!("Ten minutes with five reconnects against a paused runtime, {transport}");
    bench.table.ratio(&measure, samples.each_ref().map(Samples::median), Target::AtMost(1.5));
    Ok(())
}

fn scaling(bench: &mut Bench) -> Result<()> {
    let name = "simulation/scaling";
    if !bench.wants(name) {
        return Ok(());
    }
    let hours = if bench.is_measuring() { 630 } else { 20 };
    let rounds = bench.rounds(name, || {
        Ok([Job::Simulation { hours }.measure()?, Job::Simulation { hours: hours / 10 }.measure()?])
    })?;
    let times: Vec<_> = rounds.iter().map(|round| round.each_ref().map(|run| run.cpu)).collect();
    let sizes: Vec<_> =
        rounds.iter().map(|round| round.each_ref().map(|run| run.kibibytes)).collect();
    bench.table.ratio(
        "630 hours of flapping against 63, time",
        medians(&times),
        Target::AtMost(11.0),
    );
    bench.table.ratio("&emsp;memory", medians(&sizes).map(Amount::Kibibytes), Target::AtMost(11.0));
    Ok(())
}

/// The time to judge a history, in which a server pings every second and drops the client now and
/// then, against that for one a tenth as long.
fn judging(bench: &mut Bench) -> Result<()> {
    let name = "simulation/judging";
    if !bench.wants(name) {
        return Ok(());
    }
    let record = |minutes: u64| {
        let keys = format!(
            "check = 'protocol'\ncalm = '{minutes}m'\nserver.ping_every = '1s'\n\
             fault = [{{ when.every = '5m', do.cut = {{}} }}]\n\
             step = [{{ do = 'call', every = '10s' }}]"
        );
        timed(&trial(&keys, Transport::Http)?, Mode::Skip).map(|(_, run)| run)
    };
    let minutes = if bench.is_measuring() { 60 } else { 6 };
    let (long, short) = (record(10 * minutes)?, record(minutes)?);
    let judge = |run: &Record| {
        let (cpu, passed) = cpu_time(|| Ok(run.passes_again()))?;
        ensure!(passed, "the run did not pass");
        Ok(cpu)
    };
    let samples = bench.turns(name, || judge(&long), || judge(&short));
    let measure = "Judging ten hours of server pings against one";
    bench.table.ratio(measure, samples.each_ref().map(Samples::median), Target::AtMost(13.0));
    Ok(())
}

/// Simulates a server that drops each session after its handshake. It counts the sessions.
pub fn flap(hours: u64) -> Result<Done> {
    let fault = "{ when = { method = 'tools/list', phase = 'sent' }, do.cut = {} }";
    let trial =
        trial(&format!("check = 'paced'\ncalm = '{hours}h'\nfault = [{fault}]"), Transport::Stdio)?;
    Done::now(timed(&trial, Mode::Skip)?.1.sessions() as u64)
}

fn trial(keys: &str, transport: Transport) -> Result<Trial> {
    Ok(Trial::parse(&format!("format = 1\nabout = 'A benchmark.'\n{keys}"), transport, REVISION)?)
}

/// A run that fails may stop early, so its time would mean nothing.
fn timed(trial: &Trial, mode: Mode) -> Result<(Duration, Record)> {
    let (cpu, run) = cpu_time(|| Ok(trial.run(mode)))?;
    ensure!(run.passed(), "the run did not pass");
    Ok((cpu, run))
}
