//! `mcp-resilient-client`.

#![allow(deprecated, reason = "rmcp deprecates roots and sampling, which the client still offers")]

use std::{io, sync::Arc};

use futures::{Stream, StreamExt, future::BoxFuture};
use mcp_fault_servers::{Fault, FaultServer, Transport, Trigger, fault::Cut};
use mcp_resilient_client::{
    auth::*,
    config::*,
    env::*,
    model::{
        CallToolResult, CreateMessageRequestParams, CreateMessageResult, ElicitRequestParams,
        ElicitResult, ErrorData, GetPromptResult, ProgressNotificationParam, Prompt,
        ReadResourceResult, Resource, ResourceTemplate, Root, ServerPeerInfo, Tool,
    },
    system::System,
    *,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::Instant,
};

use crate::signatures::*;

/// Implements each of the traits that an application may.
struct Application;

impl Environment for Application {
    fn dial(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        System::default().dial(host, port)
    }

    fn spawn(&self, _: &Command) -> BoxFuture<'static, io::Result<Child>> {
        use tokio::io::{empty, sink};
        Box::pin(async { Ok(Child::new(sink(), empty(), empty(), Application)) })
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep_until(deadline))
    }

    fn seed(&self) -> u64 {
        1
    }

    fn var(&self, _: &str) -> Option<String> {
        None
    }
}

impl Process for Application {
    fn exited(&mut self) -> BoxFuture<'_, Option<i32>> {
        Box::pin(async { Some(0) })
    }

    fn group_alive(&mut self) -> bool {
        false
    }

    fn terminate(&mut self) {}

    fn kill(&mut self) {}
}

impl TokenStore for Application {
    fn load<'a>(&'a self, _: &'a str) -> BoxFuture<'a, io::Result<Option<Credentials>>> {
        Box::pin(async { Ok(None) })
    }

    fn save<'a>(&'a self, _: &'a str, _: &'a Credentials) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(async { Ok(()) })
    }
}

impl Login for Application {
    fn redirect_uri(&self) -> String {
        "http://127.0.0.1/callback".to_owned()
    }

    fn authorize<'a>(&'a self, _: &'a str, _: &'a str) -> BoxFuture<'a, Result<String, String>> {
        Box::pin(async { Err("nobody is here".to_owned()) })
    }
}

impl Source for Application {
    fn load(&self) -> Entry {
        Entry::Disabled
    }
}

fn builder() -> Builder {
    async fn refuse<T>() -> Result<T, ErrorData> {
        Err(ErrorData::internal_error("no", None))
    }
    let handlers = Handlers::default()
        .sampling(|_: &str, _: CreateMessageRequestParams| refuse::<CreateMessageResult>())
        .elicitation(|_: &str, _: ElicitRequestParams| refuse::<ElicitResult>())
        .roots(|_: &str| refuse::<Vec<Root>>());
    Client::builder()
        .environment(Arc::new(Application))
        .handlers(handlers)
        .oauth(OAuth::default().store(Application).login(Application))
        .on_event(|_: &str, _: &Event| {})
}

#[tokio::test]
async fn a_client_survives_a_cut_and_says_that_the_charge_may_have_run() -> Result<(), Error> {
    let cut = Fault::new(Trigger::default().tool("charge"), Cut::default());
    let server = FaultServer::builder(Transport::Http).fault(cut).build().unwrap();
    let listening = server.listen().await.unwrap();
    let client = builder().connect("main", ServerConfig::http(listening.url())).await?;
    client.start().await?;
    let mut events = client.events();

    assert!(client.call_tool("charge", json!({})).await.unwrap_err().may_have_run());
    let options = CallOptions::default().on_progress(|_: ProgressNotificationParam| {});
    let echoed: CallToolResult =
        client.call_tool_with("echo", json!({"text": "hi"}), options).await?;
    assert_eq!(json!(echoed)["content"][0]["text"], "hi");

    // This server has only tools.
    let _: Result<Vec<Resource>, Error> = client.resources().await;
    let _: Result<Vec<ResourceTemplate>, Error> = client.resource_templates().await;
    let _: Result<ReadResourceResult, Error> = client.read_resource("file:///a").await;
    let _: Result<Vec<Prompt>, Error> = client.prompts().await;
    let _: Result<GetPromptResult, Error> = client.get_prompt("a", json!({})).await;

    client.close().await;
    assert_eq!(client.status().state, State::Closed);
    assert!(events.recv().await.is_some());
    Ok(())
}

#[tokio::test]
async fn a_pool_offers_the_tools_of_the_servers_in_a_file() -> Result<(), Error> {
    let server = FaultServer::builder(Transport::Http).build().unwrap();
    let listening = server.listen().await.unwrap();
    let text = json!({"mcpServers": {"good": {"url": listening.url()}, "bad": {}}}).to_string();
    let file = ConfigFile::parse("mcp.json", text.as_bytes()).unwrap();
    assert_eq!(Vec::from_iter(file.problems().map(FileError::server)), [Some("bad")]);

    let pool = Pool::new(builder());
    let mut changes = pool.tool_changes();
    for (name, entry) in file.servers() {
        pool.insert(name, entry.clone());
    }
    let failures: Vec<(String, Error)> = pool.ready().await;
    assert_eq!((failures, changes.next().await), (Vec::new(), Some(())));
    pool.insert("disabled", Application);
    let tools = pool.tools();
    let echo = &tools.iter().find(|tool| tool.tool.name == "echo").unwrap().name;
    let plain = pool.call_tool(echo, json!({"text": "hi"})).await?;
    assert_eq!(pool.call_tool_with(echo, json!({"text": "hi"}), Default::default()).await?, plain);
    pool.close().await;
    Ok(())
}

/// Compiling it is the test.
fn _signatures() {
    implements! { ServerConfig: TryFrom<Value> }
    implements! { Credentials: Clone, Debug, Eq, Threadsafe, Serde }
    functions! { Credentials:
        new(String, String) -> Credentials, refresh_token(Credentials, String) -> Credentials,
        client_secret(Credentials, String) -> Credentials,
        issuer(Credentials, String) -> Credentials
    }

    implements! { MemoryStore: Clone, Debug, Default, TokenStore, Threadsafe }
    functions! { MemoryStore: insert(&MemoryStore, &str, Credentials) -> () }

    implements! { OAuth: Clone, Debug, Default, Threadsafe }
    functions! { OAuth: store(OAuth, MemoryStore) -> OAuth, client_name(OAuth, String) -> OAuth }

    implements! { OAuthConfig: Clone, Debug, Default, Eq, Serialize, Threadsafe }
    functions! { OAuthConfig:
        client_id(OAuthConfig, String) -> OAuthConfig,
        client_secret(OAuthConfig, String) -> OAuthConfig,
        client_metadata_url(OAuthConfig, String) -> OAuthConfig,
        scopes(OAuthConfig, Vec<String>) -> OAuthConfig
    }

    implements! { ServerConfig: Clone, Debug, Eq, Source, Threadsafe, Serde }
    functions! { ServerConfig:
        stdio(String, Vec<String>) -> ServerConfig, http(String) -> ServerConfig,
        sse(String) -> ServerConfig, env(ServerConfig, String, String) -> ServerConfig,
        cwd(ServerConfig, String) -> ServerConfig,
        header(ServerConfig, String, String) -> ServerConfig,
        oauth(ServerConfig, OAuthConfig) -> ServerConfig,
        disabled(ServerConfig, bool) -> ServerConfig
    }

    implements! { ConfigFile: Clone, Debug, Threadsafe }
    functions! { ConfigFile:
        read(PathBuf) -> Result<ConfigFile, FileError>,
        parse(PathBuf, &[u8]) -> Result<ConfigFile, FileError>
    }

    implements! { FileEntry: Clone, Debug, Source, Threadsafe }
    functions! { FileEntry: new(PathBuf, String) -> FileEntry }

    implements! { FileError: Clone, Eq, StdError, Threadsafe }
    functions! { FileError: server(&FileError) -> Option<&str> }

    implements! { Entry: Clone, Debug, Eq, Threadsafe }
    variants! { Entry: Enabled { 0: ServerConfig }, Disabled, Unreadable { 0: String } }

    implements! { ConfigError: Clone, Eq, StdError, Threadsafe }

    implements! { Command: Clone, Default, Eq, Threadsafe }
    fields! { Command:
        program: String, args: Vec<String>, env: BTreeMap<String, String>, cwd: Option<PathBuf>
    }

    implements! { Child: Send }
    fields! { Child:
        stdin: Box<dyn AsyncWrite+Send+Unpin>, stdout: Box<dyn AsyncRead+Send+Unpin>,
        stderr: Box<dyn AsyncRead+Send+Unpin>, process: Box<dyn Process>
    }

    implements! { System: Copy, Debug, Default, Environment, Threadsafe }
    functions! { System: inherit_all_vars(System) -> System }

    implements! { Builder: Clone, Debug, Default, Threadsafe }
    functions! { Builder:
        policy(Builder, Policy) -> Builder, environment(Builder, Arc<dyn Environment>) -> Builder,
        identity(Builder, String, String) -> Builder, handlers(Builder, Handlers) -> Builder,
        oauth(Builder, OAuth) -> Builder, http(Builder, HttpOptions) -> Builder,
        build(&Builder, String, ServerConfig) -> Client
    }

    implements! { CallOptions: Clone, Debug, Default, Threadsafe }
    functions! { CallOptions:
        timeout(CallOptions, Duration) -> CallOptions,
        extend_on_progress(CallOptions, bool) -> CallOptions,
        allow_resend(CallOptions, bool) -> CallOptions
    }

    implements! { Client: Clone, Debug, Threadsafe }
    functions! { Client:
        builder() -> Builder, name(&Client) -> &str, start_in_background(&Client) -> (),
        tools(&Client) -> Arc<[Tool]>, reconnect(&Client) -> (),
        reconfigure(&Client, ServerConfig) -> (), status(&Client) -> Status,
        events(&Client) -> Events
    }

    implements! { Error: Clone, StdError, PartialEq, Threadsafe }
    functions! { Error:
        new(ErrorKind, String) -> Error, kind(&Error) -> ErrorKind, may_have_run(&Error) -> bool,
        retry_after(&Error) -> Option<Duration>, rpc(&Error) -> Option<&ErrorData>
    }

    implements! { ErrorKind: Copy, Debug, Eq, Threadsafe }
    variants! { ErrorKind: NotSent, Refused, Unknown, Timeout, Cancelled }
    functions! { ErrorKind: as_str(ErrorKind) -> &'static str }

    implements! { Event: Clone, Debug, Eq, Threadsafe }
    variants! { Event:
        StateChanged { from: State, to: State, reason: Arc<str> },
        ToolsChanged { added: Vec<String>, removed: Vec<String> }, ResourcesChanged, PromptsChanged,
        NotificationsUnavailable, Lagged { 0: u64 }
    }

    implements! { Events: Debug, Stream, Threadsafe }

    implements! { State: Copy, Debug, Default, Display, Ord, Threadsafe }
    variants! { State: Idle, Connecting, Serving, Closing, Backoff, Parked, Dormant, Closed }
    functions! { State: as_str(State) -> &'static str }

    implements! { Status: Clone, Debug, Default, Threadsafe }
    fields! { Status:
        state: State, proven: bool, suspect: bool, failures: u32, last_error: Option<Arc<str>>,
        next_attempt: Option<Instant>, server: Option<Arc<ServerPeerInfo>>
    }

    implements! { Handlers: Clone, Debug, Default, Threadsafe }

    implements! { CertificateError: Clone, StdError, Threadsafe }

    implements! { HttpOptions: Clone, Debug, Default, Threadsafe }
    functions! { HttpOptions:
        root_certificates(HttpOptions, &[u8]) -> Result<HttpOptions, CertificateError>,
        without_native_roots(HttpOptions) -> HttpOptions,
        client_certificate(HttpOptions, &[u8], &[u8]) -> Result<HttpOptions, CertificateError>
    }

    implements! { Era: Copy, Debug, Default, Eq, Threadsafe, Serde }
    variants! { Era: Auto, Handshake, Stateless }

    implements! { Policy: Clone, Debug, Default, PartialEq, Threadsafe, Serde }
    fields! { Policy:
        backoff: Duration, backoff_max: Duration, jitter: f64, first_retries: u32, retries: u32,
        parked_max: Duration, attempt_burst: u32, attempt_interval: Duration,
        retry_after_max: Duration, keepalive: Duration, stdio_keepalive: bool,
        keepalive_timeout: Duration, stream_lifetime: Duration, check_timeout: Duration,
        connect_timeout: Duration, login_timeout: Duration, era: Era, discover_timeout: Duration,
        shutdown_timeout: Duration, call_timeout: Duration, call_ceiling: Duration, resends: u32,
        max_concurrent_calls: Option<usize>, max_queued_calls: usize, breaker_threshold: u32,
        breaker_cooldown: Duration, idle_limit: Option<Duration>, lifetime_limit: Option<Duration>,
        max_frame_bytes: usize, max_pages: usize, max_rounds: u32, log_burst: u32,
        log_interval: Duration, sampling: bool, elicitation: bool, roots: bool
    }
    functions! { Policy:
        backoff(Policy, Duration) -> Policy, backoff_max(Policy, Duration) -> Policy,
        jitter(Policy, f64) -> Policy, first_retries(Policy, u32) -> Policy,
        retries(Policy, u32) -> Policy, parked_max(Policy, Duration) -> Policy,
        attempt_burst(Policy, u32) -> Policy, attempt_interval(Policy, Duration) -> Policy,
        retry_after_max(Policy, Duration) -> Policy, keepalive(Policy, Duration) -> Policy,
        stdio_keepalive(Policy, bool) -> Policy, keepalive_timeout(Policy, Duration) -> Policy,
        stream_lifetime(Policy, Duration) -> Policy, check_timeout(Policy, Duration) -> Policy,
        connect_timeout(Policy, Duration) -> Policy, login_timeout(Policy, Duration) -> Policy,
        era(Policy, Era) -> Policy, discover_timeout(Policy, Duration) -> Policy,
        shutdown_timeout(Policy, Duration) -> Policy, call_timeout(Policy, Duration) -> Policy,
        call_ceiling(Policy, Duration) -> Policy, resends(Policy, u32) -> Policy,
        max_concurrent_calls(Policy, Option<usize>) -> Policy,
        max_queued_calls(Policy, usize) -> Policy, breaker_threshold(Policy, u32) -> Policy,
        breaker_cooldown(Policy, Duration) -> Policy,
        idle_limit(Policy, Option<Duration>) -> Policy,
        lifetime_limit(Policy, Option<Duration>) -> Policy,
        max_frame_bytes(Policy, usize) -> Policy, max_pages(Policy, usize) -> Policy,
        max_rounds(Policy, u32) -> Policy, log_burst(Policy, u32) -> Policy,
        log_interval(Policy, Duration) -> Policy, sampling(Policy, bool) -> Policy,
        elicitation(Policy, bool) -> Policy, roots(Policy, bool) -> Policy
    }

    implements! { Pool: Clone, Debug, Threadsafe }
    functions! { Pool:
        load(&Pool, PathBuf) -> Result<Vec<FileError>, FileError>,
        follow(&Pool, PathBuf) -> Result<Vec<FileError>, FileError>, new(Builder) -> Pool,
        insert(&Pool, String, ServerConfig) -> Client,
        insert_with(&Pool, &Builder, String, ServerConfig) -> Client, remove(&Pool, &str) -> bool,
        client(&Pool, &str) -> Option<Client>, clients(&Pool) -> Vec<Client>,
        tools(&Pool) -> Arc<[PoolTool]>
    }

    implements! { PoolTool: Clone, Debug, PartialEq, Threadsafe }
    fields! { PoolTool: name: String, server: String, tool: Tool }
}
