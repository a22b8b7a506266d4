//! Files that list servers: where the list is in each program's format, and what is wrong with it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use jsonc_parser::ast::{Object, ObjectProp, Value};
use serde_json::Value as Json;

use super::{
    Entry, FileError, ServerConfig, Source, file_error::LineCounter, json::read_entry, jsonc,
    product::Dialect, restrictions,
};

const MAX_BYTES: u64 = 16 * 1024 * 1024;
const MAX_SERVERS: usize = 10_000;

/// The servers in a config file of Claude Desktop, Claude Code, Cursor, VS Code, Gemini CLI or
/// Cline.
///
/// The list is under `mcpServers`, `servers` or `mcp.servers`. Of Claude Code's `projects`, the one
/// that holds the current folder counts too. The file may have comments and trailing commas, and be
/// in UTF-8 or UTF-16, of at most 16 MiB, 512 levels and 10,000 servers. A bad entry does not keep
/// the others from loading. Keys that have no effect here are logged as warnings.
#[derive(Clone, Debug)]
pub struct ConfigFile {
    entries: BTreeMap<String, Result<ServerConfig, FileError>>,
    /// What the user should be told about the file as a whole.
    notes: Vec<String>,
}

impl ConfigFile {
    /// Reads and parses a file, with the settings beside it that switch servers off.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, FileError> {
        Ok(Self::read_quietly(path.as_ref())?.with_warnings_logged())
    }

    /// Parses a file's contents. `path` is for errors, and tells whose file it is and for which
    /// `${workspaceFolder}`.
    pub fn parse(path: impl AsRef<Path>, bytes: &[u8]) -> Result<Self, FileError> {
        Ok(Self::from_bytes(path.as_ref(), bytes, Vec::new())?.with_warnings_logged())
    }

    /// For a file that is read again and again. A client logs its entry's warnings once.
    pub(crate) fn read_quietly(path: &Path) -> Result<Self, FileError> {
        let bytes = read_limited(path).map_err(|error| FileError::new(path, error.to_string()))?;
        let neighbours = restrictions::neighbours(path).into_iter().filter(|it| it.exists());
        let settings = neighbours.map(|path| read_settings(&path)).collect::<Result<_, _>>()?;
        Self::from_bytes(path, &bytes, settings)
    }

    pub(crate) fn notes(&self) -> &[String] {
        &self.notes
    }

    fn with_warnings_logged(mut self) -> Self {
        self.notes.iter().for_each(|note| tracing::warn!("{note}"));
        for (server, config) in &mut self.entries {
            for note in config.iter_mut().flat_map(|config| config.notes.0.drain(..)) {
                tracing::warn!(server, "{note}");
            }
        }
        self
    }

    fn from_bytes(path: &Path, bytes: &[u8], mut settings: Vec<Json>) -> Result<Self, FileError> {
        let text = decode(path, bytes)?;
        let mut lines = LineCounter::new(&text);
        let mut error = |offset, cause| FileError {
            position: Some(lines.position(offset)),
            ..FileError::new(path, cause)
        };
        let object = jsonc::parse(&text).map_err(|(offset, cause)| error(offset, cause))?;
        let root = Json::from(Value::Object(object.clone()));
        let project = current_project(&root);
        let list = server_list(object, project).map_err(|(offset, cause)| error(offset, cause))?;

        let mut dialect = Dialect::of(path, &root);
        dialect.workspace = dialect.workspace.or(project.map(PathBuf::from));
        settings.extend(project.map(|project| root["projects"][project].clone()));
        let mut entries = BTreeMap::new();
        for ObjectProp { name, value, range } in list {
            let name = name.into_string();
            let entry = if entries.contains_key(&name) {
                Err("the name is used twice".to_owned())
            } else {
                read_entry(value.into(), dialect.product).map_err(|error| error.to_string())
            };
            let mut entry = entry.map_err(|cause| FileError {
                server: Some(name.clone()),
                ..error(range.start, cause)
            });
            if let Ok(config) = &mut entry {
                for settings in settings.iter().chain([&root]) {
                    restrictions::apply(settings, &name, config);
                }
                dialect.translate(config);
            }
            entries.insert(name, entry);
        }
        Ok(Self { entries, notes: notes(path, &root, project) })
    }

    /// The good entries, by name. Disabled ones are among them.
    pub fn servers(&self) -> impl Iterator<Item = (&str, &ServerConfig)> {
        self.entries.iter().filter_map(|(name, entry)| Some((name.as_str(), entry.as_ref().ok()?)))
    }

    /// What is wrong with the other entries.
    pub fn problems(&self) -> impl Iterator<Item = &FileError> {
        self.entries.values().filter_map(|entry| entry.as_ref().err())
    }

    /// Whether there is an entry of this name, good or bad.
    pub(crate) fn contains(&self, server: &str) -> bool {
        self.entries.contains_key(server)
    }
}

pub(super) fn read_limited(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a named pipe would wait for a writer.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn decode(path: &Path, bytes: &[u8]) -> Result<String, FileError> {
    if bytes.len() as u64 > MAX_BYTES {
        return Err(FileError::new(
            path,
            format!("the file is larger than {} MiB", MAX_BYTES >> 20),
        ));
    }
    jsonc::decode(bytes).map_err(|cause| FileError::new(path, cause))
}

/// A file of settings that cannot be read may hold a restriction, so that is an error.
fn read_settings(path: &Path) -> Result<Json, FileError> {
    let bytes = read_limited(path).map_err(|error| FileError::new(path, error.to_string()))?;
    let text = decode(path, &bytes)?;
    if text.trim().is_empty() {
        return Ok(Json::Null);
    }
    let object = jsonc::parse(&text).map_err(|(offset, cause)| FileError {
        position: Some(LineCounter::new(&text).position(offset)),
        ..FileError::new(path, cause)
    })?;
    Ok(Value::Object(object).into())
}

/// The innermost of Claude Code's `projects` that holds the current folder.
fn current_project(root: &Json) -> Option<&str> {
    let (projects, here) = (root["projects"].as_object()?, std::env::current_dir().ok()?);
    let around = projects.keys().filter(|folder| here.starts_with(folder));
    around.max_by_key(|folder| folder.len()).map(String::as_str)
}

/// The servers that the file names in some other way than an entry, and which are not loaded.
fn notes(path: &Path, root: &Json, project: Option<&str>) -> Vec<String> {
    let has_servers = |it: &Json| it["mcpServers"].as_object().is_some_and(|list| !list.is_empty());
    let mut projects = root["projects"].as_object().into_iter().flatten();
    let notes = [
        (
            projects.any(|(folder, it)| Some(folder.as_str()) != project && has_servers(it)),
            "`projects` has servers for other folders than the current one, which are not loaded",
        ),
        (!root["mcp"]["serverCommand"].is_null(), "`mcp.serverCommand` has no effect here"),
    ];
    let applying = notes.into_iter().filter(|(applies, _)| *applies);
    applying.map(|(_, note)| format!("{}: {note}", path.display())).collect()
}

/// The entries of every list in the file, in the file's order. One of the project's takes the place
/// of another of its name.
fn server_list<'a>(
    root: Object<'a>,
    project: Option<&str>,
) -> Result<Vec<ObjectProp<'a>>, jsonc::Error> {
    let projects = root.get_object("projects");
    let own =
        projects.zip(project).and_then(|(all, it)| all.get_object(it)?.get_object("mcpServers"));
    let own = own.map(|list| list.properties.clone()).unwrap_or_default();
    let mut entries = projects.map(|_| Vec::new());
    let is_list = |name: &str| matches!(name, "mcpServers" | "servers" | "mcp.servers");
    let lists = root.properties.into_iter().flat_map(|property| match property.value {
        Value::Object(mcp) if property.name.as_str() == "mcp" => mcp.properties,
        _ => vec![property],
    });
    for list in lists.filter(|property| is_list(property.name.as_str())) {
        let Value::Object(object) = list.value else {
            return Err((
                list.range.start,
                format!("`{}` must be an object of named servers", list.name.as_str()),
            ));
        };
        entries.get_or_insert_default().extend(object.properties);
    }
    let mut entries = entries
        .ok_or((root.range.start, "there is no `mcpServers` or `servers` object".to_owned()))?;
    let taken = BTreeSet::from_iter(own.iter().map(|entry| entry.name.as_str()));
    entries.retain(|entry| !taken.contains(entry.name.as_str()));
    entries.extend(own);
    entries.sort_by_key(|entry| entry.range.start);
    match entries.get(MAX_SERVERS) {
        Some(extra) => {
            Err((extra.range.start, format!("there are more than {MAX_SERVERS} servers")))
        }
        None => Ok(entries),
    }
}

/// One server's entry in a file, read again before every connection attempt.
#[derive(Clone, Debug)]
pub struct FileEntry {
    path: PathBuf,
    server: String,
}

impl FileEntry {
    /// The entry called `server` in the file at `path`.
    pub fn new(path: impl Into<PathBuf>, server: impl Into<String>) -> Self {
        Self { path: path.into(), server: server.into() }
    }
}

impl Source for FileEntry {
    fn load(&self) -> Entry {
        match ConfigFile::read_quietly(&self.path)
            .and_then(|mut file| file.entries.remove(&self.server).transpose())
        {
            Ok(Some(config)) => config.load(),
            Ok(None) => Entry::Disabled,
            Err(error) => Entry::Unreadable(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = r#"{
  // Servers for the café
  "mcpServers": {
    "files": {"command": "npx", "args": ["-y", "caf\u00e9 \ud83d\ude00",], "env": {"PORT": 3000}},
    "broken": {"url": 7},
    /* remote */ "web": {"type": "sse", "url": "https://example.com/é", "headers": {"K": "${KEY}"}},
  },
}"#;

    fn parse(bytes: impl AsRef<[u8]>) -> Result<ConfigFile, String> {
        ConfigFile::parse("mcp.json", bytes.as_ref()).map_err(|error| error.to_string())
    }

    fn problems(file: &ConfigFile) -> Vec<String> {
        file.problems().map(ToString::to_string).collect()
    }

    #[test]
    fn a_bad_entry_is_named_and_the_others_load() {
        let file = parse(SAMPLE).unwrap();
        let files = ServerConfig::stdio("npx", ["-y", "café 😀"]).env("PORT", "3000");
        let web = ServerConfig::sse("https://example.com/é").header("K", "${KEY}");
        assert_eq!(file.servers().collect::<Vec<_>>(), [("files", &files), ("web", &web)]);
        assert_eq!(problems(&file), [r#"mcp.json:5:5: server "broken": `url` must be a string"#]);
    }

    #[test]
    fn encodings_and_line_ends_make_no_difference() {
        let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
            text.encode_utf16().flat_map(bytes).collect::<Vec<_>>()
        };
        let marked = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
        for bytes in [
            utf16(&marked, u16::to_le_bytes),
            utf16(&marked, u16::to_be_bytes),
            utf16(SAMPLE, u16::to_le_bytes),
            SAMPLE.replace('\n', "\r").into_bytes(),
            marked.into_bytes(),
        ] {
            assert_eq!(parse(bytes).unwrap().entries, parse(SAMPLE).unwrap().entries);
        }
    }

    #[test]
    fn vs_code_lists_are_found_and_know_their_workspace() {
        let list = r#"{"a": {"type": "stdio", "command": "${workspaceFolder}/run"}}"#;
        let workspace = std::env::temp_dir().join("my project");
        let expected = ServerConfig::stdio(format!("{}/run", workspace.display()), [""; 0]);
        for text in [
            format!(r#"{{"inputs": [], "servers": {list}}}"#),
            format!(r#"{{"mcp": {{"servers": {list}}}}}"#),
        ] {
            let file =
                ConfigFile::parse(workspace.join(".vscode/mcp.json"), text.as_bytes()).unwrap();
            assert_eq!(file.servers().next().unwrap().1.command, expected.command);
        }
    }

    #[test]
    fn a_name_used_twice_loads_neither_entry() {
        let file = parse(r#"{"servers": {"a": {"url": "x"}, "a": {"url": "y"}}}"#).unwrap();
        assert_eq!(file.servers().count(), 0);
        assert_eq!(problems(&file), [r#"mcp.json:1:33: server "a": the name is used twice"#]);
    }

    #[test]
    fn a_bad_file_is_refused_with_its_position_and_cause() {
        let many = format!(r#"{{"servers":{{{}}}}}"#, "\n\"a\":0,".repeat(MAX_SERVERS + 1));
        for (text, message) in [
            ("", "mcp.json:1:1: the file is empty"),
            ("[]", "mcp.json:1:1: the file must hold one JSON object"),
            (r#"{"mcpservers": {}}"#, "mcp.json:1:1: there is no `mcpServers` or `servers` object"),
            ("{\n \"servers\": []}", "mcp.json:2:2: `servers` must be an object of named servers"),
            (
                "{\"servers\": {\n\"é\" {}}}",
                "mcp.json:2:5: expected colon after the string or word in object property",
            ),
            (&"[".repeat(100_000), "mcp.json:1:513: maximum nesting depth exceeded"),
            (&many, "mcp.json:10002:1: there are more than 10000 servers"),
            (&" ".repeat(MAX_BYTES as usize + 1), "mcp.json: the file is larger than 16 MiB"),
        ] {
            assert_eq!(parse(text).unwrap_err(), message);
        }
        assert_eq!(
            parse(b"{\n\"caf\xe9\"").unwrap_err(),
            "mcp.json: line 2 is not UTF-8: save the file as UTF-8"
        );
    }

    #[test]
    fn broken_utf16_is_refused() {
        let (odd_length, lone_surrogate) = (&b"{\0}"[..], &b"{\0\0\xd8}\0"[..]);
        for bytes in [odd_length, lone_surrogate] {
            assert!(parse(bytes).unwrap_err().contains("not valid UTF-16"));
        }
    }

    #[test]
    fn a_file_entry_tells_deleted_from_unreadable() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("mcp.json");
        assert!(matches!(FileEntry::new(&path, "web").load(), Entry::Unreadable(_)));
        fs::write(&path, SAMPLE).unwrap();
        assert!(matches!(FileEntry::new(&path, "web").load(), Entry::Enabled(_)));
        assert!(matches!(FileEntry::new(&path, "broken").load(), Entry::Unreadable(_)));
        assert_eq!(FileEntry::new(&path, "gone").load(), Entry::Disabled);
    }

    #[test]
    fn mutated_files_are_loaded_or_refused_but_never_panic() {
        let pieces = [
            "{", "}", "[", "]", "\"", "'", "\\", "\\u", "\\ud800", "/*", "//", ",", ":", "é", "\0",
            "-", "1e", "\n",
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        let mut loaded = 0;
        for _ in 0..20_000 {
            let mut bytes = SAMPLE.as_bytes().to_vec();
            for _ in 0..rng.usize(1..4) {
                let start = rng.usize(..=bytes.len());
                let end = if rng.u8(..20) == 0 {
                    bytes.len()
                } else {
                    (start + rng.usize(..4)).min(bytes.len())
                };
                let noise = [rng.u8(..)];
                let piece = pieces
                    .get(rng.usize(..=pieces.len()))
                    .map_or(&noise[..], |piece| piece.as_bytes());
                bytes.splice(start..end, piece.iter().copied());
            }
            match parse(&bytes) {
                Ok(_) => loaded += 1,
                Err(message) => assert!(message.starts_with("mcp.json:"), "{message}"),
            }
        }
        assert!((1_000..19_000).contains(&loaded), "{loaded} loaded: the mutations miss one side");
    }
}
