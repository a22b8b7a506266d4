//! Half of the scenarios dwell on one part of a client.
//!
//! A bug in resuming shows only if the server has event ids, a call is under way and its stream
//! breaks. Drawn apart, the three meet once in thousands of runs. A focus sets the scene, and
//! leaves to chance what happens in it.

use mcp_fault_servers::{
    OAuthSettings, Replies, Span, Transport, Trigger,
    fault::{OAuthEndpoint, On, Phase},
};

use super::{Draw, steps::step};
use crate::{
    explore::dice::{later, ms, secs},
    model::{
        adapter::Feature,
        scenario::{Step, Verb},
    },
};

pub(super) struct Focus {
    pub fits: fn(&Draw<'_>) -> bool,
    /// The faults last at least this long.
    pub takes: Span,
    pub draw: fn(&mut Draw<'_>),
}

const fn focus(fits: fn(&Draw<'_>) -> bool, seconds: u64, draw: fn(&mut Draw<'_>)) -> Focus {
    Focus { fits, takes: secs(seconds), draw }
}

pub(super) const FOCUSES: [Focus; 10] = [
    focus(|draw| draw.client.honours.contains("keepalive_ms"), 120, |draw| draw.keepalive()),
    focus(|draw| draw.is_remote() && draw.client.claims(Feature::Oauth), 60, |draw| draw.renewal()),
    focus(
        |draw| draw.is_remote() && draw.client.claims(Feature::Oauth),
        240,
        |draw| draw.lockout(),
    ),
    focus(
        |draw| draw.transport == Transport::Http && !draw.revision.is_stateless(),
        60,
        |draw| draw.resuming(),
    ),
    focus(|_| true, 20, |draw| draw.tool_list()),
    focus(|_| true, 120, |draw| draw.hung_call()),
    focus(|draw| !draw.is_remote(), 20, |draw| draw.dying_child()),
    focus(|_| true, 20, |draw| draw.noise()),
    focus(|draw| draw.client.is_ours(), 20, |draw| draw.haste()),
    focus(|_| true, 1_500, |draw| draw.flapping()),
];

const CUTS: &[&str] = &["cut end", "cut end", "cut close", "cut reset"];
const REFUSALS: &[&str] = &["status 4xx", "status 5xx", "retry-after", "web page"];

fn a_call() -> Trigger {
    Trigger::default().method("tools/call").nth(1)
}

impl Draw<'_> {
    fn is_remote(&self) -> bool {
        self.transport != Transport::Stdio
    }

    /// An instant at which the client has connected, and most of the run is still to come.
    fn early_instant(&mut self) -> Span {
        let at = secs(self.dice.between(5, 10));
        self.instants.push(at);
        at
    }

    /// A call that waits for as long as the client lets it.
    fn patient_call(&mut self, at: Span) {
        let tool = self.dice.sometimes(2, &["charge"]).map(str::to_owned);
        self.scenario.steps.push(Step { tool, ..step(Verb::Call, at) });
    }

    /// The application does something else while the client is busy with what happened at `at`.
    fn interruption(&mut self, at: Span) {
        let at = later(at, self.dice.pick(&[ms(2), ms(20), ms(200), secs(1)]));
        let can_reconnect = self.client.claims(Feature::Control);
        let verb = if can_reconnect && self.dice.one_in(2) { Verb::Reconnect } else { Verb::Close };
        self.attempt(|draw| draw.scenario.steps.push(step(verb, at)));
    }

    /// Probes go wrong, or wait behind a call.
    fn keepalive(&mut self) {
        let period = secs(self.dice.pick(&[5, 15]).max(self.calm.as_millis() / 40_000));
        self.set("keepalive", period);
        if self.dice.one_in(3) {
            let at = self.early_instant();
            self.scenario.steps.push(Step { timeout: Some(secs(180)), ..step(Verb::Call, at) });
            return self.add_one_of(&["busy"], |_| a_call());
        }
        let kinds = self.dice.pick(&[
            &["json-rpc error", "stall reply"][..],
            &["json-rpc error"],
            REFUSALS,
        ]);
        self.add_one_of(kinds, |draw| draw.some_of(Trigger::default().on(On::Probe)));
    }

    fn with_oauth(&mut self) {
        self.scenario.server.bearer = None;
        self.scenario.server.oauth.get_or_insert_with(OAuthSettings::default);
    }

    /// The token expires under a caller, and the refresh meets trouble.
    fn renewal(&mut self) {
        self.with_oauth();
        let at = self.early_instant();
        self.add_one_of(&["expire tokens"], |_| Trigger::default().at(at));
        let call = self.call(later(at, secs(1)));
        let timeout = self.dice.sometimes(2, &[ms(20), secs(1)]);
        self.scenario.steps.push(Step { timeout, count: self.dice.sometimes(2, &[2, 4]), ..call });
        let kinds = self.dice.pick(&[&["stall headers"][..], &["stall headers"], CUTS, REFUSALS]);
        self.add_one_of(kinds, |draw| {
            let phase = draw.dice.pick(&[Phase::Before, Phase::After, Phase::After]);
            let mut when = Trigger::default().oauth(OAuthEndpoint::Token).from(at).phase(phase);
            when.first = draw.dice.pick(&[Some(1), Some(1), Some(3), None]);
            when
        });
    }

    /// No token is good enough.
    fn lockout(&mut self) {
        self.with_oauth();
        let at = self.early_instant();
        match self.dice.one_in(2) {
            true => self.add_one_of(&["revoke tokens"], |_| Trigger::default().at(at)),
            false => self.add_one_of(&["status 401 or 403", "expire tokens"], Self::any_request),
        }
    }

    /// The stream of a reply breaks, and something gets in the way of picking it up.
    fn resuming(&mut self) {
        let server = &mut self.scenario.server;
        (server.sessions, server.event_ids, server.replies) = (true, true, Replies::Sse);
        let at = self.early_instant();
        self.patient_call(at);
        self.add_one_of(CUTS, |_| a_call().phase(Phase::After));
        if self.dice.one_in(3) {
            return self.interruption(at);
        }
        let kinds = self.dice.pick(&[
            CUTS,
            CUTS,
            REFUSALS,
            &["lose events", "stall headers", "forget sessions"],
        ]);
        self.add_one_of(kinds, |draw| {
            Trigger::default().on(On::Resume).first(draw.dice.pick(&[1, 1, 2, 7]))
        });
    }

    /// The tools are hard to list, or change after the stream that would say so has met trouble.
    fn tool_list(&mut self) {
        self.scenario.server.tools = true;
        if self.transport != Transport::Http || self.dice.one_in(3) {
            return self.add_one_of(&["cursor", "cursor", "change tools"], |_| {
                Trigger::default().method("tools/list").nth(1)
            });
        }
        let kinds = self.dice.pick(&[CUTS, CUTS, REFUSALS]);
        self.add_one_of(kinds, |draw| draw.partway(Trigger::default().on(On::Listen).nth(1)));
        let at = self.early_instant();
        self.add_one_of(&["change tools"], |_| Trigger::default().at(at));
    }

    /// A call gets no reply, or a bad one.
    fn hung_call(&mut self) {
        let at = self.early_instant();
        self.patient_call(at);
        self.add_one_of(&["stall reply", "stall reply", "json-rpc error", "wrong id"], |_| {
            a_call()
        });
        match self.dice.one_in(2) {
            true => self.add_one_of(&["endless progress"], |_| a_call()),
            false => self.interruption(at),
        }
    }

    /// A child with bad habits dies under a call.
    fn dying_child(&mut self) {
        self.add_one_of(&["habits"], |_| Trigger::default().on(On::Connect));
        let at = self.early_instant();
        self.patient_call(at);
        self.add_one_of(&["cut exit", "cut exit", "cut end", "cut reset"], |draw| {
            draw.partway(a_call())
        });
    }

    /// The server works, but is untidy about it.
    fn noise(&mut self) {
        let kinds: &[_] = match self.is_remote() {
            true => &["reshape", "huge reply", "notification", "stray message"],
            false => &[
                "reshape",
                "huge reply",
                "junk line",
                "junk line",
                "stray message",
                "stderr",
                "stderr",
            ],
        };
        self.add_one_of(kinds, Self::any_request);
    }

    /// Every connection fails at the same point, for longer than any retry budget lasts.
    fn flapping(&mut self) {
        self.add_one_of(
            &["cut exit", "cut exit", "cut close", "forget sessions"],
            Self::on_every_connection,
        );
        if self.dice.one_in(2) {
            self.busy_caller();
        }
    }

    /// A connection is wanted again sooner than the rate limit allows.
    fn haste(&mut self) {
        self.strict_rate_limit();
        if self.is_remote() || self.dice.one_in(3) {
            self.abandoned_start();
        } else {
            let limit = self.dice.pick(&["idle_limit", "lifetime_limit"]);
            self.set(limit, secs(1).max(ms(self.calm.as_millis() / 200)));
        }
        let verb = self.dice.pick(&[Verb::Call, Verb::Call, Verb::Close]);
        let at = secs(self.dice.between(2, 4));
        self.scenario.steps.push(step(verb, at));
    }

    fn any_request(&mut self) -> Trigger {
        self.some_of(Trigger::default())
    }
}
