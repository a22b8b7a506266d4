//! `settles`: every operation ends by its deadline, and soon after a failure that the client could
//! see.

use std::time::Duration;

use mcp_fault_servers::event::Grant;

use crate::{
    judge::{
        facts::{Exchange, Facts, Fate, LATENCY, Operation, within},
        ledger::{Excuse, Ledger},
    },
    model::{
        adapter::Feature,
        bounds::{CEILING, CLOSING, LOGIN, PROMPTLY},
        rule::Reason,
        scenario::Verb,
    },
    support::text::format_duration,
};

/// A client that tries the server again this soon after a failure may be holding the call to send
/// it again.
const RETRYING: Duration = Duration::from_secs(75);

/// An operation, up to its end or the history's.
struct Wait<'f, 'a> {
    facts: &'f Facts<'a>,
    op: &'f Operation<'a>,
    end: usize,
}

pub(super) fn judge(facts: &Facts<'_>, ledger: &mut Ledger<'_>) {
    for op in &facts.ops {
        let wait = Wait { facts, op, end: op.answered().unwrap_or(facts.last()) };
        let close = facts.transitions_in(op.target, op.asked + 1..wait.end + 1);
        let closed = close.filter(|it| it.verb() == Verb::Close).find_map(Operation::answered);
        // One hang is one finding: the rule that says most about its cause.
        let _ = wait.missed_failure(ledger)
            || wait.outlives(ledger, "outlives-cancel", op.cancelled, "it was cancelled")
            || wait.outlives(ledger, "outlives-close", closed, "the client closed")
            || wait.overdue(ledger);
    }
}

/// Each of these returns whether the operation broke its rule.
impl Wait<'_, '_> {
    fn missed_failure(&self, ledger: &mut Ledger<'_>) -> bool {
        let Self { facts, op, end } = *self;
        let Some(request) = facts.arrivals(op).next_back() else { return false };
        let Some(failure) = facts.visible_failure(request).filter(|&it| it < end) else {
            return false;
        };
        let server = facts.server(request.target);
        let Some(idle_since) = self.resumed_until(request, failure) else { return false };
        let pause = facts.pause_beyond(server, idle_since, PROMPTLY);
        let retry = server.plan.settings.retry.unwrap_or_default().duration();
        if facts.between(idle_since, end)
            <= pause.saturating_add(PROMPTLY + retry + self.backoff(request))
        {
            ledger.met_each("missed-failure", op.answered());
            return false;
        }
        let carrier = server.session(request.received.session).and_then(|it| it.stream);
        let carrier =
            carrier.and_then(|it| server.exchange(it)).filter(|_| request.status() < Some(400));
        let excuse =
            (facts.lost_on_the_way(server, carrier.unwrap_or(request).received.conn, failure))
                .or_else(|| self.may_be_resending(request, failure, pause));
        let message = self.extent_after_failure(request, failure);
        ledger.unmet("missed-failure", excuse, message, self.trail().chain([failure]));
        excuse.is_none()
    }

    fn extent_after_failure(&self, request: &Exchange<'_>, failure: usize) -> String {
        let is_stdio = self.facts.server(request.target).is_stdio();
        let sign = match request.responded.filter(|(at, _)| *at == failure) {
            Some((_, responded)) => format!("the server answered HTTP {}", responded.status),
            None if is_stdio => "the server exited or closed its stdout".to_owned(),
            None => "the stream for its reply ended".to_owned(),
        };
        self.extent(failure, &sign)
    }

    /// The last request of a connect or a listing, and where it failed in plain sight, if the
    /// client then did nothing for longer than any operation may take.
    fn ignored_failure(&self) -> Option<(&Exchange<'_>, usize)> {
        let Self { facts, op, end } = *self;
        let mut sent = facts.server(op.target).exchanges_in(op.asked..end).iter();
        let request = sent.rfind(|it| it.is_request()).filter(|_| op.verb() != Verb::Call)?;
        let refusal = request.responded.filter(|(_, it)| it.status >= 400).map(|(at, _)| at);
        let failure = refusal.or_else(|| facts.visible_failure(request))?;
        (failure < end && facts.between(failure, end) > CEILING).then_some((request, failure))
    }

    /// The end of the client's tries to resume the stream. `None` if one was still open.
    fn resumed_until(&self, request: &Exchange<'_>, failure: usize) -> Option<usize> {
        let server = self.facts.server(request.target);
        let mut tries = request.resumed_by.iter().filter_map(|&number| server.exchange(number));
        tries.try_fold(failure, |latest, get| match get.at < self.end {
            true => get.finished().filter(|&at| at < self.end).map(|at| latest.max(at)),
            false => Some(latest),
        })
    }

    /// How long a client that doubles its pauses would wait for its next try to resume.
    fn backoff(&self, request: &Exchange<'_>) -> Duration {
        let server = self.facts.server(request.target);
        let tries = request.resumed_by.iter().rev().filter_map(|&number| server.exchange(number));
        let mut tries = tries.map(|get| get.at).filter(|&at| at < self.end);
        let last_two = tries.next().zip(tries.next());
        last_two.map_or(Duration::ZERO, |(last, before)| 2 * self.facts.between(before, last))
    }

    /// A call that is safe to repeat may wait for the reconnect, but not beyond it.
    fn may_be_resending(
        &self,
        request: &Exchange<'_>,
        failure: usize,
        pause: Duration,
    ) -> Option<Excuse> {
        let Self { facts, op, end } = *self;
        let server = facts.server(request.target);
        // What is unseen may also be a try to resume, which is safe for any call.
        let is_safe = !op.has_side_effects()
            || request.fate() != Fate::MayHaveRun
            || facts.case.revision.is_stateless();
        let unseen = facts.unseen(server, failure..end).filter(|_| is_safe || request.is_resumable);
        if unseen.is_some() || !is_safe {
            return unseen;
        }
        let in_time =
            facts.first_after(facts.time(failure).saturating_add(pause.saturating_add(RETRYING)));
        let soon = facts.around(failure).start.max(request.at + 1)..in_time;
        let beginnings = &server.attempts.beginnings;
        if let Some(&first) = within(beginnings, soon.clone()).first() {
            let latest = within(beginnings, 0..end).last().copied().unwrap_or(first);
            // A handshake is enough only if the client then asks for nothing that it may wait for.
            let then = facts.time(end).saturating_sub(PROMPTLY);
            let (long_ago, on_its_way) = (facts.first_from(then), facts.first_from(then + LATENCY));
            let since = server.exchanges_in(facts.first_from(facts.time(latest))..on_its_way);
            let served = since.iter().rev().find_map(|it| match it.method() {
                Some("notifications/initialized") if !server.is_stdio() => {
                    Some(it.finished().filter(|_| it.status() < Some(300)))
                }
                _ => it.is_request().then(|| it.served()),
            });
            let served = served.flatten();
            if served.is_none_or(|back| back >= long_ago) {
                return Some(Reason::Reconnecting.at(first));
            }
        }
        // It may be waiting for another server, and a close hides that it was about to reconnect.
        let hides = |control: &&Operation<'_>| match control.verb() {
            Verb::Reconfigure => true,
            Verb::Close => facts.client.claims(Feature::Reconnect) && soon.contains(&control.asked),
            _ => false,
        };
        let control = facts.controls_in(op.target, op.asked..end).find(hides)?;
        Some(Reason::ApplicationInterrupted.at(control.asked))
    }

    fn outlives(
        &self,
        ledger: &mut Ledger<'_>,
        rule: &str,
        since: Option<usize>,
        what: &str,
    ) -> bool {
        let Some(since) = since else { return false };
        let is_late = self.facts.between(since, self.end) > PROMPTLY;
        match is_late {
            true => ledger.broken(rule, self.extent(since, what), self.trail().chain([since])),
            false => ledger.met_each(rule, self.op.answered()),
        }
        is_late
    }

    fn overdue(&self, ledger: &mut Ledger<'_>) -> bool {
        let Self { facts, op, end } = *self;
        // A connect begins anew when the application asks for that.
        let restart = facts.controls_in(op.target, op.asked..end).rfind(|other| {
            op.verb() == Verb::Connect
                && matches!(other.verb(), Verb::Reconnect | Verb::Reconfigure)
        });
        let took = facts.between(restart.map_or(op.asked, |it| it.asked), end);
        let extended = facts.extended_by_progress(op, end);
        let ceiling = CEILING + op.takes() + extended.unwrap_or_default();
        let (rule, limit) = match op.deadline.filter(|_| extended.is_none()) {
            _ if op.verb() == Verb::Close => ("close-hangs", CLOSING),
            Some(deadline) => ("missed-deadline", deadline + facts.bounds.lateness),
            None if self.is_stuck_on_a_request() => ("no-timeout", ceiling),
            None => ("too-slow", ceiling),
        };
        let limit = match op.verb() {
            Verb::Call => limit.saturating_add(facts.waited_for_answers(op, end)),
            _ => limit,
        };
        if took <= limit {
            ledger.met_each(rule, op.answered());
            return false;
        }
        let excuse =
            self.logging_in(took - limit).filter(|_| matches!(rule, "no-timeout" | "too-slow"));
        if rule == "no-timeout"
            && excuse.is_none()
            && let Some((request, failure)) = self.ignored_failure()
        {
            let message = self.extent_after_failure(request, failure);
            let evidence = self.trail().chain(request.fault()).chain([failure]);
            ledger.broken("missed-failure", message, evidence);
            return true;
        }
        let allowed = match op.deadline.filter(|_| rule == "missed-deadline") {
            Some(deadline) => format!("its deadline was {}", format_duration(deadline)),
            None => format!("the limit is {}", format_duration(limit)),
        };
        let took = format_duration(took);
        let message = match (op.answer, self.was_closed()) {
            (None, _) => {
                format!("{op} never returned, in the {took} that it was watched; {allowed}")
            }
            (_, true) => format!("{op} did not return until the close, after {took}; {allowed}"),
            (_, false) => format!("{op} returned only after {took}; {allowed}"),
        };
        ledger.unmet(rule, excuse, message, self.trail().chain(facts.cause_of(end)));
        excuse.is_none()
    }

    fn was_closed(&self) -> bool {
        self.was_closed_after(self.op.asked)
    }

    fn was_closed_after(&self, since: usize) -> bool {
        self.facts.transitions_in(self.op.target, since + 1..self.end).next().is_some()
    }

    /// Whether it sent a request that got no reply, and nothing but a close ever ended the wait.
    fn is_stuck_on_a_request(&self) -> bool {
        let Self { facts, op, end } = *self;
        let is_open = |request: &Exchange<'_>| request.is_request() && request.served().is_none();
        (op.answer.is_none() || self.was_closed())
            && match op.verb() {
                Verb::Call => facts.arrivals(op).any(is_open),
                _ => facts.server(op.target).exchanges_in(op.asked..end).iter().any(is_open),
            }
    }

    /// The operation spent at least `excess` waiting for its user to log in.
    fn logging_in(&self, excess: Duration) -> Option<Excuse> {
        let (facts, server) = (self.facts, self.facts.server(self.op.target));
        let logins = within(&server.logins, self.op.asked..self.end);
        let length = |(place, &login): (usize, &usize)| {
            let next = logins.get(place + 1).copied().unwrap_or(self.end);
            let mut grants = server.exchanges_in(login..next).iter().filter_map(|it| it.grant);
            let done = grants.find(|(_, grant, _)| *grant == Grant::Authorize);
            facts.between(login, done.map_or(next, |(at, ..)| at.min(next))).min(LOGIN)
        };
        let waited: Duration = logins.iter().enumerate().map(length).sum();
        Some(Reason::LoggingIn.at(*logins.first().filter(|_| waited >= excess)?))
    }

    fn extent(&self, since: usize, what: &str) -> String {
        let (op, waited) = (self.op, format_duration(self.facts.between(since, self.end)));
        match op.answer {
            Some(_) if self.was_closed_after(since) => {
                format!("{op} was still waiting {waited} after {what}, and ended only at the close")
            }
            Some(_) => format!("{op} returned only {waited} after {what}"),
            None => format!("{op} never returned, in the {waited} after {what}"),
        }
    }

    fn trail(&self) -> impl Iterator<Item = usize> + use<> {
        let fault = self.facts.arrivals(self.op).next_back().and_then(Exchange::fault);
        [self.op.asked].into_iter().chain(self.op.answered()).chain(fault)
    }
}
