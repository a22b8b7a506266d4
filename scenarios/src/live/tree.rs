//! A process and its descendants, as `/proc` shows them. Without `/proc` every tree is empty.

use std::{
    fs::{self, File},
    io::Read,
    path::Path,
    time::Duration,
};

use nix::unistd::Pid;

use super::sys;

/// One look at a tree. Two that are equal, with nothing busy, show that nothing in it ran between them.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Tree {
    /// The root comes first.
    pub processes: Vec<Process>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Process {
    pub pid: Pid,
    pub cpu: Duration,
    pub threads: Vec<(Pid, Activity)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Activity {
    /// Running, waiting for a processor or a disk, or gone while we looked.
    Busy,
    Asleep,
    /// Exited, and not yet reaped.
    Dead,
}

/// Whether this system lists a thread's children, without which no descendant can be found.
pub(super) fn is_visible() -> bool {
    Path::new("/proc/thread-self/children").exists()
}

impl Tree {
    pub fn of(root: Pid) -> Self {
        let (mut tree, mut unseen) = (Self::default(), vec![root]);
        while let Some(pid) = unseen.pop() {
            let threads: Vec<_> = threads(pid).map(|thread| (thread, activity(pid, thread))).collect();
            unseen.extend(threads.iter().flat_map(|&(thread, _)| children_of_thread(pid, thread)));
            tree.processes.push(Process { pid, cpu: sys::cpu_time(pid).unwrap_or_default(), threads });
        }
        tree
    }

    pub fn is_busy(&self) -> bool {
        self.processes
            .iter()
            .flat_map(|process| &process.threads)
            .any(|&(_, activity)| activity == Activity::Busy)
    }

    pub fn owner_of(&self, thread: Pid) -> Option<Pid> {
        let owns = |process: &&Process| process.threads.contains(&(thread, Activity::Asleep));
        self.processes.iter().find(owns).map(|process| process.pid)
    }

    /// The descendants that have not exited.
    pub fn living(&self) -> impl Iterator<Item = &Process> {
        let lives =
            |process: &&Process| process.threads.iter().any(|&(_, activity)| activity != Activity::Dead);
        self.processes.iter().skip(1).filter(lives)
    }

    /// The processor time used since `earlier`, by the processes that are still there.
    pub fn cpu_since(&self, earlier: &Self) -> Duration {
        let before =
            |pid| earlier.processes.iter().find(|process| process.pid == pid).map(|process| process.cpu);
        self.processes.iter().map(|now| now.cpu.saturating_sub(before(now.pid).unwrap_or_default())).sum()
    }
}

impl Process {
    /// What each open descriptor refers to.
    pub fn descriptors(&self) -> impl Iterator<Item = String> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.pid)).into_iter().flatten().flatten();
        entries.filter_map(|entry| Some(fs::read_link(entry.path()).ok()?.to_string_lossy().into_owned()))
    }

    /// The threads that the kernel shows in a wait with a timeout.
    pub fn timed_waiters(&self) -> impl Iterator<Item = Pid> {
        let syscall = |thread| fs::read_to_string(format!("/proc/{}/task/{thread}/syscall", self.pid));
        let threads = self.threads.iter().map(|&(thread, _)| thread);
        threads.filter(move |&thread| syscall(thread).is_ok_and(|syscall| sys::is_timed_wait(&syscall)))
    }

    /// Resident memory that no file backs.
    pub fn memory_kib(&self) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).ok()?;
        status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?.split_whitespace().next()?.parse().ok()
    }
}

pub(super) fn children(pid: Pid) -> Vec<Pid> {
    threads(pid).flat_map(|thread| children_of_thread(pid, thread)).collect()
}

pub(super) fn activity(pid: Pid, thread: Pid) -> Activity {
    // The state follows the name, which is short, in brackets, and may hold anything.
    let mut stat = [0; 64];
    let read =
        File::open(format!("/proc/{pid}/task/{thread}/stat")).and_then(|mut file| file.read(&mut stat));
    let stat = &stat[..read.unwrap_or(0)];
    match stat.iter().rposition(|&byte| byte == b')').and_then(|bracket| stat.get(bracket + 2)) {
        Some(b'S' | b'T' | b't') => Activity::Asleep,
        Some(b'Z') => Activity::Dead,
        _ => Activity::Busy,
    }
}

fn threads(pid: Pid) -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw))
}

fn children_of_thread(pid: Pid, thread: Pid) -> Vec<Pid> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{thread}/children")).unwrap_or_default();
    list.split_whitespace().filter_map(|child| child.parse().ok().map(Pid::from_raw)).collect()
}

/// Whether a thread or a process has this id.
pub(super) fn exists(id: i32) -> bool {
    Path::new(&format!("/proc/{id}")).exists()
}
