//! `cargo xtask scoreboard`: runs the corpus against pinned clients, and writes
//! `docs/scoreboard.md`.
//!
//! With client names it runs only those, and takes the others' last reports. With `--quick` it runs
//! a few scenarios against two clients, and fails unless each has just its known problem.
//! `MCP_CHAOS` names a binary to use in place of a fresh build.

mod page;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, ExitCode, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{install, json::items, shell};

const PAGE: &str = "docs/scoreboard.md";
const FINDINGS: &str = "docs/client-findings.md";

struct Client {
    /// Names its column, its report and its installation.
    name: &'static str,
    package: &'static str,
    /// What `--client` is given.
    adapter: &'static str,
    pins: Pins,
    /// Its section of `docs/client-findings.md`.
    heading: &'static str,
    /// The only scenarios that it runs, if not all.
    only: &'static [&'static str],
}

/// Where its version is pinned. Paths are under `xtask/peers/`.
enum Pins {
    Python(&'static str),
    Npm(&'static str),
    /// The workspace's `Cargo.lock`.
    Cargo,
}

const CLIENTS: &[Client] = &[
    Client {
        name: "python",
        package: "mcp",
        adapter: "python",
        pins: Pins::Python("python/requirements.txt"),
        heading: "Python SDK (`mcp`)",
        only: &[],
    },
    Client {
        name: "ts-sdk",
        package: "@modelcontextprotocol/sdk",
        adapter: "typescript-sdk",
        heading: "TypeScript SDK 1.x (`@modelcontextprotocol/sdk`)",
        pins: Pins::Npm("typescript"),
        only: &[],
    },
    Client {
        name: "ts-client",
        package: "@modelcontextprotocol/client",
        adapter: "typescript-client",
        heading: "TypeScript SDK 2.x (`@modelcontextprotocol/client`)",
        pins: Pins::Npm("typescript"),
        only: &[],
    },
    Client {
        name: "rmcp",
        package: "rmcp",
        adapter: "rmcp",
        pins: Pins::Cargo,
        heading: "Rust SDK (`rmcp`)",
        only: &[],
    },
    Client {
        name: "hermes-0.17",
        package: "hermes-agent",
        adapter: "hermes",
        pins: Pins::Python("hermes/0.17.0.txt"),
        heading: "hermes-agent 0.17",
        only: SUPERVISOR_SCENARIOS,
    },
    Client {
        name: "hermes-0.19",
        package: "hermes-agent",
        adapter: "hermes",
        pins: Pins::Python("hermes/0.19.0.txt"),
        heading: "hermes-agent 0.19",
        only: HERMES_SCENARIOS,
    },
];

/// What changed between the two releases of hermes-agent, or did not.
const SUPERVISOR_SCENARIOS: &[&str] = &[
    "healthy-control",
    "parked-self-probe",
    "tools-return-on-revival",
    "ping-dropped",
    "child-exit-mid-call",
];

/// Those that show a known fault. Each of its waiting calls polls in a thread of its own, so a
/// scenario with dozens of them leaves no idle time to skip, and takes many minutes.
const HERMES_SCENARIOS: &[&str] = &[
    "busy-server",
    "call-gets-500",
    "child-exit-mid-call",
    "child-ignores-eof",
    "close-during-handshake",
    "close-with-calls-in-flight",
    "day-long-outage",
    "down-at-start",
    "empty-cursor-advances",
    "endless-event",
    "errors-are-answers",
    "forbidden-call",
    "get-stream-conflict",
    "get-stream-ends-at-once",
    "grandchild-holds-pipe",
    "healthy-control",
    "hung-call-hides-death",
    "invalid-utf8",
    "json-reply-cut",
    "launcher-hides-server",
    "list-changed-storm",
    "parked-self-probe",
    "ping-dropped",
    "ping-errors",
    "refresh-during-restart",
    "refresh-fails",
    "reply-lost-after-run",
    "reply-stream-cut",
    "retry-after-at-handshake",
    "sockets-go-silent",
    "tools-return-on-revival",
];

/// Each with the one problem that it has in those scenarios.
const QUICK_CLIENTS: &[(&str, &str)] =
    &[("python", "contained-crash.connection-lost"), ("ts-client", "clean-exit-descendant-left")];
const QUICK_SCENARIOS: &[&str] = &["healthy-control", "launcher-hides-server", "json-reply-cut"];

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
    let mut reports = Vec::new();
    for client in CLIENTS {
        let out = shell::target_dir().join("scoreboard").join(client.name);
        if args.is_empty()
            || args.iter().any(|arg| arg == client.name)
            || !out.join("report.json").exists()
        {
            client.run(&binary, client.only, &out)?;
        }
        reports.push(out);
    }
    let findings = fs::read_to_string(shell::root().join(FINDINGS))?;
    fs::write(shell::root().join(PAGE), page::render(&compare(&binary, &reports)?, &findings)?)?;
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
    for &(name, known) in QUICK_CLIENTS {
        let client = CLIENTS.iter().find(|it| it.name == name).context("no such client")?;
        let out = shell::target_dir().join("scoreboard/quick").join(name);
        client.run(binary, QUICK_SCENARIOS, &out)?;
        let comparison = compare(binary, &[out])?;
        let rows = items(&comparison["problems"]);
        let found: Vec<_> = rows.flat_map(|row| items(&row["cells"][0]["problems"])).collect();
        ensure!(found == [known], "{name} should have only {known}, and has {found:?}");
        ensure!(comparison["reports"][0]["runs"]["inconclusive"] == 0, "{name} was inconclusive");
        ensure!(!page::causes(&findings, client, known).is_empty(), "{FINDINGS} lacks {known}");
        println!("{name:<10} {known}");
    }
    Ok(ExitCode::SUCCESS)
}

/// Installs each pinned Python client that this adapter drives, and returns their virtual
/// environments.
pub fn python_environments(adapter: &str) -> Result<Vec<PathBuf>> {
    let install = |client: &Client| match client.pins {
        Pins::Python(file) if client.adapter == adapter => Some(client.python_environment(file)),
        _ => None,
    };
    CLIENTS.iter().filter_map(install).collect()
}

impl Client {
    fn python_environment(&self, requirements: &str) -> Result<PathBuf> {
        let python =
            install::python(self.name, &shell::root().join("xtask/peers").join(requirements))?;
        Ok(python.ancestors().nth(2).context("no virtual environment")?.to_owned())
    }

    fn run(&self, binary: &Path, scenarios: &[&str], out: &Path) -> Result<()> {
        let (mut command, peers) = (Command::new(binary), shell::root().join("xtask/peers"));
        match self.pins {
            Pins::Cargo => &mut command,
            Pins::Python(file) => command.env("VIRTUAL_ENV", self.python_environment(file)?),
            Pins::Npm(folder) => command.current_dir(install::npm(folder, &peers.join(folder))?),
        };
        eprintln!("Running {}; the report goes to {}", self.name, out.display());
        command.arg("run").args(scenarios).args(["--client", self.adapter, "--out"]).arg(out);
        let status = command.stdout(Stdio::null()).status()?;
        // Failed and inconclusive runs are results.
        ensure!(
            matches!(status.code(), Some(0 | 1 | 3)),
            "the run of {} ended with {status}",
            self.name
        );
        Ok(())
    }
}
