//! The registers and the memory of a traced thread that has stopped.

use std::{
    io::{IoSlice, IoSliceMut},
    time::Duration,
};

use nix::{
    errno::Errno,
    sys::{
        ptrace,
        uio::{RemoteIoVec, process_vm_readv, process_vm_writev},
    },
    unistd::Pid,
};

/// The code segment of a 64-bit program. Others keep real time.
const CODE_OF_64_BITS: u64 = 0x33;

#[derive(Clone, Copy)]
pub(super) struct Tracee(pub Pid);

/// A system call, as its thread's registers show it.
#[derive(Clone, Copy)]
pub(super) struct Call(libc::user_regs_struct);

impl Call {
    pub fn number(&self) -> i64 {
        self.0.orig_rax as i64
    }

    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    pub fn arguments(&self) -> [u64; 5] {
        [self.0.rdi, self.0.rsi, self.0.rdx, self.0.r10, self.0.r8]
    }

    pub fn returning(mut self, result: i64) -> Self {
        self.0.rax = result as u64;
        self
    }

    pub fn with(mut self, number: i64, arguments: [u64; 5]) -> Self {
        self.0.orig_rax = number as u64;
        [self.0.rdi, self.0.rsi, self.0.rdx, self.0.r10, self.0.r8] = arguments;
        self
    }
}

impl Tracee {
    pub fn call(self) -> nix::Result<Call> {
        ptrace::getregs(self.0).map(Call)
    }

    pub fn replace(self, call: Call) -> nix::Result<()> {
        ptrace::setregs(self.0, call.0)
    }

    /// Makes `call` return `result`. The kernel neither begins it nor restarts it.
    pub fn answer(self, call: Call, result: i64) -> nix::Result<()> {
        self.replace(call.with(-1, call.arguments()).returning(result))
    }

    /// Lets it run on, and delivers `signal` unless that is zero.
    #[allow(unsafe_code, reason = "nix cannot name a real-time signal")]
    pub fn resume(self, request: libc::c_long, signal: i32) -> nix::Result<()> {
        let (thread, signal) = (libc::c_long::from(self.0.as_raw()), libc::c_long::from(signal));
        // SAFETY: a request to resume takes only integers.
        Errno::result(unsafe { libc::syscall(libc::SYS_ptrace, request, thread, 0, signal) })
            .map(drop)
    }

    /// A line of its status in `/proc`, which is a number in this base.
    pub fn status(self, name: &str, base: u32) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0)).ok()?;
        let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
        u64::from_str_radix(value.trim(), base).ok()
    }

    pub fn handles(self, signal: i32) -> bool {
        self.status("SigCgt", 16).is_some_and(|caught| caught >> (signal - 1) & 1 == 1)
    }

    fn read_word(self, address: u64) -> nix::Result<u64> {
        let mut word = [0; 8];
        let remote = RemoteIoVec { base: address as usize, len: word.len() };
        process_vm_readv(self.0, &mut [IoSliceMut::new(&mut word)], &[remote])?;
        Ok(u64::from_ne_bytes(word))
    }

    /// Reads a `timespec` or a `timeval`, whose second member counts in `unit`.
    pub fn read_time(self, address: u64, unit: Duration) -> nix::Result<Duration> {
        let (seconds, rest) = (self.read_word(address)?, self.read_word(address.wrapping_add(8))?);
        let rest = u32::try_from(rest).map(|rest| unit * rest).map_err(|_| Errno::EINVAL)?;
        let is_valid = i64::try_from(seconds).is_ok() && rest.as_secs() == 0;
        if is_valid { Ok(Duration::from_secs(seconds) + rest) } else { Err(Errno::EINVAL) }
    }

    /// A null pointer stands for a result that the caller does not want.
    pub fn write(self, address: u64, bytes: &[u8]) -> nix::Result<()> {
        if address != 0 {
            let remote = RemoteIoVec { base: address as usize, len: bytes.len() };
            process_vm_writev(self.0, &[IoSlice::new(bytes)], &[remote])?;
        }
        Ok(())
    }

    pub fn write_pair(self, address: u64, first: u64, second: u64) -> nix::Result<()> {
        self.write(address, [first, second].map(u64::to_ne_bytes).as_flattened())
    }

    /// The place and the value of an entry in the auxiliary vector of a program that has yet to
    /// begin. On its stack that follows the arguments and the environment.
    pub fn auxiliary(self, key: u64) -> nix::Result<Option<(u64, u64)>> {
        let Call(registers) = self.call()?;
        if registers.cs != CODE_OF_64_BITS {
            return Ok(None);
        }
        let mut place = registers.rsp + 8 * (self.read_word(registers.rsp)? + 2);
        while self.read_word(place)? != 0 {
            place += 8;
        }
        place += 8;
        loop {
            match self.read_word(place)? {
                libc::AT_NULL => return Ok(None),
                found if found == key => return Ok(Some((place, self.read_word(place + 8)?))),
                _ => place += 16,
            }
        }
    }

    /// Makes a new program begin at `address`, with its own entry point in r12.
    pub fn begin_at(self, address: u64) -> nix::Result<()> {
        let mut call = self.call()?;
        (call.0.r12, call.0.rip) = (call.0.rip, address);
        self.replace(call)
    }
}
