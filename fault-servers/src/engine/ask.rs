//! The server as the one who asks. The handshake revisions send a request and wait for its
//! response. 2026-07-28 ends the call with `input_required`, and the client sends it again.

use serde_json::{Map, Value, json};

use super::{
    Engine, Step,
    exchange::{Answer, Exchange},
    ids::{ExchangeId, increment},
    send::Outgoing,
    stream::Streaming,
};
use crate::{fault::Question, span::Span, wire::rpc};

/// Begins the id or the key of each question.
const PREFIX: &str = "question-";
/// The `requestState` that comes with them. A client that reads or rewrites it gets it wrong.
const STATE: &str = "{ \"asked\": 1.0 } é+/=";

/// The questions that stand between a call and its tool.
#[derive(Default)]
pub(super) struct Questions {
    /// By id or key.
    open: Map<String, Value>,
    /// Whether the call has nothing else to wait for.
    is_blocked: bool,
}

fn capability(question: Question) -> &'static str {
    match question {
        Question::Roots => "roots",
        Question::Sampling => "sampling",
        Question::Elicitation => "elicitation",
    }
}

fn request(question: Question) -> Value {
    match question {
        Question::Roots => json!({"method": "roots/list", "params": {}}),
        Question::Sampling => json!({"method": "sampling/createMessage", "params": {
            "messages": [{"role": "user", "content": {"type": "text", "text": "Go on?"}}],
            "maxTokens": 10,
        }}),
        Question::Elicitation => json!({"method": "elicitation/create", "params": {
            "message": "Go on?",
            "requestedSchema": {"type": "object", "properties": {"note": {"type": "string"}}},
        }}),
    }
}

/// Whether a call of 2026-07-28 brings answers to these questions.
fn brings_answers(message: &Value) -> bool {
    let answers = message["params"]["inputResponses"].as_object();
    answers.is_some_and(|answers| answers.keys().any(|key| key.starts_with(PREFIX)))
}

/// Whether it brings them without the state that came with the questions.
pub(super) fn lost_state(message: &Value) -> bool {
    brings_answers(message) && message["params"]["requestState"] != STATE
}

impl Engine {
    /// 2026-07-28 forbids asking for what the client has not declared. An earlier server may.
    pub(super) fn can_ask(&self, question: Question, exchange: &Exchange) -> bool {
        let declared = &rpc::meta(&exchange.message, rpc::META_CAPABILITIES)[capability(question)];
        rpc::is_request(&exchange.message)
            && exchange.reply_conn.is_some()
            && (!self.revision.is_stateless()
                || (declared.is_object() && !brings_answers(&exchange.message)))
    }

    pub(super) fn ask(&mut self, id: ExchangeId, question: Question) {
        let key = format!("{PREFIX}{}", increment(&mut self.counters.question));
        let mut request = request(question);
        let Some(exchange) = self.exchanges.get_mut(&id) else { return };
        exchange.questions.open.insert(key.clone(), request.clone());
        if self.revision.is_stateless() {
            return;
        }
        self.start_stream(id, Streaming::Always);
        let Some(Exchange { reply_conn, context, stream, .. }) = self.exchanges.get(&id) else {
            return;
        };
        (request["jsonrpc"], request["id"]) = ("2.0".into(), key.into());
        self.transmit(*reply_conn, context.session, *stream, Outgoing::message(&request));
    }

    /// Whether the call must wait for a response before its tool runs.
    pub(super) fn wait_for_answers(&mut self, id: ExchangeId) -> bool {
        let Some(Exchange { questions, .. }) = self.exchanges.get_mut(&id) else { return false };
        questions.is_blocked = !questions.open.is_empty() && !self.revision.is_stateless();
        questions.is_blocked
    }

    /// The result that a call of 2026-07-28 gets in place of its tool's, if it has questions.
    pub(super) fn input_required(&self, exchange: &Exchange) -> Option<Answer> {
        let open = Some(&exchange.questions.open).filter(|open| !open.is_empty())?;
        let result =
            json!({"resultType": "input_required", "inputRequests": open, "requestState": STATE});
        let reply = rpc::result(&exchange.message["id"], self.add_stateless_members("", result));
        Some(Answer::Reply(self.reply_for(Some(reply))))
    }

    /// Takes the response that exchange `id` carries. A refusal is an answer too.
    pub(super) fn take_answer(&mut self, id: ExchangeId, response: &Value) -> Option<()> {
        let (key, session) = (response["id"].as_str()?, self.exchanges.get(&id)?.context.session);
        let mut calls = self.exchanges.iter_mut().filter(|(_, it)| it.context.session == session);
        let (&call, Exchange { questions, .. }) =
            calls.find(|(_, it)| it.questions.open.contains_key(key))?;
        questions.open.remove(key);
        if questions.open.is_empty() && questions.is_blocked {
            self.schedule(Span::ZERO, Step::Advance(call));
        }
        Some(())
    }
}
