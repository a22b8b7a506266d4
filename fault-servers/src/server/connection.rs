//! Moves bytes between the engine and one socket or one process's pipes.

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    task::{Context, Poll},
};

use futures::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

use super::{FaultServer, Process};
use crate::{
    engine::{ConnId, Ending, Engine, Output, Pipe},
    fault::Habits,
    termination::{Exit, Hangup},
};

const READ_BYTES: usize = 8 << 10;
/// Reads and writes in one poll, after which other tasks get a turn.
const MAX_OPS_PER_POLL: usize = 64;

/// A socket or a process that the server has accepted.
///
/// Dropping it, or the future that serves it, counts as the client's doing: a socket is closed, and
/// a process is killed with its group.
#[derive(Debug)]
pub struct Connection {
    process: Process,
    habits: Habits,
}

impl Connection {
    pub(super) fn new(server: FaultServer, id: ConnId, engine: &mut Engine) -> Self {
        Self {
            habits: engine.habits(id),
            process: Process { server, id, exit: engine.leader_exit(id) },
        }
    }

    /// Its number in events.
    pub fn id(&self) -> u64 {
        self.process.id.into()
    }

    /// The habits that faults gave this process.
    pub fn habits(&self) -> Habits {
        self.habits
    }

    /// A handle for signalling this process and awaiting its exit.
    pub fn process(&self) -> Process {
        self.process.clone()
    }

    /// Serves HTTP/1.1, in TLS if the settings say so, until either side ends the connection.
    /// Pass `&mut stream` to keep the
    /// socket, so that you can reset it if the result says so.
    pub async fn serve_http(self, stream: impl AsyncRead + AsyncWrite + Unpin) -> Hangup {
        let Process { server, id, .. } = &self.process;
        let Some(authority) = &server.authority else { return self.serve_plain(stream).await };
        let fault = server.engine().certificate(*id);
        let Some(mut secured) = Box::pin(authority.accept(stream, fault)).await else {
            return Hangup::Close;
        };
        let hangup = self.serve_plain(&mut secured).await;
        if hangup == Hangup::Close {
            // It tells the client that nothing was cut off, if it can be written at once.
            _ = secured.shutdown().now_or_never();
        }
        hangup
    }

    async fn serve_plain(&self, stream: impl AsyncRead + AsyncWrite + Unpin) -> Hangup {
        let (reader, writer) = tokio::io::split(stream);
        match self.pump(reader, writer, tokio::io::sink(), StreamKind::Socket).await {
            Ending::Socket(hangup) => hangup,
            Ending::Process(_) => Hangup::Close,
        }
    }

    /// Serves as a stdio process. It holds the pipes until the whole group is gone, launcher and
    /// helper included, and returns how the server itself ended.
    pub async fn serve_stdio(
        self,
        stdin: impl AsyncRead + Unpin,
        stdout: impl AsyncWrite + Unpin,
        stderr: impl AsyncWrite + Unpin,
    ) -> Exit {
        match self.pump(stdin, stdout, stderr, StreamKind::Pipes).await {
            Ending::Process(exit) => exit,
            Ending::Socket(_) => Exit::Status(0),
        }
    }

    async fn pump(
        &self,
        input: impl AsyncRead + Unpin,
        main: impl AsyncWrite + Unpin,
        stderr: impl AsyncWrite + Unpin,
        kind: StreamKind,
    ) -> Ending {
        let buffer = vec![0; READ_BYTES];
        let mut pump = Pump {
            id: self.process.id,
            kind,
            input,
            main: Some(main),
            stderr,
            closing_main: false,
            buffer,
        };
        poll_fn(|cx| pump.poll(&mut self.process.server.engine(), cx)).await
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.process.server.engine().abandon(self.process.id);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum StreamKind {
    Socket,
    Pipes,
}

/// Copies bytes in both directions. `main` is the socket or stdout, until it is closed.
struct Pump<R, W, E> {
    id: ConnId,
    kind: StreamKind,
    input: R,
    main: Option<W>,
    stderr: E,
    closing_main: bool,
    buffer: Vec<u8>,
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin, E: AsyncWrite + Unpin> Pump<R, W, E> {
    fn poll(&mut self, engine: &mut Engine, cx: &mut Context<'_>) -> Poll<Ending> {
        for _ in 0..MAX_OPS_PER_POLL {
            let wrote = match engine.poll_output(self.id) {
                Output::Ended(ending) => return self.flush(cx).map(|()| ending),
                Output::Write(pipe, bytes) => self.write(engine, cx, pipe, &bytes),
                Output::CloseStdout => !std::mem::replace(&mut self.closing_main, true),
                Output::Idle => false,
            };
            if !wrote && !self.read(engine, cx) {
                let _ = self.flush(cx);
                engine.register(self.id, cx.waker());
                return Poll::Pending;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Returns whether anything happened.
    fn write(
        &mut self,
        engine: &mut Engine,
        cx: &mut Context<'_>,
        pipe: Pipe,
        bytes: &[u8],
    ) -> bool {
        let written = match (pipe, &mut self.main) {
            (Pipe::Main, Some(main)) => Pin::new(main).poll_write(cx, bytes),
            (Pipe::Main, None) => Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())),
            (Pipe::Stderr, _) => Pin::new(&mut self.stderr).poll_write(cx, bytes),
        };
        match written {
            Poll::Pending => return false,
            Poll::Ready(Ok(len @ 1..)) => engine.wrote(self.id, len),
            Poll::Ready(_) if self.kind == StreamKind::Socket => engine.handle_eof(self.id),
            // Like most servers, this one ignores SIGPIPE.
            Poll::Ready(_) => engine.wrote(self.id, bytes.len()),
        }
        true
    }

    /// Returns whether anything happened.
    fn read(&mut self, engine: &mut Engine, cx: &mut Context<'_>) -> bool {
        if !engine.wants_input(self.id) {
            return false;
        }
        let mut buffer = ReadBuf::new(&mut self.buffer);
        match Pin::new(&mut self.input).poll_read(cx, &mut buffer) {
            Poll::Pending => return false,
            Poll::Ready(Ok(())) if !buffer.filled().is_empty() => {
                engine.handle_input(self.id, buffer.filled())
            }
            Poll::Ready(_) => engine.handle_eof(self.id),
        }
        true
    }

    /// Pushes out what the streams have buffered, and closes stdout if that was asked for.
    fn flush(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let stderr = Pin::new(&mut self.stderr).poll_flush(cx).map(drop);
        if self.closing_main {
            self.main.take_if(|main| Pin::new(main).poll_shutdown(cx).is_ready());
        }
        let main = self
            .main
            .as_mut()
            .map_or(Poll::Ready(()), |main| Pin::new(main).poll_flush(cx).map(drop));
        if stderr.is_ready() { main } else { Poll::Pending }
    }
}
