//! `mcp-chaos serve`.

mod narrator;

use std::{
    hash::Hash,
    io::{self, IsTerminal},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener},
    path::{Path, PathBuf},
    time::Duration,
};

use mcp_fault_servers::{FaultServer, Revision, Transport};
use mcp_resilient_client::config::ServerConfig;
use nix::unistd::Pid;
use serde_json::{Value, json};

use self::narrator::Narrator;
use super::{CommandResult, Error, client::FailOn, console::Console, signals};
use crate::{
    load::corpus,
    model::scenario::{Case, Matrix, Target},
    report::files::OutDir,
    serve::{
        self, Endpoint, Service,
        run_dir::{Claim, RunDir},
        upstream,
    },
    support::text::printable,
};

const EXAMPLES: &str = "\
Examples:
  mcp-chaos serve child-exit-mid-call --stdio
  mcp-chaos serve parked-self-probe --http 127.0.0.1:8931 --out report
  mcp-chaos serve hang-mid-call --http 8931 --upstream 'python my_server.py'

In a terminal, --stdio prints an entry for your client's configuration and shows the run. Started by
a client, it speaks MCP on standard input and output, and names the file with the verdict on
standard error.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = clap::ArgGroup::new("endpoint").required(true))]
pub(super) struct Args {
    /// A built-in scenario, or your own file
    #[arg(value_name = "NAME|FILE")]
    scenario: PathBuf,
    /// Serve as the client's child process
    #[arg(long, group = "endpoint")]
    stdio: bool,
    /// Listen at HOST:PORT, or at a PORT on loopback. Port 0 takes a free one
    #[arg(long, value_name = "ADDR", group = "endpoint")]
    http: Option<String>,
    /// With --http: speak the older HTTP+SSE
    #[arg(long, conflicts_with = "stdio")]
    sse: bool,
    /// With --stdio: show the run here, as in a terminal
    #[arg(long, conflicts_with = "http")]
    watch: bool,
    /// The scenario's variant [default: the first that fits]
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// The server's revision [default: 2025-11-25, where the scenario allows]
    #[arg(long, value_name = "DATE")]
    revision: Option<Revision>,
    /// The seed for faults that fire by chance
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Put the faults in front of this real server
    #[arg(long, value_name = "URL|COMMAND")]
    upstream: Option<String>,
    /// A header for the upstream URL, as 'Name: value'. ${VAR} is expanded
    #[arg(long, value_name = "HEADER", requires = "upstream")]
    upstream_header: Vec<String>,
    /// The least serious level of finding that fails the run
    #[arg(long, value_enum, value_name = "LEVEL", default_value_t)]
    fail_on: FailOn,
    /// Write report.json, junit.xml, report.html and the history here
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Be the run in the background for the client with this process id
    #[arg(long, hide = true, conflicts_with_all = ["http", "watch"])]
    behind: Option<i32>,
}

pub(super) fn run(args: &Args) -> CommandResult {
    let case = choose(args)?;
    if args.http.is_some() && case.scenario.server.tls {
        return Err("this scenario needs `run`, which tells the client whom to trust"
            .to_owned()
            .into());
    }
    let upstream =
        args.upstream.as_deref().map(|target| upstream::entry(target, &args.upstream_header));
    let (upstream, out) = (upstream.transpose()?, args.out.as_deref());
    out.map(OutDir::create).transpose()?;
    if let Some(address) = &args.http {
        return serve_run(args, case, upstream, out, |service| open_http(service, address));
    }
    let run_dir = RunDir::find(identity(args, &case)).map_err(cannot_serve)?;
    let is_watched = args.watch || io::stdin().is_terminal();
    if !is_watched && args.behind.is_none() {
        return run_as_child(&run_dir, out.unwrap_or(run_dir.path()), &case);
    }
    let claim = run_dir.claim().map_err(cannot_serve)?;
    let out = out.or((!is_watched).then(|| run_dir.path()));
    serve_run(args, case, upstream, out, |service| {
        open_stdio(service, &run_dir, &claim).map_err(cannot_serve)
    })
}

/// Serves until the verdict. `open` lets clients in, and returns the entry for their configuration.
fn serve_run(
    args: &Args,
    case: Case,
    upstream: Option<ServerConfig>,
    out: Option<&Path>,
    open: impl FnOnce(&mut Service) -> Result<Value, Error>,
) -> CommandResult {
    signals::watch();
    let narrator = Narrator { out, fail_on: args.fail_on.into(), has_upstream: upstream.is_some() };
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_serve)?;
    runtime.block_on(async {
        let mut service = Service::new(case, upstream).await?;
        let outcome = match (open(&mut service), args.behind) {
            (Err(error), _) => Err(error),
            (Ok(_), Some(client)) => {
                narrator.in_background(&mut service, Pid::from_raw(client)).await
            }
            (Ok(entry), None) => narrator.in_foreground(&mut service, &entry).await,
        };
        service.close().await;
        outcome
    })
}

fn cannot_serve(error: io::Error) -> Error {
    format!("cannot serve: {error}").into()
}

fn choose(args: &Args) -> Result<Case, Error> {
    let file = corpus::one(&args.scenario)?;
    let transports = if args.stdio {
        vec![Transport::Stdio]
    } else if args.sse {
        vec![Transport::Sse]
    } else {
        vec![Transport::Http, Transport::Sse]
    };
    let (variant, revisions) = (args.variant.clone(), args.revision.into_iter().collect());
    let cases = |matrix: Matrix| matrix.cases(&file.name, &file.scenario, args.seed);
    let fitting = cases(Matrix { variant, transports, revisions, live: true, ..Matrix::default() });
    let cause = match fitting
        .iter()
        .min_by_key(|case| (serve::why_unservable(case).is_some(), case.transport))
    {
        Some(case) => match serve::why_unservable(case) {
            Some(reason) => reason.to_owned(),
            None => return Ok(case.clone()),
        },
        None => {
            let describe = |case: &Case| {
                let variant = case
                    .variant
                    .as_ref()
                    .map(|name| format!("--variant {name}: "))
                    .unwrap_or_default();
                format!("\n  {variant}{} {}", case.transport, case.revision)
            };
            format!(
                "it runs only as{}",
                cases(Matrix::default()).iter().map(describe).collect::<String>()
            )
        }
    };
    Err(format!("cannot serve `{}` in that way: {cause}", file.name).into())
}

/// What makes two commands the same run.
fn identity<'a>(args: &'a Args, case: &Case) -> impl Hash + use<'a> {
    (json!(case).to_string(), &args.upstream, &args.upstream_header, &args.out, args.fail_on as u8)
}

/// Standard output belongs to the client here, so only standard error is written to.
fn run_as_child(run_dir: &RunDir, out: &Path, case: &Case) -> CommandResult {
    let log = std::path::absolute(out.join("serve.log")).map_err(cannot_serve)?;
    run_dir.ensure_running("--behind", &log).map_err(cannot_serve)?;
    let note =
        format!("mcp-chaos plays `{}`; its events and verdict go to {}", case.name, log.display());
    Console::note(printable(&note));
    Err(cannot_serve(run_dir.become_relay()))
}

fn open_stdio(service: &mut Service, run_dir: &RunDir, claim: &Claim) -> io::Result<Value> {
    service.open(Endpoint::Relays(claim.listen()?))?;
    Ok(json!({"command": std::env::current_exe()?.to_string_lossy(), "args": run_dir.relay_args()}))
}

fn open_http(service: &mut Service, address: &str) -> Result<Value, Error> {
    let socket = match address.strip_prefix(':').unwrap_or(address).parse::<u16>() {
        Ok(port) => TcpListener::bind((Ipv4Addr::LOCALHOST, port)),
        Err(_) => TcpListener::bind(address),
    };
    let socket = socket.map_err(|error| format!("cannot listen at `{address}`: {error}"))?;
    let mut bound = socket.local_addr().map_err(cannot_serve)?;
    if !bound.ip().is_loopback() {
        Console::note("other machines can reach this address, and through it any upstream server");
    }
    if bound.ip().is_unspecified() {
        bound.set_ip(if bound.is_ipv4() {
            IpAddr::V4(Ipv4Addr::LOCALHOST)
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    service.open(Endpoint::Http(socket)).map_err(cannot_serve)?;
    let case = service.case();
    let mut entry =
        json!({"type": case.transport, "url": format!("http://{bound}{}", FaultServer::PATH)});
    if let Some(token) = case.server(Target::Main).bearer(Duration::ZERO) {
        entry["headers"] = json!({"Authorization": format!("Bearer {token}")});
    }
    Ok(entry)
}
