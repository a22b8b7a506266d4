//! Following the authorization server's state: a missing scope, a forgotten client, a dead token.

use mcp_fault_servers::event::{Auth, Grant, Outcome};

use crate::{
    judge::{
        facts::{Exchange, Facts, Operation, Server, within},
        ledger::Ledger,
    },
    support::text::format_duration,
};

/// How often a client may send a refresh token that is refused each time.
const REFUSED_REFRESHES: usize = 20;

pub(super) fn judge(
    facts: &Facts<'_>,
    server: &Server<'_>,
    requests: &[Exchange<'_>],
    ledger: &mut Ledger<'_>,
) {
    step_up(facts, server, requests, ledger);
    registration(requests, ledger);
    dead_token(facts, server, requests, ledger);
}

/// A client may fail the call that met the 403, as long as a later one can work.
fn step_up(
    facts: &Facts<'_>,
    server: &Server<'_>,
    requests: &[Exchange<'_>],
    ledger: &mut Ledger<'_>,
) -> Option<()> {
    let is_refused = |it: &&Exchange<'_>| {
        it.auth() == Some(Auth::LacksScope)
            && it.status() == Some(403)
            && it.responded.is_some_and(|(at, _)| {
                facts.call_of(it).and_then(Operation::answered).is_none_or(|end| end > at)
            })
    };
    let first = requests.iter().find(|it| is_refused(it) && it.fault().is_none())?;
    let tool = |it: &Exchange<'_>| it.message().and_then(|message| message.tool.clone());
    let later = requests.iter().filter(|it| it.at > first.at && tool(it) == tool(first));
    if let Some(allowed) = later.clone().find(|it| it.auth() == Some(Auth::Valid)) {
        ledger.met("no-step-up", allowed.at);
        return None;
    }
    let last = later.clone().rfind(is_refused).unwrap_or(first);
    let op = facts.call_of(last).filter(|op| facts.gave_up(op).is_none())?;
    let (end, _) = op.error()?;
    let login = within(&server.logins, first.at..facts.scripted_end()).last();
    let message = match login {
        Some(&at) if at > last.at => return None,
        Some(_) => "a 403 named a missing scope, and the login that followed did not ask for it",
        None => "a 403 named a missing scope, and the client opened no login to get it",
    };
    let excuse = (facts.unsettled(server.target, first.at..end))
        .or_else(|| facts.fault_nearby(server, 0..end));
    ledger.unmet("no-step-up", excuse, message, [first.at, last.at, end]);
    Some(())
}

fn registration(requests: &[Exchange<'_>], ledger: &mut Ledger<'_>) {
    let mut told = None;
    for request in requests {
        match (request.grant, told) {
            (Some((at, Grant::Refresh, Outcome::UnknownClient)), _)
                if request.fault().is_none() =>
            {
                told = Some(at).filter(|_| request.status() == Some(401));
            }
            (Some((at, Grant::Authorize, Outcome::UnknownClient)), Some(told)) => {
                let message = "the client sent its user to log in under a client id that the \
                               provider had refused as `invalid_client`";
                ledger.broken("forgotten-client-reused", message, [told, at]);
            }
            (Some((at, Grant::Authorize, Outcome::Granted)), Some(_)) => {
                ledger.met("forgotten-client-reused", at);
                told = None;
            }
            _ => {}
        }
    }
}

fn dead_token(
    facts: &Facts<'_>,
    server: &Server<'_>,
    requests: &[Exchange<'_>],
    ledger: &mut Ledger<'_>,
) {
    let refusal = |it: &Exchange<'_>| match it.grant? {
        (at, Grant::Refresh, Outcome::Unknown | Outcome::UnknownClient | Outcome::Reused) => {
            it.fault().is_none().then_some(at)
        }
        _ => None,
    };
    let refusals: Vec<_> = requests.iter().filter_map(refusal).collect();
    let is_same = |&earlier: &usize, &later: &usize| {
        within(&server.logins, earlier..later).is_empty()
            && !server.tokens.were_issued(earlier..later)
            && facts.transitions_in(server.target, earlier..later).next().is_none()
    };
    for streak in refusals.chunk_by(is_same) {
        let (first, last) = (streak[0], streak[streak.len() - 1]);
        if streak.len() <= REFUSED_REFRESHES {
            ledger.met("dead-token-retried", last);
        } else {
            let message = format_args!(
                "the client sent a refresh token {} times in {}, was refused each time, and \
                 opened no login",
                streak.len(),
                format_duration(facts.between(first, last)),
            );
            ledger.broken("dead-token-retried", message, [first, last]);
        }
    }
}
