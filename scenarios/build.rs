//! Compiles the preloaded clock, which the binary embeds. Where that cannot be done it embeds an
//! empty file, and live runs keep real time.

use std::{env, ffi::OsString, fs, path::Path, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=preload");
    // `include_dir!` notices a changed scenario, but not a new one.
    println!("cargo::rerun-if-changed=corpus");
    if env::var_os("CARGO_FEATURE_CLI").is_none() {
        return;
    }
    let library = Path::new(&var("OUT_DIR")).join("clock.so");
    fs::write(&library, []).expect("OUT_DIR is writable");
    let supported = var("CARGO_CFG_TARGET_OS") == "linux"
        && var("CARGO_CFG_TARGET_ENV") == "gnu"
        && var("CARGO_CFG_TARGET_POINTER_WIDTH") == "64"
        && ["x86_64", "aarch64"].iter().any(|arch| var("CARGO_CFG_TARGET_ARCH") == *arch);
    if supported && let Err(cause) = compile(&library) {
        fs::write(&library, []).expect("OUT_DIR is writable");
        println!(
            "cargo::warning=live runs will not skip idle time: the preloaded clock did not build"
        );
        cause.lines().for_each(|line| println!("cargo::warning={line}"));
    }
}

fn compile(library: &Path) -> Result<(), String> {
    let mut rustc = Command::new(var("RUSTC"));
    rustc.args(["preload/lib.rs", "--crate-name=clock", "--crate-type=cdylib", "--edition=2024"]);
    // Without link-time optimisation, `core` would leave a reference to the unwinder.
    rustc.args(["-Copt-level=2", "-Cpanic=abort", "-Clto", "-Cstrip=symbols"]);
    rustc.arg("--target").arg(var("TARGET")).arg("-o").arg(library);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let output = rustc.output().map_err(|error| error.to_string())?;
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into_owned())
    }
}

fn var(name: &str) -> OsString {
    env::var_os(name).unwrap_or_default()
}
