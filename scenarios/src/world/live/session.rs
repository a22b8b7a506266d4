//! One adapter process from its start to its end, on the calling thread.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use mcp_fault_servers::{Clock, TokioClock};
use nix::unistd::Pid;
use tokio::task::JoinSet;

use super::{
    Attempt,
    clock::{ClockDriver, RunThread, SharedClock, VirtualClock},
    conversation::{AdapterIo, breach},
    launch::{Launched, Launcher},
    world::{LiveWorld, RunClock, Stage, Subject},
};
use crate::{
    model::{
        adapter::Profile,
        history::{Event, History, Recorder},
        scenario::{Case, Target},
    },
    support::{interrupt, text::format_duration},
    world::{
        StopCheck, script,
        script::{Interruption, World},
    },
};

/// How often, in real time, a run is checked against its limits.
const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// A subject that works without a pause lets no time be skipped. Its use of the processor is
/// sampled after the first of these, and its run is stopped after the second, which lets `bounded`
/// judge the time between.
const RESTLESSNESS: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(14));
/// The most real time that any run may take.
const REAL_TIME_LIMIT: Duration = Duration::from_secs(600);

/// How a run's time passes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pace {
    Real,
    Skipping(Attempt),
}

/// An adapter that has said `ready`.
pub(super) struct Session {
    pub profile: Profile,
    conversation: AdapterIo,
    // The keeper signals the subject's threads, so it goes first.
    skipping: Option<(ClockDriver, VirtualClock)>,
    process: Launched,
}

/// Starts an adapter and hands it to `work`. Nothing of it is left when this returns.
pub(super) fn with<T>(
    launcher: &Launcher,
    pace: Pace,
    work: impl AsyncFnOnce(Session) -> Result<T, String>,
) -> Result<T, String> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let thread = RunThread::follow(&mut builder);
    builder.enable_all().build().map_err(cannot_stage)?.block_on(async {
        let session = tokio::select! {
            session = Session::start(launcher, pace, thread) => session?,
            () = interruption() => return Err("interrupted".into()),
        };
        work(session).await
    })
}

pub(super) fn cannot_stage(error: io::Error) -> String {
    format!("cannot stage the run: {error}")
}

async fn interruption() {
    while !interrupt::is_requested() {
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

impl Session {
    async fn start(launcher: &Launcher, pace: Pace, thread: RunThread) -> Result<Self, String> {
        let clock = match pace {
            Pace::Real => None,
            Pace::Skipping(attempt) => {
                Some((VirtualClock::new(SharedClock::new().map_err(cannot_stage)?), attempt))
            }
        };
        let variables = clock.iter().flat_map(|(clock, _)| clock.shared().variables()).collect();
        let (process, pipes) = launcher.launch(variables).await.map_err(cannot_stage)?;
        let skipping = clock.map(|(clock, attempt)| {
            (ClockDriver::start(clock.clone(), process.root, thread, attempt), clock)
        });
        let mut conversation = AdapterIo::new(&process, pipes).map_err(cannot_stage)?;
        Ok(Self { profile: conversation.ready().await?, conversation, skipping, process })
    }

    /// The warden, and the clock that its descendants are on.
    pub fn shifted(&self) -> Option<(Pid, VirtualClock)> {
        Some((self.process.root, self.skipping.as_ref()?.1.clone()))
    }

    /// Whether the adapter exits when its input ends.
    pub async fn exits(self) -> bool {
        self.conversation.hang_up().await
    }

    pub async fn play(self, case: &Case, stop: StopCheck) -> Result<History, String> {
        let (clock, clock_variables): (Arc<dyn Clock>, _) = match &self.skipping {
            Some((_, clock)) => {
                clock.start();
                (Arc::new(clock.clone()), clock.shared().variables())
            }
            None => (Arc::new(TokioClock::default()), Vec::new()),
        };
        let (recorder, mut servers) = (Recorder::new(RunClock(clock.clone())), JoinSet::new());
        let stage = Stage {
            clock: RunClock(clock),
            recorder: &recorder,
            folder: self.process.folder(),
            clock_variables,
        };
        let subject = Subject::new(self.process.root, self.conversation.log());
        let world =
            LiveWorld::start(case, subject, stage, &mut servers).await.map_err(cannot_stage)?;
        let (channel, carrying) = self.conversation.into_channel();
        let keeper = self.skipping.as_ref().map(|(keeper, _)| keeper);
        tokio::select! {
            biased;
            played = script::play(case, &self.profile, &world, channel, &recorder) => {
                if let Err(Interruption::Breach { line, cause }) = played {
                    return Err(breach(&line, cause));
                }
            }
            () = watch(stop, keeper, &world, &recorder) => {}
            breach = carrying => return Err(breach),
            Some(failure) = servers.join_next() => return Err(cannot_stage(failure.unwrap_or_else(io::Error::other))),
        }
        Ok(recorder.finish(case, &self.profile))
    }
}

/// Returns when the run must be cut short, and the history then says why.
async fn watch(
    mut stop: StopCheck,
    keeper: Option<&ClockDriver>,
    world: &LiveWorld,
    recorder: &Recorder,
) {
    let sample = || recorder.record(Target::Main, Event::Usage(world.usage()));
    let (began, mut restless) = (Instant::now(), Duration::ZERO);
    let reason = loop {
        tokio::time::sleep(WATCH_INTERVAL).await;
        let before =
            std::mem::replace(&mut restless, keeper.map_or(Duration::ZERO, ClockDriver::restless));
        if stop(recorder) {
            return;
        } else if interrupt::is_requested() {
            break "interrupted".to_owned();
        } else if began.elapsed() > REAL_TIME_LIMIT {
            break format!("it took over {} of real time", format_duration(REAL_TIME_LIMIT));
        } else if restless >= RESTLESSNESS.1 {
            sample();
            break format!(
                "the client worked for {} without a pause",
                format_duration(RESTLESSNESS.1)
            );
        } else if before < RESTLESSNESS.0 && restless >= RESTLESSNESS.0 {
            sample();
        }
    };
    recorder.record(Target::Main, Event::Stopped(reason));
}
