//! Which redirects are followed, and what a request may carry to another origin.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, Method, Request, StatusCode, Uri, header};
use url::Url;

use super::{Origin, SendError};

pub(super) const MAX_HOPS: usize = 5;

/// Points `request` at the redirect's target, or returns `false` if the response is one for the
/// caller.
pub(super) fn follow(
    request: &mut Request<Bytes>,
    status: StatusCode,
    headers: &HeaderMap,
) -> Result<bool, SendError> {
    let repeatable = match status.as_u16() {
        307 | 308 => true,
        // These may answer a POST that has run, and an MCP message cannot be sent as a GET.
        301..=303 => request.method() == Method::GET,
        _ => false,
    };
    if !repeatable {
        return Ok(false);
    }
    let Some(target) = target(request.uri(), headers) else { return Ok(false) };
    let (from, to) = (Origin::of(request.uri())?, Origin::of(&target)?);
    if from.tls && !to.tls {
        return Err(SendError::permanent(format!("{from} redirects from https to plain http")));
    }
    if from != to {
        let kept = request
            .headers()
            .iter()
            .filter(|(name, value)| is_public(name) && !value.is_sensitive());
        *request.headers_mut() = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
    }
    *request.uri_mut() = target;
    Ok(true)
}

fn target(base: &Uri, headers: &HeaderMap) -> Option<Uri> {
    let location = headers.get(header::LOCATION)?.to_str().ok()?;
    let mut url = Url::parse(&base.to_string()).ok()?.join(location).ok()?;
    url.set_username("").and(url.set_password(None)).ok()?;
    url.as_str().parse().ok()
}

/// Headers that only describe the body. Any other may be a credential, whatever its name.
fn is_public(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "accept" | "content-type" | "mcp-protocol-version" | "mcp-method" | "mcp-name"
    ) || name.as_str().starts_with("mcp-param-")
}
