//! A child with its descendants: a process group on Unix, a job object on Windows.

use std::{io, thread, time::Duration};

use futures::future::BoxFuture;
use process_wrap::tokio::{ChildWrapper, CommandWrap};

use crate::env::{Child, Process};

pub(super) fn spawn(command: tokio::process::Command) -> io::Result<Child> {
    let mut command = CommandWrap::from(command);
    os::isolate(&mut command);
    let mut child = command.spawn()?;
    let pipes = (child.stdin().take(), child.stdout().take(), child.stderr().take());
    let id = GroupId(child.id().expect("nothing has waited for the child"));
    let group = Group { id, child: Some(child) };
    let (Some(stdin), Some(stdout), Some(stderr)) = pipes else {
        unreachable!("the command asks for pipes")
    };
    Ok(Child::new(stdin, stdout, stderr, Leader { group, status: None }))
}

/// The child, whose exit status outlives its group.
struct Leader {
    group: Group,
    status: Option<Option<i32>>,
}

/// The id of a process group, which is the process id of its leader.
#[derive(Clone, Copy)]
struct GroupId(#[cfg_attr(windows, allow(dead_code))] u32);

struct Group {
    id: GroupId,
    /// `None` once the group has been seen empty. Its id may then be reused by another process, so
    /// it is never signalled again.
    child: Option<Box<dyn ChildWrapper>>,
}

impl Process for Leader {
    fn exited(&mut self) -> BoxFuture<'_, Option<i32>> {
        Box::pin(async {
            // The wrapper's own `wait` would wait for the descendants too.
            if let (None, Some(child)) = (self.status, &mut self.group.child) {
                self.status =
                    Some(child.inner_mut().wait().await.ok().and_then(|status| status.code()));
                self.group_alive();
            }
            self.status.flatten()
        })
    }

    fn group_alive(&mut self) -> bool {
        let Some(child) = &mut self.group.child else { return false };
        match child.inner_mut().try_wait() {
            Ok(None) => return true,
            Ok(Some(status)) => self.status = Some(status.code()),
            Err(_) => self.status = Some(None),
        }
        if !os::has_survivors(self.group.id, child.as_mut()) {
            self.group.child = None;
        }
        self.group.child.is_some()
    }

    fn terminate(&mut self) {
        if let Some(child) = &mut self.group.child {
            os::terminate(child.as_mut());
        }
    }

    fn kill(&mut self) {
        if let Some(child) = &mut self.group.child {
            // This fails only if the group has just emptied.
            let _ = child.start_kill();
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let Some(mut child) = self.child.take() else { return };
        let _ = child.start_kill();
        let mut is_running = move || matches!(child.inner_mut().try_wait(), Ok(None));
        if is_running() {
            // tokio reaps a dropped child only while a runtime runs, and this may be the runtime's
            // end. If the thread cannot be started, the reaping is left to tokio.
            let _ = thread::Builder::new().name("mcp-reaper".into()).spawn(move || {
                let mut pause = Duration::from_micros(200);
                while is_running() {
                    thread::sleep(pause);
                    pause = (pause * 2).min(Duration::from_secs(1));
                }
            });
        }
    }
}

#[cfg(unix)]
mod os {
    use std::fs;

    use nix::{
        sys::signal::{Signal, killpg},
        unistd::Pid,
    };
    use process_wrap::tokio::{ChildWrapper, CommandWrap, ProcessGroup};

    use super::GroupId;

    pub fn isolate(command: &mut CommandWrap) {
        command.wrap(ProcessGroup::leader());
    }

    pub fn terminate(child: &mut dyn ChildWrapper) {
        let _ = child.signal(Signal::SIGTERM as i32);
    }

    /// Whether descendants of a child that has been reaped are still running.
    pub fn has_survivors(group: GroupId, _: &mut dyn ChildWrapper) -> bool {
        killpg(Pid::from_raw(group.0.cast_signed()), None).is_ok() && !only_zombies(group)
    }

    /// In a container whose first process reaps no orphans, dead descendants stay in the group for
    /// ever.
    fn only_zombies(group: GroupId) -> bool {
        if !cfg!(target_os = "linux") {
            return false;
        }
        let Ok(processes) = fs::read_dir("/proc") else { return false };
        let group = group.0.to_string();
        let mut stats =
            processes.filter_map(|entry| fs::read(entry.ok()?.path().join("stat")).ok());
        !stats.any(|stat| {
            // After the name come the state, the parent and the group.
            let stat = String::from_utf8_lossy(&stat);
            let mut fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
            fields.next() != Some("Z") && fields.nth(1) == Some(&group)
        })
    }
}

#[cfg(windows)]
mod os {
    use process_wrap::tokio::{ChildWrapper, CommandWrap, JobObject, KillOnDrop};

    use super::GroupId;

    pub fn isolate(command: &mut CommandWrap) {
        command.wrap(KillOnDrop).wrap(JobObject);
    }

    /// Windows has no signal like SIGTERM for a program without a console.
    pub fn terminate(child: &mut dyn ChildWrapper) {
        let _ = child.start_kill();
    }

    /// A job's members cannot be counted from here, so they end with the child.
    pub fn has_survivors(_: GroupId, child: &mut dyn ChildWrapper) -> bool {
        let _ = child.start_kill();
        false
    }
}
