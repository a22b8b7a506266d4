//! The vocabulary of faults. A [`Fault`] is a [`Trigger`] and an [`Action`].

mod action;
pub(crate) mod effect;
pub(crate) mod limits;
pub(crate) mod template;
mod trigger;
mod validate;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{
    action::{
        Action, Certificate, Corrupt, Cut, Habits, How, Inject, Mutate, Notice, Outage, Override,
        Question, Reshape, RpcError, Stall, Stalled, ToolChange, WrongId,
    },
    trigger::{OAuthEndpoint, On, Phase, Trigger, Verb},
};
pub use crate::invalid::Invalid;
use crate::{
    invalid::ensure,
    protocol::{Revision, Transport},
    setters::is_default,
};

/// One way in which a server misbehaves.
///
/// ```toml
/// when = { tool = "charge", nth = 1, phase = "after" }
/// do.cut = { how = "exit", status = 1 }
/// ```
///
/// Faults that pick the same moment act in the order given, until one of them ends the request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Fault {
    /// When it fires.
    #[serde(default, skip_serializing_if = "is_default")]
    pub when: Trigger,
    /// What it does.
    #[serde(rename = "do")]
    pub action: Action,
}

impl Fault {
    /// A fault that does `action` whenever `when` matches.
    pub fn new(when: Trigger, action: impl Into<Action>) -> Self {
        Self { when, action: action.into() }
    }

    /// Refuses a fault that fits no transport, contradicts itself or passes a limit.
    pub fn validate(&self) -> Result<(), Invalid> {
        validate::trigger(&self.when)?;
        validate::action(&self.action)?;
        validate::pairing(&self.when, &self.action)?;
        let applies_on =
            |&transport| Revision::ALL.iter().any(|&revision| self.applies_to(transport, revision));
        ensure(
            Transport::ALL.iter().any(applies_on),
            "no transport has both this trigger and this action",
        )
    }

    /// Whether it can fire on this transport and revision. Elsewhere a server ignores it.
    pub fn applies_to(&self, transport: Transport, revision: Revision) -> bool {
        transport.carries(revision)
            && trigger_applies(&self.when, transport, revision)
            && action_applies(&self.action, transport, revision)
    }

    /// Whether it holds on to a session that it has once hit.
    pub(crate) fn is_permanent(&self) -> bool {
        matches!(self.action, Action::Override(Override { permanent: true, .. }))
    }
}

fn trigger_applies(when: &Trigger, transport: Transport, revision: Revision) -> bool {
    let (http, stateless) = (transport != Transport::Stdio, revision.is_stateless());
    let kind = match when.on {
        On::Listen => http || stateless,
        On::Resume => transport == Transport::Http && !stateless,
        _ => true,
    };
    let verb = match when.verb {
        None => true,
        Some(Verb::Post) => http,
        Some(Verb::Get) => http && !stateless,
        Some(Verb::Delete) => transport == Transport::Http && !stateless,
    };
    let method = match when.method.as_deref() {
        Some("ping" | "initialize" | "notifications/initialized") => !stateless,
        Some("subscriptions/listen") => stateless,
        _ => true,
    };
    kind && verb && method && (http || (when.oauth.is_none() && when.header.is_empty()))
}

fn action_applies(action: &Action, transport: Transport, revision: Revision) -> bool {
    let (http, stateless) = (transport != Transport::Stdio, revision.is_stateless());
    match action {
        Action::Habits(_) => !http,
        Action::Certificate(_) => http,
        // A client of 2026-07-28 over HTTP has no session to leave.
        Action::Override(reply) if reply.permanent && http && stateless => false,
        Action::Override(reply) => {
            http || reply.body.is_some() || reply.error.is_some() || reply.edits()
        }
        Action::Inject(inject) if inject.stderr => !http,
        Action::Inject(inject) => !stateless || inject.notify != Some(Notice::Ping),
        Action::Mutate(Mutate::ForgetSessions) => http && !stateless,
        Action::Mutate(Mutate::LoseEvents) => transport == Transport::Http && !stateless,
        Action::Mutate(
            Mutate::ExpireTokens | Mutate::RevokeTokens | Mutate::ForgetClients | Mutate::Bearer(_),
        ) => http,
        _ => true,
    }
}
