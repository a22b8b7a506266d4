//! The messages that led to a finding, as the server saw them.

use std::time::Duration;

use mcp_fault_servers::{
    Event as ServerEvent, Transport,
    event::{Message, Received, Side},
    unstable::is_mcp_path,
};
use serde_json::{Map, Value, json};

use super::{extent, steps};
use crate::{
    model::{
        check::Check,
        history::{Event, History, Outcome, name_of},
        scenario::Target,
    },
    report::{
        FindingRecord,
        excerpt::{self, Stretch},
        markdown,
    },
    support::text::{clip, format_instant},
};

const META_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
const MAX_EVENTS: usize = 120;
const MAX_LINE_CHARS: usize = 240;

pub(super) fn render(history: Option<&History>, finding: &FindingRecord) -> String {
    let line = |ms, who: &str, text: &str| {
        format!("{}  {who:<9} {text}", format_instant(Duration::from_millis(ms)))
    };
    let Some(history) = history else {
        let events = finding.events.iter().map(|it| line(it.virtual_ms, &it.actor, &it.text));
        return markdown::block("text", events);
    };
    let evidence = [finding.evidence()];
    let (entries, mut lines) = (&history.entries[..extent(history, finding)], Vec::new());
    for Stretch { entries: range, shown } in excerpt::stretches(entries, &evidence, MAX_EVENTS) {
        if !shown {
            lines.push(format!("{:>11}  left out: {}", "...", excerpt::summary(&entries[range])));
            continue;
        }
        for index in excerpt::notable(entries, &evidence, range) {
            let is_cited = evidence[0].contains(&index);
            let plain = || (entries[index].actor(), entries[index].describe(&history.case));
            if let Some((who, text)) =
                event(history, index, finding).or_else(|| is_cited.then(plain))
            {
                let server = if entries[index].server == Target::Second { "[second] " } else { "" };
                let text = format!("{server}{}", clip(&text, MAX_LINE_CHARS));
                let mark = if is_cited { '*' } else { ' ' };
                lines.push(format!("{mark} {}", line(entries[index].ms, who, &text)));
            }
        }
    }
    let has_probed = lines.iter().any(|line| line.contains("server/discover"));
    let probe = match has_probed && !history.case.revision.is_stateless() {
        true => " In this revision an error is the normal answer to `server/discover`.",
        false => "",
    };
    format!(
        "`->` is from the client, and `<-` from the server. `app` is the application, and `#3` its \
         third operation, which is no JSON-RPC id. Messages are abridged, `*` marks the evidence, \
         and the trace ends where the problem first shows.{probe}\n\n{}",
        markdown::block("text", lines)
    )
}

/// Who did it and what, unless it is a detail that the messages around it imply.
fn event(
    history: &History,
    index: usize,
    finding: &FindingRecord,
) -> Option<(&'static str, String)> {
    let entry = &history.entries[index];
    let plain = || Some((entry.actor(), entry.describe(&history.case)));
    let is_stdio = history.case.server(entry.server).transport == Transport::Stdio;
    let name = |exchange| history.request(index, exchange).map(name_of).unwrap_or_default();
    let at_server = match &entry.event {
        Event::Server(event) => event,
        Event::Asked(asked) => {
            return Some(("app", format!("#{} {}", asked.id, steps::operation(history, asked))));
        }
        Event::Answered { id, outcome: Outcome::Result(_) } if finding.check != Check::Truthful => {
            return Some(("app", format!("#{id} succeeds")));
        }
        Event::State(state) => return Some(("client", format!("enters the state `{state}`"))),
        Event::Stage(_) | Event::Usage(_) => return None,
        _ => return plain(),
    };
    match at_server {
        ServerEvent::Received(received) => Some(("->", request(received))),
        ServerEvent::Responded(it) => {
            let stream = if it.stream { ", an event stream," } else { "" };
            let pause = it.retry_after_ms.map(|ms| format!(", Retry-After: {}", ms / 1_000));
            let (status, pause) = (it.status, pause.unwrap_or_default());
            Some(("<-", format!("HTTP {status}{stream} to {}{pause}", name(it.exchange))))
        }
        ServerEvent::Sent(sent) => {
            let parts = [
                sent.event_id.as_ref().map(|id| format!("id: {id}")),
                sent.retry_ms.map(|ms| format!("retry: {ms}")),
                sent.message.as_deref().map(message),
                sent.damaged.then(|| "(changed by the fault)".to_owned()),
            ];
            Some(("<-", Vec::from_iter(parts.into_iter().flatten()).join("  ")))
        }
        ServerEvent::Fired(_) => Some(("fault", history.describe_fault(index)?)),
        ServerEvent::StreamEnded { exchange, by, complete: false, .. } => {
            let who = if *by == Side::Client { "client" } else { "server" };
            Some((who, format!("ends the HTTP exchange of {}", name(*exchange))))
        }
        ServerEvent::Opened { .. } | ServerEvent::Closed { .. } if !is_stdio => None,
        ServerEvent::SessionStarted { .. } | ServerEvent::SessionEnded { .. } if is_stdio => None,
        ServerEvent::StreamEnded { .. } => None,
        _ => plain(),
    }
}

fn request(received: &Received) -> String {
    let mut parts = Vec::new();
    if let Some(http) = &received.http {
        parts.push(http.verb.clone());
        parts.extend((!is_mcp_path(&http.path)).then(|| http.path.clone()));
        parts.extend(received.session.map(|session| format!("(session {session})")));
        parts.extend(http.last_event_id.as_ref().map(|id| format!("Last-Event-ID: {id}")));
    }
    parts.extend(received.message.as_deref().map(message));
    parts.join(" ")
}

/// The JSON of a message, as far as the history has it.
fn message(it: &Message) -> String {
    fn object<const N: usize>(members: [(&str, Option<Value>); N]) -> Option<Value> {
        let present = members.into_iter().filter_map(|(key, value)| Some((key.into(), value?)));
        Some(Map::from_iter(present)).filter(|members| !members.is_empty()).map(Value::Object)
    }
    let text = |text: &Option<String>| text.clone().map(Value::String);
    let is_handshake = it.method.as_deref() == Some("initialize");
    let rest = match (&it.method, it.error) {
        (None, None) if it.id.is_none() => {
            return it.text.clone().unwrap_or("(not JSON-RPC)".into());
        }
        (Some(_), _) => object([
            ("name", text(&it.tool)),
            ("arguments", object([("token", text(&it.token))])),
            ("cursor", text(&it.cursor)),
            ("requestId", it.cancels.clone()),
            ("protocolVersion", text(&it.version).filter(|_| is_handshake)),
            ("_meta", object([(META_VERSION, text(&it.version).filter(|_| !is_handshake))])),
        ])
        .map(|params| ("params", params)),
        (None, Some(code)) => Some(("error", json!({"code": code, "message": it.text}))),
        (None, None) => {
            let result = object([
                ("protocolVersion", text(&it.version)),
                ("tools", it.tools.as_ref().map(|names| json!(names))),
                ("nextCursor", text(&it.cursor)),
                ("isError", it.is_error.then_some(Value::Bool(true))),
                ("resultType", text(&it.result_type)),
            ]);
            Some(("result", result.unwrap_or(json!({}))))
        }
    };
    let members =
        [it.id.clone().map(|id| ("id", id)), text(&it.method).map(|it| ("method", it)), rest];
    let members = members.into_iter().flatten().map(|(key, value)| format!("\"{key}\":{value}"));
    format!("{{{}}}", Vec::from_iter(members).join(","))
        .replace(r#""result":{}"#, r#""result":{…}"#)
}
