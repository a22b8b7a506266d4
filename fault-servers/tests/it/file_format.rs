//! Faults as they are written in files.

use mcp_fault_servers::{Fault, Settings, Transport};

use crate::fixture::{HANDSHAKE, STATELESS};

fn parse(text: &str) -> Fault {
    toml::from_str(text).unwrap()
}

#[test]
fn a_fault_is_written_back_without_its_defaults() {
    let fault = parse(
        "when = { tool = 'charge', phase = 'after', skip = 0 }\n\
         do.stall = { what = 'reply', for = '90s' }",
    );
    let written = toml::to_string(&fault).unwrap();
    assert_eq!(
        written,
        "[when]\ntool = \"charge\"\nphase = \"after\"\n\n[do.stall]\nfor = \"1m 30s\"\n"
    );
    assert_eq!(parse(&written), fault);
}

#[test]
fn an_unknown_key_is_an_error_at_its_place() {
    let text = "when.nth = 1\ndo.cut.stauts = 1";
    assert_eq!(&text[toml::from_str::<Fault>(text).unwrap_err().span().unwrap()], "stauts");
}

#[test]
fn impossible_faults_are_refused_with_a_reason() {
    for (text, reason) in [
        ("do = 'refuse'", "on = \"connect\""),
        ("when.nth = 0\ndo.cut = {}", "counts from 1"),
        ("when.probability = nan\ndo.cut = {}", "probability"),
        ("when = { from = '2s', until = '1s' }\ndo.cut = {}", "`until`"),
        ("when = { at = '1s', method = 'ping' }\ndo.cut = {}", "describe a request"),
        ("when.every = '1ms'\ndo.cut = {}", "at least 10ms"),
        ("when.at = '1s'\ndo.override.status = 500", "works on a reply"),
        ("when.bytes = 1\ndo.corrupt = 'truncated'", "`bytes`"),
        ("do.override.headers.x = \"a\\r\\nb\"", "HTTP forbids"),
        ("do.inject = { fill = 1_000_000, count = 1_000 }", "the limit"),
        (&format!("do.override.set.'{}' = 1", "/a".repeat(100_000)), "the limit"),
        ("do.inject = { fill = 1, line = 'x' }", "exactly one"),
        ("when.verb = 'GET'\ndo.inject = { line = 'x', stderr = true }", "no transport"),
    ] {
        let refusal = parse(text).validate().unwrap_err().to_string();
        assert!(refusal.contains(reason), "{text}: {refusal}");
    }
}

#[test]
fn a_fault_knows_where_it_can_fire() {
    let (status, ping) =
        (parse("do.override.status = 503"), parse("when.method = 'ping'\ndo.stall = {}"));
    assert!(
        status.applies_to(Transport::Http, HANDSHAKE)
            && !status.applies_to(Transport::Stdio, HANDSHAKE)
    );
    assert!(
        ping.applies_to(Transport::Stdio, HANDSHAKE)
            && !ping.applies_to(Transport::Stdio, STATELESS)
    );
}

#[test]
fn a_bearer_token_is_not_printed() {
    assert!(!format!("{:?}", Settings::default().bearer("s3cret")).contains("s3cret"));
}

#[test]
fn the_limit_on_tools_counts_the_built_in_ones() {
    let with = |count| Settings::default().extra_tools(vec![String::new(); count]).validate();
    assert!(with(9_997).is_ok() && with(9_998).is_err());
}
