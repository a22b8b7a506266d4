//! `mcp-chaos serve`, with these tests as the client that cannot be scripted.

use std::{
    io::{BufRead, BufReader, Read, Write},
    process::{Child, ChildStdout, Command, Stdio},
    thread,
    time::Duration,
};

use mcp_resilient_client::{Client, config::ServerConfig};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::{Value, json};

use crate::support::{BINARY, Scratch, assert_says};

const BRIEF_OUTAGE: &str = r#"format = 1
about = "The server is down for a moment."
check = "recovers"
calm = "200ms"
fault = [{ when.at = "0s", do.outage.for = "100ms" }]"#;

/// A process of the test's, which is killed if the test fails.
struct Process {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Process {
    fn start(scratch: &Scratch, args: &[&str]) -> Self {
        let mut command = Command::new(BINARY);
        command.args(args).current_dir(scratch.path("")).env("TMPDIR", scratch.path(""));
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        Self { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }

    fn line(&mut self) -> Option<String> {
        (&mut self.stdout).lines().next().map(Result::unwrap)
    }

    /// The entry that it prints for the client's configuration.
    fn entry(&mut self) -> Value {
        while self.line().unwrap() != "{" {}
        let rest: String = std::iter::from_fn(|| self.line().filter(|line| line != "}")).collect();
        serde_json::from_str::<Value>(&format!("{{{rest}}}")).unwrap()["mcpServers"]["chaos"].take()
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = json!("2.0");
        writeln!(self.child.stdin.as_ref().unwrap(), "{message}").unwrap();
    }

    /// The result, unless the process ends first.
    fn request(&mut self, id: u64, method: &str, params: Value) -> Option<Value> {
        self.send(json!({"id": id, "method": method, "params": params}));
        Some(serde_json::from_str::<Value>(&self.line()?).unwrap()["result"].take())
    }

    fn handshake(mut self) -> Self {
        let client = json!({"name": "test", "version": "1"});
        let hello =
            json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
        assert_eq!(self.request(0, "initialize", hello).unwrap()["protocolVersion"], "2025-11-25");
        self.send(json!({"method": "notifications/initialized"}));
        self
    }

    fn charge(&mut self, id: u64, token: &str) -> Option<Value> {
        self.request(id, "tools/call", json!({"name": "charge", "arguments": {"token": token}}))
    }

    /// Waits for the exit, with the input closed, and returns the rest of the output.
    #[track_caller]
    fn finish(mut self, status: i32) -> String {
        let mut rest = String::new();
        self.child.stdin.take();
        self.stdout.read_to_string(&mut rest).unwrap();
        assert_eq!(self.child.wait().unwrap().code(), Some(status), "{rest}");
        rest
    }

    #[track_caller]
    fn interrupt(self, status: i32) -> String {
        kill(Pid::from_raw(self.child.id() as i32), Signal::SIGINT).unwrap();
        self.finish(status)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Waits until the log of a run in the background says `phrase`.
fn log_with(scratch: &Scratch, phrase: &str) -> String {
    for _ in 0..1_200 {
        let log = scratch.read("out/serve.log");
        if log.contains(phrase) {
            return log;
        }
        thread::sleep(Duration::from_millis(50));
    }
    panic!("{phrase:?} is not in:\n{}", scratch.read("out/serve.log"));
}

/// Ends a run in the background as its log says to, and returns the log with the verdict.
fn end_background_run(scratch: &Scratch) -> String {
    let log = log_with(scratch, "` ends this run");
    let pid = log.split("`kill ").nth(1).unwrap().split('`').next().unwrap();
    kill(Pid::from_raw(pid.parse().unwrap()), Signal::SIGTERM).unwrap();
    log_with(scratch, "Unjudged")
}

async fn connect(entry: Value) -> Client {
    Client::builder()
        .connect("chaos", serde_json::from_value::<ServerConfig>(entry).unwrap())
        .await
        .unwrap()
}

async fn call(client: &Client, tool: &str, token: &str) -> Option<Value> {
    let result = client.call_tool(tool, json!({"token": token, "text": token})).await.ok()?;
    Some(json!(result)["content"][0]["text"].take())
}

#[test]
fn as_the_clients_own_child_it_keeps_the_faults_state_across_a_respawn() {
    let scratch = Scratch::new();
    let spawn = || {
        Process::start(&scratch, &["serve", "child-exit-mid-call", "--stdio", "--out", "out"])
            .handshake()
    };
    let mut first = spawn();
    assert_eq!(first.charge(1, "a"), None);
    first.finish(1);
    let mut second = spawn();
    assert_eq!(second.charge(1, "b").unwrap()["content"][0]["text"], "charged b");
    assert_eq!(second.finish(0), "");

    log_with(&scratch, "PASS child-exit-mid-call");
    assert_says(&end_background_run(&scratch), &["process 2 opens", "the run ends"]);
    let history = scratch.json("out/report.json")["runs"][0]["history"].take();
    scratch.chaos(&format!("timeline out/{}", history.as_str().unwrap()), 0);
}

#[test]
fn a_watched_run_prints_an_entry_that_works_and_fails_a_broken_rule() {
    let scratch = Scratch::new();
    let args = ["serve", "healthy-control", "--stdio", "--watch"];
    let mut serve = Process::start(&scratch, &args);
    let entry = serve.entry();
    Process::start(&scratch, &args).finish(2);

    let relay: Vec<_> =
        entry["args"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
    assert_eq!(entry["command"], BINARY);
    let mut child = Process::start(&scratch, &relay).handshake();
    child.charge(0, "the id of the handshake");
    assert_says(&serve.interrupt(1), &["FAIL healthy-control", "protocol/id-reused (must)"]);
}

#[test]
fn a_run_that_no_client_joined_is_inconclusive() {
    let scratch = Scratch::new();
    let mut serve = Process::start(&scratch, &["serve", "healthy-control", "--http", "0"]);
    assert!(serve.entry()["url"].as_str().unwrap().starts_with("http://127.0.0.1:"));
    assert_says(&serve.interrupt(3), &["no client sent a message"]);
}

#[tokio::test]
async fn over_http_the_clock_waits_for_the_client_and_the_run_ends_by_itself() {
    let scratch = Scratch::new();
    scratch.write("outage.toml", BRIEF_OUTAGE);
    let mut serve = Process::start(&scratch, &["serve", "outage.toml", "--http", "127.0.0.1:0"]);
    let entry = serve.entry();
    tokio::time::sleep(Duration::from_millis(400)).await;
    let client = connect(entry).await;
    assert_eq!(call(&client, "echo", "a").await.unwrap(), "a");
    assert_says(&serve.finish(0), &["refuses a new socket", "the faults end", "PASS outage"]);
}

#[tokio::test]
async fn the_faults_stand_in_front_of_an_upstream_url() {
    let scratch = Scratch::new();
    scratch.write(
        "real.toml",
        "format = 1\nabout = 'Real.'\ncheck = 'contained'\ncalm = '1h'\nserver = { extra_tools = \
         ['search'], bearer = 'secret' }",
    );
    scratch.write(
        "cut.toml",
        "format = 1\nabout = 'Cut.'\ncheck = 'recovers'\nfault = [{ when = { tool = 'absent', nth \
         = 1 }, do.override.error = { code = -32000, message = 'no' } }]",
    );
    let mut real = Process::start(&scratch, &["serve", "real.toml", "--http", "0"]);
    let url = real.entry()["url"].take();
    let upstream =
        ["--upstream", url.as_str().unwrap(), "--upstream-header", "Authorization: Bearer secret"];
    let mut serve =
        Process::start(&scratch, &[&["serve", "cut.toml", "--http", "0"][..], &upstream].concat());

    let client = connect(serve.entry()).await;
    assert!(client.tools().iter().any(|tool| tool.name == "search"));
    assert_eq!(call(&client, "search", "a").await, None);
    assert_eq!(call(&client, "search", "b").await.unwrap(), "b");
    assert!(!serve.interrupt(0).contains("secret"));
    let seen = real.interrupt(0);
    assert!(seen.contains("runs search for b") && !seen.contains("runs search for a"), "{seen}");
}

#[test]
fn what_cannot_be_served_is_refused_with_the_reason() {
    let scratch = Scratch::new();
    scratch.write(
        "split.toml",
        "format = 1\nabout = 'Split.'\ncheck = 'recovers'\nnetwork = [{ do = 'partition' }]",
    );
    for (args, reason) in [
        ("child-exit-mid-call --http 0", "it runs only as\n  stdio 2025-11-25"),
        ("split.toml --http 0", "only the simulation"),
        ("healthy-control --http 127.0.0.1:99999", "cannot listen at"),
        ("healthy-control --http 0 --upstream \"'\"", "unclosed quote"),
        ("healthy-control --stdio --upstream ./no-such-server", "cannot reach the upstream server"),
        ("healthy-control", "--stdio"),
    ] {
        let mut command = scratch.command();
        command.env("TMPDIR", scratch.path("")).arg("serve").args(shlex::split(args).unwrap());
        let refused = command.assert().code(2).stdout("");
        assert_says(&String::from_utf8_lossy(&refused.get_output().stderr), &[reason]);
    }
}
