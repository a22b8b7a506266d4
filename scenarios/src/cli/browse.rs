//! `mcp-chaos list` and `mcp-chaos show`.

use std::{collections::BTreeSet, io::IsTerminal, path::PathBuf};

use serde_json::{Value, json};

use super::{CommandResult, Exit, console::Console};
use crate::{
    load::{ScenarioFile, corpus},
    model::scenario::Matrix,
    report::terminal::{FAINT, STRONG},
    subject::mutants,
    support::text::{clip, printable},
    world::live::BUILT_IN,
};

#[derive(clap::Args)]
pub(super) struct ListArgs {
    /// Only these names, themes, tags, files or folders
    #[arg(value_name = "NAME|FILE|DIR")]
    scenarios: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// List the names that --client takes
    #[arg(long, conflicts_with_all = ["scenarios", "json"])]
    clients: bool,
}

#[derive(clap::Args)]
pub(super) struct ShowArgs {
    /// The scenario
    name: PathBuf,
}

pub(super) fn list(args: &ListArgs) -> CommandResult {
    if args.clients {
        return list_clients();
    }
    let files = corpus::select(&args.scenarios)?;
    if args.json {
        Console::verbatim(&format!("{:#}\n", files.iter().map(describe).collect::<Value>()));
        return Ok(Exit::Passed);
    }
    let width = files.iter().map(|file| file.name.chars().count()).max().unwrap_or(0);
    for theme in files.chunk_by(|a, b| a.theme == b.theme) {
        Console::line(format_args!(
            "{STRONG}{}{STRONG:#}",
            printable(theme[0].theme.as_deref().unwrap_or("."))
        ));
        for file in theme {
            let about = about(file);
            let first_sentence = about.split_inclusive(". ").next().unwrap_or_default().trim_end();
            let (name, about) = (printable(&file.name), printable(&clip(first_sentence, 110)));
            Console::line(format_args!("  {name:<width$}  {FAINT}{about}{FAINT:#}"));
        }
    }
    Ok(Exit::Passed)
}

fn about(file: &ScenarioFile) -> String {
    file.scenario.about.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn describe(file: &ScenarioFile) -> Value {
    let scenario = &file.scenario;
    let cases = Matrix::default().cases(&file.name, scenario, 0);
    json!({
        "name": file.name,
        "sources": scenario.sources,
        "kills": scenario.kills.keys().collect::<Vec<_>>(),
        "about": about(file),
        "theme": file.theme,
        "tags": scenario.tags,
        "check": scenario.check,
        "kill_checks": scenario.kills,
        "variants": scenario.variants.iter().map(|variant| &variant.name).collect::<Vec<_>>(),
        "transports": cases.iter().map(|case| case.transport).collect::<BTreeSet<_>>(),
        "revisions": cases.iter().map(|case| case.revision).collect::<BTreeSet<_>>(),
    })
}

fn list_clients() -> CommandResult {
    let mutants = mutants::all().map(|mutant| (format!("mutant:{}", mutant.name), mutant.bug));
    let clients: Vec<_> = [("reference".to_owned(), "The reference client, in simulation.")]
        .into_iter()
        .chain(BUILT_IN.iter().flat_map(|adapter| {
            let resilient = "The same, with the SDK's opt-in resilience settings on.";
            adapter.names().zip([adapter.about, resilient])
        }))
        .chain(mutants)
        .collect();
    let width = clients.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    for (name, about) in clients {
        Console::line(format_args!("{name:<width$}  {FAINT}{about}{FAINT:#}"));
    }
    Ok(Exit::Passed)
}

pub(super) fn show(args: &ShowArgs) -> CommandResult {
    let text = corpus::one(&args.name)?.text;
    if std::io::stdout().is_terminal() {
        text.lines().map(printable).for_each(Console::line);
    } else {
        Console::verbatim(&text);
    }
    Ok(Exit::Passed)
}
