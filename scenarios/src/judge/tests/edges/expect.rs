use super::{Reason::*, Story, Table, at_least, at_most};
use crate::model::{
    adapter::{ErrorKind, Feature},
    scenario::Target,
};

fn expecting(keys: &str) -> Story {
    Story::stdio().ours().with(&format!("expect = [{{ {keys} }}]"))
}

pub(super) fn rows(table: &mut Table) {
    steps(table);
    table.excused(Reconnecting, "until it is back from the drop that set the scene", |over| {
        let dropped = Story::http().dropped_to_set_the_scene();
        let story = dropped.when(over, |it| it.call("echo").succeed());
        story.step("do = 'call', ends = 'ok', everyone = true").fail()
    });
    table.excused(DeclaredDesign, "the step waited its turn", |over| {
        let story = Story::http().claiming([Feature::OperationsInTurn]);
        let late = story.wait(at_least(1_101, over));
        late.step("at = '1s', do = 'call', ends = 'ok', everyone = true").fail()
    });
    counts(table);

    table.rule("state");
    let parks = || expecting("state = 'parked', at = '10s'");
    table.met("the one last reported by its instant", |over| {
        parks().wait(at_most(10_000, over)).state("parked").linger()
    });
    table.unbound("the run ended before its instant", |over| {
        parks().wait(at_most(10_000, over)).state("backoff")
    });
    table.unbound("only a client that reports its states", |over| {
        let story = expecting("state = 'parked', at = '10s', everyone = true");
        story.claiming(over.then_some(Feature::States)).linger()
    });
}

fn steps(table: &mut Table) {
    let call = |keys: &str| Story::stdio().ours().step(&format!("do = 'call', {keys}"));
    table.rule("step");
    table.met("`within`", |over| call("within = '1s'").wait(at_most(1_000, over)).fail());
    table.unbound("`within`, for a call that is still open", |over| {
        call("within = '1s'").wait(at_most(1_000, over)).end()
    });
    table.met("`ends`", |over| call(if over { "ends = 'ok'" } else { "ends = 'error'" }).fail());
    table.met("the kind of the error", |over| {
        call("ends = 'timeout'").fail_as(if over { ErrorKind::Unknown } else { ErrorKind::Timeout })
    });
    table.met("another client may name no kind", |over| {
        call("ends = 'timeout', everyone = true").when(!over, Story::without_reconnect).fail()
    });
    table.met("`says`, in any case", |over| {
        call(if over { "says = '503'" } else { "says = 'LOST'" }).fail()
    });
    table.met("`sees`, in any order", |over| {
        let look = Story::stdio().ours().step("do = 'tools', sees = ['b', 'a']");
        look.sees(if over { &["a"] } else { &["a", "b"] })
    });
    table.unbound("another client, unless it says `everyone`", |over| {
        Story::stdio().step(&format!("do = 'call', ends = 'ok', everyone = {over}")).fail()
    });
}

fn counts(table: &mut Table) {
    table.rule("count");
    let parks_after = |attempts| {
        let story = expecting("count = 'attempts', before = 'parked', exactly = 6");
        story.times(attempts, |it| it.refuse().wait(1_000)).state("parked").refuse().end()
    };
    table.met("too many before a state", |over| parks_after(at_most(6, over)));
    table.met("too few before a state", |over| parks_after(at_least(6, over)));
    table.unbound("our policy does not bind another client", |over| {
        parks_after(7).when(!over, Story::without_reconnect)
    });
    table.unbound("too few, only once the run is complete", |over| {
        expecting("count = 'runs', at_least = 1").refuse().when(over, Story::end)
    });
    table.unbound("a state that never came, only once the run is complete", |over| {
        let story = expecting("count = 'runs', before = 'parked', at_most = 1");
        story.at(Target::Second).state("parked").when(over, Story::end)
    });
    let window = |bound: String| {
        let story = expecting(&format!("count = 'attempts', from = '2s', until = '4s', {bound}"));
        story.times(5, |it| it.wait(1_000).refuse()).end()
    };
    table.met("`at_most`, in a window", |over| window(format!("at_most = {}", at_least(3, over))));
    table.met("`at_least`, in a window", |over| window(format!("at_least = {}", at_most(3, over))));
    for (keys, count) in [
        ("count = 'requests'", 5),
        ("count = 'requests', method = 'tools/call'", 3),
        ("count = 'requests', verb = 'GET'", 1),
        ("count = 'runs'", 3),
        ("count = 'runs', tool = 'charge'", 0),
        ("count = 'successes'", 2),
        ("count = 'failures'", 1),
        ("count = 'states'", 2),
        ("count = 'states', state = 'serving'", 1),
        ("count = 'logins'", 1),
        ("count = 'refreshes'", 1),
    ] {
        table.met(keys, |over| {
            let expect = format!("expect = [{{ {keys}, exactly = {} }}]", at_most(count, over));
            let story = Story::http().ours().with(&expect).state("connecting").state("serving");
            let called = story.times(2, |it| it.call("echo").succeed()).call("echo").fail();
            let other = called.probe().succeed().list(&["echo"]).get().login().refresh("granted");
            other.at(Target::Second).call("echo").succeed().end()
        });
    }
}
