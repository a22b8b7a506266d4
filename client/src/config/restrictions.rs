//! The settings, outside a server's own entry, by which a program switches it or its tools off.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::ServerConfig;

/// The files beside `path` in which its program keeps such settings.
pub(super) fn neighbours(path: &Path) -> Vec<PathBuf> {
    let names: &[&str] = match path.file_name().and_then(|name| name.to_str()) {
        Some(".mcp.json") => &[".claude/settings.json", ".claude/settings.local.json"],
        Some("settings.json") => &["mcp-server-enablement.json"],
        Some("mcp.json") if path.parent().is_some_and(|it| it.ends_with(".vscode")) => {
            &["settings.json"]
        }
        _ => &[],
    };
    names.iter().map(|name| path.with_file_name(name)).collect()
}

/// Applies what one object of settings says of the server called `name`.
pub(super) fn apply(settings: &Value, name: &str, config: &mut ServerConfig) {
    let is_it = |rule: &Value| match rule {
        Value::String(listed) => listed.eq_ignore_ascii_case(name),
        _ => describes(rule, name, config),
    };
    let lists = |pointer: &&str| Some(settings.pointer(pointer)?.as_array()?.iter().any(is_it));
    let denying = [
        "/disabledMcpServers",
        "/disabledMcpjsonServers",
        "/deniedMcpServers",
        "/mcp/excluded",
        "/excludeMCPServers",
        "/chat.mcp.deniedServers",
    ];
    let allowing =
        ["/allowedMcpServers", "/mcp/allowed", "/allowMCPServers", "/chat.mcp.allowedServers"];
    let is_off = denying.iter().any(|list| lists(list) == Some(true))
        || allowing.iter().any(|list| lists(list) == Some(false))
        || settings["admin"]["mcp"]["enabled"] == false
        || settings[name.to_lowercase()]["enabled"] == false
        || settings["chat.mcp.access"].as_str().is_some_and(|access| access != "all");
    config.disabled |= is_off;

    let denied = settings["permissions"]["deny"].as_array().into_iter().flatten();
    for rule in denied.filter_map(|rule| rule.as_str()?.strip_prefix("mcp__")) {
        let (server, tool) = rule.split_once("__").unwrap_or((rule, "*"));
        if matches(server, name) {
            config.exclude_tools.push(tool.to_owned());
        }
    }
}

/// Whether a rule such as `{"serverUrl": "https://*.example.com/*"}` is about this server.
fn describes(rule: &Value, name: &str, config: &ServerConfig) -> bool {
    let command = Vec::from_iter(config.command.iter().chain(&config.args).cloned());
    let url = rule["serverUrl"].as_str().zip(config.url.as_deref());
    rule["serverName"] == name
        || rule["serverCommand"].as_array().is_some_and(|listed| *listed == command)
        || url.is_some_and(|(pattern, url)| matches(pattern, url))
}

/// Whether `text` fits `pattern`, in which `*` stands for anything.
pub(super) fn matches(pattern: &str, text: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(mut rest) = text.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    for part in parts {
        let Some((_, after)) = rest.split_once(part) else { return false };
        rest = after;
    }
    rest.ends_with(last)
}
