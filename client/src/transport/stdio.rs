//! A child process that speaks one message per line.

use std::{future::pending, io, pin::pin, sync::Arc, time::Duration};

use futures::future::{join, join3, maybe_done};
use parking_lot::Mutex;
use tokio::{
    io::{
        AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt,
        BufReader,
    },
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Level};

use super::Inbox;
use crate::{
    context::Context,
    env::{Child, Command, Process},
    failure::{Cause, Failure},
    message::Outgoing,
    timing::doubled,
};

/// How long to wait for the exit status and the end of both pipes, once one of them shows that the
/// child is gone. A grandchild can hold the pipes open for ever.
const EXIT_GRACE: Duration = Duration::from_millis(100);

/// How much of the child's stderr is kept for the error that reports its exit.
const TAIL_BYTES: usize = 1000;

/// The child's input. Writers queue for the lock, so frames leave whole and in order.
struct Input {
    pipe: tokio::sync::Mutex<Option<Box<dyn AsyncWrite + Send + Unpin>>>,
    broken: CancellationToken,
}

pub(crate) struct Stdio {
    input: Arc<Input>,
    /// Owns the process, so that dropping it kills the child.
    supervisor: tokio::sync::Mutex<JoinSet<()>>,
}

impl Stdio {
    pub async fn open(command: &Command, inbox: Arc<Inbox>) -> Result<Self, Failure> {
        let spawned = inbox.context.env.spawn(command).await;
        let Child { stdin, stdout, stderr, process, .. } = spawned.map_err(|error| {
            let permanent =
                matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied);
            let cause = if permanent { Cause::Permanent } else { Cause::Disconnected };
            Failure::new(cause, format!("cannot start `{}`: {error}", command.program))
        })?;
        let input = Arc::new(Input { pipe: Some(stdin).into(), broken: CancellationToken::new() });
        let mut supervisor = JoinSet::new();
        supervisor
            .spawn(supervise(process, input.clone(), stdout, stderr, inbox).in_current_span());
        Ok(Self { input, supervisor: supervisor.into() })
    }

    /// Resolves once the message is written or withdrawn. If the pipe is broken, the supervisor
    /// ends the inbox.
    pub(super) async fn send(&self, outgoing: Outgoing) {
        let mut frame = outgoing.to_bytes();
        frame.push(b'\n');
        let tracker = outgoing.tracker;
        let pipe = match self.input.pipe.try_lock() {
            Ok(pipe) => Some(pipe),
            Err(_) => tracker.unless_abandoned(self.input.pipe.lock()).await,
        };
        let Some(mut pipe) = pipe else { return };
        let Some(pipe) = pipe.as_mut() else { return };
        if !tracker.begin_write() {
            return;
        }
        // A frame that was begun is finished even if its sender gives up, or it would corrupt the
        // next.
        let write = async {
            let written = pipe.write(&frame).await.inspect_err(|_| tracker.undo_write())?;
            pipe.write_all(&frame[written..]).await?;
            pipe.flush().await
        };
        if write.await.is_err() {
            self.input.broken.cancel();
        }
    }

    pub(super) async fn close(&self) {
        self.supervisor.lock().await.join_next().await;
    }
}

/// Reads both pipes for as long as the child lives, reports its exit, and stops it once the inbox
/// has ended.
async fn supervise(
    mut process: Box<dyn Process>,
    input: Arc<Input>,
    stdout: impl AsyncRead + Unpin,
    stderr: impl AsyncRead + Unpin,
    inbox: Arc<Inbox>,
) {
    let context = &*inbox.context;
    let tail = Mutex::default();
    let mut messages = pin!(maybe_done(read_messages(stdout, &inbox)));
    let mut log = pin!(maybe_done(read_log(stderr, context, &tail)));
    let report_exit = async {
        let mut exit = pin!(maybe_done(process.exited()));
        tokio::select! {
            biased;
            () = &mut exit => {}
            () = input.broken.cancelled() => {}
            () = &mut messages => {}
            _ = join(&mut log, pending::<()>()) => {}
        }
        context.within(EXIT_GRACE, join3(&mut exit, &mut messages, &mut log)).await;
        inbox.end(exit_failure(exit.take_output(), &tail.lock()));
    };
    tokio::select! {
        biased;
        () = inbox.ended() => {}
        // The calls fail first, and the pipes are closed afterwards.
        () = report_exit => tokio::task::yield_now().await,
    }
    input.pipe.lock().await.take();
    // A child that blocks on a full pipe could not exit by itself.
    tokio::select! {
        biased;
        () = stop(&mut *process, context) => {}
        _ = join3(messages, log, pending::<()>()) => {}
    }
}

async fn read_messages(stdout: impl AsyncRead + Unpin, inbox: &Inbox) {
    let limit = inbox.context.policy.max_frame_bytes;
    let mut stdout = BufReader::new(stdout);
    while let Some(line) = read_line(&mut stdout, limit.saturating_add(1)).await {
        if line.len() > limit && !line.ends_with(b"\n") {
            let message = format!(
                "the server wrote a line longer than the limit of {limit} bytes (max_frame_bytes)"
            );
            return inbox.end(Failure::new(Cause::Disconnected, message));
        }
        inbox.deliver(line.into(), None).await;
    }
}

async fn read_log(stderr: impl AsyncRead + Unpin, context: &Context, tail: &Mutex<Vec<u8>>) {
    let mut stderr = BufReader::new(stderr);
    while let Some(line) = read_line(&mut stderr, 8192).await {
        let line = String::from_utf8_lossy(&line);
        context.log.write(Level::DEBUG, "stderr", line.trim_end());
        // Masked now, because the tail may later be cut in the middle of a secret.
        let line = context.log.secrets.mask(&line).into_bytes();
        let mut tail = tail.lock();
        tail.extend(&line[line.len().saturating_sub(TAIL_BYTES)..]);
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
    }
}

/// The next line, or its first `limit` bytes. `None` at the end of the pipe.
async fn read_line(pipe: &mut (impl AsyncBufRead + Unpin), limit: usize) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    match pipe.take(limit as u64).read_until(b'\n', &mut line).await {
        Ok(0) | Err(_) => None,
        Ok(_) => Some(line),
    }
}

fn exit_failure(exit: Option<Option<i32>>, stderr: &[u8]) -> Failure {
    let how = match exit {
        Some(Some(status)) => format!("exited with status {status}"),
        Some(None) => "was ended by a signal".to_owned(),
        None => "closed its pipes".to_owned(),
    };
    let stderr = String::from_utf8_lossy(stderr.trim_ascii());
    let separator = if stderr.is_empty() { "" } else { "; its stderr ended with: " };
    Failure::new(Cause::Disconnected, format!("the server {how}{separator}{stderr}"))
}

/// Stops a child whose input is closed: waits for it, then sends its group SIGTERM, then SIGKILL.
async fn stop(process: &mut dyn Process, context: &Context) {
    let grace = context.close_grace();
    if context.within(grace, process.exited()).await.is_some() && !process.group_alive() {
        return;
    }
    process.terminate();
    if context.within(grace, wait_for_group(process, context)).await.is_none() {
        process.kill();
        context.within(grace, wait_for_group(process, context)).await;
    }
}

async fn wait_for_group(process: &mut dyn Process, context: &Context) {
    process.exited().await;
    // No event tells us when a grandchild exits.
    for polls in 0.. {
        if !process.group_alive() {
            return;
        }
        context.sleep(doubled(Duration::from_millis(2), polls, Duration::from_millis(250))).await;
    }
}
