//! The tools that a server offered, and what the client was told of them.

use std::collections::BTreeSet;

use mcp_fault_servers::{
    Action, Transport,
    event::Sent,
    fault::Mutate,
    unstable::{Effect, Length, Scope},
};

use super::{Exchange, Facts, Fate, Server, periods::within_by, within};
use crate::{
    judge::ledger::Excuse,
    model::{bounds::CATCH_UP, rule::Reason},
};

/// One pass of the client's over the pages of the tools.
pub(in crate::judge) struct Listing<'a> {
    /// Where its first page was asked for.
    pub at: usize,
    /// Where its last page was.
    pub last: usize,
    pub pages: usize,
    pub tools: BTreeSet<&'a String>,
    /// Whether its last page got a list.
    pub is_answered: bool,
    /// The cursor of its last page, if that leads to a page that was not asked for.
    pub unfollowed: Option<&'a str>,
}

impl<'a> Listing<'a> {
    fn new(pages: &[&Exchange<'a>]) -> Self {
        let replies = || pages.iter().filter_map(|page| page.reply_message());
        let last = pages[pages.len() - 1];
        let cursor = last.reply_message().and_then(|reply| reply.cursor.as_deref());
        Self {
            at: pages[0].at,
            last: last.at,
            pages: pages.len(),
            tools: replies().flat_map(|reply| reply.tools.iter().flatten()).collect(),
            is_answered: last.reply_message().is_some_and(|reply| reply.tools.is_some()),
            // A cursor that leads in a circle ends the list too.
            unfollowed: cursor.filter(|&it| pages.iter().all(|page| page.cursor() != Some(it))),
        }
    }

    pub fn is_whole(&self) -> bool {
        self.is_answered && self.unfollowed.is_none()
    }

    /// Whether it came to just these tools, which are sorted.
    pub fn shows(&self, tools: &[String]) -> bool {
        self.tools.iter().copied().eq(tools)
    }
}

impl<'a> Server<'a> {
    pub fn listings(&self) -> Vec<Listing<'a>> {
        let pages: Vec<_> =
            self.exchanges.iter().filter(|it| it.method() == Some("tools/list")).collect();
        pages.chunk_by(|_, next| next.cursor().is_some()).map(Listing::new).collect()
    }

    /// Each request for a stream that carries notices, or for the rest of one.
    fn notice_streams(&self) -> impl DoubleEndedIterator<Item = &Exchange<'a>> + Clone {
        self.exchanges.iter().filter(|it| {
            let first = it.continues.and_then(|(.., first)| self.exchange(first)).unwrap_or(it);
            (first.is_get() && self.plan.settings.get_stream)
                || it.method() == Some("subscriptions/listen")
        })
    }

    /// The tools that it had at entry `at`, sorted, and the change that made them so.
    pub fn tools_at(&self, at: usize) -> (Vec<String>, Option<usize>) {
        let change = within_by(&self.changes, 0..at, |(at, _)| *at).last();
        let built_in = ["echo", "sleep", "charge"].map(String::from);
        let mut tools = match change {
            Some((_, tools)) => tools.to_vec(),
            None => [&built_in[..], &self.plan.settings.extra_tools].concat(),
        };
        tools.sort();
        tools.dedup();
        (tools, change.map(|(at, _)| *at))
    }
}

impl Facts<'_> {
    /// Why the client had no reason to list the tools again between these two entries.
    ///
    /// A later listing is no such reason: it may have been a keepalive, whose answer nobody reads.
    pub fn no_news_of_tools(&self, server: &Server<'_>, since: usize, at: usize) -> Option<Excuse> {
        if self.began_anew(server, since, at) {
            return None;
        }
        let notices = within_by(&server.notices, since..at, |(at, _)| *at);
        let change = server.tools_at(at).1.unwrap_or(since);
        let settings = server.plan.settings;
        if !settings.list_changed {
            // With no notices to come, a list is good for its `ttlMs`, where there is one.
            let has_expired = self.case.revision.is_stateless()
                && self.between(since, at) >= settings.ttl.duration().saturating_add(CATCH_UP);
            return (!has_expired).then_some(Reason::ChangeUnannounced.at(change));
        }
        if notices.iter().any(|&(at, sent)| at > change && self.came_with_result(server, at, sent))
        {
            return None;
        }
        // A change at the moment of the listing may come just before the stream for notices opens.
        let was_sent = |fired: usize| {
            let soon = fired..self.around(fired).end;
            !within_by(notices, soon, |(at, _)| *at).is_empty()
        };
        let announced = server.fired_in(since..at).iter().find(|it| {
            matches!(&it.fault.action, Action::Mutate(Mutate::Tools(change)) if !change.silent)
                && (!self.around(since).contains(&it.at) || was_sent(it.at))
        });
        let Some(announced) = announced.filter(|_| self.can_hear(server)) else {
            return Some(Reason::ChangeUnannounced.at(change));
        };
        // A stream that has died in silence is noticed late, if ever.
        let began = within(&server.attempts.fresh_starts, 0..since).last().copied().unwrap_or(0);
        let wedge = server.fired_in(0..at).iter().find(|it| match it.effect {
            // Only a socket outlasts a session that the client knows of, in a pool.
            Effect::Stalls { length: Length::Forever, scope, .. } => {
                it.at >= began
                    || (scope == Scope::Connection && !server.is_stdio())
                    || !server.has_sessions(self.case.revision)
            }
            _ => false,
        });
        let is_lost = |&(at, sent): &(usize, &Sent)| {
            sent.damaged || self.lost_on_the_way(server, sent.conn, at).is_some()
        };
        // A request that is stalled with no end is never taken up again, even after the faults.
        let is_endless =
            |effect| matches!(effect, Effect::Stalls { length: Length::UntilCalm, .. });
        let stream = server.notice_streams().rfind(|it| it.at < at);
        let stream = stream.filter(|it| it.finished().is_none_or(|end| end > at));
        let lost = match notices {
            [] => (self.unseen(server, announced.at..announced.at).map(|it| it.evidence))
                .or_else(|| stream?.hit_by(is_endless)),
            [(first, _), ..] => notices.iter().all(is_lost).then_some(*first),
        };
        Some(Reason::NoticeLost.at(lost.or(wedge.map(|firing| firing.at))?))
    }

    /// Whether a message went ahead of a call's result on its stream, and so was surely read.
    fn came_with_result(&self, server: &Server<'_>, at: usize, sent: &Sent) -> bool {
        let request = sent.stream.and_then(|it| server.exchange(it)).filter(|_| !sent.damaged);
        request.is_some_and(|it| {
            it.served().is_some_and(|reply| reply > at)
                && it.finished().is_none_or(|end| end > at)
                && it.ended.is_none_or(|end| end.complete)
                && self
                    .call_of(it)
                    .is_some_and(|op| op.succeeded() && self.arrivals(op).count() == 1)
        })
    }

    /// Whether the client knows that it has had a new session between these two entries.
    fn began_anew(&self, server: &Server<'_>, since: usize, at: usize) -> bool {
        let mut requests = server.exchanges_in(since..at).iter();
        let mut states = within_by(&server.states, since..at, |(at, _)| *at).iter();
        let has_started = !within(&server.attempts.fresh_starts, since..at).is_empty();
        (has_started && server.has_sessions(self.case.revision))
            || requests.any(|request| request.method() == Some("initialize"))
            || states.any(|(_, state)| *state == "connecting")
    }

    /// Whether the client has had a stream for notices, and has not been told that there is none.
    fn can_hear(&self, server: &Server<'_>) -> bool {
        if server.plan.transport != Transport::Http && !self.case.revision.is_stateless() {
            return true;
        }
        // What an earlier session was granted counts only if the latest has not asked.
        let began = server.attempts.fresh_starts.last().copied().unwrap_or(0);
        let since = if server.notice_streams().any(|it| it.at > began) { began } else { 0 };
        let mut streams = server.notice_streams().filter(|it| it.at >= since);
        // Until one has opened, these say as well as a 405 does that there is no such stream.
        let has_opened = streams.clone().any(|it| matches!(it.status(), Some(200..300)));
        let is_withdrawn = match streams.clone().next_back().and_then(Exchange::status) {
            Some(400 | 404 | 406 | 501) => !has_opened,
            status => status == Some(405),
        };
        let was_granted = |it: &Exchange<'_>| {
            it.fate() == Fate::MayHaveRun && it.status() != Some(503) && it.error_code().is_none()
        };
        !is_withdrawn && streams.any(was_granted)
    }
}
