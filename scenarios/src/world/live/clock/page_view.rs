//! The page that holds a client's clock, mapped into the harness or the tracer.

use std::{fs::File, io, ops::Deref, sync::atomic::Ordering::SeqCst, time::Duration};

use memmap2::MmapRaw;

use super::page::Page;

pub(super) struct PageView(MmapRaw);

impl PageView {
    pub fn of(file: &File) -> io::Result<Self> {
        let memory = MmapRaw::map_raw(file)?;
        match memory.len() >= size_of::<Page>() {
            true => Ok(Self(memory)),
            false => Err(io::Error::other("the clock's file is too short")),
        }
    }

    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.now.load(SeqCst))
    }
}

/// What the tracer does for a thread, and the preloaded library does inside it.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
impl PageView {
    /// The time on clock `id`, unless that is a CPU clock.
    pub fn read(&self, id: libc::clockid_t) -> Option<Duration> {
        Page::read(self, id).map(Duration::from_nanos)
    }

    /// The deadline of a wait until `time` on either clock.
    pub fn at(&self, time: Duration) -> Duration {
        Duration::from_nanos(Page::at(self, nanos(time)))
    }

    /// Asks the harness to wake `tracer` at `deadline`. Traced processes take no slots.
    pub fn publish(&self, tracer: nix::unistd::Pid, deadline: Option<Duration>) {
        self.slots[0].thread.store(tracer.as_raw(), SeqCst);
        self.slots[0].deadline.store(deadline.map_or(0, nanos), SeqCst);
    }
}

impl Deref for PageView {
    type Target = Page;

    #[allow(unsafe_code, reason = "memory that another process shares")]
    fn deref(&self) -> &Page {
        // SAFETY: the mapping is page-aligned, as large as a `Page` and alive as long as `self`. A
        // `Page` holds only atomic integers, which are valid whatever another process writes.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

pub(super) fn nanos(time: Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}
