use mcp_fault_servers::Signal;
use serde_json::json;

use super::{Reason::*, Story, Table, at_least, at_most};
use crate::model::{
    history::{Event, Stage, Usage},
    scenario::{NetworkKind, Target, Verb},
};

impl Story {
    fn signal(self, signal: Signal) -> Self {
        self.server("signalled", json!({"signal": signal, "target": "leader"}))
    }

    /// The harness closes the client, and later sees it hold this.
    fn leaves(self, ms: u64, usage: Usage) -> Self {
        let before = Usage { processes: 1, descriptors: 3, ..Usage::default() };
        let closed = self.push(Event::Usage(before)).stage(Stage::Shutdown).close();
        closed.wait(ms).push(Event::Usage(usage))
    }

    fn disable(self) -> Self {
        self.step("do = 'reconfigure', entry = 'disabled'").done()
    }
}

pub(super) fn rows(table: &mut Table) {
    processes(table);
    sockets(table);
    sessions(table);
    traffic(table);
}

fn processes(table: &mut Table) {
    let working = || Story::stdio().working();
    table.rule("child-left");
    table.met("15 s", |over| working().close().wait(at_most(15_000, over)).exit());
    table.unbound("a close in a pool ends only its own server", |over| {
        let pool = Story::stdio().with("second = {}").working();
        pool.when(!over, |it| it.at(Target::Second)).close().linger()
    });

    table.rule("descendant-left");
    table.met("15 s", |over| {
        working().fault("do.habits.helper = true").close().wait(at_most(15_000, over)).exit()
    });
    let holding = |processes| Usage { processes, ..Usage::default() };
    table.unbound("a process that no server knows of", |over| {
        Story::stdio().leaves(15_000, holding(at_most(1, over)))
    });
    table.unbound("such a process has its time too", |over| {
        Story::stdio().leaves(at_most(14_999, over), holding(2))
    });
    table.unbound("it counts only once every close has returned", |over| {
        Story::stdio().leaves(15_000, holding(2)).when(!over, |it| it.ask(Verb::Close))
    });

    table.rule("replaced-child-left");
    table.met("15 s", |over| {
        working().wait(60_000).begin().wait(at_most(15_000, over)).back_to_conn(1).exit()
    });
    table.met("it may first finish a call", |over| {
        let drained = working().call("sleep").arrives().begin().wait(60_000).fail();
        drained.wait(at_most(15_000, over)).back_to_conn(1).exit()
    });
    table.unbound("it was used after the later one had ended", |over| {
        let raced = Story::stdio().spawn().wait(1_000).spawn().exit().back_to_conn(1);
        raced.when(!over, |it| it.request("ping")).linger()
    });
    table.unbound("the other of the same instant was ended unused", |over| {
        let first = Story::stdio().spawn().when(over, |it| it.wait(1_000));
        first.spawn().exit().linger()
    });

    table.rule("killed-at-once");
    table.met("SIGTERM came first", |over| {
        let closed = working().close().stdin_closed().wait(2_000);
        closed.when(!over, |it| it.signal(Signal::Term)).signal(Signal::Kill).exit()
    });
    table.met("in the stateless revision, time to exit is enough", |over| {
        let closed = Story::stdio().stateless().working().close().stdin_closed();
        closed.wait(at_least(101, over)).signal(Signal::Kill).exit()
    });
    table.unbound("a child that never worked", |over| {
        let child = if over { working() } else { Story::stdio().connected() };
        child.close().signal(Signal::Kill).exit()
    });
}

fn sockets(table: &mut Table) {
    let listening = || Story::http().working().get().stream();
    table.rule("stream-left");
    table.met("15 s", |over| listening().close().wait(at_most(15_000, over)).closed_by("client"));
    table.unbound("the next connect uses the socket", |over| {
        let again = Story::http().ours().open().close().perform(Verb::Connect);
        again.when(!over, Story::get).linger()
    });
    table.excused(SharedByProcess, "the socket stays, once its stream has ended", |over| {
        listening().close().wait(at_most(15_000, over)).stream_ends("client", false).linger()
    });
    table.excused(SharedByProcess, "not for our client", |over| {
        Story::http().when(over, Story::ours).working().close().linger()
    });
    table.excused(WayBlocked, "the server had stopped reading the socket", |over| {
        let what = if over { "reply" } else { "reading" };
        listening().hit(&format!("do.stall.what = '{what}'")).close().linger()
    });
    table.excused(WayBlocked, "another stall kept it from reading again", |over| {
        let deaf = listening().hit("do.stall = { what = 'reading', for = '1s' }");
        let lasting = deaf.when(!over, |it| it.hit("do.stall = { what = 'session' }"));
        lasting.wait(10_000).close().linger()
    });
    table.excused(WayBlocked, "so did one in the session that its handshake began", |over| {
        let deaf = Story::http().knock().hit("do.stall = { what = 'reading', for = '1s' }");
        let lasting = deaf.when(!over, |it| it.hit("do.stall = { what = 'session' }"));
        lasting.wait(10_000).close().linger()
    });
    table.excused(WayBlocked, "so did one in an earlier session without an id", |over| {
        let story = Story::http().with(&format!("server.sessions = {over}")).working();
        let hung = story.fault("do.stall = { what = 'session', permanent = true }");
        let reused = hung.spawn().on_conn(1).get().stream();
        reused.hit("do.stall = { what = 'reading', for = '1s' }").wait(10_000).close().linger()
    });
    table.excused(WayBlocked, "an earlier partition left the socket dead", |over| {
        let kind = if over { NetworkKind::Hold } else { NetworkKind::Partition };
        listening().network(kind, 1_000).wait(60_000).close().linger()
    });
    let holding = |tasks| Usage { tasks, descriptors: 4, ..Usage::default() };
    table.unbound("a socket that no server knows of counts only against our client", |over| {
        Story::http().when(over, Story::ours).leaves(15_000, holding(Some(0)))
    });
    table.unbound("and only in simulation", |over| {
        Story::http().ours().leaves(15_000, holding(over.then_some(0)))
    });
}

fn sessions(table: &mut Table) {
    let working = || Story::http().working();
    table.rule("session-not-deleted");
    table.met("15 s", |over| working().close().wait(at_most(15_000, over)).delete().linger());
    table.unbound("the handshake crossed the close", |over| {
        Story::http().begin().wait(at_most(100, over)).close().linger()
    });
    table.excused(SessionLeft, "the server had ended it", |over| {
        working().when(!over, Story::end_session).close().linger()
    });
    table.excused(SessionLeft, "a 404 to a message, and not to a GET", |over| {
        let asked = if over { working().get() } else { working().request("ping") };
        asked.status(404).close().linger()
    });
    table.excused(WayBlocked, "the server was down at the close", |over| {
        let outage = working().fault("do.outage.for = '10s'").wait(10_000);
        outage.call("echo").succeed().wait(at_most(100, over)).close().linger()
    });
    table.excused(ToldToWait, "a pause was in force at the close", |over| {
        let told = working().request("ping").retry_after(429, 2_000);
        told.wait(at_most(3_100, over)).close().linger()
    });
    table.excused(FaultNearby, "no request was served well after the fault", |over| {
        let hit = working().request("ping").hit("do.override.status = 500").status(500);
        hit.wait(at_most(5_000, over)).call("echo").succeed().close().linger()
    });
}

fn traffic(table: &mut Table) {
    let (http, stdio) = (|| Story::http().working().close(), || Story::stdio().working().close());
    table.rule("traffic-after-close");
    table.met("a request was on its way", |over| http().wait(at_most(300, over)).get().linger());
    table.met("a spawn was on its way", |over| stdio().wait(at_most(300, over)).spawn().linger());
    table.met("a DELETE has 15 s", |over| http().wait(at_most(15_000, over)).delete().linger());
    table.met("so has a cancellation", |over| {
        http().wait(at_most(15_000, over)).withdraw().linger()
    });
    table.met("so has a dial", |over| http().wait(at_most(15_000, over)).refuse().linger());
    table.met("a child may read late", |over| {
        (if over { http() } else { stdio() }).wait(1_000).request("ping").linger()
    });
    table.unbound("the application connected again", |over| {
        http().wait(1_000).when(!over, |it| it.perform(Verb::Connect)).get()
    });
    table.excused(ReadLate, "the network held it", |over| {
        http().wait(at_most(5_300, over)).hold(10_000).get()
    });
    table.excused(ReadLate, "the network held it, and then the server did not read", |over| {
        let held = http().hold(10_000).wait(at_most(300, over));
        held.fault("do.stall = { what = 'reading', for = '10s' }").wait(10_000).get()
    });
    table.excused(ReadLate, "the network held a dial", |over| {
        http().wait(at_most(5_000, over)).hold(20_000).refuse()
    });

    table.rule("started-while-disabled");
    table.met("15 s", |over| {
        Story::stdio().disable().wait(at_most(15_000, over)).refuse().wait(1).recovery().linger()
    });
    table.unbound("an edit enables it, and a reconnect does not", |over| {
        let verb = if over { Verb::Reconnect } else { Verb::Reconfigure };
        Story::stdio().disable().perform(verb).wait(16_000).refuse().linger()
    });
    table.excused(ReadLate, "the network held the handshake", |over| {
        Story::http().disable().wait(at_most(15_300, over)).hold(10_000).knock().linger()
    });
}
