//! Credentials in files, which several processes can share.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Read, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use futures::future::BoxFuture;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::{Credentials, TokenStore, store::normal_form};

const MAX_BYTES: u64 = 1 << 20;
/// A thread that blocked on the lock could not be cancelled, so it is tried this often.
const LOCK_POLL: Duration = Duration::from_millis(20);

/// Keeps each server's credentials in a JSON file of its own, in one folder.
///
/// It is safe across processes. A file is replaced in one step, and a refresh holds a lock that the
/// system releases if its process dies. On Unix only the user can read the files. They are not
/// encrypted.
#[derive(Clone, Debug)]
pub struct FileStore {
    folder: PathBuf,
}

impl FileStore {
    /// A store in this folder, which is made when it is first needed.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into() }
    }

    /// Runs `work` on the server's file, off the runtime's threads. An error names the file.
    async fn with_file<T: Send + 'static>(
        &self,
        server: &str,
        extension: &str,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        // A URL may hold a key, so it is no part of the name.
        let name = format!("{:.32x}.{extension}", Sha256::digest(normal_form(server)));
        let path = self.folder.join(name);
        let named = move || {
            work(&path).map_err(|error| {
                io::Error::new(error.kind(), format!("{}: {error}", path.display()))
            })
        };
        tokio::task::spawn_blocking(named).await?
    }
}

impl TokenStore for FileStore {
    fn load<'a>(&'a self, server: &'a str) -> BoxFuture<'a, io::Result<Option<Credentials>>> {
        Box::pin(self.with_file(server, "json", read))
    }

    fn save<'a>(
        &'a self,
        server: &'a str,
        credentials: &'a Credentials,
    ) -> BoxFuture<'a, io::Result<()>> {
        let credentials = credentials.clone();
        Box::pin(self.with_file(server, "json", move |path| {
            let mut file = NamedTempFile::new_in(make_folder_of(path)?)?;
            file.write_all(&serde_json::to_vec_pretty(&credentials)?)?;
            file.as_file().sync_all()?;
            fs::rename(file.into_temp_path(), path)
        }))
    }

    fn lock<'a>(&'a self, server: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Send>>> {
        Box::pin(async {
            let open = |path: &Path| {
                make_folder_of(path)?;
                File::options().create(true).write(true).truncate(false).open(path)
            };
            let file = self.with_file(server, "lock", open).await?;
            loop {
                match file.try_lock() {
                    Ok(()) => return Ok(Box::new(file) as Box<dyn Send>),
                    Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_POLL).await,
                    Err(TryLockError::Error(error)) => return Err(error),
                }
            }
        })
    }
}

fn read(path: &Path) -> io::Result<Option<Credentials>> {
    let mut bytes = Vec::new();
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?.take(MAX_BYTES).read_to_end(&mut bytes)?,
    };
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    // The parser's own message may quote a token.
    serde_json::from_str(&text).map(Some).map_err(|error| {
        let place = format!("line {}, column {}", error.line(), error.column());
        let message =
            format!("{place}: not credentials of format 1; remove the file to log in again");
        io::Error::new(io::ErrorKind::InvalidData, message)
    })
}

fn make_folder_of(path: &Path) -> io::Result<&Path> {
    let folder = path.parent().unwrap_or(path);
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    Ok(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SERVER: &str = "https://example.com/mcp?key=hunter2";

    fn only_file(folder: &Path) -> PathBuf {
        let files = Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()));
        assert_eq!(files.len(), 1, "{files:?}");
        files[0].clone()
    }

    #[tokio::test]
    async fn what_one_store_saves_another_loads_and_only_the_user_can_read() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("new/tokens");
        assert_eq!(FileStore::new(&folder).load(SERVER).await.unwrap(), None);
        let credentials = Credentials::new("id", "access").refresh_token("refresh");
        FileStore::new(&folder).save(SERVER, &credentials).await.unwrap();
        assert_eq!(FileStore::new(&folder).load(SERVER).await.unwrap(), Some(credentials));
        assert_eq!(FileStore::new(&folder).load("https://example.com/").await.unwrap(), None);
        #[cfg(unix)]
        for path in [only_file(&folder), folder] {
            use std::os::unix::fs::MetadataExt;
            assert_eq!(fs::metadata(path).unwrap().mode() & 0o077, 0);
        }
    }

    #[tokio::test]
    async fn a_damaged_file_is_named_and_not_quoted() {
        let folder = tempfile::tempdir().unwrap();
        let store = FileStore::new(folder.path());
        store.save(SERVER, &Credentials::new("id", "access")).await.unwrap();
        let path = only_file(folder.path());
        fs::write(&path, r#"{"format": "hunter2"}"#).unwrap();
        let message = store.load(SERVER).await.unwrap_err().to_string();
        assert!(message.starts_with(&format!("{}: line 1", path.display())), "{message}");
        assert!(!message.contains("hunter2"), "{message}");
    }
}
