//! Virtual time, and the one door through which a simulated host is woken.
//!
//! tokio interleaves tasks woken from outside its runtime with its own by a counter that also
//! counts idle ticks, so skipping ticks would change the order. Every outside wake-up (a packet, a
//! timer, another host) is therefore queued here, and a task inside the host passes them on in
//! order. The queue also tells the runner when a host is idle.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    mem,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use futures::future::BoxFuture;
use mcp_fault_servers::Clock;
use parking_lot::Mutex;

/// The milliseconds since the run began, for all hosts.
#[derive(Clone, Default)]
pub(super) struct Time(Arc<AtomicU64>);

impl Time {
    pub fn ms(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub fn advance(&self, ms: u64) {
        self.0.fetch_add(ms, Ordering::Relaxed);
    }
}

#[derive(Clone)]
pub(super) struct Host {
    time: Time,
    inbox: Arc<Mutex<Inbox>>,
}

enum Work {
    Wake(Waker),
    Job(Box<dyn FnOnce() + Send>),
}

#[derive(Default)]
struct Inbox {
    work: Vec<Work>,
    dispatcher: Option<Waker>,
    /// By deadline, and then in the order of creation.
    timers: BTreeMap<(u64, u64), Waker>,
    timers_made: u64,
}

impl Inbox {
    fn push(&mut self, work: Work) {
        self.work.push(work);
        if let Some(dispatcher) = self.dispatcher.take() {
            dispatcher.wake();
        }
    }
}

impl Host {
    pub fn new(time: &Time) -> Self {
        Self { time: time.clone(), inbox: Arc::default() }
    }

    /// Passes wake-ups on and does jobs, for ever. The host's software must poll this.
    pub async fn serve(&self) {
        poll_fn(|cx| {
            loop {
                let work = {
                    let mut inbox = self.inbox.lock();
                    if inbox.work.is_empty() {
                        inbox.dispatcher = Some(cx.waker().clone());
                        return Poll::Pending;
                    }
                    mem::take(&mut inbox.work)
                };
                for item in work {
                    match item {
                        Work::Wake(waker) => waker.wake(),
                        Work::Job(job) => job(),
                    }
                }
            }
        })
        .await
    }

    /// Runs `job` inside this host, on its next tick.
    pub fn post(&self, job: impl FnOnce() + Send + 'static) {
        self.inbox.lock().push(Work::Job(Box::new(job)));
    }

    pub fn fire_timers(&self) {
        let (now, mut inbox) = (self.time.ms(), self.inbox.lock());
        while let Some(due) = inbox.timers.first_entry().filter(|timer| timer.key().0 <= now) {
            let waker = due.remove();
            inbox.push(Work::Wake(waker));
        }
    }

    /// When it next has something to do, as far as its own timers say.
    pub fn next_work(&self) -> Option<u64> {
        let inbox = self.inbox.lock();
        if inbox.work.is_empty() {
            inbox.timers.first_key_value().map(|(key, _)| key.0)
        } else {
            Some(self.time.ms())
        }
    }

    pub fn relay(&self) -> Relay {
        let target = Arc::new(RelayTarget { host: self.clone(), task: Mutex::new(None) });
        Relay { waker: Waker::from(target.clone()), target }
    }

    /// `future`, for a task of this host to await although something outside the host completes it.
    pub fn relayed<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        let (relay, mut future) = (self.relay(), Box::pin(future));
        poll_fn(move |cx| future.as_mut().poll(&mut relay.context(cx)))
    }
}

impl Clock for Host {
    fn calendar(&self) -> std::time::SystemTime {
        std::time::SystemTime::UNIX_EPOCH + Clock::now(self)
    }

    fn now(&self) -> Duration {
        Duration::from_millis(self.time.ms())
    }

    fn sleep_until(&self, deadline: Duration) -> BoxFuture<'static, ()> {
        let ms = u64::try_from(deadline.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX);
        let mut inbox = self.inbox.lock();
        inbox.timers_made += 1;
        Box::pin(Sleep { host: self.clone(), key: (ms, inbox.timers_made) })
    }
}

struct Sleep {
    host: Host,
    key: (u64, u64),
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.key.0 <= self.host.time.ms() {
            return Poll::Ready(());
        }
        // Dropping a waker can drop a task, and that task's timers, so it must happen outside the
        // lock.
        let _replaced = self.host.inbox.lock().timers.insert(self.key, cx.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        let _withdrawn = self.host.inbox.lock().timers.remove(&self.key);
    }
}

/// A waker that wakes a task by way of its host's queue.
pub(super) struct Relay {
    target: Arc<RelayTarget>,
    waker: Waker,
}

struct RelayTarget {
    host: Host,
    task: Mutex<Option<Waker>>,
}

impl Relay {
    pub fn context(&self, task: &Context<'_>) -> Context<'_> {
        *self.target.task.lock() = Some(task.waker().clone());
        Context::from_waker(&self.waker)
    }
}

impl Wake for RelayTarget {
    fn wake(self: Arc<Self>) {
        if let Some(task) = self.task.lock().take() {
            self.host.inbox.lock().push(Work::Wake(task));
        }
    }
}
