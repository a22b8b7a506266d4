//! The harness's side of a client's clock: the page, and the library that reads it.

use std::{
    env,
    fs::File,
    io::{self, Write},
    os::fd::AsRawFd,
    sync::atomic::Ordering::SeqCst,
    time::{Duration, SystemTime},
};

use nix::unistd::Pid;

use super::{
    page::{self, Page},
    page_view::{PageView, nanos},
};
use crate::world::live::{
    launch::{Variables, descriptor_path},
    sys,
    tree::{self, Tree},
};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/clock.so"));

/// Any reading will do for a monotonic clock that is far below the calendar's. See
/// [`Page::at`].
const MONOTONIC_ORIGIN: Duration = Duration::from_secs(1_000_000);

/// How a client is put on the clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::world::live) enum Method {
    /// A library stands in for glibc's functions. This costs next to nothing.
    Preload,
    /// The reaper traces its system calls, which reaches any program.
    Trace,
}

/// One client's clock. Its files are in memory, and other processes reach them through `/proc`.
pub(in crate::world::live) struct SharedClock {
    pub method: Method,
    library: File,
    file: File,
    page: PageView,
}

impl SharedClock {
    pub fn new(method: Method) -> io::Result<Self> {
        if (LIBRARY.is_empty() && method == Method::Preload) || !tree::is_visible() {
            return Err(io::Error::other("another program's clock can be shifted only on Linux"));
        }
        let (mut library, file) = (sys::memory_file()?, sys::memory_file()?);
        library.write_all(LIBRARY)?;
        file.set_len(size_of::<Page>() as u64)?;
        let page = PageView::of(&file)?;
        let calendar = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        page.realtime_origin.store(nanos(calendar), SeqCst);
        page.monotonic_origin.store(nanos(MONOTONIC_ORIGIN), SeqCst);
        Ok(Self { method, library, file, page })
    }

    /// The variables that put a process on this clock. One that is traced needs none.
    pub fn variables(&self) -> Variables {
        match self.method {
            Method::Preload => {
                vec![self.preload(), (page::VARIABLE.to_string_lossy().into(), self.page_path())]
            }
            Method::Trace => Vec::new(),
        }
    }

    pub fn page_path(&self) -> String {
        descriptor_path(self.file.as_raw_fd())
    }

    /// The variable that loads the library, after any that the user preloads.
    pub fn preload(&self) -> (String, String) {
        let libraries =
            env::var("LD_PRELOAD").into_iter().chain([descriptor_path(self.library.as_raw_fd())]);
        ("LD_PRELOAD".into(), libraries.collect::<Vec<_>>().join(":"))
    }

    pub fn now(&self) -> Duration {
        self.page.now()
    }

    /// The date and time that the client reads.
    pub fn calendar(&self) -> SystemTime {
        let origin = Duration::from_nanos(self.page.realtime_origin.load(SeqCst));
        SystemTime::UNIX_EPOCH + origin + self.now()
    }

    pub fn advance_to(&self, time: Duration) {
        self.page.now.fetch_max(nanos(time), SeqCst);
    }

    /// Whether the client has asked the library for the time.
    pub fn was_read(&self) -> bool {
        self.page.was_read.load(SeqCst)
    }

    /// Each thread that is in a timed wait, with its deadline.
    pub fn waiters(&self) -> impl Iterator<Item = (Pid, Duration)> {
        self.page.slots.iter().filter_map(|slot| match slot.deadline.load(SeqCst) {
            0 => None,
            deadline => {
                Some((Pid::from_raw(slot.thread.load(SeqCst)), Duration::from_nanos(deadline)))
            }
        })
    }

    /// Ends the waits that are due. The client wrote these ids, so only threads of `tree` are
    /// signalled.
    pub fn wake_due(&self, tree: &Tree) {
        let now = self.now();
        for (thread, _) in self.waiters().filter(|&(_, deadline)| deadline <= now) {
            if let Some(process) = tree.owner_of(thread) {
                sys::signal_thread(process, thread, page::ALARM_SIGNAL);
            }
        }
    }

    /// Frees the slots of threads that were killed while they waited. `tree` must be idle.
    pub fn forget_exited_threads(&self, tree: &Tree) {
        for slot in &self.page.slots {
            let thread = slot.thread.load(SeqCst);
            if thread != 0
                && tree.owner_of(Pid::from_raw(thread)).is_none()
                && !tree::exists(thread)
            {
                slot.deadline.store(0, SeqCst);
                slot.thread.store(0, SeqCst);
            }
        }
    }
}
