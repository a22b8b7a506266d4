//! Installs each package in a folder of its own, and runs a scenario with it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::{binary_name, empty_folder, files_ending};
use crate::{install, shell};

/// Installs from the files into the folder, and returns the command.
type Installer = fn(&[PathBuf], &Path) -> Result<PathBuf>;

pub(super) fn try_all(out: &Path, staging: &Path) -> Result<()> {
    let kinds: [(&str, Installer); 3] = [(".tar.gz", archive), (".whl", wheel), (".tgz", npm)];
    for (ending, install) in kinds {
        let folder = empty_folder(staging.join(format!("trial{ending}")))?;
        let command = install(&files_ending(out, ending)?, &folder)?;
        try_command(&command, &folder).with_context(|| format!("the *{ending} does not work"))?;
    }
    Ok(())
}

fn archive(files: &[PathBuf], folder: &Path) -> Result<PathBuf> {
    let mut tar = Command::new("tar");
    tar.current_dir(folder).args(["-xzf", "-", "--strip-components=1"]);
    shell::run(tar.stdin(fs::File::open(&files[0])?))?;
    Ok(folder.join(binary_name()))
}

fn wheel(files: &[PathBuf], folder: &Path) -> Result<PathBuf> {
    let python = install::virtual_environment(folder)?;
    shell::run(install::pip(&python).arg("--no-index").args(files))?;
    Ok(python.with_file_name(binary_name()))
}

fn npm(files: &[PathBuf], folder: &Path) -> Result<PathBuf> {
    fs::write(folder.join("package.json"), "{}")?;
    let files = Vec::from_iter(files.iter().map(|file| file.to_string_lossy()));
    let args = ["install", "--offline"].into_iter().chain(files.iter().map(AsRef::as_ref));
    install::run_npm(folder, &Vec::from_iter(args))?;
    let name = if cfg!(windows) { "mcp-chaos.cmd" } else { "mcp-chaos" };
    Ok(folder.join("node_modules/.bin").join(name))
}

/// The reference client passes, a mutant fails, and the build replays exactly.
fn try_command(command: &Path, folder: &Path) -> Result<()> {
    for (client, status) in [("reference", 0), ("mutant:never-probes", 1)] {
        let mut run = Command::new(command);
        run.current_dir(folder).env_remove("GITHUB_ACTIONS").env_remove("GITHUB_STEP_SUMMARY");
        let output = run.args(["run", "silent-after-handshake", "--client", client]).output()?;
        let printed =
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        ensure!(output.status.code() == Some(status), "{client}: {}\n{printed}", output.status);
        ensure!(
            !printed.contains("tokio_unstable"),
            "it lacks exact replay: unset RUSTFLAGS, or add `--cfg tokio_unstable` to it"
        );
    }
    Ok(())
}
