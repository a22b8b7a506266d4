//! The scripted model: an HTTP server on loopback that speaks the four common APIs.

mod anthropic;
mod chat;
mod gemini;
mod responses;

use std::{convert::Infallible, io, net::Ipv4Addr, sync::Arc};

use bytes::Bytes;
use http::{Method, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use mcp_fault_servers::unstable::parse_json;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
};

use crate::support::socket::acknowledging;

const JSON: &str = "application/json";
const MAX_REQUEST_BYTES: usize = 64 << 20;

pub(super) struct Model {
    url: String,
    shared: Arc<Shared>,
    questions: mpsc::UnboundedReceiver<Question>,
}

struct Shared {
    /// The prompt of the turn that is under way, and whether any request has held it.
    prompt: Mutex<Option<(String, bool)>>,
    questions: mpsc::UnboundedSender<Question>,
    answers_given: Mutex<u64>,
}

/// A request of the current turn. Dropping it makes the model end the turn with a few words.
pub(super) struct Question {
    pub request: Request,
    reply: oneshot::Sender<Answer>,
}

/// What an agent has sent, in any API.
#[derive(Debug, PartialEq)]
pub(super) struct Request {
    pub tools: Vec<Tool>,
    /// What came of each call so far, with the call's id.
    results: Vec<(String, Value)>,
}

/// A tool that the model is offered.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Tool {
    pub name: String,
    pub description: String,
    /// The Responses API can group tools.
    pub namespace: Option<String>,
}

pub(super) enum Answer {
    Text(String),
    Call { id: String, tool: Tool, arguments: Value },
}

/// One model API.
struct Api {
    read: fn(&Value) -> Request,
    whole: fn(&Answer) -> Value,
    /// The same answer, as the data of server-sent events.
    events: fn(&Answer) -> Vec<Value>,
}

impl Model {
    pub async fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (sender, questions) = mpsc::unbounded_channel();
        let shared =
            Arc::new(Shared { prompt: None.into(), questions: sender, answers_given: 0.into() });
        let url = format!("http://{}", listener.local_addr()?);
        tokio::spawn(accept(listener, shared.clone()));
        Ok(Self { url, shared, questions })
    }

    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// From now on, a request that offers tools and holds this prompt is a [`Question`]. Any other
    /// is the agent's own business, such as a title for the conversation, and gets a few words.
    pub fn listen_for(&self, prompt: &str) {
        *self.shared.prompt.lock() = Some((prompt.to_owned(), false));
    }

    /// Returns whether the prompt reached the model.
    pub fn stop_listening(&mut self) -> bool {
        self.newest();
        self.shared.prompt.lock().take().is_some_and(|(_, was_heard)| was_heard)
    }

    pub async fn next(&mut self) -> Question {
        self.questions.recv().await.expect("the model keeps a sender")
    }

    /// The last of the questions that are waiting.
    pub fn newest(&mut self) -> Option<Question> {
        std::iter::from_fn(|| self.questions.try_recv().ok()).last()
    }
}

impl Question {
    pub fn answer(self, answer: Answer) {
        let _ = self.reply.send(answer);
    }

    /// Whether the agent has hung up.
    pub fn is_abandoned(&self) -> bool {
        self.reply.is_closed()
    }
}

impl Request {
    /// Some agents put words of their own around an id.
    pub fn result_of(&self, call: &str) -> Option<Value> {
        Some(self.results.iter().rfind(|(id, _)| id.contains(call) || id.is_empty())?.1.clone())
    }
}

impl Tool {
    fn of(declaration: &Value) -> Self {
        let (name, description) = (text(&declaration["name"]), text(&declaration["description"]));
        Self { name, description, namespace: None }
    }
}

fn items(list: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    while let Ok((mut socket, _)) = listener.accept().await {
        let shared = shared.clone();
        let service = service_fn(move |request| respond(request, shared.clone()));
        tokio::spawn(async move {
            let socket = TokioIo::new(acknowledging(&mut socket));
            http1::Builder::new().serve_connection(socket, service).await
        });
    }
}

async fn respond(
    request: http::Request<Incoming>,
    shared: Arc<Shared>,
) -> Result<http::Response<Full<Bytes>>, Infallible> {
    let (status, kind, body) = match reply(request, &shared).await {
        Some((kind, body)) => (StatusCode::OK, kind, body),
        None => (
            StatusCode::NOT_FOUND,
            JSON,
            json!({"error": {"message": "no such route"}}).to_string(),
        ),
    };
    let response = http::Response::builder().status(status).header(CONTENT_TYPE, kind);
    Ok(response.body(body.into()).expect("the header is valid"))
}

/// The content's type, and the content.
async fn reply(
    request: http::Request<Incoming>,
    shared: &Shared,
) -> Option<(&'static str, String)> {
    let (head, body) = Some(request).filter(|it| it.method() == Method::POST)?.into_parts();
    let body = Limited::new(body, MAX_REQUEST_BYTES).collect().await.ok()?.to_bytes();
    let written = String::from_utf8_lossy(&body);
    let (body, route) = (parse_json(&written).ok()?, head.uri.path().rsplit(['/', ':']).next()?);
    let api = match route {
        "completions" => chat::API,
        "responses" => responses::API,
        "generateContent" | "streamGenerateContent" => gemini::API,
        "messages" => anthropic::API,
        "countTokens" | "count_tokens" => {
            return Some((JSON, json!({"totalTokens": 1, "input_tokens": 1}).to_string()));
        }
        _ => return None,
    };
    let (request, (reply, answer)) = ((api.read)(&body), oneshot::channel());
    let question = Question { request, reply };
    let is_of_turn = shared.prompt.lock().as_mut().is_some_and(|(prompt, was_heard)| {
        let holds_it = written.contains(prompt.as_str());
        *was_heard |= holds_it;
        holds_it
    });
    if is_of_turn && !question.request.tools.is_empty() {
        let _ = shared.questions.send(question);
    } else {
        drop(question);
    }
    let answer = answer.await.unwrap_or_else(|_| {
        // An agent may take a model that repeats itself to be stuck.
        let count = &mut *shared.answers_given.lock();
        *count += 1;
        Answer::Text(format!("Finished part {count}."))
    });
    if body["stream"] != true && !route.starts_with("stream") {
        return Some((JSON, (api.whole)(&answer).to_string()));
    }
    let event = |data: Value| match (&data, data["type"].as_str()) {
        (Value::String(word), _) => format!("data: {word}\n\n"),
        (_, Some(name)) => format!("event: {name}\ndata: {data}\n\n"),
        (_, None) => format!("data: {data}\n\n"),
    };
    Some(("text/event-stream", (api.events)(&answer).into_iter().map(event).collect()))
}
