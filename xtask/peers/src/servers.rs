//! Uses a server that we did not write, kills it, and uses it again, on each transport and in each
//! era.

use std::{fs, net::TcpListener, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use mcp_resilient_client::{
    Builder, CallOptions, Client, Era, Policy, State, config::ServerConfig,
};
use serde_json::{Value, json};
use tokio::{
    net::TcpStream,
    process::{Child, Command},
    time::{Instant, sleep, timeout},
};

pub const TIMEOUT: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(50);

/// A server whose last argument is the transport, whose port is `PORT`, and whose `echo` takes a
/// `message`.
pub struct Peer {
    name: &'static str,
    /// The transport, how the client opens, and the revision that they should agree on.
    cases: &'static [(&'static str, Era, &'static str)],
}

pub const EVERYTHING: Peer = Peer {
    name: "server-everything",
    cases: &[
        ("stdio", Era::Auto, "2025-11-25"),
        ("streamableHttp", Era::Auto, "2025-11-25"),
        ("sse", Era::Auto, "2025-11-25"),
    ],
};

pub const PYTHON: Peer = Peer {
    name: "Python mcp",
    cases: &[
        ("stdio", Era::Auto, "2026-07-28"),
        ("stdio", Era::Handshake, "2025-11-25"),
        ("streamable-http", Era::Auto, "2026-07-28"),
        ("streamable-http", Era::Handshake, "2025-11-25"),
        ("sse", Era::Handshake, "2025-11-25"),
    ],
};

impl Peer {
    pub async fn drive(&self, command: &[&str]) -> Result<()> {
        for &(transport, era, revision) in self.cases {
            let (case, began) = (format!("{}, {transport}, {revision}", self.name), Instant::now());
            let command = [command, &[transport]].concat();
            let builder = Client::builder().policy(Policy::default().era(era));
            let run = async {
                match transport {
                    "stdio" => as_child(&builder, &command, revision).await,
                    "sse" => over_http(&builder, &command, "sse", revision).await,
                    _ => over_http(&builder, &command, "mcp", revision).await,
                }
            };
            timeout(TIMEOUT, run).await.context("out of time").flatten().context(case.clone())?;
            println!("        PASS {case} ({:.1?})", began.elapsed());
        }
        Ok(())
    }
}

async fn as_child(builder: &Builder, command: &[&str], revision: &str) -> Result<()> {
    let pid_file = tempfile::NamedTempFile::new()?;
    let noting_pid = ["-c", r#"echo $$ > "$0"; exec "$@""#, &pid_file.path().to_string_lossy()]
        .map(str::to_owned);
    let args = noting_pid.into_iter().chain(command.iter().map(ToString::to_string));
    let client = builder.connect("peer", ServerConfig::stdio("sh", args)).await?;
    use_everything(&client, revision).await?;

    let first = fs::read_to_string(&pid_file)?;
    ensure!(signal("KILL", &first).await?, "the server was not running");
    recover(&client).await;
    use_everything(&client, revision).await?;
    let second = fs::read_to_string(&pid_file)?;
    ensure!(second != first, "no new process was started");

    client.close().await;
    ensure!(!signal("0", &second).await?, "the server outlived the client");
    Ok(())
}

async fn over_http(builder: &Builder, command: &[&str], path: &str, revision: &str) -> Result<()> {
    let port = free_port()?;
    let mut server = listening(command, port).await?;
    // The entry has no `type`, so the client finds the transport out.
    let client = builder
        .connect("peer", ServerConfig::http(format!("http://127.0.0.1:{port}/{path}")))
        .await?;
    use_everything(&client, revision).await?;

    server.kill().await?;
    ensure!(echo(&client, Duration::from_millis(500)).await.is_err(), "a dead server answered");
    server = listening(command, port).await?;
    recover(&client).await;
    use_everything(&client, revision).await?;

    client.close().await;
    Ok(server.kill().await?)
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

pub async fn listening(command: &[&str], port: u16) -> Result<Child> {
    let mut server = Command::new(command[0]);
    server.args(&command[1..]).env("PORT", port.to_string()).kill_on_drop(true);
    let mut server =
        server.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    while TcpStream::connect(("127.0.0.1", port)).await.is_err() {
        ensure!(server.try_wait()?.is_none(), "`PORT={port} {}` exited", command.join(" "));
        sleep(POLL).await;
    }
    Ok(server)
}

async fn signal(name: &str, pid: &str) -> Result<bool> {
    let mut kill = Command::new("sh");
    Ok(kill
        .args(["-c", &format!("kill -{name} {}", pid.trim())])
        .stderr(Stdio::null())
        .status()
        .await?
        .success())
}

/// Calls until a call succeeds, and helps the client in no other way.
async fn recover(client: &Client) {
    while echo(client, TIMEOUT).await.is_err() {
        sleep(POLL).await;
    }
}

pub async fn echo(client: &Client, timeout: Duration) -> Result<()> {
    let result = client.call_tool_with(
        "echo",
        json!({"message": "héllo"}),
        CallOptions::default().timeout(timeout),
    );
    let result = json!(result.await?);
    ensure!(
        result["content"][0]["text"].as_str().is_some_and(|text| text.contains("héllo")),
        "echo gave {result}"
    );
    Ok(())
}

pub async fn use_everything(client: &Client, revision: &str) -> Result<()> {
    echo(client, TIMEOUT).await?;
    ensure!(client.tools().iter().any(|tool| tool.name == "echo"), "`echo` is not listed");
    let resource = client.resources().await?.into_iter().next().context("no resources")?;
    ensure!(!client.read_resource(&resource.uri).await?.contents.is_empty(), "an empty resource");
    let prompt = client.prompts().await?.into_iter().next().context("no prompts")?;
    ensure!(
        !client.get_prompt(&prompt.name, Value::Null).await?.messages.is_empty(),
        "an empty prompt"
    );

    let status = client.status();
    let agreed = status.server.map(|server| server.protocol_version.to_string());
    ensure!(
        status.state == State::Serving && agreed.as_deref() == Some(revision),
        "agreed on {agreed:?}"
    );
    Ok(())
}
