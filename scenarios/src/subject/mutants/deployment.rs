//! Bugs that show only behind a load balancer, a CDN, a firewall or a slow package runner.

use std::{io, sync::Arc};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use http::{HeaderValue, StatusCode, header};
use mcp_resilient_client::{
    env::{Child, Command, Environment, Socket},
    seams::{Cause, Failure},
};
use tokio::time::Instant;

use super::{
    Mutant,
    layers::{Exchange, HttpResult, replacing},
};

pub(super) const MUTANTS: &[Mutant] = &[
    Mutant {
        name: "drops-cookies",
        bug: "Does not return cookies, so a load balancer sends it to nodes that lack its session.",
        apply: |parts| {
            parts.on_http(|mut exchange| {
                exchange.request.headers_mut().remove(header::COOKIE);
                exchange.send()
            })
        },
    },
    Mutant {
        name: "cannot-decompress",
        bug: "Sends no `Accept-Encoding`, and reads a compressed response as if it were plain.",
        apply: |parts| parts.on_http(ignore_compression),
    },
    Mutant {
        name: "follows-no-redirect",
        bug: "Takes a redirect for an error.",
        apply: |parts| parts.on_http(ignore_redirects),
    },
    Mutant {
        name: "redirect-drops-session",
        bug: "Leaves the session id out after a redirect, even to the origin that issued it.",
        apply: |parts| {
            parts.on_http(|mut exchange| {
                if exchange.request.uri().path().ends_with('/') {
                    exchange.request.headers_mut().remove("mcp-session-id");
                }
                exchange.send()
            })
        },
    },
    Mutant {
        name: "no-user-agent",
        bug: "Names no `User-Agent`, which firewalls take for a robot.",
        apply: |parts| {
            parts.on_http(|mut exchange| {
                exchange
                    .request
                    .headers_mut()
                    .insert(header::USER_AGENT, HeaderValue::from_static(""));
                exchange.send()
            })
        },
    },
    Mutant {
        name: "hides-network-errors",
        bug: "Reports every failure to connect, a bad certificate too, as \"fetch failed\".",
        apply: |parts| {
            parts.on_http(|exchange| {
                exchange
                    .send()
                    .map_err(|failure| Failure { message: "fetch failed".into(), ..failure })
            })
        },
    },
    Mutant {
        name: "first-address-only",
        bug: "Dials only the first address of a name.",
        apply: |parts| parts.environment = Arc::new(FirstAddress(parts.environment.clone())),
    },
    Mutant {
        name: "needs-404-for-lost-session",
        bug: "Takes \"Server not initialized\" for an ordinary error, and keeps the session for \
              ever.",
        apply: |parts| {
            parts.on_http(|exchange| {
                exchange.send().map_ok(|it| replacing(it, "not initialized", "error"))
            })
        },
    },
    Mutant {
        name: "needs-202-for-notification",
        bug: "Fails a notification that gets status 200 and a body.",
        apply: |parts| parts.on_http(require_202),
    },
    Mutant {
        name: "same-time-for-every-start",
        bug: "Gives every child the same time to start, and so kills a slow download each time.",
        apply: |parts| parts.policy.startup_max = parts.policy.connect_timeout,
    },
];

async fn ignore_compression(mut exchange: Exchange) -> HttpResult {
    exchange.request.headers_mut().remove(header::ACCEPT_ENCODING);
    let mut response = exchange.send().await?;
    response.headers_mut().remove(header::CONTENT_ENCODING);
    Ok(response)
}

async fn ignore_redirects(exchange: Exchange) -> HttpResult {
    let mut response = exchange.send().await?;
    response.headers_mut().remove(header::LOCATION);
    Ok(response)
}

async fn require_202(exchange: Exchange) -> HttpResult {
    let response = exchange.send().await?;
    if exchange.calls("notifications/initialized") && response.status() == StatusCode::OK {
        return Err(Failure::new(Cause::Faulty, "the body is no JSON-RPC message"));
    }
    Ok(response)
}

struct FirstAddress(Arc<dyn Environment>);

impl Environment for FirstAddress {
    fn resolve(&self, host: &str) -> BoxFuture<'static, io::Result<Vec<String>>> {
        self.0.resolve(host).map_ok(|all| all.into_iter().take(1).collect()).boxed()
    }

    fn dial(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        self.0.dial(host, port)
    }

    fn spawn(&self, command: &Command) -> BoxFuture<'static, io::Result<Child>> {
        self.0.spawn(command)
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        self.0.sleep_until(deadline)
    }

    fn seed(&self) -> u64 {
        self.0.seed()
    }

    fn var(&self, name: &str) -> Option<String> {
        self.0.var(name)
    }
}
