//! `mcp-chaos reaper`: the process at the root of one client's tree.
//!
//! It starts the adapter and adopts every orphan, so nothing that the client starts can leave the
//! tree. It holds a socket to the harness. When that closes, because the run is over or the harness
//! was killed, it ends the tree and removes the run's folder. It signals only its own children and
//! its own group.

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

use super::{sys, tree};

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
        let adapter = self.adopt.map_or_else(|| self.start_adapter(), Ok);
        SigSet::all().thread_block()?;
        let nothing = File::options().read(true).write(true).open("/dev/null")?;
        unistd::dup2_stdin(&nothing)
            .and(unistd::dup2_stdout(&nothing))
            .and(unistd::dup2_stderr(&nothing))?;
        match adapter {
            Ok(adapter) => {
                let harness = harness.try_clone()?;
                thread::spawn(move || reap(Pid::from_raw(adapter as i32), harness));
            }
            Err(error) => writeln!(harness, "could not be started: {error}").unwrap_or_default(),
        }
        // An error means the same as the end: the harness is gone.
        let _ = io::copy(&mut harness, &mut io::sink());
        end_children();
        let _ = fs::remove_dir_all(&self.folder);
        end_group()
    }

    fn start_adapter(&self) -> io::Result<u32> {
        let variables = self.set.iter().filter_map(|variable| variable.split_once('='));
        Ok(Command::new(&self.command[0]).args(&self.command[1..]).envs(variables).spawn()?.id())
    }
}

fn reap(adapter: Pid, mut harness: UnixStream) {
    loop {
        let _ = match wait() {
            Ok(WaitStatus::Exited(pid, status)) if pid == adapter => {
                writeln!(harness, "exited with status {status}")
            }
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid == adapter => {
                writeln!(harness, "died of {signal}")
            }
            Err(Errno::ECHILD) => return,
            _ => continue,
        };
    }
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
