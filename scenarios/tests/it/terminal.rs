//! What the commands print, as snapshots. After a deliberate change, run the tests with
//! `INSTA_UPDATE=always` and read the diff of `snapshots/`.

use insta::assert_snapshot;

use crate::support::Scratch;

const CRASH: &str = r#"format = 1
about = "The server exits after a charge has run."
check = "at-most-once"
transports = ["stdio"]
fault = [{ when = { tool = "charge", phase = "after", nth = 1 }, do.cut.status = 1 }]
step = [{ at = "5s", do = "call", tool = "charge" }]"#;
const NEVER_FIRES: &str = r#"format = 1
about = "Nobody calls charge."
check = "recovers"
transports = ["stdio"]
fault = [{ when.tool = "charge", do.cut = {} }]"#;
const BUGGY: &str = "--client mutant:resends-every-call";

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("crash.toml", CRASH);
    scratch.write("never-fires.toml", NEVER_FIRES);
    scratch
}

/// The command and all that it printed, without the version and the real time that it took.
#[track_caller]
fn transcript(scratch: &Scratch, args: &str, status: i32) -> String {
    let ran = scratch.chaos(args, status);
    let mut text = format!("$ mcp-chaos {args}\n");
    for line in ran.stdout.lines().chain(ran.stderr.lines().filter(|line| !line.contains("ties"))) {
        text += &match line.split_once("of virtual time in ") {
            Some((summary, _)) => format!("{summary}of virtual time in [elapsed]\n"),
            None => line.replace(env!("CARGO_PKG_VERSION"), "[version]") + "\n",
        };
    }
    text
}

#[test]
fn a_pass() {
    assert_snapshot!(transcript(&scratch(), "run crash.toml --out out", 0));
}

#[test]
fn a_failure_and_an_inconclusive_run() {
    assert_snapshot!(transcript(
        &scratch(),
        &format!("run crash.toml never-fires.toml {BUGGY}"),
        1
    ));
}

#[test]
fn a_baseline_written_obeyed_and_stale() {
    let scratch = scratch();
    let texts = [
        format!("run crash.toml {BUGGY} --write-baseline known.json"),
        format!("run crash.toml {BUGGY} --baseline known.json"),
        "run crash.toml --baseline known.json".to_owned(),
    ];
    assert_snapshot!(texts.map(|args| transcript(&scratch, &args, 0)).join("\n"));
}

#[test]
fn a_timeline() {
    let scratch = scratch();
    scratch.write("history.jsonl", include_str!("../stored/1/history.jsonl"));
    assert_snapshot!(transcript(&scratch, "timeline history.jsonl", 1));
}

#[test]
fn mistakes_in_files() {
    let scratch = Scratch::new();
    scratch.write("a.toml", CRASH.replace("about", "abot"));
    scratch.write("b.toml", CRASH.replace("5s", "5m"));
    scratch.write("c.toml", [CRASH.as_bytes(), b"\n# caf\xe9"].concat());
    assert_snapshot!(transcript(&scratch, "validate a.toml b.toml c.toml", 2));
}

#[test]
fn a_mutant_killed_and_a_list() {
    let scratch = scratch();
    scratch.write("crash.toml", format!("{CRASH}\nkills.resends-every-call = 'at-most-once'"));
    let texts = ["mutants crash.toml", "list crash.toml never-fires.toml"];
    assert_snapshot!(texts.map(|args| transcript(&scratch, args, 0)).join("\n"));
}

#[test]
fn help() {
    let texts = ["--help", "run -h", "explore -h", "serve -h", "compare -h", "merge -h"];
    assert_snapshot!(texts.map(|args| transcript(&Scratch::new(), args, 0)).join("\n"));
}

#[cfg(target_os = "linux")]
#[test]
fn output_that_is_lost_is_an_error_unless_its_reader_has_left() {
    use std::{fs::File, io::pipe, process::Command};

    let scratch = scratch();
    let commands =
        ["template python", "schema", "list", "show crash.toml", "run crash.toml", "--help"];
    for args in commands {
        let mut command = Command::new(crate::support::BINARY);
        command.args(args.split(' ')).current_dir(scratch.path(""));
        let full = command.stdout(File::create("/dev/full").unwrap()).output().unwrap();
        let said = String::from_utf8_lossy(&full.stderr);
        assert_eq!(full.status.code(), Some(2), "{args}");
        assert!(said.contains("cannot write to standard output: No space left"), "{args}: {said}");

        let (_, closed) = pipe().unwrap();
        assert_eq!(command.stdout(closed).output().unwrap().status.code(), Some(0), "{args}");
    }
}
