use serde_json::json;

use super::{Reason::*, Story, Table, at_least, at_most};
use crate::model::{adapter::ErrorKind, scenario::Verb};

impl Story {
    fn refused(self, times: u64, gap_ms: u64) -> Self {
        self.times(times, |it| it.refuse().wait(gap_ms))
    }

    /// A child is started every five seconds, for a quarter of an hour.
    fn flaps(self, life: impl Fn(Self) -> Self) -> Self {
        self.times(180, |it| life(it.begin()).exit().wait(5_000))
    }

    /// The request is refused, with a pause of ten seconds.
    fn busy(self) -> Self {
        self.retry_after(429, 10_000)
    }
}

pub(super) fn rows(table: &mut Table) {
    attempts(table);
    unused_sessions(table);
    streams(table);
    requests(table);
    repeats(table);
    unread_refusals(table);
    pauses(table);
}

fn attempts(table: &mut Table) {
    table.rule("reconnect-storm");
    table.met("30 in a burst", |over| Story::stdio().refused(at_most(30, over), 10));
    table.met("a burst lasts 10 s", |over| {
        Story::stdio().refused(30, 0).wait(at_least(10_000, over)).refuse()
    });
    table.met("100 in a minute", |over| Story::stdio().refused(at_most(100, over), 400));
    table.met("an attempt over HTTP may dial four times", |over| {
        Story::http().refused(at_most(120, over), 10)
    });
    let on_demand = |over, times, gap_ms| {
        let story = Story::stdio().when(over, Story::ours);
        story.times(times, |it| it.call("echo").refuse().fail().wait(gap_ms))
    };
    table.excused(ApplicationAsked, "not for our client", |over| on_demand(over, 40, 10));
    table.excused(ApplicationAsked, "one attempt for each call", |over| {
        Story::stdio().times(31, |it| it.call("echo").refused(at_most(1, over), 10).fail())
    });

    table.excused(ApplicationAsked, "and one more after its first 404", |over| {
        let lost = |it: Story| it.arrives().status(404).knock();
        Story::http().times(31, |it| it.call("echo").knock().times(at_most(1, over), lost).fail())
    });
    table.met("a dial that is refused just after a handshake belongs to it", |over| {
        Story::http().times(51, |it| it.knock().wait(at_most(499, over)).refuse().wait(500))
    });
    table.excused(ReadLate, "handshakes that were held arrive together", |over| {
        Story::http().hold(60_000).wait(at_most(300, over)).times(31, Story::knock)
    });

    table.rule("no-backoff");
    let outage = |period: u64, status| {
        let called = |it: Story| {
            it.wait(period).call("echo").open().request("initialize").status(status).fail()
        };
        Story::http().ours().times(1_300_000 / period, called)
    };
    table.excused(
        ApplicationAsked,
        "a call may probe a gateway that has no server, once in 5 s",
        |over| outage(if over { 2_000 } else { 5_000 }, 502),
    );
    table.excused(ApplicationAsked, "but not a server that answers", |over| {
        outage(5_000, if over { 200 } else { 502 })
    });

    table.rule("no-backoff");
    table.excused(ReadLate, "handshakes that were held arrive together", |over| {
        let held = Story::http().knock().wait(1_000).hold(700_000);
        held.wait(at_most(300, over)).times(14, Story::knock)
    });
    table.met("13 after ten minutes", |over| Story::stdio().refused(at_most(133, over), 5_000));
    table.met("for ever, at 13 in ten minutes", |over| {
        Story::stdio().refused(200, at_least(46_154, over))
    });
    table.met("a new connect begins the backoff again", |over| {
        let first = Story::stdio().refused(133, 5_000);
        first.when(!over, |it| it.close().perform(Verb::Connect)).refused(133, 5_000)
    });
    table.unbound("a served call ends the failure, and a listing does not", |over| {
        let life = |it: Story| it.list(&["echo"]).when(!over, |it| it.call("echo").succeed());
        Story::stdio().ours().flaps(life)
    });
    table.unbound("so does a second listing, which is a keepalive", |over| {
        Story::stdio().flaps(|it| it.times(at_least(2, over), |it| it.list(&["echo"])))
    });
    table.unbound("so does an error, but only in answer to a keepalive", |over| {
        let method = if over { "tools/call" } else { "ping" };
        Story::stdio().flaps(|it| it.request(method).reply(json!({"error": -32601})))
    });
    table.unbound("and only from a server that took the request", |over| {
        let status = if over { 404 } else { 200 };
        let ping = |it: Story| it.request("ping").status(status).reply(json!({"error": -32601}));
        Story::http().times(180, |it| ping(it.refuse()).wait(5_000))
    });
    let damaged = |result: Option<&str>| json!({"message": {"result": result}, "damaged": true});
    table.unbound("so does a damaged answer that could be read", |over| {
        let result = over.then_some(mcp_fault_servers::unstable::NO_RESULT);
        Story::stdio().flaps(|it| it.request("ping").answer_with(damaged(result)))
    });
    table.unbound("or with which a call succeeded", |over| {
        Story::stdio().ours().flaps(|it| {
            let answered = it.call("echo").arrives().answer_with(damaged(None));
            if over { answered.fail() } else { answered.returns("real") }
        })
    });
    table.excused(ApplicationAsked, "not for our client", |over| on_demand(over, 180, 5_000));
}

fn unused_sessions(table: &mut Table) {
    table.rule("extra-connections");
    let unused = || Story::http().begin();
    table.met("it was used", |over| unused().when(!over, |it| it.list(&["echo"])).begin());
    table.unbound("it lasted over 5 s", |over| unused().wait(at_least(5_001, over)).begin());
    table.excused(ApplicationAsked, "a call came between", |over| {
        unused().when(!over, |it| it.call("echo")).begin()
    });
    table.excused(ApplicationAsked, "the connect was cancelled", |over| {
        Story::http().ask(Verb::Connect).begin().when(!over, Story::cancel).begin()
    });
    table.excused(FaultNearby, "a fault that a client may mind", |over| {
        unused().fault(if over { "do.inject.notify = 'log'" } else { "do.cut = {}" }).begin()
    });
    table.excused(FaultNearby, "a fault just before it", |over| {
        Story::http().fault("do.cut = {}").wait(at_most(100, over)).begin().begin()
    });
}

fn streams(table: &mut Table) {
    table.rule("stream-storm");
    let refused = |it: Story| it.get().status(503);
    table.met("30 retries in a burst", |over| Story::http().times(at_most(31, over), refused));
    table.met("subscriptions count too", |over| {
        let listen = |it: Story| it.request("subscriptions/listen").status(503);
        Story::http().stateless().times(at_most(31, over), listen)
    });
    table.met("a stream that lasts 5 s", |over| {
        Story::http().times(150, |it| it.get().stream().wait(at_least(5_000, over)).cut())
    });
    table.met("a resumed stream that delivers its reply", |over| {
        Story::http().times(40, |it| it.resume("e1").stream().stream_ends("server", !over))
    });
    let with_retry = || Story::http().with("server.retry = '5s'");
    table.met("at the pace of the server's `retry`", |over| {
        with_retry().times(150, |it| it.get().stream().cut().wait(at_least(4_900, over)))
    });
    table.met("which says nothing of refusals", |over| {
        with_retry().times(150, |it| it.get().status(if over { 503 } else { 200 }).wait(5_000))
    });
    table.met("each session begins the backoff again", |over| {
        let backoff =
            |it| [1_000, 2_000, 4_000, 60_000].iter().fold(it, |it, &ms| refused(it).wait(ms));
        Story::http().times(20, |it| backoff(it.when(!over, Story::begin)))
    });
    table.met("so does each reconnect that the application asks for", |over| {
        let listen = |it: Story| it.request("subscriptions/listen").status(503);
        let reconnect = |it: Story| it.when(!over, |it| it.perform(Verb::Reconnect));
        Story::http().stateless().times(40, |it| listen(reconnect(it)))
    });
    table.met("and each change of the resources, but not the retries after it", |over| {
        let listen = |it: Story| it.request("subscriptions/listen").status(503);
        let subscribed = Story::http().stateless().times(20, listen).perform(Verb::Subscribe);
        subscribed.times(at_most(30, over), listen)
    });
    table.met("the first request of an attempt is no retry", |over| {
        Story::http().times(40, |it| refused(it.when(!over, |it| it.request("initialize"))))
    });
    table.unbound("a GET for OAuth asks for no stream", |over| {
        let ask = |it: Story| if over { it.get() } else { it.oauth("metadata") };
        Story::http().times(40, |it| ask(it).status(503))
    });
    table.excused(ReadLate, "requests that were held arrive together", |over| {
        Story::http().hold(60_000).wait(at_most(300, over)).times(40, refused)
    });
}

fn requests(table: &mut Table) {
    for (rule, method) in [("listing-storm", "tools/list"), ("ping-storm", "ping")] {
        table.rule(rule);
        table.met("100 in a minute", |over| {
            Story::stdio().times(101, |it| it.request(method).wait(at_least(600, over)))
        });
        table.excused(ReadLate, "requests that were held arrive together", |over| {
            Story::http().hold(60_000).wait(at_most(300, over)).times(101, |it| it.request(method))
        });
        table.unbound("one for each operation", |over| {
            Story::stdio().times(101, |it| it.when(!over, |it| it.call("echo")).request(method))
        });
    }
    table.rule("ping-storm");
    table.unbound("the scenario asks for a quick keepalive", |over| {
        let story = Story::stdio().with(&format!("client.keepalive = '{}ms'", at_most(999, over)));
        story.times(101, |it| it.request("ping"))
    });

    table.rule("call-storm");
    table.met("100 in a minute", |over| {
        Story::http().call("echo").times(101, |it| it.arrives().wait(at_least(600, over)))
    });
    table.excused(ReadLate, "requests that were held arrive together", |over| {
        Story::http().call("echo").hold(60_000).wait(at_most(300, over)).times(101, Story::arrives)
    });

    table.rule("endless-paging");
    table.met("2,000 pages", |over| {
        let page = |it: Story| it.request_with(json!({"method": "tools/list", "cursor": ""}));
        Story::stdio().times(at_most(2_000, over), page)
    });
}

fn repeats(table: &mut Table) {
    table.rule("retried-too-soon");
    let call = || Story::http().connected().call("echo").arrives();
    table.met("timers may be 100 ms early", |over| {
        call().busy().wait(at_least(9_900, over)).arrives()
    });
    table.unbound("a new call is the application's doing", |over| {
        call().busy().when(!over, |it| it.fail().call("echo")).arrives()
    });
    table.unbound("resuming another stream repeats nothing", |over| {
        Story::http().resume("a").busy().resume(if over { "a" } else { "b" })
    });
    table.unbound("nor does a search for OAuth metadata", |over| {
        let path = if over { "/mcp" } else { "/.well-known/openid-configuration" };
        let get = |it: Story| it.receive(json!(null), json!({"verb": "GET", "path": path}));
        get(get(Story::sse()).busy())
    });
    table.unbound("nor does ending another session", |over| {
        Story::http().spawn().delete().busy().when(!over, Story::spawn).delete()
    });
    table.excused(ReadLate, "the network held the repeat", |over| {
        call().busy().wait(at_most(300, over)).hold(1_000).arrives()
    });
    let handshake = || Story::http().request("initialize").busy().wait(1_000);
    table.excused(ApplicationAsked, "a call may bring a handshake, but not from ours", |over| {
        handshake().when(over, Story::ours).call("echo").request("initialize")
    });
    table.excused(ApplicationAsked, "a reconnect may bring one from ours too", |over| {
        let verb = if over { Verb::Call } else { Verb::Reconnect };
        handshake().ours().ask(verb).request("initialize")
    });
    table.excused(ApplicationAsked, "a call's pause outlasts a reconnect, not an edit", |over| {
        let verb = if over { Verb::Reconnect } else { Verb::Reconfigure };
        call().busy().wait(1_000).perform(verb).arrives()
    });
    table.excused(ApplicationAsked, "two calls may each have a handshake on the way", |over| {
        let calls = Story::http().times(at_least(2, over), |it| it.call("echo"));
        calls.request("initialize").busy().request("initialize")
    });
    table.excused(ApplicationAsked, "the client's own listing may cross a look", |over| {
        let refused = Story::http().ask(Verb::Tools).request("tools/list").busy();
        refused.wait(at_most(300, over)).request("tools/list")
    });
    table.excused(NewSession, "its first request for a stream", |over| {
        Story::http().begin().get().busy().wait(1_000).when(!over, Story::begin).get()
    });
    table.excused(NewSession, "and no other request", |over| {
        let method = if over { "tools/list" } else { "subscriptions/listen" };
        Story::http().request(method).busy().wait(1_000).state("connecting").request(method)
    });
    let challenged = |status, outcome: &str| {
        let sent = Story::logged_in().call("echo").arrives();
        sent.retry_after(status, 10_000).refresh(outcome).arrives()
    };
    table.excused(NewCredentials, "only with a new token", |over| {
        challenged(401, if over { "reused" } else { "granted" })
    });
    table.excused(NewCredentials, "only after a 401", |over| {
        challenged(if over { 403 } else { 401 }, "granted")
    });
}

fn unread_refusals(table: &mut Table) {
    table.rule("retried-too-soon");
    let call = || Story::http().connected().call("echo").arrives().busy();
    table.excused(NotRead, "the call timed out at that time", |over| {
        call().wait(at_most(100, over)).fail_as(ErrorKind::Timeout).arrives()
    });
    table.excused(NotRead, "and did not just fail", |over| {
        call().fail_as(if over { ErrorKind::Unknown } else { ErrorKind::Timeout }).arrives()
    });
    table.excused(NotRead, "the network broke at that time", |over| {
        call().wait(at_most(100, over)).hold(1_000).wait(1_000).arrives()
    });
    table.excused(NotRead, "it crossed the end of the attempt", |over| {
        let refused = Story::http().ask(Verb::Connect).request("initialize").busy();
        refused.wait(at_most(100, over)).cancel().wait(1_000).request("initialize")
    });
    table.excused(NotRead, "the client hung up as a late refusal came", |over| {
        let late = Story::http().connected().request("ping").wait(at_least(1_000, over));
        late.busy().closed_by("client").wait(1_000).request("ping")
    });
    table.excused(NotRead, "it crossed a close", |over| {
        let again = Story::http().close().perform(Verb::Connect).wait(at_most(100, over));
        again.get().busy().get()
    });
    table.excused(NotRead, "it crossed the end of the stream that is the session", |over| {
        let cut = Story::sse().connected().back_by(2).cut().wait(at_most(100, over));
        cut.request("tools/list").busy().wait(1_000).request("tools/list")
    });
    table.excused(NotRead, "a subscription's answer made the keepalive needless", |over| {
        let subscribed = Story::http().connected().wait(1_000).request("resources/subscribe");
        let ping = subscribed.serve().wait(at_most(100, over)).request("ping");
        ping.busy().wait(1_000).request("ping")
    });
    table.excused(NotRead, "a call's answer made the keepalive needless", |over| {
        let refused = Story::http().call("echo").request("ping").busy();
        let other = if over { refused.list(&["echo"]) } else { refused.succeed() };
        other.wait(1_000).request("ping")
    });
}

fn pauses(table: &mut Table) {
    table.rule("ignored-pause");
    let told = || Story::http().connected().call("echo").arrives().busy().fail();
    let straggle = |it: Story| it.wait(1_000).call("echo").arrives().busy().fail();
    table.unbound("five stragglers", |over| told().times(at_most(5, over), straggle));
    table.unbound("each call had timed out as its refusal came", |over| {
        let end = if over { ErrorKind::Refused } else { ErrorKind::Timeout };
        let refused = |it: Story| it.wait(1_000).call("echo").arrives().busy().fail_as(end);
        Story::http().connected().times(7, refused)
    });
    table.met("the client keeps the calls back", |over| {
        told().times(5, straggle).call("echo").when(over, |it| it.arrives().busy())
    });
    table.met("calls that were on their way", |over| {
        told().wait(at_most(300, over)).times(6, |it| it.call("echo").arrives().busy())
    });
    table.excused(NoReconnect, "it leaves retrying to the application", |over| {
        told().when(!over, Story::without_reconnect).times(6, straggle)
    });
    table.excused(ApplicationAsked, "a reconnect in the pause", |over| {
        told().wait(1_000).when(!over, |it| it.perform(Verb::Reconnect)).times(6, straggle)
    });
    table.excused(ApplicationAsked, "each reconnect may bring five more", |over| {
        let straggle = |it: Story| it.wait(500).call("echo").arrives().busy().fail();
        told().wait(1_000).perform(Verb::Reconnect).times(at_most(10, over), straggle)
    });

    table.rule("resumed-too-soon");
    let stream = |ms: u64| {
        Story::http().open().get().stream().send(json!({"event_id": "e1", "retry_ms": ms}))
    };
    table.met("timers may be 100 ms early", |over| {
        stream(5_000).cut().wait(at_least(4_900, over)).resume("e1")
    });
    table.met("or a quarter of a short pause", |over| {
        stream(200).cut().wait(at_least(150, over)).resume("e1")
    });
    table.unbound("the client left the stream by itself", |over| {
        stream(5_000).stream_ends(if over { "server" } else { "client" }, false).resume("e1")
    });
    table.excused(NotRead, "the network held the end of the stream", |over| {
        stream(5_000).hold(1_000).wait(at_most(0, over)).cut().wait(1_000).resume("e1")
    });
    table.excused(ReadLate, "the network held the request", |over| {
        stream(5_000).cut().wait(at_most(300, over)).hold(1_000).resume("e1")
    });
}
