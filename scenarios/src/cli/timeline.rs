//! `mcp-chaos timeline`.

use std::path::PathBuf;

use super::{CommandResult, client::FailOn, console::Console};
use crate::{
    judge::{self, Judged, Judgement},
    model::{check::Level, history::History},
    report::{
        Report, RunRecord,
        files::OutDir,
        terminal,
        transcript::{self, Repeats},
    },
};

const EXAMPLES: &str = "\
Examples:
  mcp-chaos timeline report/histories/ping-dropped.stdio.2025-11-25.1.jsonl
  mcp-chaos timeline --all saved.jsonl | grep fault";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// A file from the histories/ folder of a report
    history: PathBuf,
    /// Print every event, with nothing folded
    #[arg(long)]
    all: bool,
    /// The least serious level of finding that fails the run
    #[arg(long, value_enum, value_name = "LEVEL", default_value_t)]
    fail_on: FailOn,
    /// Write report.json, junit.xml, report.html and problems/ for this run here
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub(super) fn run(args: &Args) -> CommandResult {
    let history = History::read(&args.history)?;
    let out = args.out.as_deref().map(OutDir::create).transpose()?;
    let judgement = judge::judge(&history, args.fail_on.into());
    let repeats = if args.all { Repeats::Shown } else { Repeats::Folded };
    transcript::print(&history, &judgement.findings, repeats, Console::line);
    conclude(history, judgement, args.fail_on.into(), None, out.as_ref())
}

/// Prints the verdict on a single run, and writes its report. `file` is where `out` has its
/// history.
pub(super) fn conclude(
    history: History,
    judgement: Judgement,
    fail_on: Level,
    file: Option<String>,
    out: Option<&OutDir>,
) -> CommandResult {
    let (case, client) = (history.case.clone(), history.client.clone());
    let judged = Judged { judgement, history: Some(history) };
    let run = RunRecord { history: file, ..RunRecord::new(&case, &judged, String::new()) };
    Console::line(format_args!("\n{}", terminal::run_detail(&run, 0).trim_end()));
    if let Some(out) = out {
        out.keep_timeline(&run, &case.scenario, judged.history.as_ref());
        let report = Report::new(&client, fail_on, vec![run]);
        out.save_report_with(&report, |_| judged.history.clone())?;
        Console::line(terminal::saved(&report, out));
    }
    Ok(judged.judgement.verdict.into())
}
