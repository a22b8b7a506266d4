//! The whole command, as a user runs it, against the command of the first release.
//!
//! `cargo xtask bench` builds both, and names them in variables. Without those nothing is measured.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};

use crate::{
    sampler::{Bench, Samples, medians},
    table::Target,
};

pub fn measure(bench: &mut Bench) -> Result<()> {
    let variables = ["BENCH_MCP_CHAOS", "BENCH_FIRST_RELEASE", "BENCH_PYTHON_SDK"];
    let [Some(ours), Some(checkout), Some(python)] =
        variables.map(|name| env::var_os(name).map(PathBuf::from))
    else {
        return Ok(());
    };
    let theirs = checkout.join("target/release/mcp-chaos");
    let released = |binary: &Path| {
        let mut command = Command::new(binary);
        command.arg("run").arg(checkout.join("scenarios/corpus")).env("VIRTUAL_ENV", &python);
        command
    };

    let name = "command/corpus";
    if bench.wants(name) {
        let rounds = bench.rounds(name, || cost(Command::new(&ours).args(["run", "--jobs=1"])))?;
        let cpu = Samples::from_iter(rounds.iter().map(|cost| cost.cpu)).median();
        bench.table.absolute("The whole corpus, one core", cpu.into(), Target::None, "");
    }
    let name = "command/released";
    if bench.wants(name) {
        let cpu = |binary| Ok::<_, anyhow::Error>(cost(released(binary).arg("--jobs=1"))?.cpu);
        let rounds = bench.rounds(name, || Ok([cpu(&ours)?, cpu(&theirs)?]))?;
        let measure = "The first release's scenarios, one core";
        bench.table.ratio(measure, medians(&rounds), Target::AtMost(0.33));
    }
    let name = "command/python";
    if bench.wants(name) {
        println!("{name}");
        let [ours, theirs] = [&ours, &theirs].map(|it| cost(released(it).arg("--client=python")));
        let measure = "The same against the Python SDK, all cores";
        bench.table.ratio(measure, [ours?.wall, theirs?.wall], Target::AtMost(0.5));
    }
    Ok(())
}

struct Cost {
    cpu: Duration,
    wall: Duration,
}

fn cost(command: &mut Command) -> Result<Cost> {
    let (before, began) = (children_cpu()?, Instant::now());
    let status = command.stdout(Stdio::null()).status().with_context(|| format!("{command:?}"))?;
    // Failed and inconclusive runs are results.
    ensure!(matches!(status.code(), Some(0 | 1 | 3)), "{command:?} ended with {status}");
    Ok(Cost { cpu: children_cpu()? - before, wall: began.elapsed() })
}

fn children_cpu() -> Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let time = usage.user_time() + usage.system_time();
    Ok(Duration::from_micros(time.num_microseconds().try_into()?))
}
