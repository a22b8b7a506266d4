//! `cargo xtask`: the development chores.

mod bench;
mod browser;
mod calibrate;
mod catalogue;
mod checks;
mod dist;
mod install;
mod json;
mod lint;
mod mutants;
mod peers;
mod platforms;
mod scoreboard;
mod shell;

use std::process::ExitCode;

use anyhow::Result;

type Task = fn(&[String]) -> Result<ExitCode>;

/// Each task's name, purpose and entry point.
const TASKS: &[(&str, &str, Task)] = &[
    // One task a line.
    ("bench", "run the benchmarks and write docs/benchmarks.md; or [NAME], or --once", bench::run),
    ("browser", "test report.html in headless Chromium", browser::run),
    ("calibrate", "judge sound clients and planted bugs: [NAME]... or --quick", calibrate::run),
    ("catalogue", "write docs/catalogue.md and docs/checks.md; or --check them", catalogue::run),
    ("chaos", "build, then run the scenarios: mcp-chaos run ARGS --out target/chaos", chaos),
    ("dist", "build the archive, the wheel and the npm packages in target/dist", dist::run),
    ("lint", "lint and type-check all source that cargo does not", lint::run),
    ("mutants", "count the mutants that exploring finds: [SEED]...", mutants::run),
    ("peers", "run the client against real servers and the conformance suite", peers::run),
    ("platforms", "check that the code compiles for macOS and Windows", platforms::run),
    (
        "scoreboard",
        "run the corpus against the pinned clients: [CLIENT]... or --quick",
        scoreboard::run,
    ),
];

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let Some((_, _, task)) =
        TASKS.iter().find(|(name, ..)| args.first().is_some_and(|arg| arg == name))
    else {
        eprintln!("Usage: cargo xtask TASK [ARGS]\n");
        for (name, purpose, _) in TASKS {
            eprintln!("  {name:<12} {purpose}");
        }
        return ExitCode::from(2);
    };
    task(&args[1..]).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

fn chaos(args: &[String]) -> Result<ExitCode> {
    let mut command = std::process::Command::new(shell::build_binary()?);
    command.env("MCP_CHAOS_RUN_COMMAND", "cargo xtask chaos").arg("run").args(args);
    if !args.iter().any(|arg| arg == "--out" || arg.starts_with("--out=")) {
        command.arg("--out").arg(shell::target_dir().join("chaos"));
    }
    shell::exit_code(&mut command)
}
