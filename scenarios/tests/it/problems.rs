//! The list of problems, their bug reports, and the client's profile.

use insta::assert_snapshot;
use serde_json::json;

use crate::support::{Scratch, assert_says};

const RESENDS: &str = "--client mutant:resends-every-call --revision 2025-11-25";
const BUG_REPORT: &str = "problems/at-most-once-ran-twice.connection-lost.md";

#[test]
fn one_bug_in_many_runs_is_one_problem_with_a_bug_report() {
    let scratch = Scratch::new();
    scratch.chaos(&format!("run child-exit-mid-call reply-lost-after-run {RESENDS} --out out"), 1);
    let report = scratch.json("out/report.json");
    let failed = report["runs"].as_array().unwrap().iter().filter(|run| run["verdict"] == "fail");
    let problem = &report["problems"][0];
    assert_eq!(report["problems"].as_array().unwrap().len(), 1, "{:#}", report["problems"]);
    assert_eq!(problem["runs"].as_array().unwrap().len(), failed.count());
    assert_eq!(problem["transports"], json!(["stdio", "http", "sse"]));
    assert_eq!(problem["report"], BUG_REPORT);
    let text = scratch.read(&format!("out/{BUG_REPORT}"));
    assert_snapshot!(text.replace(env!("CARGO_PKG_VERSION"), "[version]"));
}

#[test]
fn a_fixed_problem_loses_its_bug_report_and_the_users_notes_stay() {
    let scratch = Scratch::new();
    scratch.chaos(&format!("run child-exit-mid-call {RESENDS} --out out"), 1);
    scratch.write("out/problems/notes.md", "mine");
    assert_eq!(scratch.files("out/problems").len(), 2);
    scratch.chaos("run child-exit-mid-call --out out", 0);
    assert!(scratch.files("out/problems").keys().eq(["notes.md"]));
}

#[test]
fn hostile_text_stays_in_code_in_a_bug_report() {
    let scratch = Scratch::new();
    scratch.write("`@x`.toml", include_str!("../browser/hostile.toml"));
    scratch.chaos("run `@x`.toml --out out", 1);
    let text = scratch.files("out/problems").into_values().next().unwrap();
    assert!(!text.chars().any(|c| c.is_control() && c != '\n'));
    let prose: String = text.split("\n```").step_by(2).collect();
    let outside_code: String = prose.split('`').step_by(2).collect();
    assert!(text.contains("<img") && !outside_code.replace("\\<", "").contains('<'), "{text}");
}

#[test]
fn the_profile_has_the_recovery_the_timeouts_and_the_resends() {
    let scratch = Scratch::new();
    let scenarios = "recovery-time default-timeouts child-exit-mid-call";
    let ran = scratch
        .chaos(&format!("run {scenarios} --transport stdio --revision 2025-11-25 --out out"), 0);
    assert_says(
        &ran.stdout,
        &["First success after 1h down", "Timeout of a call                 5m"],
    );
    let profile = &scratch.json("out/report.json")["profile"][0];
    let lengths = profile["outages"].as_array().unwrap().iter().map(|it| &it["outage_ms"]);
    assert!(lengths.eq([1_000, 10_000, 60_000, 600_000, 3_600_000].map(|ms| json!(ms)).iter()));
    assert_eq!(
        (&profile["stayed_dead"], &profile["side_effects"]["resent"]),
        (&json!(0), &json!(0))
    );

    let dead = "run recovery-time --variant 1h --transport stdio --client mutant:parks-for-ever";
    assert_says(&scratch.chaos(dead, 1).stdout, &["First success after 1h down", "never, "]);
}
