//! A finished agent, driven by playing its language model.
//!
//! Each request to the model shows the agent's tools, the model's answer is a call, and the next
//! request holds what came of it. A [`driver`] gives the agent its server and its prompts, and a
//! [`Recipe`] has all that is particular to one agent.

mod driver;
mod home;
pub(crate) mod isolation;
mod model;
mod recipe;
mod result;
mod template;
mod turn;

use std::{path::PathBuf, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub(crate) use self::recipe::{BUILT_IN as RECIPES, Recipe};
use self::{
    driver::Driver,
    home::Home,
    model::Model,
    recipe::Mode,
    turn::{Conversation, Trouble},
};
use super::Hosted;
use crate::{
    model::adapter::{Failure, Feature, Line, Op, Profile},
    subject::Lines,
};

/// What the agent is told that the fault server is called.
const SERVER: &str = "chaos";

/// An agent connects in the background, and does not say when it is done. `connect` looks for the
/// server's tools after each of these pauses, in seconds.
const CONNECT_PAUSES: [u64; 7] = [0, 1, 2, 4, 8, 15, 30];

pub(crate) struct Agent {
    recipe: Recipe,
    home: Home,
    events: Lines,
    running: Mutex<Option<Arc<Driver>>>,
    /// Operations take their turns by this lock.
    conversation: tokio::sync::Mutex<Conversation>,
}

impl Agent {
    /// Starts the agent too, unless it must know its server first. No check then counts that time.
    pub async fn start(recipe: Recipe, program: PathBuf, events: Lines) -> Result<Self, String> {
        let model = Model::start().await.map_err(|error| format!("cannot listen: {error}"))?;
        let home = Home::new(program, model.url())?;
        let conversation = Conversation::new(model, recipe.clone()).into();
        let mut agent = Self { recipe, home, events, running: None.into(), conversation };
        if !agent.recipe.needs_server_at_start()
            && let Some(stated) = agent.launch(None).await?.version()
        {
            agent.recipe.version = stated;
        }
        Ok(agent)
    }

    async fn launch(&self, entry: Option<&Value>) -> Result<Arc<Driver>, String> {
        let command = self.home.prepare(&self.recipe, entry)?;
        let driver = Arc::new(Driver::start(self.recipe.mode, command)?);
        *self.running.lock() = Some(driver.clone());
        driver.greet().await?;
        if self.recipe.mode != Mode::Headless {
            let (exited, events) = (driver.program.exited(), self.events.clone());
            tokio::spawn(async move {
                let exit = exited.await;
                if !exit.was_asked_for {
                    let _ = events.send(Line::Crash { error: format!("the agent {}", exit.how) });
                }
            });
        }
        Ok(driver)
    }

    async fn connect(&self, server: &Value) -> Result<(), String> {
        let entry = self.recipe.entry(server);
        let waiting = self.running.lock().clone().filter(|driver| !driver.has_session());
        let driver = match waiting {
            Some(driver) => driver,
            None => {
                self.close().await;
                self.launch(Some(&entry)).await?
            }
        };
        let entry = Some(entry).filter(|_| !self.recipe.needs_server_at_start());
        driver.open_session(&self.home.project(), entry).await?;
        for pause in CONNECT_PAUSES {
            tokio::select! {
                exit = driver.program.exited() => return Err(format!("the agent {}", exit.how)),
                () = sleep(Duration::from_secs(pause)) => {}
            }
            let tools = self.conversation.lock().await.tools(&driver).await;
            let tools = tools.map_err(|trouble| match trouble {
                // It may refuse to work without its server.
                Trouble::Exited { .. } => trouble.to_string(),
                _ => self.announce(trouble),
            })?;
            if !tools.is_empty() || self.recipe.mode == Mode::Headless {
                break;
            }
        }
        Ok(())
    }

    async fn close(&self) {
        let running = self.running.lock().take();
        if let Some(driver) = running {
            driver.closing.cancel();
            if let Ok(mut conversation) = self.conversation.try_lock() {
                conversation.end();
            }
            driver.program.stop().await;
        }
    }

    async fn converse(&self, op: Op, cancelled: CancellationToken) -> Result<Value, Failure> {
        let mut conversation = self.conversation.lock().await;
        let driver = self.running.lock().clone().ok_or(Failure::new("not connected"))?;
        let outcome = match op {
            Op::Tools => conversation.tools(&driver).await.map(Value::from),
            Op::Call { tool, arguments, .. } => {
                let text = conversation.call(&driver, &tool, arguments.into(), &cancelled).await;
                text.map(|text| json!({"content": [{"type": "text", "text": text}]}))
            }
            _ => return Err(Failure::new("an agent has no such operation")),
        };
        outcome.map_err(|trouble| Failure::new(self.announce(trouble)))
    }

    /// Tells the harness whatever it must hear of this, and gives the operation's error.
    fn announce(&self, trouble: Trouble) -> String {
        trouble.event().into_iter().for_each(|line| _ = self.events.send(line));
        trouble.to_string()
    }
}

impl Hosted for Agent {
    fn profile(&self) -> Profile {
        use Feature::*;
        let recipe = &self.recipe;
        // An agent has no application to reconnect for it.
        let always = [Reconnect, TextOnly, OperationsInTurn, ConnectsInBackground, ThroughAModel];
        let features = (always.into_iter().chain(recipe.features()))
            .chain((recipe.mode != Mode::Headless).then_some(Cancel));
        let mut profile = Profile::new(&recipe.name, &recipe.version)
            .features(features)
            .revisions(mcp_fault_servers::Revision::ALL);
        profile.default_timeout_ms = recipe.call_timeout.map(|timeout| timeout.as_millis());
        profile.package = recipe.package.clone();
        profile.mode = Some(format!("agent, {}", recipe.mode));
        profile.settings = recipe.settings();
        profile
    }

    async fn perform(&self, op: Op, cancelled: CancellationToken) -> Result<Value, Failure> {
        match op {
            Op::Connect { server, .. } => self.connect(&server).await.map_err(Failure::new)?,
            Op::Close => self.close().await,
            op => return self.converse(op, cancelled).await,
        }
        Ok(Value::Null)
    }
}
