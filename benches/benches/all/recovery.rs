//! Recovery as a user feels it, in virtual time: how long after an outage a call succeeds, and at
//! what cost to the server.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use mcp_chaos::{
    Revision, Transport,
    unstable::{Mode, Record, Trial},
};

use crate::{
    sampler::{Bench, Samples},
    table::Amount,
};

/// Each outage's name, and its length in milliseconds.
pub const OUTAGES: [(&str, u64); 6] = [
    ("100 ms", 100),
    ("1 s", 1_000),
    ("10 s", 10_000),
    ("1 min", 60_000),
    ("10 min", 600_000),
    ("1 h", 3_600_000),
];
const CALL_EVERY_MS: u64 = 10_000;
/// How long before a call the outage begins, so that even the shortest meets one.
const LEAD_MS: u64 = 50;
const START_MS: u64 = CALL_EVERY_MS - LEAD_MS;
/// Longer than any client's longest wait.
const CALLING_AFTERWARDS_MS: u64 = 370_000;
const SEEDS: u64 = 11;
const REVISION: Revision = Revision::V2025_11_25;

/// One client's outcome for each of [`OUTAGES`].
pub struct Series {
    pub name: String,
    pub outcomes: Vec<Recovery>,
}

#[derive(Clone, Copy)]
pub struct Recovery {
    /// From the server's return to the first successful call. `None` if the run ended without one.
    pub lag: Option<Duration>,
    /// Attempts to connect while the server was down.
    pub attempts: usize,
}

#[derive(Clone, Copy)]
enum Caller {
    /// Keeps calling during the outage and after it.
    Steady,
    /// Is silent during the outage, and calls again just after its end.
    Returning,
}

pub fn measure(bench: &Bench) -> Result<Vec<Series>> {
    if !bench.wants("recovery") {
        return Ok(Vec::new());
    }
    println!("recovery");
    let (outages, seeds) =
        if bench.is_measuring() { (&OUTAGES[..], SEEDS) } else { (&OUTAGES[..2], 1) };
    let mut all = Vec::new();
    for (name, mode, caller) in [
        ("Default policy", Mode::Skip, Caller::Steady),
        ("Default policy, no calls meanwhile", Mode::Skip, Caller::Returning),
        ("Fixed 300 s park", Mode::FixedPark, Caller::Steady),
    ] {
        let outcomes =
            outages.iter().map(|&(_, outage_ms)| simulated(outage_ms, caller, mode, seeds));
        all.push(Series { name: name.to_owned(), outcomes: outcomes.collect::<Result<_>>()? });
    }
    // `cargo xtask bench` names the binary, and each Python environment that holds a release of
    // hermes-agent.
    if let (Some(binary), Some(environments)) =
        (env::var_os("BENCH_MCP_CHAOS"), env::var_os("BENCH_HERMES"))
    {
        for environment in env::split_paths(&environments) {
            all.push(hermes(Path::new(&binary), &environment)?);
        }
    }
    Ok(all)
}

fn scenario(outage_ms: u64, caller: Caller) -> String {
    let back = START_MS + outage_ms;
    let from = match caller {
        Caller::Steady => START_MS,
        Caller::Returning => back,
    } + LEAD_MS;
    let end = back + CALLING_AFTERWARDS_MS;
    format!(
        "format = 1
        about = 'One outage.'
        check = 'recovers'
        calm = '{back}ms'
        quiet = '{CALLING_AFTERWARDS_MS}ms'
        fault = [{{ when.at = '{START_MS}ms', do.outage = {{}} }}]
        step = [
            {{ do = 'call', at = '1s' }},
            {{ do = 'call', at = '{from}ms', every = '{CALL_EVERY_MS}ms', until = '{end}ms' }},
        ]"
    )
}

fn outcome(run: &Record, outage_ms: u64) -> Result<Recovery> {
    let unmeasured = || format!("the run with an outage of {outage_ms} ms measured no recovery");
    let (lag, attempts) = run.recovery().with_context(unmeasured)?;
    Ok(Recovery { lag, attempts })
}

/// The median lag and the median attempts.
fn simulated(outage_ms: u64, caller: Caller, mode: Mode, seeds: u64) -> Result<Recovery> {
    let trial = Trial::parse(&scenario(outage_ms, caller), Transport::Http, REVISION)?;
    let runs = (1..=seeds).map(|seed| outcome(&trial.seeded(seed).run(mode), outage_ms));
    let runs = runs.collect::<Result<Vec<_>>>()?;
    let lags = runs
        .iter()
        .map(|run| run.lag)
        .collect::<Option<Samples>>()
        .context("a seed never recovered")?;
    Ok(Recovery {
        lag: Some(lags.median()),
        attempts: Samples::from_iter(runs.iter().map(|run| run.attempts)).median(),
    })
}

/// One live run of each outage.
fn hermes(binary: &Path, environment: &Path) -> Result<Series> {
    let folder = tempfile::tempdir()?;
    let mut command = Command::new(binary);
    command.env("VIRTUAL_ENV", environment).current_dir(&folder).stdout(Stdio::null()).arg("run");
    // The longest first, as it takes longer than all the others.
    for (_, outage_ms) in OUTAGES.into_iter().rev() {
        let file = format!("{outage_ms}.toml");
        fs::write(folder.path().join(&file), scenario(outage_ms, Caller::Steady))?;
        command.arg(file);
    }
    // A run that fails may be stopped early, and is repeated. Only a breach of the specification
    // should do that here.
    command.args([
        "--client=hermes",
        "--transport=http",
        "--fail-on=must",
        "--out=.",
        "--revision",
        REVISION.as_str(),
    ]);
    let status = command.status()?;
    ensure!(matches!(status.code(), Some(0 | 1 | 3)), "mcp-chaos ended with {status}");

    let history = |outage_ms| -> PathBuf {
        folder.path().join(format!("histories/{outage_ms}.http.{REVISION}.1.jsonl"))
    };
    let runs =
        OUTAGES.iter().map(|&(_, ms)| Record::read(&history(ms))).collect::<Result<Vec<_>, _>>()?;
    let outcomes =
        runs.iter().zip(OUTAGES).map(|(run, (_, ms))| outcome(run, ms)).collect::<Result<_>>()?;
    Ok(Series { name: format!("hermes-agent {}", runs[0].client_version()), outcomes })
}

pub fn table(all: &[Series]) -> String {
    let heads = OUTAGES.map(|(name, _)| name).join(" | ");
    let mut table = format!("| Outage | {heads} |\n|---|{}\n", "--:|".repeat(OUTAGES.len()));
    for Series { name, outcomes } in all {
        let cell = |Recovery { lag, attempts }: &Recovery| match lag {
            Some(lag) => format!("{} ({attempts})", Amount::Time(*lag)),
            None => format!("never ({attempts})"),
        };
        table += &format!(
            "| {name} | {} |\n",
            outcomes.iter().map(cell).collect::<Vec<_>>().join(" | ")
        );
    }
    table
}
