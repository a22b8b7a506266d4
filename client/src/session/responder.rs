//! Passes the server's requests from rmcp's service loop to the application's handlers.

use std::sync::Arc;

use rmcp::{
    RoleClient, Service,
    model::{
        ClientConfig, ClientResult, CustomResult, ErrorData, ServerNotification, ServerRequest,
    },
    service::{NotificationContext, RequestContext},
};
use serde_json::json;

use crate::context::Context;

/// Answers the server's requests.
pub(super) struct Responder(pub Arc<Context>);

impl Service<RoleClient> for Responder {
    async fn handle_request(
        &self,
        request: ServerRequest,
        context: RequestContext<RoleClient>,
    ) -> Result<ClientResult, ErrorData> {
        // The inbox passes every request on as a custom one. Serializing only that variant keeps
        // the serde code of the others out of the build.
        let ServerRequest::CustomRequest(request) = request else {
            return Err(ErrorData::internal_error("the request was not expected", None));
        };
        let request = json!(request);
        let answer =
            context.ct.run_until_cancelled(self.0.handlers.answer(&self.0.name, &request)).await;
        let answer = answer
            .unwrap_or_else(|| Err(ErrorData::internal_error("the request was cancelled", None)));
        answer.map(|result| ClientResult::CustomResult(CustomResult(result)))
    }

    async fn handle_notification(
        &self,
        _: ServerNotification,
        _: NotificationContext<RoleClient>,
    ) -> Result<(), ErrorData> {
        Ok(())
    }

    fn get_info(&self) -> ClientConfig {
        ClientConfig::new(self.0.handlers.capabilities(), self.0.identity.clone())
    }
}
