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
    model::adapter::{Line, Request},
    subject::{self, SimClient, reference::Reference},
    support::text::clip,
};

const MAX_LINE_BYTES: u64 = 32 << 20;

#[derive(clap::Args)]
pub(super) struct Args {
    /// reference, mutant:NAME, or rmcp for plain rmcp
    #[arg(long, value_name = "NAME", default_value = "reference")]
    client: String,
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
    let client = Reference::named(&args.client).ok_or_else(|| {
        format!("`--client` is reference, mutant:NAME or rmcp, not `{}`", args.client)
    })?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| error.to_string())?;
    runtime.block_on(converse(&client))?;
    Ok(Exit::Passed)
}

async fn converse(client: &impl SimClient) -> Result<(), String> {
    let ((requests, inbox), (outbox, mut lines)) =
        (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let reader = thread::spawn(move || read_requests(&requests));
    let _ = outbox.send(Line::Ready(client.profile()));
    let handler = client.start(Arc::new(System::default()), outbox.clone());
    let mut serving = std::pin::pin!(subject::serve(handler.clone(), inbox, outbox));
    let write = |line: Line| {
        writeln!(io::stdout(), "{}", line.to_json())
            .map_err(|error| format!("cannot reply: {error}"))
    };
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
