use serde_json::json;

use super::{Reason::*, Story, Table, at_least, at_most};
use crate::model::{
    adapter::Feature,
    history::{Event, Stage},
    scenario::Verb,
};

pub(super) fn rows(table: &mut Table) {
    interests(table);

    table.rule("environment-lost");
    table.unbound("every child had it", |over| {
        Story::stdio().working().exit().when(over, |it| it.push(Event::EnvironmentLost {})).begin()
    });

    table.rule("stayed-dead");
    let tried = |ms| Story::stdio().connected().recovery().probe().fail().wait(ms).probe();
    table.met("a success at the last try", |over| {
        if over { tried(900_000).fail() } else { tried(900_000).succeed() }
    });
    table.met("only while the harness has done nothing but call", |over| {
        let story = Story::stdio().connected().stays_dead();
        story.when(over, |it| it.look(&[])).probe().succeed()
    });
    table.unbound("15 minutes", |over| tried(at_most(899_999, over)).fail());
    table.excused(NoReconnect, "it does not claim it", |over| {
        Story::stdio().when(!over, Story::without_reconnect).connected().stays_dead()
    });

    let refused = || Story::stdio().ask(Verb::Connect).refuse();
    table.excused(FirstConnectFailed, "and not one that succeeded", |over| {
        (if over { refused().done() } else { refused().fail() }).stays_dead()
    });
    table.excused(FirstConnectFailed, "a connect in the background that listed no tools", |over| {
        let story = Story::stdio().claiming([Feature::ConnectsInBackground, Feature::Reconnect]);
        story.ask(Verb::Connect).begin().when(over, |it| it.list(&["echo"])).done().stays_dead()
    });
    table.excused(FirstConnectFailed, "not once a call has worked", |over| {
        refused().fail().when(over, |it| it.call("echo").succeed()).stays_dead()
    });
    table.excused(FirstConnectFailed, "even if a fresh client works afterwards", |over| {
        let dead = refused().fail().when(over, |it| it.call("echo").succeed()).stays_dead();
        dead.stage(Stage::Control).perform(Verb::Connect).call("echo").succeed()
    });
    table.excused(FirstConnectFailed, "not if it says that it will try again", |over| {
        refused().state(if over { "parked" } else { "closed" }).fail().stays_dead()
    });
    table.excused(DeclaredDesign, "each call starts a child that needs over 30 s", |over| {
        let slow = format!("server.startup = '{}ms'", at_least(30_001, over));
        Story::stdio()
            .claiming([Feature::SessionPerCall, Feature::Reconnect])
            .with(&slow)
            .working()
            .stays_dead()
    });
    table.excused(FirstConnectFailed, "not if it goes on starting the server", |over| {
        let probed = refused().fail().recovery().probe().when(over, Story::spawn).fail();
        probed.wait(900_000).probe().fail()
    });
    table.excused(FirstConnectFailed, "not for our client", |over| {
        refused().when(over, Story::ours).fail().stays_dead()
    });

    let challenged = |change: &str, status| {
        Story::logged_in().fault(&format!("do.mutate = '{change}'")).get().status(status)
    };
    table.excused(NeedsLogin, "the tokens were revoked, and not just expired", |over| {
        challenged(if over { "expire-tokens" } else { "revoke-tokens" }, 401).stays_dead()
    });
    table.excused(NeedsLogin, "the MCP server's last word was a 401", |over| {
        challenged("revoke-tokens", if over { 503 } else { 401 }).oauth("token").stays_dead()
    });
}

fn interests(table: &mut Table) {
    for (rule, verb, ending, method, wish) in [
        (
            "subscription-lost",
            Verb::Subscribe,
            Verb::Unsubscribe,
            "subscriptions/listen",
            json!({"resources": ["note://1"]}),
        ),
        (
            "log-level-lost",
            Verb::LogLevel,
            Verb::Close,
            "tools/call",
            json!({"log_level": "warning"}),
        ),
    ] {
        let asking = |story: Story, method: &str| {
            let mut message = wish.clone();
            message["method"] = method.into();
            story.request_with(message)
        };
        let granted = || Story::http().connected().perform(verb).wait(1_000);
        let anew = |story: Story| story.begin().call("echo").succeed();
        let later = |story: Story| story.wait(21_000).end();
        table.rule(rule);
        table.met("the new session is asked", |over| {
            later(anew(granted()).when(!over, |it| asking(it, "resources/subscribe")))
        });
        table.unbound("20 s", |over| anew(granted()).wait(at_most(20_000, over)).end());
        table.unbound("the application has withdrawn it", |over| {
            later(anew(granted().when(!over, |it| it.perform(ending))))
        });
        table.excused(SessionLeft, "the session ended first", |over| {
            later(anew(granted()).wait(at_most(20_000, over)).end_session())
        });
        table.excused(WayBlocked, "the network was broken", |over| {
            later(
                anew(granted())
                    .wait(at_most(20_000, over))
                    .when(over, |it| it.stage(Stage::Calm))
                    .hold(1_000),
            )
        });
        table.excused(ToldToWait, "the server asked for a pause", |over| {
            later(anew(granted()).get().when(!over, |it| it.retry_after(429, 30_000)))
        });
        table.excused(FaultNearby, "another request of the restoring hangs", |over| {
            let method = if over { "tools/list" } else { "resources/subscribe" };
            later(anew(granted()).request(method).hit("do.stall = {}"))
        });
        let stateless = || Story::http().stateless().connected().perform(verb);
        table.met("2026-07-28 names it in the request", |over| {
            let story = stateless().wait(10_000);
            later(if over { story.request(method) } else { asking(story, method) })
        });
        if verb == Verb::LogLevel {
            table.unbound("a call from before it is sent again", |over| {
                let story = Story::http().stateless().connected().call("echo").perform(verb);
                let story = story.wait(10_000);
                later(if over { story.call("echo") } else { story.back_to_op(2) }.arrives())
            });
        }
        table.unbound("that may have been on its way", |over| {
            later(stateless().wait(at_least(5_301, !over)).request(method))
        });
    }
    table.rule("subscription-lost");
    let listen = |story: Story| {
        story.request_with(json!({"method": "subscriptions/listen", "resources": ["note://1"]}))
    };
    let broken = || {
        let asking = Story::http().stateless().connected().ask(Verb::Subscribe);
        listen(asking).stream().done().wait(10_000).cut().wait(1_000).call("echo").succeed()
    };
    table.met("a stream that breaks is opened again", |over| {
        broken().when(!over, listen).wait(21_000).end()
    });
    table.unbound("within 20 s", |over| broken().wait(at_most(20_000, over)).end());
}
