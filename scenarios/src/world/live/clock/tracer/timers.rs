//! `timerfd`s. The kernel's timer stays disarmed, and is made to tick at the virtual deadline.

use std::{
    collections::BTreeMap,
    os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd},
    time::Duration,
};

use nix::errno::Errno;

use super::{
    tracee::{Call, Tracee},
    waits::NANOSECOND,
};
use crate::world::live::clock::page_view::PageView;

const TFD_IOC_SET_TICKS: libc::Ioctl = 0x4008_5400;

/// The armed timers, by process and descriptor.
#[derive(Default)]
pub(super) struct Timers(BTreeMap<(i32, RawFd), Timer>);

struct Timer {
    deadline: Duration,
    /// Zero if it fires once.
    interval: Duration,
}

impl Timers {
    /// Does the work of `timerfd_settime`.
    #[allow(unsafe_code, reason = "nix sets only a `timerfd` of its own making")]
    pub fn set(&mut self, tracee: Tracee, call: &Call, page: &PageView) -> nix::Result<()> {
        let [descriptor, flags, new, old, _] = call.arguments();
        let interval = tracee.read_time(new, NANOSECOND)?;
        let time = tracee.read_time(new.wrapping_add(16), NANOSECOND)?;
        let key = (tracee.status("Tgid", 10).ok_or(Errno::ESRCH)? as i32, descriptor as RawFd);
        let (file, disarmed) = (borrow(key)?, [0_u64; 4]);
        // This forgets any ticks that were not read, as the call itself would.
        // SAFETY: four words are an `itimerspec`, and the old one is not asked for.
        Errno::result(unsafe {
            libc::timerfd_settime(
                file.as_raw_fd(),
                0,
                disarmed.as_ptr().cast(),
                std::ptr::null_mut(),
            )
        })?;
        let before = self.0.remove(&key).map_or([Duration::ZERO; 2], |timer| {
            [timer.interval, timer.deadline.saturating_sub(page.now())]
        });
        if !time.is_zero() {
            let is_absolute = flags as i32 & libc::TFD_TIMER_ABSTIME != 0;
            let deadline =
                if is_absolute { page.at(time) } else { page.now().saturating_add(time) };
            self.0.insert(key, Timer { deadline, interval });
        }
        let words = before.map(|it| [it.as_secs(), it.subsec_nanos().into()].map(u64::to_ne_bytes));
        tracee.write(old, words.as_flattened().as_flattened())
    }

    /// Returns the earliest deadline that has yet to come.
    #[allow(unsafe_code, reason = "nix does not wrap this `ioctl`")]
    pub fn fire_due(&mut self, now: Duration) -> Option<Duration> {
        self.0.retain(|&key, timer| {
            if timer.deadline > now {
                return true;
            }
            timer.deadline = now.saturating_add(timer.interval);
            // SAFETY: the request reads one `u64`, and any other kind of file refuses it.
            let tick =
                |file: OwnedFd| unsafe { libc::ioctl(file.as_raw_fd(), TFD_IOC_SET_TICKS, &1_u64) };
            // A timer that has been closed takes no tick.
            borrow(key).map(tick) == Ok(0) && !timer.interval.is_zero()
        });
        self.0.values().map(|timer| timer.deadline).min()
    }
}

/// A copy of a traced process's descriptor. None is kept, because it would hold the file in the
/// process's `epoll` sets after its close.
#[allow(unsafe_code, reason = "nix does not wrap `pidfd_getfd`")]
fn borrow((process, descriptor): (i32, RawFd)) -> nix::Result<OwnedFd> {
    let open = |number, first: i32, second: i32| {
        // SAFETY: both calls take only integers, and return a new descriptor.
        unsafe {
            let opened = Errno::result(libc::syscall(number, first, second, 0))?;
            Ok(OwnedFd::from_raw_fd(opened as RawFd))
        }
    };
    let process = open(libc::SYS_pidfd_open, process, 0)?;
    open(libc::SYS_pidfd_getfd, process.as_raw_fd(), descriptor)
}
