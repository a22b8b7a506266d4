//! Keeping a pool in step with config files.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

use tokio::time::Instant;
use tracing::Instrument;

use super::{Member, Pool, Shared};
use crate::{
    config::{ConfigFile, Entry, FileError, Source},
    env::Environment,
};

const POLL_INTERVAL: Duration = Duration::from_secs(2);

impl Pool {
    /// Brings the servers from this file in line with it, and returns what is wrong with its bad
    /// entries.
    ///
    /// New entries start, edited ones reconnect, and deleted or disabled ones close. A server whose
    /// entry is the same, or has gone bad, is left running. A name that came from elsewhere stays
    /// with that server.
    ///
    /// # Errors
    /// If the file as a whole cannot be read. Nothing changes then.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Vec<FileError>, FileError> {
        self.load_path(path.as_ref())
    }

    fn load_path(&self, path: &Path) -> Result<Vec<FileError>, FileError> {
        let file = ConfigFile::read_quietly(path)?;
        let mut state = self.state();
        for note in file.notes().iter().filter(|&note| state.notes.insert(note.clone())) {
            tracing::warn!("{note}");
        }
        let from_this_file =
            |member: &Member| member.from_file.as_ref().is_some_and(|(from, _)| from == path);

        let gone = state
            .members
            .iter()
            .filter(|(name, member)| from_this_file(member) && !file.contains(name));
        for name in gone.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            state.remove(&name);
        }
        for (name, config) in file.servers() {
            let enabled = config.load() != Entry::Disabled;
            let from_file = Some((path.to_owned(), config.clone()));
            match state.members.get_mut(name) {
                Some(member) if !from_this_file(member) => {
                    let file = path.display();
                    tracing::warn!(server = name, %file, "an entry is left out: its name is taken");
                }
                Some(_) if !enabled => _ = state.remove(name),
                Some(member) if member.from_file != from_file => {
                    member.client.reconfigure(config.clone());
                    member.from_file = from_file;
                }
                None if enabled => {
                    let client =
                        self.build(&self.0.builder, name.to_owned(), Box::new(config.clone()));
                    state.add(Member { client, from_file });
                }
                Some(_) | None => {}
            }
        }
        Ok(file.problems().cloned().collect())
    }

    /// [Loads](Self::load) the file now, and again after every edit, for which it looks every 2 s.
    ///
    /// What is wrong with later versions is logged as a warning.
    ///
    /// # Errors
    /// If the file cannot be read now. It is followed all the same.
    pub fn follow(&self, path: impl Into<PathBuf>) -> Result<Vec<FileError>, FileError> {
        self.follow_path(path.into())
    }

    fn follow_path(&self, path: PathBuf) -> Result<Vec<FileError>, FileError> {
        let (version, outcome) = (version(&path), self.load_path(&path));
        let mut state = self.state();
        if state.changed.is_some() {
            let watcher =
                FileWatcher { path, version, settled: false, problems: problems(outcome.clone()) };
            state.watchers.spawn(
                watcher.run(Arc::downgrade(&self.0), self.0.builder.env.clone()).in_current_span(),
            );
        }
        outcome
    }
}

struct FileWatcher {
    path: PathBuf,
    version: Option<(SystemTime, u64)>,
    /// Whether the file was read once more after it last changed. Two writes can share one
    /// timestamp.
    settled: bool,
    problems: Vec<FileError>,
}

impl FileWatcher {
    async fn run(mut self, pool: Weak<Shared>, env: Arc<dyn Environment>) {
        loop {
            env.sleep_until(Instant::now() + POLL_INTERVAL).await;
            let Some(pool) = pool.upgrade() else { return };
            self.poll(&Pool(pool));
        }
    }

    fn poll(&mut self, pool: &Pool) {
        let version = version(&self.path);
        if self.settled && version == self.version {
            return;
        }
        let outcome = pool.load_path(&self.path);
        // A file can become readable without a new timestamp.
        self.settled = version == self.version && outcome.is_ok();
        self.version = version;
        let problems = problems(outcome);
        if problems != self.problems {
            for problem in &problems {
                tracing::warn!("{problem}");
            }
            self.problems = problems;
        }
    }
}

fn version(path: &Path) -> Option<(SystemTime, u64)> {
    let metadata = fs::metadata(path).ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}

fn problems(outcome: Result<Vec<FileError>, FileError>) -> Vec<FileError> {
    outcome.unwrap_or_else(|error| vec![error])
}
