//! The rules that one message shows to be broken. The fault server notices most of them.

use std::collections::BTreeSet;

use mcp_fault_servers::{Revision, Transport, fault::OAuthEndpoint, unstable::Effect};

use crate::{
    judge::{
        facts::{Exchange, Facts, Server, within_by},
        ledger::{Excuse, Ledger},
    },
    model::{bounds::GRACE, rule::Reason},
};

pub(super) fn judge(facts: &Facts<'_>, server: &Server<'_>, ledger: &mut Ledger<'_>) {
    let mut broken = BTreeSet::new();
    for &(at, violation) in &server.violations {
        let request = server.exchange(violation.exchange);
        let session = server.session(request.and_then(|it| it.received.session));
        let rule = match violation.rule.as_str() {
            // The server cannot know that it is still to come. `sessions` judges if it never does.
            "initialized-missing" if session.is_some_and(|it| it.initialized.is_some()) => {
                "request-before-initialized"
            }
            rule if rule != "initialized-missing" && ledger.knows(rule) => rule,
            _ => continue,
        };
        broken.insert((rule, violation.exchange));
        let is_older =
            rule == "resource-missing" && facts.revision_at(server, at) < Revision::V2025_06_18;
        let evidence = [at].into_iter().chain(request.map(|it| it.at)).chain(facts.cause_of(at));
        let excuse = is_older.then_some(Reason::OlderRevision.at(at));
        ledger.unmet(
            rule,
            excuse.or_else(|| {
                refused_resource(facts, server, request?).filter(|_| rule == "resource-missing")
            }),
            &violation.detail,
            evidence,
        );
    }

    let (is_stateless, is_http) =
        (facts.case.revision.is_stateless(), server.plan.transport == Transport::Http);
    let has_ids = server.has_session_ids(facts.case.revision);
    let has_version = has_ids && facts.revision_at(server, facts.last()) >= Revision::V2025_06_18;
    let in_session = |it: &Exchange<'_>| it.received.session.is_some();
    type Binds<'b> = &'b dyn Fn(&Exchange<'_>) -> bool;
    let binds: [(&str, Binds<'_>); 16] = [
        ("malformed-message", &|it| it.message().is_some()),
        ("id-reused", &|it| it.is_request()),
        ("no-handshake", &|it| !is_stateless && it.is_work()),
        ("request-during-handshake", &|it| !is_stateless && server.is_stdio() && it.is_work()),
        ("request-before-initialized", &|it| !is_stateless && server.is_stdio() && it.is_work()),
        ("initialize-cancelled", &|it| it.method() == Some("initialize")),
        ("accept-header", &|it| is_http && (it.message().is_some() || it.is_get())),
        ("session-id-missing", &|it| has_ids && in_session(it)),
        ("version-header-missing", &|it| has_version && in_session(it)),
        ("version-header-differs", &|it| has_version && in_session(it)),
        ("meta-missing", &|it| is_stateless && it.is_request()),
        ("header-mismatch", &|it| is_stateless && is_http && it.is_request()),
        ("response-from-client", &|it| is_stateless && it.message().is_some()),
        ("token-in-query", &|it| it.auth().is_some()),
        ("pkce-missing", &|it| it.oauth_endpoint() == Some(OAuthEndpoint::Authorize)),
        ("resource-missing", &|it| it.oauth_endpoint() == Some(OAuthEndpoint::Token)),
    ];
    for (rule, binds) in binds {
        let kept =
            |it: &&Exchange<'_>| binds(it) && !broken.contains(&(rule, it.received.exchange));
        ledger.met_each(rule, server.exchanges.iter().filter(kept).map(|it| it.at));
    }
    if is_stateless {
        let kept =
            |it: &&Exchange<'_>| !broken.contains(&("request-state-lost", it.received.exchange));
        let asked =
            |it: &Exchange<'_>| it.reply_message().is_some_and(|it| it.result_type.is_some());
        for op in facts.calls().filter(|op| op.target == server.target) {
            let again = facts.arrivals(op).skip_while(|it| !asked(it)).skip(1);
            ledger.met_each("request-state-lost", again.filter(kept).map(|it| it.at));
        }
    } else {
        responses(server, ledger);
    }
    result_types(facts, server, ledger);
}

/// The token endpoint had just refused a request that did name the resource.
fn refused_resource(
    facts: &Facts<'_>,
    server: &Server<'_>,
    request: &Exchange<'_>,
) -> Option<Excuse> {
    let recent = facts.first_from(facts.sent_from(request).saturating_sub(GRACE))..request.at;
    let is_for_tokens = |it: &&Exchange<'_>| it.oauth_endpoint() == Some(OAuthEndpoint::Token);
    let before = server.exchanges_in(0..request.at).iter().rfind(is_for_tokens)?;
    let (refused, _) =
        before.responded.filter(|(at, it)| it.status == 400 && recent.contains(at))?;
    let violations = within_by(&server.violations, before.at..refused, |(at, _)| *at);
    let named_it = violations.iter().all(|(_, it)| it.exchange != before.received.exchange);
    named_it.then_some(Reason::CredentialsRefused.at(refused))
}

fn responses(server: &Server<'_>, ledger: &mut Ledger<'_>) {
    let answers = server.questions.iter().filter_map(|question| question.response);
    ledger.met_each("unasked-response", answers.map(|place| server.exchanges[place].at));
    for stray in server.stray_responses.iter().map(|&place| &server.exchanges[place]) {
        // Junk may be taken for a request, or be answered with a parse error.
        let since = server.session(stray.received.session).map_or(0, |it| it.started);
        let id = stray.id().map_or("no id".to_owned(), |id| format!("the id {id}"));
        let message = format_args!(
            "the client sent a response with {id}, and the server had asked no such thing"
        );
        let garbled = server.fired_in(since..stray.at).iter().rfind(|it| {
            matches!(it.effect, Effect::Junk | Effect::Confuses | Effect::Spoils | Effect::Ends(_))
        });
        let excuse = garbled.map(|it| Reason::FaultNearby.at(it.at));
        ledger.unmet("unasked-response", excuse, message, [stray.at]);
    }
}

fn result_types(facts: &Facts<'_>, server: &Server<'_>, ledger: &mut Ledger<'_>) {
    for op in facts.calls().filter(|_| facts.case.revision.is_stateless()) {
        let Some(request) = facts.arrivals(op).next_back().filter(|it| it.target == server.target)
        else {
            continue;
        };
        let name = request.reply_message().and_then(|reply| reply.result_type.as_deref());
        let (Some(name), Some(end)) = (name.filter(|it| *it != "input_required"), op.answered())
        else {
            continue;
        };
        if op.succeeded() {
            let message = format_args!("{op} succeeded, although its `resultType` was \"{name}\"");
            let evidence = [op.asked, end].into_iter().chain(request.answered());
            ledger.broken("unknown-result-type", message, evidence);
        } else {
            ledger.met("unknown-result-type", end);
        }
    }
}
