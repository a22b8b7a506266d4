//! Running other programs, and finding the workspace's folders.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use anyhow::{Context, Result, ensure};

/// The workspace's root.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the workspace")
}

/// Cargo's target folder, which holds this program at `debug/xtask`.
pub fn target_dir() -> PathBuf {
    let from_exe = env::current_exe().ok().and_then(|exe| Some(exe.parent()?.parent()?.to_owned()));
    from_exe.unwrap_or_else(|| root().join("target"))
}

/// `cargo ARGS` in the workspace.
pub fn cargo(args: &[&str]) -> Command {
    let mut command = in_workspace(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.args(args);
    command
}

/// Cargo, or a program that runs it.
pub fn in_workspace(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root());
    // `cargo run` describes xtask in these. Build scripts that watch them would run again on every
    // switch.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        }) {
            command.env_remove(name);
        }
    }
    command
}

/// Builds `mcp-chaos` and returns its path.
pub fn build_binary() -> Result<PathBuf> {
    build("mcp-chaos")
}

/// Builds the program of a package, which has the same name, and returns its path.
pub fn build(package: &str) -> Result<PathBuf> {
    // With xtask selected too, the dependencies get the features that `cargo test --workspace`
    // gives them, so the two commands share one build.
    run(&mut cargo(&["build", "-p", "xtask", "-p", "mcp-chaos", "-p", package, "--bin", package]))?;
    Ok(target_dir().join("debug").join(format!("{package}{}", env::consts::EXE_SUFFIX)))
}

/// Runs a command that must succeed.
pub fn run(command: &mut Command) -> Result<()> {
    let status =
        command.status().with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(status.success(), "{:?} ended with {status}", command.get_program());
    Ok(())
}

/// Runs a command whose exit status becomes ours.
pub fn exit_code(command: &mut Command) -> Result<ExitCode> {
    let status =
        command.status().with_context(|| format!("cannot start {:?}", command.get_program()))?;
    Ok(ExitCode::from(status.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(1)))
}
