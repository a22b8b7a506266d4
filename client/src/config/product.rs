//! Which program a file belongs to, and what that program means by its own variables.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{ServerConfig, expand::escape};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Product {
    VsCode,
    Gemini,
    Cline,
    /// Claude Code, Claude Desktop, Cursor or one that is not known.
    Other,
}

/// What the entries of one file are read with.
pub(super) struct Dialect<'a> {
    pub product: Product,
    /// The folder of the project that the file is for.
    pub workspace: Option<PathBuf>,
    /// The file's own folder.
    folder: PathBuf,
    /// VS Code's `inputs`.
    inputs: &'a [Value],
}

impl<'a> Dialect<'a> {
    pub fn of(path: &Path, root: &'a Value) -> Self {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let folder = path.parent().unwrap_or(&path).to_owned();
        let product = if path.ends_with("cline_mcp_settings.json") {
            Product::Cline
        } else if root["mcpServers"].is_null() {
            if root["projects"].is_null() { Product::VsCode } else { Product::Other }
        } else if path.ends_with("settings.json") || folder.ends_with(".gemini") {
            Product::Gemini
        } else {
            Product::Other
        };
        let is_settings = [".vscode", ".cursor", ".gemini"].iter().any(|it| folder.ends_with(it));
        let workspace = match is_settings {
            true => folder.parent().map(Path::to_owned),
            false => path.ends_with(".mcp.json").then(|| folder.clone()),
        };
        let inputs =
            [&root["inputs"], &root["mcp"]["inputs"]].into_iter().find_map(Value::as_array);
        Self { product, workspace, folder, inputs: inputs.map_or(&[], Vec::as_slice) }
    }

    /// Rewrites an entry so that it means to this client what it means to its own program.
    pub fn translate(&self, config: &mut ServerConfig) {
        if self.product == Product::VsCode {
            for path in config.command.iter_mut().chain(&mut config.args).chain(&mut config.cwd) {
                if path == "~" || path.starts_with("~/") {
                    path.replace_range(..1, "${userHome}");
                }
            }
        }
        // Other programs have a `settings.json` too.
        let is_geminis =
            [".gemini", "gemini-cli", "GeminiCli"].iter().any(|it| self.folder.ends_with(it));
        let mut unanswered = Vec::new();
        for text in texts(config) {
            if is_geminis {
                *text = with_braces(text);
            }
            self.fill_in(text);
            let inputs = text.split("${input:").skip(1).filter_map(|it| it.split_once('}'));
            unanswered.extend(inputs.map(|(id, _)| id.to_owned()).filter(|id| !id.contains(":-")));
        }
        config.notes.0.extend(unanswered.iter().map(|id| {
            let id = id.escape_debug();
            format!(
                "`${{input:{id}}}` has no default: the application must supply it as a variable"
            )
        }));
        let base = self.workspace.as_ref().unwrap_or(&self.folder);
        config.env_file.iter_mut().for_each(|path| make_absolute(path, base));
        if self.product == Product::VsCode && config.command.is_some() && self.workspace.is_some() {
            make_absolute(config.cwd.get_or_insert_default(), base);
        }
    }

    /// Replaces the references whose values the file itself tells.
    fn fill_in(&self, text: &mut String) {
        if let Some(workspace) = &self.workspace {
            let (folder, name) = (workspace.as_os_str(), workspace.file_name().unwrap_or_default());
            for (reference, value) in [
                ("${workspaceFolder}", folder),
                ("${workspaceRoot}", folder),
                (&format!("${{workspaceFolder:{}}}", name.display()), folder),
                ("${CLAUDE_PROJECT_DIR}", folder),
                ("${workspaceFolderBasename}", name),
                ("${workspaceRootFolderName}", name),
            ] {
                *text = text.replace(reference, &escape(&value.to_string_lossy()));
            }
        }
        for input in self.inputs {
            if let (Some(id), Some(default)) = (input["id"].as_str(), input["default"].as_str())
                && !default.contains('}')
            {
                let with_default = format!("${{input:{id}:-{default}}}");
                *text = text.replace(&format!("${{input:{id}}}"), &with_default);
            }
        }
    }
}

/// Every text of an entry that may hold a reference.
fn texts(config: &mut ServerConfig) -> impl Iterator<Item = &mut String> {
    let ServerConfig { command, args, env, env_file, cwd, url, headers, oauth, .. } = config;
    let of_oauth = oauth.iter_mut().flat_map(|it| [&mut it.client_id, &mut it.client_secret]);
    let single = [command, env_file, cwd, url].into_iter().chain(of_oauth).flatten();
    single.chain(args).chain(env.values_mut()).chain(headers.values_mut())
}

/// A path that begins with a reference is left alone, since that is most often a folder.
fn make_absolute(path: &mut String, base: &Path) {
    let base = escape(&base.to_string_lossy());
    if path.is_empty() {
        *path = base;
    } else if !path.starts_with("${") {
        *path = Path::new(&base).join(&*path).to_string_lossy().into_owned();
    }
}

/// Gemini CLI also expands `$NAME`, and leaves it as written if there is no such variable.
fn with_braces(text: &str) -> String {
    let mut parts = text.split('$');
    let mut braced = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let end = part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len());
        let (name, rest) = part.split_at(end);
        braced += &match name.starts_with(|c: char| !c.is_ascii_digit()) {
            true => format!("${{{name}:-${name}}}{rest}"),
            false => format!("${part}"),
        };
    }
    braced
}
