//! The clock that the harness preloads into a client. `build.rs` compiles it for 64-bit Linux with
//! glibc.
//!
//! The client reads the time from a [`page::Page`] that the harness moves. A timed wait publishes
//! its deadline there and then waits without a limit; when the harness has moved the clock past the
//! deadline, it sends the thread a signal. The CPU clocks are left alone, and so is a process that
//! finds no page.
//!
//! Every function here has the contract of the C function that it replaces.

#![no_std]
#![deny(unsafe_op_in_unsafe_fn, clippy::undocumented_unsafe_blocks)]

mod clock;
mod page;
mod sys;

use core::{
    ffi::{c_int, c_long, c_uint, c_ulong, c_void},
    ptr::{null, null_mut},
};

use clock::{Clock, MICROSECOND, MILLISECOND, SECOND};
use sys::{EINTR, SigSet, Timespec, Timeval, errno};

type Opaque = *mut c_void;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    sys::abort()
}

/// Exports functions in place of libc's. A body that gives `None` leaves the call to libc, which
/// `$real` names.
macro_rules! replace {
    ($(
        fn $name:ident($($arg:ident: $type:ty),*) -> $ret:ty =
            |$clock:ident, $real:pat_param| $body:expr;
    )*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($arg: $type),*) -> $ret {
            static NEXT: sys::Next = sys::Next::new(concat!(stringify!($name), "\0"));
            let real = |$($arg: $type),*| {
                type Real = unsafe extern "C" fn($($type),*) -> $ret;
                // SAFETY: this is libc's function of the same name, and so of the same signature.
                unsafe { core::mem::transmute::<Opaque, Real>(NEXT.get())($($arg),*) }
            };
            let $real = real;
            // SAFETY: the caller passes the pointers that the C function demands, and a body uses
            // no others.
            #[allow(unused_unsafe)]
            Clock::get().and_then(|$clock| unsafe { $body }).unwrap_or_else(|| real($($arg),*))
        }
    )*};
}

replace! {
    fn clock_gettime(id: c_int, out: *mut Timespec) -> c_int = |clock, _| {
        *out.as_mut()? = Timespec::from_nanos(clock.read(id)?);
        Some(0)
    };
    fn gettimeofday(out: *mut Timeval, zone: Opaque) -> c_int = |clock, _| {
        *out.as_mut()? = Timeval::from_nanos(clock.read(sys::CLOCK_REALTIME)?);
        Some(0)
    };
    fn time(out: *mut i64) -> i64 = |clock, _| {
        let seconds = Timespec::from_nanos(clock.read(sys::CLOCK_REALTIME)?).seconds;
        if let Some(out) = out.as_mut() {
            *out = seconds;
        }
        Some(seconds)
    };

    fn epoll_wait(
        epoll: c_int, events: Opaque, count: c_int, millis: c_int
    ) -> c_int = |clock, real| {
        clock.wait(clock.after(from_millis(millis)?)?, |limit| {
            real(epoll, events, count, to_millis(limit))
        })
    };
    fn epoll_pwait(
        epoll: c_int, events: Opaque, count: c_int, millis: c_int, mask: *const SigSet
    ) -> c_int = |clock, real| {
        clock.wait(clock.after(from_millis(millis)?)?, |limit| {
            admitting_alarm(mask, |mask| real(epoll, events, count, to_millis(limit), mask))
        })
    };
    fn epoll_pwait2(
        epoll: c_int, events: Opaque, count: c_int, span: *const Timespec, mask: *const SigSet
    ) -> c_int = |clock, real| {
        clock.wait(clock.after(span.as_ref()?.nanos()?)?, |limit| {
            admitting_alarm(mask, |mask| real(epoll, events, count, limit, mask))
        })
    };
    fn poll(files: Opaque, count: c_ulong, millis: c_int) -> c_int = |clock, real| {
        clock.wait(clock.after(from_millis(millis)?)?, |limit| real(files, count, to_millis(limit)))
    };
    fn ppoll(
        files: Opaque, count: c_ulong, span: *const Timespec, mask: *const SigSet
    ) -> c_int = |clock, real| {
        clock.wait(clock.after(span.as_ref()?.nanos()?)?, |limit| {
            admitting_alarm(mask, |mask| real(files, count, limit, mask))
        })
    };
    fn select(
        count: c_int, read: Opaque, write: Opaque, except: Opaque, span: *mut Timeval
    ) -> c_int = |clock, real| {
        let deadline = clock.after(span.as_ref()?.nanos()?)?;
        let ready = clock.wait(deadline, |limit| {
            real(count, read, write, except, &mut Timeval { seconds: (*limit).seconds, micros: 0 })
        })?;
        *span = Timeval::from_nanos(clock.left(deadline));
        Some(ready)
    };
    fn pselect(
        count: c_int, read: Opaque, write: Opaque, except: Opaque, span: *const Timespec,
        mask: *const SigSet
    ) -> c_int = |clock, real| {
        clock.wait(clock.after(span.as_ref()?.nanos()?)?, |limit| {
            admitting_alarm(mask, |mask| real(count, read, write, except, limit, mask))
        })
    };

    fn nanosleep(span: *const Timespec, left: *mut Timespec) -> c_int = |clock, _| {
        pause(clock, clock.after(span.as_ref()?.nanos()?)?, left.as_mut())
    };
    fn clock_nanosleep(
        id: c_int, flags: c_int, time: *const Timespec, left: *mut Timespec
    ) -> c_int = |clock, _| {
        clock.read(id)?;
        let nanos = time.as_ref()?.nanos()?;
        let outcome = match flags & sys::TIMER_ABSTIME {
            0 => pause(clock, clock.after(nanos)?, left.as_mut()),
            _ => pause(clock, clock.at(nanos), None),
        };
        Some(if outcome? == 0 { 0 } else { EINTR })
    };
    fn usleep(micros: c_uint) -> c_int = |clock, _| {
        pause(clock, clock.after(u64::from(micros) * MICROSECOND)?, None)
    };
    fn sleep(seconds: c_uint) -> c_uint = |clock, _| {
        let deadline = clock.after(u64::from(seconds) * SECOND)?;
        pause(clock, deadline, None)?;
        c_uint::try_from(clock.left(deadline).div_ceil(SECOND)).ok()
    };

    fn sem_timedwait(semaphore: Opaque, time: *const Timespec) -> c_int = |clock, real| {
        clock.wait(clock.at(time.as_ref()?.nanos()?), |limit| real(semaphore, limit))
    };
    fn sem_clockwait(semaphore: Opaque, id: c_int, time: *const Timespec) -> c_int = |clock, real| {
        clock.wait(clock.at(time.as_ref()?.nanos()?), |limit| real(semaphore, id, limit))
    };
    // These two never report a signal. They go back to waiting, with the limit that the alarm has
    // made zero.
    fn pthread_cond_clockwait(
        condition: Opaque, mutex: Opaque, id: c_int, time: *const Timespec
    ) -> c_int = |clock, real| {
        clock.wait(clock.at(time.as_ref()?.nanos()?), |limit| real(condition, mutex, id, limit))
    };
    fn pthread_cond_timedwait(
        condition: Opaque, mutex: Opaque, time: *const Timespec
    ) -> c_int = |clock, real| {
        clock.wait(clock.at(time.as_ref()?.nanos()?), |limit| real(condition, mutex, limit))
    };

    // Rust's locks, channels and parked threads wait this way. On the supported processors a
    // variadic call passes its integers as a fixed one does.
    fn syscall(
        number: c_long, a: c_long, b: c_long, c: c_long, d: c_long, e: c_long, f: c_long
    ) -> c_long = |clock, real| {
        let time = || (d as *const Timespec).as_ref()?.nanos();
        let deadline = match (number, b & sys::FUTEX_COMMAND) {
            (sys::SYS_FUTEX, sys::FUTEX_WAIT) => clock.after(time()?)?,
            (sys::SYS_FUTEX, sys::FUTEX_WAIT_BITSET) => clock.at(time()?),
            _ => return None,
        };
        clock.wait(deadline, |limit| real(number, a, b, c, limit as c_long, e, f))
    };
}

/// Sleeps as `nanosleep` does, until `deadline`.
fn pause(clock: Clock, deadline: u64, left: Option<&mut Timespec>) -> Option<c_int> {
    static POLL: sys::Next = sys::Next::new("poll\0");
    // SAFETY: this is libc's `poll`, given no files, and `wait` passes a valid limit.
    let outcome = clock.wait(deadline, |limit| unsafe {
        let poll: unsafe extern "C" fn(Opaque, c_ulong, c_int) -> c_int =
            core::mem::transmute(POLL.get());
        poll(null_mut(), 0, to_millis(limit))
    })?;
    if outcome < 0
        && errno() == EINTR
        && let Some(left) = left
    {
        *left = Timespec::from_nanos(clock.left(deadline));
    }
    Some(outcome)
}

/// A negative timeout means that there is none.
fn from_millis(millis: c_int) -> Option<u64> {
    Some(u64::try_from(millis).ok()? * MILLISECOND)
}

/// A limit from [`Clock::wait`] is either nothing or for ever.
///
/// # Safety
/// `limit` must be readable.
unsafe fn to_millis(limit: *const Timespec) -> c_int {
    // SAFETY: the caller's promise. The read is volatile because the alarm may write there.
    if unsafe { limit.read_volatile() }.seconds == 0 { 0 } else { -1 }
}

/// Calls `wait` with the caller's signal mask, less the alarm.
///
/// # Safety
/// `mask` must be null or readable.
unsafe fn admitting_alarm(mask: *const SigSet, wait: impl FnOnce(*const SigSet) -> c_int) -> c_int {
    // SAFETY: the caller's promise.
    match unsafe { mask.as_ref() } {
        Some(mask) => wait(&mask.without(page::ALARM_SIGNAL)),
        None => wait(null()),
    }
}
