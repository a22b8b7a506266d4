//! The tracing clock, for programs that no preloaded library can reach: static binaries, Go and
//! Bun. It needs Linux on x86-64.
//!
//! The reaper traces the adapter, which is its child, and whatever descends from that. Each new
//! program's [`vdso`] is made to read the shared page, and a seccomp filter stops a thread only
//! when it asks the kernel for the time or waits with a timeout. Such a wait loses its timeout, and
//! is interrupted at its virtual deadline.
//!
//! `alarm`, POSIX timers, socket timeouts and io_uring's timeouts stay in real time.

mod filter;
mod timers;
mod tracee;
mod vdso;
mod waits;

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    os::unix::process::CommandExt,
    path::Path,
    process::Command,
    time::Duration,
};

use nix::{
    errno::Errno,
    sys::{
        ptrace::{self, Options},
        signal::{SigSet, Signal, kill},
        wait::{WaitStatus, waitpid},
    },
    unistd::{self, ForkResult, Pid},
};

use self::{timers::Timers, tracee::Tracee, vdso::Patch, waits::Wait};
use super::page_view::PageView;

pub(in crate::world::live) struct Tracer {
    page: PageView,
    /// The threads that are in a wait which has lost its timeout.
    waits: BTreeMap<Pid, Wait>,
    /// The deadlines of waits that the kernel is about to begin again. A traced thread is woken
    /// even by a signal that it ignores.
    interrupted: BTreeMap<Pid, Duration>,
    timers: Timers,
    patch: Option<Patch>,
}

impl Tracer {
    /// Starts `command` under the clock whose page is in the file `page`. The process must have
    /// only one thread, which must go on to [`run`](Self::run).
    #[allow(unsafe_code, reason = "the child must be traced before it runs its program")]
    pub fn start(page: &Path, mut command: Command) -> io::Result<(Self, Pid)> {
        let patch = Patch::new(page);
        let page = PageView::of(&File::options().read(true).write(true).open(page)?)?;
        let (mut is_traced, go) = io::pipe()?;
        // SAFETY: no other thread exists, so the child may do whatever its parent may.
        let ForkResult::Parent { child } = unsafe { unistd::fork() }? else {
            drop(go);
            let error = match is_traced.read(&mut [0]).and_then(|_| filter::install()) {
                Ok(()) => command.exec(),
                Err(error) => io::Error::other(format!("seccomp is not available: {error}")),
            };
            eprintln!("{}: {error}", command.get_program().display());
            std::process::exit(127)
        };
        let options = Options::PTRACE_O_TRACESECCOMP
            | Options::PTRACE_O_TRACESYSGOOD
            | Options::PTRACE_O_TRACEEXEC
            | Options::PTRACE_O_TRACECLONE
            | Options::PTRACE_O_TRACEFORK
            | Options::PTRACE_O_TRACEVFORK
            | Options::PTRACE_O_EXITKILL;
        if let Err(error) = ptrace::seize(child, options) {
            kill(child, Signal::SIGKILL).and_then(|()| waitpid(child, None))?;
            return Err(io::Error::other(format!("tracing is forbidden here ({})", error.desc())));
        }
        Ok((
            Self {
                page,
                waits: BTreeMap::new(),
                interrupted: BTreeMap::new(),
                timers: Timers::default(),
                patch,
            },
            child,
        ))
    }

    /// Serves the traced threads until none is left, and passes on each one's end. Every signal
    /// must be blocked.
    pub fn run(mut self, mut ended: impl FnMut(WaitStatus)) {
        let news = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGURG]);
        loop {
            match next_report() {
                Err(Errno::ECHILD) => return,
                // The harness sends SIGURG when the deadline has come.
                Ok(None) => {
                    let next = self.end_due_waits();
                    self.page.publish(Pid::this(), next);
                    let _ = news.wait();
                }
                // An error means that the thread was killed meanwhile.
                Ok(Some((thread, status))) if libc::WIFSTOPPED(status) => {
                    _ = self.serve(Tracee(thread), status);
                }
                Ok(Some((thread, status))) => {
                    self.waits.remove(&thread);
                    self.interrupted.remove(&thread);
                    let killed = WaitStatus::Signaled(thread, Signal::SIGKILL, false);
                    ended(WaitStatus::from_raw(thread, status).unwrap_or(killed));
                }
                Err(_) => {}
            }
        }
    }

    fn serve(&mut self, tracee: Tracee, status: i32) -> nix::Result<()> {
        const AT_SYSTEM_CALL: i32 = libc::SIGTRAP | 0x80;
        let mut delivered = 0;
        let served = match (status >> 16, libc::WSTOPSIG(status)) {
            (libc::PTRACE_EVENT_SECCOMP, _) => self.enter(tracee),
            (libc::PTRACE_EVENT_EXEC, _) => {
                self.waits.remove(&tracee.0);
                vdso::take_over(tracee, self.patch.as_ref())
            }
            (0, AT_SYSTEM_CALL) => self.leave(tracee),
            (0, signal) => {
                // After a handler the call fails, and what follows is a new one.
                if self.interrupted.contains_key(&tracee.0) && tracee.handles(signal) {
                    self.interrupted.remove(&tracee.0);
                }
                delivered = signal;
                Ok(())
            }
            _ => Ok(()),
        };
        // After a failure too: the kernel then finds the same bad argument.
        let is_waiting = self.waits.contains_key(&tracee.0);
        let request = if is_waiting { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT };
        tracee.resume(request as _, delivered).and(served)
    }

    /// A wait has returned.
    fn leave(&mut self, tracee: Tracee) -> nix::Result<()> {
        if let Some(wait) = self.waits.remove(&tracee.0)
            && let Some(deadline) = wait.finish(tracee, &self.page)?
        {
            self.interrupted.insert(tracee.0, deadline);
        }
        Ok(())
    }

    /// A thread is about to make one of the system calls that the filter stops.
    fn enter(&mut self, tracee: Tracee) -> nix::Result<()> {
        let call = tracee.call()?;
        let [first, second, ..] = call.arguments();
        let result = match call.number() {
            libc::SYS_clock_gettime => {
                let Some(time) = self.page.read(first as libc::clockid_t) else { return Ok(()) };
                tracee.write_pair(second, time.as_secs(), time.subsec_nanos().into())?;
                0
            }
            libc::SYS_gettimeofday => {
                let time = self.page.read(libc::CLOCK_REALTIME).unwrap_or_default();
                tracee.write_pair(first, time.as_secs(), time.subsec_micros().into())?;
                0
            }
            libc::SYS_time => {
                let time = self.page.read(libc::CLOCK_REALTIME).unwrap_or_default();
                tracee.write(first, &time.as_secs().to_ne_bytes())?;
                time.as_secs() as i64
            }
            libc::SYS_timerfd_settime => {
                self.timers.set(tracee, &call, &self.page)?;
                0
            }
            _ => {
                let earlier = self.interrupted.remove(&tracee.0);
                if let Some(mut wait) = Wait::begin(tracee, call, &self.page)? {
                    wait.deadline = earlier.unwrap_or(wait.deadline);
                    self.waits.insert(tracee.0, wait);
                }
                return Ok(());
            }
        };
        tracee.answer(call, result)
    }

    /// Returns the earliest deadline that has yet to come.
    fn end_due_waits(&mut self) -> Option<Duration> {
        let now = self.page.now();
        let is_due = |wait: &Wait| wait.deadline <= now;
        for (&thread, _) in self.waits.iter().filter(|(_, wait)| is_due(wait)) {
            let _ = ptrace::interrupt(thread);
        }
        let later = self.waits.values().filter(|wait| !is_due(wait)).map(|wait| wait.deadline);
        later.chain(self.timers.fire_due(now)).min()
    }
}

/// The next thread that has stopped or ended, and its status.
#[allow(unsafe_code, reason = "nix's `waitpid` loses a stop for a real-time signal")]
fn next_report() -> nix::Result<Option<(Pid, i32)>> {
    let mut status = 0;
    // SAFETY: `status` is a valid place for the result.
    let thread = unsafe { libc::waitpid(-1, &mut status, libc::__WALL | libc::WNOHANG) };
    Ok((Errno::result(thread)? != 0).then(|| (Pid::from_raw(thread), status)))
}
