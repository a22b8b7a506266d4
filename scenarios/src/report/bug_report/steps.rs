//! The steps to reproduce a finding: what the application and the server did up to it.

use std::time::Duration;

use mcp_fault_servers::{Action, Event as ServerEvent, Fault, Replies, Transport, fault::Stalled};

use super::{extent, full_name};
use crate::{
    model::{
        history::{Asked, Entry, Event, History, Stage},
        scenario::{ConfigEntry, Target, Verb},
    },
    report::{FindingRecord, markdown::sentence},
    support::text::{format_duration, plural},
};

const TOOLS: &str =
    " Its tools are `echo` and `sleep`, which are read-only, and `charge`, which has side effects.";
const MAX_STEPS: usize = 16;
const NOTABLE_WAIT: Duration = Duration::from_secs(1);

struct Step {
    text: String,
    /// The history's entry at which it was first taken.
    entry: usize,
    is_cited: bool,
    times: usize,
    last: Duration,
}

pub(super) fn render(history: &History, finding: &FindingRecord) -> String {
    let evidence = finding.evidence();
    let end = extent(history, finding);
    let mut steps: Vec<Step> = Vec::new();
    for (index, entry) in history.entries[..end].iter().enumerate() {
        let Some(text) = step(history, index) else { continue };
        // A step that repeats is listed once, unless the finding is about this very time.
        let is_cited = evidence.contains(&index) && matches!(entry.event, Event::Asked(_));
        let recent =
            steps.iter_mut().rev().take(MAX_STEPS).find(|it| it.text == text && !it.is_cited);
        match recent.filter(|_| !is_cited) {
            Some(step) => (step.times, step.last) = (step.times + 1, entry.time()),
            None => steps.push(Step { text, entry: index, is_cited, times: 1, last: entry.time() }),
        }
    }
    let left_out = steps.len().saturating_sub(MAX_STEPS);
    let mut lines = Vec::from_iter(history.case.servers().iter().map(|&it| server(history, it)));
    lines.extend(
        (left_out > 0).then(|| format!("({} left out.)", plural(left_out, "earlier step"))),
    );
    lines.extend(steps[left_out..].iter().map(|Step { text, entry, times, last, .. }| {
        let entry = &history.entries[*entry];
        let at =
            if entry.ms < 100 { "the start".to_owned() } else { format_duration(entry.time()) };
        let more = match (&entry.event, times) {
            (Event::Asked(asked), 1) => format!(" (operation {})", asked.id),
            (_, 1) => String::new(),
            _ => format!(", and {} by {}", plural(times - 1, "more time"), format_duration(*last)),
        };
        sentence(&format!("At {at}, {text}{more}."))
    }));
    let last_step = steps.iter().map(|step| step.last).max().unwrap_or_default();
    let seen =
        history.entries[..end].last().map(Entry::time).filter(|&it| it > last_step + NOTABLE_WAIT);
    lines.extend(seen.map(|at| format!("Wait until {}.", format_duration(at))));
    (1..).zip(lines).map(|(number, line)| format!("{number}. {line}\n")).collect()
}

fn server(history: &History, target: Target) -> String {
    let (case, plan) = (&history.case, history.case.server(target));
    let (settings, is_http) = (plan.settings, plan.transport == Transport::Http);
    let time = |span: mcp_fault_servers::Span| format_duration(span.duration());
    let traits = [
        (is_http && settings.replies == Replies::Json).then(|| "answers with plain JSON".into()),
        (is_http && settings.event_ids).then(|| "gives its events ids".into()),
        (is_http && !settings.sessions).then(|| "issues no session id".into()),
        (is_http && !settings.get_stream).then(|| "answers a GET with 405".into()),
        settings.retry.map(|it| format!("sends a `retry` of {}", time(it))),
        settings.session_idle.map(|it| format!("forgets a session after {} idle", time(it))),
        settings.page_size.map(|it| format!("lists {} on a page", plural(it, "tool"))),
        settings.ping_every.map(|it| format!("pings every {}", time(it))),
        (settings.startup.as_millis() > 0 && plan.transport == Transport::Stdio)
            .then(|| format!("takes {} to start", time(settings.startup))),
        plan.uses_oauth().then(|| "requires OAuth".into()),
        settings.bearer.as_ref().map(|_| "requires a bearer token".into()),
    ];
    let traits: Vec<String> = traits.into_iter().flatten().collect();
    let traits =
        if traits.is_empty() { String::new() } else { format!(" It {}.", traits.join(", and ")) };
    let (which, tools) = match target {
        Target::Main if settings.tools => ("an", TOOLS),
        Target::Main => ("an", " It has no tools."),
        Target::Second => ("a second", ""),
    };
    format!(
        "Start {which} MCP server on {}, with revision {}.{traits}{tools}",
        full_name(plan.transport),
        case.revision,
    )
}

fn step(history: &History, index: usize) -> Option<String> {
    match &history.entries[index].event {
        Event::Asked(asked) => {
            let is_second = history.entries[index].server == Target::Second;
            let whom = if is_second { "for the second server, " } else { "" };
            Some(format!("{whom}the application {}", operation(history, asked)))
        }
        Event::Cancelled { .. } => Some("the application cancels its call".to_owned()),
        Event::Server(ServerEvent::Fired(_)) | Event::Network { .. } => {
            history.describe_fault(index)
        }
        Event::Stage(Stage::Calm) if history.case.scenario.faults.iter().any(lasts_until_calm) => {
            Some("the server goes back to normal".to_owned())
        }
        _ => None,
    }
}

fn lasts_until_calm(Fault { when, action, .. }: &Fault) -> bool {
    let ends = when.nth.is_some() || when.first.is_some() || when.until.is_some();
    let is_once = when.at.is_some() && when.every.is_none();
    let holds_more_than_a_reply = |what| !matches!(what, Stalled::Reply | Stalled::Headers);
    match action {
        Action::Habits(_) => false,
        Action::Outage(it) if it.lasting.is_none() => true,
        Action::Stall(it) if it.lasting.is_none() && holds_more_than_a_reply(it.what) => {
            !it.permanent
        }
        _ => !ends && !is_once,
    }
}

fn entry(entry: ConfigEntry) -> &'static str {
    match entry {
        ConfigEntry::Right => "a correct configuration",
        ConfigEntry::Moved => "the second server's address",
        ConfigEntry::Untyped => "a configuration that names no transport",
        ConfigEntry::LoggedOut => "no OAuth tokens",
        ConfigEntry::Disabled => "a configuration that is marked `disabled`",
        ConfigEntry::WrongToken => "a wrong bearer token",
        ConfigEntry::UnsetVariable => "a configuration that names an unset variable",
        ConfigEntry::Broken => "a command that does not exist, or a URL that is none",
    }
}

pub(super) fn operation(history: &History, asked: &Asked) -> String {
    let step = asked.step.and_then(|index| history.case.scenario.steps.get(index));
    let mut text = match asked.op {
        Verb::Call => format!("calls `{}`", asked.tool.as_deref().unwrap_or("?").replace('`', "'")),
        Verb::Tools => "asks for the tools".to_owned(),
        Verb::Connect if asked.entry == ConfigEntry::Right => "connects".to_owned(),
        Verb::Connect => format!("connects with {}", entry(asked.entry)),
        Verb::Close => "closes the client".to_owned(),
        Verb::Reconnect => "asks for a new connection".to_owned(),
        Verb::Subscribe => "subscribes to a resource".to_owned(),
        Verb::Unsubscribe => "unsubscribes from a resource".to_owned(),
        Verb::LogLevel => "sets the server's log level".to_owned(),
        Verb::RefreshElsewhere => {
            "runs a second process, which refreshes the stored tokens".to_owned()
        }
        Verb::Reconfigure => format!("gives the client {}", entry(asked.entry)),
    };
    let (takes, bytes) = step.map_or((None, None), |step| (step.takes, step.bytes));
    text.extend(takes.map(|it| format!(" for {}", format_duration(it.duration()))));
    text.extend(bytes.map(|bytes| format!(" with {bytes} bytes of text")));
    let timeout = asked.timeout_ms.filter(|_| history.client.honours.contains("timeout_ms"));
    let timeout = timeout.map(Duration::from_millis).map(format_duration);
    text.extend(timeout.map(|timeout| format!(" with a timeout of {timeout}")));
    text
}
