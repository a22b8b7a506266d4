//! `junit.xml`, the size of `report.html`, GitHub's annotations, and `mcp-chaos timeline`.
//!
//! What the page shows is tested in a browser, by `cargo xtask browser`.

use quick_xml::events::Event;

use crate::support::{Scratch, assert_says};

const HOSTILE: &str = include_str!("../browser/hostile.toml");
const RESENDS: &str =
    "child-exit-mid-call --revision 2025-11-25 --client mutant:resends-every-call";
const RESENDS_HISTORY: &str = "out/histories/child-exit-mid-call.stdio.2025-11-25.1.jsonl";
const NEVER_FIRES: &str = r#"format = 1
about = "Nobody calls charge."
check = "recovers"
fault = [{ when.tool = "charge", do.cut = {} }]"#;

/// Each element below the test cases, and each test case, with its `message` attribute.
fn junit(xml: &str) -> Vec<(String, String)> {
    assert!(!xml.chars().any(|c| c.is_control() && c != '\n'), "XML 1.0 has no control characters");
    let (mut reader, mut found) = (quick_xml::Reader::from_str(xml), Vec::new());
    loop {
        match reader.read_event().unwrap() {
            Event::Start(tag) | Event::Empty(tag)
                if !tag.name().as_ref().starts_with(b"testsuite") =>
            {
                let message = tag.try_get_attribute("message").unwrap();
                let message = message.map(|message| message.unescape_value().unwrap().into_owned());
                found.push((
                    String::from_utf8_lossy(tag.name().as_ref()).into(),
                    message.unwrap_or_default(),
                ));
            }
            Event::Eof => return found,
            _ => {}
        }
    }
}

#[test]
fn junit_has_a_case_for_each_run_and_keeps_hostile_text_as_text() {
    let scratch = Scratch::new();
    scratch.write("hostile.toml", HOSTILE);
    scratch.write("unfired.toml", NEVER_FIRES);
    scratch.chaos(
        "run healthy-control hostile.toml unfired.toml --transport stdio --revision 2025-11-25 \
         --out out",
        1,
    );
    let (tags, messages): (Vec<_>, Vec<_>) =
        junit(&scratch.read("out/junit.xml")).into_iter().unzip();
    assert_eq!(tags, ["testcase", "testcase", "failure", "testcase", "error"]);
    assert_says(&messages[2], &["expect/step: ", "</script><!--<img src=x onerror=alert(3)>]]>&|"]);
    assert_says(&messages[4], &["a fault never fired"]);
}

#[test]
fn a_known_failure_is_skipped_in_junit() {
    let scratch = Scratch::new();
    scratch.chaos(&format!("run {RESENDS} --write-baseline known.json --out out"), 0);
    let (tag, message) = junit(&scratch.read("out/junit.xml")).pop().unwrap();
    assert_eq!(tag, "skipped");
    assert_says(&message, &["known to fail: at-most-once"]);
}

#[test]
fn the_page_neither_grows_with_seeds_nor_depends_on_jobs() {
    let scratch = Scratch::new();
    for (out, options) in
        [("one", ""), ("many", "--seeds 40 --jobs 4"), ("serial", "--seeds 40 --jobs 1")]
    {
        scratch.chaos(&format!("run {RESENDS} {options} --out {out}"), 1);
    }
    let [one, many, serial] =
        ["one", "many", "serial"].map(|out| scratch.read(&format!("{out}/report.html")));
    assert!(many.len() < one.len() + 200, "{} against {}", many.len(), one.len());
    assert!(many == serial);
}

#[test]
fn on_github_a_failure_is_one_annotation_and_one_row_whatever_its_text() {
    let scratch = Scratch::new();
    scratch.write("a,b:100%.toml", HOSTILE);
    scratch.write("summary.md", "An earlier step.\n");
    let mut command = scratch.command();
    command.env("GITHUB_ACTIONS", "true").env("GITHUB_STEP_SUMMARY", "summary.md");
    let ran = command.args(["run", "a,b:100%.toml", "healthy-control"]).assert().code(1);

    let stdout = String::from_utf8_lossy(&ran.get_output().stdout);
    let commands: Vec<_> =
        stdout.lines().filter(|line| line.trim_start().starts_with("::")).collect();
    assert_eq!(commands.len(), 1, "{stdout}");
    assert_says(
        commands[0],
        &["::error file=a%2Cb%3A100%25.toml,title=An operation does not", "%250A", "%0Areplay: "],
    );

    let summary = scratch.read("summary.md");
    assert!(
        summary.starts_with("An earlier step.\n### mcp-chaos: failed\n\n| Problem |"),
        "{summary}"
    );
    let row = summary.lines().find(|line| line.starts_with("| **")).unwrap();
    assert_eq!(
        (row.matches('|').count(), row.matches('<').count(), row.matches('`').count()),
        (7, 4, 0)
    );
}

#[test]
fn elsewhere_nothing_is_annotated() {
    assert!(!Scratch::new().chaos(&format!("run {RESENDS}"), 1).stdout.contains("::error"));
}

#[test]
fn a_saved_history_is_printed_and_judged_again() {
    let scratch = Scratch::new();
    scratch.chaos(&format!("run {RESENDS} --out out"), 1);
    let ran = scratch.chaos(&format!("timeline {RESENDS_HISTORY} --out again"), 1);
    assert_says(
        &ran.stdout,
        &["runs charge for call-3  << at-most-once", "idle for ", "FAIL child-exit-mid-call"],
    );
    assert_eq!(
        scratch.json("again/report.json")["runs"][0]["findings"],
        scratch.json("out/report.json")["runs"][0]["findings"]
    );
    scratch.chaos(&format!("timeline {RESENDS_HISTORY} --fail-on must"), 0);
}

#[test]
fn a_long_history_is_folded_unless_all_of_it_is_wanted() {
    let scratch = Scratch::new();
    scratch.write(
        "busy.toml",
        "format = 1\nabout = 'Calls.'\ncheck = 'contained'\nstep = [{ do = 'call', every = \
         '200ms' }]",
    );
    scratch.chaos("run busy.toml --transport stdio --revision 2025-11-25 --out out", 0);
    let file = "out/histories/busy.stdio.2025-11-25.1.jsonl";
    let events =
        |text: &str| text.lines().filter(|line| line.trim_start().starts_with("0:0")).count();
    let folded = scratch.chaos(&format!("timeline {file}"), 0).stdout;
    assert!(events(&folded) < 150 && folded.contains("left out, "), "{folded}");
    let whole = scratch.chaos(&format!("timeline --all {file}"), 0).stdout;
    assert_eq!(events(&whole), scratch.read(file).lines().count() - 1);
}

#[test]
fn a_damaged_history_is_refused_and_a_shortened_one_is_no_pass() {
    let scratch = Scratch::new();
    scratch.chaos(&format!("run {RESENDS} --out out"), 1);
    let start: String = scratch.read(RESENDS_HISTORY).split_inclusive('\n').take(9).collect();
    scratch.write("short.jsonl", &start);
    assert_says(&scratch.chaos("timeline short.jsonl", 3).stdout, &["cut short"]);
    scratch.write("torn.jsonl", start + "{\"ms\":");
    assert_says(&scratch.chaos("timeline torn.jsonl", 2).stderr, &["torn.jsonl: line 10"]);
    assert_says(&scratch.chaos("timeline out/report.json", 2).stderr, &["not a history's header"]);
}
