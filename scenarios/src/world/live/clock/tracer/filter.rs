//! The seccomp filter, which lets every system call through but those that concern time.

use std::{io, mem::offset_of};

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW, SECCOMP_RET_TRACE,
    seccomp_data, sock_filter,
};

use super::waits::{TIMED_CALLS, Timeout};

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
const ALWAYS_STOPPED: [i64; 4] =
    [libc::SYS_clock_gettime, libc::SYS_gettimeofday, libc::SYS_time, libc::SYS_timerfd_settime];

/// Binds this thread and all its descendants for good.
#[allow(unsafe_code, reason = "nix does not wrap seccomp")]
pub(super) fn install() -> io::Result<()> {
    let mut steps = program();
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    nix::sys::prctl::set_no_new_privs()?;
    // SAFETY: the kernel copies the program, which lives until the call returns.
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn program() -> Vec<sock_filter> {
    let (allow, stop) = (give(SECCOMP_RET_ALLOW), give(SECCOMP_RET_TRACE));
    let mut steps =
        vec![load(offset_of!(seccomp_data, arch)), skip_if(AUDIT_ARCH_X86_64, 1, 0), allow];
    steps.push(load(offset_of!(seccomp_data, nr)));
    for number in ALWAYS_STOPPED {
        steps.extend([skip_if(number as u32, 0, 1), stop]);
    }
    for call in TIMED_CALLS {
        // Only an argument's lower half is read. Zero is a null pointer, or no wait at all.
        let for_ever = if call.timeout == Timeout::Millis { u32::MAX } else { 0 };
        steps.extend([
            skip_if(call.number as u32, 0, 5),
            load(offset_of!(seccomp_data, args) + 8 * call.argument),
            skip_if(0, 2, 0),
            skip_if(for_ever, 1, 0),
            stop,
            allow,
        ]);
    }
    steps.push(allow);
    steps
}

fn load(offset: usize) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset as u32 }
}

/// Skips so many steps if what was loaded is `value`, and so many if it is not.
fn skip_if(value: u32, equal: u8, unequal: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | BPF_JEQ | BPF_K) as u16, jt: equal, jf: unequal, k: value }
}

fn give(verdict: u32) -> sock_filter {
    sock_filter { code: (BPF_RET | BPF_K) as u16, jt: 0, jf: 0, k: verdict }
}
