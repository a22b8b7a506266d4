//! Finding scenarios: the built-in corpus, and the user's own files.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use include_dir::{Dir, include_dir};

use super::{LoadError, ScenarioFile, did_you_mean};

static CORPUS: Dir<'static> = include_dir!("$CARGO_MANIFEST_DIR/corpus");

const MAX_FOLDER_DEPTH: usize = 8;

/// Every built-in scenario, by theme and then by name.
pub(crate) fn built_in() -> Result<Vec<ScenarioFile>, LoadError> {
    let mut files: Vec<_> = CORPUS.dirs().flat_map(Dir::files).collect();
    files.sort_by_key(|file| file.path());
    files.iter().map(|file| ScenarioFile::parse(file.path(), file.contents())).collect()
}

/// The scenarios that these names, themes, tags, files and folders stand for. With none, the
/// built-in ones.
pub(crate) fn select(selectors: &[impl AsRef<Path>]) -> Result<Vec<ScenarioFile>, LoadError> {
    let corpus = built_in()?;
    if selectors.is_empty() {
        return Ok(corpus);
    }
    let mut selected = Vec::new();
    let mut origins = BTreeMap::new();
    for selector in selectors {
        for file in resolve(selector.as_ref(), &corpus)? {
            // Reports, baselines and histories know a scenario by its name alone.
            let origin = file.path.as_ref().and_then(|path| path.canonicalize().ok());
            match origins.insert(file.name.clone(), (origin.clone(), file.selector())) {
                None => selected.push(file),
                Some((earlier, _)) if earlier == origin => {}
                Some((_, earlier)) => {
                    let message =
                        format!("it has the same name as `{earlier}`; rename one of them");
                    return Err(LoadError::new(&file.selector(), message));
                }
            }
        }
    }
    Ok(selected)
}

/// The one scenario that a name or a file stands for.
pub(crate) fn one(selector: &Path) -> Result<ScenarioFile, LoadError> {
    <[_; 1]>::try_from(select(&[selector])?).map(|[file]| file).map_err(|files| {
        LoadError::new(
            &selector.to_string_lossy(),
            format!("this stands for {} scenarios", files.len()),
        )
        .help(Some("`mcp-chaos list` shows the names".to_owned()))
    })
}

fn resolve(selector: &Path, corpus: &[ScenarioFile]) -> Result<Vec<ScenarioFile>, LoadError> {
    let word = selector.to_string_lossy();
    if let Some(file) = corpus.iter().find(|file| file.name == word) {
        return Ok(vec![file.clone()]);
    }
    let own = paths_under(selector)?;
    if !own.is_empty() {
        return own.iter().map(|path| ScenarioFile::read(path)).collect();
    }
    let tagged: Vec<_> =
        corpus.iter().filter(|file| file.tags().any(|tag| tag == word)).cloned().collect();
    if !tagged.is_empty() {
        return Ok(tagged);
    }
    if selector.is_dir() {
        return Err(LoadError::new(&word, "this folder holds no `.toml` file"));
    }
    let words = corpus.iter().flat_map(|file| file.tags().chain([file.name.as_str()]));
    let help =
        did_you_mean(&word, words).unwrap_or_else(|| "`mcp-chaos list` shows the names".to_owned());
    Err(LoadError::new(&word, "no scenario, theme, file or folder has this name").help(Some(help)))
}

/// `path` if it is a file, the `.toml` files below it if it is a folder, and otherwise nothing.
pub(crate) fn paths_under(path: &Path) -> Result<Vec<PathBuf>, LoadError> {
    let mut found = Vec::new();
    if path.is_dir() {
        walk(path, 0, &mut found)?;
        found.sort();
    } else if path.exists() {
        found.push(path.to_owned());
    }
    Ok(found)
}

fn walk(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) -> Result<(), LoadError> {
    let fail = |cause: &dyn ToString| LoadError::new(&folder.to_string_lossy(), cause.to_string());
    if depth > MAX_FOLDER_DEPTH {
        return Err(fail(&format!("folders nest deeper than the limit of {MAX_FOLDER_DEPTH}")));
    }
    for entry in fs::read_dir(folder).map_err(|error| fail(&error))? {
        let entry = entry.map_err(|error| fail(&error))?;
        let path = entry.path();
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        } else if path.is_dir() {
            walk(&path, depth + 1, found)?;
        } else if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
            found.push(path);
        }
    }
    Ok(())
}
