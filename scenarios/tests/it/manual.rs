//! The README and the docs: their scenario examples pass, their commands work, and their links lead
//! somewhere.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::support::Scratch;

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .chain([root.join("README.md"), root.join("CONTRIBUTING.md")]);
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn every_whole_scenario_in_the_manual_passes_and_every_recipe_is_valid() {
    let (scratch, mut found) = (Scratch::new(), 0);
    for (_, page) in pages() {
        for scenario in
            blocks(&page, "toml").filter(|block| block.lines().any(|line| line == "format = 1"))
        {
            found += 1;
            if scenario.contains("{model_url}") {
                scratch.write("recipe.toml", scenario);
                let ran = scratch.chaos("run --agent recipe.toml", 2);
                assert!(ran.stderr.contains("is not on the PATH"), "{}", ran.stderr);
            } else {
                scratch.write(&format!("examples/{found}.toml"), scenario);
            }
        }
    }
    scratch.chaos("run examples", 0);
}

/// Each page's commands run in order, in a folder of their own. A comment `# exits N` gives a
/// status other than 0. One that needs another client or never ends is only checked for its usage.
#[test]
fn every_command_in_the_manual_works() {
    const ELSEWHERE: [&str; 11] = [
        "python",
        "typescript",
        "hermes",
        "--adapter",
        "--agent",
        "--bridge",
        "check-adapter",
        "serve",
        "--for",
        "--runs",
        "$",
    ];
    let mut found = 0;
    for (_, page) in pages() {
        let scratch = Scratch::new();
        for line in blocks(&page, "sh")
            .flat_map(str::lines)
            .filter_map(|line| line.strip_prefix("mcp-chaos "))
        {
            found += 1;
            let (command, comment) = line.split_once(" #").unwrap_or((line, ""));
            let command = command.split(" > ").next().unwrap();
            if ELSEWHERE.iter().any(|word| command.contains(word)) {
                let (before, after) = command
                    .split_once(" -- ")
                    .map_or((command, String::new()), |(a, b)| (a, format!("-- {b}")));
                scratch.chaos(&format!("{before} --help {after}"), 0);
            } else {
                scratch.chaos(
                    command,
                    comment.split_once("exits ").map_or(0, |(_, rest)| rest[..1].parse().unwrap()),
                );
            }
        }
    }
    assert!(found > 10);
}

#[test]
fn every_link_in_the_manual_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let text = heading.trim_start_matches('#').trim().to_lowercase();
        text.chars()
            .filter(|c| c.is_alphanumeric() || " -_".contains(*c))
            .collect::<String>()
            .replace(' ', "-")
    };
    for (path, page) in pages() {
        let prose: String = page.split("```").step_by(2).collect();
        for link in prose
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|link| !link.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { path.clone() } else { path.with_file_name("").join(file) };
            assert!(target.exists(), "{}: {link}", path.display());
            let has_heading = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(heading.is_empty() || has_heading(), "{}: {link}", path.display());
        }
    }
}
