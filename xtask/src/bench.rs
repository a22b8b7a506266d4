//! `cargo xtask bench`: runs the benchmarks in release, and writes their figures into
//! `docs/benchmarks.md`.
//!
//! With a name it runs the benchmarks that contain it, and only prints. With `--once` it runs each
//! once in the profile that the tests use, to show that they work. `MCP_CHAOS` names a binary to
//! use in place of a fresh build of the command.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    thread,
};

use anyhow::{Context, Result, ensure};

use crate::{scoreboard, shell};

const PAGE: &str = "docs/benchmarks.md";
const CHART: &str = "docs/recovery.svg";
const FIRST_RELEASE: &str = "3879f93";

pub fn run(args: &[String]) -> Result<ExitCode> {
    if args == ["--once"] {
        return shell::exit_code(&mut shell::cargo(&[
            "test",
            "--workspace",
            "--features=measure",
            "--bench",
            "all",
        ]));
    }
    let out = shell::target_dir().join("bench");
    fs::create_dir_all(&out)?;
    let mut bench =
        shell::cargo(&["bench", "--workspace", "--features=measure", "--bench", "all", "--"]);
    let wants = |names: &str| args.first().is_none_or(|name| names.contains(name.as_str()));
    let (recovery, command) =
        (wants("recovery"), wants("command/corpus command/released command/python"));
    if recovery || command {
        bench.env("BENCH_MCP_CHAOS", binary()?);
    }
    if recovery {
        bench.env("BENCH_HERMES", env::join_paths(scoreboard::hermes_environments()?)?);
    }
    if command {
        bench.env("BENCH_FIRST_RELEASE", first_release()?);
        bench.env("BENCH_PYTHON_SDK", scoreboard::python_sdk_environment()?);
    }
    shell::run(bench.env("BENCH_OUT", &out).args(args))?;
    if args.is_empty() {
        publish(&out)?;
        println!("Wrote {PAGE} and {CHART}");
    }
    Ok(ExitCode::SUCCESS)
}

/// The command, in release. It is built with the benchmarks, so that they share their dependencies.
fn binary() -> Result<PathBuf> {
    if let Some(binary) = env::var_os("MCP_CHAOS") {
        return Ok(binary.into());
    }
    let mut build = shell::cargo(&["build", "--release", "--workspace", "--features=measure"]);
    shell::run(build.args(["--bin", "mcp-chaos", "--bench", "all"]))?;
    Ok(shell::target_dir().join("release/mcp-chaos"))
}

/// The source of the first release, with its release build.
fn first_release() -> Result<PathBuf> {
    let folder = shell::target_dir().join("first-release");
    if folder.join("target/release/mcp-chaos").exists() {
        return Ok(folder);
    }
    fs::create_dir_all(&folder)?;
    let archive = folder.join("source.tar");
    let mut export = shell::in_workspace("git");
    shell::run(export.args(["archive", FIRST_RELEASE, "--output"]).arg(&archive))
        .context("this needs the repository's whole history")?;
    shell::run(Command::new("tar").current_dir(&folder).arg("-xf").arg(&archive))?;
    let mut build = shell::cargo(&["build", "--release", "--locked", "--target-dir=target"]);
    shell::run(build.current_dir(&folder).args(["--bin", "mcp-chaos"]))?;
    Ok(folder)
}

fn publish(out: &Path) -> Result<()> {
    let mut page = fs::read_to_string(shell::root().join(PAGE))?;
    for section in ["ratios", "recovery"] {
        fill(&mut page, section, &fs::read_to_string(out.join(format!("{section}.md")))?)?;
    }
    fill(&mut page, "machine", &machine()?)?;
    fs::copy(out.join("recovery.svg"), shell::root().join(CHART))?;
    Ok(fs::write(shell::root().join(PAGE), page)?)
}

/// Replaces what stands between `<!-- NAME -->` and the next `<!-- end -->`.
fn fill(page: &mut String, name: &str, text: &str) -> Result<()> {
    let marker = format!("<!-- {name} -->");
    let start =
        page.find(&marker).with_context(|| format!("{PAGE} has no {marker}"))? + marker.len();
    let length = page[start..]
        .find("<!-- end -->")
        .with_context(|| format!("{marker} has no end in {PAGE}"))?;
    page.replace_range(start..start + length, &format!("\n\n{}\n\n", text.trim_end()));
    Ok(())
}

fn machine() -> Result<String> {
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model =
        processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(env::consts::ARCH, |(_, model)| model);
    let load = fs::read_to_string("/proc/loadavg")?;
    let load = load.split(' ').nth(1).context("/proc/loadavg is empty")?;
    let rustc = Command::new("rustc").arg("--version").output()?;
    ensure!(rustc.status.success(), "rustc did not tell its version");
    let rustc = String::from_utf8(rustc.stdout)?;
    let (cores, rustc) =
        (thread::available_parallelism()?, rustc.split(" (").next().unwrap_or_default().trim());
    Ok(format!(
        "Measured on {cores} cores of {model} under Linux, with {rustc}, at a load average of \
         {load}."
    ))
}
