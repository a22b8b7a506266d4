//! Every kind of fault that the generator knows, with its weight.

use mcp_fault_servers::{
    Action, Span,
    fault::{
        Certificate, Corrupt, Cut, Habits, How, Inject, Mutate, Notice, Outage, Override, Question,
        Reshape, RpcError, Stall, Stalled, ToolChange, WrongId,
    },
};
use serde_json::json;

use super::ScenarioBuilder;
use crate::explore::time::{ms, secs};

pub(in crate::explore) struct Kind {
    pub name: &'static str,
    pub(super) weight: u64,
    pub(super) action: fn(&mut ScenarioBuilder<'_>) -> Action,
}

const fn kind(
    name: &'static str,
    weight: u64,
    action: fn(&mut ScenarioBuilder<'_>) -> Action,
) -> Kind {
    Kind { name, weight, action }
}

pub(in crate::explore) const KINDS: &[Kind] = &[
    kind("refuse", 4, |_| Action::Refuse),
    kind("outage", 8, |builder| outage(builder.lasting())),
    kind("cut exit", 14, |builder| Cut::default().status(builder.rng.pick(&[0, 1])).into()),
    kind("cut end", 7, |_| Cut::default().how(How::End).into()),
    kind("cut close", 5, |_| Cut::default().how(How::Close).into()),
    kind("cut reset", 4, |_| Cut::default().how(How::Reset).into()),
    kind("stall reply", 8, |builder| stall(builder, Stalled::Reply)),
    kind("stall headers", 2, |builder| stall(builder, Stalled::Headers)),
    kind("stall connection", 3, |builder| stall(builder, Stalled::Connection)),
    kind("stall session", 5, |builder| stall(builder, Stalled::Session)),
    kind("busy", 1, |builder| {
        Stall::default()
            .what(Stalled::Session)
            .lasting(builder.rng.pick(&[secs(20), secs(60), secs(100)]))
            .into()
    }),
    kind("stall for ever", 3, |_| Stall::default().what(Stalled::Session).permanent(true).into()),
    kind("stall reading", 2, |builder| stall(builder, Stalled::Reading)),
    kind("status 401 or 403", 4, |builder| status(builder, &[401, 401, 403]).into()),
    kind("status 4xx", 5, |builder| status(builder, &[400, 404, 404, 405, 405, 409]).into()),
    kind("status 5xx", 5, |builder| status(builder, &[500, 502, 503]).into()),
    kind("retry-after", 4, |builder| {
        let seconds = builder.rng.pick(&["2", "10", "45"]);
        status(builder, &[429, 503]).header("retry-after", seconds).into()
    }),
    kind("web page", 2, |builder| {
        status(builder, &[200, 502])
            .header("content-type", "text/html")
            .body("<html>Sign in</html>")
            .into()
    }),
    kind("json-rpc error", 5, |builder| {
        Override::default()
            .error(RpcError::new(builder.rng.pick(&[-32601, -32601, -32602, -32603]), "no"))
            .into()
    }),
    kind("wrong id", 2, |builder| {
        Override::default()
            .id(builder.rng.pick(&[WrongId::String, WrongId::Unknown, WrongId::Null]))
            .into()
    }),
    kind("cursor", 4, |builder| {
        Override::default().cursor(builder.rng.pick(&["", "again", "page-{n}"])).into()
    }),
    kind("malformed reply", 2, malformed),
    kind("corrupt", 3, |builder| {
        Action::Corrupt(builder.rng.pick(&[
            Corrupt::Truncated,
            Corrupt::InvalidUtf8,
            Corrupt::Duplicated,
        ]))
    }),
    kind("deep nesting", 1, |_| Action::Corrupt(Corrupt::DeeplyNested)),
    kind("reshape", 4, reshape),
    kind("huge reply", 2, |_| Reshape::default().pad(2_500_000).into()),
    kind("notification", 5, |builder| {
        let notice = [
            Notice::ToolsChanged,
            Notice::ToolsChanged,
            Notice::Progress,
            Notice::Log,
            Notice::Ping,
        ];
        let notice = builder.rng.pick(&notice);
        repeated(builder, Inject::default().notify(notice))
    }),
    kind("endless progress", 1, |builder| {
        Inject::default().notify(Notice::Progress).every(builder.period().min(secs(4))).into()
    }),
    kind("stray message", 2, |builder| {
        let message = builder.rng.pick(&[
            json!({"method": "notifications/unheard_of"}),
            json!({"id": "stray-{n}", "result": {}}),
            json!({"error": {"code": -32700, "message": "Parse error"}}),
        ]);
        repeated(builder, Inject::default().message(message))
    }),
    kind("junk line", 3, |builder| {
        let line = builder.rng.pick(&["Server listening...", "{\"level\":\"info\"}", "[]"]);
        repeated(builder, Inject::default().line(line))
    }),
    kind("unframed bytes", 1, |builder| {
        if builder.rng.one_in(2) {
            Inject::default().raw("Loading... ").into()
        } else {
            Inject::default().fill(100_000).into()
        }
    }),
    kind("stderr", 2, |builder| {
        if builder.rng.one_in(2) {
            repeated(builder, Inject::default().stderr(true).line("warning: low on disk"))
        } else {
            Inject::default().stderr(true).fill(100_000).into()
        }
    }),
    kind("forget sessions", 5, |_| Mutate::ForgetSessions.into()),
    kind("lose events", 3, |_| Mutate::LoseEvents.into()),
    kind("expire tokens", 16, |_| Mutate::ExpireTokens.into()),
    kind("revoke tokens", 5, |_| Mutate::RevokeTokens.into()),
    kind("rotate bearer", 8, |_| Mutate::Bearer("second-token".to_owned()).into()),
    kind("forget clients", 5, |_| Mutate::ForgetClients.into()),
    kind("lost handshake", 3, |builder| {
        let error = RpcError::new(-32000, "Server not initialized");
        status(builder, &[200, 400]).error(error).permanent(true).into()
    }),
    kind("question", 6, |builder| {
        Action::Ask(builder.rng.pick(&[Question::Roots, Question::Sampling, Question::Elicitation]))
    }),
    kind("certificate", 12, |builder| {
        use Certificate::{Expired, Renewed, Untrusted, WrongName};
        Action::Certificate(builder.rng.pick(&[Expired, Renewed, Untrusted, WrongName]))
    }),
    kind("unknown block", 1, |_| {
        Override::default().set("/result/content/-", json!({"type": "chart"})).valid(true).into()
    }),
    kind("byte-order mark", 1, |_| Reshape::default().bom(true).into()),
    kind("change tools", 7, |builder| {
        let mut change = ToolChange::default().adding("search").silent(builder.rng.one_in(4));
        change.remove.extend(builder.rng.sometimes(3, &["sleep".to_owned()]));
        Mutate::Tools(change).into()
    }),
    kind("habits", 10, |builder| {
        let [launcher, helper, eof, term, lock] =
            [3, 2, 2, 2, 5].map(|odds| builder.rng.one_in(odds));
        Habits::default()
            .launcher(launcher)
            .helper(helper)
            .ignore_eof(eof)
            .ignore_term(term)
            .lock(lock)
            .into()
    }),
];

fn outage(lasting: Option<Span>) -> Action {
    let mut outage = Outage::default();
    outage.lasting = lasting;
    outage.into()
}

fn stall(builder: &mut ScenarioBuilder<'_>, what: Stalled) -> Action {
    let mut stall = Stall::default().what(what);
    if builder.rng.one_in(2) {
        stall.lasting = Some(builder.duration());
    }
    stall.into()
}

fn status(builder: &mut ScenarioBuilder<'_>, statuses: &[u16]) -> Override {
    Override::default().status(builder.rng.pick(statuses))
}

fn malformed(builder: &mut ScenarioBuilder<'_>) -> Action {
    let reply = Override::default();
    Action::from(match builder.rng.between(1, 4) {
        1 => reply.set("/jsonrpc", json!("1.0")),
        2 => reply.set("/error", json!({"code": -32603, "message": "both"})),
        3 => reply.set("/result", json!(7)),
        _ => reply.remove(vec!["/result".to_owned()]),
    })
}

fn reshape(builder: &mut ScenarioBuilder<'_>) -> Action {
    let shape = Reshape::default().crlf(builder.rng.one_in(3)).multiline(builder.rng.one_in(3));
    Action::from(match builder.rng.between(1, 3) {
        1 => shape.split(builder.rng.pick(&[50, 200])),
        2 => shape.pad(builder.rng.pick(&[10, 70_000])),
        _ => shape,
    })
}

/// Once, in a burst, or again and again.
fn repeated(builder: &mut ScenarioBuilder<'_>, injection: Inject) -> Action {
    Action::from(match builder.rng.between(1, 6) {
        1 => injection.count(builder.rng.pick(&[3, 30])),
        2 => injection.every(builder.period()),
        3 => injection.every(ms(100)).lasting(secs(3)),
        _ => injection,
    })
}
