//! `settles`: every operation ends by its deadline, and soon after a failure that the client could
//! see.

use std::time::Duration;

use mcp_fault_servers::{Event as ServerEvent, Transport, event::Grant};

use super::{
    Coverage, Findings, Level,
    bounds::{self, PROMPTLY},
    crossing,
    run::{Exchange, Operation, Run},
};
use crate::{
    model::{
        adapter::Feature,
        history::Event,
        scenario::{Target, Verb},
    },
    support::text::format_duration,
};

/// A client that tries the server again this soon after a failure may be holding the call to send
/// it again.
const RETRYING: Duration = Duration::from_secs(75);

pub(super) fn judge(run: &Run<'_>, findings: &mut Findings) -> Coverage {
    let closes: Vec<_> = run.ops().filter(|op| op.verb() == Verb::Close).collect();
    for op in run.ops() {
        let end = op.answered().unwrap_or(run.last());
        // A connect begins anew when the application asks for that.
        let restarts = run
            .controls()
            .take_while(|_| op.verb() == Verb::Connect)
            .filter(|other| matches!(other.verb(), Verb::Reconnect | Verb::Reconfigure));
        let began =
            restarts.map(|other| other.asked).filter(|at| (op.asked..end).contains(at)).last();
        let took = run.between(began.unwrap_or(op.asked), end);
        if took <= PROMPTLY.min(op.timeout().unwrap_or(PROMPTLY)) {
            continue;
        }
        let fate = if op.answer.is_some() { "ended only" } else { "was still open" };
        let trail = || {
            [op.asked]
                .into_iter()
                .chain(op.answered())
                .chain(run.arrivals(op).last().and_then(|last| last.fault))
        };
        let overstayed = |since: &usize| *since > op.asked && run.between(*since, end) > PROMPTLY;

        let allowed = bounds::allowed(op.verb(), op.timeout(), op.takes(), run.client);
        let closed = closes
            .iter()
            .filter(|close| close.target == op.target)
            .filter_map(|close| close.answered());
        if let Some(failure) = missed_failure(run, op, end) {
            let waited = format_duration(run.between(failure, end));
            let message =
                format_args!("{op} {fate} {waited} after a failure that the client could see");
            findings.add("failure", Level::Practice, message, trail().chain([failure]));
        } else if let Some(close) = closed.chain(op.cancelled).find(overstayed) {
            let what =
                if Some(close) == op.cancelled { "it was cancelled" } else { "the client closed" };
            let message = format_args!(
                "{op} {fate} {} after {what}",
                format_duration(run.between(close, end))
            );
            findings.add("abandoned", Level::Practice, message, trail().chain([close]));
        } else if took > allowed
            && (allowed < bounds::CEILING || took > allowed + in_logins(run, op, end))
        {
            let message = format_args!(
                "{op} {fate} after {}; it may take {}",
                format_duration(took),
                format_duration(allowed)
            );
            let evidence = trail().chain(run.cause_of(end));
            if allowed >= bounds::CEILING && op.verb() != Verb::Close {
                let page = run.page("basic/lifecycle", "basic/patterns/cancellation");
                findings.add("no-timeout", Level::Should, message, evidence).cite(page);
            } else {
                findings.add("late", Level::Practice, message, evidence);
            }
        }
    }
    Coverage::of(run.ops().any(|op| op.step.is_some()))
}

/// How long the operation waited for its user to log in.
fn in_logins(run: &Run<'_>, op: &Operation<'_>, end: usize) -> Duration {
    let is_login = |at: usize| matches!(run.entries[at].event, Event::Login {});
    let is_done = |at: usize| {
        matches!(
            run.entries[at].event,
            Event::Server(ServerEvent::Grant { grant: Grant::Authorize, .. })
        )
    };
    let turns = (op.asked..end)
        .filter(|&at| run.entries[at].server == op.target && (is_login(at) || is_done(at)));
    let turns: Vec<_> = turns.chain([end]).collect();
    let logins = turns.windows(2).filter(|pair| is_login(pair[0]));
    logins.map(|pair| run.between(pair[0], pair[1]).min(bounds::LOGIN)).sum()
}

/// The failure of the call's last arrival, if the call then stayed open with nothing being done
/// about it.
fn missed_failure(run: &Run<'_>, op: &Operation<'_>, end: usize) -> Option<usize> {
    let exchange = run.arrivals(op).last()?;
    let failure = visible_failure(run, exchange).filter(|&failure| failure < end)?;
    let idle_since = resumed_until(run, exchange, failure, end)?;
    let told_to_wait = pause_after(run, exchange.target, idle_since);
    if run.between(idle_since, end) <= PROMPTLY + told_to_wait + retry_field(run, exchange) {
        return None;
    }
    // A call that is safe to repeat may wait for the reconnect, but not beyond it.
    let repeatable =
        !op.has_side_effects() || exchange.was_declined() || run.case.revision.is_stateless();
    // It may have been sent again unseen, or be waiting for another server.
    if repeatable && (run.was_edited(op.asked..end) || !run.reads_promptly(exchange.target)) {
        return None;
    }
    let soon = |&knock: &usize| {
        (knock > failure || crossing::are_close(run, knock, failure))
            && knock > exchange.at
            && run.between(failure, knock) <= RETRYING + told_to_wait
    };
    let mut knocks = run.knocks(exchange.target).to_vec();
    knocks.extend(run.fresh_starts(exchange.target));
    knocks.sort_unstable();
    if repeatable && knocks.iter().any(soon) {
        let last = *knocks.iter().rfind(|&&knock| knock < end)?;
        let later =
            run.exchanges(exchange.target).filter(|later| run.time(later.at) >= run.time(last));
        // A handshake is enough only if the client then asks for nothing that it might be waiting
        // for.
        let asked =
            later.filter(|later| later.received.message.as_ref().is_some_and(|it| it.id.is_some()));
        let answers =
            asked.take_while(|later| run.between(later.at, end) > PROMPTLY).map(Exchange::served);
        let is_back =
            answers.last().flatten().is_some_and(|back| run.between(back, end) > PROMPTLY);
        return is_back.then_some(failure);
    }
    // A close hides whether the client was about to reconnect.
    let mut closes =
        run.controls().filter(|close| close.verb() == Verb::Close && close.target == op.target);
    let is_cut_short =
        run.client.claims(Feature::Reconnect) && closes.any(|close| soon(&close.asked));
    (!repeatable || !is_cut_short).then_some(failure)
}

/// How far beyond entry `at` a `Retry-After` reaches. A client may take one for the whole server.
fn pause_after(run: &Run<'_>, target: Target, at: usize) -> Duration {
    let pauses = run.exchanges(target).filter_map(Exchange::retry_after);
    let ends = pauses
        .filter(|&(told, _)| run.between(at, told) <= PROMPTLY)
        .map(|(told, wait)| run.time(told) + wait);
    ends.max().unwrap_or_default().saturating_sub(run.time(at))
}

/// Where the client was shown that this request would get no reply.
fn visible_failure(run: &Run<'_>, exchange: &Exchange<'_>) -> Option<usize> {
    if !run.is_network_sound(exchange.target) || exchange.served().is_some() {
        return None;
    }
    if let Some((at, responded)) = exchange.responded
        && responded.status >= 400
    {
        // With OAuth these ask for a refresh or a login, which may take minutes.
        let is_challenge =
            matches!(responded.status, 401 | 403) && run.case.server(exchange.target).uses_oauth();
        return (!is_challenge).then_some(at);
    }
    let received = exchange.received;
    match run.case.server(exchange.target).transport {
        Transport::Http => exchange.ended.filter(|(_, _, complete)| !complete).map(|(at, ..)| at),
        transport => {
            run.server_events(exchange.target, exchange.at).find_map(|(at, event)| match event {
                ServerEvent::Exited { conn, .. } => (*conn == received.conn).then_some(at),
                // A session that is only forgotten gives no sign; the end of its stream does.
                ServerEvent::StreamEnded { exchange: stream, .. }
                    if transport == Transport::Sse =>
                {
                    let carried = |other: &Exchange<'_>| {
                        other.reply.is_some_and(|(_, sent)| {
                            sent.stream == Some(*stream) && sent.session == received.session
                        })
                    };
                    let is_get = run.exchange(exchange.target, *stream)?.verb() == Some("GET");
                    (is_get && run.exchanges(exchange.target).any(carried)).then_some(at)
                }
                _ => None,
            })
        }
    }
}

/// The end of the client's tries to resume a stream. `None` if one was still open.
fn resumed_until(
    run: &Run<'_>,
    exchange: &Exchange<'_>,
    failure: usize,
    end: usize,
) -> Option<usize> {
    let mut resumes = run
        .exchanges(exchange.target)
        .filter(|get| get.resumes().is_some() && (failure..end).contains(&get.at));
    resumes.try_fold(failure, |latest, get| match get.status() {
        Some(400..) => Some(latest.max(get.at)),
        _ => get.ended.map(|(at, ..)| at).filter(|&at| at < end).map(|at| latest.max(at)),
    })
}

fn retry_field(run: &Run<'_>, exchange: &Exchange<'_>) -> Duration {
    run.case.server(exchange.target).settings.retry.map(Duration::from).unwrap_or_default()
}

#[cfg(test)]
mod tests;
