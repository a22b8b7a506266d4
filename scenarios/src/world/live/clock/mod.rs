//! Virtual time for real processes.
//!
//! The client, the servers and the application all read one clock, which moves in two ways only.
//! While the client works, it moves by the processor time that the client uses, so a client that
//! is starved of CPU loses nothing. When everybody is asleep, it jumps to the earliest deadline.

mod driver;
#[cfg_attr(not(all(target_os = "linux", target_arch = "x86_64")), allow(dead_code))]
#[path = "../../../../preload/page.rs"]
mod page;
mod page_view;
mod shared;
#[cfg_attr(not(all(target_os = "linux", target_arch = "x86_64")), path = "no_tracer.rs")]
mod tracer;

use std::{
    collections::BTreeMap,
    pin::Pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    task::{Context, Poll, Waker},
    time::Duration,
};

use futures::future::BoxFuture;
use mcp_fault_servers::Clock;
use parking_lot::{Mutex, MutexGuard};

pub(super) use self::page::ENTRY_MARKER;
pub(super) use self::{
    driver::{ClockDriver, RunThread, Spawning},
    shared::{Method, SharedClock},
    tracer::Tracer,
};

/// The harness's view of a client's clock. It reads zero until [`start`](Self::start).
#[derive(Clone)]
pub(super) struct VirtualClock(Arc<Inner>);

struct Inner {
    shared: SharedClock,
    start: OnceLock<Duration>,
    timers: Mutex<BTreeMap<(Duration, u64), Waker>>,
    timers_made: AtomicU64,
}

impl VirtualClock {
    pub fn new(shared: SharedClock) -> Self {
        Self(Arc::new(Inner {
            shared,
            start: OnceLock::new(),
            timers: Mutex::default(),
            timers_made: 0.into(),
        }))
    }

    pub fn shared(&self) -> &SharedClock {
        &self.0.shared
    }

    /// Begins the run. Until now the client's clock has kept real time.
    pub fn start(&self) {
        self.0.start.get_or_init(|| self.shared().now());
    }

    fn timers(&self) -> MutexGuard<'_, BTreeMap<(Duration, u64), Waker>> {
        self.0.timers.lock()
    }

    /// The harness's earliest deadline, on the client's scale.
    fn next_deadline(&self) -> Option<Duration> {
        Some(self.timers().first_key_value()?.0.0.saturating_add(*self.0.start.get()?))
    }

    fn wake_due(&self) {
        let (now, mut timers) = (self.now(), self.timers());
        while let Some(timer) = timers.first_entry().filter(|timer| timer.key().0 <= now) {
            timer.remove().wake();
        }
    }
}

impl Clock for VirtualClock {
    fn calendar(&self) -> std::time::SystemTime {
        self.shared().calendar()
    }

    fn now(&self) -> Duration {
        self.0
            .start
            .get()
            .map_or(Duration::ZERO, |start| self.shared().now().saturating_sub(*start))
    }

    fn sleep_until(&self, deadline: Duration) -> BoxFuture<'static, ()> {
        Box::pin(Sleep {
            clock: self.clone(),
            key: (deadline, self.0.timers_made.fetch_add(1, Ordering::Relaxed)),
        })
    }
}

struct Sleep {
    clock: VirtualClock,
    key: (Duration, u64),
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if self.clock.now() >= self.key.0 {
            return Poll::Ready(());
        }
        self.clock.timers().insert(self.key, context.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        self.clock.timers().remove(&self.key);
    }
}

#[cfg(all(test, target_os = "linux", target_env = "gnu"))]
mod tests;
