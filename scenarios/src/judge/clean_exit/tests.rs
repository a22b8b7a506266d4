use serde_json::json;

use super::super::{Check, Coverage, story::*};
use crate::model::{
    history::{Asked, Event, Outcome, Stage, Usage},
    scenario::{ConfigEntry, Target, Verb},
};

#[test]
fn a_child_must_be_gone_soon_after_the_close() {
    for (stay, found) in
        [(15_000, &[][..]), (16_000, &["process 1 was still running 16s after the close"])]
    {
        let mut story = HistoryBuilder::stdio();
        story.connect().spawn(1).close().wait(stay).exit(1).wait(40_000).end();
        story.assert_finds(Check::CleanExit, found);
    }
}

#[test]
fn a_replaced_child_must_not_be_left_running() {
    for (stay, found) in
        [(15_000, &[][..]), (60_000, &["left running for 1m after the client replaced it"])]
    {
        let mut story = HistoryBuilder::stdio();
        story.spawn(1).wait(60_000).spawn(2).wait(stay).exit(1);
        story.assert_finds(Check::CleanExit, found);
    }
}

#[test]
fn another_clients_idle_socket_may_stay_but_not_its_stream() {
    for (streams, found) in
        [(false, &[][..]), (true, &["socket 1 was still open 40s after the close"])]
    {
        let mut story = HistoryBuilder::http();
        let get = story.connect().server(json!({"type": "opened", "conn": 1})).get(None);
        story.server(
            json!({"type": "responded", "exchange": get, "status": 200, "stream": streams}),
        );
        story.close().wait(40_000).end().assert_finds(Check::CleanExit, found);
    }
}

#[test]
fn a_disabled_entry_is_left_alone_until_it_is_edited_again() {
    let edit = |entry| Asked { op: Verb::Reconfigure, entry, ..Asked::default() };
    let late: &[&str] = &["16s after its entry was disabled"];
    for (wait, mended, found) in
        [(15_000, false, &[][..]), (16_000, false, late), (16_000, true, &[])]
    {
        let mut story = HistoryBuilder::stdio();
        story.ask(edit(ConfigEntry::Disabled));
        story.wait(wait);
        if mended {
            story.ask(edit(ConfigEntry::Right));
        }
        story.refuse().end().assert_finds(Check::CleanExit, found);
    }
}

#[test]
fn only_a_goodbye_may_follow_the_close() {
    for (verb, found) in
        [("DELETE", &[][..]), ("GET", &["contacted the server 1s after the close"])]
    {
        let mut story = HistoryBuilder::http();
        story.connect().close().wait(1_000).receive(json!(null), json!({"verb": verb}));
        story.assert_finds(Check::CleanExit, found);
    }
}

#[test]
fn traffic_is_fine_once_the_application_connects_again() {
    let mut story = HistoryBuilder::http();
    story.connect().close().wait(1_000).connect().get(None);
    story.assert_finds(Check::CleanExit, &[]);
}

#[test]
fn a_process_that_no_server_knows_of_is_found_too() {
    for (processes, found) in [(0, &[][..]), (2, &["still held 2 descendants"])] {
        let mut story = HistoryBuilder::stdio();
        story
            .push(Event::Usage(Usage::default()))
            .push(Event::Stage(Stage::Shutdown))
            .close()
            .wait(40_000);
        story.push(Event::Usage(Usage { processes, ..Usage::default() }));
        story.assert_finds(Check::CleanExit, found);
    }
}

fn opened(story: &mut HistoryBuilder, conn: u64) -> &mut HistoryBuilder {
    story.server(json!({"type": "opened", "conn": conn}))
}

#[test]
fn there_is_something_to_judge_only_well_after_a_close_or_a_disabling() {
    let close: Passage = |story| _ = story.spawn(1).close().exit(1);
    let close_unopened: Passage = |story| _ = story.close();
    let disable: Passage = |story| {
        _ = story.ask(Asked {
            op: Verb::Reconfigure,
            entry: ConfigEntry::Disabled,
            ..Asked::default()
        })
    };
    for (passage, wait, judged) in [
        (close, 15_001, true),
        (close, 15_000, false),
        (close_unopened, 15_001, false),
        (disable, 15_001, true),
        (disable, 15_000, false),
    ] {
        let mut story = HistoryBuilder::stdio();
        passage(&mut story);
        assert_eq!(
            story.wait(wait).recovery().end().coverage(Check::CleanExit),
            Coverage::of(judged)
        );
    }
}

#[test]
fn a_reconnect_does_not_enable_a_disabled_entry() {
    let mut story = HistoryBuilder::stdio();
    story.ask(Asked { op: Verb::Reconfigure, entry: ConfigEntry::Disabled, ..Asked::default() });
    story.perform(Verb::Reconnect, Outcome::Done).wait(16_000).refuse().end();
    story.assert_finds(Check::CleanExit, &["after its entry was disabled"]);
}

#[test]
fn in_a_pool_a_close_ends_only_its_own_server() {
    for (closed, found) in
        [(Target::Second, &[][..]), (Target::Main, &["process 1 was still running"])]
    {
        let mut story = HistoryBuilder::stdio().with(POOL);
        story.spawn(1).at(closed).close().wait(40_000).end().assert_finds(Check::CleanExit, found);
    }
}

#[test]
fn a_socket_that_the_server_has_stopped_reading_may_seem_to_stay() {
    let stays: &[&str] = &["after the close"];
    for (story, what, hit, conn, found) in [
        (HistoryBuilder::http(), "reading", Some(1), 1, &[][..]),
        (HistoryBuilder::http(), "reading", Some(2), 1, stays),
        (HistoryBuilder::http(), "reading", None, 1, &[]),
        (HistoryBuilder::http(), "reading", None, 2, stays),
        (HistoryBuilder::http(), "reply", Some(1), 1, stays),
        (HistoryBuilder::stdio(), "reading", Some(1), 1, stays),
    ] {
        let mut story = story.ours().with_fault(&format!("do.stall.what = '{what}'"));
        opened(&mut story, 1).server(json!({"type": "fired", "conn": hit}));
        if conn == 2 {
            opened(&mut story, 2);
        }
        story.close().wait(40_000).end().assert_finds(Check::CleanExit, found);
    }
}

#[test]
fn a_child_that_is_used_after_a_later_one_has_ended_was_not_replaced() {
    for (used, found) in [(true, &[][..]), (false, &["after the client replaced it"])] {
        let mut story = HistoryBuilder::stdio();
        story.spawn(1).spawn(2).exit(2);
        if used {
            story.server(json!({"type": "received", "conn": 1}));
        }
        story.wait(60_000).end().assert_finds(Check::CleanExit, found);
    }
}

#[test]
fn a_replaced_child_that_exits_must_take_its_descendants_along() {
    let mut story = HistoryBuilder::stdio();
    story
        .spawn(1)
        .spawn(2)
        .server(json!({"type": "exited", "conn": 1, "exit": {"status": 0}, "by": "client"}));
    story.wait(60_000).end().assert_finds(Check::CleanExit, &["a descendant of process 1"]);
}

#[test]
fn a_socket_may_stay_if_the_next_connect_uses_it() {
    for (used, found) in [(true, &[][..]), (false, &["socket 1 was still open"])] {
        let mut story = HistoryBuilder::http().ours();
        opened(&mut story, 1).close().connect();
        if used {
            story.get(None);
        }
        story.wait(40_000).end().assert_finds(Check::CleanExit, found);
    }
}

#[test]
fn another_clients_stream_must_end_soon_after_the_close_though_its_socket_stays() {
    for (stay, found) in [(15_000, &[][..]), (15_001, &["socket 1 was still open"])] {
        let mut story = HistoryBuilder::http();
        let get = opened(&mut story, 1).get(None);
        story.close().wait(stay).cut(get).wait(40_000).end().assert_finds(Check::CleanExit, found);
    }
}

#[test]
fn what_may_be_a_goodbye_has_fifteen_seconds_and_a_spawn_has_none() {
    let spawn: Passage = |story| _ = story.spawn(1);
    let refuse: Passage = |story| _ = story.refuse();
    let delete: Passage = |story| _ = story.receive(json!(null), json!({"verb": "DELETE"}));
    let late: &[&str] = &["contacted the server"];
    for (mut story, wait, passage, found) in [
        (HistoryBuilder::stdio(), 1_000, spawn, late),
        (HistoryBuilder::stdio(), 1_000, refuse, late),
        (HistoryBuilder::stdio(), 1_000, |story| _ = story.request("ping"), &[]),
        (HistoryBuilder::http(), 15_000, refuse, &[]),
        (HistoryBuilder::http(), 15_001, refuse, late),
        (HistoryBuilder::http(), 15_000, delete, &[]),
        (HistoryBuilder::http(), 15_001, delete, late),
    ] {
        passage(story.close().wait(wait));
        story.assert_finds(Check::CleanExit, found);
    }
}

#[test]
fn a_server_that_was_stalled_may_read_a_request_after_the_close() {
    let late: &[&str] = &["contacted the server"];
    for (fault, found) in [
        ("do.stall.for = '5s'", &[][..]),
        ("do.stall.what = 'reading'", &[]),
        ("do.stall = {}", late),
    ] {
        let mut story = HistoryBuilder::http().with_fault(fault);
        story.fault(None).close().wait(1_000).get(None);
        story.assert_finds(Check::CleanExit, found);
    }
}

fn shut_down(mut story: HistoryBuilder, wait: u64, after: Usage) -> HistoryBuilder {
    story.push(Event::Usage(Usage { processes: 1, descriptors: 3, ..Usage::default() }));
    story.push(Event::Stage(Stage::Shutdown)).close().wait(wait).push(Event::Usage(after));
    story
}

#[test]
fn leftovers_count_only_once_every_close_has_returned_and_had_its_time() {
    let left = Usage { processes: 3, ..Usage::default() };
    shut_down(HistoryBuilder::stdio(), 14_999, left).assert_finds(Check::CleanExit, &[]);
    let mut story = shut_down(HistoryBuilder::stdio(), 15_000, left);
    story.assert_finds(Check::CleanExit, &["still held 2 descendants"]);
    story.ask(Asked { op: Verb::Close, ..Asked::default() });
    story.assert_finds(Check::CleanExit, &[]);
}

#[test]
fn leftover_sockets_count_only_against_our_client_in_simulation() {
    for (story, tasks, descriptors, found) in [
        (HistoryBuilder::http().ours(), Some(0), 5, &["still held 2 sockets"][..]),
        (HistoryBuilder::http().ours(), Some(0), 3, &[]),
        (HistoryBuilder::http().ours(), None, 5, &[]),
        (HistoryBuilder::http(), Some(0), 5, &[]),
    ] {
        shut_down(story, 40_000, Usage { tasks, descriptors, ..Usage::default() })
            .assert_finds(Check::CleanExit, found);
    }
}
