//! Renders the scoreboard from what `mcp-chaos compare --json` prints.

use std::{collections::BTreeSet, fmt::Write};

use anyhow::Result;
use serde_json::Value;

use super::{CLIENTS, Client};
use crate::json::{items, text};

const INTRODUCTION: &str = include_str!("introduction.md");

/// `findings` is the page that traces the problems to their causes.
pub(super) fn render(comparison: &Value, findings: &str) -> Result<String> {
    let reports = || CLIENTS.iter().zip(items(&comparison["reports"]));
    let mut page = format!("{INTRODUCTION}\n## Runs\n\n");
    page += "| Client | Package | Version | Problems | Passed | Failed | Inconclusive | Skipped | \
             Stayed dead |\n|---|---|---|--:|--:|--:|--:|--:|--:|\n";
    for (Client { name, package, .. }, report) in reports() {
        let counts = ["passed", "failed", "inconclusive", "skipped", "stayed_dead"];
        let counts = counts.map(|key| report["runs"][key].to_string()).join(" | ");
        let (version, problems) = (text(&report["client"]["version"]), &report["problems"]);
        writeln!(page, "| {name} | `{package}` | {version} | {problems} | {counts} |")?;
    }
    page += "\n## Problems\n";
    let names: Vec<_> = CLIENTS.iter().map(|client| client.name).collect();
    let rows: Vec<_> = items(&comparison["problems"]).collect();
    for alike in rows.chunk_by(|a, b| a["harm"] == b["harm"]) {
        let (initial, rest) = text(&alike[0]["harm"]).split_at(1);
        writeln!(page, "\n### {}{rest}\n", initial.to_uppercase())?;
        writeln!(
            page,
            "| Problem | Level | {} |\n|---|---|{}",
            names.join(" | "),
            "---|".repeat(names.len())
        )?;
        for row in alike {
            let cells = CLIENTS.iter().zip(items(&row["cells"]));
            let cells: Vec<_> = cells.map(|(client, it)| cell(it, client, findings)).collect();
            let (title, level) = (text(&row["title"]), text(&row["level"]));
            writeln!(page, "| {title} | {level} | {} |", cells.join(" | "))?;
        }
    }
    page +=
        "\n## Profiles\n\n[Reports](reports.md#the-clients-profile) says how these are measured.\n";
    for (client, report) in reports() {
        let line =
            |row: &Value| format!("| {} |\n", Vec::from_iter(items(row).map(text)).join(" | "));
        let (head, rows) = (&report["profile"]["head"], &report["profile"]["rows"]);
        writeln!(
            page,
            "\n### {}\n\n{}|{}",
            client.name,
            line(head),
            "---|".repeat(items(head).count())
        )?;
        page.extend(items(rows).map(line));
    }
    Ok(page)
}

fn cell(cell: &Value, client: &Client, findings: &str) -> String {
    match text(&cell["state"]) {
        "fails" => {}
        "passes" => return "no".to_owned(),
        "consequence" => return "within another".to_owned(),
        _ => return "-".to_owned(),
    }
    let transports = Vec::from_iter(items(&cell["transports"]).map(text)).join(", ");
    let traced: Vec<_> =
        items(&cell["problems"]).map(|id| causes(findings, client, text(id))).collect();
    let numbers = Vec::from_iter(
        BTreeSet::from_iter(traced.iter().flatten()).iter().map(|it| it.to_string()),
    );
    let is_in_anchor = |c: &char| c.is_alphanumeric() || " -".contains(*c);
    let anchor: String = client.heading.to_lowercase().chars().filter(is_in_anchor).collect();
    let link =
        format!("[cause {}](client-findings.md#{})", numbers.join(", "), anchor.replace(' ', "-"));
    let cause = if traced.iter().any(Vec::is_empty) { "not traced" } else { &link };
    format!("**{}** on {transports}: {cause}", cell["runs"])
}

/// The numbers of the rows of the client's section that name this problem.
pub(super) fn causes(findings: &str, client: &Client, problem: &str) -> Vec<u32> {
    let section = findings.split("\n## ").find(|it| it.lines().next() == Some(client.heading));
    let rows =
        section.unwrap_or_default().lines().filter(|it| it.contains(&format!("`{problem}`")));
    rows.filter_map(|row| row.split('|').nth(1)?.trim().parse().ok()).collect()
}
