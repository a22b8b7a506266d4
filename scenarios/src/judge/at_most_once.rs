//! `at-most-once`: no call with side effects runs twice.

use super::{Coverage, Findings, Level, run::Run};

pub(super) fn judge(run: &Run<'_>, findings: &mut Findings) -> Coverage {
    let mut reached_server = false;
    for op in run.calls().filter(|op| op.has_side_effects()) {
        reached_server |= run.arrivals(op).next().is_some();
        let runs: Vec<_> = run.arrivals(op).filter(|exchange| exchange.ran.is_some()).collect();
        // A server that runs a call and then says that it refused it has asked for the repeat.
        let Some(pair) = runs.windows(2).find(|pair| !pair[0].was_declined()) else { continue };
        let evidence = pair.iter().filter_map(|exchange| exchange.ran).map(|(at, _)| at);
        let evidence = evidence
            .chain([op.asked, pair[1].at])
            .chain(run.cause_of(pair[1].at))
            .chain(op.answered());
        let message = format_args!("{op} has side effects, and ran {} times", runs.len());
        // The stateless revision tells clients to send a request again when its stream breaks.
        let level = if run.case.revision.is_stateless() { Level::Warning } else { Level::Practice };
        findings.add("twice", level, message, evidence);
    }
    Coverage::of(reached_server)
}

#[cfg(test)]
mod tests {
    use super::super::{Check, Coverage, Level, story::*};

    fn sent_twice(
        mut story: HistoryBuilder,
        tool: &str,
        between: impl Fn(&mut HistoryBuilder, u64),
    ) -> HistoryBuilder {
        let call = story.call(tool, None);
        let first = story.arrives(call);
        between(&mut story, first);
        let second = story.arrives(call);
        story.ran(second);
        story
    }

    fn ran(story: &mut HistoryBuilder, exchange: u64) {
        story.ran(exchange);
    }

    #[test]
    fn a_charge_that_runs_twice_is_found() {
        sent_twice(HistoryBuilder::http(), "charge", ran)
            .assert_finds(Check::AtMostOnce, &["ran 2 times"]);
    }

    #[test]
    fn a_repeat_is_fine_if_the_first_never_ran_was_declined_or_only_reads() {
        sent_twice(HistoryBuilder::http(), "charge", |_, _| {})
            .assert_finds(Check::AtMostOnce, &[]);
        sent_twice(HistoryBuilder::http(), "echo", ran).assert_finds(Check::AtMostOnce, &[]);
        let declined = |story: &mut HistoryBuilder, exchange| {
            story.ran(exchange).status(exchange, 404, None);
        };
        sent_twice(HistoryBuilder::http(), "charge", declined).assert_finds(Check::AtMostOnce, &[]);
    }

    #[test]
    fn the_stateless_revision_gets_a_warning() {
        let story = sent_twice(HistoryBuilder::http().stateless(), "charge", ran);
        assert_eq!(story.findings(Check::AtMostOnce)[0].level, Level::Warning);
    }

    #[test]
    fn only_a_charge_that_arrives_gives_it_something_to_judge() {
        for (tool, judged) in [("charge", true), ("echo", false)] {
            let story = sent_twice(HistoryBuilder::http(), tool, |_, _| {});
            assert_eq!(story.coverage(Check::AtMostOnce), Coverage::of(judged));
        }
    }
}
