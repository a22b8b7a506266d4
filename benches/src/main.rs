//! A fault server in a process of its own: `bench-server stdio|http REVISION`. It ends with its
//! input.
//!
//! It never answers `charge`, and it tells its process id as the name of a tool, `pid-N`. Over HTTP
//! it prints its URL.

use std::{env, io, os::fd::AsFd, process};

use anyhow::{Result, anyhow, bail};
use mcp_fault_servers::{Fault, FaultServer, Settings, Transport, Trigger, fault::Stall};
use tokio::{io::sink, net::unix::pipe};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [_, transport, revision] = &env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: bench-server stdio|http REVISION");
    };
    let transport: Transport = transport.parse().map_err(|error| anyhow!("{error}"))?;
    let server = FaultServer::builder(transport)
        .revision(revision.parse().map_err(|error| anyhow!("{error}"))?)
        .settings(Settings::default().extra_tools(vec![format!("pid-{}", process::id())]))
        .fault(Fault::new(Trigger::default().tool("charge"), Stall::default()))
        .build()?;
    // tokio's own stdin and stdout go through other threads. A slow server would flatter every
    // ratio.
    let mut stdin = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
    if transport == Transport::Stdio {
        let stdout = pipe::Sender::from_owned_fd(io::stdout().as_fd().try_clone_to_owned()?)?;
        tokio::select! {
            _ = server.accept()?.serve_stdio(stdin, stdout, sink()) => {}
            () = server.run() => {}
        }
    } else {
        let listening = server.listen().await?;
        println!("{}", listening.url());
        tokio::io::copy(&mut stdin, &mut sink()).await?;
    }
    Ok(())
}
