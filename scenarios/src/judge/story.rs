//! Writes small histories by hand, so that a check's tests read as stories.

use std::sync::Arc;

use mcp_fault_servers::{Revision, Transport};
use serde_json::{Value, json};

use super::{CHECKS, Check, Coverage, Finding, apply, run::Run};
use crate::model::{
    adapter::{Feature, OpId, Profile},
    history::{self, Asked, Entry, Event, History, Outcome, Stage},
    scenario::{Case, Scenario, Target, Verb},
};

/// A scenario in which the application has a client for each of two servers.
pub(super) const POOL: &str = "second = {}\n[[step]]\ndo = 'connect'\nserver = 'second'";
/// A scenario in which what is sent may never arrive.
pub(super) const PARTITION: &str = "[[network]]\ndo = 'partition'";

/// One passage of a story, for the rows of a table.
pub(super) type Passage = fn(&mut HistoryBuilder);

/// By default: another client that claims `reconnect`, and faults that are harmless.
pub(super) struct HistoryBuilder {
    history: History,
    ms: u64,
    ops: u64,
    exchanges: u64,
    conn: u64,
    target: Target,
}

impl HistoryBuilder {
    pub fn on(transport: Transport) -> Self {
        let scenario = Arc::new(Scenario { check: Check::Contained, ..Scenario::default() });
        let case = Case {
            name: "story".into(),
            variant: None,
            transport,
            revision: Revision::V2025_11_25,
            seed: 0,
            scenario,
        };
        let client = Profile::new("other", "1").features([Feature::Reconnect]);
        Self {
            history: History { case, client, entries: Vec::new() },
            ms: 0,
            ops: 0,
            exchanges: 0,
            conn: 1,
            target: Target::Main,
        }
    }

    pub fn stdio() -> Self {
        Self::on(Transport::Stdio)
    }

    pub fn http() -> Self {
        Self::on(Transport::Http)
    }

    pub fn sse() -> Self {
        Self::on(Transport::Sse)
    }

    pub fn speaking(mut self, revision: Revision) -> Self {
        self.history.case.revision = revision;
        self
    }

    pub fn stateless(self) -> Self {
        self.speaking(Revision::V2026_07_28)
    }

    /// Replaces the scenario by this piece of a file.
    pub fn with(mut self, toml: &str) -> Self {
        let file = format!("format = 1\nabout = ''\ncheck = 'contained'\n{toml}");
        self.history.case.scenario = Arc::new(toml::from_str(&file).unwrap());
        self
    }

    pub fn with_fault(self, fault: &str) -> Self {
        self.with(&format!("[[fault]]\n{fault}"))
    }

    pub fn about(mut self, check: Check) -> Self {
        Arc::make_mut(&mut self.history.case.scenario).check = check;
        self
    }

    pub fn harmful(self) -> Self {
        self.with("harmless = false")
    }

    pub fn claiming(mut self, features: impl IntoIterator<Item = Feature>) -> Self {
        self.history.client = self.history.client.features(features);
        self
    }

    pub fn ours(self) -> Self {
        self.claiming([Feature::Reconnect, Feature::States, Feature::Policy])
    }

    pub fn without_reconnect(self) -> Self {
        self.claiming([])
    }

    pub fn honouring_timeouts(mut self) -> Self {
        self.history.client = self.history.client.honours(["timeout_ms"]);
        self
    }

    pub fn wait(&mut self, ms: u64) -> &mut Self {
        self.ms += ms;
        self
    }

    /// What follows happens at this server.
    pub fn at(&mut self, target: Target) -> &mut Self {
        self.target = target;
        self
    }

    pub fn push(&mut self, event: Event) -> &mut Self {
        self.history.entries.push(Entry { ms: self.ms, server: self.target, event });
        self
    }

    pub fn state(&mut self, state: &str) -> &mut Self {
        self.push(Event::State(state.into()))
    }

    pub fn recovery(&mut self) -> &mut Self {
        self.push(Event::Stage(Stage::Calm)).push(Event::Stage(Stage::Recovery))
    }

    pub fn end(&mut self) -> &mut Self {
        self.push(Event::Stage(Stage::End))
    }

    pub fn ask(&mut self, asked: Asked) -> OpId {
        self.ops += 1;
        let id = OpId(self.ops);
        self.push(Event::Asked(Asked { id, ..asked }));
        id
    }

    /// A call by the scenario's first step.
    pub fn call(&mut self, tool: &str, timeout_ms: Option<u64>) -> OpId {
        self.ask(Asked { step: Some(0), tool: Some(tool.into()), timeout_ms, ..Asked::default() })
    }

    /// A call by the harness.
    pub fn probe(&mut self) -> OpId {
        self.ask(Asked { tool: Some("echo".into()), ..Asked::default() })
    }

    pub fn answer(&mut self, id: OpId, outcome: Outcome) -> &mut Self {
        self.push(Event::Answered { id, outcome })
    }

    pub fn fail(&mut self, id: OpId) -> &mut Self {
        self.answer(id, Outcome::Error { message: "lost".into(), kind: None })
    }

    /// The call arrives, runs, is answered and returns.
    pub fn succeed(&mut self, id: OpId) -> &mut Self {
        let exchange = self.arrives(id);
        self.ran(exchange)
            .reply(exchange, json!({"id": 1}))
            .answer(id, Outcome::Result("real".into()))
    }

    pub fn perform(&mut self, op: Verb, outcome: Outcome) -> &mut Self {
        let id = self.ask(Asked { op, ..Asked::default() });
        self.answer(id, outcome)
    }

    pub fn connect(&mut self) -> &mut Self {
        self.perform(Verb::Connect, Outcome::Done)
    }

    pub fn close(&mut self) -> &mut Self {
        self.perform(Verb::Close, Outcome::Done)
    }

    /// The application reads the tools.
    pub fn look(&mut self, sees: &[&str]) -> &mut Self {
        self.perform(
            Verb::Tools,
            Outcome::Tools(sees.iter().map(|name| name.to_string()).collect()),
        )
    }

    /// Any event of the server, as a history file spells it.
    pub fn server(&mut self, event: Value) -> &mut Self {
        self.push(Event::Server(serde_json::from_value(event).unwrap()))
    }

    pub fn refuse(&mut self) -> &mut Self {
        self.server(json!({"type": "refused"}))
    }

    pub fn spawn(&mut self, conn: u64) -> &mut Self {
        self.conn = conn;
        self.server(json!({"type": "opened", "conn": conn}))
            .server(json!({"type": "session-started", "session": conn}))
    }

    pub fn exit(&mut self, conn: u64) -> &mut Self {
        self.server(json!({"type": "exited", "conn": conn, "exit": {"status": 1}, "by": "server"}));
        self.server(json!({"type": "closed", "conn": conn, "by": "server"}))
    }

    /// The scenario's first fault fires.
    pub fn fault(&mut self, exchange: Option<u64>) -> &mut Self {
        self.server(json!({"type": "fired", "fault": 0, "exchange": exchange}))
    }

    /// Returns the new exchange.
    pub fn receive(&mut self, message: Value, http: Value) -> u64 {
        self.exchanges += 1;
        let (conn, exchange) = (self.conn, self.exchanges);
        self.server(
            json!({"type": "received", "conn": conn, "exchange": exchange, "message": message,
                "http": http}),
        );
        exchange
    }

    pub fn request(&mut self, method: &str) -> u64 {
        self.receive(json!({"id": 1, "method": method}), json!(null))
    }

    pub fn arrives(&mut self, call: OpId) -> u64 {
        self.receive(json!({"method": "tools/call", "token": history::token(call)}), json!(null))
    }

    pub fn get(&mut self, last_event_id: Option<&str>) -> u64 {
        self.receive(json!(null), json!({"verb": "GET", "last_event_id": last_event_id}))
    }

    /// The client lists the tools, and gets these.
    pub fn list(&mut self, tools: &[&str]) -> &mut Self {
        let exchange = self.receive(json!({"id": 1, "method": "tools/list"}), json!(null));
        self.reply(exchange, json!({"id": 1, "tools": tools}))
    }

    pub fn reply(&mut self, exchange: u64, message: Value) -> &mut Self {
        self.server(json!({"type": "sent", "answers": exchange, "message": message}))
    }

    pub fn ran(&mut self, exchange: u64) -> &mut Self {
        self.server(
            json!({"type": "tool-ran", "exchange": exchange, "tool": "any", "digest": "real"}),
        )
    }

    pub fn status(&mut self, exchange: u64, status: u16, retry_after_ms: Option<u64>) -> &mut Self {
        self.server(json!({"type": "responded", "exchange": exchange, "status": status,
            "retry_after_ms": retry_after_ms}))
    }

    /// The server ends a stream early.
    pub fn cut(&mut self, exchange: u64) -> &mut Self {
        self.server(json!({
            "type": "stream-ended", "exchange": exchange, "by": "server", "complete": false,
        }))
    }

    pub fn history(&self) -> History {
        self.history.clone()
    }

    pub fn run(&self) -> Run<'_> {
        let History { case, client, entries } = &self.history;
        Run::new(case, client, entries)
    }

    fn judged(&self, check: Check) -> (Coverage, Vec<Finding>) {
        let (_, judge) = CHECKS.into_iter().find(|(known, _)| *known == check).unwrap();
        apply(check, judge, &self.run())
    }

    pub fn coverage(&self, check: Check) -> Coverage {
        self.judged(check).0
    }

    pub fn findings(&self, check: Check) -> Vec<Finding> {
        self.judged(check).1
    }

    /// Asserts that the check has one finding for each of `phrases`, which contains it, and no
    /// other.
    #[track_caller]
    pub fn assert_finds(&self, check: Check, phrases: &[&str]) {
        let messages: Vec<_> =
            self.findings(check).into_iter().map(|finding| finding.message).collect();
        let matches = messages.len() == phrases.len()
            && messages.iter().zip(phrases).all(|(message, phrase)| message.contains(phrase));
        assert!(matches, "expected {phrases:?}, found {messages:#?}");
    }
}
