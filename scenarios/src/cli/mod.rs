//! The command line. It is public only for the binary's sake, and is no part of the library's
//! promise.

mod adapter;
mod adapters;
mod author;
mod browse;
mod client;
mod console;
mod explain;
mod explore;
mod mutants;
mod reports;
mod run;
#[cfg_attr(not(unix), path = "no_serve.rs")]
mod serve;
mod signals;
mod timeline;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::console::Console;
#[cfg(unix)]
use crate::world::live;
use crate::{load::LoadError, model::check::Verdict, support::text::printable};

const EXAMPLES: &str = "\
Examples:
  mcp-chaos run                                   Run every scenario against the reference client
  mcp-chaos run --client python --out report      Validate the Python SDK, and write a report
  mcp-chaos run auth --adapter 'node adapter.js'  Validate your own client on one theme
  mcp-chaos run --agent codex                     Validate a finished agent, with no model or key
  mcp-chaos new my-outage.toml                    Start a scenario of your own

Exit status: 0 passed; 1 a check failed; 2 bad usage or input; 3 inconclusive, or nothing passed.";

/// The resilience test for MCP clients: days of server faults, replayed in milliseconds.
#[derive(Parser)]
#[command(name = "mcp-chaos", version, after_help = EXAMPLES, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run scenarios against a client and judge it
    Run(run::Args),
    /// Generate scenarios, and shrink each failure to a small file
    Explore(explore::Args),
    /// Explain a rule of the checks, or list them
    Explain(explain::Args),
    /// Set the problems of several versions or clients side by side
    Compare(reports::CompareArgs),
    /// Join the outputs of several shards into one report
    Merge(reports::MergeArgs),
    /// List the scenarios
    List(browse::ListArgs),
    /// Print a scenario's file
    Show(browse::ShowArgs),
    /// Play a scenario's faults in real time, to a client that cannot be scripted
    Serve(serve::Args),
    /// Print a saved history as a timeline, and judge it again
    Timeline(timeline::Args),
    /// Be an adapter: the reference client on real sockets and processes, driven through standard
    /// input
    Adapter(adapter::Args),
    /// Prove that each scenario catches the mutants that it names
    Mutants(mutants::Args),
    /// Start a new scenario file
    New(author::NewArgs),
    /// Check scenario files without running them
    Validate(author::ValidateArgs),
    /// Print a built-in adapter or an agent's recipe, to start your own from
    Template(adapters::TemplateArgs),
    /// Check that an adapter keeps to the protocol
    CheckAdapter(adapters::CheckArgs),
    #[cfg(unix)]
    #[command(hide = true)]
    Relay(live::Relay),
    #[cfg(unix)]
    #[command(hide = true, alias = "warden")]
    Reaper(live::Reaper),
    /// Print the JSON Schema of scenario files, for editors
    Schema,
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// The exit statuses. Scripts rely on these.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Exit {
    Passed = 0,
    Failed = 1,
    BadInput = 2,
    Inconclusive = 3,
}

impl From<Verdict> for Exit {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Pass => Self::Passed,
            Verdict::Fail => Self::Failed,
            Verdict::Inconclusive | Verdict::Skip => Self::Inconclusive,
        }
    }
}

/// Why a command could not do its work, in words that are safe to print. Its exit status is 2.
struct Error(String);

impl From<String> for Error {
    fn from(message: String) -> Self {
        Self(message.lines().map(printable).collect::<Vec<_>>().join("\n"))
    }
}

impl From<LoadError> for Error {
    fn from(error: LoadError) -> Self {
        error.to_string().into()
    }
}

type CommandResult = Result<Exit, Error>;

/// Runs the `mcp-chaos` command with this process's arguments.
pub fn main() -> ExitCode {
    let result = match Cli::try_parse() {
        Ok(cli) => execute(cli.command),
        Err(usage) if usage.use_stderr() => usage.exit(),
        Err(help) => {
            Console::check(help.print());
            Ok(Exit::Passed)
        }
    };
    let exit = result.and_then(|exit| Console::finish().map(|()| exit)).unwrap_or_else(|error| {
        Console::error(&error);
        Exit::BadInput
    });
    ExitCode::from(exit as u8)
}

fn execute(command: Command) -> CommandResult {
    match command {
        Command::Run(args) => run::run(&args),
        Command::Explore(args) => explore::run(&args),
        Command::Explain(args) => explain::run(&args),
        Command::Compare(args) => reports::compare(&args),
        Command::Merge(args) => reports::merge(&args),
        Command::List(args) => browse::list(&args),
        Command::Show(args) => browse::show(&args),
        Command::Serve(args) => serve::run(&args),
        Command::Timeline(args) => timeline::run(&args),
        Command::Adapter(args) => adapter::run(&args),
        Command::Mutants(args) => mutants::run(&args),
        Command::New(args) => author::new(&args),
        Command::Validate(args) => author::validate(&args),
        Command::Template(args) => adapters::template(&args),
        Command::CheckAdapter(args) => adapters::check(&args),
        #[cfg(unix)]
        Command::Relay(relay) => {
            relay.run().map(|()| Exit::Passed).map_err(|error| format!("relay: {error}").into())
        }
        #[cfg(unix)]
        Command::Reaper(reaper) => {
            reaper.run().map(|()| Exit::Passed).map_err(|error| format!("reaper: {error}").into())
        }
        Command::Schema => author::schema(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "mcp-chaos", &mut script);
            Console::verbatim(&String::from_utf8_lossy(&script));
            Ok(Exit::Passed)
        }
    }
}
