//! The headers with which 2026-07-28 lets gateways route a request without reading its body.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue};
use rmcp::model::JsonObject;
use serde_json::Value;

use crate::policy::Era;

pub(super) const PROTOCOL_VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub(crate) const REVISION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const ANNOTATION: &str = "x-mcp-header";

/// Adds the revision, method and name, if the message is a stateless one. Returns its era.
pub(super) fn add_standard_headers(headers: &mut HeaderMap, message: &Value) -> Era {
    let (method, params) = (message["method"].as_str().unwrap_or_default(), &message["params"]);
    let Some(revision) = params["_meta"][REVISION_KEY].as_str() else { return Era::Handshake };
    headers.insert(PROTOCOL_VERSION, encode(revision));
    headers.insert("mcp-method", encode(method));
    let name = match method {
        "tools/call" | "prompts/get" => params["name"].as_str(),
        "resources/read" => params["uri"].as_str(),
        _ => None,
    };
    if let Some(name) = name {
        headers.insert("mcp-name", encode(name));
    }
    Era::Stateless
}

/// The arguments of one tool that are copied into headers, each with its path.
pub(crate) struct HeaderArguments<'a>(Vec<(HeaderName, Vec<&'a str>)>);

impl<'a> HeaderArguments<'a> {
    /// Reads the annotations of an input schema, or says what is wrong with them.
    pub fn of(schema: &'a JsonObject) -> Result<Self, &'static str> {
        let mut annotated = Self(Vec::new());
        annotated.visit(schema, Some(&[]))?;
        let distinct: BTreeSet<_> = annotated.0.iter().map(|(name, _)| name.as_str()).collect();
        if distinct.len() < annotated.0.len() {
            return Err("two arguments share an x-mcp-header");
        }
        Ok(annotated)
    }

    pub fn headers(&self, arguments: &Value) -> HeaderMap {
        let mut headers = HeaderMap::new();
        for (name, path) in &self.0 {
            let value = match path.iter().fold(arguments, |value, key| &value[key]) {
                Value::String(text) => encode(text),
                value @ (Value::Number(_) | Value::Bool(_)) => encode(&value.to_string()),
                _ => continue,
            };
            headers.insert(name.clone(), value);
        }
        headers
    }

    /// `path` is `None` for a schema that is not reached through `properties` alone.
    fn visit(
        &mut self,
        schema: &'a JsonObject,
        path: Option<&[&'a str]>,
    ) -> Result<(), &'static str> {
        for (keyword, value) in schema {
            match (keyword.as_str(), value) {
                (ANNOTATION, _) => self.0.push(annotation(schema, path)?),
                ("default" | "const" | "enum" | "examples", _) => {}
                (
                    "properties" | "patternProperties" | "$defs" | "definitions",
                    Value::Object(named),
                ) => {
                    for (name, child) in named {
                        let Value::Object(child) = child else { continue };
                        let path = match path {
                            Some(path) if keyword == "properties" => {
                                Some([path, &[name.as_str()]].concat())
                            }
                            _ => None,
                        };
                        self.visit(child, path.as_deref())?;
                    }
                }
                (_, Value::Object(child)) => self.visit(child, None)?,
                (_, Value::Array(children)) => {
                    for child in children.iter().filter_map(Value::as_object) {
                        self.visit(child, None)?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn annotation<'a>(
    schema: &JsonObject,
    path: Option<&[&'a str]>,
) -> Result<(HeaderName, Vec<&'a str>), &'static str> {
    let path =
        path.filter(|path| !path.is_empty()).ok_or("an x-mcp-header is not on a plain property")?;
    if !matches!(schema.get("type").and_then(Value::as_str), Some("string" | "integer" | "boolean"))
    {
        return Err("an x-mcp-header is not on a string, integer or boolean");
    }
    let suffix = schema[ANNOTATION].as_str().filter(|suffix| !suffix.is_empty());
    let name = suffix.and_then(|suffix| format!("mcp-param-{suffix}").parse().ok());
    Ok((name.ok_or("an x-mcp-header is not a header name")?, path.to_vec()))
}

/// Text that a header cannot carry as it is travels in Base64.
fn encode(text: &str) -> HeaderValue {
    let plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && !(text.starts_with("=?base64?") && text.ends_with("?="));
    let value = if plain {
        text.to_owned()
    } else {
        format!("=?base64?{}?=", BASE64_STANDARD.encode(text))
    };
    value.try_into().expect("printable ASCII is a header value")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn headers(properties: &Value, arguments: &Value) -> Result<HeaderMap, &'static str> {
        let schema = json!({ "properties": properties });
        HeaderArguments::of(schema.as_object().unwrap())
            .map(|annotated| annotated.headers(arguments))
    }

    fn marked(kind: &str, header: &str) -> Value {
        json!({ "type": kind, "x-mcp-header": header })
    }

    #[test]
    fn marked_arguments_become_headers_and_cannot_inject_others() {
        let properties = json!({
            "a": marked("string", "A"),
            "b": { "properties": { "c": marked("integer", "C") } },
            "absent": marked("boolean", "D"),
        });
        let headers =
            headers(&properties, &json!({ "a": "x\r\nEvil: 1", "b": { "c": 7 } })).unwrap();
        assert_eq!(headers["mcp-param-a"], "=?base64?eA0KRXZpbDogMQ==?=");
        assert_eq!(headers["mcp-param-c"], "7");
        assert_eq!(headers.len(), 2);
    }

    #[test]
    fn bad_annotations_are_refused() {
        for properties in [
            json!({ "a": marked("string", "") }),
            json!({ "a": marked("string", "two words") }),
            json!({ "a": marked("number", "A") }),
            json!({ "a": marked("string", "A"), "b": marked("string", "a") }),
            json!({ "a": { "items": marked("string", "A") } }),
            json!({ "a": { "anyOf": [{ "properties": { "b": marked("string", "B") } }] } }),
        ] {
            assert!(headers(&properties, &Value::Null).is_err(), "{properties}");
        }
    }
}
