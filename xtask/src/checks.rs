//! Renders `docs/checks.md` from the rules, as `mcp-chaos explain --json` prints them.

use std::{collections::BTreeMap, fmt::Write};

use anyhow::Result;
use serde_json::Value;

use crate::json::{items, text};

const INTRODUCTION: &str = include_str!("checks-introduction.md");

pub fn render(rules: &[Value]) -> Result<String> {
    let checks: Vec<_> = rules.chunk_by(|a, b| a["check"] == b["check"]).collect();
    let mut page = INTRODUCTION.to_owned();
    for check in checks {
        writeln!(
            page,
            "\n## `{}`\n\n{}\n",
            text(&check[0]["check"]),
            text(&check[0]["about_check"])
        )?;
        writeln!(page, "| Rule | What is expected | Level | Excuses |\n|---|---|---|---|")?;
        check.iter().try_for_each(|rule| writeln!(page, "{}", row(rule)))?;
    }
    let excuses: BTreeMap<_, _> = (rules.iter().flat_map(|rule| items(&rule["excuses"])))
        .map(|excuse| (text(&excuse["reason"]), text(&excuse["about"])))
        .collect();
    writeln!(page, "\n## Excuses\n\n| Excuse | Meaning |\n|---|---|")?;
    excuses.iter().try_for_each(|(reason, about)| writeln!(page, "| `{reason}` | {about} |"))?;
    Ok(page)
}

fn row(rule: &Value) -> String {
    let name = text(&rule["id"]).split_once('/').map_or("", |(_, name)| name);
    let source = |it: &Value| {
        format!("[{}]({}) {}", text(&it["level"]), text(&it["url"]), text(&it["scope"]))
    };
    let sources: Vec<_> = items(&rule["sources"]).map(source).collect();
    let level =
        if sources.is_empty() { text(&rule["level"]).to_owned() } else { sources.join("<br>") };
    let excuses: Vec<_> =
        items(&rule["excuses"]).map(|it| format!("`{}`", text(&it["reason"]))).collect();
    format!("| `{name}` | {} | {level} | {} |", text(&rule["expected"]), excuses.join(", "))
}
