//! System calls that wait with a timeout: how each loses it, and how each then ends.

use std::time::Duration;

use libc::{EAGAIN, EINTR, ETIMEDOUT, FUTEX_CMD_MASK, FUTEX_WAIT, FUTEX_WAIT_BITSET};

use super::tracee::{Call, Tracee};
use crate::world::live::clock::page_view::PageView;

pub(super) const NANOSECOND: Duration = Duration::from_nanos(1);

/// What the kernel gives a tracer for a call that a signal has interrupted.
const RESTART_CODES: std::ops::RangeInclusive<i64> = 512..=516;
/// The one of them that means: fail with `EINTR` if a handler runs, and otherwise begin again.
const RESTART_UNLESS_HANDLED: i64 = 514;
/// The largest set of descriptors that `select` is believed.
const MAX_SET_BYTES: u64 = 1 << 17;

/// The form in which a call takes its timeout.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Timeout {
    Millis,
    Timespec,
    Timeval,
}

pub(super) struct TimedCall {
    pub number: i64,
    /// Which of its arguments is the timeout.
    pub argument: usize,
    pub timeout: Timeout,
}

pub(super) const TIMED_CALLS: &[TimedCall] = &[
    timed(libc::SYS_futex, 3, Timeout::Timespec),
    timed(libc::SYS_epoll_wait, 3, Timeout::Millis),
    timed(libc::SYS_epoll_pwait, 3, Timeout::Millis),
    timed(libc::SYS_epoll_pwait2, 3, Timeout::Timespec),
    timed(libc::SYS_poll, 2, Timeout::Millis),
    timed(libc::SYS_ppoll, 2, Timeout::Timespec),
    timed(libc::SYS_select, 4, Timeout::Timeval),
    timed(libc::SYS_pselect6, 4, Timeout::Timespec),
    timed(libc::SYS_nanosleep, 0, Timeout::Timespec),
    timed(libc::SYS_clock_nanosleep, 2, Timeout::Timespec),
    timed(libc::SYS_rt_sigtimedwait, 2, Timeout::Timespec),
];

const fn timed(number: i64, argument: usize, timeout: Timeout) -> TimedCall {
    TimedCall { number, argument, timeout }
}

/// A call that is waiting without its timeout.
pub(super) struct Wait {
    pub deadline: Duration,
    /// As the thread made it.
    call: Call,
}

impl Wait {
    /// `None` for a call that does not wait, which is left as it is.
    pub fn begin(tracee: Tracee, call: Call, page: &PageView) -> nix::Result<Option<Self>> {
        let (number, mut arguments) = (call.number(), call.arguments());
        let Some(timed) = TIMED_CALLS.iter().find(|it| it.number == number) else {
            return Ok(None);
        };
        let is_absolute = match (number, arguments[1] as i32) {
            (libc::SYS_futex, command) => match command & FUTEX_CMD_MASK {
                FUTEX_WAIT => false,
                FUTEX_WAIT_BITSET => true,
                _ => return Ok(None),
            },
            (libc::SYS_clock_nanosleep, _) if page.read(arguments[0] as i32).is_none() => {
                return Ok(None);
            }
            (libc::SYS_clock_nanosleep, flags) => flags & libc::TIMER_ABSTIME != 0,
            _ => false,
        };
        let given = arguments[timed.argument];
        let (time, for_ever) = match timed.timeout {
            Timeout::Millis => (Duration::from_millis((given as i32).max(0) as u64), u64::MAX),
            Timeout::Timespec => (tracee.read_time(given, NANOSECOND)?, 0),
            Timeout::Timeval => (tracee.read_time(given, Duration::from_micros(1))?, 0),
        };
        if time.is_zero() {
            return Ok(None);
        }
        arguments[timed.argument] = for_ever;
        let is_sleep = matches!(number, libc::SYS_nanosleep | libc::SYS_clock_nanosleep);
        tracee.replace(call.with(if is_sleep { libc::SYS_pause } else { number }, arguments))?;
        let deadline = if is_absolute { page.at(time) } else { page.now().saturating_add(time) };
        Ok(Some(Self { deadline, call }))
    }

    /// The call has returned. This gives the thread back its arguments, and the result that the
    /// call would have had with its timeout. If a signal has cut it short, this returns its
    /// deadline.
    pub fn finish(self, tracee: Tracee, page: &PageView) -> nix::Result<Option<Duration>> {
        let (returned, left) = (tracee.call()?, self.deadline.saturating_sub(page.now()));
        let (number, arguments) = (self.call.number(), self.call.arguments());
        let error = -returned.result();
        let is_interrupted = error == i64::from(EINTR) || RESTART_CODES.contains(&error);
        let result = match number {
            _ if !is_interrupted => returned.result(),
            _ if !left.is_zero() => -RESTART_UNLESS_HANDLED,
            libc::SYS_futex => (-ETIMEDOUT).into(),
            libc::SYS_rt_sigtimedwait => (-EAGAIN).into(),
            _ => 0,
        };
        tracee.replace(returned.with(number, arguments).returning(result))?;

        if matches!(number, libc::SYS_select | libc::SYS_pselect6) && result == 0 {
            let empty = vec![0; (arguments[0].div_ceil(64) * 8).min(MAX_SET_BYTES) as usize];
            arguments[1..4].iter().try_for_each(|&set| tracee.write(set, &empty))?;
        }
        let tell = |place, rest: u32| tracee.write_pair(place, left.as_secs(), rest.into());
        let is_relative = arguments[1] as i32 & libc::TIMER_ABSTIME == 0;
        match number {
            libc::SYS_select => tell(arguments[4], left.subsec_micros()),
            libc::SYS_pselect6 => tell(arguments[4], left.subsec_nanos()),
            libc::SYS_ppoll => tell(arguments[2], left.subsec_nanos()),
            libc::SYS_nanosleep if result < 0 => tell(arguments[1], left.subsec_nanos()),
            libc::SYS_clock_nanosleep if result < 0 && is_relative => {
                tell(arguments[3], left.subsec_nanos())
            }
            _ => Ok(()),
        }?;
        Ok((result == -RESTART_UNLESS_HANDLED).then_some(self.deadline))
    }
}
