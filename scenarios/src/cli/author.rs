//! The commands for people who write scenarios: `new`, `validate` and `schema`.

use std::{fs, io::Write, path::PathBuf};

use mcp_fault_servers::Fault;

use super::{CommandResult, Exit, client::run_command, console::Console};
use crate::{
    load::{LoadError, ScenarioFile, corpus},
    model::{
        history::summarize,
        scenario::{Matrix, Scenario},
    },
    report::terminal::{GOOD, status},
    support::text::{plural, printable},
};

const TEMPLATE: &str = include_str!("template.toml");

#[derive(clap::Args)]
pub(super) struct NewArgs {
    /// The file to create. Its name is the scenario's
    file: PathBuf,
    /// Start from this built-in scenario
    #[arg(long, value_name = "NAME")]
    from: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct ValidateArgs {
    /// Scenario files, or folders of them
    #[arg(value_name = "FILE|DIR", required = true)]
    paths: Vec<PathBuf>,
}

pub(super) fn new(args: &NewArgs) -> CommandResult {
    let text = match &args.from {
        Some(name) => corpus::one(name.as_ref())?.text,
        None => TEMPLATE.to_owned(),
    };
    let is_toml =
        args.file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
    let path = if is_toml { args.file.clone() } else { args.file.with_added_extension("toml") };
    (path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| fs::File::create_new(&path)?.write_all(text.as_bytes()))
        .map_err(|error| format!("cannot create {}: {error}", path.display()))?;
    let path = path.to_string_lossy();
    Console::line(status(
        GOOD,
        "Created",
        printable(&format!("{path}; try it with: {}", run_command([&*path]))),
    ));
    Ok(Exit::Passed)
}

pub(super) fn validate(args: &ValidateArgs) -> CommandResult {
    let mut exit = Exit::Passed;
    for path in &args.paths {
        let files = corpus::paths_under(path)?;
        if files.is_empty() {
            return Err(LoadError::new(&path.to_string_lossy(), "no scenario file is there").into());
        }
        for path in files {
            match ScenarioFile::read(&path) {
                Ok(file) => {
                    note_idle_faults(&file);
                    let runs =
                        plural(Matrix::default().cases(&file.name, &file.scenario, 0).len(), "run");
                    Console::line(status(
                        GOOD,
                        "Valid",
                        printable(&format!("{} ({runs})", path.display())),
                    ));
                }
                Err(error) => {
                    Console::error(&error.into());
                    exit = Exit::BadInput;
                }
            }
        }
    }
    Ok(exit)
}

/// Says which faults of a file can never fire.
pub(super) fn note_idle_faults(file: &ScenarioFile) {
    for Fault { when, action, .. } in file.scenario.idle_faults() {
        Console::note(printable(&format!(
            "{}: `{}` when `{}` fits none of its transports and revisions, so every run leaves it out",
            file.selector(),
            summarize(action),
            summarize(when),
        )));
    }
}

pub(super) fn schema() -> CommandResult {
    let generator = schemars::generate::SchemaSettings::draft07().into_generator();
    Console::verbatim(&format!("{:#}\n", generator.into_root_schema_for::<Scenario>().as_value()));
    Ok(Exit::Passed)
}
