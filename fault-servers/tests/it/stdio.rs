//! Faults and habits of a process.

use mcp_fault_servers::{Event, Exit, Signal, SignalTarget};
use serde_json::{Value, json};

use crate::fixture::*;

fn fault(when: &str, action: &str) -> Fixture {
    Fixture::stdio(&format!("[[fault]]\nwhen = {{ {when} }}\n{action}"))
}

fn with_habits(habits: &str) -> Fixture {
    fault("on = 'connect', nth = 1", &format!("do.habits = {{ {habits} }}"))
}

fn is_gone(fixture: &Fixture) -> bool {
    fixture.count(|event| matches!(event, Event::Closed { conn: 1, .. })) == 1
}

#[tokio::test(start_paused = true)]
async fn the_phase_decides_whether_the_tool_ran_and_replied() {
    for (phase, runs, replies) in [("before", 0, false), ("after", 1, false), ("sent", 1, true)] {
        let fixture = fault(&format!("tool = 'charge', phase = '{phase}'"), "do.cut.status = 3");
        let mut child = fixture.ready().await;
        assert_eq!(child.ask(call(1, "charge")).await.contains("charged t1"), replies, "{phase}");
        assert_eq!(
            (fixture.runs(), child.process.try_exited()),
            (runs, Some(Exit::Status(3))),
            "{phase}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn counts_survive_a_respawn_unless_they_are_per_session() {
    for (per_session, second_answers) in [(false, true), (true, false)] {
        let fixture =
            fault(&format!("tool = 'echo', nth = 1, per_session = {per_session}"), "do.cut = {}");
        assert_eq!(fixture.ready().await.ask(call(1, "echo")).await, "");
        assert_eq!(
            fixture.ready().await.ask(call(1, "echo")).await.contains("hello"),
            second_answers
        );
    }
}

#[tokio::test(start_paused = true)]
async fn skip_first_and_the_window_pick_the_matches() {
    let fixture = fault("tool = 'echo', skip = 1, first = 2, from = '1s'", "do.stall = {}");
    let mut child = fixture.ready().await;
    let mut answered = Vec::new();
    for id in 1..=6 {
        answered.push(child.ask(call(id, "echo")).await.contains("hello"));
        wait(600).await;
    }
    assert_eq!(answered, [true, true, true, false, false, true]);
}

#[tokio::test(start_paused = true)]
async fn an_outage_ends_processes_and_refuses_spawns_until_it_is_over() {
    let fixture = fault("at = '1s'", "do.outage.for = '1m'");
    let child = fixture.ready().await;
    wait(1_000).await;
    assert_eq!(child.process.try_exited(), Some(Exit::Status(1)));
    assert!(fixture.server.spawn().is_err());
    wait(60_000).await;
    fixture.ready().await;
}

#[tokio::test(start_paused = true)]
async fn a_silent_process_is_dropped_at_calm_and_nothing_fires_afterwards() {
    let fixture = fault("tool = 'echo'", "do.stall.what = 'session'");
    let mut child = fixture.ready().await;
    assert_eq!(
        child.ask(call(1, "echo")).await + &child.ask(request(2, "ping", json!({}))).await,
        ""
    );
    fixture.server.calm();
    assert_eq!(child.process.exited().await, Exit::Status(0));
    assert_has(&fixture.ready().await.ask(call(1, "echo")).await, &["hello"]);
    assert_eq!(fixture.runs(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_slow_start_answers_what_was_queued() {
    let mut child = Fixture::stdio("server.startup = '2s'").spawn();
    assert_eq!(child.ask(initialize()).await, "");
    wait(2_000).await;
    assert_has(&child.read().await, &["protocolVersion"]);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_call_gets_no_reply() {
    let mut child = Fixture::stdio("").ready().await;
    child.ask(call(1, "sleep")).await;
    child.ask(call(2, "sleep")).await;
    child.ask(cancel(1)).await;
    wait(1_000).await;
    let replies = child.read().await;
    assert!(replies.contains("slept t2") && !replies.contains("slept t1"), "{replies}");
}

#[tokio::test(start_paused = true)]
async fn a_process_that_ignores_eof_and_sigterm_needs_sigkill() {
    let fixture = with_habits("ignore_eof = true, ignore_term = true");
    let mut child = fixture.ready().await;
    child.stdin = None;
    child.process.signal(Signal::Term, SignalTarget::Group);
    wait(1_000).await;
    assert!(!is_gone(&fixture));
    child.process.signal(Signal::Kill, SignalTarget::Leader);
    assert!(is_gone(&fixture));
}

#[tokio::test(start_paused = true)]
async fn killing_a_launcher_leaves_the_server() {
    let fixture = with_habits("launcher = true");
    let mut child = fixture.ready().await;
    child.process.signal(Signal::Kill, SignalTarget::Leader);
    assert_eq!(child.process.exited().await, Exit::Signal(Signal::Kill));
    assert_has(&child.ask(call(1, "echo")).await, &["hello"]);
    child.process.signal(Signal::Term, SignalTarget::Group);
    assert!(is_gone(&fixture));
}

#[tokio::test(start_paused = true)]
async fn a_helper_keeps_stdout_open_after_the_server_exits() {
    let fixture = with_habits("helper = true");
    let mut child = fixture.ready().await;
    child.stdin = None;
    assert_eq!(child.process.exited().await, Exit::Status(0));
    assert!(!child.stdout_is_closed() && !is_gone(&fixture));
    child.process.signal(Signal::Term, SignalTarget::Group);
    wait(1).await;
    assert!(child.stdout_is_closed());
}

#[tokio::test(start_paused = true)]
async fn a_lock_keeps_others_out_while_its_holder_lives() {
    let fixture = with_habits("lock = true");
    let holder = fixture.ready().await;
    assert_eq!(fixture.spawn().process.exited().await, Exit::Status(1));
    holder.process.signal(Signal::Kill, SignalTarget::Leader);
    fixture.ready().await;
}

#[tokio::test(start_paused = true)]
async fn closing_stdout_leaves_the_process_alive() {
    let mut child = fault("tool = 'echo'", "do.cut.how = 'close'").ready().await;
    child.ask(call(1, "echo")).await;
    assert!(child.stdout_is_closed() && child.process.try_exited().is_none());
}

#[tokio::test(start_paused = true)]
async fn unread_stderr_holds_up_the_reply() {
    let mut child =
        fault("tool = 'echo'", "do.inject = { fill = 200_000, stderr = true }").ready().await;
    assert_eq!(child.ask(call(1, "echo")).await, "");
    assert_eq!(drain(&mut child.stderr).await.len(), 200_001);
    assert_has(&child.read().await, &["hello"]);
}

#[tokio::test(start_paused = true)]
async fn an_endless_line_ends_at_calm() {
    let fixture = fault("tool = 'echo', phase = 'sent'", "do.inject = { fill = 10, every = '1s' }");
    let mut child = fixture.ready().await;
    assert!(child.ask(call(1, "echo")).await.ends_with("}\nxxxxxxxxxx"));
    wait(2_000).await;
    fixture.server.calm();
    wait(5_000).await;
    assert_eq!(child.read().await, "x".repeat(20) + "\n");
}

#[tokio::test(start_paused = true)]
async fn a_trickled_reply_arrives_whole_in_the_end() {
    let mut child = fault("tool = 'echo'", "do.reshape = { split = 10, gap = '1s' }").ready().await;
    let start = child.ask(call(1, "echo")).await;
    assert_eq!(start.len(), 10);
    wait(10_000).await;
    let reply: Value = serde_json::from_str(&(start + &child.read().await)).unwrap();
    assert_eq!(reply["result"]["content"][0]["text"], "hello");
}

#[tokio::test(start_paused = true)]
async fn corrupted_replies_do_not_parse_and_are_marked() {
    for how in ["truncated", "invalid-utf8", "deeply-nested"] {
        let fixture = fault("tool = 'echo'", &format!("do.corrupt = '{how}'"));
        let reply = fixture.ready().await.ask(call(1, "echo")).await;
        assert!(
            reply.contains('\u{fffd}') || serde_json::from_str::<Value>(&reply).is_err(),
            "{how}"
        );
        assert_eq!(
            fixture.count(|event| matches!(event, Event::Sent(sent) if sent.damaged)),
            1,
            "{how}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_made_up_cursor_leads_to_the_true_next_page() {
    let fixture = Fixture::stdio(
        "server.page_size = 2\n[[fault]]\nwhen = { method = 'tools/list', paged = false }\n\
         do.override.cursor = ''",
    );
    let mut child = fixture.ready().await;
    assert_has(&child.ask(request(1, "tools/list", json!({}))).await, &["\"nextCursor\":\"\""]);
    let last = child.ask(request(2, "tools/list", json!({"cursor": ""}))).await;
    assert!(last.contains("charge") && !last.contains("nextCursor"), "{last}");
}

#[tokio::test(start_paused = true)]
async fn a_client_that_ignores_a_ping_is_dropped() {
    let mut child = Fixture::stdio("server.ping_every = '1s'").ready().await;
    wait(1_000).await;
    assert_has(&child.read().await, &["ping-1"]);
    child.ask(json!({"jsonrpc": "2.0", "id": "ping-1", "result": {}})).await;
    wait(1_000).await;
    assert_eq!(child.process.try_exited(), None);
    wait(1_000).await;
    assert_eq!(child.process.try_exited(), Some(Exit::Status(0)));
}

#[tokio::test(start_paused = true)]
async fn a_process_stops_reading_when_too_much_of_its_output_is_unread() {
    let fixture = fault("tool = 'echo'", &format!("do.reshape.pad = {}", 48 << 20));
    let mut child = fixture.ready().await;
    for id in 1..=5 {
        child.send(call(id, "echo").to_string().as_bytes()).await;
        wait(1).await;
    }
    assert_eq!(fixture.runs(), 3);
}
