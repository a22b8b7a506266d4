//! History entries in words.

use std::fmt::Write;

use mcp_fault_servers::{
    Event as ServerEvent, Exit,
    event::{Message, Received, Responded, Sent, Side},
    unstable::is_mcp_path,
};
use serde::Serialize;
use serde_json::Value;

use super::{Asked, Entry, Event, Outcome, Stage, Usage};
use crate::{
    model::scenario::{Case, ConfigEntry, Target},
    support::text::{clip, format_duration, printable},
};

impl Entry {
    /// Whose doing it is: `app`, `client`, `wire`, `server`, `fault` or `harness`.
    pub fn actor(&self) -> &'static str {
        match &self.event {
            Event::Asked(_) | Event::Cancelled { .. } | Event::Answered { .. } => "app",
            Event::State(_)
            | Event::Login {}
            | Event::Crash(_)
            | Event::Usage(_)
            | Event::EnvironmentLost {} => "client",
            Event::Server(ServerEvent::Fired(_)) | Event::Network { .. } => "fault",
            Event::Server(
                ServerEvent::Received(_) | ServerEvent::Sent(_) | ServerEvent::Responded(_),
            ) => "wire",
            Event::Server(_) | Event::Unreachable {} => "server",
            Event::Stage(_) | Event::Stopped(_) => "harness",
        }
    }

    /// One line that is safe to print.
    pub fn describe(&self, case: &Case) -> String {
        let text = match &self.event {
            Event::Asked(asked) => ask(asked),
            Event::Cancelled { id } => format!("#{id} is cancelled"),
            Event::Answered { id, outcome } => format!("#{id} {}", outcome.describe()),
            Event::State(state) => format!("is {state}"),
            Event::Login {} => "asks the user to log in".to_owned(),
            Event::EnvironmentLost {} => "starts the server without its `env`".to_owned(),
            Event::Crash(error) => format!("crashes: {error}"),
            Event::Server(event) => at_server(event, case, self.server),
            Event::Network { fault, active } => {
                format!("network {fault} {}", if *active { "begins" } else { "ends" })
            }
            Event::Unreachable {} => "is dialled, but out of reach".to_owned(),
            Event::Usage(usage) => describe_usage(usage),
            Event::Stage(Stage::Unscripted) => "waits for a client".to_owned(),
            Event::Stage(Stage::Calm) => "the faults end".to_owned(),
            Event::Stage(Stage::Recovery) => "waits for a call to succeed".to_owned(),
            Event::Stage(Stage::Shutdown) => "shuts the client down".to_owned(),
            Event::Stage(Stage::Control) => {
                "tries a fresh client, as no call has succeeded".to_owned()
            }
            Event::Stage(Stage::End) => "the run ends".to_owned(),
            Event::Stopped(reason) => format!("stops the run: {reason}"),
        };
        let server = if self.server == Target::Second { "[second] " } else { "" };
        printable(&format!("{server}{}", clip(&text, 300)))
    }
}

impl Outcome {
    pub fn describe(&self) -> String {
        match self {
            Self::Done => "succeeds".to_owned(),
            Self::Tools(names) => format!("sees [{}]", names.join(", ")),
            Self::Result(text) => format!("returns \"{text}\""),
            Self::ToolError(text) => format!("returns the tool error \"{text}\""),
            Self::Error { message, kind: Some(kind) } => format!("fails ({kind}): {message}"),
            Self::Error { message, kind: None } => format!("fails: {message}"),
        }
    }
}

fn ask(asked: &Asked) -> String {
    let mut text = format!("#{} {}", asked.id, asked.op);
    if let Some(tool) = &asked.tool {
        let _ = write!(text, " {tool}");
    }
    if let Some(ms) = asked.timeout_ms {
        let _ = write!(text, ", timeout {}", format_duration(std::time::Duration::from_millis(ms)));
    }
    if asked.entry != ConfigEntry::Right {
        let _ = write!(text, ", entry {}", summarize(&asked.entry));
    }
    text
}

fn describe_usage(usage: &Usage) -> String {
    let mut text =
        format!("holds {} processes, {} descriptors", usage.processes, usage.descriptors);
    for (amount, unit) in
        [(usage.tasks, "tasks"), (usage.memory_kib, "KiB"), (usage.cpu_ms, "ms of CPU")]
    {
        if let Some(amount) = amount {
            let _ = write!(text, ", {amount} {unit}");
        }
    }
    format!("{text}; has logged {} lines", usage.log_lines)
}

fn at_server(event: &ServerEvent, case: &Case, target: Target) -> String {
    let plan = case.server(target);
    let noun =
        if plan.transport == mcp_fault_servers::Transport::Stdio { "process" } else { "socket" };
    let by = |side: &Side| if *side == Side::Client { "by the client" } else { "by the server" };
    match event {
        ServerEvent::Opened { conn, .. } => format!("{noun} {conn} opens"),
        ServerEvent::Refused => format!("refuses a new {noun}"),
        ServerEvent::Closed { conn, by: side, .. } => {
            format!("{noun} {conn} is closed {}", by(side))
        }
        ServerEvent::StdinClosed { conn, .. } => format!("process {conn} sees its stdin close"),
        ServerEvent::Signalled { conn, signal, target, .. } => {
            format!(
                "process {conn} gets SIG{} ({})",
                summarize(signal).to_uppercase(),
                summarize(target)
            )
        }
        ServerEvent::Exited { conn, exit: Exit::Status(status), .. } => {
            format!("process {conn} exits with status {status}")
        }
        ServerEvent::Exited { conn, exit: Exit::Signal(signal), .. } => {
            format!("process {conn} dies of SIG{}", summarize(signal).to_uppercase())
        }
        ServerEvent::SessionStarted { session, .. } => format!("session {session} starts"),
        ServerEvent::SessionEnded { session, by: side, .. } => {
            format!("session {session} is ended {}", by(side))
        }
        ServerEvent::Received(received) => request(received),
        ServerEvent::Responded(responded) => response(responded),
        ServerEvent::Sent(sent) => reply(sent),
        ServerEvent::StreamEnded { exchange, by: side, complete, .. } => {
            format!(
                "the stream of x{exchange} is ended {}{}",
                by(side),
                if *complete { "" } else { ", unfinished" }
            )
        }
        ServerEvent::ToolRan { tool, token, .. } => {
            format!("runs {tool} for {}", token.as_deref().unwrap_or("?"))
        }
        ServerEvent::ToolsChanged { tools, .. } => {
            format!("now has the tools [{}]", tools.join(", "))
        }
        ServerEvent::Violation(violation) => format!("sees a broken rule: {}", violation.detail),
        ServerEvent::Grant { grant, outcome, .. } => {
            format!("OAuth {}: {}", summarize(grant), summarize(outcome))
        }
        ServerEvent::NoEffect { fault, .. } => {
            format!("fault {} changes nothing in this reply", fault + 1)
        }
        ServerEvent::Redirected { status, .. } => format!("redirects a request with {status}"),
        ServerEvent::Fired(fired) => {
            let action = plan
                .faults
                .get(fired.fault)
                .map(|fault| summarize(&fault.action))
                .unwrap_or_default();
            action + &fired.exchange.map(|exchange| format!(" on x{exchange}")).unwrap_or_default()
        }
        other => summarize(other),
    }
}

fn request(received: &Received) -> String {
    let mut text = format!("-> x{}", received.exchange);
    if let Some(http) = &received.http {
        let _ = write!(text, " {}", http.verb);
        if !is_mcp_path(&http.path) {
            let _ = write!(text, " {}", http.path);
        }
        if let Some(id) = &http.last_event_id {
            let _ = write!(text, " resuming after {id}");
        }
    }
    text + &received.message.as_deref().map(message).unwrap_or_default()
}

fn response(responded: &Responded) -> String {
    let mut text = format!("<- x{} HTTP {}", responded.exchange, responded.status);
    if responded.stream {
        text += " stream";
    }
    if let Some(ms) = responded.retry_after_ms {
        let _ = write!(text, ", Retry-After {}s", ms / 1000);
    }
    text
}

fn reply(sent: &Sent) -> String {
    let mut text = sent.answers.map_or("<-".to_owned(), |exchange| format!("<- x{exchange}"));
    text += &sent.message.as_deref().map(message).unwrap_or_default();
    if let Some(id) = &sent.event_id {
        let _ = write!(text, " (event {id})");
    }
    if let Some(ms) = sent.retry_ms {
        let _ = write!(text, " (retry {ms}ms)");
    }
    text + if sent.damaged { " (damaged)" } else { "" }
}

fn message(message: &Message) -> String {
    let mut text = match (&message.method, message.error) {
        (Some(method), _) => format!(" {method}"),
        (None, Some(code)) => format!(" error {code}"),
        (None, None) if message.id.is_some() => " result".to_owned(),
        (None, None) => String::new(),
    };
    for part in [&message.tool, &message.token, &message.text].into_iter().flatten() {
        let _ = write!(text, " {part}");
    }
    if let Some(tools) = &message.tools {
        let _ = write!(text, " [{}]", tools.join(", "));
    }
    if let Some(cursor) = &message.cursor {
        let _ = write!(text, " cursor \"{cursor}\"");
    }
    text
}

/// A value as a scenario file spells it, without the punctuation: `cut how=exit status=1`.
pub(crate) fn summarize(value: &impl Serialize) -> String {
    fn words(value: &Value) -> String {
        let member = |(key, value): (&String, &Value)| match value {
            Value::Object(_) => format!("{key} {}", words(value)).trim_end().to_owned(),
            _ => format!("{key}={}", words(value)),
        };
        match value {
            Value::String(text) => clip(text, 60),
            Value::Object(members) => members.iter().map(member).collect::<Vec<_>>().join(" "),
            other => other.to_string(),
        }
    }
    serde_json::to_value(value).as_ref().map(words).unwrap_or_default()
}
