//! The model's part in an operation: which tools it is offered, which it calls, and what it is
//! told.

use std::{fmt, pin::pin, time::Duration};

use serde_json::{Value, json};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    driver::Driver,
    model::{Answer, Model, Question, Tool},
    recipe::{Mode, Recipe},
    result,
};
use crate::{hosted::program::Exit, model::adapter::Line};

/// A headless agent's one prompt.
pub(super) const HEADLESS_PROMPT: &str = "Run mcp-chaos-step-0.";

/// A request that has been held for longer than this may no longer show the agent's tools.
const FRESH: Duration = Duration::from_secs(5);

pub(super) struct Conversation {
    model: Model,
    recipe: Recipe,
    steps: u64,
    /// A headless agent's latest request, which gets no answer until there is an operation.
    held: Option<(Question, Instant)>,
}

/// Why an operation has no result.
pub(super) enum Trouble {
    /// What the model or the user was told.
    Failed(String),
    /// A headless agent has ended its one turn.
    Exited { exit: Exit, during_call: bool },
    /// The agent can no longer be driven, which says nothing about its MCP client.
    Stuck(String),
}

/// What the model has seen of one turn.
#[derive(Default)]
struct Seen {
    tools: Option<Vec<Tool>>,
    has_called: bool,
    result: Option<Value>,
}

struct Call<'a> {
    id: String,
    tool: &'a str,
    arguments: &'a Value,
}

impl Conversation {
    pub fn new(model: Model, recipe: Recipe) -> Self {
        model.listen_for(HEADLESS_PROMPT);
        Self { model, recipe, steps: 0, held: None }
    }

    /// The fault server's tools that the model is offered now.
    pub async fn tools(&mut self, driver: &Driver) -> Result<Vec<String>, Trouble> {
        let is_stale = self.held.as_ref().is_some_and(|(_, since)| since.elapsed() > FRESH);
        if driver.mode == Mode::Headless && is_stale {
            // Only a call brings a new request.
            let call = Call { id: self.next_id(), tool: "echo", arguments: &json!({"text": ""}) };
            self.hold_on(driver, Some(&call)).await?;
        }
        let seen = self.turn(driver, None, &CancellationToken::new()).await?;
        Ok(seen.tools.iter().flatten().filter_map(|it| self.recipe.server_name(it)).collect())
    }

    /// The text of the tool's result.
    pub async fn call(
        &mut self,
        driver: &Driver,
        tool: &str,
        arguments: Value,
        cancelled: &CancellationToken,
    ) -> Result<String, Trouble> {
        let call = Call { id: self.next_id(), tool, arguments: &arguments };
        driver.take_failure();
        let seen = self.turn(driver, Some(&call), cancelled).await?;
        let told = match seen.result {
            Some(told) => told,
            None if cancelled.is_cancelled() => return Err(Trouble::Failed("cancelled".into())),
            None if seen.has_called => {
                return Err(Trouble::Failed("the turn ended, and the model got no result".into()));
            }
            None => return Err(Trouble::Failed(format!("the model is not offered `{tool}`"))),
        };
        let expected = mcp_fault_servers::unstable::result_text(tool, &arguments);
        let text = result::read(&told, &expected, &self.recipe.failure_words);
        text.filter(|_| !driver.take_failure()).ok_or_else(|| Trouble::Failed(result::prose(&told)))
    }

    /// Lets a headless agent finish.
    pub fn end(&mut self) {
        self.held = None;
    }

    fn next_id(&mut self) -> String {
        self.steps += 1;
        format!("call_chaos{:06}", self.steps)
    }

    async fn turn(
        &mut self,
        driver: &Driver,
        call: Option<&Call<'_>>,
        cancelled: &CancellationToken,
    ) -> Result<Seen, Trouble> {
        if driver.mode == Mode::Headless {
            return self.hold_on(driver, call).await;
        }
        self.steps += 1;
        let prompt = format!("Run mcp-chaos-step-{}.", self.steps);
        self.model.listen_for(&prompt);
        let (mut ended, mut seen) = (pin!(driver.prompt(&prompt)), Seen::default());
        let mut is_interrupted = false;
        let ended = loop {
            tokio::select! {
                ended = &mut ended => break ended,
                () = cancelled.cancelled(), if !is_interrupted => {
                    is_interrupted = true;
                    driver.interrupt();
                }
                // A question that is dropped gets the model's last word.
                question = self.model.next() => {
                    let is_wanted = !is_interrupted && !driver.closing.is_cancelled();
                    seen.take_in(question, call.filter(|_| is_wanted), &self.recipe);
                }
            }
        };
        let was_cut_off =
            is_interrupted || driver.closing.is_cancelled() || driver.program.has_exited();
        if !self.model.stop_listening() && !was_cut_off {
            let error = ended.err().map(|error| format!(": {error}")).unwrap_or_default();
            return Err(Trouble::Stuck(format!(
                "the agent ended a turn without asking the model{error}"
            )));
        }
        ended.map(|()| seen).map_err(Trouble::Failed)
    }

    /// Answers a headless agent's request with the call, if any, and holds the next.
    async fn hold_on(&mut self, driver: &Driver, call: Option<&Call<'_>>) -> Result<Seen, Trouble> {
        let mut seen = Seen::default();
        loop {
            // An agent that has tired of waiting for the model asks again.
            let newest = self.model.newest().map(|question| (question, Instant::now()));
            let held = newest.or(self.held.take()).filter(|(it, _)| !it.is_abandoned());
            let (question, since) = match held {
                Some(held) => held,
                None => tokio::select! {
                    biased;
                    () = driver.closing.cancelled() => return Err(Trouble::Failed("closed".into())),
                    exit = driver.program.exited() => {
                        return Err(Trouble::Exited { exit, during_call: seen.has_called });
                    }
                    question = self.model.next() => (question, Instant::now()),
                },
            };
            if let Some(unanswered) = seen.take_in(question, call, &self.recipe) {
                self.held = Some((unanswered, since));
                // The tool may have come back since, and the model cannot find out.
                let is_stuck = call.is_some() && !seen.has_called && since.elapsed() > FRESH;
                let why = "the agent's last request did not offer the tool, and in headless mode \
                           only a call brings a new request";
                return if is_stuck { Err(Trouble::Stuck(why.to_owned())) } else { Ok(seen) };
            }
        }
    }
}

impl Seen {
    /// Makes the call if its time has come, and otherwise gives the question back. A tool that is
    /// not offered is never called, because some agents would run one with a similar name.
    fn take_in(
        &mut self,
        question: Question,
        call: Option<&Call<'_>>,
        recipe: &Recipe,
    ) -> Option<Question> {
        let tools = self.tools.get_or_insert_with(|| question.request.tools.clone());
        let Some(call) = call else { return Some(question) };
        if self.has_called {
            self.result = self.result.take().or_else(|| question.request.result_of(&call.id));
            return Some(question);
        }
        let is_it = |tool: &&Tool| recipe.server_name(tool).is_some_and(|name| name == call.tool);
        let Some(tool) = tools.iter().find(is_it) else { return Some(question) };
        self.has_called = true;
        let (id, tool, arguments) = (call.id.clone(), tool.clone(), call.arguments.clone());
        question.answer(Answer::Call { id, tool, arguments });
        None
    }
}

impl Trouble {
    /// What the harness must hear beside the operation's failure.
    pub fn event(&self) -> Option<Line> {
        match self {
            Self::Exited { exit, .. } if exit.was_asked_for => None,
            Self::Exited { exit, during_call: true } if !exit.is_clean => {
                Some(Line::Crash { error: self.to_string() })
            }
            Self::Exited { .. } => Some(Line::Abort {
                error: format!(
                    "{self} before the run did; its settings may limit its steps, or how long it \
                     waits for the model"
                ),
            }),
            Self::Stuck(_) => Some(Line::Abort { error: self.to_string() }),
            Self::Failed(_) => None,
        }
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(message) | Self::Stuck(message) => f.write_str(message),
            Self::Exited { exit, .. } => write!(f, "the agent {}", exit.how),
        }
    }
}
