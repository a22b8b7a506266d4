//! What keeps the build quick.

use std::{collections::BTreeSet, process::Command};

/// Each package that `cargo tree ARGS` lists, as `name version features`.
fn packages(args: &str) -> BTreeSet<String> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["tree", "--offline", "--prefix=none", "--format={p} {f}"]).args(args.split(' '));
    let output = cargo.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let tree = String::from_utf8(output.stdout).unwrap();
    tree.lines().map(|line| line.trim_end_matches("(*)").trim_end().to_owned()).collect()
}

#[test]
fn the_tests_reuse_every_dependency_of_the_command() {
    let (command, tests) = (packages("-p xtask -p mcp-chaos -e no-dev"), packages("--workspace"));
    assert!(command.len() > 100);
    let compiled_twice: Vec<_> = command.difference(&tests).collect();
    assert!(compiled_twice.is_empty(), "the tests give these other features: {compiled_twice:#?}");
}

#[test]
fn the_command_reuses_the_json_parser_of_xtask() {
    let (xtask, command) =
        (packages("-p xtask -e normal"), packages("-p xtask -p mcp-chaos -e no-dev"));
    // Only `serde` itself differs, by its derive macros, and it compiles in an instant.
    let compiled_twice: Vec<_> =
        xtask.difference(&command).filter(|package| !package.starts_with("serde v")).collect();
    assert!(
        compiled_twice.is_empty(),
        "the command gives these other features: {compiled_twice:#?}"
    );
}

#[test]
fn suite_alone_needs_neither_the_command_line_nor_the_reference_client() {
    let (lean, full) = (
        packages("-p mcp-chaos -e no-dev --no-default-features"),
        packages("-p mcp-chaos -e no-dev"),
    );
    for name in ["clap", "indicatif", "memmap2", "nix", "reqwest", "ring", "rmcp"] {
        let is_it = |package: &String| package.starts_with(&format!("{name} v"));
        assert!(full.iter().any(is_it) && !lean.iter().any(is_it), "{name}");
    }
}
