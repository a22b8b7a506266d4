//! Hands requests to an upstream server, and takes its answers.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::{BoxFuture, Either, select};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{Engine, exchange::Answer, ids::ExchangeId};
use crate::{
    event::{Event, Message, digest},
    upstream::Upstream,
    wire::rpc,
};

/// The methods that stay with the fault server, since they concern the connection.
const OWN_METHODS: [&str; 5] =
    ["initialize", "ping", "logging/setLevel", "server/discover", "subscriptions/listen"];

/// A request at the upstream server. It yields the exchange and the response, unless it was
/// abandoned.
pub(crate) type Forwarded = BoxFuture<'static, Option<(ExchangeId, Result<Value, Value>)>>;

pub(super) struct Forwarding {
    upstream: Arc<dyn Upstream>,
    pub capabilities: Value,
    /// Not yet taken by the driver, which polls them outside the engine's lock.
    unpolled: Vec<Forwarded>,
    /// The number that stands for each `token` argument in events.
    tokens: BTreeMap<String, usize>,
}

impl Forwarding {
    /// Removes what may be a real secret from the summary of a client's message. Equal tokens stay
    /// equal.
    pub fn redact(&mut self, summary: &mut Message) {
        summary.text = None;
        summary.resources.clear();
        summary.token = summary.token.take().map(|token| {
            let unused = self.tokens.len() + 1;
            format!("hidden-{}", self.tokens.entry(token).or_insert(unused))
        });
    }
}

impl Engine {
    pub fn forward_to(&mut self, upstream: Arc<dyn Upstream>) {
        self.settings.tools = false;
        let capabilities = upstream.capabilities();
        self.forwarding = Some(Forwarding {
            upstream,
            capabilities,
            unpolled: Vec::new(),
            tokens: BTreeMap::new(),
        });
    }

    pub fn take_forwarded(&mut self) -> Vec<Forwarded> {
        self.forwarding
            .as_mut()
            .map(|forwarding| std::mem::take(&mut forwarding.unpolled))
            .unwrap_or_default()
    }

    /// Sends the exchange's request upstream if it belongs there, and says whether it did.
    pub(super) fn forward(&mut self, id: ExchangeId) -> bool {
        if self.forwarding.is_none() {
            return false;
        }
        let Some(exchange) = self.exchanges.get(&id) else { return false };
        let method = exchange.method().to_owned();
        if method.is_empty()
            || !rpc::is_request(&exchange.message)
            || OWN_METHODS.contains(&&*method)
            || self.input_required(exchange).is_some()
        {
            return false;
        }
        let (mut params, context) = (exchange.message["params"].clone(), exchange.context.clone());
        if let Value::Object(params) = &mut params
            && let Some(cursor) = params.remove("cursor")
        {
            let cursor = self.real_cursor(id, &cursor);
            if !cursor.is_null() {
                params.insert("cursor".into(), cursor);
            }
        }
        if let Some(tool) = context.tool.as_deref().map(String::from) {
            // The result is not known yet.
            self.emit(Event::ToolRan {
                arguments: None,
                exchange: id.into(),
                tool,
                token: context.token.as_deref().map(String::from),
                digest: digest(""),
            });
        }
        let (Some(forwarding), Some(exchange)) =
            (&mut self.forwarding, self.exchanges.get_mut(&id))
        else {
            return false;
        };
        let (cancel_on_drop, cancelled) = oneshot::channel();
        exchange.forwarded = Some(cancel_on_drop);
        let upstream = forwarding.upstream.clone();
        forwarding.unpolled.push(Box::pin(async move {
            match select(upstream.request(&method, params), cancelled).await {
                Either::Left((response, _)) => Some((id, response)),
                Either::Right(_) => None,
            }
        }));
        self.wake_driver();
        true
    }

    pub fn handle_upstream(&mut self, id: ExchangeId, response: Result<Value, Value>) {
        let Some(exchange) = self.exchanges.get(&id) else { return };
        let request_id = &exchange.message["id"];
        let message = match response {
            Ok(result) => {
                rpc::result(request_id, self.add_stateless_members(exchange.method(), result))
            }
            Err(error) => json!({"jsonrpc": "2.0", "id": request_id, "error": error}),
        };
        let answer = Answer::Reply(self.reply_for(Some(message)));
        self.exchanges.entry(id).and_modify(|exchange| exchange.answer = Some(answer));
        self.advance(id);
    }
}
