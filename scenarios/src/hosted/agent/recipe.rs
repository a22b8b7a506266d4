//! A recipe: all that is particular to one agent, as a file. `docs/agents.md` is the reference.

use std::{
    collections::BTreeMap,
    fmt,
    path::{self, Component, Path, PathBuf},
};

use mcp_fault_servers::{Span, Transport, unstable::is_tool_description};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{SERVER, model::Tool, template};
use crate::{
    hosted::secrets::{shown_command, shown_setting},
    load::{Document, LoadError, did_you_mean},
    model::adapter::Feature,
};

const FORMAT: u32 = 1;
/// The adapter's process gets the recipe as one argument.
const MAX_FILE_BYTES: usize = 32 * 1024;

const PLACEHOLDERS: [&str; 5] = ["home", "model_url", "key", "prompt", "server"];
const ENTRY_PLACEHOLDERS: [&str; 5] = ["command", "args", "env", "url", "headers"];

pub(crate) const BUILT_IN: [(&str, &str); 4] = [
    ("codex", include_str!("../../../agents/codex.toml")),
    ("gemini", include_str!("../../../agents/gemini.toml")),
    ("opencode", include_str!("../../../agents/opencode.toml")),
    ("hermes", include_str!("../../../agents/hermes.toml")),
];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Recipe {
    format: u32,
    pub(super) name: String,
    pub(super) package: Option<String>,
    /// For an agent that does not state its own.
    #[serde(default)]
    pub(super) version: String,
    /// The command that installs it, for the message that it is missing.
    install: Option<String>,
    pub(super) command: Vec<String>,
    pub(super) mode: Mode,
    transports: Vec<Transport>,
    pub(super) call_timeout: Option<Span>,
    #[serde(default)]
    keepalive: bool,
    /// How the model's name for a tool is made from the server's, which `{tool}` stands for.
    tool_name: Option<String>,
    /// Words that mark a message to the model as a failure, although it holds the tool's text.
    #[serde(default = "usual_failure_words")]
    pub(super) failure_words: Vec<String>,
    #[serde(default)]
    pub(super) env: BTreeMap<String, String>,
    #[serde(default)]
    pub(super) files: BTreeMap<String, Value>,
    /// The agent's own form of a server's entry.
    #[serde(default)]
    server: BTreeMap<Transport, serde_json::Map<String, Value>>,
}

fn usual_failure_words() -> Vec<String> {
    vec!["error".to_owned(), "fail".to_owned()]
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Mode {
    Acp,
    AppServer,
    Headless,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A dotted key, what is wrong there, and a hint.
type Mistake = (String, String, Option<String>);

impl Recipe {
    /// A built-in recipe by its name, or else a file.
    pub fn find(selector: &Path) -> Result<Self, LoadError> {
        let word = selector.to_string_lossy();
        if let Some((_, text)) = BUILT_IN.iter().find(|(name, _)| *name == word) {
            return Self::of(&Document::of(selector, text.as_bytes(), MAX_FILE_BYTES)?);
        } else if !selector.exists() {
            let names = BUILT_IN.map(|(name, _)| name);
            let help = did_you_mean(&word, names)
                .unwrap_or_else(|| format!("the built-in agents are {}", names.join(", ")));
            return Err(LoadError::new(&word, "no agent or file has this name").help(Some(help)));
        }
        Self::of(&Document::read(selector, MAX_FILE_BYTES)?)
    }

    fn of(document: &Document) -> Result<Self, LoadError> {
        let recipe: Self = document.parse(FORMAT)?;
        recipe.check().map_err(|(key, message, help)| document.error(&key, message).help(help))?;
        Ok(recipe)
    }

    fn check(&self) -> Result<(), Mistake> {
        let mistake = |key: &str, message: &str| Err((key.to_owned(), message.to_owned(), None));
        if self.command.first().is_none_or(|program| program.is_empty() || program.contains('{')) {
            return mistake("command", "`command` must begin with the agent's program");
        } else if self.name.trim().is_empty() {
            return mistake("name", "`name` must not be empty");
        } else if self.transports.is_empty() {
            return mistake("transports", "`transports` must list stdio, http or sse");
        } else if self.tool_name.as_ref().is_some_and(|it| it.matches("{tool}").count() != 1) {
            return mistake("tool_name", "`tool_name` must hold {tool}, once");
        } else if self.failure_words.iter().any(String::is_empty) {
            return mistake("failure_words", "empty words would make every call a failure");
        }
        let is_inside = |name: &&String| {
            !name.is_empty()
                && Path::new(name).components().all(|it| matches!(it, Component::Normal(_)))
                && !name.starts_with(['~', '{'])
        };
        if let Some(name) = self.files.keys().find(|name| !is_inside(name)) {
            let message =
                format!("`{name}` must be a path from the agent's scratch home, inside it");
            return mistake(&format!("files.{name}"), &message);
        }
        let entries = self.server.iter().map(|(key, it)| (format!("server.{key}"), json!(it)));
        let with = |known: [&'static str; 5]| move |part| (part, known);
        let parts =
            self.parts().map(with(PLACEHOLDERS)).chain(entries.map(with(ENTRY_PLACEHOLDERS)));
        for ((key, part), known) in parts {
            for (key, leaf) in template::leaves(&key, &part) {
                let text = format!("{key} {leaf}");
                if let Some((_, name)) =
                    template::placeholders(&text).find(|(_, name)| !known.contains(name))
                {
                    let help = did_you_mean(name, known)
                        .unwrap_or_else(|| format!("here there are: {}", known.join(", ")));
                    return Err((key, format!("unknown placeholder {{{name}}}"), Some(help)));
                }
            }
        }
        let headless_needs =
            ["prompt", "server"].into_iter().filter(|_| self.mode == Mode::Headless);
        match headless_needs.chain(["model_url"]).find(|name| !self.uses(name)) {
            Some(name) => mistake(
                "command",
                &format!("nothing in `command`, `env` or `files` gives the agent {{{name}}}"),
            ),
            None => Ok(()),
        }
    }

    /// All that the agent is started with, under its keys.
    fn parts(&self) -> impl Iterator<Item = (String, Value)> {
        let parts = [
            ("command", json!(self.command)),
            ("env", json!(self.env)),
            ("files", json!(self.files)),
        ];
        parts.into_iter().map(|(key, part)| (key.to_owned(), part))
    }

    fn uses(&self, placeholder: &str) -> bool {
        self.parts().any(|(_, part)| part.to_string().contains(&format!("{{{placeholder}}}")))
    }

    pub(super) fn needs_server_at_start(&self) -> bool {
        self.uses("server")
    }

    /// The agent's program, as an absolute path.
    pub fn program(&self) -> Result<PathBuf, String> {
        let name = &self.command[0];
        which::which(name).ok().and_then(|path| path::absolute(path).ok()).ok_or_else(|| {
            let hint = self.install.as_ref().map(|it| format!("; install it with: {it}"));
            format!("the agent's program `{name}` is not on the PATH{}", hint.unwrap_or_default())
        })
    }

    pub(super) fn features(&self) -> impl Iterator<Item = Feature> {
        let drops_headers = self.server.iter().any(|(&transport, entry)| {
            transport != Transport::Stdio && !json!(entry).to_string().contains("{headers}")
        });
        (self.transports.iter().map(|&transport| Feature::of(transport)))
            .chain(self.keepalive.then_some(Feature::Keepalive))
            .chain(drops_headers.then_some(Feature::UrlOnly))
    }

    /// `server`, which is an entry of an `mcpServers` map, in the agent's own form.
    pub(super) fn entry(&self, server: &Value) -> Value {
        let transport = server["type"].as_str().and_then(|name| name.parse().ok());
        let transport = transport.or(server.get("url").map(|_| Transport::Http));
        let Some(form) = self.server.get(&transport.unwrap_or(Transport::Stdio)) else {
            return server.clone();
        };
        let value = |name| (name, server.get(name).cloned().unwrap_or(json!({})));
        template::fill(&json!(form), &ENTRY_PLACEHOLDERS.map(value).into())
    }

    /// What the fault server calls a tool that the model is offered, unless it is another's.
    pub(super) fn server_name(&self, tool: &Tool) -> Option<String> {
        if !is_tool_description(&tool.description) {
            return None;
        }
        let name = match self.tool_name.as_ref().and_then(|it| it.split_once("{tool}")) {
            Some((before, after)) => tool.name.strip_prefix(before)?.strip_suffix(after)?,
            None => tool.name.split_once(SERVER).map_or(tool.name.as_str(), |(_, rest)| rest),
        };
        Some(name.trim_start_matches(|it: char| it.is_ascii_punctuation()).to_owned())
    }

    /// What a verdict rests on, for the report.
    pub(super) fn settings(&self) -> BTreeMap<String, Value> {
        let mut settings =
            BTreeMap::from([("command".into(), shown_command(&self.command).into())]);
        // Nothing is known of what a file of text holds.
        let files = self.files.iter().filter(|(_, content)| content.is_object());
        let files = files.map(|(name, content)| (format!("{name}:"), content.clone()));
        let tables =
            [("env".to_owned(), json!(self.env)), ("server".to_owned(), json!(self.server))];
        for (name, table) in tables.into_iter().chain(files) {
            for (key, leaf) in template::leaves(&name, &table) {
                if *leaf != json!({}) {
                    settings.insert(key.replacen(":.", ": ", 1), shown_setting(&key, leaf));
                }
            }
        }
        settings
    }
}

#[cfg(test)]
mod tests;
