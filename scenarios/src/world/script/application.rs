//! The application's side of the conversation: what it has asked, and what the client has said.

use std::{collections::BTreeMap, time::Duration};

use mcp_fault_servers::{
    Span,
    unstable::{digest_json, digest_result},
};
use serde_json::Value;

use super::{Channel, Interruption, Played, World, arguments, entry};
use crate::{
    model::{
        adapter::{Failure, Feature, Line, Op, OpId, Profile, Request},
        bounds::{self, Bounds},
        history::{Asked, Event, Outcome, Recorder},
        scenario::{Case, ConfigEntry, Step, Target, Verb},
    },
    support::text::clip,
};

const MAX_TEXT_CHARS: usize = 500;

pub(super) struct Application<'a, W> {
    pub case: &'a Case,
    pub client: &'a Profile,
    pub world: &'a W,
    pub recorder: &'a Recorder,
    /// Whether the client does one thing at a time.
    pub in_turn: bool,
    channel: Channel,
    last_id: OpId,
    pending: BTreeMap<OpId, Pending>,
    /// The ids of `cancel` requests, whose replies do not matter.
    cancels: Vec<OpId>,
    last_answer: Option<(OpId, Outcome)>,
    servers: [Handle; 2],
    succeeded: bool,
}

struct Pending {
    verb: Verb,
    server: Target,
    /// When to stop waiting: just after it is overdue by any standard.
    give_up: Duration,
}

/// What the application knows of one server.
#[derive(Default)]
struct Handle {
    open: bool,
    entry: ConfigEntry,
    state: Option<String>,
    /// How many `connect`s and `close`s are under way.
    transitions: u32,
}

impl<'a, W: World> Application<'a, W> {
    pub fn new(
        case: &'a Case,
        client: &'a Profile,
        world: &'a W,
        channel: Channel,
        recorder: &'a Recorder,
    ) -> Self {
        Self {
            case,
            client,
            world,
            recorder,
            in_turn: client.claims(Feature::OperationsInTurn),
            channel,
            last_id: OpId(0),
            pending: BTreeMap::new(),
            cancels: Vec::new(),
            last_answer: None,
            servers: Default::default(),
            succeeded: false,
        }
    }

    fn handle(&self, target: Target) -> &Handle {
        &self.servers[target as usize]
    }

    pub fn is_open(&self, target: Target) -> bool {
        self.handle(target).open
    }

    pub fn is_in_transition(&self, target: Target) -> bool {
        self.handle(target).transitions > 0
    }

    /// Whether the client takes operations in turn, and has one under way.
    pub fn is_occupied(&self) -> bool {
        !self.pending.is_empty() && self.in_turn
    }

    pub fn entry(&self, target: Target) -> ConfigEntry {
        self.handle(target).entry
    }

    pub fn state(&self, target: Target) -> Option<&String> {
        self.handle(target).state.as_ref()
    }

    pub fn has_succeeded(&self) -> bool {
        self.succeeded
    }

    /// Whether a call could succeed now, whatever the client is like.
    pub fn can_recover(&self, target: Target) -> bool {
        let server = self.entry(target).leads_to(target);
        self.is_open(target)
            && self.entry(target).works()
            && !self.case.locks_out(server)
            && self.case.server(server).settings.tools
            && self.world.server(server).tools().iter().any(|tool| tool == "echo")
    }

    pub fn sample(&self) {
        self.recorder.record(Target::Main, Event::Usage(self.world.usage()));
    }

    /// Begins one operation and returns its id. `index` is the step's place in the scenario.
    pub fn ask(&mut self, step: &Step, index: Option<usize>) -> OpId {
        self.last_id.0 += 1;
        let (id, server, entry) = (self.last_id, step.server, step.entry.unwrap_or_default());
        let timeout_ms = step.timeout.map(Span::as_millis);
        let tool = (step.verb == Verb::Call).then(|| step.tool().to_owned());
        let arguments = tool.as_ref().map(|_| arguments::of(step, id, self.client));
        let hash = arguments.clone().map(|arguments| digest_json(&arguments.into()));
        let asked =
            Asked { id, op: step.verb, step: index, entry, tool, timeout_ms, arguments: hash };
        self.recorder.record(server, Event::Asked(asked));

        let handle = &mut self.servers[server as usize];
        let op = match step.verb {
            Verb::Call => Op::Call {
                tool: step.tool().to_owned(),
                arguments: arguments.unwrap_or_default(),
                timeout_ms,
            },
            Verb::Tools => Op::Tools,
            Verb::Subscribe => Op::Subscribe { uri: step.resource().to_owned() },
            Verb::Unsubscribe => Op::Unsubscribe { uri: step.resource().to_owned() },
            Verb::LogLevel => Op::LogLevel { level: step.level().to_owned() },
            Verb::RefreshElsewhere => {
                let tokens = self.world.server(handle.entry.leads_to(server)).refresh_elsewhere();
                Op::StoreTokens { oauth: tokens.map(Into::into).unwrap_or_default() }
            }
            Verb::Reconnect => Op::Reconnect,
            Verb::Reconfigure => {
                handle.entry = entry;
                Op::Reconfigure { server: entry::json(self.case, self.world, server, entry) }
            }
            Verb::Connect => {
                (handle.open, handle.entry) = (true, entry);
                handle.transitions += 1;
                entry::connect(self.case, self.client, self.world, server, entry)
            }
            Verb::Close => {
                handle.open = false;
                handle.transitions += 1;
                Op::Close
            }
        };
        let give_up = self.world.now()
            + self.patience(step)
            + self.case.scenario.answer_time()
            + Duration::from_secs(1);
        self.pending.insert(id, Pending { verb: step.verb, server, give_up });
        self.send(id, op, server);
        id
    }

    /// How long to wait for an operation.
    fn patience(&self, step: &Step) -> Duration {
        let timeout = step.timeout.map(Span::duration);
        match bounds::deadline(step.verb, timeout, &self.case.scenario, self.client) {
            Some(deadline) => deadline + Bounds::of(self.client).lateness,
            None if step.verb == Verb::Close => bounds::CLOSING,
            None => bounds::PATIENCE + step.takes.unwrap_or_default().duration(),
        }
    }

    pub fn cancel(&mut self, id: OpId) {
        if !self.client.claims(Feature::Cancel) {
            return;
        }
        let Some(&Pending { server, .. }) = self.pending.get(&id) else { return };
        self.recorder.record(server, Event::Cancelled { id });
        self.last_id.0 += 1;
        self.cancels.push(self.last_id);
        self.send(self.last_id, Op::Cancel { target: id }, server);
    }

    fn send(&self, id: OpId, op: Op, server: Target) {
        let name = self.case.scenario.is_pool().then(|| server.to_string());
        // If the client is gone, `listen` finds out.
        let _ = self.channel.requests.send(Request { id, op, name });
    }

    /// Performs one operation of the harness's own. `None` if it is overdue.
    pub async fn perform(&mut self, step: &Step) -> Played<Option<Outcome>> {
        let id = self.ask(step, None);
        let give_up = self.pending[&id].give_up;
        while self.pending.contains_key(&id) && self.listen(give_up).await? {}
        Ok(self
            .last_answer
            .take()
            .filter(|(answered, _)| *answered == id)
            .map(|(_, outcome)| outcome))
    }

    pub async fn pause(&mut self, length: Duration) -> Played {
        let until = self.world.now() + length;
        while self.listen(until).await? {}
        Ok(())
    }

    /// Waits until every operation has ended or is overdue.
    pub async fn drain(&mut self) -> Played {
        let Some(give_up) = self.pending.values().map(|pending| pending.give_up).max() else {
            return Ok(());
        };
        while !self.pending.is_empty() && self.listen(give_up).await? {}
        Ok(())
    }

    /// Takes in the client's next line. `false` if `deadline` came first.
    pub async fn listen(&mut self, deadline: Duration) -> Played<bool> {
        if self.world.now() >= deadline {
            return Ok(false);
        }
        let line = tokio::select! {
            biased;
            line = self.channel.lines.recv() => line,
            () = self.world.sleep_until(deadline) => return Ok(false),
        };
        let target = |name: &Option<String>| {
            if name.as_deref() == Some("second") { Target::Second } else { Target::Main }
        };
        match line.unwrap_or(Line::Crash { error: "its process ended".to_owned() }) {
            Line::Reply { id, result } => self.take_reply(id, result)?,
            Line::State { state, name } => {
                let state = clip(&state, MAX_TEXT_CHARS);
                self.servers[target(&name) as usize].state = Some(state.clone());
                self.recorder.record(target(&name), Event::State(state));
            }
            Line::Login { name } => self.recorder.record(target(&name), Event::Login {}),
            Line::Crash { error } => {
                self.recorder.record(Target::Main, Event::Crash(clip(&error, MAX_TEXT_CHARS)));
                return Err(Interruption::Crashed);
            }
            line @ Line::Ready(_) => return Err(protocol_error(&line, "`ready` comes only once")),
            Line::Abort { .. } | Line::Unknown => {}
        }
        Ok(true)
    }

    fn take_reply(&mut self, id: OpId, result: Result<Value, Failure>) -> Played {
        if let Some(place) = self.cancels.iter().position(|&cancel| cancel == id) {
            self.cancels.swap_remove(place);
            return Ok(());
        }
        let Some(Pending { verb, server, .. }) = self.pending.remove(&id) else {
            return Err(protocol_error(
                &Line::Reply { id, result },
                "no operation with this id is open",
            ));
        };
        let mut outcome = outcome(verb, &result)
            .map_err(|cause| protocol_error(&Line::Reply { id, result }, cause))?;
        if let Outcome::Tools(names) = &mut outcome
            && self.client.claims(Feature::ThroughAModel)
        {
            respell(names, &self.world.server(self.entry(server).leads_to(server)).tools());
        }
        let handle = &mut self.servers[server as usize];
        match verb {
            Verb::Connect | Verb::Close => handle.transitions -= 1,
            Verb::Call => self.succeeded |= outcome.is_success(),
            _ => {}
        }
        self.recorder.record(server, Event::Answered { id, outcome: outcome.clone() });
        self.last_answer = Some((id, outcome));
        Ok(())
    }
}

/// Gives back its punctuation to each name that an agent has changed to suit its model.
fn respell(seen: &mut [String], offered: &[String]) {
    let plain = |name: &str| name.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
    for name in seen.iter_mut().filter(|name| !offered.contains(name)) {
        if let Some(original) = offered.iter().find(|it| plain(it) == *name) {
            name.clone_from(original);
        }
    }
    seen.sort();
}

fn protocol_error(line: &Line, cause: &'static str) -> Interruption {
    Interruption::ProtocolError { line: clip(&line.to_json().to_string(), MAX_TEXT_CHARS), cause }
}

fn outcome(verb: Verb, result: &Result<Value, Failure>) -> Result<Outcome, &'static str> {
    match (verb, result) {
        (_, Err(Failure { error, kind })) => {
            Ok(Outcome::Error { message: clip(error, MAX_TEXT_CHARS), kind: *kind })
        }
        (Verb::Tools, Ok(value)) => {
            let names = value.as_array().and_then(|names| {
                names
                    .iter()
                    .map(|name| Some(clip(name.as_str()?, MAX_TEXT_CHARS)))
                    .collect::<Option<Vec<_>>>()
            });
            let mut names = names.ok_or("`tools` is answered with a list of names")?;
            names.sort();
            Ok(Outcome::Tools(names))
        }
        (Verb::Call, Ok(value)) => {
            let result =
                value.as_object().ok_or("`call` is answered with the tool's result, an object")?;
            let content = result.get("content").and_then(Value::as_array).into_iter().flatten();
            let text =
                || Vec::from_iter(content.filter_map(|part| part["text"].as_str())).join(" ");
            Ok(match result.get("isError") {
                Some(Value::Bool(true)) => Outcome::ToolError(clip(&text(), MAX_TEXT_CHARS)),
                _ => Outcome::Result(digest_result(value)),
            })
        }
        (_, Ok(_)) => Ok(Outcome::Done),
    }
}
