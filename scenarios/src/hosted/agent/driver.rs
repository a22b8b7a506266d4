//! The three ways to give an agent its server and its prompts: the Agent Client Protocol, Codex's
//! app server, and a command line.

use std::{path::Path, sync::Arc};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{process::Command, sync::oneshot};
use tokio_util::sync::CancellationToken;

use super::{SERVER, recipe::Mode};
use crate::hosted::program::Program;

/// One running agent.
pub(super) struct Driver {
    pub mode: Mode,
    pub program: Program,
    /// The application is closing it, so the model calls no more tools.
    pub closing: CancellationToken,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    version: Option<String>,
    /// ACP's session, or the app server's thread.
    session: Option<Value>,
    /// The app server's name for the current turn, and who waits for its end.
    turn: Value,
    turn_ended: Option<oneshot::Sender<()>>,
    call_failed: bool,
}

impl Driver {
    pub fn start(mode: Mode, command: Command) -> Result<Self, String> {
        let state = Arc::<Mutex<State>>::default();
        let heard = state.clone();
        let program =
            Program::start(command, move |method, params| heard.lock().hear(method, params))?;
        if mode == Mode::Headless {
            program.close_input();
        }
        Ok(Self { mode, program, closing: CancellationToken::new(), state })
    }

    pub async fn greet(&self) -> Result<(), String> {
        let version = match self.mode {
            Mode::Acp => {
                let hello = json!({"protocolVersion": 1, "clientCapabilities": {}});
                let reply = self.program.ask("initialize", hello).await?;
                reply["agentInfo"]["version"].as_str().map(String::from)
            }
            Mode::AppServer => {
                let hello = json!({"clientInfo": {"name": "mcp-chaos", "version": "1"}});
                let reply = self.program.ask("initialize", hello).await?;
                self.program.notify("initialized", json!({}));
                // NAME/VERSION (SYSTEM)
                reply["userAgent"].as_str().and_then(|it| Some(it.split(['/', ' ']).nth(1)?.into()))
            }
            Mode::Headless => None,
        };
        self.state.lock().version = version;
        Ok(())
    }

    pub fn version(&self) -> Option<String> {
        self.state.lock().version.clone()
    }

    pub fn has_session(&self) -> bool {
        self.state.lock().session.is_some()
    }

    /// `entry` is `None` if the agent has read it from a file or its arguments.
    pub async fn open_session(&self, folder: &Path, entry: Option<Value>) -> Result<(), String> {
        self.state.lock().session = Some(Value::Null);
        let session = match self.mode {
            Mode::Acp => {
                let servers = Value::from_iter(entry.map(in_acp_form));
                let params = json!({"cwd": folder, "mcpServers": servers});
                self.program.ask("session/new", params).await?["sessionId"].clone()
            }
            Mode::AppServer => {
                let config = entry.map_or(json!({}), |it| json!({"mcp_servers": {SERVER: it}}));
                let params = json!({"cwd": folder, "ephemeral": true, "config": config});
                self.program.ask("thread/start", params).await?["thread"]["id"].clone()
            }
            Mode::Headless => Value::Null,
        };
        self.state.lock().session = Some(session);
        Ok(())
    }

    /// Returns when the turn has ended. A headless agent's one turn began with its process.
    pub async fn prompt(&self, text: &str) -> Result<(), String> {
        let (session, input) =
            (self.state.lock().session.clone(), json!([{"type": "text", "text": text}]));
        if self.mode == Mode::Acp {
            let params = json!({"sessionId": session, "prompt": input});
            return self.program.ask("session/prompt", params).await.map(drop);
        }
        let (turn_ended, end) = oneshot::channel();
        self.state.lock().turn_ended = Some(turn_ended);
        let started =
            self.program.ask("turn/start", json!({"threadId": session, "input": input})).await?;
        self.state.lock().turn = started["turn"]["id"].clone();
        tokio::select! {
            _ = end => Ok(()),
            exit = self.program.exited() => Err(format!("the agent {}", exit.how)),
        }
    }

    /// What pressing Escape does.
    pub fn interrupt(&self) {
        let State { session, turn, .. } = &*self.state.lock();
        match self.mode {
            Mode::Acp => self.program.notify("session/cancel", json!({"sessionId": session})),
            Mode::AppServer => {
                drop(
                    self.program
                        .begin("turn/interrupt", json!({"threadId": session, "turnId": turn})),
                );
            }
            Mode::Headless => {}
        }
    }

    /// Whether the agent has shown its user a failed call since this was last asked.
    pub fn take_failure(&self) -> bool {
        std::mem::take(&mut self.state.lock().call_failed)
    }
}

impl State {
    fn hear(&mut self, method: &str, params: &Value) -> Option<Value> {
        match method {
            // The model calls only the fault server's tools, so every call may go ahead.
            "session/request_permission" => {
                let mut options = params["options"].as_array()?.iter();
                let choice = &options.find(|option| option["kind"] == "allow_once")?["optionId"];
                return Some(json!({"outcome": {"outcome": "selected", "optionId": choice}}));
            }
            "session/update" => self.call_failed |= params["update"]["status"] == "failed",
            "item/completed" => self.call_failed |= params["item"]["status"] == "failed",
            "turn/completed" => self.turn_ended = None,
            _ => {}
        }
        None
    }
}

/// ACP names the server in its entry, and has lists of pairs where others have maps.
fn in_acp_form(mut entry: Value) -> Value {
    let map = if entry["url"].is_null() { "env" } else { "headers" };
    let pairs = entry[map].as_object().into_iter().flatten();
    entry[map] = pairs.map(|(name, value)| json!({"name": name, "value": value})).collect();
    entry["name"] = SERVER.into();
    entry
}
