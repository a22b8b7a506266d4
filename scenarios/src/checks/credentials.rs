//! `credentials`: one refresh per expiry; good tokens survive; no unattended login prompt.

use mcp_fault_servers::{Event as ServerEvent, event::Outcome};

use super::{Coverage, Findings, Level, run::Run};

pub(super) fn judge(run: &Run<'_>, findings: &mut Findings) -> Coverage {
    let mut granted = false;
    for &target in run.case.servers() {
        for (at, event) in run.server_events(target, 0) {
            let ServerEvent::Grant { outcome, .. } = event else { continue };
            granted = true;
            if *outcome == Outcome::Reused {
                findings.add("reused", Level::Practice, "the client used a single-use token twice", [at]);
            }
        }
    }
    Coverage::of(granted)
}
