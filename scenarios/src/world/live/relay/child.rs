//! `mcp-chaos relay`. Its threads only ever block without a timeout, so no clock matters to it.

use std::{
    env,
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    net::Shutdown,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::{net::UnixStream, process::ExitStatusExt},
    },
    path::PathBuf,
    process::{self, Child, Command},
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread::{self, JoinHandle},
};

use clap::ValueEnum;
use mcp_fault_servers::{Exit, Signal};
use nix::{
    sys::signal::{
        self, SigSet,
        Signal::{SIGKILL, SIGTERM},
    },
    unistd,
};

use super::{Hello, MARKER, Order, Part, line};

/// Set once the harness has ordered an exit, after which it no longer answers for signals.
static EXITING: AtomicBool = AtomicBool::new(false);

/// The relay's arguments.
#[derive(Debug, clap::Args)]
pub(crate) struct Relay {
    socket: PathBuf,
    /// What this process is, if another relay started it.
    #[arg(requires = "conn")]
    part: Option<Part>,
    conn: Option<u64>,
}

impl Relay {
    /// Returns only if the harness cannot be reached.
    pub fn run(self) -> io::Result<()> {
        SigSet::from(SIGTERM).thread_block()?;
        let hello = match self.part.zip(self.conn) {
            Some((part, conn)) => Hello::Joins { conn, part },
            None => Hello::Spawned { has_marker: env::var_os(MARKER).is_some() },
        };
        let control = self.connect(&hello)?;
        let reports = control.try_clone()?;
        thread::spawn(move || report_signals(reports));

        let mut outputs = Vec::new();
        for order in BufReader::new(control).lines() {
            match serde_json::from_str(&order?)? {
                Order::Start { conn, launcher: true, .. } => {
                    let server = self.spawn(Part::Server, conn)?;
                    thread::spawn(move || exit_with(server));
                }
                Order::Start { conn, helper, .. } => {
                    if helper {
                        self.spawn(Part::Helper, conn)?;
                    }
                    outputs = self.copy_pipes(conn)?;
                }
                Order::Exit(how) => {
                    EXITING.store(true, SeqCst);
                    if how != Exit::Signal(Signal::Term) {
                        outputs.drain(..).for_each(Output::flush);
                    }
                    exit(how)
                }
            }
        }
        Err(io::Error::other("the harness is gone"))
    }

    fn connect(&self, hello: &Hello) -> io::Result<UnixStream> {
        let mut stream = UnixStream::connect(&self.socket)?;
        stream.write_all(&line(hello))?;
        Ok(stream)
    }

    fn spawn(&self, part: Part, conn: u64) -> io::Result<Child> {
        let part = part.to_possible_value().expect("no part is hidden");
        let mut command = Command::new(env::current_exe()?);
        command.arg("relay").arg(&self.socket).arg(part.get_name()).arg(conn.to_string()).spawn()
    }

    fn copy_pipes(&self, conn: u64) -> io::Result<Vec<Output>> {
        let stdio = self.connect(&Hello::Joins { conn, part: Part::Stdio })?;
        let stderr = self.connect(&Hello::Joins { conn, part: Part::Stderr })?;
        let (input, upstream) =
            (take(io::stdin().as_fd(), unistd::dup2_stdin)?, stdio.try_clone()?);
        thread::spawn(move || {
            copy(input, &upstream);
            upstream.shutdown(Shutdown::Write)
        });
        Ok(vec![
            Output::start(stdio, take(io::stdout().as_fd(), unistd::dup2_stdout)?)?,
            Output::start(stderr, take(io::stderr().as_fd(), unistd::dup2_stderr)?)?,
        ])
    }
}

/// Moves a standard stream into a `File`, so that dropping the file closes the pipe.
fn take(stream: BorrowedFd<'_>, replace: fn(File) -> nix::Result<()>) -> io::Result<File> {
    let file = stream.try_clone_to_owned()?;
    replace(File::options().read(true).write(true).open("/dev/null")?)?;
    Ok(file.into())
}

/// Copies until either side ends. `io::copy` would splice, which keeps a pipe locked while it
/// waits.
fn copy(mut from: impl Read, mut to: impl Write) {
    let mut buffer = [0; 16 * 1024];
    while from
        .read(&mut buffer)
        .is_ok_and(|count| count > 0 && to.write_all(&buffer[..count]).is_ok())
    {}
}

/// A thread that copies from the harness to one of our pipes.
struct Output {
    source: UnixStream,
    thread: JoinHandle<io::Result<()>>,
}

impl Output {
    fn start(source: UnixStream, pipe: File) -> io::Result<Self> {
        let reader = source.try_clone()?;
        let thread = thread::spawn(move || {
            copy(&reader, pipe);
            reader.shutdown(Shutdown::Read)
        });
        Ok(Self { source, thread })
    }

    /// Passes on what the server has written so far.
    fn flush(self) {
        let _ = self.source.shutdown(Shutdown::Read);
        let _ = self.thread.join();
    }
}

fn report_signals(mut harness: UnixStream) {
    while SigSet::from(SIGTERM).wait().is_ok()
        && !EXITING.load(SeqCst)
        && harness.write_all(b"!").is_ok()
    {}
    exit(Exit::Signal(Signal::Term))
}

/// What a shell does when its command ends.
fn exit_with(mut server: Child) {
    let status = server
        .wait()
        .ok()
        .and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
    process::exit(status.unwrap_or(1))
}

fn exit(how: Exit) -> ! {
    let _ = match how {
        Exit::Status(status) => process::exit(status.into()),
        Exit::Signal(Signal::Term) => {
            SigSet::from(SIGTERM).thread_unblock().and(signal::raise(SIGTERM))
        }
        Exit::Signal(Signal::Kill) => signal::raise(SIGKILL),
    };
    // Our parent has passed on its habit of ignoring SIGTERM.
    process::exit(128 + SIGTERM as i32)
}
