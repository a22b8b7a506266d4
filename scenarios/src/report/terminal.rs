//! The report as a terminal shows it. Styles are always written; the output stream strips them
//! where unwanted.

use std::{collections::BTreeSet, fmt::Write, time::Duration};

use anstyle::{AnsiColor, Style};

use super::{FindingRecord, Report, RunRecord, STAYED_DEAD, Tally};
use crate::{
    model::check::{Check, Level, Verdict},
    support::text::{format_duration, format_instant, plural, printable},
};

pub(crate) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(crate) const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
pub(crate) const STRONG: Style = Style::new().bold();
pub(crate) const FAINT: Style = Style::new().dimmed();

const INDENT: &str = "             ";
/// A scenario that fails in more ways than this has the rest in the report's files.
const MAX_DETAILS: usize = 3;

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
    format_duration(Duration::from_millis(runs.iter().map(|run| run.virtual_ms).sum()))
}

/// What went wrong: for each scenario, one run for each different way in which it did.
pub(crate) fn details(runs: &[RunRecord]) -> String {
    let mut text = String::new();
    for scenario in runs.chunk_by(|a, b| a.scenario == b.scenario) {
        let mut kinds: Vec<(_, &RunRecord, usize)> = Vec::new();
        for run in scenario.iter().filter(|run| run.needs_attention()) {
            let kind: BTreeSet<_> = run.findings.iter().map(|finding| &finding.rule_id).collect();
            match kinds
                .iter_mut()
                .find(|(known, first, _)| *known == kind && first.verdict == run.verdict)
            {
                Some((.., alike)) => *alike += 1,
                None => kinds.push((kind, run, 0)),
            }
        }
        for (_, run, alike) in kinds.into_iter().take(MAX_DETAILS) {
            text += "\n";
            text += &run_detail(run, alike);
        }
    }
    text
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
    let FindingRecord { rule_id, check: _, level, message, rule, repeats, events } = finding;
    let style = if *level == Level::Warning { DOUBTFUL } else { BAD };
    let mut text = format!("{INDENT}{style}{rule_id}{style:#} ({level}): {}", printable(message));
    if *repeats > 0 {
        let _ = write!(text, " {FAINT}(and {repeats} more){FAINT:#}");
    }
    text += "\n";
    for event in events {
        let at = format_instant(Duration::from_millis(event.virtual_ms));
        let _ =
            writeln!(text, "{INDENT}{FAINT}{at:>14}  {:<7}{FAINT:#} {}", event.actor, event.text);
    }
    if let Some(rule) = rule {
        let _ = writeln!(text, "{INDENT}   rule: {}", printable(rule));
    }
    text
}

pub(crate) fn summary(report: &Report, elapsed: Duration) -> String {
    let mut text = String::new();
    for stale in &report.stale {
        let _ = writeln!(
            text,
            "{}",
            status(
                DOUBTFUL,
                "STALE",
                printable(&format!("{stale} no longer fails; remove it from the baseline"))
            )
        );
    }
    if report.not_run > 0 {
        let left_out =
            format!("at the first failure; {} not made", plural(report.not_run, "more run"));
        let _ = writeln!(text, "{}", status(DOUBTFUL, "Stopped", left_out));
    }
    let counts = Tally::of(&report.runs);
    let style = match report.verdict() {
        Verdict::Pass => GOOD,
        Verdict::Fail => BAD,
        _ => DOUBTFUL,
    };
    let word = if report.interrupted { "Interrupted" } else { "Summary" };
    let times =
        format!("{} of virtual time in {}", virtual_time(&report.runs), format_duration(elapsed));
    text + &status(
        style,
        word,
        format_args!("{}: {counts}; {times}", plural(report.runs.len(), "run")),
    )
}
