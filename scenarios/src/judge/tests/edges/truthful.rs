use mcp_fault_servers::unstable::NO_RESULT;
use serde_json::json;

use super::{Reason::*, Story, Table, at_least, at_most};
use crate::model::{
    adapter::ErrorKind,
    history::Outcome,
    scenario::{Target, Verb},
};

const OLD: &[&str] = &["echo"];
const NEW: &[&str] = &["echo", "new"];
const BUILT_IN: &[&str] = &["charge", "echo", "sleep"];

impl Story {
    fn tools_change(self, silent: bool) -> Self {
        let fault = format!("do.mutate.tools = {{ add = ['new'], silent = {silent} }}");
        self.fault(&fault).server("tools-changed", json!({"tools": NEW}))
    }

    fn notice(self, damaged: bool) -> Self {
        let message = json!({"method": "notifications/tools/list_changed"});
        self.send(json!({"message": message, "damaged": damaged}))
    }

    /// The faults end, and the application sees these tools for as long as it may take to catch up.
    fn keeps_seeing(self, tools: &[&str]) -> Self {
        self.recovery().look(tools).wait(400_000).look(tools)
    }

    fn page(self, cursor: Option<&str>, tools: &[&str], next: Option<&str>) -> Self {
        let asked = self.request_with(json!({"method": "tools/list", "cursor": cursor}));
        asked.reply(json!({"tools": tools, "cursor": next}))
    }
}

pub(super) fn rows(table: &mut Table) {
    table.rule("uncallable-tool");
    table.met("it is left out", |over| {
        let story = Story::stdio().with("server.task_tools = ['report']").connected();
        story.look(if over { &["echo", "report"] } else { &["echo"] })
    });

    table.rule("cause-hidden");
    let refused = || Story::http().call("echo").open().fault("do.certificate = 'expired'");
    table.met("the error names the certificate", |over| {
        let message = if over { "fetch failed" } else { "CERT_HAS_EXPIRED" }.into();
        refused().answer(Outcome::Error { message, kind: None })
    });
    table.unbound("it failed later, perhaps of something else", |over| {
        refused().wait(at_least(101, over)).fail()
    });

    table.rule("stale-tools");
    table.excused(ChangeUnannounced, "with no notices, until `ttlMs` has long passed", |over| {
        let ttl = if over { "1m" } else { "1h" };
        let server = format!("server = {{ list_changed = false, ttl = '{ttl}' }}");
        let old = ["charge", "echo", "sleep"];
        let listed = Story::http().with(&server).stateless().connected().list(&old).wait(100_000);
        let changed = listed.server("tools-changed", json!({"tools": ["echo"]}));
        changed.recovery().look(&old).wait(400_000).look(&old)
    });

    results(table);
    stale_tools(table);
    listings(table);
}

fn results(table: &mut Table) {
    let sent = |tool: &str| Story::http().connected().call(tool).arrives();
    table.rule("invented-result");
    table.met("the tool ran", |over| sent("echo").when(!over, Story::ran).returns("real"));
    let unreadable = || json!({"message": {"result": NO_RESULT}, "damaged": true});
    table.met("a reply that cannot be read fails the call", |over| {
        let answered = sent("echo").ran().answer_with(unreadable());
        if over { answered.returns("real") } else { answered.fail() }
    });
    table.excused(FaultHit, "a forged reply may be taken for the call's own", |over| {
        let line = if over { "junk" } else { r#"{"id":3,"result":{}}"# };
        sent("echo").hit(&format!("do.inject.line = '{line}'")).returns("forged")
    });

    table.rule("error-as-success");
    for (about, refused) in [
        ("a status", sent("echo").status(500)),
        ("a JSON-RPC error", sent("echo").reply(json!({"error": -32603}))),
    ] {
        table.met(
            about,
            |over| {
                if over { refused.clone().returns("") } else { refused.clone().fail() }
            },
        );
    }

    table.rule("wrong-result");
    table.met("its own", |over| {
        let second = Story::stdio().working().call("echo").arrives().ran_with("next", "given");
        second.serve().returns(if over { "real" } else { "next" })
    });

    table.rule("altered-result");
    table.met("intact", |over| {
        sent("echo").ran().serve().returns(if over { "rea" } else { "real" })
    });
    table.met("as a fault changed it", |over| {
        let changed = sent("echo").ran().reply(json!({"result": "changed"}));
        changed.returns(if over { "real" } else { "changed" })
    });

    table.rule("error-flag-lost");
    table.met("it is kept", |over| {
        let flagged = sent("echo").ran().reply(json!({"is_error": true}));
        if over { flagged.returns("real") } else { flagged.answer(Outcome::ToolError("no".into())) }
    });

    table.rule("altered-arguments");
    table.met("intact", |over| sent("echo").ran_with("real", if over { "other" } else { "given" }));

    table.rule("denied-run");
    for kind in [ErrorKind::NotSent, ErrorKind::Refused] {
        table.met("it says that it does not know", |over| {
            sent("charge").ran().fail_as(if over { kind } else { ErrorKind::Unknown })
        });
    }
    table.unbound("a call that only reads", |over| {
        sent(if over { "charge" } else { "echo" }).ran().fail_as(ErrorKind::NotSent)
    });
    table.excused(ServerSaidRefused, "a 4xx, and not a 5xx", |over| {
        sent("charge").ran().status(if over { 500 } else { 429 }).fail_as(ErrorKind::Refused)
    });
    table.excused(ServerSaidRefused, "each time that it ran", |over| {
        let first = sent("charge").ran().status(if over { 500 } else { 429 });
        first.arrives().ran().status(429).fail_as(ErrorKind::Refused)
    });
}

fn stale_tools(table: &mut Table) {
    table.rule("stale-tools");
    let listed = |story: Story| story.list(OLD).wait(1_000);
    let stdio = || listed(Story::stdio().connected());
    let told = || stdio().tools_change(false).notice(false);
    table.met("it catches up", |over| told().keeps_seeing(if over { OLD } else { NEW }));
    table.unbound("400 s", |over| {
        told().recovery().look(OLD).wait(at_most(399_999, over)).look(OLD)
    });
    table.excused(ChangeUnannounced, "it was silent", |over| {
        stdio().tools_change(!over).when(over, |it| it.notice(false)).keeps_seeing(OLD)
    });
    table.excused(ChangeUnannounced, "a keepalive is no reason to look, a restart is", |over| {
        stdio().tools_change(true).when(over, Story::begin).list(NEW).keeps_seeing(OLD)
    });
    table.excused(ChangeUnannounced, "it came too early for a notice", |over| {
        let early = Story::stdio().connected().list(OLD).wait(at_most(100, over));
        early.tools_change(false).keeps_seeing(OLD)
    });
    let changes = |story: Story| listed(story).tools_change(false).keeps_seeing(OLD);
    table.excused(ChangeUnannounced, "the client asked for no stream", |over| {
        let story = Story::http().connected();
        changes((if over { story.get() } else { story.oauth("metadata") }).stream())
    });
    table.excused(ChangeUnannounced, "it was refused one", |over| {
        changes(Story::http().connected().get().status(if over { 200 } else { 405 }))
    });
    table.excused(ChangeUnannounced, "it was refused one after a try that broke", |over| {
        let broken = Story::http().connected().get().when(over, Story::stream).cut();
        changes(broken.get().status(400))
    });
    table.excused(ChangeUnannounced, "to resume a call's stream is not to ask for one", |over| {
        let cut = Story::http().connected().request("ping").stream().event("e1").cut();
        changes((if over { cut.get() } else { cut.resume("e1") }).stream())
    });
    table.excused(ChangeUnannounced, "a new session was refused one, or did not ask", |over| {
        let anew = Story::http().connected().get().stream().begin().wait(1_000);
        changes(anew.when(!over, |it| it.get().status(404)))
    });
    table.excused(ChangeUnannounced, "the server offers none", |over| {
        changes(Story::http().with(&format!("server.get_stream = {over}")).connected().get())
    });
    table.excused(ChangeUnannounced, "it did not subscribe", |over| {
        let story = Story::stdio().stateless().connected();
        changes(story.when(over, |it| it.request("subscriptions/listen")))
    });
    table.excused(ChangeUnannounced, "not if a notice came with a call's result", |over| {
        let call = listed(Story::http().connected()).call("echo").arrives().tools_change(true);
        call.when(over, |it| it.notice(false)).ran().serve().returns("real").keeps_seeing(OLD)
    });
    table.excused(NoticeLost, "the stream opened and never carried anything", |over| {
        let stalled = Story::http().connected().get().hit("do.stall = {}").stream();
        changes(stalled.when(over, Story::cut))
    });
    table.excused(NoticeLost, "without ids, the client knows of no new session", |over| {
        let story = Story::http().with(&format!("server.sessions = {over}")).connected().get();
        let hung = story.stream().fault("do.stall = { what = 'session', permanent = true }");
        changes(hung.spawn())
    });
    table.excused(NoticeLost, "it was garbled", |over| {
        stdio().tools_change(false).notice(!over).keeps_seeing(OLD)
    });
    let sse = || listed(Story::sse().connected());
    table.excused(NoticeLost, "the network broke at that time", |over| {
        sse().tools_change(false).notice(false).wait(at_most(100, over)).hold(1).keeps_seeing(OLD)
    });
    table.excused(NoticeLost, "a child that hung is no excuse for the next", |over| {
        let stall = "do.stall = { what = 'session', permanent = true }";
        let hung = Story::stdio().connected().fault(stall);
        let story = listed(hung.when(over, |it| it.exit().begin()));
        story.tools_change(false).notice(false).keeps_seeing(OLD)
    });
    table.excused(NoticeLost, "the stream had died in silence", |over| {
        let stall = format!("do.stall = {{ what = 'connection', permanent = {} }}", !over);
        sse().fault(&stall).tools_change(false).keeps_seeing(OLD)
    });
}

fn listings(table: &mut Table) {
    let first_page = |next| Story::stdio().connected().ask(Verb::Tools).page(None, OLD, Some(next));
    for (rule, cursor) in [("pages-not-followed", "2"), ("empty-cursor", "")] {
        table.rule(rule);
        table.met("the next page is read", |over| match over {
            false => {
                first_page(cursor).page(Some(cursor), &["charge", "sleep"], None).sees(BUILT_IN)
            }
            true => first_page(cursor).sees(OLD),
        });
    }
    table.rule("pages-not-followed");
    table.met("a cursor that leads in a circle ends the list", |over| {
        let next = if over { "3" } else { "2" };
        first_page("2").page(Some("2"), &[], Some(next)).fail().keeps_seeing(OLD)
    });
    table.unbound("a listing that broke off is not passed on", |over| {
        let asked = first_page("2").request_with(json!({"method": "tools/list", "cursor": "2"}));
        let failed = asked.reply(json!({"error": -32603}));
        if over { failed.sees(OLD) } else { failed.fail() }
    });

    table.rule("wrong-tools");
    table.met("each tool once", |over| {
        let twice = [BUILT_IN, &["sleep"]].concat();
        Story::stdio().connected().keeps_seeing(if over { &twice } else { BUILT_IN })
    });
    table.unbound("a silent change excuses the old list, and not an empty one", |over| {
        let changed = Story::stdio().connected().list(OLD).wait(1_000).tools_change(true);
        changed.keeps_seeing(if over { &[] } else { OLD })
    });
    table.met("those of the server that the entry leads to", |over| {
        let story = Story::stdio().with("second = {}").at(Target::Second);
        let changed = story.server("tools-changed", json!({"tools": NEW})).at(Target::Main);
        let entry = if over { "right" } else { "moved" };
        changed.step(&format!("do = 'reconfigure', entry = '{entry}'")).done().keeps_seeing(NEW)
    });
}
