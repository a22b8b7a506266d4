use serde_json::json;

use super::{Reason::*, Story, Table, at_least, at_most};
use crate::model::{
    adapter::{ErrorKind, Feature},
    scenario::Verb,
};

pub(super) fn rows(table: &mut Table) {
    table.rule("cookie-not-returned");
    let sent = |story: Story, cookie: bool| {
        story.receive(json!(null), json!({"verb": "GET", "cookie": cookie})).status(404)
    };
    table.met("the request had it", |over| sent(Story::http().connected(), !over));
    table.unbound("the 404 is for a page that no node has", |over| {
        let path = if over { "/mcp" } else { "/.well-known/openid-configuration" };
        let http = json!({"verb": "GET", "path": path, "cookie": false});
        Story::http().connected().receive(json!(null), http).status(404)
    });
    table.unbound("the session was gone anyway", |over| {
        sent(Story::http().connected().when(!over, Story::end_session), false)
    });

    table.rule("call-failed");
    table.excused(DeadlineReached, "unless it claims that progress extends a call", |over| {
        let story = Story::stdio().when(over, |it| it.claiming([Feature::Progress])).connected();
        let slow = story.step("do = 'call', tool = 'sleep', takes = '6m'").arrives();
        let progress = json!({"message": {"method": "notifications/progress"}});
        slow.hit("do.inject.notify = 'progress'").wait(290_000).send(progress).wait(10_000).fail()
    });
    table.excused(DeadlineReached, "a child that needs more than 30 s to start", |over| {
        let slow = format!("server.startup = '{}ms'", at_least(30_001, over));
        Story::stdio().with(&slow).ask(Verb::Connect).spawn().wait(25_000).fail()
    });
    table.excused(FaultHit, "unless the changed reply is valid", |over| {
        let fault = format!("do.override = {{ set.'/result/x' = 1, valid = {over} }}");
        Story::stdio().with("harmless = true").connected().call("echo").arrives().hit(&fault).fail()
    });
    table.excused(FaultHit, "unless the fault changed nothing", |over| {
        let hit =
            Story::stdio().connected().call("echo").arrives().hit("do.override.remove = ['/x']");
        hit.when(over, |it| it.server("no-effect", json!({"fault": 0}))).fail()
    });

    table.rule("crash");
    table.met("however harmful the faults", |over| {
        Story::stdio().with("harmless = false").when(over, Story::crash).end()
    });
    sessions(table);
    failures(table);
    delays(table);
    waiters(table);
}

fn sessions(table: &mut Table) {
    let working = || Story::stdio().working();
    table.rule("session-replaced");
    table.met("it is kept", |over| Story::http().working().when(over, Story::begin).end());
    table.unbound("the faults do harm", |over| {
        Story::stdio().with(&format!("harmless = {over}")).working().begin()
    });
    table.unbound("it had never worked", |over| {
        Story::stdio().connected().when(over, |it| it.list(&["echo"])).begin()
    });
    table.unbound("the scenario had not begun", |over| {
        Story::stdio().with("begins = '10s'").working().wait(at_most(8_999, over)).begin()
    });
    table.excused(ApplicationInterrupted, "a reconnect, and not a call", |over| {
        working().ask(if over { Verb::Call } else { Verb::Reconnect }).begin()
    });
    table.excused(ApplicationInterrupted, "work on the old session takes nothing back", |over| {
        working().when(!over, |it| it.perform(Verb::Reconnect)).list(&["echo"]).begin()
    });
    table.excused(ApplicationInterrupted, "a cancelled connect, and not a call", |over| {
        let asked = Story::stdio().ask(if over { Verb::Call } else { Verb::Connect });
        asked.begin().list(&["echo"]).cancel().begin()
    });
    table.excused(DeclaredDesign, "a session for each call", |over| {
        working().when(!over, |it| it.claiming([Feature::SessionPerCall])).call("echo").begin()
    });
    table.excused(SessionIdle, "for a minute", |over| {
        working().wait(at_least(60_000, over)).call("echo").begin()
    });
    let idle = || working().wait(60_000);
    table.excused(SessionIdle, "only for a call", |over| {
        idle().when(!over, |it| it.call("echo")).begin()
    });
    table.excused(SessionIdle, "only with no fault", |over| {
        idle().when(over, |it| it.fault("do.inject.line = 'junk'")).call("echo").begin()
    });
    table.excused(SessionIdle, "not for our client", |over| {
        idle().when(over, Story::ours).call("echo").begin()
    });
    let stalled = |what: &str, ms, kind| {
        let hit = working().call("echo").arrives().hit(&format!("do.stall.what = '{what}'"));
        hit.wait(ms).fail_as(kind).begin()
    };
    table.excused(SessionSilent, "until the deadline", |over| {
        stalled("session", at_least(29_900, over), ErrorKind::Timeout)
    });
    table.excused(SessionSilent, "the whole session, and not one reply", |over| {
        stalled(if over { "reply" } else { "session" }, 30_000, ErrorKind::Timeout)
    });
    table.excused(SessionSilent, "only if the call timed out", |over| {
        stalled("session", 30_000, if over { ErrorKind::Unknown } else { ErrorKind::Timeout })
    });
    let limited = |limit: &str| Story::stdio().with(&format!("client.{limit} = '5s'"));
    table.excused(PolicyAllows, "at its lifetime limit", |over| {
        limited("lifetime_limit").ours().working().wait(at_least(4_000, over)).begin()
    });
    table.excused(PolicyAllows, "at its idle limit, which a ping does not restart", |over| {
        let pinged = limited("idle_limit").ours().working().wait(1_000).request("ping");
        pinged.wait(at_least(4_000, over)).begin()
    });
    table.excused(PolicyAllows, "only for our client", |over| {
        limited("idle_limit").when(!over, Story::ours).working().wait(5_000).begin()
    });
}

fn failures(table: &mut Table) {
    let connected = || Story::http().connected();
    table.rule("call-failed");
    table.met("it succeeds", |over| {
        let called = connected().call("echo");
        if over { called.fail() } else { called.succeed() }
    });
    table.unbound("a connect must succeed, and a look at the tools need not", |over| {
        Story::http().ask(if over { Verb::Connect } else { Verb::Tools }).fail()
    });
    table.excused(ApplicationInterrupted, "a close during the call", |over| {
        connected().call("echo").when(!over, Story::close).fail()
    });
    table.excused(ApplicationInterrupted, "a connect undoes a close, a reconnect not", |over| {
        let verb = if over { Verb::Connect } else { Verb::Reconnect };
        connected().close().perform(verb).call("echo").fail()
    });
    table.excused(ApplicationInterrupted, "a close during the connect", |over| {
        Story::http().ask(Verb::Connect).when(!over, Story::close).fail()
    });
    table.excused(ToldToWait, "until the pause is over", |over| {
        let told = connected().request("ping").retry_after(429, 2_000);
        told.wait(at_most(3_100, over)).call("echo").fail()
    });
    table.excused(ToldToWait, "not by a refusal that asks for a fallback", |over| {
        let probe = Story::http().ask(Verb::Connect).request("server/discover");
        probe.retry_after(if over { 400 } else { 429 }, 2_000).fail()
    });
    table.excused(FaultHit, "its own reply, and not another's", |over| {
        let sent = connected().call("echo").arrives().when(over, |it| it.request("ping"));
        sent.hit("do.override.status = 500").status(500).fail()
    });
    table.excused(FaultHit, "junk spoils a reply over HTTP, and not over stdio", |over| {
        let story = if over { Story::stdio() } else { Story::http() };
        story.connected().call("echo").arrives().hit("do.inject.line = 'junk'").fail()
    });
    table.excused(DeadlineReached, "a deadline that is not known is 30 s or more", |over| {
        let slow = connected().step("do = 'call', tool = 'sleep', takes = '2m'").arrives();
        slow.wait(at_least(29_900, over)).fail()
    });
    table.excused(DeadlineReached, "the tool needed all but a second of it", |over| {
        let takes = at_least(59_001, over);
        let slow = format!("do = 'call', tool = 'sleep', takes = '{takes}ms', timeout = '1m'");
        connected().honouring_timeouts().step(&slow).arrives().wait(60_000).fail()
    });
    table.excused(DeadlineReached, "a stall kept the reply back", |over| {
        let stalled = connected().call("echo").arrives().hit("do.stall = {}");
        stalled.wait(29_899).serve().wait(at_most(100, over)).fail()
    });
    table.excused(DeclaredDesign, "it waited its turn", |over| {
        let serial = connected().when(!over, |it| it.claiming([Feature::OneCallAtATime]));
        serial.call("sleep").arrives().call("echo").wait(30_000).fail()
    });
    table.excused(DeclaredDesign, "only behind another call", |over| {
        let serial = connected().claiming([Feature::OneCallAtATime]);
        serial.when(!over, |it| it.call("sleep").arrives()).call("echo").wait(30_000).fail()
    });
    table.excused(Reconnecting, "until it is back from the drop that set the scene", |over| {
        let dropped = Story::http().dropped_to_set_the_scene();
        dropped.when(over, |it| it.call("echo").succeed()).call("echo").fail()
    });
    table.excused(Reconnecting, "not for our client", |over| {
        Story::http().dropped_to_set_the_scene().when(over, Story::ours).call("echo").fail()
    });
    table.excused(FailureExpected, "it was cancelled", |over| {
        connected().call("echo").when(!over, Story::cancel).fail()
    });
    table.excused(FailureExpected, "it is larger than a client need take", |over| {
        connected().step(&format!("do = 'call', bytes = {}", at_least(1_000_001, over))).fail()
    });
    table.excused(FailureExpected, "its step says so", |over| {
        let ends = if over { "ok" } else { "error" };
        connected().step(&format!("do = 'call', ends = '{ends}'")).fail()
    });
    table.excused(FailureExpected, "its tool may not exist", |over| {
        connected().call(if over { "echo" } else { "missing" }).fail()
    });
    table.excused(FailureExpected, "the server has no tools", |over| {
        Story::http().with(&format!("server.tools = {over}")).connected().call("echo").fail()
    });
}

/// A call is asked for while a slow one is open, and reaches the server only as that one ends.
fn queued(story: Story, ms: u64, meanwhile: impl FnOnce(Story) -> Story) -> Story {
    let waiting = story.connected().call("sleep").arrives().call("echo").wait(1_000);
    meanwhile(waiting).wait(ms - 1_000).back_to_op(2).returns("real").back_to_op(3).arrives()
}

fn delays(table: &mut Table) {
    table.rule("call-delayed");
    table.met("5 s", |over| queued(Story::http(), at_most(5_000, over), |it| it));
    table.met("more than three calls were open", |over| {
        let busy = Story::http().times(at_least(4, over), |it| it.call("sleep").arrives());
        busy.call("echo").linger()
    });
    table.unbound("it did not go out as another ended", |over| {
        let waiting = Story::http().call("sleep").arrives().call("echo").wait(6_000);
        waiting.back_to_op(1).fail().wait(at_least(101, over)).back_to_op(2).arrives()
    });
    table.excused(DeclaredDesign, "one call at a time", |over| {
        let story = Story::http().when(!over, |it| it.claiming([Feature::OneCallAtATime]));
        queued(story, 6_000, |it| it)
    });
    table.excused(PolicyAllows, "our client's limit", |over| {
        let story = Story::http().with("client.max_concurrent_calls = 1");
        queued(story.when(!over, Story::ours), 6_000, |it| it)
    });
    let mut meanwhile = |reason, about, passage: fn(Story) -> Story| {
        table.excused(reason, about, |over| {
            queued(Story::http(), 6_000, |it| it.when(!over, passage))
        });
    };
    meanwhile(ApplicationInterrupted, "an edit", |it| it.perform(Verb::Reconfigure));
    meanwhile(WayBlocked, "the network held it", |it| it.hold(1_000));
    meanwhile(ToldToWait, "a pause", |it| it.request("ping").retry_after(429, 5_000));
    meanwhile(Reconnecting, "a new handshake", Story::knock);
}

fn waiters(table: &mut Table) {
    let waiting = |story: Story, ms| story.connected().call("echo").knock().call("echo").wait(ms);
    let left = |ms| waiting(Story::http(), ms).cancel().fail().back_to_op(2);
    table.rule("waiter-failed");
    table.met("it fails later", |over| left(2_000).wait(at_least(101, over)).fail());
    table.unbound("the handshake had been answered", |over| {
        let story = waiting(Story::http(), 2_000).when(!over, |it| it.status(500));
        story.cancel().fail().back_to_op(2).fail()
    });
    table.unbound("the child's output had ended before the handshake", |over| {
        let child = Story::stdio().connected().call("echo").spawn();
        let asked = child.when(!over, |it| it.fault("do.cut.how = 'end'")).request("initialize");
        asked.call("echo").wait(2_000).cancel().fail().back_to_op(2).fail()
    });
    table.unbound("the client chose when the other call ended", |over| {
        let story = Story::http().when(over, Story::honouring_timeouts).connected();
        let other = story.call("echo").knock().step("do = 'call', timeout = '2s'");
        other.wait(2_000).fail().back_to_op(2).fail()
    });
    table.excused(ApplicationInterrupted, "a close", |over| {
        left(2_000).when(!over, Story::close).fail()
    });
    table.excused(FaultNearby, "a cut", |over| {
        left(2_000).when(!over, |it| it.fault("do.cut = {}")).fail()
    });
    table.excused(DeadlineReached, "the attempt's own", |over| {
        let story = Story::http().with("client.connect_timeout = '5s'");
        waiting(story, at_least(4_900, over)).cancel().fail().back_to_op(2).fail()
    });
}
