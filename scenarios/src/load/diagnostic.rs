//! Errors in scenario files, shown with the offending line.

use std::{fmt, ops::Range};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::support::text::printable;

/// A scenario that cannot be used: which file, where in it, and why.
#[derive(Clone, Debug)]
pub(crate) struct LoadError {
    message: String,
    file: String,
    /// The file's text and the offending part of it.
    place: Option<(String, Range<usize>)>,
    help: Option<String>,
}

impl LoadError {
    pub fn new(file: &str, message: impl ToString) -> Self {
        Self { message: message.to_string(), file: file.to_owned(), place: None, help: None }
    }

    pub fn at(mut self, text: &str, span: Option<Range<usize>>) -> Self {
        self.place = span
            .filter(|span| text.get(span.clone()).is_some())
            .map(|span| (text.to_owned(), span));
        self
    }

    pub fn help(mut self, help: Option<String>) -> Self {
        self.help = help;
        self
    }

    /// A parser's error, with a suggestion if it is about a misspelt key or value.
    pub fn from_toml(file: &str, text: &str, error: &toml::de::Error) -> Self {
        let message = error.message();
        // serde words these as: unknown field `x`, expected one of `a`, `b`
        let mut quoted = message.split('`').skip(1).step_by(2);
        let help = if message.starts_with("unknown") {
            quoted.next().and_then(|written| did_you_mean(written, quoted))
        } else {
            None
        };
        let message = message.replacen("unknown field", "unknown key", 1);
        let message = message.replacen("unknown variant", "unknown value", 1);
        Self::new(file, message.replacen("missing field", "missing key", 1))
            .at(text, error.span())
            .help(help)
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, message) = (printable(&self.file), printable(&self.message));
        let mut group = match &self.place {
            Some((text, span)) => Level::ERROR.no_name().primary_title(message).element(
                Snippet::source(text)
                    .path(file)
                    .annotation(AnnotationKind::Primary.span(span.clone())),
            ),
            None => annotate_snippets::Group::with_title(
                Level::ERROR.no_name().primary_title(format!("{file}: {message}")),
            ),
        };
        if let Some(help) = &self.help {
            group = group.element(Level::HELP.message(printable(help)));
        }
        let lines: Vec<_> = Renderer::plain().render(&[group]).lines().map(printable).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for LoadError {}

/// Suggests the candidate that `written` most likely means, if any is close.
pub(crate) fn did_you_mean<S: AsRef<str>>(
    written: &str,
    candidates: impl IntoIterator<Item = S>,
) -> Option<String> {
    let written: String = written.to_lowercase().chars().take(100).collect();
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&written, candidate.as_ref()), candidate))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| format!("did you mean `{}`?", candidate.as_ref()))
}
