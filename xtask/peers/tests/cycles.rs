//! A thousand real lives leave nothing behind. The test has this process to itself, since it counts
//! what the process holds.

#![cfg(target_os = "linux")]

use std::{fs, time::Duration};

use mcp_fault_servers::{FaultServer, Transport};
use mcp_resilient_client::{Client, config::ServerConfig};
use serde_json::json;
use tokio::{process::Command, runtime::Handle, time::sleep};

const WARM_UP: u32 = 100;
const CYCLES: u32 = 1_000;
/// Half a KiB a cycle.
const MEMORY_SLACK_KIB: u64 = 512;

#[derive(Debug, PartialEq)]
struct Resources {
    descriptors: usize,
    children: Vec<String>,
    tasks: usize,
}

impl Resources {
    fn now() -> Self {
        let descriptors = fs::read_dir("/proc/self/fd").unwrap().count();
        Self {
            descriptors,
            children: children(),
            tasks: Handle::current().metrics().num_alive_tasks(),
        }
    }

    /// Dropped clients close in the background.
    async fn returns_to(baseline: &Self) {
        for _ in 0..1_000 {
            if Self::now() == *baseline {
                return;
            }
            sleep(Duration::from_millis(20)).await;
        }
        assert_eq!(Self::now(), *baseline);
    }
}

/// Zombies count too.
fn children() -> Vec<String> {
    let parent = std::process::id().to_string();
    let stats = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("stat")).ok());
    let ours = stats.filter(|stat| {
        stat.rsplit(')').next().and_then(|rest| rest.split_whitespace().nth(1)) == Some(&parent)
    });
    ours.filter_map(|stat| Some(stat.split_once(' ')?.0.to_owned())).collect()
}

fn heap_kib() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

async fn echo(client: &Client) {
    client.call_tool("echo", json!({"text": "hi"})).await.unwrap();
}

/// Connects, loses the server, gets it back, and closes or just lets go.
async fn cycle(number: u32) {
    let client =
        if number.is_multiple_of(2) { outlive_a_child().await } else { outlive_a_session().await };
    if number % 4 < 2 {
        client.close().await;
    }
}

async fn outlive_a_child() -> Client {
    let pid_file = tempfile::NamedTempFile::new().unwrap();
    let script = r#"echo $$ > "$0"; exec "$1" serve"#;
    let args = ["-c", script, pid_file.path().to_str().unwrap(), env!("CARGO_BIN_EXE_mcp-peers")];
    let client = Client::builder().connect("child", ServerConfig::stdio("sh", args)).await.unwrap();
    echo(&client).await;
    let pid = fs::read_to_string(&pid_file).unwrap();
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -KILL {pid}")])
            .status()
            .await
            .unwrap()
            .success()
    );
    echo(&client).await;
    assert_ne!(fs::read_to_string(&pid_file).unwrap(), pid);
    client
}

async fn outlive_a_session() -> Client {
    let server = FaultServer::builder(Transport::Http).build().unwrap();
    let listening = server.listen().await.unwrap();
    let client =
        Client::builder().connect("remote", ServerConfig::http(listening.url())).await.unwrap();
    echo(&client).await;
    server.crash();
    echo(&client).await;
    client
}

#[tokio::test]
async fn a_thousand_connects_kills_and_closes_leave_nothing_behind() {
    // tokio opens what it needs for children at the first one, and keeps it.
    Command::new("true").status().await.unwrap();
    let baseline = Resources::now();
    let mut heap = Vec::new();
    for cycles in [WARM_UP, CYCLES] {
        for number in 0..cycles {
            cycle(number).await;
        }
        Resources::returns_to(&baseline).await;
        heap.push(heap_kib());
    }
    println!("{baseline:?}; heap after the warm-up and at the end: {heap:?} KiB");
    assert!(
        heap[1] <= heap[0] + MEMORY_SLACK_KIB,
        "the heap grew from {} KiB to {} KiB",
        heap[0],
        heap[1]
    );
}
