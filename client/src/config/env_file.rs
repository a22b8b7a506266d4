//! The `envFile` of VS Code and Cursor: one `NAME=value` to a line, with no references in values.

use std::{collections::BTreeMap, path::Path};

use super::{file::read_limited, jsonc};

/// The file's variables, or why it cannot be read. Lines that set nothing are passed over.
pub(super) fn read(path: &Path) -> Result<BTreeMap<String, String>, String> {
    let bytes = read_limited(path).map_err(|error| error.to_string())?;
    Ok(jsonc::decode(&bytes)?.lines().filter_map(assignment).collect())
}

fn assignment(line: &str) -> Option<(String, String)> {
    let (name, value) = line.split_once(['=', ':'])?;
    let name = name.trim().trim_start_matches("export ").trim_start();
    let is_name = |c: char| c.is_alphanumeric() || "_.-".contains(c);
    let value = value.trim();
    let quoted = |quote| Some(value.strip_prefix(quote)?.split_once(quote)?.0);
    let value = match (quoted('"'), quoted('\'').or(quoted('`'))) {
        (Some(text), _) => text.replace("\\n", "\n").replace("\\r", "\r"),
        (_, Some(text)) => text.to_owned(),
        _ => value.split('#').next()?.trim_end().to_owned(),
    };
    (!name.is_empty() && name.chars().all(is_name)).then(|| (name.to_owned(), value))
}
