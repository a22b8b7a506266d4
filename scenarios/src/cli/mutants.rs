//! `mcp-chaos mutants`: the proof that the scenarios catch the bugs that they claim to.

use std::{collections::BTreeSet, path::PathBuf};

use super::{CommandResult, Exit, console::Console};
use crate::{
    load::{ScenarioFile, corpus},
    model::{
        check::{Check, Level},
        scenario::Matrix,
    },
    report::terminal::{BAD, DOUBTFUL, FAINT, GOOD, status},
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
    /// Judge the mutants as anyone else's client is judged
    #[arg(long)]
    as_outsider: bool,
}

enum Proof {
    Killed,
    /// With the checks that did fail.
    Survived(BTreeSet<Check>),
    /// The claim does not apply to the client, for this reason.
    Skipped(String),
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
    let (mut proven, mut survivors, mut skipped) = (0, 0, 0);
    let mut uncaught: BTreeSet<_> = claims.iter().map(|(_, mutant, _)| *mutant).collect();
    let work = |&(file, mutant, check): &(&ScenarioFile, &str, Check)| {
        prove_kill(file, mutant, check, args)
    };
    in_parallel(claims.iter(), all_cores(), work, |index, proof| {
        let (file, mutant, check) = claims[index];
        let claim = printable(&format!("{mutant} by {} on `{check}`", file.name));
        console.progress().inc(1);
        console.above_progress(match proof {
            Proof::Killed => {
                proven += 1;
                uncaught.remove(mutant);
                status(GOOD, "KILLED", claim)
            }
            Proof::Survived(failed) => {
                survivors += 1;
                let failed = Vec::from_iter(failed.iter().map(Check::to_string)).join(", ");
                status(BAD, "SURVIVED", format_args!("{claim}; the checks that failed: [{failed}]"))
            }
            Proof::Skipped(reason) => {
                skipped += 1;
                status(FAINT, "SKIP", format_args!("{claim}; {reason}"))
            }
        });
    });
    drop(console);
    // A single claim may rest on our policy, but the whole corpus must catch the bug in any client.
    if args.as_outsider && args.scenarios.is_empty() {
        for mutant in uncaught.into_iter().filter(|it| !mutants::FAIR_IN_OTHERS.contains(it)) {
            survivors += 1;
            Console::line(status(BAD, "SURVIVED", format_args!("{mutant} in every scenario")));
        }
    }
    let mut counts = format!("{}: {proven} proven, {survivors} not", plural(claims.len(), "kill"));
    if skipped > 0 {
        counts += &format!(", {skipped} skipped");
    }
    let (style, exit) = match (survivors, proven) {
        (0, 0) => (DOUBTFUL, Exit::Inconclusive),
        (0, _) => (GOOD, Exit::Passed),
        _ => (BAD, Exit::Failed),
    };
    Console::line(status(style, "Summary", counts));
    Ok(exit)
}

/// Runs the mutant until one of the scenario's runs fails `check`.
fn prove_kill(file: &ScenarioFile, mutant: &str, check: Check, args: &Args) -> Proof {
    if args.as_outsider && mutants::FAIR_IN_OTHERS.contains(&mutant) {
        return Proof::Skipped("what it does is a fair design in another client".to_owned());
    }
    let mutant =
        mutants::find(mutant).expect("a scenario's mutants are validated when it is loaded");
    let client = Reference::mutated(mutant);
    let client = if args.as_outsider { client.into_outsider() } else { client };
    let runner = Runner::new(Client::simulated(client));
    let cases =
        Matrix::default().cases(&file.name, &file.scenario, file.scenario.first_seed(args.seed));
    let profile = runner.client.profile();
    if cases.iter().all(|case| case.unfit_for(&profile).is_some())
        && let Some(reason) = cases.first().and_then(|case| case.unfit_for(&profile))
    {
        return Proof::Skipped(reason);
    }
    let mut failed = BTreeSet::new();
    for case in &cases {
        let findings = runner.run(case).judgement.findings;
        let failures = findings.iter().filter(|finding| finding.level >= Level::Practice);
        failed.extend(failures.map(|finding| finding.rule.check));
        if failed.contains(&check) {
            return Proof::Killed;
        }
    }
    let is_policy = |key: &String| !matches!(key.as_str(), "keepalive" | "connect_timeout");
    if args.as_outsider && (check == Check::Expect || file.scenario.client.keys().any(is_policy)) {
        return Proof::Skipped("the claim rests on the reference client's own policy".to_owned());
    }
    Proof::Survived(failed)
}
