//! Notices when a client breaks a rule of the specification.
//!
//! Only what is certain is reported. HTTP requests can overtake each other, so rules about order
//! are judged on stdio alone, and a client whose handshake was tampered with is excused from the
//! rules that depend on what the handshake said.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    Engine,
    admit::{self, SESSION_HEADER, VERSION_HEADER},
    exchange::{Exchange, Stage},
    script::Scene,
};
use crate::{
    Event, Revision, Transport,
    event::{Level, Violation},
    fault::{Action, OAuthEndpoint},
    wire::{
        http::{Request, form_value},
        rpc,
    },
};

/// What is remembered of all clients.
#[derive(Default)]
pub(super) struct Conduct {
    /// A fault has altered the answer to a handshake.
    handshake_altered: bool,
    /// A fault has sent something that a client may take for a request.
    provoked: bool,
}

/// What is remembered of one session.
#[derive(Default)]
pub(super) struct SessionConduct {
    /// The ids of admitted requests, as JSON.
    used_ids: BTreeSet<String>,
    initialize_id: Option<Value>,
    initialized: bool,
}

/// A rule, with the page that states it in the handshake revisions and in the stateless one.
struct Rule(&'static str, Level, &'static str, &'static str);

const LIFECYCLE: &str = "basic/lifecycle";
const TRANSPORTS: &str = "basic/transports";
const HTTP: &str = "basic/transports/streamable-http";
const AUTHORIZATION: &str = "basic/authorization";

const MALFORMED: Rule = Rule("malformed-message", Level::Must, "basic", "basic");
const ID_REUSED: Rule = Rule("id-reused", Level::Must, "basic", "basic");
const NO_HANDSHAKE: Rule = Rule("no-handshake", Level::Must, LIFECYCLE, "");
const EARLY_REQUEST: Rule = Rule("request-during-handshake", Level::Should, LIFECYCLE, "");
const NO_INITIALIZED: Rule = Rule("initialized-missing", Level::Must, LIFECYCLE, "");
const CANCELLED_INITIALIZE: Rule =
    Rule("initialize-cancelled", Level::Must, "basic/utilities/cancellation", "");
const ACCEPT: Rule = Rule("accept-header", Level::Must, TRANSPORTS, HTTP);
const NO_SESSION_ID: Rule = Rule("session-id-missing", Level::Must, TRANSPORTS, "");
const NO_VERSION: Rule = Rule("version-header-missing", Level::Must, TRANSPORTS, "");
const OTHER_VERSION: Rule = Rule("version-header-differs", Level::Should, TRANSPORTS, "");
const NO_META: Rule = Rule("meta-missing", Level::Must, "", "basic");
const HEADER_MISMATCH: Rule = Rule("header-mismatch", Level::Must, "", HTTP);
const CLIENT_RESPONSE: Rule = Rule("response-from-client", Level::Must, "", TRANSPORTS);
const TOKEN_IN_QUERY: Rule = Rule("token-in-query", Level::Must, AUTHORIZATION, AUTHORIZATION);
const NO_PKCE: Rule = Rule("pkce-missing", Level::Must, AUTHORIZATION, AUTHORIZATION);
const NO_RESOURCE: Rule = Rule("resource-missing", Level::Must, AUTHORIZATION, AUTHORIZATION);

type Breach = Option<(Rule, String)>;

impl Engine {
    /// Notes what a fault that is about to act makes forgivable.
    pub(super) fn excuse(&mut self, action: &Action, scene: &Scene) {
        let alters = match action {
            Action::Override(with) => {
                with.error.is_none() && with.status.is_none_or(|status| status < 300)
            }
            _ => matches!(action, Action::Corrupt(_)),
        };
        self.conduct.handshake_altered |= alters && scene.method.as_deref() == Some("initialize");
        self.conduct.provoked |= alters || matches!(action, Action::Inject(_));
        // A request that is turned away with an HTTP status may be sent again as it is, even if it
        // has run.
        if matches!(action, Action::Override(with) if with.status.is_some_and(|status| status >= 300))
            && let Some(exchange) = scene.exchange.and_then(|id| self.exchanges.get(&id))
            && exchange.stage > Stage::Admit
            && let Some(session) = scene.session.and_then(|id| self.sessions.get_mut(&id))
        {
            session.conduct.used_ids.remove(&exchange.message["id"].to_string());
        }
    }

    /// Judges a request as it arrives, before any fault can hide it.
    pub(super) fn judge_arrival(&mut self, exchange: &Exchange) {
        let breaches = match (&exchange.http, exchange.scene.oauth) {
            (Some(request), Some(endpoint)) => [self.judge_oauth(endpoint, request), None, None],
            (Some(request), None) if !admit::is_for_mcp(request) => return,
            (request, _) => [
                self.judge_message(exchange),
                request.as_ref().and_then(|request| self.judge_headers(exchange, request)),
                self.judge_order(exchange),
            ],
        };
        breaches
            .into_iter()
            .for_each(|breach| self.report(exchange.scene.exchange, self.spoken(exchange), breach));
    }

    /// A request that was refused may be sent again as it was, so only an admitted one uses up its
    /// id.
    pub(super) fn judge_admitted(&mut self, id: u64) {
        let Some(exchange) = self.exchanges.get(&id) else { return };
        let (request_id, revision) = (exchange.message["id"].clone(), self.spoken(exchange));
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
                    && open.scene.session == exchange.scene.session
                    && open.message["id"] == request_id
            })
        } else {
            !is_era_probe(exchange)
                && self
                    .session_of(id)
                    .is_some_and(|it| !it.conduct.used_ids.insert(request_id.to_string()))
        };
        let detail =
            || format!("the request id {} is already taken", rpc::clip(&request_id.to_string()));
        self.report(Some(id), revision, reused.then(|| (ID_REUSED, detail())));
    }

    fn judge_message(&self, exchange: &Exchange) -> Breach {
        let message = &exchange.message;
        // An empty POST is a way to ask whether a server wants a login.
        if exchange
            .http
            .as_ref()
            .is_some_and(|request| request.verb != "POST" || request.body.is_empty())
        {
            return None;
        }
        if let Some(defect) =
            if message.is_null() { Some("it is not JSON") } else { rpc::defect(message) }
        {
            return Some((MALFORMED, format!("a message is malformed: {defect}")));
        }
        if message.is_array() {
            return (!self.takes_batches(exchange))
                .then(|| (MALFORMED, "this revision has no batches".into()));
        }
        if !self.revision.is_stateless() {
            return None;
        }
        if exchange.scene.method.is_none() {
            return (!self.conduct.provoked)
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
        admit::header_mismatch(exchange).map(|why| (HEADER_MISMATCH, why))
    }

    fn judge_headers(&self, exchange: &Exchange, request: &Request) -> Breach {
        if request.query_value("access_token").is_some() {
            return Some((TOKEN_IN_QUERY, "an access token is in the URL".into()));
        }
        let has_session_id = request.headers.get(SESSION_HEADER).is_some();
        // A bare GET or HEAD only asks what kind of server this is.
        if self.transport != Transport::Http || (exchange.message.is_null() && !has_session_id) {
            return None;
        }
        if !admit::accepts_replies(request) {
            return Some((
                ACCEPT,
                format!("the Accept header of a {} lacks a type that it must list", request.verb),
            ));
        }
        let opens = exchange.method() == "initialize" || is_era_probe(exchange);
        if !self.has_session_ids() || self.conduct.handshake_altered || opens {
            return None;
        }
        let what = exchange.scene.method.as_deref().unwrap_or(&request.verb);
        if !has_session_id {
            let needs_one = rpc::is_request(&exchange.message) && what != "ping";
            let rule = if self.counters.session == 0 { NO_HANDSHAKE } else { NO_SESSION_ID };
            return needs_one.then(|| (rule, format!("{what} was sent outside any session")));
        }
        let session = self.sessions.get(&exchange.scene.session?)?;
        // Until `initialized`, the client may not have read the agreed version. A reply may date
        // from then.
        let is_reply = exchange.message.is_object() && exchange.scene.method.is_none();
        let knows =
            (session.conduct.initialized && !is_reply) || what == "notifications/initialized";
        let agreed = session.agreed.filter(|agreed| knows && *agreed >= Revision::V2025_06_18)?;
        match request.headers.get(VERSION_HEADER) {
            None => Some((NO_VERSION, format!("{what} has no MCP-Protocol-Version header"))),
            Some(sent) if sent == agreed.as_str() => None,
            Some(sent) => Some((
                OTHER_VERSION,
                format!("{what} names {:?}, but {agreed} was agreed", rpc::clip(sent)),
            )),
        }
    }

    fn judge_order(&mut self, exchange: &Exchange) -> Breach {
        let (message, method) = (&exchange.message, exchange.method());
        if self.revision.is_stateless() || self.shared_session.is_some() || is_era_probe(exchange) {
            return None;
        }
        let session = self.sessions.get_mut(&exchange.scene.session?)?;
        let conduct = &mut session.conduct;
        conduct.initialized |=
            rpc::parts(message).iter().any(|part| part["method"] == "notifications/initialized");
        match method {
            "initialize" => conduct.initialize_id = Some(message["id"].clone()),
            "notifications/cancelled"
                if conduct.initialize_id.as_ref() == Some(&message["params"]["requestId"]) =>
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
        let ordered = self.transport == Transport::Stdio && !self.conduct.handshake_altered;
        match (&conduct.initialize_id, session.agreed) {
            (None, _) => Some((
                NO_HANDSHAKE,
                format!("{method} was sent in a session that had no `initialize`"),
            )),
            (_, None) if ordered => {
                Some((EARLY_REQUEST, format!("{method} was sent before `initialize` succeeded")))
            }
            _ if ordered && !conduct.initialized => {
                conduct.initialized = true;
                Some((
                    NO_INITIALIZED,
                    format!("{method} was sent before `notifications/initialized`"),
                ))
            }
            _ => None,
        }
    }

    fn judge_oauth(&self, endpoint: OAuthEndpoint, request: &Request) -> Breach {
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

    fn report(&mut self, exchange: Option<u64>, revision: Revision, breach: Breach) {
        let (Some(exchange), Some((Rule(rule, level, handshake_page, stateless_page), detail))) =
            (exchange, breach)
        else {
            return;
        };
        let page = format!(
            "{revision}/{}",
            if revision.is_stateless() { stateless_page } else { handshake_page }
        );
        self.emit(Event::Violation(Violation { exchange, rule: rule.into(), level, page, detail }));
    }
}

/// Whether a client is trying the stateless revision, as it may before it knows the server's.
fn is_era_probe(exchange: &Exchange) -> bool {
    exchange.method() == "server/discover"
        || !rpc::meta(&exchange.message, rpc::META_VERSION).is_null()
}
