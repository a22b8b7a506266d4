//! Passes the server's requests from rmcp's service loop to the application's handlers.

use std::sync::Arc;

use rmcp::{
    RoleClient, Service,
    model::{
        ClientConfig, ClientResult, CustomResult, ErrorData, ServerNotification, ServerRequest,
    },
    service::{NotificationContext, RequestContext},
};
use serde_json::Value;

use crate::{
    lifecycle::{CallId, Report},
    transport::{Inbox, Question},
};

/// Answers the server's requests.
pub(super) struct Responder(pub Arc<Inbox>);

/// The application's answer to a request of the server's, unless it is `withdrawn` first. While a
/// person may be busy with it, the clock of `call` is stopped, or that of every call in flight.
pub(super) async fn answer(
    inbox: &Inbox,
    request: &Value,
    call: Option<CallId>,
    withdrawn: impl Future<Output = ()>,
) -> Result<Value, ErrorData> {
    let context = &inbox.context;
    let needs_person = context.handlers.needs_person(request);
    if needs_person {
        inbox.notices.report(Report::Asking(call)).await;
    }
    let answer = tokio::select! {
        biased;
        () = withdrawn => Err(ErrorData::internal_error("the request was cancelled", None)),
        answer = context.handlers.answer(&context.name, request) => answer,
    };
    if needs_person {
        inbox.notices.report(Report::Answered(call)).await;
    }
    // rmcp logs an error, which may quote the request.
    answer.map_err(|error| ErrorData {
        message: context.log.secrets.mask(&error.message).into(),
        ..error
    })
}

impl Service<RoleClient> for Responder {
    async fn handle_request(
        &self,
        _: ServerRequest,
        context: RequestContext<RoleClient>,
    ) -> Result<ClientResult, ErrorData> {
        let Some(Question(request)) = context.extensions.get() else {
            return Err(ErrorData::internal_error("the request was not expected", None));
        };
        let answer = answer(&self.0, request, None, context.ct.cancelled()).await;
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
        ClientConfig::new(self.0.context.handlers.capabilities(), self.0.context.identity.clone())
    }
}
