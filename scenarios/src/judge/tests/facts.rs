//! The facts on which several checks rest.

use serde_json::json;

use super::story::Story;
use crate::model::scenario::{NetworkKind, Target};

/// How many knocks there were, and how many attempts they make.
fn knocks_and_attempts(story: &Story) -> (usize, usize) {
    let facts = story.facts();
    let attempts = &facts.server(Target::Main).attempts;
    (attempts.knocks.len(), attempts.starts.len())
}

#[test]
fn each_transport_has_its_own_knock() {
    let on_connect = |action: &str| Story::http().fault(&format!("when.on = 'connect'\n{action}"));
    let discover = |story: Story| story.request("server/discover");
    for (about, story, knocks) in [
        ("a spawn, with its handshake", Story::stdio().begin(), 1),
        ("a handshake over HTTP", Story::http().begin().get(), 1),
        ("a socket", Story::http().open(), 0),
        ("the stream of HTTP+SSE", Story::sse().begin(), 1),
        ("a GET for OAuth", Story::sse().oauth("metadata"), 0),
        ("a socket that is cut as it opens", on_connect("do.cut = {}"), 1),
        ("one that is stalled", on_connect("do.stall = {}"), 1),
        ("one that is only late", on_connect("do.stall.for = '2s'"), 0),
        ("one that is cut later", Story::http().fault("do.cut = {}"), 0),
        ("a stateless keepalive", discover(Story::http().stateless()).serve(), 0),
        (
            "one that a fault follows",
            discover(Story::http().stateless()).serve().hit("do.cut = {}"),
            0,
        ),
        ("a stateless probe that fails", discover(Story::http().stateless()).status(400), 1),
        ("a probe of an older server", discover(Story::http()).status(400), 0),
        ("a probe that is challenged", discover(Story::http()).status(401), 1),
        ("a probe that a fault hits", discover(Story::http()).hit("do.stall = {}"), 1),
    ] {
        assert_eq!(knocks_and_attempts(&story).0, knocks, "{about}");
    }
}

#[test]
fn knocks_that_belong_together_are_one_attempt() {
    let probe = |story: Story| story.request("server/discover").status(401);
    let probing_child = Story::stdio().spawn().request("server/discover").exit();
    for (about, story, attempts) in [
        ("two dials at once", Story::http().refuse().wait(100).refuse(), 1),
        ("two dials", Story::http().refuse().wait(101).refuse(), 2),
        ("a probe and its handshake", probe(Story::http()).wait(499).knock(), 1),
        ("a probe and a later handshake", probe(Story::http()).wait(500).knock(), 2),
        ("two handshakes", Story::http().knock().knock(), 2),
        ("two spawns", Story::stdio().refuse().refuse(), 2),
        ("a child that only probes, and the next", probing_child.begin(), 1),
    ] {
        assert_eq!(knocks_and_attempts(&story), (2, attempts), "{about}");
    }
}

#[test]
fn slow_knocks_are_one_attempt_while_the_client_says_that_it_is_connecting() {
    for (lag, server, state, attempts) in [
        (99, Target::Main, "connecting", 1),
        (100, Target::Main, "connecting", 2),
        (0, Target::Second, "connecting", 2),
        (0, Target::Main, "backoff", 2),
    ] {
        let said = Story::http().refuse().wait(lag).at(server).state(state).at(Target::Main);
        let found = knocks_and_attempts(&said.wait(3_000).refuse());
        assert_eq!(found, (2, attempts), "{lag} {server} {state}");
    }
}

#[test]
fn a_request_is_served_by_a_whole_result_that_its_stream_or_a_later_one_delivers() {
    let asked = || Story::http().request("ping").stream();
    for (about, story, is_served) in [
        ("a result", asked().reply(json!({})).stream_ends("server", true), true),
        ("one on a later stream", asked().cut().reply(json!({})), true),
        ("one that was cut off", asked().reply(json!({})).cut(), false),
        ("an error", asked().reply(json!({"error": -32603})), false),
        ("a damaged one", asked().answer_with(json!({"message": {}, "damaged": true})), false),
    ] {
        let served = story.facts().server(Target::Main).exchanges[0].served();
        assert_eq!(served.is_some(), is_served, "{about}");
    }
}

#[test]
fn the_likely_cause_is_the_latest_fault() {
    let story = Story::http().refuse().fault("do.cut = {}").hold(1_000).refuse();
    assert_eq!([1, 2, 4].map(|at| story.facts().cause_of(at)), [None, Some(1), Some(2)]);
}

#[test]
fn brief_latency_is_no_obstacle_and_the_second_server_has_its_own_network() {
    for (latency, is_obstacle) in [("100ms", false), ("101ms", true)] {
        let scenario = format!("second = {{}}\n[[network]]\ndo = 'latency'\nlatency = '{latency}'");
        let story = Story::http().with(&scenario).network(NetworkKind::Latency, 10_000);
        let facts = story.facts();
        let found = [Target::Main, Target::Second].map(|it| facts.unseen(facts.server(it), 0..2));
        assert_eq!(found.map(|excuse| excuse.is_some()), [is_obstacle, false], "{latency}");
    }
}

#[test]
fn an_obstacle_hides_the_client_until_its_aftermath_is_over() {
    let socket = || Story::http().open();
    let partition = socket().network(NetworkKind::Partition, 1_000).wait(9_000);
    for (about, story, lasts_ms) in [
        ("a hold", socket().hold(1_000), 100),
        ("a crash of the host", socket().network(NetworkKind::Crash, 1_000), 300_100),
        ("a partition, until its sockets close", partition.closed_by("client"), 100),
        ("a stall", socket().fault("do.stall = { what = 'reading', for = '5s' }"), 5_100),
        ("one until calm", socket().fault("do.stall.what = 'reading'").wait(1).recovery(), 100),
    ] {
        let found = [lasts_ms, lasts_ms + 1].map(|ms| {
            let story = story.clone().wait(ms).end();
            let facts = story.facts();
            facts.unseen(facts.server(Target::Main), facts.last()..facts.last()).is_some()
        });
        assert_eq!(found, [true, false], "{about}");
    }
}
