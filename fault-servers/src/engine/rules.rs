//! Notices when a client breaks a rule of the specification.
//!
//! Only what is certain is reported. HTTP requests can overtake each other, so rules about order
//! are judged on stdio alone, and a session whose handshake was tampered with is excused from
//! the rules that depend on what the handshake said.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    Engine,
    admit::{self, SESSION_HEADER, VERSION_HEADER},
    ask,
    exchange::{Exchange, Stage},
    ids::ExchangeId,
    script::FaultContext,
};
use crate::{
    event::{Event, Level, Violation},
    fault::{Action, Corrupt, OAuthEndpoint},
    protocol::{Revision, Transport},
    wire::{
        http::{Request, form_value},
        rpc,
    },
};

/// State that the rules need across all sessions.
#[derive(Default)]
pub(super) struct RuleState {
    /// A fault has altered the answer to the latest `initialize`.
    pub latest_handshake_altered: bool,
    /// A fault has sent something that a client may take for a request.
    may_have_sent_request: bool,
}

/// State that the rules need for one session.
#[derive(Default)]
pub(super) struct SessionRuleState {
    /// The ids of admitted requests, as JSON.
    used_ids: BTreeSet<String>,
    initialize_id: Option<Value>,
    initialized: bool,
    pub handshake_altered: bool,
}

struct Rule {
    name: &'static str,
    level: Level,
    /// The page of the specification that states it in the handshake revisions.
    handshake_page: &'static str,
    /// The page that states it in the stateless revision.
    stateless_page: &'static str,
}

const fn rule(
    name: &'static str,
    level: Level,
    handshake_page: &'static str,
    stateless_page: &'static str,
) -> Rule {
    Rule { name, level, handshake_page, stateless_page }
}

const LIFECYCLE: &str = "basic/lifecycle";
const TRANSPORTS: &str = "basic/transports";
const HTTP: &str = "basic/transports/streamable-http";
const AUTHORIZATION: &str = "basic/authorization";

const MALFORMED: Rule = rule("malformed-message", Level::Must, "basic", "basic");
const ID_REUSED: Rule = rule("id-reused", Level::Must, "basic", "basic");
const NO_HANDSHAKE: Rule = rule("no-handshake", Level::Must, LIFECYCLE, "");
const EARLY_REQUEST: Rule = rule("request-during-handshake", Level::Should, LIFECYCLE, "");
const NO_INITIALIZED: Rule = rule("initialized-missing", Level::Must, LIFECYCLE, "");
const CANCELLED_INITIALIZE: Rule =
    rule("initialize-cancelled", Level::Must, "basic/utilities/cancellation", "");
const ACCEPT: Rule = rule("accept-header", Level::Must, TRANSPORTS, HTTP);
const NO_SESSION_ID: Rule = rule("session-id-missing", Level::Must, TRANSPORTS, "");
const NO_VERSION: Rule = rule("version-header-missing", Level::Must, TRANSPORTS, "");
const OTHER_VERSION: Rule = rule("version-header-differs", Level::Should, TRANSPORTS, "");
const NO_META: Rule = rule("meta-missing", Level::Must, "", "basic");
const HEADER_MISMATCH: Rule = rule("header-mismatch", Level::Must, "", HTTP);
const CLIENT_RESPONSE: Rule = rule("response-from-client", Level::Must, "", TRANSPORTS);
const STATE_LOST: Rule = rule("request-state-lost", Level::Must, "", "basic/patterns/mrtr");
const TOKEN_IN_QUERY: Rule = rule("token-in-query", Level::Must, AUTHORIZATION, AUTHORIZATION);
const NO_PKCE: Rule = rule("pkce-missing", Level::Must, AUTHORIZATION, AUTHORIZATION);
const NO_RESOURCE: Rule = rule("resource-missing", Level::Must, AUTHORIZATION, AUTHORIZATION);

/// A rule, and a description of how the client broke it.
type BrokenRule = (Rule, String);

impl Engine {
    /// Relaxes the rules that a client cannot be expected to keep once this fault has acted.
    pub(super) fn relax_rules(&mut self, action: &Action, context: &FaultContext) {
        let alters = match action {
            Action::Override(changes) => {
                changes.error.is_none() && changes.status.is_none_or(|status| status < 300)
            }
            _ => matches!(action, Action::Corrupt(_)),
        };
        if alters && context.method.as_deref() == Some("initialize") && !spares_handshake(action) {
            self.rule_state.latest_handshake_altered = true;
            if let Some(session) = context.session.and_then(|id| self.sessions.get_mut(&id)) {
                session.rule_state.handshake_altered = true;
            }
        }
        self.rule_state.may_have_sent_request |= alters || matches!(action, Action::Inject(_));
        // A request that is turned away with an HTTP status may be sent again as it is, even if it
        // has run.
        if let Action::Override(changes) = action
            && changes.status.is_some_and(|status| status >= 300)
            && let Some(exchange) = context.exchange.and_then(|id| self.exchanges.get(&id))
            && exchange.stage > Stage::Admit
            && let Some(session) = context.session.and_then(|id| self.sessions.get_mut(&id))
        {
            session.rule_state.used_ids.remove(&exchange.message["id"].to_string());
        }
    }

    /// Judges a request as it arrives, before any fault can hide it.
    pub(super) fn check_rules_on_arrival(&mut self, exchange: &Exchange) {
        self.rule_state.latest_handshake_altered &= exchange.method() != "initialize";
        let broken_rules = match (&exchange.http, exchange.context.oauth) {
            (Some(request), Some(endpoint)) => {
                [self.oauth_violation(endpoint, request), None, None]
            }
            (Some(request), None) if !admit::is_for_mcp(request) => return,
            (request, _) => [
                self.message_violation(exchange),
                request.as_ref().and_then(|request| self.header_violation(exchange, request)),
                self.order_violation(exchange),
            ],
        };
        let Some(id) = exchange.context.exchange else { return };
        for broken in broken_rules.into_iter().flatten() {
            self.report(id, self.revision_for(exchange), broken);
        }
    }

    /// A request that was refused may be sent again as it was, so only an admitted one uses up its
    /// id.
    pub(super) fn check_id_reuse(&mut self, id: ExchangeId) {
        let Some(exchange) = self.exchanges.get(&id) else { return };
        let (request_id, revision) = (exchange.message["id"].clone(), self.revision_for(exchange));
        // Clients that share a session cannot be told apart.
        if self.shared_session.is_some()
            || !rpc::is_request(&exchange.message)
            || request_id.is_null()
        {
            return;
        }
        let reused = if revision.is_stateless() {
            self.exchanges.iter().any(|(other, open)| {
                *other < id
                    && open.context.session == exchange.context.session
                    && open.message["id"] == request_id
            })
        } else {
            !is_version_probe(exchange)
                && self.session_of(id).is_some_and(|session| {
                    !session.rule_state.used_ids.insert(request_id.to_string())
                })
        };
        if reused {
            let shown = rpc::clip(&request_id.to_string());
            let detail = format!("the request id {shown} is already taken");
            self.report(id, revision, (ID_REUSED, detail));
        }
    }

    fn message_violation(&self, exchange: &Exchange) -> Option<BrokenRule> {
        let message = &exchange.message;
        // An empty POST is a way to ask whether a server wants a login.
        if exchange
            .http
            .as_ref()
            .is_some_and(|request| request.verb != "POST" || request.body.is_empty())
        {
            return None;
        }
        let defect = if message.is_null() { Some("it is not JSON") } else { rpc::defect(message) };
        if let Some(defect) = defect {
            return Some((MALFORMED, format!("a message is malformed: {defect}")));
        }
        if message.is_array() {
            return (!self.allows_batches(exchange))
                .then(|| (MALFORMED, "this revision has no batches".into()));
        }
        if !self.revision.is_stateless() {
            return None;
        }
        if exchange.context.method.is_none() {
            return (!self.rule_state.may_have_sent_request)
                .then(|| (CLIENT_RESPONSE, "the client sent a response".into()));
        }
        // A client of an earlier revision is not bound by this one.
        let claimed =
            rpc::meta(message, rpc::META_VERSION).as_str().or(exchange.header(VERSION_HEADER));
        if !rpc::is_request(message)
            || exchange.method() == "initialize"
            || claimed != Some(self.revision.as_str())
        {
            return None;
        }
        if admit::lacks_meta(message) {
            return Some((
                NO_META,
                format!("{} lacks its version or capabilities in `_meta`", exchange.method()),
            ));
        }
        if ask::lost_state(message) {
            let detail =
                "the call was sent again with its answers, but not with the exact `requestState`";
            return Some((STATE_LOST, detail.into()));
        }
        admit::header_mismatch(exchange).map(|why| (HEADER_MISMATCH, why))
    }

    fn header_violation(&self, exchange: &Exchange, request: &Request) -> Option<BrokenRule> {
        if request.query_value("access_token").is_some() {
            return Some((TOKEN_IN_QUERY, "an access token is in the URL".into()));
        }
        let has_session_id = request.headers.get(SESSION_HEADER).is_some();
        // A bare GET or HEAD only asks what kind of server this is.
        let is_bare = exchange.message.is_null() && !has_session_id;
        if self.transport != Transport::Http || (is_bare && !self.looks_in_session(request)) {
            return None;
        }
        if !admit::accepts_replies(request) {
            return Some((
                ACCEPT,
                format!("the Accept header of a {} lacks a type that it must list", request.verb),
            ));
        }
        let opens = exchange.method() == "initialize" || is_version_probe(exchange);
        if !self.has_session_ids() || opens {
            return None;
        }
        let what = exchange.context.method.as_deref().unwrap_or(&request.verb);
        if !has_session_id {
            let needs_one = !self.rule_state.latest_handshake_altered
                && match what {
                    "notifications/initialized" => true,
                    "notifications/cancelled" => false,
                    "ping" => self.looks_in_session(request),
                    _ => rpc::is_request(&exchange.message) || self.looks_in_session(request),
                };
            let rule =
                if self.counters.has_issued_session() { NO_SESSION_ID } else { NO_HANDSHAKE };
            return needs_one.then(|| (rule, format!("{what} has no MCP-Session-Id header")));
        }
        let session = self.sessions.get(&exchange.context.session?)?;
        if session.rule_state.handshake_altered {
            return None;
        }
        // Before it sends `initialized`, the client may not have read the agreed version. Its
        // response to a request from the server may have been written that early.
        let is_reply = exchange.message.is_object() && exchange.context.method.is_none();
        let knows_version =
            (session.rule_state.initialized && !is_reply) || what == "notifications/initialized";
        let agreed =
            session.agreed.filter(|agreed| knows_version && *agreed >= Revision::V2025_06_18)?;
        match request.headers.get(VERSION_HEADER) {
            None => Some((NO_VERSION, format!("{what} has no MCP-Protocol-Version header"))),
            Some(sent) if sent == agreed.as_str() => None,
            Some(sent) => Some((
                OTHER_VERSION,
                format!("{what} names {:?}, but {agreed} was agreed", rpc::clip(sent)),
            )),
        }
    }

    /// Whether a request with no session id names the revision of the newest session, and that
    /// session is in use. Such a request is no probe from a client that has yet to connect.
    fn looks_in_session(&self, request: &Request) -> bool {
        let newest = self.sessions.last_key_value().filter(|_| self.has_session_ids());
        let in_use = newest.map(|(_, session)| session).filter(|it| it.rule_state.initialized);
        let agreed = in_use.and_then(|session| session.agreed);
        agreed.is_some_and(|agreed| request.headers.get(VERSION_HEADER) == Some(agreed.as_str()))
    }

    fn order_violation(&mut self, exchange: &Exchange) -> Option<BrokenRule> {
        let (message, method) = (&exchange.message, exchange.method());
        if self.revision.is_stateless()
            || self.shared_session.is_some()
            || is_version_probe(exchange)
        {
            return None;
        }
        let session = self.sessions.get_mut(&exchange.context.session?)?;
        let rule_state = &mut session.rule_state;
        rule_state.initialized |=
            rpc::parts(message).iter().any(|part| part["method"] == "notifications/initialized");
        match method {
            "initialize" => rule_state.initialize_id = Some(message["id"].clone()),
            "notifications/cancelled"
                if rule_state.initialize_id.as_ref() == Some(&message["params"]["requestId"]) =>
            {
                return Some((CANCELLED_INITIALIZE, "the client cancelled `initialize`".into()));
            }
            _ => {}
        }
        if matches!(method, "" | "initialize" | "ping")
            || !rpc::is_request(message)
            || session.channel.is_none()
        {
            return None;
        }
        let ordered = self.transport == Transport::Stdio
            && !(rule_state.handshake_altered || self.rule_state.latest_handshake_altered);
        match (&rule_state.initialize_id, session.agreed) {
            (None, _) => Some((
                NO_HANDSHAKE,
                format!("{method} was sent in a session that had no `initialize`"),
            )),
            (_, None) if ordered => {
                Some((EARLY_REQUEST, format!("{method} was sent before `initialize` succeeded")))
            }
            _ if ordered && !rule_state.initialized => {
                rule_state.initialized = true;
                Some((
                    NO_INITIALIZED,
                    format!("{method} was sent before `notifications/initialized`"),
                ))
            }
            _ => None,
        }
    }

    fn oauth_violation(&self, endpoint: OAuthEndpoint, request: &Request) -> Option<BrokenRule> {
        let form = match (endpoint, request.verb.as_str()) {
            (OAuthEndpoint::Authorize, "GET") => request.query.as_bytes(),
            (OAuthEndpoint::Token, "POST") => &request.body,
            _ => return None,
        };
        if endpoint == OAuthEndpoint::Authorize && form_value(form, "code_challenge").is_none() {
            return Some((NO_PKCE, "the authorization request has no `code_challenge`".into()));
        }
        (self.revision >= Revision::V2025_06_18 && form_value(form, "resource").is_none())
            .then(|| (NO_RESOURCE, format!("the request to {} has no `resource`", request.path)))
    }

    fn report(&mut self, exchange: ExchangeId, revision: Revision, (rule, detail): BrokenRule) {
        let page = if revision.is_stateless() { rule.stateless_page } else { rule.handshake_page };
        // The first revision has no page on authorization.
        let revision = match page {
            AUTHORIZATION => revision.max(Revision::V2025_03_26),
            _ => revision,
        };
        self.emit(Event::Violation(Violation {
            exchange: exchange.into(),
            rule: rule.name.into(),
            level: rule.level,
            page: format!("{revision}/{page}"),
            detail,
        }));
    }
}

/// Whether a client is trying the stateless revision, as it may before it knows the server's.
fn is_version_probe(exchange: &Exchange) -> bool {
    exchange.method() == "server/discover"
        || !rpc::meta(&exchange.message, rpc::META_VERSION).is_null()
}

/// Whether a change to the answer to `initialize` leaves all that a client needs from it.
fn spares_handshake(action: &Action) -> bool {
    let Action::Override(changes) = action else {
        return *action == Action::Corrupt(Corrupt::Duplicated);
    };
    let is_extra = |pointer: &String| {
        pointer.starts_with("/result/") && !pointer.starts_with("/result/protocolVersion")
    };
    let is_needed = |name: &String| {
        [SESSION_HEADER, "content-type"].iter().any(|needed| name.eq_ignore_ascii_case(needed))
    };
    !changes.replaces()
        && changes.id.is_none()
        && changes.pointers().all(is_extra)
        && !changes.headers.keys().any(is_needed)
}
