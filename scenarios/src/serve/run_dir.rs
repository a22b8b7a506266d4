//! Where a run on stdio lives. A client's child comes and goes, so the run has a process of its
//! own, which each child finds through a socket in a private folder.

use std::{
    env,
    fs::{self, DirBuilder, File},
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Read},
    os::unix::{
        fs::{DirBuilderExt, MetadataExt},
        net::{UnixListener, UnixStream},
        process::{CommandExt, parent_id},
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use nix::unistd;

/// A socket's whole path must fit in 104 bytes on some systems.
const MAX_BASE_BYTES: usize = 56;

/// The folder of one run.
pub(crate) struct RunDir(PathBuf);

/// A lock that makes this process the one that serves the run.
pub(crate) struct Claim {
    socket: PathBuf,
    _lock: File,
}

impl RunDir {
    /// Commands with the same `identity`, user and working folder share a run folder.
    pub fn find(identity: impl Hash) -> io::Result<Self> {
        let temporary = env::temp_dir();
        let base = if temporary.as_os_str().len() <= MAX_BASE_BYTES {
            &temporary
        } else {
            Path::new("/tmp")
        };
        let user = tempfile::tempfile_in(base)?.metadata()?.uid();
        let private = base.join(format!("mcp-chaos-{user}"));
        DirBuilder::new().recursive(true).mode(0o700).create(&private)?;
        let found = private.symlink_metadata()?;
        if !found.is_dir() || found.uid() != user || found.mode() & 0o077 != 0 {
            return Err(io::Error::other(format!(
                "{} is not a folder that only you can use",
                private.display()
            )));
        }
        let mut hasher = DefaultHasher::new();
        (identity, env::current_dir().ok(), &temporary).hash(&mut hasher);
        let run_dir = std::path::absolute(private.join(format!("{:016x}", hasher.finish())))?;
        fs::create_dir_all(&run_dir)?;
        Ok(Self(run_dir))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn socket(&self) -> PathBuf {
        self.0.join("socket")
    }

    pub fn claim(&self) -> io::Result<Claim> {
        let lock = File::create(self.0.join("run.lock"))?;
        lock.try_lock().map_err(|error| match error {
            fs::TryLockError::WouldBlock => io::Error::other("the same command is already serving"),
            fs::TryLockError::Error(error) => error,
        })?;
        Ok(Claim { socket: self.socket(), _lock: lock })
    }

    /// Unless the run is going on, starts it in the background: this command again, with `flag` and
    /// the client's process id, and with its output in `log`.
    pub fn ensure_running(&self, flag: &str, log: &Path) -> io::Result<()> {
        let turn = File::create(self.0.join("start.lock"))?;
        turn.lock()?;
        if UnixStream::connect(self.socket()).is_ok() {
            return Ok(());
        }
        // The shell exits at once, so a client that kills its child's group or descendants spares
        // the run.
        let mut shell = Command::new("/bin/sh")
            .args(["-c", r#""$@" &"#, "sh"])
            .arg(env::current_exe()?)
            .args(env::args_os().skip(1))
            .args([flag, &parent_id().to_string()])
            .stdin(Stdio::null())
            .stdout(File::options().create(true).append(true).open(log)?)
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()?;
        // The pipe ends when the run calls `detach`, or fails.
        let mut complaint = String::new();
        shell.stderr.take().map(|mut pipe| pipe.read_to_string(&mut complaint)).transpose()?;
        shell.wait()?;
        let cause = || io::Error::other(complaint.trim().trim_start_matches("error: "));
        UnixStream::connect(self.socket()).map(drop).map_err(|_| cause())
    }

    /// The arguments that make this program the client's child.
    pub fn relay_args(&self) -> [String; 2] {
        ["relay".to_owned(), self.socket().to_string_lossy().into_owned()]
    }

    /// Turns this process into the relay, and returns only if that fails.
    pub fn become_relay(&self) -> io::Error {
        env::current_exe().map_or_else(
            |error| error,
            |program| Command::new(program).args(self.relay_args()).exec(),
        )
    }
}

impl Claim {
    pub fn listen(&self) -> io::Result<UnixListener> {
        // A run that was killed leaves its socket behind.
        let _ = fs::remove_file(&self.socket);
        UnixListener::bind(&self.socket)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.socket);
    }
}

/// Tells the child that started this run that it is ready, and leaves the client's session.
pub(crate) fn detach() -> io::Result<()> {
    unistd::setsid()?;
    Ok(unistd::dup2_stderr(io::stdout())?)
}
