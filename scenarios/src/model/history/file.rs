//! A history as JSON lines: a header, then one entry a line.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    path::Path,
};

use serde::{Deserialize, Serialize};

use super::{Entry, History};
use crate::model::{adapter::Profile, scenario::Case};

const FORMAT: u64 = 1;
const MAX_FILE_BYTES: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
struct Header {
    format: u64,
    case: Case,
    client: Profile,
}

#[derive(Deserialize)]
struct Version {
    format: u64,
}

impl History {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let header =
            Header { format: FORMAT, case: self.case.clone(), client: self.client.clone() };
        let mut line = serde_json::to_vec(&header)?;
        for entry in &self.entries {
            line.push(b'\n');
            out.write_all(&line)?;
            line.clear();
            serde_json::to_writer(&mut line, entry)?;
        }
        line.push(b'\n');
        out.write_all(&line)
    }

    /// The error names the file, the line and the cause.
    pub fn read(path: &Path) -> Result<Self, String> {
        let in_file = |cause: String| format!("{}: {cause}", path.display());
        let file = File::open(path).map_err(|error| in_file(error.to_string()))?;
        if file.metadata().is_ok_and(|metadata| metadata.len() > MAX_FILE_BYTES) {
            return Err(in_file("it is larger than the limit of 1 GiB".to_owned()));
        }
        Self::parse(BufReader::new(file.take(MAX_FILE_BYTES))).map_err(in_file)
    }

    pub fn parse(input: impl BufRead) -> Result<Self, String> {
        let mut lines = input
            .lines()
            .zip(1..)
            .filter(|(line, _)| !line.as_ref().is_ok_and(|l| l.trim().is_empty()));
        let (first, _) = lines.next().ok_or("it is empty")?;
        let not_history = |error: &dyn ToString| {
            format!("line 1 is not a history's header: {}", error.to_string())
        };
        let first = first.map_err(|error| not_history(&error))?;
        let first = first.trim_start_matches('\u{feff}');
        let Version { format } =
            serde_json::from_str(first).map_err(|error| not_history(&error))?;
        if format != FORMAT {
            return Err(format!(
                "it has format {format}, and this mcp-chaos reads format {FORMAT}"
            ));
        }
        let Header { case, client, .. } =
            serde_json::from_str(first).map_err(|error| not_history(&error))?;
        let mut entries: Vec<Entry> = Vec::new();
        for (line, number) in lines {
            let on_line = |cause: &dyn ToString| format!("line {number}: {}", cause.to_string());
            let entry: Entry =
                serde_json::from_str(&line.map_err(|e| on_line(&e))?).map_err(|e| on_line(&e))?;
            if entries.last().is_some_and(|last| last.ms > entry.ms) {
                return Err(on_line(&"time goes backward"));
            }
            entries.push(entry);
        }
        Ok(Self { case, client, entries })
    }
}
