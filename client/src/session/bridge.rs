//! Plugs our transports into rmcp's service loop.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicIsize, Ordering::SeqCst},
    },
    task::Poll,
};

use rmcp::{
    RoleClient,
    model::{
        ClientJsonRpcMessage, ClientRequest, GetExtensions, JsonRpcMessage, JsonRpcRequest,
        RequestMetaObject, ServerJsonRpcMessage,
    },
};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::{
    failure::Failure,
    message::{Initiator, Outgoing, ProgressToken, SendTracker},
    seams::Sending,
    transport::{Inbox, Incoming, Transport},
};

/// rmcp's view of a connection. A message's [`SendTracker`] travels in its extensions.
pub(super) struct Bridge {
    pub transport: Transport,
    pub inbox: Arc<Inbox>,
    pub incoming: mpsc::Receiver<Incoming>,
    /// How many requests wait in rmcp's queue. It can lag behind, but is never too high.
    pub queued: Arc<AtomicIsize>,
}

impl Bridge {
    fn prepare(&self, message: ClientJsonRpcMessage) -> Outgoing {
        let tracker = match &message {
            JsonRpcMessage::Request(request) => {
                request.request.extensions().get::<Arc<SendTracker>>()
            }
            JsonRpcMessage::Notification(notification) => {
                notification.notification.extensions().get()
            }
            _ => None,
        };
        let tracker = tracker.cloned().unwrap_or_default();
        let mut message = into_json(message);
        // rmcp asks for progress on every request. Only the application's calls have a use for it.
        match (message["params"]["_meta"]["progressToken"].as_i64(), &tracker.initiator) {
            (Some(token), Initiator::Call(..)) => {
                self.inbox.expect_progress(ProgressToken(token), &tracker)
            }
            (Some(_), _) => prune(&mut message, &["params", "_meta", "progressToken"]),
            (None, _) => {}
        }
        let outgoing = Outgoing { message, tracker };
        if let Some(number) = outgoing.request_id() {
            self.inbox.expect_reply(number, &outgoing.tracker);
        }
        outgoing
    }
}

impl rmcp::transport::Transport<RoleClient> for Bridge {
    type Error = Failure;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), Failure>> + Send + 'static {
        if matches!(message, JsonRpcMessage::Request(_)) {
            self.queued.fetch_sub(1, SeqCst);
        }
        let outgoing = self.prepare(message);
        let (transport, inbox) = (self.transport.clone(), self.inbox.clone());
        async move {
            // Answers that the server does not read count against its open requests, so they cannot
            // pile up.
            let permit = outgoing.method().is_none().then(|| inbox.server_requests.try_acquire());
            let Ok(_permit) = permit.transpose() else { return Ok(()) };
            let sending = async {
                let Some(layer) = &inbox.layer else { return transport.send(outgoing).await };
                let next =
                    move |outgoing| -> Sending<()> { Box::pin(transport.clone().send(outgoing)) };
                layer.send(outgoing, Arc::new(next)).await
            };
            tokio::select! {
                biased;
                // rmcp fails the open requests itself, after it has read the replies that came
                // before the end.
                () = inbox.ended() => Ok(()),
                // rmcp logs the failure.
                outcome = sending => outcome.map_err(|mut failure| {
                    inbox.context.log.secrets.mask_failure(&mut failure);
                    failure
                }),
            }
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        let mut next = pin!(async {
            tokio::select! {
                biased;
                message = self.incoming.recv() => message,
                () = self.inbox.ended() => self.incoming.try_recv().ok(),
            }
        });
        // rmcp picks at random among what is ready. Letting requests go first makes the order
        // repeatable. No waker is needed: rmcp takes the request, and then asks again.
        poll_fn(
            |cx| if self.queued.load(SeqCst) > 0 { Poll::Pending } else { next.as_mut().poll(cx) },
        )
        .await
        .map(|message| *message)
    }

    async fn close(&mut self) -> Result<(), Failure> {
        Ok(())
    }
}

/// What rmcp would write. Its own serializer copies a request's parameters twice.
fn into_json(message: ClientJsonRpcMessage) -> Value {
    let JsonRpcMessage::Request(JsonRpcRequest {
        id,
        request: ClientRequest::CustomRequest(mut request),
        ..
    }) = message
    else {
        return json!(message);
    };
    let mut params = request.params.unwrap_or_default();
    if let Some(meta) = request.extensions.remove::<RequestMetaObject>() {
        match &mut params["_meta"] {
            Value::Object(own) => own.extend(meta.0.0),
            other => *other = meta.0.0.into(),
        }
    }
    let mut message = json!({ "jsonrpc": "2.0", "id": id });
    message["method"] = request.method.into();
    if !params.is_null() {
        message["params"] = params;
    }
    message
}

/// Removes the member at `path`, and the objects above it that this leaves empty.
fn prune(value: &mut Value, path: &[&str]) {
    let (Some(object), Some((key, rest))) = (value.as_object_mut(), path.split_first()) else {
        return;
    };
    let Some(member) = object.get_mut(*key) else { return };
    prune(member, rest);
    if rest.is_empty() || member.as_object().is_some_and(serde_json::Map::is_empty) {
        object.remove(*key);
    }
}

#[cfg(test)]
mod tests {
    use rmcp::model::{CustomRequest, RequestId};

    use super::*;

    #[test]
    fn a_request_becomes_the_json_that_rmcp_would_write() {
        let meta: RequestMetaObject = serde_json::from_value(json!({"a": 1})).unwrap();
        let with_meta = [json!({"_meta": {"a": 0, "b": 2}}), json!({"_meta": 7, "name": "x"})];
        for params in [json!(null), json!({}), json!({"name": "x"})].into_iter().chain(with_meta) {
            let mut request = CustomRequest::new("tools/call", Some(params));
            request.extensions.insert(meta.clone());
            let request = ClientRequest::CustomRequest(request);
            let message = ClientJsonRpcMessage::request(request, RequestId::Number(3));
            assert_eq!(into_json(message.clone()), json!(message));
        }
    }
}
