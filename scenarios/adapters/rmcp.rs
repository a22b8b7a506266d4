//! An mcp-chaos adapter for plain rmcp. It needs the crates http, serde_json and tokio, and rmcp
//! with `client`, `transport-child-process` and `transport-streamable-http-client-reqwest`.

use std::{collections::HashMap, error::Error, sync::Arc, time::Duration};

use rmcp::{
    RoleClient,
    model::{
        CallToolRequest, CancelledNotificationParam, ProtocolVersion, RequestId, ServerResult,
    },
    service::{ClientLifecycleMode, ClientServiceExt, PeerRequestOptions, RunningService},
    transport::{
        StreamableHttpClientTransport, TokioChildProcess,
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use serde_json::{Value, from_value, json};
use tokio::{io::AsyncBufReadExt, sync::Mutex};

type Service = RunningService<RoleClient, ()>;
type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

#[derive(Default)]
struct State {
    service: Option<Service>,
    connecting: Option<tokio::task::AbortHandle>,
    /// rmcp's id for each call in flight, by the harness's.
    calls: HashMap<Value, RequestId>,
}

#[tokio::main(flavor = "current_thread")]
pub async fn main() -> Fallible<()> {
    let ready = json!({
        "event": "ready", "protocol": 1, "name": "rmcp", "version": "3.16",
        "features": ["stdio", "http", "cancel"], "honours": ["timeout_ms"],
        "revisions": ProtocolVersion::KNOWN_VERSIONS,
    });
    println!("{ready}");
    let state = Arc::new(Mutex::new(State::default()));
    let mut lines = tokio::io::BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let (request, state): (Value, _) = (serde_json::from_str(&line)?, state.clone());
        tokio::spawn(async move {
            match perform(&request, &state).await {
                Ok(value) => println!("{}", json!({"id": request["id"], "ok": value})),
                Err(error) => {
                    println!("{}", json!({"id": request["id"], "error": error.to_string()}))
                }
            }
        });
    }
    Ok(())
}

async fn perform(request: &Value, state: &Mutex<State>) -> Fallible<Value> {
    let peer = async || {
        state
            .lock()
            .await
            .service
            .as_ref()
            .map(|service| service.peer().clone())
            .ok_or("not connected")
    };
    match request["op"].as_str() {
        Some("connect") => {
            let attempt = tokio::spawn(connect(request["server"].clone()));
            state.lock().await.connecting = Some(attempt.abort_handle());
            let service = attempt.await??;
            state.lock().await.service = Some(service);
        }
        Some("tools") => {
            return Ok(peer()
                .await?
                .list_all_tools()
                .await?
                .iter()
                .map(|tool| json!(tool.name))
                .collect());
        }
        Some("call") => {
            let params =
                from_value(json!({"name": request["tool"], "arguments": request["arguments"]}))?;
            let mut options = PeerRequestOptions::no_options();
            options.timeout = request["timeout_ms"].as_u64().map(Duration::from_millis);
            let call = peer()
                .await?
                .send_cancellable_request(CallToolRequest::new(params).into(), options)
                .await?;
            state.lock().await.calls.insert(request["id"].clone(), call.id.clone());
            let result = call.await_response().await;
            state.lock().await.calls.remove(&request["id"]);
            // As `Peer::call_tool` does, which takes no timeout.
            let ServerResult::CallToolResult(result) = result? else {
                return Err("unexpected response".into());
            };
            return Ok(json!(result));
        }
        Some("cancel") => {
            let id = state.lock().await.calls.remove(&request["target"]).ok_or("no such call")?;
            peer().await?.notify_cancelled(CancelledNotificationParam::new(Some(id), None)).await?;
        }
        Some("close") => {
            let State { service, connecting, .. } = std::mem::take(&mut *state.lock().await);
            connecting.inspect(|attempt| attempt.abort());
            if let Some(service) = service {
                service.cancel().await?;
            }
        }
        _ => return Err("unknown operation".into()),
    }
    Ok(Value::Null)
}

async fn connect(server: Value) -> Fallible<Service> {
    let strings = |key: &str| {
        from_value::<Option<HashMap<String, String>>>(server[key].clone())
            .map(Option::unwrap_or_default)
    };
    let mode = ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        legacy_version: None,
    };
    if let Some(url) = server["url"].as_str() {
        let headers: http::HeaderMap = TryFrom::try_from(&strings("headers")?)?;
        let headers = headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
        let config = StreamableHttpClientTransportConfig::with_uri(url).custom_headers(headers);
        return Ok(
            ().serve_with_lifecycle(StreamableHttpClientTransport::from_config(config), mode)
                .await?,
        );
    }
    let mut command =
        tokio::process::Command::new(server["command"].as_str().ok_or("the entry has no command")?);
    command.args(from_value::<Vec<String>>(server["args"].clone())?).envs(strings("env")?);
    Ok(().serve_with_lifecycle(TokioChildProcess::new(command)?, mode).await?)
}
