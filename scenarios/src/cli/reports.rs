//! `mcp-chaos compare` and `mcp-chaos merge`, which work on saved reports.

use std::path::PathBuf;

use super::{CommandResult, Exit, console::Console};
use crate::{
    model::check::Verdict,
    report::{
        compare::{self, Comparison},
        files::OutDir,
        github, merge,
        stored::Stored,
        terminal,
    },
    support::text::printable,
};

const COMPARE_EXAMPLES: &str = "\
Examples:
  mcp-chaos compare before after
  mcp-chaos compare python/report.json node/report.json rust/report.json

With two reports, the exit status is 1 if the second has a problem that the first lacks.";

#[derive(clap::Args)]
#[command(after_help = COMPARE_EXAMPLES)]
pub(super) struct CompareArgs {
    /// Each a report.json, or the folder that holds it
    #[arg(value_name = "REPORT", required = true)]
    reports: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(super) struct MergeArgs {
    /// The folders that `run --shard I/N --out DIR` wrote
    #[arg(value_name = "DIR", required = true)]
    parts: Vec<PathBuf>,
    /// Write the joint report, with its problems and histories, here
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

fn read_all(paths: &[PathBuf]) -> Result<Vec<Stored>, String> {
    paths.iter().map(|path| Stored::read(path)).collect()
}

pub(super) fn compare(args: &CompareArgs) -> CommandResult {
    let stored = read_all(&args.reports)?;
    let reports: Vec<_> = stored.iter().map(|it| &it.report).collect();
    if let Some(other) = reports.iter().position(|it| it.fail_on != reports[0].fail_on) {
        let (one, other) = (args.reports[0].display(), args.reports[other].display());
        return Err(format!("{one} and {other} were made with different `--fail-on`").into());
    }
    let comparison = Comparison::of(&reports);
    if args.json {
        Console::verbatim(&format!("{:#}\n", serde_json::json!(comparison)));
    } else {
        let names = args.reports.iter().map(|path| printable(&path.to_string_lossy()));
        Console::line(comparison.text(&Vec::from_iter(names)));
    }
    if comparison.has_new_problem() {
        return Ok(Exit::Failed);
    }
    if let [first, second] = reports[..]
        && let Some(doubt) = compare::doubt(first, second)
    {
        Console::note(format_args!("{doubt}, so it may hide a new problem"));
        return Ok(Exit::Inconclusive);
    }
    Ok(Exit::Passed)
}

pub(super) fn merge(args: &MergeArgs) -> CommandResult {
    let parts = read_all(&args.parts)?;
    let out = OutDir::create(&args.out)?;
    let report = merge::merge(parts, &out, |note| Console::note(printable(&note)))?;
    Console::line(terminal::conclusion(&report, None));
    out.save_report(&report)?;
    Console::line(terminal::saved(&report, &out));
    if let Some(step) = github::Step::detect() {
        step.summarise(&report).unwrap_or_else(|error| Console::note(printable(&error)));
    }
    Ok(match report.verdict() {
        Verdict::Pass if report.shards.is_some() => Exit::Inconclusive,
        verdict => verdict.into(),
    })
}
