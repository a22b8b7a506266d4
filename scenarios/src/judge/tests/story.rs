//! Writes small histories by hand, so that the judge's tests read as stories.
//!
//! A passage is about the latest operation, request and connection, unless the story has turned
//! back to an earlier one. Steps and faults join the scenario as they happen.

use std::sync::Arc;

use mcp_fault_servers::{Revision, Transport};
use serde_json::{Value, json};

use crate::{
    judge::{Judgement, facts::Facts, judge},
    model::{
        adapter::{ErrorKind, Feature, OpId, Profile},
        check::{Check, Level, Verdict},
        history::{self, Asked, Entry, Event, History, Outcome, Stage},
        scenario::{Case, NetworkKind, Scenario, Step, Target, Verb},
    },
};

/// By default: another client that claims `reconnect`, and faults that are harmless.
#[derive(Clone)]
pub(super) struct Story {
    pub history: History,
    ms: u64,
    target: Target,
    op: Counter,
    exchange: Counter,
    conn: Counter,
    session: Option<u64>,
}

/// Things that are numbered from 1, and the one that the story is about.
#[derive(Clone, Copy, Default)]
struct Counter {
    count: u64,
    current: u64,
}

impl Counter {
    fn advance(&mut self) -> u64 {
        self.count += 1;
        self.current = self.count;
        self.current
    }
}

/// The setting.
impl Story {
    pub fn on(transport: Transport) -> Self {
        let case = Case {
            name: "story".into(),
            variant: None,
            transport,
            revision: Revision::V2025_11_25,
            seed: 0,
            scenario: Arc::new(Scenario { check: Check::Contained, ..Scenario::default() }),
        };
        let client = Profile::new("other", "1").features([Feature::Reconnect]);
        Self {
            history: History { case, client, entries: Vec::new() },
            ms: 0,
            target: Target::Main,
            op: Counter::default(),
            exchange: Counter::default(),
            conn: Counter::default(),
            session: None,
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

    /// A client with good tokens, that has connected to a server that wants them.
    pub fn logged_in() -> Self {
        Self::http().with("server.oauth = {}").connected()
    }

    pub fn speaking(mut self, revision: Revision) -> Self {
        self.history.case.revision = revision;
        self
    }

    pub fn stateless(self) -> Self {
        self.speaking(Revision::V2026_07_28)
    }

    /// Starts the scenario from this piece of a file.
    pub fn with(mut self, toml: &str) -> Self {
        assert!(self.history.entries.is_empty(), "the scenario comes before the story");
        let file = format!("format = 1\nabout = ''\ncheck = 'contained'\n{toml}");
        *self.scenario() = toml::from_str(&file).unwrap();
        self
    }

    pub fn about(mut self, check: Check) -> Self {
        self.scenario().check = check;
        self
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

    pub fn declaring_timeout(mut self, ms: u64) -> Self {
        self.history.client.default_timeout_ms = Some(ms);
        self
    }

    fn scenario(&mut self) -> &mut Scenario {
        Arc::make_mut(&mut self.history.case.scenario)
    }

    fn is_stdio(&self) -> bool {
        self.history.case.transport == Transport::Stdio
    }
}

/// The telling.
impl Story {
    pub fn when(self, condition: bool, passage: impl FnOnce(Self) -> Self) -> Self {
        if condition { passage(self) } else { self }
    }

    pub fn times(self, count: u64, passage: impl Fn(Self) -> Self) -> Self {
        (0..count).fold(self, |story, _| passage(story))
    }

    pub fn wait(mut self, ms: u64) -> Self {
        self.ms += ms;
        self
    }

    /// What follows happens at this server.
    pub fn at(mut self, target: Target) -> Self {
        self.target = target;
        self
    }

    pub fn back_to_op(mut self, number: u64) -> Self {
        self.op.current = number;
        self
    }

    /// Turns to the request that came this many before the latest.
    pub fn back_by(mut self, requests: u64) -> Self {
        self.exchange.current = self.exchange.count - requests;
        self
    }

    /// Turns to an earlier connection, and to the session that began on it.
    pub fn back_to_conn(mut self, number: u64) -> Self {
        (self.conn.current, self.session) = (number, Some(number));
        self
    }

    /// Turns to an earlier connection, and stays in the session.
    pub fn on_conn(mut self, number: u64) -> Self {
        self.conn.current = number;
        self
    }

    pub fn push(mut self, event: Event) -> Self {
        self.history.entries.push(Entry { ms: self.ms, server: self.target, event });
        self
    }

    pub fn stage(self, stage: Stage) -> Self {
        self.push(Event::Stage(stage))
    }

    pub fn recovery(self) -> Self {
        self.stage(Stage::Calm).stage(Stage::Recovery)
    }

    pub fn end(self) -> Self {
        self.stage(Stage::End)
    }

    /// The run goes on for a minute, and ends.
    pub fn linger(self) -> Self {
        self.wait(60_000).end()
    }

    pub fn judged(&self) -> Judgement {
        judge(&self.history, Level::Practice)
    }

    pub fn facts(&self) -> Facts<'_> {
        Facts::new(&self.history.case, &self.history.client, &self.history.entries)
    }

    /// The reason must contain `phrase`.
    #[track_caller]
    pub fn assert_verdict(&self, verdict: Verdict, phrase: &str) {
        let Judgement { verdict: found, reason, findings, .. } = self.judged();
        let messages: Vec<_> = findings.iter().map(|finding| &finding.message).collect();
        assert_eq!(found, verdict, "{reason:?} {messages:?}");
        assert!(reason.as_deref().unwrap_or_default().contains(phrase), "{reason:?}");
    }
}

/// The application and the client.
impl Story {
    fn asked(mut self, asked: Asked) -> Self {
        let id = OpId(self.op.advance());
        self.push(Event::Asked(Asked { id, ..asked }))
    }

    fn take(mut self, step: Step) -> Self {
        let asked = Asked {
            op: step.verb,
            step: Some(self.history.case.scenario.steps.len()),
            entry: step.entry.unwrap_or_default(),
            tool: (step.verb == Verb::Call).then(|| step.tool().to_owned()),
            timeout_ms: step.timeout.map(|timeout| timeout.as_millis()),
            arguments: Some("given".into()),
            ..Asked::default()
        };
        let server = self.target;
        self.scenario().steps.push(Step { server, ..step });
        self.asked(asked)
    }

    /// The application begins a step, which has these keys of an inline table.
    pub fn step(self, keys: &str) -> Self {
        let mut file: toml::Table = toml::from_str(&format!("step = {{ {keys} }}")).unwrap();
        self.take(file.remove("step").unwrap().try_into().unwrap())
    }

    pub fn ask(self, verb: Verb) -> Self {
        self.take(Step { verb, ..Step::default() })
    }

    pub fn call(self, tool: &str) -> Self {
        self.take(Step { tool: Some(tool.into()), ..Step::default() })
    }

    /// A call by the harness.
    pub fn probe(self) -> Self {
        self.asked(Asked { tool: Some("echo".into()), ..Asked::default() })
    }

    /// An operation of the harness's that succeeds at once.
    pub fn tidy(self, op: Verb) -> Self {
        self.asked(Asked { op, ..Asked::default() }).done()
    }

    /// The harness reads the tools.
    pub fn look(self, sees: &[&str]) -> Self {
        self.asked(Asked { op: Verb::Tools, ..Asked::default() }).sees(sees)
    }

    /// An operation that succeeds at once. The story stays with the one before it.
    pub fn perform(self, verb: Verb) -> Self {
        let current = self.op.current;
        self.ask(verb).done().back_to_op(current)
    }

    pub fn close(self) -> Self {
        self.perform(Verb::Close)
    }

    /// The application connects, the client begins a session, and a second passes.
    pub fn connected(self) -> Self {
        self.ask(Verb::Connect).begin().done().wait(1_000)
    }

    /// The same, and then a call succeeds.
    pub fn working(self) -> Self {
        self.connected().call("echo").succeed()
    }

    /// The server drops a working client, and then the scenario begins.
    pub fn dropped_to_set_the_scene(self) -> Self {
        self.with("begins = '10s'").working().fault("do.cut = {}").wait(10_000)
    }

    /// The faults end, and the harness's calls fail for 15 minutes.
    pub fn stays_dead(self) -> Self {
        self.recovery().probe().fail().wait(900_000).probe().fail()
    }

    pub fn cancel(self) -> Self {
        let id = OpId(self.op.current);
        self.push(Event::Cancelled { id })
    }

    pub fn answer(self, outcome: Outcome) -> Self {
        let id = OpId(self.op.current);
        self.push(Event::Answered { id, outcome })
    }

    pub fn done(self) -> Self {
        self.answer(Outcome::Done)
    }

    pub fn returns(self, digest: &str) -> Self {
        self.answer(Outcome::Result(digest.into()))
    }

    pub fn sees(self, tools: &[&str]) -> Self {
        self.answer(Outcome::Tools(tools.iter().map(|name| name.to_string()).collect()))
    }

    pub fn fail(self) -> Self {
        self.answer(Outcome::Error { message: "lost".into(), kind: None })
    }

    pub fn fail_as(self, kind: ErrorKind) -> Self {
        self.answer(Outcome::Error { message: "lost".into(), kind: Some(kind) })
    }

    /// The call arrives, runs, is answered and returns.
    pub fn succeed(self) -> Self {
        self.arrives().ran().serve().returns("real")
    }

    pub fn state(self, state: &str) -> Self {
        self.push(Event::State(state.into()))
    }

    pub fn login(self) -> Self {
        self.push(Event::Login {})
    }

    pub fn crash(self) -> Self {
        self.push(Event::Crash("boom".into()))
    }
}

/// The server and the network.
impl Story {
    /// An event as a history file spells it. What `fields` leaves out is where the story is.
    pub fn server(self, kind: &str, fields: Value) -> Self {
        let mut event = json!({
            "type": kind,
            "conn": self.conn.current,
            "session": self.session,
            "exchange": self.exchange.current,
        });
        for (key, value) in fields.as_object().unwrap() {
            event[key] = value.clone();
        }
        self.push(Event::Server(serde_json::from_value(event).unwrap()))
    }

    pub fn refuse(self) -> Self {
        self.server("refused", json!({}))
    }

    /// A new socket or process.
    pub fn open(mut self) -> Self {
        self.conn.advance();
        self.server("opened", json!({}))
    }

    /// A new connection, with a session of the same number that has had no handshake.
    pub fn spawn(self) -> Self {
        self.open().start_session()
    }

    fn start_session(mut self) -> Self {
        self.session = Some(self.conn.current);
        self.server("session-started", json!({}))
    }

    /// A new connection, as far as the request for a handshake.
    pub fn knock(mut self) -> Self {
        self.session = None;
        match self.history.case.transport {
            Transport::Stdio => self.spawn().request("initialize"),
            Transport::Sse => self.open().get().start_session().stream().request("initialize"),
            _ => self.open().request("initialize").start_session(),
        }
    }

    /// A new connection with a whole handshake, in a revision that has one.
    pub fn begin(self) -> Self {
        match self.history.case.revision.is_stateless() {
            true if self.is_stdio() => self.spawn(),
            true => self.open(),
            false => self.knock().serve().notify("notifications/initialized"),
        }
    }

    pub fn exit(self) -> Self {
        self.server("exited", json!({"exit": {"status": 1}, "by": "server"})).closed_by("server")
    }

    pub fn closed_by(self, side: &str) -> Self {
        self.server("closed", json!({"by": side}))
    }

    pub fn stdin_closed(self) -> Self {
        self.server("stdin-closed", json!({}))
    }

    pub fn end_session(self) -> Self {
        self.server("session-ended", json!({"by": "server"}))
    }

    /// A fault fires on the request.
    pub fn hit(mut self, fault: &str) -> Self {
        let index = self.plan(fault);
        self.server("fired", json!({"fault": index}))
    }

    /// A fault fires on the connection, and on no request.
    pub fn fault(mut self, fault: &str) -> Self {
        let index = self.plan(fault);
        self.server("fired", json!({"fault": index, "exchange": null}))
    }

    /// The first fault that the scenario planned fires.
    pub fn fire(self) -> Self {
        self.server("fired", json!({"fault": 0, "exchange": null}))
    }

    fn plan(&mut self, fault: &str) -> usize {
        let faults = &mut self.scenario().faults;
        faults.push(toml::from_str(fault).unwrap());
        faults.len() - 1
    }

    pub fn network(self, fault: NetworkKind, ms: u64) -> Self {
        let change = |active| Event::Network { fault, active };
        self.push(change(true)).wait(ms).push(change(false))
    }

    /// The network holds every packet for this long.
    pub fn hold(self, ms: u64) -> Self {
        self.network(NetworkKind::Hold, ms)
    }

    /// An HTTP request is for the MCP endpoint, unless it has a path.
    pub fn receive(mut self, message: Value, mut http: Value) -> Self {
        if let Some(http) = http.as_object_mut() {
            http.entry("path").or_insert("/mcp".into());
        }
        self.exchange.advance();
        self.server("received", json!({"message": message, "http": http}))
    }

    pub fn post(self, message: Value) -> Self {
        let http = if self.is_stdio() { json!(null) } else { json!({"verb": "POST"}) };
        self.receive(message, http)
    }

    /// The message gets the number of its exchange as its id.
    pub fn request_with(self, mut message: Value) -> Self {
        message["id"] = json!(self.exchange.count + 1);
        self.post(message)
    }

    pub fn request(self, method: &str) -> Self {
        self.request_with(json!({"method": method}))
    }

    pub fn notify(self, method: &str) -> Self {
        self.post(json!({"method": method}))
    }

    /// The client cancels the request.
    pub fn withdraw(self) -> Self {
        let id = self.exchange.current;
        self.post(json!({"method": "notifications/cancelled", "cancels": id}))
    }

    /// The call reaches the server.
    pub fn arrives(self) -> Self {
        let token = history::token(OpId(self.op.current));
        self.request_with(json!({"method": "tools/call", "token": token}))
    }

    pub fn get(self) -> Self {
        self.receive(json!(null), json!({"verb": "GET"}))
    }

    pub fn resume(self, last_event_id: &str) -> Self {
        self.receive(json!(null), json!({"verb": "GET", "last_event_id": last_event_id}))
    }

    pub fn delete(self) -> Self {
        self.receive(json!(null), json!({"verb": "DELETE"}))
    }

    /// A request to this endpoint of the OAuth server.
    pub fn oauth(mut self, endpoint: &str) -> Self {
        let session = self.session.take();
        let verb = if endpoint == "token" { "POST" } else { "GET" };
        let http = json!({"verb": verb, "path": format!("/{endpoint}"), "oauth": endpoint});
        Self { session, ..self.receive(json!(null), http) }
    }

    pub fn grant(self, grant: &str, outcome: &str) -> Self {
        self.server("grant", json!({"grant": grant, "outcome": outcome}))
    }

    pub fn refresh(self, outcome: &str) -> Self {
        let status = if outcome == "granted" { 200 } else { 400 };
        self.oauth("token").grant("refresh", outcome).status(status)
    }

    /// The client lists the tools, and gets these.
    pub fn list(self, tools: &[&str]) -> Self {
        self.request("tools/list").reply(json!({"tools": tools}))
    }

    pub fn ran(self) -> Self {
        self.ran_with("real", "given")
    }

    pub fn ran_with(self, digest: &str, arguments: &str) -> Self {
        self.server("tool-ran", json!({"tool": "any", "digest": digest, "arguments": arguments}))
    }

    pub fn reply(self, message: Value) -> Self {
        self.answer_with(json!({"message": message}))
    }

    /// The reply to the request, with these fields of its event.
    pub fn answer_with(self, mut fields: Value) -> Self {
        fields["answers"] = json!(self.exchange.current);
        self.server("sent", fields)
    }

    /// The request gets a result.
    pub fn serve(self) -> Self {
        let is_http = !self.is_stdio();
        self.when(is_http, |it| it.status(200)).reply(json!({}))
    }

    /// The server sends something that is no reply. Over HTTP it goes on the request's stream.
    pub fn send(self, mut fields: Value) -> Self {
        fields["stream"] = json!((!self.is_stdio()).then_some(self.exchange.current));
        self.server("sent", fields)
    }

    /// The request's stream carries an event from which it can be resumed.
    pub fn event(self, id: &str) -> Self {
        self.send(json!({"event_id": id}))
    }

    pub fn status(self, status: u16) -> Self {
        self.server("responded", json!({"status": status}))
    }

    pub fn retry_after(self, status: u16, ms: u64) -> Self {
        self.server("responded", json!({"status": status, "retry_after_ms": ms}))
    }

    /// The response is a stream, which stays open.
    pub fn stream(self) -> Self {
        self.server("responded", json!({"status": 200, "stream": true}))
    }

    pub fn stream_ends(self, by: &str, complete: bool) -> Self {
        self.server("stream-ended", json!({"by": by, "complete": complete}))
    }

    /// The server ends the stream early.
    pub fn cut(self) -> Self {
        self.stream_ends("server", false)
    }

    pub fn violation(self, rule: &str) -> Self {
        self.server("violation", json!({"rule": rule, "level": "must", "page": "", "detail": "d"}))
    }
}
