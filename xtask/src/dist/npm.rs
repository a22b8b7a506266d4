//! The npm packages: one with the binary for this platform, and one with the command, which
//! depends on those of all platforms and gets only the one that fits.

use std::{
    env::consts::{ARCH, OS},
    fs,
    path::Path,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{NAME, VERSION, source, stage};
use crate::install;

const LAUNCHER: &str = "mcp-chaos.mjs";

/// The platforms of the release workflow: Rust's names for the system and the processor, and
/// Node's.
const PLATFORMS: [([&str; 2], [&str; 2]); 5] = [
    (["linux", "x86_64"], ["linux", "x64"]),
    (["linux", "aarch64"], ["linux", "arm64"]),
    (["macos", "x86_64"], ["darwin", "x64"]),
    (["macos", "aarch64"], ["darwin", "arm64"]),
    (["windows", "x86_64"], ["win32", "x64"]),
];

pub(super) fn pack(binary: &Path, staging: &Path, out: &Path) -> Result<()> {
    let package_for = |[os, cpu]: [&str; 2]| format!("{NAME}-{os}-{cpu}");
    let here = PLATFORMS.iter().find(|(rust, _)| *rust == [OS, ARCH]);
    let (_, node @ [os, cpu]) =
        here.with_context(|| format!("no npm package is for {OS} on {ARCH}"))?;
    let pack = |name: &str, program: &Path, mut manifest: Value| {
        manifest["name"] = name.into();
        manifest["version"] = VERSION.into();
        manifest["license"] = env!("CARGO_PKG_LICENSE").into();
        let folder = stage(staging.join(name), program)?;
        fs::write(folder.join("package.json"), format!("{manifest:#}\n"))?;
        install::run_npm(&folder, &["pack", "--pack-destination", &out.to_string_lossy()])
    };
    let description = format!("The binary of {NAME} for {os} on {cpu}");
    let mut manifest = json!({"description": description, "os": [os], "cpu": [cpu]});
    if *os == "linux" {
        manifest["libc"] = json!(["glibc"]);
    }
    pack(&package_for(*node), binary, manifest)?;
    let manifest = json!({
        "description": "The resilience test for MCP clients",
        "bin": {"mcp-chaos": LAUNCHER},
        "engines": {"node": ">=18"},
        "optionalDependencies":
            Value::from_iter(PLATFORMS.map(|(_, node)| (package_for(node), VERSION))),
    });
    pack(NAME, &source(LAUNCHER), manifest)
}
