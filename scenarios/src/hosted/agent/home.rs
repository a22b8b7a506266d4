//! An agent's scratch home, and the command that starts it there with nothing of the user's.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
};

use serde_json::Value;
use tokio::process::Command;

use super::{Recipe, template, turn::HEADLESS_PROMPT};

/// The model accepts any key.
const DUMMY_KEY: &str = "mcp-chaos-dummy-key";
/// All that an agent inherits: where its interpreter is, and the run's clock.
const INHERITED: [&str; 3] = ["PATH", "LD_PRELOAD", "MCP_CHAOS_CLOCK"];

pub(super) struct Home {
    folder: PathBuf,
    program: PathBuf,
    model_url: String,
}

impl Home {
    /// The temporary folder is the run's own, and is removed with it.
    pub fn new(program: PathBuf, model_url: String) -> Result<Self, String> {
        let folder = tempfile::Builder::new().prefix("home").tempdir();
        let folder = folder.map_err(|error| format!("cannot make a scratch home: {error}"))?;
        Ok(Self { folder: folder.keep(), program, model_url })
    }

    /// The agent's working folder, which is empty.
    pub fn project(&self) -> PathBuf {
        self.folder.join("project")
    }

    /// Writes the recipe's files. `entry` is the server's, once that is known.
    pub fn prepare(&self, recipe: &Recipe, entry: Option<&Value>) -> Result<Command, String> {
        let values = BTreeMap::from([
            ("home", Value::from(self.folder.to_string_lossy())),
            ("model_url", self.model_url.as_str().into()),
            ("key", DUMMY_KEY.into()),
            ("prompt", HEADLESS_PROMPT.into()),
            ("server", entry.cloned().unwrap_or_default()),
        ]);
        let scratch = self.folder.join("tmp");
        for folder in [self.project(), scratch.clone()] {
            fs::create_dir_all(folder).map_err(|error| format!("cannot make a folder: {error}"))?;
        }
        for (name, content) in &recipe.files {
            write(&self.folder, name, &template::fill(content, &values))
                .map_err(|error| format!("cannot write the recipe's `{name}`: {error}"))?;
        }
        let mut command = Command::new(&self.program);
        command.args(recipe.command[1..].iter().map(|word| template::fill_text(word, &values)));
        command.current_dir(self.project()).env_clear();
        command.envs(INHERITED.into_iter().filter_map(|name| Some((name, env::var_os(name)?))));
        command.env("HOME", &self.folder).env("TMPDIR", scratch);
        command.envs([("LANG", "C.UTF-8"), ("NO_COLOR", "1")]);
        command.envs(recipe.env.iter().map(|(name, it)| (name, template::fill_text(it, &values))));
        Ok(command)
    }
}

fn write(home: &Path, name: &str, content: &Value) -> Result<(), Box<dyn std::error::Error>> {
    let path = home.join(name);
    if name.ends_with('/') {
        return Ok(fs::create_dir_all(path)?);
    }
    let text = match content {
        Value::String(text) => text.clone(),
        _ if name.ends_with(".toml") => toml::to_string(content)?,
        // JSON is YAML too.
        _ => content.to_string(),
    };
    fs::create_dir_all(path.parent().unwrap_or(home))?;
    Ok(fs::write(path, text)?)
}
