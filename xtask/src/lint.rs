//! `cargo xtask lint`: the linters for the source that `cargo fmt` and `cargo clippy` do not see.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use anyhow::{Context, Result, ensure};

use crate::{install, shell};

/// rustfmt's default.
const MAX_COLUMNS: usize = 100;

pub fn run(_: &[String]) -> Result<ExitCode> {
    line_widths()?;
    preloaded_clock()?;
    python()?;
    javascript()?;
    go()?;
    java()?;
    workflows()?;
    Ok(ExitCode::SUCCESS)
}

/// rustfmt leaves comments, strings and macros as they are, however wide.
fn line_widths() -> Result<()> {
    let mut too_wide = String::new();
    for file in sources(shell::root(), "rs")? {
        for (line, number) in fs::read_to_string(&file)?.lines().zip(1..) {
            if line.chars().count() > MAX_COLUMNS {
                too_wide += &format!("\n{}:{number}", file.display());
            }
        }
    }
    ensure!(too_wide.is_empty(), "these lines have over {MAX_COLUMNS} columns:{too_wide}");
    Ok(())
}

/// It is no member of the workspace, because a crate's package cannot hold another crate.
fn preloaded_clock() -> Result<()> {
    let source = shell::root().join("scenarios/preload/lib.rs");
    shell::run(Command::new("rustfmt").args(["--check", "--edition=2024"]).arg(&source))?;
    let flags = [
        "--edition=2024",
        "--crate-type=cdylib",
        "-Cpanic=abort",
        "-Dwarnings",
        "--emit=metadata",
        "--out-dir",
    ];
    shell::run(
        Command::new("clippy-driver")
            .arg(&source)
            .args(flags)
            .arg(shell::target_dir().join("lint")),
    )
}

fn python() -> Result<()> {
    let python =
        install::python("linters", &shell::root().join("xtask/peers/linters/requirements.txt"))?;
    let files = sources(shell::root(), "py")?;
    let cache = format!("--cache-dir={}", shell::target_dir().join("lint/mypy").display());
    let is_source = |file: &&PathBuf| !file.starts_with(shell::root().join("scenarios/tests"));
    let run = |linter: &[&str], files: Vec<&PathBuf>| {
        shell::run(
            Command::new(&python).current_dir(shell::root()).arg("-m").args(linter).args(files),
        )
    };
    run(&["ruff", "check", "--no-cache"], files.iter().collect())?;
    run(&["ruff", "format", "--check", "--no-cache"], files.iter().collect())?;
    run(&["mypy", "--strict", &cache], files.iter().filter(is_source).collect())
}

fn javascript() -> Result<()> {
    let packages = install::npm("typescript", &shell::root().join("xtask/peers/typescript"))?;
    let program = |name| packages.join("node_modules/.bin").join(name);
    let scripts = [sources(shell::root(), "mjs")?, sources(shell::root(), "js")?].concat();
    shell::run(Command::new(program("oxlint")).arg("--deny-warnings").args(&scripts))?;
    // An import is resolved from its file's folder, so the files are checked beside the packages.
    let mut tsc = Command::new(program("tsc"));
    for script in &scripts {
        let copy = packages.join("checked").join(script.strip_prefix(shell::root())?);
        fs::create_dir_all(copy.parent().unwrap_or(&packages))?;
        fs::copy(script, &copy)?;
        tsc.arg(copy);
    }
    let options = "--noEmit --allowJs --checkJs --strict --skipLibCheck --module nodenext \
                   --target es2023 --types node";
    shell::run(tsc.current_dir(&packages).args(options.split(' ')))
}

fn go() -> Result<()> {
    let mut gofmt = Command::new("gofmt");
    let gofmt = gofmt.arg("-d").args(sources(shell::root(), "go")?).output();
    let gofmt = gofmt.context(install::NEEDS_GO)?;
    // Older versions succeed even when they print a difference.
    ensure!(
        gofmt.status.success() && gofmt.stdout.is_empty(),
        "gofmt objects:\n{}",
        String::from_utf8_lossy(&[gofmt.stdout, gofmt.stderr].concat())
    );
    shell::run(Command::new("go").current_dir(install::go_module()?).arg("vet"))
}

fn java() -> Result<()> {
    let mut javac = Command::new("javac");
    javac.args(["--release", "17", "-Xlint:all", "-Werror", "-cp"]).arg(install::java_jars()?);
    javac.arg("-d").arg(shell::target_dir().join("lint/java"));
    shell::run(javac.arg(shell::root().join(install::JAVA_SOURCE)))
}

/// actionlint checks the composite action through the workflow that uses it.
fn workflows() -> Result<()> {
    let workflows = sources(&shell::root().join(".github/workflows"), "yml")?;
    let examples = sources(&shell::root().join("docs"), "yml")?;
    let mut actionlint = Command::new(install::actionlint()?);
    shell::run(actionlint.current_dir(shell::root()).args(workflows).args(examples))
}

/// The project's own files with this extension.
fn sources(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
        let is_ours = !(name.as_encoded_bytes().starts_with(b".")
            || name == "target"
            || name == "node_modules");
        if path.is_dir() && is_ours && !path.join("pyvenv.cfg").exists() {
            found.extend(sources(&path, extension)?);
        } else if path.extension().is_some_and(|found| found == extension) {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}
