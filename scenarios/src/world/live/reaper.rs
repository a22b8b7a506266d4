//! `mcp-chaos reaper`: the process at the root of one client's tree.
//!
//! It starts the adapter and adopts every orphan, so nothing that the client starts can leave the
//! tree. It holds a socket to the harness. When that closes, because the run is over or the harness
//! was killed, it ends the tree and removes the run's folder. It signals only its own children and
//! its own group. Under the tracing clock it is also the tracer.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Write},
    os::unix::net::UnixStream,
    path::PathBuf,
    process::Command,
    thread,
    time::Duration,
};

use nix::{
    errno::Errno,
    sys::{
        signal::{SigSet, Signal, kill, killpg},
        wait::{WaitStatus, wait},
    },
    unistd::{self, Pid},
};

use super::{clock::Tracer, sys, tree};

/// The socket in the run's folder. The reaper writes one line to it: how the adapter ended.
pub(super) const SOCKET: &str = "reaper";

/// The reaper's arguments.
#[derive(Debug, clap::Args)]
pub(crate) struct Reaper {
    folder: PathBuf,
    /// The adapter, if it is our child already.
    #[arg(long, required_unless_present = "command")]
    adopt: Option<u32>,
    /// `NAME=VALUE`, for the adapter alone: on the client's clock, a reaper could not outwait the
    /// harness.
    #[arg(long)]
    set: Vec<String>,
    /// The page of the clock under which the adapter is to be traced.
    #[arg(long)]
    trace: Option<PathBuf>,
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl Reaper {
    /// Returns only if it was not started by the harness.
    pub fn run(self) -> io::Result<()> {
        // Without this, orphans that stay in our group are still ended.
        let _ = sys::adopt_orphans();
        let Ok(mut harness) = UnixStream::connect(self.folder.join(SOCKET)) else {
            return end_group();
        };
        let adapter = self.start_adapter();
        SigSet::all().thread_block()?;
        let nothing = File::options().read(true).write(true).open("/dev/null")?;
        unistd::dup2_stdin(&nothing)
            .and(unistd::dup2_stdout(&nothing))
            .and(unistd::dup2_stderr(&nothing))?;
        let mut socket = harness.try_clone()?;
        let clean_up = thread::spawn(move || {
            // An error means the same as the end: the harness is gone.
            let _ = io::copy(&mut socket, &mut io::sink());
            end_children();
            let _ = fs::remove_dir_all(&self.folder);
            end_group()
        });
        match adapter {
            Ok((Some(tracer), adapter)) => tracer.run(|end| report(end, adapter, &harness)),
            Ok((None, adapter)) => reap(|end| report(end, adapter, &harness)),
            Err(error) => writeln!(harness, "could not be started: {error}").unwrap_or_default(),
        }
        clean_up.join().unwrap_or_else(|_| end_group())
    }

    fn start_adapter(&self) -> io::Result<(Option<Tracer>, Pid)> {
        if let Some(adopted) = self.adopt {
            return Ok((None, Pid::from_raw(adopted as i32)));
        }
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).envs(self.set.iter().filter_map(|it| it.split_once('=')));
        match &self.trace {
            Some(page) => Tracer::start(page, command).map(|(tracer, pid)| (Some(tracer), pid)),
            None => Ok((None, Pid::from_raw(command.spawn()?.id() as i32))),
        }
    }
}

fn reap(ended: impl Fn(WaitStatus)) {
    loop {
        match wait() {
            Ok(status) => ended(status),
            Err(Errno::ECHILD) => return,
            Err(_) => {}
        }
    }
}

/// Tells the harness how the adapter ended, if this is its end.
fn report(end: WaitStatus, adapter: Pid, mut harness: &UnixStream) {
    let _ = match end {
        _ if end.pid() != Some(adapter) => return,
        WaitStatus::Exited(_, status) => writeln!(harness, "exited with status {status}"),
        WaitStatus::Signaled(_, signal, _) => writeln!(harness, "died of {signal}"),
        _ => return,
    };
}

fn end_children() {
    // Each round's orphans are the next round's children.
    while let children @ [_, ..] = &tree::children(Pid::this())[..] {
        children.iter().for_each(|&child| kill(child, Signal::SIGKILL).unwrap_or_default());
        thread::sleep(Duration::from_millis(1));
    }
}

/// The harness made us a group's leader, so this group holds only ourselves and our descendants.
fn end_group() -> io::Result<()> {
    Ok(killpg(Pid::this(), Signal::SIGKILL)?)
}
