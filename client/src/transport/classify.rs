//! What an HTTP status, a content type or a broken exchange means for a request.

use std::{io, sync::Arc};

use http::{Response, StatusCode, header};
use rmcp::model::ErrorData;
use serde_json::Value;

use crate::{
    auth::AuthError,
    failure::{Cause, Delivery, Failure, says_session_is_gone},
};

/// The content type in lower case, without its parameters.
pub(super) fn media_type<B>(response: &Response<B>) -> String {
    let value = response.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    value.and_then(|value| value.split(';').next()).unwrap_or_default().trim().to_ascii_lowercase()
}

pub(super) fn is_web_page<B>(response: &Response<B>) -> bool {
    media_type(response).contains("html")
}

/// A success that is not MCP. A web page means that the URL is wrong, or that a gateway answers in
/// place of the server.
pub(super) fn wrong_type<B>(response: &Response<B>) -> Failure {
    let (status, media_type) = (response.status(), media_type(response));
    let cause = if is_web_page(response) { Cause::Permanent } else { Cause::Faulty };
    let message = format!(
        "the server answered HTTP {status} with content type `{media_type}` and no MCP reply"
    );
    Failure { status: Some(status.as_u16()), ..Failure::new(cause, message) }
}

/// A body that broke off, outgrew the limit, or cannot be decompressed.
pub(super) fn read_failure(error: &io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::FileTooLarge => {
            Failure::new(Cause::Faulty, format!("{error} (max_frame_bytes)"))
        }
        io::ErrorKind::Unsupported => Failure::new(Cause::Faulty, error),
        _ => Failure::new(
            Cause::Interrupted,
            format!("the connection broke during the reply: {error}"),
        ),
    }
}

pub(super) fn auth_failure(error: &AuthError, status: StatusCode) -> Failure {
    let cause = match status {
        _ if error.is_transient() => Cause::Faulty,
        StatusCode::FORBIDDEN => Cause::Forbidden,
        _ => Cause::Unauthorized,
    };
    Failure { status: Some(status.as_u16()), ..Failure::new(cause, error) }
        .delivery(Delivery::Refused)
}

/// Whether a request belongs to a session, which the server may have forgotten.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    InSession,
    NoSession,
}

pub(super) fn classify(status: StatusCode, body: &[u8], scope: Scope) -> Failure {
    let in_session = scope == Scope::InSession;
    let error: Option<ErrorData> = serde_json::from_slice(body)
        .ok()
        .and_then(|mut body: Value| serde_json::from_value(body.get_mut("error")?.take()).ok());
    let text = || String::from_utf8_lossy(body).to_ascii_lowercase();
    // Servers modelled on the SDKs' examples answer an unknown session with a 400, which says by
    // itself that what its body names is not valid.
    // With any other status a JSON-RPC error may be a tool's own, and the session checks it.
    let is_lost = |status| match status {
        400 => says_session_is_gone(&text()) || text().contains("session"),
        _ => error.is_none() && says_session_is_gone(&text()),
    };
    let (cause, advice) = match status.as_u16() {
        401 => (Cause::Unauthorized, ": check the entry's credentials, or set up OAuth and log in"),
        403 => (Cause::Forbidden, ""),
        404 if in_session => (Cause::SessionLost, ": the session is lost"),
        429 => (Cause::Throttled, ""),
        status @ 400..500 if in_session && is_lost(status) => {
            (Cause::SessionLost, ": the session is lost")
        }
        300..400 => (Cause::Faulty, ": this redirect cannot be followed, so correct the URL"),
        400..500 if error.is_some() => (Cause::Rejected, ""),
        _ => (Cause::Faulty, ""),
    };
    let detail = error.as_ref().map(|error| format!(" ({})", error.message)).unwrap_or_default();
    let failure = Failure::new(cause, format!("the server answered HTTP {status}{detail}{advice}"));
    Failure { status: Some(status.as_u16()), rpc: error.map(Arc::new), ..failure }
        .delivery(if status.is_client_error() { Delivery::Refused } else { Delivery::Unknown })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_request_in_a_session_can_lose_it() {
        let cause = |status, body: &str, scope| {
            classify(StatusCode::from_u16(status).unwrap(), body.as_bytes(), scope).cause
        };
        assert_eq!(cause(404, "", Scope::InSession), Cause::SessionLost);
        assert_eq!(cause(404, "", Scope::NoSession), Cause::Faulty);
        for (status, body) in [
            (400, "Missing session ID"),
            (400, "Bad Request: Server not initialized"),
            (410, "Session expired"),
            (422, "Unexpected message, expect initialize request"),
        ] {
            assert_eq!(cause(status, body, Scope::InSession), Cause::SessionLost, "{body}");
        }
        assert_eq!(
            cause(400, r#"{"error":{"code":-32602,"message":"bad"}}"#, Scope::InSession),
            Cause::Rejected
        );
        let tools_own = r#"{"error":{"code":1,"message":"The checkout session has expired"}}"#;
        assert_eq!(cause(422, tools_own, Scope::InSession), Cause::Rejected);
    }

    #[test]
    fn a_server_error_never_promises_that_nothing_ran() {
        for status in [StatusCode::INTERNAL_SERVER_ERROR, StatusCode::SERVICE_UNAVAILABLE] {
            assert_eq!(classify(status, b"session", Scope::InSession).delivery, Delivery::Unknown);
        }
    }
}
