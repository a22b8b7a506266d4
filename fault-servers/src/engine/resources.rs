//! The resources of a server that has the setting. They never change.

use serde_json::{Value, json};

use crate::{fault::RpcError, protocol::Revision, wire::rpc};

const URIS: [&str; 3] = ["note://1", "note://2", "note://3"];

/// Those of the `wanted` resources that exist.
pub(super) fn existing(wanted: &Value) -> Vec<&Value> {
    rpc::parts(wanted).iter().filter(|&uri| URIS.iter().any(|known| uri == known)).collect()
}

/// The result of a method that begins with `resources/`.
pub(super) fn serve(method: &str, params: &Value, revision: Revision) -> Result<Value, RpcError> {
    let stateless = revision.is_stateless();
    let uri = || {
        let code = if stateless { rpc::INVALID_PARAMS } else { rpc::RESOURCE_NOT_FOUND };
        existing(&params["uri"]).pop().ok_or_else(|| RpcError::new(code, "no such resource"))
    };
    Ok(match method {
        "resources/list" => json!({"resources": URIS.map(|uri| json!({"uri": uri, "name": uri}))}),
        "resources/templates/list" => json!({"resourceTemplates": []}),
        "resources/read" => json!({"contents": [{"uri": uri()?, "text": "A note."}]}),
        "resources/subscribe" | "resources/unsubscribe" if !stateless => {
            uri().map(|_| json!({}))?
        }
        _ => return Err(RpcError::new(rpc::METHOD_NOT_FOUND, "method not found")),
    })
}
