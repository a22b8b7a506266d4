//! The little of glibc that the library needs, as it is on x86-64 and AArch64.

use core::{
    ffi::{CStr, c_char, c_int, c_long, c_void},
    ptr::null_mut,
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
};

use crate::clock::{MICROSECOND, SECOND};

pub(crate) const CLOCK_REALTIME: c_int = 0;
pub(crate) const TIMER_ABSTIME: c_int = 1;
pub(crate) const EINTR: c_int = 4;
pub(crate) const SYS_FUTEX: c_long = if cfg!(target_arch = "x86_64") { 202 } else { 98 };
pub(crate) const FUTEX_COMMAND: c_long = 0x7f;
pub(crate) const FUTEX_WAIT: c_long = 0;
pub(crate) const FUTEX_WAIT_BITSET: c_long = 9;

#[link(name = "c")]
unsafe extern "C" {
    pub(crate) safe fn abort() -> !;
    pub(crate) safe fn gettid() -> c_int;
    safe fn __errno_location() -> *mut c_int;
    fn close(file: c_int) -> c_int;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn getenv(name: *const c_char) -> *const c_char;
    fn mmap(
        at: *mut c_void,
        size: usize,
        access: c_int,
        flags: c_int,
        file: c_int,
        from: i64,
    ) -> *mut c_void;
    fn open(path: *const c_char, flags: c_int, ...) -> c_int;
    fn signal(number: c_int, handler: extern "C" fn(c_int)) -> usize;
    fn sigprocmask(how: c_int, set: *const SigSet, old: *mut SigSet) -> c_int;
}

#[repr(C)]
pub(crate) struct Timespec {
    pub seconds: i64,
    nanos: i64,
}

impl Timespec {
    pub fn from_nanos(nanos: u64) -> Self {
        Self { seconds: (nanos / SECOND) as i64, nanos: (nanos % SECOND) as i64 }
    }

    pub fn nanos(&self) -> Option<u64> {
        total_nanos(self.seconds, self.nanos)
    }
}

#[repr(C)]
pub(crate) struct Timeval {
    pub seconds: i64,
    pub micros: i64,
}

impl Timeval {
    pub fn from_nanos(nanos: u64) -> Self {
        Self { seconds: (nanos / SECOND) as i64, micros: (nanos % SECOND / MICROSECOND) as i64 }
    }

    pub fn nanos(&self) -> Option<u64> {
        total_nanos(self.seconds, self.micros.saturating_mul(MICROSECOND as i64))
    }
}

/// `None` for a negative time, which is libc's to refuse.
fn total_nanos(seconds: i64, nanos: i64) -> Option<u64> {
    Some(
        u64::try_from(seconds)
            .ok()?
            .saturating_mul(SECOND)
            .saturating_add(u64::try_from(nanos).ok()?),
    )
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct SigSet([u64; 16]);

impl SigSet {
    fn only(signal: c_int) -> Self {
        let mut set = Self([0; 16]);
        set.0[0] = 1 << (signal - 1);
        set
    }

    pub fn without(mut self, signal: c_int) -> Self {
        self.0[0] &= !Self::only(signal).0[0];
        self
    }
}

/// The function that one of ours stands in front of.
pub(crate) struct Next {
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Next {
    /// `name` ends with a NUL.
    pub const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicPtr::new(null_mut()) }
    }

    pub fn get(&self) -> *mut c_void {
        const RTLD_NEXT: *mut c_void = usize::MAX as *mut c_void;
        if self.address.load(Relaxed).is_null() {
            // SAFETY: the name is a C string.
            self.address.store(unsafe { dlsym(RTLD_NEXT, self.name.as_ptr().cast()) }, Relaxed);
        }
        self.address.load(Relaxed)
    }
}

pub(crate) fn errno() -> c_int {
    // SAFETY: every thread has an errno.
    unsafe { *__errno_location() }
}

/// Whether the environment has this variable.
pub(crate) fn is_set(variable: &CStr) -> bool {
    // SAFETY: it is a C string.
    !unsafe { getenv(variable.as_ptr()) }.is_null()
}

/// Maps, shared and writable, the file whose path is in the environment variable `variable`.
pub(crate) fn map_file_named_by(variable: &CStr, size: usize) -> Option<*mut c_void> {
    const O_RDWR_CLOEXEC: c_int = 0o2_000_002;
    const PROT_READ_WRITE: c_int = 3;
    const MAP_SHARED: c_int = 1;
    // SAFETY: both strings are C strings, the kernel picks the address, and the descriptor is our
    // own.
    unsafe {
        let path = getenv(variable.as_ptr());
        let file = if path.is_null() { -1 } else { open(path, O_RDWR_CLOEXEC) };
        if file < 0 {
            return None;
        }
        let memory = mmap(null_mut(), size, PROT_READ_WRITE, MAP_SHARED, file, 0);
        close(file);
        (memory as isize != -1).then_some(memory)
    }
}

/// Lets `number` reach this thread. The handler restarts the calls that have no timeout.
pub(crate) fn handle_and_unblock(number: c_int, handler: extern "C" fn(c_int)) {
    const SIG_UNBLOCK: c_int = 1;
    // SAFETY: the set is valid, and our one handler touches nothing but atomics.
    unsafe {
        signal(number, handler);
        sigprocmask(SIG_UNBLOCK, &SigSet::only(number), null_mut());
    }
}
