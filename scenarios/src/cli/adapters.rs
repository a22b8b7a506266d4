//! `mcp-chaos template` and `mcp-chaos check-adapter`, for those who write an adapter.

use std::path::Path;

use clap::builder::PossibleValuesParser;

use super::{
    CommandResult, Exit,
    console::{Console, ScenarioLines},
    signals,
};
use crate::{
    hosted::agent::RECIPES,
    load::ScenarioFile,
    model::scenario::usual_revisions,
    report::terminal::{self, GOOD},
    run::{
        pipeline::Pipeline,
        plan::{PlannedRun, Selection},
        runner::{Client, Runner},
    },
    support::{interrupt, text::printable},
    world::live::{Adapter, BUILT_IN, ClockMode, Start},
};

const CHECK: &[u8] = include_bytes!("adapter-check.toml");

/// The adapters that the user must compile.
const COMPILED: [(&str, &str); 2] = [
    ("go", include_str!("../../adapters/adapter.go")),
    ("java", include_str!("../../adapters/Adapter.java")),
];

#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcp-chaos template python > adapter.py")]
pub(super) struct TemplateArgs {
    /// The adapter to start from
    #[arg(value_parser = PossibleValuesParser::new(adapters().map(|(name, _)| name)))]
    #[arg(required_unless_present = "agent")]
    name: Option<String>,
    /// Print a built-in agent's recipe instead
    #[arg(long, value_name = "NAME", conflicts_with = "name")]
    #[arg(value_parser = PossibleValuesParser::new(RECIPES.map(|(name, _)| name)))]
    agent: Option<String>,
}

/// Each adapter's name and source.
fn adapters() -> impl Iterator<Item = (&'static str, &'static str)> {
    BUILT_IN.iter().map(|adapter| (adapter.name, adapter.source)).chain(COMPILED)
}

pub(super) fn template(args: &TemplateArgs) -> CommandResult {
    let recipe = RECIPES.into_iter().find(|(name, _)| args.agent.as_deref() == Some(name));
    let found = recipe.or_else(|| adapters().find(|(name, _)| args.name.as_deref() == Some(name)));
    Console::verbatim(found.map_or("", |(_, source)| source));
    Ok(Exit::Passed)
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcp-chaos check-adapter 'python adapter.py'")]
pub(super) struct CheckArgs {
    /// The command that starts the adapter
    command: String,
}

pub(super) fn check(args: &CheckArgs) -> CommandResult {
    signals::watch();
    let adapter = Adapter::from_command(&args.command, ClockMode::Skip, Start::Fresh)?;
    let profile = adapter.profile().clone();
    let claims =
        Vec::from_iter(profile.features.iter().chain(&profile.honours).map(String::as_str))
            .join(", ");
    Console::line(terminal::status(
        GOOD,
        "Ready",
        printable(&format!("{} {}: {claims}", profile.name, profile.version)),
    ));
    if let Some(notice) = adapter.notice() {
        Console::note(notice);
    }
    if !adapter.exits_at_end_of_input()? {
        return Err("the adapter must exit at the end of its input, and it did not"
            .to_owned()
            .into());
    }

    let file = ScenarioFile::parse(Path::new("adapter-check.toml"), CHECK)?;
    let mut selection = Selection::default();
    selection.matrix.usual_revisions = usual_revisions(&profile);
    let mut plan = selection.plan(std::slice::from_ref(&file))?;
    plan.retain(|run| run.case.unfit_for(&profile).is_none());
    if plan.is_empty() {
        let message = "`ready` must list a transport in `features`, and a revision that it \
                       carries in `revisions`";
        return Err(message.to_owned().into());
    }
    // Each variant tries one operation, and is shown under its name.
    for run in &mut plan {
        run.case.name = run.case.variant.take().unwrap_or_default();
    }
    let runner = Runner::new(Client::Live(Box::new(adapter)));
    let command = shlex::try_quote(&args.command).unwrap_or_default();
    let replay = |_: &PlannedRun<'_>| format!("mcp-chaos check-adapter {command}");
    let report = Pipeline::new(&runner, &replay).execute(&plan, &ScenarioLines::new(&plan)).report;
    Console::line(terminal::details(&report));
    Ok(if interrupt::is_requested() { Exit::Inconclusive } else { report.verdict().into() })
}
