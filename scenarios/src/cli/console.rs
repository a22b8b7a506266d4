//! Standard output and error: colour and a progress bar on a terminal, plain lines elsewhere.

use std::{fmt::Display, io::Write, time::Duration};

use indicatif::{ProgressBar, ProgressStyle};

use super::Error;
use crate::report::terminal::{BAD, DOUBTFUL};

/// Prints around a progress bar. A closed pipe is not an error: the work still ends with its exit
/// status.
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
        let _ = writeln!(anstream::stdout(), "{line}");
    }

    /// For a file's content or JSON, in which nothing may be stripped.
    pub fn verbatim(text: &str) {
        let _ = std::io::stdout().write_all(text.as_bytes());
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
