//! The application that the official conformance suite starts for each of its client scenarios.
//!
//! It does the same in all of them: it uses everything that the server offers.

use std::{env, time::Duration};

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use mcp_resilient_client::{
    Client, Handlers, Policy,
    auth::{Login, OAuth},
    config::{OAuthConfig, ServerConfig},
    model::{ElicitResult, ElicitationAction, Tool},
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use url::{Position, Url};

/// The suite expects this one, and never fetches it.
const CLIENT_METADATA_URL: &str = "https://conformance-test.local/client-metadata.json";

pub async fn run(url: &str) -> Result<()> {
    let context: Value =
        env::var("MCP_CONFORMANCE_CONTEXT").map_or(Ok(json!({})), |text| text.parse())?;
    let mut identity = OAuthConfig::default().client_metadata_url(CLIENT_METADATA_URL);
    if let (Some(id), Some(secret)) =
        (context["client_id"].as_str(), context["client_secret"].as_str())
    {
        identity = identity.client_id(id).client_secret(secret);
    }
    let accept = |_: &str, _| async {
        Ok(ElicitResult::new(ElicitationAction::Accept).with_content(json!({})))
    };
    let client = Client::builder()
        // The suite serves dozens of clients at once from one thread, and can be slow to answer the
        // first request.
        .policy(Policy::default().discover_timeout(Duration::from_secs(30)))
        .handlers(Handlers::default().elicitation(accept))
        .oauth(OAuth::default().login(Consent))
        .connect("conformance", ServerConfig::http(url).oauth(identity))
        .await?;
    let outcome = exercise(&client, &context).await;
    client.close().await;
    outcome
}

async fn exercise(client: &Client, context: &Value) -> Result<()> {
    let tools = client.tools();
    let calls = match context["toolCalls"].as_array() {
        Some(calls) => calls.clone(),
        None => tools
            .iter()
            .map(|tool| json!({"name": tool.name, "arguments": arguments(tool, &tools)}))
            .collect(),
    };
    for call in calls {
        client
            .call_tool(
                call["name"].as_str().context("a call has no name")?,
                call["arguments"].clone(),
            )
            .await?;
    }
    for resource in client.resources().await? {
        client.read_resource(&resource.uri).await?;
    }
    for prompt in client.prompts().await? {
        client.get_prompt(&prompt.name, Value::Null).await?;
    }
    Ok(())
}

/// A value for each plain parameter. One called `schema` gets the first tool's schema, which the
/// suite wants echoed.
fn arguments(tool: &Tool, all: &[Tool]) -> Value {
    let parameters =
        tool.input_schema.get("properties").and_then(Value::as_object).into_iter().flatten();
    let argument = |(name, schema): (&String, &Value)| {
        let value = match schema["type"].as_str()? {
            _ if name == "schema" => json!(all[0].input_schema),
            "number" | "integer" => json!(2),
            "string" => json!("text"),
            _ => return None,
        };
        Some((name.clone(), value))
    };
    Value::Object(parameters.filter_map(argument).collect())
}

/// A user who consents at once: the suite's login page redirects straight back.
struct Consent;

impl Login for Consent {
    fn redirect_uri(&self) -> String {
        "http://localhost:3000/callback".into()
    }

    fn authorize<'a>(&'a self, _: &'a str, page: &'a str) -> BoxFuture<'a, Result<String, String>> {
        Box::pin(async { redirect_from(page).await.map_err(|error| error.to_string()) })
    }
}

async fn redirect_from(page: &str) -> Result<String> {
    let page = Url::parse(page)?;
    let (target, host) = (&page[Position::BeforePath..], page.authority());
    let mut socket = TcpStream::connect(host).await?;
    socket
        .write_all(
            format!("GET {target} HTTP/1.1\r\nhost: {host}\r\nconnection: close\r\n\r\n")
                .as_bytes(),
        )
        .await?;
    let mut response = String::new();
    socket.read_to_string(&mut response).await?;
    let location = response.lines().find_map(|line| line.strip_prefix("Location: "));
    Ok(location.context("the login page did not redirect")?.to_owned())
}
