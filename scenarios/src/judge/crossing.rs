//! What a server sent may cross the client's leaving on the wire. A client is not held to what it
//! never read.

use std::time::Duration;

use mcp_fault_servers::{Event as ServerEvent, Transport, event::Side};

use super::run::{Exchange, Operation, Run};
use crate::model::{adapter::ErrorKind, history::Outcome, scenario::Verb};

/// Two things that are this close may have crossed.
const CROSSING: Duration = Duration::from_millis(100);

/// Where a call ended because it was cancelled or timed out.
pub(super) fn gave_up(run: &Run<'_>, op: &Operation<'_>) -> Option<usize> {
    let (at, Outcome::Error { kind, .. }) = op.answer? else { return None };
    let deadline = op.timeout().filter(|_| run.client.honours.contains("timeout_ms"));
    let timed_out = *kind == Some(ErrorKind::Timeout)
        || deadline.is_some_and(|it| run.between(op.asked, at) >= it);
    (timed_out || op.cancelled.is_some()).then_some(at)
}

/// Whether the client may have left `request` before what was sent on it at entry `sent` arrived.
pub(super) fn may_be_unread(run: &Run<'_>, request: &Exchange<'_>, sent: usize) -> bool {
    gave_up_on(run, request, sent)
        || was_interrupted(run, sent)
        || (run.call_of(request).is_none() && hung_up(run, request, sent))
}

/// The same, but only where the history shows a reason. Some clients hang up on every refusal, once
/// they have read it.
pub(super) fn gave_up_on(run: &Run<'_>, request: &Exchange<'_>, sent: usize) -> bool {
    if let Some(call) = run.call_of(request) {
        return gave_up(run, call).is_some_and(|at| run.between(sent, at) <= CROSSING);
    }
    // An answer to a call makes a probe needless, and so does the loss of its session. The answer
    // to one opening request settles the other.
    let is_probe =
        matches!(request.method(), Some("ping" | "server/discover" | "initialize" | "tools/list"));
    let settles = |other: &Exchange<'_>| {
        let refusal =
            other.responded.filter(|(_, responded)| responded.status >= 400).map(|(at, _)| at);
        let ends_session = other.status() == Some(404)
            && other.method() != Some("server/discover")
            && matches!(request.method(), Some("ping" | "tools/list"));
        let is_rival = |answer| {
            run.call_of(other).is_some() || ends_session || (other.at < sent && answer > request.at)
        };
        let answer = other.reply.map(|(at, _)| at).or(refusal);
        other.at != request.at
            && answer.is_some_and(|answer| are_close(run, answer, sent) && is_rival(answer))
    };
    is_probe && run.exchanges(request.target).any(settles)
}

/// Whether the application ended the connection, or the attempt, at about the time of entry `sent`.
pub(super) fn was_interrupted(run: &Run<'_>, sent: usize) -> bool {
    let interruption =
        |op: &Operation<'_>| if op.verb() == Verb::Connect { op.cancelled } else { Some(op.asked) };
    run.controls().filter_map(interruption).any(|at| are_close(run, at, sent))
}

/// Whether the server had just ended the stream that carries an HTTP+SSE session. All its requests
/// end with it.
pub(super) fn lost_its_stream(run: &Run<'_>, request: &Exchange<'_>, sent: usize) -> bool {
    let is_stream =
        |get: &&Exchange<'_>| get.verb() == Some("GET") && !get.is_oauth() && get.at <= request.at;
    let stream =
        || run.exchanges(request.target).rfind(is_stream).filter(|stream| stream.at != request.at);
    run.case.server(request.target).transport == Transport::Sse
        && stream()
            .and_then(|it| it.ended)
            .is_some_and(|(at, by, _)| by == Side::Server && are_close(run, at, sent))
}

pub(super) fn are_close(run: &Run<'_>, one: usize, other: usize) -> bool {
    run.time(one).abs_diff(run.time(other)) <= CROSSING
}

fn hung_up(run: &Run<'_>, request: &Exchange<'_>, sent: usize) -> bool {
    let mut soon = run
        .server_events(request.target, request.at)
        .take_while(|(at, _)| run.between(sent, *at) <= CROSSING);
    soon.any(|(_, event)| matches!(event, ServerEvent::Closed { conn, by: Side::Client, .. } if *conn == request.received.conn))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::{Check, story::*};
    use crate::model::{
        adapter::{ErrorKind, OpId},
        history::{Asked, Event, Outcome},
        scenario::{Target, Verb},
    };

    const EARLY: &[&str] = &["the server said to retry after 10s"];

    #[test]
    fn retry_after_binds_unless_it_crossed_the_end_of_the_attempt() {
        for (wait, found) in [(100, &[][..]), (101, EARLY)] {
            let mut story = HistoryBuilder::http();
            let id = story.ask(Asked { op: Verb::Connect, ..Asked::default() });
            let refused = story.receive(json!({"method": "initialize"}), json!(null));
            story.status(refused, 503, Some(10_000)).wait(wait).push(Event::Cancelled { id });
            story.wait(1_000).receive(json!({"method": "initialize"}), json!(null));
            story.assert_finds(Check::Paced, found);
        }
    }

    #[test]
    fn retry_after_may_cross_the_end_of_the_stream_that_is_the_session() {
        for (mut story, gap, found) in [
            (HistoryBuilder::sse(), 100, &[][..]),
            (HistoryBuilder::sse(), 101, EARLY),
            (HistoryBuilder::http(), 0, EARLY),
        ] {
            let stream = story.get(None);
            story.cut(stream).wait(gap);
            let refused = story.request("tools/list");
            story.status(refused, 429, Some(10_000)).wait(1_000).request("tools/list");
            story.assert_finds(Check::Paced, found);
        }
    }

    #[test]
    fn the_end_of_one_sessions_stream_does_not_excuse_the_next() {
        let mut story = HistoryBuilder::sse();
        let stream = story.get(None);
        let refused = story.cut(stream).get(None);
        story.status(refused, 429, Some(10_000)).wait(1_000).get(None);
        story.assert_finds(Check::Paced, EARLY);
    }

    #[test]
    fn a_probe_may_be_dropped_only_if_a_call_was_answered_meanwhile() {
        for (answered, found) in [(true, &[][..]), (false, EARLY)] {
            let mut story = HistoryBuilder::http();
            let call = story.call("echo", None);
            let refused = story.receive(json!({"method": "ping"}), json!(null));
            story.status(refused, 429, Some(10_000));
            if answered {
                story.succeed(call);
            }
            story.server(json!({"type": "closed", "conn": 1, "by": "client"}));
            story.wait(1_000).receive(json!({"method": "ping"}), json!(null));
            story.assert_finds(Check::Paced, found);
        }
    }

    #[test]
    fn what_is_sent_on_a_request_may_go_unread_for_any_of_these_reasons() {
        fn refuse(story: &mut HistoryBuilder, request: u64, status: u16) {
            story.status(request, status, None);
        }
        let reasons: [(Passage, bool); 6] = [
            (
                |story| {
                    let call = story.arrives(OpId(1));
                    refuse(story, call, 403)
                },
                true,
            ),
            (
                |story| {
                    let stream = story.get(None);
                    refuse(story, stream, 404)
                },
                true,
            ),
            (
                |story| {
                    let stream = story.get(None);
                    refuse(story, stream, 405)
                },
                false,
            ),
            (|story| _ = story.perform(Verb::Reconfigure, Outcome::Done), true),
            (|story| _ = story.succeed(OpId(1)), true),
            (|_| {}, false),
        ];
        for (reason, is_excused) in reasons {
            let mut story = HistoryBuilder::http();
            assert_eq!(story.call("echo", None), OpId(1));
            reason(&mut story);
            let probe = story.request("ping");
            let run = story.status(probe, 404, None).run();
            let probe = run.exchange(Target::Main, probe).unwrap();
            assert_eq!(super::may_be_unread(&run, probe, run.last()), is_excused);
        }
    }

    #[test]
    fn a_call_is_given_up_by_a_timeout_and_not_by_any_error() {
        for (kind, gives_up) in [(ErrorKind::Timeout, true), (ErrorKind::Unknown, false)] {
            for (wait, crossed) in [(100, true), (101, false)] {
                let mut story = HistoryBuilder::http();
                let call = story.call("echo", None);
                let refused = story.arrives(call);
                story.status(refused, 429, Some(10_000)).wait(wait);
                story
                    .answer(call, Outcome::Error { message: "lost".into(), kind: Some(kind) })
                    .arrives(call);
                story.assert_finds(Check::Paced, if gives_up && crossed { &[] } else { EARLY });
            }
        }
    }

    #[test]
    fn another_probes_reply_does_not_excuse_dropping_a_probe() {
        let mut story = HistoryBuilder::http();
        let refused = story.request("ping");
        story.status(refused, 429, Some(10_000)).list(&["echo"]).wait(1_000).request("ping");
        story.assert_finds(Check::Paced, EARLY);
    }
}
