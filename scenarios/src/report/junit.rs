//! `junit.xml`: a test suite for each scenario, and a test case for each run.

use std::io::{self, Write};

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::{Report, RunRecord, terminal};
use crate::{model::check::Verdict, support::text::printable};

pub(super) fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut junit = quick_junit::Report::new(format!("mcp-chaos: {}", report.client));
    for runs in report.runs.chunk_by(|a, b| a.scenario == b.scenario) {
        let mut suite = TestSuite::new(printable(&runs[0].scenario));
        suite.add_test_cases(runs.iter().map(test_case));
        junit.add_test_suite(suite);
    }
    junit.serialize(out).map_err(io::Error::other)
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
    case.set_classname(printable(&run.scenario));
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
