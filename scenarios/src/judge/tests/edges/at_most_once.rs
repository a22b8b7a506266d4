use serde_json::json;

use super::{Reason::*, Story, Table, at_most};

fn charged() -> Story {
    Story::http().connected().call("charge").arrives().ran()
}

pub(super) fn rows(table: &mut Table) {
    table.rule("ran-twice");
    table.met("the first arrival never ran", |over| {
        Story::http().call("charge").arrives().when(over, Story::ran).arrives().ran()
    });
    table.met("the application made a second call", |over| {
        charged().when(!over, |it| it.call("charge")).arrives().ran()
    });
    table.unbound("a call that only reads", |over| {
        Story::http().call(if over { "charge" } else { "echo" }).times(2, |it| it.arrives().ran())
    });
    table.unbound("a 503 with Retry-After has its own rule", |over| {
        let story = if over { charged().status(503) } else { charged().retry_after(503, 1_000) };
        story.wait(1_000).arrives().ran()
    });
    table.unbound("a broken stream has its own rule in the stateless revision", |over| {
        charged().when(!over, Story::stateless).cut().arrives().ran()
    });
    table.excused(ServerSaidRefused, "a 4xx, and not a 5xx", |over| {
        charged().status(if over { 500 } else { 499 }).arrives().ran()
    });
    table.excused(ServerSaidRefused, "an error about the request itself", |over| {
        charged().reply(json!({"error": if over { -32603 } else { -32602 }})).arrives().ran()
    });
    table.excused(ServerSaidRefused, "the server asked for more input", |over| {
        let result_type = (!over).then_some("input_required");
        charged().stateless().reply(json!({"result_type": result_type})).arrives().ran()
    });

    table.rule("resent-after-503");
    table.unbound("the repeat did not run", |over| {
        charged().retry_after(503, 1_000).wait(1_000).arrives().when(over, Story::ran)
    });

    table.rule("resent-after-broken-stream");
    table.unbound("the repeat did not run", |over| {
        charged().stateless().cut().arrives().when(over, Story::ran)
    });

    table.rule("sent-after-giving-up");
    table.met("it was on its way", |over| {
        Story::http().call("charge").fail().wait(at_most(300, over)).arrives()
    });
    table.excused(ReadLate, "the network held it", |over| {
        Story::http().call("charge").fail().wait(at_most(300, over)).hold(5_000).arrives()
    });
    table.excused(ReadLate, "the server was not reading its socket", |over| {
        let stalled = Story::http().open().fault("do.stall = { what = 'reading', for = '5s' }");
        stalled.when(over, Story::open).call("charge").fail().wait(5_000).arrives()
    });
    table.excused(ReadLate, "the child was still starting", |over| {
        let starting = Story::stdio().with("server.startup = '5s'").spawn();
        starting.call("charge").fail().wait(at_most(5_300, over)).arrives()
    });
}
