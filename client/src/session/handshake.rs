//! Opening a session: `server/discover` or `initialize`, whichever the server speaks.

use std::{pin::pin, sync::Arc};

use futures::future::maybe_done;
use rmcp::model::{
    ClientNotification, ErrorCode, InitializedNotification, ProtocolVersion, RequestMetaObject,
    ServerCapabilities, ServerPeerInfo,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Session;
use crate::{
    failure::{Cause, Failure},
    lifecycle::TransportKind,
    message::Initiator,
    policy::Era,
    transport::{Transport, routing::REVISION_KEY},
};

const STATELESS: ProtocolVersion = ProtocolVersion::V_2026_07_28;

impl Session {
    /// Opens the session. `guess` is the era to try first; it is updated with what this attempt
    /// shows.
    pub async fn handshake(&self, guess: &mut Era, initiator: &Initiator) -> Result<(), Failure> {
        let server = match (self.context.policy.era, *guess) {
            (Era::Stateless, _) => self.discover(initiator).await?,
            (Era::Handshake, _) => self.initialize(initiator).await?,
            (_, Era::Handshake) => self.initialize_first(initiator).await?,
            _ => self.discover_first(initiator).await.inspect_err(|failure| {
                // Some older servers exit on a request that comes before `initialize`.
                if failure.cause == Cause::Interrupted
                    || (self.transport_kind() == TransportKind::Stdio && failure.ends_connection())
                {
                    *guess = Era::Handshake;
                }
            })?,
        };
        self.peer.set_peer_info(server.clone());
        let server = self.server.get_or_init(|| Arc::new(server));
        *guess = self.era();
        if self.era() == Era::Stateless {
            return Ok(());
        }
        if let Transport::Streamable(http) = &self.transport {
            http.set_revision(server.protocol_version.as_str());
        }
        self.notify(ClientNotification::from(InitializedNotification::default()), initiator).await
    }

    async fn discover_first(&self, initiator: &Initiator) -> Result<ServerPeerInfo, Failure> {
        let timeout = self.context.policy.discover_timeout;
        let mut discover = pin!(maybe_done(self.discover(initiator)));
        self.context.within(timeout, &mut discover).await;
        match discover.as_mut().take_output() {
            Some(Err(failure)) if suggests_handshake(&failure) => {
                return self.initialize_first(initiator).await;
            }
            Some(outcome) => return outcome,
            None => {}
        }
        // The server is either an older one that ignores the request, or slow to start. A server
        // that speaks both eras answers both requests, and is then in the era of the later one.
        let late_discovery = async {
            (&mut discover).await;
            // After a failed discovery only `initialize` can end the wait, unless the server asked
            // for a pause. Then the attempt must fail before the connect timeout, which would lose
            // the pause.
            let failed = discover.as_mut().output_mut().is_some_and(|outcome| outcome.is_err());
            if failed && self.retry_after.lock().remaining(Instant::now()).is_none() {
                std::future::pending::<()>().await;
            }
            self.context.sleep(timeout).await;
        };
        let refusal = tokio::select! {
            biased;
            () = late_discovery => None,
            outcome = self.initialize(initiator) => match outcome {
                Err(failure) if failure.cause == Cause::Rejected => Some(failure),
                outcome => return outcome,
            },
        };
        if let Some(Ok(server)) = discover.take_output() {
            return Ok(server);
        }
        match (self.discover(initiator).await, refusal) {
            (Err(failure), Some(refusal)) if suggests_handshake(&failure) => Err(refusal),
            (retry, _) => retry,
        }
    }

    async fn initialize_first(&self, initiator: &Initiator) -> Result<ServerPeerInfo, Failure> {
        match self.initialize(initiator).await {
            Err(refusal) if offered_revisions(&refusal).contains(&STATELESS) => {
                self.discover(initiator).await
            }
            // The server may still be one that has no handshake.
            Err(refusal) if refusal.cause == Cause::Rejected => {
                let retry = self
                    .context
                    .within(self.context.policy.discover_timeout, self.discover(initiator));
                match retry.await {
                    Some(Err(failure)) if suggests_handshake(&failure) => Err(refusal),
                    Some(outcome) => outcome,
                    None => Err(refusal),
                }
            }
            outcome => outcome,
        }
    }

    async fn discover(&self, initiator: &Initiator) -> Result<ServerPeerInfo, Failure> {
        let discover = || async {
            if !self.retry_after.lock().admit_discover(Instant::now()) {
                return Err(Failure::new(
                    Cause::Throttled,
                    "the server has asked for a pause (Retry-After)",
                ));
            }
            self.send_request("server/discover", Value::Null, initiator).await
        };
        let result = match discover().await {
            Err(failure) if offered_revisions(&failure).contains(&STATELESS) => discover().await?,
            outcome => outcome?,
        };
        let supported =
            Vec::<ProtocolVersion>::deserialize(&result["supportedVersions"]).unwrap_or_default();
        if !supported.contains(&STATELESS) {
            return Err(Failure::new(
                Cause::Rejected,
                format!("the server does not offer revision {STATELESS}"),
            ));
        }
        Ok(server_info(STATELESS, &result, &result["_meta"]["io.modelcontextprotocol/serverInfo"]))
    }

    async fn initialize(&self, initiator: &Initiator) -> Result<ServerPeerInfo, Failure> {
        let params = json!({
            "protocolVersion": ProtocolVersion::LATEST_WITH_INITIALIZE,
            "capabilities": self.context.handlers.capabilities(),
            "clientInfo": self.context.identity,
        });
        let result = self.send_request("initialize", params, initiator).await?;
        let named = &result["protocolVersion"];
        match ProtocolVersion::deserialize(named).ok().filter(is_known_handshake) {
            Some(revision) => Ok(server_info(revision, &result, &result["serverInfo"])),
            None => Err(Failure::new(
                Cause::Permanent,
                format!("the server speaks revision {named}, which we do not"),
            )),
        }
    }

    pub(super) fn stateless_meta(&self) -> &RequestMetaObject {
        self.stateless_meta.get_or_init(|| {
            let meta = json!({
                REVISION_KEY: STATELESS,
                "io.modelcontextprotocol/clientCapabilities": self.context.handlers.capabilities(),
                "io.modelcontextprotocol/clientInfo": self.context.identity,
            });
            serde_json::from_value(meta).expect("any object is valid metadata")
        })
    }
}

/// Reads what a server says of itself, leaving out the parts that are malformed.
fn server_info(revision: ProtocolVersion, result: &Value, identity: &Value) -> ServerPeerInfo {
    let declared = &result["capabilities"];
    let capabilities = ServerCapabilities::deserialize(declared).unwrap_or_else(|_| {
        // Only the presence of each capability is kept.
        let has = |name: &str| !declared[name].is_null() && declared[name] != false;
        let mut capabilities = ServerCapabilities::default();
        capabilities.tools = has("tools").then(Default::default);
        capabilities.prompts = has("prompts").then(Default::default);
        capabilities.resources = has("resources").then(Default::default);
        capabilities
    });
    let mut server = ServerPeerInfo::new(revision, capabilities);
    server.server_info = Deserialize::deserialize(identity).ok();
    server.instructions = result["instructions"].as_str().map(str::to_owned);
    server
}

fn is_known_handshake(revision: &ProtocolVersion) -> bool {
    ProtocolVersion::KNOWN_VERSIONS.contains(revision) && revision.has_initialize()
}

/// The revisions that a server lists when it refuses ours.
fn offered_revisions(failure: &Failure) -> Vec<ProtocolVersion> {
    let error =
        failure.rpc.as_ref().filter(|error| error.code == ErrorCode::UNSUPPORTED_PROTOCOL_VERSION);
    error
        .and_then(|error| Vec::deserialize(&error.data.as_ref()?["supported"]).ok())
        .unwrap_or_default()
}

/// Whether a failed `server/discover` may mean an older server. Those refuse it in many ways, but
/// an outage, a quota and a missing login say nothing about the era.
fn suggests_handshake(failure: &Failure) -> bool {
    if failure.is_stateless_error() {
        return offered_revisions(failure).iter().any(is_known_handshake);
    }
    match failure.cause {
        Cause::Rejected => true,
        Cause::Faulty => {
            failure.retry_after.is_none() && !matches!(failure.status, Some(401 | 403 | 502..))
        }
        _ => false,
    }
}
