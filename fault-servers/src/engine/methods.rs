//! The protocol's side of a correct server: what each admitted request does.

use serde_json::{Value, json};

use super::{Engine, conn::Conn, exchange::Answer, ids::ExchangeId, resources, stream::Streaming};
use crate::{
    digest::{digest_json, digest_result},
    event::{Event, Side},
    fault::RpcError,
    protocol::Revision,
    span::Span,
    wire::{
        http::{Body, Reply},
        rpc,
    },
};

/// The result of a method, and how long it takes.
type MethodResult = Result<(Value, Span), RpcError>;

impl Engine {
    /// Does the exchange's work and stores its answer. Returns how long the work takes.
    pub(super) fn run(&mut self, id: ExchangeId) -> Span {
        let Some(exchange) = self.exchanges.get(&id) else { return Span::ZERO };
        let (answer, duration) = match (exchange.context.oauth, &exchange.http, exchange.verb()) {
            (Some(endpoint), Some(request), _) => {
                let (reply, decided) = self.auth.serve(endpoint, request, self.now);
                if let Some((grant, outcome)) = decided {
                    self.emit(Event::Grant { exchange: id.into(), grant, outcome });
                }
                (Answer::Reply(reply), Span::ZERO)
            }
            _ if let Some(answer) = self.input_required(exchange) => (answer, Span::ZERO),
            (_, _, "GET") => (self.answer_get(exchange), Span::ZERO),
            (_, _, "DELETE") => (self.delete_session(id), Span::ZERO),
            _ if exchange.method() == "subscriptions/listen"
                && self.revision.is_stateless()
                && rpc::is_request(&exchange.message) =>
            {
                (Answer::Listen, Span::ZERO)
            }
            _ => {
                let message = exchange.message.clone();
                let (reply, duration) = self.handle_message(id, &message);
                (Answer::Reply(self.reply_for(reply)), duration)
            }
        };
        self.exchanges.entry(id).and_modify(|exchange| exchange.answer = Some(answer));
        duration
    }

    pub(super) fn reply_for(&self, message: Option<Value>) -> Reply {
        let Some(message) = message else { return Reply::empty(202) };
        let unknown =
            self.revision.is_stateless() && message["error"]["code"] == rpc::METHOD_NOT_FOUND;
        Reply::new(if unknown { 404 } else { 200 }, Body::Message(message))
    }

    fn delete_session(&mut self, id: ExchangeId) -> Answer {
        if let Some(session) = self.exchanges.get(&id).and_then(|exchange| exchange.context.session)
        {
            self.forget_session(session, Side::Client);
            let open = |conn: &Conn| {
                conn.response.as_ref().is_some_and(|response| response.exchange != id)
            };
            for conn in self.conn_ids(&|conn| conn.session == Some(session) && open(conn)) {
                self.end_early(conn);
            }
            self.exchanges.retain(|other, exchange| {
                *other == id || exchange.context.session != Some(session)
            });
        }
        Answer::Reply(Reply::empty(200))
    }

    fn handle_message(&mut self, id: ExchangeId, message: &Value) -> (Option<Value>, Span) {
        if let Value::Array(batch) = message {
            let handled: Vec<_> =
                batch.iter().map(|message| self.handle_message(id, message)).collect();
            let duration = handled.iter().map(|(_, duration)| *duration).max().unwrap_or_default();
            let replies: Vec<_> = handled.into_iter().filter_map(|(reply, _)| reply).collect();
            return ((!replies.is_empty()).then(|| replies.into()), duration);
        }
        if !rpc::is_request(message) {
            if rpc::method(message) == Some("notifications/cancelled") {
                self.cancel(id, &message["params"]["requestId"]);
            } else if rpc::method(message).is_none() {
                self.take_answer(id, message);
            }
            return (None, Span::ZERO);
        }
        let method = rpc::method(message).unwrap_or_default();
        match self.handle_request(id, method, &message["params"]) {
            Ok((result, duration)) => (
                Some(rpc::result(&message["id"], self.add_stateless_members(method, result))),
                duration,
            ),
            Err(error) => {
                (Some(rpc::error(&message["id"], error.code, &error.message)), Span::ZERO)
            }
        }
    }

    /// Adds the members that the stateless revision requires of a result.
    pub(super) fn add_stateless_members(&self, method: &str, mut result: Value) -> Value {
        if self.revision.is_stateless()
            && let Some(members) = result.as_object_mut()
        {
            members.entry("resultType").or_insert("complete".into());
            members.entry("_meta").or_insert_with(|| json!({rpc::META_SERVER: server_info()}));
            if method.ends_with("/list") || matches!(method, "server/discover" | "resources/read") {
                members.entry("ttlMs").or_insert(self.settings.ttl.as_millis().into());
                members.entry("cacheScope").or_insert("private".into());
            }
        }
        result
    }

    fn handle_request(&mut self, id: ExchangeId, method: &str, params: &Value) -> MethodResult {
        let stateless = self.revision.is_stateless();
        let ready = self.shared_session.is_some()
            || stateless
            || self.session_of(id).is_none_or(|session| session.agreed.is_some());
        let result = match method {
            "initialize" if !stateless => self.initialize(id, params)?,
            "ping" | "logging/setLevel" if !stateless => json!({}),
            "server/discover" if stateless => {
                json!({"supportedVersions": [self.revision], "capabilities": self.capabilities()})
            }
            "tools/list" | "tools/call" if !ready => {
                return Err(invalid("the session is not initialized"));
            }
            "tools/list" if self.settings.tools => {
                let cursor = self.real_cursor(id, &params["cursor"]);
                self.tools.page(&cursor).ok_or_else(|| invalid("unknown cursor"))?
            }
            "tools/call" if self.settings.task_tools.iter().any(|it| params["name"] == **it) => {
                return Err(RpcError::new(rpc::METHOD_NOT_FOUND, "this tool runs only as a task"));
            }
            "tools/call" if self.settings.tools => return self.call_tool(id, params),
            _ if self.settings.resources => resources::serve(method, params, self.revision)?,
            _ => return Err(RpcError::new(rpc::METHOD_NOT_FOUND, "method not found")),
        };
        Ok((result, Span::ZERO))
    }

    fn initialize(&mut self, id: ExchangeId, params: &Value) -> Result<Value, RpcError> {
        let offered = params["protocolVersion"]
            .as_str()
            .ok_or_else(|| invalid("`protocolVersion` is missing"))?;
        let agreed =
            offered.parse().map_or(self.revision, |offered: Revision| offered.min(self.revision));
        let is_altered = self.rule_state.latest_handshake_altered;
        if let Some(session) = self.session_of(id) {
            session.rule_state.handshake_altered = is_altered;
            session.agreed = Some(agreed);
        }
        Ok(json!({
            "protocolVersion": agreed,
            "capabilities": self.capabilities(),
            "serverInfo": server_info(),
        }))
    }

    fn capabilities(&self) -> Value {
        if let Some(forwarding) = &self.forwarding {
            return forwarding.capabilities.clone();
        }
        let mut capabilities = json!({"logging": {}});
        if self.settings.tools {
            capabilities["tools"] = json!({"listChanged": self.settings.list_changed});
        }
        if self.settings.resources {
            capabilities["resources"] = json!({"subscribe": true});
        }
        capabilities
    }

    fn call_tool(&mut self, id: ExchangeId, params: &Value) -> MethodResult {
        let (name, arguments) = (params["name"].as_str().unwrap_or_default(), &params["arguments"]);
        let run = self.tools.call(name, arguments).ok_or_else(|| invalid("unknown tool"))?;
        let token = arguments["token"].as_str().map(rpc::clip);
        self.emit(Event::ToolRan {
            exchange: id.into(),
            tool: name.into(),
            token,
            digest: digest_result(&run.result),
            arguments: Some(digest_json(arguments)),
        });
        Ok((run.result, run.duration))
    }

    /// Stops work on the request that exchange `id` cancels, and sends nothing more for it.
    fn cancel(&mut self, id: ExchangeId, request_id: &Value) {
        if let Some(session) = self.session_of(id) {
            session.listeners.retain(|listener| listener.subscription.as_ref() != Some(request_id));
        }
        let session = self.exchanges.get(&id).and_then(|exchange| exchange.context.session);
        let target = self.exchanges.iter().find(|(_, other)| {
            other.context.session == session
                && rpc::is_request(&other.message)
                && other.message["id"] == *request_id
        });
        let Some((&target, _)) = target else { return };
        self.start_stream(target, Streaming::Always);
        if let Some(conn) = self.response_conn(target) {
            self.end_early(conn);
        }
        self.exchanges.remove(&target);
    }
}

fn invalid(why: &str) -> RpcError {
    RpcError::new(rpc::INVALID_PARAMS, why)
}

fn server_info() -> Value {
    json!({"name": "mcp-fault-server", "version": "1"})
}
