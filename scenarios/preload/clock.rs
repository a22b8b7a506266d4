//! Reading the shared clock, and waiting on it.

use core::{
    ffi::c_int,
    ptr::null_mut,
    sync::atomic::{AtomicPtr, Ordering::SeqCst},
};

use crate::{
    page::{ALARM_SIGNAL, ENTRY_MARKER, Page, Slot, VARIABLE},
    sys::{self, Timespec},
};

pub(crate) const MICROSECOND: u64 = 1_000;
pub(crate) const MILLISECOND: u64 = 1_000_000;
pub(crate) const SECOND: u64 = 1_000_000_000;

/// Centuries away, whether it is taken as a span or as a time on any clock.
const FAR_SECONDS: i64 = 1 << 33;

#[derive(Clone, Copy)]
pub(crate) struct Clock(&'static Page);

impl Clock {
    /// Maps the page at first use. Threads that race here each get a view of the same memory.
    pub fn get() -> Option<Self> {
        static PAGE: AtomicPtr<Page> = AtomicPtr::new(null_mut());
        if PAGE.load(SeqCst).is_null() {
            PAGE.store(sys::map_file_named_by(VARIABLE, size_of::<Page>())?.cast(), SeqCst);
        }
        // SAFETY: the mapping is as large as a page, is never unmapped, and holds only atomics.
        Some(Self(unsafe { &*PAGE.load(SeqCst) }))
    }

    /// The time on clock `id` in nanoseconds, unless that is a CPU clock.
    pub fn read(self, id: c_int) -> Option<u64> {
        let time = self.0.read(id)?;
        if !self.0.was_read.load(SeqCst) && !sys::is_set(ENTRY_MARKER) {
            self.0.was_read.store(true, SeqCst);
        }
        Some(time)
    }

    /// The deadline of a wait of `nanos`, unless that is no wait at all.
    pub fn after(self, nanos: u64) -> Option<u64> {
        (nanos > 0).then(|| self.0.now.load(SeqCst).saturating_add(nanos))
    }

    /// The deadline of a wait until the time `nanos`.
    pub fn at(self, nanos: u64) -> u64 {
        self.0.at(nanos)
    }

    pub fn left(self, deadline: u64) -> u64 {
        deadline.saturating_sub(self.0.now.load(SeqCst))
    }

    /// Runs a real wait so that it times out at the virtual `deadline`, or gives `None` if no slot
    /// is free.
    ///
    /// `real` gets a limit that is far away or zero. An alarm that comes just before the thread
    /// blocks is missed, so the harness repeats it for as long as the slot is overdue.
    pub fn wait<R: Copy + Into<i64>>(
        self,
        deadline: u64,
        real: impl Fn(*const Timespec) -> R,
    ) -> Option<R> {
        if self.left(deadline) > 0 {
            // Each time, because runtimes reset handlers and masks as they please.
            sys::handle_and_unblock(ALARM_SIGNAL, on_alarm);
            let slot = self.publish(deadline)?;
            let outcome = real(slot.timeout.as_ptr().cast());
            slot.deadline.store(0, SeqCst);
            slot.thread.store(0, SeqCst);
            let interrupted = outcome.into() < 0 && sys::errno() == sys::EINTR;
            if !interrupted || self.left(deadline) > 0 {
                return Some(outcome);
            }
        }
        // With no time left, the real function reports a timeout in its own way.
        Some(real(&Timespec::from_nanos(0)))
    }

    fn publish(self, deadline: u64) -> Option<&'static Slot> {
        let thread = sys::gettid();
        let slot = self
            .0
            .slots
            .iter()
            .find(|slot| slot.thread.compare_exchange(0, thread, SeqCst, SeqCst).is_ok())?;
        slot.timeout[0].store(FAR_SECONDS, SeqCst);
        slot.deadline.store(deadline, SeqCst);
        Some(slot)
    }
}

/// Runs on the waiting thread, so the slot cannot change hands under it.
extern "C" fn on_alarm(_: c_int) {
    let Some(clock) = Clock::get() else { return };
    let thread = sys::gettid();
    for slot in clock.0.slots.iter().filter(|slot| slot.thread.load(SeqCst) == thread) {
        let deadline = slot.deadline.load(SeqCst);
        if deadline != 0 && clock.left(deadline) == 0 {
            slot.timeout[0].store(0, SeqCst);
        }
    }
}
