//! What counts as an attempt to reach a server. Several checks must agree on it.

use std::time::Duration;

use mcp_fault_servers::{
    Action, Event as ServerEvent, Transport,
    fault::{On, Stall},
};

use super::run::{Exchange, Run};
use crate::model::{adapter::Feature, history::Event, scenario::Target};

/// One attempt may knock several times: a probe of the era, then a handshake, each on its own
/// socket.
const KNOCKS_PER_ATTEMPT: usize = 4;
const ATTEMPT_LENGTH: Duration = Duration::from_millis(500);
const REPORT_LAG: Duration = Duration::from_millis(100);

/// Each spawn, each handshake over HTTP, and each connection that was refused or lost on the way.
pub(super) fn knocks(run: &Run<'_>, target: Target) -> Vec<usize> {
    let transport = run.case.server(target).transport;
    let is_knock = |event: &Event| match event {
        Event::Unreachable {} | Event::Server(ServerEvent::Refused) => true,
        Event::Server(ServerEvent::Opened { .. }) => transport == Transport::Stdio,
        // A socket that is cut or stalled as it opens never gets as far as a handshake.
        Event::Server(ServerEvent::Fired(fired)) => {
            let fault = run.case.server(target).faults.get(fired.fault);
            transport != Transport::Stdio
                && fired.conn.is_some()
                && fault.is_some_and(|fault| {
                    fault.when.on == On::Connect
                        && !matches!(
                            fault.action,
                            Action::Mutate(_) | Action::Stall(Stall { lasting: Some(_), .. })
                        )
                })
        }
        Event::Server(ServerEvent::Received(received)) => run
            .exchange(target, received.exchange)
            .is_some_and(|exchange| opens(run, transport, exchange)),
        _ => false,
    };
    (0..run.entries.len())
        .filter(|&at| run.entries[at].server == target && is_knock(&run.entries[at].event))
        .collect()
}

fn opens(run: &Run<'_>, transport: Transport, exchange: &Exchange<'_>) -> bool {
    match (transport, exchange.method()) {
        (Transport::Stdio, _) => false,
        (Transport::Sse, _) => exchange.verb() == Some("GET") && !exchange.is_oauth(),
        (_, Some("initialize")) => !run.case.revision.is_stateless(),
        // `server/discover` is also the stateless keepalive, so it counts only where it met
        // trouble.
        (_, Some("server/discover")) => {
            let legacy = !run.case.revision.is_stateless();
            exchange.fault.is_some()
                || exchange.status() == Some(401)
                || (!legacy && exchange.served().is_none())
        }
        _ => false,
    }
}

/// The first knock of each attempt, for judging clients whose way of connecting we do not know.
pub(super) fn attempts(run: &Run<'_>, target: Target) -> Vec<usize> {
    let mut attempts: Vec<usize> = Vec::new();
    let mut knocked = 0;
    for &knock in run.knocks(target) {
        let continues = attempts.last().is_some_and(|&first| {
            run.between(first, knock) < ATTEMPT_LENGTH || was_connecting(run, target, first, knock)
        });
        if continues && knocked < KNOCKS_PER_ATTEMPT {
            knocked += 1;
        } else {
            attempts.push(knock);
            knocked = 1;
        }
    }
    attempts
}

/// Whether the client says that it was on one attempt from entry `first` to entry `last`.
fn was_connecting(run: &Run<'_>, target: Target, first: usize, last: usize) -> bool {
    let state = |at: usize| match &run.entries[at].event {
        Event::State(state) if run.entries[at].server == target => Some((at, state)),
        _ => None,
    };
    // A report may lag its knock a little.
    let is_same = |(at, state): (usize, &String)| {
        state == "connecting" && run.between(first, at) < REPORT_LAG
    };
    run.client.claims(Feature::States) && (0..last).rev().find_map(state).is_some_and(is_same)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::story::*, *};

    #[test]
    fn a_socket_that_a_fault_meets_as_it_opens_is_a_knock() {
        const CUT: &str = "when.on = 'connect'\ndo.cut = {}";
        for (story, fault, conn, count) in [
            (HistoryBuilder::http(), CUT, Some(1), 1),
            (HistoryBuilder::http(), CUT, None, 0),
            (HistoryBuilder::stdio(), CUT, Some(1), 0),
            (HistoryBuilder::http(), "do.cut = {}", Some(1), 0),
            (
                HistoryBuilder::http(),
                "when.on = 'connect'\ndo.mutate = 'forget-sessions'",
                Some(1),
                0,
            ),
        ] {
            let mut story = story.with_fault(fault);
            story.server(json!({"type": "fired", "conn": conn}));
            assert_eq!(knocks(&story.run(), Target::Main).len(), count, "{fault} {conn:?}");
        }
    }

    #[test]
    fn each_transport_has_its_own_opening_request() {
        let initialize = json!({"method": "initialize"});
        for (mut story, message, http, count) in [
            (HistoryBuilder::http(), &initialize, json!({"verb": "POST"}), 1),
            (HistoryBuilder::stdio(), &initialize, json!(null), 0),
            (HistoryBuilder::sse(), &initialize, json!({"verb": "POST"}), 0),
            (HistoryBuilder::sse(), &json!(null), json!({"verb": "GET"}), 1),
            (HistoryBuilder::sse(), &json!(null), json!({"verb": "GET", "oauth": "metadata"}), 0),
        ] {
            story.receive(message.clone(), http.clone());
            assert_eq!(knocks(&story.run(), Target::Main).len(), count, "{message} {http}");
        }
    }

    #[test]
    fn a_discover_is_a_knock_only_where_it_met_trouble() {
        for (mut story, status, hit, count) in [
            (HistoryBuilder::http().stateless(), 200, false, 0),
            (HistoryBuilder::http().stateless(), 200, true, 1),
            (HistoryBuilder::http().stateless(), 400, false, 1),
            (HistoryBuilder::http(), 400, false, 0),
            (HistoryBuilder::http(), 401, false, 1),
        ] {
            let discover = story.request("server/discover");
            story.fault(hit.then_some(discover)).status(discover, status, None);
            if status == 200 {
                story.reply(discover, json!({"id": 1}));
            }
            assert_eq!(knocks(&story.run(), Target::Main).len(), count, "{status} {hit}");
        }
    }

    #[test]
    fn knocks_within_half_a_second_are_one_attempt() {
        for (gap, count) in [(499, 1), (500, 2)] {
            let mut story = HistoryBuilder::http();
            story.refuse().wait(gap).refuse();
            assert_eq!(attempts(&story.run(), Target::Main).len(), count);
        }
    }

    #[test]
    fn slow_knocks_are_one_attempt_while_the_client_says_that_it_is_connecting() {
        for (mut story, lag, server, state, count) in [
            (HistoryBuilder::http().ours(), 99, Target::Main, "connecting", 1),
            (HistoryBuilder::http().ours(), 100, Target::Main, "connecting", 2),
            (HistoryBuilder::http().ours(), 0, Target::Second, "connecting", 2),
            (HistoryBuilder::http().ours(), 0, Target::Main, "backoff", 2),
            (HistoryBuilder::http(), 0, Target::Main, "connecting", 2),
        ] {
            story.refuse().wait(lag).at(server).state(state).at(Target::Main).wait(3_000).refuse();
            assert_eq!(
                attempts(&story.run(), Target::Main).len(),
                count,
                "{lag} {server:?} {state}"
            );
        }
    }
}
