//! Writing output files. Each appears whole or not at all, and none that mcp-chaos did not write
//! is touched.

use std::{
    fs,
    io::{self, BufReader, BufWriter, Write},
    path::{self, Path, PathBuf},
    sync::Arc,
};

use serde::Deserialize;

use super::{Report, RunRecord, bug_report, html::TimelineStore, junit};
use crate::model::{history::History, scenario::Scenario};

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

    #[cfg(feature = "cli")]
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Takes what the page needs from a run, whose record must be final.
    pub fn keep_timeline(
        &self,
        run: &RunRecord,
        scenario: &Arc<Scenario>,
        history: Option<&History>,
    ) {
        self.timelines.offer(run, scenario, history);
    }

    /// Returns the file's path within the folder.
    pub fn save_history(&self, history: &History) -> Result<String, String> {
        // The names in a history that was read from a file can be anything.
        let name = format!(
            "histories/{}.jsonl",
            history.case.file_stem().replace(path::is_separator, "-")
        );
        write_atomically(&self.path.join(&name), |out| history.write(out))?;
        Ok(name)
    }

    pub fn save_report(&self, report: &Report) -> Result<(), String> {
        let read = |run: &RunRecord| History::read(&self.path.join(run.history.as_ref()?)).ok();
        self.save_report_with(report, read)
    }

    /// The same for runs whose histories are not in the folder.
    pub fn save_report_with(
        &self,
        report: &Report,
        history_of: impl Fn(&RunRecord) -> Option<History>,
    ) -> Result<(), String> {
        self.remove_outdated_bug_reports(report);
        write_json(&self.path.join("report.json"), report)?;
        for problem in &report.problems {
            let history = history_of(problem.example(&report.runs).0);
            let text = bug_report::render(report, problem, history.as_ref());
            write_atomically(&self.path.join(&problem.report), |out| {
                out.write_all(text.as_bytes())
            })?;
        }
        write_atomically(&self.path.join("junit.xml"), |out| junit::write(report, out))?;
        write_atomically(&self.path.join("report.html"), |out| self.timelines.write(report, out))
    }

    /// Those that the folder's last report listed would pass for problems of this one.
    fn remove_outdated_bug_reports(&self, report: &Report) -> Option<()> {
        #[derive(Deserialize)]
        struct Last {
            problems: Vec<Listed>,
        }
        #[derive(Deserialize)]
        struct Listed {
            report: String,
        }
        let files = fs::read_dir(self.path.join("problems")).ok()?;
        let last = self.path.join("report.json");
        let last = BufReader::new(last.is_file().then(|| fs::File::open(last).ok())??);
        let Last { problems } = serde_json::from_reader(last).ok()?;
        for file in files.flatten() {
            let name = format!("problems/{}", file.file_name().to_string_lossy());
            let is_current = report.problems.iter().any(|it| it.report == name);
            if !is_current && problems.iter().any(|it| it.report == name) {
                let _ = fs::remove_file(file.path());
            }
        }
        Some(())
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
