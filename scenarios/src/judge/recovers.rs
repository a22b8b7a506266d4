//! `recovers`: after the faults end, a call succeeds within a bound, unaided.

use super::{Coverage, Findings, Level, attempts, bounds, credentials, run::Run};
use crate::{
    model::{
        adapter::Feature,
        history::Stage,
        scenario::{Target, Verb},
    },
    support::text::{format_duration, plural},
};

pub(super) fn judge(run: &Run<'_>, findings: &mut Findings) -> Coverage {
    let mut coverage = Coverage::Nothing;
    for &target in run.case.clients() {
        if !run.probes(target).any(|op| op.verb() == Verb::Call) {
            continue;
        }
        if !run.survived(target) && !run.client.claims(Feature::Reconnect) {
            return Coverage::without_reconnect();
        }
        coverage = Coverage::Judged;
        require_success(run, target, findings);
    }
    coverage
}

fn require_success(run: &Run<'_>, target: Target, findings: &mut Findings) {
    let calls: Vec<_> = run.probes(target).filter(|op| op.verb() == Verb::Call).collect();
    let (Some(calm), Some(first), Some(last)) =
        (run.stage(Stage::Calm), calls.first(), calls.last())
    else {
        return;
    };
    let end = last.answered().unwrap_or(run.last());
    if last.succeeded()
        || run.between(first.asked, last.asked) < bounds::RECOVERY
        || needs_login(run, target)
    {
        return;
    }
    let knocks: Vec<_> =
        attempts::attempts(run, target).into_iter().filter(|&knock| knock < end).collect();
    let message = format_args!(
        "no call succeeded in the {} after the faults ended; {} failed, and the client made {} to \
         connect",
        format_duration(run.between(calm, end)),
        plural(calls.len(), "call"),
        plural(knocks.iter().filter(|&&knock| knock > calm).count(), "attempt"),
    );
    let evidence =
        [calm, last.asked].into_iter().chain(last.answered()).chain(knocks.last().copied());
    findings.add("dead", Level::Practice, message, evidence.chain(run.cause_of(calm)));
}

/// Whether the server wants a token, and the client may have nothing left to get one with. Only a
/// person can help then.
fn needs_login(run: &Run<'_>, target: Target) -> bool {
    let mut requests =
        run.exchanges(target).filter(|it| it.at < run.scripted_end() && !it.is_oauth());
    requests.next_back().is_some_and(|last| last.status() == Some(401))
        && credentials::may_be_lost(run, target)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::{Check, Coverage, story::*};

    fn outage_then_calls(mut story: HistoryBuilder, last_succeeds: bool) -> HistoryBuilder {
        story.refuse().recovery();
        let first = story.probe();
        story.fail(first).wait(900_000);
        let last = story.probe();
        if last_succeeds {
            story.succeed(last)
        } else {
            story.fail(last)
        };
        story
    }

    #[test]
    fn a_client_that_stays_dead_does_not_recover() {
        let story = outage_then_calls(HistoryBuilder::stdio(), false);
        story.assert_finds(
            Check::Recovers,
            &["15m after the faults ended; 2 calls failed, and the client made 0 attempts"],
        );
    }

    #[test]
    fn a_success_at_the_last_try_is_recovery() {
        let story = outage_then_calls(HistoryBuilder::stdio(), true);
        story.assert_finds(Check::Recovers, &[]);
        assert_eq!(story.coverage(Check::Recovers), Coverage::Judged);
    }

    #[test]
    fn a_client_that_leaves_reconnecting_to_the_application_is_skipped() {
        let story = outage_then_calls(HistoryBuilder::stdio().without_reconnect(), false);
        story.assert_finds(Check::Recovers, &[]);
        assert_eq!(story.coverage(Check::Recovers), Coverage::without_reconnect());
    }

    #[test]
    fn a_run_that_was_cut_short_accuses_nobody() {
        let mut story = HistoryBuilder::stdio();
        let call = story.recovery().probe();
        story.fail(call).wait(899_000).end();
        story.assert_finds(Check::Recovers, &[]);
    }

    #[test]
    fn a_client_whose_tokens_are_revoked_cannot_recover_unaided() {
        for (fault, found) in
            [("revoke-tokens", &[][..]), ("expire-tokens", &["no call succeeded"])]
        {
            let mut story = HistoryBuilder::http()
                .with(&format!("server.oauth = {{}}\n[[fault]]\ndo.mutate = '{fault}'"));
            let request = story.connect().fault(None).get(None);
            story.status(request, 401, None);
            outage_then_calls(story, false).assert_finds(Check::Recovers, found);
        }
    }

    #[test]
    fn a_request_for_a_token_does_not_hide_that_the_server_wants_a_login() {
        for (status, found) in [(401, &[][..]), (503, &["no call succeeded"])] {
            let mut story = HistoryBuilder::http()
                .with("server.oauth = {}\n[[fault]]\ndo.mutate = 'revoke-tokens'");
            let request = story.connect().fault(None).get(None);
            story
                .status(request, status, None)
                .receive(json!(null), json!({"verb": "POST", "oauth": "token"}));
            outage_then_calls(story, false).assert_finds(Check::Recovers, found);
        }
    }
}
