//! Installs pinned packages, and builds the adapters that need a compiler, under
//! `target/installs/`, once for each set of pins.

use std::{
    env,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail};

use crate::shell;

pub const NEEDS_GO: &str = "this needs Go 1.25 or later";
pub const NEEDS_JDK: &str = "this needs a JDK, version 17 or later";
pub const JAVA_SOURCE: &str = "scenarios/adapters/Adapter.java";

/// The flags that the head of `Adapter.java` gives and explains.
const JVM_FLAGS: &str = "-Dfile.encoding=UTF-8 -XX:+UseSerialGC -XX:-UsePerfData \
                         -XX:TieredStopAtLevel=1 -XX:+UnlockDiagnosticVMOptions \
                         -XX:GuaranteedSafepointInterval=0 -XX:AsyncDeflationInterval=0";

/// Makes a virtual environment called `name` from a requirements file, and returns its `python`.
pub fn python(name: &str, requirements: &Path) -> Result<PathBuf> {
    let folder = once(name, &read(requirements)?, |folder| {
        shell::run(pip(&virtual_environment(folder)?).arg("--requirement").arg(requirements))
    })?;
    Ok(python_in(&folder))
}

/// Makes one in `folder`, and returns its `python`.
pub fn virtual_environment(folder: &Path) -> Result<PathBuf> {
    let python = if cfg!(windows) { "python" } else { "python3" };
    shell::run(Command::new(python).args(["-m", "venv"]).arg(folder))
        .context("this needs Python 3.11 or later, with its venv module")?;
    Ok(python_in(folder))
}

fn python_in(environment: &Path) -> PathBuf {
    environment.join(if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" })
}

/// `pip install`, without its arguments.
pub fn pip(python: &Path) -> Command {
    let mut pip = Command::new(python);
    pip.args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check"]);
    pip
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

pub fn run_npm(folder: &Path, args: &[&str]) -> Result<()> {
    let mut npm = Command::new(if cfg!(windows) { "npm.cmd" } else { "npm" });
    npm.current_dir(folder).args(args).args(["--no-audit", "--no-fund", "--loglevel=error"]);
    shell::run(&mut npm).context("this needs Node.js and npm")
}

/// Builds the Go SDK's adapter, and returns the command for `--adapter`.
pub fn go_adapter() -> Result<String> {
    Ok(quote(go_module()?.join(format!("adapter{}", env::consts::EXE_SUFFIX))))
}

/// Builds actionlint, the linter for GitHub's workflows, and returns its path.
pub fn actionlint() -> Result<PathBuf> {
    const MODULE: &str = "github.com/rhysd/actionlint/cmd/actionlint@v1.7.12";
    let folder = once("actionlint", MODULE, |folder| {
        shell::run(Command::new("go").env("GOBIN", folder).args(["install", MODULE]))
            .context(NEEDS_GO)
    })?;
    Ok(folder.join("actionlint"))
}

/// A folder with the Go adapter's source, its pins and its program.
pub fn go_module() -> Result<PathBuf> {
    let files = ["scenarios/adapters/adapter.go", "xtask/peers/go/go.mod", "xtask/peers/go/go.sum"]
        .map(|file| shell::root().join(file));
    let pins: String = files.iter().map(|file| read(file)).collect::<Result<_>>()?;
    once("go", &pins, |folder| {
        for file in &files {
            fs::copy(file, folder.join(file.file_name().unwrap_or_default()))?;
        }
        shell::run(Command::new("go").current_dir(folder).args(["build", "-buildvcs=false"]))
            .context(NEEDS_GO)
    })
}

/// Builds the Java SDK's adapter, and returns the command for `--adapter`.
pub fn java_adapter(harness: &Path) -> Result<String> {
    let (source, jars) = (shell::root().join(JAVA_SOURCE), java_jars()?);
    let class_path = |folder: &Path| env::join_paths([&folder.join("adapter.jar"), &jars]);
    let command = |folder: &Path, flag: &str, file: &str| -> Result<String> {
        let (file, class_path) = (quote(folder.join(file)), quote(class_path(folder)?));
        // The JVM would warn of a stale archive on stdout, which carries the protocol.
        Ok(format!("java {JVM_FLAGS} -Xlog:disable {flag}={file} -cp {class_path} Adapter"))
    };
    // The archive of classes suits only the JVM that wrote it.
    let jvm = Command::new("java").arg("--version").output().context(NEEDS_JDK)?.stdout;
    let pins = format!("{}{}{JVM_FLAGS}{}", read(&source)?, pom()?, String::from_utf8_lossy(&jvm));
    let folder = once("java", &pins, |folder| {
        let jdk = |program: &str, args: &str| {
            let mut command = Command::new(program);
            command.current_dir(folder).args(args.split(' '));
            command
        };
        shell::run(jdk("javac", "-d classes -cp").arg(&jars).arg(&source)).context(NEEDS_JDK)?;
        shell::run(&mut jdk("jar", "--create --file adapter.jar -C classes ."))
            .context(NEEDS_JDK)?;
        // Every run starts a JVM. An archive of the classes that one run loads makes that faster.
        // The run's verdict does not matter here.
        Command::new(harness)
            .args(["run", "healthy-control", "--transport=http", "--revision=2025-11-25"])
            .args(["--jobs=1", "--adapter"])
            .arg(command(folder, "-XX:DumpLoadedClassList", "classes.txt")?)
            .output()?;
        let dump = "-Xshare:dump -Xlog:disable -XX:SharedClassListFile=classes.txt \
                    -XX:SharedArchiveFile=classes.jsa";
        shell::run(jdk("java", dump).args(JVM_FLAGS.split(' ')).arg("-cp").arg(class_path(folder)?))
    })?;
    command(&folder, "-XX:SharedArchiveFile", "classes.jsa")
}

/// Fetches the Java SDK and its dependencies, and returns their entry for a class path.
pub fn java_jars() -> Result<PathBuf> {
    let pom = pom()?;
    let folder = once("java-sdk", &pom, |folder| {
        fs::write(folder.join("pom.xml"), &pom)?;
        let mut maven = Command::new(if cfg!(windows) { "mvn.cmd" } else { "mvn" });
        maven.current_dir(folder).args(["--batch-mode", "--quiet", "--strict-checksums"]);
        shell::run(maven.args(["dependency:copy-dependencies", "-DoutputDirectory=lib"]))
            .context("this needs Maven 3, and a JDK, version 17 or later")
    })?;
    Ok(folder.join("lib").join("*"))
}

fn pom() -> Result<String> {
    read(&shell::root().join("xtask/peers/java/pom.xml"))
}

/// One word of a shell's command.
fn quote(word: impl AsRef<OsStr>) -> String {
    format!("'{}'", word.as_ref().to_string_lossy().replace('\'', r"'\''"))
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
