//! The harness's end of the relay: it keeps the real processes in step with the server's idea of
//! them.

use std::{collections::BTreeMap, future::pending, io};

use futures::{StreamExt, stream::FuturesUnordered};
use mcp_fault_servers::{
    Connection, Exit, FaultServer, Process, Signal, SignalTarget, fault::Habits,
};
use socket2::SockRef;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{
        UnixListener, UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::mpsc,
    task::JoinSet,
};

use super::{Hello, Order, Part, line};

const MAX_HELLO_BYTES: u64 = 256;

/// A server must block soon after the client's stderr pipe is full, so the socket before it holds
/// little.
const STDERR_BUFFER_BYTES: usize = 4096;

/// Serves every relay, and returns only if the listener fails. Dropping the future makes them all
/// exit. `environment_lost` is called for a child that lacks the marker, once another has had it.
pub(crate) async fn serve(
    listener: UnixListener,
    server: FaultServer,
    environment_lost: impl Fn(),
) -> io::Error {
    let mut any_had_marker = false;
    let (mut greetings, mut children) = (FuturesUnordered::new(), JoinSet::new());
    let mut gathering = BTreeMap::<u64, mpsc::UnboundedSender<(Part, Link)>>::new();
    loop {
        let (hello, mut link) = tokio::select! {
            biased;
            Some(greeted) = greetings.next() => match greeted {
                Some(greeted) => greeted,
                None => continue,
            },
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    greetings.push(Link::greet(stream));
                    continue;
                }
                Err(error) => return error,
            },
        };
        while children.try_join_next().is_some() {}
        gathering.retain(|_, child| !child.is_closed());
        match hello {
            Hello::Spawned { has_marker: true } => any_had_marker = true,
            Hello::Spawned { has_marker: false } if any_had_marker => environment_lost(),
            _ => {}
        }
        match hello {
            Hello::Joins { conn, part } => {
                _ = gathering.get(&conn).map(|child| child.send((part, link)))
            }
            Hello::Spawned { .. } => match server.accept() {
                Ok(connection) => {
                    let (sender, joins) = mpsc::unbounded_channel();
                    gathering.insert(connection.id(), sender);
                    children.spawn(run_child(connection, link, joins));
                }
                // The spawn itself has succeeded, so the nearest thing to its failure is an exit at
                // once.
                Err(_) => link.order(&Order::Exit(Exit::Status(1))).await,
            },
        }
    }
}

/// One connection from a relay.
struct Link {
    reader: BufReader<OwnedReadHalf>,
    writer: OwnedWriteHalf,
}

impl Link {
    async fn greet(stream: UnixStream) -> Option<(Hello, Self)> {
        let (reader, writer) = stream.into_split();
        let (mut link, mut hello) =
            (Self { reader: BufReader::new(reader), writer }, String::new());
        (&mut link.reader).take(MAX_HELLO_BYTES).read_line(&mut hello).await.ok()?;
        Some((serde_json::from_str(&hello).ok()?, link))
    }

    /// A process that has been killed needs no more orders.
    async fn order(&mut self, order: &Order) {
        let _ = self.writer.write_all(&line(order)).await;
    }

    /// The next signal that the process gets. If it vanishes, that was SIGKILL.
    async fn signal(&mut self) -> Signal {
        if self.reader.read_u8().await.is_ok() { Signal::Term } else { Signal::Kill }
    }
}

/// The control links of one child's real processes. Each goes when its process has been ended.
struct Family {
    launcher: Option<Link>,
    server: Option<Link>,
    helper: Option<Link>,
}

async fn run_child(
    connection: Connection,
    mut first: Link,
    joins: mpsc::UnboundedReceiver<(Part, Link)>,
) {
    let (conn, habits, process) = (connection.id(), connection.habits(), connection.process());
    first.order(&Order::Start { conn, launcher: habits.launcher, helper: habits.helper }).await;
    let mut parts = tokio::select! {
        biased;
        parts = gather(conn, habits, joins) => parts,
        // Dropping everything ends a child that was signalled before it had started.
        _ = first.signal() => return,
    };
    let (Some(stdio), Some(stderr)) = (parts.remove(&Part::Stdio), parts.remove(&Part::Stderr))
    else {
        return;
    };
    let _ = SockRef::from(stderr.writer.as_ref()).set_send_buffer_size(STDERR_BUFFER_BYTES);
    let (launcher, server) = match parts.remove(&Part::Server) {
        Some(server) => (Some(first), Some(server)),
        None => (None, Some(first)),
    };
    let mut family = Family { launcher, server, helper: parts.remove(&Part::Helper) };
    let exit = tokio::select! {
        biased;
        never = family.mirror(&process) => never,
        exit = connection.serve_stdio(stdio.reader, stdio.writer, stderr.writer) => exit,
    };
    end(&mut family.server, exit).await;
    end(&mut family.helper, Exit::Signal(Signal::Term)).await;
    if let Some(launcher) = &mut family.launcher {
        // It exits with its server, unless a signal comes first.
        let signal = launcher.signal().await;
        launcher.order(&Order::Exit(Exit::Signal(signal))).await;
    }
}

/// Waits for the child's other connections.
async fn gather(
    conn: u64,
    habits: Habits,
    mut joins: mpsc::UnboundedReceiver<(Part, Link)>,
) -> BTreeMap<Part, Link> {
    let mut parts = BTreeMap::new();
    while parts.len() < 2 + usize::from(habits.launcher) + usize::from(habits.helper) {
        let Some((part, mut link)) = joins.recv().await else { break };
        if part == Part::Server {
            link.order(&Order::Start { conn, launcher: false, helper: habits.helper }).await;
        }
        parts.insert(part, link);
    }
    parts
}

impl Family {
    /// Tells the server of signals, and ends the client's own child when the server says that it
    /// has ended.
    async fn mirror(&mut self, process: &Process) -> Exit {
        // Behind a launcher, only a signal to the group reaches the server.
        let to_server =
            if self.launcher.is_some() { SignalTarget::Group } else { SignalTarget::Leader };
        let mut leader_runs = true;
        loop {
            tokio::select! {
                biased;
                signal = next_signal(&mut self.helper) => {
                    process.signal(signal, SignalTarget::Group);
                }
                signal = next_signal(&mut self.server) => process.signal(signal, to_server),
                signal = next_signal(&mut self.launcher) => {
                    // A launcher that has exited with its server has vanished too, but nobody
                    // killed it.
                    if leader_runs {
                        process.signal(signal, SignalTarget::Leader);
                    }
                    end(&mut self.launcher, Exit::Signal(signal)).await;
                    leader_runs = false;
                }
                exit = process.exited(), if leader_runs => {
                    // A signal to the group may be reported by the server first, and spare it.
                    let is_launchers = self.launcher.is_some() && matches!(exit, Exit::Signal(_));
                    let ended = if is_launchers { &mut self.launcher } else { &mut self.server };
                    end(ended, exit).await;
                    leader_runs = false;
                }
            }
        }
    }
}

async fn next_signal(link: &mut Option<Link>) -> Signal {
    let Some(process) = link else { return pending().await };
    let signal = process.signal().await;
    if signal == Signal::Kill {
        *link = None;
    }
    signal
}

async fn end(link: &mut Option<Link>, how: Exit) {
    if let Some(mut link) = link.take() {
        link.order(&Order::Exit(how)).await;
    }
}
