use serde_json::json;

use super::{Reason::*, Story, Table, at_least, at_most};
use crate::model::scenario::Verb;

pub(super) fn rows(table: &mut Table) {
    deadlines(table);
    visible_failures(table);
    held_calls(table);

    table.rule("close-hangs");
    table
        .met("a minute", |over| Story::stdio().ask(Verb::Close).wait(at_most(60_000, over)).done());

    table.rule("outlives-cancel");
    table.met("20 s", |over| {
        Story::stdio().call("echo").wait(1_000).cancel().wait(at_most(20_000, over)).fail()
    });

    table.rule("outlives-close");
    table.met("20 s", |over| {
        Story::stdio().call("echo").wait(1_000).close().wait(at_most(20_000, over)).fail()
    });
}

fn deadlines(table: &mut Table) {
    table.rule("missed-deadline");
    let timed = || Story::stdio().honouring_timeouts().step("do = 'call', timeout = '10s'");
    table.met("10 s late", |over| timed().wait(at_most(20_000, over)).fail());
    table.met("3 s for our client", |over| timed().ours().wait(at_most(13_000, over)).fail());
    table.met("a login adds nothing", |over| timed().login().wait(at_most(20_000, over)).fail());
    table.unbound("a timeout that the client does not honour", |over| {
        let story = Story::stdio().when(over, Story::honouring_timeouts);
        story.step("do = 'call', timeout = '10s'").wait(60_000).fail()
    });
    let notified = |story: Story, notice: &str| {
        story.arrives().hit(&format!("do.inject.notify = '{notice}'")).wait(60_000).fail()
    };
    let by_default = || Story::stdio().declaring_timeout(10_000).call("echo");
    table.unbound("progress may restart a default timeout", |over| {
        notified(by_default(), if over { "log" } else { "progress" })
    });
    table.unbound("but not the call's own", |over| {
        notified(if over { timed() } else { by_default() }, "progress")
    });

    table.met("the clock may stop while the user answers", |over| {
        let story = Story::stdio().with("answers = '1m'").declaring_timeout(10_000).call("echo");
        story.arrives().hit("do.ask = 'elicitation'").wait(at_most(80_000, over)).fail()
    });

    table.rule("too-slow");
    table.met("progress adds its own time, and at most an hour", |over| {
        let story = Story::stdio().call("echo").arrives().hit("do.inject.notify = 'progress'");
        let progress = json!({"message": {"method": "notifications/progress"}});
        story.wait(3_900_000).send(progress).wait(at_most(60_000, over)).fail()
    });

    table.rule("no-timeout");
    let unanswered = || Story::http().call("echo").arrives();
    table.unbound("six minutes", |over| unanswered().wait(at_most(360_000, over)).end());
    table.unbound("a slow tool adds its own time", |over| {
        let slow = Story::stdio().step("do = 'call', tool = 'sleep', takes = '1m'").arrives();
        slow.wait(at_most(420_000, over)).end()
    });
    table.unbound("a long timeout is still one, and a close is none", |over| {
        unanswered().wait(400_000).when(over, Story::close).fail()
    });
    table.excused(LoggingIn, "for ten minutes", |over| {
        unanswered().login().wait(at_most(960_000, over)).end()
    });

    table.rule("too-slow");
    table.met("six minutes", |over| unanswered().wait(at_most(360_000, over)).fail());
    table.met("a reconnect restarts the time of a connect, and not of a call", |over| {
        let asked = Story::stdio().ask(if over { Verb::Call } else { Verb::Connect });
        asked.wait(300_000).perform(Verb::Reconnect).wait(300_000).fail()
    });
    table.excused(LoggingIn, "until the user has logged in", |over| {
        let login = Story::http().call("echo").login().wait(60_000).oauth("authorize");
        login.grant("authorize", "granted").wait(at_most(360_000, over)).fail()
    });
}

/// A call has been open at the server for a while.
fn open(story: Story, tool: &str) -> Story {
    story.connected().call(tool).arrives().wait(30_000)
}

fn visible_failures(table: &mut Table) {
    table.rule("missed-failure");
    let charge = || open(Story::http(), "charge");
    table.met("20 s after an exit", |over| {
        open(Story::stdio(), "charge").exit().wait(at_most(20_000, over)).fail()
    });
    table
        .met("20 s after a status", |over| charge().status(500).wait(at_most(20_000, over)).fail());
    table.met("a stream's `retry` is added", |over| {
        let story = open(Story::http().with("server.retry = '10s'"), "charge");
        story.stream().cut().wait(at_most(30_000, over)).fail()
    });
    table.met("Retry-After is added", |over| {
        charge().retry_after(429, 60_000).wait(at_most(81_000, over)).fail()
    });
    table.met("so is another request's, if it comes soon", |over| {
        let cut = charge().stream().cut().wait(at_most(20_000, over));
        cut.request("ping").retry_after(429, 45_000).wait(45_000).fail()
    });
    let resumed = || charge().stream().event("e1").cut().wait(10_000).resume("e1");
    table.met("20 s after the last try to resume", |over| {
        resumed().status(404).wait(at_most(20_000, over)).fail()
    });
    table.met("and twice the pause before it, as the client may be backing off", |over| {
        let twice = resumed().status(503).wait(8_000).resume("e1").status(503);
        twice.wait(at_most(36_000, over)).fail()
    });
    table.unbound("a try to resume is still open, whatever became of a later one", |over| {
        let first = resumed().stream().when(over, Story::cut);
        first.resume("e1").stream().cut().wait(60_000).fail()
    });
    table.unbound("the call had its error reply before the exit", |over| {
        let call = open(Story::stdio(), "charge");
        call.when(!over, |it| it.reply(json!({"error": -32000}))).exit().wait(21_000).fail()
    });
    table.unbound("a listing has six minutes to try again", |over| {
        let listing = Story::http().connected().ask(Verb::Tools).wait(60_000).request("tools/list");
        listing.status(500).wait(at_most(360_000, over)).end()
    });
    table.unbound("a 401 from a server with OAuth is a challenge", |over| {
        let story = Story::http().when(!over, |it| it.with("server.oauth = {}"));
        open(story, "charge").status(401).wait(21_000).fail()
    });
    table.unbound("on HTTP+SSE, only the end of the session's own stream", |over| {
        let story = open(Story::sse(), "charge");
        (if over { story.back_by(3) } else { story.get() }).cut().wait(21_000).fail()
    });
    table.unbound("a stall keeps back the end of a child's output", |over| {
        let stall = format!("do.stall.what = '{}'", if over { "reply" } else { "session" });
        let stalled = open(Story::stdio(), "charge").hit(&stall);
        stalled.fault("do.cut.how = 'end'").wait(21_000).fail()
    });
    table.excused(NotRead, "the network held the status", |over| {
        charge().hold(1_000).wait(at_most(0, over)).status(500).wait(21_000).fail()
    });
}

/// A call that is safe to repeat may be held, to be sent again.
fn held_calls(table: &mut Table) {
    table.rule("missed-failure");
    let failed = |tool: &str, status| open(Story::http(), tool).status(status);
    let tool = |over| if over { "charge" } else { "echo" };
    table.excused(WayBlocked, "a repeat may have gone unseen", |over| {
        failed(tool(over), 500).wait(1_000).hold(5_000).wait(20_000).fail()
    });
    table.excused(WayBlocked, "so may a try to resume, which is safe for any call", |over| {
        let stream = open(Story::http(), "charge").stream().when(!over, |it| it.event("e1"));
        stream.cut().wait(1_000).hold(5_000).wait(20_000).fail()
    });

    let knocks = |story: Story| story.wait(1_000).refuse().wait(60_000).fail();
    table.excused(Reconnecting, "a call that only reads", |over| knocks(failed(tool(over), 500)));
    table.excused(Reconnecting, "a call that was refused", |over| {
        knocks(failed("charge", if over { 500 } else { 404 }))
    });
    table.excused(Reconnecting, "any call in the stateless revision", |over| {
        knocks(open(Story::http().when(!over, Story::stateless), "charge").status(500))
    });
    table.excused(Reconnecting, "the first attempt comes within 75 s", |over| {
        failed("echo", 500).wait(at_most(75_000, over)).refuse().wait(60_000).fail()
    });
    table.excused(Reconnecting, "an attempt from before the call is none", |over| {
        let story = Story::http().refuse().call("echo").arrives().status(500);
        story.when(!over, Story::refuse).wait(60_000).fail()
    });
    let back = || failed("echo", 500).knock().wait(5_000).serve();
    table.excused(Reconnecting, "until 20 s after the server is back", |over| {
        back().wait(at_most(20_000, over)).fail()
    });
    table.excused(Reconnecting, "or while a later request has long been unanswered", |over| {
        back().wait(5_000).request("tools/list").wait(at_least(19_901, over)).fail()
    });
    table.excused(Reconnecting, "or the handshake's notification has", |over| {
        let told = back().notify("notifications/initialized");
        told.when(over, |it| it.status(202)).wait(30_000).fail()
    });

    table.excused(ApplicationInterrupted, "an edit may lead to another server", |over| {
        let verb = if over { Verb::Reconnect } else { Verb::Reconfigure };
        failed("echo", 500).perform(verb).wait(60_000).fail()
    });
    let closed = |story, tool: &str, ms| open(story, tool).exit().wait(ms).close().fail();
    table.excused(ApplicationInterrupted, "a close forestalled the reconnect", |over| {
        closed(Story::stdio(), "echo", at_most(75_000, over))
    });
    table.excused(ApplicationInterrupted, "only for a call that is safe to repeat", |over| {
        closed(Story::stdio(), tool(over), 30_000)
    });
    table.excused(ApplicationInterrupted, "only for a client that reconnects", |over| {
        closed(Story::stdio().when(over, Story::without_reconnect), "echo", 30_000)
    });
}
