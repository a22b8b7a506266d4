//! Reads a `report.json` that this release or an earlier one wrote.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use super::{FORMAT, Report, RunRecord};
use crate::{
    model::check::{Level, Verdict},
    support::text::{self, printable},
};

const MAX_FILE_BYTES: usize = 1 << 30;

/// A report, and the folder that holds its other files.
pub(crate) struct Stored {
    pub folder: PathBuf,
    pub report: Report,
}

impl Stored {
    /// Takes the file or its folder. The error names the file, the place and the cause.
    pub fn read(path: &Path) -> Result<Self, String> {
        let file = if path.is_dir() { path.join("report.json") } else { path.to_owned() };
        let mut bytes = Vec::new();
        let read = File::open(&file)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
        let report = (read.map_err(|error| error.to_string()))
            .and_then(|_| parse(&text::decode(&bytes, MAX_FILE_BYTES)?))
            .map_err(|cause| format!("the report {}: {cause}", file.display()))?;
        Ok(Self { folder: file.parent().unwrap_or(path).to_owned(), report })
    }
}

fn parse(text: &str) -> Result<Report, String> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    let not_report = |error| format!("it is not a report.json of mcp-chaos: {error}");
    let Version { format } = serde_json::from_str(text).map_err(not_report)?;
    if format != FORMAT {
        return Err(format!("its `format` is {format}, and this mcp-chaos reads format {FORMAT}"));
    }
    let mut read: Report = serde_json::from_str(text).map_err(not_report)?;
    read.runs.iter_mut().try_for_each(|run| complete(run, read.fail_on))?;
    let Report { client, fail_on, interrupted, not_run, shards, runs, stale, .. } = read;
    Ok(Report { interrupted, not_run, shards, stale, ..Report::of(client, fail_on, runs) })
}

/// Fills in what the first reports lacked, and makes sure of what the writers rely on.
fn complete(run: &mut RunRecord, fail_on: Level) -> Result<(), String> {
    if run.id.is_empty() {
        let variant = run.variant.as_ref().map(|it| format!(".{it}")).unwrap_or_default();
        run.id =
            format!("{}{variant}.{}.{}.{}", run.scenario, run.transport, run.revision, run.seed);
    }
    let is_own_file = |file: &String| {
        let name = file.strip_prefix("histories/").filter(|name| name.ends_with(".jsonl"));
        name.is_some_and(|name| Path::new(name).file_name().is_some_and(|it| it == name))
    };
    if !run.history.iter().all(is_own_file) {
        return Err(format!("the `history` of the run {} is not a file in histories/", run.id));
    }
    if run.verdict == Verdict::Fail && !run.findings.iter().any(|it| it.level >= fail_on) {
        return Err(format!("the run {} failed, but has no finding that fails it", run.id));
    }
    for finding in &mut run.findings {
        if finding.rule_id.is_empty() {
            finding.rule_id = finding.check.to_string();
        }
        let events = finding.events.iter_mut().flat_map(|it| [&mut it.actor, &mut it.text]);
        let fault = finding.fault.iter_mut().map(|it| &mut it.text);
        events.chain(fault).chain([&mut finding.rule_id]).for_each(|it| *it = printable(it));
    }
    Ok(())
}
