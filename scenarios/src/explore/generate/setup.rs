//! Chooses the server's settings and the client's policy.

use mcp_fault_servers::{Balancer, Compression, Moved, OAuthSettings, Replies, Span, Transport};
use serde_json::{Value, json};

use super::ScenarioBuilder;
use crate::{
    explore::time::{ms, secs},
    model::adapter::Feature,
};

/// Values with which the reference client must still keep every promise. `docs/explore.md` states
/// the ranges.
fn safe_policies() -> [(&'static str, Vec<Value>); 16] {
    let values = |values: Value| values.as_array().cloned().unwrap_or_default();
    [
        ("backoff", json!(["250ms", "2s"])),
        ("backoff_max", json!(["5s", "30s"])),
        ("first_retries", json!([0, 1, 4])),
        ("retries", json!([0, 1, 2, 8])),
        ("parked_max", json!(["3m"])),
        ("attempt_burst", json!([1, 3])),
        ("keepalive_timeout", json!(["10s"])),
        ("check_timeout", json!(["10s"])),
        ("connect_timeout", json!(["15s", "30s"])),
        ("shutdown_timeout", json!(["2s", "5s"])),
        ("call_timeout", json!(["30s", "2m"])),
        ("resends", json!([0, 1, 4])),
        ("max_concurrent_calls", json!([1, 2])),
        ("breaker_threshold", json!([2, 5])),
        ("breaker_cooldown", json!(["5s", "20s"])),
        ("discover_timeout", json!(["1s", "5s"])),
    ]
    .map(|(key, options)| (key, values(options)))
}

impl ScenarioBuilder<'_> {
    pub(super) fn choose_settings(&mut self) {
        let (period, other_period) = (self.period(), self.period());
        let is_remote = self.is_remote();
        let (rng, server) = (&mut *self.rng, &mut self.scenario.server);
        let handshake = !self.revision.is_stateless();
        server.tools = !rng.one_in(60);
        server.page_size = rng.sometimes(6, &[1, 2]);
        let ping_every = rng.sometimes(12, &[period.max(secs(10))]);
        if handshake {
            server.ping_every = ping_every;
        }
        if !handshake && rng.one_in(12) {
            (server.list_changed, server.ttl) =
                (false, rng.pick(&[Span::ZERO, secs(30), secs(600)]));
        }
        if self.client.claims(Feature::Answers) {
            self.scenario.answers = rng.sometimes(3, &[Span::ZERO, secs(2), secs(45)]);
        }
        if !is_remote {
            server.startup = rng.sometimes(6, &[ms(50), secs(2), secs(4)]).unwrap_or_default();
            return;
        }
        server.heartbeat = rng.sometimes(12, &[other_period]);
        if self.client.claims(Feature::Oauth) && rng.one_in(5) {
            let lifetime = rng.pick(&[secs(3_600), other_period.max(secs(30))]);
            let oauth = OAuthSettings::default().token_lifetime(lifetime);
            server.oauth = Some(oauth.rotate(!rng.one_in(4)).expires_in(!rng.one_in(3)));
        } else if rng.one_in(10) {
            server.bearer = Some("first-token".to_owned());
        }
        if let Some(oauth) = &mut server.oauth {
            oauth.revoke_on_reuse = rng.one_in(4);
            oauth.dead_token_error = rng.sometimes(4, &["invalid_request".to_owned()]);
            oauth.scopes.extend(rng.sometimes(6, &[("charge".to_owned(), "write".to_owned())]));
        }
        server.tls = self.client.claims(Feature::Tls) && server.oauth.is_none() && rng.one_in(16);
        server.balancer = rng.sometimes(12, &[Balancer::default()]);
        server.compression = rng.sometimes(16, &[Compression::Gzip]);
        server.moved = rng.sometimes(20, &[Moved::default()]);
        if self.transport == Transport::Http {
            server.replies = rng.pick(&[Replies::Sse, Replies::Sse, Replies::Json]);
        }
        if self.transport == Transport::Http && handshake {
            server.get_stream = !rng.one_in(6);
            server.sessions = !rng.one_in(10);
            server.event_ids = server.sessions && rng.one_in(2);
            server.retry = rng.sometimes(2, &[ms(500), secs(3), secs(10)]);
            let session_idle = rng.sometimes(12, &[period.max(secs(10))]);
            if server.sessions {
                server.session_idle = session_idle;
            }
        }
    }

    pub(super) fn choose_policy(&mut self) {
        let honours = |option| self.client.honours.contains(option);
        let (keepalive, connect_timeout) = (honours("keepalive_ms"), honours("connect_timeout_ms"));
        if keepalive && !self.rng.one_in(3) {
            let period = self.period().clamp(secs(5), secs(180));
            self.set("keepalive", period);
        }
        if !self.client.is_ours() {
            if connect_timeout && self.rng.one_in(4) {
                self.set("connect_timeout", secs(30));
            }
            return;
        }
        // Without jitter the client's timers fall on round instants, where the scenario's own
        // events are.
        if let Some(jitter) = self.rng.sometimes(2, &[0.0, 0.0, 0.0, 0.3]) {
            self.scenario.client.insert("jitter".to_owned(), json!(jitter));
        }
        let policies = safe_policies();
        for _ in 0..self.rng.pick(&[0, 0, 1, 2, 4]) {
            let (key, options) = self.rng.pick(&policies.each_ref());
            self.scenario.client.insert((*key).to_owned(), self.rng.pick(options));
        }
        if self.rng.one_in(8) {
            self.strict_rate_limit();
        }
        if !self.is_remote() {
            // A scenario's `keepalive` turns it on for stdio too.
            if self.scenario.client.contains_key("keepalive") && self.rng.one_in(4) {
                self.scenario.client.insert("stdio_keepalive".to_owned(), json!(false));
            }
            for limit in ["idle_limit", "lifetime_limit"] {
                if self.rng.one_in(6) {
                    let period = self.period();
                    self.set(limit, period);
                }
            }
        }
    }

    /// Sets a rate limit that is strict enough to delay a connection attempt, which the default is
    /// not.
    pub(super) fn strict_rate_limit(&mut self) {
        self.scenario.client.insert("attempt_burst".to_owned(), json!(1));
        self.set("attempt_interval", secs(5));
    }

    pub(super) fn set(&mut self, key: &str, span: Span) {
        self.scenario.client.insert(key.to_owned(), json!(span));
    }
}
