//! `cargo xtask peers`: the client against servers that we did not write, and against the official
//! conformance suite.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use anyhow::{Context, Result, bail, ensure};

use crate::{install, shell};

/// Each pass of the conformance suite: its package, and the revision that it is told to test.
/// Untold, it runs every scenario.
const PASSES: [(&str, Option<&str>); 3] =
    [("stable", None), ("alpha", None), ("alpha", Some("2026-07-28"))];
/// The suite starts all its scenarios at once, and some of them measure time. A failure is
/// confirmed alone, this often.
const CONFIRMATIONS: usize = 3;

pub fn run(args: &[String]) -> Result<ExitCode> {
    let part = match args {
        [] => None,
        [part] if ["servers", "nginx", "conformance"].contains(&part.as_str()) => Some(part),
        _ => bail!("usage: cargo xtask peers [servers|nginx|conformance]"),
    };
    let wanted = |name: &str| part.is_none_or(|part| part == name);
    let peers = Peers {
        client: shell::build("mcp-peers")?,
        node: install::node(22)?,
        packages: install::npm("peers-node", &source("node"))?.join("node_modules"),
    };
    let mut passed = !wanted("servers") || peers.servers()?;
    passed &= !wanted("nginx") || peers.everything("nginx")?;
    if wanted("conformance") {
        for (suite, revision) in PASSES {
            passed &= peers.conformance(suite, revision)?;
        }
    }
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn source(name: &str) -> PathBuf {
    shell::root().join("xtask/peers").join(name)
}

struct Peers {
    client: PathBuf,
    node: PathBuf,
    packages: PathBuf,
}

impl Peers {
    fn node(&self, package: &str) -> Command {
        let mut node = Command::new(&self.node);
        node.arg("--import")
            .arg(source("node/loopback.mjs"))
            .arg(self.packages.join(package).join("dist/index.js"));
        node
    }

    /// Runs one of the client's commands that drive `server-everything`.
    fn everything(&self, command: &str) -> Result<bool> {
        let node = self.node("@modelcontextprotocol/server-everything");
        let mut client = Command::new(&self.client);
        Ok(client.arg(command).arg(node.get_program()).args(node.get_args()).status()?.success())
    }

    fn servers(&self) -> Result<bool> {
        let python = install::python("peers-python", &source("python/requirements.txt"))?;
        let everything = self.everything("everything")?;
        let python = Command::new(&self.client)
            .arg("python")
            .arg(python)
            .arg(source("python/server.py"))
            .status()?;
        Ok(everything && python.success())
    }

    /// Runs one pass, and returns whether its failures are exactly those of the baseline.
    fn conformance(&self, suite: &str, revision: Option<&str>) -> Result<bool> {
        let label = format!("{suite}-{}", revision.unwrap_or("all"));
        let out = shell::target_dir().join("conformance").join(&label);
        if out.exists() {
            fs::remove_dir_all(&out)?;
        }
        let output = self.suite(suite, revision, &out).args(["--suite", "all"]).output()?;
        let summary = String::from_utf8_lossy(&output.stdout);
        let verdicts: Vec<_> = summary
            .lines()
            .skip_while(|line| !line.contains("SUITE SUMMARY"))
            .filter_map(verdict)
            .collect();
        ensure!(
            !verdicts.is_empty(),
            "the suite gave no summary: {}",
            String::from_utf8_lossy(&output.stderr)
        );

        let baseline = fs::read_to_string(source("conformance-baseline.txt"))
            .context("cannot read the baseline")?;
        let (mut known, mut surprises) = (0, 0);
        for &(scenario, passed) in &verdicts {
            let is_known =
                baseline.lines().any(|line| line.starts_with(&format!("{suite} {scenario}: ")));
            let passes_alone = |_| {
                let alone =
                    self.suite(suite, revision, &out).args(["--scenario", scenario]).output();
                alone.is_ok_and(|alone| {
                    let said = [alone.stdout, alone.stderr].concat();
                    let said = String::from_utf8_lossy(&said);
                    alone.status.success()
                        && said.contains("Passed: ")
                        && !said.contains("Passed: 0/")
                })
            };
            match (passed, is_known) {
                (true, false) => {}
                (false, true) => known += 1,
                (false, false) if (0..CONFIRMATIONS).any(passes_alone) => {
                    println!("       ALONE {scenario} passed only when it ran by itself");
                }
                (false, false) => {
                    println!("        FAIL {scenario}: see {}", out.display());
                    surprises += 1;
                }
                (true, true) => {
                    println!("       STALE {scenario} passes: take it out of the baseline");
                    surprises += 1;
                }
            }
        }
        let (word, passed) =
            (if surprises == 0 { "PASS" } else { "FAIL" }, verdicts.len() - known - surprises);
        println!(
            "        {word} conformance {label}: {passed} of {} scenarios, {known} in the baseline",
            verdicts.len()
        );
        Ok(surprises == 0)
    }

    fn suite(&self, suite: &str, revision: Option<&str>, out: &Path) -> Command {
        let mut node = self.node(&format!("conformance-{suite}"));
        // The suite splits its command at spaces, so the program is named from its own folder.
        node.current_dir(self.client.parent().unwrap_or(&self.client));
        node.args([
            "client",
            "--command",
            "./mcp-peers conformance",
            "--timeout",
            "60000",
            "--output-dir",
        ])
        .arg(out);
        node.args(revision.into_iter().flat_map(|revision| ["--spec-version", revision]));
        node
    }
}

/// Reads a summary line such as `✓ initialize: 2 passed, 0 failed`. A scenario that checked nothing
/// has not passed.
fn verdict(line: &str) -> Option<(&str, bool)> {
    let (mark, rest) = line.split_once(' ').filter(|(mark, _)| matches!(*mark, "✓" | "✗"))?;
    let (scenario, counts) = rest.split_once(": ")?;
    Some((scenario, mark == "✓" && !counts.starts_with("0 passed")))
}
