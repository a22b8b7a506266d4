//! `cargo xtask calibrate [--quick | NAME..]`: proves the judge right from both sides. No sound
//! client may fail, and each planted bug must be caught under the rule that names its cause.
//!
//! The clients and their bugs are in `scenarios/calibration`.

use std::{
    collections::BTreeSet,
    env, fs,
    path::{Path, PathBuf},
    process::{Command, ExitCode, Output},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::{
    json::{items, text},
    shell,
};

/// Rules that no planted bug of the sound designs breaks: the rule, a mutant and a scenario.
const MUTANT_PROOFS: &[(&str, &str, &str)] = &[
    ("expect/count", "never-probes", "silent-after-handshake"),
    ("expect/state", "edits-wait-while-parked", "key-rotated"),
    ("protocol/request-state-lost", "drops-request-state", "three-questions"),
    ("truthful/uncallable-tool", "offers-task-only-tools", "task-required"),
    ("truthful/cause-hidden", "hides-network-errors", "bad-certificate"),
];
/// The reference client, judged as anyone else's. It counts as one more design.
const REFERENCE: &str = "reference";
/// The one scenario that no client need fail.
const CONTROL: &str = "healthy-control";
/// What `--quick` runs each design on.
const QUICK_SCENARIOS: &[&str] =
    &[CONTROL, "child-exit-mid-call", "hang-mid-call", "retry-after", "session-lost"];
const QUICK_BUGS: &[&str] = &[
    "resend-on-32603",
    "resend-on-loss",
    "kills-only-leader",
    "no-delete",
    "polls-after-timeout",
    "junk-ends-connection",
    "serial-calls",
    "refresh-per-call",
    "gives-up",
    "ignores-timeout",
    "close-forgets-calls",
    "empty-success",
    "first-block-only",
    "refused-on-5xx",
    "first-page-only",
    "ignores-retry-after",
    "drops-version-header",
    "keeps-lost-session",
    "ping-gets-error",
    "ignores-result-type",
];
const ADAPTER: &str = "scenarios/calibration/adapter.py";

pub fn run(args: &[String]) -> Result<ExitCode> {
    let listed = json(Command::new("python3").args([ADAPTER, "--list"]))?;
    let designs: Vec<_> =
        items(&listed["designs"]).map(|it| text(&it["name"])).chain([REFERENCE]).collect();
    let bugs: Vec<_> = items(&listed["bugs"]).map(Bug::from).collect();

    let is_quick = args == ["--quick"];
    let names = if is_quick {
        [&designs, QUICK_BUGS].concat()
    } else {
        args.iter().map(String::as_str).collect()
    };
    for name in &names {
        ensure!(
            designs.contains(name) || bugs.iter().any(|bug| bug.name == *name),
            "{name:?} is no design or bug. Give --quick alone, or names from `python3 {ADAPTER} \
             --list`"
        );
    }
    let is_picked = |name: &str| names.is_empty() || names.contains(&name);

    let mut calibration = Calibration::new()?;
    for design in designs.iter().filter(|design| is_picked(design)) {
        let outcome = calibration.passes(design, if is_quick { QUICK_SCENARIOS } else { &[] });
        calibration.record(&format!("{design} is not accused"), outcome);
    }
    for bug in bugs.iter().filter(|bug| is_picked(bug.name)) {
        let adapter = adapter(&format!("{} {}", bug.design, bug.name));
        let client = [&["--fork", "--adapter", &adapter], &bug.args[..]].concat();
        for scenario in bug.scenarios.iter().take(if is_quick { 1 } else { usize::MAX }) {
            calibration.prove_caught(bug.name, &client, bug.rule, scenario);
        }
    }
    if names.is_empty() {
        calibration.prove_mutants();
        calibration.prove_coverage();
    }
    println!("\n{} of {} proofs hold", calibration.held, calibration.held + calibration.failed);
    Ok(if calibration.failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

struct Bug<'a> {
    name: &'a str,
    design: &'a str,
    rule: &'a str,
    scenarios: Vec<&'a str>,
    args: Vec<&'a str>,
}

impl<'a> From<&'a Value> for Bug<'a> {
    fn from(bug: &'a Value) -> Self {
        Self {
            name: text(&bug["name"]),
            design: text(&bug["design"]),
            rule: text(&bug["rule"]),
            scenarios: items(&bug["scenarios"]).map(text).collect(),
            args: items(&bug["args"]).map(text).collect(),
        }
    }
}

struct Calibration {
    binary: PathBuf,
    held: usize,
    failed: usize,
    broken_rules: BTreeSet<String>,
    failed_scenarios: BTreeSet<String>,
}

impl Calibration {
    fn new() -> Result<Self> {
        let binary = match env::var_os("MCP_CHAOS") {
            Some(path) => fs::canonicalize(path).context("MCP_CHAOS names no file")?,
            None => shell::build_binary()?,
        };
        let (broken_rules, failed_scenarios) = Default::default();
        Ok(Self { binary, held: 0, failed: 0, broken_rules, failed_scenarios })
    }

    fn record(&mut self, claim: &str, outcome: Result<()>) {
        match outcome {
            Ok(()) => {
                self.held += 1;
                println!("  ok  {claim}");
            }
            Err(why) => {
                self.failed += 1;
                println!("FAIL  {claim}\n      {}", format!("{why:#}").replace('\n', "\n      "));
            }
        }
    }

    /// A sound design exits with 0 on these scenarios, or with none named on all.
    fn passes(&self, design: &str, scenarios: &[&str]) -> Result<()> {
        let adapter = adapter(design);
        let client: &[&str] = if design == REFERENCE {
            &["--as-outsider"]
        } else {
            &["--fork", "--adapter", &adapter]
        };
        let out = out_dir(design);
        let (output, report) = self.judge(&[scenarios, client].concat(), &out)?;
        let accused = items(&report["runs"])
            .filter(|run| matches!(text(&run["verdict"]), "fail" | "inconclusive"));
        let account: String = accused.map(describe).collect();
        ensure!(output.status.success(), "{}; see {}{account}", output.status, out.display());
        Ok(())
    }

    fn prove_caught(&mut self, name: &str, client: &[&str], rule: &str, scenario: &str) {
        let outcome = self.catches(name, client, rule, scenario);
        self.record(&format!("{name} breaks {rule} in {scenario}"), outcome);
    }

    /// Some run has a finding of this rule, and fails unless that finding is only a warning.
    fn catches(&mut self, name: &str, client: &[&str], rule: &str, scenario: &str) -> Result<()> {
        let out = out_dir(name).join(scenario);
        let (_, report) = self.judge(&[&[scenario], client].concat(), &out)?;
        let runs = || items(&report["runs"]).filter(|run| run["scenario"] == scenario);
        let is_caught = runs().any(|run| {
            items(&run["findings"]).any(|finding| {
                finding["rule_id"] == rule
                    && (run["verdict"] == "fail" || finding["level"] == "warning")
            })
        });
        ensure!(is_caught, "see {}{}", out.display(), runs().map(describe).collect::<String>());
        self.broken_rules.insert(rule.into());
        if runs().any(|run| run["verdict"] == "fail") {
            self.failed_scenarios.insert(scenario.into());
        }
        Ok(())
    }

    fn prove_mutants(&mut self) {
        let outcome = output(Command::new(&self.binary).args(["mutants", "--as-outsider"]));
        let outcome = outcome.and_then(|output| {
            ensure!(output.status.success(), "{}", printed(&output));
            Ok(())
        });
        self.record("each mutant is caught when it is judged as an outsider", outcome);
        for (rule, mutant, scenario) in MUTANT_PROOFS {
            let client = ["--client", &format!("mutant:{mutant}")];
            self.prove_caught(&format!("mutant-{mutant}"), &client, rule, scenario);
        }
    }

    fn prove_coverage(&mut self) {
        let rules = self.listing("explain").and_then(|rules| {
            let ids = items(&rules).map(|rule| text(&rule["id"]));
            none_of(ids.filter(|id| !self.broken_rules.contains(*id)))
        });
        self.record("each rule was broken", rules);
        let scenarios = self.listing("list").and_then(|scenarios| {
            let names = items(&scenarios)
                .filter(|scenario| items(&scenario["kills"]).next().is_none())
                .map(|scenario| text(&scenario["name"]));
            none_of(names.filter(|name| *name != CONTROL && !self.failed_scenarios.contains(*name)))
        });
        self.record("each scenario fails a mutant or a bug", scenarios);
    }

    /// The array that `mcp-chaos SUBCOMMAND --json` prints.
    fn listing(&self, subcommand: &str) -> Result<Value> {
        let listing = json(Command::new(&self.binary).args([subcommand, "--json"]))?;
        ensure!(items(&listing).next().is_some(), "`mcp-chaos {subcommand} --json` lists nothing");
        Ok(listing)
    }

    /// `mcp-chaos run ARGS`, and its report.
    fn judge(&self, args: &[&str], out: &Path) -> Result<(Output, Value)> {
        if out.exists() {
            fs::remove_dir_all(out)?;
        }
        let output =
            output(Command::new(&self.binary).arg("run").args(args).arg("--out").arg(out))?;
        let Ok(report) = fs::read(out.join("report.json")) else {
            bail!("no report was written: {}", printed(&output));
        };
        Ok((output, serde_json::from_slice(&report)?))
    }
}

/// The command that starts a calibration client, from the workspace's root.
fn adapter(args: &str) -> String {
    format!("python3 {ADAPTER} {args}")
}

fn out_dir(name: &str) -> PathBuf {
    shell::target_dir().join("calibration").join(name)
}

/// A run's verdict and findings, each on a new line.
fn describe(run: &Value) -> String {
    let words = |value: &Value, keys: &[&str], between: &str| {
        keys.iter().filter_map(|key| value[key].as_str()).collect::<Vec<_>>().join(between)
    };
    let title = words(run, &["scenario", "variant", "transport", "revision"], " ");
    let findings = items(&run["findings"])
        .map(|finding| format!("\n  {}", words(finding, &["rule_id", "message"], ": ")));
    let verdict = words(run, &["verdict", "reason"], ": ");
    format!("\n{title}: {verdict}{}", findings.collect::<String>())
}

fn none_of<'a>(missing: impl Iterator<Item = &'a str>) -> Result<()> {
    let missing: Vec<_> = missing.collect();
    ensure!(missing.is_empty(), "all but {}", missing.join(", "));
    Ok(())
}

fn output(command: &mut Command) -> Result<Output> {
    let output = command.current_dir(shell::root()).output();
    output.with_context(|| format!("cannot start {:?}", command.get_program()))
}

fn printed(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).trim().into()
}

fn json(command: &mut Command) -> Result<Value> {
    let output = output(command)?;
    ensure!(output.status.success(), "{command:?}: {}", printed(&output));
    serde_json::from_slice(&output.stdout).with_context(|| format!("{command:?} printed no JSON"))
}
