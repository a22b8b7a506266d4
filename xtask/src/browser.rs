//! `cargo xtask browser`: tests `report.html` in headless Chromium.

use std::{
    fs,
    process::{Command, ExitCode},
};

use anyhow::Result;

use crate::{install, shell};

pub fn run(_: &[String]) -> Result<ExitCode> {
    let packages = install::npm("typescript", &shell::root().join("xtask/peers/typescript"))?;
    // An import is resolved from its file's folder, so the test runs beside the packages.
    let test = packages.join("report.test.mjs");
    fs::copy(shell::root().join("scenarios/tests/browser/report.test.mjs"), &test)?;
    shell::exit_code(
        Command::new("node")
            .arg(test)
            .current_dir(shell::root())
            .env("MCP_CHAOS", shell::build_binary()?),
    )
}
