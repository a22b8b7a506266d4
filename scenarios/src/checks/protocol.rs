//! `protocol`: the wire obeys the specification.

use mcp_fault_servers::{Event as ServerEvent, event};

use super::{Coverage, Findings, Level, run::Run};

pub(super) fn judge(run: &Run<'_>, findings: &mut Findings) -> Coverage {
    for &target in run.case.servers() {
        for (at, event) in run.server_events(target, 0) {
            let ServerEvent::Violation(violation) = event else { continue };
            let level = if violation.level == event::Level::Must { Level::Must } else { Level::Should };
            let request = run.exchange(target, violation.exchange).map(|exchange| exchange.at);
            let evidence = [at].into_iter().chain(request).chain(run.cause_of(at));
            findings.add(&violation.rule, level, &violation.detail, evidence).cite(&violation.page);
        }
    }
    Coverage::of(run.case.servers().iter().any(|&target| run.exchanges(target).next().is_some()))
}
