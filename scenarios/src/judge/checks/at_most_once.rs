//! `at-most-once`: no call with side effects runs twice.

use std::collections::BTreeMap;

use crate::{
    judge::{
        facts::{Exchange, Facts, Fate, Operation},
        ledger::Ledger,
    },
    model::{rule::Reason, scenario::Target},
    support::text::format_duration,
};

pub(super) fn judge(facts: &Facts<'_>, ledger: &mut Ledger<'_>) {
    for op in facts.calls().filter(|op| op.has_side_effects()) {
        let runs: Vec<_> = facts.arrivals(op).filter(|it| it.ran.is_some()).collect();
        let end = op.answered().unwrap_or(facts.last());
        runs_once(facts, &runs, &op.to_string(), [op.asked, end], ledger);
        not_sent_afterwards(facts, op, ledger);
    }
    if !facts.is_scripted() {
        // With no application to be seen, the `token` argument is all that tells calls apart.
        let mut by_token = BTreeMap::<_, Vec<_>>::new();
        for request in &facts.server(Target::Main).exchanges {
            if request.ran.is_some()
                && request.message().is_some_and(|it| it.tool.as_deref() == Some("charge"))
            {
                by_token.entry(request.token()).or_default().push(request);
            }
        }
        for (token, runs) in by_token {
            let which = token.map_or("no token".to_owned(), |it| format!("the token `{it}`"));
            let span = [runs[0].at, facts.last()];
            runs_once(facts, &runs, &format!("charge with {which}"), span, ledger);
        }
    }
}

/// `span` has the entries at which the call began and ended.
fn runs_once(
    facts: &Facts<'_>,
    runs: &[&Exchange<'_>],
    call: &str,
    span: [usize; 2],
    ledger: &mut Ledger<'_>,
) {
    if runs.len() == 1 {
        ledger.met("ran-twice", span[1]);
    }
    for pair in runs.windows(2) {
        let (first, again) = (pair[0], pair[1]);
        let lost_its_stream = first.answered().is_none() && facts.case.revision.is_stateless();
        let (rule, excuse) = match first.fate() {
            Fate::Refused => ("ran-twice", first.answered().or(Some(first.at))),
            Fate::Deferred if facts.is_scripted() => ("resent-after-503", None),
            _ if lost_its_stream && facts.is_scripted() => ("resent-after-broken-stream", None),
            _ => ("ran-twice", None),
        };
        let why = match (first.status(), first.error_code()) {
            (Some(status @ 300..), _) => format!("HTTP {status}"),
            (_, Some(code)) => format!("the error {code}"),
            _ if first.served().is_some() => "its result was sent".to_owned(),
            _ => "it got no reply that the client could read".to_owned(),
        };
        let message = format_args!(
            "{call} has side effects, and ran {} times: it was sent again after {why}",
            runs.len()
        );
        let ran = pair.iter().filter_map(|it| it.ran).map(|run| run.at);
        let evidence = ran.chain([span[0], again.at]).chain(facts.cause_of(again.at));
        ledger.unmet(rule, excuse.map(|at| Reason::ServerSaidRefused.at(at)), message, evidence);
    }
}

fn not_sent_afterwards(facts: &Facts<'_>, op: &Operation<'_>, ledger: &mut Ledger<'_>) {
    let Some((failed, _)) = op.error() else { return };
    let Some(late) = facts.arrivals(op).find(|it| facts.arrived_after(it.at, failed)) else {
        return ledger.met("sent-after-giving-up", failed);
    };
    let wait = format_duration(facts.between(failed, late.at));
    let message =
        format_args!("{op} was sent {wait} after the application was told that it had failed");
    let excuse = facts.read_late(late, facts.time(failed));
    ledger.unmet("sent-after-giving-up", excuse, message, [op.asked, failed, late.at]);
}
