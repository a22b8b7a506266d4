//! `cargo xtask scoreboard`: runs the corpus against pinned clients, and writes
//! `docs/scoreboard.md`.
//!
//! With client names it runs only those, and takes the others' last reports. With `--quick` it runs
//! a few scenarios against two clients, and fails if a verdict differs from the page's. `MCP_CHAOS`
//! names a binary to use in place of a fresh build.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    fmt::Write,
    fs,
    path::{Path, PathBuf},
    process::{Command, ExitCode, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{install, shell};

const PAGE: &str = "docs/scoreboard.md";

struct Client {
    /// Names its column, its report and its installation.
    name: &'static str,
    package: &'static str,
    /// What `--client` is given.
    adapter: &'static str,
    pins: Pins,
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
        only: &[],
    },
    Client {
        name: "ts-sdk",
        package: "@modelcontextprotocol/sdk",
        adapter: "typescript-sdk",
        pins: Pins::Npm("typescript"),
        only: &[],
    },
    Client {
        name: "ts-client",
        package: "@modelcontextprotocol/client",
        adapter: "typescript-client",
        pins: Pins::Npm("typescript"),
        only: &[],
    },
    Client { name: "rmcp", package: "rmcp", adapter: "rmcp", pins: Pins::Cargo, only: &[] },
    Client {
        name: "hermes-0.17",
        package: "hermes-agent",
        adapter: "hermes",
        pins: Pins::Python("hermes/0.17.0.txt"),
        only: SUPERVISOR_SCENARIOS,
    },
    Client {
        name: "hermes-0.19",
        package: "hermes-agent",
        adapter: "hermes",
        pins: Pins::Python("hermes/0.19.0.txt"),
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

const QUICK_CLIENTS: &[&str] = &["python", "ts-client"];
const QUICK_SCENARIOS: &[&str] = &["healthy-control", "launcher-hides-server", "json-reply-cut"];

const INTRODUCTION: &str = include_str!("scoreboard-introduction.md");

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
        reports.push(Report::read(&out)?);
    }
    fs::write(shell::root().join(PAGE), page(&reports)?)?;
    println!("Wrote {PAGE}");
    Ok(ExitCode::SUCCESS)
}

fn quick(binary: &Path) -> Result<ExitCode> {
    let page = fs::read_to_string(shell::root().join(PAGE))?;
    for (column, client) in
        CLIENTS.iter().enumerate().filter(|(_, client)| QUICK_CLIENTS.contains(&client.name))
    {
        let out = shell::target_dir().join("scoreboard/quick").join(client.name);
        client.run(binary, QUICK_SCENARIOS, &out)?;
        let report = Report::read(&out)?;
        for scenario in QUICK_SCENARIOS {
            let row = page.lines().find_map(|line| line.strip_prefix(&format!("| `{scenario}` |")));
            let listed = row.and_then(|row| row.split('|').nth(column)).unwrap_or("nothing").trim();
            let found = report.cell(scenario);
            ensure!(
                found == listed,
                "{} on {scenario}: found {found}, but {PAGE} says {listed}",
                client.name
            );
            println!("{:<10} {scenario:<32} {found}", client.name);
        }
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

struct Report {
    version: String,
    runs: Vec<Value>,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Report {
    fn read(folder: &Path) -> Result<Self> {
        let report: Value = serde_json::from_slice(&fs::read(folder.join("report.json"))?)?;
        let runs = report["runs"].as_array().context("a report has no runs")?.clone();
        Ok(Self { version: text(&report["client"]["version"]).into(), runs })
    }

    fn count(&self, keep: impl Fn(&Value) -> bool) -> usize {
        self.runs.iter().filter(|run| keep(run)).count()
    }

    fn cell(&self, scenario: &str) -> String {
        let runs: Vec<_> = self.runs.iter().filter(|run| run["scenario"] == scenario).collect();
        let mut transports = BTreeMap::<_, BTreeSet<_>>::new();
        for run in runs.iter().filter(|run| run["verdict"] == "fail") {
            for (level, check) in findings(run) {
                transports.entry((level, check)).or_default().insert(text(&run["transport"]));
            }
        }
        let failures: Vec<_> = (transports.into_iter())
            .map(|((level, check), on)| {
                format!("{level} `{check}` ({})", Vec::from_iter(on).join(", "))
            })
            .collect();
        let any = |verdict: &str| runs.iter().any(|run| run["verdict"] == verdict);
        let dead = runs.iter().filter(|run| stayed_dead(run));
        let dead: BTreeSet<_> = dead.map(|run| text(&run["transport"])).collect();
        let dead = (!dead.is_empty())
            .then(|| format!("stayed dead ({})", Vec::from_iter(dead).join(", ")));
        let verdict = if !failures.is_empty() {
            Some(failures.join("<br>"))
        } else if any("inconclusive") {
            Some("?".into())
        } else if dead.is_some() {
            None
        } else if any("pass") {
            Some("pass".into())
        } else if any("skip") {
            Some("-".into())
        } else {
            Some("not run".into())
        };
        Vec::from_iter(verdict.into_iter().chain(dead)).join("<br>")
    }
}

fn stayed_dead(run: &Value) -> bool {
    run["survived"] == false
}

/// Each finding's level, as the page writes it, and its check. Warnings are left out.
fn findings(run: &Value) -> impl Iterator<Item = (&'static str, &str)> {
    run["findings"].as_array().into_iter().flatten().filter_map(|finding| {
        let level = match text(&finding["level"]) {
            "must" => "**MUST**",
            "should" => "**SHOULD**",
            "practice" => "practice",
            _ => return None,
        };
        Some((level, text(&finding["check"])))
    })
}

fn page(reports: &[Report]) -> Result<String> {
    let mut page = format!("{INTRODUCTION}\n## Runs\n\n");
    page += "| Client | Package | Version | Pass | Breach the specification | Fail on practice \
             alone | Inconclusive | Skipped | Stayed dead |\n";
    page += "|---|---|---|--:|--:|--:|--:|--:|--:|\n";
    for (client, report) in CLIENTS.iter().zip(reports) {
        let [passed, failed, inconclusive, skipped] = ["pass", "fail", "inconclusive", "skip"]
            .map(|verdict| report.count(|run| run["verdict"] == verdict));
        let dead = report.count(stayed_dead);
        let breaches = report.count(|run| findings(run).any(|(level, _)| level != "practice"));
        let (name, package, version, practice) =
            (client.name, client.package, &report.version, failed - breaches);
        writeln!(
            page,
            "| {name} | `{package}` | {version} | {passed} | {breaches} | {practice} | \
             {inconclusive} | {skipped} | {dead} |"
        )?;
    }
    let names: Vec<_> = CLIENTS.iter().map(|client| client.name).collect();
    writeln!(page, "\n## Scenarios\n\nThose that every client skips are left out.\n")?;
    writeln!(page, "| Scenario | {} |\n|---|{}", names.join(" | "), "---|".repeat(names.len()))?;
    let scenarios: BTreeSet<_> =
        reports.iter().flat_map(|report| &report.runs).map(|run| text(&run["scenario"])).collect();
    for scenario in scenarios {
        let cells: Vec<_> = reports.iter().map(|report| report.cell(scenario)).collect();
        if cells.iter().any(|cell| cell != "-" && cell != "not run") {
            writeln!(page, "| `{scenario}` | {} |", cells.join(" | "))?;
        }
    }
    Ok(page)
}
