//! Resource subscriptions and the log level: setting them, and restoring them in a new session.
//!
//! The handshake revisions have a request for each. 2026-07-28 names the resources in
//! `subscriptions/listen`, and the level in every request.

use std::future::ready;

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tracing::Level;

use super::Session;
use crate::{
    event::Event,
    failure::{Cause, Delivery, Failure},
    lifecycle::Report,
    message::Initiator,
    policy::Era,
    timing::doubled,
};

const SUBSCRIBE: &str = "resources/subscribe";
const SET_LEVEL: &str = "logging/setLevel";
/// How many requests restore a session at a time.
const RESTORING_AT_ONCE: usize = 8;

impl Session {
    pub(super) async fn subscribe(
        &self,
        uri: &str,
        initiator: &Initiator,
    ) -> Result<Value, Failure> {
        let interests = &self.context.interests;
        if !self.takes_subscriptions() {
            return Err(not_offered("the server takes no subscriptions to resources"));
        }
        if self.era() == Era::Handshake {
            self.send_request(SUBSCRIBE, json!({ "uri": uri }), initiator).await?;
            interests.resources().insert(uri.to_owned());
            return Ok(Value::Null);
        }
        let mut unconfirmed = Unconfirmed { session: self, uri: None };
        if interests.resources().insert(uri.to_owned()) {
            unconfirmed.uri = Some(uri);
            self.resources_changed.notify_one();
        }
        let mut granted = self.inbox.granted_resources.subscribe();
        let confirmed = granted.wait_for(|granted| granted.iter().any(|it| it == uri));
        let confirmed = async { confirmed.await.is_ok() };
        if self.context.within(self.context.policy.check_timeout, confirmed).await != Some(true) {
            return Err(not_offered("the server did not acknowledge the subscription"));
        }
        unconfirmed.uri = None;
        Ok(Value::Null)
    }

    pub(super) async fn unsubscribe(
        &self,
        uri: &str,
        initiator: &Initiator,
    ) -> Result<Value, Failure> {
        // An earlier `subscribe` may have ended since the application asked.
        self.context.interests.resources().remove(uri);
        if self.era() == Era::Handshake && self.takes_subscriptions() {
            return self
                .send_request("resources/unsubscribe", json!({ "uri": uri }), initiator)
                .await;
        }
        self.inbox.granted_resources.send_modify(|granted| granted.retain(|it| it != uri));
        self.resources_changed.notify_one();
        Ok(Value::Null)
    }

    pub(super) async fn set_log_level(
        &self,
        level: &Value,
        initiator: &Initiator,
    ) -> Result<Value, Failure> {
        if self.era() == Era::Handshake {
            self.send_request(SET_LEVEL, json!({ "level": level }), initiator).await?;
        }
        *self.context.interests.log_level.lock() = Some(level.clone());
        Ok(Value::Null)
    }

    pub(super) fn takes_subscriptions(&self) -> bool {
        let resources = self.server().and_then(|server| server.capabilities.resources.as_ref());
        resources.is_some_and(|resources| resources.subscribe == Some(true))
    }

    /// Asks a new session of a handshake revision for what the earlier ones were asked for. Calls
    /// do not wait for this.
    pub(super) async fn restore_interests(&self) {
        if self.era() != Era::Handshake {
            return;
        }
        let resources = self.context.interests.resources().clone();
        let mut lacking = Vec::from_iter(
            [Wish::LogLevel].into_iter().chain(resources.into_iter().map(Wish::Resource)),
        );
        let policy = &self.context.policy;
        // In rounds, so that one which keeps failing holds up no other.
        for round in 0.. {
            let tried = stream::iter(lacking).map(|wish| self.restore(wish, round == 0));
            lacking = tried.buffered(RESTORING_AT_ONCE).filter_map(ready).collect().await;
            if lacking.is_empty() {
                break;
            }
            self.context.sleep(doubled(policy.backoff, round, policy.parked_max)).await;
        }
    }

    /// Asks once, if it is still wanted. Returns the wish if asking again may help.
    async fn restore(&self, wish: Wish, is_first_try: bool) -> Option<Wish> {
        self.context.sleep(self.remaining_pause()).await;
        let interests = &self.context.interests;
        let (method, params) = match &wish {
            Wish::LogLevel => (SET_LEVEL, json!({ "level": interests.log_level.lock().as_ref()? })),
            Wish::Resource(uri) => (SUBSCRIBE, json!({ "uri": interests.resources().get(uri)? })),
        };
        let sent = self.send_request(method, params, &Initiator::Background);
        let outcome = self.context.within(self.context.policy.connect_timeout, sent).await;
        match outcome.unwrap_or_else(|| Err(Failure::new(Cause::Faulty, "no answer"))) {
            Ok(_) => {
                if let Wish::Resource(uri) = wish {
                    self.inbox.notices.emit(Event::ResourceUpdated { uri }).await;
                }
                None
            }
            Err(failure) if failure.ends_connection() => {
                self.inbox.notices.report(Report::Failed(failure)).await;
                None
            }
            Err(failure) => {
                if is_first_try || is_final(&failure) {
                    let message = format!("`{method}` fails in the new session: {failure}");
                    self.context.log.write(Level::WARN, "client", &message);
                }
                (!is_final(&failure)).then_some(wish)
            }
        }
    }
}

/// What a new session must be asked for.
enum Wish {
    LogLevel,
    Resource(String),
}

/// Whether the server has turned the request itself down, so that repeating it cannot help.
fn is_final(failure: &Failure) -> bool {
    failure.delivery == Delivery::Refused
        && matches!(failure.cause, Cause::Rejected | Cause::Forbidden)
}

fn not_offered(message: &str) -> Failure {
    Failure::new(Cause::Rejected, message).delivery(Delivery::Refused)
}

/// A resource that is named in `subscriptions/listen` on trial. Dropping this takes it out again.
struct Unconfirmed<'a> {
    session: &'a Session,
    uri: Option<&'a str>,
}

impl Drop for Unconfirmed<'_> {
    fn drop(&mut self) {
        if let Some(uri) = self.uri {
            self.session.context.interests.resources().remove(uri);
            self.session.resources_changed.notify_one();
        }
    }
}
