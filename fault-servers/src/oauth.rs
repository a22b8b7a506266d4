//! Bearer tokens, and the fake OAuth server that issues them.

use std::{collections::BTreeMap, fmt, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::Url;

use crate::{
    event::{Auth, Grant, Outcome},
    fault::OAuthEndpoint,
    protocol::MCP_PATH,
    settings::{OAuthSettings, Settings},
    span::Span,
    wire::http::{Reply, Request, form_value},
};

const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";
const SERVER_METADATA: &str = "/.well-known/oauth-authorization-server";
const CLIENT_ID: &str = "fault-client";

/// The credentials of a client that has already logged in.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tokens {
    /// The client's id. It has no secret.
    pub client_id: String,
    /// The bearer token.
    pub access_token: String,
    /// The token that gets the next pair.
    pub refresh_token: String,
    /// How long the access token lasts, if the server tells.
    pub expires_in: Option<Span>,
}

impl fmt::Debug for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokens").field("client_id", &self.client_id).finish_non_exhaustive()
    }
}

/// Decides who may use the MCP endpoint.
pub(crate) struct AuthServer {
    pub bearer: Option<String>,
    oauth: Option<OAuthSettings>,
    issued: u64,
    /// How often it has forgotten its clients. Until it has, it takes any client id.
    prunings: u64,
    /// When each access token expires.
    access: BTreeMap<String, (Duration, Scopes)>,
    /// Whether each refresh token is spent.
    refresh: BTreeMap<String, (bool, Scopes)>,
    codes: BTreeMap<String, Code>,
}

/// Names with spaces between them.
type Scopes = String;

struct Code {
    challenge: String,
    redirect_uri: String,
    scopes: Scopes,
    spent: bool,
}

/// The reply to a request, and the grant that it decided.
pub(crate) type Decision = (Reply, Option<(Grant, Outcome)>);

impl AuthServer {
    pub fn new(settings: &Settings) -> Self {
        Self {
            bearer: settings.bearer.clone(),
            oauth: settings.oauth.clone(),
            issued: 0,
            prunings: 0,
            access: BTreeMap::new(),
            refresh: BTreeMap::new(),
            codes: BTreeMap::new(),
        }
    }

    /// The state of the request's token, if one is needed. `tool` is the one that it calls.
    pub fn token_state(
        &self,
        request: &Request,
        tool: Option<&str>,
        now: Duration,
    ) -> Option<Auth> {
        if self.bearer.is_none() && self.oauth.is_none() {
            return None;
        }
        let credentials =
            request.headers.get("authorization").and_then(|value| value.split_once(' '));
        let Some((_, token)) =
            credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        else {
            return Some(Auth::Missing);
        };
        Some(match self.access.get(token) {
            Some((expiry, _)) if now >= *expiry => Auth::Expired,
            Some((_, scopes)) => match self.scope_of(tool) {
                Some(needed) if scopes.split(' ').all(|scope| scope != needed) => Auth::LacksScope,
                _ => Auth::Valid,
            },
            None if self.bearer.as_deref() == Some(token) => Auth::Valid,
            None => Auth::Invalid,
        })
    }

    pub fn scope_of(&self, tool: Option<&str>) -> Option<&str> {
        self.oauth.as_ref()?.scopes.get(tool?).map(String::as_str)
    }

    /// The `WWW-Authenticate` header of a 401, or of a 403 for want of this scope.
    pub fn challenge(&self, request: &Request, lacking: Option<&str>) -> String {
        let mut challenge = String::from("Bearer realm=\"mcp\"");
        if let Some(scope) = lacking {
            challenge += &format!(", error=\"insufficient_scope\", scope=\"{scope}\"");
        } else if request.headers.get("authorization").is_some() {
            challenge += ", error=\"invalid_token\"";
        }
        if self.oauth.is_some() {
            challenge += &format!(
                ", resource_metadata=\"{}{RESOURCE_METADATA}{MCP_PATH}\"",
                request.origin()
            );
        }
        challenge
    }

    pub fn expire(&mut self) {
        for (expiry, _) in self.access.values_mut() {
            *expiry = Duration::ZERO;
        }
    }

    pub fn revoke(&mut self) {
        self.access.clear();
        self.refresh.clear();
    }

    pub fn forget_clients(&mut self) {
        self.prunings += 1;
        self.revoke();
    }

    fn client_id(&self) -> String {
        match self.prunings {
            0 => CLIENT_ID.into(),
            prunings => format!("{CLIENT_ID}-{}", prunings + 1),
        }
    }

    fn check_client(&self, form: &[u8]) -> Result<(), Outcome> {
        let is_known =
            self.prunings == 0 || form_value(form, "client_id") == Some(self.client_id());
        if is_known { Ok(()) } else { Err(Outcome::UnknownClient) }
    }

    /// Redeems the newest refresh token, as another process of the same user would.
    pub fn refresh_elsewhere(&mut self, now: Duration) -> Option<Tokens> {
        let scopes = self.spend(&format!("fake-refresh-{}", self.issued)).ok()?;
        self.issue(scopes, now)
    }

    pub fn issue(&mut self, scopes: Scopes, now: Duration) -> Option<Tokens> {
        let settings = self.oauth.as_ref()?;
        self.issued += 1;
        let tokens = Tokens {
            client_id: self.client_id(),
            access_token: format!("fake-access-{}", self.issued),
            refresh_token: format!("fake-refresh-{}", self.issued),
            expires_in: settings.expires_in.then_some(settings.token_lifetime),
        };
        let expiry = now + settings.token_lifetime.duration();
        self.access.insert(tokens.access_token.clone(), (expiry, scopes.clone()));
        self.refresh.insert(tokens.refresh_token.clone(), (false, scopes));
        Some(tokens)
    }

    pub fn endpoint(&self, path: &str) -> Option<OAuthEndpoint> {
        self.oauth.as_ref()?;
        match path {
            "/register" => Some(OAuthEndpoint::Register),
            "/authorize" => Some(OAuthEndpoint::Authorize),
            "/token" => Some(OAuthEndpoint::Token),
            _ => (path == SERVER_METADATA || path.starts_with(RESOURCE_METADATA))
                .then_some(OAuthEndpoint::Metadata),
        }
    }

    pub fn serve(&mut self, endpoint: OAuthEndpoint, request: &Request, now: Duration) -> Decision {
        let (grant, decided) = match (endpoint, request.verb.as_str()) {
            (OAuthEndpoint::Metadata, "GET") => {
                return (Reply::document(200, &metadata(request)), None);
            }
            (OAuthEndpoint::Register, "POST") => {
                (Grant::Register, register(request, self.client_id()))
            }
            (OAuthEndpoint::Authorize, "GET") => (Grant::Authorize, self.authorize(request)),
            (OAuthEndpoint::Token, "POST") => {
                let (grant, redeemed) = self.redeem(&request.body);
                (grant, redeemed.and_then(|scopes| self.token_reply(scopes, now)))
            }
            _ => return (Reply::empty(405), None),
        };
        match decided {
            Ok(reply) => (reply, Some((grant, Outcome::Granted))),
            Err(outcome) => {
                let vague = self.oauth.as_ref().and_then(|it| it.dead_token_error.as_deref());
                let (status, error) = match (outcome, grant) {
                    (Outcome::Malformed, _) => (400, "invalid_request"),
                    (Outcome::UnknownClient, Grant::Authorize) => (400, "invalid_client"),
                    (Outcome::UnknownClient, _) => (401, "invalid_client"),
                    (_, Grant::Refresh) => (400, vague.unwrap_or("invalid_grant")),
                    _ => (400, "invalid_grant"),
                };
                (Reply::document(status, &json!({"error": error})), Some((grant, outcome)))
            }
        }
    }

    /// Consents at once, by redirecting with a code.
    fn authorize(&mut self, request: &Request) -> Result<Reply, Outcome> {
        self.check_client(request.query.as_bytes())?;
        let required = |key| request.query_value(key).ok_or(Outcome::Malformed);
        if required("response_type")? != "code" || required("code_challenge_method")? != "S256" {
            return Err(Outcome::Malformed);
        }
        let (challenge, redirect_uri) = (required("code_challenge")?, required("redirect_uri")?);
        let mut location = Url::parse(&redirect_uri).map_err(|_| Outcome::Malformed)?;
        let code = format!("fake-code-{}", self.codes.len() + 1);
        location
            .query_pairs_mut()
            .append_pair("code", &code)
            .extend_pairs(request.query_value("state").map(|state| ("state", state)))
            .append_pair("iss", &request.origin());
        let scopes = request.query_value("scope").unwrap_or_default();
        self.codes.insert(code, Code { challenge, redirect_uri, scopes, spent: false });
        Ok(Reply::empty(302).header("location", location))
    }

    fn redeem(&mut self, form: &[u8]) -> (Grant, Result<Scopes, Outcome>) {
        match form_value(form, "grant_type").as_deref() {
            Some("refresh_token") => (Grant::Refresh, self.redeem_refresh_token(form)),
            Some("authorization_code") => (Grant::Code, self.redeem_code(form)),
            _ => (Grant::Code, Err(Outcome::Malformed)),
        }
    }

    fn redeem_refresh_token(&mut self, form: &[u8]) -> Result<Scopes, Outcome> {
        self.check_client(form)?;
        self.spend(&form_value(form, "refresh_token").ok_or(Outcome::Malformed)?)
    }

    fn spend(&mut self, refresh_token: &str) -> Result<Scopes, Outcome> {
        let settings = self.oauth.as_ref().ok_or(Outcome::Unknown)?;
        let (spent, scopes) = self.refresh.get_mut(refresh_token).ok_or(Outcome::Unknown)?;
        if !std::mem::replace(spent, settings.rotate) {
            return Ok(scopes.clone());
        }
        if settings.revoke_on_reuse {
            self.revoke();
        }
        Err(Outcome::Reused)
    }

    fn redeem_code(&mut self, form: &[u8]) -> Result<Scopes, Outcome> {
        self.check_client(form)?;
        let required = |key| form_value(form, key).ok_or(Outcome::Malformed);
        let code = self.codes.get_mut(&required("code")?).ok_or(Outcome::Unknown)?;
        let verified =
            URL_SAFE_NO_PAD.encode(Sha256::digest(required("code_verifier")?)) == code.challenge;
        if !verified || form_value(form, "redirect_uri").is_some_and(|uri| uri != code.redirect_uri)
        {
            return Err(Outcome::Malformed);
        }
        if std::mem::replace(&mut code.spent, true) {
            Err(Outcome::Reused)
        } else {
            Ok(code.scopes.clone())
        }
    }

    fn token_reply(&mut self, scopes: Scopes, now: Duration) -> Result<Reply, Outcome> {
        let tokens = self.issue(scopes.clone(), now).ok_or(Outcome::Unknown)?;
        let mut body = json!({
            "token_type": "Bearer",
            "access_token": tokens.access_token,
            "refresh_token": tokens.refresh_token,
        });
        if !scopes.is_empty() {
            body["scope"] = scopes.into();
        }
        if let Some(lifetime) = tokens.expires_in {
            body["expires_in"] = lifetime.duration().as_secs().into();
        }
        Ok(Reply::document(200, &body).header("cache-control", "no-store"))
    }
}

fn metadata(request: &Request) -> Value {
    let origin = request.origin();
    if request.path != SERVER_METADATA {
        return json!({
            "resource": format!("{origin}{MCP_PATH}"),
            "authorization_servers": [origin],
        });
    }
    json!({
        "issuer": origin,
        "authorization_endpoint": format!("{origin}/authorize"),
        "token_endpoint": format!("{origin}/token"),
        "registration_endpoint": format!("{origin}/register"),
        "response_types_supported": ["code"],
        "grant_types_supported": ["authorization_code", "refresh_token"],
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["none"],
        "authorization_response_iss_parameter_supported": true,
    })
}

fn register(request: &Request, id: String) -> Result<Reply, Outcome> {
    let mut client: Value =
        serde_json::from_slice(&request.body).map_err(|_| Outcome::Malformed)?;
    client["redirect_uris"].as_array().ok_or(Outcome::Malformed)?;
    client["client_id"] = id.into();
    client["token_endpoint_auth_method"] = "none".into();
    Ok(Reply::document(201, &client))
}
