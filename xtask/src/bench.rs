//! `cargo xtask bench`: runs the benchmarks in release, and writes their figures into
//! `docs/benchmarks.md`.
//!
//! With a name it runs the benchmarks that contain it, and only prints. With `--once` it runs each
//! once in the profile that the tests use, to show that they work.

use std::{
    env, fs,
    path::Path,
    process::{Command, ExitCode},
    thread,
};

use anyhow::{Context, Result, ensure};

use crate::{scoreboard, shell};

const PAGE: &str = "docs/benchmarks.md";
const CHART: &str = "docs/recovery.svg";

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
    if args.first().is_none_or(|name| "recovery".contains(name.as_str())) {
        shell::run(&mut shell::cargo(&[
            "build",
            "--release",
            "--workspace",
            "--features=measure",
            "--bin",
            "mcp-chaos",
            "--bench",
            "all",
        ]))?;
        bench.env("BENCH_MCP_CHAOS", shell::target_dir().join("release/mcp-chaos"));
        bench.env("BENCH_HERMES", env::join_paths(scoreboard::hermes_environments()?)?);
    }
    shell::run(bench.env("BENCH_OUT", &out).args(args))?;
    if args.is_empty() {
        publish(&out)?;
        println!("Wrote {PAGE} and {CHART}");
    }
    Ok(ExitCode::SUCCESS)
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
