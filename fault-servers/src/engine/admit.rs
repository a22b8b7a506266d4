//! The transport's side of a correct server: routes, tokens, sessions and headers.

use base64::{Engine as _, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{
    Engine, ask,
    conn::{OutboxItem, Pipe},
    exchange::Exchange,
    ids::{ConnId, ExchangeId, SessionId},
    script::FaultContext,
    stream::Response,
};
use crate::{
    event::Auth,
    protocol::{MCP_PATH, MESSAGES_PATH, Revision, Transport, is_mcp_path},
    termination::Hangup,
    wire::{
        http::{
            Body, EVENT_STREAM, Headers, JSON, Reply, Request, {self},
        },
        rpc,
    },
};

pub(super) const SESSION_HEADER: &str = "mcp-session-id";
pub(super) const VERSION_HEADER: &str = "mcp-protocol-version";

pub(super) fn session_name(id: SessionId) -> String {
    format!("session-{id}")
}

pub(super) fn is_for_mcp(request: &Request) -> bool {
    is_mcp_path(&request.path)
}

fn refusal(status: u16, exchange: &Exchange, code: i64, why: &str) -> Reply {
    Reply::new(status, Body::Message(rpc::error(&exchange.message["id"], code, why)))
}

/// A refusal of the HTTP request rather than of the message in it.
fn http_refusal(status: u16, why: &str) -> Reply {
    Reply::new(status, Body::Message(rpc::error(&Value::Null, rpc::INVALID_REQUEST, why)))
}

impl Engine {
    /// Starts on the socket's next request, unless a response is still owed.
    pub(super) fn read_request(&mut self, id: ConnId) {
        let Some(conn) =
            self.conns.get_mut(&id).filter(|conn| conn.response.is_none() && !conn.closing)
        else {
            return;
        };
        match http::parse(&mut conn.input) {
            Ok(None) => {}
            Ok(Some(mut request)) => {
                if self.redirect(id, &mut request) {
                    return;
                }
                let body = request.body.clone();
                self.arrive(id, Some(request), &body);
            }
            Err(status) => {
                let mut headers = Headers::default();
                headers.set("connection", "close");
                conn.push(OutboxItem::Bytes(Pipe::Main, http::head(status, &headers)));
                conn.push(OutboxItem::Hangup(Hangup::Close));
            }
        }
    }

    /// Works out which session a request belongs to, and notes that its socket owes a response.
    pub(super) fn bind_request(&mut self, request: &Request, context: &mut FaultContext) {
        context.verb = Some(request.verb.as_str().into());
        if context.oauth.is_none() {
            context.resumes =
                request.verb == "GET" && request.headers.get("last-event-id").is_some();
            context.session = self.named_session(request);
            context.route = self.route(request);
            let starts = match self.transport {
                Transport::Sse => request.verb == "GET",
                _ => context.method.as_deref() == Some("initialize"),
            };
            context.starts_session =
                (starts && context.session.is_none()).then_some(self.counters.peek_session());
        }
        if let (Some(conn), Some(exchange)) =
            (context.conn.and_then(|id| self.conns.get_mut(&id)), context.exchange)
        {
            conn.session = context.session;
            conn.response = Some(Response::new(exchange, request, self.settings.compression));
        }
    }

    fn named_session(&mut self, request: &Request) -> Option<SessionId> {
        let name = match self.transport {
            Transport::Sse => request.query_value("session")?,
            _ if self.has_session_ids() => request.headers.get(SESSION_HEADER)?.into(),
            _ => {
                let shared = self.shared_session.unwrap_or_else(|| self.start_session(None));
                return Some(*self.shared_session.insert(shared));
            }
        };
        name.strip_prefix("session-")?.parse().ok().map(SessionId)
    }

    /// Refuses what a strict server would refuse, and starts the session that the request asks for.
    pub(super) fn admit(&mut self, id: ExchangeId) -> Result<(), Reply> {
        let Some(exchange) =
            self.exchanges.get(&id).filter(|exchange| exchange.context.oauth.is_none())
        else {
            return Ok(());
        };
        if let Some(request) = &exchange.http {
            self.check_firewall(request)?;
            self.check_route(request)?;
            self.check_credentials(request, exchange.context.tool.as_deref())?;
            self.check_media_types(request)?;
        }
        if matches!(exchange.verb(), "" | "POST") {
            self.check_message(exchange)?;
        }
        if self.revision.is_stateless() {
            return self.check_stateless(exchange);
        }
        if exchange.context.starts_session.is_some() && exchange.header(SESSION_HEADER).is_none() {
            self.start_session_for(id);
            return Ok(());
        }
        self.check_session(exchange)
    }

    fn check_route(&self, request: &Request) -> Result<(), Reply> {
        let allowed = match (self.transport, request.path.as_str()) {
            (Transport::Sse, MCP_PATH) => "GET",
            (Transport::Sse, MESSAGES_PATH) => "POST",
            (_, MCP_PATH) if self.revision.is_stateless() => "POST",
            (_, MCP_PATH) => match (self.settings.get_stream, self.settings.sessions) {
                (true, true) => "GET, POST, DELETE",
                (false, true)
                    if self.settings.event_ids
                        && request.headers.get("last-event-id").is_some() =>
                {
                    "GET"
                }
                (false, true) => "POST, DELETE",
                (true, false) => "GET, POST",
                (false, false) => "POST",
            },
            _ => return Err(Reply::empty(404)),
        };
        if allowed.split(", ").any(|verb| verb == request.verb) {
            Ok(())
        } else {
            Err(Reply::empty(405).header("allow", allowed))
        }
    }

    fn check_credentials(&self, request: &Request, tool: Option<&str>) -> Result<(), Reply> {
        if request.headers.get("origin").is_some_and(|origin| !is_local(origin)) {
            return Err(http_refusal(403, "this origin is not allowed"));
        }
        match self.auth.token_state(request, tool, self.now) {
            None | Some(Auth::Valid) => Ok(()),
            Some(Auth::LacksScope) => {
                let challenge = self.auth.challenge(request, self.auth.scope_of(tool));
                let refusal = Reply::document(403, &json!({"error": "insufficient_scope"}));
                Err(refusal.header("www-authenticate", challenge))
            }
            Some(_) => Err(Reply::document(401, &json!({"error": "invalid_token"}))),
        }
    }

    fn check_media_types(&self, request: &Request) -> Result<(), Reply> {
        if request.verb == "POST" && !request.headers.has_item("content-type", JSON) {
            return Err(http_refusal(415, "the body must be application/json"));
        }
        if self.transport == Transport::Http
            && !accepts_replies(request)
            && !request.headers.has_item("accept", "*/*")
        {
            return Err(http_refusal(406, "Accept lacks a type that the reply may have"));
        }
        Ok(())
    }

    fn check_message(&self, exchange: &Exchange) -> Result<(), Reply> {
        let message = &exchange.message;
        if message.is_null() {
            return Err(refusal(400, exchange, rpc::PARSE_ERROR, "this is not a JSON-RPC message"));
        }
        let unwanted_batch = message.is_array() && !self.allows_batches(exchange);
        match rpc::defect(message).or(unwanted_batch.then_some("this revision has no batches")) {
            Some(defect) => Err(refusal(400, exchange, rpc::INVALID_REQUEST, defect)),
            None => Ok(()),
        }
    }

    pub(super) fn allows_batches(&self, exchange: &Exchange) -> bool {
        self.revision_for(exchange) <= Revision::V2025_03_26
    }

    /// The revision that holds for an exchange.
    pub(super) fn revision_for(&self, exchange: &Exchange) -> Revision {
        let agreed = exchange.context.session.and_then(|id| self.sessions.get(&id)?.agreed);
        agreed.unwrap_or(self.revision)
    }

    fn check_session(&self, exchange: &Exchange) -> Result<(), Reply> {
        let Some(request) = &exchange.http else { return Ok(()) };
        let session = exchange.context.session.and_then(|id| self.sessions.get(&id));
        let node = exchange.context.route.map(|route| route.node);
        if session.is_none_or(|session| session.node.is_some() && session.node != node) {
            let named = request.headers.get(SESSION_HEADER).is_some()
                || request.query_value("session").is_some();
            return Err(if named {
                http_refusal(404, "session not found")
            } else {
                http_refusal(400, "the session id is missing")
            });
        }
        let supported =
            |version: &str| version.parse().is_ok_and(|version: Revision| version <= self.revision);
        if exchange.method() != "initialize"
            && !request.headers.get(VERSION_HEADER).is_none_or(supported)
        {
            return Err(http_refusal(400, "this protocol version is not supported"));
        }
        Ok(())
    }

    fn start_session_for(&mut self, id: ExchangeId) {
        let conn = self.exchanges.get(&id).and_then(|exchange| exchange.context.conn);
        let channel = if self.transport == Transport::Sse { conn } else { None };
        let session = self.start_session(channel);
        if let Some(conn) = conn.and_then(|conn| self.conns.get_mut(&conn)) {
            conn.session = Some(session);
        }
        if let Some(exchange) = self.exchanges.get_mut(&id) {
            let node = exchange.context.route.map(|route| route.node);
            self.sessions.entry(session).and_modify(|session| session.node = node);
            exchange.context.session = Some(session);
            exchange.issues_session = (self.transport == Transport::Http).then_some(session);
        }
    }

    fn check_stateless(&self, exchange: &Exchange) -> Result<(), Reply> {
        let message = &exchange.message;
        if !rpc::is_request(message) {
            return Ok(());
        }
        let requested = match exchange.method() {
            "initialize" => &message["params"]["protocolVersion"],
            _ if lacks_meta(message) => {
                return Err(refusal(
                    400,
                    exchange,
                    rpc::INVALID_PARAMS,
                    "`_meta` lacks the version or capabilities",
                ));
            }
            _ => rpc::meta(message, rpc::META_VERSION),
        };
        if exchange.method() == "initialize" || requested != self.revision.as_str() {
            let mut error = rpc::error(
                &message["id"],
                rpc::UNSUPPORTED_VERSION,
                "unsupported protocol version",
            );
            let requested = requested.as_str().unwrap_or_default();
            error["error"]["data"] = json!({"supported": [self.revision], "requested": requested});
            return Err(Reply::new(400, Body::Message(error)));
        }
        if ask::lost_state(message) {
            return Err(refusal(400, exchange, rpc::INVALID_PARAMS, "`requestState` is not ours"));
        }
        match header_mismatch(exchange) {
            Some(why) => Err(refusal(400, exchange, rpc::HEADER_MISMATCH, &why)),
            None => Ok(()),
        }
    }
}

/// Comparing `Origin` with `Host` would not be enough: in a DNS rebinding attack the page controls
/// both.
fn is_local(origin: &str) -> bool {
    url::Url::parse(origin)
        .is_ok_and(|url| matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")))
}

/// Whether `Accept` names each type that Streamable HTTP may answer with.
pub(super) fn accepts_replies(request: &Request) -> bool {
    let accepts = |kind| request.headers.has_item("accept", kind);
    match request.verb.as_str() {
        "POST" => accepts(JSON) && accepts(EVENT_STREAM),
        "GET" => accepts(EVENT_STREAM),
        _ => true,
    }
}

pub(super) fn lacks_meta(request: &Value) -> bool {
    !rpc::meta(request, rpc::META_VERSION).is_string()
        || !rpc::meta(request, rpc::META_CAPABILITIES).is_object()
}

/// Describes the first header of a stateless request that is missing or differs from the body.
pub(super) fn header_mismatch(exchange: &Exchange) -> Option<String> {
    exchange.http.as_ref()?;
    let params = &exchange.message["params"];
    let name = match exchange.method() {
        "tools/call" | "prompts/get" => params["name"].as_str(),
        "resources/read" => params["uri"].as_str(),
        _ => None,
    };
    let expected = [
        (VERSION_HEADER, rpc::meta(&exchange.message, rpc::META_VERSION).as_str()),
        ("mcp-method", Some(exchange.method())),
        ("mcp-name", name),
    ];
    expected.into_iter().find_map(|(header, value)| match (exchange.header(header), value?) {
        (None, _) => Some(format!("the header {header} is missing")),
        (Some(sent), value) => (decode(sent) != value.as_bytes())
            .then(|| format!("the header {header} differs from the body")),
    })
}

fn decode(value: &str) -> Vec<u8> {
    let encoded = value.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?="));
    encoded.and_then(|encoded| STANDARD.decode(encoded).ok()).unwrap_or_else(|| value.into())
}
