//! The live world, through the binary.

use std::{
    fs,
    path::Path,
    process::{Command, Output, Stdio},
    thread,
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_mcp-chaos");

/// A folder for a report, with one inside it for the command's temporary files.
struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("tmp")).unwrap();
        Self(folder)
    }

    fn command(&self, adapter: &str, selection: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.current_dir(self.0.path()).env("TMPDIR", self.0.path().join("tmp"));
        command.arg("run").args(selection.split(' ')).args(["--out", "out", "--adapter", adapter]);
        command
    }

    fn run(&self, adapter: &str, selection: &str) -> Output {
        self.command(adapter, selection).output().unwrap()
    }

    fn verdicts(&self) -> Vec<String> {
        let report: Value = serde_json::from_slice(&fs::read(self.0.path().join("out/report.json")).unwrap()).unwrap();
        report["runs"].as_array().unwrap().iter().map(|run| run["verdict"].as_str().unwrap().to_owned()).collect()
    }

    /// The processes that a littering adapter has abandoned.
    fn abandoned(&self) -> Vec<String> {
        fs::read_to_string(self.0.path().join("pids")).unwrap_or_default().lines().map(Into::into).collect()
    }

    fn is_clean(&self) -> bool {
        let mut files = fs::read_dir(self.0.path().join("tmp")).unwrap();
        files.next().is_none() && self.abandoned().iter().all(|pid| !Path::new("/proc").join(pid).exists())
    }
}

fn reference() -> String {
    shlex::try_join([BINARY, "adapter"]).unwrap()
}

fn misbehaving(how: &str) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/misbehaving.py");
    shlex::try_join(["python3", script, how, "pids"]).unwrap()
}

fn printed(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr[..]].concat()).into_owned()
}

fn eventually(holds: impl Fn() -> bool) {
    let held = (0..6_000).any(|_| {
        thread::sleep(Duration::from_millis(10));
        holds()
    });
    assert!(held, "it did not happen within a minute");
}

#[test]
fn the_reference_client_passes_on_real_pipes_and_sockets() {
    let scratch = Scratch::new();
    let output = scratch.run(&reference(), "healthy-control child-exit-mid-call parked-self-probe");
    assert!(output.status.success() && !printed(&output).contains("real time"), "{}", printed(&output));
    assert!(scratch.verdicts().iter().all(|verdict| verdict == "pass"));
    assert!(scratch.is_clean());
}

#[test]
fn a_dishonest_adapter_passes_nothing() {
    for how in ["invents", "fails", "silent"] {
        let scratch = Scratch::new();
        let output = scratch.run(&misbehaving(how), "healthy-control child-exit-mid-call --revision 2025-11-25 --transport stdio");
        assert!(matches!(output.status.code(), Some(1 | 3)), "{how}: {}", printed(&output));
        assert!(!scratch.verdicts().contains(&"pass".into()), "{how}");
    }
}

#[test]
fn a_broken_adapter_is_quoted_and_its_client_is_not_blamed() {
    for (adapter, says) in [
        (misbehaving("junk"), r"It wrote: \u{1b}[2Jworking on it"),
        (misbehaving("repeats"), r#"no operation with this id is open. It wrote: {"id":1,"ok":null}"#),
        (misbehaving("dies"), "exited with status 1. Its stderr ends: no such package"),
        ("mcp-chaos-no-such-adapter".into(), "could not be started"),
        ("echo 'unclosed".into(), "unclosed quote"),
    ] {
        let output = Scratch::new().run(&adapter, "healthy-control");
        assert_eq!(output.status.code(), Some(2), "{adapter}");
        assert!(printed(&output).contains(says), "{}", printed(&output));
    }
}

#[test]
fn a_client_off_the_shifted_clock_runs_in_real_time_and_the_user_is_told() {
    let scratch = Scratch::new();
    let output = scratch.run(&format!("env -u LD_PRELOAD {}", reference()), "parked-self-probe");
    assert!(printed(&output).contains("running in real time"), "{}", printed(&output));
    assert!(scratch.verdicts().iter().all(|verdict| verdict == "skip"));
    assert_eq!(output.status.code(), Some(3));
}

#[test]
fn an_orphan_in_a_session_of_its_own_is_seen_and_ended() {
    let scratch = Scratch::new();
    let output = scratch.run(&misbehaving("litters"), "healthy-control --transport stdio");
    assert!(printed(&output).contains("still held 1 descendant"), "{}", printed(&output));
    assert!(!scratch.abandoned().is_empty() && scratch.is_clean());
}

#[test]
fn nothing_is_left_behind_when_the_harness_is_interrupted_or_killed() {
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let scratch = Scratch::new();
        let mut command = scratch.command(&misbehaving("litters-and-spins"), "healthy-control");
        let mut harness = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        eventually(|| !scratch.abandoned().is_empty());
        kill(Pid::from_raw(harness.id() as i32), signal).unwrap();
        assert!(!harness.wait().unwrap().success());
        assert!(signal == Signal::SIGKILL || scratch.is_clean());
        eventually(|| scratch.is_clean());
    }
}

#[test]
fn check_adapter_tells_a_true_adapter_from_a_false_one() {
    for (adapter, status) in [(reference(), 0), (misbehaving("fails"), 1), (misbehaving("junk"), 2)] {
        let output = Command::new(BINARY).args(["check-adapter", &adapter]).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{}", printed(&output));
    }
}
