//! `mcp-fault-servers`.

use std::{hash::Hash, net::SocketAddr, str::FromStr, sync::mpsc};

use futures::future::BoxFuture;
use mcp_fault_servers::{event::*, fault::*, *};
use rmcp::{ServiceExt, model::CallToolRequestParams};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex, empty, sink};

use crate::signatures::*;

struct OneTool;

impl Upstream for OneTool {
    fn capabilities(&self) -> Value {
        json!({"tools": {}})
    }

    fn request(&self, _: &str, _: Value) -> BoxFuture<'static, Result<Value, Value>> {
        Box::pin(async { Ok(json!({"tools": [{"name": "mine", "inputSchema": {}}]})) })
    }
}

struct OwnClock(TokioClock);

impl Clock for OwnClock {
    fn now(&self) -> Duration {
        self.0.now()
    }

    fn sleep_until(&self, deadline: Duration) -> BoxFuture<'static, ()> {
        self.0.sleep_until(deadline)
    }
}

#[tokio::test]
async fn a_child_dies_after_a_charge_has_run() {
    let (observer, events) = mpsc::channel();
    let when = Trigger::default().tool("charge").phase(Phase::After);
    let server = FaultServer::builder(Transport::Stdio)
        .fault(Fault::new(when, Cut::default().status(1)))
        .clock(OwnClock(TokioClock::default()))
        .observer(move |event| _ = observer.send(event));
    let server = server.build().unwrap();
    let child = server.spawn().unwrap();
    let client = ().serve((child.stdout, child.stdin)).await.unwrap();
    assert!(client.call_tool(CallToolRequestParams::new("charge")).await.is_err());
    assert_eq!(child.process.exited().await, Exit::Status(1));
    assert_eq!(server.ledger().values().sum::<u64>(), 1);
    assert!(events.try_iter().any(|event| matches!(event, Event::Fired(_))));
}

#[tokio::test]
async fn a_server_passes_requests_on_to_its_upstream() {
    let server = FaultServer::builder(Transport::Stdio).upstream(OneTool).build().unwrap();
    let child = server.spawn().unwrap();
    let client = ().serve((child.stdout, child.stdin)).await.unwrap();
    assert_eq!(client.list_all_tools().await.unwrap()[0].name, "mine");
}

#[tokio::test]
async fn a_server_runs_on_streams_of_our_own() {
    let build = |transport| FaultServer::builder(transport).build().unwrap();
    let (http, stdio) = (build(Transport::Http), build(Transport::Stdio));
    let (mut near, far) = duplex(4096);
    let request = format!("PUT {} HTTP/1.1\r\nconnection: close\r\n\r\n", FaultServer::PATH);
    near.write_all(request.as_bytes()).await.unwrap();
    let serving = async {
        let exit = stdio.accept().unwrap().serve_stdio(empty(), sink(), sink()).await;
        (exit, http.accept().unwrap().serve_http(far).await)
    };
    tokio::select! {
        ended = serving => assert_eq!(ended, (Exit::Status(0), Hangup::Close)),
        _ = futures::future::join(http.run(), stdio.run()) => unreachable!(),
    }
    let mut response = String::new();
    near.read_to_string(&mut response).await.unwrap();
    assert!(response.starts_with("HTTP/1.1 4"), "{response}");
}

/// Compiling it is the test.
fn _signatures() {
    let _: (&[Revision], &[Transport]) = (Revision::ALL, Transport::ALL);
    let _: [Span; 2] = [Span::ZERO, Span::MAX];
    let _: fn(&str) -> String = digest;
    implements! { Span: From<Duration>, Into<Duration> }
    implements! { Action:
        From<Corrupt>, From<Cut>, From<Habits>, From<Inject>, From<Mutate>, From<Outage>,
        From<Override>, From<Reshape>, From<Stall>
    }

    implements! { Event: Clone, Debug, PartialEq, Threadsafe, Serde }
    variants! { Event:
        Opened { conn: u64 }, Refused, Closed { conn: u64, by: Side }, StdinClosed { conn: u64 },
        Signalled { conn: u64, signal: Signal, target: SignalTarget },
        Exited { conn: u64, exit: Exit, by: Side }, SessionStarted { session: u64 },
        SessionEnded { session: u64, by: Side }, Received { 0: Received },
        Responded { 0: Responded }, Sent { 0: Sent },
        StreamEnded { exchange: u64, by: Side, complete: bool },
        ToolRan { exchange: u64, tool: String, token: Option<String>, digest: String },
        ToolsChanged { tools: Vec<String> }, Violation { 0: Violation },
        Grant { exchange: u64, grant: Grant, outcome: Outcome }, Fired { 0: Fired }
    }

    implements! { Side: Copy, Debug, Eq, Threadsafe, Serde }
    variants! { Side: Client, Server }

    implements! { Received: Clone, Debug, Default, PartialEq, Threadsafe, Serde }
    fields! { Received:
        conn: u64, exchange: u64, session: Option<u64>, http: Option<Box<Http>>,
        message: Option<Box<Message>>
    }

    implements! { Http: Clone, Debug, Default, PartialEq, Threadsafe, Serde }
    fields! { Http:
        verb: String, path: String, oauth: Option<OAuthEndpoint>, version: Option<String>,
        last_event_id: Option<String>, auth: Option<Auth>
    }

    implements! { Auth: Copy, Debug, Eq, Threadsafe, Serde }
    variants! { Auth: Valid, Missing, Expired, Invalid }

    implements! { Message: Clone, Debug, Default, PartialEq, Threadsafe, Serde }
    fields! { Message:
        id: Option<Value>, method: Option<String>, tool: Option<String>, token: Option<String>,
        cursor: Option<String>, cancels: Option<Value>, version: Option<String>,
        tools: Option<Vec<String>>, error: Option<i64>, text: Option<String>
    }

    implements! { Responded: Clone, Debug, Default, PartialEq, Threadsafe, Serde }
    fields! { Responded: exchange: u64, status: u16, stream: bool, retry_after_ms: Option<u64> }

    implements! { Sent: Clone, Debug, Default, PartialEq, Threadsafe, Serde }
    fields! { Sent:
        conn: u64, session: Option<u64>, stream: Option<u64>, answers: Option<u64>,
        message: Option<Box<Message>>, event_id: Option<String>, retry_ms: Option<u64>,
        damaged: bool
    }

    implements! { Violation: Clone, Debug, PartialEq, Threadsafe, Serde }
    fields! { Violation: exchange: u64, rule: String, level: Level, page: String, detail: String }

    implements! { Level: Copy, Debug, Eq, Threadsafe, Serde }
    variants! { Level: Must, Should }

    implements! { Grant: Copy, Debug, Eq, Threadsafe, Serde }
    variants! { Grant: Register, Authorize, Code, Refresh }

    implements! { Outcome: Copy, Debug, Eq, Threadsafe, Serde }
    variants! { Outcome: Granted, Reused, Unknown, Malformed }

    implements! { Fired: Clone, Debug, Default, PartialEq, Threadsafe, Serde }
    fields! { Fired:
        fault: usize, conn: Option<u64>, session: Option<u64>, exchange: Option<u64>,
        token: Option<String>
    }

    implements! { Action: Clone, Debug, JsonSchema, PartialEq, Threadsafe, Serde }
    variants! { Action:
        Refuse, Outage { 0: Outage }, Cut { 0: Cut }, Stall { 0: Stall }, Override { 0: Override },
        Corrupt { 0: Corrupt }, Reshape { 0: Reshape }, Inject { 0: Inject }, Mutate { 0: Mutate },
        Habits { 0: Habits }
    }

    implements! { Corrupt: Copy, Debug, Eq, JsonSchema, Threadsafe, Serde }
    variants! { Corrupt: Truncated, InvalidUtf8, DeeplyNested, Duplicated }

    implements! { Cut: Clone, Debug, Default, JsonSchema, PartialEq, Threadsafe, Serde }
    fields! { Cut: how: How, status: u8 }
    functions! { Cut: how(Cut, How) -> Cut, status(Cut, u8) -> Cut }

    implements! { Habits: Copy, Debug, Default, Eq, JsonSchema, Threadsafe, Serde }
    fields! { Habits:
        launcher: bool, helper: bool, ignore_eof: bool, ignore_term: bool, lock: bool
    }
    functions! { Habits:
        launcher(Habits, bool) -> Habits, helper(Habits, bool) -> Habits,
        ignore_eof(Habits, bool) -> Habits, ignore_term(Habits, bool) -> Habits,
        lock(Habits, bool) -> Habits
    }

    implements! { How: Copy, Debug, Default, Eq, JsonSchema, Threadsafe, Serde }
    variants! { How: Exit, End, Close, Reset }

    implements! { Inject: Clone, Debug, Default, JsonSchema, PartialEq, Threadsafe, Serde }
    fields! { Inject:
        notify: Option<Notice>, message: Option<Value>, line: Option<String>, raw: Option<String>,
        fill: Option<usize>, stderr: bool, count: Option<usize>, every: Option<Span>,
        lasting: Option<Span>
    }
    functions! { Inject:
        notify(Inject, Notice) -> Inject, message(Inject, Value) -> Inject,
        line(Inject, &str) -> Inject, raw(Inject, &str) -> Inject, fill(Inject, usize) -> Inject,
        stderr(Inject, bool) -> Inject, count(Inject, usize) -> Inject,
        every(Inject, Span) -> Inject, lasting(Inject, Span) -> Inject
    }

    implements! { Mutate: Clone, Debug, JsonSchema, PartialEq, Threadsafe, Serde }
    variants! { Mutate:
        ForgetSessions, LoseEvents, ExpireTokens, RevokeTokens, Bearer { 0: String },
        Tools { 0: ToolChange }
    }

    implements! { Notice: Copy, Debug, Eq, JsonSchema, Threadsafe, Serde }
    variants! { Notice: ToolsChanged, Progress, Log, Ping }

    implements! { Outage: Clone, Debug, Default, JsonSchema, PartialEq, Threadsafe, Serde }
    fields! { Outage: lasting: Option<Span> }
    functions! { Outage: lasting(Outage, Span) -> Outage }

    implements! { Override: Clone, Debug, Default, JsonSchema, PartialEq, Threadsafe, Serde }
    fields! { Override:
        status: Option<u16>, headers: BTreeMap<String, String>, body: Option<String>,
        error: Option<RpcError>, id: Option<WrongId>, cursor: Option<String>,
        set: BTreeMap<String, Value>, remove: Vec<String>
    }
    functions! { Override:
        status(Override, u16) -> Override, body(Override, &str) -> Override,
        error(Override, RpcError) -> Override, id(Override, WrongId) -> Override,
        cursor(Override, &str) -> Override, remove(Override, Vec<String>) -> Override,
        header(Override, &str, &str) -> Override, set(Override, &str, Value) -> Override
    }

    implements! { Reshape: Clone, Debug, Default, JsonSchema, PartialEq, Threadsafe, Serde }
    fields! { Reshape: split: Option<usize>, gap: Span, pad: usize, crlf: bool, multiline: bool }
    functions! { Reshape:
        split(Reshape, usize) -> Reshape, gap(Reshape, Span) -> Reshape,
        pad(Reshape, usize) -> Reshape, crlf(Reshape, bool) -> Reshape,
        multiline(Reshape, bool) -> Reshape
    }

    implements! { RpcError: Clone, Debug, JsonSchema, PartialEq, Threadsafe, Serde }
    fields! { RpcError: code: i64, message: String, data: Option<Value> }
    functions! { RpcError: new(i64, String) -> RpcError, data(RpcError, Value) -> RpcError }

    implements! { Stall: Clone, Debug, Default, JsonSchema, PartialEq, Threadsafe, Serde }
    fields! { Stall: what: Stalled, lasting: Option<Span>, permanent: bool }
    functions! { Stall:
        what(Stall, Stalled) -> Stall, lasting(Stall, Span) -> Stall,
        permanent(Stall, bool) -> Stall
    }

    implements! { Stalled: Copy, Debug, Default, Eq, JsonSchema, Threadsafe, Serde }
    variants! { Stalled: Reply, Headers, Connection, Session, Reading }

    implements! { ToolChange: Clone, Debug, Default, JsonSchema, PartialEq, Threadsafe, Serde }
    fields! { ToolChange: add: Vec<String>, remove: Vec<String>, silent: bool }
    functions! { ToolChange:
        silent(ToolChange, bool) -> ToolChange, adding(ToolChange, &str) -> ToolChange,
        removing(ToolChange, &str) -> ToolChange
    }

    implements! { WrongId: Copy, Debug, Eq, JsonSchema, Threadsafe, Serde }
    variants! { WrongId: String, Unknown, Null }

    implements! { OAuthEndpoint: Copy, Debug, Eq, JsonSchema, Threadsafe, Serde }
    variants! { OAuthEndpoint: Metadata, Register, Authorize, Token }

    implements! { On: Copy, Debug, Default, Eq, JsonSchema, Threadsafe, Serde }
    variants! { On: Request, Connect, Handshake, Probe, Listen, Resume }

    implements! { Phase: Copy, Debug, Default, Eq, JsonSchema, Threadsafe, Serde }
    variants! { Phase: Before, After, Sent }

    implements! { Trigger: Clone, Debug, Default, JsonSchema, PartialEq, Threadsafe, Serde }
    fields! { Trigger:
        on: On, method: Option<String>, tool: Option<String>, paged: Option<bool>,
        verb: Option<Verb>, oauth: Option<OAuthEndpoint>, connection: Option<u64>,
        session: Option<u64>, at: Option<Span>, every: Option<Span>, from: Option<Span>,
        until: Option<Span>, nth: Option<u64>, skip: u64, first: Option<u64>, per_session: bool,
        probability: Option<f64>, phase: Phase, bytes: Option<usize>, delay: Span
    }
    functions! { Trigger:
        on(Trigger, On) -> Trigger, method(Trigger, &str) -> Trigger,
        tool(Trigger, &str) -> Trigger, paged(Trigger, bool) -> Trigger,
        verb(Trigger, Verb) -> Trigger, oauth(Trigger, OAuthEndpoint) -> Trigger,
        connection(Trigger, u64) -> Trigger, session(Trigger, u64) -> Trigger,
        at(Trigger, Span) -> Trigger, every(Trigger, Span) -> Trigger,
        from(Trigger, Span) -> Trigger, until(Trigger, Span) -> Trigger,
        nth(Trigger, u64) -> Trigger, skip(Trigger, u64) -> Trigger, first(Trigger, u64) -> Trigger,
        per_session(Trigger, bool) -> Trigger, probability(Trigger, f64) -> Trigger,
        phase(Trigger, Phase) -> Trigger, bytes(Trigger, usize) -> Trigger,
        delay(Trigger, Span) -> Trigger, is_timed(&Trigger) -> bool
    }

    implements! { Verb: Copy, Debug, Eq, JsonSchema, Threadsafe, Serde }
    variants! { Verb: Get, Post, Delete }

    implements! { Fault: Clone, Debug, JsonSchema, PartialEq, Threadsafe, Serde }
    fields! { Fault: when: Trigger, action: Action }
    functions! { Fault:
        new(Trigger, Action) -> Fault, validate(&Fault) -> Result<(), Invalid>,
        applies_to(&Fault, Transport, Revision) -> bool
    }

    implements! { Invalid: Clone, Eq, StdError, Threadsafe }

    implements! { TokioClock: Clock, Copy, Debug, Default, Threadsafe }

    implements! { Tokens: Clone, Debug, Eq, Threadsafe }
    fields! { Tokens:
        client_id: String, access_token: String, refresh_token: String, expires_in: Option<Span>
    }

    implements! { Revision:
        Copy, Debug, Display, FromStr, Hash, JsonSchema, Ord, Threadsafe, Serde
    }
    variants! { Revision: V2024_11_05, V2025_03_26, V2025_06_18, V2025_11_25, V2026_07_28 }
    functions! { Revision: as_str(Revision) -> &'static str, is_stateless(Revision) -> bool }

    implements! { Transport:
        Copy, Debug, Display, FromStr, Hash, JsonSchema, Ord, Threadsafe, Serde
    }
    variants! { Transport: Stdio, Http, Sse }
    functions! { Transport:
        as_str(Transport) -> &'static str, carries(Transport, Revision) -> bool
    }

    implements! { Builder: Debug, Send }
    functions! { Builder:
        revision(Builder, Revision) -> Builder, settings(Builder, Settings) -> Builder,
        fault(Builder, Fault) -> Builder, faults(Builder, Vec<Fault>) -> Builder,
        seed(Builder, u64) -> Builder, clock(Builder, TokioClock) -> Builder,
        build(Builder) -> Result<FaultServer, Invalid>
    }

    implements! { Connection: Debug, Threadsafe }
    functions! { Connection:
        id(&Connection) -> u64, habits(&Connection) -> Habits, process(&Connection) -> Process
    }

    implements! { Exit: Copy, Debug, Eq, Threadsafe, Serde }
    variants! { Exit: Status { 0: u8 }, Signal { 0: Signal } }

    implements! { FaultServer: Clone, Debug, Threadsafe }
    functions! { FaultServer:
        spawn(&FaultServer) -> Result<Stdio, Refused>, builder(Transport) -> Builder,
        accept(&FaultServer) -> Result<Connection, Refused>, calm(&FaultServer) -> (),
        crash(&FaultServer) -> (), ledger(&FaultServer) -> BTreeMap<String, u64>,
        tools(&FaultServer) -> Vec<String>, authorize(&FaultServer) -> Option<Tokens>
    }

    implements! { Hangup: Copy, Debug, Eq, Threadsafe }
    variants! { Hangup: Close, Reset }

    implements! { Listening: Debug, Threadsafe }
    functions! { Listening: url(&Listening) -> String, address(&Listening) -> SocketAddr }

    implements! { Process: Clone, Debug, Threadsafe }
    functions! { Process:
        signal(&Process, Signal, SignalTarget) -> (), try_exited(&Process) -> Option<Exit>
    }

    implements! { Refused: Copy, Eq, StdError, Threadsafe }

    implements! { Signal: Copy, Debug, Eq, Threadsafe, Serde }
    variants! { Signal: Term, Kill }

    implements! { SignalTarget: Copy, Debug, Eq, Threadsafe, Serde }
    variants! { SignalTarget: Leader, Group }

    implements! { Stdio: Debug, Threadsafe }
    fields! { Stdio:
        stdin: DuplexStream, stdout: DuplexStream, stderr: DuplexStream, process: Process
    }

    implements! { OAuthSettings: Clone, Debug, Default, JsonSchema, PartialEq, Threadsafe, Serde }
    fields! { OAuthSettings: token_lifetime: Span, rotate: bool, expires_in: bool }
    functions! { OAuthSettings:
        token_lifetime(OAuthSettings, Span) -> OAuthSettings,
        rotate(OAuthSettings, bool) -> OAuthSettings,
        expires_in(OAuthSettings, bool) -> OAuthSettings
    }

    implements! { Replies: Copy, Debug, Default, Eq, JsonSchema, Threadsafe, Serde }
    variants! { Replies: Sse, Json }

    implements! { Settings: Clone, Debug, Default, JsonSchema, PartialEq, Threadsafe, Serde }
    fields! { Settings:
        replies: Replies, event_ids: bool, retry: Option<Span>, get_stream: bool, sessions: bool,
        session_idle: Option<Span>, heartbeat: Option<Span>, tools: bool, extra_tools: Vec<String>,
        page_size: Option<usize>, ping_every: Option<Span>, startup: Span, bearer: Option<String>,
        oauth: Option<OAuthSettings>
    }
    functions! { Settings:
        replies(Settings, Replies) -> Settings, event_ids(Settings, bool) -> Settings,
        retry(Settings, Span) -> Settings, get_stream(Settings, bool) -> Settings,
        sessions(Settings, bool) -> Settings, session_idle(Settings, Span) -> Settings,
        heartbeat(Settings, Span) -> Settings, tools(Settings, bool) -> Settings,
        extra_tools(Settings, Vec<String>) -> Settings, page_size(Settings, usize) -> Settings,
        ping_every(Settings, Span) -> Settings, startup(Settings, Span) -> Settings,
        bearer(Settings, &str) -> Settings, oauth(Settings, OAuthSettings) -> Settings,
        validate(&Settings) -> Result<(), Invalid>
    }

    implements! { Span:
        Copy, Debug, Default, Display, FromStr, Hash, JsonSchema, Ord, Threadsafe, Serde
    }
    functions! { Span:
        from_millis(u64) -> Span, from_secs(u64) -> Span, as_millis(Span) -> u64,
        duration(Span) -> Duration
    }
}
