//! Bugs in following an authorization server's state: scopes, registrations and dead tokens.

use futures::TryFutureExt;
use http::{StatusCode, header};

use super::{
    Mutant,
    layers::{Exchange, HttpResult, replacing},
};

pub(super) const MUTANTS: &[Mutant] = &[
    Mutant {
        name: "no-step-up",
        bug: "Takes a 403 that names a missing scope for a final refusal, and opens no login.",
        apply: |parts| parts.on_http(ignore_missing_scope),
    },
    Mutant {
        name: "keeps-registration",
        bug: "Logs in with its first client id, even when the provider has said that it is \
              unknown.",
        apply: |parts| {
            parts.on_oauth(|exchange| {
                exchange.send().map_ok(|it| replacing(it, "client-2", "client"))
            })
        },
    },
    Mutant {
        name: "refusal-is-an-outage",
        bug: "Takes any refusal of a refresh but `invalid_grant` for an outage, and retries for \
              ever.",
        apply: |parts| parts.on_oauth(mistake_refusal),
    },
    Mutant {
        name: "reads-store-once",
        bug: "Refreshes with the token that it has in memory, although another process has spent \
              it.",
        apply: |parts| parts.shares_store = false,
    },
];

async fn ignore_missing_scope(exchange: Exchange) -> HttpResult {
    let mut response = exchange.send().await?;
    if response.status() == StatusCode::FORBIDDEN {
        response.headers_mut().remove(header::WWW_AUTHENTICATE);
    }
    Ok(response)
}

async fn mistake_refusal(exchange: Exchange) -> HttpResult {
    let (mut head, body) = exchange.send().await?.into_parts();
    let pieces: Vec<_> = futures::StreamExt::collect(body).await;
    let is_vague =
        |piece: &bytes::Bytes| String::from_utf8_lossy(piece).contains("invalid_request");
    if pieces.iter().flatten().any(is_vague) {
        head.status = StatusCode::SERVICE_UNAVAILABLE;
    }
    Ok(http::Response::from_parts(head, Box::pin(futures::stream::iter(pieces))))
}
