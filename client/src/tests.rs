//! The whole client against a scripted child, for what the fault servers do not offer or cannot
//! see.

#![expect(deprecated, reason = "roots are deprecated, but servers still ask for them")]

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture};
use parking_lot::Mutex;
use rmcp::model::{ElicitResult, ElicitationAction, Root};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex},
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;
use tracing_test::traced_test;

use crate::{
    builder::Builder,
    call_options::CallOptions,
    client::Client,
    config::{Entry, ServerConfig, Source},
    env::{Child, Command, Environment, Process, Socket},
    error::ErrorKind,
    event::{Event, State},
    handlers::Handlers,
    policy::Policy,
};

/// The messages with which the child answers one, or `None` for the usual answer.
type Script = fn(&Value) -> Option<Vec<Value>>;

#[derive(Default)]
struct Record {
    received: Mutex<Vec<Value>>,
    /// One for each child, cancelled when it has exited.
    exits: Mutex<Vec<CancellationToken>>,
    timers_fired: AtomicUsize,
}

impl Record {
    fn running(&self) -> usize {
        self.exits.lock().iter().filter(|exit| !exit.is_cancelled()).count()
    }

    fn last(&self, which: impl Fn(&Value) -> bool) -> Value {
        self.received.lock().iter().rfind(|message| which(message)).cloned().unwrap_or_default()
    }
}

struct ScriptedEnvironment(Script, Arc<Record>);

fn scripted(script: Script) -> (Builder, Arc<Record>) {
    let record = Arc::new(Record::default());
    (Client::builder().environment(Arc::new(ScriptedEnvironment(script, record.clone()))), record)
}

fn entry() -> ServerConfig {
    serde_json::from_value(json!({ "command": "child" })).unwrap()
}

fn reply(request: &Value, result: Value) -> Option<Vec<Value>> {
    Some(vec![json!({ "jsonrpc": "2.0", "id": request["id"], "result": result })])
}

fn default_reply(request: &Value) -> Option<Vec<Value>> {
    let capabilities = json!({ "tools": {}, "resources": {} });
    if request["id"].is_null() {
        return None;
    }
    match request["method"].as_str()? {
        "initialize" => {
            reply(request, json!({ "protocolVersion": "2025-06-18", "capabilities": capabilities }))
        }
        "tools/list" => reply(request, json!({ "tools": [{ "name": "bare" }, { "name": 7 }] })),
        _ => reply(request, json!({ "content": [] })),
    }
}

async fn serve(
    script: Script,
    record: &Record,
    stdin: DuplexStream,
    mut stdout: DuplexStream,
) -> io::Result<()> {
    let mut lines = BufReader::new(stdin).lines();
    while let Some(line) = lines.next_line().await? {
        let message = serde_json::from_str(&line)?;
        let answers = script(&message).or_else(|| default_reply(&message)).unwrap_or_default();
        record.received.lock().push(message);
        for answer in answers {
            stdout.write_all(format!("{answer}\n").as_bytes()).await?;
        }
    }
    Ok(())
}

impl Environment for ScriptedEnvironment {
    fn dial(&self, _: &str, _: u16) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        Box::pin(async { Err(io::ErrorKind::ConnectionRefused.into()) })
    }

    fn spawn(&self, _: &Command) -> BoxFuture<'static, io::Result<Child>> {
        let ((stdin, input), (output, stdout)) = (duplex(4096), duplex(4096));
        let (script, record, exit) = (self.0, self.1.clone(), CancellationToken::new());
        record.exits.lock().push(exit.clone());
        let child = Child::new(stdin, stdout, tokio::io::empty(), FakeProcess(exit.clone()));
        tokio::spawn(async move {
            exit.run_until_cancelled(serve(script, &record, input, output)).await;
            exit.cancel();
        });
        Box::pin(async { Ok(child) })
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        let record = self.1.clone();
        tokio::time::sleep_until(deadline)
            .map(move |()| _ = record.timers_fired.fetch_add(1, SeqCst))
            .boxed()
    }

    fn seed(&self) -> u64 {
        1
    }

    fn var(&self, _: &str) -> Option<String> {
        None
    }
}

/// A process that runs until the token is cancelled.
struct FakeProcess(CancellationToken);

impl Process for FakeProcess {
    fn exited(&mut self) -> BoxFuture<'_, Option<i32>> {
        self.0.cancelled().map(|()| Some(0)).boxed()
    }

    fn group_alive(&mut self) -> bool {
        !self.0.is_cancelled()
    }

    fn terminate(&mut self) {
        self.0.cancel();
    }

    fn kill(&mut self) {
        self.0.cancel();
    }
}

async fn sleep_a_second() {
    sleep(Duration::from_secs(1)).await;
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_sees_every_state_and_a_bad_tool_hides_only_itself() {
    let client = scripted(|_| None).0.build("s", entry());
    let events = client.events();
    client.start().await.unwrap();
    client.close().await;
    let describe = |event| match event {
        Event::StateChanged { to, .. } => to.to_string(),
        Event::ToolsChanged { added, removed } => {
            format!("+{} -{}", added.join(" "), removed.join(" "))
        }
        other => format!("{other:?}"),
    };
    let seen: Vec<_> = events.map(describe).collect().await;
    assert_eq!(seen, ["connecting", "+bare -", "serving", "+ -bare", "closing", "closed"]);
    let error = client.call_tool("bare", Value::Null).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Cancelled, false));
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_handle_or_the_start_releases_the_child() {
    let (builder, record) = scripted(|_| None);
    let client = builder.connect("s", entry()).await.unwrap();
    drop(client.clone());
    sleep_a_second().await;
    assert_eq!(record.running(), 1);
    drop(client);
    sleep_a_second().await;
    assert_eq!(record.running(), 0);

    let (builder, record) = scripted(|_| Some(Vec::new()));
    let client = builder.build("s", entry());
    tokio::time::timeout(Duration::from_secs(1), client.start()).await.unwrap_err();
    sleep_a_second().await;
    let spawned = record.exits.lock().len();
    assert_eq!((spawned, record.running(), client.status().state), (1, 0, State::Idle));
}

#[tokio::test(start_paused = true)]
async fn an_idle_client_wakes_only_for_its_keepalives() {
    for (stdio_keepalive, wake_ups) in [(false, 0), (true, 20)] {
        let (builder, record) = scripted(|_| None);
        let client =
            builder.policy(Policy::default().stdio_keepalive(stdio_keepalive)).build("s", entry());
        client.call_tool("bare", Value::Null).await.unwrap();
        sleep(Duration::from_secs(3601)).await;
        assert_eq!(record.timers_fired.load(SeqCst), wake_ups);
    }
}

#[tokio::test(start_paused = true)]
#[traced_test]
async fn progress_and_log_messages_arrive_before_the_result() {
    let (builder, _) = scripted(|request| {
        let token = request["params"]["_meta"].get("progressToken")?;
        let params = json!({ "progressToken": token, "progress": 1 });
        let progress = json!({ "method": "notifications/progress", "params": params });
        let params = json!({ "level": "warning", "data": "disk\nfull" });
        let log = json!({ "method": "notifications/message", "params": params });
        Some([vec![progress, log], default_reply(request)?].concat())
    });
    let (sender, seen) = std::sync::mpsc::channel();
    let options =
        CallOptions::default().on_progress(move |progress| sender.send(progress.progress).unwrap());
    builder.build("files", entry()).call_tool_with("bare", Value::Null, options).await.unwrap();
    assert_eq!(seen.try_recv(), Ok(1.0));
    assert!(logs_contain(r#"disk\nfull server="files""#));
}

#[tokio::test(start_paused = true)]
async fn a_server_request_reaches_its_handler_and_an_unoffered_one_is_refused() {
    let (builder, record) = scripted(|message| {
        let ask = |method| json!({ "jsonrpc": "2.0", "id": method, "method": method });
        (message["method"] == "notifications/initialized")
            .then(|| vec![ask("roots/list"), ask("sampling/createMessage")])
    });
    let handlers = Handlers::default()
        .roots(|server| std::future::ready(Ok(vec![Root::new(format!("file:///{server}"))])));
    let _client = builder.handlers(handlers).connect("files", entry()).await.unwrap();
    sleep_a_second().await;
    assert_eq!(
        record.last(|message| message["method"] == "initialize")["params"]["capabilities"],
        json!({ "roots": {} })
    );
    assert_eq!(
        record.last(|message| message["id"] == "roots/list")["result"]["roots"][0]["uri"],
        "file:///files"
    );
    assert_eq!(
        record.last(|message| message["id"] == "sampling/createMessage")["error"]["code"],
        -32601
    );
}

#[tokio::test(start_paused = true)]
async fn a_stateless_call_supplies_input_for_a_bounded_number_of_rounds() {
    let (builder, record) = scripted(|request| match request["method"].as_str()? {
        "server/discover" => {
            reply(request, json!({ "supportedVersions": ["2026-07-28"], "capabilities": {} }))
        }
        "tools/call"
            if request["params"]["name"] == "greedy"
                || request["params"]["requestState"].is_null() =>
        {
            let schema = json!({ "type": "object", "properties": {} });
            let form = json!({ "message": "?", "requestedSchema": schema });
            let wanted = json!({ "q": { "method": "elicitation/create", "params": form } });
            let result = json!({
                "resultType": "input_required",
                "requestState": "s1",
                "inputRequests": wanted,
            });
            reply(request, result)
        }
        _ => None,
    });
    let handlers = Handlers::default()
        .elicitation(|_, _| async { Ok(ElicitResult::new(ElicitationAction::Decline)) });
    let client = builder.handlers(handlers).build("s", entry());
    client.call_tool("modest", Value::Null).await.unwrap();
    assert_eq!(
        record.last(|_| true)["params"]["inputResponses"],
        json!({ "q": { "action": "decline" } })
    );
    assert!(
        client
            .call_tool("greedy", Value::Null)
            .await
            .unwrap_err()
            .to_string()
            .contains("max_rounds")
    );
}

#[tokio::test(start_paused = true)]
async fn resources_are_listed_across_pages_and_unoffered_prompts_are_not_asked_for() {
    let (builder, record) = scripted(|request| {
        match (request["method"].as_str()?, request["params"]["cursor"].as_str()) {
            ("resources/list", None) => reply(
                request,
                json!({ "resources": [{ "uri": "a:1", "name": "1" }], "nextCursor": "2" }),
            ),
            ("resources/list", _) => {
                reply(request, json!({ "resources": [{ "uri": "a:2", "name": "2" }] }))
            }
            _ => None,
        }
    });
    let client = builder.build("s", entry());
    assert_eq!(client.resources().await.unwrap().len(), 2);
    assert!(client.prompts().await.unwrap().is_empty());
    assert_eq!(record.last(|_| true)["method"], "resources/list");
}

#[tokio::test(start_paused = true)]
#[traced_test]
async fn an_entry_with_a_url_and_a_command_warns_once_and_uses_the_url() {
    let (builder, record) = scripted(|_| None);
    let both: ServerConfig =
        serde_json::from_value(json!({ "command": "child", "url": "http://localhost/mcp" }))
            .unwrap();
    builder.connect("s", both).await.unwrap_err();
    assert!(record.exits.lock().is_empty());
    logs_assert(|lines| {
        match lines.iter().filter(|line| line.contains("both `url` and `command`")).count() {
            1 => Ok(()),
            count => Err(format!("{count} warnings")),
        }
    });
}

impl Source for Mutex<Entry> {
    fn load(&self) -> Entry {
        self.lock().clone()
    }
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_entry_leaves_the_last_in_force_and_a_disabled_one_pauses() {
    let (builder, record) = scripted(|_| None);
    let source = Arc::new(Mutex::new(Entry::Enabled(entry())));
    let client = builder.connect("s", source.clone()).await.unwrap();
    for (entry, state) in
        [(Entry::Unreadable("half saved".into()), State::Serving), (Entry::Disabled, State::Parked)]
    {
        *source.lock() = entry;
        record.exits.lock().iter().for_each(CancellationToken::cancel);
        sleep(Duration::from_secs(10)).await;
        assert_eq!((client.status().state, client.status().next_attempt), (state, None));
    }
    client.reconnect();
    client.start().await.unwrap();
}
