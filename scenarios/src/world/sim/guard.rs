//! Keeps a client that panics, spins or deadlocks from taking more than its own run with it.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc, Once,
        atomic::{AtomicU64, Ordering},
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread,
    time::Duration,
};

/// A tick takes microseconds. One that takes this many beats of real time will never end.
const MAX_MISSED_BEATS: u32 = 100;
const BEAT: Duration = Duration::from_millis(100);
const STACK_BYTES: usize = 16 << 20;
/// Enough for one to come first in each of the lists in which tokio keeps its tasks.
pub(super) const TRIPWIRES: usize = 16;

/// How a run went wrong, other than by breaking a check.
pub(super) enum RunAbort {
    ClientPanicked(String),
    HarnessPanicked(String),
    /// It made no progress. Its thread is left behind.
    Stuck,
}

/// Whose fault a panic is.
#[derive(Clone, Copy)]
pub(super) enum Blame {
    Client,
    Harness,
}

thread_local! {
    /// Where a guarded thread reports its end.
    static GUARD: RefCell<Option<Sender<Option<RunAbort>>>> = const { RefCell::new(None) };
    static BLAME: Cell<Blame> = const { Cell::new(Blame::Client) };
    static PANIC: RefCell<Option<RunAbort>> = const { RefCell::new(None) };
}

/// Counts the ticks of a guarded run.
#[derive(Clone, Default)]
pub(super) struct Heartbeat(Arc<AtomicU64>);

impl Heartbeat {
    /// Returns the number of ticks so far, or `None` once any task has panicked.
    pub fn beat(&self) -> Option<u64> {
        PANIC.with_borrow(Option::is_none).then(|| self.0.fetch_add(1, Ordering::Relaxed))
    }
}

/// Runs `work` on a thread of its own and waits for as long as its heartbeat beats.
pub(super) fn guarded(work: impl FnOnce(&Heartbeat) + Send + 'static) -> Result<(), RunAbort> {
    install_hook();
    let (heartbeat, (report, reports)) = (Heartbeat::default(), mpsc::channel());
    let watched = heartbeat.clone();
    let spawned =
        thread::Builder::new().name("simulation".into()).stack_size(STACK_BYTES).spawn(move || {
            GUARD.set(Some(report));
            let _ = panic::catch_unwind(AssertUnwindSafe(|| work(&heartbeat)));
            report_end();
        });
    spawned
        .map_err(|error| RunAbort::HarnessPanicked(format!("cannot start a thread: {error}")))?;
    // Beats are counted, not timed, so that a suspended laptop accuses nobody.
    let (mut last, mut missed) = (0, 0);
    while missed < MAX_MISSED_BEATS {
        match reports.recv_timeout(BEAT) {
            Ok(abort) => return abort.map_or(Ok(()), Err),
            Err(RecvTimeoutError::Disconnected) => {
                return Err(RunAbort::HarnessPanicked("its thread died".into()));
            }
            Err(RecvTimeoutError::Timeout) => {
                let ticks = watched.0.load(Ordering::Relaxed);
                missed = if std::mem::replace(&mut last, ticks) == ticks { missed + 1 } else { 0 };
            }
        }
    }
    Err(RunAbort::Stuck)
}

fn report_end() {
    GUARD.with_borrow(|guard| {
        if let Some(guard) = guard {
            let _ = guard.send(PANIC.take());
        }
    });
}

/// Must be the first thing to spawn on the client's runtime.
///
/// When a task panics under `tokio_unstable`, tokio drops the others in a state in which every
/// wake-up panics too, and two in one destructor abort the process. These tasks are dropped first,
/// and leave the thread behind.
pub(super) fn lay_tripwires() {
    struct Tripwire;

    impl Drop for Tripwire {
        fn drop(&mut self) {
            if cfg!(tokio_unstable) && PANIC.with_borrow(Option::is_some) {
                report_end();
                loop {
                    thread::park();
                }
            }
        }
    }

    for tripwire in std::iter::repeat_with(|| Tripwire).take(TRIPWIRES) {
        tokio::spawn(async move {
            let _armed = tripwire;
            std::future::pending::<()>().await;
        });
    }
}

/// Marks `future` as ours, so that a panic in it is not blamed on the client.
pub(super) fn as_harness<F: Future>(future: F) -> impl Future<Output = F::Output> {
    let mut future = Box::pin(future);
    poll_fn(move |cx| blaming(Blame::Harness, || future.as_mut().poll(cx)))
}

/// Runs `work`, and says whose fault a panic in it is.
pub(super) fn blaming<T>(blame: Blame, work: impl FnOnce() -> T) -> T {
    let outer = BLAME.replace(blame);
    let result = work();
    BLAME.set(outer);
    result
}

/// Notes the first panic of a guarded thread in place of printing it. Other threads keep the hook
/// that they had.
fn install_hook() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if GUARD.with_borrow(Option::is_none) {
                return usual(info);
            }
            // The file's name without its folders: a history is the same on every machine.
            let place = info.location().map(|location| {
                format!(
                    " at {}:{}",
                    location.file().rsplit(['/', '\\']).next().unwrap_or_default(),
                    location.line()
                )
            });
            let message = format!(
                "panicked{}: {}",
                place.unwrap_or_default(),
                info.payload_as_str().unwrap_or("?")
            );
            let abort = match BLAME.get() {
                Blame::Harness => RunAbort::HarnessPanicked(message),
                Blame::Client => RunAbort::ClientPanicked(message),
            };
            PANIC.with_borrow_mut(|first| _ = first.get_or_insert(abort));
        }));
    });
}
