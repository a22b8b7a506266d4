//! Bugs in looking after a child process.

use std::{future::pending, io, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use mcp_resilient_client::{
    State,
    env::{Child, Command, Environment, Process, Socket},
    seams::{Input, Order, Output, Report},
};
use tokio::time::Instant;

use super::{Mutant, Parts, machine::MutatedMachine};

pub(super) const MUTANTS: &[Mutant] = &[
    Mutant {
        name: "trusts-eof",
        bug: "Closes a child's input and takes it for granted that the child then exits.",
        apply: |parts| {
            parts.on_child(|child| {
                SkippedDuties { terminate: true, kill: true, ..SKIP_NOTHING }.apply_to(child)
            })
        },
    },
    Mutant {
        name: "never-kills",
        bug: "Stops at SIGTERM, so a child that ignores it lives on.",
        apply: |parts| {
            parts.on_child(|child| SkippedDuties { kill: true, ..SKIP_NOTHING }.apply_to(child))
        },
    },
    Mutant {
        name: "waits-for-exit",
        bug: "Closes a child's input and waits for its exit with no limit.",
        apply: |parts| parts.policy.shutdown_timeout = Duration::MAX,
    },
    Mutant {
        name: "forgets-descendants",
        bug: "Takes the exit of its own child for the end of all that the child started.",
        apply: |parts| {
            parts.on_child(|child| {
                SkippedDuties { watch_group: true, kill: true, ..SKIP_NOTHING }.apply_to(child)
            })
        },
    },
    Mutant {
        name: "exit-needs-eof",
        bug: "Learns of a child's death only from its pipes, which a grandchild can hold open.",
        apply: |parts| {
            parts.on_child(|child| {
                SkippedDuties { watch_exit: true, ..SKIP_NOTHING }.apply_to(child)
            })
        },
    },
    Mutant {
        name: "stderr-undrained",
        bug: "Never reads a child's stderr, so a talkative child blocks.",
        apply: |parts| {
            parts.on_child(|mut child| {
                let unread = std::mem::replace(&mut child.stderr, Box::new(tokio::io::empty()));
                child.process = Box::new(MutatedProcess {
                    process: Some(child.process),
                    skipped: SKIP_NOTHING,
                    _unread: Some(unread),
                });
                child
            });
        },
    },
    Mutant {
        name: "abandons-slow-attempt",
        bug: "Gives up on a handshake that takes too long, but leaves its child running.",
        apply: |parts| {
            parts.on_input_and_output(
                |machine, input| {
                    machine.flag = machine.is_in(State::Connecting) && input == Input::Timeout;
                    Some(input)
                },
                skip_close,
            );
        },
    },
    Mutant {
        name: "reconnect-leaks",
        bug: "Opens a new connection when asked to, without closing the old one.",
        apply: |parts| {
            parts.on_input_and_output(
                |machine, input| {
                    machine.flag = matches!(input, Input::Reconnect { .. });
                    Some(input)
                },
                skip_close,
            );
        },
    },
];

/// While the flag is set, a connection is reported as closed and left open.
fn skip_close(machine: &mut MutatedMachine, output: Output) -> Option<Output> {
    if machine.flag && matches!(output, Output::To(_, Order::Close { .. })) {
        machine.report(Report::Closed);
        return None;
    }
    Some(output)
}

impl Parts {
    fn on_child(&mut self, hook: fn(Child) -> Child) {
        self.environment = Arc::new(HookedEnvironment { inner: self.environment.clone(), hook });
    }
}

struct HookedEnvironment {
    inner: Arc<dyn Environment>,
    hook: fn(Child) -> Child,
}

impl Environment for HookedEnvironment {
    fn dial(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        self.inner.dial(host, port)
    }

    fn resolve(&self, host: &str) -> BoxFuture<'static, io::Result<Vec<String>>> {
        self.inner.resolve(host)
    }

    fn spawn(&self, command: &Command) -> BoxFuture<'static, io::Result<Child>> {
        let (child, hook) = (self.inner.spawn(command), self.hook);
        Box::pin(async move { child.await.map(hook) })
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        self.inner.sleep_until(deadline)
    }

    fn seed(&self) -> u64 {
        self.inner.seed()
    }

    fn var(&self, name: &str) -> Option<String> {
        self.inner.var(name)
    }
}

/// The parts of managing a child process that a mutant skips.
#[derive(Clone, Copy)]
struct SkippedDuties {
    watch_exit: bool,
    watch_group: bool,
    terminate: bool,
    kill: bool,
}

const SKIP_NOTHING: SkippedDuties =
    SkippedDuties { watch_exit: false, watch_group: false, terminate: false, kill: false };

impl SkippedDuties {
    fn apply_to(self, mut child: Child) -> Child {
        child.process =
            Box::new(MutatedProcess { process: Some(child.process), skipped: self, _unread: None });
        child
    }
}

struct MutatedProcess {
    /// `None` only while it is dropped.
    process: Option<Box<dyn Process>>,
    skipped: SkippedDuties,
    /// A pipe that is kept open and never read.
    _unread: Option<Box<dyn tokio::io::AsyncRead + Send + Unpin>>,
}

impl Process for MutatedProcess {
    fn exited(&mut self) -> BoxFuture<'_, Option<i32>> {
        match &mut self.process {
            Some(process) if !self.skipped.watch_exit => process.exited(),
            _ => Box::pin(pending()),
        }
    }

    fn group_alive(&mut self) -> bool {
        !self.skipped.watch_group
            && self.process.as_mut().is_some_and(|process| process.group_alive())
    }

    fn terminate(&mut self) {
        if !self.skipped.terminate
            && let Some(process) = &mut self.process
        {
            process.terminate();
        }
    }

    fn kill(&mut self) {
        if !self.skipped.kill
            && let Some(process) = &mut self.process
        {
            process.kill();
        }
    }
}

impl Drop for MutatedProcess {
    /// Dropping a process kills it. A task keeps it instead, so that it leaks for the run and no
    /// longer.
    fn drop(&mut self) {
        if self.skipped.kill
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let process = self.process.take();
            runtime.spawn(async move {
                let _kept = process;
                pending::<()>().await;
            });
        }
    }
}
