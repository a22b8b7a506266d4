//! What is wrong with a config file, and where.

use std::{
    fmt,
    path::{Path, PathBuf},
};

/// Turns rising byte offsets into lines and columns, in one pass however many there are.
pub(super) struct LineCounter<'a> {
    text: &'a str,
    offset: usize,
    line: usize,
    column: usize,
}

impl<'a> LineCounter<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, offset: 0, line: 1, column: 1 }
    }

    pub(super) fn position(&mut self, offset: usize) -> (usize, usize) {
        let offset = self.text.floor_char_boundary(offset).max(self.offset);
        for c in self.text[self.offset..offset].chars() {
            (self.line, self.column) =
                if c == '\n' { (self.line + 1, 1) } else { (self.line, self.column + 1) };
        }
        self.offset = offset;
        (self.line, self.column)
    }
}

/// What is wrong with a config file or with one of its entries, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileError {
    pub(super) path: PathBuf,
    pub(super) position: Option<(usize, usize)>,
    pub(super) server: Option<String>,
    pub(super) cause: String,
}

impl FileError {
    pub(super) fn new(path: &Path, cause: String) -> Self {
        Self { path: path.to_owned(), position: None, server: None, cause }
    }

    /// The entry at fault, unless it is the whole file.
    pub fn server(&self) -> Option<&str> {
        self.server.as_deref()
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path.display())?;
        if let Some((line, column)) = self.position {
            write!(f, ":{line}:{column}")?;
        }
        if let Some(server) = &self.server {
            write!(f, ": server {server:?}")?;
        }
        write!(f, ": {}", self.cause)
    }
}

impl std::error::Error for FileError {}
