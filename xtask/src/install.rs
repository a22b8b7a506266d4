//! Installs pinned Python and npm packages under `target/installs/`, once for each set of pins.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail};

use crate::shell;

/// Makes a virtual environment called `name` from a requirements file, and returns its `python`.
pub fn python(name: &str, requirements: &Path) -> Result<PathBuf> {
    let python = |folder: &Path| {
        folder.join(if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" })
    };
    let folder = once(name, &read(requirements)?, |folder| {
        shell::run(Command::new("python3").args(["-m", "venv"]).arg(folder))
            .context("this needs Python 3.11 or later, with its venv module")?;
        let pip =
            ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--requirement"];
        shell::run(Command::new(python(folder)).args(pip).arg(requirements))
    })?;
    Ok(python(&folder))
}

/// Installs what the `package.json` and `package-lock.json` in `source` pin, and returns the folder
/// with `node_modules`.
///
/// Write the lock file with `npm install --package-lock-only --omit-lockfile-registry-resolved`, so
/// that it works with any mirror.
pub fn npm(name: &str, source: &Path) -> Result<PathBuf> {
    let (package, lock) =
        (read(&source.join("package.json"))?, read(&source.join("package-lock.json"))?);
    once(name, &format!("{package}{lock}"), |folder| {
        fs::write(folder.join("package.json"), &package)?;
        fs::write(folder.join("package-lock.json"), &lock)?;
        run_npm(folder, &["ci", "--ignore-scripts"])
    })
}

/// A Node.js of this major version or later: the machine's, or else one from conda-forge or npm.
pub fn node(major: u32) -> Result<PathBuf> {
    if node_major("node").is_some_and(|found| found >= major) {
        return Ok("node".into());
    }
    let programs = |folder: &Path| {
        ["env/bin/node", "node_modules/node/bin/node"].map(|path| folder.join(path))
    };
    let installed =
        |folder: &Path| programs(folder).into_iter().find(|node| node_major(node).is_some());
    let folder = once(&format!("node-{major}"), "", |folder| {
        let mut micromamba = Command::new("micromamba");
        micromamba.args([
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ]);
        let Err(conda) =
            shell::run(micromamba.arg(folder.join("env")).arg(format!("nodejs={major}")))
        else {
            return Ok(());
        };
        fs::write(folder.join("package.json"), "{}")?;
        match run_npm(folder, &["install", &format!("node@{major}")]) {
            Ok(()) => Ok(()),
            Err(npm) => {
                bail!(
                    "put Node.js {major} or later on PATH. From conda-forge: {conda:#}. From npm: \
                     {npm:#}"
                )
            }
        }
    })?;
    installed(&folder).with_context(|| {
        format!("the Node.js in {} does not run: delete the folder", folder.display())
    })
}

fn node_major(program: impl AsRef<OsStr>) -> Option<u32> {
    let version = Command::new(program).arg("--version").output().ok()?.stdout;
    String::from_utf8(version).ok()?.strip_prefix('v')?.split('.').next()?.parse().ok()
}

fn run_npm(folder: &Path, args: &[&str]) -> Result<()> {
    let mut npm = Command::new(if cfg!(windows) { "npm.cmd" } else { "npm" });
    npm.current_dir(folder).args(args).args(["--no-audit", "--no-fund", "--loglevel=error"]);
    shell::run(&mut npm).context("this needs Node.js and npm")
}

/// Runs `install` in an empty folder, unless the folder already holds a finished install of the
/// same `pins`.
fn once(name: &str, pins: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = shell::target_dir().join("installs").join(name);
    let stamp = folder.join(".pins");
    if fs::read_to_string(&stamp).is_ok_and(|installed| installed == pins) {
        return Ok(folder);
    }
    eprintln!("Installing {name} in {}", folder.display());
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    install(&folder).with_context(|| format!("cannot install {name}"))?;
    fs::write(stamp, pins)?;
    Ok(folder)
}

fn read(file: &Path) -> Result<String> {
    fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
}
