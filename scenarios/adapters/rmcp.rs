//! An mcp-chaos adapter for plain rmcp. It needs the crates reqwest, serde_json and tokio, and rmcp
//! with `auth`, `client`, `transport-child-process` and `transport-streamable-http-client-reqwest`.
//!
//! Its settings are the defaults, unless the environment has `MCP_CHAOS_SETTINGS=resilient`.

use std::{
    collections::HashMap,
    env,
    error::Error,
    sync::Arc,
    time::{Duration, SystemTime},
};

use reqwest::{Url, header::HeaderMap, redirect::Policy};
use rmcp::{
    RoleClient, ServiceError,
    model::{
        CallToolRequest, CancelledNotificationParam, ProtocolVersion, RequestId, ServerResult,
    },
    service::{
        ClientInitializeError, ClientLifecycleMode, ClientServiceExt, PeerRequestOptions,
        RunningService,
    },
    transport::{
        StreamableHttpClientTransport, TokioChildProcess,
        auth::{
            AuthClient, AuthorizationCallback, AuthorizationManager, AuthorizationRequest,
            CredentialStore, InMemoryCredentialStore, OAuthState, StoredCredentials,
            WWWAuthenticateParams,
        },
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use serde_json::{Value, from_value, json};
use tokio::{io::AsyncBufReadExt, sync::Mutex, task::AbortHandle};

type Service = RunningService<RoleClient, ()>;
type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// With resilient settings, for a call that has no timeout of its own. Progress extends it.
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_TOTAL_TIMEOUT: Duration = Duration::from_secs(600);
/// Nothing listens here: `browse` reads the redirect and does not follow it.
const REDIRECT_URI: &str = "http://127.0.0.1/callback";

#[derive(Default)]
struct State {
    service: Option<Service>,
    connecting: Option<AbortHandle>,
    account: Option<Account>,
    logging_in: Option<AbortHandle>,
    /// rmcp's id for each call in flight, by the harness's.
    calls: HashMap<Value, RequestId>,
}

impl State {
    /// rmcp fails the request that needs a login, and leaves the login to the application.
    fn start_login(&mut self, challenge: String) {
        if let Some(account) = self.account.clone()
            && self.logging_in.as_ref().is_none_or(AbortHandle::is_finished)
        {
            let login = tokio::spawn(async move {
                if let Err(error) = account.log_in(&challenge).await {
                    eprintln!("the login failed: {error}");
                }
            });
            self.logging_in = Some(login.abort_handle());
        }
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn main() -> Fallible<()> {
    let is_resilient = env::var("MCP_CHAOS_SETTINGS").is_ok_and(|name| name == "resilient");
    let mut features = vec!["stdio", "http", "cancel", "oauth", "shared-store"];
    features.extend(is_resilient.then_some("progress"));
    let mut ready = json!({
        "event": "ready", "protocol": 1, "name": "rmcp", "version": "3.16",
        "features": features, "honours": ["timeout_ms"],
        "revisions": ProtocolVersion::KNOWN_VERSIONS,
    });
    if is_resilient {
        ready["name"] = json!("rmcp-resilient");
        ready["package"] = json!("rmcp");
        ready["settings"] = json!({
            "timeout": format!("{TIMEOUT:?}"),
            "reset_timeout_on_progress": true,
            "max_total_timeout": format!("{MAX_TOTAL_TIMEOUT:?}"),
        });
    }
    println!("{ready}");
    let state = Arc::new(Mutex::new(State::default()));
    let mut lines = tokio::io::BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let (request, state): (Value, _) = (serde_json::from_str(&line)?, state.clone());
        tokio::spawn(async move {
            match perform(&request, &state, is_resilient).await {
                Ok(value) => println!("{}", json!({"id": request["id"], "ok": value})),
                Err(error) => {
                    let challenge = error.downcast_ref().and_then(ServiceError::auth_challenge);
                    // Nobody logs in for the sake of a cancellation.
                    if let Some(challenge) = challenge.filter(|_| request["op"] != "cancel") {
                        state.lock().await.start_login(challenge.to_owned());
                    }
                    println!("{}", json!({"id": request["id"], "error": error.to_string()}))
                }
            }
        });
    }
    Ok(())
}

async fn perform(request: &Value, state: &Mutex<State>, is_resilient: bool) -> Fallible<Value> {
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
            let account = Account::new(request).await?;
            state.lock().await.account = account.clone();
            let attempt = tokio::spawn(connect(request["server"].clone(), account));
            state.lock().await.connecting = Some(attempt.abort_handle());
            let service = attempt.await??;
            state.lock().await.service = Some(service);
        }
        Some("store-tokens") => {
            let account = state.lock().await.account.clone().ok_or("not connected")?;
            account.store_tokens(&request["oauth"]).await?;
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
            if is_resilient && options.timeout.is_none() {
                options.timeout = Some(TIMEOUT);
                options.reset_timeout_on_progress = true;
                options.max_total_timeout = Some(MAX_TOTAL_TIMEOUT);
            }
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
            let State { service, connecting, logging_in, .. } =
                std::mem::take(&mut *state.lock().await);
            connecting.iter().chain(&logging_in).for_each(AbortHandle::abort);
            if let Some(service) = service {
                service.cancel().await?;
            }
        }
        _ => return Err("unknown operation".into()),
    }
    Ok(Value::Null)
}

async fn connect(server: Value, account: Option<Account>) -> Fallible<Service> {
    let Some(account) = account else { return open(&server, None).await };
    account.client.auth_manager.lock().await.initialize_from_store().await?;
    let error = match open(&server, Some(&account)).await {
        Ok(service) => return Ok(service),
        Err(error) => error,
    };
    // rmcp's documentation has the application log in with the challenge, and then connect again.
    let Some(challenge) = error.downcast_ref().and_then(ClientInitializeError::auth_challenge)
    else {
        return Err(error);
    };
    account.log_in(challenge).await?;
    open(&server, Some(&account)).await
}

async fn open(server: &Value, account: Option<&Account>) -> Fallible<Service> {
    let strings = |key: &str| {
        from_value::<Option<HashMap<String, String>>>(server[key].clone())
            .map(Option::unwrap_or_default)
    };
    let mode = ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        legacy_version: None,
    };
    if let Some(url) = server["url"].as_str() {
        let headers: HeaderMap = TryFrom::try_from(&strings("headers")?)?;
        let headers = headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
        let config = StreamableHttpClientTransportConfig::with_uri(url).custom_headers(headers);
        if let Some(account) = account {
            let transport =
                StreamableHttpClientTransport::with_client(account.client.clone(), config);
            return Ok(().serve_with_lifecycle(transport, mode).await?);
        }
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

/// The application's side of OAuth: a store in memory, and a user who approves every login.
#[derive(Clone)]
struct Account {
    url: Url,
    store: InMemoryCredentialStore,
    client: AuthClient<reqwest::Client>,
}

impl Account {
    /// There is none unless the `connect` request has `oauth`.
    async fn new(connect: &Value) -> Fallible<Option<Self>> {
        let Some((url, tokens)) = connect["server"]["url"].as_str().zip(connect.get("oauth"))
        else {
            return Ok(None);
        };
        let (url, store) = (Url::parse(url)?, InMemoryCredentialStore::new());
        // rmcp's default client, which is private, keeps no idle sockets either.
        let http = reqwest::Client::builder().pool_max_idle_per_host(0).build()?;
        let client = AuthClient::new(http, manager(&url, &store).await?);
        let account = Self { url, store, client };
        account.store_tokens(tokens).await?;
        Ok(Some(account))
    }

    /// Plays an earlier login, or another process. The issuer is at the MCP server's origin.
    async fn store_tokens(&self, given: &Value) -> Fallible<()> {
        let Some(client_id) = given["client_id"].as_str() else { return Ok(()) };
        let tokens = from_value(json!({
            "token_type": "Bearer",
            "access_token": given["access_token"],
            "refresh_token": given["refresh_token"],
            "expires_in": given["expires_in_ms"].as_u64().map(|ms| ms / 1000),
        }))?;
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
        let credentials = StoredCredentials::new(client_id.into(), Some(tokens), vec![], Some(now))
            .with_issuer(Some(self.url.origin().ascii_serialization()));
        Ok(self.store.save(credentials).await?)
    }

    async fn log_in(&self, challenge: &str) -> Fallible<()> {
        let wanted = WWWAuthenticateParams::parse(challenge, &self.url);
        let in_use = &self.client.auth_manager;
        if let (true, Some(scope)) = (wanted.is_insufficient_scope(), &wanted.scope) {
            let page = in_use.lock().await.request_scope_upgrade(scope).await?;
            let AuthorizationCallback { code, csrf_token, issuer, .. } =
                AuthorizationCallback::from_redirect_url(&browse(&page).await?)?;
            let in_use = in_use.lock().await;
            in_use
                .exchange_code_for_token_with_issuer(&code, &csrf_token, issuer.as_deref())
                .await?;
            return Ok(());
        }
        let mut login = OAuthState::Unauthorized(manager(&self.url, &self.store).await?);
        login
            .start_authorization(AuthorizationRequest::new(REDIRECT_URI).with_challenge(challenge))
            .await?;
        let callback = browse(&login.get_authorization_url().await?).await?;
        login.handle_callback_url(&callback).await?;
        *in_use.lock().await =
            login.into_authorization_manager().ok_or("the login did not finish")?;
        Ok(())
    }
}

async fn manager(url: &Url, store: &InMemoryCredentialStore) -> Fallible<AuthorizationManager> {
    let mut manager = AuthorizationManager::new(url.clone()).await?;
    manager.set_credential_store(store.clone());
    Ok(manager)
}

/// Plays the user and the browser. Returns the URL that the login page redirects to.
async fn browse(url: &str) -> Fallible<String> {
    println!("{}", json!({"event": "login"}));
    let browser = reqwest::Client::builder().redirect(Policy::none()).no_proxy().build()?;
    let page = browser.get(url).send().await?.error_for_status()?;
    Ok(page.headers().get("location").ok_or("the login page did not redirect")?.to_str()?.into())
}
