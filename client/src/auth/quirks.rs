//! The ways in which token endpoints depart from the RFCs, and which are safe to put up with.

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use serde_json::{Map, Value};
use url::form_urlencoded;

/// Whether a request asks for tokens.
pub(super) fn is_grant(request: &Request<Bytes>) -> bool {
    form_urlencoded::parse(request.body()).any(|(key, _)| key == "grant_type")
}

/// The same request without `resource`, if the provider may have refused it for having one. The
/// token that it then issues still goes only to the server that named this provider.
pub(super) fn without_resource(
    request: &Request<Bytes>,
    response: &Response<Vec<u8>>,
) -> Option<Request<Bytes>> {
    let refusal: Value = serde_json::from_slice(response.body()).ok()?;
    let is_about_form = matches!(refusal["error"].as_str()?, "invalid_request" | "invalid_target");
    let fields = || form_urlencoded::parse(request.body());
    if !is_about_form
        || !response.status().is_client_error()
        || fields().all(|(key, _)| key != "resource")
    {
        return None;
    }
    let kept = fields().filter(|(key, _)| key != "resource");
    let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(kept).finish();
    let mut request = request.clone().map(|_| Bytes::from(form));
    request.headers_mut().remove(header::CONTENT_LENGTH);
    Some(request)
}

/// Brings the answer to a request for tokens into the form of RFC 6749.
pub(super) fn normalize(response: &mut Response<Vec<u8>>) {
    let (body, ..) = encoding_rs::UTF_8.decode(response.body());
    let as_form = || {
        let pairs = form_urlencoded::parse(body.as_bytes());
        pairs.map(|(key, value)| (key.into_owned(), value.into())).collect()
    };
    let mut answer: Map<String, Value> = serde_json::from_str(&body).unwrap_or_else(|_| as_form());
    answer.retain(|_, value| !value.is_null() && value != "");
    if !response.status().is_success() {
        return;
    } else if answer.contains_key("access_token") {
        *response.status_mut() = StatusCode::OK;
        answer.entry("token_type").or_insert("Bearer".into());
        let seconds = answer
            .remove("expires_in")
            .and_then(|it| it.as_f64().or_else(|| it.as_str()?.trim().parse().ok()));
        answer.extend(seconds.map(|seconds| ("expires_in".to_owned(), (seconds as u64).into())));
        // The client keeps the scopes that it asked for, and some providers send these as a list.
        answer.remove("scope");
    } else if answer.get("error").is_some_and(Value::is_string) {
        *response.status_mut() = StatusCode::BAD_REQUEST;
    } else {
        return;
    }
    *response.body_mut() = Value::from(answer).to_string().into();
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn response(status: u16, body: &str) -> Response<Vec<u8>> {
        Response::builder().status(status).body(body.into()).unwrap()
    }

    #[test]
    fn every_spelling_of_a_grant_comes_to_the_same() {
        for (status, body) in [
            (200, r#"{"access_token":"a","token_type":"Bearer","expires_in":"60"}"#),
            (201, r#"{"access_token":"a","expires_in":60.5,"refresh_token":null,"scope":["x"]}"#),
            (200, "\u{feff}{\"access_token\":\"a\",\"expires_in\":60}"),
            (200, "access_token=a&expires_in=60&refresh_token="),
        ] {
            let mut response = response(status, body);
            normalize(&mut response);
            let read: Value = serde_json::from_slice(response.body()).unwrap();
            let expected = json!({"access_token": "a", "token_type": "Bearer", "expires_in": 60});
            assert_eq!((response.status(), read), (StatusCode::OK, expected), "{body}");
        }
    }

    #[test]
    fn a_refusal_with_status_200_is_a_refusal_and_a_web_page_is_neither() {
        for (body, status) in [(r#"{"error":"invalid_grant"}"#, 400), ("<html>", 200)] {
            let mut response = response(200, body);
            normalize(&mut response);
            assert_eq!(response.status(), status);
        }
    }

    #[test]
    fn resource_is_left_out_only_after_a_refusal_of_the_form() {
        let request = Request::new(Bytes::from("grant_type=refresh_token&resource=r&a=b%26"));
        let again = |error: &str| {
            let refusal = response(400, &json!({"error": error}).to_string());
            without_resource(&request, &refusal).map(Request::into_body)
        };
        assert_eq!(again("invalid_target").unwrap(), "grant_type=refresh_token&a=b%26");
        assert_eq!(again("invalid_grant"), None);
    }
}
