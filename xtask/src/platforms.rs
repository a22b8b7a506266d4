//! `cargo xtask platforms`: `cargo check` for macOS and Windows, from any system.

use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::shell;

const TARGETS: [&str; 2] = ["aarch64-apple-darwin", "x86_64-pc-windows-msvc"];

/// The `links` keys of the dependencies that build C. That needs the other system's headers, and a
/// check links nothing, so their build scripts are left out.
const C_LIBRARIES: [&str; 2] = ["mimalloc", "ring_core_0_17_14_"];

pub fn run(_: &[String]) -> Result<ExitCode> {
    for target in TARGETS {
        let mut check = shell::cargo(&["check", "--locked", "-p", "mcp-chaos", "--target", target]);
        for library in C_LIBRARIES {
            check.arg(format!("--config=target.{target}.{library}.rustc-link-lib=[]"));
        }
        shell::run(&mut check)
            .with_context(|| format!("this needs `rustup target add {target}`"))?;
    }
    Ok(ExitCode::SUCCESS)
}
