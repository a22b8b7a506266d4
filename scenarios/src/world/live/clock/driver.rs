//! The thread that moves one run's clock. Its hard job is to know when nobody has anything left to
//! do.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use nix::unistd::Pid;

use super::VirtualClock;
use crate::world::live::{
    Attempt, sys,
    tree::{Activity, ThreadFiles, Tree, Watcher},
};

/// The pause between two looks at a busy client doubles from the first of these to the second.
const PAUSES: (Duration, Duration) = (Duration::from_micros(100), Duration::from_millis(5));

/// In [`Attempt::Again`], a jump of this length waits for this much real quiet.
const LONG_JUMP: Duration = Duration::from_millis(500);
const LONG_JUMP_QUIET: Duration = Duration::from_millis(2);

/// The kernel may finish an exit a timer tick later, while every thread sleeps. Long jumps wait for
/// this long.
const AFTER_EXIT: Duration = Duration::from_millis(12);

/// The thread on which a run's servers and application live.
pub(in crate::world::live) struct RunThread {
    files: ThreadFiles,
    /// Odd while the runtime is parked. A thread that sleeps at any other time is waiting for a
    /// lock.
    turns: Arc<AtomicU64>,
}

impl RunThread {
    /// Follows the runtime that `builder` will make, which must run on the calling thread.
    pub fn follow(builder: &mut tokio::runtime::Builder) -> Self {
        let this = Self {
            files: ThreadFiles::open(Pid::this(), sys::this_thread()),
            turns: Arc::default(),
        };
        let turn = |turns: Arc<AtomicU64>| move || _ = turns.fetch_add(1, SeqCst);
        builder.on_thread_park(turn(this.turns.clone())).on_thread_unpark(turn(this.turns.clone()));
        this
    }

    /// Which of its sleeps it is in, if it has nothing to do.
    fn sleep_id(&self) -> Option<u64> {
        let asleep = self.files.activity() == Activity::Asleep;
        Some(self.turns.load(SeqCst)).filter(|turns| asleep && turns % 2 == 1)
    }
}

static SPAWNING: AtomicUsize = AtomicUsize::new(0);

/// Holds back every run's jumps while the harness starts a process.
///
/// Until its `exec` is complete a new process has a copy of every socket of every run, so one that
/// a server has closed is still open, and its client has yet to be woken.
pub(in crate::world::live) struct Spawning(());

impl Spawning {
    pub fn begin() -> Self {
        SPAWNING.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for Spawning {
    fn drop(&mut self) {
        SPAWNING.fetch_sub(1, SeqCst);
    }
}

/// Moves the clock until it is dropped.
pub(in crate::world::live) struct ClockDriver {
    state: Arc<State>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct State {
    stopped: AtomicBool,
    busy_ms: AtomicU64,
}

impl ClockDriver {
    pub fn start(clock: VirtualClock, root: Pid, harness: RunThread, attempt: Attempt) -> Self {
        let state = Arc::<State>::default();
        let job = Job {
            clock,
            watcher: Watcher::new(root),
            harness,
            attempt,
            state: state.clone(),
            last_exit: None,
        };
        Self { state, thread: Some(thread::spawn(move || job.run())) }
    }

    /// The processor time that the client has used since it was last idle.
    pub fn busy_time(&self) -> Duration {
        Duration::from_millis(self.state.busy_ms.load(SeqCst))
    }
}

impl Drop for ClockDriver {
    fn drop(&mut self) {
        self.state.stopped.store(true, SeqCst);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

struct Job {
    clock: VirtualClock,
    watcher: Watcher,
    harness: RunThread,
    attempt: Attempt,
    state: Arc<State>,
    last_exit: Option<Instant>,
}

impl Job {
    fn run(mut self) {
        self.follow_real_time();
        let (mut seen, mut busy_time) = (self.watcher.look(), Duration::ZERO);
        let mut pause = PAUSES.0;
        while !self.state.stopped.load(SeqCst) {
            thread::park_timeout(pause);
            pause = PAUSES.1.min(pause * 2);
            let sleep_id = self.sleep_id();
            if pause < PAUSES.1 && (sleep_id.is_none() || self.watcher.is_still_busy(&seen)) {
                continue;
            }
            let tree = self.watcher.look();
            if tree.has_lost_any_of(&seen) {
                self.last_exit = Some(Instant::now());
            }
            let worked = tree.cpu_since(&seen);
            let mut time = self.clock.shared().now() + worked;
            busy_time += worked;
            if let Some(deadline) =
                sleep_id.and_then(|sleep_id| self.next_deadline_if_idle(sleep_id, &tree))
            {
                (time, pause, busy_time) = (time.max(deadline), PAUSES.0, Duration::ZERO);
            }
            self.clock.shared().advance_to(time);
            self.clock.shared().wake_due(&tree);
            self.clock.wake_due();
            self.state.busy_ms.store(busy_time.as_millis() as u64, SeqCst);
            seen = tree;
        }
    }

    /// An adapter that is starting may be waiting for a download or a compiler, so nothing is
    /// skipped.
    fn follow_real_time(&mut self) {
        let (shared, began) = (self.clock.shared(), Instant::now());
        while self.clock.0.start.get().is_none() && !self.state.stopped.load(SeqCst) {
            shared.advance_to(began.elapsed());
            if shared.waiters().any(|(_, deadline)| deadline <= shared.now()) {
                shared.wake_due(&self.watcher.look());
            }
            thread::park_timeout(PAUSES.1);
        }
    }

    fn sleep_id(&self) -> Option<u64> {
        if SPAWNING.load(SeqCst) > 0 { None } else { self.harness.sleep_id() }
    }

    /// Threads are looked at one by one, so a message can slip from one that is yet to be seen to
    /// one that has been. A second look that finds no change rules that out, and the deadlines are
    /// read between them.
    fn next_deadline_if_idle(&mut self, sleep_id: u64, tree: &Tree) -> Option<Duration> {
        if tree.first_busy().is_some() {
            return None;
        }
        let shared = self.clock.shared();
        shared.forget_exited_threads(tree);
        let waiters = shared.waiters().filter(|&(thread, _)| tree.owner_of(thread).is_some());
        let deadline =
            waiters.map(|(_, deadline)| deadline).chain(self.clock.next_deadline()).min()?;
        if deadline > shared.now() + LONG_JUMP {
            let quiet =
                if self.attempt == Attempt::Again { LONG_JUMP_QUIET } else { Duration::ZERO };
            let settling = self.last_exit.map(|exit| AFTER_EXIT.saturating_sub(exit.elapsed()));
            thread::sleep(quiet.max(settling.unwrap_or_default()));
        }
        (self.watcher.look() == *tree && self.harness.sleep_id() == Some(sleep_id))
            .then_some(deadline)
    }
}
