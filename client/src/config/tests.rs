//! Each program's file, with the keys and variables that its documentation describes.

use std::{fs, path::Path};

use serde_json::{Value, json};
use tempfile::TempDir;
use tracing_test::traced_test;

use super::*;

/// A project with these files. The first is read.
fn project(files: &[(&str, Value)]) -> (TempDir, ConfigFile) {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content.as_str().map_or(content.to_string(), str::to_owned)).unwrap();
    }
    let file = ConfigFile::read(folder.path().join(files[0].0)).unwrap();
    (folder, file)
}

fn entry<'a>(file: &'a ConfigFile, name: &str) -> &'a ServerConfig {
    file.servers().find(|(it, _)| *it == name).unwrap().1
}

fn enabled(file: &ConfigFile) -> Vec<&str> {
    file.servers().filter(|(_, config)| !config.disabled).map(|(name, _)| name).collect()
}

fn command(config: &ServerConfig) -> Result<crate::env::Command, String> {
    let known = [("HOME", "/home/u"), ("KEY", "k"), ("input:asked", "typed")];
    let var = |name: &str| known.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
    match config.resolve(&var).map_err(|error| error.to_string())? {
        Endpoint::Stdio(command) => Ok(command),
        Endpoint::Http(_) => panic!("not a command"),
    }
}

#[test]
#[traced_test]
fn vs_code() {
    let args = ["${workspaceFolderBasename}", "${input:port}", "${input:asked}", "~/x"];
    let servers = json!({
        "a": {"command": "run", "args": args, "envFile": ".env", "env": {"B": "own"}},
        "below": {"command": "run", "cwd": "sub", "dev": {"watch": "*.ts"}},
        "boxed": {"command": "run", "sandboxEnabled": true},
    });
    let inputs = json!([{"id": "port", "type": "promptString", "default": "80"}, {"id": "asked"}]);
    let (folder, file) = project(&[
        ("app/.vscode/mcp.json", json!({"inputs": inputs, "servers": servers})),
        (
            "app/.env",
            json!("\u{feff}# keys\r\nexport A = \"x#\\n\" # note\r\nB=1\r\nC: '$D' \r\nE=e # note"),
        ),
    ]);
    let (workspace, a) = (folder.path().join("app"), command(entry(&file, "a")).unwrap());
    assert_eq!(a.args, ["app", "80", "typed", "/home/u/x"]);
    assert_eq!(json!(a.env), json!({"A": "x#\n", "B": "own", "C": "$D", "E": "e"}));
    assert_eq!(a.cwd, Some(workspace.clone()));
    assert_eq!(command(entry(&file, "below")).unwrap().cwd, Some(workspace.join("sub")));
    assert!(file.problems().next().unwrap().to_string().contains("`sandboxEnabled` asks for"));
    assert!(
        logs_contain("no effect here: `dev`") && logs_contain("`${input:asked}` has no default")
    );
    fs::remove_file(workspace.join(".env")).unwrap();
    assert!(command(entry(&file, "a")).err().unwrap().contains(".env\" cannot be read"));
}

#[test]
#[traced_test]
fn claude_code_in_the_home_folder() {
    let (here, run) = (std::env::current_dir().unwrap(), |name| json!({"command": name}));
    let (_folder, file) = project(&[(
        ".claude.json",
        json!({
            "mcpServers": {"both": run("user"), "off": run("a"), "on": run("a")},
            "projects": {
                here.parent().unwrap().to_str().unwrap(): {
                    "mcpServers": {"both": run("project")}, "disabledMcpServers": ["off"],
                },
                "/elsewhere": {"mcpServers": {"other": run("a")}, "disabledMcpServers": ["on"]},
            },
        }),
    )]);
    assert_eq!(enabled(&file), ["both", "on"]);
    assert_eq!(command(entry(&file, "both")).unwrap().program, "project");
    assert!(logs_contain("`projects` has servers for other folders"));
}

#[test]
fn claude_code_in_a_project() {
    let run = json!({"command": "${CLAUDE_PROJECT_DIR}/run"});
    let servers = json!({"a": run, "off": run, "web": {"url": "https://x.example.com/mcp"}});
    let (folder, file) = project(&[
        (".mcp.json", json!({"mcpServers": servers})),
        (
            ".claude/settings.json",
            json!({
                "deniedMcpServers": [{"serverUrl": "https://*.example.com/*"}],
                "permissions": {"deny": ["mcp__a__delete_*", "Bash(rm:*)"]},
            }),
        ),
        (".claude/settings.local.json", json!({"disabledMcpjsonServers": ["off"]})),
    ]);
    let a = entry(&file, "a");
    assert_eq!(enabled(&file), ["a"]);
    assert_eq!(Path::new(&command(a).unwrap().program), folder.path().join("run"));
    assert!(a.allows_tool("read") && !a.allows_tool("delete_all"));

    fs::write(folder.path().join(".claude/settings.json"), "{\n]").unwrap();
    let error = ConfigFile::read(folder.path().join(".mcp.json")).unwrap_err().to_string();
    assert!(error.contains("settings.json:2:1"), "{error}");
}

#[test]
fn cursor() {
    let auth = json!({"CLIENT_ID": "${env:ID}", "CLIENT_SECRET": "s", "scopes": ["read"]});
    let servers = json!({"a": {"url": "http://a/${workspaceFolderBasename}", "auth": auth}});
    let (_folder, file) = project(&[("app/.cursor/mcp.json", json!({"mcpServers": servers}))]);
    let oauth = OAuthConfig::default().client_id("${env:ID}").client_secret("s").scopes(["read"]);
    assert_eq!(*entry(&file, "a"), ServerConfig::http("http://a/app").oauth(oauth));
}

#[test]
fn gemini_cli() {
    let run = json!({"command": "run"});
    let a = json!({
        "command": "run", "args": ["$KEY/$1 ${KEY} 5$ pa$sword"], "timeout": 2500,
        "includeTools": ["read", "write(*)", "delete"], "excludeTools": ["delete"],
    });
    let (_folder, file) = project(&[
        (
            ".gemini/settings.json",
            json!({
                "mcp": {"allowed": ["a", "excluded", "Off"], "excluded": ["excluded"]},
                "mcpServers": {"a": a, "excluded": run, "unlisted": run, "Off": run},
            }),
        ),
        (".gemini/mcp-server-enablement.json", json!({"off": {"enabled": false}})),
    ]);
    let a = entry(&file, "a");
    assert_eq!(enabled(&file), ["a"]);
    assert_eq!(command(a).unwrap().args, ["k/$1 k 5$ pa$sword"]);
    assert_eq!(a.timeout.unwrap().as_millis(), 2_500);
    assert_eq!(
        ["read", "write", "delete", "other"].map(|it| a.allows_tool(it)),
        [true, true, false, false]
    );
}

#[test]
fn another_programs_settings_keep_their_dollars() {
    let servers = json!({"a": {"command": "sh", "args": ["echo $KEY"]}});
    let (_folder, file) = project(&[("settings.json", json!({"mcpServers": servers}))]);
    assert_eq!(command(entry(&file, "a")).unwrap().args, ["echo $KEY"]);
}

#[test]
fn cline() {
    let nested =
        json!({"transport": {"type": "sse", "url": "http://a"}, "oauthClient": {"clientId": "c"}});
    let servers = json!({"nested": nested, "slow": {"command": "run", "timeout": 1800}});
    let (_folder, file) = project(&[("cline_mcp_settings.json", json!({"mcpServers": servers}))]);
    let expected = ServerConfig::sse("http://a").oauth(OAuthConfig::default().client_id("c"));
    assert_eq!(*entry(&file, "nested"), expected);
    assert_eq!(entry(&file, "slow").timeout.unwrap().as_secs(), 1_800);
}
