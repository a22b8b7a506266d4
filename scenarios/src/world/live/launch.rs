//! Starting one adapter process under a reaper, in a folder of its own, and ending all of it.

use std::{
    collections::BTreeMap,
    env,
    io::{self, PipeReader, PipeWriter, Write},
    net::Shutdown,
    os::{
        fd::{AsRawFd, RawFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::Path,
    process::{Child, Command},
    time::Duration,
};

use nix::unistd::Pid;
use serde_json::json;
use tempfile::TempDir;
use tokio::net::UnixListener;

use super::{
    clock::{Method, SharedClock, Spawning},
    reaper,
};

/// A socket's path may have about 100 bytes, and a run's folder adds some 30 to this.
const MAX_TEMP_PATH_BYTES: usize = 60;

/// How long a reaper may take to start, or to clean up.
const REAPER_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) type Variables = Vec<(String, String)>;

/// How an adapter's processes come to be.
pub(super) enum Launcher {
    Command(Vec<String>),
    /// A running `adapters/forker.py`.
    Forker {
        requests: PipeWriter,
        _keep: Box<dyn Send + Sync>,
    },
}

/// A running adapter. Dropping it ends every process that descends from it, and removes its folder.
pub(super) struct Launched {
    /// The reaper, from which all the others descend.
    pub root: Pid,
    /// Gives one line when the adapter has ended.
    pub reaper: UnixStream,
    child: Option<Child>,
    folder: TempDir,
}

/// The harness's ends of an adapter's standard streams.
pub(super) struct Pipes {
    pub stdin: PipeWriter,
    pub stdout: PipeReader,
    pub stderr: PipeReader,
}

impl Launcher {
    /// Starts an adapter on this clock, or else in real time.
    pub async fn launch(&self, clock: Option<&SharedClock>) -> io::Result<(Launched, Pipes)> {
        let traced = clock.filter(|it| it.method == Method::Trace).map(SharedClock::page_path);
        self.launch_with(clock.map(SharedClock::variables).unwrap_or_default(), traced).await
    }

    pub async fn launch_with(
        &self,
        mut variables: Variables,
        traced_page: Option<String>,
    ) -> io::Result<(Launched, Pipes)> {
        let folder = scratch_folder()?;
        let listener = UnixListener::bind(folder.path().join(reaper::SOCKET))?;
        variables.extend(isolating(folder.path()));
        let ((input, stdin), (stdout, output), (stderr, log)) =
            (io::pipe()?, io::pipe()?, io::pipe()?);
        let (mut child, mut _spawning) = (None, None);
        match self {
            Self::Command(command) => {
                _spawning = Some(Spawning::begin());
                let mut reaper = Command::new(env::current_exe()?);
                reaper.arg("reaper").arg(folder.path());
                reaper.args(variables.iter().map(|(name, value)| format!("--set={name}={value}")));
                reaper.args(traced_page.map(|page| format!("--trace={page}")));
                reaper.arg("--").args(command);
                // A group of its own keeps the terminal's Ctrl-C away from the client.
                child =
                    Some(reaper.process_group(0).stdin(input).stdout(output).stderr(log).spawn()?);
            }
            Self::Forker { requests, .. } => {
                let (program, folder) = (env::current_exe()?, folder.path().to_string_lossy());
                let stdio = [input.as_raw_fd(), output.as_raw_fd(), log.as_raw_fd()];
                let run = json!({
                    "reaper": [program.to_string_lossy(), "reaper", folder],
                    "stdio": stdio.map(descriptor_path),
                    "variables": BTreeMap::from_iter(variables),
                });
                // One short write, which no other thread's can split.
                (&*requests).write_all(format!("{run}\n").as_bytes())?;
            }
        }
        let (reaper, _) = tokio::time::timeout(REAPER_TIMEOUT, listener.accept()).await??;
        let root = Pid::from_raw(reaper.peer_cred()?.pid().ok_or(io::ErrorKind::Unsupported)?);
        Ok((
            Launched { root, reaper: reaper.into_std()?, child, folder },
            Pipes { stdin, stdout, stderr },
        ))
    }
}

impl Launched {
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        // The socket ends when the reaper does, which is after everything else.
        let ended = (self.reaper.set_nonblocking(false))
            .and(self.reaper.set_read_timeout(Some(REAPER_TIMEOUT)))
            .and(self.reaper.shutdown(Shutdown::Write))
            .and(io::copy(&mut self.reaper, &mut io::sink()));
        if let Some(child) = &mut self.child {
            let _ = if ended.is_ok() { child.wait().map(drop) } else { child.try_wait().map(drop) };
        }
    }
}

/// How another process opens one of our descriptors.
pub(super) fn descriptor_path(descriptor: RawFd) -> String {
    format!("/proc/{}/fd/{descriptor}", Pid::this())
}

/// Only this user can enter it, and so only this user can reach the sockets in it.
fn scratch_folder() -> io::Result<TempDir> {
    use std::os::unix::fs::PermissionsExt;

    let usual = Some(env::temp_dir())
        .filter(|folder| folder.is_absolute() && folder.as_os_str().len() <= MAX_TEMP_PATH_BYTES);
    let private = PermissionsExt::from_mode(0o700);
    tempfile::Builder::new()
        .prefix("mcp-chaos-")
        .permissions(private)
        .tempdir_in(usual.unwrap_or("/tmp".into()))
}

/// Keeps the client's temporary files in the run's folder, and its traffic away from the user's
/// proxy.
fn isolating(folder: &Path) -> [(String, String); 3] {
    let direct = |name: &str| {
        let hosts: Vec<_> = env::var(name).into_iter().chain(["127.0.0.1".into()]).collect();
        (name.to_owned(), hosts.join(","))
    };
    [("TMPDIR".into(), folder.to_string_lossy().into()), direct("NO_PROXY"), direct("no_proxy")]
}
