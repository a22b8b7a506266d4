//! When a stream is resumed, and how.

use mcp_fault_servers::event::Side;

use crate::{
    judge::{
        facts::{Exchange, Facts, Server, within_by},
        ledger::Ledger,
    },
    model::bounds::GRACE,
};

pub(super) fn judge(facts: &Facts<'_>, server: &Server<'_>, ledger: &mut Ledger<'_>) {
    let gets: Vec<_> = server.exchanges.iter().filter(|it| it.is_get()).collect();
    for get in &gets {
        if let Some((at, event, _)) = get.continues.filter(|(_, it, _)| it.answers.is_some())
            && !event.damaged
        {
            let message = "the client resumed a stream that had already delivered its reply";
            ledger.broken("resumed-finished", message, [at, get.at]);
        }
    }
    let is_for_a_reply = |get: &Exchange<'_>| {
        get.continues
            .and_then(|(.., first)| server.exchange(first))
            .is_some_and(|it| it.is_request())
    };
    let (resumptions, others): (Vec<_>, Vec<_>) = gets.iter().partition(|get| is_for_a_reply(get));
    ledger.met_each("resumed-without-id", resumptions.iter().map(|get: &&&Exchange<'_>| get.at));
    for request in server.exchanges.iter().filter(|it| it.is_resumable && it.is_request()) {
        match request.ended {
            Some(end) if end.complete && request.resumed_by.is_empty() => {
                ledger.met("resumed-finished", end.at)
            }
            Some(end) if !end.complete && end.by == Side::Server => {
                _ = needless_get(facts, server, &others, request, end.at, ledger);
            }
            _ => {}
        }
    }
}

/// A GET while the session's stream for notices is open can only be for the call's broken stream.
fn needless_get(
    facts: &Facts<'_>,
    server: &Server<'_>,
    gets: &[&&Exchange<'_>],
    request: &Exchange<'_>,
    cut: usize,
    ledger: &mut Ledger<'_>,
) -> Option<()> {
    let call = facts.call_of(request)?;
    let in_session = |get: &&&&Exchange<'_>| get.received.session == request.received.session;
    let open = within_by(gets, 0..cut, |get| get.at).last().filter(in_session)?;
    let later = within_by(gets, cut..call.answered().unwrap_or(usize::MAX), |get| get.at);
    let get = later.first().filter(in_session).filter(|get| get.resumes().is_none())?;
    let due = facts.after(get.at, GRACE)?;
    if open.status() == Some(200) && open.finished().is_none_or(|end| end >= due) {
        let excuse = facts.close_unseen(server, open.received.conn, get.at..due);
        let message = format_args!(
            "the stream of {call} broke, and the client's GET for it had no `Last-Event-ID`"
        );
        ledger.unmet("resumed-without-id", excuse, message, [cut, get.at]);
    }
    Some(())
}
