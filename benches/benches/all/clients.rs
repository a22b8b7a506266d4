//! The reference client and plain rmcp, behind one face.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mcp_fault_servers::Revision;
use mcp_resilient_client::{Client, Policy, config::ServerConfig};
use rmcp::{
    RoleClient,
    model::{CallToolRequestParams, CallToolResult, ProtocolVersion, Tool, object},
    service::{ClientLifecycleMode, ClientServiceExt, RunningService},
    transport::{
        StreamableHttpClientTransport, TokioChildProcess,
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use rustix::process::Pid;
use serde_json::{Value, json};

pub const SERVER: &str = env!("CARGO_BIN_EXE_bench-server");
/// The most calls that a benchmark makes at once.
pub const CONCURRENCY: usize = 64;

/// Where a server is, and what it speaks.
pub struct Address {
    /// `None` for a child that runs [`SERVER`].
    pub url: Option<String>,
    pub revision: Revision,
}

impl Address {
    fn args(&self) -> [&'static str; 2] {
        ["stdio", self.revision.as_str()]
    }
}

pub trait ClientUnderTest: Sized {
    /// Connects and lists the tools.
    async fn connect(address: &Address) -> Result<Self>;
    async fn call(&self, tool: &'static str, arguments: Value) -> Result<CallToolResult>;
    fn tools(&self) -> Vec<Tool>;
    async fn close(self) -> Result<()>;

    async fn echo(&self) -> Result<()> {
        let result = self.call("echo", json!({"text": "hello"})).await?;
        let text = result.content.first().and_then(|content| content.as_text());
        ensure!(text.is_some_and(|text| text.text == "hello"), "`echo` answered {result:?}");
        Ok(())
    }

    /// The process that [`SERVER`] runs in.
    fn child(&self) -> Result<Pid> {
        let pid = self.tools().iter().find_map(|tool| tool.name.strip_prefix("pid-")?.parse().ok());
        pid.and_then(Pid::from_raw).context("the server did not tell its process id")
    }
}

impl ClientUnderTest for Client {
    async fn connect(address: &Address) -> Result<Self> {
        let entry = match &address.url {
            Some(url) => ServerConfig::http(url),
            None => ServerConfig::stdio(SERVER, address.args()),
        };
        // Hundreds of faults a second would meet the rate limit, and jitter is a wait by design.
        let policy = Policy::default().attempt_interval(Duration::ZERO).jitter(0.0);
        Ok(Client::builder().policy(policy).connect("bench", entry).await?)
    }

    async fn call(&self, tool: &'static str, arguments: Value) -> Result<CallToolResult> {
        Ok(self.call_tool(tool, arguments).await?)
    }

    fn tools(&self) -> Vec<Tool> {
        Client::tools(self).to_vec()
    }

    async fn close(self) -> Result<()> {
        Client::close(&self).await;
        Ok(())
    }
}

/// rmcp with its own transports, told the era beforehand.
pub struct Plain {
    service: RunningService<RoleClient, ()>,
    tools: Vec<Tool>,
}

impl ClientUnderTest for Plain {
    async fn connect(address: &Address) -> Result<Self> {
        let mode = if address.revision.is_stateless() {
            ClientLifecycleMode::Discover {
                preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            }
        } else {
            ClientLifecycleMode::Initialize
        };
        let service = match &address.url {
            Some(url) => {
                // By default rmcp opens a socket for each request and makes 16 at a time, which is
                // easier to beat.
                let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .max_concurrent_requests(CONCURRENCY);
                let http = reqwest::Client::builder().no_proxy().build()?;
                ().serve_with_lifecycle(
                    StreamableHttpClientTransport::with_client(http, config),
                    mode,
                )
                .await?
            }
            None => {
                let mut command = tokio::process::Command::new(SERVER);
                // cargo's library path would slow this child's start, and the reference client does
                // not pass it on.
                command.args(address.args()).env_clear();
                ().serve_with_lifecycle(TokioChildProcess::new(command)?, mode).await?
            }
        };
        Ok(Self { tools: service.list_all_tools().await?, service })
    }

    async fn call(&self, tool: &'static str, arguments: Value) -> Result<CallToolResult> {
        Ok(self
            .service
            .call_tool(CallToolRequestParams::new(tool).with_arguments(object(arguments)))
            .await?)
    }

    fn tools(&self) -> Vec<Tool> {
        self.tools.clone()
    }

    async fn close(self) -> Result<()> {
        self.service.cancel().await?;
        Ok(())
    }
}
