//! A server on a paused clock, and raw connections to it.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use mcp_fault_servers::{
    Builder, Event, Fault, FaultServer, Hangup, Process, Revision, Settings, Transport,
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream},
    task::JoinHandle,
};

pub const HANDSHAKE: Revision = Revision::V2025_11_25;
pub const STATELESS: Revision = Revision::V2026_07_28;
pub const POST_HEADERS: &str =
    "content-type: application/json\r\naccept: application/json, text/event-stream\r\n";

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields, default)]
struct Script {
    server: Settings,
    fault: Vec<Fault>,
}

pub struct Fixture {
    pub server: FaultServer,
    events: Arc<Mutex<Vec<Event>>>,
}

impl Fixture {
    /// `script` has the `server` and `fault` keys of a scenario file.
    pub fn new(transport: Transport, revision: Revision, script: &str) -> Self {
        let script: Script = toml::from_str(script).unwrap();
        Self::of(
            FaultServer::builder(transport)
                .revision(revision)
                .settings(script.server)
                .faults(script.fault),
        )
    }

    pub fn of(builder: Builder) -> Self {
        let events = Arc::new(Mutex::new(Vec::new()));
        let record = events.clone();
        let server = builder.observer(move |event| record.lock().push(event)).build().unwrap();
        Self { server, events }
    }

    pub fn stdio(script: &str) -> Self {
        Self::new(Transport::Stdio, HANDSHAKE, script)
    }

    /// An HTTP server whose timers are running.
    pub fn on(transport: Transport, revision: Revision, script: &str) -> Self {
        Self::new(transport, revision, script).running()
    }

    pub fn running(self) -> Self {
        let server = self.server.clone();
        tokio::spawn(async move { server.run().await });
        self
    }

    /// A Streamable HTTP server with its first session ready.
    pub async fn session(script: &str) -> Self {
        let fixture = Self::on(Transport::Http, HANDSHAKE, script);
        let opened = fixture
            .request("POST /mcp", POST_HEADERS, &initialize().to_string())
            .await
            .read()
            .await;
        assert!(opened.contains("mcp-session-id: session-1"), "{opened}");
        fixture.post(initialized()).await;
        fixture
    }

    pub fn events(&self) -> Vec<Event> {
        self.events.lock().clone()
    }

    pub fn count(&self, wanted: impl Fn(&Event) -> bool) -> usize {
        self.events().iter().filter(|event| wanted(event)).count()
    }

    pub fn violations(&self) -> Vec<String> {
        let rule = |event| {
            if let Event::Violation(violation) = event { Some(violation.rule) } else { None }
        };
        self.events().into_iter().filter_map(rule).collect()
    }

    pub fn runs(&self) -> u64 {
        self.server.ledger().values().sum()
    }

    pub fn dial(&self) -> Socket {
        let (stream, far_end) = tokio::io::duplex(64 << 10);
        Socket { stream, served: tokio::spawn(self.server.accept().unwrap().serve_http(far_end)) }
    }

    /// Sends a request on a new socket.
    pub async fn request(&self, line: &str, headers: &str, body: &str) -> Socket {
        let mut socket = self.dial();
        socket.request(line, headers, body).await;
        socket
    }

    /// Posts in the first session.
    pub async fn post(&self, message: Value) -> Socket {
        self.request("POST /mcp", &in_session(POST_HEADERS), &message.to_string()).await
    }

    /// Opens or resumes a stream in the first session.
    pub async fn get(&self, last_event_id: Option<&str>) -> Socket {
        let resume = last_event_id.map(|id| format!("last-event-id: {id}\r\n")).unwrap_or_default();
        self.request("GET /mcp", &in_session(&format!("accept: text/event-stream\r\n{resume}")), "")
            .await
    }

    pub async fn post_stateless(&self, message: Value) -> Socket {
        let name = message["params"]["name"]
            .as_str()
            .map(|name| format!("mcp-name: {name}\r\n"))
            .unwrap_or_default();
        let method = message["method"].as_str().unwrap();
        let headers = format!(
            "{POST_HEADERS}mcp-protocol-version: {STATELESS}\r\nmcp-method: {method}\r\n{name}"
        );
        self.request("POST /mcp", &headers, &with_meta(message).to_string()).await
    }

    pub fn spawn(&self) -> Child {
        let child = self.server.spawn().unwrap();
        Child {
            stdin: Some(child.stdin),
            stdout: child.stdout,
            stderr: child.stderr,
            process: child.process,
        }
    }

    /// A child that has finished its handshake.
    pub async fn ready(&self) -> Child {
        let mut child = self.spawn();
        assert!(child.ask(initialize()).await.contains("protocolVersion"));
        child.ask(initialized()).await;
        child
    }
}

pub struct Socket {
    stream: DuplexStream,
    served: JoinHandle<Hangup>,
}

impl Socket {
    pub async fn send(&mut self, bytes: &[u8]) {
        let _ = self.stream.write_all(bytes).await;
        wait(1).await;
    }

    pub async fn request(&mut self, line: &str, headers: &str, body: &str) {
        let len = body.len();
        self.send(
            format!(
                "{line} HTTP/1.1\r\nhost: server\r\n{headers}content-length: {len}\r\n\r\n{body}"
            )
            .as_bytes(),
        )
        .await;
    }

    pub async fn read(&mut self) -> String {
        drain(&mut self.stream).await
    }

    /// How the server ended the connection, if it has.
    pub fn hangup(&mut self) -> Option<Hangup> {
        (&mut self.served).now_or_never().map(Result::unwrap)
    }
}

pub struct Child {
    pub stdin: Option<DuplexStream>,
    pub stdout: DuplexStream,
    pub stderr: DuplexStream,
    pub process: Process,
}

impl Child {
    pub async fn send(&mut self, line: &[u8]) {
        let _ = self.stdin.as_mut().unwrap().write_all(&[line, b"\n"].concat()).await;
    }

    /// Sends a message and returns what comes at once.
    pub async fn ask(&mut self, message: Value) -> String {
        self.send(message.to_string().as_bytes()).await;
        self.read().await
    }

    pub async fn read(&mut self) -> String {
        drain(&mut self.stdout).await
    }

    pub fn stdout_is_closed(&mut self) -> bool {
        matches!(self.stdout.read(&mut [0]).now_or_never(), Some(Ok(0)))
    }
}

/// All that can be read within a millisecond.
pub async fn drain(stream: &mut DuplexStream) -> String {
    let mut bytes = Vec::new();
    let _ = tokio::time::timeout(Duration::from_millis(1), stream.read_to_end(&mut bytes)).await;
    String::from_utf8_lossy(&bytes).into_owned()
}

pub async fn wait(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

pub fn in_session(headers: &str) -> String {
    format!("{headers}mcp-session-id: session-1\r\nmcp-protocol-version: {HANDSHAKE}\r\n")
}

pub fn request(id: u64, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
}

pub fn initialize() -> Value {
    let client = json!({"name": "test", "version": "1"});
    request(
        0,
        "initialize",
        json!({"protocolVersion": HANDSHAKE, "capabilities": {}, "clientInfo": client}),
    )
}

pub fn initialized() -> Value {
    json!({"jsonrpc": "2.0", "method": "notifications/initialized"})
}

pub fn cancel(id: u64) -> Value {
    json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}})
}

/// A call that `echo` answers with "hello", and `sleep` after a second.
pub fn call(id: u64, tool: &str) -> Value {
    let arguments = json!({"text": "hello", "ms": 1_000, "token": format!("t{id}")});
    request(id, "tools/call", json!({"name": tool, "arguments": arguments}))
}

pub fn with_meta(mut request: Value) -> Value {
    let meta = &mut request["params"]["_meta"];
    meta["io.modelcontextprotocol/protocolVersion"] = json!(STATELESS);
    meta["io.modelcontextprotocol/clientCapabilities"] = json!({});
    request
}

/// The rest of the line that follows the last `prefix`.
pub fn field<'a>(text: &'a str, prefix: &str) -> &'a str {
    text.rsplit_once(prefix)
        .unwrap_or_else(|| panic!("no {prefix:?} in {text:?}"))
        .1
        .lines()
        .next()
        .unwrap()
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        rest =
            rest.split_once(part).unwrap_or_else(|| panic!("no {part:?}, in order, in {text:?}")).1;
    }
}
