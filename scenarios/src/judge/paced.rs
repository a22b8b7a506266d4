//! `paced`: attempts are bounded and fall off while failure lasts; `retry` and `Retry-After` are
//! obeyed.

use std::{collections::BTreeMap, time::Duration};

use mcp_fault_servers::{
    Action, Event as ServerEvent, Revision, Transport,
    event::{Outcome, Side},
    fault::Corrupt,
};

use super::{
    Coverage, Findings, Level, attempts, crossing,
    run::{Exchange, Operation, Run},
};
use crate::{
    model::{
        adapter::Feature,
        scenario::{Target, Verb},
    },
    support::text::format_duration,
};

/// At most `most` in any `window`, once failure has lasted for `after`.
struct Limit {
    most: usize,
    window: Duration,
    after: Duration,
}

const fn limit(most: usize, window_s: u64, after_s: u64) -> Limit {
    Limit { most, window: Duration::from_secs(window_s), after: Duration::from_secs(after_s) }
}

/// No storm at first, and later one try a minute, with room for jitter.
const FRUITLESS: [Limit; 3] = [limit(30, 10, 0), limit(100, 60, 0), limit(13, 600, 600)];
const LISTINGS: [Limit; 1] = [limit(100, 60, 0)];
const MAX_PAGES: usize = 2_000;
/// A stream that stays open this long has served its purpose, however it ends.
const LASTING_STREAM: Duration = Duration::from_secs(5);
/// Allows for a request that was already on its way, and for timers that round down.
const TOLERANCE: Duration = Duration::from_millis(100);
/// A request may arrive this long after it was given its token.
const UNDER_WAY: Duration = Duration::from_secs(1);

pub(super) fn judge(run: &Run<'_>, findings: &mut Findings) -> Coverage {
    let mut retried = false;
    for &target in run.case.servers() {
        let attempts = unprompted(run, attempts::attempts(run, target));
        retried |= !attempts.is_empty();
        // A client that is told to connect again may begin its backoff again.
        let asked = run.controls().filter(|op| op.target == target).map(|op| op.asked);
        fruitless(
            run,
            findings,
            "attempts to connect",
            &attempts,
            proofs(run, target).into_iter().chain(asked),
        );
        listings(run, target, findings);
        if run.reads_promptly(target) {
            streams(run, target, findings);
            retry_after(run, target, findings);
            retry_field(run, target, findings);
        }
    }
    // A client that stays dead has no pace to judge.
    match run.case.clients().iter().any(|&target| run.survived(target)) {
        true => Coverage::Judged,
        false if run.client.claims(Feature::Reconnect) => Coverage::of(retried),
        false => Coverage::without_reconnect(),
    }
}

/// Leaves out one of `events` for each operation that asked for it.
///
/// Connecting on demand is a fair design, so another client's calls count as asking. Ours promises
/// more.
fn unprompted(run: &Run<'_>, events: Vec<usize>) -> Vec<usize> {
    let asks = |verb| {
        verb != Verb::Close && (!run.client.is_ours() || !matches!(verb, Verb::Call | Verb::Tools))
    };
    let mut prompts = run.ops().filter(|op| asks(op.verb())).map(|op| op.asked).peekable();
    let mut is_prompted =
        |event: usize| std::iter::from_fn(|| prompts.next_if(|&asked| asked < event)).count() > 0;
    events.into_iter().filter(|&event| !is_prompted(event)).collect()
}

/// Where the server was shown to work: it served a call or answered a keepalive. A handshake shows
/// nothing.
fn proofs(run: &Run<'_>, target: Target) -> Vec<usize> {
    let knocks = run.knocks(target);
    let mut last_served = BTreeMap::new();
    let mut proofs = Vec::new();
    for exchange in run.exchanges(target) {
        let Some(method) = exchange.method() else { continue };
        let knock = knocks.partition_point(|&knock| knock <= exchange.at);
        let is_repeat = exchange.cursor().is_none() && last_served.get(method) == Some(&knock);
        let is_probe =
            method == "ping" || (is_repeat && matches!(method, "tools/list" | "server/discover"));
        let served = exchange.served().or_else(|| usable_though_damaged(run, exchange));
        if served.is_some() && exchange.cursor().is_none() {
            last_served.insert(method, knock);
        }
        // A server that does not know the probe shows by saying so that it is there.
        let error = exchange.reply.filter(|(_, sent)| !sent.damaged && exchange.result().is_none());
        let answered =
            error.filter(|_| exchange.status().is_none_or(|status| status < 300)).map(|(at, _)| at);
        proofs.extend(if is_probe {
            served.or(answered)
        } else {
            served.filter(|_| method == "tools/call")
        });
    }
    proofs
}

/// Where a request got a damaged result of which a lenient client may have made use. Only of a call
/// is it known.
fn usable_though_damaged(run: &Run<'_>, exchange: &Exchange<'_>) -> Option<usize> {
    let (at, _) = exchange.result().filter(|(_, sent)| sent.damaged)?;
    let mut since =
        run.server_events(exchange.target, exchange.at).take_while(|(index, _)| *index < at);
    let truncates = |(_, event): (usize, &ServerEvent)| {
        matches!(event, ServerEvent::Fired(fired) if fired.exchange == Some(exchange.received.exchange)
            && run.action(exchange.target, fired) == Some(&Action::Corrupt(Corrupt::Truncated)))
    };
    run.call_of(exchange).map_or_else(|| !since.any(truncates), Operation::succeeded).then_some(at)
}

/// Applies the limits to each streak of `tries` that no `fruit` interrupts.
fn fruitless(
    run: &Run<'_>,
    findings: &mut Findings,
    what: &str,
    tries: &[usize],
    fruit: impl Iterator<Item = usize>,
) {
    let mut fruit: Vec<_> = fruit.collect();
    fruit.sort_unstable();
    let fruit_before = |at: usize| fruit.partition_point(|&fruit| fruit < at);
    for streak in tries.chunk_by(|&a, &b| fruit_before(a) == fruit_before(b)) {
        enforce(run, findings, &format!("fruitless {what}"), streak, &FRUITLESS);
    }
}

fn enforce(run: &Run<'_>, findings: &mut Findings, what: &str, events: &[usize], limits: &[Limit]) {
    let breaches = limits.iter().filter_map(|limit| {
        let late =
            &events[events.partition_point(|&at| run.between(events[0], at) < limit.after)..];
        let crowd = late
            .windows(limit.most + 1)
            .find(|crowd| run.between(crowd[0], crowd[limit.most]) < limit.window)?;
        Some((limit, crowd))
    });
    let Some((limit, crowd)) = breaches.min_by_key(|(limit, crowd)| crowd[limit.most]) else {
        return;
    };
    let last = crowd[limit.most];
    let lasted = match limit.after {
        Duration::ZERO => String::new(),
        _ => format!(", after {} of failure", format_duration(run.between(events[0], crowd[0]))),
    };
    let message = format_args!(
        "{} {what} within {}{lasted}; the limit is {} in {}",
        crowd.len(),
        format_duration(run.between(crowd[0], last)),
        limit.most,
        format_duration(limit.window),
    );
    let evidence =
        crowd.iter().rev().take(3).flat_map(|&at| [Some(at), run.cause_of(at)]).flatten();
    findings.add(what, Level::Practice, message, evidence.chain([events[0]]));
}

/// Requests for a notification stream, or to resume a stream.
fn streams(run: &Run<'_>, target: Target, findings: &mut Findings) {
    let plan = run.case.server(target);
    let is_stream = |exchange: &&Exchange<'_>| {
        exchange.method() == Some("subscriptions/listen")
            || (plan.transport == Transport::Http
                && exchange.verb() == Some("GET")
                && !exchange.is_oauth())
    };
    // A server that sets `retry` has chosen the pace itself, and a client may follow it for ever.
    let follows_retry = |pair: &[&Exchange<'_>]| {
        let retry = plan.settings.retry.filter(|_| pair[0].status() == Some(200));
        retry.is_some_and(|retry| {
            run.between(pair[0].at, pair[1].at) + TOLERANCE >= retry.duration()
        })
    };
    let opens: Vec<_> = run.exchanges(target).filter(is_stream).collect();
    let lasted = |open: &Exchange<'_>| {
        let end =
            open.ended.map(|(at, ..)| at).or(open.reply.map(|(at, _)| at)).unwrap_or(run.last());
        open.status().is_none_or(|status| status == 200)
            && run.between(open.at, end) >= LASTING_STREAM
    };
    let delivered = |open: &Exchange<'_>| {
        open.resumes().is_some() && open.ended.is_some_and(|(.., complete)| complete)
    };
    // The first request of a session is part of connecting, which has its own limits.
    let knocks = run.knocks(target);
    let same_attempt = |pair: &[&Exchange<'_>]| {
        knocks.partition_point(|&knock| knock < pair[0].at)
            == knocks.partition_point(|&knock| knock < pair[1].at)
    };
    let tries = opens
        .windows(2)
        .filter(|pair| same_attempt(pair) && !follows_retry(pair))
        .map(|pair| pair[1].at);
    let fruit = opens.iter().filter(|open| lasted(open) || delivered(open)).map(|open| open.at);
    // The backoff of a stream belongs to its connection.
    let fruit = fruit.chain(run.fresh_starts(target));
    fruitless(run, findings, "requests for a stream", &tries.collect::<Vec<_>>(), fruit);
}

fn listings(run: &Run<'_>, target: Target, findings: &mut Findings) {
    let pages: Vec<_> =
        run.exchanges(target).filter(|exchange| exchange.method() == Some("tools/list")).collect();
    let starts = pages.iter().filter(|page| page.cursor().is_none()).map(|page| page.at);
    enforce(run, findings, "listings of the tools", &unprompted(run, starts.collect()), &LISTINGS);
    for listing in pages
        .chunk_by(|_, next| next.cursor().is_some())
        .filter(|listing| listing.len() > MAX_PAGES)
    {
        let message =
            format_args!("one listing of the tools asked for more than {MAX_PAGES} pages");
        let evidence = [0, MAX_PAGES - 1, MAX_PAGES].map(|page| listing[page].at);
        findings.add("pages", Level::Practice, message, evidence);
    }
}

/// The request that got `Retry-After` is not repeated before then, unless the application asks
/// again.
fn retry_after(run: &Run<'_>, target: Target, findings: &mut Findings) {
    let token = |exchange: &Exchange<'_>| {
        exchange.received.message.as_ref().and_then(|message| message.token.clone())
    };
    // Each answer to the server and each cancellation is about another request, so none repeats
    // another.
    let is_unique = |exchange: &Exchange<'_>| {
        exchange
            .received
            .message
            .as_ref()
            .is_some_and(|it| it.method.is_none() || it.cancels.is_some())
    };
    for refused in run.exchanges(target).filter(|exchange| !is_unique(exchange)) {
        let Some((told, wait)) = refused.retry_after() else { continue };
        let later =
            (refused.received.exchange + 1..).map_while(|number| run.exchange(target, number));
        let mut early = later.take_while(|later| run.between(told, later.at) + TOLERANCE < wait);
        let is_repeat = |later: &&Exchange<'_>| {
            later.at > told
                && (later.verb(), later.method(), later.is_oauth())
                    == (refused.verb(), refused.method(), refused.is_oauth())
                && (token(later), later.resumes()) == (token(refused), refused.resumes())
                && (later.verb() != Some("DELETE")
                    || later
                        .received
                        .session
                        .is_some_and(|it| Some(it) == refused.received.session))
        };
        let Some(repeat) = early.find(is_repeat) else { continue };
        let asked_again = run.ops().any(|op| {
            (told..repeat.at).contains(&op.asked) && (op.is_control() || !run.client.is_ours())
        });
        let unread = crossing::was_interrupted(run, told)
            || crossing::gave_up_on(run, refused, told)
            || crossing::lost_its_stream(run, refused, told);
        // Another entry may have another quota.
        let edited = run.was_edited(told..repeat.at);
        // The first request for a session's stream is part of connecting, and no retry.
        let for_stream = refused.method() == Some("subscriptions/listen")
            || (refused.verb() == Some("GET")
                && run.case.server(target).transport == Transport::Http);
        let anew =
            for_stream && run.fresh_starts(target).any(|start| (told..repeat.at).contains(&start));
        if !unread
            && !edited
            && !anew
            && !answers_challenge(run, refused, repeat)
            && (token(repeat).is_some() || !asked_again)
        {
            let message = format_args!(
                "the server said to retry after {}, and the client did after {}",
                format_duration(wait),
                format_duration(run.between(told, repeat.at)),
            );
            findings.add("retry-after", Level::Practice, message, [refused.at, told, repeat.at]);
        }
    }
}

/// A 401 asks for other credentials, and a request that may have them is no repeat.
fn answers_challenge(run: &Run<'_>, refused: &Exchange<'_>, repeat: &Exchange<'_>) -> bool {
    let auth = |exchange: &Exchange<'_>| exchange.received.http.as_ref()?.auth;
    let set_out = run.first_after(run.time(refused.at).saturating_sub(UNDER_WAY));
    let mut meanwhile = run
        .server_events(refused.target, set_out.min(refused.at))
        .take_while(|(at, _)| *at < repeat.at);
    refused.status() == Some(401)
        && (auth(refused) != auth(repeat)
            || meanwhile.any(|(_, event)| {
                matches!(event, ServerEvent::Grant { outcome: Outcome::Granted, .. })
            }))
}

/// A stream that carried a `retry` field is not resumed before that time has passed.
fn retry_field(run: &Run<'_>, target: Target, findings: &mut Findings) {
    let mut stream_of_event = BTreeMap::new();
    let mut retry_of_stream = BTreeMap::new();
    for (at, event) in run.server_events(target, 0) {
        match event {
            ServerEvent::Sent(sent) => {
                let Some(stream) = sent.stream else { continue };
                stream_of_event.extend(sent.event_id.as_deref().map(|id| (id, stream)));
                retry_of_stream
                    .extend(sent.retry_ms.map(|ms| (stream, (at, Duration::from_millis(ms)))));
            }
            ServerEvent::Received(received) => {
                let resumed = received
                    .http
                    .as_ref()
                    .and_then(|http| stream_of_event.get(http.last_event_id.as_deref()?));
                let Some((told, wait)) =
                    resumed.and_then(|stream| retry_of_stream.get(stream)).copied()
                else {
                    continue;
                };
                // A client that leaves a stream by itself owes no pause.
                let ended = resumed.and_then(|&stream| run.exchange(target, stream)?.ended);
                let Some((ended, Side::Server, _)) = ended.filter(|&(ended, ..)| ended < at) else {
                    continue;
                };
                let waited = run.between(ended, at);
                if waited + TOLERANCE.min(wait / 4) < wait {
                    let message = format_args!(
                        "the stream said to wait {}, and the client resumed it after {}",
                        format_duration(wait),
                        format_duration(waited)
                    );
                    // Earlier revisions leave `retry` to the SSE standard.
                    if run.case.revision == Revision::V2025_11_25 {
                        findings
                            .add("retry", Level::Must, message, [told, ended, at])
                            .cite("2025-11-25/basic/transports");
                    } else {
                        findings.add("retry", Level::Practice, message, [told, ended, at]);
                    }
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests;
