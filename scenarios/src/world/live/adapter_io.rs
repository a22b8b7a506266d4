//! The lines that pass between the harness and an adapter process.

use std::{collections::VecDeque, io, sync::Arc, time::Duration};

use futures::StreamExt;
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{UnixStream, unix::pipe},
    sync::mpsc,
};
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};

use super::launch::{Launched, Pipes};
use crate::{
    model::adapter::{Line, Profile, Request},
    support::text::{clip, format_duration, printable},
    world::script::Channel,
};

const MAX_LINE_MIB: usize = 64;
const QUOTED_CHARS: usize = 300;
/// How much of the end of an adapter's stderr is kept.
const LOG_TAIL_BYTES: usize = 2_000;
const START_TIMEOUT: Duration = Duration::from_secs(60);
const EXIT_TIMEOUT: Duration = Duration::from_secs(15);

/// The message for an adapter that broke the protocol.
pub(super) fn protocol_error(line: &str, cause: &str) -> String {
    let line = printable(&clip(line, QUOTED_CHARS));
    format!(
        "the adapter broke the protocol: {cause}. It wrote: {line} (see docs/adapter-protocol.md)"
    )
}

/// What an adapter has written to stderr.
#[derive(Clone, Default)]
pub(super) struct Log(Arc<Mutex<(u64, VecDeque<u8>)>>);

impl Log {
    fn content(&self) -> MutexGuard<'_, (u64, VecDeque<u8>)> {
        self.0.lock()
    }

    pub fn lines(&self) -> u64 {
        self.content().0
    }

    async fn follow(self, stderr: pipe::Receiver) {
        let mut stderr = BufReader::new(stderr);
        while let Ok(bytes @ [_, ..]) = stderr.fill_buf().await {
            let (lines, tail) = &mut *self.content();
            *lines += bytes.iter().filter(|&&byte| byte == b'\n').count() as u64;
            tail.extend(bytes);
            tail.drain(..tail.len().saturating_sub(LOG_TAIL_BYTES));
            let read = bytes.len();
            stderr.consume(read);
        }
    }

    /// `event`, with the last few lines that came before it.
    pub fn explain(&self, event: &str) -> String {
        let tail = String::from_utf8_lossy(self.content().1.make_contiguous()).into_owned();
        let lines: Vec<_> = tail.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        match &lines[lines.len().saturating_sub(3)..] {
            [] => event.to_owned(),
            last => format!("{event}. Its stderr ends: {}", printable(&last.join(" | "))),
        }
    }
}

pub(super) struct AdapterIo {
    stdin: pipe::Sender,
    output: Output,
}

struct Output {
    lines: FramedRead<pipe::Receiver, AnyDelimiterCodec>,
    reaper: tokio::io::Lines<BufReader<UnixStream>>,
    log: Log,
}

enum AdapterOutput {
    Line(Line),
    /// How the process ended.
    Ended(String),
}

impl AdapterIo {
    pub fn new(adapter: &Launched, pipes: Pipes) -> io::Result<Self> {
        let codec =
            AnyDelimiterCodec::new_with_max_length(vec![b'\n'], Vec::new(), MAX_LINE_MIB << 20);
        let output = Output {
            lines: FramedRead::new(pipe::Receiver::from_owned_fd(pipes.stdout.into())?, codec),
            reaper: BufReader::new(UnixStream::from_std(adapter.reaper.try_clone()?)?).lines(),
            log: Log::default(),
        };
        tokio::spawn(
            output.log.clone().follow(pipe::Receiver::from_owned_fd(pipes.stderr.into())?),
        );
        Ok(Self { stdin: pipe::Sender::from_owned_fd(pipes.stdin.into())?, output })
    }

    pub fn log(&self) -> Log {
        self.output.log.clone()
    }

    /// Waits, in real time, for the adapter's first line.
    pub async fn ready(&mut self) -> Result<Profile, String> {
        let Ok(output) = tokio::time::timeout(START_TIMEOUT, self.output.next()).await else {
            let event = format!(
                "the adapter wrote no `ready` line in {}; is its stdout flushed?",
                format_duration(START_TIMEOUT)
            );
            return Err(self.output.log.explain(&event));
        };
        match output? {
            AdapterOutput::Line(Line::Ready(profile)) => Ok(profile),
            AdapterOutput::Line(other) => {
                Err(protocol_error(&other.to_json().to_string(), "its first line must be `ready`"))
            }
            AdapterOutput::Ended(how) => {
                Err(self.output.log.explain(&format!("the adapter never became ready: it {how}")))
            }
        }
    }

    /// Closes the adapter's input, and tells whether it then exits.
    pub async fn close_input(mut self) -> bool {
        drop(self.stdin);
        let ended = async { while let Ok(AdapterOutput::Line(_)) = self.output.next().await {} };
        tokio::time::timeout(EXIT_TIMEOUT, ended).await.is_ok()
    }

    /// The script's channel to the adapter, and a future that relays lines and ends only if
    /// the adapter breaks the protocol or gives up.
    pub fn into_channel(self) -> (Channel, impl Future<Output = String>) {
        let ((requests, outbox), (inbox, lines)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        tokio::spawn(write_requests(self.stdin, outbox));
        (Channel { requests, lines }, self.output.read_lines(inbox))
    }
}

/// Closes the adapter's input when the script has no more to say.
async fn write_requests(
    mut stdin: pipe::Sender,
    mut requests: mpsc::UnboundedReceiver<Request>,
) -> io::Result<()> {
    while let Some(request) = requests.recv().await {
        stdin.write_all(format!("{}\n", serde_json::to_string(&request)?).as_bytes()).await?;
    }
    Ok(())
}

impl Output {
    async fn read_lines(mut self, script: mpsc::UnboundedSender<Line>) -> String {
        loop {
            match self.next().await {
                Ok(AdapterOutput::Line(Line::Abort { error })) => {
                    return format!(
                        "the adapter gave up: {}",
                        printable(&clip(&error, QUOTED_CHARS))
                    );
                }
                Ok(AdapterOutput::Line(line)) => _ = script.send(line),
                Ok(AdapterOutput::Ended(how)) => {
                    let _ = script.send(Line::Crash {
                        error: self.log.explain(&format!("its process {how}")),
                    });
                    return std::future::pending().await;
                }
                Err(protocol_error) => return protocol_error,
            }
            // The script takes one line at a time, and a flood must not pile up ahead of it.
            tokio::task::yield_now().await;
        }
    }

    async fn next(&mut self) -> Result<AdapterOutput, String> {
        loop {
            let bytes = tokio::select! {
                biased;
                Some(bytes) = self.lines.next() => bytes.map_err(|_| {
                    format!("the adapter wrote a line of over {MAX_LINE_MIB} MiB")
                })?,
                how = self.reaper.next_line() => {
                    // Lets the end of its stderr be read.
                    tokio::task::yield_now().await;
                    let how = how.ok().flatten().unwrap_or_else(|| "was killed".into());
                    return Ok(AdapterOutput::Ended(how));
                }
            };
            let text = String::from_utf8_lossy(&bytes);
            if !text.trim().is_empty() {
                let hint = if text.starts_with('{') { "" } else { "; logs belong on stderr" };
                return Line::parse(&text)
                    .map(AdapterOutput::Line)
                    .map_err(|cause| protocol_error(&text, &format!("{cause}{hint}")));
            }
        }
    }
}
