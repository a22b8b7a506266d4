//! The options that choose the client under test and how it is run, for `run` and `explore` alike.

use std::{num::NonZeroUsize, path::Path};

use clap::ValueEnum;
use serde_json::json;

use super::{Error, console::Console, signals};
use crate::{
    hosted::{
        agent::{Recipe, isolation},
        bridge::Bridge,
    },
    load::did_you_mean,
    model::check::Level,
    run::runner::{Client, Runner},
    subject::{mutants, reference::Reference},
    world::{
        live::{Adapter, BUILT_IN, BuiltIn, ClockMode, Start, UNSUPPORTED},
        sim,
    },
};

const MAX_JOBS: usize = 256;

#[derive(clap::Args)]
#[command(next_help_heading = "The client")]
pub(super) struct ClientArgs {
    /// reference (the default), mutant:NAME, or a built-in adapter
    #[arg(long, value_name = "NAME", group = "which")]
    client: Option<String>,
    /// Any other client: the command that starts its adapter
    #[arg(long, value_name = "COMMAND", group = "which")]
    adapter: Option<String>,
    /// For a Python adapter: make its imports once, and fork each run from that process
    #[arg(long, requires = "adapter")]
    fork: bool,
    /// A finished agent on the PATH: codex, gemini, opencode or hermes; or a recipe file
    #[arg(long, value_name = "NAME|FILE", group = "which")]
    agent: Option<String>,
    /// A stdio bridge or gateway: its command, in which {url} stands for the fault server
    #[arg(long, value_name = "COMMAND", group = "which", value_parser = bridge)]
    bridge: Option<BridgeCommand>,
    /// Run an agent without a network namespace, where the system gives none. Only its settings
    /// then keep it from calling out
    #[arg(long, requires = "agent")]
    no_network_isolation: bool,
    /// Judge the reference client or a mutant as anyone else's client is judged
    #[arg(long)]
    as_outsider: bool,
    /// For adapters: skip the time in which the client is idle, or wait it out
    #[arg(long, value_enum, default_value_t)]
    clock: ClockMode,
    /// In simulation: tick through idle time. The history is the same, and it is far slower
    #[arg(long)]
    no_skip: bool,
    /// The least serious level of finding that fails a run
    #[arg(long, value_enum, value_name = "LEVEL", default_value_t)]
    fail_on: FailOn,
    /// How many runs to make at a time [default: one for each core, and more for adapters]
    #[arg(long, short, value_name = "N", value_parser = jobs)]
    jobs: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub(super) enum FailOn {
    Must,
    Should,
    #[default]
    Practice,
}

impl From<FailOn> for Level {
    fn from(fail_on: FailOn) -> Self {
        match fail_on {
            FailOn::Must => Self::Must,
            FailOn::Should => Self::Should,
            FailOn::Practice => Self::Practice,
        }
    }
}

#[derive(Clone)]
struct BridgeCommand {
    typed: String,
    /// For replay commands, which reach the reports.
    shown: String,
}

fn bridge(typed: &str) -> Result<BridgeCommand, String> {
    Ok(BridgeCommand { typed: typed.to_owned(), shown: Bridge::new(typed)?.shown_command() })
}

fn jobs(text: &str) -> Result<NonZeroUsize, String> {
    let jobs = text.parse().ok().filter(|jobs: &NonZeroUsize| jobs.get() <= MAX_JOBS);
    jobs.ok_or(format!("it must be from 1 to {MAX_JOBS}"))
}

impl ClientArgs {
    pub fn jobs(&self, runner: &Runner) -> NonZeroUsize {
        self.jobs.unwrap_or_else(|| runner.client.jobs())
    }

    pub fn is_agent(&self) -> bool {
        self.agent.is_some()
    }

    /// This takes over Ctrl-C too. The process must have only one thread.
    pub fn runner(&self) -> Result<Runner, Error> {
        let client = self.client()?;
        if !client.is_live() && !sim::EXACT_REPLAY {
            Console::note(
                "ties may replay differently in this build; for exact replay, install it with \
                 --config 'build.rustflags=[\"--cfg\",\"tokio_unstable\"]'",
            );
        }
        let idle_time = if self.no_skip { sim::IdleTime::Tick } else { sim::IdleTime::Skip };
        Ok(Runner { client, idle_time, fail_on: self.fail_on.into() })
    }

    fn client(&self) -> Result<Client, Error> {
        let name = self.client.as_deref().unwrap_or("reference");
        let live = |adapter: Adapter| {
            if let Some(notice) = adapter.notice() {
                Console::note(notice);
            }
            Client::Live(Box::new(if self.as_outsider { adapter.into_outsider() } else { adapter }))
        };
        let agent = self.agent.as_deref().map(|agent| self.agent_args(agent)).transpose()?;
        signals::watch();
        if let Some(args) = agent {
            return Ok(live(Adapter::hosted(args, self.clock)?));
        } else if let Some(command) = &self.bridge {
            let args = vec!["adapter".to_owned(), format!("--bridge={}", command.typed)];
            return Ok(live(Adapter::hosted(args, self.clock)?));
        } else if let Some(command) = &self.adapter {
            let start = if self.fork { Start::Forked } else { Start::Fresh };
            return Ok(live(Adapter::from_command(command, self.clock, start)?));
        } else if let Some((adapter, prefix)) = BuiltIn::named(name) {
            return Ok(live(Adapter::built_in(adapter, prefix, self.clock)?));
        } else if let Some(reference) = Reference::named(name) {
            let client = if self.as_outsider { reference.into_outsider() } else { reference };
            return Ok(Client::simulated(client));
        }
        let others = BUILT_IN.iter().flat_map(BuiltIn::names).chain(["reference".to_owned()]);
        let names = mutants::names().map(|mutant| format!("mutant:{mutant}")).chain(others);
        let as_agent = Recipe::find(Path::new(name)).map(|_| format!("use `--agent {name}`"));
        let help = (as_agent.ok())
            .or_else(|| did_you_mean(name, names))
            .unwrap_or_else(|| "`mcp-chaos list --clients` shows the names".to_owned());
        Err(format!("no client is called `{name}`; {help}").into())
    }

    /// Cuts this process off from the network, and gives the arguments of the agent's adapter.
    fn agent_args(&self, selector: &str) -> Result<Vec<String>, Error> {
        if cfg!(not(unix)) {
            return Err(UNSUPPORTED.to_owned().into());
        }
        let recipe = Recipe::find(Path::new(selector))?;
        let agent = json!([recipe, recipe.program()?.to_string_lossy()]);
        if self.no_network_isolation {
            Console::note("the agent can reach the network; only its settings keep it from that");
        } else if let Err(cause) = isolation::leave_the_network() {
            return Err(format!(
                "cannot put the agent in a network namespace with only loopback: {cause}\n\
                 To rely on its settings alone to keep it from calling out, add \
                 --no-network-isolation"
            )
            .into());
        }
        Ok(vec!["adapter".to_owned(), format!("--agent={agent}")])
    }

    /// The arguments that choose this client again.
    pub fn replay(&self) -> Vec<&str> {
        let fail_on = match self.fail_on {
            FailOn::Must => Some("must"),
            FailOn::Should => Some("should"),
            FailOn::Practice => None,
        };
        let clock = match self.clock {
            ClockMode::Skip => None,
            ClockMode::Trace => Some("trace"),
            ClockMode::Real => Some("real"),
        };
        let options = [
            ("--client", self.client.as_deref()),
            ("--adapter", self.adapter.as_deref()),
            ("--agent", self.agent.as_deref()),
            ("--bridge", self.bridge.as_ref().map(|it| it.shown.as_str())),
            ("--clock", clock),
            ("--fail-on", fail_on),
        ];
        let options = options.into_iter().filter_map(|(flag, value)| Some([flag, value?]));
        (options.flatten())
            .chain(self.fork.then_some("--fork"))
            .chain(self.as_outsider.then_some("--as-outsider"))
            .chain(self.no_network_isolation.then_some("--no-network-isolation"))
            .collect()
    }
}

/// A command that runs `mcp-chaos run` with `args`, as it would be typed into a POSIX shell.
pub(super) fn run_command<'a>(args: impl IntoIterator<Item = &'a str>) -> String {
    // `cargo xtask chaos` sets this, as its users have no `mcp-chaos` on their path.
    let program =
        std::env::var("MCP_CHAOS_RUN_COMMAND").unwrap_or_else(|_| "mcp-chaos run".to_owned());
    let quoted = args.into_iter().map(|arg| shlex::try_quote(arg).unwrap_or_default());
    quoted.fold(program, |command, arg| format!("{command} {arg}"))
}
