//! A real server behind the faults, reached through the reference client.

use std::sync::Arc;

use futures::future::BoxFuture;
use mcp_fault_servers::Upstream;
use mcp_resilient_client::{Client, Error, config::ServerConfig};
use serde::Serialize;
use serde_json::{Value, json};

use crate::model::scenario::Case;

const METHOD_NOT_FOUND: i32 = -32601;
const INTERNAL_ERROR: i32 = -32603;

/// The entry for a URL, or else for a command as a shell would split it. The error quotes neither.
pub(crate) fn entry(target: &str, headers: &[String]) -> Result<ServerConfig, String> {
    if target.starts_with("http://") || target.starts_with("https://") {
        return headers.iter().try_fold(ServerConfig::http(target), |entry, header| {
            let (name, value) =
                header.split_once(':').ok_or("write an upstream header as `Name: value`")?;
            Ok(entry.header(name.trim(), value.trim()))
        });
    }
    match shlex::split(target).as_deref() {
        _ if !headers.is_empty() => Err("an upstream header needs an upstream URL".to_owned()),
        Some([program, args @ ..]) => Ok(ServerConfig::stdio(program, args)),
        _ => Err("the upstream command is empty, or has an unclosed quote".to_owned()),
    }
}

#[derive(Clone)]
pub(super) struct RealServer {
    client: Client,
    capabilities: Value,
}

impl RealServer {
    pub async fn connect(entry: ServerConfig) -> Result<Self, String> {
        let client = Client::builder()
            .identity("mcp-chaos", env!("CARGO_PKG_VERSION"))
            .build("upstream", entry);
        if let Err(error) = client.start().await {
            client.close().await;
            return Err(format!("cannot reach the upstream server: {error}"));
        }
        let mut capabilities = json!({"tools": {}});
        let has_resources = client.resources().await.is_ok_and(|list| !list.is_empty())
            || client.resource_templates().await.is_ok_and(|list| !list.is_empty());
        if has_resources {
            capabilities["resources"] = json!({});
        }
        if client.prompts().await.is_ok_and(|list| !list.is_empty()) {
            capabilities["prompts"] = json!({});
        }
        Ok(Self { client, capabilities })
    }

    /// Makes each fault that waits for a tool which this server lacks wait for any call.
    pub fn adapt(&self, case: &mut Case) {
        let tools = self.client.tools();
        for fault in &mut Arc::make_mut(&mut case.scenario).faults {
            if fault.when.tool.take_if(|name| tools.iter().all(|tool| tool.name != *name)).is_some()
            {
                fault.when.method = Some("tools/call".to_owned());
            }
        }
    }

    pub async fn close(&self) {
        self.client.close().await;
    }
}

impl Upstream for RealServer {
    fn capabilities(&self) -> Value {
        self.capabilities.clone()
    }

    fn request(&self, method: &str, params: Value) -> BoxFuture<'static, Result<Value, Value>> {
        let (client, method) = (self.client.clone(), method.to_owned());
        Box::pin(async move {
            let [name, uri] = ["name", "uri"].map(|key| params[key].as_str().unwrap_or_default());
            let arguments = params.get("arguments").cloned().unwrap_or_else(|| json!({}));
            match method.as_str() {
                "tools/list" => Ok(json!({"tools": *client.tools()})),
                "tools/call" => reply(client.call_tool(name, arguments).await),
                "resources/list" => listing("resources", client.resources().await),
                "resources/templates/list" => {
                    listing("resourceTemplates", client.resource_templates().await)
                }
                "resources/read" => reply(client.read_resource(uri).await),
                "prompts/list" => listing("prompts", client.prompts().await),
                "prompts/get" => reply(client.get_prompt(name, arguments).await),
                _ => Err(rpc_error(METHOD_NOT_FOUND, "mcp-chaos does not pass this method on")),
            }
        })
    }
}

fn listing(key: &str, items: Result<impl Serialize, Error>) -> Result<Value, Value> {
    reply(items.map(|items| json!({key: items})))
}

fn reply(outcome: Result<impl Serialize, Error>) -> Result<Value, Value> {
    outcome.map(|result| json!(result)).map_err(|error| match error.rpc() {
        Some(own) => json!(own),
        None => rpc_error(INTERNAL_ERROR, &format!("the upstream server failed: {error}")),
    })
}

fn rpc_error(code: i32, message: &str) -> Value {
    json!({"code": code, "message": message})
}
