//! Standard output and error: colour and a progress bar on a terminal, plain lines elsewhere.

use std::{
    fmt::Display,
    io::{self, Write},
    sync::OnceLock,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};

use super::Error;
use crate::{
    report::{
        RunRecord,
        terminal::{self, BAD, DOUBTFUL},
    },
    run::{pipeline::Progress, plan::PlannedRun},
    support::text::printable,
};

/// The first error in writing to standard output.
static OUTPUT_ERROR: OnceLock<io::Error> = OnceLock::new();

/// Prints around a progress bar. A write that fails does not stop the work, whose files may still
/// be wanted: [`Console::finish`] reports it.
pub(super) struct Console {
    bar: ProgressBar,
}

impl Console {
    /// Shows progress through `total` items until it is dropped.
    pub fn with_progress(total: u64) -> Self {
        let style = ProgressStyle::with_template(
            "     Running [{bar:30}] {pos}/{len} {elapsed} {wide_msg}",
        );
        let bar = ProgressBar::new(total)
            .with_style(style.expect("the template is valid").progress_chars("=> "));
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(250));
        }
        Self { bar }
    }

    pub fn progress(&self) -> &ProgressBar {
        &self.bar
    }

    pub fn above_progress(&self, line: impl Display) {
        self.bar.suspend(|| Self::line(line));
    }

    pub fn line(line: impl Display) {
        Self::check(writeln!(anstream::stdout(), "{line}"));
    }

    /// For a file's content or JSON, in which nothing may be stripped.
    pub fn verbatim(text: &str) {
        Self::check(io::stdout().write_all(text.as_bytes()));
    }

    /// Takes the result of a write to standard output. A closed pipe is no error, as `| head` is
    /// the reader's choice.
    pub fn check(written: io::Result<()>) {
        if let Err(error) = written
            && error.kind() != io::ErrorKind::BrokenPipe
        {
            OUTPUT_ERROR.get_or_init(|| error);
        }
    }

    /// Fails if any output was lost, as on a full disk.
    pub fn finish() -> Result<(), Error> {
        Self::check(io::stdout().flush());
        match OUTPUT_ERROR.get() {
            Some(error) => Err(format!("cannot write to standard output: {error}").into()),
            None => Ok(()),
        }
    }

    pub fn note(note: impl Display) {
        let _ = writeln!(anstream::stderr(), "{DOUBTFUL}note{DOUBTFUL:#}: {note}");
    }

    pub fn error(Error(message): &Error) {
        let _ = writeln!(anstream::stderr(), "{BAD}error{BAD:#}: {message}");
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// Shows a pipeline's progress, and prints a line for each scenario as it ends.
pub(super) struct ScenarioLines {
    console: Console,
    /// That of the longest name.
    width: usize,
}

impl ScenarioLines {
    pub fn new(plan: &[PlannedRun<'_>]) -> Self {
        let width = plan.iter().map(|run| run.case.name.chars().count()).max().unwrap_or(0);
        Self { console: Console::with_progress(plan.len() as u64), width }
    }
}

impl Progress for ScenarioLines {
    fn run_started(&self, run: &PlannedRun<'_>) {
        self.console.bar.set_message(printable(&run.case.name));
    }

    fn run_ended(&self) {
        self.console.bar.inc(1);
    }

    fn scenario_ended(&self, runs: &[RunRecord]) {
        self.console.above_progress(terminal::scenario_line(runs, self.width));
    }
}
