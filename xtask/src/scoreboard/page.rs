//! Renders the scoreboard from what `mcp-chaos compare --json` prints.

use std::{collections::BTreeSet, fmt::Write};

use anyhow::Result;
use serde_json::Value;

use super::{Client, Group};
use crate::json::{items, text};

const INTRODUCTION: &str = include_str!("introduction.md");

/// `groups` holds the clients of each group, and their comparison. `findings` is the page that
/// traces the problems to their causes.
pub(super) fn render(groups: &[(&[Client], Value)], findings: &str) -> Result<String> {
    let reports =
        || groups.iter().flat_map(|(clients, it)| clients.iter().zip(items(&it["reports"])));
    let mut page = format!("{INTRODUCTION}\n## Runs\n\n");
    page += "| Client | Package | Version | Mode | Problems | Passed | Failed | Inconclusive | \
             Skipped | Stayed dead |\n|---|---|---|---|--:|--:|--:|--:|--:|--:|\n";
    for (client @ Client { name, package, .. }, report) in reports() {
        let counts = ["passed", "failed", "inconclusive", "skipped", "stayed_dead"];
        let counts = counts.map(|key| report["runs"][key].to_string()).join(" | ");
        let version =
            Some(text(&report["client"]["version"]).to_owned()).filter(|it| !it.is_empty());
        let version = version.or_else(|| client.pinned_version()).unwrap_or_default();
        let (mode, problems) =
            (report["client"]["mode"].as_str().unwrap_or("library"), &report["problems"]);
        writeln!(page, "| {name} | `{package}` | {version} | {mode} | {problems} | {counts} |")?;
    }
    for (clients, comparison) in groups {
        page += &problems(clients, comparison, findings)?;
    }
    page +=
        "\n## Profiles\n\n[Reports](reports.md#the-clients-profile) says how these are measured.\n";
    for (client, report) in reports().filter(|(client, _)| client.group != Group::ResilientSdks) {
        let line =
            |row: &Value| format!("| {} |\n", Vec::from_iter(items(row).map(text)).join(" | "));
        let (head, rows) = (&report["profile"]["head"], &report["profile"]["rows"]);
        let rule = "---|".repeat(items(head).count());
        writeln!(page, "\n### {}\n\n{}|{rule}", client.name, line(head))?;
        page.extend(items(rows).map(line));
    }
    Ok(page)
}

fn problems(clients: &[Client], comparison: &Value, findings: &str) -> Result<String> {
    let whose = match clients[0].group {
        Group::Sdks => "the SDKs",
        Group::ResilientSdks => "the SDKs with their resilience settings on",
        Group::Agents => "the agents and the bridge",
    };
    let mut page = format!("\n## Problems of {whose}\n");
    let names: Vec<_> = clients.iter().map(|client| client.name).collect();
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
            let cells = clients.iter().zip(items(&row["cells"]));
            let cells: Vec<_> = cells.map(|(client, it)| cell(it, client, findings)).collect();
            let (title, level) = (text(&row["title"]), text(&row["level"]));
            writeln!(page, "| {title} | {level} | {} |", cells.join(" | "))?;
        }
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
