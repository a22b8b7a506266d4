//! The network namespace that keeps an agent on this machine, whatever its settings have missed.

/// Moves this process, and so its servers and all that it will start, into a new network namespace
/// that has only loopback. The process must have only one thread.
#[cfg(target_os = "linux")]
pub(crate) fn leave_the_network() -> std::io::Result<()> {
    use std::fs;

    use nix::{
        sched::{CloneFlags, unshare},
        unistd::{getegid, geteuid},
    };

    let (user, group) = (geteuid(), getegid());
    if unshare(CloneFlags::CLONE_NEWNET).is_err() {
        // Anyone may have a network namespace inside a user namespace of their own.
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNET)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    raise_loopback()?;
    // A child could not open the clock's files through a parent that has more rights than it.
    if user.is_root() { Ok(()) } else { drop_capabilities() }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn leave_the_network() -> std::io::Result<()> {
    Err(std::io::Error::other("only Linux has network namespaces"))
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "nix does not set an interface's flags")]
fn raise_loopback() -> std::io::Result<()> {
    use std::os::fd::AsRawFd;

    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::DGRAM, None)?;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name[..2].copy_from_slice(&b"lo".map(|letter| letter as libc::c_char));
    let ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as libc::c_short };
    let request = libc::ifreq { ifr_name, ifr_ifru };
    // SAFETY: this request reads an `ifreq`'s name and flags, and both are set.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) };
    Ok(nix::errno::Errno::result(result).map(drop)?)
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "nix does not wrap `capset`")]
fn drop_capabilities() -> std::io::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    let (mut for_this_thread, none) = ([VERSION_3, 0], [0_u32; 6]);
    // SAFETY: version 3 takes a header of two words, and two sets of three.
    let result = unsafe { libc::syscall(libc::SYS_capset, &mut for_this_thread, &none) };
    Ok(nix::errno::Errno::result(result).map(drop)?)
}
