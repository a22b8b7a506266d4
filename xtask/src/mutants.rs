//! `cargo xtask mutants [SEED]...`: how many of the mutants exploring finds. It fails below nine in
//! ten.

use std::{
    fs,
    path::Path,
    process::{Command, ExitCode},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::shell;

const RUNS: &str = "2000";
const MAX_LINES: usize = 40;

pub fn run(args: &[String]) -> Result<ExitCode> {
    let parse = |arg: &String| arg.parse().with_context(|| format!("{arg:?} is not a seed"));
    let seeds: Vec<u64> =
        if args.is_empty() { vec![1] } else { args.iter().map(parse).collect::<Result<_>>()? };
    let binary = shell::build_binary()?;
    let clients =
        String::from_utf8(Command::new(&binary).args(["list", "--clients"]).output()?.stdout)?;
    let names = clients.lines().filter_map(|line| line.split_whitespace().next());
    let mutants: Vec<_> = names.filter(|name| name.starts_with("mutant:")).collect();
    ensure!(!mutants.is_empty(), "`mcp-chaos list --clients` names no mutant");

    let mut enough = true;
    for seed in seeds {
        let mut runs = Vec::new();
        for mutant in &mutants {
            let out =
                shell::target_dir().join(format!("mutants/{seed}/{}", mutant.replace(':', "-")));
            match explore_mutant(&binary, mutant, seed, &out)? {
                Ok(run) => runs.push(run),
                Err(why) => println!("seed {seed}: {mutant}: {why}"),
            }
        }
        runs.sort_unstable();
        let median = runs.get(runs.len() / 2).copied().unwrap_or_default();
        println!(
            "seed {seed}: {} of {} found, half of them by run {median}",
            runs.len(),
            mutants.len()
        );
        enough &= runs.len() * 10 >= mutants.len() * 9;
    }
    Ok(if enough { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The number of the run that found the mutant, or why it does not count as found.
fn explore_mutant(
    binary: &Path,
    mutant: &str,
    seed: u64,
    out: &Path,
) -> Result<Result<u64, &'static str>> {
    if out.exists() {
        fs::remove_dir_all(out)?;
    }
    let fails = |args: &[&str], path: &Path| -> Result<bool> {
        let output = Command::new(binary).args(args).arg(path).output()?;
        let code = output.status.code();
        ensure!(
            matches!(code, Some(0 | 1 | 3)),
            "{args:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(code == Some(1))
    };
    let seed = seed.to_string();
    if !fails(
        &["explore", "--client", mutant, "--seed", &seed, "--runs", RUNS, "--fail-fast", "--out"],
        out,
    )? {
        return Ok(Err("not found"));
    }
    let file = fs::read_dir(out.join("found"))?.next().context("a failure left no file")??.path();
    Ok(if fs::read_to_string(&file)?.lines().count() > MAX_LINES {
        Err("the shrunk file is too long")
    } else if !fails(&["run", "--client", mutant], &file)? {
        Err("the shrunk file does not fail again")
    } else if fails(&["run"], &file)? {
        Err("the shrunk file fails the reference client too")
    } else {
        let account: Value = serde_json::from_slice(&fs::read(out.join("exploration.json"))?)?;
        Ok(account["totals"]["runs"].as_u64().context("exploration.json counts no runs")?)
    })
}
