//! Stops a run as soon as its verdict is certain.

use super::{Finding, facts::Facts, verdict::judge_facts};
use crate::model::{
    adapter::Profile,
    check::{Check, Level, Verdict},
    history::{Event, Recorder},
    scenario::{Case, Target},
};

/// Watches a run in progress, so that a client that storms for days is stopped as soon as it has
/// failed.
pub(crate) struct EarlyStop {
    case: Case,
    client: Profile,
    fail_on: Level,
    next_look: usize,
}

impl EarlyStop {
    const FIRST_LOOK: usize = 8_192;
    const MAX_ENTRIES: usize = 2_000_000;

    pub fn new(case: &Case, client: &Profile, fail_on: Level) -> Self {
        Self { case: case.clone(), client: client.clone(), fail_on, next_look: Self::FIRST_LOOK }
    }

    /// Whether to stop now. If so, the history says why. It is cheap to ask often.
    pub fn stops(&mut self, recorder: &Recorder) -> bool {
        let count = recorder.count();
        if count < self.next_look {
            return false;
        }
        self.next_look = (self.next_look * 8).min(Self::MAX_ENTRIES);
        let judged =
            judge_facts(&Facts::new(&self.case, &self.client, &recorder.entries()), self.fail_on);
        // A general check says more than a scenario's own expectation, so it gets the time to fail
        // too.
        let is_general = |finding: &Finding| {
            finding.rule.check != Check::Expect && finding.level >= self.fail_on
        };
        let reason = match judged.verdict {
            Verdict::Fail if judged.findings.iter().any(is_general) => {
                "a check has already failed".to_owned()
            }
            _ if count >= Self::MAX_ENTRIES => {
                format!("the history reached its limit of {} entries", Self::MAX_ENTRIES)
            }
            _ => return false,
        };
        recorder.record(Target::Main, Event::Stopped(reason));
        true
    }
}
