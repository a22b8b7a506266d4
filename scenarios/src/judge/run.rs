//! A history, indexed for the questions that several checks ask.
//!
//! A `usize` here is the index of an entry. Indices order events that share a millisecond.

use std::{cell::OnceCell, collections::BTreeMap, ops::Range, time::Duration};

use mcp_fault_servers::{
    Action, Event as ServerEvent, Transport,
    event::{Fired, Received, Responded, Sent, Side},
    fault::Stalled,
};

use super::attempts;
use crate::model::{
    adapter::{OpId, Profile},
    history::{Asked, Entry, Event, Outcome, Stage, token_owner},
    scenario::{Case, NetworkKind, Step, Target, Verb},
};

pub(super) struct Run<'a> {
    pub case: &'a Case,
    pub client: &'a Profile,
    pub entries: &'a [Entry],
    /// The application's operations, by id.
    ops: BTreeMap<OpId, Operation<'a>>,
    /// The ids of those that [are controls](Operation::is_control): a handful among thousands of
    /// calls.
    controls: Vec<OpId>,
    exchanges: BTreeMap<(Target, u64), Exchange<'a>>,
    stages: Vec<(Stage, usize)>,
    /// For the main server and the second.
    knocks: [OnceCell<Vec<usize>>; 2],
}

/// One operation of the application.
pub(super) struct Operation<'a> {
    pub asked: usize,
    pub request: &'a Asked,
    pub target: Target,
    pub step: Option<&'a Step>,
    pub answer: Option<(usize, &'a Outcome)>,
    pub cancelled: Option<usize>,
    /// Each time that the call reached a server.
    exchanges: Vec<(Target, u64)>,
}

/// One request to a server, with all that came of it.
pub(super) struct Exchange<'a> {
    pub at: usize,
    pub target: Target,
    pub received: &'a Received,
    pub responded: Option<(usize, &'a Responded)>,
    /// The first JSON-RPC reply.
    pub reply: Option<(usize, &'a Sent)>,
    /// The end of its stream: who ended it, and whether it had delivered the reply.
    pub ended: Option<(usize, Side, bool)>,
    /// When its tool ran, and the digest of the true result.
    pub ran: Option<(usize, &'a str)>,
    /// The first fault that hit it.
    pub fault: Option<usize>,
}

impl<'a> Run<'a> {
    pub fn new(case: &'a Case, client: &'a Profile, entries: &'a [Entry]) -> Self {
        let mut run = Self {
            case,
            client,
            entries,
            ops: BTreeMap::new(),
            controls: Vec::new(),
            exchanges: BTreeMap::new(),
            stages: Vec::new(),
            knocks: Default::default(),
        };
        for (at, entry) in entries.iter().enumerate() {
            run.index(at, entry);
        }
        run
    }

    fn index(&mut self, at: usize, entry: &'a Entry) -> Option<()> {
        let target = entry.server;
        match &entry.event {
            Event::Asked(request) => {
                let step = request.step.and_then(|index| self.case.scenario.steps.get(index));
                let op = Operation {
                    asked: at,
                    request,
                    target,
                    step,
                    answer: None,
                    cancelled: None,
                    exchanges: Vec::new(),
                };
                self.controls.extend(op.is_control().then_some(request.id));
                self.ops.insert(request.id, op);
            }
            Event::Answered { id, outcome } => self.ops.get_mut(id)?.answer = Some((at, outcome)),
            Event::Cancelled { id } => self.ops.get_mut(id)?.cancelled = Some(at),
            Event::Stage(stage) => self.stages.push((*stage, at)),
            Event::Server(ServerEvent::Received(received)) => {
                let exchange = Exchange {
                    at,
                    target,
                    received,
                    responded: None,
                    reply: None,
                    ended: None,
                    ran: None,
                    fault: None,
                };
                self.exchanges.insert((target, received.exchange), exchange);
                let id = token_owner(received.message.as_ref()?.token.as_ref()?)?;
                self.ops.get_mut(&id)?.exchanges.push((target, received.exchange));
            }
            Event::Server(event) => self.index_answer(at, target, event)?,
            _ => {}
        }
        Some(())
    }

    fn index_answer(&mut self, at: usize, target: Target, event: &'a ServerEvent) -> Option<()> {
        let number = match event {
            ServerEvent::Responded(Responded { exchange, .. })
            | ServerEvent::Sent(Sent { answers: Some(exchange), .. })
            | ServerEvent::StreamEnded { exchange, .. }
            | ServerEvent::ToolRan { exchange, .. }
            | ServerEvent::Fired(Fired { exchange: Some(exchange), .. }) => *exchange,
            _ => return None,
        };
        let exchange = self.exchanges.get_mut(&(target, number))?;
        match event {
            ServerEvent::Responded(responded) => exchange.responded = Some((at, responded)),
            ServerEvent::Sent(sent) => exchange.reply = exchange.reply.or(Some((at, sent))),
            ServerEvent::StreamEnded { by, complete, .. } => {
                exchange.ended = Some((at, *by, *complete))
            }
            ServerEvent::ToolRan { digest, .. } => exchange.ran = Some((at, digest)),
            _ => exchange.fault = exchange.fault.or(Some(at)),
        }
        Some(())
    }

    pub fn time(&self, at: usize) -> Duration {
        self.entries[at].time()
    }

    pub fn between(&self, earlier: usize, later: usize) -> Duration {
        self.time(later).saturating_sub(self.time(earlier))
    }

    /// The last entry. A history that was cut short is judged on what it shows.
    pub fn last(&self) -> usize {
        self.entries.len().saturating_sub(1)
    }

    /// The first entry that is later than `time`, or one past the last.
    pub fn first_after(&self, time: Duration) -> usize {
        self.entries.partition_point(|entry| entry.time() <= time)
    }

    pub fn stage(&self, stage: Stage) -> Option<usize> {
        self.stages.iter().find(|(entered, _)| *entered == stage).map(|(_, at)| *at)
    }

    /// One past the last entry that belongs to the scenario rather than to the control.
    pub fn scripted_end(&self) -> usize {
        self.stage(Stage::Control).unwrap_or(self.entries.len())
    }

    pub fn ops(&self) -> impl DoubleEndedIterator<Item = &Operation<'a>> + Clone {
        self.ops.values()
    }

    pub fn op(&self, id: OpId) -> Option<&Operation<'a>> {
        self.ops.get(&id)
    }

    pub fn controls(&self) -> impl Iterator<Item = &Operation<'a>> {
        self.controls.iter().map(|id| &self.ops[id])
    }

    /// Whether the application changed an entry between these two entries of the history.
    pub fn was_edited(&self, during: Range<usize>) -> bool {
        self.controls().any(|op| op.verb() == Verb::Reconfigure && during.contains(&op.asked))
    }

    pub fn calls(&self) -> impl DoubleEndedIterator<Item = &Operation<'a>> + Clone {
        self.ops().filter(|op| op.verb() == Verb::Call)
    }

    /// The operations with which the harness looks for recovery.
    pub fn probes(
        &self,
        target: Target,
    ) -> impl DoubleEndedIterator<Item = &Operation<'a>> + Clone {
        let end = self.entries.len();
        let stage =
            self.stage(Stage::Recovery).unwrap_or(end)..self.stage(Stage::Shutdown).unwrap_or(end);
        self.ops()
            .filter(move |op| op.target == target && op.step.is_none() && stage.contains(&op.asked))
    }

    /// Whether a call succeeded after the faults, with no help from the application.
    pub fn survived(&self, target: Target) -> bool {
        let mut unaided = self.probes(target).take_while(|op| op.verb() == Verb::Call);
        unaided.any(Operation::succeeded)
    }

    /// The requests that one server received, in order.
    pub fn exchanges(
        &self,
        target: Target,
    ) -> impl DoubleEndedIterator<Item = &Exchange<'a>> + Clone {
        self.exchanges.range((target, 0)..=(target, u64::MAX)).map(|(_, exchange)| exchange)
    }

    pub fn exchange(&self, target: Target, number: u64) -> Option<&Exchange<'a>> {
        self.exchanges.get(&(target, number))
    }

    /// The call of which a request is an arrival.
    pub fn call_of(&self, request: &Exchange<'_>) -> Option<&Operation<'a>> {
        self.op(token_owner(request.received.message.as_ref()?.token.as_deref()?)?)
    }

    /// What a fault that fired at this server does.
    pub fn action(&self, target: Target, fired: &Fired) -> Option<&'a Action> {
        Some(&self.case.server(target).faults.get(fired.fault)?.action)
    }

    /// Each arrival of a call at a server.
    pub fn arrivals(
        &self,
        op: &Operation<'a>,
    ) -> impl DoubleEndedIterator<Item = &Exchange<'a>> + Clone {
        op.exchanges.iter().map(|key| &self.exchanges[key])
    }

    /// What happened at one server, from entry `from` on.
    pub fn server_events(
        &self,
        target: Target,
        from: usize,
    ) -> impl Iterator<Item = (usize, &'a ServerEvent)> + use<'a> {
        let rest = self.entries.get(from..).unwrap_or_default();
        (from..).zip(rest).filter_map(move |(at, entry)| match &entry.event {
            Event::Server(event) if entry.server == target => Some((at, event)),
            _ => None,
        })
    }

    /// Each fault that fired at one server, with its action.
    pub fn fired(
        &self,
        target: Target,
    ) -> impl Iterator<Item = (usize, &'a Fired, &'a Action)> + use<'a> {
        let faults = self.case.server(target).faults;
        self.server_events(target, 0).filter_map(move |(at, event)| match event {
            ServerEvent::Fired(fired) => Some((at, fired, &faults.get(fired.fault)?.action)),
            _ => None,
        })
    }

    /// Each fault that made one server stop reading.
    pub fn reading_stalls(
        &self,
        target: Target,
    ) -> impl Iterator<Item = (usize, &'a Fired)> + use<'a> {
        self.fired(target).filter_map(|(at, fired, action)| {
            matches!(action, Action::Stall(stall) if stall.what == Stalled::Reading)
                .then_some((at, fired))
        })
    }

    /// See [`attempts::knocks`].
    pub fn knocks(&self, target: Target) -> &[usize] {
        self.knocks[usize::from(target != Target::Main)]
            .get_or_init(|| attempts::knocks(self, target))
    }

    /// Where the client began anew with a server: a session started or, where there are none, it
    /// said so.
    pub fn fresh_starts(&self, target: Target) -> impl DoubleEndedIterator<Item = usize> + use<'a> {
        let is_start = move |(_, entry): &(usize, &Entry)| match &entry.event {
            _ if entry.server != target => false,
            Event::State(state) => state == "connecting",
            event => matches!(event, Event::Server(ServerEvent::SessionStarted { .. })),
        };
        self.entries.iter().enumerate().filter(is_start).map(|(at, _)| at)
    }

    /// The latest fault of any kind before entry `at`: the likely cause of what happened there.
    pub fn cause_of(&self, at: usize) -> Option<usize> {
        let is_fault = |entry: &Entry| {
            matches!(
                entry.event,
                Event::Server(ServerEvent::Fired(_)) | Event::Network { active: true, .. }
            )
        };
        // Far enough back to find it, near enough that a check may ask once per finding.
        (at.saturating_sub(2_000)..at).rev().find(|&index| is_fault(&self.entries[index]))
    }

    pub fn is_stdio(&self, target: Target) -> bool {
        self.case.server(target).transport == Transport::Stdio
    }

    /// Whether what the server does reaches the client at once, and the other way round.
    pub fn is_network_sound(&self, target: Target) -> bool {
        let brief = |latency: mcp_fault_servers::Span| latency.as_millis() <= 100;
        let mut faults = self.case.scenario.network.iter();
        target != Target::Main
            || faults
                .all(|fault| fault.kind == NetworkKind::Latency && fault.latency.is_none_or(brief))
    }

    /// Whether a request is recorded when the client sends it. One that the server does not read
    /// shows late, or never.
    pub fn reads_promptly(&self, target: Target) -> bool {
        self.is_network_sound(target) && self.reading_stalls(target).next().is_none()
    }

    /// A page of this run's revision of the specification, whose name may depend on the era.
    pub fn page(&self, handshake: &str, stateless: &str) -> String {
        let revision = self.case.revision;
        format!("{revision}/{}", if revision.is_stateless() { stateless } else { handshake })
    }
}

impl Operation<'_> {
    pub fn verb(&self) -> Verb {
        self.request.op
    }

    pub fn succeeded(&self) -> bool {
        self.answer.is_some_and(|(_, outcome)| outcome.is_success())
    }

    pub fn answered(&self) -> Option<usize> {
        self.answer.map(|(at, _)| at)
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.request.timeout_ms.map(Duration::from_millis)
    }

    /// How long the tool itself needs.
    pub fn takes(&self) -> Option<Duration> {
        self.step?.takes.map(Duration::from)
    }

    pub fn has_side_effects(&self) -> bool {
        self.request.tool.as_deref() == Some("charge")
    }

    /// Whether it asks for a new connection, or for none.
    pub fn is_control(&self) -> bool {
        !matches!(self.verb(), Verb::Call | Verb::Tools)
    }
}

impl std::fmt::Display for Operation<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} #{}", self.verb(), self.request.id)?;
        self.request.tool.iter().try_for_each(|tool| write!(f, " ({tool})"))
    }
}

impl<'a> Exchange<'a> {
    pub fn method(&self) -> Option<&'a str> {
        self.received.message.as_ref()?.method.as_deref()
    }

    pub fn verb(&self) -> Option<&'a str> {
        Some(&self.received.http.as_ref()?.verb)
    }

    pub fn is_oauth(&self) -> bool {
        self.received.http.as_ref().is_some_and(|http| http.oauth.is_some())
    }

    /// The event id after which it resumes a stream.
    pub fn resumes(&self) -> Option<&'a str> {
        self.received.http.as_ref()?.last_event_id.as_deref()
    }

    pub fn cursor(&self) -> Option<&'a str> {
        self.received.message.as_ref()?.cursor.as_deref()
    }

    pub fn status(&self) -> Option<u16> {
        self.responded.map(|(_, responded)| responded.status)
    }

    pub fn retry_after(&self) -> Option<(usize, Duration)> {
        let (at, responded) = self.responded?;
        Some((
            at,
            Duration::from_millis(responded.retry_after_ms.filter(|_| responded.status >= 300)?),
        ))
    }

    /// Its reply, unless that is an error.
    pub fn result(&self) -> Option<(usize, &'a Sent)> {
        self.reply.filter(|(_, sent)| {
            sent.message.as_ref().is_some_and(|message| message.error.is_none())
        })
    }

    /// Where it got a whole reply that is no error.
    pub fn served(&self) -> Option<usize> {
        let (at, sent) = self.result()?;
        let delivered = self.ended.is_none_or(|(ended, _, complete)| complete || ended < at);
        (delivered && !sent.damaged).then_some(at)
    }

    /// Whether the server said that it turned the request down, truthfully or not.
    pub fn was_declined(&self) -> bool {
        self.status().is_some_and(|status| matches!(status, 300..500 | 503))
            || self.reply.is_some_and(|(_, sent)| {
                sent.message.as_ref().is_some_and(|message| message.error.is_some())
            })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::story::*;
    use crate::model::scenario::Target;

    #[test]
    fn only_a_probe_of_this_server_after_the_faults_shows_survival() {
        for (calm, scripted, server, survived) in [
            (true, false, Target::Main, true),
            (false, false, Target::Main, false),
            (true, true, Target::Main, false),
            (true, false, Target::Second, false),
        ] {
            let mut story = HistoryBuilder::stdio().with("[[step]]\ndo = 'call'");
            if calm {
                story.recovery();
            }
            let call = if scripted {
                story.at(server).call("echo", None)
            } else {
                story.at(server).probe()
            };
            assert_eq!(story.succeed(call).run().survived(Target::Main), survived);
        }
    }

    #[test]
    fn each_server_has_its_own_events_and_fresh_starts() {
        let mut story = HistoryBuilder::http();
        story.state("connecting").state("serving").at(Target::Second).state("connecting").spawn(1);
        let run = story.run();
        assert_eq!(run.server_events(Target::Main, 0).count(), 0);
        assert!(
            run.fresh_starts(Target::Main).eq([0]) && run.fresh_starts(Target::Second).eq([2, 4])
        );
    }

    #[test]
    fn the_likely_cause_is_the_latest_fault() {
        let mut story = HistoryBuilder::stdio();
        story.refuse().fault(None).fault(None).refuse();
        assert_eq!([1, 2, 3].map(|at| story.run().cause_of(at)), [None, Some(1), Some(2)]);
    }

    #[test]
    fn the_network_is_sound_with_brief_latency_at_most_and_always_to_the_second_server() {
        let latency = |time| format!("[[network]]\ndo = 'latency'\nlatency = '{time}'");
        for (scenario, sound) in
            [(latency("100ms"), true), (latency("101ms"), false), (PARTITION.into(), false)]
        {
            let story = HistoryBuilder::http().with(&scenario);
            assert_eq!(
                [Target::Main, Target::Second].map(|to| story.run().is_network_sound(to)),
                [sound, true]
            );
        }
    }

    #[test]
    fn a_request_is_served_by_a_whole_result_that_its_stream_or_a_later_one_delivers() {
        let result: Passage = |story| _ = story.reply(1, json!({"id": 1}));
        let cut: Passage = |story| _ = story.cut(1);
        let complete: Passage = |story| {
            _ = story.server(
                json!({"type": "stream-ended", "exchange": 1, "by": "server", "complete": true}),
            )
        };
        let error: Passage = |story| _ = story.reply(1, json!({"id": 1, "error": -32603}));
        let damaged: Passage = |story| {
            _ = story.server(json!({"type": "sent", "answers": 1, "message": {}, "damaged": true}))
        };
        for (passages, served) in [
            ([result, complete], true),
            ([cut, result], true),
            ([result, cut], false),
            ([error, complete], false),
            ([damaged, complete], false),
        ] {
            let mut story = HistoryBuilder::http();
            let request = story.request("ping");
            passages.iter().for_each(|passage| passage(&mut story));
            assert_eq!(
                story.run().exchange(Target::Main, request).unwrap().served().is_some(),
                served
            );
        }
    }
}
