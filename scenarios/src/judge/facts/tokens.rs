//! The OAuth tokens that a careful client would hold, as far as the history shows.

use std::{ops::Range, time::Duration};

use mcp_fault_servers::{
    Action,
    event::{Auth, Grant, Outcome},
    fault::OAuthEndpoint,
    unstable::{Effect, Length},
};

use super::{Exchange, Facts, LATENCY, Server, periods::within_by, server::Firing};
use crate::{
    judge::ledger::Excuse,
    model::{
        history::Stage,
        rule::Reason,
        scenario::{ConfigEntry, Verb},
    },
};

/// A token's answer that is only this late must be waited for.
const BRIEF_DELAY: Duration = Duration::from_secs(5);

/// What the client has by way of a refresh token.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::judge) enum Holding {
    /// None that works.
    Nothing,
    /// One that works, since this entry.
    Good(usize),
    /// It may have none, or believe so.
    Doubtful(Excuse),
}

#[derive(Default)]
pub(in crate::judge) struct Tokens {
    /// Each change, in order.
    holdings: Vec<(usize, Holding)>,
    /// Where a token may have been lost (`Some`), and where one surely arrived (`None`).
    losses: Vec<(usize, Option<Excuse>)>,
    /// Where a call came with too little scope, which only a login can add.
    pub lacked_scope: Vec<usize>,
}

impl Tokens {
    pub fn holding(&self, at: usize) -> Holding {
        let latest = within_by(&self.holdings, 0..at, |(at, _)| *at).last();
        latest.map_or(Holding::Nothing, |(_, holding)| *holding)
    }

    pub fn were_issued(&self, range: Range<usize>) -> bool {
        !within_by(&self.losses, range, |(at, _)| *at).is_empty()
    }

    /// Why, at entry `at`, the client may have only the token from before the latest.
    pub fn answer_lost(&self, at: usize) -> Option<Excuse> {
        within_by(&self.losses, 0..at, |(at, _)| *at).last()?.1
    }
}

impl Facts<'_> {
    pub(super) fn follow_tokens(&self, server: &Server<'_>) -> Tokens {
        let mut tokens = Tokens::default();
        let Some(oauth) = &server.plan.settings.oauth else { return tokens };
        for op in self.controls_in(server.target, 0..usize::MAX) {
            let has_tokens = !matches!(
                op.request.entry,
                ConfigEntry::LoggedOut | ConfigEntry::Moved | ConfigEntry::Broken
            );
            match op.verb() {
                Verb::Connect if has_tokens => {
                    tokens.holdings.push((op.asked, Holding::Good(op.asked)))
                }
                Verb::Connect => tokens.holdings.push((op.asked, Holding::Nothing)),
                // A client may forget its tokens at a close or an edit.
                Verb::Close | Verb::Reconfigure => {
                    let excuse = Reason::AnswerLost.at(op.asked);
                    tokens.holdings.push((op.asked, Holding::Doubtful(excuse)));
                }
                _ => {}
            }
        }
        let mut issued = Vec::new();
        for exchange in &server.exchanges {
            if let Some((at, Grant::Refresh | Grant::Code, Outcome::Granted)) = exchange.grant {
                let lost =
                    self.loss_of_grant(server, exchange, at).map(|it| Reason::AnswerLost.at(it));
                tokens.holdings.push((at, lost.map_or(Holding::Good(at), Holding::Doubtful)));
                tokens.losses.push((at, lost));
                issued.push(at);
            } else if let Some((at, Grant::Refresh, Outcome::Reused)) = exchange.grant {
                tokens.holdings.push((at, Holding::Doubtful(Reason::CredentialsRefused.at(at))));
            } else if exchange.auth() == Some(Auth::LacksScope) {
                tokens.lacked_scope.push(exchange.at);
            }
        }
        issued.sort_unstable();
        let doubts =
            server.fired.iter().filter_map(|it| Some((it.at, self.doubt(server, it, &issued)?)));
        tokens.holdings.extend(doubts);
        // A token may also run out by itself before any answer has shown that it works.
        for (place, &at) in issued.iter().enumerate() {
            let next = issued.get(place + 1).copied().unwrap_or(usize::MAX);
            let expiry = self.after(at, oauth.token_lifetime.duration().saturating_sub(LATENCY));
            let unproven = expiry.filter(|&it| it < next && !self.has_seen_work(server, at, it));
            let doubt = |it| (it, Holding::Doubtful(Reason::CredentialsRefused.at(it)));
            tokens.holdings.extend(unproven.map(doubt));
        }
        // A client that opens a login has given up what it had.
        tokens.holdings.extend(server.logins.iter().map(|&at| (at, Holding::Nothing)));
        tokens.holdings.sort_by_key(|(at, _)| *at);
        tokens.losses.sort_by_key(|(at, _)| *at);
        tokens
    }

    /// The server wants a token, and the client may have nothing left to get one with. Only a
    /// person can help then.
    pub fn needs_login(&self, server: &Server<'_>) -> Option<Excuse> {
        let end = self.stage(Stage::Shutdown).unwrap_or(self.scripted_end());
        let last = server.exchanges_in(0..end).iter().rfind(|it| it.is_for_mcp())?;
        let has_token = matches!(server.tokens.holding(end), Holding::Good(_));
        (server.plan.uses_oauth() && last.status() == Some(401) && !has_token)
            .then_some(Reason::NeedsLogin.at(last.at))
    }

    /// A request for a token was held up, so that the client may have given it up and asked again.
    pub fn decided_late(&self, request: &Exchange<'_>, decided: usize) -> Option<Excuse> {
        let long_ago = self.time(decided).saturating_sub(BRIEF_DELAY);
        let is_late = self.sent_from(request) < long_ago;
        Some(Reason::AnswerLost.at(request.fault().or(is_late.then_some(request.at))?))
    }

    /// What may have kept the tokens that were granted at entry `granted` from the client.
    fn loss_of_grant(
        &self,
        server: &Server<'_>,
        request: &Exchange<'_>,
        granted: usize,
    ) -> Option<usize> {
        let sent = request.finished().unwrap_or(granted).max(granted);
        let is_harmful = |effect| match effect {
            Effect::Stalls { length: Length::For(span), .. } => span.duration() > BRIEF_DELAY,
            effect => effect != Effect::Nothing,
        };
        // A fault on another request, or on a timer, can take this socket down too.
        let takes_socket =
            |it: &&Firing<'_>| matches!(it.effect, Effect::Down(_) | Effect::Ends(_));
        let life = self.around(request.at).start..self.around(sent).end;
        let was_held = || self.held(server, request.received.conn, life.clone());
        let elsewhere = (self.read_late(request, self.time(granted).saturating_sub(BRIEF_DELAY)))
            .or_else(|| self.lost_on_the_way(server, request.received.conn, sent))
            .or_else(|| self.interrupted(server.target, life.clone()));
        (request.hit_by(is_harmful))
            .or(elsewhere.map(|excuse| excuse.evidence))
            .or_else(|| Some(server.fired_in(life.clone()).iter().find(takes_socket)?.at))
            .or_else(|| was_held().filter(|it| it.until - it.from > BRIEF_DELAY).map(|it| it.cause))
    }

    /// What a fault leaves the client with, if it changes that. `issued` has each grant of tokens.
    fn doubt(&self, server: &Server<'_>, firing: &Firing<'_>, issued: &[usize]) -> Option<Holding> {
        let refused = Holding::Doubtful(Reason::CredentialsRefused.at(firing.at));
        let hit = firing.hit.exchange.and_then(|number| server.exchange(number));
        match (firing.effect, &firing.fault.action) {
            (Effect::RevokesCredentials, _) => Some(Holding::Nothing),
            // A refresh that brings a token which the server then refuses looks like a revocation.
            (Effect::ExpiresTokens, _) => {
                let latest = *super::within(issued, 0..self.around(firing.at).end).last()?;
                (!self.has_seen_work(server, latest, firing.at)).then_some(refused)
            }
            // The client was told, if falsely, that its credentials are no good.
            (_, Action::Override(reply)) => match reply.status? {
                404 if hit?.oauth_endpoint().is_none_or(|it| it == OAuthEndpoint::Metadata) => None,
                status => (400..405).contains(&status).then_some(refused),
            },
            _ => None,
        }
    }

    /// Whether the server had taken a request with the token of entry `issued` well before entry
    /// `at`. A refusal can overtake an earlier success.
    fn has_seen_work(&self, server: &Server<'_>, issued: usize, at: usize) -> bool {
        let settled = self.around(at).start;
        let is_taken = |it: &Exchange<'_>| {
            let taken = it.responded.filter(|(_, head)| (200..300).contains(&head.status));
            it.is_for_mcp() && taken.is_some_and(|(at, _)| at < settled)
        };
        server.exchanges_in(issued..settled).iter().any(is_taken)
    }
}
