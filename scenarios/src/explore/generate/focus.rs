//! Half of the scenarios focus on one part of a client.
//!
//! A bug in resuming shows only if the server has event ids, a call is in flight and its stream
//! breaks. Chosen independently, the three coincide once in thousands of runs. A focus sets up such
//! preconditions together, and leaves the details random.

use mcp_fault_servers::{
    OAuthSettings, Replies, Span, Transport, Trigger,
    fault::{OAuthEndpoint, On, Phase},
};

use super::{ScenarioBuilder, steps::step};
use crate::{
    explore::{
        fairness::first_call,
        time::{later, ms, secs},
    },
    model::{
        adapter::Feature,
        scenario::{Step, Verb},
    },
};

pub(super) struct Focus {
    pub fits: fn(&ScenarioBuilder<'_>) -> bool,
    /// The faults last at least this long.
    pub min_duration: Span,
    pub apply: fn(&mut ScenarioBuilder<'_>),
}

const fn focus(
    fits: fn(&ScenarioBuilder<'_>) -> bool,
    seconds: u64,
    apply: fn(&mut ScenarioBuilder<'_>),
) -> Focus {
    Focus { fits, min_duration: secs(seconds), apply }
}

pub(super) const FOCUSES: [Focus; 10] = [
    focus(
        |builder| builder.client.honours.contains("keepalive_ms"),
        120,
        |builder| builder.keepalive(),
    ),
    focus(
        |builder| builder.is_remote() && builder.client.claims(Feature::Oauth),
        60,
        |builder| builder.token_refresh(),
    ),
    focus(
        |builder| builder.is_remote() && builder.client.claims(Feature::Oauth),
        240,
        |builder| builder.tokens_rejected(),
    ),
    focus(
        |builder| builder.transport == Transport::Http && !builder.revision.is_stateless(),
        60,
        |builder| builder.resuming(),
    ),
    focus(|_| true, 20, |builder| builder.tool_list()),
    focus(|_| true, 120, |builder| builder.hung_call()),
    focus(|builder| !builder.is_remote(), 20, |builder| builder.dying_child()),
    focus(|_| true, 20, |builder| builder.noise()),
    focus(|builder| builder.client.is_ours(), 20, |builder| builder.rate_limited()),
    focus(|_| true, 1_500, |builder| builder.flapping()),
];

const CUTS: &[&str] = &["cut end", "cut end", "cut close", "cut reset"];
const REFUSALS: &[&str] = &["status 4xx", "status 5xx", "retry-after", "web page"];

impl ScenarioBuilder<'_> {
    /// An instant at which the client has connected, and most of the run is still to come.
    fn early_instant(&mut self) -> Span {
        let at = secs(self.rng.between(5, 10));
        self.instants.push(at);
        at
    }

    /// A call that waits for as long as the client lets it.
    fn call_without_timeout(&mut self, at: Span) {
        let tool = self.rng.sometimes(2, &["charge"]).map(str::to_owned);
        self.scenario.steps.push(Step { tool, ..step(Verb::Call, at) });
    }

    /// The application does something else while the client is busy with what happened at `at`.
    fn interrupt(&mut self, at: Span) {
        let at = later(at, self.rng.pick(&[ms(2), ms(20), ms(200), secs(1)]));
        let can_reconnect = self.client.claims(Feature::Control);
        let verb = if can_reconnect && self.rng.one_in(2) { Verb::Reconnect } else { Verb::Close };
        self.try_change(|builder| builder.scenario.steps.push(step(verb, at)));
    }

    /// Keepalive probes fail, or wait behind a slow call.
    fn keepalive(&mut self) {
        let period = secs(self.rng.pick(&[5, 15]).max(self.calm.as_millis() / 40_000));
        self.set("keepalive", period);
        if self.rng.one_in(3) {
            let at = self.early_instant();
            self.scenario.steps.push(Step { timeout: Some(secs(180)), ..step(Verb::Call, at) });
            return self.add_one_of(&["busy"], |_| first_call());
        }
        let kinds =
            self.rng.pick(&[&["json-rpc error", "stall reply"][..], &["json-rpc error"], REFUSALS]);
        self.add_one_of(kinds, |builder| {
            builder.with_random_subset(Trigger::default().on(On::Probe))
        });
    }

    fn with_oauth(&mut self) {
        self.scenario.server.bearer = None;
        self.scenario.server.tls = false;
        self.scenario.server.oauth.get_or_insert_with(OAuthSettings::default);
    }

    /// The access token expires just before a call, and the refresh stalls or fails.
    fn token_refresh(&mut self) {
        self.with_oauth();
        let at = self.early_instant();
        self.add_one_of(&["expire tokens"], |_| Trigger::default().at(at));
        let call = self.call(later(at, secs(1)));
        let timeout = self.rng.sometimes(2, &[ms(20), secs(1)]);
        self.scenario.steps.push(Step { timeout, count: self.rng.sometimes(2, &[2, 4]), ..call });
        let kinds = self.rng.pick(&[&["stall headers"][..], &["stall headers"], CUTS, REFUSALS]);
        self.add_one_of(kinds, |builder| {
            let phase = builder.rng.pick(&[Phase::Before, Phase::After, Phase::After]);
            let mut when = Trigger::default().oauth(OAuthEndpoint::Token).from(at).phase(phase);
            when.first = builder.rng.pick(&[Some(1), Some(1), Some(3), None]);
            when
        });
    }

    /// The server rejects every token.
    fn tokens_rejected(&mut self) {
        self.with_oauth();
        let at = self.early_instant();
        if self.rng.one_in(2) {
            self.add_one_of(&["revoke tokens"], |_| Trigger::default().at(at));
        } else {
            self.add_one_of(&["status 401 or 403", "expire tokens"], Self::any_request);
        }
    }

    /// A reply's stream breaks, and resuming it fails or is interrupted.
    fn resuming(&mut self) {
        let server = &mut self.scenario.server;
        (server.sessions, server.event_ids, server.replies) = (true, true, Replies::Sse);
        let at = self.early_instant();
        self.call_without_timeout(at);
        self.add_one_of(CUTS, |_| first_call().phase(Phase::After));
        if self.rng.one_in(3) {
            return self.interrupt(at);
        }
        let kinds = self.rng.pick(&[
            CUTS,
            CUTS,
            REFUSALS,
            &["lose events", "stall headers", "forget sessions"],
        ]);
        self.add_one_of(kinds, |builder| {
            Trigger::default().on(On::Resume).first(builder.rng.pick(&[1, 1, 2, 7]))
        });
    }

    /// Listing the tools goes wrong, or they change after the notification stream has failed.
    fn tool_list(&mut self) {
        self.scenario.server.tools = true;
        if self.transport != Transport::Http || self.rng.one_in(3) {
            return self.add_one_of(&["cursor", "cursor", "change tools"], |_| {
                Trigger::default().method("tools/list").nth(1)
            });
        }
        let kinds = self.rng.pick(&[CUTS, CUTS, REFUSALS]);
        self.add_one_of(kinds, |builder| {
            builder.with_random_phase(Trigger::default().on(On::Listen).nth(1))
        });
        let at = self.early_instant();
        self.add_one_of(&["change tools"], |_| Trigger::default().at(at));
    }

    /// A call gets no reply, or a bad one.
    fn hung_call(&mut self) {
        let at = self.early_instant();
        self.call_without_timeout(at);
        self.add_one_of(&["stall reply", "stall reply", "json-rpc error", "wrong id"], |_| {
            first_call()
        });
        if self.rng.one_in(2) {
            self.add_one_of(&["endless progress"], |_| first_call());
        } else {
            self.interrupt(at);
        }
    }

    /// A child process that is hard to clean up dies during a call.
    fn dying_child(&mut self) {
        self.add_one_of(&["habits"], |_| Trigger::default().on(On::Connect));
        let at = self.early_instant();
        self.call_without_timeout(at);
        self.add_one_of(&["cut exit", "cut exit", "cut end", "cut reset"], |builder| {
            builder.with_random_phase(first_call())
        });
    }

    /// The server works, but sends extra output or awkwardly framed replies.
    fn noise(&mut self) {
        let kinds: &[_] = if self.is_remote() {
            &["reshape", "huge reply", "notification", "stray message"]
        } else {
            &[
                "reshape",
                "huge reply",
                "junk line",
                "junk line",
                "stray message",
                "stderr",
                "stderr",
            ]
        };
        self.add_one_of(kinds, Self::any_request);
    }

    /// Every connection fails at the same point, for longer than any retry budget lasts.
    fn flapping(&mut self) {
        self.add_one_of(
            &["cut exit", "cut exit", "cut close", "forget sessions"],
            Self::on_every_connection,
        );
        if self.rng.one_in(2) {
            self.busy_caller();
        }
    }

    /// The client needs a new connection sooner than its rate limit allows.
    fn rate_limited(&mut self) {
        self.strict_rate_limit();
        if self.is_remote() || self.rng.one_in(3) {
            self.cancelled_connect();
        } else {
            let limit = self.rng.pick(&["idle_limit", "lifetime_limit"]);
            self.set(limit, secs(1).max(ms(self.calm.as_millis() / 200)));
        }
        let verb = self.rng.pick(&[Verb::Call, Verb::Call, Verb::Close]);
        let at = secs(self.rng.between(2, 4));
        self.scenario.steps.push(step(verb, at));
    }

    fn any_request(&mut self) -> Trigger {
        self.with_random_subset(Trigger::default())
    }
}
