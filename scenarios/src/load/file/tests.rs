use std::path::Path;

use super::ScenarioFile;
use crate::{
    load::corpus,
    model::scenario::{Matrix, Scenario},
    support::testing::damage,
};

const HEAD: &str = "format = 1\nabout = \"Café\"\ncheck = \"recovers\"\n";

fn load(bytes: impl AsRef<[u8]>) -> Result<Scenario, String> {
    ScenarioFile::parse(Path::new("x.toml"), bytes.as_ref())
        .map(|file| file.scenario)
        .map_err(|error| error.to_string())
}

#[track_caller]
fn assert_refused(body: &str, phrases: &[&str]) {
    let error = load(format!("{HEAD}{body}")).unwrap_err();
    assert!(
        phrases.iter().all(|phrase| error.contains(phrase)),
        "{phrases:?} are not all in:\n{error}"
    );
}

#[test]
fn after_is_refused_where_it_cannot_be_staged() {
    let twins = "after = ['junk']\nvariant = [{ name = 'a' }, { name = 'a-after-junk' }]";
    assert_refused(twins, &["already makes a variant that is called `a-after-junk`"]);
    let late = "after = ['junk']\nstep = [{ at = '5s', do = 'connect' }]";
    assert_refused(late, &["connects at the start"]);
    let endless = "after = ['itself']\nfault = [{ when.at = '5s', do.outage = {} }]";
    assert_refused(endless, &["outage without `for`"]);
}

#[test]
fn every_usual_encoding_reads_the_same() {
    let text = format!("{HEAD}calm = \"2m\"\n");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
    };
    let files: [Vec<u8>; 4] = [
        format!("\u{feff}{text}").into(),
        text.replace('\n', "\r\n").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for file in files {
        assert_eq!(load(file).unwrap(), load(&text).unwrap());
    }
}

#[test]
fn another_encoding_is_named_with_its_line() {
    assert!(
        load(b"format = 1\nabout = \"Caf\xe9\"")
            .unwrap_err()
            .contains("x.toml: line 2 is not valid UTF-8")
    );
}

#[test]
fn the_usual_spellings_of_a_duration_agree() {
    for calm in ["90s", "1.5m", "1m 30s", "1m30s", "90000ms", "90 seconds"] {
        assert_eq!(
            load(format!("{HEAD}calm = \"{calm}\"")).unwrap().calm().as_secs(),
            90,
            "{calm}"
        );
    }
}

#[test]
fn a_misspelling_gets_its_line_and_a_suggestion_wherever_it_is() {
    assert_refused("clam = \"1m\"", &["x.toml:4:1", "unknown key `clam`", "did you mean `calm`?"]);
    assert_refused(
        "[[step]]\ndo = \"cal\"",
        &["x.toml:5", "unknown value `cal`", "did you mean `call`?"],
    );
    assert_refused(
        "[[fault]]\nwhen.methd = \"ping\"\ndo.stall = {}",
        &["x.toml:5", "did you mean `method`?"],
    );
    assert_refused("[client]\nkeepalve = \"5s\"", &["x.toml:5", "did you mean `keepalive`?"]);
    assert_refused(
        "[[variant]]\nname = \"a\"\nclient.jiter = 0",
        &["x.toml:6", "did you mean `jitter`?"],
    );
    assert_refused(
        "[kills]\nno-such-bug = \"paced\"",
        &["x.toml:5", "no mutant is called `no-such-bug`"],
    );
}

#[test]
fn a_key_that_would_have_no_effect_is_refused_at_its_line() {
    assert_refused(
        "[[step]]\ndo = \"close\"\ntool = \"echo\"",
        &["x.toml:6", "`tool` is only for `do = \"call\"`"],
    );
    assert_refused("[[step]]\nat = \"2m\"\ndo = \"call\"", &["x.toml:5", "the script ends at 1m"]);
    assert_refused("[[fault]]\nwhen.at = \"2m\"\ndo.cut = {}", &["x.toml:5", "faults end at 1m"]);
    assert_refused("[[expect]]\ncount = \"runs\"\nat_least = 0", &["x.toml:5", "it cannot fail"]);
    assert_refused(
        "[[step]]\ndo = \"call\"\nserver = \"second\"",
        &["x.toml:6", "no `[second]` server"],
    );
    assert_refused(
        "transports = [\"stdio\"]\n[[network]]\ndo = \"hold\"",
        &["x.toml:4", "no transport"],
    );
}

#[test]
fn a_later_format_is_named_before_its_unknown_keys() {
    assert!(load("format = 2\nnovelty = true").unwrap_err().contains("needs a newer mcp-chaos"));
    assert!(load("").unwrap_err().contains("`format = 1`"));
}

#[test]
fn a_file_past_a_limit_is_refused() {
    assert_refused(&"# padding\n".repeat(30_000), &["limit of 256 KiB"]);
    assert_refused(&format!("tags = {}", "[".repeat(50_000)), &["x.toml:4"]);
    assert_refused("calm = \"1001h\"", &["x.toml:4", "at most 1000h"]);
    assert_refused(
        "calm = \"63h\"\n[[step]]\ndo = \"call\"\nevery = \"1ms\"",
        &["the limit is 200000"],
    );
}

#[test]
fn an_error_does_not_pass_a_files_escapes_to_the_terminal() {
    assert!(
        !load(format!("{HEAD}\"\\u001b[2J\" = 1 # \u{9b}"))
            .unwrap_err()
            .contains(['\x1b', '\u{9b}'])
    );
}

#[test]
fn a_fault_is_left_out_where_it_cannot_fire() {
    let scenario =
        load(format!("{HEAD}[[fault]]\nwhen.method = \"ping\"\ndo.stall = {{}}")).unwrap();
    let cases = Matrix::default().cases("x", &scenario, 0);
    assert_eq!(
        cases.iter().map(|case| case.file_stem()).collect::<Vec<_>>(),
        ["stdio", "http", "sse"].map(|t| format!("x.{t}.2025-11-25.0"))
    );
}

#[test]
fn every_fault_of_a_built_in_scenario_is_part_of_some_run() {
    let files = corpus::built_in().unwrap();
    let idle: Vec<_> = files
        .iter()
        .filter(|file| !file.scenario.idle_faults().is_empty())
        .map(|file| &file.name)
        .collect();
    assert!(idle.is_empty(), "{idle:?}");
}

#[test]
fn every_built_in_scenario_survives_being_written_out() {
    for file in corpus::built_in().unwrap() {
        assert_eq!(
            load(toml::to_string(&file.scenario).unwrap()).unwrap(),
            file.scenario,
            "{}",
            file.name
        );
    }
}

#[test]
fn a_damaged_file_is_refused_by_name_or_has_runs() {
    let mut rng = fastrand::Rng::with_seed(1);
    for file in corpus::built_in().unwrap().iter().cycle().take(6_000) {
        match load(damage(file.text.as_bytes(), &mut rng)) {
            Ok(scenario) => assert!(!Matrix::default().cases("x", &scenario, 0).is_empty()),
            Err(error) => assert!(error.contains("x.toml"), "{error}"),
        }
    }
}
