//! What the client asks of an open session: calls, lists and probes.

use std::{
    borrow::Cow,
    collections::BTreeSet,
    future::pending,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use http::HeaderMap;
use rmcp::model::{ErrorCode, Tool};
use serde_json::{Map, Value, json};
use tracing::Level;

use super::{Session, custom, freshness::Listing, readable, responder};
use crate::{
    failure::{Cause, Delivery, Failure, says_session_is_unknown},
    lifecycle::Probe,
    message::{Initiator, SendTracker},
    policy::Era,
    timing::doubled,
    transport::{Transport, routing::HeaderArguments},
};

/// The pauses before asking again for a result that is not ready, though it needs no input.
const POLL_PAUSE: Duration = Duration::from_millis(50);
const POLL_PAUSE_MAX: Duration = Duration::from_secs(5);

/// Something that the application asks for.
pub(crate) enum Request {
    /// A method that may need more input before it has a result.
    Call {
        method: Cow<'static, str>,
        params: Value,
    },
    /// All pages of a list. The result is an array.
    List(&'static List),
    Subscribe(String),
    Unsubscribe(String),
    SetLogLevel(Value),
}

/// A paginated method.
pub(crate) struct List {
    capability: &'static str,
    method: &'static str,
    /// The member of a page that holds the items, and the member of an item that identifies it.
    items: &'static str,
    key: &'static str,
}

const TOOLS: List = List { capability: "tools", method: "tools/list", items: "tools", key: "name" };
const PROMPTS: List =
    List { capability: "prompts", method: "prompts/list", items: "prompts", key: "name" };
const RESOURCES: List =
    List { capability: "resources", method: "resources/list", items: "resources", key: "uri" };
const TEMPLATES: List = List {
    method: "resources/templates/list",
    items: "resourceTemplates",
    key: "uriTemplate",
    ..RESOURCES
};

impl Request {
    pub const PROMPTS: Self = Self::List(&PROMPTS);
    pub const RESOURCES: Self = Self::List(&RESOURCES);
    pub const RESOURCE_TEMPLATES: Self = Self::List(&TEMPLATES);

    /// The tool that it calls.
    pub fn tool(&self) -> Option<&str> {
        match self {
            Self::Call { method, params } if method == "tools/call" => params["name"].as_str(),
            _ => None,
        }
    }

    /// Whether running it twice does no harm, according to the protocol or to the tool's
    /// annotations.
    pub fn is_repeatable(&self, tools: &[Tool]) -> bool {
        const READING: [&str; 4] = ["ping", "resources/read", "prompts/get", "completion/complete"];
        let Self::Call { method, params } = self else { return true };
        if method != "tools/call" {
            return READING.contains(&&**method) || method.ends_with("/list");
        }
        let hints = called_tool(tools, params).and_then(|tool| tool.annotations.as_ref());
        hints.is_some_and(|hints| {
            hints.read_only_hint == Some(true) || hints.idempotent_hint == Some(true)
        })
    }
}

impl Session {
    /// Whether the request can succeed without the server's answer.
    pub fn may_end_locally(&self, request: &Request) -> bool {
        let has_requests = self.era() == Era::Handshake;
        match request {
            Request::Call { .. } => false,
            Request::List(list) => !self.offers(list),
            Request::Subscribe(_) | Request::SetLogLevel(_) => !has_requests,
            Request::Unsubscribe(_) => !has_requests || !self.takes_subscriptions(),
        }
    }

    pub async fn perform(&self, request: &Request, initiator: Initiator) -> Result<Value, Failure> {
        let outcome = match request {
            Request::Call { method, params } => {
                let result = self.call(method, params, &initiator).await;
                result.map(|result| readable::result(method, result, &self.context.log))
            }
            Request::List(list) => {
                let items = self.list(list, &initiator).await;
                items.map(|items| readable::items(list.method, items, &self.context.log))
            }
            Request::Subscribe(uri) => Box::pin(self.subscribe(uri, &initiator)).await,
            Request::Unsubscribe(uri) => Box::pin(self.unsubscribe(uri, &initiator)).await,
            Request::SetLogLevel(level) => Box::pin(self.set_log_level(level, &initiator)).await,
        };
        match outcome {
            Err(failure) if failure.blames_session() => {
                Err(Box::pin(self.confirm_loss(failure)).await)
            }
            outcome => outcome,
        }
    }

    /// An error that speaks of a lost session may be a tool's, about a session of its own. It is
    /// about ours if a list gets the same. A ping would not tell: it needs no handshake.
    async fn confirm_loss(&self, failure: Failure) -> Failure {
        match self.context.within(self.context.policy.check_timeout, self.probe(Probe::List)).await
        {
            Some(Err(check)) if check.cause == Cause::SessionLost => {
                // Only the very same error shows that the request was stopped before it ran. In
                // 2026-07-28 an earlier round of the request may have run.
                let was_stopped = check.message == failure.message
                    && says_session_is_unknown(&failure.message)
                    && self.era() == Era::Handshake;
                let delivery = if was_stopped { Delivery::Refused } else { failure.delivery };
                Failure { cause: Cause::SessionLost, delivery, ..failure }
            }
            _ => failure,
        }
    }

    pub async fn probe(&self, probe: Probe) -> Result<(), Failure> {
        let list = [TOOLS, PROMPTS, RESOURCES]
            .into_iter()
            .find(|list| probe == Probe::List && self.offers(list));
        let ping = if self.era() == Era::Stateless { "server/discover" } else { "ping" };
        let method = list.map_or(ping, |list| list.method);
        let outcome = self.send_request(method, Value::Null, &Initiator::Background).await;
        outcome.map(drop).map_err(about_our_session)
    }

    /// Lists the tools. One that is malformed or cannot be called is left out with a warning.
    pub async fn list_tools(&self, initiator: &Initiator) -> Result<Arc<[Tool]>, Failure> {
        let usable = |listed: Value| {
            let name = listed["name"].to_string();
            let hide = |why| {
                self.context.log.write(
                    Level::WARN,
                    "client",
                    &format!("hiding the tool {name}: {why}"),
                )
            };
            self.read_tool(listed).map_err(hide).ok()
        };
        let (listed, lifetime) = self.pages(&TOOLS, initiator).await.map_err(about_our_session)?;
        let tools: Arc<[Tool]> = listed.into_iter().filter_map(usable).collect();
        let old = std::mem::replace(&mut *self.tools.lock(), tools.clone());
        self.last_listing.send_replace(Some(Listing { lifetime, changed: old != tools }));
        Ok(tools)
    }

    fn read_tool(&self, mut listed: Value) -> Result<Tool, String> {
        if listed.is_object() && listed["inputSchema"].is_null() {
            listed["inputSchema"] = json!({ "type": "object" });
        }
        if listed["execution"]["taskSupport"] == "required" {
            return Err("it runs only as a task, and this client has no tasks".into());
        }
        let tool: Tool = serde_json::from_value(listed).map_err(|error| error.to_string())?;
        if self.sends_arguments_in_headers() {
            HeaderArguments::of(&tool.input_schema)?;
        }
        Ok(tool)
    }

    async fn list(&self, list: &List, initiator: &Initiator) -> Result<Vec<Value>, Failure> {
        Ok(self.pages(list, initiator).await?.0)
    }

    /// The items of all pages, and for how long the server says that they stay fresh.
    async fn pages(
        &self,
        list: &List,
        initiator: &Initiator,
    ) -> Result<(Vec<Value>, Duration), Failure> {
        let (mut items, mut seen, mut cursor) = (Vec::new(), BTreeSet::new(), Value::Null);
        let mut lifetime = Duration::MAX;
        if !self.offers(list) {
            return Ok((items, lifetime));
        }
        let limit = self.context.policy.max_pages;
        for _ in 0..limit {
            let params = if cursor.is_null() { Value::Null } else { json!({ "cursor": cursor }) };
            let mut page = self.send_request(list.method, params, initiator).await?;
            self.listed.store(true, Relaxed);
            let Value::Array(listed) = page[list.items].take() else {
                return Err(Failure::new(
                    Cause::Faulty,
                    format!("the result of {} has no list", list.method),
                ));
            };
            let millis = page["ttlMs"].as_f64().unwrap_or_default();
            lifetime = lifetime.min(Duration::from_millis(millis as u64));
            let known = items.len();
            items.extend(listed.into_iter().filter(|item| seen.insert(item[list.key].to_string())));
            let next = page["nextCursor"].take();
            // Any cursor is followed, even an empty one, until the same one brings nothing new.
            if next.is_null() || (next == cursor && items.len() == known) {
                return Ok((items, lifetime));
            }
            cursor = next;
        }
        Err(Failure::new(
            Cause::Permanent,
            format!("{} has more than {limit} pages (max_pages)", list.method),
        ))
    }

    /// Sends a request, and again with the answers for as long as the server asks for input.
    async fn call(
        &self,
        method: &str,
        params: &Value,
        initiator: &Initiator,
    ) -> Result<Value, Failure> {
        let mut result = self.send_call(method, params.clone(), initiator).await?;
        let limit = self.context.policy.max_rounds;
        for round in 0.. {
            match result["resultType"].as_str() {
                None | Some("complete") => break,
                Some("input_required") if round < limit => {}
                Some("input_required") => {
                    let message =
                        format!("the server asked for input more than {limit} times (max_rounds)");
                    return Err(Failure::new(Cause::Rejected, message));
                }
                Some(other) => {
                    return Err(Failure::new(
                        Cause::Faulty,
                        format!("unknown resultType `{other}`"),
                    ));
                }
            }
            let params =
                Box::pin(self.supply_input(params.clone(), result, round, initiator)).await?;
            // An earlier round may have had its effects, even if this one is refused.
            result = self
                .send_call(method, params, initiator)
                .await
                .map_err(|failure| failure.delivery(Delivery::Unknown))?;
        }
        Ok(result)
    }

    async fn supply_input(
        &self,
        mut params: Value,
        mut wanted: Value,
        round: u32,
        initiator: &Initiator,
    ) -> Result<Value, Failure> {
        let call = if let Initiator::Call(call, _) = initiator { Some(*call) } else { None };
        let mut answers = Map::new();
        for (key, request) in wanted["inputRequests"].as_object().unwrap_or(&Map::new()) {
            let answer = responder::answer(&self.inbox, request, call, pending()).await.map_err(
                |error| {
                    Failure::new(
                        Cause::Rejected,
                        format!("the server's {} failed: {}", request["method"], error.message),
                    )
                },
            )?;
            answers.insert(key.clone(), answer);
        }
        if answers.is_empty() {
            self.context.sleep(doubled(POLL_PAUSE, round, POLL_PAUSE_MAX) - POLL_PAUSE).await;
        } else {
            params["inputResponses"] = answers.into();
        }
        if !wanted["requestState"].is_null() {
            params["requestState"] = wanted["requestState"].take();
        }
        Ok(params)
    }

    async fn send_call(
        &self,
        method: &str,
        params: Value,
        initiator: &Initiator,
    ) -> Result<Value, Failure> {
        let send = |params, headers| {
            self.request(custom(method, params), SendTracker::new(initiator.clone(), headers))
        };
        if method != "tools/call" || !self.sends_arguments_in_headers() {
            return send(params, HeaderMap::new()).await;
        }
        let headers = self.argument_headers(&params);
        match send(params.clone(), headers.clone()).await {
            // The tool's schema may have changed since we listed it.
            Err(refusal) if refusal.code() == Some(ErrorCode::HEADER_MISMATCH) => {
                let listed = Box::pin(self.list_tools(&Initiator::Background)).await;
                let renewed = self.argument_headers(&params);
                if listed.is_err() || renewed == headers {
                    return Err(refusal);
                }
                send(params, renewed).await
            }
            outcome => outcome,
        }
    }

    fn sends_arguments_in_headers(&self) -> bool {
        self.era() == Era::Stateless && matches!(self.transport, Transport::Streamable(_))
    }

    fn argument_headers(&self, params: &Value) -> HeaderMap {
        let tools = self.tools.lock().clone();
        let annotated = called_tool(&tools, params)
            .and_then(|tool| HeaderArguments::of(&tool.input_schema).ok());
        annotated.map(|annotated| annotated.headers(&params["arguments"])).unwrap_or_default()
    }

    fn offers(&self, list: &List) -> bool {
        self.server().is_some_and(|server| match list.capability {
            "tools" => server.capabilities.tools.is_some(),
            "prompts" => server.capabilities.prompts.is_some(),
            _ => server.capabilities.resources.is_some(),
        })
    }
}

/// For the failure of a request that runs no tool, so that a session of which it speaks is ours.
fn about_our_session(failure: Failure) -> Failure {
    let cause = if failure.blames_session() { Cause::SessionLost } else { failure.cause };
    Failure { cause, ..failure }
}

fn called_tool<'a>(tools: &'a [Tool], params: &Value) -> Option<&'a Tool> {
    let name = params["name"].as_str()?;
    tools.iter().find(|tool| tool.name == name)
}
