use super::{Reason::*, Story, Table, at_least, at_most};
use crate::model::history::{Event, Usage};

type Gauge = fn(u64) -> Usage;

const DESCRIPTORS: Gauge = |descriptors| Usage { descriptors, ..Usage::default() };
const PROCESSES: Gauge = |processes| Usage { processes, ..Usage::default() };
const TASKS: Gauge = |tasks| Usage { tasks: Some(tasks), ..Usage::default() };
const MEMORY: Gauge = |kib| Usage { memory_kib: Some(kib), ..Usage::default() };
const LOG: Gauge = |log_lines| Usage { log_lines, ..Usage::default() };
const CPU: Gauge = |ms| Usage { cpu_ms: Some(ms), ..Usage::default() };

/// The sample from before the client connects has been taken.
fn measured() -> Story {
    Story::stdio().push(Event::Usage(Usage::default()))
}

impl Story {
    /// One sample every ten seconds.
    fn samples(self, gauge: Gauge, values: &[u64]) -> Self {
        values.iter().fold(self, |it, &value| it.wait(10_000).push(Event::Usage(gauge(value))))
    }

    fn grows(self, gauge: Gauge, by: u64) -> Self {
        self.samples(gauge, &[0, by, 2 * by])
    }
}

pub(super) fn rows(table: &mut Table) {
    table.rule("socket-flood");
    let opened = |story: Story, count| story.times(count, Story::open).end();
    table.met("500 sockets", |over| opened(Story::http(), at_most(500, over)));
    table.met("and as many as were once in use together", |over| {
        opened(Story::http().times(10, Story::get), at_most(510, over))
    });
    table.excused(WayBlocked, "the server cannot see them close", |over| {
        opened(Story::http().when(!over, |it| it.hold(1_000)), 501)
    });

    table.rule("leak");
    for (about, gauge, slack) in [
        ("processes", PROCESSES, 2),
        ("descriptors", DESCRIPTORS, 16),
        ("tasks", TASKS, 32),
        ("memory", MEMORY, 48 * 1024),
    ] {
        table.met(about, |over| measured().grows(gauge, at_most(slack, over)));
    }
    table.unbound("a world that sees only the log", |over| {
        measured().grows(if over { DESCRIPTORS } else { LOG }, 17)
    });
    table.met("growth that levels off", |over| {
        measured().samples(DESCRIPTORS, &[5, 90, at_most(106, over)])
    });
    table.met("growth in the second half alone", |over| {
        measured().samples(DESCRIPTORS, &[5, 5, at_most(21, over), 22, 90])
    });
    table.met("a call in flight may hold four descriptors", |over| {
        measured().call("echo").grows(DESCRIPTORS, at_most(20, over))
    });
    table.met("a call that has ended holds nothing", |over| {
        measured().call("echo").when(over, Story::fail).grows(DESCRIPTORS, 17)
    });
    table.met("a call in flight holds no process", |over| {
        measured().call("echo").grows(PROCESSES, at_most(2, over))
    });
    table.unbound("it takes three samples during the faults", |over| {
        let early = measured().samples(DESCRIPTORS, &[0, 50]);
        early.when(!over, Story::recovery).samples(DESCRIPTORS, &[100])
    });

    table.rule("log-flood");
    table.met("a burst and a rate", |over| measured().samples(LOG, &[at_most(1_100, over)]));
    table.met("one burst, however often the log is looked at", |over| {
        measured().samples(LOG, &[0, 600, at_most(1_200, over)])
    });
    let noisy = |stderr: bool| {
        let fault = format!("do.inject = {{ line = 'noise', stderr = {stderr} }}");
        measured().fault(&fault).samples(LOG, &[9_999])
    };
    table.excused(SharedByProcess, "the child's stderr, and not its stdout", |over| noisy(!over));
    table
        .excused(SharedByProcess, "not for our client", |over| noisy(true).when(over, Story::ours));

    table.rule("spin");
    table.met("half a core, after a slow start", |over| {
        measured().samples(CPU, &[9_000, at_most(14_000, over)])
    });
    table.unbound("a client with traffic is not idle", |over| {
        let busy = measured().samples(CPU, &[0]).times(at_least(40, over), Story::refuse);
        busy.samples(CPU, &[9_000])
    });
    table.unbound("a client with a flood to read is not idle", |over| {
        let flooded = measured().fault("do.inject.notify = 'log'");
        flooded.when(over, Story::recovery).samples(CPU, &[0, 9_000])
    });
}
