//! `cargo xtask scoreboard`: runs the corpus against pinned clients, and writes
//! `docs/scoreboard.md`.
//!
//! With client names it runs only those, and takes the others' last reports. With `--quick` it runs
//! a few scenarios against four clients, and fails unless each has just its known problem.
//! `MCP_CHAOS` names a binary to use in place of a fresh build.

mod clients;
mod page;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use self::clients::{CLIENTS, Client, Group};
pub use self::clients::{hermes_environments, python_sdk_environment};
use crate::{json::items, shell};

const PAGE: &str = "docs/scoreboard.md";
const FINDINGS: &str = "docs/client-findings.md";

/// The sample that CI runs: a client, its runs, and the one problem that it has in them.
const QUICK: &[(&str, &str, &str)] = &[
    ("python", "launcher-hides-server json-reply-cut", "contained-crash.connection-lost"),
    ("ts-client", "launcher-hides-server json-reply-cut", "clean-exit-descendant-left"),
    ("go", "launcher-hides-server json-reply-cut", "clean-exit-descendant-left"),
    ("codex", "child-exit-mid-call --variant=none", "recovers-stayed-dead.connection-lost"),
];

pub fn run(args: &[String]) -> Result<ExitCode> {
    let binary =
        env::var_os("MCP_CHAOS").map_or_else(shell::build_binary, |binary| Ok(binary.into()))?;
    if args == ["--quick"] {
        return quick(&binary);
    }
    let names: Vec<_> = CLIENTS.iter().map(|client| client.name).collect();
    ensure!(
        args.iter().all(|arg| names.contains(&arg.as_str())),
        "give --quick, or some of: {}",
        names.join(" ")
    );
    let out = |client: &Client| shell::target_dir().join("scoreboard").join(client.name);
    let named = args.iter().flat_map(|arg| CLIENTS.iter().filter(move |it| it.name == arg));
    for client in named {
        client.run(&binary, client.only, &out(client))?;
    }
    for client in
        CLIENTS.iter().filter(|it| args.is_empty() || !out(it).join("report.json").exists())
    {
        client.run(&binary, client.only, &out(client))?;
    }
    let mut groups = Vec::new();
    for clients in CLIENTS.chunk_by(|a, b| a.group == b.group) {
        groups.push((clients, compare(&binary, &Vec::from_iter(clients.iter().map(out)))?));
    }
    let findings = fs::read_to_string(shell::root().join(FINDINGS))?;
    fs::write(shell::root().join(PAGE), page::render(&groups, &findings)?)?;
    println!("Wrote {PAGE}");
    Ok(ExitCode::SUCCESS)
}

fn compare(binary: &Path, reports: &[PathBuf]) -> Result<Value> {
    let output = Command::new(binary).args(["compare", "--json"]).args(reports).output()?;
    serde_json::from_slice(&output.stdout)
        .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

fn quick(binary: &Path) -> Result<ExitCode> {
    let findings = fs::read_to_string(shell::root().join(FINDINGS))?;
    for &(name, selection, known) in QUICK {
        let client = CLIENTS.iter().find(|it| it.name == name).context("no such client")?;
        let out = shell::target_dir().join("scoreboard/quick").join(name);
        let selection = Vec::from_iter(["healthy-control"].into_iter().chain(selection.split(' ')));
        client.run(binary, &selection, &out)?;
        let comparison = compare(binary, &[out])?;
        let rows = items(&comparison["problems"]);
        let found: Vec<_> = rows.flat_map(|row| items(&row["cells"][0]["problems"])).collect();
        ensure!(found == [known], "{name} should have only {known}, and has {found:?}");
        ensure!(comparison["reports"][0]["runs"]["inconclusive"] == 0, "{name} was inconclusive");
        ensure!(comparison["reports"][0]["runs"]["passed"] != 0, "{name} passed nothing");
        ensure!(!page::causes(&findings, client, known).is_empty(), "{FINDINGS} lacks {known}");
        println!("{name:<10} {known}");
    }
    Ok(ExitCode::SUCCESS)
}
