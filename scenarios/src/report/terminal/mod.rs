//! The report as a terminal shows it. Styles are always written; the output stream strips them
//! where unwanted.

mod problems;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    time::Duration,
};

use anstyle::{AnsiColor, Style};

use super::{
    FindingRecord, Report, RunRecord, Tally,
    profile::Table,
    record::{EventRecord, STAYED_DEAD},
};
use crate::{
    model::{
        check::{Check, Level, Verdict},
        rule,
    },
    support::text::{format_duration, format_instant, plural, printable},
};

pub(crate) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(crate) const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
pub(crate) const STRONG: Style = Style::new().bold();
pub(crate) const FAINT: Style = Style::new().dimmed();

const INDENT: &str = "             ";
/// Of the reasons for skipped runs, and of those for inconclusive ones, so many are shown.
const MAX_REASONS: usize = 8;

/// A line that opens with a word aligned as Cargo aligns its own.
pub(crate) fn status(style: Style, word: &str, rest: impl std::fmt::Display) -> String {
    format!("{style}{word:>12}{style:#} {rest}")
}

/// One line for all the runs of a scenario. `width` is that of the longest name.
pub(crate) fn scenario_line(runs: &[RunRecord], width: usize) -> String {
    let tally = Tally::of(runs);
    let checks = || {
        let findings = runs
            .iter()
            .flat_map(|run| &run.findings)
            .filter(|finding| finding.level > Level::Warning);
        let checks: BTreeSet<_> = findings.map(|finding| finding.check).collect();
        checks.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
    };
    // A run that was made says more than one that does not apply.
    let reason = |verdict| {
        printable(
            (runs.iter().filter(|run| run.verdict == verdict))
                .min_by_key(|run| run.virtual_ms == 0)
                .and_then(|run| run.reason.as_deref())
                .unwrap_or(""),
        )
    };
    let warned = runs.iter().any(|run| !run.findings.is_empty());
    let (style, word, note) = match tally {
        Tally { failed: 1.., .. } => {
            (BAD, "FAIL", format!("{} failed: {}", tally.failed, checks()))
        }
        Tally { inconclusive: 1.., .. } => {
            (DOUBTFUL, "INCONCLUSIVE", reason(Verdict::Inconclusive))
        }
        Tally { known: 1.., .. } => {
            (DOUBTFUL, "KNOWN", format!("{} failed: {}", tally.known, checks()))
        }
        Tally { passed: 0, .. } => (FAINT, "SKIP", reason(Verdict::Skip)),
        _ if warned => (GOOD, "PASS", "with warnings".to_owned()),
        Tally { skipped: 1.., .. } => (GOOD, "PASS", format!("{} skipped", tally.skipped)),
        _ => (GOOD, "PASS", String::new()),
    };
    let dead = (tally.dead > 0).then(|| format!("stayed dead in {}", tally.dead));
    let note =
        Vec::from_iter([note].into_iter().filter(|it| !it.is_empty()).chain(dead)).join("; ");
    let name = printable(runs.first().map_or("", |run| &run.scenario));
    let line = format!(
        "{name:<width$} {FAINT}{:>9} {:>9}{FAINT:#}",
        plural(runs.len(), "run"),
        virtual_time(runs)
    );
    status(style, word, if note.is_empty() { line } else { format!("{line}  {note}") })
}

fn virtual_time(runs: &[RunRecord]) -> String {
    format_duration(Duration::from_millis(
        runs.iter().map(|run| run.virtual_ms).fold(0, u64::saturating_add),
    ))
}

/// All that follows the scenarios' lines.
pub(crate) fn conclusion(report: &Report, elapsed: Option<Duration>) -> String {
    let profile = if report.profile.has_times() { profile(report) } else { String::new() };
    let counts = warnings(&report.runs) + &skips(&report.runs);
    let parts = [details(report), profile, counts + &summary(report, elapsed)];
    parts
        .iter()
        .filter(|it| !it.is_empty())
        .map(|it| format!("\n{}", it.trim_start_matches('\n')))
        .collect()
}

/// What went wrong: the problems, an example of each that the baseline lacks, and an example of
/// each way in which a run was inconclusive.
pub(crate) fn details(report: &Report) -> String {
    let mut parts = Vec::from_iter((!report.problems.is_empty()).then(|| problems::list(report)));
    let new = (1..).zip(&report.problems).filter(|(_, it)| !it.known);
    parts.extend(new.map(|(number, it)| problems::in_full(report, number, it)));
    let doubtful = by_reason(&report.runs, Verdict::Inconclusive).into_iter().take(MAX_REASONS);
    parts.extend(doubtful.map(|(_, runs)| run_detail(runs[0], runs.len() - 1)));
    parts.iter().map(|part| format!("\n{part}")).collect()
}

/// The runs with this verdict, by the general part of their reason, the most frequent first.
pub(super) fn by_reason(runs: &[RunRecord], verdict: Verdict) -> Vec<(String, Vec<&RunRecord>)> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for run in runs.iter().filter(|run| run.verdict == verdict) {
        let reason = run.reason.as_deref().unwrap_or_default();
        let general = reason.split_once(": ").map_or(reason, |(general, _)| general);
        groups.entry(printable(general)).or_default().push(run);
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, runs)| Reverse(runs.len()));
    groups
}

/// Counts in a column, after `word`.
fn counts(style: Style, word: &str, counts: &[(usize, String)]) -> String {
    let width = counts.iter().map(|(count, _)| count.to_string().len()).max().unwrap_or(0);
    let words = [word].into_iter().chain(std::iter::repeat(""));
    let line = |(word, (count, what)): (&str, &(usize, String))| {
        status(style, word, format_args!("{count:>width$} {what}\n"))
    };
    words.zip(counts).map(line).collect()
}

fn skips(runs: &[RunRecord]) -> String {
    let groups = by_reason(runs, Verdict::Skip);
    let (named, rest) = groups.split_at(groups.len().min(MAX_REASONS));
    let rest: usize = rest.iter().map(|(_, runs)| runs.len()).sum();
    let named = named.iter().map(|(reason, runs)| (runs.len(), reason.clone()));
    let rest = (rest > 0).then(|| (rest, "for other reasons".to_owned()));
    counts(FAINT, "Skipped", &Vec::from_iter(named.chain(rest)))
}

/// The findings that failed no run, by rule.
fn warnings(runs: &[RunRecord]) -> String {
    let mut by_rule = BTreeMap::<_, usize>::new();
    for run in runs {
        let is_spared =
            |it: &&FindingRecord| run.verdict != Verdict::Fail || it.level == Level::Warning;
        for finding in run.findings.iter().filter(is_spared) {
            *by_rule.entry(&finding.rule_id).or_default() += 1;
        }
    }
    let line = |(id, count): (&String, usize)| {
        (count, rule::find(id).map_or(id.clone(), |rule| format!("{} ({id})", rule.title)))
    };
    counts(DOUBTFUL, "Warnings", &Vec::from_iter(by_rule.into_iter().map(line)))
}

fn profile(report: &Report) -> String {
    let words = ["Profile"].into_iter().chain(std::iter::repeat(""));
    let lines = words.zip(aligned(&report.profile.table()));
    lines.map(|(word, line)| status(GOOD, word, line) + "\n").collect()
}

/// A line for the head and for each row, with the cells in columns.
pub(super) fn aligned(Table { head, rows }: &Table) -> Vec<String> {
    let rows = || [head].into_iter().chain(rows);
    let width =
        |column: usize| rows().filter_map(|row| row.get(column)).map(|it| it.chars().count()).max();
    let widths: Vec<_> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:<width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows().map(line).collect()
}

/// One run with its findings. `alike` more runs ended in the same way.
pub(crate) fn run_detail(run: &RunRecord, alike: usize) -> String {
    let style = match run.verdict {
        Verdict::Fail => BAD,
        Verdict::Pass => GOOD,
        _ => DOUBTFUL,
    };
    let more = if alike > 0 {
        format!(" {FAINT}and {} like it{FAINT:#}", plural(alike, "run"))
    } else {
        String::new()
    };
    let mut text = status(
        style,
        &run.verdict.to_string().to_uppercase(),
        format_args!("{STRONG}{}{STRONG:#}{more}\n", run.title()),
    );
    if let Some(reason) = &run.reason {
        let _ = writeln!(text, "{INDENT}{}", printable(reason));
    }
    text.extend(run.findings.iter().map(finding));
    let says_so = |it: &FindingRecord| it.check == Check::Recovers;
    if run.stayed_dead() && run.reason.is_none() && !run.findings.iter().any(says_so) {
        let _ = writeln!(text, "{INDENT}{STAYED_DEAD}");
    }
    if !run.replay.is_empty() {
        let _ = writeln!(text, "{INDENT}{STRONG}replay:{STRONG:#} {}", printable(&run.replay));
    }
    text
}

/// `run_detail` for a place that is no terminal: without styles or the margin.
pub(super) fn plain_detail(run: &RunRecord, alike: usize) -> String {
    let detail = anstream::adapter::strip_str(&run_detail(run, alike)).to_string();
    detail.trim_start().replace(&format!("\n{INDENT}"), "\n")
}

fn finding(finding: &FindingRecord) -> String {
    let FindingRecord { rule_id, level, message, rule, repeats, .. } = finding;
    let style = if *level == Level::Warning { DOUBTFUL } else { BAD };
    let mut text = format!("{INDENT}{style}{rule_id}{style:#} ({level}): {}", printable(message));
    if *repeats > 0 {
        let _ = write!(text, " {FAINT}(and {repeats} more){FAINT:#}");
    }
    text += "\n";
    text += &events(finding);
    if let Some(rule) = rule {
        let _ = writeln!(text, "{INDENT}   rule: {}", printable(rule));
    }
    text
}

fn events(finding: &FindingRecord) -> String {
    let line = |event: &EventRecord| {
        let at = format_instant(Duration::from_millis(event.virtual_ms));
        format!("{INDENT}{FAINT}{at:>14}  {:<7}{FAINT:#} {}\n", event.actor, event.text)
    };
    finding.events.iter().map(line).collect()
}

fn summary(report: &Report, elapsed: Option<Duration>) -> String {
    let mut lines = Vec::new();
    for stale in &report.stale {
        let advice = printable(&format!("{stale} no longer fails; remove it from the baseline"));
        lines.push(status(DOUBTFUL, "STALE", advice));
    }
    if report.not_run > 0 {
        let left_out =
            format!("at the first failure; {} not made", plural(report.not_run, "more run"));
        lines.push(status(DOUBTFUL, "Stopped", left_out));
    }
    lines.extend(report.shards.as_ref().map(|shards| status(DOUBTFUL, "Partial", shards)));
    let style = match report.verdict() {
        Verdict::Pass => GOOD,
        Verdict::Fail => BAD,
        _ => DOUBTFUL,
    };
    let word = if report.interrupted { "Interrupted" } else { "Summary" };
    let mut text = format!("{}: {}; ", plural(report.runs.len(), "run"), Tally::of(&report.runs));
    if !report.problems.is_empty() {
        text += &format!("{}; ", plural(report.problems.len(), "problem"));
    }
    text += &format!("{} of virtual time", virtual_time(&report.runs));
    text.extend(elapsed.map(|elapsed| format!(" in {}", format_duration(elapsed))));
    lines.push(status(style, word, text));
    lines.join("\n")
}

/// Where a report's files went.
#[cfg(feature = "cli")]
pub(crate) fn saved(report: &Report, out: &super::files::OutDir) -> String {
    let path = |name: &str| printable(&out.path().join(name).to_string_lossy());
    let page = status(GOOD, "Report", path("report.html"));
    match report.problems.is_empty() {
        true => page,
        false => page + "\n" + &status(GOOD, "Bug reports", path("problems")),
    }
}

/// A problem with its example, for a place that is no terminal.
#[cfg(feature = "cli")]
pub(super) fn plain_problem(report: &Report, number: usize, problem: &super::Problem) -> String {
    let text =
        anstream::adapter::strip_str(&problems::in_full(report, number, problem)).to_string();
    text.lines().skip(1).map(|line| format!("{}\n", line.trim_start())).collect()
}
