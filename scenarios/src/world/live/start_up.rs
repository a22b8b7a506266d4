//! What is found out about a client before its first run: what it claims, and which clock its
//! timers follow.
//!
//! On a clock that they did not follow, every jump would look like a client that had stopped
//! responding.

use std::{
    ops::Range,
    path::Path,
    time::{Duration, Instant},
};

use mcp_fault_servers::Clock;
use nix::unistd::Pid;

use super::{
    Attempt, ClockMode,
    clock::{Method, SharedClock},
    launch::Launcher,
    session::{self, Pace, Session},
    tree::{Process, Tree},
};
use crate::{
    load::ScenarioFile,
    model::{
        adapter::Profile,
        history::{Asked, Entry, Event, History, Outcome},
        scenario::{Case, Matrix, Verb, usual_revisions},
    },
    world::StopCheck,
};

const SCENARIO: &[u8] = include_bytes!("clock-test.toml");
/// When the client is inspected: with the scenario's call in flight, and again in case it is slow
/// to start.
const INSPECTIONS: [Duration; 2] = [Duration::from_secs(8), Duration::from_secs(18)];
/// How long that call takes if the client's own timer ends it.
const TIMED_OUT_MS: Range<u64> = 9_900..14_000;

/// The scenario makes a few dozen. A client that storms has shown all that it will.
const MAX_ENTRIES: usize = 8_192;

/// An adapter that fails sooner than this on one clock is tried on the next.
const QUICK_FAILURE: Duration = Duration::from_secs(30);

pub(super) struct StartUp {
    pub profile: Profile,
    /// `None` is real time.
    pub method: Option<Method>,
    /// Why time cannot be skipped, if it was to be.
    pub clock_problem: Option<String>,
    /// The run on the clock that was chosen.
    pub history: Option<History>,
}

/// Tries the cheapest clock first.
pub(super) fn test(launcher: &Launcher, wanted: ClockMode) -> Result<StartUp, String> {
    let methods: &[Method] = match wanted {
        ClockMode::Skip => &[Method::Preload, Method::Trace],
        ClockMode::Trace => &[Method::Trace],
        ClockMode::Real => &[],
    };
    let mut problems = Vec::new();
    for &method in methods {
        if let Err(unsupported) = SharedClock::new(method) {
            problems.push(unsupported.to_string());
            continue;
        }
        let (began, pace) = (Instant::now(), Pace::Skipping(method, Attempt::First));
        let tested = session::with(launcher, pace, async |session| {
            Ok((session.profile.clone(), try_clock(session).await))
        });
        problems.push(match tested {
            Ok((profile, tested)) => match tested? {
                (history, None) => {
                    let method = Some(method);
                    return Ok(StartUp { profile, method, clock_problem: None, history });
                }
                (_, Some(problem)) => problem.to_owned(),
            },
            Err(error) if began.elapsed() >= QUICK_FAILURE => return Err(error),
            Err(error) if method == Method::Trace => format!("under the tracing clock {error}"),
            Err(_) => "the client does not start with the clock library loaded".to_owned(),
        });
    }
    problems.dedup();
    let profile = session::with(launcher, Pace::Real, async |session| Ok(session.profile))?;
    let clock_problem = (!problems.is_empty()).then(|| problems.join(", and "));
    Ok(StartUp { profile, method: None, clock_problem, history: None })
}

/// The run, and why the client does not follow this session's clock, if it does not.
async fn try_clock(session: Session) -> Result<(Option<History>, Option<&'static str>), String> {
    let case = cases(&session.profile).into_iter().next();
    let (Some((root, clock)), Some(case)) = (session.shifted(), case) else {
        return Ok((None, None));
    };
    // Our own adapter's timers say nothing about the agent or the bridge behind it.
    let (mut escape, is_hosted) = (None, session.profile.is_hosted());
    let inspect = async {
        for time in INSPECTIONS {
            clock.sleep_until(time).await;
            escape = escape.or_else(|| find_escape(root, clock.shared(), is_hosted));
        }
        std::future::pending().await
    };
    let stop: StopCheck = Box::new(|recorder| recorder.count() > MAX_ENTRIES);
    let history = tokio::select! {
        biased;
        never = inspect => never,
        history = session.play(&case, stop) => history?,
    };
    let escape = escape.filter(|_| is_hosted || !timed_out(&history));
    Ok((Some(history), escape))
}

/// One slow call to a healthy server, on each transport and revision that the client claims. The
/// handshake's newest revision comes first, as nearly every client can speak that.
pub(super) fn cases(client: &Profile) -> Vec<Case> {
    let file =
        ScenarioFile::parse(Path::new("clock-test.toml"), SCENARIO).expect("the file is valid");
    let matrix = Matrix { revisions: usual_revisions(client), ..Matrix::default() };
    let mut cases = matrix.cases(&file.name, &file.scenario, 0);
    cases.retain(|case| case.unfit_for(client).is_none());
    cases.sort_by_key(|case| case.revision);
    cases
}

/// Direct proof: a timer of the client's own fired at its virtual time.
fn timed_out(history: &History) -> bool {
    first_answer(&history.entries, |asked| asked.op == Verb::Call)
        .is_some_and(|(took_ms, _)| TIMED_OUT_MS.contains(&took_ms))
}

/// How many milliseconds the first `wanted` operation took, and how it ended.
pub(super) fn first_answer(
    entries: &[Entry],
    wanted: impl Fn(&Asked) -> bool,
) -> Option<(u64, &Outcome)> {
    let (op, began) = entries.iter().find_map(|entry| match &entry.event {
        Event::Asked(asked) if wanted(asked) => Some((asked.id, entry.ms)),
        _ => None,
    })?;
    entries.iter().find_map(|entry| match &entry.event {
        Event::Answered { id, outcome } if *id == op => Some((entry.ms - began, outcome)),
        _ => None,
    })
}

/// Signs that the client keeps time in a way that the library does not see. The tracer sees all of
/// these.
fn find_escape(root: Pid, clock: &SharedClock, is_hosted: bool) -> Option<&'static str> {
    let tree = Tree::of(root);
    let is_unseen = |thread| clock.waiters().all(|(waiter, _)| waiter != thread);
    // A thread that was only passing through a wait is not there at the second look.
    let hides_a_wait =
        |tree: &Tree| tree.living().any(|process| process.timed_waiters().any(is_unseen));
    if clock.method == Method::Trace {
        None
    } else if !clock.was_read() || (is_hosted && tree.living().any(Process::lacks_library)) {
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
