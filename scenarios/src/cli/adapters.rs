//! `mcp-chaos template` and `mcp-chaos check-adapter`, for those who write an adapter.

use std::path::Path;

use clap::builder::PossibleValuesParser;

use super::{Exit, Outcome, console::Console};
use crate::{
    load::ScenarioFile,
    model::{
        check::Verdict,
        scenario::{Case, Matrix},
    },
    report::{Report, RunRecord, terminal, terminal::GOOD},
    run::runner::{Client, Runner, in_parallel},
    support::{interrupt, text::printable},
    world::live::{Adapter, BUILT_IN, BuiltIn, ClockMode},
};

const CHECK: &[u8] = include_bytes!("adapter-check.toml");

#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcp-chaos template python > adapter.py")]
pub(super) struct TemplateArgs {
    /// The built-in adapter to start from
    #[arg(value_parser = PossibleValuesParser::new(BUILT_IN.iter().map(|adapter| adapter.name)))]
    name: String,
}

pub(super) fn template(args: &TemplateArgs) -> Outcome {
    Console::verbatim(BuiltIn::named(&args.name).map_or("", |adapter| adapter.source));
    Ok(Exit::Passed)
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcp-chaos check-adapter 'python adapter.py'")]
pub(super) struct CheckArgs {
    /// The command that starts the adapter
    command: String,
}

pub(super) fn check(args: &CheckArgs) -> Outcome {
    interrupt::watch();
    let adapter = Adapter::from_command(&args.command, ClockMode::Skip)?;
    let profile = adapter.profile().clone();
    let claims =
        Vec::from_iter(profile.features.iter().chain(&profile.honours).map(String::as_str))
            .join(", ");
    Console::line(terminal::status(
        GOOD,
        "Ready",
        printable(&format!("{} {}: {claims}", profile.name, profile.version)),
    ));
    adapter.notice().inspect(|notice| Console::note(notice));
    if !adapter.exits_at_end_of_input()? {
        return Err("the adapter must exit at the end of its input, and it did not"
            .to_owned()
            .into());
    }

    let file = ScenarioFile::parse(Path::new("adapter-check.toml"), CHECK)?;
    let mut cases = Matrix::default().cases(&file.name, &file.scenario, 1);
    cases.retain(|case| case.unfit_for(&profile).is_none());
    if cases.is_empty() {
        return Err(
            "`ready` must list a transport in `features`, and 2025-11-25 or 2026-07-28 in `revisions`"
                .to_owned()
                .into(),
        );
    }
    let runner = Runner::new(Client::Live(adapter));
    let replay =
        format!("mcp-chaos check-adapter {}", shlex::try_quote(&args.command).unwrap_or_default());
    let make = |case: Case| {
        let case = Case { name: case.variant.clone().unwrap_or_default(), variant: None, ..case };
        RunRecord::new(&case, &runner.run(&case), replay.clone())
    };
    let mut runs = Vec::new();
    in_parallel(cases.into_iter(), runner.client.jobs(), make, |index, run| {
        runs.push((index, run))
    });
    runs.sort_by_key(|(index, _)| *index);
    let report = Report::new(&profile, runs.into_iter().map(|(_, run)| run).collect());
    let width = report.runs.iter().map(|run| run.scenario.len()).max().unwrap_or(0);
    for operation in report.runs.chunk_by(|a, b| a.scenario == b.scenario) {
        Console::line(terminal::scenario_line(operation, width));
    }
    Console::line(terminal::details(&report.runs));
    Ok(if interrupt::is_requested() { Verdict::Inconclusive } else { report.verdict() }.into())
}
