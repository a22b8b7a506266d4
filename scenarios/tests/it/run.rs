//! `mcp-chaos run`: its output, its files and its exit statuses.

use std::collections::BTreeSet;

use serde_json::json;

use crate::support::{Scratch, assert_says};

const NEVER_FIRES: &str = r#"format = 1
about = "Nobody calls charge."
check = "recovers"
fault = [{ when.tool = "charge", do.cut = {} }]"#;

#[test]
fn a_pass_prints_one_line_for_the_scenario_and_writes_the_report() {
    let scratch = Scratch::new();
    let ran = scratch.chaos("run ping-dropped --transport stdio --seed 7 --out out", 0);
    assert_eq!(ran.stdout.lines().filter(|line| line.contains("ping-dropped")).count(), 1);
    assert_says(&ran.stdout, &["PASS ping-dropped", "1 passed, 0 failed"]);

    let report = scratch.json("out/report.json");
    assert_eq!((&report["format"], &report["client"]["name"]), (&json!(1), &json!("reference")));
    let run = &report["runs"][0];
    let expected = json!({
        "scenario": "ping-dropped", "variant": null, "transport": "stdio",
        "revision": "2025-11-25", "seed": 7, "verdict": "pass", "reason": null, "findings": [],
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(run.get(key), Some(value), "{key}");
    }
    assert!(run["virtual_ms"].as_u64().unwrap() > 900_000);
    assert!(scratch.path("out").join(run["history"].as_str().unwrap()).is_file());
}

#[test]
fn a_failure_shows_its_check_its_events_and_a_command_that_replays_it() {
    let scratch = Scratch::new();
    let ran = scratch
        .chaos("run child-exit-mid-call --client mutant:resends-every-call --seed 9 --out a", 1);
    assert_says(
        &ran.stdout,
        &[
            "FAIL child-exit-mid-call",
            "at-most-once/ran-twice (practice)",
            "0:00:05.0",
            "runs charge",
        ],
    );

    let replay =
        ran.stdout.lines().find_map(|line| line.trim().strip_prefix("replay: mcp-chaos ")).unwrap();
    scratch.chaos(&format!("{replay} --out b"), 1);
    let (original, replayed) = (scratch.json("a/report.json"), scratch.json("b/report.json"));
    assert_eq!(replayed["runs"], json!([original["runs"][0]]));
}

#[test]
fn fail_on_lets_lesser_findings_pass() {
    let scratch = Scratch::new();
    scratch.chaos(
        "run ping-dropped --client mutant:ping-silence-is-death --transport stdio --fail-on \
         should --out out",
        0,
    );
    assert_eq!(scratch.json("out/report.json")["runs"][0]["findings"][0]["check"], "contained");
}

#[test]
fn a_fault_that_never_fires_is_inconclusive() {
    let scratch = Scratch::new();
    scratch.write("my folder/naïve.toml", NEVER_FIRES);
    let ran = scratch.chaos("run 'my folder' healthy-control", 3);
    assert_says(
        &ran.stdout,
        &["INCONCLUSIVE naïve", "a fault never fired", "PASS healthy-control"],
    );
}

#[test]
fn a_fault_that_no_run_has_is_pointed_out() {
    let scratch = Scratch::new();
    let faults =
        "fault = [{ when.at = '1s', do.cut = {} }, { when.method = 'ping', do.stall = {} }]";
    for (era, is_idle) in [("stateless", true), ("handshake", false)] {
        let head = "format = 1\nabout = 'A test.'\ncheck = 'recovers'\nclient.keepalive = '5s'";
        scratch.write("ping.toml", format!("{head}\nera = '{era}'\n{faults}"));
        for command in ["validate ping.toml", "run ping.toml"] {
            let notes = scratch.chaos(command, 0).stderr;
            assert_eq!(
                notes.contains("ping.toml: `stall` when `method=ping` fits none"),
                is_idle,
                "{notes}"
            );
        }
    }
}

#[test]
fn bad_usage_and_empty_selections_exit_with_2() {
    let scratch = Scratch::new();
    scratch.write("a/twin.toml", NEVER_FIRES);
    scratch.write("b/twin.toml", NEVER_FIRES);
    scratch.write("file", "");
    for (args, phrase) in [
        ("run ping-droped", "did you mean `ping-dropped`?"),
        ("run --client mutant:no-cal-timeout", "did you mean `mutant:no-call-timeout`?"),
        ("run child-exit-mid-call --transport http", "no selected scenario"),
        ("run ping-dropped --shard 9/9", "holds no run"),
        ("run --shard 0/2", "I from 1 to N"),
        ("run --seeds 0", "--seeds"),
        ("run --revision 2020-01-01", "2025-11-25"),
        ("run a b", "same name"),
        ("run healthy-control --out file", "cannot write to the folder"),
    ] {
        assert_says(&scratch.chaos(args, 2).stderr, &[phrase]);
    }
}

#[test]
fn shards_share_the_runs_out_exactly() {
    let scratch = Scratch::new();
    let made = |args: &str, out: &str| {
        scratch.chaos(&format!("run healthy-control ping-dropped --seeds 2 {args} --out {out}"), 0);
        scratch.files(&format!("{out}/histories")).into_keys().collect::<Vec<_>>()
    };
    let mut shards: Vec<_> =
        (1..=3).flat_map(|i| made(&format!("--shard {i}/3"), &format!("shard{i}"))).collect();
    shards.sort();
    assert_eq!(shards, made("", "whole"));
}

#[test]
fn nothing_of_the_users_in_the_output_folder_is_touched_and_no_temporary_file_stays() {
    let scratch = Scratch::new();
    scratch.write("out/notes.txt", "mine");
    scratch.write("out/histories/old.jsonl", "mine too");
    scratch.chaos("run healthy-control --transport sse --out out", 0);
    let names = |folder| {
        std::fs::read_dir(scratch.path(folder))
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
    };
    let expected =
        ["histories", "junit.xml", "notes.txt", "report.html", "report.json"].map(String::from);
    assert_eq!(names("out").collect::<BTreeSet<_>>(), expected.into());
    assert_eq!(names("out/histories").count(), 2);
    assert_eq!(
        scratch.read("out/notes.txt") + &scratch.read("out/histories/old.jsonl"),
        "minemine too"
    );
}

#[test]
fn colour_appears_only_where_it_is_wanted() {
    let scratch = Scratch::new();
    let is_coloured = |variables: &[&str]| {
        let mut command = scratch.command();
        command
            .args(["run", "healthy-control", "--transport", "sse"])
            .envs(variables.iter().map(|name| (name, "1")));
        command.output().unwrap().stdout.contains(&0x1b)
    };
    assert_eq!(
        [
            is_coloured(&[]),
            is_coloured(&["CLICOLOR_FORCE"]),
            is_coloured(&["CLICOLOR_FORCE", "NO_COLOR"])
        ],
        [false, true, false]
    );
}

#[cfg(unix)]
#[test]
fn an_interrupted_run_reports_what_finished() {
    use std::{
        io::{BufRead, BufReader},
        process::{Command, Stdio},
    };

    use nix::{sys::signal, unistd::Pid};

    let scratch = Scratch::new();
    let args = "run child-exit-mid-call rapid-drop-parking --no-skip --jobs 1 --out out \
                --write-baseline known.json"
        .split(' ');
    let mut child = Command::new(crate::support::BINARY)
        .args(args)
        .current_dir(scratch.path(""))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("PASS child-exit-mid-call")));
    signal::kill(Pid::from_raw(child.id() as i32), signal::SIGINT).unwrap();
    assert!(lines.any(|line| line.contains("Interrupted")));
    assert!(lines.any(|line| line.contains("known.json was not written")));
    assert_eq!(child.wait().unwrap().code(), Some(3));
    assert!(!scratch.path("known.json").exists());
    assert_says(&scratch.read("out/junit.xml"), &["errors=\"1\"", "type=\"interrupted\""]);

    let report = scratch.json("out/report.json");
    assert_eq!(
        (&report["interrupted"], report["runs"].as_array().unwrap().len()),
        (&json!(true), 2)
    );
}

#[test]
fn fail_fast_ends_the_report_with_the_first_new_failure_whatever_the_jobs() {
    let scratch = Scratch::new();
    let run = "run healthy-control child-exit-mid-call teardown-race --transport stdio \
               --client mutant:calls-outlive-connection";
    scratch.chaos(&format!("{run} --out all"), 1);
    let all = scratch.json("all/report.json")["runs"].as_array().unwrap().clone();
    let first = all.iter().position(|run| run["verdict"] == "fail").unwrap();
    for jobs in [1, 8] {
        let ran = scratch.chaos(&format!("{run} --fail-fast --jobs {jobs} --out fast"), 1);
        assert_says(&ran.stdout, &["FAIL child-exit-mid-call", "Stopped at the first failure"]);
        let report = scratch.json("fast/report.json");
        assert_eq!(report["runs"], json!(all[..=first]));
        assert_eq!(report["not_run"], all.len() - first - 1);
        assert_eq!(report.get("interrupted"), None);
    }

    scratch.chaos(&format!("{run} --write-baseline known.json"), 0);
    scratch.chaos(&format!("{run} --fail-fast --baseline known.json --out known"), 0);
    assert_eq!(scratch.json("known/report.json")["runs"].as_array().unwrap().len(), all.len());
}

#[test]
fn an_outsider_is_held_only_to_what_binds_everyone() {
    let scratch = Scratch::new();
    let head = "format = 1\nabout = 'A test.'\ncheck = 'contained'\ntransports = ['stdio']";
    let must_fail = "do = 'call'\nends = 'error'";
    scratch.write("ours.toml", format!("{head}\n[[step]]\n{must_fail}"));
    scratch.write("all.toml", format!("{head}\n[[step]]\n{must_fail}\neveryone = true"));
    scratch.write(
        "policy.toml",
        format!("{head}\nneeds = ['policy']\nkills.parks-for-ever = 'paced'"),
    );
    let live = format!("--adapter '{} adapter'", crate::support::BINARY);
    for client in ["", &live] {
        scratch.chaos(&format!("run ours.toml {client}"), 1);
        scratch.chaos(&format!("run ours.toml {client} --as-outsider"), 0);
    }
    let failed = scratch.chaos("run all.toml policy.toml --as-outsider", 1).stdout;
    assert_says(&failed, &["FAIL all", "--seed 1 --as-outsider", "SKIP policy"]);
    let unproven = scratch.chaos("mutants policy.toml --as-outsider", 3).stdout;
    assert_says(&unproven, &["SKIP parks-for-ever", "0 proven, 0 not, 1 skipped"]);
}
