//! The application's handle on one server.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

#[expect(deprecated, reason = "2026-07-28 deprecates logging, but servers still log")]
use rmcp::model::LoggingLevel;
use rmcp::model::{
    CallToolResult, CompleteRequestParams, CompleteResult, GetPromptResult, Prompt,
    ReadResourceResult, Resource, ResourceTemplate, Tool,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::{
    call_options::CallOptions,
    config::Source,
    driver::{Call, Command, View},
    error::{Error, ErrorKind},
    event::{Events, Status},
    lifecycle::CallId,
    session::Request,
    text::printable,
};

/// A connection to one MCP server that reconnects by itself.
///
/// Clones share the connection. Dropping the last one closes it in the background.
/// Calls run concurrently, and dropping a call's future cancels the call on the server.
#[derive(Clone)]
pub struct Client(Arc<Handle>);

struct Handle {
    commands: mpsc::UnboundedSender<Command>,
    view: Arc<View>,
    next_call: AtomicU64,
}

impl Client {
    pub(crate) fn new(commands: mpsc::UnboundedSender<Command>, view: Arc<View>) -> Self {
        Self(Arc::new(Handle { commands, view, next_call: AtomicU64::new(0) }))
    }

    /// The name that the client was built with.
    pub fn name(&self) -> &str {
        &self.0.view.name
    }

    /// Connects, and returns once the tools are listed. Dropping the future gives up a first
    /// connection.
    ///
    /// A call on an idle client starts it too.
    ///
    /// # Errors
    /// When the client parks or is closed first. A parked client keeps trying by itself.
    pub async fn start(&self) -> Result<(), Error> {
        let (waiter, outcome) = oneshot::channel();
        self.send_and_wait(Command::Start(Some(waiter)), outcome, Command::AbandonStart).await
    }

    /// Starts without waiting. [`status`](Self::status) and [`events`](Self::events) tell how it
    /// goes.
    pub fn start_in_background(&self) {
        self.send(Command::Start(None));
    }

    /// The server's tools. They stay during a reconnect, and are withdrawn while parked.
    pub fn tools(&self) -> Arc<[Tool]> {
        self.0.view.interests.tools_used.notify_one();
        self.0.view.tools()
    }

    /// Calls a tool. `arguments` is an object, or null for none.
    ///
    /// # Errors
    /// The error says whether the tool may have run. A tool's own failure is a result with
    /// `is_error` set.
    pub async fn call_tool(&self, name: &str, arguments: Value) -> Result<CallToolResult, Error> {
        self.call_tool_with(name, arguments, CallOptions::default()).await
    }

    /// Calls a tool with a timeout, a progress callback or permission to send it again.
    ///
    /// # Errors
    /// As for [`call_tool`](Self::call_tool).
    pub async fn call_tool_with(
        &self,
        name: &str,
        arguments: Value,
        options: CallOptions,
    ) -> Result<CallToolResult, Error> {
        let params = name_and_arguments(name, arguments)?;
        parse_result(
            self.submit(Request::Call { method: "tools/call".into(), params }, options).await?,
        )
    }

    /// Lists all resources. A server that offers none is not asked.
    ///
    /// # Errors
    /// If any page cannot be had.
    pub async fn resources(&self) -> Result<Vec<Resource>, Error> {
        parse_result(self.submit(Request::RESOURCES, CallOptions::default()).await?)
    }

    /// Lists all resource templates. A server that offers no resources is not asked.
    ///
    /// # Errors
    /// If any page cannot be had.
    pub async fn resource_templates(&self) -> Result<Vec<ResourceTemplate>, Error> {
        parse_result(self.submit(Request::RESOURCE_TEMPLATES, CallOptions::default()).await?)
    }

    /// Reads a resource.
    ///
    /// # Errors
    /// If the server has no such resource, or cannot be reached.
    pub async fn read_resource(&self, uri: &str) -> Result<ReadResourceResult, Error> {
        let request =
            Request::Call { method: "resources/read".into(), params: json!({ "uri": uri }) };
        parse_result(self.submit(request, CallOptions::default()).await?)
    }

    /// Lists all prompts. A server that offers none is not asked.
    ///
    /// # Errors
    /// If any page cannot be had.
    pub async fn prompts(&self) -> Result<Vec<Prompt>, Error> {
        parse_result(self.submit(Request::PROMPTS, CallOptions::default()).await?)
    }

    /// Gets a prompt. `arguments` is an object, or null for none.
    ///
    /// # Errors
    /// If the server has no such prompt, or cannot be reached.
    pub async fn get_prompt(&self, name: &str, arguments: Value) -> Result<GetPromptResult, Error> {
        let request = Request::Call {
            method: "prompts/get".into(),
            params: name_and_arguments(name, arguments)?,
        };
        parse_result(self.submit(request, CallOptions::default()).await?)
    }

    /// Asks for completions of an argument of a prompt or of a resource template.
    ///
    /// # Errors
    /// If the server offers no completion, or cannot be reached.
    pub async fn complete(&self, params: CompleteRequestParams) -> Result<CompleteResult, Error> {
        parse_result(
            self.request("completion/complete", json!(params), CallOptions::default()).await?,
        )
    }

    /// Subscribes to a resource, on this connection and on every later one. Its changes come as
    /// [`Event::ResourceUpdated`](crate::Event::ResourceUpdated).
    ///
    /// # Errors
    /// If the server does not take the subscription, or cannot be reached. There is none then.
    pub async fn subscribe(&self, uri: &str) -> Result<(), Error> {
        self.submit(Request::Subscribe(uri.to_owned()), CallOptions::default()).await.map(drop)
    }

    /// Ends a subscription.
    ///
    /// # Errors
    /// If the server cannot be told. The subscription ends all the same.
    pub async fn unsubscribe(&self, uri: &str) -> Result<(), Error> {
        self.0.view.interests.resources().remove(uri);
        self.submit(Request::Unsubscribe(uri.to_owned()), CallOptions::default()).await.map(drop)
    }

    /// Asks the server for log messages of this level and above, on this connection and on every
    /// later one. They go to `tracing`.
    ///
    /// # Errors
    /// If the server does not log, or cannot be reached. The level stays as it was then.
    #[expect(deprecated, reason = "2026-07-28 deprecates logging, but servers still log")]
    pub async fn set_log_level(&self, level: LoggingLevel) -> Result<(), Error> {
        self.submit(Request::SetLogLevel(json!(level)), CallOptions::default()).await.map(drop)
    }

    /// Sends any other request, such as one of an extension, and returns its result. `params` is
    /// an object, or null for none.
    ///
    /// A method that the client does not know is taken to have side effects, like a tool.
    ///
    /// # Errors
    /// As for [`call_tool`](Self::call_tool). The requests that open a session, or that set up what
    /// the client must restore, are refused: they have methods of their own.
    pub async fn request(
        &self,
        method: &str,
        params: Value,
        options: CallOptions,
    ) -> Result<Value, Error> {
        const MANAGED: [&str; 5] = [
            "initialize",
            "subscriptions/listen",
            "resources/subscribe",
            "resources/unsubscribe",
            "logging/setLevel",
        ];
        if MANAGED.contains(&method) {
            return Err(Error::new(
                ErrorKind::NotSent,
                format!("the client sends `{method}` itself"),
            ));
        }
        if !params.is_object() && !params.is_null() {
            return Err(Error::new(ErrorKind::NotSent, "the parameters must be a JSON object"));
        }
        self.submit(Request::Call { method: method.to_owned().into(), params }, options).await
    }

    /// Replaces the connection, or revives a parked server, with the entry as it is now.
    ///
    /// Calls in flight fail at once, unless they are safe to send again. Later calls wait for the
    /// new connection. If the source has disabled the server, its last entry is used all the same.
    pub fn reconnect(&self) {
        self.send(Command::Reconnect(None));
    }

    /// Takes the entry from another source from now on, and [reconnects](Self::reconnect).
    pub fn reconfigure(&self, source: impl Source) {
        self.send(Command::Reconnect(Some(Box::new(source))));
    }

    /// The client's condition now.
    pub fn status(&self) -> Status {
        self.0.view.status()
    }

    /// Subscribes to what happens from now on.
    pub fn events(&self) -> Events {
        self.0.view.subscribe()
    }

    /// Fails all calls and releases the child or the session, for all clones and for good.
    ///
    /// It takes no longer than
    /// [`Policy::shutdown_timeout`](crate::policy::Policy#structfield.shutdown_timeout).
    pub async fn close(&self) {
        self.close_in_background();
        self.0.commands.closed().await;
    }

    pub(crate) fn close_in_background(&self) {
        self.send(Command::Close);
    }

    async fn submit(&self, request: Request, options: CallOptions) -> Result<Value, Error> {
        let id = CallId(self.0.next_call.fetch_add(1, Ordering::Relaxed));
        let (reply, result) = oneshot::channel();
        let call = Command::Call(id, Call { request: Arc::new(request), options, reply });
        self.send_and_wait(call, result, Command::Cancel(id)).await
    }

    /// Sends `command` and waits for its answer. If the future is dropped first, sends `undo`.
    async fn send_and_wait<T>(
        &self,
        command: Command,
        answer: oneshot::Receiver<Result<T, Error>>,
        undo: Command,
    ) -> Result<T, Error> {
        self.0.commands.send(command).map_err(|_| Error::closed())?;
        let mut waiting = UndoOnDrop { client: self, answer, undo: Some(undo) };
        let answer = (&mut waiting.answer).await;
        waiting.undo = None;
        // The driver answers every call that it has sent, unless its runtime is torn down under it.
        answer.unwrap_or_else(|_| Err(Error::closed().after_possible_run()))
    }

    fn send(&self, command: Command) {
        // A closed client has nothing left to do.
        _ = self.0.commands.send(command);
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("name", &self.name())
            .field("state", &self.status().state)
            .finish()
    }
}

struct UndoOnDrop<'a, T> {
    client: &'a Client,
    answer: oneshot::Receiver<T>,
    undo: Option<Command>,
}

impl<T> Drop for UndoOnDrop<'_, T> {
    fn drop(&mut self) {
        if let Some(undo) = self.undo.take() {
            self.answer.close();
            self.client.send(undo);
        }
    }
}

fn parse_result<T: DeserializeOwned>(result: Value) -> Result<T, Error> {
    serde_json::from_value(result).map_err(|error| {
        let message = format!("the server's result is malformed: {error}");
        Error::new(ErrorKind::Unknown, printable(&message))
    })
}

fn name_and_arguments(name: &str, arguments: Value) -> Result<Value, Error> {
    let mut params = json!({ "name": name });
    params["arguments"] = match arguments {
        Value::Null => json!({}),
        Value::Object(_) => arguments,
        _ => return Err(Error::new(ErrorKind::NotSent, "the arguments must be a JSON object")),
    };
    Ok(params)
}
