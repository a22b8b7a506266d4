//! `mcp-chaos serve`.

use std::{
    collections::BTreeSet,
    io::{self, IsTerminal},
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    time::Duration,
};

use mcp_fault_servers::{FaultServer, Revision, Transport};
use nix::{sys::signal, unistd::Pid};
use serde_json::{Value, json};

use super::{Error, Exit, Outcome, client::FailOn, console::Console, timeline};
use crate::{
    interrupt,
    report::{
        files::OutDir,
        terminal::{DOUBTFUL, GOOD, status},
        transcript,
    },
    scenario::{Case, Matrix, Target, Verb, corpus},
    serve::{
        self, Door, Service,
        home::{self, Home},
        upstream,
    },
    text::{length, printable},
};

/// How long a run in the background stays, once nobody seems to need it.
const LINGER: Duration = Duration::from_secs(30);
/// A client that has had no child for this long may have left, so the verdict so far is written.
const PAUSE: Duration = Duration::from_millis(500);

const EXAMPLES: &str = "\
Examples:
  mcp-chaos serve child-exit-mid-call --stdio
  mcp-chaos serve parked-self-probe --http 127.0.0.1:8931 --out report
  mcp-chaos serve hang-mid-call --http 8931 --upstream 'python my_server.py'

In a terminal, --stdio prints an entry for your client's configuration and shows the run. Started by a client, it
speaks MCP on standard input and output, and names the file with the verdict on standard error.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = clap::ArgGroup::new("door").required(true))]
pub(super) struct Args {
    /// A built-in scenario, or your own file
    #[arg(value_name = "NAME|FILE")]
    scenario: PathBuf,
    /// Serve as the client's child process
    #[arg(long, group = "door")]
    stdio: bool,
    /// Listen at HOST:PORT, or at a PORT on loopback. Port 0 takes a free one
    #[arg(long, value_name = "ADDR", group = "door")]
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

pub(super) fn run(args: &Args) -> Outcome {
    let case = choose(args)?;
    let upstream = args.upstream.as_deref().map(|target| upstream::entry(target, &args.upstream_header));
    let upstream = upstream.transpose()?;
    let home = args.stdio.then(|| Home::find(identity(args, &case))).transpose().map_err(cannot_serve)?;
    let is_child = args.stdio && args.behind.is_none() && !args.watch && !io::stdin().is_terminal();
    let own_folder = home.as_ref().filter(|_| is_child || args.behind.is_some()).map(Home::path);
    let out = args.out.as_deref().or(own_folder);
    let writable = out.map(OutDir::create).transpose()?;
    if let Some((home, out)) = home.as_ref().zip(writable).filter(|_| is_child) {
        return be_the_child(home, &out, &case).map_err(cannot_serve);
    }

    let claim = home.as_ref().map(Home::claim).transpose().map_err(cannot_serve)?;
    interrupt::watch();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_serve)?;
    runtime.block_on(async {
        let mut service = Service::new(case, upstream).await?;
        let outcome = async {
            let entry = match home.as_ref().zip(claim.as_ref()) {
                Some((home, claim)) => open_stdio(&mut service, home, claim).map_err(cannot_serve)?,
                None => open_http(&mut service, args.http.as_deref().unwrap_or_default())?,
            };
            let referee = Referee { args, out };
            match args.behind {
                Some(client) => referee.in_background(&mut service, Pid::from_raw(client)).await,
                None => referee.in_foreground(&mut service, &entry).await,
            }
        };
        let outcome = outcome.await;
        service.close().await;
        outcome
    })
}

fn cannot_serve(error: io::Error) -> Error {
    format!("cannot serve: {error}").into()
}

fn choose(args: &Args) -> Result<Case, Error> {
    let file = corpus::one(&args.scenario)?;
    let transports = match (args.stdio, args.sse) {
        (true, _) => vec![Transport::Stdio],
        (_, true) => vec![Transport::Sse],
        _ => vec![Transport::Http, Transport::Sse],
    };
    let (variant, revisions) = (args.variant.clone(), args.revision.into_iter().collect());
    let cases = |matrix: Matrix| matrix.cases(&file.name, &file.scenario, args.seed);
    let fitting = cases(Matrix { variant, transports, revisions, live: true });
    let cause = match fitting.iter().min_by_key(|case| (serve::obstacle(case).is_some(), case.transport)) {
        Some(case) => match serve::obstacle(case) {
            Some(obstacle) => obstacle.to_owned(),
            None => return Ok(case.clone()),
        },
        None => {
            let describe = |case: &Case| {
                let variant =
                    case.variant.as_ref().map(|name| format!("--variant {name}: ")).unwrap_or_default();
                format!("\n  {variant}{} {}", case.transport, case.revision)
            };
            format!("it runs only as{}", cases(Matrix::default()).iter().map(describe).collect::<String>())
        }
    };
    Err(format!("cannot serve `{}` in that way: {cause}", file.name).into())
}

/// What makes two commands the same run.
fn identity<'a>(args: &'a Args, case: &Case) -> impl std::hash::Hash + use<'a> {
    (json!(case).to_string(), &args.upstream, &args.upstream_header, &args.out, args.fail_on as u8)
}

/// Standard output belongs to the client here, so only standard error is written to.
fn be_the_child(home: &Home, out: &OutDir, case: &Case) -> io::Result<Exit> {
    let log = std::path::absolute(out.path().join("serve.log"))?;
    home.ensure_running("--behind", &log)?;
    let note = format!("mcp-chaos plays `{}`; its events and verdict go to {}", case.name, log.display());
    Console::note(printable(&note));
    match home.become_relay()? {}
}

/// Returns the entry for the client's configuration.
fn open_stdio(service: &mut Service, home: &Home, claim: &home::Claim) -> io::Result<Value> {
    service.open(Door::Relays(claim.listen()?))?;
    Ok(json!({"command": std::env::current_exe()?.to_string_lossy(), "args": home.relay_args()}))
}

/// Returns the entry for the client's configuration.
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
            Ipv4Addr::LOCALHOST.into()
        } else {
            std::net::Ipv6Addr::LOCALHOST.into()
        });
    }
    service.open(Door::Http(socket)).map_err(cannot_serve)?;
    let case = service.case();
    let mut entry = json!({"type": case.transport, "url": format!("http://{bound}{}", FaultServer::PATH)});
    if let Some(token) = case.server(Target::Main).bearer(Duration::ZERO) {
        entry["headers"] = json!({"Authorization": format!("Bearer {token}")});
    }
    Ok(entry)
}

/// Shows a run and gives its verdict.
struct Referee<'a> {
    args: &'a Args,
    out: Option<&'a Path>,
}

impl Referee<'_> {
    async fn in_foreground(&self, service: &mut Service, entry: &Value) -> Outcome {
        self.announce(service.case(), entry["url"].as_str().unwrap_or("stdio"));
        Console::line("Add this to your client's configuration:\n");
        format!("{:#}\n\n", json!({"mcpServers": {"chaos": entry}}))
            .lines()
            .map(printable)
            .for_each(Console::line);
        Console::line("The clock starts when it connects. Ctrl-C gives the verdict early.\n");
        while !service.is_over() && !interrupt::is_requested() {
            show_events(service).await?;
        }
        self.conclude(service)
    }

    /// After the verdict the server stays, healthy, so that a respawn does not begin the faults again.
    async fn in_background(&self, service: &mut Service, client: Pid) -> Outcome {
        home::detach().map_err(cannot_serve)?;
        self.announce(service.case(), "stdio");
        Console::line(format_args!("`kill {}` ends this run and gives its verdict.\n", std::process::id()));
        let is_stopped = |service: &Service| {
            let signs = [service.is_over(), !service.has_connections(), signal::kill(client, None).is_err()];
            let is_needless = signs.into_iter().filter(|&sign| sign).count() >= 2;
            interrupt::is_requested() || (is_needless && service.quiet_for() >= LINGER)
        };
        let mut has_news = false;
        while !service.is_over() && !is_stopped(service) {
            has_news |= show_events(service).await?;
            if has_news && !service.has_connections() && service.quiet_for() >= PAUSE {
                Console::line(status(DOUBTFUL, "So far", "no child is running; if the client has left:"));
                self.report(service)?;
                has_news = false;
            }
        }
        let outcome = self.conclude(service);
        while !is_stopped(service) {
            service.tick().await.map_err(cannot_serve)?;
        }
        outcome
    }

    fn announce(&self, case: &Case, place: &str) {
        let variant = case.variant.as_ref().map(|variant| format!("/{variant}")).unwrap_or_default();
        let what = format!("{}{variant} ({}) on {place}", case.name, case.revision);
        Console::line(status(GOOD, "Serving", printable(&what)));
        let calls = case.scenario.steps.iter().filter(|step| step.verb == Verb::Call);
        let tools: BTreeSet<_> = calls.map(|step| step.tool()).chain(["echo"]).collect();
        let tools = tools.iter().map(|tool| format!("`{tool}`")).collect::<Vec<_>>().join(" and ");
        let tools = match self.args.upstream {
            Some(_) => "a tool".to_owned(),
            None => format!("{tools}, each time with a new `token`"),
        };
        let about = case.scenario.about.split_whitespace().collect::<Vec<_>>().join(" ");
        let task = format!(
            "The faults last {}. Have one client call {tools}, during them and after the last. Do not restart it.",
            length(case.scenario.calm()),
        );
        Console::line(format_args!("\n{}\n\n{}", printable(&about), printable(&task)));
    }

    fn conclude(&self, service: &mut Service) -> Outcome {
        service.end();
        let exit = self.report(service)?;
        Console::line(status(
            DOUBTFUL,
            "Unjudged",
            "what the application saw: settles, truthful, bounded, expect",
        ));
        Ok(exit)
    }

    fn report(&self, service: &Service) -> Outcome {
        // A fresh `OutDir` each time, as one keeps the first timeline that it is given for a seed.
        let (history, out) = (service.history(), self.out.map(OutDir::create).transpose()?);
        let file = out.as_ref().map(|out| out.save_history(&history)).transpose()?;
        let judgement = crate::checks::judge(&history, self.args.fail_on.into());
        timeline::conclude(history, judgement, file, out.as_ref())
    }
}

/// Returns whether anything happened.
async fn show_events(service: &mut Service) -> Result<bool, Error> {
    let entries = service.tick().await.map_err(cannot_serve)?;
    entries.iter().for_each(|entry| Console::line(transcript::line(entry, service.case())));
    Ok(!entries.is_empty())
}
