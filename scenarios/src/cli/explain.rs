//! `mcp-chaos explain`: the rules in plain words.

use mcp_fault_servers::{Revision, Transport};
use serde_json::{Value, json};

use super::{CommandResult, Exit, console::Console};
use crate::{
    model::rule::{self, Rule, Source},
    report::{
        SPECIFICATION,
        terminal::{FAINT, STRONG},
    },
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A rule, such as at-most-once/ran-twice, or a check, such as paced [default: list them all]
    rule: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: &Args) -> CommandResult {
    let is_wanted = |rule: &&Rule| {
        let names = [rule.id.clone(), rule.name.clone(), rule.check.to_string()];
        args.rule.as_ref().is_none_or(|wanted| names.contains(wanted))
    };
    let rules: Vec<_> = rule::all().iter().filter(is_wanted).collect();
    match rules[..] {
        [] => return Err(unknown(args.rule.as_deref().unwrap_or_default()).into()),
        _ if args.json => {
            Console::verbatim(&format!("{:#}\n", Value::from_iter(rules.into_iter().map(as_json))))
        }
        [rule] => in_full(rule),
        _ => {
            let width = rules.iter().map(|rule| rule.id.len()).max().unwrap_or_default();
            for Rule { id, title, .. } in rules {
                Console::line(format_args!("{id:<width$}  {FAINT}{title}{FAINT:#}"));
            }
        }
    }
    Ok(Exit::Passed)
}

fn unknown(name: &str) -> String {
    let likeness = |rule: &&Rule| strsim::jaro(name, &rule.id).max(strsim::jaro(name, &rule.name));
    let nearest = rule::all().iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let nearest = nearest.map_or("", |rule| &rule.id);
    format!(
        "there is no rule `{name}`; the nearest is `{nearest}`, and `mcp-chaos explain` lists all"
    )
}

fn in_full(rule: &Rule) {
    let line = |label: &str, text: &str| {
        Console::line(format_args!("{STRONG}{label:>9}{STRONG:#}  {text}"))
    };
    Console::line(format_args!("{STRONG}{}{STRONG:#}: {}\n", rule.id, rule.title));
    line("Expected", &rule.expected);
    line("Mend", &rule.mend);
    line("Harm", &rule.harm.to_string());
    for source in &rule.sources {
        line("Level", &format!("{} {}: {}", source.level, scope(source), link(source)));
    }
    let elsewhere = if rule.sources.is_empty() { "" } else { " wherever else it applies" };
    let lacks_source = |&revision: &Revision| {
        Transport::ALL
            .iter()
            .any(|&it| it.carries(revision) && rule.standing(it, revision).1.is_none())
    };
    if Revision::ALL.iter().any(lacks_source) {
        line("Level", &format!("{}{elsewhere}", rule.own_level()));
    }
    for reason in &rule.excuses {
        line("Excused", &format!("{reason}: {}", rule::excuses()[reason]));
    }
}

/// Where a source holds: `in 2026-07-28 on stdio`.
fn scope(source: &Source) -> String {
    let revisions = match (source.since, source.until) {
        (None, None) => "in every revision".to_owned(),
        (Some(since), None) => format!("from {since}"),
        (None, Some(until)) => format!("up to {until}"),
        (Some(since), Some(until)) if since == until => format!("in {since}"),
        (Some(since), Some(until)) => format!("from {since} to {until}"),
    };
    revisions + &source.transport.map(|it| format!(" on {it}")).unwrap_or_default()
}

/// The source's page, in the latest revision that has it.
fn link(source: &Source) -> String {
    let revision = source.until.unwrap_or(Revision::V2026_07_28);
    format!("{SPECIFICATION}/{revision}/{}", source.page)
}

fn as_json(rule: &Rule) -> Value {
    let source = |it: &Source| json!({"level": it.level, "scope": scope(it), "url": link(it)});
    let excuse = |reason| json!({"reason": reason, "about": rule::excuses()[reason]});
    json!({
        "id": rule.id,
        "check": rule.check,
        "about_check": rule.about_check,
        "title": rule.title,
        "harm": rule.harm.to_string(),
        "expected": rule.expected,
        "mend": rule.mend,
        "level": rule.own_level(),
        "sources": Value::from_iter(rule.sources.iter().map(source)),
        "excuses": Value::from_iter(rule.excuses.iter().map(excuse)),
    })
}
