//! Repeats a live run that failed, so that a hiccup of the machine accuses nobody.

use crate::{
    judge::{Finding, Judged},
    model::check::{Level, Verdict},
    world::live::Attempt,
};

/// Real processes do not repeat exactly, so a live failure stands only if two of three runs show
/// it.
pub(super) fn confirmed(mut run: impl FnMut(Attempt) -> Judged) -> Judged {
    let failed = |judged: &Judged| judged.judgement.verdict == Verdict::Fail;
    let first = run(Attempt::First);
    if !failed(&first) {
        return first;
    }
    let mut failures = vec![first];
    let mut other = None;
    for _ in 0..2 {
        let mut again = run(Attempt::Again);
        let is_repeat = |finding: &Finding| {
            let mut earlier = failures.iter().flat_map(|failure| &failure.judgement.findings);
            earlier.any(|earlier| {
                (&earlier.rule.id, earlier.level) == (&finding.rule.id, finding.level)
            })
        };
        // The most serious finding comes first, and is the one that failed the run.
        if failed(&again) && again.judgement.findings.first().is_some_and(is_repeat) {
            again.judgement.findings.retain(is_repeat);
            return again;
        } else if failed(&again) {
            failures.push(again);
        } else {
            other = Some(again);
        }
    }
    let once = &failures[0].judgement.findings[0];
    let message = format!("in one run of three, {}", once.message);
    match other {
        Some(mut judged) if failures.len() == 1 => {
            let warning = Finding::new(once.rule, Level::Warning, message, Vec::new());
            judged.judgement.findings.push(Finding { page: once.page.clone(), ..warning });
            judged
        }
        _ => Judged::not_run(Verdict::Inconclusive, format!("three runs disagreed: {message}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        judge::Judgement,
        model::{
            check::Check::{self, Paced, Settles},
            rule,
        },
    };

    /// What runs that fail these checks, one after another, come to, and how many of them were
    /// made.
    fn outcome(runs: &[&[Check]]) -> (Verdict, Vec<(Check, Level)>, usize) {
        let mut made = 0;
        let Judged { judgement, .. } = confirmed(|_| {
            let finding = |&check| {
                Finding::new(
                    rule::of(check).next().unwrap(),
                    Level::Practice,
                    String::new(),
                    Vec::new(),
                )
            };
            let findings: Vec<_> = runs[made].iter().map(finding).collect();
            made += 1;
            let verdict = if findings.is_empty() { Verdict::Pass } else { Verdict::Fail };
            let judgement = Judgement { findings, ..Judgement::without_run(verdict, "") };
            Judged { judgement, history: None }
        });
        (
            judgement.verdict,
            judgement.findings.iter().map(|it| (it.rule.check, it.level)).collect(),
            made,
        )
    }

    #[test]
    fn a_live_pass_needs_one_run_and_a_failure_two() {
        assert_eq!(outcome(&[&[]]), (Verdict::Pass, vec![], 1));
        assert_eq!(
            outcome(&[&[Settles], &[Settles, Paced]]),
            (Verdict::Fail, vec![(Settles, Level::Practice)], 2)
        );
        assert_eq!(outcome(&[&[Settles], &[], &[Settles]]).0, Verdict::Fail);
    }

    #[test]
    fn a_failure_that_does_not_repeat_is_only_a_warning() {
        assert_eq!(
            outcome(&[&[Settles], &[], &[]]),
            (Verdict::Pass, vec![(Settles, Level::Warning)], 3)
        );
    }

    #[test]
    fn runs_that_fail_in_different_ways_are_inconclusive() {
        assert_eq!(outcome(&[&[Settles], &[Paced], &[]]).0, Verdict::Inconclusive);
    }
}
