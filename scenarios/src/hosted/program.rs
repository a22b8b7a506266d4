//! A child process that speaks JSON-RPC on its standard streams, one message to a line.

use std::{collections::BTreeMap, process::Stdio, sync::Arc, time::Duration};

use futures::StreamExt;
use mcp_fault_servers::unstable::parse_json;
#[cfg(unix)]
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    io::AsyncWriteExt,
    process::{Child, ChildStdin, ChildStdout, Command},
    sync::{mpsc, oneshot, watch},
    time::timeout,
};
use tokio_util::{
    codec::{AnyDelimiterCodec, FramedRead},
    sync::CancellationToken,
};

const MAX_LINE_BYTES: usize = 64 << 20;
/// How long a program has to exit after its input ends, and again after SIGTERM.
const EXIT_GRACE: Duration = Duration::from_secs(10);

pub(super) struct Program {
    shared: Arc<Shared>,
    exit: watch::Receiver<Option<Exit>>,
    stopping: CancellationToken,
}

#[derive(Clone)]
pub(super) struct Exit {
    /// Continues "the agent".
    pub how: String,
    pub is_clean: bool,
    /// Whether it came after [`Program::stop`].
    pub was_asked_for: bool,
}

struct Shared {
    /// `None` ends the program's input.
    outbox: mpsc::UnboundedSender<Option<Value>>,
    /// The last id that was used, and who waits for each reply.
    open: Mutex<(u64, BTreeMap<u64, oneshot::Sender<Value>>)>,
}

impl Program {
    /// `hear` gets the method and the parameters of each request and notification. It returns a
    /// request's result, or `None` if it does not know the method.
    pub fn start(
        mut command: Command,
        hear: impl FnMut(&str, &Value) -> Option<Value> + Send + 'static,
    ) -> Result<Self, String> {
        let name = command.as_std().get_program().display().to_string();
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = started.map_err(|error| format!("cannot start `{name}`: {error}"))?;
        let (stdin, stdout) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        let ((outbox, messages), (exited, exit)) =
            (mpsc::unbounded_channel(), watch::channel(None));
        let shared = Arc::new(Shared { outbox, open: Mutex::default() });
        let stopping = CancellationToken::new();
        tokio::spawn(write(stdin, messages));
        tokio::spawn(read(stdout, shared.clone(), hear));
        tokio::spawn(supervise(child, stopping.clone(), exited));
        Ok(Self { shared, exit, stopping })
    }

    pub fn notify(&self, method: &str, params: Value) {
        self.shared.send(json!({"method": method, "params": params}));
    }

    /// Sends a request. Gives its id, and a future for its result or its error's text.
    pub fn begin(
        &self,
        method: &str,
        params: Value,
    ) -> (u64, impl Future<Output = Result<Value, String>> + use<>) {
        let (waiter, reply) = oneshot::channel();
        let (id, open) = &mut *self.shared.open.lock();
        *id += 1;
        open.insert(*id, waiter);
        self.shared.send(json!({"id": id, "method": method, "params": params}));
        let exited = self.exited();
        let result = async move {
            let mut reply: Value = tokio::select! {
                biased;
                Ok(reply) = reply => reply,
                exit = exited => return Err(format!("its process {}", exit.how)),
            };
            match reply["error"].take() {
                Value::Null => Ok(reply["result"].take()),
                error => Err(error.to_string()),
            }
        };
        (*id, result)
    }

    pub async fn ask(&self, method: &str, params: Value) -> Result<Value, String> {
        self.begin(method, params).1.await.map_err(|error| format!("`{method}` failed: {error}"))
    }

    pub fn exited(&self) -> impl Future<Output = Exit> + use<> {
        let mut exit = self.exit.clone();
        async move {
            let exit = exit.wait_for(Option::is_some).await.ok().and_then(|exit| exit.clone());
            exit.expect("the supervisor ends only after it has told of the exit")
        }
    }

    pub fn has_exited(&self) -> bool {
        self.exit.borrow().is_some()
    }

    pub fn close_input(&self) {
        let _ = self.shared.outbox.send(None);
    }

    /// Ends it as the specification has a host end a server: by the end of its input, then SIGTERM,
    /// then SIGKILL.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.close_input();
        self.exited().await;
    }
}

impl Shared {
    fn send(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        let _ = self.outbox.send(Some(message));
    }
}

async fn write(mut stdin: ChildStdin, mut messages: mpsc::UnboundedReceiver<Option<Value>>) {
    while let Some(Some(message)) = messages.recv().await
        && stdin.write_all(format!("{message}\n").as_bytes()).await.is_ok()
    {}
}

/// Lines that are no message are passed over.
async fn read(
    stdout: ChildStdout,
    shared: Arc<Shared>,
    mut hear: impl FnMut(&str, &Value) -> Option<Value>,
) {
    let codec = AnyDelimiterCodec::new_with_max_length(vec![b'\n'], Vec::new(), MAX_LINE_BYTES);
    let mut lines = FramedRead::new(stdout, codec);
    while let Some(Ok(line)) = lines.next().await {
        let Ok(message) = parse_json(&String::from_utf8_lossy(&line)) else { continue };
        let id = &message["id"];
        match message["method"].as_str().map(|method| hear(method, &message["params"])) {
            Some(_) if id.is_null() => {}
            Some(Some(result)) => shared.send(json!({"id": id, "result": result})),
            Some(None) => shared
                .send(json!({"id": id, "error": {"code": -32601, "message": "Method not found"}})),
            None => {
                let number = id.as_u64().or_else(|| id.as_str()?.parse().ok());
                if let Some(waiter) = number.and_then(|id| shared.open.lock().1.remove(&id)) {
                    let _ = waiter.send(message);
                }
            }
        }
    }
}

async fn supervise(
    mut child: Child,
    stopping: CancellationToken,
    exited: watch::Sender<Option<Exit>>,
) {
    if stopping.run_until_cancelled(child.wait()).await.is_none() {
        #[cfg(unix)]
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            // A child has an id only until it is reaped, so the signal can reach nobody else.
            if timeout(EXIT_GRACE, child.wait()).await.is_err()
                && let Some(id) = child.id()
            {
                let _ = kill(Pid::from_raw(id as i32), signal);
            }
        }
    }
    let status = child.wait().await;
    // Lets its last lines be read.
    tokio::task::yield_now().await;
    exited.send_replace(Some(Exit {
        is_clean: status.as_ref().is_ok_and(|status| status.success()),
        how: status.map_or_else(|error| format!("was lost: {error}"), |it| format!("ended ({it})")),
        was_asked_for: stopping.is_cancelled(),
    }));
}
