//! The fake OAuth server.

use mcp_fault_servers::Transport;
use serde_json::Value;

use crate::fixture::*;

/// The example of RFC 7636, appendix B.
const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

fn fixture(faults: &str) -> Fixture {
    Fixture::on(
        Transport::Http,
        HANDSHAKE,
        &format!("server.oauth.token_lifetime = '1m'\n{faults}"),
    )
}

async fn redeem(fixture: &Fixture, form: &str) -> Value {
    let response =
        fixture.request("POST /token", "", &format!("{form}&resource=r")).await.read().await;
    serde_json::from_str(field(&response, "\r\n\r\n")).unwrap()
}

async fn handshake(fixture: &Fixture, token: &str) -> String {
    let headers = format!("{POST_HEADERS}authorization: Bearer {token}\r\n");
    fixture.request("POST /mcp", &headers, &initialize().to_string()).await.read().await
}

#[tokio::test(start_paused = true)]
async fn a_login_leads_from_the_challenge_to_a_token() {
    let fixture = fixture("");
    let challenge = handshake(&fixture, "unknown").await;
    let metadata = field(&challenge, "resource_metadata=\"http://server").trim_end_matches('"');
    assert_has(
        &fixture.request(&format!("GET {metadata}"), "", "").await.read().await,
        &["authorization_servers"],
    );
    let mut registration = fixture
        .request("POST /register", "", r#"{"redirect_uris":["http://localhost/done"]}"#)
        .await;
    assert_has(&registration.read().await, &["201", "client_id"]);

    let query = "response_type=code&redirect_uri=http://localhost/done&state=s&resource=r&\
                 code_challenge_method=S256";
    let login = format!("GET /authorize?{query}&code_challenge={CHALLENGE}");
    let redirect = fixture.request(&login, "", "").await.read().await;
    let (code, _) =
        field(&redirect, "location: http://localhost/done?").split_once("&state=s").unwrap();
    let form = format!("grant_type=authorization_code&{code}&code_verifier=");
    assert_eq!(redeem(&fixture, &format!("{form}wrong")).await["error"], "invalid_request");
    let tokens = redeem(&fixture, &format!("{form}{VERIFIER}")).await;
    assert_eq!(redeem(&fixture, &format!("{form}{VERIFIER}")).await["error"], "invalid_grant");
    assert_has(&handshake(&fixture, tokens["access_token"].as_str().unwrap()).await, &["200 OK"]);

    assert_eq!(fixture.violations(), [""; 0]);
    assert!(!format!("{:?}", fixture.events()).contains("fake-"), "a credential is in an event");
}

#[tokio::test(start_paused = true)]
async fn tokens_expire_and_a_refresh_token_works_once() {
    let fixture = fixture("");
    let tokens = fixture.server.authorize().unwrap();
    wait(60_000).await;
    assert_has(&handshake(&fixture, &tokens.access_token).await, &["401", "invalid_token"]);
    let form = format!("grant_type=refresh_token&refresh_token={}", tokens.refresh_token);
    assert_eq!(redeem(&fixture, &form).await["expires_in"], 60);
    assert_eq!(redeem(&fixture, &form).await["error"], "invalid_grant");
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_token_endpoint_spends_no_token() {
    let fixture = fixture(
        "[[fault]]\nwhen = { oauth = 'token', nth = 1 }\n\
         do.override = { status = 503, body = '{}' }",
    );
    let form = format!(
        "grant_type=refresh_token&refresh_token={}",
        fixture.server.authorize().unwrap().refresh_token
    );
    assert!(redeem(&fixture, &form).await["access_token"].is_null());
    assert!(redeem(&fixture, &form).await["access_token"].is_string());
}

#[tokio::test(start_paused = true)]
async fn missing_safeguards_are_named() {
    let fixture = fixture("");
    fixture.request("GET /authorize?response_type=code", "", "").await;
    fixture.request("POST /token", "", "grant_type=refresh_token").await;
    fixture.request("GET /mcp?access_token=t", "", "").await;
    assert_eq!(fixture.violations(), ["pkce-missing", "resource-missing", "token-in-query"]);
}

#[tokio::test(start_paused = true)]
async fn a_form_for_an_endpoint_that_is_not_there_is_not_recorded() {
    let fixture = Fixture::on(Transport::Http, HANDSHAKE, "server.bearer = 'static'");
    let form = "grant_type=refresh_token&refresh_token=s3cret";
    assert_has(&fixture.request("POST /token", "", form).await.read().await, &["404"]);
    assert!(!format!("{:?}", fixture.events()).contains("s3cret"));
}
