use serde_json::json;

use super::{Reason::*, Story, Table, at_least, at_most};
use crate::model::scenario::{NetworkKind, Verb};

pub(super) fn rows(table: &mut Table) {
    refreshes(table);
    logins(table);
    provider(table);

    table.rule("token-missing");
    let sends = |entry: &str, auth: &str| {
        let story = Story::http().with("server.bearer = 'secret'");
        let ping = json!({"id": 1, "method": "ping"});
        let asked = story.step(&format!("do = 'connect', entry = '{entry}'"));
        asked.receive(ping, json!({"verb": "POST", "auth": auth}))
    };
    table.met("a wrong one is still sent", |over| {
        sends("right", if over { "missing" } else { "invalid" })
    });
    table.unbound("its variable is not set", |over| {
        sends(if over { "right" } else { "unset-variable" }, "missing")
    });
    table.unbound("a search for an OAuth server needs none", |over| {
        let story = Story::http().with("server.bearer = 'secret'").when(over, Story::spawn);
        story.receive(json!(null), json!({"verb": "GET", "auth": "missing"}))
    });
}

fn refreshes(table: &mut Table) {
    let refreshed = || Story::logged_in().refresh("granted");
    table.rule("refresh-token-reused");
    table.met("each is sent once", |over| {
        refreshed().refresh(if over { "reused" } else { "granted" })
    });
    for fault in ["do.cut = {}", "do.override.status = 400", "do.corrupt = 'truncated'"] {
        table.excused(AnswerLost, fault, |over| {
            let story = refreshed().when(over, |it| it.wait(1_000).oauth("token"));
            story.hit(fault).wait(1_000).refresh("reused")
        });
    }
    table.excused(AnswerLost, "an answer that is 5 s late must be waited for", |over| {
        let stall = format!("do.stall.for = '{}ms'", at_least(5_001, over));
        refreshed().hit(&stall).wait(1_000).refresh("reused")
    });
    table.excused(AnswerLost, "it was larger than a client need take", |over| {
        let pad = format!("do.reshape.pad = {}", at_least(1_000_001, over));
        refreshed().hit(&pad).wait(1_000).refresh("reused")
    });
    table.excused(AnswerLost, "a fault took the socket down at that time", |over| {
        refreshed().wait(at_most(100, over)).fault("do.cut = {}").refresh("reused")
    });
    table.excused(AnswerLost, "the network broke at that time", |over| {
        let broken = refreshed().wait(at_most(100, over)).network(NetworkKind::Partition, 1_000);
        broken.wait(1_000).refresh("reused")
    });
    table.excused(AnswerLost, "it crossed a close", |over| {
        refreshed().wait(at_most(100, over)).close().refresh("reused")
    });
    table.excused(AnswerLost, "a request that was held up is decided after its repeat", |over| {
        let first = Story::logged_in().oauth("token").wait(at_least(4_701, over));
        first.refresh("granted").back_by(1).grant("refresh", "reused")
    });

    table.rule("refreshed-early");
    table.met("two in a row are let pass", |over| {
        Story::logged_in().times(at_most(3, over), |it| it.refresh("granted"))
    });
    table.met("half of its life is over", |over| {
        Story::logged_in().times(4, |it| it.wait(at_least(1_800_000, over)).refresh("granted"))
    });
    for status in [401, 403] {
        table.met("the server refused the token", |over| {
            let status = if over { 500 } else { status };
            Story::logged_in().times(4, |it| it.request("ping").status(status).refresh("granted"))
        });
    }

    table.rule("token-storm");
    let idle = || Story::logged_in().wait(60_000);
    table.met("ten in a minute", |over| idle().times(at_most(10, over), |it| it.oauth("token")));
    table.met("two more for a call", |over| {
        idle().call("echo").times(at_most(12, over), |it| it.oauth("token"))
    });
    table.met("a minute passes", |over| {
        idle().times(11, |it| it.wait(at_least(6_000, over)).oauth("token"))
    });
    table.met("the MCP server takes a request, and not just the OAuth server", |over| {
        let ask = |it: Story| if over { it.oauth("metadata") } else { it.request("ping") };
        idle().times(11, |it| ask(it).status(200).oauth("token"))
    });
}

fn logins(table: &mut Table) {
    table.rule("needless-login");
    table.met("the tokens were revoked, and not just expired", |over| {
        let fault = if over { "expire-tokens" } else { "revoke-tokens" };
        Story::logged_in().fault(&format!("do.mutate = '{fault}'")).login()
    });
    table.met("it never had a token", |over| {
        let entry = if over { "right" } else { "logged-out" };
        let story = Story::http().with("server.oauth = {}");
        story.step(&format!("do = 'connect', entry = '{entry}'")).login()
    });
    table.excused(AnswerLost, "the latest token was cut off", |over| {
        Story::logged_in().refresh("granted").when(!over, |it| it.hit("do.cut = {}")).login()
    });
    table.excused(AnswerLost, "an edit may cut a refresh short", |over| {
        Story::logged_in().perform(if over { Verb::Reconnect } else { Verb::Reconfigure }).login()
    });
    let answered = |story: Story, status: u16| {
        story.hit(&format!("do.override.status = {status}")).status(status).login()
    };
    table.excused(CredentialsRefused, "a refusal, and not an outage", |over| {
        answered(Story::logged_in().oauth("token"), if over { 503 } else { 400 })
    });
    table.excused(CredentialsRefused, "a 404 only at the token endpoint", |over| {
        let story = Story::logged_in();
        answered(if over { story.request("ping") } else { story.oauth("token") }, 404)
    });
    table.excused(CredentialsRefused, "and not for the metadata", |over| {
        answered(Story::logged_in().oauth(if over { "metadata" } else { "token" }), 404)
    });
    table.excused(CredentialsRefused, "a new token ran out before any answer came", |over| {
        let used = Story::logged_in().refresh("granted").request("ping").when(over, Story::serve);
        used.wait(3_600_000).request("ping").status(401).login()
    });
    table.excused(CredentialsRefused, "a false 401", |over| {
        answered(Story::logged_in().request("ping"), if over { 500 } else { 401 })
    });
    table.excused(CredentialsRefused, "a new token expired before it was seen to work", |over| {
        let used = Story::logged_in().refresh("granted").request("ping").serve();
        used.wait(at_most(100, over)).fault("do.mutate = 'expire-tokens'").login()
    });

    table.rule("unattended-login");
    table.met("an operation in the last minute", |over| {
        Story::logged_in().call("echo").fail().wait(at_most(59_999, over)).login()
    });
    table.met("a 401 in the background that opens none", |over| {
        Story::logged_in()
            .wait(120_000)
            .get()
            .status(401)
            .when(over, Story::login)
            .wait(61_000)
            .end()
    });
    table.met("an operation that is still open", |over| {
        Story::logged_in().call("echo").when(over, Story::fail).wait(120_000).login()
    });
}

fn provider(table: &mut Table) {
    let arrives_with = |story: Story, auth: &str, number: u64| {
        let token = format!("call-{number}");
        let call = json!({"id": number, "method": "tools/call", "tool": "charge", "token": token});
        story.receive(call, json!({"verb": "POST", "auth": auth}))
    };
    let refused = |story: Story| arrives_with(story.call("charge"), "lacks-scope", 2).status(403);
    let lacking = || refused(Story::logged_in());
    table.rule("no-step-up");
    table.met("the call is let in after a login", |over| {
        arrives_with(lacking().login(), if over { "lacks-scope" } else { "valid" }, 2)
            .status(403)
            .fail()
    });
    table.unbound("the call fails, and a login follows", |over| {
        lacking().fail().when(!over, Story::login)
    });
    table.unbound("the call had ended before its 403", |over| {
        let called = Story::logged_in().call("charge").when(!over, Story::fail);
        arrives_with(called, "lacks-scope", 2).status(403).when(over, Story::fail)
    });
    table.excused(ApplicationInterrupted, "the client was closed", |over| {
        lacking().when(!over, Story::close).fail()
    });
    table.excused(FaultNearby, "the metadata could not be had", |over| {
        lacking().oauth("metadata").when(!over, |it| it.hit("do.override.status = 503")).fail()
    });
    table.rule("needless-login");
    table.met("only a login adds a scope", |over| {
        (if over { Story::logged_in() } else { lacking() }).login()
    });

    let pruned = |status| {
        Story::logged_in().oauth("token").grant("refresh", "unknown-client").status(status)
    };
    let logs_in = |story: Story, outcome| story.oauth("authorize").grant("authorize", outcome);
    table.rule("forgotten-client-reused");
    table.met("it has registered again", |over| {
        logs_in(pruned(401), if over { "unknown-client" } else { "granted" })
    });
    table.unbound("it was never told", |over| {
        logs_in(pruned(if over { 401 } else { 503 }), "unknown-client")
    });

    let retried = |story: Story, times| story.times(times, |it| it.wait(60_000).refresh("unknown"));
    table.rule("dead-token-retried");
    table.met("20 times", |over| retried(Story::logged_in(), at_most(20, over)));
    table.met("a login begins the count anew", |over| {
        retried(retried(Story::logged_in(), 15).when(!over, Story::login), 15)
    });

    table.rule("bad-certificate-accepted");
    let shown = |certificate: &str| {
        Story::http().open().fault(&format!("do.certificate = '{certificate}'"))
    };
    table.met("the client hangs up", |over| {
        shown("expired").when(over, Story::get).closed_by("client")
    });
    table.unbound("a new one that is valid", |over| {
        shown(if over { "wrong-name" } else { "renewed" }).get()
    });
}
