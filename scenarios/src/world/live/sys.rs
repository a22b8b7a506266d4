//! The system calls that differ between systems. Most are Linux's own, and elsewhere report that
//! they are unsupported.

pub(super) use imp::*;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Lifts the limit on open files, as each run takes dozens and each thread that is watched two.
pub(super) fn allow_many_files() {
    // macOS refuses more, whatever its hard limit says.
    let most = if cfg!(target_os = "macos") { 10_240 } else { 1 << 16 };
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(most)), hard);
    }
}

#[cfg(target_os = "linux")]
mod imp {
    use std::{fs::File, io, time::Duration};

    use nix::{sys::memfd, time::clock_getcpuclockid, unistd::Pid};

    /// A file that lives in memory and has no name to clean up.
    pub fn memory_file() -> io::Result<File> {
        Ok(memfd::memfd_create("mcp-chaos", memfd::MFdFlags::MFD_CLOEXEC)?.into())
    }

    /// Makes this process the parent of every descendant that loses its own.
    pub fn adopt_orphans() -> io::Result<()> {
        Ok(nix::sys::prctl::set_child_subreaper(true)?)
    }

    pub fn this_thread() -> Pid {
        nix::unistd::gettid()
    }

    /// Does nothing unless `thread` still belongs to `process`.
    #[allow(unsafe_code, reason = "nix does not wrap `tgkill`")]
    pub fn signal_thread(process: Pid, thread: Pid, signal: i32) {
        // SAFETY: `tgkill` takes three integers and touches no memory of ours.
        unsafe { libc::syscall(libc::SYS_tgkill, process.as_raw(), thread.as_raw(), signal) };
    }

    /// Whether a line of `/proc/PID/task/TID/syscall` shows a wait with a timeout.
    pub fn is_timed_wait(syscall: &str) -> bool {
        let mut words = syscall.split_whitespace();
        let number = words.next().and_then(|number| number.parse().ok());
        let mut argument = |place| {
            words.nth(place).and_then(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok())
        };
        match number {
            Some(libc::SYS_nanosleep | libc::SYS_clock_nanosleep) => true,
            Some(libc::SYS_ppoll) => argument(2).is_some_and(|span| span != 0),
            Some(libc::SYS_futex | libc::SYS_epoll_pwait2) => {
                argument(3).is_some_and(|span| span != 0)
            }
            Some(libc::SYS_pselect6) => argument(4).is_some_and(|span| span != 0),
            Some(libc::SYS_epoll_pwait) => argument(3).is_some_and(|millis| millis as i32 > 0),
            #[cfg(target_arch = "x86_64")]
            Some(libc::SYS_epoll_wait) => argument(3).is_some_and(|millis| millis as i32 > 0),
            _ => false,
        }
    }

    /// The processor time that a process has used, to the nanosecond.
    pub fn cpu_time(process: Pid) -> Option<Duration> {
        Some(clock_getcpuclockid(process).ok()?.now().ok()?.into())
    }
}

#[cfg(not(target_os = "linux"))]
mod imp {
    use std::{fs::File, io, time::Duration};

    use nix::unistd::Pid;

    pub fn memory_file() -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn adopt_orphans() -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn this_thread() -> Pid {
        Pid::this()
    }

    pub fn signal_thread(_: Pid, _: Pid, _: i32) {}

    pub fn is_timed_wait(_: &str) -> bool {
        false
    }

    pub fn cpu_time(_: Pid) -> Option<Duration> {
        None
    }
}
