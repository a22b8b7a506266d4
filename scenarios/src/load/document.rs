//! A TOML file that a user has written, and errors that point into it.

use std::{fs::File, io::Read, ops::Range, path::Path};

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use super::LoadError;
use crate::support::text::decode;

pub(crate) struct Document {
    label: String,
    pub text: String,
}

impl Document {
    pub fn read(path: &Path, max_bytes: usize) -> Result<Self, LoadError> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(max_bytes as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| LoadError::new(&path.to_string_lossy(), error))?;
        Self::of(path, &bytes, max_bytes)
    }

    /// `path` labels errors.
    pub fn of(path: &Path, bytes: &[u8], max_bytes: usize) -> Result<Self, LoadError> {
        let label = path.to_string_lossy().into_owned();
        let text = decode(bytes, max_bytes).map_err(|cause| LoadError::new(&label, cause))?;
        Ok(Self { label, text })
    }

    /// Reads a file that must state this `format`.
    pub fn parse<T: DeserializeOwned>(&self, format: u32) -> Result<T, LoadError> {
        let table = DeTable::parse(&self.text).map_err(|error| self.syntax_error(&error))?;
        // Before anything else: a later format may have keys that this build would call unknown.
        let Some(stated) = table.get_ref().get("format") else {
            return Err(LoadError::new(
                &self.label,
                format!("it must start with `format = {format}`"),
            ));
        };
        if stated.get_ref().as_integer().is_none_or(|it| it.as_str() != format.to_string()) {
            let error = self.error("format", format!("this mcp-chaos reads `format = {format}`"));
            return Err(error.help(Some("a higher number needs a newer mcp-chaos".to_owned())));
        }
        toml::from_str(&self.text).map_err(|error| self.syntax_error(&error))
    }

    pub fn syntax_error(&self, error: &toml::de::Error) -> LoadError {
        LoadError::from_toml(&self.label, &self.text, error)
    }

    /// An error at a dotted key such as `step.2.until`, or else at the nearest table that would
    /// hold it.
    pub fn error(&self, key: &str, message: impl ToString) -> LoadError {
        let table = DeTable::parse(&self.text).map(|it| DeValue::Table(it.into_inner()));
        let span = table.ok().and_then(|table| locate(&table, key));
        LoadError::new(&self.label, message).at(&self.text, span)
    }
}

fn locate(value: &DeValue<'_>, key: &str) -> Option<Range<usize>> {
    // A key that is a file's name has dots of its own.
    let ends = key.match_indices('.').map(|(at, _)| at).chain([key.len()]);
    ends.map(|end| key.split_at(end)).find_map(|(part, rest)| {
        let inner = part.parse::<usize>().map_or_else(|_| value.get(part), |at| value.get(at))?;
        let deeper = rest.strip_prefix('.').and_then(|rest| locate(inner.get_ref(), rest));
        deeper.or(Some(inner.span()))
    })
}
