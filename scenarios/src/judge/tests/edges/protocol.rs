use mcp_fault_servers::Revision;
use serde_json::{Value, json};

use super::{Reason::*, Story, Table, at_most};
use crate::model::{
    adapter::{ErrorKind, Feature},
    scenario::{NetworkKind, Verb},
};

impl Story {
    /// The server sends a request with the id `p`.
    fn question(self, method: &str) -> Self {
        self.send(json!({"message": {"id": "p", "method": method}}))
    }

    fn respond(self) -> Self {
        self.post(json!({"id": "p"}))
    }
}

fn listening() -> Story {
    Story::http().connected().get().stream()
}

fn timed_out(story: Story) -> Story {
    story.call("sleep").arrives().wait(10_000).fail_as(ErrorKind::Timeout)
}

fn cancelled(story: Story) -> Story {
    story.call("sleep").arrives().wait(10_000).cancel().fail_as(ErrorKind::Cancelled)
}

pub(super) fn rows(table: &mut Table) {
    violations(table);
    handshakes(table);
    lost_sessions(table);
    questions(table);
    cancellations(table);
    unheard(table);
    streams(table);
    subscriptions(table);

    table.rule("unknown-result-type");
    table.met("the call fails", |over| {
        let sent = Story::http().stateless().call("echo").arrives();
        let answered = sent.ran().reply(json!({"result_type": "surprise"}));
        if over { answered.returns("real") } else { answered.fail() }
    });
}

/// The rules that the fault server notices.
fn violations(table: &mut Table) {
    let call = |story: Story| story.connected().call("echo").arrives();
    let with_token = json!({"verb": "GET", "auth": "valid"});
    for (rule, story) in [
        ("malformed-message", call(Story::stdio())),
        ("id-reused", call(Story::stdio())),
        ("no-handshake", call(Story::stdio())),
        ("request-during-handshake", call(Story::stdio())),
        ("request-before-initialized", call(Story::stdio())),
        ("initialize-cancelled", Story::stdio().knock()),
        ("accept-header", call(Story::http())),
        ("session-id-missing", call(Story::http())),
        ("version-header-missing", call(Story::http())),
        ("version-header-differs", call(Story::http())),
        ("meta-missing", call(Story::stdio().stateless())),
        ("header-mismatch", call(Story::http().stateless())),
        ("response-from-client", call(Story::stdio().stateless())),
        ("token-in-query", Story::logged_in().receive(json!(null), with_token)),
        ("pkce-missing", Story::logged_in().oauth("authorize")),
        ("resource-missing", Story::logged_in().oauth("token")),
    ] {
        table.rule(rule);
        table.met("the server saw none", |over| story.clone().when(over, |it| it.violation(rule)));
    }

    table.rule("request-state-lost");
    table.met("the server saw none", |over| {
        let asked = Story::http()
            .stateless()
            .call("echo")
            .arrives()
            .reply(json!({"result_type": "input_required"}));
        asked.arrives().when(over, |it| it.violation("request-state-lost"))
    });

    table.rule("resource-missing");
    table.excused(CredentialsRefused, "a request that named it was just refused", |over| {
        let refused = Story::logged_in().oauth("token").status(if over { 503 } else { 400 });
        refused.oauth("token").violation("resource-missing")
    });
    table.excused(CredentialsRefused, "and not long before", |over| {
        let refused = Story::logged_in().oauth("token").status(400).wait(at_most(5_300, over));
        refused.oauth("token").violation("resource-missing")
    });
    table.excused(OlderRevision, "the client offered one", |over| {
        let version = if over { "2025-06-18" } else { "2025-03-26" };
        let offer = Story::http().request_with(json!({"method": "initialize", "version": version}));
        offer.status(401).oauth("token").violation("resource-missing")
    });
    table.excused(OlderRevision, "the server speaks one", |over| {
        let revision = if over { Revision::V2025_06_18 } else { Revision::V2025_03_26 };
        Story::logged_in().speaking(revision).oauth("token").violation("resource-missing")
    });
}

fn handshakes(table: &mut Table) {
    let used = |story: Story| story.knock().serve().list(&["echo"]);
    let initialized = |it: Story| it.notify("notifications/initialized");
    table.rule("request-before-initialized");
    table.unbound("only if the notification does come", |over| {
        used(Story::http()).violation("initialized-missing").when(over, initialized)
    });

    table.rule("initialized-missing");
    table.met("it comes late", |over| used(Story::stdio()).when(!over, initialized).linger());
    table.met("a batch may hold it", |over| {
        used(Story::stdio()).when(!over, |it| it.post(json!({}))).linger()
    });
    table.unbound("5 s", |over| used(Story::stdio()).wait(at_most(5_000, over)).end());
    table.excused(WayBlocked, "it may have been refused", |over| {
        used(Story::http()).wait(at_most(5_000, over)).refuse().linger()
    });
    table.excused(SessionLeft, "over HTTP, and not on a pipe, which keeps its order", |over| {
        used(if over { Story::stdio() } else { Story::http() }).end_session().linger()
    });

    table.rule("unsupported-revision");
    let offered = |version: &str| Story::stdio().knock().reply(json!({"version": version}));
    table.met("the client starts again", |over| {
        offered("1999-01-01").when(!over, Story::begin).list(&["echo"])
    });
    table.unbound("a revision that exists", |over| {
        offered(if over { "1999-01-01" } else { "2024-11-05" }).list(&["echo"])
    });
}

fn lost_sessions(table: &mut Table) {
    let lost = |story: Story| story.connected().request("ping").status(404);
    let again = |story: Story| story.wait(60_000).request("ping");
    table.rule("session-kept");
    table.met("5 s", |over| lost(Story::http()).wait(at_most(5_000, over)).request("ping"));
    table.met("a new session is used", |over| again(lost(Story::http()).when(!over, Story::begin)));
    table.unbound("a 404 to a GET may mean no such route", |over| {
        let story = Story::http().connected();
        again((if over { story.request("ping") } else { story.get() }).status(404))
    });
    for (about, story) in [
        ("not on HTTP+SSE", Story::sse()),
        ("not in the stateless revision", Story::http().stateless()),
        ("not with a server that has no sessions", Story::http().with("server.sessions = false")),
    ] {
        table.unbound(about, |over| again(lost(if over { Story::http() } else { story.clone() })));
    }
    table.excused(NotRead, "the client hung up at that time", |over| {
        again(lost(Story::http()).wait(at_most(100, over)).closed_by("client"))
    });
    table.excused(ReadLate, "the network held the request", |over| {
        lost(Story::http()).wait(at_most(5_300, over)).hold(10_000).request("ping")
    });
    table.excused(ReadLate, "the server was not reading its socket", |over| {
        let what = if over { "connection" } else { "reading" };
        again(lost(Story::http()).fault(&format!("do.stall.what = '{what}'")))
    });

    table.rule("no-new-session");
    table.met("it tries", |over| lost(Story::http()).when(!over, Story::knock).stays_dead());
    table.unbound("the client may not have read the 404", |over| {
        lost(Story::http()).wait(at_most(100, over)).closed_by("client").stays_dead()
    });
    table.excused(DeclaredDesign, "it leaves that to the application", |over| {
        lost(Story::http().when(!over, |it| it.claiming([Feature::ManualSession]))).stays_dead()
    });
    table.excused(FirstConnectFailed, "the 404 failed its first connect", |over| {
        let refused = Story::http().ask(Verb::Connect).begin().request("tools/list").status(404);
        if over { refused.done() } else { refused.fail() }.wait(1_000).stays_dead()
    });
    table.excused(NeedsLogin, "its tokens were revoked", |over| {
        let change = if over { "expire-tokens" } else { "revoke-tokens" };
        let story = lost(Story::http().with("server.oauth = {}"));
        story.fault(&format!("do.mutate = '{change}'")).get().status(401).stays_dead()
    });
}

fn questions(table: &mut Table) {
    for (rule, method) in [("ping-unanswered", "ping"), ("request-unanswered", "roots/list")] {
        table.rule(rule);
        let asked = || listening().question(method);
        table.met("5 s", |over| asked().wait(at_most(5_000, over)).respond().linger());
        table.met("with its id", |over| {
            asked().post(json!({"id": if over { "other" } else { "p" }})).linger()
        });
        table.unbound("the run ended first", |over| asked().wait(at_most(5_000, over)).end());
        table.unbound("before the handshake is over", |over| {
            let story = if over { Story::stdio().begin() } else { Story::stdio().knock() };
            story.question(method).linger()
        });
        table.unbound("a notification", |over| {
            let message = json!({"id": over.then_some("p"), "method": method});
            listening().send(json!({"message": message})).linger()
        });
        table.unbound("a request that was garbled", |over| {
            let message = json!({"id": "p", "method": method});
            listening().send(json!({"message": message, "damaged": !over})).linger()
        });
        table.excused(NotRead, "its stream was cut, and did not just end", |over| {
            asked().stream_ends("server", over).linger()
        });
        table.excused(NotRead, "its own stream, and not another", |over| {
            asked().when(over, Story::get).cut().linger()
        });
    }
    table.rule("ping-unanswered");
    for (about, key, value) in
        [("not with an error", "error", json!(-32601)), ("with nothing", "result", json!("x"))]
    {
        table.met(about, |over| {
            let value = if over { value.clone() } else { Value::Null };
            listening().question("ping").post(json!({"id": "p", key: value}))
        });
    }

    table.rule("unasked-response");
    table.met("its id has the same type", |over| {
        let asked = listening().send(json!({"message": {"id": 7, "method": "ping"}}));
        asked.post(json!({"id": if over { json!("7") } else { json!(7) }}))
    });
    table.met("in a later session, if there are no ids to tell them apart", |over| {
        let story = Story::http().with(&format!("server.sessions = {over}")).connected().get();
        let asked = story.send(json!({"message": {"id": 7, "method": "ping"}}));
        asked.spawn().post(json!({"id": 7}))
    });
    table.excused(FaultNearby, "junk may be answered, and a notification not", |over| {
        let fault = if over { "do.inject.notify = 'log'" } else { "do.inject.line = 'junk'" };
        Story::stdio().connected().fault(fault).post(json!({"error": -32700}))
    });
    table.excused(FaultNearby, "a stall garbles nothing", |over| {
        let fault = if over { "do.stall.for = '2s'" } else { "do.corrupt = 'truncated'" };
        Story::stdio().connected().fault(fault).post(json!({"error": -32700}))
    });
    table.excused(FaultNearby, "only in the same session", |over| {
        let junk = Story::stdio().connected().fault("do.inject.line = 'junk'");
        junk.when(over, Story::begin).post(json!({"error": -32700}))
    });
}

fn cancellations(table: &mut Table) {
    for (rule, gives_up) in
        [("timeout-untold", timed_out as fn(Story) -> Story), ("cancel-untold", cancelled)]
    {
        table.rule(rule);
        let left = || gives_up(Story::http().connected());
        table.met("5 s", |over| left().wait(at_most(5_000, over)).withdraw().linger());
        table.met("with its id", |over| {
            left().when(over, |it| it.request("ping")).withdraw().linger()
        });
        table.excused(SessionLeft, "a 400, unless the session then served a call", |over| {
            let refused = Story::http().connected().call("echo").arrives().status(400).fail();
            gives_up(refused.when(over, |it| it.call("echo").succeed())).linger()
        });
        table.met("hanging up is enough only in the stateless revision", |over| {
            let story = Story::http().when(!over, Story::stateless).connected();
            gives_up(story).stream_ends("client", false).linger()
        });
        table.unbound("the reply came anyway", |over| {
            left().wait(at_most(5_000, over)).serve().linger()
        });
        table.unbound("the call was turned away", |over| {
            left().status(if over { 200 } else { 503 }).linger()
        });
        table.unbound("the server cut its stream", |over| {
            left().stream_ends(if over { "client" } else { "server" }, false).linger()
        });
    }

    table.rule("cancelled-finished");
    table.met("no cancellation follows", |over| {
        Story::stdio().working().when(over, Story::withdraw)
    });
    table.met("without sessions, the id may be one of the next connection's", |over| {
        let served = Story::http().with("server.sessions = false").working();
        served.when(!over, |it| it.request("initialize").back_by(1)).withdraw()
    });
    table.unbound("the application's cancellation crossed the reply", |over| {
        let served = Story::stdio().connected().call("echo").arrives().ran().serve();
        served.when(!over, Story::cancel).withdraw().returns("real")
    });
}

/// The excuses that are the same for every message that a client owes.
fn unheard(table: &mut Table) {
    type Passage = fn(Story) -> Story;
    let duties: [(&str, Passage); 4] = [
        ("ping-unanswered", |it| it.get().stream().question("ping")),
        ("request-unanswered", |it| it.get().stream().question("roots/list")),
        ("timeout-untold", timed_out),
        ("cancel-untold", cancelled),
    ];
    for (rule, owes) in duties {
        table.rule(rule);
        let connected = || Story::http().connected();
        let mut in_time = |reason, about, passage: fn(Story) -> Story| {
            table.excused(reason, about, |over| {
                passage(owes(connected()).wait(at_most(5_000, over))).linger()
            });
        };
        in_time(ApplicationInterrupted, "a close", Story::close);
        in_time(ApplicationInterrupted, "an edit", |it| it.perform(Verb::Reconfigure));
        in_time(SessionLeft, "the server ended it", Story::end_session);
        in_time(SessionLeft, "the client began anew", Story::knock);
        in_time(WayBlocked, "the network", |it| it.hold(1_000));
        in_time(WayBlocked, "a cut", |it| it.fault("do.cut = {}"));
        in_time(WayBlocked, "a 401", |it| it.request("ping").status(401));
        in_time(ToldToWait, "a pause", |it| it.request("ping").retry_after(429, 1_000));

        let after = |fault: &str| owes(connected().fault(fault).wait(1_000)).linger();
        table.excused(WayBlocked, "an outage that lasts, and not one that is over", |over| {
            after(if over { "do.outage.for = '500ms'" } else { "do.outage.for = '1m'" })
        });
        table.excused(WayBlocked, "a silent session, and not a late reply", |over| {
            let what = if over { "reply" } else { "session" };
            owes(connected().request("ping").hit(&format!("do.stall.what = '{what}'"))).linger()
        });
        table.excused(WayBlocked, "a socket that a partition left dead", |over| {
            let kind = if over { NetworkKind::Hold } else { NetworkKind::Partition };
            owes(connected().network(kind, 1_000).wait(60_000)).linger()
        });
    }
}

fn streams(table: &mut Table) {
    table.rule("resumed-finished");
    let streaming = |story: Story| story.call("echo").arrives().stream().event("first");
    let delivered = |damaged: bool| {
        let reply = json!({"stream": 3, "event_id": "last", "message": {}, "damaged": damaged});
        streaming(Story::http().connected()).answer_with(reply).stream_ends("server", true)
    };
    table.met("it is left alone", |over| delivered(false).when(over, |it| it.resume("last")));
    table.unbound("the client had not got as far as the reply", |over| {
        delivered(false).resume(if over { "last" } else { "first" })
    });
    table.unbound("the reply was garbled", |over| delivered(!over).resume("last"));

    table.rule("resumed-without-id");
    let broken = || streaming(listening()).cut();
    table.met("it has one", |over| {
        (if over { broken().get() } else { broken().resume("first") }).linger()
    });
    table.unbound("the GET may replace the stream for notices", |over| {
        let ended = broken().get().wait(at_most(5_000, over)).back_by(2);
        ended.stream_ends("client", false).linger()
    });
    table.unbound("the call had ended", |over| broken().when(!over, Story::fail).get().linger());
    table.excused(WayBlocked, "the end of the stream for notices may have gone unseen", |over| {
        broken().hold(1_000).wait(at_most(0, over)).get().linger()
    });
}

fn subscriptions(table: &mut Table) {
    table.rule("no-resubscribe");
    let listen = |it: Story| it.request("subscriptions/listen");
    let subscribed = || listen(Story::stdio().stateless().connected());
    let restart = |it: Story| it.exit().begin().call("echo").succeed();
    table.met("it subscribes again", |over| restart(subscribed()).when(!over, listen).linger());
    table.unbound("the first subscription was refused", |over| {
        restart(subscribed().when(!over, |it| it.reply(json!({"error": -32601})))).linger()
    });
    table.unbound("the application made a new client", |over| {
        let verb = if over { Verb::Reconnect } else { Verb::Connect };
        restart(subscribed().perform(verb)).linger()
    });
    table.unbound("the server announces no change of its tools", |over| {
        let story = Story::stdio().stateless().with(&format!("server.list_changed = {over}"));
        restart(listen(story.connected())).linger()
    });
    table.unbound("the application has unsubscribed", |over| {
        restart(subscribed().when(!over, |it| it.perform(Verb::Unsubscribe))).linger()
    });
    table.excused(SessionLeft, "the new child ended within 5 s", |over| {
        restart(subscribed()).wait(at_most(5_000, over)).end_session().linger()
    });
    table.excused(WayBlocked, "the new child was not reading", |over| {
        let late = restart(subscribed()).wait(at_most(5_000, over));
        late.fault("do.stall.what = 'reading'").linger()
    });
}
