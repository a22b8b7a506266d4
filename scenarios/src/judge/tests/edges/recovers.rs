use super::{Reason::*, Story, Table, at_most};
use crate::model::{history::Event, scenario::Verb};

pub(super) fn rows(table: &mut Table) {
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
    table.excused(FirstConnectFailed, "not once a call has worked", |over| {
        refused().fail().when(over, |it| it.call("echo").succeed()).stays_dead()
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
