//! `mcp-chaos run`.

use std::{
    path::{Path, PathBuf},
    time::Instant,
};

use mcp_fault_servers::{Revision, Transport};

use super::{
    CommandResult, Exit,
    author::note_idle_faults,
    client::{ClientArgs, run_command},
    console::{Console, ScenarioLines},
};
use crate::{
    load::corpus,
    model::scenario::{Matrix, NO_VARIANT, usual_revisions},
    report::{
        ClientRecord, Report,
        baseline::Baseline,
        files::OutDir,
        github,
        terminal::{self, DOUBTFUL, GOOD},
    },
    run::{
        pipeline::{Finished, Histories, KnownFailures, OnFailure, Pipeline},
        plan::{PlannedRun, Seeds, Selection, Shard},
        runner::Runner,
    },
    support::text::{plural, printable},
};

const MAX_RUNS: u64 = 1_000_000;

/// The tag of the scenarios that an agent gets by default, as each of its runs is costly.
const CORE: &str = "core";

const EXAMPLES: &str = "\
Examples:
  mcp-chaos run
  mcp-chaos run stdio auth --seeds 20
  mcp-chaos run my-scenarios/ --adapter 'python adapter.py' --out report
  mcp-chaos run --client typescript-sdk --baseline known.json
  mcp-chaos run --agent codex
  mcp-chaos run http --bridge 'mcp-remote {url}'";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// Built-in scenarios by name, theme or tag; or your own files and folders [default: all
    /// built-in ones, or for an agent those tagged `core`]
    #[arg(value_name = "NAME|FILE|DIR")]
    scenarios: Vec<PathBuf>,
    /// Only this variant; `none` is the run that has no variant's name
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// Only on these transports: stdio, http, sse
    #[arg(long, value_delimiter = ',')]
    transport: Vec<Transport>,
    /// The server's revisions [default: the scenario's own, or the client's newest of each era]
    #[arg(long, value_name = "DATE", value_delimiter = ',')]
    revision: Vec<Revision>,
    /// The first seed [default: the scenario's own, or 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How many seeds
    #[arg(long, value_name = "K", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=MAX_RUNS))]
    seeds: u64,
    /// Only the Ith of N equal parts of the runs
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Stop at the first run that fails, unless the baseline lists it
    #[arg(long)]
    fail_fast: bool,
    /// Write report.json, junit.xml, report.html, problems/ and histories/ here
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Which runs' histories to write
    #[arg(long, value_enum, value_name = "WHICH", default_value_t)]
    histories: Histories,
    /// Known failures, which do not fail the command
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Write this run's failures as a baseline, and treat them as known
    #[arg(long, value_name = "FILE", conflicts_with_all = ["baseline", "shard", "fail_fast"])]
    write_baseline: Option<PathBuf>,
    #[command(flatten)]
    client: ClientArgs,
}

pub(super) fn run(args: &Args) -> CommandResult {
    let core = [PathBuf::from(CORE)];
    let files = corpus::select(if args.is_core_set() { &core } else { &args.scenarios })?;
    files.iter().filter(|file| file.path.is_some()).for_each(note_idle_faults);
    let baseline = args.baseline.as_deref().map(Baseline::read).transpose()?;
    let runner = args.client.runner()?;
    let plan = args.selection(&runner).plan(&files)?;
    let out = args.out.as_deref().map(OutDir::create).transpose()?;

    let started = Instant::now();
    announce(&plan, &runner);
    let pipeline = Pipeline {
        runner: &runner,
        jobs: args.client.jobs(&runner),
        known: match &baseline {
            Some(baseline) => KnownFailures::ListedIn(baseline),
            None if args.write_baseline.is_some() => KnownFailures::All,
            None => KnownFailures::None,
        },
        out: out.as_ref(),
        histories: args.histories,
        on_failure: if args.fail_fast { OnFailure::Stop } else { OnFailure::Continue },
        replay: &|run| args.replay(run),
    };
    let Finished { mut report, write_error } = pipeline.execute(&plan, &ScenarioLines::new(&plan));
    report.shards = args.shard.and_then(|shard| {
        let Selection { matrix, seeds, .. } = args.selection(&runner);
        let names: Vec<_> = files.iter().map(|file| &file.name).collect();
        shard.recorded(&format!("{names:?} {matrix:?} {seeds:?}"))
    });
    Console::line(terminal::conclusion(&report, Some(started.elapsed())));

    if let Some(out) = &out {
        out.save_report(&report)?;
        Console::line(terminal::saved(&report, out));
    }
    if let Some(path) = &args.write_baseline {
        write_baseline(&report, path)?;
    }
    if let Some(step) = github::Step::detect() {
        let file_of = |name: &str| files.iter().find(|file| file.name == name)?.path.as_deref();
        Console::verbatim(&step.annotations(&report, file_of));
        step.summarise(&report).unwrap_or_else(|error| Console::note(printable(&error)));
    }
    write_error.map_or(Ok(Exit::from(report.verdict())), |error| Err(error.into()))
}

fn write_baseline(report: &Report, path: &Path) -> Result<(), String> {
    let file = printable(&path.to_string_lossy());
    if report.interrupted {
        let unwritten = format!("{file} was not written, because the runs were interrupted");
        Console::line(terminal::status(DOUBTFUL, "Baseline", unwritten));
        return Ok(());
    }
    let baseline = Baseline::of(&report.runs, report.fail_on);
    baseline.write(path)?;
    let wrote = format!("{} in {file}", plural(baseline.len(), "known failure"));
    Console::line(terminal::status(GOOD, "Baseline", wrote));
    for line in baseline.outline() {
        Console::line(terminal::status(GOOD, "", printable(&line)));
    }
    Ok(())
}

fn announce(plan: &[PlannedRun<'_>], runner: &Runner) {
    let client = ClientRecord::from(&runner.client.profile());
    let runs = plural(plan.len(), "run");
    let scenarios = plural(plan.chunk_by(|a, b| a.case.name == b.case.name).count(), "scenario");
    let what = format!("{runs} of {scenarios} against {client}");
    Console::line(terminal::status(GOOD, "Starting", what));
}

impl Args {
    fn is_core_set(&self) -> bool {
        self.scenarios.is_empty() && self.client.is_agent()
    }

    fn selection(&self, runner: &Runner) -> Selection {
        Selection {
            matrix: Matrix {
                variant: self.variant.clone(),
                transports: self.transport.clone(),
                revisions: self.revision.clone(),
                live: runner.client.is_live(),
                usual_revisions: usual_revisions(&runner.client.profile()),
                without_trouble: self.is_core_set() && self.variant.is_none(),
            },
            seeds: Seeds::Consecutive { first: self.seed, count: self.seeds },
            shard: self.shard.unwrap_or(Shard::ALL),
            max_runs: MAX_RUNS,
        }
    }

    fn replay(&self, PlannedRun { file, case }: &PlannedRun<'_>) -> String {
        let (selector, seed) = (file.selector(), case.seed.to_string());
        let mut args = vec![selector.as_str()];
        if let Some(variant) = &case.variant {
            args.extend(["--variant", variant]);
        } else if !file.scenario.after.is_empty() {
            args.extend(["--variant", NO_VARIANT]);
        }
        args.extend(["--transport", case.transport.as_str()]);
        args.extend(["--revision", case.revision.as_str()]);
        args.extend(["--seed", &seed]);
        run_command(args.into_iter().chain(self.client.replay()))
    }
}
