//! Faults in plain words, for a reader who has never seen a scenario file.

use mcp_fault_servers::{
    Action, Event as ServerEvent, Fault, Span, Transport,
    event::Received,
    fault::{
        Certificate, Corrupt, Cut, Habits, How, Inject, Mutate, Notice, Override, Phase, Question,
        Reshape, Stall, Stalled, WrongId,
    },
    unstable::is_mcp_path,
};

use super::{Event, History};
use crate::{
    model::scenario::{NetworkKind, Target},
    support::text::{clip, format_duration, printable},
};

const MAX_QUOTED_CHARS: usize = 80;
const NO_REPLY: &str = "sends no reply";

impl History {
    /// The latest request that began this exchange by entry `at`.
    pub fn request(&self, at: usize, exchange: u64) -> Option<&Received> {
        let server = self.entries.get(at)?.server;
        self.entries[..=at].iter().rev().find_map(|entry| match &entry.event {
            Event::Server(ServerEvent::Received(it)) if entry.server == server => {
                Some(it).filter(|it| it.exchange == exchange)
            }
            _ => None,
        })
    }

    /// What the client was put through at entry `at`, safe to print.
    pub fn describe_fault(&self, at: usize) -> Option<String> {
        let entry = self.entries.get(at)?;
        let plan = self.case.server(entry.server);
        let name = |exchange| self.request(at, exchange).map(name_of);
        let text = match &entry.event {
            Event::Server(ServerEvent::Fired(fired)) => {
                let fault = plan.faults.get(fired.fault)?;
                let mut what = action(&fault.action, plan.transport == Transport::Stdio);
                let request = fired.exchange.and_then(|exchange| self.request(at, exchange));
                if request.is_some_and(|it| it.http.as_ref().is_some_and(|it| it.verb == "GET")) {
                    what =
                        what.replace(NO_REPLY, "opens the event stream, and sends nothing on it");
                }
                let starts_helper =
                    |it: &Fault| matches!(it.action, Action::Habits(it) if it.helper);
                if matches!(fault.action, Action::Cut(_)) && plan.faults.iter().any(starts_helper) {
                    what += ", while its helper process keeps its stdout open";
                }
                match request.map(name_of) {
                    Some(request) => format!("{}, {what}", moment(fault, &request)),
                    None => what,
                }
            }
            Event::Server(ServerEvent::Redirected { status, .. }) => {
                format!("the server redirects each request with HTTP {status}")
            }
            Event::Server(ServerEvent::Responded(it)) if it.compressed && it.status < 300 => {
                format!(
                    "the server compresses its response to {}, as the request allows",
                    name(it.exchange)?
                )
            }
            Event::Server(ServerEvent::Responded(it)) => {
                format!("the server answers {} with HTTP {}", name(it.exchange)?, it.status)
            }
            Event::Server(ServerEvent::StreamEnded { exchange, .. }) => {
                format!("the server ends its response to {} without a reply", name(*exchange)?)
            }
            Event::Server(ServerEvent::Opened { .. }) => {
                format!("the server takes {} to start", length(plan.settings.startup))
            }
            Event::Network { fault, active: true } => network(*fault).to_owned(),
            Event::Network { active: false, .. } => "the network works again".to_owned(),
            Event::Asked(asked) => {
                let bytes = self.case.scenario.steps.get(asked.step?)?.bytes?;
                format!("the application calls `echo` with {bytes} bytes, and gets them back")
            }
            _ => return None,
        };
        let server = if entry.server == Target::Second { "at the second server, " } else { "" };
        Some(printable(&format!("{server}{text}")))
    }
}

/// `` `tools/call` ``, or `a GET`.
pub(crate) fn name_of(request: &Received) -> String {
    let method = request.message.as_ref().and_then(|message| message.method.as_deref());
    match (method, &request.http) {
        (Some(method), _) => quoted(method),
        (None, Some(http)) if !is_mcp_path(&http.path) => {
            format!("a request for {}", quoted(&http.path))
        }
        (None, Some(http)) if http.last_event_id.is_some() => "a GET that resumes".to_owned(),
        (None, Some(http)) => format!("a {}", clip(&http.verb, 10)),
        (None, None) => "a message".to_owned(),
    }
}

/// `text` in backticks, with none inside.
fn quoted(text: &str) -> String {
    format!("`{}`", clip(text, MAX_QUOTED_CHARS).replace('`', "'"))
}

fn length(span: Span) -> String {
    format_duration(span.duration())
}

fn lasting(span: Option<Span>) -> String {
    span.map(|span| format!(" for {}", length(span))).unwrap_or_default()
}

fn moment(Fault { when, .. }: &Fault, request: &str) -> String {
    match (when.bytes, when.phase) {
        (Some(bytes), _) => format!("after {bytes} bytes of its reply to {request}"),
        _ if when.delay > Span::ZERO => format!("{} after {request}", length(when.delay)),
        (_, Phase::After) => format!("after running {request} and before replying"),
        (_, Phase::Sent) => format!("just after answering {request}"),
        _ => format!("on {request}"),
    }
}

fn network(kind: NetworkKind) -> &'static str {
    match kind {
        NetworkKind::Partition => "the network loses every packet",
        NetworkKind::Hold => "the network holds every packet back",
        NetworkKind::Latency => "the network becomes slow",
        NetworkKind::Crash => "the server's host goes down",
        NetworkKind::DeadAddress => "the first address of the server's name drops every packet",
    }
}

fn action(action: &Action, is_stdio: bool) -> String {
    let what = match action {
        Action::Refuse if is_stdio => "fails to start".to_owned(),
        Action::Refuse => "refuses a connection".to_owned(),
        Action::Outage(it) if is_stdio => {
            format!("exits, and fails to start{}", lasting(it.lasting))
        }
        Action::Outage(it) => format!(
            "goes down{}: it forgets its sessions, closes its sockets and refuses new ones",
            lasting(it.lasting)
        ),
        Action::Cut(it) => cut(it, is_stdio),
        Action::Stall(it) => stall(it, is_stdio),
        Action::Override(it) => replacement(it, is_stdio),
        Action::Corrupt(Corrupt::Truncated) => {
            "sends only the first half of the reply's JSON".into()
        }
        Action::Corrupt(Corrupt::InvalidUtf8) => "replies with bytes that are not UTF-8".into(),
        Action::Corrupt(Corrupt::DeeplyNested) => "replies with arrays nested 100,000 deep".into(),
        Action::Corrupt(Corrupt::Duplicated) => "sends its reply twice".into(),
        Action::Reshape(it) => reshaping(it),
        Action::Inject(it) => injection(it),
        Action::Mutate(it) => mutation(it),
        Action::Habits(it) => habits(it),
        Action::Ask(Question::Roots) => "asks for the client's roots, and waits".into(),
        Action::Ask(Question::Sampling) => "asks for a model's answer, and waits".into(),
        Action::Ask(_) => "asks the user to fill in a form, and waits".into(),
        Action::Certificate(it) => format!("presents {}", certificate(*it)),
        other => quoted(&super::summarize(other)),
    };
    format!("the server {what}")
}

fn certificate(it: Certificate) -> &'static str {
    match it {
        Certificate::Renewed => "a new certificate that is valid",
        Certificate::Expired => "a certificate that has expired",
        Certificate::WrongName => "another host's certificate",
        _ => "a certificate from an unknown authority",
    }
}

fn cut(Cut { how, status, .. }: &Cut, is_stdio: bool) -> String {
    match (how, is_stdio) {
        (How::End | How::Close, true) => "closes its stdout, and keeps running",
        (How::Reset, true) => "dies of SIGKILL",
        (_, true) => return format!("exits with status {status}"),
        (How::End, false) => "ends the event stream in good order",
        (How::Close, false) => "closes the socket",
        (How::Reset, false) => "resets the socket",
        (_, false) => "restarts: it forgets the session and closes its sockets",
    }
    .to_owned()
}

fn stall(Stall { what, lasting: span, .. }: &Stall, is_stdio: bool) -> String {
    let what = match what {
        Stalled::Reading => "stops reading its input",
        Stalled::Connection | Stalled::Session if is_stdio => "stops answering anything",
        Stalled::Connection => "stops answering on that socket",
        Stalled::Session => "leaves every request of that session without a response",
        Stalled::Headers if !is_stdio => "sends no response, not even its headers",
        _ => NO_REPLY,
    };
    format!("{what}{}", lasting(*span))
}

fn replacement(it: &Override, is_stdio: bool) -> String {
    let mut parts = Vec::new();
    parts.extend(it.status.filter(|_| !is_stdio).map(|status| format!("HTTP {status}")));
    parts.extend(it.headers.iter().filter(|_| !is_stdio).map(|(name, value)| match &value[..] {
        "" => format!("no {} header", quoted(name)),
        _ => match value.strip_prefix("{in ").and_then(|it| it.strip_suffix('}')) {
            Some(wait) => format!("a {} that is a date {} ahead", quoted(name), clip(wait, 20)),
            None => quoted(&format!("{name}: {value}")),
        },
    }));
    parts.extend(it.body.as_ref().map(|body| format!("the body {}", quoted(body))));
    parts.extend(it.error.as_ref().map(|error| format!("the JSON-RPC error {}", error.code)));
    parts.extend(it.id.map(|id| match id {
        WrongId::String => "the id as a string".to_owned(),
        WrongId::Null => "a null id".to_owned(),
        _ => "an id that the client never used".to_owned(),
    }));
    parts.extend(it.cursor.as_ref().map(|it| format!("the cursor {}", quoted(&format!("{it:?}")))));
    let set = |(pointer, value): (&String, &serde_json::Value)| {
        format!("{} set to {}", quoted(pointer), quoted(&value.to_string()))
    };
    parts.extend(it.set.iter().map(set));
    parts.extend(it.remove.iter().map(|pointer| format!("no {}", quoted(pointer))));
    parts.extend(it.null.iter().map(|pointer| format!("{} set to `null`", quoted(pointer))));
    let extent = if it.permanent { ", for as long as the session lasts" } else { "" };
    format!("answers with {}{extent}", parts.join(" and "))
}

fn reshaping(it: &Reshape) -> String {
    let parts = [
        it.split.map(|bytes| format!("in pieces of {bytes} bytes")),
        (it.pad > 0).then(|| format!("with {} spaces inside its JSON", it.pad)),
        it.crlf.then(|| "with CR LF line ends".to_owned()),
        it.bom.then(|| "that begins with a byte-order mark".to_owned()),
        it.multiline.then(|| "over several `data` lines".to_owned()),
    ];
    format!("sends a valid reply {}", Vec::from_iter(parts.into_iter().flatten()).join(", "))
}

fn injection(it: &Inject) -> String {
    let notice = it.notify.map(|notice| match notice {
        Notice::ToolsChanged => "`notifications/tools/list_changed`",
        Notice::Progress => "`notifications/progress`",
        Notice::Ping => "a `ping`",
        _ => "a log message",
    });
    let what = (notice.map(str::to_owned))
        .or_else(|| it.message.as_ref().map(|message| quoted(&message.to_string())))
        .or_else(|| it.line.as_ref().map(|line| format!("the line {}", quoted(line))))
        .or_else(|| it.raw.as_ref().map(|raw| format!("the unframed text {}", quoted(raw))))
        .or_else(|| it.fill.map(|bytes| format!("{bytes} bytes of a line that does not end")));
    let parts = [
        what,
        it.stderr.then(|| "to stderr".to_owned()),
        it.count.map(|count| format!("{count} times")),
        it.every.map(|every| format!("every {}{}", length(every), lasting(it.lasting))),
    ];
    format!("sends {}", Vec::from_iter(parts.into_iter().flatten()).join(" "))
}

/// The new bearer token is a secret, so it is not named.
fn mutation(it: &Mutate) -> String {
    match it {
        Mutate::ForgetSessions => "forgets its sessions, and keeps its sockets open",
        Mutate::LoseEvents => "forgets the events that it has sent",
        Mutate::ExpireTokens => "lets every access token expire",
        Mutate::RevokeTokens => "revokes every token",
        Mutate::ForgetClients => "forgets its registered OAuth clients and their tokens",
        Mutate::Tools(change) if change.silent => "changes its tools without a notification",
        Mutate::Tools(_) => "changes its tools",
        _ => "begins to want another bearer token",
    }
    .to_owned()
}

fn habits(it: &Habits) -> String {
    let habits = [
        (it.launcher, "runs behind a launcher such as `sh -c`, which passes on no signal"),
        (it.helper, "starts a helper process, which inherits its stdout and outlives it"),
        (it.ignore_eof, "keeps running when its stdin closes"),
        (it.ignore_term, "ignores SIGTERM"),
        (it.lock, "holds a lock, without which no other copy of it starts"),
    ];
    Vec::from_iter(habits.iter().filter(|(has, _)| *has).map(|(_, habit)| *habit)).join(", and ")
}
