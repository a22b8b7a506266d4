//! `mcp-chaos compare`.

use serde_json::{Value, json};

use crate::support::{Scratch, assert_says};

const BUGGY: &str = "--client mutant:resends-every-call";
const TITLE: &str = "A call with side effects runs twice after the connection breaks";

#[test]
fn a_new_problem_fails_and_a_fixed_or_standing_one_does_not() {
    let scratch = Scratch::new();
    scratch.chaos("run child-exit-mid-call --out good", 0);
    scratch.chaos(&format!("run child-exit-mid-call {BUGGY} --out bad"), 1);
    scratch.chaos(&format!("run child-exit-mid-call {BUGGY} --seed 7 --out again"), 1);
    assert_says(&scratch.chaos("compare good bad", 1).stdout, &[&format!("NEW {TITLE}")]);
    let mended = scratch.chaos("compare bad/report.json good/report.json", 0);
    assert_says(&mended.stdout, &[&format!("FIXED {TITLE}")]);
    assert_says(&scratch.chaos("compare bad again", 0).stdout, &["0 new problems; 0 fixed"]);
    scratch.chaos("compare good bad again", 0);
}

#[test]
fn a_problem_is_new_on_a_new_transport_and_not_fixed_where_it_was_not_tried() {
    let scratch = Scratch::new();
    scratch.chaos(&format!("run reply-lost-after-run {BUGGY} --transport http --out http"), 1);
    scratch.chaos(&format!("run reply-lost-after-run {BUGGY} --out all"), 1);
    scratch.chaos("run healthy-control --out other", 0);
    scratch.chaos("compare http all", 1);
    let printed = scratch.chaos("compare all other --json", 0).stdout;
    let row = &serde_json::from_str::<Value>(&printed).unwrap()["problems"][0];
    assert_eq!((&row["change"], &row["cells"][1]), (&Value::Null, &json!({"state": "not-judged"})));
}

#[test]
fn a_report_that_judged_nothing_clears_nothing() {
    let scratch = Scratch::new();
    scratch.chaos("run healthy-control --out good", 0);
    scratch.write(
        "empty.json",
        r#"{"format": 1, "client": {"name": "c", "version": ""}, "runs": []}"#,
    );
    assert_says(&scratch.chaos("compare good empty.json", 3).stderr, &["judged no run"]);
    scratch.chaos("run healthy-control --shard 1/2 --out half", 0);
    assert_says(&scratch.chaos("compare good half", 3).stderr, &["lacks some of its runs"]);
    scratch.chaos("compare half half", 0);
    scratch.write(
        "unsure.json",
        scratch.read("good/report.json").replacen("\"pass\"", "\"inconclusive\"", 1),
    );
    assert_says(&scratch.chaos("compare good unsure.json", 3).stderr, &["now inconclusive"]);
    scratch.chaos("run healthy-control --fail-on must --out lax", 0);
    assert_says(&scratch.chaos("compare good lax", 2).stderr, &["different `--fail-on`"]);
}

#[test]
fn a_report_of_the_first_release_is_compared_by_its_checks() {
    let scratch = Scratch::new();
    scratch.write("old.json", include_str!("../stored/1/report.json"));
    scratch.write("outage.toml", include_str!("../stored/1/outage.toml"));
    scratch.chaos(
        &format!("run outage.toml {BUGGY} --transport http --revision 2025-11-25 --out bad"),
        1,
    );
    scratch.chaos("run outage.toml --out good", 0);
    scratch.chaos("compare old.json bad", 0);
    scratch.chaos("compare good old.json", 1);
    assert_says(
        &scratch.chaos("compare old.json good", 0).stdout,
        &["FIXED The check `at-most-once`"],
    );
}

#[test]
fn a_bad_report_is_refused_with_its_place_and_cause() {
    let (scratch, old) = (Scratch::new(), include_str!("../stored/1/report.json"));
    for (content, phrase) in [
        ("{\"format\": 1,\n\"runs\": [}".to_owned(), "line 2"),
        (old.replace("\"format\": 1", "\"format\": 2"), "its `format` is 2"),
        (include_str!("../stored/1/baseline.json").to_owned(), "missing field `client`"),
        (old.replace("histories/", "histories/../"), "is not a file in histories/"),
        (old.replace("\"practice\"", "\"warning\""), "has no finding that fails it"),
    ] {
        scratch.write("bad.json", content);
        assert_says(&scratch.chaos("compare bad.json", 2).stderr, &["bad.json", phrase]);
    }
    assert_says(&scratch.chaos("compare nowhere", 2).stderr, &["nowhere", "No such file"]);
    scratch.write("windows.json", format!("\u{feff}{}", old.replace('\n', "\r\n")));
    scratch.chaos("compare windows.json", 0);
}

#[test]
fn a_client_that_is_excused_is_not_said_to_have_fixed_anything() {
    let scratch = Scratch::new();
    scratch.chaos("run recovery-time --variant 1h --client mutant:parks-for-ever --out dead", 1);
    let mut report = scratch.json("dead/report.json");
    for run in report["runs"].as_array_mut().unwrap() {
        let excused = json!([{"reason": "no-reconnect", "count": 1}]);
        let tally =
            json!({"rule_id": "recovers/stayed-dead", "met": 0, "broken": 0, "excused": excused});
        (run["verdict"], run["findings"], run["rules"]) =
            (json!("pass"), json!([]), json!([tally]));
    }
    scratch.write("excused.json", report.to_string());
    assert_says(&scratch.chaos("compare dead excused.json", 0).stdout, &["not judged", "0 fixed"]);
}
