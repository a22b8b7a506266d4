//! The fake OAuth server.

use mcp_fault_servers::Transport;
use serde_json::Value;

use crate::rig::*;

/// The example of RFC 7636, appendix B.
const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

fn rig(faults: &str) -> Rig {
    Rig::on(Transport::Http, HANDSHAKE, &format!("server.oauth.token_lifetime = '1m'\n{faults}"))
}

async fn redeem(rig: &Rig, form: &str) -> Value {
    let response = rig.request("POST /token", "", &format!("{form}&resource=r")).await.read().await;
    serde_json::from_str(field(&response, "\r\n\r\n")).unwrap()
}

async fn handshake(rig: &Rig, token: &str) -> String {
    let headers = format!("{POST_HEADERS}authorization: Bearer {token}\r\n");
    rig.request("POST /mcp", &headers, &initialize().to_string()).await.read().await
}

#[tokio::test(start_paused = true)]
async fn a_login_leads_from_the_challenge_to_a_token() {
    let rig = rig("");
    let challenge = handshake(&rig, "unknown").await;
    let metadata = field(&challenge, "resource_metadata=\"http://server").trim_end_matches('"');
    assert_has(
        &rig.request(&format!("GET {metadata}"), "", "").await.read().await,
        &["authorization_servers"],
    );
    let mut registration =
        rig.request("POST /register", "", r#"{"redirect_uris":["http://localhost/done"]}"#).await;
    assert_has(&registration.read().await, &["201", "client_id"]);

    let query = "response_type=code&redirect_uri=http://localhost/done&state=s&resource=r&code_challenge_method=S256";
    let login = format!("GET /authorize?{query}&code_challenge={CHALLENGE}");
    let redirect = rig.request(&login, "", "").await.read().await;
    let (code, _) =
        field(&redirect, "location: http://localhost/done?").split_once("&state=s").unwrap();
    let form = format!("grant_type=authorization_code&{code}&code_verifier=");
    assert_eq!(redeem(&rig, &format!("{form}wrong")).await["error"], "invalid_request");
    let tokens = redeem(&rig, &format!("{form}{VERIFIER}")).await;
    assert_eq!(redeem(&rig, &format!("{form}{VERIFIER}")).await["error"], "invalid_grant");
    assert_has(&handshake(&rig, tokens["access_token"].as_str().unwrap()).await, &["200 OK"]);

    assert_eq!(rig.violations(), [""; 0]);
    assert!(!format!("{:?}", rig.events()).contains("fake-"), "a credential is in an event");
}

#[tokio::test(start_paused = true)]
async fn tokens_expire_and_a_refresh_token_works_once() {
    let rig = rig("");
    let tokens = rig.server.authorize().unwrap();
    wait(60_000).await;
    assert_has(&handshake(&rig, &tokens.access_token).await, &["401", "invalid_token"]);
    let form = format!("grant_type=refresh_token&refresh_token={}", tokens.refresh_token);
    assert_eq!(redeem(&rig, &form).await["expires_in"], 60);
    assert_eq!(redeem(&rig, &form).await["error"], "invalid_grant");
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_token_endpoint_spends_no_token() {
    let rig = rig(
        "[[fault]]\nwhen = { oauth = 'token', nth = 1 }\ndo.override = { status = 503, body = '{}' }",
    );
    let form = format!(
        "grant_type=refresh_token&refresh_token={}",
        rig.server.authorize().unwrap().refresh_token
    );
    assert!(redeem(&rig, &form).await["access_token"].is_null());
    assert!(redeem(&rig, &form).await["access_token"].is_string());
}

#[tokio::test(start_paused = true)]
async fn missing_safeguards_are_named() {
    let rig = rig("");
    rig.request("GET /authorize?response_type=code", "", "").await;
    rig.request("POST /token", "", "grant_type=refresh_token").await;
    rig.request("GET /mcp?access_token=t", "", "").await;
    assert_eq!(rig.violations(), ["pkce-missing", "resource-missing", "token-in-query"]);
}

#[tokio::test(start_paused = true)]
async fn a_form_for_an_endpoint_that_is_not_there_is_not_recorded() {
    let rig = Rig::on(Transport::Http, HANDSHAKE, "server.bearer = 'static'");
    let form = "grant_type=refresh_token&refresh_token=s3cret";
    assert_has(&rig.request("POST /token", "", form).await.read().await, &["404"]);
    assert!(!format!("{:?}", rig.events()).contains("s3cret"));
}
