//! The list of problems, and an example of each.

use std::fmt::Write;

use super::{BAD, DOUBTFUL, FAINT, INDENT, STRONG, aligned, events, status};
use crate::{
    model::check::Check,
    report::{Report, problem::Problem, profile::Table},
    support::text::{plural, printable},
};

const MAX_SCENARIOS: usize = 3;

/// A line for each problem, under the name of its harm.
pub(super) fn list(report: &Report) -> String {
    let row = |(number, it): (usize, &Problem)| {
        let (runs, known) = (plural(it.runs.len(), "run"), if it.known { ", known" } else { "" });
        let extent = format!("{runs} on {}{known}", it.transport_names());
        vec![format!("{number:>2}. {}", it.title), it.level.to_string(), extent]
    };
    let rows = (1..).zip(&report.problems).map(row).collect();
    let mut lines = aligned(&Table { head: Vec::new(), rows }).into_iter().skip(1);
    let style = if report.problems.iter().all(|it| it.known) { DOUBTFUL } else { BAD };
    let count = report.problems.len();
    let mut text = status(style, "Problems", format_args!("{count}, the most harmful first\n"));
    for alike in report.problems.chunk_by(|a, b| a.harm == b.harm) {
        let _ = writeln!(text, "{INDENT}{FAINT}{}{FAINT:#}", alike[0].harm);
        lines.by_ref().take(alike.len()).for_each(|line| _ = writeln!(text, "{INDENT}{line}"));
    }
    text
}

/// A problem with its smallest example.
pub(super) fn in_full(report: &Report, number: usize, problem: &Problem) -> String {
    let (run, finding) = problem.example(&report.runs);
    let Problem { title, rule_id, level, .. } = problem;
    let heading = format!("{STRONG}{title}{STRONG:#} {FAINT}- {rule_id} ({level}){FAINT:#}\n");
    let mut text = status(BAD, &format!("Problem {number}"), heading);
    let line = |label: &str, rest: &str| {
        if rest.is_empty() { String::new() } else { status(STRONG, label, printable(rest)) + "\n" }
    };
    text += &line("example:", &run.title());
    text += &line("fault:", finding.fault.as_ref().map_or("", |fault| &fault.text));
    let more = (finding.repeats > 0).then(|| format!(" (and {} more)", finding.repeats));
    text += &line("happened:", &(finding.message.clone() + &more.unwrap_or_default()));
    text += &events(finding);
    let follows = run.findings.iter().filter(|it| problem.also.contains(&it.rule_id));
    let same_rule = run.findings.iter().filter(|it| it.rule_id == *rule_id).skip(1);
    for it in follows.chain(same_rule) {
        text += &line("also:", &format!("{} ({})", it.message, it.rule_id));
    }
    if run.stayed_dead() && !run.findings.iter().any(|it| it.check == Check::Recovers) {
        text += &line("also:", super::STAYED_DEAD);
    }
    if finding.check != Check::Expect {
        text += &line("expected:", &problem.expected);
        text += &line("source:", finding.rule.as_deref().unwrap_or_default());
        text += &line("mend:", &problem.mend);
    }
    text += &line("replay:", &run.replay);
    text + &line("elsewhere:", &elsewhere(report, problem))
}

/// `3 more runs, of a, b and 4 other scenarios`, or nothing.
fn elsewhere(report: &Report, problem: &Problem) -> String {
    let Some(more) = problem.runs.len().checked_sub(1).filter(|more| *more > 0) else {
        return String::new();
    };
    let others = Problem { places: problem.places[1..].to_vec(), ..problem.clone() };
    let scenarios = others.scenarios(&report.runs);
    let (named, rest) = scenarios.split_at(scenarios.len().min(MAX_SCENARIOS));
    let rest = (!rest.is_empty()).then(|| format!(" and {}", plural(rest.len(), "other scenario")));
    format!("{}, of {}{}", plural(more, "more run"), named.join(", "), rest.unwrap_or_default())
}
