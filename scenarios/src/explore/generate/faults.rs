//! What goes wrong: every kind of fault, and how a scenario gets its few.

use mcp_fault_servers::{
    Action, Fault, Span, Transport, Trigger,
    fault::{
        Corrupt, Cut, Habits, How, Inject, Mutate, Notice, On, Outage, Override, Reshape, RpcError,
        Stall, Stalled, ToolChange, WrongId,
    },
};
use serde_json::json;

use super::{Draw, steps::step};
use crate::{
    explore::{
        dice::{later, ms, secs},
        fairness,
    },
    model::{
        adapter::Feature,
        scenario::{NetworkFault, NetworkKind, Step, Verb},
    },
};

/// How many triggers a kind is tried with before it is taken not to fit the scenario.
const TRIES: usize = 24;

pub(in crate::explore) struct Kind {
    pub name: &'static str,
    weight: u64,
    action: fn(&mut Draw<'_>) -> Action,
}

const fn kind(name: &'static str, weight: u64, action: fn(&mut Draw<'_>) -> Action) -> Kind {
    Kind { name, weight, action }
}

pub(in crate::explore) const KINDS: &[Kind] = &[
    kind("refuse", 4, |_| Action::Refuse),
    kind("outage", 8, |draw| outage(draw.lasting())),
    kind("cut exit", 14, |draw| Cut::default().status(draw.dice.pick(&[0, 1])).into()),
    kind("cut end", 7, |_| Cut::default().how(How::End).into()),
    kind("cut close", 5, |_| Cut::default().how(How::Close).into()),
    kind("cut reset", 4, |_| Cut::default().how(How::Reset).into()),
    kind("stall reply", 8, |draw| stall(draw, Stalled::Reply)),
    kind("stall headers", 2, |draw| stall(draw, Stalled::Headers)),
    kind("stall connection", 3, |draw| stall(draw, Stalled::Connection)),
    kind("stall session", 5, |draw| stall(draw, Stalled::Session)),
    kind("busy", 1, |draw| {
        Stall::default()
            .what(Stalled::Session)
            .lasting(draw.dice.pick(&[secs(20), secs(60), secs(100)]))
            .into()
    }),
    kind("stall for ever", 3, |_| Stall::default().what(Stalled::Session).permanent(true).into()),
    kind("stall reading", 2, |draw| stall(draw, Stalled::Reading)),
    kind("status 401 or 403", 4, |draw| status(draw, &[401, 401, 403]).into()),
    kind("status 4xx", 5, |draw| status(draw, &[400, 404, 404, 405, 405, 409]).into()),
    kind("status 5xx", 5, |draw| status(draw, &[500, 502, 503]).into()),
    kind("retry-after", 4, |draw| {
        let seconds = draw.dice.pick(&["2", "10", "45"]);
        status(draw, &[429, 503]).header("retry-after", seconds).into()
    }),
    kind("web page", 2, |draw| {
        status(draw, &[200, 502])
            .header("content-type", "text/html")
            .body("<html>Sign in</html>")
            .into()
    }),
    kind("json-rpc error", 5, |draw| {
        Override::default()
            .error(RpcError::new(draw.dice.pick(&[-32601, -32601, -32602, -32603]), "no"))
            .into()
    }),
    kind("wrong id", 2, |draw| {
        Override::default()
            .id(draw.dice.pick(&[WrongId::String, WrongId::Unknown, WrongId::Null]))
            .into()
    }),
    kind("cursor", 4, |draw| {
        Override::default().cursor(draw.dice.pick(&["", "again", "page-{n}"])).into()
    }),
    kind("malformed reply", 2, malformed),
    kind("corrupt", 3, |draw| {
        Action::Corrupt(draw.dice.pick(&[
            Corrupt::Truncated,
            Corrupt::InvalidUtf8,
            Corrupt::Duplicated,
        ]))
    }),
    kind("deep nesting", 1, |_| Action::Corrupt(Corrupt::DeeplyNested)),
    kind("reshape", 4, reshape),
    kind("huge reply", 2, |_| Reshape::default().pad(2_500_000).into()),
    kind("notification", 5, |draw| {
        let notice = [
            Notice::ToolsChanged,
            Notice::ToolsChanged,
            Notice::Progress,
            Notice::Log,
            Notice::Ping,
        ];
        let notice = draw.dice.pick(&notice);
        repeated(draw, Inject::default().notify(notice))
    }),
    kind("endless progress", 1, |draw| {
        Inject::default().notify(Notice::Progress).every(draw.period().min(secs(4))).into()
    }),
    kind("stray message", 2, |draw| {
        let message = draw.dice.pick(&[
            json!({"method": "notifications/unheard_of"}),
            json!({"id": "stray-{n}", "result": {}}),
            json!({"error": {"code": -32700, "message": "Parse error"}}),
        ]);
        repeated(draw, Inject::default().message(message))
    }),
    kind("junk line", 3, |draw| {
        let line = draw.dice.pick(&["Server listening...", "{\"level\":\"info\"}", "[]"]);
        repeated(draw, Inject::default().line(line))
    }),
    kind("unframed bytes", 1, |draw| match draw.dice.one_in(2) {
        true => Inject::default().raw("Loading... ").into(),
        false => Inject::default().fill(100_000).into(),
    }),
    kind("stderr", 2, |draw| match draw.dice.one_in(2) {
        true => repeated(draw, Inject::default().stderr(true).line("warning: low on disk")),
        false => Inject::default().stderr(true).fill(100_000).into(),
    }),
    kind("forget sessions", 5, |_| Mutate::ForgetSessions.into()),
    kind("lose events", 3, |_| Mutate::LoseEvents.into()),
    kind("expire tokens", 16, |_| Mutate::ExpireTokens.into()),
    kind("revoke tokens", 5, |_| Mutate::RevokeTokens.into()),
    kind("rotate bearer", 8, |_| Mutate::Bearer("second-token".to_owned()).into()),
    kind("change tools", 7, |draw| {
        let mut change = ToolChange::default().adding("search").silent(draw.dice.one_in(4));
        change.remove.extend(draw.dice.sometimes(3, &["sleep".to_owned()]));
        Mutate::Tools(change).into()
    }),
    kind("habits", 10, |draw| {
        let [launcher, helper, eof, term, lock] =
            [3, 2, 2, 2, 5].map(|odds| draw.dice.one_in(odds));
        Habits::default()
            .launcher(launcher)
            .helper(helper)
            .ignore_eof(eof)
            .ignore_term(term)
            .lock(lock)
            .into()
    }),
];

fn once(when: &mut Trigger) {
    (when.nth, when.first, when.skip, when.per_session) = (Some(1), None, 0, false);
}

fn outage(lasting: Option<Span>) -> Action {
    lasting.into_iter().fold(Outage::default(), Outage::lasting).into()
}

fn stall(draw: &mut Draw<'_>, what: Stalled) -> Action {
    let lasting = draw.dice.one_in(2).then(|| draw.length());
    lasting.into_iter().fold(Stall::default().what(what), Stall::lasting).into()
}

fn status(draw: &mut Draw<'_>, statuses: &[u16]) -> Override {
    Override::default().status(draw.dice.pick(statuses))
}

fn malformed(draw: &mut Draw<'_>) -> Action {
    let reply = Override::default();
    Action::from(match draw.dice.between(1, 4) {
        1 => reply.set("/jsonrpc", json!("1.0")),
        2 => reply.set("/error", json!({"code": -32603, "message": "both"})),
        3 => reply.set("/result", json!(7)),
        _ => reply.remove(vec!["/result".to_owned()]),
    })
}

fn reshape(draw: &mut Draw<'_>) -> Action {
    let shape = Reshape::default().crlf(draw.dice.one_in(3)).multiline(draw.dice.one_in(3));
    Action::from(match draw.dice.between(1, 3) {
        1 => shape.split(draw.dice.pick(&[50, 200])),
        2 => shape.pad(draw.dice.pick(&[10, 70_000])),
        _ => shape,
    })
}

/// Once, in a burst, or again and again.
fn repeated(draw: &mut Draw<'_>, extra: Inject) -> Action {
    Action::from(match draw.dice.between(1, 6) {
        1 => extra.count(draw.dice.pick(&[3, 30])),
        2 => extra.every(draw.period()),
        3 => extra.every(ms(100)).lasting(secs(3)),
        _ => extra,
    })
}

impl Draw<'_> {
    pub(super) fn faults(&mut self) {
        // Left to chance, few runs would be harmless, and only those show an overreaction.
        let gentle = self.dice.one_in(4);
        let wanted = self.dice.pick(&[1, 1, 1, 2, 2, 2, 3, 4]);
        if !gentle && !self.live && self.transport != Transport::Stdio && self.dice.one_in(6) {
            self.network_fault();
        }
        let mut kind = self.dice.weighted(KINDS, |kind| kind.weight);
        for _ in 0..TRIES {
            if self.scenario.faults.len() + self.scenario.network.len() >= wanted {
                break;
            }
            // A kind that fits may well come again, with another trigger.
            if !self.add_fault(kind, gentle, Self::trigger) || !self.dice.one_in(4) {
                kind = self.dice.weighted(KINDS, |kind| kind.weight);
            }
        }
        if !gentle && !self.dice.one_in(3) {
            self.aggravate();
        }
    }

    /// Adds what makes one of the faults harder to notice or to mend. Chance alone seldom pairs
    /// them.
    fn aggravate(&mut self) {
        let Some(last) = self.scenario.faults.len().checked_sub(1) else { return };
        let index = self.dice.between(0, last as u64) as usize;
        let (Fault { when, action, .. }, same) =
            (self.scenario.faults[index].clone(), self.kinds[index]);
        let (name, when) = match action {
            Action::Cut(_) if self.scenario.server.event_ids => {
                (same, Trigger::default().on(On::Resume).nth(1))
            }
            Action::Cut(_) | Action::Outage(_) => ("habits", Trigger::default().on(On::Connect)),
            Action::Stall(Stall { what: Stalled::Reply, .. }) => ("endless progress", when),
            _ => return,
        };
        self.add_one_of(&[name], |_| when.clone());
    }

    /// Adds a fault of one of these kinds, if it fits the scenario.
    pub(super) fn add_one_of(&mut self, names: &[&str], trigger: impl Fn(&mut Self) -> Trigger) {
        let name = self.dice.pick(names);
        let kind = KINDS.iter().find(|kind| kind.name == name).expect("these kinds are listed");
        self.add_fault(kind, false, trigger);
    }

    /// Adds a fault of any kind that fires at this instant.
    pub(super) fn fault_at(&mut self, at: Span) {
        let gentle = self.scenario.harmless == Some(true) && self.dice.one_in(2);
        for _ in 0..TRIES {
            let kind = self.dice.weighted(KINDS, |kind| kind.weight);
            if self.add_fault(kind, gentle, |_| Trigger::default().at(at)) {
                break;
            }
        }
    }

    /// Returns whether the kind fits this scenario.
    fn add_fault(
        &mut self,
        kind: &Kind,
        gentle: bool,
        trigger: impl Fn(&mut Self) -> Trigger,
    ) -> bool {
        let known_instants = self.instants.len();
        for _ in 0..TRIES {
            self.instants.truncate(known_instants);
            let fault = Fault::new(trigger(self), (kind.action)(self));
            let fault = self.aimed(fault);
            if fault.validate().is_ok()
                && fairness::can_fire(&self.scenario, &fault)
                && (!gentle || fairness::is_harmless(&fault, self.transport, self.revision))
            {
                self.renew_credentials_after(&fault);
                self.provoke(&fault);
                self.scenario.faults.push(fault);
                self.kinds.push(kind.name);
                return true;
            }
        }
        false
    }

    /// Points the actions that have only one occasion at it.
    fn aimed(&mut self, mut fault: Fault) -> Fault {
        match &fault.action {
            Action::Habits(_) if !fault.when.is_timed() => {
                fault.when = Trigger::default().on(On::Connect)
            }
            Action::Override(reply) if reply.cursor.is_some() && !fault.when.is_timed() => {
                fault.when = Trigger::default().method("tools/list");
                fault.when.nth = self.dice.sometimes(2, &[1]);
                self.scenario.server.page_size = self.dice.pick(&[None, Some(1), Some(2)]);
            }
            Action::Stall(Stall { what: Stalled::Reply, lasting: None, .. })
                if !fault.when.is_timed()
                    && !self.revision.is_stateless()
                    && self.dice.one_in(4) =>
            {
                // Servers ignore the methods that they do not know.
                fault.when =
                    Trigger::default().method(self.dice.pick(&["server/discover", "ping"]));
            }
            // These are dear, so they come once.
            Action::Reshape(shape) if shape.pad > 1_000_000 => once(&mut fault.when),
            Action::Inject(extra)
                if extra.notify == Some(Notice::Progress) && extra.every.is_some() =>
            {
                once(&mut fault.when);
            }
            _ => {}
        }
        fault
    }

    /// A fault that waits for a call is wasted unless there is one.
    fn provoke(&mut self, fault: &Fault) {
        let when = &fault.when;
        let is_met = |step: &Step| {
            step.verb == Verb::Call && when.tool.as_deref().is_none_or(|tool| tool == step.tool())
        };
        if (when.tool.is_some() || when.method.as_deref() == Some("tools/call"))
            && !self.scenario.steps.iter().any(is_met)
        {
            let at = self.instant();
            let call = self.call(at);
            self.scenario.steps.push(match when.tool.clone() {
                None => call,
                tool => Step { tool, takes: None, bytes: None, ..call },
            });
        }
    }

    /// The user whose credentials were taken away usually brings new ones.
    fn renew_credentials_after(&mut self, fault: &Fault) {
        let verb = match fault.action {
            Action::Mutate(Mutate::Bearer(_)) => Verb::Reconfigure,
            Action::Mutate(Mutate::RevokeTokens) => Verb::Reconnect,
            _ => return,
        };
        if self.client.claims(Feature::Control) && !self.dice.one_in(4) {
            let at = later(fault.when.at.unwrap_or_default(), self.length()).min(self.calm);
            self.scenario.steps.push(step(verb, at));
        }
    }

    fn network_fault(&mut self) {
        let kind = self.dice.pick(&NetworkKind::ALL);
        let from = self.instant();
        let until = self.lasting().map(|length| later(from, length));
        // The simulation cannot skip time while a packet is on its way, so slow packets are dear.
        let latency = (kind == NetworkKind::Latency).then(|| self.dice.pick(&[ms(10), ms(40)]));
        self.scenario.network.push(NetworkFault { kind, from, until, latency });
    }

    /// A length, or `None` for "until the faults end".
    fn lasting(&mut self) -> Option<Span> {
        (!self.dice.one_in(4)).then(|| self.length())
    }
}
