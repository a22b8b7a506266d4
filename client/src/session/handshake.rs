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
    message::Origin,
    policy::Era,
    transport::{Transport, routing::REVISION_KEY},
};

const STATELESS: ProtocolVersion = ProtocolVersion::V_2026_07_28;

impl Session {
    /// Opens the session. `guess` is the era to try first; it is updated with what this attempt
    /// shows.
    pub async fn handshake(&self, guess: &mut Era, origin: &Origin) -> Result<(), Failure> {
        let server = match (self.context.policy.era, *guess) {
            (Era::Stateless, _) => self.discover(origin).await?,
            (Era::Handshake, _) => self.initialize(origin).await?,
            (_, Era::Handshake) => self.initialize_first(origin).await?,
            _ => self.discover_first(origin).await.inspect_err(|failure| {
                // Some older servers exit on a request that comes before `initialize`.
                if failure.cause == Cause::Interrupted
                    || (self.is_stdio() && failure.ends_connection())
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
        self.notify(ClientNotification::from(InitializedNotification::default()), origin).await
    }

    async fn discover_first(&self, origin: &Origin) -> Result<ServerPeerInfo, Failure> {
        let patience = self.context.policy.discover_timeout;
        let mut discover = pin!(maybe_done(self.discover(origin)));
        self.context.within(patience, &mut discover).await;
        match discover.as_mut().take_output() {
            Some(Err(failure)) if suggests_handshake(&failure) => {
                return self.initialize_first(origin).await;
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
            self.context.sleep(patience).await;
        };
        let refusal = tokio::select! {
            biased;
            () = late_discovery => None,
            outcome = self.initialize(origin) => match outcome {
                Err(failure) if failure.cause == Cause::Rejected => Some(failure),
                outcome => return outcome,
            },
        };
        if let Some(Ok(server)) = discover.take_output() {
            return Ok(server);
        }
        let retry = self.discover(origin).await;
        retry.map_err(|failure| refusal.filter(|_| suggests_handshake(&failure)).unwrap_or(failure))
    }

    async fn initialize_first(&self, origin: &Origin) -> Result<ServerPeerInfo, Failure> {
        match self.initialize(origin).await {
            Err(refusal) if offered(&refusal).contains(&STATELESS) => self.discover(origin).await,
            // The server may still be one that has no handshake.
            Err(refusal) if refusal.cause == Cause::Rejected => {
                let retry = self
                    .context
                    .within(self.context.policy.discover_timeout, self.discover(origin));
                retry
                    .await
                    .filter(|retry| !retry.as_ref().is_err_and(suggests_handshake))
                    .unwrap_or(Err(refusal))
            }
            outcome => outcome,
        }
    }

    async fn discover(&self, origin: &Origin) -> Result<ServerPeerInfo, Failure> {
        let ask = || async {
            if !self.retry_after.lock().admit_discover(Instant::now()) {
                return Err(Failure::new(
                    Cause::Throttled,
                    "the server has asked for a pause (Retry-After)",
                ));
            }
            self.ask("server/discover", Value::Null, origin).await
        };
        let result = match ask().await {
            Err(failure) if offered(&failure).contains(&STATELESS) => ask().await?,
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
        Ok(describe(STATELESS, &result, &result["_meta"]["io.modelcontextprotocol/serverInfo"]))
    }

    async fn initialize(&self, origin: &Origin) -> Result<ServerPeerInfo, Failure> {
        let params = json!({
            "protocolVersion": ProtocolVersion::LATEST_WITH_INITIALIZE,
            "capabilities": self.context.handlers.capabilities(),
            "clientInfo": self.context.identity,
        });
        let result = self.ask("initialize", params, origin).await?;
        let named = &result["protocolVersion"];
        match ProtocolVersion::deserialize(named).ok().filter(is_known_handshake) {
            Some(revision) => Ok(describe(revision, &result, &result["serverInfo"])),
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
fn describe(revision: ProtocolVersion, result: &Value, identity: &Value) -> ServerPeerInfo {
    let declared = &result["capabilities"];
    let capabilities = ServerCapabilities::deserialize(declared).unwrap_or_else(|_| {
        let bare = |name: &str| (!declared[name].is_null() && declared[name] != false).then(|| json!({}));
        let capabilities =
            json!({ "tools": bare("tools"), "prompts": bare("prompts"), "resources": bare("resources") });
        serde_json::from_value(capabilities).unwrap_or_default()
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
fn offered(failure: &Failure) -> Vec<ProtocolVersion> {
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
        return offered(failure).iter().any(is_known_handshake);
    }
    match failure.cause {
        Cause::Rejected => true,
        Cause::Faulty => {
            failure.retry_after.is_none() && !matches!(failure.status, Some(401 | 403 | 502..))
        }
        _ => false,
    }
}
