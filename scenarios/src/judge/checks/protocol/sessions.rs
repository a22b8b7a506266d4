//! How a session begins, and what follows its loss.

use mcp_fault_servers::Revision;

use crate::{
    judge::{
        facts::{Exchange, Facts, Server, Session, within, within_by},
        ledger::Ledger,
    },
    model::{adapter::Feature, bounds::GRACE, history::Stage, rule::Reason, scenario::Verb},
    support::text::{format_duration, plural},
};

pub(super) fn judge(facts: &Facts<'_>, server: &Server<'_>, ledger: &mut Ledger<'_>) {
    if facts.case.revision.is_stateless() {
        return resubscriptions(facts, server, ledger);
    }
    for (&number, session) in
        server.sessions.iter().filter(|_| server.has_sessions(facts.case.revision))
    {
        initialized(facts, server, number, session, ledger);
        if server.has_session_ids(facts.case.revision) {
            after_404(facts, server, session, ledger);
        }
    }
    for request in server.exchanges.iter().filter(|it| it.method() == Some("initialize")) {
        unknown_revision(facts, server, request, ledger);
    }
}

fn initialized(
    facts: &Facts<'_>,
    server: &Server<'_>,
    number: u64,
    session: &Session,
    ledger: &mut Ledger<'_>,
) -> Option<()> {
    let (handshake, used) = (session.handshake?, session.first_use?);
    if let Some(at) = session.initialized {
        ledger.met("initialized-missing", at);
        return None;
    }
    let due = facts.after(used, GRACE)?;
    let excuse = (facts.way_blocked(server, Some(number), handshake..due)).or_else(|| {
        facts.session_left(server, Some(number), used..due).filter(|_| !server.is_stdio())
    });
    let message = "the client used a session in which it never sent `notifications/initialized`";
    ledger.unmet("initialized-missing", excuse, message, [handshake, used]);
    Some(())
}

fn unknown_revision(
    facts: &Facts<'_>,
    server: &Server<'_>,
    request: &Exchange<'_>,
    ledger: &mut Ledger<'_>,
) -> Option<()> {
    let ((at, sent), version) = (request.result()?, request.reply_message()?.version.as_ref()?);
    if version.parse::<Revision>().is_ok() || facts.client.revisions.contains(version) {
        return None;
    }
    let next =
        within(&server.attempts.knocks, at..usize::MAX).first().copied().unwrap_or(usize::MAX);
    let is_use = |it: &&Exchange<'_>| it.is_work() && it.received.session == sent.session;
    match server.exchanges_in(at..next).iter().find(is_use) {
        Some(used) => {
            let message = format_args!(
                "the server chose the revision \"{version}\", and the client went on with it"
            );
            ledger.broken("unsupported-revision", message, [at, used.at]);
        }
        None => ledger.met("unsupported-revision", at),
    }
    Some(())
}

/// A 404 to a GET may only mean that there is no such route, so only one to a message counts.
fn after_404(
    facts: &Facts<'_>,
    server: &Server<'_>,
    session: &Session,
    ledger: &mut Ledger<'_>,
) -> Option<()> {
    let messages = server.requests_of(session).filter(|it| it.method().is_some());
    let notices = messages.clone().filter(|it| it.status() == Some(404));
    let notices: Vec<_> = notices
        .filter_map(|it| Some((it.responded?.0, facts.maybe_not_read(it, it.responded?.0))))
        .collect();
    let (told, unread) = *notices.iter().min_by_key(|(at, unread)| (unread.is_some(), *at))?;

    let late: Vec<_> =
        messages.filter(|it| it.is_request() && facts.between(told, it.at) > GRACE).collect();
    if let Some(last) = late.last() {
        let excuse = unread.or_else(|| facts.read_late(last, facts.time(told) + GRACE));
        let message = format_args!(
            "the client sent {} in its session after a 404 said that it was gone, the last {} \
             later",
            plural(late.len(), "request"),
            format_duration(facts.between(told, last.at)),
        );
        ledger.unmet(
            "session-kept",
            excuse,
            message,
            [told, late[0].at].into_iter().chain(facts.cause_of(told)),
        );
    } else {
        ledger.met("session-kept", told);
    }

    let closed = facts.stage(Stage::Shutdown).unwrap_or(usize::MAX);
    let since = session.left.unwrap_or(told).min(told);
    if let Some(&knock) = within(&server.attempts.knocks, since..closed).first() {
        let is_unaided = facts.controls_in(server.target, since..knock).next().is_none();
        ledger.met_each("no-new-session", is_unaided.then_some(knock));
    } else if unread.is_none() && facts.survived(server.target) == Some(false) {
        let last = facts.unaided_calls(server.target).last()?;
        let declared =
            facts.client.claims(Feature::ManualSession).then_some(Reason::DeclaredDesign.at(told));
        let mut connects =
            facts.controls_in(server.target, 0..closed).filter(|op| op.verb() == Verb::Connect);
        let never_connected = (connects.next().filter(|op| !op.succeeded()))
            .filter(|op| op.answered().is_some_and(|at| at > told) && connects.next().is_none())
            .map(|op| Reason::FirstConnectFailed.at(op.asked));
        let failed =
            facts.calls().filter(|op| (told..closed).contains(&op.asked) && !op.succeeded());
        let message = format_args!(
            "after a 404 said that its session was gone, the client never sent `initialize` \
             again, and {} failed",
            plural(failed.count(), "more call"),
        );
        let evidence = [told, last.asked].into_iter().chain(last.answered());
        ledger.unmet(
            "no-new-session",
            declared.or(never_connected).or_else(|| facts.needs_login(server)),
            message,
            evidence,
        );
    }
    Some(())
}

/// A stdio process knows nothing of the subscriptions of the one before.
fn resubscriptions(facts: &Facts<'_>, server: &Server<'_>, ledger: &mut Ledger<'_>) {
    let mut granted: Option<usize> = None;
    for (&number, session) in server.sessions.iter().filter(|_| server.is_stdio()) {
        let is_new_client = |since| {
            facts
                .controls_in(server.target, since..session.started)
                .any(|op| op.verb() != Verb::Reconnect)
        };
        granted = granted.filter(|&since| !is_new_client(since));
        if let Some(listen) =
            server.requests_of(session).rfind(|it| it.method() == Some("subscriptions/listen"))
        {
            ledger.met_each("no-resubscribe", granted.and(Some(listen.at)));
            // A stream that can only be for resources is left to `recovers/subscription-lost`.
            granted = (listen.answered().or(listen.cancelled).is_none()
                && server.plan.settings.list_changed
                && listen.fault().is_none())
            .then_some(listen.at);
        } else if let Some((before, worked)) = granted.zip(session.worked)
            && let Some(due) = facts.after(worked, GRACE)
            // The stream may have been for nothing but a resource that is no longer wanted.
            && !within_by(&facts.ops, before..due, |op| op.asked)
                .iter()
                .any(|op| op.target == server.target && op.verb() == Verb::Unsubscribe)
        {
            let excuse = (facts.session_left(server, Some(number), worked..due))
                .or_else(|| facts.way_blocked(server, Some(number), session.started..due));
            let message =
                "the client restarted the server, and never sent it `subscriptions/listen`";
            ledger.unmet("no-resubscribe", excuse, message, [before, session.started, worked]);
        }
    }
}
