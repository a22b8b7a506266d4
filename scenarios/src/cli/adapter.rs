//! `mcp-chaos adapter`: a client on real sockets and processes, speaking the adapter protocol.

#[path = "../../adapters/rmcp.rs"]
mod plain_rmcp;

use std::{
    io::{self, BufRead, Read, Write},
    sync::Arc,
    thread,
};

use mcp_resilient_client::system::System;
use tokio::sync::mpsc;
use tracing_subscriber::EnvFilter;

use super::{CommandResult, Exit};
use crate::{
    hosted::{self, Hosted, agent::Agent, bridge::Bridge},
    model::adapter::{Line, Profile, Request},
    subject::{self, SimClient, reference::Reference},
    support::text::clip,
};

const MAX_LINE_BYTES: u64 = 32 << 20;

#[derive(clap::Args)]
pub(super) struct Args {
    /// reference, mutant:NAME, or rmcp for plain rmcp
    #[arg(long, value_name = "NAME", default_value = "reference")]
    client: String,
    /// An agent's recipe and its program, as `run --agent` passes them
    #[arg(long, hide = true)]
    agent: Option<String>,
    #[arg(long, hide = true)]
    bridge: Option<String>,
}

pub(super) fn run(args: &Args) -> CommandResult {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("warn"));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(false)
        .init();
    if args.client == "rmcp" {
        plain_rmcp::main().map_err(|error| error.to_string())?;
        return Ok(Exit::Passed);
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| error.to_string())?;
    runtime.block_on(adapt(args))?;
    Ok(Exit::Passed)
}

async fn adapt(args: &Args) -> Result<(), String> {
    let ((requests, inbox), (outbox, lines)) =
        (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    if let Some(agent) = &args.agent {
        let (recipe, program) = serde_json::from_str(agent).map_err(|error| error.to_string())?;
        let agent = Agent::start(recipe, program, outbox.clone()).await?;
        converse(agent.profile(), hosted::serve(&agent, inbox, outbox), requests, lines).await
    } else if let Some(command) = &args.bridge {
        let bridge = Bridge::new(command)?;
        converse(bridge.profile(), hosted::serve(&bridge, inbox, outbox), requests, lines).await
    } else {
        let client = Reference::named(&args.client).ok_or_else(|| {
            format!("`--client` is reference, mutant:NAME or rmcp, not `{}`", args.client)
        })?;
        let handler = client.start(Arc::new(System::default()), outbox.clone());
        let serving = subject::serve(handler.clone(), inbox, outbox);
        converse(client.profile(), serving, requests, lines).await
    }
}

/// Joins a client to this process's standard streams, for as long as it is `serving`.
async fn converse(
    profile: Profile,
    serving: impl Future<Output = ()>,
    requests: mpsc::UnboundedSender<Request>,
    mut lines: mpsc::UnboundedReceiver<Line>,
) -> Result<(), String> {
    let reader = thread::spawn(move || read_requests(&requests));
    let mut serving = std::pin::pin!(serving);
    let write = |line: Line| {
        writeln!(io::stdout(), "{}", line.to_json())
            .map_err(|error| format!("cannot reply: {error}"))
    };
    write(Line::Ready(profile))?;
    loop {
        tokio::select! {
            biased;
            Some(line) = lines.recv() => write(line)?,
            () = &mut serving => break,
        }
    }
    std::iter::from_fn(|| lines.try_recv().ok()).try_for_each(write)?;
    reader.join().unwrap_or_else(|_| Err("cannot read the input".to_owned()))
}

fn read_requests(requests: &mpsc::UnboundedSender<Request>) -> Result<(), String> {
    let (mut input, mut line) = (io::stdin().lock(), String::new());
    for number in 1_u64.. {
        line.clear();
        let on_line =
            |cause: &dyn std::fmt::Display| format!("line {number} of the input: {cause}");
        match (&mut input)
            .take(MAX_LINE_BYTES)
            .read_line(&mut line)
            .map_err(|error| on_line(&error))? as u64
        {
            0 => break,
            MAX_LINE_BYTES => {
                return Err(on_line(&format_args!(
                    "it is longer than the limit of {} MiB",
                    MAX_LINE_BYTES >> 20
                )));
            }
            _ if line.trim().is_empty() => {}
            // The line itself is not quoted, as a `connect` may carry secrets.
            _ => {
                _ = requests.send(
                    serde_json::from_str(&line)
                        .map_err(|error| on_line(&clip(&error.to_string(), 200)))?,
                )
            }
        }
    }
    Ok(())
}
