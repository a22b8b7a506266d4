//! What the application has asked a server for stays in force: subscriptions, and the log level.

use std::{ops::Range, time::Duration};

use crate::{
    judge::{
        facts::{Exchange, Facts, Operation, Server, within_by},
        ledger::Ledger,
    },
    model::{
        bounds::GRACE,
        rule::Reason,
        scenario::{Step, Verb},
    },
};

/// How long a session that works may go without them.
const RESTORING: Duration = Duration::from_secs(20);

/// A subscription or a log level, from the moment that it was granted until the application changed
/// it or the client.
struct Interest<'a> {
    step: &'a Step,
    asked: usize,
    life: Range<usize>,
}

pub(super) fn are_restored(facts: &Facts<'_>, server: &Server<'_>, ledger: &mut Ledger<'_>) {
    let ops = || facts.ops.iter().filter(|op| op.target == server.target);
    for op in
        ops().filter(|op| matches!(op.verb(), Verb::Subscribe | Verb::LogLevel) && op.succeeded())
    {
        let (Some(step), Some(granted)) = (op.step, op.answered()) else { continue };
        let is_open = |other: &&Operation<'_>| {
            other.asked != op.asked && other.answered().is_none_or(|at| at > op.asked)
        };
        let end = ops().filter(is_open).find(|other| replaces(other, step));
        let life = granted..end.map_or(facts.scripted_end(), |it| it.asked);
        let interest = Interest { step, asked: op.asked, life };
        if facts.case.revision.is_stateless() {
            interest.is_in_every_request(facts, server, ledger);
            interest.outlives_its_stream(facts, server, ledger);
        } else {
            interest.is_in_every_session(facts, server, ledger);
        }
    }
}

fn replaces(op: &Operation<'_>, step: &Step) -> bool {
    match op.verb() {
        Verb::Close | Verb::Connect | Verb::Reconfigure => true,
        Verb::LogLevel => step.verb == Verb::LogLevel,
        Verb::Subscribe | Verb::Unsubscribe => {
            step.verb == Verb::Subscribe
                && op.step.is_some_and(|it| it.resource() == step.resource())
        }
        _ => false,
    }
}

impl Interest<'_> {
    fn rule(&self) -> &'static str {
        if self.step.verb == Verb::Subscribe { "subscription-lost" } else { "log-level-lost" }
    }

    fn describe(&self) -> String {
        match self.step.verb {
            Verb::Subscribe => format!("the subscription to {}", self.step.resource()),
            _ => format!("the log level `{}`", self.step.level()),
        }
    }

    fn is_in(&self, request: &Exchange<'_>) -> bool {
        request.message().is_some_and(|message| match self.step.verb {
            Verb::Subscribe => message.resources.iter().any(|uri| uri == self.step.resource()),
            _ => message.log_level.as_deref() == Some(self.step.level()),
        })
    }

    fn is_in_every_session(&self, facts: &Facts<'_>, server: &Server<'_>, ledger: &mut Ledger<'_>) {
        let is_new = |at| self.life.contains(&at);
        for (&number, session) in
            server.sessions.iter().filter(|(_, it)| it.handshake.is_some_and(is_new))
        {
            if let Some(request) = server.requests_of(session).find(|it| self.is_in(it)) {
                ledger.met(self.rule(), request.at);
            } else if let Some(worked) = session.worked
                && let Some(due) = facts.after(worked, RESTORING).filter(|&due| due < self.life.end)
            {
                let window = session.started..due;
                let excuse = (facts.session_left(server, Some(number), worked..due))
                    .or_else(|| facts.way_blocked(server, Some(number), window.clone()))
                    .or_else(|| facts.told_to_wait(server, window.clone()))
                    .or_else(|| {
                        // A client may restore one thing after another.
                        let mut requests = server.requests_of(session).take_while(|it| it.at < due);
                        let is_stuck = |it: &Exchange<'_>| it.is_request() && !it.is_work();
                        Some(
                            Reason::FaultNearby
                                .at(requests.find_map(|it| it.fault().filter(|_| is_stuck(it)))?),
                        )
                    });
                let message = format_args!(
                    "the client began a new session, and did not restore {}",
                    self.describe()
                );
                ledger.unmet(self.rule(), excuse, message, [self.asked, session.started, worked]);
            }
        }
    }

    /// 2026-07-28 names the resources in each `subscriptions/listen`, and the level in each call.
    fn is_in_every_request(&self, facts: &Facts<'_>, server: &Server<'_>, ledger: &mut Ledger<'_>) {
        let settled = facts.time(self.life.start) + GRACE;
        let method =
            if self.step.verb == Verb::Subscribe { "subscriptions/listen" } else { "tools/call" };
        let later = server.exchanges_in(self.life.start..self.life.end.max(self.life.start)).iter();
        // A call that is sent again may be the same message, with the level that it first had.
        let is_older =
            |it: &Exchange<'_>| facts.call_of(it).is_some_and(|call| call.asked < self.life.start);
        let later: Vec<_> = later
            .filter(|it| it.method() == Some(method) && facts.sent_from(it) > settled)
            .filter(|it| !is_older(it))
            .collect();
        for request in &later {
            // A client may keep one stream for its resources, and another for its tools.
            let is_named = self.is_in(request)
                || (self.step.verb == Verb::Subscribe
                    && self.has_own_stream(facts, server, request, &later));
            if is_named {
                ledger.met(self.rule(), request.at);
            } else if let Some(due) =
                facts.after(request.at, RESTORING).filter(|&due| due < self.life.end)
            {
                // Its own stream may be waiting to be opened again.
                let excuse = (facts.told_to_wait(server, request.at..due))
                    .or_else(|| facts.way_blocked(server, None, request.at..due))
                    .filter(|_| self.step.verb == Verb::Subscribe);
                let message =
                    format_args!("the client sent `{method}` without {}", self.describe());
                let evidence =
                    [self.asked, request.at].into_iter().chain(facts.cause_of(request.at));
                ledger.unmet(self.rule(), excuse, message, evidence);
            }
        }
    }

    /// In 2026-07-28 a subscription is a stream. One that the server had accepted and that broke
    /// must be followed by another, once the server serves again.
    fn outlives_its_stream(&self, facts: &Facts<'_>, server: &Server<'_>, ledger: &mut Ledger<'_>) {
        let requests = server.exchanges_in(self.asked..self.life.end.max(self.asked));
        let streams = || {
            requests
                .iter()
                .filter(|it| it.method() == Some("subscriptions/listen") && self.is_in(it))
        };
        let end_of = |stream: &Exchange<'_>| {
            stream.finished().or_else(|| server.session(stream.received.session)?.left)
        };
        let Some(last) = streams().next_back().filter(|it| {
            self.step.verb == Verb::Subscribe
                && it.reply_message().is_none()
                && it.status().is_none_or(|status| status == 200)
        }) else {
            return;
        };
        let (Some(first_end), Some(end)) = (streams().find_map(end_of), end_of(last)) else {
            return;
        };
        let mut later = requests.iter().filter(|it| it.at > end && it.is_work());
        let Some(worked) = later.find_map(Exchange::served) else { return };
        // A backoff that doubles is never longer than the trouble has lasted.
        let patience = RESTORING.max(2 * facts.between(first_end, worked));
        let Some(due) = facts.after(worked, patience).filter(|&due| due < self.life.end) else {
            return;
        };
        let excuse = (facts.way_blocked(server, last.received.session, last.at..due))
            .or_else(|| facts.told_to_wait(server, end..due));
        let message = format_args!(
            "the stream that carried {} ended, and the client never opened another",
            self.describe()
        );
        ledger.unmet(self.rule(), excuse, message, [self.asked, last.at, end, worked]);
    }

    /// Whether another stream names it that is still open at `request`, or opens soon afterwards.
    fn has_own_stream(
        &self,
        facts: &Facts<'_>,
        server: &Server<'_>,
        request: &Exchange<'_>,
        later: &[&Exchange<'_>],
    ) -> bool {
        let soon = request.at..facts.first_after(facts.time(request.at) + RESTORING);
        let earlier = server.exchanges_in(self.asked..request.at).iter().rfind(|it| self.is_in(it));
        let is_open = |it: &Exchange<'_>| {
            it.received.session == request.received.session
                && [it.finished(), it.answered(), it.cancelled]
                    .iter()
                    .flatten()
                    .all(|&end| end > request.at)
        };
        earlier.is_some_and(is_open)
            || within_by(later, soon, |it| it.at).iter().any(|it| self.is_in(it))
    }
}
