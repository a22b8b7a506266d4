//! Uses a server behind a real nginx that adds TLS and gzip, and restarts each of the two.

use std::{fs, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use mcp_resilient_client::{Client, HttpOptions, config::ServerConfig};
use tokio::{
    process::{Child, Command},
    time::{Instant, sleep, timeout},
};

use crate::servers::{TIMEOUT, echo, free_port, listening, use_everything};

const REVISION: &str = "2025-11-25";
/// Longer than the pause between two probes, so the first call after a return may be one.
const CALL_INTERVAL: Duration = Duration::from_secs(6);

/// `command` starts the server, whose last argument is the transport.
pub async fn drive(command: &[&str]) -> Result<()> {
    let (case, began) = ("server-everything behind nginx, with TLS and gzip", Instant::now());
    let command = [command, &["streamableHttp"]].concat();
    timeout(TIMEOUT, restart_each(&command))
        .await
        .context("out of time")
        .flatten()
        .context(case)?;
    println!("        PASS {case} ({:.1?})", began.elapsed());
    Ok(())
}

async fn restart_each(command: &[&str]) -> Result<()> {
    let (folder, back) = (tempfile::tempdir()?, free_port()?);
    let mut server = listening(command, back).await?;
    let front = free_port()?;
    let certificate = configure(folder.path(), front, back)?;
    let mut nginx = start(folder.path(), front).await?;

    let trust =
        HttpOptions::default().without_native_roots().root_certificates(certificate.as_bytes())?;
    let entry = ServerConfig::http(format!("https://127.0.0.1:{front}/mcp"));
    let client = Client::builder().http(trust).connect("peer", entry).await?;
    use_everything(&client, REVISION).await?;

    server.kill().await?;
    fail_once(&client).await.context("without the server")?;
    server = listening(command, back).await?;
    use_everything(&client, REVISION).await.context("after the server's restart")?;

    nginx.kill().await?;
    fail_once(&client).await.context("without nginx")?;
    nginx = start(folder.path(), front).await?;
    use_everything(&client, REVISION).await.context("after nginx's restart")?;

    client.close().await;
    nginx.kill().await?;
    let log = fs::read_to_string(folder.path().join("access.log"))?;
    ensure!(log.lines().any(|line| line == "200 gzip"), "nginx compressed nothing:\n{log}");
    ensure!(log.lines().any(|line| line.starts_with("502")), "nginx gave no 502:\n{log}");
    Ok(server.kill().await?)
}

async fn fail_once(client: &Client) -> Result<()> {
    ensure!(echo(client, Duration::from_millis(500)).await.is_err(), "a call succeeded");
    sleep(CALL_INTERVAL).await;
    Ok(())
}

/// Writes nginx's files, and returns its certificate.
fn configure(folder: &Path, front: u16, back: u16) -> Result<String> {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    fs::write(folder.join("certificate.pem"), identity.cert.pem())?;
    fs::write(folder.join("key.pem"), identity.signing_key.serialize_pem())?;
    let config = include_str!("../nginx.conf")
        .replace("FRONT_PORT", &front.to_string())
        .replace("BACK_PORT", &back.to_string());
    fs::write(folder.join("nginx.conf"), config)?;
    Ok(identity.cert.pem())
}

async fn start(folder: &Path, port: u16) -> Result<Child> {
    let folder = folder.to_str().context("the temporary folder's name is not UTF-8")?;
    let mut version = Command::new("nginx");
    version.arg("-v").stderr(Stdio::null()).status().await.context("this needs nginx")?;
    listening(&["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"], port).await
}
