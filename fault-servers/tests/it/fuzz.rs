//! Seeded mutations of valid traffic, against random mixes of faults.

use std::sync::atomic::{AtomicBool, Ordering};

use fastrand::Rng;
use mcp_fault_servers::{Event, Fault, Revision, Transport};
use serde_json::{Value, json};

use crate::fixture::*;

const TRIGGERS: [&str; 10] = [
    "",
    "phase = 'after'",
    "phase = 'sent'",
    "bytes = 20",
    "delay = '5ms'",
    "on = 'connect', skip = 1",
    "on = 'listen'",
    "on = 'resume'",
    "every = '20ms'",
    "tool = 'sleep'",
];
const ACTIONS: [&str; 17] = [
    "cut = {}",
    "cut.how = 'end'",
    "cut.how = 'reset'",
    "stall = {}",
    "stall = { what = 'session', for = '10ms' }",
    "stall.what = 'session'",
    "stall.what = 'connection'",
    "override.status = 503",
    "override = { id = 'null', cursor = '' }",
    "override.error.code = 1",
    "corrupt = 'duplicated'",
    "reshape = { split = 30, gap = '2ms' }",
    "inject = { fill = 5, every = '10ms' }",
    "inject.notify = 'tools-changed'",
    "mutate = 'forget-sessions'",
    "mutate.tools.add = ['t{n}']",
    "habits = { helper = true, launcher = true }",
];
const JUNK_FRAGMENTS: [&[u8]; 8] =
    [b"\r\n", b"\n", b"\xff", b"[", b"null", b"\"", b"99999999999999999999", b"{}"];

fn script(rng: &mut Rng) -> String {
    let replies = rng.choice(["sse", "json"]).unwrap();
    let mut script =
        format!("server = {{ event_ids = true, heartbeat = '50ms', replies = '{replies}' }}\n");
    for _ in 0..rng.usize(..6) {
        let (when, action) = (rng.choice(TRIGGERS).unwrap(), rng.choice(ACTIONS).unwrap());
        let fault = format!(
            "when = {{ probability = 0.4{}{when} }}\ndo.{action}\n",
            if when.is_empty() { "" } else { ", " }
        );
        if toml::from_str::<Fault>(&fault).unwrap().validate().is_ok() {
            script += &format!("[[fault]]\n{fault}");
        }
    }
    script
}

fn message(rng: &mut Rng, revision: Revision) -> Value {
    let id = rng.u64(1..6);
    let listen =
        request(id, "subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    let list = request(id, "tools/list", json!({}));
    let message = rng
        .choice([initialize(), cancel(id), call(id, "echo"), call(id, "sleep"), listen, list])
        .unwrap();
    if revision.is_stateless() { with_meta(message) } else { message }
}

fn http_request(rng: &mut Rng, transport: Transport, revision: Revision) -> String {
    let (message, session) = (message(rng, revision), rng.u8(1..3));
    let mut headers = format!("{POST_HEADERS}mcp-protocol-version: {revision}\r\n");
    for (header, value) in
        [("mcp-method", &message["method"]), ("mcp-name", &message["params"]["name"])]
    {
        headers += &format!("{header}: {}\r\n", value.as_str().unwrap_or("none"));
    }
    if message["method"] != "initialize" {
        headers += &format!("mcp-session-id: session-{session}\r\n");
    }
    let post = if transport == Transport::Sse {
        format!("/messages?session=session-{session}")
    } else {
        "/mcp".into()
    };
    let (body, len) = (message.to_string(), message.to_string().len());
    match rng.u8(..10) {
        0 => format!("GET /mcp HTTP/1.1\r\n{POST_HEADERS}\r\n"),
        1 => format!("GET /mcp HTTP/1.1\r\n{headers}\r\n"),
        2 => format!(
            "GET /mcp HTTP/1.1\r\n{headers}last-event-id: r{}-{}\r\n\r\n",
            rng.u8(..9),
            rng.u8(..9)
        ),
        3 => format!("DELETE /mcp HTTP/1.1\r\n{headers}\r\n"),
        4 => format!(
            "POST {post} HTTP/1.1\r\n{headers}transfer-encoding: chunked\r\n\r\n{len:x}\r\n\
             {body}\r\n0\r\n\r\n"
        ),
        _ => format!("POST {post} HTTP/1.1\r\n{headers}content-length: {len}\r\n\r\n{body}"),
    }
}

/// Damages one input in three.
fn mutate(rng: &mut Rng, text: String) -> Vec<u8> {
    let mut bytes = text.into_bytes();
    if rng.u8(..3) == 0 {
        let start = rng.usize(..bytes.len());
        let end = (start + rng.usize(..8)).min(bytes.len());
        bytes.splice(start..end, rng.choice(JUNK_FRAGMENTS).unwrap().iter().copied());
    }
    bytes
}

/// Plays one seed, checks that the server still serves and that it closes all it opened, and
/// returns the events.
async fn run_seed(seed: u64) -> Vec<Event> {
    let mut rng = Rng::with_seed(seed);
    let transport = *rng.choice(Transport::ALL).unwrap();
    let revision = if transport != Transport::Sse && rng.bool() { STATELESS } else { HANDSHAKE };
    let script = script(&mut rng);
    let fixture = if transport == Transport::Stdio {
        let fixture = Fixture::new(transport, revision, &script);
        let mut children = [fixture.spawn(), fixture.spawn()];
        for _ in 0..30 {
            let line = message(&mut rng, revision).to_string();
            children[rng.usize(..2)].send(&mutate(&mut rng, line)).await;
            wait(1).await;
        }
        fixture.server.calm();
        assert_has(&fixture.spawn().ask(initialize()).await, &[revision.as_str()]);
        fixture
    } else {
        let fixture = Fixture::on(transport, revision, &script);
        let mut sockets = [(); 4].map(|()| fixture.dial());
        for _ in 0..30 {
            let (socket, request) =
                (&mut sockets[rng.usize(..4)], http_request(&mut rng, transport, revision));
            if rng.bool() {
                *socket = fixture.dial();
            }
            socket.send(&mutate(&mut rng, request)).await;
        }
        fixture.server.calm();
        assert_has(&fixture.request("PUT /mcp", "", "").await.read().await, &["405"]);
        fixture
    };
    wait(1).await;
    fixture.server.crash();
    let opened =
        fixture.count(|event| matches!(event, Event::Opened { .. } | Event::SessionStarted { .. }));
    assert_eq!(
        opened,
        fixture.count(|event| matches!(event, Event::Closed { .. } | Event::SessionEnded { .. })),
        "{seed}"
    );
    fixture.events()
}

fn run_seed_in_new_runtime(seed: u64) -> Vec<Event> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    runtime.block_on(run_seed(seed))
}

#[test]
fn damaged_input_and_mixed_faults_never_break_the_server() {
    static PANICKED: AtomicBool = AtomicBool::new(false);
    let (thread, report) = (std::thread::current().id(), std::panic::take_hook());
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        // Tokio catches a panic in a task, and this test must not pass then.
        PANICKED.fetch_or(std::thread::current().id() == thread, Ordering::Relaxed);
    }));
    for seed in 0..400 {
        let events = run_seed_in_new_runtime(seed);
        assert!(!PANICKED.load(Ordering::Relaxed), "seed {seed}");
        let stored: Vec<Event> =
            serde_json::from_str(&serde_json::to_string(&events).unwrap()).unwrap();
        assert_eq!(stored, events, "seed {seed}");
    }
}

#[test]
fn a_seed_gives_the_same_events_every_time() {
    for seed in 0..30 {
        assert_eq!(run_seed_in_new_runtime(seed), run_seed_in_new_runtime(seed), "seed {seed}");
    }
}
