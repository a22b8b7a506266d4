//! Reading a scenario from a file's bytes.

use std::path::{Path, PathBuf};

use super::{Document, LoadError, validate};
use crate::model::scenario::{FORMAT, Scenario};

const MAX_FILE_BYTES: usize = 256 * 1024;

/// A valid scenario, and where it came from.
#[derive(Clone, Debug)]
pub(crate) struct ScenarioFile {
    pub name: String,
    /// The folder that holds it.
    pub theme: Option<String>,
    /// `None` for a built-in scenario.
    pub path: Option<PathBuf>,
    pub text: String,
    pub scenario: Scenario,
}

impl ScenarioFile {
    pub fn read(path: &Path) -> Result<Self, LoadError> {
        let document = Document::read(path, MAX_FILE_BYTES)?;
        Ok(Self { path: Some(path.to_owned()), ..Self::of(path, document)? })
    }

    /// `path` supplies the name and the theme, and labels errors.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self, LoadError> {
        Self::of(path, Document::of(path, bytes, MAX_FILE_BYTES)?)
    }

    fn of(path: &Path, document: Document) -> Result<Self, LoadError> {
        let scenario: Scenario = document.parse(FORMAT)?;
        #[cfg(feature = "cli")]
        super::reference::policies(&document.text).map_err(|it| document.syntax_error(&it))?;
        validate::scenario(&scenario)
            .map_err(|wrong| document.error(&wrong.key, wrong.message).help(wrong.help))?;
        let part = |part: &std::ffi::OsStr| part.to_string_lossy().into_owned();
        Ok(Self {
            name: path.file_stem().map(part).unwrap_or_default(),
            theme: path.parent().and_then(Path::file_name).map(part),
            path: None,
            text: document.text,
            scenario,
        })
    }

    /// Its folder and its tags.
    pub fn tags(&self) -> impl Iterator<Item = &str> {
        self.theme.iter().chain(&self.scenario.tags).map(String::as_str)
    }

    /// What to pass to `mcp-chaos run` to get this scenario.
    pub fn selector(&self) -> String {
        self.path
            .as_ref()
            .map_or_else(|| self.name.clone(), |path| path.to_string_lossy().into_owned())
    }
}

#[cfg(test)]
mod tests;
