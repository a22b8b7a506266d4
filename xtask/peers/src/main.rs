//! The client's side of `cargo xtask peers`.

mod conformance;
mod nginx;
mod servers;

use anyhow::{Result, bail};
use mcp_fault_servers::{FaultServer, Transport};
use tokio::io;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["conformance", url] => conformance::run(url).await,
        ["everything", ref command @ ..] if !command.is_empty() => {
            servers::EVERYTHING.drive(command).await
        }
        ["python", ref command @ ..] if !command.is_empty() => servers::PYTHON.drive(command).await,
        ["nginx", ref command @ ..] if !command.is_empty() => nginx::drive(command).await,
        ["serve"] => serve().await,
        _ => bail!(
            "usage: mcp-peers (conformance URL | (everything | python | nginx) COMMAND... | serve)"
        ),
    }
}

/// A healthy stdio server that starts in a millisecond, for the tests of this package.
async fn serve() -> Result<()> {
    let server = FaultServer::builder(Transport::Stdio).build()?;
    let mut child = server.spawn()?;
    let (mut stdin, mut stdout) = (io::stdin(), io::stdout());
    tokio::select! {
        copied = io::copy(&mut stdin, &mut child.stdin) => copied?,
        copied = io::copy(&mut child.stdout, &mut stdout) => copied?,
    };
    Ok(())
}
