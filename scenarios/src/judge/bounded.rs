//! `bounded`: memory, descriptors, idle CPU and log volume level off.

use std::time::Duration;

use mcp_fault_servers::Action;

use super::{Coverage, Findings, Level, run::Run};
use crate::{
    model::history::{Event, Stage, Usage},
    support::text::format_duration,
};

type Gauge = fn(&Usage) -> Option<u64>;

/// Each resource, with how much it may grow in both halves of the run before that counts as a leak.
const RESOURCES: [(&str, Gauge, u64); 4] = [
    ("processes", |usage| Some(usage.processes), 2),
    ("descriptors", |usage| Some(usage.descriptors), 16),
    ("tasks", |usage| usage.tasks, 32),
    ("KiB of memory", |usage| usage.memory_kib, 48 * 1024),
];
const LOG_BURST: u64 = 1_000;
const LOG_LINES_PER_SECOND: u64 = 10;
const SHORTEST_IDLE: Duration = Duration::from_secs(5);
/// A stretch with no more entries than this gave the client nothing to be busy with.
const IDLE_ENTRIES: usize = 40;

pub(super) fn judge(run: &Run<'_>, findings: &mut Findings) -> Coverage {
    let samples: Vec<_> = (run.entries.iter().enumerate())
        .filter_map(|(at, entry)| match &entry.event {
            Event::Usage(usage) => Some((at, usage)),
            _ => None,
        })
        .collect();
    let calm = run.stage(Stage::Calm).unwrap_or(run.entries.len());
    // The first sample is from before the client connected.
    let under_faults: Vec<_> =
        samples.iter().skip(1).filter(|(at, _)| *at < calm).copied().collect();
    growth(run, &under_faults, findings);

    let injections = || {
        run.case.servers().iter().flat_map(|&target| run.case.server(target).faults).filter_map(
            |fault| match &fault.action {
                Action::Inject(inject) => Some(inject),
                _ => None,
            },
        )
    };
    // Many clients let the child write to their own stderr, and those lines are not theirs.
    let logs_are_its_own = run.client.is_ours() || !injections().any(|inject| inject.stderr);
    for pair in samples.windows(2) {
        let ((from, before), (to, after)) = (pair[0], pair[1]);
        let span = run.between(from, to);
        let lines = after.log_lines.saturating_sub(before.log_lines);
        if logs_are_its_own && lines > LOG_BURST + LOG_LINES_PER_SECOND * span.as_secs() {
            let message =
                format_args!("the client logged {lines} lines in {}", format_duration(span));
            findings.add(
                "log",
                Level::Practice,
                message,
                [from, to].into_iter().chain(run.cause_of(to)),
            );
        }
        let cpu = Duration::from_millis(
            after.cpu_ms.unwrap_or(0).saturating_sub(before.cpu_ms.unwrap_or(0)),
        );
        let is_idle = to - from <= IDLE_ENTRIES
            && from != samples[0].0
            && (from > calm || injections().next().is_none());
        if is_idle && span >= SHORTEST_IDLE && cpu > span / 2 {
            let message = format_args!(
                "the client used {} of CPU in {}, with nothing to do",
                format_duration(cpu),
                format_duration(span)
            );
            findings.add(
                "spin",
                Level::Practice,
                message,
                [from, to].into_iter().chain(run.cause_of(to)),
            );
        }
    }
    Coverage::of(under_faults.len() >= 3)
}

fn growth(run: &Run<'_>, samples: &[(usize, &Usage)], findings: &mut Findings) {
    if samples.len() < 3 {
        return;
    }
    let points = [samples[0], samples[samples.len() / 2], samples[samples.len() - 1]];
    // What the application has in flight is the application's to bound.
    let open = |at| {
        run.ops().filter(|op| op.asked < at && op.answered().is_none_or(|end| end > at)).count()
            as u64
    };
    let in_flight = open(points[1].0).max(open(points[2].0));
    for (what, gauge, slack) in RESOURCES {
        let [Some(first), Some(middle), Some(last)] = points.map(|(_, usage)| gauge(usage)) else {
            continue;
        };
        let slack = slack + if what == "processes" { 0 } else { 4 * in_flight };
        if middle.saturating_sub(first) > slack && last.saturating_sub(middle) > slack {
            let span = format_duration(run.between(points[0].0, points[2].0));
            let message = format_args!(
                "the client held {first}, then {middle}, then {last} {what} over {span}"
            );
            findings.add(what, Level::Practice, message, points.map(|(at, _)| at));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Check, Coverage, story::*};
    use crate::model::history::{Event, Usage};

    fn sampled(usages: impl IntoIterator<Item = Usage>) -> HistoryBuilder {
        let mut story = HistoryBuilder::stdio();
        story.push(Event::Usage(Usage::default()));
        for usage in usages {
            story.wait(10_000).push(Event::Usage(usage));
        }
        story
    }

    #[test]
    fn growth_that_levels_off_is_no_leak() {
        let descriptors = |counts: [u64; 3]| {
            sampled(counts.map(|descriptors| Usage { descriptors, ..Usage::default() }))
        };
        descriptors([5, 90, 106]).assert_finds(Check::Bounded, &[]);
        descriptors([5, 21, 90]).assert_finds(Check::Bounded, &[]);
        descriptors([5, 22, 39])
            .assert_finds(Check::Bounded, &["held 5, then 22, then 39 descriptors over 20s"]);
    }

    #[test]
    fn the_log_has_a_burst_and_a_rate() {
        let logged = |log_lines| sampled([Usage { log_lines, ..Usage::default() }]);
        logged(1_100).assert_finds(Check::Bounded, &[]);
        logged(1_101).assert_finds(Check::Bounded, &["logged 1101 lines in 10s"]);
    }

    #[test]
    fn an_idle_client_must_not_spin_though_it_may_be_slow_to_start() {
        let cpu = |totals: [u64; 2]| {
            sampled(totals.map(|ms| Usage { cpu_ms: Some(ms), ..Usage::default() }))
        };
        cpu([9_000, 14_000]).assert_finds(Check::Bounded, &[]);
        cpu([0, 9_000]).assert_finds(Check::Bounded, &["used 9s of CPU in 10s"]);
    }

    fn holding(counts: &[u64]) -> Vec<Usage> {
        counts.iter().map(|&descriptors| Usage { descriptors, ..Usage::default() }).collect()
    }

    #[test]
    fn a_leak_takes_three_samples_to_tell_and_is_judged_at_the_middle_one() {
        assert_eq!(sampled(holding(&[5, 90])).coverage(Check::Bounded), Coverage::Nothing);
        assert_eq!(sampled(holding(&[5, 5, 5])).coverage(Check::Bounded), Coverage::Judged);
        sampled(holding(&[5, 5, 22, 22, 39])).assert_finds(Check::Bounded, &["descriptors"]);
    }

    #[test]
    fn memory_may_grow_by_48_mib_in_each_half() {
        for (step, found) in [(48 * 1024, &[][..]), (48 * 1024 + 1, &["KiB of memory"])] {
            let usages =
                [0, step, 2 * step].map(|kib| Usage { memory_kib: Some(kib), ..Usage::default() });
            sampled(usages).assert_finds(Check::Bounded, found);
        }
    }

    #[test]
    fn a_call_in_flight_may_hold_four_descriptors_but_no_process() {
        for (ended, processes, descriptors, found) in [
            (false, 2, 20, &[][..]),
            (false, 2, 21, &["descriptors"]),
            (false, 3, 20, &["processes"]),
            (true, 2, 17, &["descriptors"]),
        ] {
            let mut story = sampled([Usage::default()]);
            let call = story.call("echo", None);
            if ended {
                story.fail(call);
            }
            for n in [1, 2] {
                let usage = Usage {
                    processes: n * processes,
                    descriptors: n * descriptors,
                    ..Usage::default()
                };
                story.push(Event::Usage(usage));
            }
            if !ended {
                story.fail(call);
            }
            story.assert_finds(Check::Bounded, found);
        }
    }

    #[test]
    fn a_childs_stderr_counts_as_the_log_of_our_client_only() {
        let flood = |stderr| format!("do.inject = {{ line = 'noise', stderr = {stderr} }}");
        let logged = || sampled([Usage { log_lines: 9_999, ..Usage::default() }]);
        logged().with_fault(&flood(true)).assert_finds(Check::Bounded, &[]);
        logged().with_fault(&flood(false)).assert_finds(Check::Bounded, &["logged"]);
        logged().with_fault(&flood(true)).ours().assert_finds(Check::Bounded, &["logged"]);
    }

    #[test]
    fn a_client_with_traffic_or_a_flood_to_read_is_not_idle() {
        const FLOOD: &str = "[[fault]]\ndo.inject.notify = 'log'";
        let spins: &[&str] = &["with nothing to do"];
        for (scenario, calm, entries, found) in [
            ("", false, 39, spins),
            ("", false, 40, &[]),
            (FLOOD, false, 0, &[]),
            (FLOOD, true, 0, spins),
        ] {
            let mut story = sampled([]).with(scenario);
            if calm {
                story.recovery();
            }
            story.push(Event::Usage(Usage::default()));
            (0..entries).for_each(|_| _ = story.refuse());
            story
                .wait(10_000)
                .push(Event::Usage(Usage { cpu_ms: Some(9_000), ..Usage::default() }));
            story.assert_finds(Check::Bounded, found);
        }
    }
}
