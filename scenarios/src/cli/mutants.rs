//! `mcp-chaos mutants`: the proof that the scenarios catch the bugs that they claim to.

use std::{collections::BTreeSet, path::PathBuf};

use super::{CommandResult, Exit, console::Console};
use crate::{
    load::{ScenarioFile, corpus},
    model::{
        check::{Check, Level},
        scenario::Matrix,
    },
    report::terminal::{BAD, GOOD, status},
    run::{
        parallel::{all_cores, in_parallel},
        runner::{Client, Runner},
    },
    subject::{mutants, reference::Reference},
    support::text::{plural, printable},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Built-in scenarios by name, theme or tag; or your own files and folders [default: all
    /// built-in ones]
    #[arg(value_name = "NAME|FILE|DIR")]
    scenarios: Vec<PathBuf>,
    /// The seed [default: the scenario's own, or 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

pub(super) fn run(args: &Args) -> CommandResult {
    let files = corpus::select(&args.scenarios)?;
    let claims: Vec<_> = (files.iter())
        .flat_map(|file| {
            file.scenario.kills.iter().map(move |(mutant, check)| (file, mutant.as_str(), *check))
        })
        .collect();
    if claims.is_empty() {
        return Err("no selected scenario names a mutant in `kills`".to_owned().into());
    }
    let console = Console::with_progress(claims.len() as u64);
    let mut survivors = 0;
    let work = |&(file, mutant, check): &(&ScenarioFile, &str, Check)| {
        prove_kill(file, mutant, check, args.seed)
    };
    in_parallel(claims.iter(), all_cores(), work, |index, outcome| {
        let (file, mutant, check) = claims[index];
        let claim = printable(&format!("{mutant} by {} on `{check}`", file.name));
        console.progress().inc(1);
        survivors += usize::from(outcome.is_err());
        console.above_progress(match outcome {
            Ok(()) => status(GOOD, "KILLED", claim),
            Err(failed) => {
                let failed: Vec<_> = failed.iter().map(Check::to_string).collect();
                status(
                    BAD,
                    "SURVIVED",
                    format_args!("{claim}; the checks that failed: [{}]", failed.join(", ")),
                )
            }
        });
    });
    drop(console);
    let counts = format!(
        "{}: {} proven, {survivors} not",
        plural(claims.len(), "kill"),
        claims.len() - survivors
    );
    Console::line(status(if survivors == 0 { GOOD } else { BAD }, "Summary", counts));
    Ok(if survivors == 0 { Exit::Passed } else { Exit::Failed })
}

/// Runs the mutant until one of the scenario's runs fails `check`. Otherwise returns the checks
/// that did fail.
fn prove_kill(
    file: &ScenarioFile,
    mutant: &str,
    check: Check,
    seed: Option<u64>,
) -> Result<(), BTreeSet<Check>> {
    let mutant =
        mutants::find(mutant).expect("a scenario's mutants are validated when it is loaded");
    let runner = Runner::new(Client::simulated(Reference::mutated(mutant)));
    let mut failed = BTreeSet::new();
    for case in Matrix::default().cases(&file.name, &file.scenario, file.scenario.first_seed(seed))
    {
        let findings = runner.run(&case).judgement.findings;
        failed.extend(
            findings
                .iter()
                .filter(|finding| finding.level >= Level::Practice)
                .map(|finding| finding.check),
        );
        if failed.contains(&check) {
            return Ok(());
        }
    }
    Err(failed)
}
