//! What may rightly keep a call open beyond its timeout: progress, and a question to the user.

use std::time::Duration;

use mcp_fault_servers::{Action, fault::Notice};

use super::{Facts, Firing, Operation, within};
use crate::model::bounds::LONGEST_PROGRESS;

impl Firing<'_> {
    fn sends_progress(&self) -> bool {
        matches!(&self.fault.action, Action::Inject(it) if it.notify == Some(Notice::Progress))
    }
}

impl Facts<'_> {
    /// For how long progress may have restarted the timeout of an operation, up to entry `end`. It
    /// restarts none that the call named itself.
    pub fn extended_by_progress(&self, op: &Operation<'_>, end: usize) -> Option<Duration> {
        let server = self.server(op.target);
        let has_progress = server.fired_in(op.asked..end).iter().any(Firing::sends_progress);
        if self.has_own_deadline(op) || !has_progress {
            return None;
        }
        let own = self.case.scenario.policy_time("call_ceiling").filter(|_| self.bounds.has_policy);
        let last = within(&server.progress, op.asked..end).last().copied().unwrap_or(op.asked);
        Some(self.between(op.asked, last).min(own.map_or(LONGEST_PROGRESS, Into::into)))
    }

    /// For how long the server may have waited for the application during an operation, up to entry
    /// `end`. A client need not know which call a question is for.
    pub fn waited_for_answers(&self, op: &Operation<'_>, end: usize) -> Duration {
        let each = self.case.scenario.answer_time();
        if each.is_zero() {
            return each;
        }
        let since = self.first_from(self.time(op.asked).saturating_sub(each));
        let fired = self.server(op.target).fired_in(since..end).iter();
        let questions = fired.filter(|it| matches!(it.fault.action, Action::Ask(_))).count();
        each.saturating_mul(questions.try_into().unwrap_or(u32::MAX))
    }
}
