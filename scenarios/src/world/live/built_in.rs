//! The adapters that come with the binary. Each drives the package that the user has installed.

use std::{env, path::Path};

/// Ends the name of an adapter that turns its SDK's opt-in resilience settings on.
const RESILIENT: &str = "-resilient";

pub(crate) struct BuiltIn {
    pub name: &'static str,
    pub about: &'static str,
    pub source: &'static str,
    runtime: Runtime,
    /// Whether its SDK has settings for resilience that are off by default.
    has_resilient_mode: bool,
}

enum Runtime {
    /// Runs are forked from one process that has imported the adapter and these modules, which the
    /// package would import at first use. None of these imports starts a thread or a client.
    Python(&'static [&'static str]),
    Node,
    /// Compiled into this binary.
    Rust,
}

pub(crate) const BUILT_IN: &[BuiltIn] = &[
    BuiltIn {
        name: "python",
        about: "The Python SDK, `mcp` 2.x, from the active environment.",
        source: include_str!("../../../adapters/python.py"),
        runtime: Runtime::Python(&["anyio._backends._asyncio", "httpcore2", "jsonschema"]),
        has_resilient_mode: true,
    },
    BuiltIn {
        name: "typescript-sdk",
        about: "`@modelcontextprotocol/sdk` 1.x, from this folder's node_modules.",
        source: include_str!("../../../adapters/typescript-sdk.mjs"),
        runtime: Runtime::Node,
        has_resilient_mode: true,
    },
    BuiltIn {
        name: "typescript-client",
        about: "`@modelcontextprotocol/client` 2.x, from this folder's node_modules.",
        source: include_str!("../../../adapters/typescript-client.mjs"),
        runtime: Runtime::Node,
        has_resilient_mode: true,
    },
    BuiltIn {
        name: "hermes",
        about: "hermes-agent, from the active environment.",
        source: include_str!("../../../adapters/hermes.py"),
        runtime: Runtime::Python(&["anyio._backends._asyncio", "httpcore", "jsonschema"]),
        has_resilient_mode: false,
    },
    BuiltIn {
        name: "rmcp",
        about: "The Rust SDK on its own, as compiled into this binary.",
        source: include_str!("../../../adapters/rmcp.rs"),
        runtime: Runtime::Rust,
        has_resilient_mode: true,
    },
];

impl BuiltIn {
    /// The adapter, and the words that go before its command.
    pub fn named(name: &str) -> Option<(&'static Self, Vec<String>)> {
        let adapter = BUILT_IN.iter().find(|adapter| adapter.names().any(|it| it == name))?;
        let settings = ["env".into(), "MCP_CHAOS_SETTINGS=resilient".into()];
        Some((adapter, if name.ends_with(RESILIENT) { settings.into() } else { Vec::new() }))
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        let resilient = self.has_resilient_mode.then(|| format!("{}{RESILIENT}", self.name));
        [self.name.to_owned()].into_iter().chain(resilient)
    }

    /// The source goes in an argument, which needs no file and makes Node look for packages from
    /// the working directory.
    pub(super) fn command(&self) -> Vec<String> {
        match self.runtime {
            Runtime::Python(_) => vec![python(), "-c".into(), self.source.into()],
            Runtime::Rust => {
                let binary = env::current_exe().unwrap_or_else(|_| "mcp-chaos".into());
                [&binary.to_string_lossy(), "adapter", "--client", self.name].map(Into::into).into()
            }
            Runtime::Node => {
                ["node", "--input-type=module", "--eval", self.source].map(Into::into).into()
            }
        }
    }

    /// For a Python adapter, the modules that its package would import only at first use.
    pub(super) fn python_imports(&self) -> Option<&'static [&'static str]> {
        let Runtime::Python(modules) = self.runtime else { return None };
        Some(modules)
    }
}

/// The active virtual environment's interpreter, or else the one on the path.
fn python() -> String {
    let active = env::var_os("VIRTUAL_ENV").map(|folder| Path::new(&folder).join("bin/python"));
    active
        .filter(|python| python.exists())
        .map_or("python3".into(), |python| python.to_string_lossy().into())
}
