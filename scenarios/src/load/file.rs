//! Reading a scenario from a file's bytes.

use std::{
    fs::File,
    io::Read,
    ops::Range,
    path::{Path, PathBuf},
};

use toml::de::{DeTable, DeValue};

use super::{LoadError, validate};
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
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| LoadError::new(&path.to_string_lossy(), error))?;
        Ok(Self { path: Some(path.to_owned()), ..Self::parse(path, &bytes)? })
    }

    /// `path` supplies the name and the theme, and labels errors.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self, LoadError> {
        let label = path.to_string_lossy();
        let text = crate::support::text::decode(bytes, MAX_FILE_BYTES)
            .map_err(|cause| LoadError::new(&label, cause))?;
        let scenario = parse(&label, &text)?;
        let part = |part: &std::ffi::OsStr| part.to_string_lossy().into_owned();
        Ok(Self {
            name: path.file_stem().map(part).unwrap_or_default(),
            theme: path.parent().and_then(Path::file_name).map(part),
            path: None,
            text,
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

fn parse(label: &str, text: &str) -> Result<Scenario, LoadError> {
    let syntax = |error| LoadError::from_toml(label, text, &error);
    let document = DeValue::Table(DeTable::parse(text).map_err(syntax)?.into_inner());
    // Before anything else: a later format may have keys that this build would call unknown.
    match document.get("format") {
        Some(format)
            if format.get_ref().as_integer().is_some_and(|n| n.as_str() == FORMAT.to_string()) => {}
        Some(format) => {
            return Err(LoadError::new(label, format!("this mcp-chaos reads `format = {FORMAT}`"))
                .at(text, Some(format.span()))
                .help(Some("a higher number needs a newer mcp-chaos".to_owned())));
        }
        None => {
            return Err(LoadError::new(label, format!("it must start with `format = {FORMAT}`")));
        }
    }
    let scenario: Scenario = toml::from_str(text).map_err(syntax)?;
    #[cfg(feature = "cli")]
    super::reference::policies(text).map_err(syntax)?;
    validate::scenario(&scenario).map_err(|violation| {
        LoadError::new(label, violation.message)
            .at(text, locate(&document, &violation.key))
            .help(violation.help)
    })?;
    Ok(scenario)
}

/// Where a dotted key such as `step.2.until` stands, or else the nearest table that would hold it.
fn locate(document: &DeValue<'_>, key: &str) -> Option<Range<usize>> {
    let (mut value, mut span) = (document, None);
    for part in key.split('.') {
        let Some(inner) =
            part.parse::<usize>().map_or_else(|_| value.get(part), |index| value.get(index))
        else {
            break;
        };
        (value, span) = (inner.get_ref(), Some(inner.span()));
    }
    span
}

#[cfg(test)]
mod tests;
