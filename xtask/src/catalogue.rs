//! `cargo xtask catalogue`: writes `docs/catalogue.md` from the scenario files, and
//! `docs/checks.md` from the rules.

use std::{
    collections::BTreeSet,
    fmt::Write,
    fs,
    process::{Command, ExitCode},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::{checks, shell};

type Render = fn(&[Value]) -> Result<String>;

/// Each page, with the command whose JSON it shows.
const PAGES: [(&str, &str, Render); 2] =
    [("docs/catalogue.md", "list", render), ("docs/checks.md", "explain", checks::render)];

pub fn run(args: &[String]) -> Result<ExitCode> {
    let only_check = match args {
        [] => false,
        [flag] if flag == "--check" => true,
        _ => bail!("usage: cargo xtask catalogue [--check]"),
    };
    let binary = shell::build_binary()?;
    for (name, command, render) in PAGES {
        let list = Command::new(&binary).args([command, "--json"]).output()?;
        let errors = String::from_utf8_lossy(&list.stderr);
        ensure!(list.status.success(), "`mcp-chaos {command}` failed: {errors}");
        let page = render(&serde_json::from_slice::<Vec<Value>>(&list.stdout)?)?;
        let path = shell::root().join(name);
        if !only_check {
            fs::write(&path, page).with_context(|| format!("cannot write {name}"))?;
        } else if !fs::read_to_string(&path).is_ok_and(|old| old.lines().eq(page.lines())) {
            eprintln!("{name} is stale; run `cargo xtask catalogue`");
            return Ok(ExitCode::FAILURE);
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn render(scenarios: &[Value]) -> Result<String> {
    let themes: Vec<_> = scenarios.chunk_by(|a, b| a["theme"] == b["theme"]).collect();
    let sources: BTreeSet<_> =
        scenarios.iter().flat_map(|scenario| words(&scenario["sources"])).collect();
    let mut page = format!(
        "# Scenario catalogue\n\n<!-- Written by `cargo xtask catalogue` from scenarios/corpus/. \
         -->\n\nThe {} built-in scenarios cite {} public sources. `mcp-chaos run NAME` runs a \
         scenario or a theme, and\n`mcp-chaos show NAME` prints a file. Every [check](checks.md) \
         judges every run. The one that a scenario is\nabout comes first here, and then any \
         others that fail on the mutants that it catches.\n\n",
        scenarios.len(),
        sources.len(),
    );
    let link =
        |theme: &&[Value]| format!("[{0}](#{0}) ({1})", word(&theme[0]["theme"]), theme.len());
    writeln!(page, "{}", themes.iter().map(link).collect::<Vec<_>>().join(" · "))?;
    for theme in themes {
        writeln!(page, "\n## {}\n", word(&theme[0]["theme"]))?;
        writeln!(page, "| Scenario | What it does | Checks | Sources |\n|---|---|---|---|")?;
        theme.iter().try_for_each(|scenario| writeln!(page, "{}", row(scenario)))?;
    }
    Ok(page)
}

fn row(scenario: &Value) -> String {
    let [name, theme, about, main] =
        ["name", "theme", "about", "check"].map(|key| word(&scenario[key]));
    let transports = words(&scenario["transports"]).collect::<Vec<_>>().join(", ");
    let kills = scenario["kill_checks"].as_object().into_iter().flat_map(|kills| kills.values());
    let others: BTreeSet<_> = kills.map(word).filter(|check| *check != main).collect();
    let checks: Vec<_> =
        [main].into_iter().chain(others).map(|check| format!("`{check}`")).collect();
    let sources: Vec<_> =
        words(&scenario["sources"]).map(|url| format!("[{}]({url})", cite(url))).collect();
    format!(
        "| [`{name}`](../scenarios/corpus/{theme}/{name}.toml)<br>{transports} | {} | {} | {} |",
        about.replace('|', "\\|"),
        checks.join(", "),
        sources.join(", "),
    )
}

/// A short name for a page: `python-sdk#812` for a thread on GitHub, and otherwise the last part of
/// its address.
fn cite(url: &str) -> String {
    let address = url.split(['#', '?']).next().unwrap_or(url);
    match address.trim_end_matches('/').split('/').skip(2).collect::<Vec<_>>()[..] {
        ["github.com", _, repository, "issues" | "pull" | "discussions", number, ..] => {
            format!("{repository}#{number}")
        }
        [.., last] => last.to_owned(),
        [] => url.to_owned(),
    }
}

fn word(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn words(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().into_iter().flatten().map(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_links_the_file_and_the_sources_and_keeps_its_four_cells() {
        let scenario = serde_json::json!({
            "name": "cut", "theme": "http", "about": "A | B.", "check": "settles",
            "transports": ["http", "sse"], "kill_checks": {"a": "paced", "b": "settles"},
            "sources": [
                "https://github.com/o/sdk/issues/7#top", "https://example.com/spec/lifecycle/",
            ],
        });
        assert_eq!(
            row(&scenario),
            "| [`cut`](../scenarios/corpus/http/cut.toml)<br>http, sse | A \\| B. | \
             `settles`, `paced` | [sdk#7](https://github.com/o/sdk/issues/7#top), \
             [lifecycle](https://example.com/spec/lifecycle/) |"
        );
    }
}
