//! The pinned clients, and how each is installed and run.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{install, shell};

/// The agents and the bridge need this version of Node.js.
const NODE: u32 = 22;

#[derive(Clone, Copy)]
pub(super) struct Client {
    /// Names its column and its report.
    pub name: &'static str,
    pub package: &'static str,
    pub group: Group,
    /// Its section of `docs/client-findings.md`.
    pub heading: &'static str,
    /// The option that chooses it, and its value. A compiled adapter's command is found later.
    option: [&'static str; 2],
    pins: Pins,
    /// The only scenarios that it runs, if not its default ones.
    pub only: &'static [&'static str],
}

/// Each has tables of its own.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Group {
    Sdks,
    ResilientSdks,
    Agents,
}

/// Where its version is pinned. Paths are under `xtask/peers/`.
#[derive(Clone, Copy)]
enum Pins {
    /// The name of the installation, and its requirements.
    Python(&'static str, &'static str),
    Npm(&'static str),
    Go,
    Java,
    /// The workspace's `Cargo.lock`.
    Cargo,
}

const fn sdk(
    [name, package]: [&'static str; 2],
    adapter: &'static str,
    pins: Pins,
    heading: &'static str,
) -> Client {
    let option = [if adapter.is_empty() { "--adapter" } else { "--client" }, adapter];
    Client { name, package, group: Group::Sdks, heading, option, pins, only: &[] }
}

const fn resilient(name: &'static str, sdk: Client) -> Client {
    Client { name, group: Group::ResilientSdks, only: RESILIENCE_SCENARIOS, ..sdk }
}

const fn agent([name, package]: [&'static str; 2], pins: Pins, heading: &'static str) -> Client {
    let option = ["--agent", name];
    Client { name, package, group: Group::Agents, heading, option, pins, only: &[] }
}

const PYTHON: Client = sdk(
    ["python", "mcp"],
    "python",
    Pins::Python("python", "python/requirements.txt"),
    "Python SDK (`mcp`)",
);
const TS_SDK: Client = sdk(
    ["ts-sdk", "@modelcontextprotocol/sdk"],
    "typescript-sdk",
    Pins::Npm("typescript"),
    "TypeScript SDK 1.x (`@modelcontextprotocol/sdk`)",
);
const TS_CLIENT: Client = sdk(
    ["ts-client", "@modelcontextprotocol/client"],
    "typescript-client",
    Pins::Npm("typescript"),
    "TypeScript SDK 2.x (`@modelcontextprotocol/client`)",
);
const RMCP: Client = sdk(["rmcp", "rmcp"], "rmcp", Pins::Cargo, "Rust SDK (`rmcp`)");
const GO: Client = sdk(["go", "go-sdk"], "", Pins::Go, "Go SDK (`go-sdk`)");
const HERMES: Client = agent(
    ["hermes", "hermes-agent"],
    Pins::Python("hermes-0.19", "hermes/0.19.0.txt"),
    "hermes-agent 0.19",
);

pub(super) const CLIENTS: &[Client] = &[
    PYTHON,
    TS_SDK,
    TS_CLIENT,
    RMCP,
    GO,
    sdk(["java", "io.modelcontextprotocol.sdk:mcp"], "", Pins::Java, "Java SDK (`mcp`)"),
    resilient("python-resilient", PYTHON),
    resilient("ts-sdk-resilient", TS_SDK),
    resilient("ts-client-resilient", TS_CLIENT),
    resilient("rmcp-resilient", RMCP),
    resilient("go-resilient", GO),
    agent(["codex", "@openai/codex"], Pins::Npm("codex"), "Codex"),
    agent(["gemini", "@google/gemini-cli"], Pins::Npm("agents"), "Gemini CLI"),
    agent(["opencode", "opencode-linux-x64"], Pins::Npm("agents"), "opencode"),
    HERMES,
    Client {
        name: "hermes-0.19",
        option: ["--client", "hermes"],
        only: HERMES_SCENARIOS,
        ..HERMES
    },
    Client {
        name: "hermes-0.17",
        heading: "hermes-agent 0.17",
        option: ["--client", "hermes"],
        pins: Pins::Python("hermes-0.17", "hermes/0.17.0.txt"),
        only: SUPERVISOR_SCENARIOS,
        ..HERMES
    },
    Client {
        option: ["--bridge", "mcp-remote {url}"],
        only: &["core", "sse", "reply-lost-after-run", "resume-after-retry", "retry-after"],
        ..agent(["mcp-remote", "mcp-remote"], Pins::Npm("agents"), "mcp-remote")
    },
];

/// Those on which some SDK's opt-in settings bear.
const RESILIENCE_SCENARIOS: &[&str] = &[
    "busy-server",
    "default-timeouts",
    "discover-hangs-over-http",
    "endless-progress",
    "form-takes-minutes",
    "get-stream-dropped",
    "hang-at-handshake",
    "healthy-control",
    "json-reply-cut",
    "long-call",
    "ping-dropped",
    "ping-errors",
    "resume-refused",
    "silent-after-handshake",
    "slow-with-progress",
];

/// What changed between the two releases of hermes-agent, or did not.
const SUPERVISOR_SCENARIOS: &[&str] = &[
    "healthy-control",
    "parked-self-probe",
    "tools-return-on-revival",
    "ping-dropped",
    "child-exit-mid-call",
];

/// Those that show a known fault. Each of its waiting calls polls in a thread of its own, so a
/// scenario with dozens of them leaves no idle time to skip, and takes many minutes.
const HERMES_SCENARIOS: &[&str] = &[
    "busy-server",
    "call-gets-500",
    "child-exit-mid-call",
    "child-ignores-eof",
    "close-during-handshake",
    "close-with-calls-in-flight",
    "day-long-outage",
    "down-at-start",
    "empty-cursor-advances",
    "endless-event",
    "errors-are-answers",
    "forbidden-call",
    "get-stream-conflict",
    "get-stream-ends-at-once",
    "grandchild-holds-pipe",
    "healthy-control",
    "hung-call-hides-death",
    "invalid-utf8",
    "json-reply-cut",
    "launcher-hides-server",
    "list-changed-storm",
    "parked-self-probe",
    "ping-dropped",
    "ping-errors",
    "refresh-during-restart",
    "refresh-fails",
    "reply-lost-after-run",
    "reply-stream-cut",
    "retry-after-at-handshake",
    "sockets-go-silent",
    "tools-return-on-revival",
];

/// Installs each pinned release of hermes-agent, and returns their virtual environments.
pub fn hermes_environments() -> Result<Vec<PathBuf>> {
    let install = |client: &Client| match client.pins {
        Pins::Python(name, file) if client.option == ["--client", "hermes"] => {
            Some(python_environment(name, file))
        }
        _ => None,
    };
    CLIENTS.iter().rev().filter_map(install).collect()
}

/// Installs the pinned Python SDK, and returns its virtual environment.
pub fn python_sdk_environment() -> Result<PathBuf> {
    let Pins::Python(name, file) = PYTHON.pins else { unreachable!("it is a Python package") };
    python_environment(name, file)
}

fn pinned(path: &str) -> PathBuf {
    shell::root().join("xtask/peers").join(path)
}

fn python_environment(name: &str, requirements: &str) -> Result<PathBuf> {
    let python = install::python(name, &pinned(requirements))?;
    Ok(python.ancestors().nth(2).context("no virtual environment")?.to_owned())
}

impl Client {
    /// For a client that does not state its own.
    pub fn pinned_version(&self) -> Option<String> {
        let Pins::Npm(folder) = self.pins else { return None };
        let manifest = std::fs::read(pinned(folder).join("package.json")).ok()?;
        let manifest: Value = serde_json::from_slice(&manifest).ok()?;
        Some(manifest["dependencies"][self.package].as_str()?.to_owned())
    }

    /// `selection` is arguments of `mcp-chaos run`.
    pub fn run(&self, binary: &Path, selection: &[&str], out: &Path) -> Result<()> {
        let (mut command, mut programs) = (Command::new(binary), Vec::new());
        let mut value = self.option[1].to_owned();
        match self.pins {
            Pins::Cargo => {}
            Pins::Go => value = install::go_adapter()?,
            Pins::Java => value = install::java_adapter(binary)?,
            Pins::Python(name, file) => {
                let environment = python_environment(name, file)?;
                programs.push(environment.join("bin"));
                command.env("VIRTUAL_ENV", environment);
            }
            Pins::Npm(folder) => {
                let installed = install::npm(folder, &pinned(folder))?;
                if self.group == Group::Agents {
                    let node = install::node(NODE)?;
                    programs.extend(node.parent().filter(|it| it.is_absolute()).map(Into::into));
                    // `opencode-ai` is only an install script, which picks a package such as this.
                    programs.push(installed.join("node_modules/opencode-linux-x64/bin"));
                    programs.push(installed.join("node_modules/.bin"));
                }
                command.current_dir(installed);
            }
        }
        match (self.group, self.pins) {
            (Group::ResilientSdks, Pins::Go) => _ = command.env("MCP_CHAOS_SETTINGS", "resilient"),
            (Group::ResilientSdks, _) => value += "-resilient",
            _ => {}
        }
        programs.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
        eprintln!("Running {}; the report goes to {}", self.name, out.display());
        command.env("PATH", env::join_paths(programs)?).arg("run").args(selection);
        command.args([self.option[0], &value, "--out"]).arg(out);
        let status = command.stdout(Stdio::null()).status()?;
        // Failed and inconclusive runs are results.
        ensure!(
            matches!(status.code(), Some(0 | 1 | 3)),
            "the run of {} ended with {status}",
            self.name
        );
        Ok(())
    }
}
