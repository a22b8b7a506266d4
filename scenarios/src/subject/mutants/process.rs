//! Bugs in looking after a child process.

use std::{future::pending, io, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use mcp_resilient_client::{
    State,
    env::{Child, Command, Environment, Process, Socket},
    seams::{Input, Order, Output, Report},
};
use tokio::time::Instant;

use super::{Mutant, Parts, bent::Bent};

pub(super) const MUTANTS: &[Mutant] = &[
    Mutant {
        name: "trusts-eof",
        bug: "Closes a child's input and takes it for granted that the child then exits.",
        apply: |parts| {
            parts.on_child(|child| Neglect { no_term: true, no_kill: true, ..NONE }.of(child))
        },
    },
    Mutant {
        name: "never-kills",
        bug: "Stops at SIGTERM, so a child that ignores it lives on.",
        apply: |parts| parts.on_child(|child| Neglect { no_kill: true, ..NONE }.of(child)),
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
            parts.on_child(|child| Neglect { no_group: true, no_kill: true, ..NONE }.of(child))
        },
    },
    Mutant {
        name: "exit-needs-eof",
        bug: "Learns of a child's death only from its pipes, which a grandchild can hold open.",
        apply: |parts| parts.on_child(|child| Neglect { no_exit: true, ..NONE }.of(child)),
    },
    Mutant {
        name: "stderr-undrained",
        bug: "Never reads a child's stderr, so a talkative child blocks.",
        apply: |parts| {
            parts.on_child(|mut child| {
                let unread = std::mem::replace(&mut child.stderr, Box::new(tokio::io::empty()));
                child.process = Box::new(Neglected {
                    process: Some(child.process),
                    neglect: NONE,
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
            parts.bend(
                |bent, input| {
                    bent.flag = bent.is(State::Connecting) && input == Input::Timeout;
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
            parts.bend(
                |bent, input| {
                    bent.flag = matches!(input, Input::Reconnect { .. });
                    Some(input)
                },
                skip_close,
            );
        },
    },
];

/// While the flag is set, a connection is reported as closed and left open.
fn skip_close(bent: &mut Bent, output: Output) -> Option<Output> {
    if bent.flag && matches!(output, Output::To(_, Order::Close { .. })) {
        bent.report(Report::Closed);
        return None;
    }
    Some(output)
}

impl Parts {
    fn on_child(&mut self, hook: fn(Child) -> Child) {
        self.environment = Arc::new(Spawning { inner: self.environment.clone(), hook });
    }
}

struct Spawning {
    inner: Arc<dyn Environment>,
    hook: fn(Child) -> Child,
}

impl Environment for Spawning {
    fn dial(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        self.inner.dial(host, port)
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

/// Which duties towards a process are left undone.
#[derive(Clone, Copy)]
struct Neglect {
    no_exit: bool,
    no_group: bool,
    no_term: bool,
    no_kill: bool,
}

const NONE: Neglect = Neglect { no_exit: false, no_group: false, no_term: false, no_kill: false };

impl Neglect {
    fn of(self, mut child: Child) -> Child {
        child.process =
            Box::new(Neglected { process: Some(child.process), neglect: self, _unread: None });
        child
    }
}

struct Neglected {
    /// `None` only while it is dropped.
    process: Option<Box<dyn Process>>,
    neglect: Neglect,
    /// A pipe that is kept open and never read.
    _unread: Option<Box<dyn tokio::io::AsyncRead + Send + Unpin>>,
}

impl Neglected {
    fn unless(&mut self, neglected: bool) -> Option<&mut Box<dyn Process>> {
        self.process.as_mut().filter(|_| !neglected)
    }
}

impl Process for Neglected {
    fn exited(&mut self) -> BoxFuture<'_, Option<i32>> {
        self.unless(self.neglect.no_exit)
            .map_or_else(|| Box::pin(pending()) as _, |process| process.exited())
    }

    fn group_alive(&mut self) -> bool {
        self.unless(self.neglect.no_group).is_some_and(|process| process.group_alive())
    }

    fn terminate(&mut self) {
        if let Some(process) = self.unless(self.neglect.no_term) {
            process.terminate();
        }
    }

    fn kill(&mut self) {
        if let Some(process) = self.unless(self.neglect.no_kill) {
            process.kill();
        }
    }
}

impl Drop for Neglected {
    /// Dropping a process kills it. A task keeps it instead, so that it leaks for the run and no
    /// longer.
    fn drop(&mut self) {
        if self.neglect.no_kill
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
