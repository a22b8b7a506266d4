//! A process and its descendants, as `/proc` shows them. Without `/proc` every tree is empty.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::fs::FileExt,
    path::Path,
    time::Duration,
};

use nix::unistd::Pid;

use super::sys;

/// One look at a tree. Two that are equal, with nothing busy, show that nothing in it ran between
/// them.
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
    /// Running, waiting for a processor, a disk or its tracer, or gone while we looked.
    Busy,
    Asleep,
    /// Exited, and not yet reaped.
    Dead,
}

/// Whether this system lists a thread's children, without which no descendant can be found.
pub(super) fn is_visible() -> bool {
    Path::new("/proc/thread-self/children").exists()
}

/// Looks at one tree again and again. It keeps `/proc`'s files open, as opening them is most of a
/// look's cost.
pub(super) struct Watcher {
    root: Pid,
    known: BTreeMap<Pid, Known>,
}

#[derive(Default)]
struct Known {
    /// The processor time when the rest was read. A process that has not run has the same threads
    /// and children.
    listed_at: Option<Duration>,
    threads: BTreeMap<Pid, ThreadFiles>,
    children: Vec<Pid>,
}

impl Watcher {
    pub fn new(root: Pid) -> Self {
        Self { root, known: BTreeMap::new() }
    }

    pub fn look(&mut self) -> Tree {
        let (mut tree, mut unseen) = (Tree::default(), vec![self.root]);
        let mut earlier = std::mem::take(&mut self.known);
        while let Some(pid) = unseen.pop() {
            let mut known = earlier.remove(&pid).unwrap_or_default();
            let cpu = sys::cpu_time(pid);
            // The root adopts orphans in its sleep.
            if cpu != known.listed_at || pid == self.root {
                known.list(pid, cpu);
            }
            let threads: Vec<_> =
                known.threads.iter().map(|(&id, files)| (id, files.activity())).collect();
            // A busy thread may be exiting, and its last moments count as nobody's processor time.
            known
                .listed_at
                .take_if(|_| threads.iter().any(|(_, activity)| *activity == Activity::Busy));
            // After the states, so that it includes any run that ended in a sleep that we saw.
            tree.processes.push(Process {
                pid,
                threads,
                cpu: sys::cpu_time(pid).unwrap_or_default(),
            });
            unseen.extend(&known.children);
            self.known.insert(pid, known);
        }
        tree
    }

    /// Whether the first thread that `tree` shows busy still is, which saves a whole look.
    pub fn is_still_busy(&self, tree: &Tree) -> bool {
        let files =
            tree.first_busy().and_then(|(pid, thread)| self.known.get(&pid)?.threads.get(&thread));
        files.is_some_and(|files| files.activity() == Activity::Busy)
    }
}

impl Known {
    fn list(&mut self, pid: Pid, cpu: Option<Duration>) {
        let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        let ids =
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw));
        let mut open = |id| self.threads.remove(&id).unwrap_or_else(|| ThreadFiles::open(pid, id));
        self.threads = ids.map(|id| (id, open(id))).collect();
        self.children = self.threads.values().flat_map(ThreadFiles::children).collect();
        self.listed_at = cpu;
    }
}

pub(super) struct ThreadFiles {
    stat: Option<File>,
    children: Option<File>,
}

impl ThreadFiles {
    pub fn open(pid: Pid, thread: Pid) -> Self {
        let open = |name| File::open(format!("/proc/{pid}/task/{thread}/{name}")).ok();
        Self { stat: open("stat"), children: open("children") }
    }

    pub fn activity(&self) -> Activity {
        // The state follows the name, which is short, in brackets, and may hold anything.
        let mut stat = [0; 40];
        let read = self.stat.as_ref().and_then(|file| file.read_at(&mut stat, 0).ok());
        let stat = &stat[..read.unwrap_or(0)];
        match stat.iter().rposition(|&byte| byte == b')').and_then(|bracket| stat.get(bracket + 2))
        {
            Some(b'S' | b'T') => Activity::Asleep,
            Some(b'Z') => Activity::Dead,
            _ => Activity::Busy,
        }
    }

    fn children(&self) -> Vec<Pid> {
        let (mut list, mut part) = (Vec::new(), [0; 512]);
        while let Some(Ok(read @ 1..)) =
            self.children.as_ref().map(|file| file.read_at(&mut part, list.len() as u64))
        {
            list.extend_from_slice(&part[..read]);
        }
        String::from_utf8_lossy(&list)
            .split_whitespace()
            .filter_map(|id| id.parse().ok().map(Pid::from_raw))
            .collect()
    }
}

impl Tree {
    pub fn of(root: Pid) -> Self {
        Watcher::new(root).look()
    }

    /// A busy thread and its process.
    pub fn first_busy(&self) -> Option<(Pid, Pid)> {
        self.processes.iter().find_map(|process| {
            let (thread, _) =
                process.threads.iter().find(|(_, activity)| *activity == Activity::Busy)?;
            Some((process.pid, *thread))
        })
    }

    pub fn owner_of(&self, thread: Pid) -> Option<Pid> {
        let owns = |process: &&Process| process.threads.contains(&(thread, Activity::Asleep));
        self.processes.iter().find(owns).map(|process| process.pid)
    }

    /// The descendants that have not exited.
    pub fn living(&self) -> impl Iterator<Item = &Process> {
        let lives = |process: &&Process| {
            process.threads.iter().any(|&(_, activity)| activity != Activity::Dead)
        };
        self.processes.iter().skip(1).filter(lives)
    }

    /// Whether a process has exited, or been reaped, since `earlier`.
    pub fn has_lost_any_of(&self, earlier: &Self) -> bool {
        earlier.living().any(|old| self.living().all(|now| now.pid != old.pid))
            || self.processes.len() < earlier.processes.len()
    }

    /// The processor time used since `earlier`, by the processes that are still there.
    pub fn cpu_since(&self, earlier: &Self) -> Duration {
        let before = |pid| {
            earlier.processes.iter().find(|process| process.pid == pid).map(|process| process.cpu)
        };
        self.processes
            .iter()
            .map(|now| now.cpu.saturating_sub(before(now.pid).unwrap_or_default()))
            .sum()
    }
}

impl Process {
    /// What each open descriptor refers to.
    pub fn descriptors(&self) -> impl Iterator<Item = String> {
        let entries =
            fs::read_dir(format!("/proc/{}/fd", self.pid)).into_iter().flatten().flatten();
        entries.filter_map(|entry| {
            Some(fs::read_link(entry.path()).ok()?.to_string_lossy().into_owned())
        })
    }

    /// The threads that the kernel shows in a wait with a timeout.
    pub fn timed_waiters(&self) -> impl Iterator<Item = Pid> {
        let syscall =
            |thread| fs::read_to_string(format!("/proc/{}/task/{thread}/syscall", self.pid));
        let threads = self.threads.iter().map(|&(thread, _)| thread);
        threads.filter(move |&thread| {
            syscall(thread).is_ok_and(|syscall| sys::is_timed_wait(&syscall))
        })
    }

    /// Whether it runs this binary, as a relay and an agent's adapter do.
    pub fn is_harness(&self) -> bool {
        fs::read_link(format!("/proc/{}/exe", self.pid)).ok() == std::env::current_exe().ok()
    }

    /// Whether it is another program, and has not loaded the clock's library.
    pub fn lacks_library(&self) -> bool {
        let maps = fs::read_to_string(format!("/proc/{}/maps", self.pid)).unwrap_or_default();
        !self.is_harness() && !maps.is_empty() && !maps.contains("memfd:mcp-chaos")
    }

    /// Resident memory that no file backs.
    pub fn memory_kib(&self) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).ok()?;
        status
            .lines()
            .find_map(|line| line.strip_prefix("RssAnon:"))?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    }
}

pub(super) fn children(pid: Pid) -> Vec<Pid> {
    let mut known = Known::default();
    known.list(pid, None);
    known.children
}

/// Whether a thread or a process has this id.
pub(super) fn exists(id: i32) -> bool {
    Path::new(&format!("/proc/{id}")).exists()
}
