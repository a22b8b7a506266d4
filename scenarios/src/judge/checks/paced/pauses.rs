//! The pauses that a server asks for, with `Retry-After` and with a stream's `retry`.

use std::collections::HashMap;

use mcp_fault_servers::{Transport, event::Side};

use crate::{
    judge::{
        facts::{Exchange, Facts, LATENCY, Server, within},
        ledger::{Excuse, Ledger},
    },
    model::{adapter::Feature, rule::Reason, scenario::Verb},
    support::text::format_duration,
};

/// How many requests may be sent into a pause, to be refused in the same way.
const STRAGGLERS: usize = 5;

pub(super) fn judge(facts: &Facts<'_>, server: &Server<'_>, ledger: &mut Ledger<'_>) {
    repeats(facts, server, ledger);
    other_requests(facts, server, ledger);
    resumptions(facts, server, ledger);
}

/// What a request and its repeat have in common.
#[derive(PartialEq, Eq, Hash)]
struct Sameness<'a>([Option<&'a str>; 4], bool, Option<u64>);

impl<'a> Sameness<'a> {
    fn of(it: &Exchange<'a>) -> Option<Self> {
        // Each response and each cancellation is about another request, so none repeats another.
        let is_unique = it.message().is_some_and(|it| it.method.is_none() || it.cancels.is_some());
        let session = it.received.session.filter(|_| it.verb() == Some("DELETE"));
        let is_unique = is_unique || (it.verb() == Some("DELETE") && session.is_none());
        // An unknown page is neither server, and the next one that is tried is another.
        let is_unique = is_unique || !(it.is_for_mcp() || it.is_oauth());
        (!is_unique).then(|| {
            Self([it.verb(), it.method(), it.token(), it.resumes()], it.is_oauth(), session)
        })
    }
}

fn repeats(facts: &Facts<'_>, server: &Server<'_>, ledger: &mut Ledger<'_>) {
    let mut waiting: HashMap<Sameness<'_>, Vec<&Exchange<'_>>> = HashMap::new();
    for request in &server.exchanges {
        let Some(key) = Sameness::of(request)
            .filter(|_| !waiting.is_empty() || request.retry_after().is_some())
        else {
            continue;
        };
        let mut earlier = waiting.remove(&key).unwrap_or_default();
        let is_told =
            |it: &mut &Exchange<'_>| it.retry_after().is_some_and(|(told, _)| told < request.at);
        for refused in earlier.extract_if(.., is_told) {
            repeat(facts, server, refused, request, ledger);
        }
        earlier.extend(request.retry_after().map(|_| request));
        if !earlier.is_empty() {
            waiting.insert(key, earlier);
        }
    }
}

fn repeat(
    facts: &Facts<'_>,
    server: &Server<'_>,
    refused: &Exchange<'_>,
    again: &Exchange<'_>,
    ledger: &mut Ledger<'_>,
) {
    let Some((told, wait)) = refused.retry_after() else { return };
    let waited = facts.between(told, again.at);
    if waited + LATENCY >= wait {
        return ledger.met("retried-too-soon", again.at);
    }
    let (target, meanwhile) = (server.target, told..again.at);
    let mut controls = facts.controls_in(target, meanwhile.clone());
    // A call is repeated by the client alone. Anything else may be for a new operation, and another
    // entry may have another quota.
    let control = controls.find(|op| again.call.is_none() || op.verb() == Verb::Reconfigure);
    // A twin that crossed the refusal is for another open operation, or is the client's own
    // listing.
    let purposes =
        facts.open_in(target, told..told) + usize::from(again.method() == Some("tools/list"));
    let twin = (purposes > 1 && !facts.arrived_after(again.at, told)).then_some(again.at);
    let asked = facts.asked_in(target, meanwhile.clone()).first().copied().or(twin);
    let asked = asked.filter(|_| again.call.is_none() && facts.bounds.connects_on_demand);
    let is_for_stream = refused.method() == Some("subscriptions/listen")
        || (refused.is_get() && server.plan.transport == Transport::Http);
    let anew = within(&server.attempts.fresh_starts, meanwhile).first().filter(|_| is_for_stream);
    let excuse = (facts.not_read(refused, told))
        .or_else(|| facts.read_late(again, facts.time(told)))
        .or(control.map(|op| op.asked).or(asked).map(|at| Reason::ApplicationAsked.at(at)))
        .or(anew.map(|&at| Reason::NewSession.at(at)))
        .or_else(|| answers_challenge(facts, server, refused, again));
    let (wait, waited) = (format_duration(wait), format_duration(waited));
    let message =
        format_args!("the server said to retry after {wait}, and the client did after {waited}");
    ledger.unmet("retried-too-soon", excuse, message, [refused.at, told, again.at]);
}

/// A 401 asks for other credentials, and a request that may have them is no repeat.
fn answers_challenge(
    facts: &Facts<'_>,
    server: &Server<'_>,
    refused: &Exchange<'_>,
    again: &Exchange<'_>,
) -> Option<Excuse> {
    // The refused request may have set out just before the grant.
    let set_out = facts.first_from(facts.sent_from(refused));
    let has_new = refused.auth() != again.auth() || server.tokens.were_issued(set_out..again.at);
    (refused.status() == Some(401) && has_new).then_some(Reason::NewCredentials.at(again.at))
}

/// A pause holds for the other calls and handshakes too, if the server refuses those as well.
fn other_requests(facts: &Facts<'_>, server: &Server<'_>, ledger: &mut Ledger<'_>) {
    let counts = |it: &&Exchange<'_>| {
        let opens = !within(&server.attempts.starts, it.at..it.at + 1).is_empty();
        (it.call.is_some() || opens) && it.retry_after().is_some() && it.status() != Some(401)
    };
    let refused: Vec<_> = server.exchanges.iter().filter(counts).collect();
    let mut rest = &refused[..];
    while let Some((told, wait)) = rest.first().and_then(|first| first.retry_after()) {
        // A client that never read the refusal knows of no pause.
        if facts.not_read(rest[0], told).is_some() {
            rest = &rest[1..];
            continue;
        }
        let over = facts.time(told).saturating_add(wait).saturating_sub(LATENCY);
        let (during, later) =
            rest.split_at(rest.partition_point(|it| facts.time(it.at) < over).max(1));
        rest = later;
        let sent: Vec<_> =
            during.iter().filter(|it| facts.sent_from(it) > facts.time(told)).collect();
        let pause = told..facts.first_from(over);
        let Some(last) = sent.last().filter(|_| sent.len() > STRAGGLERS) else {
            let asked = facts.asked_in(server.target, pause).get(STRAGGLERS);
            ledger.met_each("ignored-pause", asked.copied());
            continue;
        };
        // Each time that the application begins anew, the client may have to be told again.
        let mut controls = facts.controls_in(server.target, pause);
        let is_explained = sent.len() <= STRAGGLERS * (1 + controls.clone().count());
        let asked = controls.next().filter(|_| is_explained);
        let leaves_it = !facts.client.claims(Feature::Reconnect);
        let excuse = (leaves_it.then_some(Reason::NoReconnect.at(told)))
            .or(asked.map(|op| Reason::ApplicationAsked.at(op.asked)));
        let message = format_args!(
            "the server asked for a pause of {}, and the client sent {} more requests in it, one \
             every {}",
            format_duration(wait),
            sent.len(),
            format_duration(facts.between(told, last.at) / sent.len() as u32),
        );
        ledger.unmet("ignored-pause", excuse, message, [told, sent[0].at, last.at]);
    }
}

/// A stream that carried a `retry` field is not resumed before that time has passed.
fn resumptions(facts: &Facts<'_>, server: &Server<'_>, ledger: &mut Ledger<'_>) {
    for get in &server.exchanges {
        let stream = get.continues.and_then(|(_, event, _)| server.exchange(event.stream?));
        let Some((stream, (told, wait))) = stream.and_then(|it| Some((it, it.retry?))) else {
            continue;
        };
        // A client that leaves a stream by itself owes no pause.
        let Some(end) = stream.ended.filter(|end| end.by == Side::Server && end.at < get.at) else {
            continue;
        };
        let waited = facts.between(end.at, get.at);
        if waited + LATENCY.min(wait / 4) >= wait {
            ledger.met("resumed-too-soon", get.at);
            continue;
        }
        let excuse = (facts.lost_on_the_way(server, stream.received.conn, end.at))
            .or_else(|| facts.read_late(get, facts.time(end.at)));
        let (wait, waited) = (format_duration(wait), format_duration(waited));
        let message = format_args!(
            "the stream said to wait {wait}, and the client resumed it after {waited}"
        );
        ledger.unmet("resumed-too-soon", excuse, message, [told, end.at, get.at]);
    }
}
