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
    adapter_io::{AdapterIo, Log, protocol_error},
    clock::{ClockDriver, Method, RunThread, SharedClock, VirtualClock},
    launch::{Launched, Launcher},
    world::{ClientProcesses, LiveWorld, RunClock, ServerSetup},
};
use crate::{
    model::{
        adapter::Profile,
        history::{Event, History, Recorder},
        scenario::{Case, Target},
    },
    support::{interrupt, text::format_duration},
    world::{
        StopCheck,
        script::{self, Interruption, World},
    },
};

/// How often, in real time, a run is checked against its limits.
const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// A client that works without a pause lets no time be skipped. Its use of the processor is
/// sampled after the first of these, and its run is stopped after the second, which lets `bounded`
/// judge the time between.
const BUSY_LIMITS: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(14));
/// The most real time that any run may take.
const REAL_TIME_LIMIT: Duration = Duration::from_secs(600);

/// How a run's time passes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pace {
    Real,
    Skipping(Method, Attempt),
}

/// An adapter that has said `ready`.
pub(super) struct Session {
    pub profile: Profile,
    adapter_io: AdapterIo,
    // The driver signals the client's threads, so it goes first.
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
    builder.enable_all().build().map_err(setup_failed)?.block_on(async {
        let session = tokio::select! {
            session = Session::start(launcher, pace, thread) => session?,
            () = interruption() => return Err("interrupted".into()),
        };
        work(session).await
    })
}

pub(super) fn setup_failed(error: io::Error) -> String {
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
            Pace::Skipping(method, attempt) => {
                Some((VirtualClock::new(SharedClock::new(method).map_err(setup_failed)?), attempt))
            }
        };
        let shared = clock.as_ref().map(|(clock, _)| clock.shared());
        let (process, pipes) = launcher.launch(shared).await.map_err(setup_failed)?;
        let skipping = clock.map(|(clock, attempt)| {
            (ClockDriver::start(clock.clone(), process.root, thread, attempt), clock)
        });
        let mut adapter_io = AdapterIo::new(&process, pipes).map_err(setup_failed)?;
        Ok(Self { profile: adapter_io.ready().await?, adapter_io, skipping, process })
    }

    /// The reaper, and the clock that its descendants are on.
    pub fn shifted(&self) -> Option<(Pid, VirtualClock)> {
        Some((self.process.root, self.skipping.as_ref()?.1.clone()))
    }

    pub fn log(&self) -> Log {
        self.adapter_io.log()
    }

    /// Whether the adapter exits when its input ends.
    pub async fn exits(self) -> bool {
        self.adapter_io.close_input().await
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
        let setup = ServerSetup {
            clock: RunClock(clock),
            recorder: &recorder,
            folder: self.process.folder(),
            clock_variables,
        };
        let client = ClientProcesses::new(self.process.root, &self.profile, self.adapter_io.log());
        let world =
            LiveWorld::start(case, client, setup, &mut servers).await.map_err(setup_failed)?;
        let (channel, reading) = self.adapter_io.into_channel();
        let driver = self.skipping.as_ref().map(|(driver, _)| driver);
        tokio::select! {
            biased;
            played = script::play(case, &self.profile, &world, channel, &recorder) => {
                if let Err(Interruption::ProtocolError { line, cause }) = played {
                    return Err(protocol_error(&line, cause));
                }
            }
            () = watch(stop, driver, &world, &recorder) => {}
            protocol_error = reading => return Err(protocol_error),
            Some(failure) = servers.join_next() => {
                return Err(setup_failed(failure.unwrap_or_else(io::Error::other)));
            }
        }
        Ok(recorder.finish(case, &self.profile))
    }
}

/// Returns when the run must be cut short, and the history then says why.
async fn watch(
    mut stop: StopCheck,
    driver: Option<&ClockDriver>,
    world: &LiveWorld,
    recorder: &Recorder,
) {
    let sample = || recorder.record(Target::Main, Event::Usage(world.usage()));
    let (began, mut busy_time) = (Instant::now(), Duration::ZERO);
    let reason = loop {
        tokio::time::sleep(WATCH_INTERVAL).await;
        let before = std::mem::replace(
            &mut busy_time,
            driver.map_or(Duration::ZERO, ClockDriver::busy_time),
        );
        if stop(recorder) {
            return;
        } else if interrupt::is_requested() {
            break "interrupted".to_owned();
        } else if began.elapsed() > REAL_TIME_LIMIT {
            break format!("it took over {} of real time", format_duration(REAL_TIME_LIMIT));
        } else if busy_time >= BUSY_LIMITS.1 {
            sample();
            break format!(
                "the client worked for {} without a pause",
                format_duration(BUSY_LIMITS.1)
            );
        } else if before < BUSY_LIMITS.0 && busy_time >= BUSY_LIMITS.0 {
            sample();
        }
    };
    recorder.record(Target::Main, Event::Stopped(reason));
}
