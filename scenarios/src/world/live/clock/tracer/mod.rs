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
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::{self, ForkResult, Pid},
};

use self::{timers::Timers, tracee::Tracee, vdso::Patch, waits::Wait};
use super::page_view::PageView;

pub(in crate::world::live) struct Tracer {
    page: PageView,
    /// The threads that are in a wait which has lost its timeout.
    waits: BTreeMap<Pid, Wait>,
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
        Ok((Self { page, waits: BTreeMap::new(), timers: Timers::default(), patch }, child))
    }

    /// Serves the traced threads until none is left, and passes on each one's end. Every signal
    /// must be blocked.
    pub fn run(mut self, mut ended: impl FnMut(WaitStatus)) {
        let news = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGURG]);
        loop {
            let stopped = waitpid(None, Some(WaitPidFlag::__WALL | WaitPidFlag::WNOHANG));
            match stopped {
                Err(Errno::ECHILD) => return,
                // The harness sends SIGURG when the deadline has come.
                Ok(WaitStatus::StillAlive) => {
                    let next = self.end_due_waits();
                    self.page.publish(Pid::this(), next);
                    let _ = news.wait();
                }
                Ok(status @ (WaitStatus::Exited(thread, _) | WaitStatus::Signaled(thread, ..))) => {
                    self.waits.remove(&thread);
                    ended(status);
                }
                // An error means that the thread was killed meanwhile.
                Ok(status) => _ = self.serve(status),
                Err(_) => {}
            }
        }
    }

    fn serve(&mut self, status: WaitStatus) -> nix::Result<()> {
        let Some(thread) = status.pid() else { return Ok(()) };
        let (tracee, mut signal) = (Tracee(thread), None);
        let served = match status {
            WaitStatus::PtraceEvent(_, _, libc::PTRACE_EVENT_SECCOMP) => self.enter(tracee),
            WaitStatus::PtraceEvent(_, _, libc::PTRACE_EVENT_EXEC) => {
                self.waits.remove(&thread);
                vdso::take_over(tracee, self.patch.as_ref())
            }
            WaitStatus::PtraceSyscall(_) => {
                self.waits.remove(&thread).map_or(Ok(()), |wait| wait.finish(tracee, &self.page))
            }
            WaitStatus::Stopped(_, delivered) => {
                signal = Some(delivered);
                Ok(())
            }
            _ => Ok(()),
        };
        // After a failure too: the kernel then finds the same bad argument.
        let resume = if self.waits.contains_key(&thread) { ptrace::syscall } else { ptrace::cont };
        resume(thread, signal).and(served)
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
                let wait = Wait::begin(tracee, call, &self.page)?;
                self.waits.extend(wait.map(|wait| (tracee.0, wait)));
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
