//! The live world, through the binary.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::support::{BINARY, Scratch, assert_says};

/// `mcp-chaos run`, with its report in `out` and its temporary files in `tmp`.
fn command(scratch: &Scratch, adapter: &str, selection: &str) -> Command {
    fs::create_dir_all(scratch.path("tmp")).unwrap();
    let mut command = Command::new(BINARY);
    command
        .current_dir(scratch.path(""))
        .env("TMPDIR", scratch.path("tmp"))
        .env_remove("GITHUB_ACTIONS");
    command.arg("run").args(selection.split(' ')).args(["--out", "out", "--adapter", adapter]);
    command
}

/// The exit status, and all that was printed.
fn run(scratch: &Scratch, adapter: &str, selection: &str) -> (i32, String) {
    let output = command(scratch, adapter, selection).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

fn verdicts(scratch: &Scratch) -> Vec<String> {
    let report = scratch.json("out/report.json");
    report["runs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|run| run["verdict"].as_str().unwrap().into())
        .collect()
}

/// The processes that a littering adapter has abandoned.
fn abandoned(scratch: &Scratch) -> Vec<String> {
    fs::read_to_string(scratch.path("pids")).unwrap_or_default().lines().map(Into::into).collect()
}

fn is_clean(scratch: &Scratch) -> bool {
    fs::read_dir(scratch.path("tmp")).unwrap().next().is_none()
        && abandoned(scratch).iter().all(|pid| !Path::new("/proc").join(pid).exists())
}

fn reference() -> String {
    shlex::try_join([BINARY, "adapter"]).unwrap()
}

fn misbehaving(how: &str) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/misbehaving.py");
    shlex::try_join(["python3", script, how, "pids"]).unwrap()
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
    let (status, printed) =
        run(&scratch, &reference(), "healthy-control child-exit-mid-call hang-mid-call");
    assert!(status == 0 && !printed.contains("real time"), "{printed}");
    assert!(verdicts(&scratch).iter().all(|verdict| verdict == "pass"));
    assert!(is_clean(&scratch));
}

#[test]
fn a_server_that_ignores_sigterm_outlives_its_launcher_whichever_reports_the_signal_first() {
    let scratch = Scratch::new();
    let selection = "launcher-hides-server --variant ignores-sigterm --seeds 10";
    let (status, printed) = run(&scratch, &reference(), selection);
    assert_eq!(status, 0, "{printed}");
    assert!(
        scratch
            .files("out/histories")
            .values()
            .all(|history| history.contains(r#""signal":"kill""#)),
        "{printed}"
    );
}

#[test]
fn a_dishonest_adapter_passes_nothing() {
    for how in ["invents", "fails", "silent"] {
        let scratch = Scratch::new();
        let (status, printed) = run(
            &scratch,
            &misbehaving(how),
            "healthy-control child-exit-mid-call --revision 2025-11-25 --transport stdio",
        );
        assert!(matches!(status, 1 | 3), "{how}: {printed}");
        assert!(!verdicts(&scratch).contains(&"pass".into()), "{how}");
    }
}

#[test]
fn a_broken_adapter_is_quoted_and_its_client_is_not_blamed() {
    for (adapter, says) in [
        (misbehaving("junk"), r"It wrote: \u{1b}[2Jworking on it"),
        (
            misbehaving("repeats"),
            r#"no operation with this id is open. It wrote: {"id":1,"ok":null}"#,
        ),
        (misbehaving("dies"), "exited with status 1. Its stderr ends: no such package"),
        ("mcp-chaos-no-such-adapter".into(), "could not be started"),
        ("echo 'unclosed".into(), "unclosed quote"),
    ] {
        let (status, printed) = run(&Scratch::new(), &adapter, "healthy-control");
        assert_eq!(status, 2, "{adapter}");
        assert_says(&printed, &[says]);
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_client_that_ignores_the_preloaded_clock_is_traced_to_the_same_verdicts() {
    let selection = "parked-self-probe hang-mid-call --variant none --revision 2025-11-25";
    for (client, status) in [("reference", 0), ("mutant:parks-for-ever", 1)] {
        let adapter = format!("{} --client {client}", reference());
        let both = ["", "env -u LD_PRELOAD "].map(|prefix| {
            let scratch = Scratch::new();
            let (ended, printed) = run(&scratch, &format!("{prefix}{adapter}"), selection);
            assert!(ended == status && !printed.contains("real time"), "{printed}");
            assert!(is_clean(&scratch));
            verdicts(&scratch)
        });
        assert_eq!(both[0], both[1]);
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn every_kind_of_wait_is_traced_to_its_virtual_deadline() {
    let scratch = Scratch::new();
    let adapter = misbehaving("waits");
    run(
        &scratch,
        &adapter,
        "healthy-control --clock trace --transport stdio --revision 2025-11-25",
    );
    let waited = scratch.read("pids");
    assert_eq!(waited.lines().count(), 14, "{waited}");
    assert!(waited.lines().all(|line| line.ends_with(" 1 1")), "{waited}");
}

#[cfg(target_arch = "x86_64")]
#[test]
fn where_tracing_is_forbidden_the_client_runs_in_real_time_and_the_user_is_told_why() {
    let (scratch, adapter) = (Scratch::new(), format!("env -u LD_PRELOAD {}", reference()));
    let sandbox = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/without_ptrace.py");
    let mut command = Command::new("python3");
    command.current_dir(scratch.path("")).args([sandbox, BINARY, "run", "parked-self-probe"]);
    let output = command.args(["--out", "out", "--adapter", &adapter]).output().unwrap();
    let printed = String::from_utf8(output.stderr).unwrap();
    assert_says(&printed, &["running in real time", "through glibc", "tracing is forbidden"]);
    assert!(verdicts(&scratch).iter().all(|verdict| verdict == "skip"));
    assert_eq!(output.status.code(), Some(3));
}

#[test]
fn an_orphan_in_a_session_of_its_own_is_seen_and_ended() {
    let scratch = Scratch::new();
    let (status, printed) =
        run(&scratch, &misbehaving("litters"), "healthy-control --transport stdio");
    assert_eq!(status, 1);
    assert_says(&printed, &["still held 1 descendant"]);
    assert!(!abandoned(&scratch).is_empty() && is_clean(&scratch));
}

#[test]
fn nothing_is_left_behind_when_the_harness_is_interrupted_or_killed() {
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let scratch = Scratch::new();
        let mut command = command(&scratch, &misbehaving("litters-and-spins"), "healthy-control");
        let mut harness = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        eventually(|| !abandoned(&scratch).is_empty());
        kill(Pid::from_raw(harness.id() as i32), signal).unwrap();
        assert!(!harness.wait().unwrap().success());
        assert!(signal == Signal::SIGKILL || is_clean(&scratch));
        eventually(|| is_clean(&scratch));
    }
}

/// A sound client's adapter, behind a script that first does `on_load`.
fn python_adapter(scratch: &Scratch, on_load: &str) -> &'static str {
    let calibration = concat!(env!("CARGO_MANIFEST_DIR"), "/calibration");
    scratch.write("slow_import.py", on_load);
    let script = format!(
        "import sys, slow_import\nsys.path.append({calibration:?})\nimport adapter\n\
         if __name__ == '__main__':\n    adapter.main()\n"
    );
    scratch.write("mine.py", &script);
    "python3 -B mine.py on-demand"
}

#[test]
fn a_forked_adapter_imports_once_for_all_its_runs_and_gets_the_same_verdicts() {
    let imports_and_verdicts = |selection| {
        let scratch = Scratch::new();
        let adapter = python_adapter(&scratch, "print(file=open('imports', 'a'))");
        let (status, printed) = run(&scratch, adapter, selection);
        assert_eq!(status, 0, "{printed}");
        assert!(is_clean(&scratch));
        (fs::read_to_string(scratch.path("imports")).unwrap().len(), verdicts(&scratch))
    };
    let (imports, verdicts) = imports_and_verdicts("hang-mid-call");
    assert!(imports > 2);
    // Once for the start-up test, and once in the process that the runs are forked from.
    assert_eq!(imports_and_verdicts("hang-mid-call --fork"), (2, verdicts));
}

#[test]
fn an_adapter_that_cannot_be_forked_is_told_why() {
    let scratch = Scratch::new();
    let thread = "import threading as t\n\
                  t.Thread(target=t.Event().wait, name='metrics', daemon=True).start()";
    for (adapter, cause) in [
        (python_adapter(&scratch, thread), "loading it starts the thread 'metrics'"),
        (&reference(), "--fork needs a command that names Python and a script"),
    ] {
        let (status, printed) = run(&scratch, adapter, "healthy-control --fork");
        assert_eq!(status, 2);
        assert_says(&printed, &[cause]);
    }
}

#[test]
fn check_adapter_tells_a_true_adapter_from_a_false_one() {
    for (adapter, status) in [(reference(), 0), (misbehaving("fails"), 1), (misbehaving("junk"), 2)]
    {
        Scratch::new().chaos(&shlex::try_join(["check-adapter", &adapter]).unwrap(), status);
    }
}
