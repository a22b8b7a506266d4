//! Writing output files. Each appears whole or not at all, and nothing else in the folder is
//! touched.

use std::{
    fs,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use super::{Report, RunRecord, html::TimelineStore, junit};
use crate::{
    judge::Judged,
    model::{history::History, scenario::Case},
};

/// Writes `path` by way of a temporary file beside it. The error names the path.
pub(crate) fn write_atomically(
    path: &Path,
    content: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), String> {
    let write = || {
        // The rename would put a plain file in the place of `/dev/null` or a pipe.
        if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::other("something that is not a plain file is there"));
        }
        let folder =
            path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        // `File::create_new`, because tempfile's own files are private to the user, and CI must
        // read these.
        let temporary = tempfile::Builder::new()
            .prefix(".mcp-chaos")
            .make_in(folder, |path| fs::File::create_new(path))?;
        let mut out = BufWriter::with_capacity(64 << 10, temporary);
        content(&mut out)?;
        out.into_inner()?.persist(path)?;
        Ok(())
    };
    write().map_err(|error| format!("cannot write {}: {error}", path.display()))
}

pub(crate) fn write_json(path: &Path, value: &impl serde::Serialize) -> Result<(), String> {
    write_atomically(path, |out| {
        serde_json::to_writer_pretty(&mut *out, value)?;
        out.write_all(b"\n")
    })
}

/// The folder that `--out` names.
pub(crate) struct OutDir {
    path: PathBuf,
    timelines: TimelineStore,
}

impl OutDir {
    /// Finds out before any run is made whether the folder can be written to.
    pub fn create(path: &Path) -> Result<Self, String> {
        fs::create_dir_all(path)
            .and_then(|()| tempfile::tempfile_in(path))
            .map_err(|error| format!("cannot write to the folder {}: {error}", path.display()))?;
        Ok(Self { path: path.to_owned(), timelines: TimelineStore::default() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The file to send a reader to.
    pub fn page(&self) -> PathBuf {
        self.path.join("report.html")
    }

    /// Takes what the page needs from a run, whose record must be final.
    pub fn keep_timeline(&self, case: &Case, run: &RunRecord, judged: &Judged) {
        self.timelines.offer(case, run, judged);
    }

    /// Returns the file's path within the folder.
    pub fn save_history(&self, history: &History) -> Result<String, String> {
        let name = format!("histories/{}.jsonl", history.case.file_stem());
        write_atomically(&self.path.join(&name), |out| history.write(out))?;
        Ok(name)
    }

    pub fn save_report(&self, report: &Report) -> Result<(), String> {
        write_json(&self.path.join("report.json"), report)?;
        write_atomically(&self.path.join("junit.xml"), |out| junit::write(report, out))?;
        write_atomically(&self.page(), |out| self.timelines.write(report, out))
    }
}

#[cfg(all(test, unix, feature = "cli"))]
mod tests {
    use std::os::unix::fs::FileTypeExt;

    use super::*;

    #[test]
    fn a_pipe_is_not_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
        assert!(write_json(&pipe, &1).unwrap_err().contains("not a plain file"));
        assert!(fs::metadata(&pipe).unwrap().file_type().is_fifo());
    }
}
