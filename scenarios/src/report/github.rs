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
        let mut commands = String::new();
        for (run, alike) in needing_attention(report).into_iter().take(MAX_ANNOTATIONS) {
            let file =
                file_of(&run.scenario).map(|path| property(&printable(&path.to_string_lossy())));
            let file = file.map(|file| format!("file={file},")).unwrap_or_default();
            let (title, detail) =
                (property(&run.title()), data(&terminal::plain_detail(run, alike)));
            let _ = writeln!(commands, "::error {file}title={title}::{detail}");
        }
        commands
    }

    /// Adds to the step's summary. The error names the file.
    pub fn summarise(&self, report: &Report) -> Result<(), String> {
        let Some(path) = &self.summary else { return Ok(()) };
        (File::options().create(true).append(true).open(path))
            .and_then(|mut file| file.write_all(summary(report).as_bytes()))
            .map_err(|error| format!("cannot write the step summary {}: {error}", path.display()))
    }
}

/// For each scenario that needs looking into, its worst run and how many more there are. Failures
/// come first.
fn needing_attention(report: &Report) -> Vec<(&RunRecord, usize)> {
    let worst = |runs| {
        let of_concern = || <[RunRecord]>::iter(runs).filter(|run| run.needs_attention());
        let run = of_concern().min_by_key(|run| run.verdict)?;
        Some((run, of_concern().filter(|other| other.verdict == run.verdict).count() - 1))
    };
    let mut needing_attention: Vec<_> =
        report.runs.chunk_by(|a, b| a.scenario == b.scenario).filter_map(worst).collect();
    needing_attention.sort_by_key(|(run, _)| run.verdict);
    needing_attention
}

fn summary(report: &Report) -> String {
    let outcome = match report.verdict() {
        Verdict::Pass => "passed",
        Verdict::Fail => "failed",
        _ => "inconclusive",
    };
    let mut text = format!(
        "### mcp-chaos: {outcome}\n\n{} against {}: {}.\n\n",
        plural(report.runs.len(), "run"),
        code(&report.client.to_string()),
        Tally::of(&report.runs),
    );
    let needing_attention = needing_attention(report);
    if !needing_attention.is_empty() {
        text += "| Verdict | Scenario | Runs | What happened | Replay |\n|---|---|--:|---|---|\n";
        for (run, alike) in needing_attention.iter().take(MAX_ROWS) {
            let [scenario, what, replay] =
                [&run.scenario, &run.headline(), &run.replay].map(|text| code(text));
            let _ = writeln!(
                text,
                "| {} | {scenario} | {} | {what} | {replay} |",
                run.verdict,
                alike + 1
            );
        }
        text += "\n";
    }
    if needing_attention.len() > MAX_ROWS {
        let _ = writeln!(
            text,
            "The report has {} more.\n",
            plural(needing_attention.len() - MAX_ROWS, "scenario")
        );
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
