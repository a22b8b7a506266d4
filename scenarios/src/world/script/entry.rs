//! What a `connect` hands to the client: the server's entry, the options and the OAuth tokens.

use mcp_fault_servers::{Span, Transport};
use serde_json::{Value, json};

use super::{Address, World};
use crate::model::{
    adapter::{OAuth, Op, Options, Profile},
    bounds,
    scenario::{Case, ConfigEntry, Target},
};

const UNSET: &str = "${MCP_CHAOS_UNSET_VARIABLE}";

pub(super) fn connect(
    case: &Case,
    client: &Profile,
    world: &impl World,
    target: Target,
    entry: ConfigEntry,
) -> Op {
    let policy = &case.scenario.client;
    let millis = |key| case.scenario.policy_time(key).map(Span::as_millis);
    let server = entry.leads_to(target);
    let options = Options {
        answer_after_ms: case.scenario.answers.map(Span::as_millis),
        root_certificate: world.server(server).root_certificate(),
        keepalive_ms: millis("keepalive"),
        connect_timeout_ms: millis("connect_timeout"),
        server_timeout_ms: bounds::server_timeout(&case.scenario, client)
            .map(|timeout| timeout.as_millis() as u64),
        policy: if client.is_ours() { policy.clone() } else { Default::default() },
    };
    let oauth = case.server(server).uses_oauth().then(|| {
        let tokens =
            (entry != ConfigEntry::LoggedOut).then(|| world.server(server).authorize()).flatten();
        tokens.map(OAuth::from).unwrap_or_default()
    });
    Op::Connect { server: json(case, world, target, entry), options, oauth }
}

/// One member of an `mcpServers` map.
pub(super) fn json(case: &Case, world: &impl World, target: Target, entry: ConfigEntry) -> Value {
    let target = entry.leads_to(target);
    let plan = case.server(target);
    let mut value = match world.address(target) {
        Address::Command { program, args, mut env } => {
            let command =
                if entry == ConfigEntry::Broken { "mcp-chaos-no-such-command" } else { &program };
            env.extend(
                (entry == ConfigEntry::UnsetVariable).then(|| ("TOKEN".into(), UNSET.into())),
            );
            json!({"command": command, "args": args, "env": env})
        }
        Address::Url(url) => {
            let mut value =
                json!({"url": if entry == ConfigEntry::Broken { "not a url" } else { &url }});
            if entry != ConfigEntry::Untyped {
                value["type"] =
                    json!(if plan.transport == Transport::Sse { "sse" } else { "http" });
            }
            let token = match entry {
                ConfigEntry::WrongToken => Some("not-the-token"),
                ConfigEntry::UnsetVariable => Some(UNSET),
                _ => plan.bearer(world.now()),
            };
            if let Some(token) = token {
                value["headers"] = json!({"Authorization": format!("Bearer {token}")});
            }
            value
        }
    };
    if entry == ConfigEntry::Disabled {
        value["disabled"] = json!(true);
    }
    value
}
