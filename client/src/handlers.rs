//! The application's answers to a server's own requests.

#![expect(
    deprecated,
    reason = "2026-07-28 deprecates sampling and roots, but servers still ask for them"
)]

use std::{fmt, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use rmcp::model::{
    ClientCapabilities, CreateMessageRequestParams, CreateMessageResult, ElicitRequestParams,
    ElicitResult, ErrorCode, ErrorData, Root,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::policy::Policy;

type Handler =
    Arc<dyn Fn(&str, Value) -> BoxFuture<'static, Result<Value, ErrorData>> + Send + Sync>;

/// Handlers for sampling, elicitation and roots. A server is offered only those that are set.
///
/// Each is given the server's name. Its future is dropped if the server cancels or the connection
/// ends. While sampling or elicitation waits, the clocks of that server's calls in flight are
/// stopped. [`Policy`] can switch each off for one server.
#[derive(Clone, Default)]
pub struct Handlers {
    sampling: Option<Handler>,
    elicitation: Option<Handler>,
    roots: Option<Handler>,
}

impl Handlers {
    /// Answers `sampling/createMessage`.
    #[must_use]
    pub fn sampling<F>(
        self,
        handler: impl Fn(&str, CreateMessageRequestParams) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<CreateMessageResult, ErrorData>> + Send + 'static,
    {
        Self { sampling: Some(erase(handler)), ..self }
    }

    /// Answers `elicitation/create`, as a form or a URL. Fields left out of an accepted form get
    /// their defaults.
    #[must_use]
    pub fn elicitation<F>(
        self,
        handler: impl Fn(&str, ElicitRequestParams) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<ElicitResult, ErrorData>> + Send + 'static,
    {
        Self { elicitation: Some(erase(handler)), ..self }
    }

    /// Answers `roots/list`.
    #[must_use]
    pub fn roots<F>(self, handler: impl Fn(&str) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Vec<Root>, ErrorData>> + Send + 'static,
    {
        let listed = move |server: &str, _: Value| {
            handler(server).map(|roots| Ok(json!({ "roots": roots? })))
        };
        Self { roots: Some(erase(listed)), ..self }
    }

    pub(crate) fn allowed_by(self, policy: &Policy) -> Self {
        Self {
            sampling: if policy.sampling { self.sampling } else { None },
            elicitation: if policy.elicitation { self.elicitation } else { None },
            roots: if policy.roots { self.roots } else { None },
        }
    }

    pub(crate) fn capabilities(&self) -> ClientCapabilities {
        let mut capabilities = ClientCapabilities::default();
        if self.sampling.is_some() {
            capabilities.sampling = Some(Default::default());
        }
        if self.elicitation.is_some() {
            let elicitation = capabilities.elicitation.insert(Default::default());
            elicitation.form = Some(Default::default());
            elicitation.url = Some(Default::default());
        }
        if self.roots.is_some() {
            capabilities.roots = Some(Default::default());
        }
        capabilities
    }

    /// Whether a person may have to answer this request, or to allow it.
    pub(crate) fn needs_person(&self, request: &Value) -> bool {
        match request["method"].as_str() {
            Some("elicitation/create") => self.elicitation.is_some(),
            Some("sampling/createMessage") => self.sampling.is_some(),
            _ => false,
        }
    }

    /// Answers a request, whether the server sent it as such or inside an `input_required` result.
    pub(crate) async fn answer(&self, server: &str, request: &Value) -> Result<Value, ErrorData> {
        let (method, params) = (request["method"].as_str().unwrap_or_default(), &request["params"]);
        let handler = match method {
            "ping" => return Ok(json!({})),
            "sampling/createMessage" => &self.sampling,
            "elicitation/create" => &self.elicitation,
            "roots/list" => &self.roots,
            _ => &None,
        };
        let missing = || {
            ErrorData::new(
                ErrorCode::METHOD_NOT_FOUND,
                "this client does not offer that method",
                None,
            )
        };
        let mut answer = handler.as_ref().ok_or_else(missing)?(server, params.clone()).await?;
        fill_defaults(&mut answer, &params["requestedSchema"]);
        Ok(answer)
    }
}

impl fmt::Debug for Handlers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handlers").field(&self.capabilities()).finish()
    }
}

fn erase<P: DeserializeOwned, R: Serialize, F>(
    handler: impl Fn(&str, P) -> F + Send + Sync + 'static,
) -> Handler
where
    F: Future<Output = Result<R, ErrorData>> + Send + 'static,
{
    Arc::new(move |server, params| {
        let answer = serde_json::from_value(params).map(|params| handler(server, params));
        Box::pin(async move {
            let answer =
                answer.map_err(|error| ErrorData::invalid_params(error.to_string(), None))?.await?;
            serde_json::to_value(answer)
                .map_err(|error| ErrorData::internal_error(error.to_string(), None))
        })
    })
}

fn fill_defaults(answer: &mut Value, schema: &Value) {
    if answer["action"] != "accept" {
        return;
    }
    let Some(fields) = schema["properties"].as_object() else { return };
    for (name, field) in fields {
        let content = &mut answer["content"];
        if let Some(default) = field.get("default")
            && (content.is_null() || content.is_object())
            && content.get(name).is_none()
        {
            content[name] = default.clone();
        }
    }
}

#[cfg(test)]
mod tests {
    use rmcp::model::ElicitationAction;

    use super::*;

    fn accepting() -> Handlers {
        Handlers::default().elicitation(|_, _| async {
            Ok(ElicitResult::new(ElicitationAction::Accept)
                .with_content(json!({ "name": "given" })))
        })
    }

    fn form() -> Value {
        json!({ "method": "elicitation/create", "params": { "message": "?", "requestedSchema": {
            "type": "object",
            "properties": {
                "name": { "type": "string", "default": "x" },
                "age": { "type": "integer", "default": 3 },
            },
        }}})
    }

    #[tokio::test]
    async fn an_accepted_form_gets_defaults_only_where_it_has_gaps() {
        let answer = accepting().answer("s", &form()).await.unwrap();
        assert_eq!(answer["content"], json!({ "name": "given", "age": 3 }));
    }

    #[tokio::test]
    async fn a_handler_that_the_policy_switches_off_is_neither_offered_nor_called() {
        let offered = json!({ "elicitation": { "form": {}, "url": {} } });
        assert_eq!(json!(accepting().capabilities()), offered);
        let handlers = accepting().allowed_by(&Policy::default().elicitation(false));
        assert_eq!(json!(handlers.capabilities()), json!({}));
        assert_eq!(
            handlers.answer("s", &form()).await.unwrap_err().code,
            ErrorCode::METHOD_NOT_FOUND
        );
    }
}
