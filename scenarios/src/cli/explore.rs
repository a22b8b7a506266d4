//! `mcp-chaos explore`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use mcp_fault_servers::Span;
use serde_json::json;

use super::{
    CommandResult, Error, Exit,
    client::{ClientArgs, run_command},
    console::Console,
};
use crate::{
    explore::{Counterexample, Exploration, Explorer, RUNS_PER_PAIR, Totals},
    model::check::Verdict,
    report::{
        ClientRecord, Report, RunRecord,
        files::{OutDir, write_atomically, write_json},
        terminal::{self, BAD, DOUBTFUL, GOOD, status},
    },
    run::{plan::Shard, runner::Runner},
    support::{
        interrupt,
        text::{format_duration, plural},
    },
};

/// The version of `exploration.json`.
const FORMAT: u32 = 1;
const MAX_RUNS: u64 = 1_000_000_000_000;
/// How many runs are made without `--runs` or `--for`.
const DEFAULT_RUNS_SIMULATED: u64 = 2_000;
const DEFAULT_RUNS_LIVE: u64 = 100;

const EXAMPLES: &str = "\
Examples:
  mcp-chaos explore --runs 10000
  mcp-chaos explore --client python --for 5m --out report
  mcp-chaos explore --seed 7 --for 1h --shard 2/8 --out report";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// Decides every scenario that is generated
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// How many runs to make, over all shards [default: 2000, or 100 with an adapter]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=MAX_RUNS))]
    runs: Option<u64>,
    /// Begin runs for this long instead, such as 90s or 1h
    #[arg(long = "for", value_name = "DURATION", conflicts_with = "runs")]
    duration: Option<Span>,
    /// Stop at the first run that fails
    #[arg(long)]
    fail_fast: bool,
    /// Only the Ith of N equal parts of the runs
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Write found/ and the reports here [default: only found/, in the current folder]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    client: ClientArgs,
}

pub(super) fn run(args: &Args) -> CommandResult {
    let runner = args.client.runner()?;
    let explorer = Explorer::new(&runner, args.seed).ok_or(
        "the client claims no transport that carries a revision which it speaks".to_owned(),
    )?;
    let out = args.out.as_deref().map(OutDir::create).transpose()?;

    let started = Instant::now();
    let exploration = explore(args, &runner, &explorer)?;
    let Totals { failed, inconclusive, .. } = exploration.totals;
    if failed + inconclusive > 0 {
        Console::line(status(GOOD, "Shrinking", plural(failed + inconclusive, "run")));
    }
    let counterexamples = explorer.counterexamples(&exploration, args.client.jobs(&runner));
    let records = counterexamples
        .iter()
        .map(|counterexample| publish(args, out.as_ref(), counterexample))
        .collect::<Result<Vec<_>, _>>()?;

    Console::line("");
    Console::line(
        coverage_line("Transitions", &exploration.coverage.transitions)
            + &coverage_line("Faults", &exploration.coverage.faults),
    );
    let verdict = match exploration.totals.verdict() {
        Verdict::Pass if interrupt::is_requested() => Verdict::Inconclusive,
        verdict => verdict,
    };
    Console::line(summary(&exploration.totals, verdict, started.elapsed()));
    if let Some(out) = &out {
        save_reports(args, out, &runner, exploration, records)?;
    }
    Ok(Exit::from(verdict))
}

fn explore(args: &Args, runner: &Runner, explorer: &Explorer<'_>) -> Result<Exploration, Error> {
    let default_runs =
        if runner.client.is_live() { DEFAULT_RUNS_LIVE } else { DEFAULT_RUNS_SIMULATED };
    let last_run =
        if args.duration.is_some() { MAX_RUNS } else { args.runs.unwrap_or(default_runs) };
    let pairs = args.shard.unwrap_or(Shard::ALL).items(last_run.div_ceil(RUNS_PER_PAIR));
    let last_pair = pairs.clone().next_back().ok_or("this shard holds no run".to_owned())?;
    let runs = pairs.len() as u64 * RUNS_PER_PAIR
        - ((last_pair as u64 + 1) * RUNS_PER_PAIR).saturating_sub(last_run);

    let against = ClientRecord::from(&runner.client.profile());
    let extent = args
        .duration
        .map_or_else(|| plural(runs as usize, "run"), |duration| format!("for {duration}"));
    Console::line(status(
        GOOD,
        "Exploring",
        format_args!("{extent} from seed {} against {against}", args.seed),
    ));

    let console = Console::with_progress(
        args.duration.map_or(runs, |duration| duration.duration().as_secs()),
    );
    let started = Instant::now();
    let in_time =
        |_: &_| args.duration.is_none_or(|duration| started.elapsed() < duration.duration());
    let pairs = pairs.map(|pair| pair as u64).take_while(in_time);
    Ok(explorer.explore(pairs, last_run, args.client.jobs(runner), |totals| {
        let position =
            if args.duration.is_some() { started.elapsed().as_secs() } else { totals.runs as u64 };
        console.progress().set_position(position);
        console.progress().set_message(format!(
            "{}, {} failed",
            plural(totals.runs, "run"),
            totals.failed
        ));
        !args.fail_fast || totals.failed == 0
    }))
}

/// Writes a counterexample's file, and prints what it shows.
fn publish(
    args: &Args,
    out: Option<&OutDir>,
    counterexample: &Counterexample,
) -> Result<RunRecord, Error> {
    // Every file in `found` must fail when it is run, so inconclusive ones go elsewhere.
    let folder = if counterexample.judged.judgement.verdict == Verdict::Fail {
        "found"
    } else {
        "inconclusive"
    };
    let path = args
        .out
        .as_deref()
        .unwrap_or(Path::new(""))
        .join(folder)
        .join(format!("{}.toml", counterexample.file.name));
    let replay = run_command([&*path.to_string_lossy()].into_iter().chain(args.client.replay()));
    let mut record = RunRecord::new(&counterexample.case, &counterexample.judged, replay);
    Console::line(format_args!(
        "\n{}",
        terminal::run_detail(&record, counterexample.duplicates).trim_end()
    ));
    if let Err(error) =
        write_atomically(&path, |file| file.write_all(counterexample.file.text.as_bytes()))
    {
        // It may have taken hours to find, so print what could not be saved.
        Console::verbatim(&counterexample.file.text);
        return Err(error.into());
    }
    if let Some((out, history)) = out.zip(counterexample.judged.history.as_ref()) {
        record.history = Some(out.save_history(history)?);
        out.keep_timeline(&record, &history.case.scenario, Some(history));
    }
    Ok(record)
}

/// How many of these things some run reached, and the names of the others.
fn coverage_line(what: &str, counts: &BTreeMap<String, u64>) -> String {
    let never: Vec<_> =
        counts.iter().filter(|(_, runs)| **runs == 0).map(|(name, _)| name.as_str()).collect();
    let Some((rarest, runs)) = counts.iter().min_by_key(|(_, runs)| **runs) else {
        return String::new();
    };
    let (style, rest) = if never.is_empty() {
        (GOOD, format!("the rarest, {rarest}, in {}", plural(*runs as usize, "run")))
    } else {
        (DOUBTFUL, format!("never: {}", never.join(", ")))
    };
    status(
        style,
        what,
        format_args!("{} of {} reached; {rest}\n", counts.len() - never.len(), counts.len()),
    )
}

fn summary(totals: &Totals, verdict: Verdict, elapsed: Duration) -> String {
    let mut counts = format!("{} passed, {} failed", totals.passed, totals.failed);
    let others = [(totals.inconclusive, "inconclusive"), (totals.idle, "in which no fault fired")];
    for (count, what) in others {
        if count > 0 {
            counts += &format!(", {count} {what}");
        }
    }
    let style = match verdict {
        Verdict::Pass => GOOD,
        Verdict::Fail => BAD,
        _ => DOUBTFUL,
    };
    let word = if interrupt::is_requested() { "Interrupted" } else { "Summary" };
    let times = format!(
        "{} of virtual time in {}",
        format_duration(Duration::from_millis(totals.virtual_ms)),
        format_duration(elapsed)
    );
    status(style, word, format_args!("{}: {counts}; {times}", plural(totals.runs, "run")))
}

fn save_reports(
    args: &Args,
    out: &OutDir,
    runner: &Runner,
    Exploration { totals, coverage, listed, .. }: Exploration,
    counterexamples: Vec<RunRecord>,
) -> Result<(), Error> {
    let document =
        json!({"format": FORMAT, "seed": args.seed, "totals": totals, "reached": coverage});
    write_json(&out.path().join("exploration.json"), &document)?;
    let mut report = Report::new(
        &runner.client.profile(),
        runner.fail_on,
        counterexamples.into_iter().chain(listed).collect(),
    );
    report.interrupted = interrupt::is_requested();
    report.shards = args.shard.and_then(|shard| shard.recorded(&format!("explore {}", args.seed)));
    out.save_report(&report)?;
    Console::line(terminal::saved(&report, out));
    Ok(())
}
