//! Starts `adapters/forker.py`, from which the runs of a Python adapter are forked.

use std::io::{BufRead, BufReader, Read};

use super::{
    clock::{Method, SharedClock},
    launch::Launcher,
    session::setup_failed,
};

const SOURCE: &str = include_str!("../../../adapters/forker.py");
/// Its first line is this, or else why it cannot fork.
const READY: &str = "ready";
const MAX_LINE_BYTES: u64 = 2_000;

/// Puts the forker into an adapter's command, between the words that start Python and the program.
/// `modules` are imported beside the program's own.
pub(super) fn command((python, program): (&[String], &[String]), modules: &[&str]) -> Vec<String> {
    [python, &["-c".to_owned(), SOURCE.to_owned(), modules.join(" ")], program].concat()
}

/// The forker for a command such as `python -u adapter.py ARGS`.
pub(super) fn of_script(words: &[String]) -> Result<Vec<String>, String> {
    match words.iter().position(|word| word.ends_with(".py")) {
        Some(script @ 1..) => Ok(command(words.split_at(script), &[])),
        _ => Err("--fork needs a command that names Python and a script, such as \
                  'python adapter.py'"
            .to_owned()),
    }
}

/// It has the clock's library loaded but no page, so its clock is real until a run names one.
pub(super) fn start(command: Vec<String>) -> Result<Launcher, String> {
    let clock = SharedClock::new(Method::Preload).map_err(setup_failed)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let launcher = Launcher::Command(command);
    let launching = launcher.launch_with(vec![clock.preload()], None);
    let (process, pipes) = runtime.and_then(|it| it.block_on(launching)).map_err(setup_failed)?;
    let mut line = String::new();
    let mut first_line = BufReader::new((&pipes.stdout).take(MAX_LINE_BYTES));
    first_line.read_line(&mut line).map_err(setup_failed)?;
    match line.trim() {
        READY => Ok(Launcher::Forker {
            requests: pipes.stdin,
            _keep: Box::new((process, pipes.stdout, pipes.stderr, clock)),
        }),
        "" => Err("cannot fork the adapter: the words before its script must start Python, and \
                   the script must load within two minutes"
            .into()),
        cause => Err(format!("cannot fork the adapter: {cause}")),
    }
}
