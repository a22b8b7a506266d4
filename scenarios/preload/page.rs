//! The memory that the harness shares with every process of one client. Both sides compile this
//! file.

use core::sync::atomic::{AtomicI32, AtomicI64, AtomicU64};

/// The variable that tells the library which file holds the page.
pub(crate) const VARIABLE: &core::ffi::CStr = c"MCP_CHAOS_CLOCK";

/// Ends a wait whose deadline has come. This is SIGURG, which harms nobody if it arrives late.
pub(crate) const ALARM_SIGNAL: i32 = 23;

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
    /// How often the client has asked the time.
    pub readings: AtomicU64,
    pub slots: [Slot; 256],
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
