//! The test, made once at start-up, of whether a client's timers follow the shifted clock.
//!
//! If they did not, every jump would look like a client that had stopped responding.

use std::{ops::Range, path::Path, time::Duration};

use mcp_fault_servers::Clock;
use nix::unistd::Pid;

use super::{clock::SharedClock, session::Session, tree::Tree};
use crate::{
    load::ScenarioFile,
    model::{
        adapter::Profile,
        history::{Event, History},
        scenario::{Case, Matrix, Verb},
    },
    world::StopCheck,
};

const SCENARIO: &[u8] = include_bytes!("clock-test.toml");
/// When the client is inspected, with the scenario's call in flight.
const MID_CALL: Duration = Duration::from_secs(8);
/// How long that call takes if the client's own timer ends it.
const TIMED_OUT_MS: Range<u64> = 9_900..14_000;

/// The scenario makes a few dozen. A client that storms has shown all that it will.
const MAX_ENTRIES: usize = 8_192;

/// Why time cannot be skipped for this client, if it cannot.
pub(super) async fn clock_problem(session: Session) -> Result<Option<&'static str>, String> {
    let (Some((root, clock)), Some(case)) = (session.shifted(), case(&session.profile)) else {
        return Ok(None);
    };
    let mut escape = None;
    let inspect = async {
        clock.sleep_until(MID_CALL).await;
        escape = find_escape(root, clock.shared());
        std::future::pending().await
    };
    let stop: StopCheck = Box::new(|recorder| recorder.count() > MAX_ENTRIES);
    let history = tokio::select! {
        biased;
        never = inspect => never,
        history = session.play(&case, stop) => history?,
    };
    // No clock can help or harm a client that never reaches a server.
    let reached_server =
        history.entries.iter().any(|entry| matches!(entry.event, Event::Server(_)));
    Ok(if reached_server && !timed_out(&history) { escape } else { None })
}

fn case(client: &Profile) -> Option<Case> {
    let file =
        ScenarioFile::parse(Path::new("clock-test.toml"), SCENARIO).expect("the file is valid");
    let revisions =
        client.revisions.iter().rev().filter_map(|revision| revision.parse().ok()).collect();
    let cases = Matrix { revisions, ..Matrix::default() }.cases(&file.name, &file.scenario, 0);
    cases.into_iter().find(|case| case.unfit_for(client).is_none())
}

/// Direct proof: a timer of the client's own fired at its virtual time.
fn timed_out(history: &History) -> bool {
    let call = history.entries.iter().find_map(|entry| match &entry.event {
        Event::Asked(asked) if asked.op == Verb::Call => Some((asked.id, entry.ms)),
        _ => None,
    });
    call.is_some_and(|(call, asked)| {
        let answers = |event: &Event| matches!(event, Event::Answered { id, .. } if *id == call);
        history
            .entries
            .iter()
            .any(|entry| answers(&entry.event) && TIMED_OUT_MS.contains(&(entry.ms - asked)))
    })
}

/// Signs that the client keeps time in a way that the library does not see.
fn find_escape(root: Pid, clock: &SharedClock) -> Option<&'static str> {
    let tree = Tree::of(root);
    let is_unseen = |thread| clock.waiters().all(|(waiter, _)| waiter != thread);
    // A thread that was only passing through a wait is not there at the second look.
    let hides_a_wait =
        |tree: &Tree| tree.living().any(|process| process.timed_waiters().any(is_unseen));
    if clock.readings() == 0 {
        Some("the client does not read the time through glibc")
    } else if hides_a_wait(&tree) && hides_a_wait(&Tree::of(root)) {
        Some("the client's timers bypass glibc")
    } else if tree
        .living()
        .any(|process| process.descriptors().any(|file| file.contains("[timerfd]")))
    {
        Some("the client's timers use timerfd")
    } else {
        None
    }
}
