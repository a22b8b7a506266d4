//! What GitHub Actions shows on a run's page: annotations, and a summary of the step.

use std::{
    env,
    fmt::Write as _,
    fs::File,
    io::Write as _,
    path::{Path, PathBuf},
};

use super::{Report, RunRecord, Tally, terminal};
use crate::{
    model::check::Verdict,
    support::text::{clip, plural, printable},
};

/// GitHub shows no more than this many errors for a step.
const MAX_ANNOTATIONS: usize = 10;
/// With `MAX_CELL_CHARS`, this keeps a summary well within GitHub's limit of 1 MiB.
const MAX_ROWS: usize = 100;
const MAX_CELL_CHARS: usize = 300;

/// A step of a workflow.
pub(crate) struct Step {
    summary: Option<PathBuf>,
}

impl Step {
    /// The step that this process runs in, if it runs on GitHub Actions.
    pub fn detect() -> Option<Self> {
        let summary =
            env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()).map(PathBuf::from);
        env::var_os("GITHUB_ACTIONS")
            .is_some_and(|value| value == "true")
            .then_some(Self { summary })
    }

    /// The workflow commands to print. `file_of` finds a scenario's file, if it is the user's own.
    pub fn annotations<'a>(
        &self,
        report: &Report,
        file_of: impl Fn(&str) -> Option<&'a Path>,
    ) -> String {
        let new = (1..).zip(&report.problems).filter(|(_, it)| !it.known);
        let problems = new.map(|(number, it)| {
            let detail = terminal::plain_problem(report, number, it);
            (it.example(&report.runs).0, it.title.clone(), detail)
        });
        let doubts = terminal::by_reason(&report.runs, Verdict::Inconclusive).into_iter();
        let doubts = doubts.map(|(_, runs)| {
            (runs[0], runs[0].title(), terminal::plain_detail(runs[0], runs.len() - 1))
        });
        let command = |(run, title, detail): (&RunRecord, String, String)| {
            let file =
                file_of(&run.scenario).map(|path| property(&printable(&path.to_string_lossy())));
            let file = file.map(|file| format!("file={file},")).unwrap_or_default();
            format!("::error {file}title={}::{}\n", property(&title), data(&detail))
        };
        problems.chain(doubts).take(MAX_ANNOTATIONS).map(command).collect()
    }

    /// Adds to the step's summary. The error names the file.
    pub fn summarise(&self, report: &Report) -> Result<(), String> {
        let Some(path) = &self.summary else { return Ok(()) };
        (File::options().create(true).append(true).open(path))
            .and_then(|mut file| file.write_all(summary(report).as_bytes()))
            .map_err(|error| format!("cannot write the step summary {}: {error}", path.display()))
    }
}

fn summary(report: &Report) -> String {
    let outcome = match report.verdict() {
        Verdict::Pass => "passed",
        Verdict::Fail => "failed",
        _ => "inconclusive",
    };
    let mut text = format!("### mcp-chaos: {outcome}\n\n");
    let problems = report.problems.iter().map(|it| {
        let (run, finding) = it.example(&report.runs);
        let known = if it.known { " (known)" } else { "" };
        let runs = format!("{} on {}", it.runs.len(), it.transport_names());
        let (title, harm) = (format!("**{}**{known}", it.title), it.harm.to_string());
        vec![title, harm, it.level.to_string(), runs, code(&finding.message), code(&run.replay)]
    });
    text += &table(["Problem", "Harm", "Level", "Runs", "Example", "Replay"], problems);
    let doubts = terminal::by_reason(&report.runs, Verdict::Inconclusive).into_iter();
    let doubts = doubts.map(|(_, runs)| {
        vec![code(&runs[0].headline()), runs.len().to_string(), code(&runs[0].replay)]
    });
    text += &table(["Inconclusive", "Runs", "Replay"], doubts);
    let (runs, client) = (plural(report.runs.len(), "run"), code(&report.client.to_string()));
    let _ = writeln!(text, "{runs} against {client}: {}.\n", Tally::of(&report.runs));
    report.gaps().iter().for_each(|gap| _ = writeln!(text, "{gap}\n"));
    if report.profile.has_times() {
        let profile = report.profile.table();
        text += &table(profile.head.iter().map(String::as_str), profile.rows.into_iter());
    }
    for stale in report.stale.iter().take(MAX_ROWS) {
        let _ = writeln!(
            text,
            "- {} no longer fails; remove it from the baseline.",
            code(&stale.to_string())
        );
    }
    text
}

/// Nothing, if there are no rows.
fn table<'a>(
    head: impl IntoIterator<Item = &'a str>,
    rows: impl ExactSizeIterator<Item = Vec<String>>,
) -> String {
    let (head, count) = (Vec::from_iter(head), rows.len());
    if count == 0 {
        return String::new();
    }
    let mut text = format!("| {} |\n|{}\n", head.join(" | "), "---|".repeat(head.len()));
    text.extend(rows.take(MAX_ROWS).map(|row| format!("| {} |\n", row.join(" | "))));
    if count > MAX_ROWS {
        let _ = writeln!(text, "\nThe report has {} more.", count - MAX_ROWS);
    }
    text + "\n"
}

/// `text` as code in a table's cell, where it can make no markup, link or mention.
fn code(text: &str) -> String {
    let mut cell = "<code>".to_owned();
    for c in clip(&printable(text), MAX_CELL_CHARS).chars() {
        let _ = if c.is_ascii_punctuation() {
            write!(cell, "&#{};", c as u32)
        } else {
            cell.write_char(c)
        };
    }
    cell + "</code>"
}

fn data(text: &str) -> String {
    text.trim_end().replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    data(text).replace(':', "%3A").replace(',', "%2C")
}
