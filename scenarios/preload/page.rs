//! The memory that the harness shares with every process of one client. Both sides compile this
//! file.

use core::sync::atomic::{AtomicBool, AtomicI32, AtomicI64, AtomicU64, Ordering::SeqCst};

/// The variable that tells the library which file holds the page.
pub(crate) const VARIABLE: &core::ffi::CStr = c"MCP_CHAOS_CLOCK";

/// A variable that every stdio entry has, and so the servers that a client starts.
pub(crate) const ENTRY_MARKER: &core::ffi::CStr = c"MCP_CHAOS_ENTRY";

/// Ends a wait whose deadline has come. This is SIGURG, which harms nobody if it arrives late.
pub(crate) const ALARM_SIGNAL: i32 = 23;

/// Each reading costs about what a real one does, so that no two are equal.
pub(crate) const READING_NANOS: u64 = 50;

/// One bit for each of Linux's ids for `CLOCK_REALTIME` and its coarse form.
pub(crate) const CALENDAR_CLOCKS: u32 = 1 << 0 | 1 << 5;
/// Those for `CLOCK_MONOTONIC`, its raw and coarse forms, and `CLOCK_BOOTTIME`.
pub(crate) const MONOTONIC_CLOCKS: u32 = 1 << 1 | 1 << 4 | 1 << 6 | 1 << 7;

/// The client's clock, and the deadline of each thread that is waiting on it. All zeros is a valid
/// page.
#[repr(C)]
pub(crate) struct Page {
    /// Virtual nanoseconds since the page was made. It stands still unless somebody moves it.
    pub now: AtomicU64,
    /// What `CLOCK_MONOTONIC` reads when `now` is zero, in nanoseconds.
    pub monotonic_origin: AtomicU64,
    /// What `CLOCK_REALTIME` reads when `now` is zero, in nanoseconds.
    pub realtime_origin: AtomicU64,
    /// Whether the client has asked the library for the time. What its stdio servers ask does not
    /// count.
    pub was_read: AtomicBool,
    pub slots: [Slot; 256],
}

impl Page {
    /// The time on clock `id` in nanoseconds, unless that is a CPU clock.
    pub fn read(&self, id: i32) -> Option<u64> {
        let origin = match 1_u32.checked_shl(id as u32)? {
            bit if bit & CALENDAR_CLOCKS != 0 => &self.realtime_origin,
            bit if bit & MONOTONIC_CLOCKS != 0 => &self.monotonic_origin,
            _ => return None,
        };
        Some(origin.load(SeqCst) + self.now.fetch_add(READING_NANOS, SeqCst))
    }

    /// The deadline of a wait until the time `nanos`. A condition variable does not say which clock
    /// it uses, but the two origins lie decades apart.
    pub fn at(&self, nanos: u64) -> u64 {
        let realtime = self.realtime_origin.load(SeqCst);
        let is_date = nanos > realtime / 2;
        nanos.saturating_sub(if is_date { realtime } else { self.monotonic_origin.load(SeqCst) })
    }
}

/// One thread's timed wait.
#[repr(C)]
pub(crate) struct Slot {
    /// The waiting thread, or zero when the slot is free.
    pub thread: AtomicI32,
    /// When the wait ends, on the scale of [`Page::now`]. Zero while the slot is being filled or
    /// emptied.
    pub deadline: AtomicU64,
    /// The `timespec` that the real wait is given: the far future, until the alarm makes it zero.
    pub timeout: [AtomicI64; 2],
}
