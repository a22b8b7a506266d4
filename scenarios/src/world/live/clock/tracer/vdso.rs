//! The vDSO, through which programs read the real time without asking the kernel.
//!
//! Each new program's copy is changed to read the shared page, which costs it nothing. Where that
//! cannot be done the vDSO is hidden, and each reading is then a stop for the tracer.

#![allow(unsafe_code, reason = "it holds code for another process, and finds the vDSO's own")]

use std::{arch::global_asm, ffi::CStr, fs, mem::offset_of, os::unix::fs::FileExt, path::Path};

use nix::sys::ptrace;

use super::tracee::Tracee;
use crate::world::live::clock::page::{self, Page};

/// Where every traced program maps the page. Programs, heaps and libraries lie elsewhere.
const PAGE_ADDRESS: u32 = 0x7100_0000;

/// The length of the code that is copied to the unused end of the vDSO. The page's path follows it.
const CODE_BYTES: usize = 256;
/// Each function that is replaced, and where in the code its replacement begins.
const ENTRIES: [(&CStr, u64); 3] =
    [(c"__vdso_clock_gettime", 96), (c"__vdso_gettimeofday", 224), (c"__vdso_time", 240)];

global_asm!(
    ".pushsection .rodata",
    ".globl mcp_chaos_vdso_code",
    ".hidden mcp_chaos_vdso_code",
    "mcp_chaos_vdso_code:",
    // Runs before the program, whose entry point is in r12. It maps the page, or else zeros.
    "lea rdi, [rip + 5f]; mov esi, {O_RDWR}; mov eax, {open}; syscall",
    "mov r8, rax; mov r10d, {shared}; test rax, rax; jns 2f; mov r10d, {zeros}",
    "2: mov edi, {page}; mov esi, 4096; mov edx, {read_write}; xor r9d, r9d",
    "mov eax, {mmap}; syscall",
    "mov rdi, r8; mov eax, {close}; syscall",
    "xor edx, edx; jmp r12",
    // `clock_gettime`, as `Page::read`. A CPU clock, or a page of zeros, leads to the kernel.
    ".org mcp_chaos_vdso_code + {clock_gettime_at}",
    "cmp edi, 31; ja 4f",
    "mov rcx, [{page} + {realtime_origin}]; mov eax, {calendar_clocks}; bt eax, edi; jc 3f",
    "mov rcx, [{page} + {monotonic_origin}]; mov eax, {monotonic_clocks}; bt eax, edi; jnc 4f",
    "3: test rcx, rcx; jz 4f",
    "mov eax, {reading}; lock xadd [{page} + {now}], rax; add rax, rcx",
    "xor edx, edx; mov ecx, 1000000000; div rcx",
    "mov [rsi], rax; mov [rsi + 8], rdx; xor eax, eax; ret",
    "4: mov eax, {clock_gettime}; syscall; ret",
    // The other two are seldom called, so they are left to the tracer.
    ".org mcp_chaos_vdso_code + {gettimeofday_at}",
    "mov eax, {gettimeofday}; syscall; ret",
    ".org mcp_chaos_vdso_code + {time_at}",
    "mov eax, {time}; syscall; ret",
    ".org mcp_chaos_vdso_code + {end}",
    "5:",
    ".popsection",
    page = const PAGE_ADDRESS,
    now = const offset_of!(Page, now),
    realtime_origin = const offset_of!(Page, realtime_origin),
    monotonic_origin = const offset_of!(Page, monotonic_origin),
    reading = const page::READING_NANOS,
    calendar_clocks = const page::CALENDAR_CLOCKS,
    monotonic_clocks = const page::MONOTONIC_CLOCKS,
    O_RDWR = const libc::O_RDWR,
    read_write = const libc::PROT_READ | libc::PROT_WRITE,
    shared = const libc::MAP_FIXED_NOREPLACE | libc::MAP_SHARED,
    zeros = const libc::MAP_FIXED_NOREPLACE | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
    open = const libc::SYS_open,
    mmap = const libc::SYS_mmap,
    close = const libc::SYS_close,
    clock_gettime = const libc::SYS_clock_gettime,
    gettimeofday = const libc::SYS_gettimeofday,
    time = const libc::SYS_time,
    clock_gettime_at = const ENTRIES[0].1,
    gettimeofday_at = const ENTRIES[1].1,
    time_at = const ENTRIES[2].1,
    end = const CODE_BYTES,
);

// SAFETY: the symbol is defined above, with this length, and nothing writes to it.
unsafe extern "C" {
    safe static mcp_chaos_vdso_code: [u8; CODE_BYTES];
}

/// The change to the vDSO, which is the same in every process.
pub(super) struct Patch {
    /// Each word to write, by its offset in the vDSO.
    words: Vec<(u64, [u8; 8])>,
    /// Where the code begins.
    start: u64,
}

impl Patch {
    /// Works it out from this process's own vDSO. `None` if that has no room.
    pub fn new(page: &Path) -> Option<Self> {
        let (base, image) = own_vdso()?;
        let mut code = [&mcp_chaos_vdso_code, page.as_os_str().as_encoded_bytes()].concat();
        code.resize((code.len() + 1).next_multiple_of(8), 0);
        let start = image.len().checked_sub(code.len())?;
        image[start..].iter().all(|&byte| byte == 0).then_some(())?;
        let start = start as u64;
        let mut words =
            Vec::from_iter((start..).step_by(8).zip(code.as_chunks().0.iter().copied()));
        for (name, entry) in ENTRIES {
            let function = own_function(name)?.checked_sub(base)?;
            let mut word = *image.get(function as usize..)?.first_chunk::<8>()?;
            // A jump, which counts from its own end.
            let distance = u32::try_from((start + entry).checked_sub(function + 5)?).ok()?;
            word[0] = 0xe9;
            word[1..5].copy_from_slice(&distance.to_le_bytes());
            words.push((function, word));
        }
        Some(Self { words, start })
    }
}

/// Patches or hides the vDSO of a program that has yet to begin.
pub(super) fn take_over(tracee: Tracee, patch: Option<&Patch>) -> nix::Result<()> {
    let Some((entry, base)) = tracee.auxiliary(libc::AT_SYSINFO_EHDR)? else { return Ok(()) };
    let apply = |patch: &&Patch| {
        let write = |&(at, word): &(u64, _)| {
            ptrace::write(tracee.0, (base + at) as ptrace::AddressType, i64::from_ne_bytes(word))
        };
        patch.words.iter().try_for_each(write).is_ok()
    };
    match patch.filter(apply) {
        Some(patch) => tracee.begin_at(base + patch.start),
        None => tracee.write(entry, &libc::AT_IGNORE.to_ne_bytes()),
    }
}

/// Its address and its content.
fn own_vdso() -> Option<(u64, Vec<u8>)> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let mut bounds = maps.lines().find(|line| line.ends_with("[vdso]"))?.split(['-', ' ']);
    let mut bound = || u64::from_str_radix(bounds.next()?, 16).ok();
    let (start, end) = (bound()?, bound()?);
    let mut image = vec![0; (end - start) as usize];
    fs::File::open("/proc/self/mem").ok()?.read_exact_at(&mut image, start).ok()?;
    Some((start, image))
}

fn own_function(name: &CStr) -> Option<u64> {
    // SAFETY: both names are C strings, and `RTLD_NOLOAD` runs no library's code.
    let address = unsafe {
        let vdso = libc::dlopen(c"linux-vdso.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        (!vdso.is_null()).then(|| libc::dlsym(vdso, name.as_ptr()))?
    };
    (!address.is_null()).then_some(address as u64)
}
