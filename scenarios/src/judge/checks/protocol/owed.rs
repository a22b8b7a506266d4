//! The messages that a client owes: answers to the server's requests, and cancellations.

use std::ops::Range;

use mcp_fault_servers::{event::Side, unstable::Effect};

use crate::{
    judge::{
        facts::{Facts, Operation, Question, Server},
        ledger::{Excuse, Ledger},
    },
    model::{bounds::GRACE, rule::Reason},
    support::text::format_duration,
};

pub(super) fn judge(facts: &Facts<'_>, server: &Server<'_>, ledger: &mut Ledger<'_>) {
    for question in server.questions.iter().filter(|_| !facts.case.revision.is_stateless()) {
        answer(facts, server, question, ledger);
    }
    for op in facts.calls() {
        cancellation(facts, server, op, ledger);
    }
}

/// Why the client may not have been heard in a session. Its duty arose at the start of `window`,
/// out of something that began at entry `since`.
fn unheard(
    facts: &Facts<'_>,
    server: &Server<'_>,
    session: Option<u64>,
    since: usize,
    window: Range<usize>,
) -> Option<Excuse> {
    (facts.unsettled(server.target, since..window.end))
        .or_else(|| facts.session_left(server, session, since..window.end))
        .or_else(|| facts.way_blocked(server, session, window.clone()))
        .or_else(|| facts.told_to_wait(server, window))
}

fn answer(
    facts: &Facts<'_>,
    server: &Server<'_>,
    question: &Question<'_>,
    ledger: &mut Ledger<'_>,
) -> Option<()> {
    let Question { at, sent, response } = *question;
    let method = sent.message.as_ref().filter(|_| !sent.damaged)?.method.as_deref()?;
    server.session(sent.session)?.initialized.filter(|&ready| ready < at)?;
    let rule = if method == "ping" { "ping-unanswered" } else { "request-unanswered" };
    let response = response.map(|place| &server.exchanges[place]);
    let grace = if method == "ping" { GRACE } else { GRACE + facts.case.scenario.answer_time() };
    if let Some(response) = response.filter(|it| facts.between(at, it.at) <= grace) {
        let with = match response.message().filter(|_| method == "ping") {
            Some(it) if it.error.is_some() => "an error",
            Some(it) if it.result.is_some() => "a result that is not empty",
            _ => {
                ledger.met(rule, response.at);
                return None;
            }
        };
        ledger.broken(
            rule,
            format_args!("the client answered the server's ping with {with}"),
            [at, response.at],
        );
        return None;
    }
    let due = facts.after(at, grace)?;
    let carrier = sent.stream.and_then(|stream| server.exchange(stream));
    let cut = carrier.and_then(|it| it.ended).filter(|end| !end.complete && end.at < due);
    let excuse = (unheard(facts, server, sent.session, at, at..due))
        .or_else(|| facts.maybe_not_read(carrier?, at))
        .or(cut.map(|end| Reason::NotRead.at(end.at)));
    let what = if method == "ping" { "ping".to_owned() } else { format!("request `{method}`") };
    let message = match response {
        Some(late) => format!(
            "the client answered the server's {what} only after {}",
            format_duration(facts.between(at, late.at))
        ),
        None => format!("the client never answered the server's {what}"),
    };
    ledger.unmet(rule, excuse, message, [at].into_iter().chain(response.map(|it| it.at)));
    Some(())
}

/// A client that stops waiting for a call tells the server, which may otherwise work on for
/// nothing. One that has had its result does not.
fn cancellation(
    facts: &Facts<'_>,
    server: &Server<'_>,
    op: &Operation<'_>,
    ledger: &mut Ledger<'_>,
) -> Option<()> {
    let request = facts.arrivals(op).next_back().filter(|it| it.target == server.target)?;
    if op.succeeded() && op.cancelled.is_none() {
        let end = op.answered()?;
        match request.cancelled.filter(|&at| request.served().is_some_and(|served| served < at)) {
            Some(at) => {
                let message = format_args!("{op} succeeded, and the client then cancelled it");
                ledger.broken("cancelled-finished", message, [end, at]);
            }
            None => ledger.met("cancelled-finished", end),
        }
        return None;
    }
    let gave_up = facts.gave_up(op).filter(|&at| at > request.at)?;
    let (rule, how) = if op.cancelled.is_some() {
        ("cancel-untold", "was cancelled")
    } else {
        ("timeout-untold", "timed out")
    };
    let hung_up =
        request.ended.filter(|end| end.by == Side::Client && facts.case.revision.is_stateless());
    let told = request.cancelled.or(hung_up.map(|end| end.at));
    if let Some(told) = told.filter(|&at| facts.between(gave_up, at) <= GRACE) {
        ledger.met(rule, told);
        return None;
    }
    let due = facts.after(gave_up, GRACE)?;
    let cut = request.ended.filter(|end| end.by == Side::Server && !end.complete).map(|end| end.at);
    let spoiled =
        request.hit_by(|it| matches!(it, Effect::Spoils | Effect::Confuses | Effect::Ends(_)));
    if [request.answered(), cut, spoiled].into_iter().flatten().any(|over| over < due) {
        return None;
    }
    let excuse = unheard(facts, server, request.received.session, request.at, gave_up..due);
    let message = match told {
        Some(at) => format!(
            "{op} {how}, and the client told the server only {} later",
            format_duration(facts.between(gave_up, at))
        ),
        None => format!("{op} {how}, and the client never told the server"),
    };
    ledger.unmet(rule, excuse, message, [request.at, gave_up]);
    Some(())
}
