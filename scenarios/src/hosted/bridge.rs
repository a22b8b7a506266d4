//! A bridge, behind the plainest host that the specification allows.
//!
//! The host starts the bridge as its stdio server, gives each request a deadline, and answers
//! pings. It never repeats a request and never starts the bridge again, so whatever recovers is the
//! bridge's doing.

use std::{collections::BTreeSet, env, path::Path, sync::Arc, time::Duration};

use mcp_fault_servers::Revision;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{process::Command, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{Hosted, program::Program, secrets};
use crate::model::adapter::{ErrorKind, Failure, Feature, Op, Profile};

const URL: &str = "{url}";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_PAGES: usize = 100;

pub(crate) struct Bridge {
    words: Vec<String>,
    running: Mutex<Option<Arc<Program>>>,
}

impl Bridge {
    /// `command` is split into words as a shell would, and no shell runs it.
    pub fn new(command: &str) -> Result<Self, String> {
        let words = shlex::split(command).ok_or("the bridge's command has an unclosed quote")?;
        if !words.iter().skip(1).any(|word| word.contains(URL)) {
            return Err(format!(
                "the bridge's command needs {URL} where the server's address goes, as in \
                 --bridge 'mcp-remote {URL}'"
            ));
        }
        Ok(Self { words, running: Mutex::default() })
    }

    /// Its command, without what may be a secret.
    pub fn shown_command(&self) -> String {
        secrets::shown_command(&self.words)
    }

    async fn connect(&self, url: &str) -> Result<(), Failure> {
        self.close().await;
        // `env` takes the leading `NAME=value` words that people bring from their shells.
        let mut command = Command::new("env");
        command.args(self.words.iter().map(|word| word.replace(URL, url)));
        // No login may open the user's browser, or be stored among the user's own.
        command.env("BROWSER", "true").env("MCP_REMOTE_CONFIG_DIR", env::temp_dir().join("logins"));
        let program = Program::start(command, |method, _| (method == "ping").then(|| json!({})));
        *self.running.lock() = Some(Arc::new(program.map_err(Failure::new)?));
        let hello = json!({
            "protocolVersion": Revision::V2025_11_25, "capabilities": {},
            "clientInfo": {"name": "mcp-chaos", "version": env!("CARGO_PKG_VERSION")},
        });
        if let Err(failure) = self.request("initialize", hello, None, &Default::default()).await {
            self.close().await;
            return Err(failure);
        }
        self.program()?.notify("notifications/initialized", json!({}));
        Ok(())
    }

    async fn close(&self) {
        let running = self.running.lock().take();
        if let Some(program) = running {
            program.stop().await;
        }
    }

    fn program(&self) -> Result<Arc<Program>, Failure> {
        self.running.lock().clone().ok_or_else(|| Failure::new("not connected"))
    }

    async fn request(
        &self,
        method: &str,
        params: Value,
        timeout: Option<Duration>,
        cancelled: &CancellationToken,
    ) -> Result<Value, Failure> {
        let program = self.program()?;
        let (id, reply) = program.begin(method, params);
        let failure = tokio::select! {
            reply = reply => return reply.map_err(Failure::new),
            () = cancelled.cancelled() => Failure::cancelled(),
            () = sleep(timeout.unwrap_or(DEFAULT_TIMEOUT)) => Failure {
                error: "the bridge gave no answer before the host's deadline".to_owned(),
                kind: Some(ErrorKind::Timeout),
            },
        };
        if method != "initialize" {
            program.notify("notifications/cancelled", json!({"requestId": id}));
        }
        Err(failure)
    }

    async fn tools(&self, cancelled: &CancellationToken) -> Result<Value, Failure> {
        let (mut names, mut params) = (BTreeSet::new(), json!({}));
        for _ in 0..MAX_PAGES {
            let page = self.request("tools/list", params, None, cancelled).await?;
            let tools = page["tools"].as_array().ok_or(Failure::new("the result has no tools"))?;
            names.extend(tools.iter().filter_map(|tool| tool["name"].as_str()).map(String::from));
            let Some(cursor) = page["nextCursor"].as_str() else { break };
            params = json!({"cursor": cursor});
        }
        Ok(Value::from_iter(names))
    }
}

impl Hosted for Bridge {
    /// It claims every remote transport and revision. The harness tries which of them work.
    fn profile(&self) -> Profile {
        use Feature::{Cancel, Http, ManualPaging, Sse, UrlOnly};
        let is_runner = |word: &&String| {
            word.contains('=')
                || word.starts_with('-')
                || ["npx", "node", "uvx", "python", "python3", "bunx"].contains(&file_name(word))
        };
        let name = self.words.iter().find(|word| !is_runner(word)).unwrap_or(&self.words[0]);
        let mut profile = Profile::new(file_name(name), "")
            .features([Http, Sse, Cancel, ManualPaging, UrlOnly])
            .revisions(Revision::ALL)
            .honours(["timeout_ms"])
            .default_timeout(DEFAULT_TIMEOUT);
        profile.mode = Some("bridge".to_owned());
        profile.settings.insert("command".to_owned(), self.shown_command().into());
        profile
    }

    async fn perform(&self, op: Op, cancelled: CancellationToken) -> Result<Value, Failure> {
        match op {
            Op::Connect { server, .. } => {
                self.connect(server["url"].as_str().unwrap_or_default()).await?;
            }
            Op::Close => self.close().await,
            Op::Tools => return self.tools(&cancelled).await,
            Op::Call { tool, arguments, timeout_ms } => {
                let call = json!({"name": tool, "arguments": arguments});
                let timeout = timeout_ms.map(Duration::from_millis);
                let result = self.request("tools/call", call, timeout, &cancelled).await?;
                let is_whole =
                    result["content"].is_array() || result["structuredContent"].is_object();
                return if is_whole {
                    Ok(result)
                } else {
                    Err(Failure::new("it is no tool's result"))
                };
            }
            _ => return Err(Failure::new("a bridge has no such operation")),
        }
        Ok(Value::Null)
    }
}

fn file_name(word: &str) -> &str {
    Path::new(word).file_name().and_then(|name| name.to_str()).unwrap_or(word)
}
