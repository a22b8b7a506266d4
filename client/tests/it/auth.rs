use std::{io, sync::Arc, time::Duration};

use futures::future::{BoxFuture, join};
use mcp_fault_servers::{
    Builder, Event, Fault, FaultServer, OAuthSettings, Settings, Span, Trigger,
    event::{Grant, Outcome},
    fault::{OAuthEndpoint, Override, Phase, RpcError, Stall, Stalled},
};
use mcp_resilient_client::{
    Client, Error, Policy,
    auth::{Credentials, FileStore, Login, MemoryStore, OAuth, TokenStore},
    config::ServerConfig,
    env::Environment,
};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tracing_test::traced_test;

use crate::world::{World, sleep_secs};

const URL: &str = "http://a/mcp";
const PAST_EXPIRY: u64 = 3_700;

fn with_oauth(server: Builder) -> Builder {
    server.settings(Settings::default().oauth(OAuthSettings::default()))
}

fn token_endpoint() -> Trigger {
    Trigger::default().oauth(OAuthEndpoint::Token)
}

fn logged_in(server: &FaultServer) -> Credentials {
    let tokens = server.authorize().unwrap();
    Credentials::new(tokens.client_id, tokens.access_token).refresh_token(tokens.refresh_token)
}

fn store_with(credentials: Credentials) -> MemoryStore {
    let store = MemoryStore::default();
    store.insert(URL, credentials);
    store
}

async fn connect(world: &Arc<World>, oauth: OAuth) -> Result<Client, Error> {
    world.builder().oauth(oauth).connect("a", ServerConfig::http(URL)).await
}

async fn echo(client: &Client) {
    client.call_tool("echo", json!({"text": "hi"})).await.unwrap();
}

fn web_page() -> Override {
    Override::default().status(200).header("content-type", "text/html").body("<html>Sign in</html>")
}

/// A person who consents to a login after this many seconds.
struct FakeLogin(Arc<World>, u64);

impl Login for FakeLogin {
    fn redirect_uri(&self) -> String {
        "http://127.0.0.1/callback".into()
    }

    fn authorize<'a>(&'a self, _: &'a str, page: &'a str) -> BoxFuture<'a, Result<String, String>> {
        Box::pin(async move {
            sleep_secs(self.1).await;
            let target = page.strip_prefix("http://a").unwrap();
            let request = format!("GET {target} HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n");
            let (mut socket, mut response) = (self.0.dial("a", 80).await.unwrap(), String::new());
            socket.write_all(request.as_bytes()).await.unwrap();
            socket.read_to_string(&mut response).await.unwrap();
            let mut headers = response.lines().filter_map(|line| line.split_once(": "));
            Ok(headers
                .find(|(name, _)| name.eq_ignore_ascii_case("location"))
                .unwrap()
                .1
                .to_owned())
        })
    }
}

/// The refreshes that were granted, and those that were not.
fn refreshes(world: &World) -> (usize, usize) {
    let count = |granted| {
        world.count(|event| match event {
            Event::Grant { grant: Grant::Refresh, outcome, .. } => {
                (*outcome == Outcome::Granted) == granted
            }
            _ => false,
        })
    };
    (count(true), count(false))
}

#[tokio::test(start_paused = true)]
async fn two_clients_of_one_server_share_a_refresh() {
    let world = World::new();
    let oauth = OAuth::default().store(store_with(logged_in(&world.serve("a", with_oauth))));
    sleep_secs(PAST_EXPIRY).await;
    let (first, second) = join(connect(&world, oauth.clone()), connect(&world, oauth)).await;
    join(echo(&first.unwrap()), echo(&second.unwrap())).await;
    assert_eq!(refreshes(&world), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn tokens_that_another_process_refreshed_are_taken_from_the_store() {
    let world = World::new();
    let store = store_with(logged_in(&world.serve("a", with_oauth)));
    let ours = connect(&world, OAuth::default().store(store.clone())).await.unwrap();
    sleep_secs(3_601).await;
    connect(&world, OAuth::default().store(store)).await.unwrap();
    echo(&ours).await;
    assert_eq!(refreshes(&world), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_store_that_cannot_save_does_not_bring_spent_tokens_back() {
    struct ReadOnly(MemoryStore);

    impl TokenStore for ReadOnly {
        fn load<'a>(&'a self, server: &'a str) -> BoxFuture<'a, io::Result<Option<Credentials>>> {
            self.0.load(server)
        }

        fn save<'a>(&'a self, _: &'a str, _: &'a Credentials) -> BoxFuture<'a, io::Result<()>> {
            Box::pin(async { Err(io::ErrorKind::StorageFull.into()) })
        }
    }

    let world = World::new();
    let store = ReadOnly(store_with(logged_in(&world.serve("a", with_oauth))));
    let client = connect(&world, OAuth::default().store(store)).await.unwrap();
    sleep_secs(3 * PAST_EXPIRY).await;
    echo(&client).await;
    assert_eq!(refreshes(&world), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn a_refused_refresh_leaves_the_store_alone_and_its_error_holds_no_token() {
    let world = World::new();
    let server = world.serve("a", |server| {
        let echoes = r#"{"error": "invalid_client", "error_description": "no\nfake-refresh-1"}"#;
        with_oauth(server)
            .fault(Fault::new(token_endpoint(), Override::default().status(400).body(echoes)))
    });
    let credentials = logged_in(&server);
    let store = store_with(credentials.clone());
    sleep_secs(PAST_EXPIRY).await;
    let error =
        connect(&world, OAuth::default().store(store.clone())).await.unwrap_err().to_string();
    assert!(error.contains("invalid_client: no ***"), "{error}");
    assert!(!format!("{credentials:?}").contains("fake-"));
    assert_eq!(store.load(URL).await.unwrap(), Some(credentials));
}

#[tokio::test(start_paused = true)]
async fn a_refresh_token_is_not_shown_to_another_issuer() {
    let world = World::new();
    let store =
        store_with(logged_in(&world.serve("a", with_oauth)).issuer("https://elsewhere.example"));
    sleep_secs(PAST_EXPIRY).await;
    let error = connect(&world, OAuth::default().store(store)).await.unwrap_err();
    assert!(error.to_string().contains("log in"), "{error}");
    assert_eq!(refreshes(&world), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn the_token_endpoints_retry_after_is_obeyed() {
    let world = World::new();
    let server = world.serve("a", |server| {
        let busy = Override::default().status(429).header("retry-after", "600");
        with_oauth(server).fault(Fault::new(token_endpoint().nth(1), busy))
    });
    let oauth = OAuth::default().store(store_with(logged_in(&server)));
    sleep_secs(PAST_EXPIRY).await;
    let client = world.builder().oauth(oauth).build("a", ServerConfig::http(URL));
    client.start_in_background();
    sleep_secs(599).await;
    assert_eq!(refreshes(&world), (0, 0));
    sleep_secs(400).await;
    echo(&client).await;
}

#[tokio::test(start_paused = true)]
async fn credentials_stored_after_parking_are_used_at_the_next_reconnect() {
    let (world, store) = (World::new(), MemoryStore::default());
    let server = world.serve("a", with_oauth);
    let client = world
        .builder()
        .oauth(OAuth::default().store(store.clone()))
        .build("a", ServerConfig::http(URL));
    assert!(client.start().await.unwrap_err().to_string().contains("log in"));
    let saved = serde_json::to_string(&logged_in(&server)).unwrap();
    store.insert(URL, serde_json::from_str(&saved).unwrap());
    client.reconnect();
    echo(&client).await;
    assert!(
        serde_json::from_str::<Credentials>(&saved.replace(r#""format":"1""#, r#""format":"2""#))
            .is_err()
    );
}

#[tokio::test(start_paused = true)]
async fn a_web_page_at_the_handshake_leads_to_a_login_if_somebody_can_log_in() {
    for can_log_in in [true, false] {
        let world = World::new();
        world.serve("a", |server| {
            with_oauth(server).fault(Fault::new(Trigger::default().nth(1), web_page()))
        });
        if can_log_in {
            echo(
                &connect(&world, OAuth::default().login(FakeLogin(world.clone(), 0)))
                    .await
                    .unwrap(),
            )
            .await;
        } else {
            let error = connect(&world, OAuth::default()).await.unwrap_err().to_string();
            assert!(error.contains("text/html"), "{error}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_answered_with_a_web_page_is_not_sent_again_with_a_token() {
    let (world, store) = (World::new(), MemoryStore::default());
    let server = world.serve("a", |server| {
        server.fault(Fault::new(
            Trigger::default().tool("charge").nth(1).phase(Phase::After),
            web_page(),
        ))
    });
    let client = connect(&world, OAuth::default().store(store.clone())).await.unwrap();
    store.insert(URL, Credentials::new("me", "a-token"));
    let outcome = client.call_tool("charge", json!({})).await;
    assert_eq!(server.ledger().values().sum::<u64>(), 1);
    assert!(outcome.unwrap_err().may_have_run());
}

#[tokio::test(start_paused = true)]
async fn a_close_or_an_edit_during_a_refresh_does_not_lose_the_new_tokens() {
    for closes in [true, false] {
        let world = World::new();
        let server = world.serve("a", |server| {
            let slow = Stall::default().what(Stalled::Headers).lasting(Span::from_secs(3));
            with_oauth(server).fault(Fault::new(token_endpoint().phase(Phase::After), slow))
        });
        let store = store_with(logged_in(&server));
        sleep_secs(PAST_EXPIRY).await;
        let client = world
            .builder()
            .oauth(OAuth::default().store(store.clone()))
            .build("a", ServerConfig::http(URL));
        client.start_in_background();
        sleep_secs(1).await;
        if closes {
            client.close().await;
        } else {
            client.reconfigure(ServerConfig::http(URL).header("x-team", "blue"));
            echo(&client).await;
        }
        connect(&world, OAuth::default().store(store)).await.unwrap();
        assert_eq!(refreshes(&world), (1, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_close_waits_only_so_long_for_a_refresh_that_hangs() {
    let world = World::new();
    let server = world.serve("a", |server| {
        with_oauth(server)
            .fault(Fault::new(token_endpoint(), Stall::default().what(Stalled::Headers)))
    });
    let oauth = OAuth::default().store(store_with(logged_in(&server)));
    sleep_secs(PAST_EXPIRY).await;
    let client = world.builder().oauth(oauth).build("a", ServerConfig::http(URL));
    client.start_in_background();
    sleep_secs(1).await;
    let asked = tokio::time::Instant::now();
    let ((), late) = join(client.close(), client.call_tool("echo", json!({}))).await;
    assert_eq!(asked.elapsed().as_secs(), 5);
    assert!(!late.unwrap_err().may_have_run());
}

#[tokio::test(start_paused = true)]
async fn a_login_may_take_as_long_as_the_policy_says() {
    let world = World::new();
    world.serve("a", with_oauth);
    let builder =
        world.builder().policy(Policy::default().login_timeout(Duration::from_secs(1_800)));
    let oauth = OAuth::default().login(FakeLogin(world.clone(), 900));
    builder.oauth(oauth).connect("a", ServerConfig::http(URL)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_token_that_the_server_echoes_is_masked_in_every_form_of_the_error() {
    let world = World::new();
    world.serve("a", |server| {
        let echoes = Override::default().error(RpcError::new(-32603, "hunter2 is over its quota"));
        server.fault(Fault::new(Trigger::default().tool("echo"), echoes))
    });
    let client =
        connect(&world, OAuth::default().store(store_with(Credentials::new("me", "hunter2"))))
            .await
            .unwrap();
    let error = client.call_tool("echo", json!({})).await.unwrap_err();
    assert_eq!(error.rpc().unwrap().message, "[redacted] is over its quota");
    assert!(!format!("{error} {error:?}").contains("hunter2"), "{error:?}");
}

#[tokio::test(start_paused = true)]
#[traced_test]
async fn oauth_discovery_does_not_log_the_servers_url() {
    let (world, store, url) = (World::new(), MemoryStore::default(), "http://a/mcp?key=hunter2");
    let server = world.serve("a", |server| {
        let challenge = r#"Bearer resource_metadata="ftp://a/metadata""#;
        let refusal = Override::default().status(401).header("www-authenticate", challenge);
        with_oauth(server).fault(Fault::new(Trigger::default(), refusal))
    });
    store.insert(url, logged_in(&server));
    world
        .builder()
        .oauth(OAuth::default().store(store))
        .connect("a", ServerConfig::http(url))
        .await
        .unwrap_err();
    assert!(logs_contain("parked") && !logs_contain("hunter2"));
}

#[tokio::test(start_paused = true)]
#[traced_test]
async fn a_token_that_the_server_echoes_stays_out_of_rmcps_log() {
    let world = World::new();
    world.serve("a", |server| {
        let echoes = Override::default().error(RpcError::new(-32603, "hunter2 is over its quota"));
        server.fault(Fault::new(Trigger::default().tool("echo"), echoes))
    });
    let store = store_with(Credentials::new("me", "hunter2"));
    let client = connect(&world, OAuth::default().store(store)).await.unwrap();
    client.call_tool("echo", json!({})).await.unwrap_err();
    let log = tracing_test::internal::global_buf().lock().unwrap().clone();
    assert!(!String::from_utf8_lossy(&log).contains("hunter2"));
}

/// Two stores of one folder share nothing but its files, like two processes.
#[tokio::test(start_paused = true)]
async fn two_file_stores_spend_a_refresh_token_once() {
    let (world, folder) = (World::new(), tempfile::tempdir().unwrap());
    let server = world.serve("a", |server| {
        let strict = Settings::default().oauth(OAuthSettings::default().revoke_on_reuse(true));
        let slow = Stall::default().what(Stalled::Headers).lasting(Span::from_secs(1));
        server.settings(strict).fault(Fault::new(token_endpoint(), slow))
    });
    FileStore::new(folder.path()).save(URL, &logged_in(&server)).await.unwrap();
    sleep_secs(PAST_EXPIRY).await;
    let process = || connect(&world, OAuth::default().store(FileStore::new(folder.path())));
    let (first, second) = join(process(), process()).await;
    join(echo(&first.unwrap()), echo(&second.unwrap())).await;
    assert_eq!(refreshes(&world), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_provider_that_does_not_name_pkce_gets_no_login() {
    let world = World::new();
    world.serve("a", |server| {
        let without = Override::default().remove(vec!["/code_challenge_methods_supported".into()]);
        let metadata = Trigger::default().oauth(OAuthEndpoint::Metadata);
        with_oauth(server).fault(Fault::new(metadata, without))
    });
    let error = connect(&world, OAuth::default().login(FakeLogin(world.clone(), 0))).await;
    let error = error.unwrap_err().to_string();
    assert!(error.contains("code_challenge_methods_supported"), "{error}");
    assert_eq!(world.count(|event| matches!(event, Event::Grant { .. })), 0);
}

#[tokio::test(start_paused = true)]
async fn an_error_in_the_callback_is_shown_only_if_the_provider_sent_it() {
    struct Denies(&'static str);

    impl Login for Denies {
        fn redirect_uri(&self) -> String {
            "http://127.0.0.1/callback".into()
        }

        fn authorize<'a>(
            &'a self,
            _: &'a str,
            _: &'a str,
        ) -> BoxFuture<'a, Result<String, String>> {
            Box::pin(async { Ok(format!("{}?error=phone_us&iss={}", self.redirect_uri(), self.0)) })
        }
    }

    for (issuer, is_shown) in [("http://a", true), ("http://b", false)] {
        let world = World::new();
        world.serve("a", with_oauth);
        let error = connect(&world, OAuth::default().login(Denies(issuer))).await.unwrap_err();
        assert_eq!(error.to_string().contains("phone_us"), is_shown, "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_registration_follows_a_redirect() {
    let world = World::new();
    world.serve("a", |server| {
        let moved = Override::default().status(307).header("location", "/register?again");
        let first = Trigger::default().oauth(OAuthEndpoint::Register).nth(1);
        with_oauth(server).fault(Fault::new(first, moved))
    });
    let began = tokio::time::Instant::now();
    echo(&connect(&world, OAuth::default().login(FakeLogin(world.clone(), 0))).await.unwrap())
        .await;
    assert!(began.elapsed() < Duration::from_millis(100), "it took a second attempt");
}
