//! `mcp-chaos run`.

use std::{collections::BTreeMap, path::PathBuf, time::Instant};

use clap::ValueEnum;
use mcp_fault_servers::{Revision, Transport};

use super::{
    Error, Exit, Outcome,
    client::{ClientArgs, Shard, run_command},
    console::Console,
};
use crate::{
    load::{ScenarioFile, corpus},
    model::{
        check::Verdict,
        scenario::{Case, Matrix},
    },
    report::{
        Report, RunRecord, baseline::Baseline, files::OutDir, github, terminal, terminal::GOOD,
    },
    run::runner::{Runner, in_parallel},
    support::{
        interrupt,
        text::{plural, printable},
    },
};

const MAX_RUNS: u64 = 1_000_000;

const EXAMPLES: &str = "\
Examples:
  mcp-chaos run
  mcp-chaos run stdio auth --seeds 20
  mcp-chaos run my-scenarios/ --adapter 'python adapter.py' --out report
  mcp-chaos run --client typescript-sdk --baseline known.json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// Built-in scenarios by name, theme or tag; or your own files and folders [default: all
    /// built-in ones]
    #[arg(value_name = "NAME|FILE|DIR")]
    scenarios: Vec<PathBuf>,
    /// Only this variant
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// Only on these transports: stdio, http, sse
    #[arg(long, value_delimiter = ',')]
    transport: Vec<Transport>,
    /// The server's revisions [default: the scenario's own, or 2025-11-25 and 2026-07-28]
    #[arg(long, value_name = "DATE", value_delimiter = ',')]
    revision: Vec<Revision>,
    /// The first seed [default: the scenario's own, or 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How many seeds
    #[arg(long, value_name = "K", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=MAX_RUNS))]
    seeds: u64,
    /// Only the Ith of N equal parts of the runs
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Write report.json, junit.xml, report.html and histories/ here
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Which runs' histories to write
    #[arg(long, value_enum, value_name = "WHICH", default_value_t)]
    histories: Histories,
    /// Known failures, which do not fail the command
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Write this run's failures as a baseline, and treat them as known
    #[arg(long, value_name = "FILE", conflicts_with_all = ["baseline", "shard"])]
    write_baseline: Option<PathBuf>,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Histories {
    #[default]
    All,
    /// Those that failed or were inconclusive
    Failed,
}

pub(super) fn run(args: &Args) -> Outcome {
    let files = corpus::select(&args.scenarios)?;
    files.iter().filter(|file| file.path.is_some()).for_each(super::author::note_idle_faults);
    let baseline = args.baseline.as_deref().map(Baseline::read).transpose()?;
    interrupt::watch();
    let runner = args.client.runner()?;
    let plan = plan(args, &files, runner.client.is_live())?;
    let out = args.out.as_deref().map(OutDir::create).transpose()?;

    let (started, profile) = (Instant::now(), runner.client.profile());
    let scenarios = plan.chunk_by(|a, b| a.1.name == b.1.name).count();
    let against = printable(format!("{} {}", profile.name, profile.version).trim_end());
    let what = format!(
        "{} of {} against {against}",
        plural(plan.len(), "run"),
        plural(scenarios, "scenario")
    );
    Console::line(terminal::status(GOOD, "Starting", what));

    let session = Session { args, runner: &runner, out: out.as_ref(), baseline: baseline.as_ref() };
    let (runs, trouble) = session.execute(&plan);
    let mut report = Report::new(&profile, runs);
    report.interrupted = report.runs.len() < plan.len();
    report.stale = baseline.map(|baseline| baseline.stale(&report.runs)).unwrap_or_default();
    Console::line(terminal::details(&report.runs));
    Console::line(terminal::summary(&report, started.elapsed()));

    if let Some(out) = &out {
        out.save_report(&report)?;
        Console::line(terminal::status(GOOD, "Report", printable(&out.page().to_string_lossy())));
    }
    if let Some(path) = args.write_baseline.as_ref().filter(|_| !report.interrupted) {
        let baseline = Baseline::of(&report.runs, runner.fail_on);
        baseline.write(path)?;
        let wrote = format!("{} in {}", plural(baseline.len(), "known failure"), path.display());
        Console::line(terminal::status(GOOD, "Baseline", printable(&wrote)));
    }
    if let Some(step) = github::Step::detect() {
        let file_of = |name: &str| files.iter().find(|file| file.name == name)?.path.as_deref();
        Console::verbatim(&step.annotations(&report, file_of));
        step.summarise(&report).unwrap_or_else(|trouble| Console::note(printable(&trouble)));
    }
    trouble.map_or(Ok(Exit::from(report.verdict())), |trouble| Err(trouble.into()))
}

type Planned<'a> = (&'a ScenarioFile, Case);

/// Every run to make, with those of one scenario together.
fn plan<'a>(args: &Args, files: &'a [ScenarioFile], live: bool) -> Result<Vec<Planned<'a>>, Error> {
    let mut revisions = args.revision.clone();
    revisions.sort();
    revisions.dedup();
    let matrix = Matrix {
        variant: args.variant.clone(),
        transports: args.transport.clone(),
        revisions,
        live,
    };
    let cases: Vec<_> = (files.iter())
        .flat_map(|file| {
            matrix
                .cases(&file.name, &file.scenario, file.scenario.first_seed(args.seed))
                .into_iter()
                .map(move |case| (file, case))
        })
        .collect();
    if cases.len() as u64 * args.seeds > MAX_RUNS {
        return Err(
            format!("that is more than the limit of {MAX_RUNS} runs; use fewer seeds").into()
        );
    }
    let seeded = cases.iter().flat_map(|(file, case)| {
        (0..args.seeds)
            .map(|offset| (*file, Case { seed: case.seed.wrapping_add(offset), ..case.clone() }))
    });
    let shard = args.shard.unwrap_or(Shard::ALL);
    let plan: Vec<_> =
        seeded.zip(0..).filter(|(_, index)| shard.holds(*index)).map(|(run, _)| run).collect();
    match (plan.is_empty(), cases.is_empty()) {
        (false, _) => Ok(plan),
        (true, true) => {
            Err("no selected scenario has that variant, transport and revision".to_owned().into())
        }
        (true, false) => Err("this shard holds no run".to_owned().into()),
    }
}

struct Session<'a> {
    args: &'a Args,
    runner: &'a Runner,
    out: Option<&'a OutDir>,
    baseline: Option<&'a Baseline>,
}

impl Session<'_> {
    /// Makes the runs and prints each scenario's line, in order. Also returns the first file that
    /// could not be written.
    fn execute(&self, plan: &[Planned<'_>]) -> (Vec<RunRecord>, Option<String>) {
        let console = Console::with_progress(plan.len() as u64);
        let width = plan.iter().map(|(file, _)| file.name.chars().count()).max().unwrap_or(0);
        let (mut runs, mut early, mut printed, mut trouble) =
            (Vec::new(), BTreeMap::new(), 0, None);
        let work = |(file, case): &Planned<'_>| {
            console.progress().set_message(printable(&file.name));
            self.make(file, case)
        };
        in_parallel(
            plan.iter(),
            self.args.client.jobs(self.runner),
            work,
            |index, (run, unwritten)| {
                console.progress().inc(1);
                trouble = trouble.take().or(unwritten);
                early.insert(index, run);
                while let Some(run) = early.remove(&runs.len()) {
                    let is_last =
                        plan.get(runs.len() + 1).is_none_or(|(next, _)| next.name != run.scenario);
                    runs.push(run);
                    if is_last {
                        console.above_progress(terminal::scenario_line(&runs[printed..], width));
                        printed = runs.len();
                    }
                }
            },
        );
        // Only an interrupt leaves any.
        runs.extend(early.into_values());
        for scenario in runs[printed..].chunk_by(|a, b| a.scenario == b.scenario) {
            console.above_progress(terminal::scenario_line(scenario, width));
        }
        (runs, trouble)
    }

    fn make(&self, file: &ScenarioFile, case: &Case) -> (RunRecord, Option<String>) {
        let judged = self.runner.run(case);
        let mut run = RunRecord::new(case, &judged, self.replay(file, case));
        run.known = match self.baseline {
            Some(baseline) => baseline.excuses(&run, self.runner.fail_on),
            None => self.args.write_baseline.is_some() && run.verdict == Verdict::Fail,
        };
        if let Some(out) = self.out {
            out.keep_timeline(case, &run, &judged);
        }
        let wanted = self.args.histories == Histories::All
            || matches!(run.verdict, Verdict::Fail | Verdict::Inconclusive);
        let history = judged.history.as_ref().filter(|_| wanted && !interrupt::is_requested());
        match self.out.zip(history).map(|(out, history)| out.save_history(history)).transpose() {
            Ok(history) => (RunRecord { history, ..run }, None),
            Err(trouble) => (run, Some(trouble)),
        }
    }

    fn replay(&self, file: &ScenarioFile, case: &Case) -> String {
        let (selector, seed) = (file.selector(), case.seed.to_string());
        let mut args = vec![selector.as_str()];
        args.extend(case.variant.iter().flat_map(|variant| ["--variant", variant]));
        args.extend([
            "--transport",
            case.transport.as_str(),
            "--revision",
            case.revision.as_str(),
            "--seed",
            &seed,
        ]);
        run_command(args.into_iter().chain(self.args.client.replay()))
    }
}
