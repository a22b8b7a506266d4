//! `junit.xml`: a test suite for each scenario, and a test case for each run.

use std::{
    io::{self, Write},
    time::Duration,
};

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::{INTERRUPTED, Report, RunRecord, terminal};
use crate::{model::check::Verdict, support::text::printable};

pub(super) fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut junit = quick_junit::Report::new(format!("mcp-chaos: {}", report.client));
    for runs in report.runs.chunk_by(|a, b| a.scenario == b.scenario) {
        let mut suite = TestSuite::new(printable(&runs[0].scenario));
        suite.add_test_cases(runs.iter().map(test_case));
        suite.time = total(runs);
        junit.add_test_suite(suite);
    }
    junit.time = total(&report.runs);
    if report.interrupted {
        let mut status = TestCaseStatus::non_success(NonSuccessKind::Error);
        status.set_type("interrupted").set_message(INTERRUPTED);
        let mut suite = TestSuite::new("mcp-chaos");
        suite.add_test_case(TestCase::new("interrupted", status));
        junit.add_test_suite(suite);
    }
    junit.serialize(out).map_err(io::Error::other)
}

fn total(runs: &[RunRecord]) -> Option<Duration> {
    runs.iter().filter_map(|run| run.elapsed).reduce(Duration::saturating_add)
}

/// The real time of each run in a file, by its title. A file that cannot be read has none.
#[cfg(feature = "cli")]
pub(super) fn read_times(path: &std::path::Path) -> std::collections::BTreeMap<String, Duration> {
    let file = std::fs::File::open(path).map(io::BufReader::new).ok();
    let junit = file.and_then(|file| quick_junit::Report::deserialize(file).ok());
    let cases = junit.into_iter().flat_map(|it| it.test_suites).flat_map(|it| it.test_cases);
    cases.filter_map(|case| Some((case.name.into_string(), case.time?))).collect()
}

fn test_case(run: &RunRecord) -> TestCase {
    let mut status = match run.verdict {
        Verdict::Pass => TestCaseStatus::success(),
        Verdict::Fail if !run.known => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Verdict::Inconclusive => TestCaseStatus::non_success(NonSuccessKind::Error),
        Verdict::Fail | Verdict::Skip => TestCaseStatus::skipped(),
    };
    let known = if run.known { "known to fail: " } else { "" };
    status.set_message(format!("{known}{}", run.headline()));
    let mut case = TestCase::new(run.title(), status);
    case.set_classname(printable(&run.scenario)).time = run.elapsed;
    match (run.verdict, run.findings.first()) {
        (Verdict::Fail, Some(finding)) => {
            case.status
                .set_type(finding.check.to_string())
                .set_description(terminal::plain_detail(run, 0));
        }
        (Verdict::Inconclusive, _) => {
            case.status.set_type("inconclusive").set_description(terminal::plain_detail(run, 0));
        }
        (_, Some(_)) => _ = case.set_system_out(terminal::plain_detail(run, 0)),
        (_, None) if run.stayed_dead() => _ = case.set_system_out(terminal::plain_detail(run, 0)),
        (_, None) => {}
    }
    case
}
