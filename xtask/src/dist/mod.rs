//! `cargo xtask dist`: one release build for this platform, as an archive, a wheel and npm
//! packages in `target/dist`. Each is then installed and tried.

mod npm;
mod trial;

use std::{
    env::consts::{ARCH, EXE_SUFFIX, OS},
    fs,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use anyhow::{Context, Result, ensure};

use crate::{install, shell};

/// Another project has the name `mcp-chaos` on PyPI.
const NAME: &str = "mcp-chaos-harness";
/// The whole workspace has one version.
const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn run(args: &[String]) -> Result<ExitCode> {
    ensure!(args.is_empty(), "dist takes no arguments");
    let out = empty_folder(shell::target_dir().join("dist"))?;
    let staging = empty_folder(shell::target_dir().join("dist-staging"))?;
    let binary = build_wheel(&out)?;
    pack_archive(&binary, &staging, &out)?;
    npm::pack(&binary, &staging, &out)?;
    trial::try_all(&out, &staging)?;
    for file in files_ending(&out, "")? {
        let megabytes = fs::metadata(&file)?.len() as f64 / 1e6;
        println!("{megabytes:>5.1} MB  {}", file.display());
    }
    Ok(ExitCode::SUCCESS)
}

/// maturin makes the release build, whose binary is returned.
fn build_wheel(out: &Path) -> Result<PathBuf> {
    let python = install::python("maturin", &source("requirements.txt"))?;
    let mut maturin = shell::in_workspace(python.with_file_name("maturin"));
    maturin.current_dir(source("")).args(["build", "--release", "--locked", "--out"]).arg(out);
    shell::run(maturin.arg("--target-dir").arg(shell::target_dir()))?;
    Ok(shell::target_dir().join("release").join(binary_name()))
}

fn pack_archive(binary: &Path, staging: &Path, out: &Path) -> Result<()> {
    let name = format!("{NAME}-{VERSION}-{OS}-{ARCH}");
    stage(staging.join(&name), binary)?;
    // Some versions of tar take the `C:` of a full path for a host.
    let archive = format!("{name}.tar.gz");
    shell::run(Command::new("tar").current_dir(staging).args(["-czf", &archive, &name]))?;
    Ok(fs::rename(staging.join(&archive), out.join(&archive))?)
}

/// Makes a folder with `program`, the README and the licences.
fn stage(folder: PathBuf, program: &Path) -> Result<PathBuf> {
    let folder = empty_folder(folder)?;
    let texts = ["README.md", "LICENSE-MIT", "LICENSE-APACHE"].map(source);
    for file in texts.iter().map(PathBuf::as_path).chain([program]) {
        fs::copy(file, folder.join(file.file_name().unwrap_or_default()))
            .with_context(|| format!("cannot copy {}", file.display()))?;
    }
    Ok(folder)
}

fn binary_name() -> String {
    format!("mcp-chaos{EXE_SUFFIX}")
}

fn source(file: &str) -> PathBuf {
    shell::root().join("xtask/dist").join(file)
}

fn empty_folder(folder: PathBuf) -> Result<PathBuf> {
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

fn files_ending(folder: &Path, ending: &str) -> Result<Vec<PathBuf>> {
    let mut files: Vec<_> =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    files.retain(|file| file.to_string_lossy().ends_with(ending));
    ensure!(!files.is_empty(), "{} has no *{ending}", folder.display());
    files.sort();
    Ok(files)
}
