//! `credentials`: one refresh per expiry; good tokens survive; no unattended login prompt.
//!
//! The specification leaves all of this open, so every finding is about practice.

use std::{collections::VecDeque, time::Duration};

use mcp_fault_servers::{
    Action, Event as ServerEvent,
    event::{Grant, Outcome},
    fault::{Mutate, OAuthEndpoint, Stalled},
};

use super::{
    Check, Coverage, Findings, Level,
    crossing::are_close,
    run::{Exchange, Run},
};
use crate::model::{
    history::{Event, Stage},
    scenario::{ConfigEntry, Target, Verb},
};

/// A token's answer that is only this late has not been lost.
const BRIEF_DELAY: Duration = Duration::from_secs(5);
/// Clients refresh ahead of expiry, but not by more than this and by half of the token's life.
const EARLIEST_REFRESH: Duration = Duration::from_secs(600);
/// Token requests in `WINDOW` that get the client nowhere: this many, and two for each operation
/// under way.
const FRUITLESS_ROUNDS: usize = 10;
const WINDOW: Duration = Duration::from_secs(60);

pub(super) fn judge(run: &Run<'_>, findings: &mut Findings) -> Coverage {
    let mut exercised = false;
    for &target in run.case.servers() {
        if let Some(oauth) = &run.case.server(target).settings.oauth {
            let mut wallet = TokenModel::new(run, target, oauth.token_lifetime.into());
            (0..run.scripted_end()).for_each(|at| wallet.see(at, findings));
            exercised |= wallet.exercised;
        }
    }
    Coverage::of(exercised)
}

/// Whether even a careful client may have ended up without a refresh token that works.
pub(super) fn may_be_lost(run: &Run<'_>, target: Target) -> bool {
    let Some(oauth) = &run.case.server(target).settings.oauth else { return false };
    let mut wallet = TokenModel::new(run, target, oauth.token_lifetime.into());
    let mut ignored = Findings { check: Check::Credentials, found: Vec::new() };
    (0..run.stage(Stage::Shutdown).unwrap_or(run.entries.len()))
        .for_each(|at| wallet.see(at, &mut ignored));
    wallet.good_since.is_none()
}

/// What a careful client would hold for one server, as far as the history shows.
struct TokenModel<'a> {
    run: &'a Run<'a>,
    target: Target,
    lifetime: Duration,
    /// Where the client got the refresh token that still works, if it surely has one.
    good_since: Option<usize>,
    /// Whether a fault may have kept a token from the client, which can then only try the old one.
    answer_lost: bool,
    /// Where the latest access token was issued, unless something has since cast doubt on it.
    trusted_since: Option<usize>,
    early_refreshes: usize,
    /// The recent token requests since the server last took a request.
    rounds: VecDeque<usize>,
    exercised: bool,
}

impl<'a> TokenModel<'a> {
    fn new(run: &'a Run<'a>, target: Target, lifetime: Duration) -> Self {
        Self {
            run,
            target,
            lifetime,
            good_since: None,
            answer_lost: false,
            trusted_since: None,
            early_refreshes: 0,
            rounds: VecDeque::new(),
            exercised: false,
        }
    }

    fn see(&mut self, at: usize, findings: &mut Findings) {
        let entry = &self.run.entries[at];
        match &entry.event {
            _ if entry.server != self.target => {}
            Event::Asked(asked) if asked.op == Verb::Connect => {
                let has_tokens = !matches!(
                    asked.entry,
                    ConfigEntry::LoggedOut | ConfigEntry::Moved | ConfigEntry::Broken
                ) && self.run.is_network_sound(self.target);
                (self.good_since, self.trusted_since) = (has_tokens.then_some(at), None);
            }
            // Closing or moving may cut a refresh short.
            Event::Asked(asked) if matches!(asked.op, Verb::Close | Verb::Reconfigure) => {
                self.lose_answer()
            }
            Event::Login {} => self.login(at, findings),
            Event::Server(ServerEvent::Grant { exchange, grant, outcome, .. }) => {
                self.grant(
                    at,
                    self.run.exchange(self.target, *exchange),
                    (*grant, *outcome),
                    findings,
                );
            }
            Event::Server(ServerEvent::Fired(fired)) => {
                let action = self
                    .run
                    .case
                    .server(self.target)
                    .faults
                    .get(fired.fault)
                    .map(|fault| &fault.action);
                let hit =
                    fired.exchange.and_then(|exchange| self.run.exchange(self.target, exchange));
                action.into_iter().for_each(|action| self.fault(at, action, hit));
            }
            Event::Server(ServerEvent::Received(received))
                if received
                    .http
                    .as_ref()
                    .is_some_and(|http| http.oauth == Some(OAuthEndpoint::Token)) =>
            {
                self.round(at, findings)
            }
            Event::Server(ServerEvent::Responded(responded)) => {
                let is_mcp = self
                    .run
                    .exchange(self.target, responded.exchange)
                    .is_some_and(|asked| !asked.is_oauth());
                match responded.status {
                    200..300 if is_mcp => self.rounds.clear(),
                    401 | 403 => self.trusted_since = None,
                    _ => {}
                }
            }
            _ => {}
        }
    }

    fn lose_answer(&mut self) {
        (self.answer_lost, self.good_since, self.trusted_since) = (true, None, None);
    }

    fn fault(&mut self, at: usize, action: &Action, hit: Option<&Exchange<'_>>) {
        let hit_oauth = hit.is_some_and(Exchange::is_oauth);
        // A fault that comes before the grant is decided spends no token.
        let spares_token = hit.is_some_and(|hit| !self.was_granted(hit));
        match action {
            Action::Mutate(Mutate::RevokeTokens) => self.good_since = None,
            // A refresh that brings a token which the server then refuses looks like a revocation.
            Action::Mutate(Mutate::ExpireTokens) if self.is_untried(at) => self.good_since = None,
            Action::Mutate(_) | Action::Refuse => {}
            // The client was told, if falsely, that its credentials are no good.
            Action::Override(reply)
                if reply.status.is_some_and(|status| matches!(status, 400..405))
                    && (hit_oauth || reply.status != Some(404)) =>
            {
                self.good_since = None;
                self.answer_lost |= !spares_token;
            }
            Action::Stall(stall)
                if matches!(stall.what, Stalled::Reply | Stalled::Headers)
                    && stall
                        .lasting
                        .is_some_and(|lasting| Duration::from(lasting) <= BRIEF_DELAY) => {}
            Action::Override(_) | Action::Corrupt(_) | Action::Reshape(_) | Action::Inject(_)
                if spares_token => {}
            _ if hit_oauth && spares_token => {}
            // Anything else may take a token's answer down with it.
            _ => self.lose_answer(),
        }
    }

    /// Whether the client may not yet have seen its latest token work. A refusal can overtake an
    /// earlier success.
    fn is_untried(&self, at: usize) -> bool {
        !self.rounds.is_empty()
            || self.trusted_since.is_some_and(|issued| are_close(self.run, issued, at))
    }

    fn was_granted(&self, exchange: &Exchange<'_>) -> bool {
        let until = exchange.responded.map_or(usize::MAX, |(at, _)| at);
        let mut events =
            self.run.server_events(self.target, exchange.at).take_while(|(at, _)| *at < until);
        exchange.is_oauth() && events.any(|(_, event)| {
            matches!(event, ServerEvent::Grant { exchange: number, outcome: Outcome::Granted, .. }
                    if *number == exchange.received.exchange)
        })
    }

    fn grant(
        &mut self,
        at: usize,
        exchange: Option<&Exchange<'_>>,
        decision: (Grant, Outcome),
        findings: &mut Findings,
    ) {
        self.exercised = true;
        match decision {
            (Grant::Refresh | Grant::Code, Outcome::Granted) => {
                if decision.0 == Grant::Refresh {
                    self.refreshed(at, findings);
                }
                self.trusted_since = Some(at);
                if exchange.is_some_and(|exchange| exchange.fault.is_none())
                    && self.run.is_network_sound(self.target)
                {
                    (self.good_since, self.answer_lost) = (Some(at), false);
                }
            }
            // A stalled request may be decided after the client has given it up and asked again.
            (Grant::Refresh, Outcome::Reused)
                if exchange.is_some_and(|exchange| exchange.fault.is_some()) => {}
            (Grant::Refresh, Outcome::Reused)
                if !self.answer_lost && self.run.is_network_sound(self.target) =>
            {
                let message = "the client sent a single-use refresh token that it had already spent; \
                               many servers then revoke the whole login";
                findings.add(
                    "reused",
                    Level::Practice,
                    message,
                    self.good_since.take().into_iter().chain([at]),
                );
            }
            _ => {}
        }
    }

    fn refreshed(&mut self, at: usize, findings: &mut Findings) {
        let left = |issued| self.lifetime.saturating_sub(self.run.between(issued, at));
        let early = self
            .trusted_since
            .filter(|&issued| left(issued) > EARLIEST_REFRESH.max(self.lifetime / 2));
        self.early_refreshes = if early.is_some() { self.early_refreshes + 1 } else { 0 };
        if let Some(issued) = early.filter(|_| self.early_refreshes > 2) {
            let message = "the client keeps refreshing tokens that are new and that the server has not refused";
            findings.add("early", Level::Practice, message, [issued, at]);
        }
    }

    fn round(&mut self, at: usize, findings: &mut Findings) {
        self.exercised = true;
        self.rounds.retain(|&round| self.run.between(round, at) < WINDOW);
        self.rounds.push_back(at);
        if self.rounds.len() > FRUITLESS_ROUNDS
            && self.rounds.len() > FRUITLESS_ROUNDS + 2 * self.recent_operations(at)
        {
            let message = format!(
                "the client asked for a token {} times within a minute, to no avail",
                self.rounds.len()
            );
            findings.add("rounds", Level::Practice, message, [self.rounds[0], at]);
            self.rounds.clear();
        }
    }

    fn login(&mut self, at: usize, findings: &mut Findings) {
        self.exercised = true;
        if let Some(since) = self.good_since.take() {
            let message =
                "the client asked its user to log in, although its refresh token was good";
            findings.add("needless-login", Level::Practice, message, [since, at]);
        } else if self.recent_operations(at) == 0 {
            let message =
                "the client opened a login in the background, when its user had asked for nothing";
            findings.add("unattended-login", Level::Practice, message, [at]);
        }
    }

    /// How many operations that need the server were under way in the `WINDOW` before `at`.
    fn recent_operations(&self, at: usize) -> usize {
        let asked =
            self.run.ops().take_while(|op| op.asked < at).filter(|op| op.target == self.target);
        asked
            .filter(|op| {
                op.answered().is_none_or(|answered| self.run.between(answered, at) < WINDOW)
            })
            .count()
    }
}

#[cfg(test)]
mod tests;
