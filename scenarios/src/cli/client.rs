//! The options that choose the client under test and how it is run, for `run` and `explore` alike.

use std::num::NonZeroUsize;

use clap::ValueEnum;

use super::{Error, console::Console};
use crate::{
    load::did_you_mean,
    model::check::Level,
    run::runner::{Client, Runner},
    subject::{mutants, reference::Reference},
    world::{
        live::{Adapter, BUILT_IN, BuiltIn, ClockMode},
        sim,
    },
};

const MAX_JOBS: usize = 256;

#[derive(clap::Args)]
#[command(next_help_heading = "The client")]
pub(super) struct ClientArgs {
    /// reference (the default), mutant:NAME, or a built-in adapter
    #[arg(long, value_name = "NAME", conflicts_with = "adapter")]
    client: Option<String>,
    /// Any other client: the command that starts its adapter
    #[arg(long, value_name = "COMMAND")]
    adapter: Option<String>,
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

fn jobs(text: &str) -> Result<NonZeroUsize, String> {
    let jobs = text.parse().ok().filter(|jobs: &NonZeroUsize| jobs.get() <= MAX_JOBS);
    jobs.ok_or(format!("it must be from 1 to {MAX_JOBS}"))
}

impl ClientArgs {
    pub fn jobs(&self, runner: &Runner) -> NonZeroUsize {
        self.jobs.unwrap_or_else(|| runner.client.jobs())
    }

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
        if let Some(command) = &self.adapter {
            return Ok(live(Adapter::from_command(command, self.clock)?));
        } else if let Some(adapter) = BuiltIn::named(name) {
            return Ok(live(Adapter::built_in(adapter, self.clock)?));
        } else if let Some(reference) = Reference::named(name) {
            let client = if self.as_outsider { reference.into_outsider() } else { reference };
            return Ok(Client::simulated(client));
        }
        let others =
            BUILT_IN.iter().map(|adapter| adapter.name).chain(["reference"]).map(str::to_owned);
        let names = mutants::names().map(|mutant| format!("mutant:{mutant}")).chain(others);
        let help = did_you_mean(name, names)
            .unwrap_or_else(|| "`mcp-chaos list --clients` shows the names".to_owned());
        Err(format!("no client is called `{name}`; {help}").into())
    }

    /// The arguments that choose this client again.
    pub fn replay(&self) -> Vec<&str> {
        let fail_on = match self.fail_on {
            FailOn::Must => Some("must"),
            FailOn::Should => Some("should"),
            FailOn::Practice => None,
        };
        let options = [
            ("--client", self.client.as_deref()),
            ("--adapter", self.adapter.as_deref()),
            ("--clock", (self.clock == ClockMode::Real).then_some("real")),
            ("--fail-on", fail_on),
        ];
        let options = options.into_iter().filter_map(|(flag, value)| Some([flag, value?]));
        options.flatten().chain(self.as_outsider.then_some("--as-outsider")).collect()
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
