//! `credentials`: one refresh per expiry; good tokens survive; no unattended login prompt.

mod provider;

use std::time::Duration;

use mcp_fault_servers::{
    event::{Auth, Grant, Outcome},
    fault::OAuthEndpoint,
};

use crate::{
    judge::{
        facts::{Exchange, Facts, Holding, Server, within},
        ledger::Ledger,
    },
    model::scenario::{ConfigEntry, Verb},
    support::text::format_duration,
};

/// Clients refresh ahead of expiry, but not by more than this and by half of the token's life.
const EARLIEST_REFRESH: Duration = Duration::from_secs(600);
const EARLY_REFRESHES: usize = 2;
/// Token requests in `WINDOW` that get the client nowhere: this many, and two for each operation
/// under way.
const FRUITLESS_ROUNDS: usize = 10;
const WINDOW: Duration = Duration::from_secs(60);

pub(super) fn judge(facts: &Facts<'_>, ledger: &mut Ledger<'_>) {
    for server in facts.servers().iter().filter(|server| !server.is_stdio()) {
        let requests = server.exchanges_in(0..facts.scripted_end());
        certificates(server, ledger);
        if let Some(oauth) = &server.plan.settings.oauth {
            refreshes(facts, server, requests, oauth.token_lifetime.into(), ledger);
            rounds(facts, server, requests, ledger);
            logins(facts, server, ledger);
            provider::judge(facts, server, requests, ledger);
        } else if server.plan.settings.bearer.is_some() {
            static_token(facts, requests, ledger);
        }
    }
}

fn certificates(server: &Server<'_>, ledger: &mut Ledger<'_>) {
    for firing in server.fired.iter().filter(|it| it.is_bad_certificate()) {
        let socket = firing.hit.conn.and_then(|conn| server.connections.get(&conn));
        match socket.and_then(|it| it.last_request).map(|place| &server.exchanges[place]) {
            Some(request) => {
                let message =
                    "the client sent a request to a server whose certificate is not valid";
                ledger.broken("bad-certificate-accepted", message, [firing.at, request.at]);
            }
            None => ledger
                .met_each("bad-certificate-accepted", socket.and_then(|it| Some(it.closed?.0))),
        }
    }
}

/// Where the responses with such a status were sent, in order.
fn responses(requests: &[Exchange<'_>], wanted: impl Fn(&Exchange<'_>, u16) -> bool) -> Vec<usize> {
    let sent = |it: &Exchange<'_>| {
        it.responded.filter(|(_, head)| wanted(it, head.status)).map(|(at, _)| at)
    };
    let mut found: Vec<_> = requests.iter().filter_map(sent).collect();
    found.sort_unstable();
    found
}

fn refreshes(
    facts: &Facts<'_>,
    server: &Server<'_>,
    requests: &[Exchange<'_>],
    lifetime: Duration,
    ledger: &mut Ledger<'_>,
) {
    let refusals = responses(requests, |_, status| matches!(status, 401 | 403));
    let (mut issued, mut early) = (None, 0);
    for request in requests {
        match request.grant {
            Some((at, Grant::Refresh, Outcome::Reused)) => {
                let excuse =
                    server.tokens.answer_lost(at).or_else(|| facts.decided_late(request, at));
                let message = "the client sent a single-use refresh token that it had already \
                               spent; many servers then revoke the whole login";
                ledger.unmet(
                    "refresh-token-reused",
                    excuse,
                    message,
                    issued.into_iter().chain([at]),
                );
            }
            Some((at, Grant::Refresh, Outcome::Granted)) => {
                ledger.met("refresh-token-reused", at);
                ledger.met("needless-login", at);
                let is_new = |&issued: &usize| {
                    server.tokens.holding(at) == Holding::Good(issued)
                        && within(&refusals, issued..at).is_empty()
                        && lifetime.saturating_sub(facts.between(issued, at))
                            > EARLIEST_REFRESH.max(lifetime / 2)
                };
                let previous = issued.replace(at).filter(is_new);
                early = if previous.is_some() { early + 1 } else { 0 };
                match previous.filter(|_| early > EARLY_REFRESHES) {
                    Some(previous) => {
                        let message = "the client keeps refreshing tokens that are new and that \
                                       the server has not refused";
                        ledger.broken("refreshed-early", message, [previous, at]);
                    }
                    None => ledger.met("refreshed-early", at),
                }
            }
            Some((at, Grant::Code, Outcome::Granted)) => issued = Some(at),
            _ => {}
        }
    }
}

/// How many operations were under way in the `WINDOW` before entry `at`.
fn recent_operations(facts: &Facts<'_>, server: &Server<'_>, at: usize) -> usize {
    facts.open_in(server.target, start_of_window(facts, at)..at)
}

fn start_of_window(facts: &Facts<'_>, at: usize) -> usize {
    facts.time(at).checked_sub(WINDOW).map_or(0, |start| facts.first_after(start))
}

fn rounds(
    facts: &Facts<'_>,
    server: &Server<'_>,
    requests: &[Exchange<'_>],
    ledger: &mut Ledger<'_>,
) {
    let taken = responses(requests, |it, status| it.is_for_mcp() && (200..300).contains(&status));
    let is_round = |it: &&Exchange<'_>| it.oauth_endpoint() == Some(OAuthEndpoint::Token);
    let rounds: Vec<_> = requests.iter().filter(is_round).map(|it| it.at).collect();
    for streak in rounds.chunk_by(|&earlier, &later| within(&taken, earlier..later).is_empty()) {
        let recent = |at: usize| within(streak, start_of_window(facts, at)..at + 1);
        let is_storm = |&at: &usize| {
            recent(at).len() > FRUITLESS_ROUNDS + 2 * recent_operations(facts, server, at)
        };
        let last = streak[streak.len() - 1];
        match streak.iter().copied().find(is_storm) {
            Some(at) => {
                let span = format_duration(facts.between(streak[0], last));
                let message = format_args!(
                    "the client asked for a token {} times in {span}, to no avail",
                    streak.len()
                );
                ledger.broken("token-storm", message, [recent(at)[0], at]);
            }
            None => ledger.met("token-storm", last),
        }
    }
}

fn logins(facts: &Facts<'_>, server: &Server<'_>, ledger: &mut Ledger<'_>) {
    let passed_without_login = |request: &Exchange<'_>| {
        let (at, _) = request.responded.filter(|(_, it)| it.status == 401)?;
        let end = facts.after(at, WINDOW)?;
        let is_idle = server.plan.uses_oauth() && recent_operations(facts, server, at) == 0;
        (is_idle && within(&server.logins, at..end).is_empty()).then_some(end)
    };
    ledger.met_each("unattended-login", server.exchanges.iter().filter_map(passed_without_login));
    let mut previous = 0;
    for &at in within(&server.logins, 0..facts.scripted_end()) {
        let wants_scope =
            !within(&server.tokens.lacked_scope, std::mem::replace(&mut previous, at)..at)
                .is_empty();
        let message = "the client asked its user to log in, although its refresh token was good";
        match server.tokens.holding(at) {
            _ if wants_scope => ledger.met("needless-login", at),
            Holding::Nothing => ledger.met("needless-login", at),
            Holding::Good(since) => ledger.broken("needless-login", message, [since, at]),
            Holding::Doubtful(excuse) => ledger.unmet("needless-login", Some(excuse), message, []),
        }
        if recent_operations(facts, server, at) > 0 {
            ledger.met("unattended-login", at);
        } else {
            let message =
                "the client opened a login in the background, when its user had asked for nothing";
            ledger.broken("unattended-login", message, [at]);
        }
    }
}

fn static_token(facts: &Facts<'_>, requests: &[Exchange<'_>], ledger: &mut Ledger<'_>) {
    let mut entries =
        facts.ops.iter().filter(|op| matches!(op.verb(), Verb::Connect | Verb::Reconfigure));
    // A client may drop a header whose variable is not set.
    if entries.any(|op| op.request.entry == ConfigEntry::UnsetVariable) {
        return;
    }
    // Anything else may be a search for an OAuth server.
    for request in
        requests.iter().filter(|it| it.message().is_some() || it.received.session.is_some())
    {
        if request.auth() == Some(Auth::Missing) {
            let what = request.method().or(request.verb()).unwrap_or_default();
            let message =
                format_args!("{what} was sent without the entry's `Authorization` header");
            ledger.broken("token-missing", message, [request.at]);
        } else {
            ledger.met("token-missing", request.at);
        }
    }
}
