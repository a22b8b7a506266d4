//! Bugs in handling HTTP statuses and event streams.

use std::{future::pending, io};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::{HeaderValue, Method, StatusCode, header};
use mcp_resilient_client::seams::{Cause, Delivery, Failure, HttpResponse};

use super::{
    FOREVER, Mutant,
    layers::{Exchange, HttpResult},
};

const LAST_EVENT_ID: &str = "last-event-id";
/// The pause of a retry loop that never backs off.
const FIXED_PAUSE_MS: u64 = 250;

pub(super) const MUTANTS: &[Mutant] = &[
    Mutant {
        name: "open-stream-is-success",
        bug: "Takes each stream that opens for a success, so it reopens one that ends at once \
              without backing off.",
        apply: |parts| parts.on_http(reopen_at_once),
    },
    Mutant {
        name: "insists-on-get",
        bug: "Keeps asking for a GET stream that the server has refused.",
        apply: |parts| parts.on_http(retry_refused_get),
    },
    Mutant {
        name: "stream-loss-ends-session",
        bug: "Gives up a working session when its stream of notifications ends or is refused.",
        apply: |parts| parts.on_http(require_stream),
    },
    Mutant {
        name: "refused-stream-is-final",
        bug: "Gives the server up when a request for notifications gets 404 or 409.",
        apply: |parts| parts.on_http(give_up_without_stream),
    },
    Mutant {
        name: "never-listens-again",
        bug: "Does not notice that its stream of notifications has ended.",
        apply: |parts| parts.on_http(|exchange| ignore_end_of_body(exchange, Exchange::listens)),
    },
    Mutant {
        name: "misses-cut-reply",
        bug: "Does not notice that a response ended without its reply, so the call waits out its \
              timeout.",
        apply: |parts| {
            parts.on_http(|exchange| {
                ignore_end_of_body(exchange, |exchange| exchange.calls("tools/call"))
            })
        },
    },
    Mutant {
        name: "keeps-lost-session",
        bug: "Takes the 404 of a lost session for an ordinary error, and never starts a new one.",
        apply: |parts| parts.on_http(keep_lost_session),
    },
    Mutant {
        name: "swallows-http-errors",
        bug: "Loses a call's HTTP error in a background task, so the caller waits out its timeout.",
        apply: |parts| parts.on_http(swallow_errors),
    },
    Mutant {
        name: "swallows-web-page",
        bug: "Only logs that the server answered with a web page, so the handshake never ends.",
        apply: |parts| {
            parts.policy.connect_timeout = FOREVER;
            parts.on_http(swallow_web_page);
        },
    },
    Mutant {
        name: "repeats-failed-post",
        bug: "Sends a POST again after a broken socket or a gateway's error, although it may have \
              run.",
        apply: |parts| parts.on_http(repeat_failed_post),
    },
    Mutant {
        name: "ignores-retry-after",
        bug: "Does not read `Retry-After`.",
        apply: |parts| parts.on_http(ignore_retry_after),
    },
    Mutant {
        name: "retry-after-hides-status",
        bug: "Takes every refusal with `Retry-After` for throttling, and so never falls back.",
        apply: |parts| parts.on_http(take_for_throttling),
    },
    Mutant {
        name: "ignores-retry-field",
        bug: "Does not read the `retry` field of an event stream.",
        apply: |parts| parts.on_http(ignore_retry_field),
    },
    Mutant {
        name: "forgets-last-event-id",
        bug: "Forgets where it was when a resumed stream ends before its first event.",
        apply: |parts| parts.on_http(forget_last_event_id),
    },
    Mutant {
        name: "resumes-finished-stream",
        bug: "Resumes a stream that has delivered its reply.",
        apply: |parts| parts.on_http(resume_after_reply),
    },
    Mutant {
        name: "retry-timer-outlives-close",
        bug: "Leaves the timer for resuming a stream running when it closes.",
        apply: |parts| parts.on_http(leave_retry_timer),
    },
];

async fn reopen_at_once(exchange: Exchange) -> HttpResult {
    let response = exchange.send().await?;
    if !exchange.listens() || !response.status().is_success() {
        return Ok(response);
    }
    let later_bodies = stream::unfold(exchange, async |exchange| {
        exchange.sleep(FIXED_PAUSE_MS).await;
        let response =
            exchange.send().await.ok().filter(|response| response.status().is_success())?;
        Some((response.into_body(), exchange))
    });
    Ok(response.map(|body| body.chain(later_bodies.flatten()).boxed()))
}

async fn retry_refused_get(exchange: Exchange) -> HttpResult {
    loop {
        let response = exchange.send().await?;
        if !exchange.listens() || response.status() != StatusCode::METHOD_NOT_ALLOWED {
            return Ok(response);
        }
        exchange.sleep(FIXED_PAUSE_MS).await;
    }
}

fn unsent(cause: Cause, why: &str) -> Failure {
    Failure::new(cause, why).delivery(Delivery::NotSent)
}

/// Runs `action` when the body has been read to its end.
fn on_body_end(response: HttpResponse, action: impl FnOnce() + Send + 'static) -> HttpResponse {
    let end = stream::once(async { action() }).filter_map(async |()| None);
    response.map(|body| body.filter(|chunk| std::future::ready(chunk.is_ok())).chain(end).boxed())
}

async fn require_stream(exchange: Exchange) -> HttpResult {
    let store = exchange.state.connection.clone();
    if store.get("lost").is_some() {
        return Err(unsent(Cause::Disconnected, "the stream of notifications is lost"));
    }
    let response = exchange.send().await?;
    Ok(if exchange.listens() {
        on_body_end(response, move || _ = store.put("lost", true))
    } else {
        response
    })
}

async fn give_up_without_stream(exchange: Exchange) -> HttpResult {
    if exchange.state.client.get("refused").is_some() {
        return Err(unsent(Cause::Permanent, "the server refused a stream of notifications"));
    }
    let response = exchange.send().await?;
    if exchange.listens() && matches!(response.status().as_u16(), 404 | 409) {
        exchange.state.client.put("refused", true);
    }
    Ok(response)
}

async fn ignore_end_of_body(exchange: Exchange, applies: fn(&Exchange) -> bool) -> HttpResult {
    let response = exchange.send().await?;
    if !applies(&exchange) || !response.status().is_success() {
        return Ok(response);
    }
    let is_stream = !response.headers().contains_key(header::CONTENT_LENGTH);
    Ok(response.map(|body| {
        let body = body.or_else(|_| pending::<io::Result<Bytes>>());
        if is_stream { body.chain(stream::pending()).boxed() } else { body.boxed() }
    }))
}

async fn keep_lost_session(exchange: Exchange) -> HttpResult {
    let response = exchange.send().await?;
    if response.status() == StatusCode::NOT_FOUND
        && exchange.request.headers().contains_key("mcp-session-id")
    {
        return Err(Failure::new(Cause::Rejected, "the server answered HTTP 404")
            .delivery(Delivery::Refused));
    }
    Ok(response)
}

async fn swallow_errors(exchange: Exchange) -> HttpResult {
    let response = exchange.send().await?;
    if exchange.calls("tools/call") && !response.status().is_success() {
        return pending().await;
    }
    Ok(response)
}

async fn swallow_web_page(exchange: Exchange) -> HttpResult {
    let response = exchange.send().await?;
    if response
        .headers()
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"))
    {
        return pending().await;
    }
    Ok(response)
}

async fn repeat_failed_post(exchange: Exchange) -> HttpResult {
    match exchange.send().await {
        Ok(response) if !response.status().is_server_error() => Ok(response),
        _ => exchange.send().await,
    }
}

async fn ignore_retry_after(exchange: Exchange) -> HttpResult {
    let mut response = exchange.send().await?;
    response.headers_mut().remove(header::RETRY_AFTER);
    Ok(response)
}

async fn take_for_throttling(exchange: Exchange) -> HttpResult {
    let mut response = exchange.send().await?;
    if response.status().is_client_error() && response.headers().contains_key(header::RETRY_AFTER) {
        *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
    }
    Ok(response)
}

async fn ignore_retry_field(exchange: Exchange) -> HttpResult {
    // Without its name, the line is a comment.
    let strip_name = |chunk: Bytes| {
        if chunk.starts_with(b"retry:") { chunk.slice("retry".len()..) } else { chunk }
    };
    Ok(exchange.send().await?.map(|body| body.map_ok(strip_name).boxed()))
}

async fn forget_last_event_id(mut exchange: Exchange) -> HttpResult {
    let id = exchange.request.headers().get(LAST_EVENT_ID).and_then(|id| id.to_str().ok());
    if id.is_some_and(|id| exchange.state.connection.put(id, true).is_some()) {
        exchange.request.headers_mut().remove(LAST_EVENT_ID);
    }
    exchange.send().await
}

/// The GET that resumes after the event in `chunk`, if that has an id.
fn resumption(exchange: &Exchange, chunk: &[u8]) -> Option<Exchange> {
    let id = chunk.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"id: "))?;
    let mut get = exchange.clone();
    *get.request.method_mut() = Method::GET;
    *get.request.body_mut() = Bytes::new();
    get.request.headers_mut().insert(LAST_EVENT_ID, HeaderValue::from_bytes(id).ok()?);
    exchange.calls("tools/call").then_some(get)
}

async fn resume_after_reply(exchange: Exchange) -> HttpResult {
    let response = exchange.send().await?;
    let resume = move |chunk: Bytes| {
        let get =
            if chunk.starts_with(b"event: message") { resumption(&exchange, &chunk) } else { None };
        async move {
            if let Some(get) = get {
                _ = get.send().await;
            }
            Ok(chunk)
        }
    };
    Ok(response.map(|body| body.and_then(resume).boxed()))
}

async fn leave_retry_timer(exchange: Exchange) -> HttpResult {
    let (mut latest, response) = (None, exchange.send().await?);
    let watch = move |chunk: Option<io::Result<Bytes>>| {
        if let Some(Ok(chunk)) = &chunk {
            latest = resumption(&exchange, chunk).or(latest.take());
        } else if let Some(get) = latest.take() {
            tokio::spawn(async move {
                get.sleep(10_000).await;
                _ = get.send().await;
            });
        }
        std::future::ready(chunk)
    };
    Ok(response.map(|body| body.map(Some).chain(stream::iter([None])).filter_map(watch).boxed()))
}
